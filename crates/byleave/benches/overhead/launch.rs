//! What the agent's own sandbox adds to the start of `byleave run`, and to a tool call.

use crate::measure::{allowed_call, compare, time};
use crate::support::World;

/// It passes the trial of a launch at once, so that only byleave's own time counts. With `calls`, it runs the launch's
/// hook that often.
const AGENT: &str = r#"#!/bin/bash
test "$1" = --version && exec echo 2.1.0
test "$2" = --input-format && { test -z "$TRIAL_SECONDS" || sleep "$TRIAL_SECONDS"; exec touch loaded; }
test "${*: -2:1}" = calls || exit 0
mapfile -t hook < <(grep -o '"command":"[^}]*' "$2" | head -1 | sed 's/"timeout.*//' | grep -o '"[^"]*"' | tr -d '"' | grep -vx 'command\|args')
for _ in $(seq "${*: -1}"); do "${hook[@]}" < call.json | grep -q '"allow"' || exit 1; done
"#;

fn compare_launches(world: &World, name: &str, arguments: &str, rounds: usize) {
    let line = |flags| format!("byleave run {flags} -- claude {arguments}");
    compare(name, "`--unconfined`", rounds, || {
        (time(world, &line(""), "README.md"), time(world, &line("--unconfined"), "README.md"))
    });
}

pub fn run() {
    let mut world = World::with_git();
    world
        .write("../bin/claude", AGENT)
        .write("../.claude.json", "{}")
        .write("../.bashrc", "alias ll='ls -l'\n");
    world.set("PATH", format!("{}:/usr/bin:/bin", world.path("../bin").display()));
    compare_launches(&world, "`run`, from start to exit", "", 100);
    let call = allowed_call(&world, "s", "Read", serde_json::json!({ "file_path": "README.md" }));
    world.write("call.json", world.read(&call));
    compare_launches(&world, "The same with 200 allowed calls", "calls 200", 10);
    for index in 0..20_000 {
        world.write(&format!("src/{}/{index}.rs", index / 20), "");
    }
    world.host("git add src && git commit -qm more");
    compare_launches(&world, "`run`, in a workspace of 20,000 files", "", 40);
    world.set("TRIAL_SECONDS", "0.2");
    compare_launches(&world, "The same, if the agent's trial takes 200 ms", "", 20);
}
