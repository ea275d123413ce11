//! The dock in a real pseudo-terminal.

use crate::support::isolation::isolated;
use crate::support::server::http;
use crate::support::terminal::Terminal;
use crate::support::{World, contains, text, until};
use serde_json::{Value, json};

/// Hosts a script in place of an agent. `ask` in it raises a request through the launch's hook.
fn hosted(world: &World, script: &str) -> Terminal {
    let payload = json!({
        "hook_event_name": "PreToolUse",
        "session_id": "s",
        "cwd": world.project,
        "tool_name": "Bash",
        "tool_input": { "command": "cat .env" },
        "tool_use_id": "c",
    });
    let ask = "ask() { until test -e go; do sleep 0.02; done; byleave hook claude \
        --launch ${BYLEAVE_LAUNCH#*:} < payload > answer; }";
    world.write("payload", payload.to_string());
    crate::support::agent::write_stand_in(world, &format!("{ask}\nstty raw -echo\n{script}"));
    Terminal::open(world, "echo before; byleave run -- ./claude", 80, 30)
}

#[test]
fn the_hosted_screen_and_modes_come_back_and_no_answer_is_typed_into_it() {
    for setup in ["", r"\e[?1049h\e[?1002h\e[?1006h\e[?2004h\e[?25l"] {
        let world = World::new();
        let terminal = hosted(
            &world,
            &format!(
                r"printf '{setup}\e[5;9H\e[1;32m画面\e[30;1Hready\e[7;7H\e[4m'; ask & exec cat > keys"
            ),
        );
        terminal.shows("ready");
        let before = terminal.state();
        terminal.press("a\x1b[A\x1b[200~b\x1b[201~");
        until(
            || "the keys".into(),
            || (world.has("keys") && world.read("keys").ends_with("201~")).then_some(()),
        );
        world.write("go", "");
        contains(&terminal.shows("Run shell command"), "ready");
        terminal.answer("\x1b");
        until(|| terminal.screen(), || (terminal.state() == before).then_some(()));
        terminal.press("\x1d");
        terminal.answer("1");
        until(
            || terminal.screen(),
            || (terminal.state() == before && world.read("answer").contains("claim")).then_some(()),
        );
        terminal.press("z");
        until(
            || world.read("keys"),
            || (world.read("keys") == "a\x1b[A\x1b[200~b\x1b[201~z").then_some(()),
        );
    }
}

#[test]
fn nothing_that_the_agent_prints_or_the_user_pastes_answers() {
    let world = World::new();
    let terminal = hosted(
        &world,
        r"ask & until test -e armed; do sleep 0.02; done
          printf '1\r\n\e[1;1H\e[6n'; read -r -d R reply
          printf '\e[30;1H\e[2J\e[3;1Hreply %q' $reply; exec cat > keys",
    );
    world.write("go", "");
    let request = world.request();
    terminal.answer("\x1b[200~1\x1b[201~");
    terminal.answer("");
    world.write("armed", "");
    contains(&terminal.shows(r"reply $'\E[1;1'"), "$ cat .env");
    assert_eq!(world.request(), request);
    terminal.resize(44, 30);
    terminal.shows("  1. Allow once\n  2. Allow always\n  3. Reject\n");
    world.reject(&request, "");
    until(
        || terminal.screen(),
        || {
            Some(terminal.screen())
                .filter(|screen| screen.contains("reply") && !screen.contains("Allow"))
        },
    );
    assert_eq!(world.read("keys"), "");
}

#[test]
fn an_agent_that_keeps_drawing_and_asking_cannot_block_an_answer() {
    let world = World::new();
    let terminal = hosted(&world, r"ask & while sleep 0.1; do printf '\rkill $pid\e[5n'; done");
    world.write("go", "");
    terminal.answer("3");
    world.requests(0);
}

#[test]
fn a_key_for_a_session_that_has_ended_answers_no_request() {
    let world = World::new();
    world.hook("claude", "SessionStart", json!({}));
    let terminal = Terminal::open(&world, "byleave", 100, 30);
    terminal.shows("project · claude");
    for (key, shown) in [("j", "m change mode"), ("m", "Change the mode")] {
        terminal.press(key);
        terminal.shows(shown);
    }
    let (_asker, request) = (world.start("exec --host -- true"), world.request());
    world.hook("claude", "SessionEnd", json!({}));
    let screen = until(
        || terminal.screen(),
        || Some(terminal.screen()).filter(|screen| !screen.contains("project · claude")),
    );
    assert!(screen.contains("Change the mode") && !screen.contains("Allow once"), "{screen}");
    assert_eq!(world.request(), request);
}

