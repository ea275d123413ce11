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
        ! git -C library config a.b c; git status --short";
    assert_eq!(world.confined(script).ok(), "");
    assert_eq!(
        world.host("git log --format=%s; git -C library log -1 --format=%s"),
        "bump\na\nb\nlibrary\nfirst\ninner\n"
    );
}

#[test]
#[ignore = "needs git"]
fn a_checkout_that_touches_protected_files_asks_first_and_then_finishes() {
    let world = World::with_git();
    world.host("git switch -qc other");
    world
        .write(".envrc", "x")
        .write(".vscode/settings.json", "{}")
        .write("README.md", "other\n")
        .host("git add .envrc .vscode README.md; git commit -qm other; git switch -q main");
    for line in [
        "checkout other",
        "-C . switch other",
        "pull . other",
        "restore --source other .",
        "merge other",
    ] {
        world.run(&format!("exec --unattended -- git {line}")).fails(126, ".envrc");
    }
    assert_eq!(world.read("README.md"), "hello\n");
    for (branch, has_them) in [("other", true), ("main", false)] {
        let (request, done) = world.approved(&format!("exec -- git checkout -q {branch}"));
        contains(&request["effects"].to_string(), ".vscode");
        assert_eq!((done.status, done.err.contains("unable")), (0, false));
        assert_eq!(
            (
                world.host("git status --short -uno"),
                world.has(".envrc"),
                world.has(".vscode/settings.json")
            ),
            (String::new(), has_them, has_them)
        );
    }
}

#[test]
#[ignore = "needs git"]
fn git_work_that_needs_its_configuration_asks_once_and_succeeds() {
    let mut world = World::with_git();
    world.host(
        "git init -q lib; git -C lib commit -q --allow-empty -m a; git clone -q \
        --bare lib .git/lib; rm -rf lib",
    );
    world.host(
        "git -c protocol.file.allow=always submodule -q add $PWD/.git/lib lib; git \
        commit -qm lib; git submodule -q deinit -f lib; rm -rf .git/modules",
    );
    world.confined("git worktree add -q tree").ok();
    for line in [
        "-c protocol.file.allow=always submodule update --init",
        "worktree remove tree",
        "branch -m trunk",
        "remote add origin x",
    ] {
        world.approved(&format!("exec -- git {line}")).1.ok();
    }
    assert!(world.has("lib/.git") && !world.has("tree"));

    world.host("mkdir ../empty");
    world.project = world.path("../empty");
    world.approved("exec -- git clone -q ../project .").1.ok();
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
        assert_ne!(world.confined("git push origin main").status, 0);
        let (request, done) = world.approved("exec --host -- git push origin main");
        assert_eq!(request["title"], "Run shell command on the host");
        done.ok();
        assert_eq!(world.host("git -C ~/remote.git log --format=%s main"), "first\n");
    });
}
