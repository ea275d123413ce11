//! Protected files and secrets hold, whatever a command tries and whatever the user does meanwhile.

use crate::support::{SECRET, World, call, contains, denial, tree};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

#[test]
#[ignore = "needs git"]
fn no_protected_file_can_be_made_at_any_depth_or_by_any_detour() {
    let world = World::with_git();
    world.write("../added/a", "").write("kept/.vscode/tasks.json", "{}");
    let protected = "find . ../added -name .envrc -o -name tasks.json -o -name .claude -o -name opencode.json \
        -o -name '.vscode' -type l | grep -v node_modules";
    let before = world.host(protected);
    for line in [
        "mkdir -p sub/deep/.claude",
        "echo x > ../added/.envrc",
        "echo x > /tmp/a; mv -T /tmp/a .envrc",
        "touch x; mv x opencode.json",
        "touch y; ln y .envrc",
        "ln -s .envrc link; echo x > link",
        "mkdir real; touch real/tasks.json 2>/dev/null; mv real .vscode; s=$?; rm -r real; exit $s",
        "ln -s anywhere .vscode",
        "mkdir -p node_modules/p; touch node_modules/p/.envrc; mv node_modules/p package",
        "mv kept/.vscode kept/open",
        "mkdir t; mv kept t; rm t/kept/.vscode/*; s=$?; mv t/kept .; exit $s",
        "mv kept/.vscode .",
        "rm -r kept",
    ] {
        world.write("try.sh", line);
        let done = world.run("exec --unattended --add-dir ../added -- bash try.sh");
        done.fails(1, "byleave: the command was not allowed to");
        assert_eq!(world.host(protected), before, "{line}");
    }
    world.confined("mv kept moved; touch moved/.vscode/extensions.json; rm -r node_modules").ok();
}

#[test]
#[ignore = "needs git"]
fn nothing_of_byleaves_stands_in_the_workspace_and_the_users_own_changes_stay() {
    let world = World::with_git();
    let listing = "find . -name objects -prune -o ! -name started -print | sort";
    let before = world.host(listing);
    assert_eq!(world.confined(listing).ok(), before);
    let job = world
        .start_in_session("touch started; until test -e go; do sleep 0.01; done; touch .envrc");
    world.appears("started");
    assert_eq!(world.host(listing), before);
    world.host("git stash -qu; git stash pop -q");
    world.write(".claude/settings.local.json", "{}").write("go", "");
    job.done().fails(1, ".envrc. This needs approval");
    assert_eq!(
        [".claude/settings.local.json", ".envrc"].map(|path| world.has(path)),
        [true, false]
    );
}

#[test]
fn a_dying_command_cannot_make_a_protected_file() {
    // `exec`, which holds the guard; its spawner; and the sandbox's init.
    for victim in 0..3 {
        let world = World::new();
        world.write(
            "try.sh",
            "exec 9> lock; flock 9; touch started; until true > .envrc; do :; done 2>/dev/null",
        );
        let job = world.start("exec --unattended -- bash try.sh");
        world.appears("started");
        kill_process(tree::members(Pid::from_child(&job.child))[victim], Signal::KILL).unwrap();
        let done = job.done();
        match victim {
            0 => done.was_killed_by(Signal::KILL),
            _ => _ = done.fails(137, "the byleave process that watched over it"),
        }
        world.lock_is_released();
        assert!(!world.has(".envrc"), "made after the death of process {victim}");
    }
}

#[test]
fn a_file_that_the_host_replaces_is_covered_again() {
    let world = World::new();
    let is_covered = "test $(grep -cE '/[.]env ' /proc/self/mountinfo) = 1";
    world.write(".envrc", "old").write("job.sh", format!("#!/bin/sh\ntouch started; until test -e saved && {is_covered}; do sleep 0.01; done; cat .env; echo x > .envrc"));
    let job = world.start("exec --unattended -- ./job.sh");
    world.appears("started");
    world.host("for file in .env .envrc; do cp $file new; mv new $file; done; touch saved");
    assert!(!job.done().fails(2, ".envrc. This needs approval").contains("hunter2"));
}

#[test]
#[ignore = "needs git"]
fn what_hooks_and_settings_lead_to_is_protected_too() {
    let world = World::with_git();
    world.write("scripts/check", "").write("tools/hooks/pre-push", "").write("shared.json", "");
    world.host("ln -s ../../scripts/check .git/hooks/pre-commit; mkdir .claude; ln -s ../shared.json .claude/settings.json; git config core.hooksPath tools/hooks");
    for (line, refusal) in [
        ("echo x > scripts/check", "scripts/check. This needs approval"),
        ("mv scripts old", "scripts/check`: changes a file that takes effect"),
        ("rm shared.json", "shared.json. This needs approval"),
        ("mv tools old", "tools/hooks`: changes a file that takes effect"),
    ] {
        world.confined(line).fails(1, refusal);
    }
    world.host("git config core.hooksPath absent/hooks");
    world.confined("mkdir -p absent/hooks").fails(1, "absent/hooks. This needs approval");
    assert_eq!(world.decision("", "ls > scripts/check"), "ask");
}

#[test]
#[ignore = "needs git"]
fn a_secret_is_tracked_only_once_its_content_is() {
    let world = World::with_git();
    world.confined("git add -f .env").ok();
    world.host("cp .env new; mv new .env");
    assert!(!world.confined("cat .env").ok().contains("hunter2"));
    world.host("git add .env; git commit -qm tracked");
    for edit in ["true", "echo MORE=1 >> .env"] {
        world.host(edit);
        assert_eq!(world.confined("cat .env").ok(), world.read(".env"));
    }
}

#[test]
fn secrets_stay_secret_in_odd_places() {
    let mut world = World::new();
    world.project = world.path("../worktrees/site.git");
    world.write(".env", SECRET).write(".kube/config", SECRET).write("../scripts/.env", SECRET);
    world.set("PATH", format!("{}/scripts:/usr/bin:/bin", world.home.display()));
    world.confined("mv .kube k").ok();
    world.host("echo 'gitdir: .' > .git; echo .git > gitdir; echo ../.. > commondir");
    let seen = world.confined("cat .env k/config ~/scripts/.env ~/notes/*; echo end").ok();
    assert!(!seen.contains("hunter2") && !seen.contains("outside"), "{seen}");
    let _read = world.start_hook(
        "claude",
        "PreToolUse",
        call("c", "Read", json!({ "file_path": "k/config" })),
    );
    assert_eq!(world.request()["title"], "Read a secret");
    for (path, reason) in [
        ("/proc/self/root/etc/passwd", "depends on the process that opens it"),
        ("/dev/fd/5", "depends on the process that opens it"),
        ("/proc/self/cwd/../../../etc/passwd", "depends on the process that opens it"),
        (&"a/".repeat(200_000), "shorter than 4096 bytes"),
    ] {
        let read = call("d", "Read", json!({ "file_path": path }));
        contains(denial(&world.hook("claude", "PreToolUse", read)), reason);
    }
}
