//! `cargo bench -p byleave`: times whole processes, each in turn with its baseline, and prints medians and ratios.
#![expect(clippy::unwrap_used, reason = "a benchmark stops at its first failure")]

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const BYLEAVE: &str = env!("CARGO_BIN_EXE_byleave");
const ROUNDS: usize = 400;

fn time(root: &Path, words: &[&str], input: &str) -> Duration {
    let mut command = Command::new(words[0]);
    command
        .args(&words[1..])
        .env_clear()
        .env("HOME", root)
        .env("PATH", "/usr/bin:/bin")
        .current_dir(root.join("project"));
    command.stdin(std::fs::File::open(root.join(input)).unwrap()).stdout(Stdio::null());
    let start = Instant::now();
    assert!(command.status().unwrap().success(), "{words:?} failed");
    start.elapsed()
}

fn compare(root: &Path, name: &str, ours: &[&str], baseline: &[&str], input: &str) {
    let (mut our_times, mut their_times): (Vec<_>, Vec<_>) =
        (0..ROUNDS).map(|_| (time(root, ours, input), time(root, baseline, input))).unzip();
    let [ours, theirs] =
        [&mut our_times, &mut their_times].map(|times| *times.select_nth_unstable(ROUNDS / 2).1);
    println!(
        "{name:<28} {ours:>8.2?}   {:<9} {theirs:>8.2?}   {:.2}x",
        baseline[0],
        ours.div_duration_f64(theirs)
    );
}

fn main() {
    let root = tempfile::tempdir_in("/var/tmp").unwrap();
    let (root, project) = (root.path(), root.path().join("project"));
    std::fs::create_dir(&project).unwrap();
    for (tool, input) in [
        ("Read", serde_json::json!({ "file_path": "README.md" })),
        ("Bash", serde_json::json!({ "command": "cargo test 2>&1 | tail -n 20" })),
    ] {
        let payload = serde_json::json!({ "hook_event_name": "PreToolUse", "session_id": "s", "cwd": project, "tool_name": tool, "tool_input": input, "tool_use_id": "c" });
        std::fs::write(root.join(tool), payload.to_string()).unwrap();
        compare(
            root,
            &format!("hook, allowed {tool}"),
            &[BYLEAVE, "hook", "claude"],
            &["/bin/cat"],
            tool,
        );
    }
    time(root, &["git", "init", "-q"], "Read");
    let project = project.to_str().unwrap();
    let bwrap = [
        "bwrap",
        "--ro-bind",
        "/",
        "/",
        "--dev",
        "/dev",
        "--proc",
        "/proc",
        "--bind",
        project,
        project,
        "--unshare-all",
        "--die-with-parent",
        "--new-session",
        "true",
    ];
    compare(
        root,
        "exec --session S -- true",
        &[BYLEAVE, "exec", "--session", "S", "--", "true"],
        &bwrap,
        "Read",
    );
    time(root, &[BYLEAVE, "broker", "stop"], "Read");
}
