//! A session's supervisor: when it comes and goes, and that a command cannot tell it from its asker.

use crate::support::session::{HOLD_LOCK, send};
use crate::support::terminal::Terminal;
use crate::support::{BYLEAVE, Running, SECRET, World, bash, contains, until, wrapper};
use rustix::process::Signal;
use serde_json::json;

#[track_caller]
fn only_supervisor(world: &World) -> u32 {
    until(|| "one supervisor".into(), || <[u32; 1]>::try_from(world.supervisors()).ok())[0]
}

fn run_wrapper(world: &World, line: &str) -> Running {
    Running::start(world.program("bash").args(["-c", line]), b"")
}

#[test]
fn each_session_has_one_which_leaves_with_the_session_or_the_broker() {
    let world = World::new();
    world.run("exec -- true").ok();
    assert_eq!(world.supervisors().len(), 0);
    let together = [(); 8].map(|()| world.start_in_session("readlink /proc/self/ns/{net,pid}"));
    let [first, others @ ..] = together.map(|running| running.done().ok());
    assert!(others.iter().all(|other| *other == first), "{first} {others:?}");
    let of_exec = only_supervisor(&world);

    world.hook("claude", "SessionStart", json!({}));
    assert_eq!(world.supervisors().len(), 2);
    world.hook("claude", "SessionEnd", json!({}));
    assert_eq!(only_supervisor(&world), of_exec);
    world.run("broker stop").ok();
    until(|| "the supervisor to leave".into(), || world.supervisors().is_empty().then_some(()));
}

#[test]
fn if_it_is_killed_its_jobs_die_and_none_runs_again() {
    for mode in ["sandbox", "full-access"] {
        let world = World::new();
        world.run(&format!("exec --session s --mode {mode} --yes -- true")).ok();
        let running = world.start_in_session(&format!("{HOLD_LOCK} echo ran >> runs; sleep 600"));
        world.appears("runs");
        let killed = only_supervisor(&world);
        send(killed, Signal::KILL);
        running.done().fails(125, "supervisor has died");
        world.lock_is_released();
        world.job_where(|job| job["state"] == "lost");
        assert_eq!(world.in_session("cat runs").ok(), "ran\n");
        assert_ne!(only_supervisor(&world), killed);
    }
}

#[test]
fn a_ticket_outlasts_it_but_a_waiting_call_does_not() {
    let world = World::new();
    let answer = world.hook("claude", "PreToolUse", bash("a", "echo ran >> runs"));
    let waiting = world.start_hook("claude", "PreToolUse", bash("b", "cat .env"));
    let request = world.request();
    send(only_supervisor(&world), Signal::KILL);
    waiting.done().fails(2, "supervisor has died");
    world.requests(0);
    assert_eq!(world.state(&request), "disconnected");
    run_wrapper(&world, wrapper(&answer)).done().ok();
    run_wrapper(&world, wrapper(&answer)).done().fails(126, "nothing ran");
    assert_eq!(world.read("runs"), "ran\n");
}

#[test]
fn a_stopped_one_fails_its_askers_and_runs_nothing_for_them_later() {
    let world = World::new();
    world.in_session("true").ok();
    let supervisor = only_supervisor(&world);
    send(supervisor, Signal::STOP);
    world.in_session("touch ran").fails(125, &format!("kill -CONT {supervisor}"));
    send(supervisor, Signal::CONT);
    world.in_session("sleep 1").ok();
    assert!(!world.has("ran"));
}

#[test]
fn a_command_inherits_from_its_own_asker_and_not_from_the_first() {
    let world = World::new();
    let report = "bash -c 'umask; ulimit -Sn; ulimit -c; nice; echo $TZ; trap; pwd'";
    let setups = [
        "umask 077; trap '' INT; export TZ=A",
        "umask 002; ulimit -Sn 99; cd sub",
        "trap '' HUP; renice -n 19 $$",
    ];
    world.write("sub/file", "");
    for flags in ["--session s", "--session h --mode full-access --yes"] {
        for setup in setups {
            let run =
                |prefix: &str| world.host(&format!("{{ {setup}; }} >/dev/null; {prefix} {report}"));
            assert_eq!(run(&format!("{BYLEAVE} exec {flags} --")), run(""), "{flags}: {setup}");
        }
    }
}

#[test]
fn the_prepared_root_follows_the_hosts_files() {
    let world = World::new();
    world.write("../tool", "first\n").write(".envrc", "").policy("[sandbox]\nread = ['~/tool']");
    let changes = [
        "true",
        "cp .env new; mv new .env; cp .envrc new; mv new .envrc",
        "cp .env new; mv .env .env.old; mv new .env",
        "cp .env ../kept; rm .env .envrc; cp ../kept .env; touch .envrc",
        "mkdir sub; cp .env sub/; echo second > ~/new; mv ~/new ~/tool",
        "cp -a ~/project ~/copy; mv ~/project ~/old; mv ~/copy ~/project; echo moved > README.md",
    ];
    for change in changes {
        world.host(change);
        let seen = world
            .in_session("cat ~/tool README.md; cat .env* */.env; echo x > .envrc")
            .fails(1, ".envrc. This needs approval");
        assert!(
            seen.starts_with(&(world.read("../tool") + &world.read("README.md"))),
            "{change}: {seen}"
        );
        assert!(!seen.contains(SECRET) && world.read(".envrc").is_empty(), "{change}: {seen}");
    }
}

