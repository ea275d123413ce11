//! In a terminal, an answer goes only to the request that the person chose.

use crate::support::terminal::Terminal;
use crate::support::{Running, World, contains, text, until};
use rustix::process::Signal;
use serde_json::{Value, json};

const ESCAPE: &str = "\x1b[27u";

/// Raises a request to make this file, on the host.
fn raise(world: &World, file: &str) -> (Running, Value) {
    let count = world.list("pending").len();
    let asker = world.start(&format!("exec --host -- touch {file}"));
    (asker, world.requests(count + 1).remove(count))
}

fn inbox(world: &World) -> Terminal {
    Terminal::open(world, "byleave; echo closed; sleep 600", 100, 40)
}

/// A dock over a script that stands in for an agent, and saves its keys in the file `keys`.
struct Dock {
    terminal: Terminal,
    launch: String,
}

impl Dock {
    fn open(world: &World) -> Self {
        let script =
            "stty raw -echo\necho ${BYLEAVE_LAUNCH#*:} > launch\nprintf ready\nexec cat > keys\n";
        crate::support::agent::write_stand_in(world, script);
        let terminal = Terminal::open(world, "byleave run -- ./claude", 100, 40);
        terminal.shows("ready");
        Self { terminal, launch: world.read("launch").trim().into() }
    }

    /// Raises a request to run this line on the host.
    fn raise(&self, world: &World, line: &str) -> (Running, Value) {
        let count = world.list("pending").len();
        let input = json!({ "command": format!("byleave exec --host -- {line}") });
        let asker = world.start_hook(
            &format!("claude --launch {}", self.launch),
            "PreToolUse",
            crate::support::call(line, "Bash", input),
        );
        (asker, world.requests(count + 1).remove(count))
    }
}

#[test]
fn text_that_is_being_typed_in_the_inbox_outlives_its_request() {
    for (open, shown) in [("4", "> run"), ("2e", "touch doomedrun"), ("\x06/", "/run")] {
        let world = World::new();
        let ((doomed, _), (_other, other)) = (raise(&world, "doomed"), raise(&world, "other"));
        let terminal = inbox(&world);
        terminal.answer("");
        terminal.type_keys(&format!("{open}run"));
        terminal.shows(shown);
        doomed.signal(Signal::KILL);
        terminal.shows("This request ended");
        terminal.type_keys(" n 1 j q\r");
        if open == "\x06/" {
            terminal.shows("Not found");
        } else {
            terminal.shows("run n 1 j q");
        }
        assert_eq!(world.request(), other);
    }
}

#[test]
fn a_sentence_chooses_nothing_in_the_inbox() {
    let world = World::new();
    let ((first, _), (second, _)) = (raise(&world, "first"), raise(&world, "second"));
    let terminal = inbox(&world);
    terminal.answer("");
    terminal.type_keys("run quickly 1\x06");
    contains(&terminal.shows("/ search"), "$ touch first");
    terminal.press(ESCAPE);

    // The first letter of a sentence is taken for a key. What it opened takes no answer, however long the pause.
    terminal.answer("");
    terminal.type_keys("no, run step ");
    terminal.shows("$ touch second");
    terminal.answer("1");
    terminal.shows("Keys are off");
    terminal.press(ESCAPE);
    terminal.type_keys("k");

    // The request ends just before the key that would have begun a message.
    terminal.shows("$ touch first");
    first.signal(Signal::KILL);
    terminal.shows("This request ended");
    terminal.type_keys("4no, quit step 1");
    contains(&terminal.shows("Keys are off"), "This request ended");
    world.request();

    terminal.press("\t");
    terminal.shows("$ touch second");
    terminal.answer("1");
    second.done().ok();
}

#[test]
fn after_an_answer_the_inbox_opens_the_request_below() {
    let world = World::new();
    let _askers = ["a", "b", "c"].map(|file| raise(&world, file));
    let terminal = inbox(&world);
    terminal.shows("$ touch a");
    terminal.press("n");
    terminal.shows("$ touch b");
    terminal.answer("1");
    terminal.shows("2 waiting");
    let screen = terminal.shows("$ touch c");
    assert!(screen.lines().any(|row| row.contains('›') && row.contains("touch c")), "{screen}");

    // Nothing is below the last, and only the person goes round to the first.
    terminal.answer("3");
    terminal.shows("1 waiting");
    let screen = terminal.shows("rejected    HOST touch c");
    assert!(screen.lines().any(|row| row.contains('›') && row.contains("touch c")), "{screen}");
    assert!(!screen.contains("$ touch a"), "{screen}");
    terminal.press("n");
    terminal.shows("$ touch a");
}

