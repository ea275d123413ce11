//! Commands that the agent does not wait for, whose turn can end before they claim.

use crate::approvals::{claim, granted, kill_broker};
use crate::support::{SECRET, World, bash, call, contains, text, until, wrapper};
use byleave_protocol::Client;
use byleave_protocol::call::GetGrant;
use serde_json::json;

/// Has the agent start `line` in the background, reports that with `event`, and returns the wrapper.
fn start(world: &World, agent: &str, line: &str, event: &str) -> String {
    let (mut call, rewritten) = match agent {
        "gemini" => (
            json!({ "tool_name": "run_shell_command", "tool_input": { "command": line, "is_background": true } }),
            "tool_input",
        ),
        _ => (
            call(line, "Bash", json!({ "command": line, "run_in_background": true })),
            "updatedInput",
        ),
    };
    // Both agents replace the whole input.
    call["tool_input"] =
        world.hook(agent, "PreToolUse", call.clone())["hookSpecificOutput"][rewritten].take();
    world.hook(agent, event, call.clone());
    text(&call["tool_input"]["command"]).into()
}

/// Stands for a claim that is still being set up.
fn begin_claim(world: &World, wrapper: &str) -> byleave_core::Result<Client> {
    let ticket = wrapper.split_once(" -- ").unwrap().1.split(' ').next().unwrap().into();
    let home = byleave_host::home::Home::at(&world.path("../.local/state/byleave")).unwrap();
    let claimant = Client::connect(&home).unwrap().unwrap();
    claimant.call(&GetGrant { ticket }).map(|_| claimant)
}

fn end_turn(world: &World) {
    world.hook("claude", "Stop", json!({}));
}

#[test]
fn a_command_runs_once_even_if_its_turn_ends_first() {
    for (agent, event) in [("claude", "Stop"), ("claude", "UserPromptSubmit"), ("gemini", "Stop")] {
        let world = World::new();
        world.hook(agent, "UserPromptSubmit", json!({}));
        let wrapper = start(&world, agent, "touch ran", "PostToolUse");
        world.hook(agent, event, json!({}));
        claim(&world, &wrapper).ok();
        assert!(world.has("ran"));
        claim(&world, &wrapper).fails(126, "already used");
        contains(&world.run("diff").ok(), "+++ b/ran");
    }
}

#[test]
fn a_scope_for_the_turn_still_covers_it_unless_a_rule_now_denies() {
    let world = World::new();
    world.policy("mode = 'ask'");
    let hook = world.start_hook("claude", "PreToolUse", bash("c", "ls"));
    world.allow_with(&world.request(), "--for turn").ok();
    hook.done().ok();
    let [first, second] =
        ["ls -a", "ls -l"].map(|line| start(&world, "claude", line, "PostToolUse"));
    end_turn(&world);
    claim(&world, &first).ok();
    world.policy("mode = 'ask'\n[[rule]]\ndecision = 'deny'\ncommand = ['ls *']");
    claim(&world, &second).fails(126, "Denied by policy");
}

#[test]
fn its_grant_dies_with_all_but_its_turn() {
    fn stop_the_next_turn(world: &World) {
        let mut call = bash("d", "cat .env");
        call["prompt_id"] = "next".into();
        let hook = world.start_hook("claude", "PreToolUse", call);
        world.reject(&world.request(), "--stop");
        hook.done().ok();
    }
    let ends: [fn(&World); 5] = [
        stop_the_next_turn,
        |world| _ = world.hook("claude", "Interrupt", json!({})),
        |world| _ = world.hook("claude", "SessionEnd", json!({})),
        |world| _ = world.run("mode s ask").ok(),
        kill_broker,
    ];
    for end in ends {
        let world = World::new();
        let wrapper = start(&world, "claude", "touch ran", "PostToolUse");
        end_turn(&world);
        end(&world);
        claim(&world, &wrapper).fails(126, "nothing ran");
        assert!(!world.has("ran"));
    }
}

#[test]
fn a_claim_that_is_under_way_outlives_its_turn_until_its_claimant_leaves() {
    let world = World::new();
    let wrapper = granted(&world, "cp .env copy");
    let _claimant = begin_claim(&world, &wrapper).unwrap();
    end_turn(&world);
    claim(&world, &wrapper).ok();
    assert_eq!(world.read("copy"), SECRET);

    let wrapper = granted(&world, "cp .env again");
    let claimant = begin_claim(&world, &wrapper).unwrap();
    end_turn(&world);
    drop(claimant);
    let refusal = until(|| "the grant to end".into(), || begin_claim(&world, &wrapper).err());
    contains(&refusal.cause, "ended with its turn");
}

#[test]
fn a_command_that_failed_to_start_is_not_spared() {
    let world = World::new();
    let unstarted = start(&world, "claude", "touch ran", "PostToolUseFailure");
    let refused = granted(world.write("deploy.sh", "true"), "byleave exec --host -- sh deploy.sh");
    claim(world.write("deploy.sh", "false"), &refused).fails(126, "the content of");
    end_turn(world.write("deploy.sh", "true"));
    for wrapper in [unstarted, refused] {
        claim(&world, &wrapper).fails(126, "ended with its turn");
    }
}

#[test]
fn a_notice_about_a_background_command_leaves_the_turn_alone() {
    let world = World::new();
    let prompt =
        |text: &str| _ = world.hook("claude", "UserPromptSubmit", json!({ "prompt": text }));
    world.policy("mode = 'ask'");
    prompt("Go");
    let hook = world.start_hook("claude", "PreToolUse", bash("c", "ls"));
    world.allow_with(&world.request(), "--for turn").ok();
    let answer = hook.done().json();
    let (_waiting, request) =
        (world.start_hook("claude", "PreToolUse", bash("d", "pwd")), world.request());
    prompt("<task-notification>\n<status>completed</status>\n</task-notification>");
    assert_eq!((world.list("pending"), world.list("rules list").len()), (vec![request], 1));
    claim(&world, wrapper(&answer)).ok();
    prompt("Something else");
    assert_eq!((world.list("pending").len(), world.list("rules list").len()), (0, 0));
}
