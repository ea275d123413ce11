//! The tour.

use crate::support::terminal::Terminal;
use crate::support::{World, contains, until};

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

fn go_on(terminal: &Terminal, after: &str) {
    let waits = || {
        let screen = terminal.screen();
        screen
            .rsplit_once(after)
            .is_some_and(|(_, rest)| rest.contains("Press Enter"))
            .then_some(())
    };
    until(|| format!("a pause after {after:?}:\n{}", terminal.screen()), waits);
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

fn to_the_end(terminal: &Terminal) {
    go_on(terminal, "already");
    let screen = terminal.shows("ended with 0");
    contains(&screen, "agent$ cat src/greeting.txt\nHello from the sandbox.");
}

#[test]
fn a_yes_shows_the_secret_once() {
    let world = world();
    let terminal = up_to_the_prompt(&world);
    terminal.answer("1");
    go_on(&terminal, "API_KEY=a-made-up-secret");
    terminal.shows("Your yes became a ticket");
    to_the_end(&terminal);
    assert_nothing_is_left(&world);
}

#[test]
fn a_no_reaches_the_agent() {
    let world = world();
    let terminal = up_to_the_prompt(&world);
    terminal.answer("3");
    go_on(&terminal, "The agent is told: The user rejected");
    to_the_end(&terminal);
    assert!(!String::from_utf8_lossy(&terminal.bytes.lock().unwrap()).contains("a-made-up-secret"));
    assert_nothing_is_left(&world);
}

#[test]
fn ctrl_c_leaves_nothing_behind() {
    let world = world();
    let terminal = up_to_the_prompt(&world);
    terminal.answer("\x03");
    terminal.shows("ended with 130");
    assert_nothing_is_left(&world);

    let terminal = up_to_the_prompt(&world);
    terminal.answer("1");
    terminal.shows("a-made-up-secret\n\nPress Enter");
    terminal.press("\x03");
    terminal.shows("ended with 130");
    assert_nothing_is_left(&world);
}

#[test]
fn without_a_terminal_it_answers_itself_and_leaves_the_users_home_alone() {
    let mut world = world();
    world.set("BYLEAVE_HOME", world.path("../own"));
    world.set("BYLEAVE_DATABASE", "sqlite");
    let said = world.run("demo").ok();
    for part in
        ["There is no terminal", "you$ byleave allow", "already", "restore     src/greeting.txt"]
    {
        contains(&said, part);
    }
    assert_eq!(said.matches("a-made-up-secret").count(), 1, "{said}");
    assert_nothing_is_left(&world);
}
