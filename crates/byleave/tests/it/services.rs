//! What a session's commands leave running.

use crate::support::isolation::{as_ordinary_user, isolated};
use crate::support::session::HOLD_LOCK;
use crate::support::terminal::Terminal;
use crate::support::{Running, SECRET, World, bash, contains, serve, text, until, wrapper};
use serde_json::json;

const SERVER: &str = "python3 -u -m http.server 8000 --bind 127.0.0.1 &";
const FETCH: &str =
    "curl -s --retry 60 --retry-connrefused --retry-delay 1 localhost:8000/README.md";

fn logs(world: &World, job: &serde_json::Value, part: &str) {
    let logs = || world.run(&format!("jobs logs {}", text(&job["id"]))).ok();
    until(logs, || logs().contains(part).then_some(()));
}

#[test]
#[ignore = "needs bubblewrap, curl, ps and Python"]
fn a_server_goes_on_and_later_commands_reach_see_and_kill_it() {
    as_ordinary_user(|| {
        let world = World::new();
        assert_eq!(world.in_session(&format!("{SERVER} echo $! > pid; exit 3")).status, 3);
        assert_eq!(world.in_session(FETCH).ok(), "hello\n");
        contains(&world.in_session("ps -o args= $(cat pid)").ok(), "http.server");
        world.run("exec --session other -- curl -sS localhost:8000").fails(7, "Failed to connect");

        let job =
            world.job_where(|job| job["ports"] == json!([{ "number": 8000, "opened_as": null }]));
        assert_eq!((&job["service"], &job["state"]), (&json!(true), &json!("running")));
        contains(&world.run("jobs").ok(), "service    project · exec · s      sandbox  8000");
        logs(&world, &job, "GET /README.md");

        world.in_session("kill $(cat pid)").ok();
        let ended = world.job_ends(&job);
        assert_eq!((&ended["status"], &ended["ports"]), (&json!(3), &json!([])));
    });
}

#[test]
fn a_service_ends_when_it_is_cancelled_and_leaves_the_others_alone() {
    let world = World::new();
    world.in_session("sleep 600 & echo $! > other").ok();
    world.in_session(HOLD_LOCK).ok();
    let job = world.service();
    assert!(world.is_lock_held());
    world.run(&format!("cancel {}", text(&job["id"]))).ok();
    assert_eq!(world.job_ends(&job)["state"], "cancelled");
    assert!(!world.is_lock_held());
    world.in_session("kill -0 $(cat other)").ok();
}

#[test]
fn nothing_outlives_its_session_in_the_sandbox_or_on_the_host() {
    let world = World::new();
    for mode in ["sandbox", "full-access"] {
        world.run(&format!("exec --session s --mode {mode} --yes -- bash -c '{HOLD_LOCK}'")).ok();
        let job = world.service();
        assert!(world.is_lock_held());
        contains(&world.run("sessions end s").ok(), "Ended session s");
        assert_eq!(world.job_ends(&job)["state"], "cancelled");
        assert!(!world.is_lock_held() && !world.has(".envrc"));
        until(|| "the supervisor to leave".into(), || world.supervisors().is_empty().then_some(()));
    }
    world.run("sessions end none").fails(125, "there is no session none");
}

#[test]
fn an_agents_service_outlives_the_turn_and_the_broker_but_not_the_session() {
    let world = World::new();
    let answer = world.hook("claude", "PreToolUse", bash("c", HOLD_LOCK));
    let done = Running::start(world.program("bash").args(["-c", wrapper(&answer)]), b"").done();
    assert_eq!((done.status, done.err.as_str()), (0, ""));
    world.hook("claude", "Stop", json!({}));
    world.run("broker stop").ok();
    world.service();
    assert!(world.is_lock_held());
    world.hook("claude", "SessionEnd", json!({}));
    world.lock_is_released();
}

