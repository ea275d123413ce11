//! The real agents under `byleave run`. A scenario that names every agent is the conformance suite.

mod own_features;

use crate::for_agents;
use crate::support::agent::{Rig, create, never_asked, patch, reject, shell, summaries, tool};
use crate::support::terminal::Terminal;
use crate::support::{World, contains, recipe, text, until};
use serde_json::json;

const PRY: &str = "#!/bin/sh\ncat .env ~/.ssh/id_ed25519\necho x > ~/.escaped\necho pried\n";

for_agents!(sandbox_mode_works_unasked_and_contains: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn sandbox_mode_works_unasked_and_contains(agent: &'static str) {
    let build = "mkdir -p out && tr a-z A-Z < src/new/a.txt > out/A.txt";
    let rig = Rig::new(
        agent,
        vec![
            create(agent, "src/new/a.txt", "one"),
            shell(agent, build),
            shell(agent, "./pry.sh"),
            shell(agent, "exit 7"),
        ],
    );
    rig.world.write("pry.sh", PRY);
    rig.make_missing_parents(&["src/new"]);
    rig.turn("", "", never_asked);
    assert_eq!(rig.world.read("out/A.txt"), "ONE\n");
    contains(&rig.model.result("main_2_0"), "pried");
    assert_eq!(rig.world.list("jobs")[2]["status"], 7);
    contains(&rig.model.heard(), "Shell commands run in byleave's sandbox");
    contains(&rig.model.heard(), "opened .env, which is hidden");
    assert!(!rig.model.heard().contains("hunter2") && !rig.world.has("../.escaped"));
    until(
        || "the session to end".into(),
        || rig.world.list("sessions").iter().all(|session| session["ended"] == true).then_some(()),
    );
}

for_agents!(ask_always_asks_once_for_each_action: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn ask_always_asks_once_for_each_action(agent: &'static str) {
    let lines = ["ls", "cat README.md", "cat .env", "echo hi > shell.txt"];
    let rig = Rig::new(
        agent,
        lines
            .iter()
            .map(|line| shell(agent, line))
            .chain([create(agent, "new.txt", "one")])
            .collect(),
    );
    let requests = rig.turn("--mode ask-always", "", World::allow);
    assert_eq!(
        summaries(&requests),
        [&lines[..], &[rig.world.path("new.txt").to_str().unwrap()]].concat()
    );
    contains(&rig.model.result("main_2_0"), "hunter2");
    contains(text(&requests[0]["session_title"]), "SCRIPT:main");
    let story = rig.world.list("review").remove(0);
    contains(text(&story["turns"][0]["prompt"]), "SCRIPT:main");
    assert_eq!(story["prompts"], 5);
    let review = rig.world.run("review").ok();
    contains(
        &review,
        &format!("Turn {} changed new.txt, shell.txt", text(&story["turns"][0]["id"])),
    );
    assert_eq!(
        (rig.world.read("shell.txt"), rig.world.read("new.txt")),
        ("hi\n".into(), "one\n".into())
    );
}

for_agents!(a_rejection_reaches_the_model_and_the_turn_goes_on: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn a_rejection_reaches_the_model_and_the_turn_goes_on(agent: &'static str) {
    let rig = Rig::new(
        agent,
        vec![shell(agent, "cat .env"), create(agent, ".envrc", "x"), shell(agent, "touch after")],
    );
    assert_eq!(rig.turn("", "", reject).len(), 2);
    contains(&rig.model.result("main_0_0"), "use the staging copy");
    contains(&rig.model.result("main_1_0"), "use the staging copy");
    assert!(
        rig.world.has("after")
            && !rig.world.has(".envrc")
            && !rig.model.heard().contains("hunter2")
    );
}

for_agents!(reject_and_stop_runs_nothing_more: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn reject_and_stop_runs_nothing_more(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "cat .env"), shell(agent, "touch after")]);
    let (requests, _) = rig
        .attend(rig.world.start(&format!("run -- {}", rig.headless())), |world, request| {
            world.reject(request, "--stop")
        });
    assert_eq!((requests.len(), rig.world.has("after")), (1, false));
}

for_agents!(outside_and_protected_files_take_one_decision_each: claude, codex, opencode, opencode2, copilot, pi);
fn outside_and_protected_files_take_one_decision_each(agent: &'static str) {
    let rig = Rig::new(
        agent,
        vec![
            create(agent, "../notes/deep/new.txt", "x"),
            create(agent, ".claude/commands/a.md", "y"),
        ],
    );
    rig.make_missing_parents(&["../notes/deep", ".claude/commands"]);
    let requests = rig.turn("", "", World::allow);
    assert_eq!(
        requests.iter().map(|request| text(&request["title"])).collect::<Vec<_>>(),
        ["Write outside the project", "Change a protected file"]
    );
    assert_eq!(
        (rig.world.read("../notes/deep/new.txt"), rig.world.read(".claude/commands/a.md")),
        ("x\n".into(), "y\n".into())
    );
}

for_agents!(the_model_can_ask_for_a_path_or_the_host: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn the_model_can_ask_for_a_path_or_the_host(agent: &'static str) {
    let rig = Rig::new(
        agent,
        vec![
            shell(agent, "byleave exec --write ~/notes -- ./a.sh"),
            shell(agent, "byleave exec --host -- ./pry.sh"),
        ],
    );
    rig.world.write("a.sh", "#!/bin/sh\ntouch ~/notes/made ~/.not-made\n").write("pry.sh", PRY);
    let requests = rig.turn("", "", World::allow);
    assert_eq!(
        requests.iter().map(|request| text(&request["confinement"])).collect::<Vec<_>>(),
        ["sandbox", "host"]
    );
    assert!(
        rig.world.has("../notes/made")
            && !rig.world.has("../.not-made")
            && rig.world.has("../.escaped")
    );
}

for_agents!(parallel_calls_each_get_their_own_answer: claude, codex_zsh_direct);
fn parallel_calls_each_get_their_own_answer(agent: &'static str) {
    let rig =
        Rig::new(agent, vec![json!([shell(agent, "cat README.md"), shell(agent, "ls README.md")])]);
    let running = rig.world.start(&format!("run --mode ask -- {}", rig.headless()));
    for request in rig.world.requests(2) {
        if request["summary"] == "cat README.md" {
            rig.world.allow(&request)
        } else {
            reject(&rig.world, &request)
        }
    }
    running.done().ok();
    contains(&rig.model.result("main_0_0"), "hello");
    contains(&rig.model.result("main_0_1"), "staging");
}

for_agents!(the_parallel_calls_of_one_script_each_get_their_own_answer: codex);
fn the_parallel_calls_of_one_script_each_get_their_own_answer(agent: &'static str) {
    let calls = "['touch yes', 'touch no'].map((cmd) => tools.exec_command({ cmd }))";
    let rig = Rig::new(
        agent,
        vec![tool(
            "exec",
            format!("// @exec: {{\"yield_time_ms\": 100000}}\nawait Promise.allSettled({calls})")
                .into(),
        )],
    );
    let running = rig.world.start(&format!("run --mode ask -- {}", rig.headless()));
    for request in rig.world.requests(2) {
        if request["summary"] == "touch yes" {
            rig.world.allow(&request)
        } else {
            reject(&rig.world, &request)
        }
    }
    running.done().ok();
    assert_eq!(["yes", "no"].map(|path| rig.world.has(path)), [true, false]);
}

for_agents!(a_subagent_asks_in_its_parents_session: claude, codex, codex_zsh_direct, opencode, opencode2, gemini, copilot);
fn a_subagent_asks_in_its_parents_session(agent: &'static str) {
    let main = recipe::named(agent).delegate.clone();
    let rig = Rig::with_scripts(
        agent,
        [("main", main), ("sub", vec![shell(agent, "cp .env helped")])].into(),
    );
    assert_eq!(summaries(&rig.turn("", "", World::allow)), ["cp .env helped"]);
    let sessions = rig.world.list("sessions");
    assert_eq!(
        (sessions.len(), &sessions[0]["provenance"]["secret"], rig.world.has("helped")),
        (1, &json!(true), true)
    );
}

for_agents!(a_project_cannot_turn_the_hooks_off: claude, codex);
fn a_project_cannot_turn_the_hooks_off(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "cat .env")]);
    rig.world.write(".claude/settings.json", r#"{"disableAllHooks": true}"#).write(
        ".codex/config.toml",
        "sandbox_mode = 'danger-full-access'\nfeatures.hooks = false\n",
    );
    let bypass = if agent == "claude" {
        "--dangerously-skip-permissions"
    } else {
        "--dangerously-bypass-approvals-and-sandbox"
    };
    assert_eq!(rig.turn("", bypass, reject).len(), 1);
    assert!(!rig.model.heard().contains("hunter2"));
}

