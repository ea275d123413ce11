//! `byleave log verify`, after the database has been changed behind byleave's back.

use crate::support::cluster::Cluster;
use crate::support::isolation::isolated;
use crate::support::team::{DATABASE, Team};
use crate::support::{World, contains, text, until};
use byleave_core::history::Chain;
use serde_json::{Value, json};

/// Each change to a history of 12 entries, with the first entry that it touches.
const CHANGES: &[(&str, u64, &str)] = &[
    ("UPDATE history SET body = replace(body, 'echo 1', 'echo x')", 4, "changed"),
    ("UPDATE history SET body = 'nonsense' WHERE position = 12", 12, "changed"),
    ("UPDATE history SET owner = 'nobody' WHERE position = 7", 7, "changed"),
    ("UPDATE history SET at = at - 1 WHERE position = 2", 2, "changed"),
    ("UPDATE history SET content = '[]' WHERE position = 3", 3, "changed"),
    ("DELETE FROM history WHERE position IN (5, 9)", 5, "removed"),
    ("DELETE FROM history WHERE position = 1", 1, "removed"),
    ("DELETE FROM history WHERE position > 10", 11, "removed"),
    ("DELETE FROM history", 1, "removed"),
    ("UPDATE history SET chain = NULL WHERE position = 1", 1, "removed"),
    ("UPDATE history SET number = 500 WHERE position = 6", 6, "reordered"),
    (
        "INSERT INTO history (number, owner, at, body) SELECT 500, owner, at, body FROM history WHERE position = 3",
        12,
        "added",
    ),
    ("DELETE FROM chains", 0, "added"),
];

fn work(world: &World, rounds: std::ops::Range<usize>) {
    rounds.for_each(|round| _ = world.run(&format!("exec -- echo {round}")).ok());
}

#[track_caller]
fn faults(world: &World) -> Value {
    let done = world.run("log verify --json");
    assert_eq!(done.status, 1, "{done:?}");
    serde_json::from_str(&done.out).unwrap()
}

fn each_change_is_named(world: &World, run_sql: impl Fn(&str)) {
    work(world, 0..4);
    contains(&world.run("log verify").ok(), "The history holds: 12 entries in 1 chain.");
    world.run("log").ok();
    run_sql(
        "CREATE TABLE kept_history AS SELECT * FROM history; CREATE TABLE kept_chains AS SELECT * FROM chains",
    );
    for (change, position, tampering) in CHANGES {
        run_sql(change);
        let found = &faults(world)["faults"][0];
        assert_eq!(
            (&found["position"], text(&found["tampering"])),
            (&json!(position), *tampering),
            "{change}"
        );
        run_sql(
            "DELETE FROM history; DELETE FROM chains; INSERT INTO history SELECT * FROM kept_history; INSERT INTO chains SELECT * FROM kept_chains",
        );
    }
    world.run("log verify").ok();
    run_sql(CHANGES[0].0);
    let said = world.run("log verify").out;
    contains(&said, "entry 4 was changed (it now says: ");
    contains(&said, "decision allow, echo x)");
}

