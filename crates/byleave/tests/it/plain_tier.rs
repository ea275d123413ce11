//! The sandbox where another program has taken the seccomp listener.

use crate::support::{BYLEAVE, Done, Running, World, contains};

const TAKE_LISTENER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/take_listener.py");

fn without_listener(world: &World, arguments: &str, input: &str) -> Done {
    let mut command = world.program("/usr/bin/python3");
    command.args([TAKE_LISTENER, BYLEAVE]).args(arguments.split(' '));
    Running::start(&mut command, input.as_bytes()).done()
}

fn confined(world: &World, script: &str) -> Done {
    without_listener(world, "exec --unattended -- bash", script)
}

#[test]
#[ignore = "needs git and Python"]
fn it_says_so_protects_what_exists_and_reports_what_is_new() {
    let world = World::with_git();
    world.write(".envrc", "old").write("../added/a", "");
    contains(&without_listener(&world, "doctor", "").out, "warn sandbox");
    contains(&world.run("doctor").out, "the write guard judges");
    for (line, status, error) in [
        ("echo x > .envrc", 1, "Read-only file system"),
        ("git config core.pager x", 4, "Device or resource busy"),
        ("touch .git/hooks/pre-commit", 1, "Read-only file system"),
        ("mv .git old", 1, "Device or resource busy"),
    ] {
        let done = confined(&world, line);
        contains(
            &done.err,
            "plain tier, without the write guard, because another program has taken",
        );
        done.fails(status, error);
    }
    let script = "ls -A; mkdir -p sub/.claude; touch ../added/.envrc .git/commondir";
    let done = without_listener(&world, "exec --unattended --add-dir ../added -- bash", script);
    assert_eq!(done.out, ".env\n.envrc\n.git\nREADME.md\n");
    for path in ["sub/.claude", "added/.envrc", ".git/commondir"] {
        contains(&done.err, &format!("{path} appeared while this command ran"));
    }
    assert!(world.has("sub/.claude"));
}

#[test]
#[ignore = "needs Python"]
fn undo_by_scan_follows_no_link_and_removes_no_only_copy() {
    let world = World::new();
    world
        .write("v1/app.yml", "precious")
        .write("v2/app.yml", "other")
        .write(".gitignore", "*.db\n");
    world.write("dev.db", "precious").write("local.db", "precious").host("touch -d yesterday *.db");
    confined(&world, "rm -r v1; ln -s v2 v1; gzip dev.db; touch new").ok();
    contains(&world.run("undo --yes").ok(), "left alone  dev.db.gz");
    assert_eq!(["v1/app.yml", "v2/app.yml"].map(|path| world.read(path)), ["precious", "other"]);
    assert_eq!(["dev.db.gz", "new"].map(|path| world.has(path)), [true, false]);

    confined(&world, ": > .gitignore; sed -i s/p/P/ local.db").ok();
    world.run("undo --yes").ok();
    assert_eq!([".gitignore", "local.db"].map(|path| world.read(path)), ["*.db\n", "Precious"]);
}