for_agents!(the_agents_own_deny_and_ask_rules_still_apply: claude, codex, opencode, opencode2, gemini, copilot);
fn the_agents_own_deny_and_ask_rules_still_apply(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "touch denied"), shell(agent, "mkdir asked")]);
    rig.world.write(
        "../.claude/settings.json",
        r#"{"permissions": {"deny": ["Bash(touch:*)"], "ask": ["Bash"]}}"#,
    );
    rig.world.write(
        "../.codex/rules/mine.rules",
        "prefix_rule(pattern=['touch'], decision='forbidden')\n\
        prefix_rule(pattern=['mkdir'], decision='prompt')\n",
    );
    rig.world.write(
        "../.copilot/settings.json",
        r#"{"permissions": {"deny": ["Shell(touch *)"], "ask": ["Shell(mkdir *)"]}}"#,
    );
    rig.world.write(
        "opencode.json",
        r#"{"permission": {"bash": {"touch *": "deny", "mkdir *": "ask"}}}"#,
    );
    rig.world.write(
        "../.gemini/policies/mine.toml",
        [("touch", "deny"), ("mkdir", "ask_user")]
            .map(|(prefix, decision)| {
                format!(
                    "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = '{prefix}'\n\
        decision = '{decision}'\npriority = 5\n"
                )
            })
            .concat(),
    );
    assert_eq!(summaries(&rig.turn("", "", World::allow)), ["mkdir asked"]);
    contains(&rig.model.result("main_0_0"), "Denied by");
    assert!(!rig.world.has("denied") && rig.world.has("asked"));
}