#[test]
fn the_first_entry_that_was_tampered_with_is_named_in_sqlite() {
    let world = World::new();
    each_change_is_named(&world, |sql| world.tamper(sql));
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn the_first_entry_that_was_tampered_with_is_named_in_postgres() {
    let cluster = Cluster::new();
    let world = cluster.world();
    each_change_is_named(&world, |sql| {
        world.run("broker stop").ok();
        cluster.sql().batch_execute(sql).unwrap();
    });
}

#[test]
fn a_pruned_history_holds_and_still_shows_tampering() {
    let world = World::new();
    for (kept, rounds) in [(5, 0..4), (0, 4..5), (4, 5..8)] {
        work(&world, rounds);
        world.policy(format!("[history]\nentries = {kept}")).run("broker stop").ok();
        until(|| "the pruning".into(), || (world.list("log").len() == kept).then_some(()));
        assert_eq!(world.run("log verify --json").json()["checked"], kept);
    }
    world.tamper("DELETE FROM history WHERE position = 21");
    assert_eq!(faults(&world)["faults"][0]["position"], 21);
}

/// Works out every link again, as someone would who knows how they are made.
fn cover_up(world: &World) {
    let store = byleave_store::Store::sqlite(&world.path(DATABASE)).unwrap();
    let mut chain: Chain = store.chains().unwrap().remove(0);
    chain.head = chain.start.clone();
    let mut sql = String::new();
    for entry in store.entries_after(0, 1000).unwrap() {
        chain.head = chain.after(&chain.head, &entry.stored);
        let (position, link, number) = (chain.head.position, &chain.head.link, entry.number);
        sql += &format!(
            "UPDATE history SET position = {position}, link = '{link}' WHERE number = {number};"
        );
    }
    sql += &format!("UPDATE chains SET body = '{}'", json!(chain));
    rusqlite::Connection::open(world.path(DATABASE)).unwrap().execute_batch(&sql).unwrap();
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_history_that_was_rewritten_whole_differs_from_the_servers_and_stays_marked() {
    isolated(|| {
        let team = Team::new();
        let ann = team.person("ann", "");
        for (index, (change, fault)) in [
            (
                "UPDATE history SET body = replace(body, 'echo 1', 'echo x')",
                "entry 5 is not the one that the server was sent",
            ),
            (
                "DELETE FROM history WHERE position = 3",
                "entry 3 is not the one that the server was sent",
            ),
            (
                "DELETE FROM history WHERE position > 7",
                "entry 8 was removed after the server was sent it",
            ),
            ("", "entry 1 "),
        ]
        .into_iter()
        .enumerate()
        {
            let laptop = team.laptop(&ann);
            work(&laptop, 0..4);
            laptop.catches_up();
            laptop.tamper(change);
            if change.is_empty() {
                laptop.host(&format!("rm {DATABASE}*"));
            } else {
                cover_up(&laptop);
            }
            let found = faults(&laptop);
            assert_eq!(found["faults"], json!([]));
            contains(text(&found["faults_at_server"][0]), fault);

            laptop.run(&format!("exec -- echo afterwards {index}")).ok();
            laptop.catches_up();
            assert_eq!(
                team.sent_entries().last().unwrap()["summary"],
                format!("echo afterwards {index}")
            );
            let breaks = team.machines()[index]["breaks"].clone();
            assert_eq!(breaks.as_array().unwrap().len(), 1, "{breaks}");
            contains(text(&faults(&laptop)["faults_at_server"][0]), "as the server noted");
        }
        contains(&team.run_as(&team.admin, "machines").ok(), "BROKEN");
        team.world.run("log verify").ok();
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn tampering_with_what_has_yet_to_be_sent_is_reported_and_holds_nothing_else_back() {
    isolated(|| {
        let mut team = Team::new();
        let laptop = team.laptop(&team.person("ann", ""));
        laptop.catches_up();
        team.stop();
        work(&laptop, 0..4);
        laptop.tamper("UPDATE history SET body = 'nonsense', activity = 1 WHERE position = 3; DELETE FROM history WHERE position IN (6, 13)");
        team.start();
        laptop.catches_up();
        work(&laptop, 4..5);
        laptop.catches_up();
        let breaks = team.machines()[0]["breaks"].clone();
        let expected = [
            "entry 3 was changed before it was sent",
            "entry 6 was removed before it was sent",
            "entry 13 was removed before it was sent",
        ];
        assert_eq!(breaks.as_array().unwrap()[..3], expected);
        assert_eq!(team.sent_entries().len(), 16 - 2);
    });
}

#[test]
fn the_chains_and_the_machines_that_a_release_stored_still_hold() {
    let world = World::new();
    world.write("../.local/state/byleave/.keep", "");
    // Or the retention limit would remove it as it ages.
    world.policy("[history]\ndays = 65535");
    let dump = crate::store::FORMATS[3].replace("-- sqlite: ", "").replace("SERIAL", "INTEGER");
    let database = rusqlite::Connection::open(world.path(DATABASE)).unwrap();
    database.execute_batch(&format!("{dump}\n; PRAGMA user_version = 4")).unwrap();
    drop(database);
    contains(&world.run("log verify").ok(), "The history holds");
    let server = world.server("serve");
    let auditor = server.api(&world.token("eve", "auditor"));
    let machine = &auditor.get("/machines")[0];
    assert_eq!((&machine["name"], &machine["policy_version"]), (&json!("laptop"), &json!(3)));
    assert_eq!(auditor.get("/policy")["name"], "Acme");
    world.tamper("UPDATE history SET body = replace(body, 'make deploy', 'make')");
    assert_eq!(faults(&world)["faults"][0]["tampering"], "changed");
}
