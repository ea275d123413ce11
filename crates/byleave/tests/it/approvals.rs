//! An approval covers exactly what was shown, once.

use crate::jobs::signal;
use crate::support::terminal::Terminal;
use crate::support::{
    BYLEAVE, Done, Running, SECRET, World, bash, call, contains, denial, text, wrapper,
};
use rustix::process::Signal;
use serde_json::json;

const TOUCH: &str = "exec --session s --mode ask -- touch ran";

pub fn claim(world: &World, wrapper: &str) -> Done {
    Running::start(world.program("bash").args(["-c", wrapper]), b"").done()
}

pub fn granted(world: &World, line: &str) -> String {
    let hook = world.start_hook("claude", "PreToolUse", bash("c", line));
    world.allow(&world.request());
    wrapper(&hook.done().json()).into()
}

pub fn kill_broker(world: &World) {
    signal(&world.broker(), Signal::KILL);
}

#[test]
fn an_approved_command_runs_in_the_sandbox() {
    let world = World::new();
    let (request, done) = world
        .approved("exec --mode ask --intent 'to test' -- sh -c 'echo $BYLEAVE_SANDBOX; exit 3'");
    assert_eq!((done.status, done.out.as_str()), (3, "1\n"));
    contains(&done.err, &format!("byleave allow {}", text(&request["id"])));
    assert_eq!(
        (&request["confinement"], &request["state"], &request["agent"]),
        (&json!("sandbox"), &json!("waiting"), &json!("exec"))
    );
    let log: Vec<_> = world
        .list("log")
        .iter()
        .map(|entry| format!("{} {}", text(&entry["event"]), text(&entry["outcome"])))
        .collect();
    assert_eq!(log, ["decision ask", "answer allowed", "claim claimed", "exit failed (3)"]);
}

#[test]
fn only_the_shown_seal_approves_and_looking_changes_nothing() {
    let world = World::new();
    let (running, request) = (world.start(TOUCH), world.request());
    let id = text(&request["id"]);
    contains(&world.run(&format!("show {id}")).ok(), text(&request["seal"]));
    world.run(&format!("allow {id} --seal {}", "0".repeat(64))).fails(126, "seal");
    world.run(&format!("allow {id}")).fails(125, "--seal");
    assert_eq!(world.request(), request);
    let terminal = Terminal::open(&world, &format!("byleave allow {id}"), 100, 30);
    contains(&terminal.shows("Allow? [y/N]"), "touch ran");
    assert!(!world.has("ran"));
    terminal.press("y\r");
    running.done().ok();
    assert!(world.has("ran"));
}

#[test]
fn a_dead_request_never_becomes_a_grant() {
    type End = fn(&World, &Running);
    let ends: [(&str, End); 8] = [
        ("disconnected", |world, asker| {
            asker.signal(Signal::KILL);
            // The broker hears of that from the supervisor.
            world.requests(0);
        }),
        ("superseded", |world, _| {
            _ = world.hook(
                "claude",
                "PreToolUse",
                call("c", "Read", json!({ "file_path": "README.md" })),
            )
        }),
        ("turn_ended", |world, _| _ = world.hook("claude", "Stop", json!({}))),
        ("turn_ended", |world, _| {
            _ = world.hook("claude", "UserPromptSubmit", json!({ "prompt_id": "next" }))
        }),
        ("session_ended", |world, _| _ = world.hook("claude", "SessionEnd", json!({}))),
        ("mode_changed", |world, _| _ = world.run("mode s ask").ok()),
        ("broker_restarted", |world, _| _ = world.run("broker stop").ok()),
        ("broker_restarted", |world, _| kill_broker(world)),
    ];
    for (state, end) in ends {
        let world = World::new();
        world.hook("claude", "UserPromptSubmit", json!({}));
        let (asker, request) =
            (world.start_hook("claude", "PreToolUse", bash("c", "cat .env")), world.request());
        end(&world, &asker);
        let answer = asker.done();
        world.allow_with(&request, "").fails(126, "the request");
        assert_eq!(world.state(&request), state);
        assert!(!answer.out.contains("claim") && world.list("jobs").is_empty());
        match state {
            "disconnected" => answer.was_killed_by(Signal::KILL),
            "broker_restarted" => _ = answer.fails(2, "lost the broker"),
            _ => contains(denial(&answer.json()), "Not approved: the request"),
        }
    }
}