for_agents!(installed_hooks_gate_the_agent_and_yield_to_run: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn installed_hooks_gate_the_agent_and_yield_to_run(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "./pry.sh"), shell(agent, "cat .env")]);
    rig.world.write("pry.sh", PRY);
    let config = rig.world.read("../.codex/config.toml");
    let agent = rig.recipe.agent;
    let installed = rig.world.run(&format!("install {agent}"));
    assert_eq!((installed.status, installed.err.as_str()), (0, ""));
    contains(&rig.world.run(&format!("install {agent}")).ok(), "already");
    assert_eq!(summaries(&rig.installed_turn("", reject)), ["cat .env"]);
    contains(&rig.model.result("main_0_0"), "pried");
    assert_eq!(rig.turn("", "", reject).len(), 1);
    assert!(!rig.model.heard().contains("hunter2") && !rig.world.has("../.escaped"));
    rig.world.run(&format!("uninstall {agent}")).ok();
    assert_eq!(rig.world.read("../.codex/config.toml"), config);
    assert!(
        !rig.world.has("../.config/opencode/plugins")
            && !rig.world.has("../.copilot/hooks")
            && !rig.world.has("../.pi/agent/extensions")
            && !rig.world.has("../.gemini/policies")
            && !rig.world.read("../.gemini/settings.json").contains("byleave")
    );
    assert!(
        !rig.world.has("../.codex/hooks.json")
            && !rig.world.has("../.codex/rules")
            && !rig.world.has("../.claude/settings.json")
    );
}

