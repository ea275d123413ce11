//! `diff` and `undo`.

use crate::support::{Running, SECRET, World, bash, call, contains, text, wrapper};
use serde_json::json;

const TREE: &str = "find . -path ./.git -prune -o ! -type d -printf '%p %m %l\\n' | sort; find . -type f ! -path './.git/*' | sort | xargs -d '\\n' cat";

fn changed(world: &World) -> Vec<String> {
    world.run("diff --json").json()["files"]
        .as_array()
        .unwrap()
        .iter()
        .map(|file| format!("{} {}", text(&file["change"]), text(&file["path"])))
        .collect()
}

#[test]
fn a_turn_is_shown_undone_and_redone() {
    let world = World::new();
    world
        .write("old/a b.txt", "a\r\n")
        .write("run.sh", "")
        .write("swap", "file")
        .write("binary", b"\0\xff")
        .host("ln -s run.sh link");
    let before = world.host(TREE);
    world.confined("echo more >> README.md; mv old new; chmod +x run.sh; ln -sf swap link; rm swap binary; mkdir -p swap/deep; touch swap/deep/x").ok();
    let after = world.host(TREE);
    assert_eq!(
        changed(&world),
        [
            "changed README.md",
            "deleted binary",
            "changed link",
            "added new/a b.txt",
            "deleted old/a b.txt",
            "changed run.sh",
            "deleted swap",
            "added swap/deep/x"
        ]
    );
    contains(
        &world.run("diff").ok(),
        "--- a/README.md\n+++ b/README.md\n@@ -1 +1,2 @@\n hello\n+more\n",
    );

    let plan = world.run("undo");
    contains(&plan.out, "remove      new/a b.txt");
    plan.fails(126, "--yes");
    assert_eq!(world.host(TREE), after);
    world.run("broker stop").ok();
    for expected in [before, after] {
        world.run("undo --yes").ok();
        assert_eq!(world.host(TREE), expected);
    }
    assert_eq!(world.list("diff --list").len(), 3);
}

#[test]
fn the_users_own_changes_are_left_alone() {
    let world = World::new();
    let mut calls = 0..;
    let mut act = |line: &str| {
        world.host(wrapper(&world.hook(
            "claude",
            "PreToolUse",
            bash(&calls.next().unwrap().to_string(), line),
        )))
    };
    act("echo 1 | tee later shared plain");
    world.write("between", "mine").write("shared", "mine\n");
    act("echo 2 >> shared");
    world.hook(
        "claude",
        "PreToolUse",
        call("w", "Write", json!({ "file_path": "README.md", "content": "tool" })),
    );
    world.write("README.md", "tool").hook("claude", "Stop", json!({}));
    world.write("later", "mine");
    world.confined("true").ok();

    let said = world.run("undo --yes").ok();
    contains(&said, "left alone  later: it has changed since");
    contains(&said, "left alone  shared: someone else");
    assert_eq!(
        ["later", "between", "shared", "README.md"].map(|path| world.read(path)),
        ["mine", "mine", "mine\n2\n", "hello\n"]
    );
    assert!(!world.has("plain"));
}

#[test]
#[ignore = "needs git"]
fn ignored_files_secrets_and_git_are_left_out() {
    let world = World::with_git();
    world.write(".gitignore", "\u{feff}build/\r\n*.log\r\n!kept.log\r\n").write("mine.log", "mine");
    world.confined("true").ok();
    world.run("exec --mode full-access --yes -- sh -c 'mkdir build; touch build/x a.log kept.log; echo more >> .env; git add kept.log; git commit -qm kept'").ok();
    assert_eq!(changed(&world), ["added kept.log"]);
    let git = || world.host("find .git -type f | sort | xargs sha256sum");
    let before = git();
    world.run("undo --yes").ok();
    assert_eq!((git(), world.read(".env")), (before, format!("{SECRET}more\n")));
    world.confined("rm .gitignore").ok();
    assert_eq!(changed(&world), ["deleted .gitignore"]);
    world.host("! grep -r hunter2 ~/.local/state");
}

#[test]
fn a_server_does_not_take_the_blame_and_older_files_are_never_removed() {
    let world = World::new();
    world
        .write(".gitignore", "data\nlocal.conf\n")
        .write("data/db", "mine")
        .write("local.conf", "mine\n");
    let _server = world.start("exec -- sh -c 'touch data/started; sleep 600'");
    world.appears("data/started");
    // File times are only as fine as the kernel's clock.
    std::thread::sleep(std::time::Duration::from_millis(50));
    world.confined("touch made; mv data store; : > .gitignore; echo more >> local.conf").ok();
    world.write("notes", "mine");
    world.run("undo --yes").ok();
    assert_eq!(
        ["made", "notes", "store/db", "local.conf"].map(|path| world.has(path)),
        [false, true, true, true]
    );
}

/// Gemini CLI's calls have no ids, so two with the same input have the same name.
#[test]
fn a_command_is_still_recorded_after_its_twin_has_ended() {
    let world = World::new();
    let start = |line: &str| {
        let answer = world.hook("claude", "PreToolUse", bash("same", line));
        Running::start(world.program("bash").args(["-c", wrapper(&answer)]), b"")
    };
    let long = start("touch started; until test -e go; do sleep 0.1; done; rm README.md");
    world.appears("started");
    start("touch short").done().ok();
    world.write("go", "");
    long.done().ok();
    contains(&changed(&world).join("\n"), "deleted README.md");
}

#[test]
fn undo_follows_no_link_out_of_the_workspace() {
    let world = World::new();
    world.write("dir/new.txt", "x").confined("rm -r dir").ok();
    world.host("ln -s ~/notes dir");
    assert_eq!(world.run("undo --yes").status, 125);
    assert!(!world.has("../notes/new.txt"));
}

#[test]
fn the_quota_prunes_old_turns_and_a_large_workspace_only_warns() {
    let world = World::new();
    world.policy("[limits]\ncheckpoints_mib = 4");
    for _ in 0..12 {
        world.confined("head -c 700K /dev/urandom > data").ok();
    }
    assert!((1..6).contains(&world.list("diff --list").len()));
    world.run("undo --yes").ok();
    world.confined("echo changed > README.md; head -c 3M /dev/zero > large").ok();
    contains(&world.run("undo --yes").ok(), "left alone  large");
    assert_eq!(world.read("README.md"), "hello\n");
    let done = world.confined("touch made");
    contains(&done.err, "this work cannot be undone");
    assert!(done.status == 0 && world.has("made"));
}