#[test]
fn the_terminal_is_restored_when_the_agent_ends_under_a_prompt() {
    let world = World::new();
    let mut terminal =
        hosted(&world, "ask & until test -e end; do sleep 0.02; done; printf bye; exit 9");
    world.write("go", "");
    terminal.shows("Allow once");
    world.write("end", "");
    assert_eq!(until(|| "the exit".into(), || terminal.child.try_wait().unwrap()).code(), Some(9));
    terminal.shows("before\nbye\n");
    let (_, is_alternate, modes) = terminal.state();
    assert!(!is_alternate && modes[0].contains(rustix::termios::LocalModes::ICANON));
    world.requests(0);
}

#[test]
fn exec_prompts_in_place() {
    let mut world = World::new();
    world.set("NO_COLOR", "1");
    let line = "echo before; byleave exec -- cat .env; byleave exec --host -- true; echo \
        status $?; byleave exec --no-dock --host -- true";
    let terminal = Terminal::open(&world, line, 80, 24);
    contains(&terminal.shows("Runs in the sandbox"), "before");
    terminal.answer("1");
    contains(&terminal.shows("Runs ON THE HOST"), "hunter2");
    terminal.answer("4");
    terminal.shows("Tell the agent");
    terminal.press("\x1b[200~not\rnow\x1b[201~");
    terminal.shows("> not now");
    terminal.press("\r");
    let screen = terminal.shows("answer with");
    contains(&screen, "Their message: not now\nstatus 126");
    let bytes = String::from_utf8_lossy(&terminal.bytes.lock().unwrap()).into_owned();
    assert!(
        !screen.contains("Allow once")
            && !bytes.contains("38;5")
            && bytes.contains("\x1b]2;byleave: Run shell command?\x1b\\\x07"),
        "{bytes:?}"
    );
}

#[test]
fn the_inbox_keeps_its_selection_and_follows_the_broker() {
    let world = World::new();
    let terminal = Terminal::open(&world, "byleave; echo closed; sleep 600", 100, 36);
    terminal.shows("nothing is waiting");
    let mut askers = Vec::new();
    for name in ["a", "b", "c"] {
        askers.push(world.start(&format!("exec --mode ask -- touch {name}")));
        terminal.shows(&format!("{} waiting", askers.len()));
    }
    terminal.answer("4");
    terminal.shows("Tell the agent");
    let first = world.requests(3).remove(0);
    world.reject(&first, "");
    terminal.shows(&format!("› {} rejected    touch a", first["id"].as_str().unwrap()));
    terminal.type_keys("\x1bn");
    terminal.shows("$ touch b");
    terminal.press("n");
    terminal.shows("$ touch c");
    world.allow(&world.requests(2)[0]);
    contains(&terminal.shows("1 waiting"), "$ touch c");
    terminal.answer("1");
    // An asker that still had its end to report would start the broker again.
    let mut askers = askers.into_iter().map(|asker| asker.done());
    askers.next().unwrap().fails(126, "The user rejected this");
    assert_eq!(Vec::from_iter(askers.map(|done| done.ok())), ["", ""]);
    assert!(world.has("c"));

    world.run("broker stop").ok();
    terminal.shows("the broker is not running");
    let (_asker, request) = (world.start("exec --host -- true"), world.request());
    terminal.shows("HOST true");
    terminal.press("q");
    terminal.shows("closed");
    assert_eq!(world.request(), request);
}

#[test]
fn the_inbox_changes_modes_and_cancels_jobs() {
    let world = World::new();
    let job = world.start("exec --session work -- sleep 600");
    let terminal = Terminal::open(&world, "byleave", 100, 30);
    terminal.shows("sleep 600");
    for (key, shown) in [
        ("j", "m change mode"),
        ("m", "Change the mode"),
        ("5", "with your rights"),
        ("n", "m change mode"),
        ("m", "Change the mode"),
        ("5", "y accept"),
        ("y", "working full-access"),
        ("j", "x cancel"),
        ("x", "Kill this command?"),
        ("y", "q quit"),
    ] {
        terminal.press(key);
        terminal.shows(shown);
    }
    job.done().fails(137, "cancelled");
    assert_eq!(world.list("log").iter().filter(|entry| entry["event"] == "mode").count(), 1);
}

