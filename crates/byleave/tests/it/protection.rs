//! What bind mounts alone would leave open.

use crate::support::{SECRET, World, call, contains, tree, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

#[test]
#[ignore = "needs git"]
fn a_protected_file_cannot_be_created_and_nothing_is_left_for_git_to_see() {
    let world = World::with_git();
    let (listing, status) = (world.host("ls -A . .git"), world.host("git status --short"));
    let attempts = [
        "mkdir -p .claude && echo x > .claude/settings.json",
        "echo x > .envrc",
        "rmdir .mcp.json",
        "echo x > /tmp/a; mv -T /tmp/a .envrc",
        "touch .vscode/tasks.json",
        "touch .byleave/policy.toml",
    ];
    attempts.iter().for_each(|line| assert_ne!(world.confined(line).status, 0, "{line}"));
    assert_eq!(world.host("ls -A . .git"), listing);
    world.run("exec --unattended -- sh -c 'mkdir sub; echo > sub/.envrc'").fails(126, "unattended");
    let said = world.confined("test \"$(ls)\" = README.md && mkdir -p sub/.claude && touch x sub/.claude/settings.json && mv x opencode.json && git init -q sub").err;
    ["opencode.json is protected", "sub/.claude is protected", "sub/.git appeared"]
        .iter()
        .for_each(|part| contains(&said, part));
    assert!(!world.has("opencode.json") && !world.has("sub/.claude"));
    world.host("rm -rf sub opencode.json.unapproved");

    let job = world.start("exec -- sh -c 'touch .git/started; sleep 600'");
    world.appears(".git/started");
    assert_eq!(world.host("git status --short"), status);
    let write = world.start_hook(
        "claude",
        "PreToolUse",
        call("c", "Write", json!({ "file_path": ".mcp.json", "content": "{}" })),
    );
    world.allow(&world.request());
    contains(&write.done().ok(), "\"allow\"");
    world.write(".mcp.json", "{}");
    drop(job);
    until(
        || "the placeholders to go".into(),
        || (!world.has(".claude") && !world.has(".git/commondir")).then_some(()),
    );
}

#[test]
fn placeholders_outlast_the_processes_of_a_killed_command() {
    // `exec`, its spawner and the sandbox's init.
    for victim in 0..3 {
        let world = World::new();
        world.write("try.sh", "touch started; until true > .envrc; do :; done 2>/dev/null");
        let job = world.start("exec -- bash try.sh");
        world.appears("started");
        kill_process(tree::members(Pid::from_child(&job.child))[victim], Signal::KILL).unwrap();
        job.done();
        until(|| "the placeholder to go".into(), || (!world.path(".envrc").is_dir()).then_some(()));
        assert!(!world.has(".envrc"), "made after the death of process {victim}");
    }
}

#[test]
fn a_file_that_the_host_replaces_is_covered_again() {
    let world = World::new();
    let is_covered = "test $(grep -cE '/[.]env(rc)? ' /proc/self/mountinfo) = 2";
    world.write(".envrc", "old").write("job.sh", format!("#!/bin/sh\ntouch started; until test -e saved && {is_covered}; do sleep 0.01; done; cat .env; ! touch .envrc"));
    let job = world.start("exec -- ./job.sh");
    world.appears("started");
    world.host("for file in .env .envrc; do cp $file new; mv new $file; done; touch saved");
    assert!(!job.done().ok().contains("hunter2"));
}

#[test]
#[ignore = "needs git"]
fn what_hooks_and_settings_lead_to_is_protected_too() {
    let world = World::with_git();
    world.write("scripts/check", "").write("tools/hooks/pre-push", "").write("shared.json", "");
    world.host("ln -s ../../scripts/check .git/hooks/pre-commit; mkdir .claude; ln -s ../shared.json .claude/settings.json; git config core.hooksPath tools/hooks");
    ["touch scripts/check", "mv scripts old", "touch shared.json", "mv tools old"]
        .iter()
        .for_each(|line| assert_ne!(world.confined(line).status, 0, "{line}"));
    world.host("git config core.hooksPath absent/hooks");
    assert_ne!(world.confined("mkdir -p absent/hooks").status, 0);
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
    world
        .confined("mv .kube k; echo 'gitdir: .' > .git; echo .git > gitdir; echo ../.. > commondir")
        .ok();
    let seen = world.confined("cat .env k/config ~/scripts/.env ~/notes/*; echo end").ok();
    assert!(!seen.contains("hunter2") && !seen.contains("outside"), "{seen}");
    let _read = world.start_hook(
        "claude",
        "PreToolUse",
        call("c", "Read", json!({ "file_path": "k/config" })),
    );
    assert_eq!(world.request()["title"], "Read a secret");
    for path in [
        "/proc/self/root/etc/passwd",
        "/dev/fd/5",
        "/proc/self/cwd/../../../etc/passwd",
        &"a/".repeat(200_000),
    ] {
        crate::support::denial(&world.hook(
            "claude",
            "PreToolUse",
            call("d", "Read", json!({ "file_path": path })),
        ));
    }
}

#[test]
fn a_protected_file_is_set_aside_however_often_its_command_is_interrupted() {
    let world = World::new();
    world.write("plant.sh", "mkdir sub; echo x > sub/.envrc; exec sleep 600");
    let mut running = world.start("exec -- sh plant.sh");
    world.appears("sub/.envrc");
    while !running.has_ended() {
        running.signal(rustix::process::Signal::TERM);
        std::thread::sleep(std::time::Duration::from_micros(200));
    }
    assert_eq!(["sub/.envrc", "sub/.envrc.unapproved"].map(|path| world.has(path)), [false, true]);
}
