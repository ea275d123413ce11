//! What one tool call costs.

use crate::measure::{BUBBLEWRAP, HOOK, TRUE, allowed_call, compare, fill_history, time};
use crate::support::{BYLEAVE, World};
use serde_json::json;
use std::io::Read;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

fn calls(world: &World) -> [(&'static str, String); 2] {
    [
        ("Read", json!({ "file_path": "README.md" })),
        ("Bash", json!({ "command": "cargo test 2>&1 | tail -n 20" })),
    ]
    .map(|(tool, input)| (tool, allowed_call(world, "s", tool, input)))
}

/// Of every verdict. A tenth name the program that is run, so that their arguments have to be compared too.
fn thousand_rules() -> String {
    let rule = |index: usize| {
        let decision = ["allow", "ask", "deny"][index % 3];
        let subject = match index % 10 {
            0 => format!("command = ['cargo task{index} *']"),
            1..5 => format!("command = ['tool{index} run *']"),
            5 | 6 => format!("read = ['private{index}/**']"),
            7 | 8 => format!("write = ['generated{index}/**']"),
            _ => format!("domain = ['host{index}.example']"),
        };
        format!("[[rule]]\ndecision = '{decision}'\n{subject}\n")
    };
    (0..1000).map(rule).collect()
}

fn start_echo(world: &World, mode: &str) -> Child {
    let mut command = world.program(BYLEAVE);
    command.args(["exec", "--mode", mode, "--", "echo"]);
    command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
}

fn until_output(mut command: Child, start: Instant) -> Duration {
    command.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let elapsed = start.elapsed();
    assert!(command.wait().unwrap().success());
    elapsed
}

fn answered(world: &World) -> Duration {
    let (command, request) = (start_echo(world, "ask-always"), world.request());
    let mut allow = world.program(BYLEAVE);
    allow.args([
        "allow",
        request["id"].as_str().unwrap(),
        "--seal",
        request["seal"].as_str().unwrap(),
    ]);
    let (start, mut allow) = (Instant::now(), allow.stdout(Stdio::null()).spawn().unwrap());
    let elapsed = until_output(command, start);
    assert!(allow.wait().unwrap().success());
    elapsed
}

pub fn run() {
    let world = World::with_git();
    for (tool, file) in calls(&world) {
        compare(&format!("Hook, allowed `{tool}`"), "`/bin/cat`", 600, || {
            (time(&world, HOOK, &file), time(&world, "/bin/cat", &file))
        });
    }
    compare("`exec --session S -- true`", "bubblewrap", 400, || {
        (time(&world, TRUE, "README.md"), time(&world, BUBBLEWRAP, "README.md"))
    });
    let others = [
        ("The same in `read-only` mode", "byleave exec --session R --mode read-only -- true"),
        ("`exec -- true`, with no session", "byleave exec -- true"),
    ];
    for (name, line) in others {
        compare(name, "bubblewrap", 200, || {
            (time(&world, line, "README.md"), time(&world, BUBBLEWRAP, "README.md"))
        });
    }
    compare("From `byleave allow` to the command's output", "the command, unasked", 50, || {
        let (asked, start) = (answered(&world), Instant::now());
        (asked, until_output(start_echo(&world, "sandbox"), start))
    });

    let (full, empty) = (World::with_git(), World::with_git());
    calls(&full);
    fill_history(full.policy(thousand_rules()));
    for ((tool, file), _) in calls(&full).into_iter().zip(calls(&empty)) {
        let name = format!("Hook, `{tool}`, 1,000 rules and a million history rows");
        compare(&name, "empty state", 600, || {
            (time(&full, HOOK, &file), time(&empty, HOOK, &file))
        });
    }
}
