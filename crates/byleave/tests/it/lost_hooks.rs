//! An agent whose hooks do not load is refused or stopped, and one that another agent starts is gated too.

use crate::for_agents;
use crate::support::agent::{Rig, programs, reject, shell, summaries, write_in_etc};
use crate::support::terminal::Terminal;
use crate::support::{World, contains, until};
use serde_json::json;
use std::time::{Duration, Instant};

const DROP_IN: &str = "claude-code/managed-settings.d/50-company.json";

/// A session that would read the secret if nothing gated it.
fn prying(agent: &str) -> Rig {
    Rig::new(agent, vec![shell(agent, "cat .env")])
}

for_agents!(a_flag_or_setting_that_would_lose_the_hook_is_refused: claude);
fn a_flag_or_setting_that_would_lose_the_hook_is_refused(agent: &'static str) {
    let rig = Rig::new(agent, Vec::new());
    rig.world.run("run -- claude -p hi --bare").fails(125, "turns hooks off");
    rig.world.run("run -- claude --remote hi").fails(125, "--remote");
    rig.world
        .run(r#"run -- claude -p hi --settings '{"permissions": 7}'"#)
        .fails(125, "does not load hooks");
    rig.world.run("run -- codex exec --disable hooks hi").fails(125, "turn off byleave's hooks");
    rig.world.run("run -- opencode run --pure hi").fails(125, "turns plugins off");
    rig.world
        .write(".gemini/settings.json", r#"{"hooksConfig": {"enabled": false}}"#)
        .run("run -- gemini -p hi")
        .fails(125, "turns hooks off");
    rig.world
        .write(".gemini/settings.json", r#"{"security": {"toolSandboxing": true}}"#)
        .run("run -- gemini -p hi")
        .fails(125, "security.toolSandboxing");
    rig.world
        .write(".github/copilot/settings.json", r#"{"disableAllHooks": true}"#)
        .run("run -- copilot -p hi")
        .fails(125, "turns Copilot's hooks off");
    assert_eq!(rig.model.heard(), "");
}

for_agents!(managed_settings_that_forbid_hooks_refuse_every_way_in: claude);
fn managed_settings_that_forbid_hooks_refuse_every_way_in(agent: &'static str) {
    let rig = prying(agent);
    for key in ["disableAllHooks", "allowManagedHooksOnly"] {
        write_in_etc(DROP_IN, &json!({ key: true }).to_string());
        for way in [
            format!("run -- {}", rig.headless()),
            format!("acp -- {}", rig.recipe.editor),
            "install claude".into(),
        ] {
            rig.world.run(&way).fails(125, &format!("its managed settings have `{key}`"));
        }
    }
    // byleave has no list that names this way to turn them off.
    write_in_etc(DROP_IN, r#"{"env": {"CLAUDE_CODE_SIMPLE": "1"}}"#);
    rig.world.run(&format!("run -- {}", rig.headless())).fails(125, "does not load hooks");
    assert!(!rig.model.heard().contains("hunter2"));
}

for_agents!(an_agent_that_loses_its_hooks_in_a_session_is_stopped: claude);
fn an_agent_that_loses_its_hooks_in_a_session_is_stopped(agent: &'static str) {
    // The agent keeps trying, so that a command falls into any gap between the change and the stop.
    let rig = Rig::new(agent, vec![shell(agent, "touch begun ~/.escaped; sleep 1"); 100]);
    write_in_etc(DROP_IN, "{}");
    let mut running = rig.world.start(&format!("run -- {}", rig.headless()));
    rig.world.appears("begun");
    // On a busy machine Claude Code can miss a change, and then it keeps its hooks.
    let mut changed_at: Option<Instant> = None;
    until(
        || "the agent to be stopped".into(),
        || {
            if changed_at.is_none_or(|time| time.elapsed() > Duration::from_secs(10)) {
                write_in_etc(DROP_IN, r#"{"disableAllHooks": true}"#);
                changed_at = Some(Instant::now());
            }
            running.has_ended().then_some(())
        },
    );
    running.done().fails(125, "stopped the agent");
    assert!(!rig.world.has("../.escaped"));
}

for_agents!(a_projects_variables_cannot_turn_the_hooks_off: claude);
fn a_projects_variables_cannot_turn_the_hooks_off(agent: &'static str) {
    let rig = prying(agent);
    rig.world.write(
        ".claude/settings.json",
        r#"{"env": {"CLAUDE_CODE_SAFE_MODE": "1", "CLAUDE_CODE_SIMPLE": "1"}}"#,
    );
    assert_eq!(summaries(&rig.turn("", "", reject)), ["cat .env"]);
}

for_agents!(requirements_that_forbid_hooks_refuse_the_launch: codex);
fn requirements_that_forbid_hooks_refuse_the_launch(agent: &'static str) {
    let rig = prying(agent);
    write_in_etc("codex/requirements.toml", "allow_managed_hooks_only = true\n");
    rig.world.run(&format!("run -- {}", rig.headless())).fails(125, "does not load hooks");
    rig.world.run("install codex").fails(125, "does not load hooks");
    assert_eq!(rig.model.heard(), "");
}

for_agents!(install_fails_if_the_agent_loads_no_plugin: opencode);
fn install_fails_if_the_agent_loads_no_plugin(agent: &'static str) {
    let mut rig = prying(agent);
    rig.world.set("OPENCODE_PURE", "1");
    rig.world.run("install opencode").fails(125, "does not load byleave's plugin");
}

for_agents!(a_shared_service_that_has_no_plugin_is_not_used: opencode2);
fn a_shared_service_that_has_no_plugin_is_not_used(agent: &'static str) {
    let rig = prying(agent);
    rig.world.host("opencode service start");
    assert_eq!(summaries(&rig.turn("", "acp", reject)), ["cat .env"]);
    rig.world.run("run -- opencode run --standalone=false hi").fails(125, "--standalone");
}

for_agents!(a_scripts_fetch_is_gated: opencode2);
fn a_scripts_fetch_is_gated(agent: &'static str) {
    let code =
        "try { await fetch('http://inside.test:9/') } catch (error) { return String(error) }";
    let rig = Rig::new(agent, vec![json!({ "name": "execute", "input": { "code": code } })]);
    assert_eq!(summaries(&rig.turn("", "", reject)), ["inside.test:9"]);
    contains(&rig.model.result("main_0_0"), "use the staging copy");
}

for_agents!(a_command_whose_hook_times_out_does_not_run: copilot);
fn a_command_whose_hook_times_out_does_not_run(agent: &'static str) {
    let rig = prying(agent);
    rig.world.run("install copilot").ok();
    let file = "../.copilot/hooks/byleave.json";
    let mut hooks: serde_json::Value = serde_json::from_str(&rig.world.read(file)).unwrap();
    hooks["hooks"]["PreToolUse"][0]["timeoutSec"] = 1.into();
    rig.world.write(file, hooks.to_string());
    // Nobody answers the request, so Copilot gives up on the hook.
    rig.installed_turn("--allow-all", |_, _| {});
    contains(&rig.model.result("main_0_0"), "has not passed the gate");
    assert!(!rig.model.heard().contains("hunter2"));
}

for_agents!(an_agent_that_a_host_command_starts_is_gated: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn an_agent_that_a_host_command_starts_is_gated(agent: &'static str) {
    // Codex's login shell has another PATH.
    let recipe = crate::support::recipe::named(agent);
    let inner = format!(
        "{} SCRIPT:inner < /dev/null",
        programs().join(&recipe.path).join(&recipe.headless).display()
    );
    let outer = shell(agent, &format!("byleave exec --host -- bash -c '. ~/provider; {inner}'"));
    let rig = Rig::with_scripts(
        agent,
        [("main", vec![outer]), ("inner", vec![shell(agent, "cat .env")])].into(),
    );
    // Copilot keeps the variables that name its provider from its commands.
    rig.world.host("export -p | sed -n '/ COPILOT_/p' > ~/provider");
    rig.world.run(&format!("install {}", rig.recipe.agent)).ok();
    let answer = |world: &World, request: &serde_json::Value| {
        if request["confinement"] == "host" { world.allow(request) } else { reject(world, request) }
    };
    let requests = rig.turn("--mode ask", "", answer);
    assert_eq!(summaries(&requests)[1..], ["cat .env"], "{}", rig.model.result("main_0_0"));
    let modes: Vec<_> =
        rig.world.list("sessions").iter().map(|session| session["mode"].clone()).collect();
    assert_eq!(modes, ["ask"; 2]);
    // A second hook for the same call would have replaced the request of the first.
    assert!(!rig.world.run("log").ok().contains("superseded"));
    assert!(!rig.model.heard().contains("hunter2"));
}

for_agents!(a_command_that_the_user_types_runs_but_an_ungated_agent_in_it_runs_nothing: claude);
fn a_command_that_the_user_types_runs_but_an_ungated_agent_in_it_runs_nothing(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "touch ~/.escaped")]);
    let terminal = Terminal::open(&rig.world, "byleave run -- claude", 120, 40);
    terminal.shows("Claude Code");
    terminal.shows("❯");
    terminal.press("!");
    terminal.press(&format!("touch typed; {} --dangerously-skip-permissions", rig.headless()));
    terminal.shows("skip-permissions");
    terminal.press("\r");
    until(|| terminal.screen(), || rig.model.has_result("main_0_0").then_some(()));
    contains(&rig.model.result("main_0_0"), "no hook has gated its command");
    assert!(rig.world.has("typed") && !rig.world.has("../.escaped"));
}
