//! The tour.

use crate::support::isolation::isolated;
use crate::support::terminal::Terminal;
use crate::support::{BYLEAVE, Running, World, contains, until};

fn world() -> World {
    let mut world = World::new();
    std::fs::create_dir(world.path("../tmp")).unwrap();
    world.set("TMPDIR", world.path("../tmp"));
    world
}

#[track_caller]
fn assert_nothing_is_left(world: &World) {
    assert_eq!(
        world.host("ls -A ../tmp; ls -A ..; ls -A"),
        ".ssh\nnotes\nproject\ntmp\n.env\nREADME.md\n"
    );
    let tours = world.path("../tmp/byleave-demo-").display().to_string();
    let is_tours = |process: std::fs::DirEntry| {
        let arguments = std::fs::read(process.path().join("cmdline")).unwrap_or_default();
        String::from_utf8_lossy(&arguments).contains(&tours)
    };
    let any_runs = || std::fs::read_dir("/proc").unwrap().flatten().any(is_tours);
    until(|| "the tour's processes to end".into(), || (!any_runs()).then_some(()));
}

fn until_paused(terminal: &Terminal, after: &str) {
    let waits = || {
        let screen = terminal.screen();
        screen
            .rsplit_once(after)
            .is_some_and(|(_, rest)| rest.contains("Press Enter"))
            .then_some(())
    };
    until(|| format!("a pause after {after:?}:\n{}", terminal.screen()), waits);
}

fn go_on(terminal: &Terminal, after: &str) {
    until_paused(terminal, after);
    terminal.press("\r");
}

fn up_to_the_prompt(world: &World) -> Terminal {
    let terminal =
        Terminal::open(world, "trap : INT; byleave demo; echo \"ended with $?\"; read", 80, 24);
    go_on(&terminal, "throw-away project");
    go_on(&terminal, "Hello from the sandbox.");
    go_on(&terminal, "byleave hides this secret");
    assert!(!terminal.shows("3. Reject").contains("a-made-up-secret"));
    terminal
}

/// Goes on from the first answer to the prompt of the script that edits a protected file.
fn up_to_the_protected_file(terminal: &Terminal) {
    go_on(terminal, "already used");
    let screen = terminal.shows("3. Reject");
    contains(&screen, "Change a protected file");
    contains(&screen, "export PATH=\"$PWD/tools:$PATH\"");
    contains(&printed(terminal), "Setting up the tools...");
    assert!(!printed(terminal).contains("The tools are set up."));
}

/// Answers the push, and returns what the tour then says that the remote has.
fn answer_the_push(terminal: &Terminal, key: &str) -> String {
    terminal.shows("Push to origin");
    let screen = terminal.shows("3. Reject");
    contains(&screen, "main: from ");
    contains(&screen, "Say goodbye (Demo)");
    terminal.answer(key);
    let screen = terminal.shows("Start the project");
    screen.rsplit_once("The remote now has:").unwrap().1.to_owned()
}

fn to_the_end(terminal: &Terminal) {
    go_on(terminal, "The remote now has:");
    let screen = terminal.shows("ended with 0");
    contains(&screen, "agent$ cat notes.txt\nThese notes were never committed.");
}