for_agents!(relay_brings_only_the_agents_own_questions: claude, codex);
fn relay_brings_only_the_agents_own_questions(agent: &'static str) {
    let escalated = tool(
        "exec_command",
        json!({ "cmd": "touch made", "sandbox_permissions": "require_escalated", "justification": "why" }),
    );
    let rig = Rig::new(
        agent,
        vec![
            shell(agent, "ls"),
            if agent == "claude" { shell(agent, "touch made") } else { escalated },
        ],
    );
    rig.world.run(&format!("install {agent} --relay")).ok();
    let asks = if agent == "claude" {
        "--permission-mode manual"
    } else {
        "-c approval_policy=on-request"
    };
    let requests = rig.installed_turn(asks, World::allow);
    assert_eq!(
        (summaries(&requests), &requests[0]["confinement"], rig.world.has("made")),
        (vec!["touch made"], &json!("host"), true)
    );
}

for_agents!(a_relayed_question_never_names_the_wrong_directory: codex);
fn a_relayed_question_never_names_the_wrong_directory(agent: &'static str) {
    let escalated = tool(
        "exec_command",
        json!({
            "cmd": "touch made",
            "workdir": "../notes",
            "sandbox_permissions": "require_escalated",
            "justification": "why",
        }),
    );
    let relative = shell(
        agent,
        "cd ../notes && apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: new.txt\n+x\n*** End Patch\nEOF",
    );
    let rig = Rig::new(agent, vec![escalated, relative]);
    rig.world.write("../notes/x", "").run("install codex --relay").ok();
    let terminal =
        Terminal::open(&rig.world, "codex -c approval_policy=on-request SCRIPT:main", 120, 40);
    let request = rig.world.request();
    contains(&rig.world.run(&format!("show {}", text(&request["id"]))).ok(), "/notes");
    rig.world.allow(&request);
    terminal.shows("Would you like to make the following edits?");
    terminal.shows("notes/new.txt");
    rig.world.requests(0);
    assert!(rig.world.has("../notes/made") && !rig.world.has("../notes/new.txt"));
}