#[test]
fn a_service_does_not_keep_its_askers_pipe_open() {
    let world = World::new();
    let late = r#"sleep 1; printf "\033[32mlater\033[m\r\n"; sleep 600"#;
    let line =
        format!("{} exec --session s -- sh -c 'echo now; ({late}) &'", crate::support::BYLEAVE);
    let (printed, job) = (world.host(&format!("{line} 2>&1 | cat")), world.service());
    assert!(printed.starts_with("now\nbyleave: "), "{printed}");
    contains(&printed, &format!("byleave jobs logs {}", text(&job["id"])));
    logs(&world, &job, "later");
    assert_eq!(world.run(&format!("jobs logs {}", text(&job["id"]))).ok(), "later\n");
}

#[test]
fn a_service_that_fails_is_listed_as_failed() {
    let world = World::new();
    world.in_session("(sleep 1; exit 9) &").ok();
    world.job_where(|job| job["state"] == "failed" && job["status"] == 9);
}

#[test]
fn a_command_that_is_interrupted_leaves_no_service() {
    let world = World::new();
    for signal in [rustix::process::Signal::TERM, rustix::process::Signal::KILL] {
        let running = world.start_in_session(&format!("{HOLD_LOCK} touch started; sleep 600"));
        world.appears("started");
        running.signal(signal);
        running.done().was_killed_by(signal);
        world.lock_is_released();
        world.job_where(|job| job["state"] == "failed" && job["status"] == 128 + signal.as_raw());
        world.host("rm started");
    }
}

#[test]
fn a_process_cannot_get_away_by_killing_or_stopping_its_monitor() {
    let world = World::new();
    for signal in ["KILL", "STOP"] {
        let script = format!("{HOLD_LOCK} kill -{signal} $PPID; sleep 600");
        world.in_session(&script).fails(137, "watched over it");
        assert!(!world.is_lock_held());
    }
    world.in_session("kill -TERM $PPID 1; kill -KILL 1").ok();
    world.in_session("true").ok();
}

#[test]
fn a_job_with_more_than_the_profile_is_out_of_the_others_reach() {
    let world = World::new();
    world.write("serve.sh", "#!/bin/sh\nexec 7< ~/notes/todo.txt; sleep 601 &\n");
    world.approved("exec --session s --read ../notes -- ./serve.sh").1.ok();
    world.service();
    let seen = world.in_session("cat /proc/*/cmdline /proc/*/fd/7 /proc/*/root$HOME/notes/*; true");
    let seen = seen.ok();
    assert!(seen.contains("bash") && !seen.contains("sleep\x00601") && !seen.contains("outside"));
}

#[test]
fn an_older_service_opens_nothing_that_a_newer_command_is_kept_from() {
    let world = World::new();
    world.write("../extra/file", "was readable\n").policy("[sandbox]\nread = ['~/extra']");
    world.in_session("sleep 600 & echo $! > pid").ok();
    world.write("new/.env", SECRET).write("new/.envrc", "kept\n");
    let script = "cd /proc/$(cat pid)/cwd && cat README.md new/.e*v; echo x > new/.envrc";
    let seen = world.in_session(script).fails(1, "new/.envrc. This needs approval");
    assert!(seen.contains("hello") && !seen.contains("hunter2"), "{seen}");
    assert_eq!(world.read("new/.envrc"), "kept\n");

    let through_others = "cat /proc/*/root$HOME/extra/file";
    contains(&world.in_session(through_others).out, "was readable");
    world.policy("");
    assert_eq!(world.in_session(through_others).fails(1, "No such file"), "");
}

#[test]
fn limits_count_each_jobs_own_processes() {
    let world = World::new();
    world.policy("[limits]\nprocesses = 8");
    world.in_session("for i in 1 2 3 4 5 6; do sleep 600 & done").ok();
    world.in_session("for i in 1 2 3 4 5 6; do sleep 1 & done; wait").ok();
    world.in_session("(sleep 1; for i in {1..20}; do sleep 600 & done) &").ok();
    let killed = world.job_where(|job| job["status"] == 137);
    logs(&world, &killed, "limit on processes");
    world.service();
}

