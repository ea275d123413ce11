//! The tiny program that starts in byleave's place in an agent's sandbox.

use crate::support::agent::write_stand_in;
use crate::support::isolation::as_ordinary_user;
use crate::support::{BYLEAVE, Running, World, contains, text};
use byleave_host::os::confinement::{AGENT_SOCKET, WHOLE_PROGRAM};
use serde_json::{Value, json};
use std::io::Read;
use std::net::Shutdown;
use std::os::unix::net::UnixListener;

/// With no program, the launch's hooks and wrappers are run as they are.
fn results_with(program: &str) -> Value {
    let world = World::with_git();
    world.write("play.py", include_str!("../../data/hooks_and_claims.py"));
    write_stand_in(&world, &format!("exec python3 play.py \"$2\" {program}"));
    let running = world.start("run -- ./claude");
    let request = world.request();
    world.write("seen", "").requests(0);
    assert_eq!(world.state(&request), "disconnected");
    world.write("withdrawn", "");
    running.done().json()
}

#[test]
#[ignore = "needs Python and bubblewrap; scripts/test runs it"]
fn hooks_and_claims_end_as_they_do_with_the_whole_program() {
    as_ordinary_user(|| {
        let (mut results, mut expected) = (results_with(""), results_with(WHOLE_PROGRAM));
        assert_eq!([results["is small"].take(), expected["is small"].take()], [true, false]);
        assert_eq!(results, expected);

        assert_eq!(results["streams"], json!([3, "typed\n", "problem\n"]));
        assert_eq!(results["attributes"], json!([0, "0027\n99\nlives\n", ""]));
        assert_eq!(results["directory"], json!([0, "a b\n", ""]));
        assert_eq!([&results["dies"][0], &results["traps"][0]], [-15, 7]);
        assert_eq!(results["suspended"], json!([0, "went on\n", ""]));
        assert_eq!(results["twice"][0], json!([0, "once\n", ""]));
        assert_eq!([&results["twice"][1][0], &results["unreadable"][0]], [126, 2]);
        contains(text(&results["twice"][1][2]), "nothing ran");
        contains(text(&results["unreadable"][2]), "is not a valid payload");
        assert_eq!(results["killed"], "");
        assert_eq!([&results["large environment"], &results["long answer"]], [true, true]);
        assert_eq!(results["closed input"], json!([0, "ran\n", ""]));
        contains(text(&results["other command"][1]), env!("CARGO_PKG_VERSION"));
    });
}

#[test]
#[ignore = "needs bubblewrap; scripts/test runs it"]
fn a_launch_that_leaves_without_an_answer_blocks_a_hook_and_fails_a_claim() {
    let world = World::new();
    world.write("run/byleave/courier", byleave_sandbox::courier::PROGRAM);
    world.host("chmod +x run/byleave/courier");
    let launch = UnixListener::bind(world.path(&AGENT_SOCKET[1..])).unwrap();
    for (arguments, status) in [(["hook", "claude"], 2), (["claim", "ticket"], 125)] {
        let mut courier = world.program("bwrap");
        courier.args(["--bind", "run", "/run", "/run/byleave/courier"]).args(arguments);
        let running = Running::start(&mut courier, b"{}");
        let (mut connection, _) = launch.accept().unwrap();
        connection.read_exact(&mut [0]).unwrap();
        connection.shutdown(Shutdown::Write).unwrap();
        running.done().fails(status, "lost the `byleave run`");
    }
}

#[test]
fn a_byleave_in_the_workspace_is_seen_as_it_is() {
    let world = World::new();
    std::fs::copy(BYLEAVE, world.path("byleave")).unwrap();
    let size = world.host("./byleave run -- stat -c %s byleave");
    assert_eq!(size, world.host("stat -c %s byleave"));
}