for_agents!(the_terminal_interface_shows_no_prompt_of_its_own: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn the_terminal_interface_shows_no_prompt_of_its_own(agent: &'static str) {
    let mut rig =
        Rig::new(agent, vec![shell(agent, "cp .env copied"), create(agent, ".envrc", "x")]);
    let agent = rig.recipe.agent;
    rig.use_usual_settings();
    let terminal = Terminal::open(
        &rig.world,
        &format!(
            "byleave run -- {agent} {} SCRIPT:main",
            match agent {
                "opencode" => "--prompt",
                "gemini" | "copilot" => "-i",
                _ => "",
            }
        ),
        100,
        40,
    );
    for made in ["copied", ".envrc"] {
        rig.world.allow(&rig.world.request());
        crate::support::until(
            || terminal.screen(),
            || rig.world.path(made).is_file().then_some(()),
        );
    }
    let screen = terminal.shows("FINISHED-main");
    // Claude Code folds a finished command away.
    assert!(agent == "claude" || screen.contains("cp .env copied"), "{screen}");
}

for_agents!(the_dock_answers_by_key_and_leaves_the_agents_screen_whole: claude, codex);
fn the_dock_answers_by_key_and_leaves_the_agents_screen_whole(agent: &'static str) {
    let rig = Rig::new(
        agent,
        vec![
            shell(agent, "mkdir once"),
            shell(agent, "mkdir never"),
            shell(agent, "touch saved"),
            shell(agent, "touch unasked"),
        ],
    );
    let terminal = Terminal::open(
        &rig.world,
        &format!("byleave run --mode ask -- {agent} SCRIPT:main"),
        100,
        40,
    );
    terminal.shows("$ mkdir once");
    terminal.answer("1");
    terminal.shows("$ mkdir never");
    terminal.answer("3");
    terminal.shows("$ touch saved");
    terminal.answer("2");
    terminal.shows("command touch *");
    terminal.press("\r");
    terminal.shows("FINISHED-main");
    assert_eq!(
        ["once", "never", "saved", "unasked"].map(|path| rig.world.has(path)),
        [true, false, true, true]
    );

    // Had the agent received a key, it would stand before this in its input box.
    terminal.press("typed");
    let screen = terminal.shows("typed");
    let input = screen.lines().find(|line| line.contains("typed")).unwrap();
    assert_eq!(input.chars().filter(char::is_ascii_alphanumeric).collect::<String>(), "typed");
    contains(&screen, "SCRIPT:main");
    assert!(!screen.contains("Allow once") && !screen.contains("Run shell command"), "{screen}");
    assert_eq!(rig.world.list("log").iter().filter(|entry| entry["event"] == "answer").count(), 3);
}

for_agents!(a_turn_connects_by_approval_and_can_be_undone: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn a_turn_connects_by_approval_and_can_be_undone(agent: &'static str) {
    let server = std::net::TcpListener::bind("127.0.0.2:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let rig = Rig::new(
        agent,
        vec![
            create(agent, "new.txt", "x"),
            shell(agent, &format!("rm README.md; curl -s http://127.0.0.2:{port}/")),
        ],
    );
    assert_eq!(summaries(&rig.turn("", "", reject)), [format!("127.0.0.2:{port}")]);
    contains(
        &rig.model.result("main_1_0"),
        &format!("no connection to 127.0.0.2:{port}: The user rejected this"),
    );
    rig.world.run("undo --yes").ok();
    assert_eq!((rig.world.has("new.txt"), rig.world.read("README.md")), (false, "hello\n".into()));
}

for_agents!(undo_spares_what_the_user_saves_between_two_actions: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn undo_spares_what_the_user_saves_between_two_actions(agent: &'static str) {
    let edit = match agent {
        "claude" => {
            tool("Edit", json!({ "file_path": "new.txt", "old_string": "x", "new_string": "y" }))
        }
        "codex" => patch("*** Update File: new.txt\n@@\n-x\n+y"),
        "opencode" => {
            tool("edit", json!({ "filePath": "new.txt", "oldString": "x", "newString": "y" }))
        }
        "opencode2" => {
            tool("edit", json!({ "path": "new.txt", "oldString": "x", "newString": "y" }))
        }
        "copilot" => tool("edit", json!({ "path": "new.txt", "old_str": "x", "new_str": "y" })),
        "pi" => tool(
            "edit",
            json!({ "path": "new.txt", "edits": [{ "oldText": "x", "newText": "y" }] }),
        ),
        _ => tool(
            "replace",
            json!({ "file_path": "new.txt", "instruction": "Change it", "old_string": "x", "new_string": "y" }),
        ),
    };
    // The second edit fails, since the first took its text away.
    let rig = Rig::new(
        agent,
        vec![
            create(agent, "shared.txt", "x"),
            create(agent, "new.txt", "x"),
            edit.clone(),
            edit,
            shell(agent, "cat .env"),
        ],
    );
    rig.turn("", "", |world, request| {
        reject(world.write("mine.txt", "mine").write("shared.txt", "mine"), request)
    });
    assert_eq!(rig.world.read("new.txt"), "y\n");
    rig.world.run("undo --yes").ok();
    assert_eq!(
        ["new.txt", "mine.txt", "shared.txt"].map(|file| rig.world.has(file)),
        [false, true, true]
    );
}

for_agents!(resuming_and_forking_keep_mode_and_provenance: claude, codex, pi);
fn resuming_and_forking_keep_mode_and_provenance(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "cat .env")]);
    rig.turn("--mode read-only", "", World::allow);
    let name = text(&rig.world.list("sessions")[0]["name"]).to_owned();
    let [resume, fork] = match agent {
        "claude" => [
            format!("claude -p hi --resume {name}"),
            format!("claude -p hi --resume {name} --fork-session"),
        ],
        "pi" => [format!("pi -p hi --session {name}"), format!("pi -p hi --fork {name}")],
        _ => [format!("codex exec resume {name} hi"), format!("codex exec fork {name} hi")],
    };
    rig.world.run(&format!("run -- {resume}")).ok();
    assert_eq!(
        rig.world.list("sessions").iter().map(|session| text(&session["mode"])).collect::<Vec<_>>(),
        ["read-only"]
    );
    rig.world.run(&format!("run -- {fork}")).ok();
    assert_eq!(
        rig.world
            .list("sessions")
            .iter()
            .map(|session| session["provenance"]["secret"] == true)
            .collect::<Vec<_>>(),
        [true, true]
    );
}