#[test]
fn a_command_cannot_look_into_the_processes_that_keep_the_sandbox() {
    let mut world = World::new();
    world.set("API_TOKEN", "hunter2");
    for process in ["1", "$PPID"] {
        for (look, status) in [("ls root/", 2), ("ls -L fd/0", 2), ("cat environ", 1)] {
            let line = format!("cd /proc/{process} && {look}");
            world.in_session(&line).fails(status, "Permission denied");
        }
    }
    let seen = world.in_session("cat /proc/*/environ /proc/*/mountinfo; true").ok();
    assert!(seen.contains("BYLEAVE_SANDBOX") && !seen.contains("hunter2"), "{seen}");
}

#[test]
fn a_host_command_that_it_starts_cannot_answer() {
    let world = World::new();
    let line = format!("exec --session s --mode full-access --yes -- {BYLEAVE} sessions end s");
    world.run(&line).fails(126, "an agent or a job cannot end a session");
}

#[test]
fn in_a_pipeline_a_command_gets_the_keyboard_when_it_wants_it() {
    let world = World::new();
    world.write(
        "ask.sh",
        "#!/bin/bash\nread -rsp 'Password: ' word < /dev/tty; echo >&2; echo got $word",
    );
    world.write(
        "poll.sh",
        "#!/bin/bash\necho polling >&2; until read -t 0; do sleep .05; done; head -n 1",
    );
    let terminal = Terminal::open(&world, "PS1='outer> ' bash --norc", 120, 40);
    terminal.shows("outer>");
    let cases = [
        ("--session s -- ./ask.sh", "Password:", "one", "GOT ONE"),
        (
            "--session h --mode full-access --yes -- ./ask.sh </dev/null",
            "Password:",
            "two",
            "GOT TWO",
        ),
        ("--session s -- ./poll.sh", "polling", "three", "THREE"),
    ];
    for (arguments, prompt, typed, printed) in cases {
        terminal.press("clear\r");
        until(|| terminal.screen(), || (terminal.screen().trim() == "outer>").then_some(()));
        terminal.press(&format!("clear; byleave exec {arguments} | tr a-z A-Z; echo status $?\r"));
        until(|| terminal.screen(), || terminal.screen().starts_with(prompt).then_some(()));
        terminal.press(&format!("{typed}\r"));
        let screen = terminal.shows("status 0");
        contains(&screen, printed);
        assert_eq!(screen.contains(typed), prompt == "polling", "{screen}");
    }
}

#[test]
fn a_command_is_told_if_its_session_began_under_a_lower_hard_limit() {
    let world = World::new();
    world.run("exec -- true").ok();
    world.host(&format!("ulimit -n 200; {BYLEAVE} exec --session s -- true"));
    world.in_session("true").fails(0, "lower limits or priority");
}

#[test]
fn a_signal_ends_a_command_whose_output_nobody_takes() {
    let world = World::new();
    for (flags, rest) in [("", ""), ("--session s", ""), ("--session s", "sleep 600 &")] {
        let (_unread, writer) = std::io::pipe().unwrap();
        // More than one pipe holds, and less than the two between the command and its reader do.
        let script = format!("head -c 100000 /dev/zero; touch printed; {rest}");
        let mut exec = world.program(BYLEAVE);
        exec.arg("exec").args(flags.split_whitespace()).args(["--", "sh", "-c", &script]);
        let mut child = exec.stdout(writer).spawn().unwrap();
        world.appears("printed");
        world.host("rm printed; sleep 0.5");
        send(child.id(), Signal::TERM);
        let status = until(|| "exec to end".into(), || child.try_wait().unwrap());
        assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status), Some(15));
    }
}

#[test]
fn a_disowned_command_outlasts_its_terminal() {
    let world = World::new();
    let size = rustix::termios::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
    let terminal = byleave_host::terminal::Pty::open(size).unwrap();
    let script = "touch started; until test -e closed; do sleep .1; done; sleep 1";
    let mut exec = world.program(BYLEAVE);
    exec.args(["exec", "--", "sh", "-c", script]).stdout(std::process::Stdio::null());
    let mut child = exec.stdin(terminal.slave).spawn().unwrap();
    world.appears("started");
    drop(terminal.master);
    world.write("closed", "");
    assert!(child.wait().unwrap().success());
}

/// The monitor that waits in a session's sandbox for the next command, once it is the only process there but init.
fn waiting_monitor(world: &World) -> u32 {
    let only_child = |parent: u32| -> Option<u32> {
        let threads = std::fs::read_dir(format!("/proc/{parent}/task")).ok()?;
        let lists =
            threads.flatten().flat_map(|it| std::fs::read_to_string(it.path().join("children")));
        String::from_iter(lists).trim().parse().ok()
    };
    let supervisor = only_supervisor(world);
    until(|| "a monitor".into(), || only_child(only_child(only_child(supervisor)?)?))
}

#[test]
fn what_is_made_ready_during_a_question_is_not_trusted_after_it() {
    let changes: [fn(&World); 3] = [
        |world| send(waiting_monitor(world), Signal::KILL),
        |world| send(waiting_monitor(world), Signal::STOP),
        |world| {
            waiting_monitor(world);
            world.host("cp .env .env.local; cp .env new; mv new .env");
        },
    ];
    for change in changes {
        let world = World::new();
        world.write("look.sh", "#!/bin/sh\ncat .env*\n");
        world.approved("exec --session s --mode ask -- ls").1.ok();
        let (running, request) = (world.start("exec --session s -- ./look.sh"), world.request());
        change(&world);
        world.allow(&request);
        let printed = running.done().ok();
        assert!(printed.contains("byleave hides") && !printed.contains("hunter2"), "{printed}");
    }
}
