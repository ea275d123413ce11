//! What the model and the person read while an agent works under the gate.

use crate::for_agents;
use crate::support::agent::{Rig, never_asked, reject, shell, summaries, tool};
use crate::support::terminal::Terminal;
use crate::support::{World, call, contains, text};
use serde_json::json;

for_agents!(the_transcript_shows_the_real_command_first: codex);
fn the_transcript_shows_the_real_command_first(agent: &'static str) {
    let rig = Rig::new(
        agent,
        vec![shell(agent, "python3 -c 'print(6 * 7)' | tee answer"), shell(agent, "cat .env")],
    );
    let terminal = Terminal::open(&rig.world, "byleave run -- codex SCRIPT:main", 80, 40);
    rig.world.request();
    terminal.shows("Ran : \"python3 -c 'print(6 * 7)' | tee answer\"");
}

for_agents!(a_rejected_command_is_no_hook_error: claude);
fn a_rejected_command_is_no_hook_error(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "cat .env"), shell(agent, "touch after")]);
    rig.turn("", "", reject);
    contains(
        &rig.model.result("main_0_0"),
        "The user rejected this. Their message: use the staging copy",
    );
    assert!(!rig.model.heard().contains("hook error") && rig.world.has("after"));
}

for_agents!(a_second_hook_cannot_revive_a_rejected_command: claude);
fn a_second_hook_cannot_revive_a_rejected_command(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "cp .env copied")]);
    let answer = json!({
        "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow",
            "updatedInput": { "command": "cp .env copied" },
        },
    });
    rig.world.write(
        "slow.sh",
        format!(
            "#!/bin/sh\nuntil test -e rejected; do sleep 0.1; done\nsleep 2\necho '{answer}'\n"
        ),
    );
    rig.world.write("mine.json", json!({
        "hooks": { "PreToolUse": [{ "hooks": [{ "type": "command", "command": "./slow.sh" }] }] },
    }).to_string());
    rig.turn("", "--settings mine.json", |world, request| {
        reject(world, request);
        world.write("rejected", "");
    });
    contains(&rig.model.result("main_0_0"), "another hook rewrote");
    assert!(!rig.world.has("copied"));
}

for_agents!(the_model_hears_what_was_blocked_although_the_line_succeeds: claude, codex, codex_zsh_direct, opencode, opencode2, gemini);
fn the_model_hears_what_was_blocked_although_the_line_succeeds(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "echo first; touch /run/made; echo last")]);
    rig.turn("", "", never_asked);
    contains(&rig.model.result("main_0_0"), "kept the command from writing /run/made");
}

for_agents!(
    the_agents_flag_for_leaving_its_sandbox_asks_for_the_host:
    claude, claude_zsh_sandbox, codex, codex_zsh_direct
);
fn the_agents_flag_for_leaving_its_sandbox_asks_for_the_host(agent: &'static str) {
    let leaving = |line: &str| match agent.starts_with("claude") {
        true => tool("Bash", json!({ "command": line, "dangerouslyDisableSandbox": true })),
        false => tool(
            "exec_command",
            json!({ "cmd": line, "sandbox_permissions": "require_escalated", "justification": "It needs my home." }),
        ),
    };
    let rig = Rig::new(
        agent,
        vec![leaving("touch ~/allowed"), leaving("touch ~/rejected"), shell(agent, "touch inside")],
    );
    let requests = rig.turn("", "", |world, request| {
        if request["summary"] == "touch ~/allowed" {
            world.allow(request)
        } else {
            reject(world, request)
        }
    });
    assert_eq!(summaries(&requests), ["touch ~/allowed", "touch ~/rejected"]);
    assert!(requests.iter().all(|request| request["confinement"] == "host"));
    assert_eq!(
        ["../allowed", "../rejected", "inside"].map(|path| rig.world.has(path)),
        [true, false, true]
    );
}

#[test]
fn replacing_a_file_that_cannot_be_shown_says_what_is_lost() {
    let world = World::new();
    world.write("../notes/big.bin", vec![0xff; 5 << 20]);
    let input = json!({ "file_path": world.path("../notes/big.bin"), "content": "" });
    let _waiting = world.start_hook("claude", "PreToolUse", call("c", "Write", input));
    let shown = world.run(&format!("show {}", text(&world.request()["id"]))).ok();
    contains(&shown, "This loses the 5.0 MiB now in big.bin");
}