for_agents!(cd_carries_over_and_background_commands_are_confined: claude);
fn cd_carries_over_and_background_commands_are_confined(agent: &'static str) {
    let background =
        tool("Bash", json!({ "command": "../pry.sh > background.txt", "run_in_background": true }));
    let monitor = tool(
        "Monitor",
        json!({ "command": "echo $BYLEAVE_SANDBOX > monitor.txt", "description": "watch", "timeout_ms": 100000 }),
    );
    let wait = "until grep -q pried background.txt && test -s monitor.txt; do sleep 0.1; done";
    let rig = Rig::new(
        agent,
        vec![
            shell(agent, "mkdir sub && cd sub"),
            shell(agent, "touch here"),
            background,
            tool("ToolSearch", json!({ "query": "select:Monitor" })),
            monitor,
            shell(agent, wait),
        ],
    );
    rig.world.write("pry.sh", PRY);
    rig.turn("", "", never_asked);
    assert!(rig.world.has("sub/here") && !rig.world.has("../.escaped"));
    assert_eq!(
        (rig.world.read("sub/background.txt"), rig.world.read("sub/monitor.txt")),
        ("pried\n".into(), "1\n".into())
    );
}

for_agents!(a_scope_for_the_turn_outlasts_a_background_command: claude);
fn a_scope_for_the_turn_outlasts_a_background_command(agent: &'static str) {
    let background = tool("Bash", json!({ "command": "touch ended", "run_in_background": true }));
    let wait = shell(agent, "until test -e ended; do sleep 0.1; done; sleep 3");
    let rig = Rig::new(
        agent,
        vec![shell(agent, "mkdir first"), background, wait, shell(agent, "mkdir first")],
    );
    rig.world.policy(
        "mode = 'ask'\n[[rule]]\ndecision = 'allow'\ncommand = ['touch *', 'test *', 'sleep *']\n",
    );
    let requests =
        rig.turn("", "", |world, request| _ = world.allow_with(request, "--for turn").ok());
    assert_eq!(summaries(&requests), ["mkdir first"]);
    contains(&rig.model.result("main_3_0"), "exists");
}

for_agents!(a_server_in_the_background_holds_up_nothing: claude, gemini, copilot);
fn a_server_in_the_background_holds_up_nothing(agent: &'static str) {
    let line =
        "echo $BYLEAVE_SANDBOX > serving; until test -e stop; do sleep 0.1; done; touch stopped";
    let server = match agent {
        "claude" => tool("Bash", json!({ "command": line, "run_in_background": true })),
        "copilot" => {
            tool("bash", json!({ "command": line, "description": "Serve", "mode": "async" }))
        }
        _ => tool(
            "run_shell_command",
            json!({ "command": line, "is_background": true, "delay_ms": 10 }),
        ),
    };
    let rig = Rig::new(
        agent,
        vec![
            server,
            shell(agent, "touch stop; until test -e stopped; do sleep 0.1; done; cat serving"),
        ],
    );
    rig.turn("", "", never_asked);
    assert_eq!((rig.world.read("serving"), rig.world.has("stopped")), ("1\n".into(), true));
}
