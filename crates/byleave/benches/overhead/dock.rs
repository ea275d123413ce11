//! The inbox, in a real terminal.

use crate::measure::{alone, median};
use crate::support::terminal::Terminal;
use crate::support::{BYLEAVE, Running, World};
use serde_json::json;
use std::time::{Duration, Instant};

fn until_shown(terminal: &Terminal, start: Instant, part: &str) -> Duration {
    while !terminal.screen().contains(part) {
        assert!(start.elapsed().as_secs() < 20, "no {part} in\n{}", terminal.screen());
        std::thread::sleep(Duration::from_micros(300));
    }
    start.elapsed()
}

pub fn run() {
    let world = World::new();
    let terminal = Terminal::open(&world, "exec byleave", 120, 36);
    terminal.shows("nothing is waiting");
    let appear = |round| {
        let (start, _asker) =
            (Instant::now(), world.start(&format!("exec --host -- echo {round}")));
        let shown = until_shown(&terminal, start, &format!("$ echo {round}"));
        terminal.answer("3");
        terminal.shows("nothing is waiting");
        shown
    };
    alone("From starting exec to its prompt", median((10..30).map(appear).collect()));

    let content: String =
        (0..200_000).map(|line| format!("line {line:>6} {}\n", "x".repeat(40))).collect();
    let write_large_file = |round: usize| {
        let input = json!({ "file_path": format!("~/large{round}.txt"), "content": content });
        let payload = json!({
            "hook_event_name": "PreToolUse", "session_id": "s", "cwd": world.project,
            "tool_name": "Write", "tool_input": input, "tool_use_id": format!("c{round}"),
        });
        let (payload, start) = (payload.to_string(), Instant::now());
        let hook =
            Running::start(world.program(BYLEAVE).args(["hook", "claude"]), payload.as_bytes());
        (until_shown(&terminal, start, "Ctrl+F"), hook)
    };
    let appear_large = |round| {
        let (shown, _hook) = write_large_file(round);
        terminal.answer("3");
        terminal.shows("nothing is waiting");
        shown
    };
    alone("From starting a hook to its 10 MB write", median((1..10).map(appear_large).collect()));

    let _waiting = write_large_file(0);
    terminal.press("\x06");
    let scroll = |row| {
        let start = Instant::now();
        terminal.press("\x1b[B");
        until_shown(&terminal, start, &format!("Rows {row}-"))
    };
    alone("Scrolling it by one row", median((2..200).map(scroll).collect()));

    terminal.press("\x1b");
    terminal.shows("Ctrl+F");
    terminal.answer("3");
    terminal.shows("nothing is waiting");
    let cpu = || {
        std::fs::read_to_string(format!("/proc/{}/schedstat", terminal.child.id()))
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    std::thread::sleep(Duration::from_secs(1));
    let before = cpu();
    std::thread::sleep(Duration::from_secs(5));
    alone("CPU of an idle inbox in 5 s", Duration::from_nanos(cpu() - before));
}