#[test]
fn the_inbox_filters_and_groups_and_answers_only_what_is_open() {
    let world = World::new();
    let mut running = Vec::new();
    for (count, session) in (1..).zip(["web", "api", "web"]) {
        running
            .push(world.start(&format!("exec --session {session} --host -- touch step-{count}")));
        world.requests(count);
    }
    let terminal = Terminal::open(&world, "byleave", 100, 40);
    terminal.shows("project · exec · api");
    terminal.press("g");
    terminal.shows("by project");
    terminal.press("g");
    let screen = terminal.shows("Waiting: project · exec · web");
    assert!(
        ["step-2", "step-1", "step-3"].map(|it| screen.find(it).unwrap()).is_sorted(),
        "{screen}"
    );

    // The first request is still open, and the filter's digit does not reject it.
    terminal.type_keys("/step-3");
    terminal.shows("1 with /step-3");
    terminal.press("\r");
    terminal.shows("$ touch step-3");
    terminal.answer("1");
    running.pop().unwrap().done().ok();
    assert_eq!((world.has("step-3"), world.list("pending").len()), (true, 2));
}

/// What the server on this port of the host's loopback has in `hello.txt`.
fn fetch(port: u16) -> Option<String> {
    let reply = http().get(format!("http://localhost:{port}/hello.txt")).call().ok()?;
    reply.into_body().read_to_string().ok()
}

#[test]
#[ignore = "needs Python; scripts/test runs it"]
fn the_inbox_shows_a_service_and_opens_only_the_selected_port() {
    isolated(|| {
        let world = World::new();
        world.write("hello.txt", "hello");
        let _taken = std::net::TcpListener::bind("127.0.0.1:8001").unwrap();
        let line = "for port in 8000 8001; do python3 -m http.server $port & done";
        world.run(&format!("exec --session s -- sh -c '{line}'")).ok();
        let terminal = Terminal::open(&world, "byleave", 100, 30);
        terminal.shows("service            sh -c");
        terminal.shows("port 8000        not open\n     port 8001        not open\n");
        assert_eq!(fetch(8000), None);

        terminal.type_keys("jjj");
        contains(&terminal.shows("›   port 8000"), "o open the port");
        terminal.press("o");
        terminal.shows("port 8000        http://localhost:8000\n     port 8001        not open\n");
        assert_eq!(fetch(8000).as_deref(), Some("hello"));
        terminal.shows("\"GET /hello.txt HTTP/1.1\" 200");
        terminal.press("c");
        terminal.shows("port 8000        not open");
        assert_eq!(fetch(8000), None);

        // The host's own 8001 is in use, so this one gets another number there.
        terminal.type_keys("jo");
        let screen = terminal.shows("port 8001        http://localhost:");
        let address = screen.split_once("localhost:").unwrap().1.lines().next().unwrap();
        let other: u16 = address.parse().unwrap();
        assert_ne!(other, 8001);
        assert_eq!(fetch(other).as_deref(), Some("hello"));

        terminal.press("x");
        terminal.shows("Kill this command?");
        terminal.press("y");
        until(|| terminal.screen(), || (!terminal.screen().contains("Running")).then_some(()));
        assert_eq!(fetch(other), None);
        assert_eq!(world.list("jobs")[0]["state"], "cancelled");
        assert!(!terminal.shows("n next request").contains("x cancel"));
    });
}

#[test]
fn a_request_that_nobody_sees_is_announced() {
    let world = World::new();
    world.policy("[notify]\ncommand = ['sh', '-c', 'cat > part; mv part notified']");
    world.write(
        "../.local/bin/notify-send",
        "#!/bin/sh\nprintf '%s\\n' \"$@\" > draft; mv draft desktop",
    );
    assert_eq!(world.run("pending --count").ok(), "0\n");
    let (_asker, request) = (world.start("exec --host -- echo '<b>'"), world.request());
    assert_eq!(world.run("pending --count").ok(), "1\n");
    world.appears("../notified");
    assert_eq!(
        text(&serde_json::from_str::<Value>(&world.read("../notified")).unwrap()["id"]),
        request["id"]
    );
    world.appears("../desktop");
    contains(&world.read("../desktop"), ": Run shell command on the host?\necho '&lt;b&gt;'");
    world
        .write(".byleave/policy.toml", "[notify]\ncommand = ['x']")
        .run("exec -- true")
        .fails(125, "a project cannot set");
}