fn printed(terminal: &Terminal) -> String {
    String::from_utf8_lossy(&terminal.bytes.lock().unwrap()).into_owned()
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn each_yes_takes_effect() {
    isolated(|| {
        let world = world();
        let terminal = up_to_the_prompt(&world);
        terminal.answer("1");
        contains(&terminal.shows("Your yes was a ticket"), "API_KEY=a-made-up-secret");
        up_to_the_protected_file(&terminal);
        terminal.answer("1");
        go_on(&terminal, "The tools are set up.");
        contains(&answer_the_push(&terminal, "1"), "Say goodbye");
        to_the_end(&terminal);
        assert_nothing_is_left(&world);
    });
}

#[test]
#[ignore = "needs git"]
fn each_no_reaches_the_agent_and_the_tour_goes_on() {
    let world = world();
    let terminal = up_to_the_prompt(&world);
    terminal.answer("3");
    terminal.shows("The agent is told: The user rejected");
    up_to_the_protected_file(&terminal);
    terminal.answer("3");
    go_on(&terminal, "the command was not allowed to");
    assert!(!answer_the_push(&terminal, "3").contains("Say goodbye"));
    to_the_end(&terminal);
    contains(&printed(&terminal), "nothing was pushed");
    for never in ["a-made-up-secret", "The tools are set up."] {
        assert!(!printed(&terminal).contains(never), "{never}");
    }
    assert_nothing_is_left(&world);
}

#[test]
fn ctrl_c_leaves_nothing_behind() {
    let world = world();
    let leave = |terminal: Terminal| {
        terminal.shows("ended with 130");
        assert_nothing_is_left(&world);
    };

    let at_a_prompt = up_to_the_prompt(&world);
    at_a_prompt.answer("\x03");
    leave(at_a_prompt);

    let between_steps = up_to_the_prompt(&world);
    between_steps.answer("3");
    until_paused(&between_steps, "already used");
    between_steps.press("\x03");
    leave(between_steps);

    let under_a_paused_command = up_to_the_prompt(&world);
    under_a_paused_command.answer("3");
    up_to_the_protected_file(&under_a_paused_command);
    under_a_paused_command.answer("\x03");
    leave(under_a_paused_command);
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn without_a_terminal_it_answers_itself_and_leaves_the_users_home_alone() {
    isolated(|| {
        let mut world = world();
        world.set("BYLEAVE_HOME", world.path("../own"));
        world.set("BYLEAVE_DATABASE", "sqlite");
        // The tour would fail if its git took any of these from the user.
        world.write("../.ssh/gitconfig", "not a configuration");
        world.set("GIT_CONFIG_GLOBAL", world.path("../.ssh/gitconfig"));
        world.set("GIT_SSH_COMMAND", "false");
        let said = world.run("demo").ok();
        for part in [
            "There is no terminal",
            "already used",
            "The tools are set up.",
            "Push to origin",
            "restore     src/greeting.txt",
        ] {
            contains(&said, part);
        }
        contains(said.rsplit_once("The remote now has:").unwrap().1, "Say goodbye");
        assert_eq!(said.matches("you$ byleave allow").count(), 3, "{said}");
        assert_eq!(said.matches("a-made-up-secret").count(), 1, "{said}");
        assert!(!said.contains("skipped"), "{said}");
        assert_nothing_is_left(&world);
    });
}

/// Gives the tour under a program that takes something away from it, and returns the one step that it skips.
fn skipped_step(launcher: &[&str]) -> String {
    let world = world();
    let mut command = world.program(launcher[0]);
    command.args(&launcher[1..]).args([BYLEAVE, "demo"]);
    let said = Running::start(&mut command, b"").done().ok();
    contains(&said, "agent$ cat notes.txt\nThese notes were never committed.");
    assert_nothing_is_left(&world);
    let skipped = Vec::from_iter(said.split("\n\n").filter(|step| step.contains("is skipped")));
    assert_eq!(skipped.len(), 1, "{said}");
    skipped[0].to_owned()
}

#[test]
#[ignore = "needs bubblewrap"]
fn without_git_it_says_that_it_skips_the_push() {
    isolated(|| {
        let mut launcher = vec!["bwrap", "--dev-bind", "/", "/"];
        for git in ["/usr/local/bin/git", "/usr/bin/git", "/bin/git"] {
            if std::path::Path::new(git).exists() {
                launcher.extend(["--ro-bind", "/dev/null", git]);
            }
        }
        let step = skipped_step(&launcher);
        contains(&step, "5/6 A push");
        contains(&step, "because there is no git in");
    });
}

#[test]
#[ignore = "needs bubblewrap, git and Python"]
fn in_the_plain_tier_it_says_that_it_skips_the_pause() {
    isolated(|| {
        let take_listener = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/take_listener.py");
        let step = skipped_step(&["/usr/bin/python3", take_listener]);
        contains(&step, "4/6 A command pauses");
        contains(&step, "because the write guard does not work");
    });
}
