//! Takes figures, and prints them as rows of a table.

use crate::support::{BYLEAVE, World};
use serde_json::{Value, json};
use std::process::Stdio;
use std::time::{Duration, Instant};

pub const TRUE: &str = "byleave exec --session S -- true";
pub const HOOK: &str = "byleave hook claude";
/// With a name to look up, Rust would start it in a slower way than it starts byleave.
pub const BUBBLEWRAP: &str = "/usr/bin/bwrap --ro-bind / / --dev /dev --proc /proc --bind . /mnt \
    --unshare-all --die-with-parent --new-session true";

/// From start to exit. `input` is a file in the world.
pub fn time(world: &World, line: &str, input: &str) -> Duration {
    let words = shlex::split(line).unwrap();
    let mut command = world.program(if words[0] == "byleave" { BYLEAVE } else { &words[0] });
    command
        .args(&words[1..])
        .stdin(std::fs::File::open(world.path(input)).unwrap())
        .stdout(Stdio::null());
    let start = Instant::now();
    assert!(command.status().unwrap().success(), "{line} failed");
    let elapsed = start.elapsed();
    settle();
    elapsed
}

/// Lets byleave finish what it does after it has answered, so that this does not slow the baseline. It keeps the
/// processor awake, as it is when byleave's turn comes.
pub fn settle() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(1) {
        std::thread::yield_now();
    }
}

/// Writes a hook's input to a file, and returns the file. A refusal exits 0 too, so it is tried once.
pub fn allowed_call(world: &World, session: &str, tool: &str, input: Value) -> String {
    let payload = json!({
        "hook_event_name": "PreToolUse", "session_id": session, "cwd": world.project,
        "tool_name": tool, "tool_input": input, "tool_use_id": "c",
    });
    let answer = world.hook("claude", "PreToolUse", payload.clone());
    assert_eq!(answer["hookSpecificOutput"]["permissionDecision"], "allow", "{answer}");
    let file = format!("../{session}-{tool}.json");
    world.write(&file, payload.to_string());
    file
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    let middle = times.len() / 2;
    *times.select_nth_unstable(middle).1
}

/// Each round times both, so that a busy moment slows both.
pub fn compare(
    name: &str,
    against: &str,
    rounds: usize,
    mut round: impl FnMut() -> (Duration, Duration),
) {
    let (ours, theirs) = (0..rounds).map(|_| round()).unzip();
    let (ours, theirs) = (median(ours), median(theirs));
    row(name, shown(ours), against, shown(theirs), ours.div_duration_f64(theirs));
}

pub fn row(name: &str, ours: String, against: &str, theirs: String, ratio: f64) {
    let digits = if ratio < 0.1 { 3 } else { 2 };
    println!("| {name} | {ours} | {against} | {theirs} | {ratio:.digits$} |");
}

pub fn alone(name: &str, time: Duration) {
    figure(name, shown(time));
}

pub fn figure(name: &str, ours: String) {
    println!("| {name} | {ours} | | | |");
}

fn shown(time: Duration) -> String {
    let milliseconds = time.as_secs_f64() * 1e3;
    let digits = if milliseconds < 100.0 { 2 } else { 0 };
    format!("{milliseconds:.digits$} ms")
}

pub fn megabytes(kib: u64) -> String {
    format!("{:.1} MB", kib as f64 * 1024.0 / 1e6)
}

/// A number in `/proc/PROCESS/status`.
pub fn status(process: impl std::fmt::Display, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn broker_pid(world: &World) -> u64 {
    world.run("broker status --json").json()["pid"].as_u64().unwrap()
}

/// Repeats the last row of history until there are a million. The broker is stopped for that.
pub fn fill_history(world: &World) {
    world.run("broker stop").ok();
    let database = rusqlite::Connection::open(world.path("../.local/state/byleave/byleave.db"));
    let database = database.unwrap();
    database
        .execute_batch(
            "WITH RECURSIVE copies (n) AS (SELECT count(*) + 1 FROM history UNION ALL SELECT n + 1 FROM copies WHERE n < 1000000)
             INSERT INTO history (owner, session, at, body, activity)
             SELECT owner, session, at, body, number FROM copies, (SELECT * FROM history ORDER BY number DESC LIMIT 1)",
        )
        .unwrap();
    let rows = database.query_row("SELECT count(*) FROM history", [], |row| row.get::<_, u32>(0));
    assert_eq!(rows, Ok(1_000_000));
}
