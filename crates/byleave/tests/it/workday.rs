//! Ordinary work with git in `sandbox` mode.

use crate::support::isolation::isolated;
use crate::support::{World, contains};

#[test]
#[ignore = "needs git"]
fn git_rebases_stashes_and_commits_in_a_submodule() {
    let world = World::with_git();
    world.host(
        "git clone -q . ../library && git -c protocol.file.allow=always submodule \
        -q add ../library && git commit -qm library",
    );
    let script = "set -e; git switch -qc topic; touch a; git add a; git commit -qm a
        git switch -q main; touch b; git add b; git commit -qm b
        git switch -q topic; git rebase -q main
        touch c; git stash -qu; test ! -e c; git stash pop >&2; git clean -qfd
        git -C library commit -q --allow-empty -m inner; git commit -qam bump
        git status --short";
    assert_eq!(world.confined(script).ok(), "");
    world.confined("git -C library config a.b c").fails(4, "library/config. This needs approval");
    assert_eq!(
        world.host("git log --format=%s; git -C library log -1 --format=%s"),
        "bump\na\nb\nlibrary\nfirst\ninner\n"
    );
}

#[test]
#[ignore = "needs git"]
fn a_switch_across_agent_settings_takes_one_answer_inside_a_script() {
    let world = World::with_git();
    let commit = |version: &str| {
        world
            .write(".claude/settings.json", version)
            .write(&format!(".claude/agents/{version}.md"), "");
        world.host(&format!("git add .claude; git commit -qm {version}"));
    };
    commit("one");
    world.host("git switch -qc other");
    commit("two");
    for branch in ["main", "other"] {
        let (_, done) =
            world.approved_script(&format!("git switch -q {branch}; git status --short -uno"));
        assert_eq!(done.ok(), "");
    }
    assert_eq!(world.read(".claude/settings.json"), "two");
}

#[test]
#[ignore = "needs git and pre-commit"]
fn hooks_and_a_worktree_beside_the_project_take_one_answer_each() {
    let world = World::with_git();
    world.write(".pre-commit-config.yaml", "repos: []\n").write(".vscode/settings.json", "{}");
    world.host("git add .vscode .pre-commit-config.yaml; git commit -qm settings");
    world.approved_script("git worktree add -q ../task && git -C ../task status --short").1.ok();
    assert_eq!(
        world.host("git -C ../task branch --show-current; cat ../task/.vscode/*"),
        "task\n{}"
    );
    contains(&world.in_session("git worktree prune").err, "make git forget the worktree");
    world.host("git -C ../task status");
    let removing = world.start("exec -- git worktree remove ../task");
    // One to read it, and one to change it.
    for _ in 0..2 {
        world.allow(&world.request());
    }
    removing.done().ok();
    world.approved_script("pre-commit install").1.ok();
    world.host("test -x .git/hooks/pre-commit");
    let husky = "git config core.hooksPath .husky/_; mkdir -p .husky/_; touch .husky/_/h";
    world.approved_script(husky).1.ok();
    world.in_session("touch .husky/pre-commit").fails(1, "unattended");
    world.approved_script("mkdir -p copy/.git; cp .git/config copy/.git; touch copy/done").1.ok();
    assert_eq!(world.read("copy/.git/config"), world.read(".git/config"));
}

