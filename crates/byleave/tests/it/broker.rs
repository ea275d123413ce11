//! The broker's start, its database, and bad clients.

use crate::support::{BYLEAVE, Running, World, call, contains, until};
use byleave_host::os::process;
use byleave_host::wait;
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

const DATABASE: &str = "../.local/state/byleave/byleave.db";

#[test]
fn one_broker_starts_under_many_clients_at_a_long_path() {
    let mut world = World::new();
    let home = world.path(&format!("../{}/with space", "long".repeat(40)));
    world.set("BYLEAVE_HOME", &home);
    let clients: Vec<_> = (0..8).map(|_| world.start("exec --session s -- true")).collect();
    clients.into_iter().map(Running::done).for_each(|done| _ = done.ok());
    assert_eq!((world.list("sessions").len(), world.list("jobs").len()), (1, 8));
    assert_eq!(
        [home.join("byleave.db"), home].map(|path| path.metadata().unwrap().mode() & 0o777),
        [0o600, 0o700]
    );
}

#[test]
fn sessions_and_modes_survive_a_restart() {
    let world = World::new();
    world.run("exec --session s --mode read-only -- true").ok();
    let sessions = world.list("sessions");
    world.run("broker stop").ok();
    assert_eq!(world.run("broker status --json").json()["running"], false);
    assert_eq!(world.list("sessions"), sessions);
    world.run("exec --session s -- touch new").fails(1, "Read-only");
}

#[test]
fn stop_returns_when_the_process_is_gone_so_the_next_action_starts_another() {
    let world = World::new();
    for _ in 0..20 {
        world.hook("claude", "PreToolUse", call("a", "Read", json!({ "file_path": "README.md" })));
        let (_, exit) = process::identify(world.broker().as_u64().unwrap() as u32).unwrap();
        // `World::run` looks only now and then, which would give the broker time.
        let stop = world.program(BYLEAVE).args(["broker", "stop"]).output().unwrap();
        assert!(stop.status.success(), "{stop:?}");
        assert!(wait::has_input(exit.as_fd()), "the broker is still there");
    }
}

#[test]
fn a_damaged_or_newer_database_is_refused_untouched() {
    let world = World::new();
    world.run("exec -- true").ok();
    world.run("broker stop").ok();
    let sql = |statement| {
        rusqlite::Connection::open(world.path(DATABASE)).unwrap().execute_batch(statement).unwrap()
    };
    sql("PRAGMA wal_checkpoint(TRUNCATE)");
    let mut torn = std::fs::read(world.path(DATABASE)).unwrap();
    torn[4096..12288].fill(0xa5);
    sql("PRAGMA user_version = 99");
    let newer = std::fs::read(world.path(DATABASE)).unwrap();
    for (bytes, saying) in [
        (newer, "newer byleave"),
        (torn, "damaged"),
        (b"x".into(), "damaged"),
        (b"not a database".repeat(100), "damaged"),
    ] {
        world.write(DATABASE, &bytes);
        world.run("exec -- touch ran").fails(125, saying);
        assert!(std::fs::read(world.path(DATABASE)).unwrap() == bytes && !world.has("ran"));
    }
}

#[test]
fn what_format_1_stored_opens_whole() {
    let world = World::new();
    world.write("../.local/state/byleave/.keep", "").write("note.txt", "after\n");
    let owner = format!("uid {}", rustix::process::geteuid().as_raw());
    let here = |dump: &str| {
        dump.replace("/srv/dev", world.home.to_str().unwrap()).replace("uid 0", &owner)
    };
    for (file, dump) in [
        (
            DATABASE,
            &*format!(
                "{}; PRAGMA user_version = 1",
                crate::store::FORMATS[0].replace("SERIAL", "INTEGER")
            ),
        ),
        ("../.local/state/byleave/checkpoints.db", include_str!("../data/checkpoints-1.sql")),
    ] {
        rusqlite::Connection::open(world.path(file)).unwrap().execute_batch(&here(dump)).unwrap();
    }
    // Or the retention limit would remove it as it ages.
    world.policy("[history]\ndays = 65535\noutput_days = 65535");
    let session = world.list("sessions").remove(0);
    assert_eq!((&session["name"], &session["mode"]), (&"work".into(), &"ask".into()));
    assert_eq!(world.follow(&world.list("jobs")[1]).ok(), "stored\n");
    assert_eq!(
        world.state(&serde_json::json!({ "id": world.list("log")[0]["request"] })),
        "allowed"
    );
    contains(&world.run("rules list").ok(), "sed -i");
    let row =
        world.run("log --project project --kind command --outcome succeeded --search sed").ok();
    for part in ["exec", "work", world.host("id -un").trim(), "sed -i"] {
        contains(&row, part);
    }
    assert_eq!(row.lines().count(), 2, "{row}");
    assert_eq!(world.list("log")[0]["confinement"], "sandbox");
    contains(&world.run("review work").ok(), "1 action, 1 approval prompt");
    assert_eq!(world.list("tokens list")[0]["user"], "ann");
    world.run("undo --yes").ok();
    assert_eq!(world.read("note.txt"), "before\n");
    world.run("exec --session work --unattended -- sed -i s/before/after/ note.txt").ok();
}

#[test]
fn bad_and_stalled_clients_do_not_stop_it() {
    let world = World::new();
    world.run("exec -- true").ok();
    let connect = || {
        byleave_protocol::socket::at(&world.path("../.local/state/byleave"), |path| {
            UnixStream::connect(path)
        })
        .unwrap()
    };
    let mut stalled = connect();
    stalled.write_all(b"{\"version\":").unwrap();
    let deep = format!(
        "{{\"version\":{},\"call\":\"Submit\",\"body\":{}",
        byleave_protocol::VERSION,
        "[".repeat(100_000)
    );
    for (line, saying) in [
        ("\0garbage", "cannot read the call"),
        (&deep, "cannot read the call"),
        (r#"{"version":0,"call":"Jobs","body":{}}"#, "byleave broker stop"),
        (r#"{"version":0,"call":"Status","body":{}}"#, "pid"),
    ] {
        let (mut client, mut reply) = (connect(), String::new());
        writeln!(client, "{line}")
            .and_then(|()| BufReader::new(client).read_line(&mut reply))
            .unwrap();
        contains(&reply, saying);
    }
    world.run("exec -- true").ok();
}

#[test]
fn a_job_whose_holder_dies_is_lost() {
    let world = World::new();
    let job = world.start("exec -- sh -c 'touch started; sleep 600'");
    world.appears("started");
    drop(job);
    until(
        || "the job to be lost".into(),
        || (world.list("jobs")[0]["state"] == "lost").then_some(()),
    );
}
