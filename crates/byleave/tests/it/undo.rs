//! `diff` and `undo`.

use crate::support::isolation::isolated;
use crate::support::{Running, SECRET, World, bash, call, contains, text, until, wrapper};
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
fn a_scan_of_a_host_command_leaves_out_ignored_files_secrets_and_git() {
    let world = World::with_git();
    world.write(".gitignore", "\u{feff}build/\r\n*.log\r\n!kept.log\r\n").write("mine.log", "mine");
    world.run("exec --mode full-access --yes -- sh -c 'mkdir build; touch build/x a.log kept.log; echo more >> .env; git add kept.log; git commit -qm kept'").ok();
    assert_eq!(changed(&world), ["added kept.log"]);
    let git = || world.host("find .git -type f | sort | xargs sha256sum");
    let before = git();
    world.run("undo --yes").ok();
    assert_eq!((git(), world.read(".env")), (before, format!("{SECRET}more\n")));
    assert_eq!(world.host("grep -r hunter2 ~/.local/state; echo $?"), "1\n");
}

#[test]
#[ignore = "needs git"]
fn ignored_files_and_added_directories_come_back_and_a_builds_files_are_skipped() {
    let world = World::with_git();
    world
        .write(".gitignore", "*.db\ndist\n")
        .write("dev.db", "precious")
        .write("../in/report", "precious");
    world
        .write("dist/old", "")
        .write("build/source", "mine")
        .write("app/node_modules/p/index.js", "");
    let line =
        "gzip dev.db; mv ../in/report .; rm -r dist build; mv app web; mkdir -p __pycache__/x";
    world.run(&format!("exec --add-dir ../in -- sh -c '{line}'")).ok();
    let outside = format!("deleted {}", world.path("../in/report").display());
    let inside = [
        "deleted app/node_modules",
        "deleted build/source",
        "deleted dev.db",
        "added dev.db.gz",
        "deleted dist",
        "added report",
        "added web/node_modules",
    ];
    assert_eq!(changed(&world), [&[outside.as_str()][..], &inside].concat());
    contains(&world.run("undo --yes").ok(), "left alone  dist: undo does not keep");
    assert_eq!(
        ["dev.db", "../in/report", "build/source"].map(|path| world.read(path)),
        ["precious", "precious", "mine"]
    );
    assert_eq!(
        ["app/node_modules/p/index.js", "web", "dist", "report"].map(|path| world.has(path)),
        [true, false, false, false]
    );
}

#[test]
#[ignore = "needs git"]
fn git_is_undone_as_a_whole_or_not_at_all() {
    let world = World::with_git();
    let log =
        || world.host("git fsck --no-dangling && git log --format=%s && git status --short -uno");
    world.confined("rm -rf .git").fails(1, ".git/config. This needs approval");
    world.run("undo --yes").ok();
    assert_eq!(log(), "first\n");

    let commit = "echo more >> README.md; git commit -qam second";
    world.confined(commit).ok();
    // Each rewrites the index, and changes nothing.
    world.host("touch -d yesterday README.md; git status");
    world.confined("touch -d '1 hour ago' README.md; git status").ok();
    assert_eq!(changed(&world), ["changed .git", "changed README.md"]);
    world.run("undo --yes").ok();
    assert_eq!(log(), "first\n");

    world.confined(commit).ok();
    world.host("git commit -q --allow-empty -m mine");
    contains(&world.run("undo --yes").ok(), "left alone  .git");
    assert_eq!(log(), "mine\nsecond\nfirst\n M README.md\n");
}

#[test]
fn a_session_or_one_file_can_be_undone() {
    let world = World::new();
    world.in_session("echo 1 >> README.md; echo 1 > a; echo 1 > b").ok();
    world.confined("echo other > other").ok();
    world.in_session("echo 2 >> README.md; mkdir dir; mv a dir").ok();
    world.run("undo --yes --file b").ok();
    assert_eq!(["b", "dir/a"].map(|path| world.has(path)), [false, true]);
    world.run("undo --yes --file never").fails(125, "no turn has changed");
    contains(&world.run("diff --session s").ok(), " hello\n+1\n+2\n");
    world.run("undo --yes --session s").ok();
    assert_eq!(world.host("ls; cat README.md"), "README.md\nother\nhello\n");
}

