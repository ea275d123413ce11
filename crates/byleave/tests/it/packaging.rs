//! What is generated for a release, and what happens when the program is replaced or moved.

use crate::support::{BYLEAVE, Running, World, bash, contains, wrapper};
use serde_json::{Value, json};

/// Puts a new file in the place of the old, as package managers do. Copying in a process of its own keeps a descriptor
/// that is open for writing from the other tests' children, which would make the file busy.
fn install_at(world: &World, path: &str) {
    let program = shlex::try_quote(BYLEAVE).unwrap();
    world.host(&format!("install -D {program} {path}.new && mv {path}.new {path}"));
}

#[test]
fn the_command_reference_is_current() {
    let world = World::new();
    world.run("describe out").ok();
    let is_current = world.read("out/commands.md") == include_str!("../data/commands.md");
    assert!(is_current, "docs/commands.md is out of date; run scripts/commands");
}

#[test]
fn completions_offer_only_what_help_shows() {
    let world = World::new();
    world.run("describe out").ok();
    let offered = |words: &str| {
        world.host(&format!(
            "source out/byleave.bash; COMP_WORDS=(byleave {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _byleave byleave \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[*]}}\""
        ))
    };
    assert_eq!(
        [offered("de"), offered("broker s"), offered("exec --ho")],
        ["devices demo\n", "status stop\n", "--host --home\n"]
    );
    contains(&world.read("out/byleave-exec.1"), "Ask to run outside the sandbox");
}

#[test]
fn a_broker_and_installed_hooks_outlive_an_upgrade() {
    let world = World::new();
    install_at(&world, "../bin/byleave");
    world.host("../bin/byleave install claude && ../bin/byleave exec -- true");
    let broker = world.run("broker status --json").json();
    install_at(&world, "../bin/byleave");
    contains(&world.host(&format!("readlink /proc/{}/exe", broker["pid"])), "(deleted)");

    let settings: Value = serde_json::from_str(&world.read("../.claude/settings.json")).unwrap();
    let handler = &settings["hooks"]["PreToolUse"][0]["hooks"][0];
    let mut payload = bash("c", "echo hooked");
    (payload["hook_event_name"], payload["session_id"], payload["cwd"]) =
        (json!("PreToolUse"), json!("s"), json!(world.project));
    let mut hook = world.program(handler["command"].as_str().unwrap());
    hook.args(handler["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
    let answer = Running::start(&mut hook, payload.to_string().as_bytes()).done().json();
    assert_eq!(world.host(wrapper(&answer)), "hooked\n");
    assert_eq!(world.run("broker status --json").json(), broker);
}

#[test]
fn an_older_brokers_worker_runs_and_protects_the_new_program() {
    let world = World::new();
    install_at(&world, "bin/byleave");
    world.host("bin/byleave exec -- true");
    install_at(&world, "bin/byleave");
    world.write("job.sh", "touch bin/other && ! rm bin/byleave 2>/dev/null && echo kept");
    let said = world.approved("submit --follow --access write job.sh").1.ok();
    assert!(said.contains("not allowed to delete") && said.contains("kept\n"), "{said}");
}

#[test]
fn doctor_notices_hooks_whose_program_has_moved() {
    let world = World::new();
    install_at(&world, "../bin/byleave");
    let agents = ["claude", "opencode", "gemini"];
    agents.iter().for_each(|agent| _ = world.host(&format!("../bin/byleave install {agent}")));
    world.host("rm ../bin/byleave");
    let done = world.run("doctor");
    assert_eq!(done.status, 125, "{done:?}");
    for agent in agents {
        contains(&done.out, &format!("run `byleave install {agent}` again"));
        world.run(&format!("install {agent}")).ok();
    }
    assert!(!world.run("doctor").out.contains("which is gone"));
}