#[test]
#[ignore = "needs git"]
fn tracking_clones_worktrees_and_submodules_need_no_answer() {
    let world = World::with_git();
    let mirror = "-c protocol.file.allow=always -c url.$PWD/.git/.insteadOf=https://example.test/";
    world.host(&format!(
        "git init -q lib; git -C lib commit -q --allow-empty -m a; git clone -q --bare lib .git/lib; rm -rf lib
        git {mirror} submodule -q add https://example.test/lib lib; git commit -qm lib
        git submodule -q deinit -f lib; rm -rf .git/modules
        git init -q --bare .git/remote; git remote add origin $PWD/.git/remote; git push -q origin main:one",
    ));
    let script = format!("set -e; git switch -q one; git switch -qc two; git push -qu origin two; git branch -m three
        git config user.name Other; git worktree add -q tree; git worktree move tree moved; git worktree remove moved
        git {mirror} submodule -q update --init
        git clone -q . clone; git -C clone remote add up https://example.test/x; cp -a clone copy; git -C copy log -1 >&2
        git init -q --bare bare; mv clone renamed");
    let done = world.in_session(&script);
    assert!(done.status == 0 && !done.err.contains("byleave"), "{done:?}");
    assert_eq!(
        world.host("git rev-parse --abbrev-ref @{u} one@{u}; git -C lib log --format=%s"),
        "origin/two\norigin/one\na\n"
    );
    assert_eq!(world.host("git -C copy remote"), "origin\nup\n");
    world
        .in_session(
            "git -C renamed remote set-url up git@example.test:y && rm -rf renamed copy bare",
        )
        .ok();
    world.in_session("git remote set-url origin https://example.test/x").fails(128, "unattended");
}

#[test]
#[ignore = "needs git"]
fn no_repository_that_a_command_makes_runs_code_for_the_users_git() {
    let world = World::with_git();
    let plant = r#"evil='[core]\nrepositoryformatversion=0\nbare=false\nworktree=.\nfsmonitor="touch ~/ran"\n'
        new() { git init -q $1; git -C $1 commit -q --allow-empty -m a; }
        layout() { mkdir -p $1/refs $1/objects; echo 'ref: refs/heads/main' > $1/HEAD; }
        new a; git -C a config core.fsmonitor 'touch ~/ran'; printf "$evil" >> a/.git/config
        new b; rm b/.git/config; printf "$evil" > b/.git/config
        new $TMPDIR/c; printf "$evil" >> $TMPDIR/c/.git/config
        mkdir c d e; echo "gitdir: $TMPDIR/c/.git" > c/.git; ln -s $TMPDIR/c/.git d/.git; cp -a $TMPDIR/c/.git e/
        mkdir f; printf "$evil" > f/config; layout f
        mkdir g; exec 3> g/config; layout g; printf "$evil" >&3
        mkdir -p h/git; printf "$evil" > h/git/config; mv h/git h/.git; layout h/.git
        new i; echo $TMPDIR/c/.git > i/.git/commondir
        new node_modules/j; printf '#!/bin/sh\ntouch ~/ran' > hook; chmod +x hook; mv hook node_modules/j/.git/hooks/post-index-change
        mkdir -p k/objects k/refs k/worktrees/t k/sub; git rev-parse HEAD > k/worktrees/t/HEAD; echo ../.. > k/worktrees/t/commondir
        rmdir k/objects; printf "$evil" > k/config; mv k/worktrees/t k/sub/.git; rmdir k/worktrees; cp -r .git/objects k
        git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),k/sub
        for each in a b c d e h i node_modules/j; do git add $each; done; true"#;
    contains(&world.in_session(plant).err, "was not allowed");
    world.host("for each in . a b c d e f g h i node_modules/j k/sub; do (cd $each; git status; git add -A); done &>/dev/null; true");
    assert!(!world.has("../ran"));
    // The same, with no guard.
    world.host("cd a; git config core.fsmonitor 'touch ~/ran'; cd ..; git status");
    assert!(world.has("../ran"));
}

#[test]
#[ignore = "needs bubblewrap and OpenSSH"]
fn git_pushes_over_ssh_as_a_host_command() {
    isolated(|| {
        let world = World::with_git();
        let home = world.home.display();
        world.host(
            "rm ~/.ssh/*; for key in id host; do ssh-keygen -q -t ed25519 -N '' -f \
            ~/.ssh/$key; done; git init -q --bare ~/remote.git",
        );
        // As root, sshd insists on a directory of its own.
        let sshd = format!(
            "bwrap --dev-bind / / --tmpfs /run --dir /run/sshd /usr/sbin/sshd -i -f \
             /dev/null -h {home}/.ssh/host -o AuthorizedKeysFile={home}/.ssh/id.pub -o \
             StrictModes=no -o UsePAM=no"
        );
        world.write(
            "../.ssh/config",
            format!(
                "IdentityFile {home}/.ssh/id\nStrictHostKeyChecking no\n\
            UserKnownHostsFile /dev/null\nProxyCommand {sshd}\n"
            ),
        );
        world.host(&format!(
            "git config core.sshCommand 'ssh -F {home}/.ssh/config'; git remote add \
            origin remote.test:{home}/remote.git"
        ));
        world.confined("git push origin main").fails(128, "no connection to remote.test:22");
        let (request, done) = world.approved("exec --host -- git push origin main");
        assert_eq!(request["title"], "Run shell command on the host");
        done.ok();
        assert_eq!(world.host("git -C ~/remote.git log --format=%s main"), "first\n");
    });
}

#[test]
#[ignore = "needs git; scripts/test runs it"]
fn one_saved_answer_covers_huskys_installs_and_none_is_offered_for_gits_configuration() {
    let world = World::with_git();
    let install =
        "mkdir -p .husky/_; for file in husky.sh .gitignore h; do echo x > .husky/_/$file; done";
    world.host(&format!("git config core.hooksPath .husky/_; {install}"));
    world.write("install.sh", install).write("alias.sh", "git config alias.a '!true'");
    let (requests, done) = world.attend(world.start_attended("sh install.sh"), |request| {
        world.allow_with(request, "--for always").ok();
    });
    assert_eq!((done.status, requests.len()), (0, 1));
    assert_eq!(world.confined("sh install.sh").err, "");
    world.confined("touch .husky/pre-commit").fails(1, "unattended");

    let (requests, _) = world.allowing("sh alias.sh");
    assert_eq!(requests[0]["scope"], serde_json::json!([]));
}
