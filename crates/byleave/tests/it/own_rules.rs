//! The rules that a user or an organisation has given the agent itself, which cannot see through a wrapper.

use crate::for_agents;
use crate::support::agent::{Rig, shell, summaries, write_in_etc};
use crate::support::{World, bash, contains, denial, wrapper};
use serde_json::json;

/// OpenCode 2 has its own words for it.
fn refusal_by_rule(agent: &str) -> &'static str {
    if agent == "opencode2" { "Permission denied: shell" } else { "Denied by" }
}

for_agents!(an_organisations_rules_apply_under_run_and_install: claude, codex, opencode, opencode2);
fn an_organisations_rules_apply_under_run_and_install(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "touch denied"), shell(agent, "mkdir -p asked")]);
    write_in_etc(
        "claude-code/managed-settings.d/rules.json",
        r#"{"permissions": {"deny": ["Bash(touch *)"], "ask": ["Bash(mkdir *)"]}}"#,
    );
    write_in_etc(
        "codex/requirements.toml",
        "[rules]\nprefix_rules = [\n\
         { pattern = [{ any_of = ['touch', 'rm'] }], decision = 'forbidden' },\n\
         { pattern = [{ token = 'mkdir' }], decision = 'prompt' },\n]\n",
    );
    write_in_etc(
        "opencode/opencode.json",
        r#"{"permission": {"bash": {"touch *": "deny", "mkdir *": "ask"}}}"#,
    );
    assert_eq!(summaries(&rig.turn("", "", World::allow)), ["mkdir -p asked"]);
    rig.world.run(&format!("install {}", rig.recipe.agent)).ok();
    assert_eq!(summaries(&rig.installed_turn("", World::allow)), ["mkdir -p asked"]);
    contains(&rig.model.result("main_0_0"), refusal_by_rule(agent));
    assert!(!rig.world.has("denied") && rig.world.has("asked"));
}

for_agents!(a_rule_ends_when_it_leaves_its_file_and_a_flags_rule_lasts: claude);
fn a_rule_ends_when_it_leaves_its_file_and_a_flags_rule_lasts(agent: &'static str) {
    let rig = Rig::new(
        agent,
        ["touch early", "cat .env", "touch late", "mkdir never"]
            .map(|line| shell(agent, line))
            .into(),
    );
    rig.world.write(".claude/settings.json", r#"{"permissions": {"deny": ["Bash(touch *)"]}}"#);
    rig.turn("", "--disallowedTools 'Bash(mkdir *)'", |world, request| {
        world.write(".claude/settings.json", "{}").allow(request)
    });
    for call in ["main_0_0", "main_3_0"] {
        contains(&rig.model.result(call), "Denied by");
    }
    assert_eq!(["early", "late", "never"].map(|path| rig.world.has(path)), [false, true, false]);
}

for_agents!(a_rule_from_opencodes_environment_applies: opencode, opencode2);
fn a_rule_from_opencodes_environment_applies(agent: &'static str) {
    let mut rig = Rig::new(agent, vec![shell(agent, "touch denied"), shell(agent, "mkdir after")]);
    rig.world.set("OPENCODE_CONFIG_CONTENT", r#"{"permission": {"bash": {"touch *": "deny"}}}"#);
    assert!(rig.turn("", "", World::allow).is_empty());
    contains(&rig.model.result("main_0_0"), refusal_by_rule(agent));
    assert!(!rig.world.has("denied") && rig.world.has("after"));
}

for_agents!(the_denials_of_claudes_sandbox_hold_in_byleaves: claude);
fn the_denials_of_claudes_sandbox_hold_in_byleaves(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "grep -r hunter2 . > found; echo searched")]);
    let sandbox =
        json!({ "sandbox": { "enabled": true, "filesystem": { "denyRead": ["./private"] } } });
    rig.world.write(".claude/settings.json", sandbox.to_string()).write("private/a.txt", "hunter2");
    assert!(rig.turn("", "", World::allow).is_empty());
    assert_eq!(rig.world.read("found"), "");
}

#[test]
fn import_leaves_out_what_claude_ignores_or_what_would_open_everything() {
    let world = World::new();
    let wide = ["WebFetch(domain:*)", "Read(//**)", "Edit(~/**)", "mcp__*", "*"];
    let allowed = [&wide[..], &["mcp__db__*"]].concat();
    world.write(
        "../.claude/settings.json",
        json!({ "permissions": { "allow": allowed } }).to_string(),
    );
    let printed = world.run("rules import claude").ok();
    for rule in &wide {
        contains(&printed, &format!("`{rule}`"));
    }
    contains(&world.run("rules import claude --write").ok(), "Added 1 rule");
}

#[test]
#[ignore = "needs git"]
fn claudes_paths_start_where_claude_starts_them() {
    let world = World::with_git();
    world.host("git worktree add -q ../linked");
    let deny = |rule: &str| json!({ "permissions": { "deny": [rule] } }).to_string();
    world.write("../.claude/settings.json", deny("Read(secrets/**)"));
    world.write(".claude/settings.local.json", deny("Bash(make *)"));
    world.write("../linked/pkg/secrets/key", "").write("../linked/pkg/notes", "");
    let in_worktree = |line: &str| {
        let mut call = bash("c", line);
        call["cwd"] = json!(world.path("../linked"));
        world.hook("claude", "PreToolUse", call)
    };
    contains(denial(&in_worktree("cat pkg/secrets/key")), "secrets");
    contains(denial(&in_worktree("make all")), "make");
    wrapper(&in_worktree("cat pkg/notes"));
}

#[test]
fn the_settings_of_claudes_sandbox_add_up_across_its_files() {
    let world = World::new();
    let users = json!({ "sandbox": { "enabled": true, "filesystem": { "denyRead": ["~/"] } } });
    world.write("../.claude/settings.json", users.to_string());
    let answer = |line: &str| world.hook("claude", "PreToolUse", bash("c", line));
    contains(denial(&answer("cat README.md")), "`sandbox` of");
    for sandbox in [json!({ "filesystem": { "allowRead": ["."] } }), json!({ "enabled": false })] {
        world.write(".claude/settings.json", json!({ "sandbox": sandbox }).to_string());
        wrapper(&answer("cat README.md"));
    }
}

#[test]
fn lasting_hooks_name_a_rule_that_they_cannot_apply() {
    let world = World::new();
    world.write("../.codex/rules/mine.rules", "prefix_rule(pattern=NAMES, decision='forbidden')\n");
    contains(
        &world.hook("codex", "SessionStart", json!({})).to_string(),
        "cannot apply `prefix_rule(pattern=NAMES",
    );
}