#[test]
fn what_others_change_while_a_command_runs_is_not_the_commands() {
    let world = World::new();
    let job = world
        .start_in_session("echo agent > both; touch own; until test -e go; do sleep 0.01; done");
    let journals = world.path("../.local/state/byleave/journals");
    // The guard writes its journal once it has noted what the command has left.
    let is_noted = || {
        let mut files = journals.read_dir().ok()?.flatten();
        files.find(|it| {
            std::fs::read_to_string(it.path()).is_ok_and(|text| text.matches("After").count() >= 2)
        })
    };
    until(|| "a journal".into(), is_noted);
    world.write("both", "mine").write("README.md", "mine").confined("touch others").ok();
    world.write("go", "");
    job.done().ok();
    contains(&world.run("undo --yes --session s").ok(), "left alone  both: it has changed since");
    assert_eq!(world.host("ls; cat both README.md"), "README.md\nboth\ngo\nothers\nminemine");
}

#[test]
#[ignore = "needs git"]
fn nothing_of_the_users_passes_for_a_builds() {
    let world = World::with_git();
    world.write(".gitignore", "build/\n").write("notes/a", "mine").host("git branch build/x");
    // File times are only as fine as the kernel's clock.
    std::thread::sleep(std::time::Duration::from_millis(20));
    world.confined("mkdir env; mv notes env; touch env/pyvenv.cfg").ok();
    world.confined("rm -r env; git branch -D build/x").ok();
    world.run("undo --yes").ok();
    assert_eq!(world.host("cat env/notes/a; git branch --list 'build/*'"), "mine  build/x\n");
}

#[test]
fn renames_of_files_that_are_not_copied_are_undone_in_chains_and_circles() {
    let world = World::new();
    world.host("for name in a b c d e; do yes $name | head -c 2M > $name; done");
    let contents = || world.host("ls; head -qn1 ?");
    let before = contents();
    world.confined("mv a old; mv b a; mv c t; mv d c; mv e d; mv t e").ok();
    world.run("undo --yes").ok();
    assert_eq!(contents(), before);
    world.confined("mv a z").ok();
    world.run("undo --yes --file z").ok();
    assert_eq!(contents(), before);
}

#[test]
fn a_killed_commands_changes_can_be_undone() {
    let world = World::new();
    let job = world.start("exec -- sh -c 'echo lost > README.md; touch started; sleep 600'");
    world.appears("started");
    job.signal(rustix::process::Signal::KILL);
    job.done().was_killed_by(rustix::process::Signal::KILL);
    world.run("undo --yes").ok();
    assert_eq!(world.read("README.md"), "hello\n");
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
    world.run("undo --yes").fails(125, "some files could not be restored");
    assert!(!world.has("../notes/new.txt"));
}

#[test]
fn the_quota_prunes_old_turns_and_what_cannot_be_kept_is_asked_for() {
    let world = World::new();
    world.policy("[limits]\ncheckpoints_mib = 4");
    for _ in 0..12 {
        world.confined("head -c 700K /dev/urandom > data").ok();
    }
    assert!((1..6).contains(&world.list("diff --list").len()));
    world.confined("echo changed > README.md; head -c 3M /dev/zero > large").ok();
    contains(&world.run("undo --yes").ok(), "left alone  large: it is too large to keep");
    assert_eq!(world.read("README.md"), "hello\n");

    // None of these loses anything.
    world.confined("chmod 600 large; mv large moved").ok();
    world.run("undo --yes").ok();
    world.confined("echo more >> large").ok();
    world.confined("echo more >> large; rm large").fails(1, "which undo cannot keep");
    let (request, done) = world.approved_script("gzip large");
    assert_eq!((text(&request["title"]), done.status), ("Make a change that cannot be undone", 0));
    contains(
        &world.run("undo --yes").ok(),
        "left alone  large.gz: it may be the only copy of large",
    );

    world.write("big", vec![0; 3 << 20]);
    contains(&world.run("exec --mode full-access --yes -- true").err, "this work cannot be undone");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_full_disk_loses_nothing_and_stops_no_command() {
    isolated(|| {
        let mut world = World::new();
        let disk = std::path::PathBuf::from(std::env::var_os("BYLEAVE_TEST_ISOLATED").unwrap());
        world.set("BYLEAVE_HOME", disk.join("state"));
        world.write("data", vec![1; 5 << 20]).confined("true").ok();
        let free = rustix::fs::statvfs(&disk).map(|it| it.f_bavail * it.f_frsize).unwrap();
        world.host(&format!("fallocate -l {} {}/filler", free - (12 << 20), disk.display()));
        world.confined("rm data").fails(1, "no more room");
        contains(
            &world.run("exec --mode full-access --yes -- true").err,
            "this work cannot be undone",
        );
        world.confined("echo changed > README.md").ok();
        world.run("undo --yes").ok();
        assert_eq!((world.read("README.md"), world.has("data")), ("hello\n".into(), true));
        std::fs::remove_file(disk.join("filler")).unwrap();
        world.confined("rm data").ok();
    });
}