#[test]
fn a_request_expires_at_its_deadline() {
    let world = World::new();
    world.run("exec --mode ask --wait 1 -- touch ran").fails(126, "expired");
    let id = world.list("log")[0]["request"].clone();
    world.allow_with(&json!({ "id": id, "seal": "00" }), "").fails(126, "expired");
    assert!(!world.has("ran"));
}

#[test]
fn of_racing_answers_exactly_one_counts() {
    let world = World::new();
    for round in 0..4 {
        let (running, request) =
            (world.start("exec --mode ask -- sh -c 'echo ran'"), world.request());
        let id = text(&request["id"]);
        let allows = |index: usize| (index + round).is_multiple_of(2);
        let answers: Vec<_> = (0..6)
            .map(|index| {
                world.start(&if allows(index) {
                    format!("allow {id} --seal {}", text(&request["seal"]))
                } else {
                    format!("reject {id}")
                })
            })
            .collect();
        let mut answers = Vec::from_iter(answers.into_iter().map(Running::done));
        let winner = answers.iter().position(|done| done.status == 0).unwrap();
        answers.remove(winner).ok();
        for loser in answers {
            loser.fails(126, "the request was already");
        }
        if allows(winner) {
            assert_eq!(running.done().ok(), "ran\n");
        } else {
            assert_eq!(running.done().fails(126, "The user rejected this"), "");
        }
    }
}

#[test]
fn a_ticket_runs_the_stored_command_once() {
    let world = World::new();
    let wrapper = granted(&world, "cat .env >> copies");
    let claims: Vec<_> =
        (0..4).map(|_| Running::start(world.program("bash").args(["-c", &wrapper]), b"")).collect();
    let mut claims = Vec::from_iter(claims.into_iter().map(Running::done));
    claims.sort_by_key(|done| done.status);
    claims.remove(0).ok();
    for late in claims {
        late.fails(126, "already used");
    }
    claim(&world, &wrapper).fails(126, "already used");
    world.run("claim made-up 'touch ran'").fails(126, "unknown");
    assert_eq!(world.read("copies"), SECRET);
}

#[test]
fn a_grant_dies_with_its_turn_session_mode_or_broker() {
    let ends: [fn(&World); 4] = [
        |world| _ = world.hook("claude", "Stop", json!({})),
        |world| _ = world.hook("claude", "SessionEnd", json!({})),
        |world| _ = world.run("mode s full-access --yes").ok(),
        kill_broker,
    ];
    for end in ends {
        let world = World::new();
        let wrapper = granted(&world, "cp .env copy");
        end(&world);
        world.run("sessions").ok();
        claim(&world, &wrapper).fails(126, "nothing ran");
        assert!(!world.has("copy"));
    }
}

#[test]
fn a_changed_script_or_link_leaves_the_grant_unspent() {
    let world = World::new();
    let script = "#!/bin/sh\necho approved\n";
    world.write("real.sh", script).write("other.sh", script).host("ln -s real.sh deploy.sh");
    let wrapper = granted(&world, "byleave exec --host -- ./deploy.sh");
    world.write("real.sh", "#!/bin/sh\necho swapped\n");
    claim(&world, &wrapper).fails(126, "the content of");
    world.write("real.sh", script).host("ln -sf other.sh deploy.sh");
    claim(&world, &wrapper).fails(126, "the real path of");
    world.host("ln -sf real.sh deploy.sh");
    assert_eq!(claim(&world, &wrapper).ok(), "approved\n");
}

#[test]
fn a_file_that_changes_while_it_waits_is_not_written() {
    let world = World::new();
    let write = call(
        "c",
        "Write",
        json!({ "file_path": world.path("../notes/todo.txt"), "content": "new\n" }),
    );
    let (hook, request) = (world.start_hook("claude", "PreToolUse", write), world.request());
    let shown = world.run(&format!("show {}", text(&request["id"]))).ok();
    ["Write outside the project", "notes/todo.txt", "-outside", "+new"]
        .iter()
        .for_each(|part| contains(&shown, part));
    world.write("../notes/todo.txt", "edited meanwhile\n");
    world.allow(&request);
    contains(denial(&hook.done().json()), "the content of");
}