#[test]
fn an_ended_request_stays_open_in_the_inbox() {
    type End = fn(&World, Running);
    let ends: [End; 2] = [
        |_, asker| {
            asker.signal(Signal::KILL);
            asker.done().was_killed_by(Signal::KILL);
        },
        |world, asker| {
            world.run("broker stop").ok();
            asker.done().fails(125, "lost the broker");
        },
    ];
    for end in ends {
        let world = World::new();
        let (asker, _) = raise(&world, "chosen");
        let terminal = inbox(&world);
        terminal.answer("");
        end(&world, asker);
        world.requests(0);
        let (_newer, newer) = raise(&world, "newer");
        terminal.shows("HOST touch newer");
        contains(&terminal.shows("This request ended"), "$ touch chosen");
        terminal.type_keys("1n");
        terminal.shows("$ touch newer");
        assert_eq!(world.request(), newer);
    }
}

#[test]
fn the_inbox_says_when_nothing_ran() {
    let world = World::new();
    world.write("deploy.sh", "touch shown\n");
    let (asker, _) = (world.start("exec --host -- sh deploy.sh"), world.request());
    let _next = raise(&world, "next");
    let terminal = inbox(&world);
    terminal.shows("touch shown");
    world.write("deploy.sh", "touch swapped\n");
    terminal.answer("1");
    asker.done().fails(126, "changed");
    terminal.shows("Nothing ran: the content of");
    terminal.shows("$ touch next");
    terminal.answer("1");
    let screen = terminal.shows("It was started");
    contains(&screen, "Nothing ran: the content of");
    contains(&screen, "not run");
}

#[test]
fn a_wide_scope_needs_its_warning_accepted() {
    let world = World::new();
    let (asker, request) = raise(&world, "a");
    let terminal = inbox(&world);
    terminal.answer("2");
    terminal.shows("also allow");
    terminal.type_keys("e\x15*\r\r");
    terminal.shows("any command on the host");
    terminal.shows("y accept");
    terminal.press("\r");
    terminal.press(ESCAPE);
    terminal.shows("Enter save and allow");
    assert_eq!(world.request(), request);

    terminal.press("\r");
    terminal.shows("y accept");
    terminal.press("y");
    asker.done().ok();
    world.run("exec --host --unattended -- touch b").ok();
}

#[test]
fn under_an_agent_no_request_takes_the_place_of_one_that_ended() {
    let world = World::new();
    let dock = Dock::open(&world);
    let terminal = &dock.terminal;
    let (first, _) = dock.raise(&world, "touch first");
    let (second, _) = dock.raise(&world, "touch second");
    let (_third, third) = dock.raise(&world, "touch third");
    terminal.answer("4");
    terminal.type_keys("run");
    terminal.shows("> run");
    first.signal(Signal::KILL);
    terminal.shows("This request ended");
    terminal.type_keys(" step 1\r!");
    terminal.shows("> run step 1!");
    terminal.press(ESCAPE);
    terminal.shows("Tab next request");
    terminal.press("\t");

    terminal.shows("touch second");
    terminal.answer("");
    second.signal(Signal::KILL);
    terminal.shows("This request ended");
    terminal.type_keys("1\t");
    terminal.shows("touch third");
    assert_eq!(world.request(), third);

    // With nothing else waiting, the agent gets its screen and its keys back by itself.
    terminal.answer("");
    world.reject(&third, "");
    terminal.shows("This request was already rejected");
    until(|| terminal.screen(), || (terminal.screen().trim() == "ready").then_some(()));
    terminal.press("z");
    until(|| world.read("keys"), || (world.read("keys") == "z").then_some(()));
}

#[test]
fn under_an_agent_the_dock_says_when_nothing_ran() {
    let world = World::new();
    world.write("deploy.sh", "touch shown\n");
    let dock = Dock::open(&world);
    let (asker, _) = dock.raise(&world, "sh deploy.sh");
    dock.terminal.answer("1");
    let answer = asker.done().json();
    world.write("deploy.sh", "touch swapped\n");
    crate::approvals::claim(&world, crate::support::wrapper(&answer)).fails(126, "changed");
    contains(&dock.terminal.shows("Nothing ran: the content of"), "sh deploy.sh");
}

#[test]
fn keys_for_an_ended_prompt_reach_neither_the_shell_nor_the_next_command() {
    let world = World::new();
    let line = "for file in a b c; do byleave exec --host -- touch $file; done";
    let terminal = Terminal::open(&world, line, 100, 40);
    terminal.answer("4");
    terminal.type_keys("run");
    terminal.shows("> run");
    world.reject(&world.request(), "");
    terminal.shows("This request was already rejected");
    terminal.type_keys(" step 1\r!");
    terminal.shows("> run step 1!");
    terminal.press(&ESCAPE.repeat(2));

    terminal.shows("$ touch b");
    terminal.answer("");
    world.reject(&world.request(), "");
    contains(&terminal.shows("This request was already rejected"), "$ touch b");
    terminal.press("1");
    terminal.shows("$ touch c");
    contains(text(&world.request()["summary"]), "touch c");
}
