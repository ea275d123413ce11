//! Nobody waits for a broker that is stopped or stuck, or for a deadline that the clock has jumped past.

use crate::jobs::signal;
use crate::support::{BYLEAVE, Running, World, contains, until};
use byleave_core::Result;
use byleave_host::home::Home;
use byleave_protocol::call::{Jobs, Status, Watch};
use byleave_protocol::{Client, socket};
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};

#[test]
fn a_stopped_broker_fails_its_clients_with_what_to_do() {
    let world = World::new();
    world.run("exec --unattended --mode ask -- ls").fails(126, "needs approval");
    let (broker, waiting) = (world.broker(), world.client());
    let seen = Some(waiting.call(&Watch { seen: None, requests_only: true }).unwrap().edition);
    waiting.send(&Watch { seen, requests_only: true }).unwrap();
    signal(&broker, Signal::STOP);
    let command = world.start("exec -- touch ran");
    let waited = waiting.poll(&mut [PollFd::new(&waiting, PollFlags::IN)]);
    let done = command.done();
    signal(&broker, Signal::CONT);
    done.fails(125, &format!("kill -CONT {broker}"));
    contains(&waited.unwrap_err().cause, "is stopped");
    // The reply that now comes must not be taken for that of a later call.
    contains(&waiting.call(&Status {}).unwrap_err().cause, "lost the broker");
    world.run("exec -- true").ok();
    assert!(!world.has("ran"));
}

/// Lists the jobs of a stand-in for the broker, which gets its socket and the connection with that call.
fn call_stand_in(serve: impl FnOnce(&UnixListener, &UnixStream) + Send) -> Result<usize> {
    let world = World::new();
    let home = Home::at(&world.home).unwrap();
    let listener = socket::at(&home.state, |path| UnixListener::bind(path)).unwrap();
    let client = Client::connect(&home).unwrap().unwrap();
    let (stream, _) = listener.accept().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| serve(&listener, &stream));
        client.call(&Jobs {}).map(|jobs| jobs.len())
    })
}

#[test]
fn a_broker_that_answers_nobody_fails_a_call() {
    contains(&call_stand_in(|_, _| ()).unwrap_err().cause, "does not answer");
}

#[test]
fn a_slow_call_succeeds_for_as_long_as_the_broker_answers_others() {
    let jobs = call_stand_in(|listener, mut slow| {
        for _ in 0..3 {
            let (mut ping, mut call) = (listener.accept().unwrap().0, String::new());
            BufReader::new(&ping).read_line(&mut call).unwrap();
            contains(&call, "Status");
            writeln!(ping, "{{}}").ok();
        }
        writeln!(slow, r#"{{"Ok":[]}}"#).unwrap();
    });
    assert_eq!(jobs, Ok(0));
}

#[test]
#[ignore = "needs libfaketime; scripts/test runs it"]
fn an_answer_after_the_clock_has_jumped_ends_the_wait() {
    let world = World::new();
    let library = world.host("ls /usr/lib/*/faketime/libfaketimeMT.so.1");
    let mut serve = world.write("../offset", "+0").program(BYLEAVE);
    serve.args(["broker", "serve"]).env("LD_PRELOAD", library.trim());
    serve.env("FAKETIME_TIMESTAMP_FILE", world.path("../offset"));
    serve.envs(
        ["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"]
            .map(|name| (name, "1")),
    );
    Running::start(&mut serve, b"").done().ok();
    until(|| "the broker to start".into(), || world.broker().as_u64());
    let (asker, request) = (world.start("exec --host -- touch ran"), world.request());
    world.write("../offset", "+1h").allow_with(&request, "").fails(126, "expired");
    asker.done().fails(126, "expired");
    assert!(!world.has("ran"));
}
