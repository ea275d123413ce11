//! What byleave adds to a tool call under `byleave run`.
//!
//! This program also plays Claude Code, in the agent's own sandbox. For each order on its standard input it starts what
//! Claude Code would start, and prints how long that took. So each round can time its baseline outside the sandbox.

use crate::measure::{BUBBLEWRAP, compare, settle, time};
use crate::support::{BYLEAVE, World, bash, call, contains, text, wrapper};
use byleave_core::text::{quote, quote_all};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

/// The argument by which the benchmark knows that it plays the agent.
pub const AS_AGENT: &str = "--as-agent";
const LINE: &str = "cargo test 2>&1 | tail -n 20";

const AGENT: &str = r#"#!/bin/bash
test "$1" = --version && exec echo 2.1.0
test "$2" = --input-format && exec touch loaded
exec ./agent --as-agent "$2"
"#;

/// Hooks for Claude Code from crates.io that judge a command by its text alone: the crate, and its program.
const OTHER_HOOKS: [(&str, &str); 2] =
    [("cc-toolgate@0.6.3", "cc-toolgate"), ("rippy-cli@0.2.6", "rippy")];

struct Launch {
    child: Child,
    figures: BufReader<ChildStdout>,
}

impl Launch {
    fn start(world: &mut World) -> Self {
        std::fs::copy(std::env::current_exe().unwrap(), world.path("agent")).unwrap();
        world.write("../bin/claude", AGENT).write("../.claude.json", "{}");
        world.set("PATH", format!("{}:/usr/bin:/bin", world.path("../bin").display()));
        let mut command = world.program(BYLEAVE);
        command.args(["run", "--", "claude"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::null()).spawn().unwrap();
        Self { figures: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn time(&mut self, order: &str) -> Duration {
        writeln!(self.child.stdin.as_ref().unwrap(), "{order}").unwrap();
        let mut figure = String::new();
        self.figures.read_line(&mut figure).unwrap();
        settle();
        Duration::from_nanos(figure.trim().parse().unwrap())
    }
}

/// Runs a program as an agent runs a hook. Returns the time from its start to its exit, and what it has printed.
fn through_pipes(command: &mut Command, input: &Value) -> (Duration, Vec<u8>) {
    let (input, start) = (input.to_string(), Instant::now());
    let mut hook = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    hook.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = hook.wait_with_output().unwrap();
    let elapsed = start.elapsed();
    assert!(output.status.success(), "{command:?} failed");
    (elapsed, output.stdout)
}

fn payload(event: &str, cwd: &Path, call: &Value) -> Value {
    let mut payload = json!({
        "hook_event_name": event, "session_id": "s", "prompt_id": "p", "cwd": cwd,
        "permission_mode": "default",
    });
    payload.as_object_mut().unwrap().extend(call.as_object().unwrap().clone());
    payload
}

fn compare_hooks(world: &World, launch: &mut Launch, tool: &str, name: &str, program: &Path) {
    let payload = payload("PreToolUse", &world.project, &bash("c", LINE));
    compare(&format!("Hook, allowed `{tool}`"), name, 600, || {
        (launch.time(tool), through_pipes(&mut world.program(program), &payload).0)
    });
}

pub fn run() {
    let mut world = World::with_git();
    let mut launch = Launch::start(&mut world);
    for tool in ["Bash", "Read"] {
        compare_hooks(&world, &mut launch, tool, "`/bin/cat`", Path::new("/bin/cat"));
    }
    let snapshot = world.write("../snapshot.sh", snapshot()).path("../snapshot.sh");
    let script = script(snapshot.to_str().unwrap(), "/bin/true", "../cwd");
    let plain_call = quote_all(["/bin/bash", "-c", &script]);
    compare("All that is added to a Bash call", "bubblewrap", 300, || {
        let plain = time(&world, &plain_call, "README.md");
        let added = launch.time("whole call").saturating_sub(plain);
        (added, time(&world, BUBBLEWRAP, "README.md"))
    });
    assert!(launch.child.wait().unwrap().success());
}

pub fn run_beside_other_hooks() {
    let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("hooks");
    let mut world = World::with_git();
    let mut launch = Launch::start(&mut world);
    for (package, program) in OTHER_HOOKS {
        let program = root.join("bin").join(program);
        if !program.exists() {
            let mut install = Command::new("cargo");
            install.args(["install", "--quiet", "--locked", package, "--root"]).arg(&root);
            assert!(install.status().unwrap().success(), "cannot install {package}");
        }
        let call = payload("PreToolUse", &world.project, &bash("c", LINE));
        let (_, verdict) = through_pipes(&mut world.program(&program), &call);
        contains(&String::from_utf8(verdict).unwrap(), "permissionDecision");
        compare_hooks(&world, &mut launch, "Bash", package, &program);
    }
    assert!(launch.child.wait().unwrap().success());
}

/// Claude Code's copy of the user's aliases and functions. Under byleave, two shells load it.
fn snapshot() -> String {
    let pair = |number| {
        format!(
            "alias a{number}='ls -l'\nf{number}() {{ if test -d \"$1\"; then cd \"$1\" && ls; else cat \"$@\"; fi; }}\n"
        )
    };
    (0..30).map(pair).collect()
}

/// The script in which Claude Code runs a command.
fn script(snapshot: &str, line: &str, directory_file: &str) -> String {
    let line = quote(line);
    format!(
        "source {snapshot} 2>/dev/null || true && eval {line} < /dev/null && pwd -P >| {directory_file}"
    )
}

fn run_hook(settings: &Value, event: &str, call: &Value) -> (Duration, Value) {
    let handler = &settings["hooks"][event][0]["hooks"][0];
    let mut command = Command::new(text(&handler["command"]));
    command.args(handler["args"].as_array().unwrap().iter().map(text));
    // The baselines are given a directory, which can change how Rust starts a program.
    let directory = std::env::current_dir().unwrap();
    let payload = payload(event, &directory, call);
    let (elapsed, answer) = through_pipes(command.current_dir(directory), &payload);
    (elapsed, serde_json::from_slice(&answer).unwrap_or_default())
}

/// Claude Code has its shell hand the script to byleave's guard.
fn run_shell(settings: &Value, script: &str) -> Duration {
    let mut shell = Command::new("/bin/bash");
    shell.current_dir(std::env::current_dir().unwrap());
    shell.arg("-c").arg(quote_all([text(&settings["env"]["CLAUDE_CODE_SHELL_PREFIX"]), script]));
    let start = Instant::now();
    assert!(shell.stdin(Stdio::null()).status().unwrap().success());
    start.elapsed()
}

pub fn play_agent(settings_file: &str) {
    let settings: Value = serde_json::from_slice(&std::fs::read(settings_file).unwrap()).unwrap();
    let snapshot =
        format!("{}/.claude/shell-snapshots/snapshot.sh", std::env::var("HOME").unwrap());
    std::fs::write(&snapshot, self::snapshot()).unwrap();
    run_hook(&settings, "UserPromptSubmit", &json!({ "prompt": "Run the tests." }));
    for (number, order) in std::io::stdin().lines().enumerate() {
        let (order, id) = (order.unwrap(), format!("call{number}"));
        let call = match order.as_str() {
            "Read" => call(&id, "Read", json!({ "file_path": "README.md" })),
            "Bash" => bash(&id, LINE),
            _ => bash(&id, "/bin/true"),
        };
        let (mut elapsed, answer) = run_hook(&settings, "PreToolUse", &call);
        assert_eq!(answer["hookSpecificOutput"]["permissionDecision"], "allow", "{answer}");
        if order == "whole call" {
            elapsed += run_shell(&settings, &script(&snapshot, wrapper(&answer), "/tmp/cwd"));
            elapsed += run_hook(&settings, "PostToolUse", &call).0;
        } else {
            run_hook(&settings, "PostToolUse", &call);
        }
        println!("{}", elapsed.as_nanos());
    }
}