#[test]
fn a_job_cannot_act_as_an_approver() {
    let world = World::new();
    let (_waiting, request) = (world.start(TOUCH), world.request());
    let allow = format!("allow {} --seal {}", text(&request["id"]), text(&request["seal"]));
    for call in [
        &allow,
        "mode s sandbox",
        "broker stop",
        "exec --session s -- true",
        "exec --mode full-access --yes -- true",
        "rules trust --revoke",
    ] {
        world
            .run(&format!("exec --mode full-access --yes -- sh -c '\"{BYLEAVE}\" {call}; exit $?'"))
            .fails(126, "an agent or a job cannot");
    }
    std::fs::copy(BYLEAVE, world.path("byleave")).unwrap();
    for command in [allow.as_str(), "pending", "sessions", "log", "review", "jobs", "check -- ls"] {
        world.confined(&format!("./byleave {command}")).fails(125, "inside its own sandbox");
    }
    assert_eq!(world.request(), request);
}

#[test]
fn each_mode_runs_what_its_column_says() {
    let world = World::new();
    let modes = ["ask-always", "read-only", "ask", "sandbox", "full-access"];
    let table = [
        ("ls", "ask allow ask allow allow"),
        ("ls > out", "ask ask ask allow allow"),
        ("cat .env", "ask ask ask ask allow"),
        ("cat ~/notes/todo.txt", "ask ask ask ask allow"),
        ("echo > .envrc", "ask ask ask ask allow"),
        ("cat ~/.config/byleave/policy.toml", "deny deny deny deny deny"),
    ];
    for (line, expected) in table {
        assert_eq!(
            modes.map(|mode| world.decision(&format!("--mode {mode}"), line)).join(" "),
            expected,
            "{line}"
        );
    }
    assert!(!world.has("../.local"), "check stored something");
    world.run("exec --mode read-only -- touch new").fails(1, "in read-only mode a command cannot");
    world.run("exec --mode full-access -- true").fails(126, "--yes");
    world.run("exec --mode yolo -- true").fails(2, "ask-always");
    world.run("exec --unattended --host -- true").fails(126, "unattended");
    assert!(!world.run("exec --unattended -- cat .env").ok().contains("hunter2"));
}

#[test]
fn tightening_a_mode_or_ending_a_session_cancels_jobs() {
    let ends: [fn(&World); 3] = [
        |world| _ = world.run("mode s read-only").ok(),
        |world| _ = world.hook("claude", "SessionEnd", json!({})),
        |world| _ = world.run(&format!("cancel {}", text(&world.list("jobs")[0]["id"]))).ok(),
    ];
    for end in ends {
        let world = World::new();
        let answer = world.hook("claude", "PreToolUse", bash("c", "touch started; sleep 600"));
        let job = Running::start(world.program("bash").args(["-c", wrapper(&answer)]), b"");
        world.appears("started");
        world.hook("claude", "Stop", json!({}));
        kill_broker(&world);
        assert_eq!(world.list("jobs")[0]["state"], "running");
        end(&world);
        job.done().fails(137, "cancelled");
        assert_eq!(world.list("jobs")[0]["state"], "cancelled");
    }
}

#[test]
fn text_from_agents_is_shown_escaped() {
    let world = World::new();
    let _running =
        world.start("exec --mode ask --intent 'a\u{202e}b' -- echo '\x1b[2J\u{9b}\r\u{202e}'");
    let id = text(&world.request()["id"]).to_owned();
    for command in [
        "pending",
        "pending --json",
        "log",
        "log --json",
        &format!("show {id}"),
        &format!("show {id} --json"),
        &format!("reject {id}"),
    ] {
        let shown = world.run(command).ok();
        assert!(
            shown.contains("202e") && !shown.contains(['\x1b', '\u{9b}', '\r', '\u{202e}']),
            "{command}: {shown:?}"
        );
    }
}

#[test]
fn a_host_script_that_cannot_be_shown_is_marked() {
    let world = World::new();
    world.write("odd.sh", b"# \xff\ntrue\n");
    let (_asker, request) = (world.start("exec --host -- bash odd.sh"), world.request());
    let shown = world.run(&format!("show {}", text(&request["id"]))).ok();
    contains(&shown, "odd.sh is sealed but not shown");
}