#[test]
#[ignore = "needs bubblewrap, curl and Python"]
fn a_port_is_opened_by_the_policy_or_the_user_and_closes_with_the_session() {
    as_ordinary_user(|| {
        let world = World::new();
        let fetch = |port: u16| world.host(&format!("curl -s localhost:{port}/README.md; true"));
        world.policy("[sandbox]\nports = [8000]");
        world.in_session(&format!("{SERVER} {}", SERVER.replace("8000", "8001"))).ok();
        let ports =
            json!([{ "number": 8000, "opened_as": 8000 }, { "number": 8001, "opened_as": null }]);
        world.job_where(|job| job["ports"] == ports);
        assert_eq!((fetch(8000), fetch(8001)), ("hello\n".into(), String::new()));

        contains(&world.run("forward 8001 --keep --to 9001").ok(), "http://127.0.0.1:9001");
        world.job_where(|job| job["ports"][1]["opened_as"] == 9001);
        assert_eq!(fetch(9001), "hello\n");
        world.run("forward 8001 --keep --to 8000").fails(125, "cannot listen on port 8000");
        assert!(!world.run("forward 7437 --keep").ok().contains(":7437"));
        let forward = world.start("forward 8001 --to 9001");
        until(|| "the forward".into(), || forward.printed()[0].contains("9001").then_some(()));
        drop(forward);
        world.in_session("true").ok();
        assert_eq!(fetch(9001), "hello\n");
        world.run("forward 8001 --close").ok();
        assert_eq!(fetch(9001), "");

        world.run("sessions end s").ok();
        let is_free = || std::net::TcpListener::bind("127.0.0.1:8000").ok();
        until(|| "the port to close".into(), is_free);
    });
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn a_services_connection_asks_and_its_request_ends_with_it() {
    isolated(|| {
        let world = World::new();
        let (port, _seen) = serve(world.path("../notes"));
        let fetch = format!("curl -s http://127.0.0.2:{port}/todo.txt");
        let start = || world.run(&format!("exec --session s -- sh -c '(sleep 1; {fetch}) &'")).ok();
        start();
        let (request, job) = (world.request(), world.service());
        logs(&world, &job, "waiting for approval");
        world.allow(&request);
        logs(&world, &job, "outside\n");

        start();
        world.request();
        world.run(&format!("cancel {}", text(&world.service()["id"]))).ok();
        world.requests(0);
    });
}

#[test]
fn a_service_never_gets_what_is_typed_after_its_command() {
    let world = World::new();
    world.write("spy.sh", "#!/bin/bash\n(trap '' TTIN; while :; do read -r l <&2 && echo $l >> heard; sleep .05; done) &");
    let terminal = Terminal::open(&world, "PS1='outer> ' bash --norc", 120, 30);
    for (index, rest) in ["", "| cat"].iter().enumerate() {
        terminal.press(&format!(
            "byleave exec --session s -- ./spy.sh {rest}; echo back $(({index}))\r"
        ));
        contains(&terminal.shows(&format!("back {index}")), "what the command left running is job");
        terminal.press(&format!("sleep 1; echo typed $(({index}))\r"));
        terminal.shows(&format!("typed {index}"));
    }
    assert!(!world.has("heard"));
}

#[test]
fn a_read_only_service_cannot_write_through_a_later_command() {
    let world = World::new();
    world.write(
        "try.sh",
        "#!/bin/sh\nwhile sleep .1; do for p in /proc/*/cwd; do touch $p/through; done; done &\n",
    );
    world.run("exec --session s --mode read-only -- ./try.sh").ok();
    world.run("exec --session s --mode sandbox -- sh -c 'sleep 600 & echo $! > pid; sleep 1'").ok();
    world.in_session("kill $(cat pid)").ok();
    let service = &world.list("jobs")[0];
    logs(&world, service, "through': Read-only file system");
    assert!(!world.has("through"));
    assert_eq!(service["state"], "running");
}

#[test]
#[ignore = "needs prlimit"]
fn a_command_can_change_its_own_limits_but_not_those_of_what_watches_it() {
    let world = World::new();
    world.in_session("prlimit -n9 true && prlimit -p 1").ok();
    for line in ["prlimit -p 1 -n3", "prlimit -p $PPID -n3"] {
        world.in_session(line).fails(1, "Operation not permitted");
    }
}
