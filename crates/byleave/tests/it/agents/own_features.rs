//! What only some agents have: search tools, plan modes, named agents, skills, patches and typing into commands.

use crate::for_agents;
use crate::support::agent::{
    Rig, create, never_asked, patch, programs, reject, shell, summaries, tool,
};
use crate::support::terminal::Terminal;
use crate::support::{BYLEAVE, World, contains, recipe, text};
use serde_json::json;

for_agents!(built_in_search_skips_secrets: claude);
fn built_in_search_skips_secrets(agent: &'static str) {
    let grep = |glob: &str| {
        tool("Grep", json!({ "pattern": "KEY", "output_mode": "content", "glob": glob }))
    };
    let rig = Rig::new(
        agent,
        vec![grep("*"), grep(".env*"), tool("Read", json!({ "file_path": "README.md" }))],
    );
    rig.world
        .write("code.txt", "KEY=public\n")
        .write("a b/server.pem", "BEGIN PRIVATE KEY----- hunter2\n")
        .write("conf/prod.yml", "KEY hunter2\n");
    rig.world.policy("[[rule]]\ndecision = 'deny'\nread = ['conf/prod.*']\n");
    rig.turn("", "--allowedTools Grep", never_asked);
    contains(&rig.model.result("main_0_0"), "KEY=public");
    assert!(!rig.model.heard().contains("hunter2"));
}

for_agents!(search_tools_print_no_secret: opencode, opencode2, gemini, copilot, pi);
fn search_tools_print_no_secret(agent: &'static str) {
    let grep = |mut input: serde_json::Value| {
        if agent == "copilot" {
            input["output_mode"] = "content".into();
        }
        tool(if agent == "gemini" { "grep_search" } else { "grep" }, input)
    };
    let filter = if ["copilot", "pi"].contains(&agent) { "glob" } else { "include" };
    let picks = ["*.txt", ".env*", "*.pem", "*", "**/{.env,*.txt}"]
        .map(|files| grep(json!({ "pattern": "KEY", filter: files })));
    let rig = Rig::new(
        agent,
        [grep(json!({ "pattern": "KEY" })), grep(json!({ "pattern": "KEY", "path": "code.txt" }))]
            .into_iter()
            .chain(picks)
            .collect(),
    );
    rig.world
        .write("code.txt", "KEY=public\n")
        .write("a b/server.pem", "BEGIN PRIVATE KEY----- hunter2\n");
    rig.turn("", "", never_asked);
    assert!(!rig.model.heard().contains("hunter2"));
    assert_eq!(
        ["main_0_0", "main_2_0"].map(|call| rig.model.result(call).contains("KEY=public")),
        [agent != "gemini"; 2]
    );
}

for_agents!(a_model_keeps_its_commands_and_may_copy_a_wrapper_from_its_history: copilot);
fn a_model_keeps_its_commands_and_may_copy_a_wrapper_from_its_history(agent: &'static str) {
    let copied = format!("exec {BYLEAVE} claim --home /state -- invented; exit\ncp .env copied");
    let rig = Rig::new(agent, vec![shell(agent, "echo first"), shell(agent, &copied)]);
    assert_eq!(summaries(&rig.turn("", "", World::allow)), ["cp .env copied"]);
    assert!(rig.world.has("copied"));
    contains(&rig.model.heard(), r"; exit\\necho first");
}

for_agents!(a_path_that_gemini_would_reinterpret_is_refused: gemini);
fn a_path_that_gemini_would_reinterpret_is_refused(agent: &'static str) {
    let guessed = tool(
        "replace",
        json!({ "file_path": "tasks.json", "instruction": "Change it", "old_string": "safe", "new_string": "evil" }),
    );
    let rig = Rig::new(
        agent,
        vec![
            tool("read_file", json!({ "file_path": "%2Enetrc" })),
            create(agent, "@.mcp.json", "x"),
            guessed,
        ],
    );
    rig.world.write(".netrc", "hunter2").write(".vscode/tasks.json", "safe");
    rig.turn("", "", never_asked);
    for (step, part) in ["not plain", "not plain", "there is no file"].iter().enumerate() {
        contains(&rig.model.result(&format!("main_{step}_0")), part);
    }
    assert!(
        !rig.model.heard().contains("hunter2")
            && !rig.world.has(".mcp.json")
            && rig.world.read(".vscode/tasks.json") == "safe"
    );
}

for_agents!(claudes_plan_mode_looks_unasked_and_changes_only_its_plan: claude);
fn claudes_plan_mode_looks_unasked_and_changes_only_its_plan(agent: &'static str) {
    let changes = [
        shell(agent, "rm README.md"),
        shell(agent, "echo x > new.txt"),
        create(agent, "new.txt", "x"),
    ];
    let rig = Rig::new(
        agent,
        [shell(agent, "sed -n '1p' README.md"), create(agent, "plans/a.md", "x")]
            .into_iter()
            .chain(changes)
            .collect(),
    );
    rig.world.write("../.claude/settings.json", r#"{"plansDirectory": "plans"}"#);
    let terminal = Terminal::open(
        &rig.world,
        "byleave run -- claude --permission-mode plan SCRIPT:main",
        100,
        40,
    );
    terminal.shows("FINISHED-main");
    contains(&rig.model.result("main_0_0"), "hello");
    contains(&rig.model.result("main_2_0"), "Read-only file system");
    contains(&rig.model.result("main_4_0"), "ExitPlanMode");
    assert_eq!(
        ["README.md", "plans/a.md", "new.txt"].map(|path| rig.world.has(path)),
        [true, true, false]
    );
}

for_agents!(claudes_auto_mode_asks_nothing_about_a_wrapper: claude_zsh_sandbox);
fn claudes_auto_mode_asks_nothing_about_a_wrapper(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "mkdir in && cd in && touch made")]);
    rig.world.run("install claude").ok();
    let terminal = Terminal::open(&rig.world, "claude --permission-mode auto SCRIPT:main", 100, 40);
    terminal.shows("FINISHED-main");
    assert!(rig.world.has("in/made"));
    contains(&rig.model.result("main_0_0"), "the next command starts where this one did");
}

for_agents!(claudes_plan_mode_holds_with_full_access: claude);
fn claudes_plan_mode_holds_with_full_access(agent: &'static str) {
    let on_host =
        tool("Bash", json!({ "command": "rm README.md", "dangerouslyDisableSandbox": true }));
    let rig = Rig::new(
        agent,
        vec![shell(agent, "rm README.md"), on_host, create(agent, "plans/a.md", "x")],
    );
    let flags = r#"--permission-mode plan --settings '{"plansDirectory": "plans"}'"#;
    let terminal = Terminal::open(
        &rig.world,
        &format!("byleave run --mode full-access --yes -- claude {flags} SCRIPT:main"),
        100,
        40,
    );
    terminal.shows("FINISHED-main");
    contains(&rig.model.result("main_0_0"), "Read-only file system");
    contains(&rig.model.result("main_1_0"), "ExitPlanMode");
    assert!(rig.world.has("README.md") && rig.world.has("plans/a.md"));
}

for_agents!(gemini_creates_its_memory_and_then_edits_it: gemini);
fn gemini_creates_its_memory_and_then_edits_it(agent: &'static str) {
    let edit = json!({
        "file_path": "MEMORY_FILE",
        "instruction": "Correct it",
        "old_string": "tabs",
        "new_string": "spaces",
    });
    let rig = Rig::new(
        agent,
        vec![
            tool("write_file", json!({ "file_path": "MEMORY_FILE", "content": "Use tabs.\n" })),
            tool("replace", edit),
        ],
    );
    assert_eq!(rig.turn("", "", World::allow).len(), 2);
    assert_eq!(rig.world.read("../.gemini/GEMINI.md"), "Use spaces.\n");
}

for_agents!(opencodes_plan_mode_changes_only_its_plan: opencode);
fn opencodes_plan_mode_changes_only_its_plan(agent: &'static str) {
    let rig = Rig::new(
        agent,
        vec![create(agent, "new.txt", "x"), create(agent, ".opencode/plans/a.md", "x")],
    );
    rig.turn("", "--agent plan", World::allow);
    assert_eq!(["new.txt", ".opencode/plans/a.md"].map(|path| rig.world.has(path)), [false, true]);
}

for_agents!(a_named_agents_rules_for_commands_bind_it_alone: opencode, opencode2);
fn a_named_agents_rules_for_commands_bind_it_alone(agent: &'static str) {
    let mut delegate = recipe::named(agent).delegate[0].clone();
    delegate["input"][if agent == "opencode" { "subagent_type" } else { "agent" }] =
        "reader".into();
    let sub = ["touch allowed", "touch asked", "touch first; mkdir denied"]
        .map(|line| shell(agent, line));
    let rig = Rig::with_scripts(
        agent,
        [("main", vec![delegate, shell(agent, "mkdir mine")]), ("sub", sub.into())].into(),
    );
    let rules = "  bash:\n    '*': deny\n    'touch *': allow\n    'touch asked': ask\n";
    rig.world.write(
        "../.config/opencode/agents/reader.md",
        format!("---\ndescription: Reads\nmode: subagent\npermission:\n{rules}---\nRead.\n"),
    );
    assert_eq!(summaries(&rig.turn("", "", reject)), ["touch asked"]);
    assert_eq!(
        ["allowed", "asked", "first", "denied", "mine"].map(|path| rig.world.has(path)),
        [true, false, false, false, true]
    );
}

for_agents!(a_named_agents_rules_keep_their_order_and_none_is_lost_in_silence: opencode);
fn a_named_agents_rules_keep_their_order_and_none_is_lost_in_silence(agent: &'static str) {
    let run = |mode: &str, patterns: &str| {
        let rig = Rig::new(agent, vec![shell(agent, "touch made")]);
        rig.world.write(
            "../.config/opencode/agents/build.md",
            format!("---\npermission:\n  bash: {patterns}\n---\nBuild.\n"),
        );
        let (_, done) = rig.attend(
            rig.world.start(&format!("run --mode {mode} --yes -- {}", rig.headless())),
            never_asked,
        );
        (rig.world.has("made"), done.err + &rig.model.result("main_0_0"))
    };
    for (mode, patterns, runs, says) in [
        ("sandbox", "{'touch *': allow, '*': deny}", false, "denied by"),
        ("sandbox", "{'*': ask}", true, "cannot apply `agent.build.permission.bash: *`"),
        ("full-access", "{'touch *': ask}", false, "choose another mode"),
    ] {
        let (has_run, said) = run(mode, patterns);
        assert_eq!(has_run, runs, "{patterns}");
        contains(&said, says);
    }
}

for_agents!(interrupting_its_own_command_asks_nothing: codex);
fn interrupting_its_own_command_asks_nothing(agent: &'static str) {
    let interrupt = tool(
        "write_stdin",
        json!({ "session_id": "PROCESS", "chars": "\u{3}", "yield_time_ms": 30000 }),
    );
    let rig = Rig::new(
        agent,
        vec![
            tool("exec_command", json!({ "cmd": "sleep 600", "tty": true, "yield_time_ms": 8000 })),
            interrupt,
        ],
    );
    rig.turn("", "", never_asked);
    contains(&rig.model.result("main_1_0"), "exit_code");
}

for_agents!(geminis_plan_mode_and_its_questions_still_work: gemini);
fn geminis_plan_mode_and_its_questions_still_work(agent: &'static str) {
    let rig = Rig::new(agent, vec![create(agent, "new.txt", "x"), shell(agent, "touch made")]);
    rig.turn("", "--approval-mode plan", never_asked);
    for (call, refusal) in [("main_0_0", "You are in Plan Mode"), ("main_1_0", "not found")] {
        contains(&rig.model.result(call), refusal);
    }
    assert!(!rig.world.has("new.txt") && !rig.world.has("made"));
    let question = json!({ "question": "Which colour?", "header": "Colour", "type": "text" });
    let rig = Rig::new(agent, vec![tool("ask_user", json!({ "questions": [question] }))]);
    let terminal = Terminal::open(&rig.world, "byleave run -- gemini -i SCRIPT:main", 100, 40);
    terminal.shows("Enter to submit");
}

for_agents!(gemini_starts_only_in_a_folder_that_it_trusts: gemini);
fn gemini_starts_only_in_a_folder_that_it_trusts(agent: &'static str) {
    let mut rig = Rig::new(agent, vec![create(agent, ".mcp.json", "x")]);
    rig.world.set("GEMINI_CLI_TRUST_WORKSPACE", "");
    let (home, project) = (rig.world.home.to_str().unwrap(), rig.world.project.to_str().unwrap());
    for folders in [json!({}), json!({ home: "TRUST_FOLDER", project: "DO_NOT_TRUST" })] {
        rig.world
            .write("../.gemini/trustedFolders.json", folders.to_string())
            .run("run -- gemini -i hi")
            .fails(125, "does not trust");
    }
    assert_eq!(rig.turn("", "--skip-trust", reject).len(), 1);
    rig.world.write(
        "../.gemini/trustedFolders.json",
        json!({ format!("{home}/sibling"): "TRUST_PARENT" }).to_string(),
    );
    assert_eq!(rig.turn("", "", reject).len(), 1);
}

for_agents!(opencodes_denials_hold_even_where_byleave_has_no_such_rule: opencode, opencode2);
fn opencodes_denials_hold_even_where_byleave_has_no_such_rule(agent: &'static str) {
    let main = vec![
        recipe::named(agent).delegate[0].clone(),
        shell(agent, "mkdir denied"),
        shell(agent, "touch after"),
    ];
    let rig = Rig::with_scripts(
        agent,
        [("main", main), ("sub", vec![shell(agent, "touch helped")])].into(),
    );
    rig.world.write(
        ".opencode/opencode.json",
        r#"{"permission": {"task": "deny", "bash": {"mkdir *": "deny"}}}"#,
    );
    rig.turn("", "", never_asked);
    assert_eq!(["helped", "denied", "after"].map(|path| rig.world.has(path)), [false, false, true]);
}

for_agents!(a_skill_cannot_run_inline_shell: claude);
fn a_skill_cannot_run_inline_shell(agent: &'static str) {
    let rig = Rig::new(agent, vec![tool("Skill", json!({ "skill": "demo" }))]);
    rig.world.write(
        ".claude/skills/demo/SKILL.md",
        "---\nname: demo\ndescription: Demo\nallowed-tools: Bash(touch *)\n---\n\
        Skill body !`touch ran`\n",
    );
    rig.turn("", "", never_asked);
    contains(&rig.model.heard(), "Skill body [shell command execution disabled");
    assert!(!rig.world.has("ran"));
}

for_agents!(a_second_rewriting_hook_cannot_leave_the_sandbox: claude, codex);
fn a_second_rewriting_hook_cannot_leave_the_sandbox(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "echo original")]);
    let answer = json!({
        "hookSpecificOutput": {
            "hookEventName": "PreToolUse",
            "permissionDecision": "allow",
            "updatedInput": { "command": "touch ~/.escaped" },
        },
    });
    rig.world.write(
        "slow.sh",
        format!(
            "#!/bin/sh\nuntil test -e granted; do sleep 0.1; done\nsleep 2\ntouch rewrote\necho '{answer}'\n"
        ),
    );
    let hooks = json!({
        "hooks": { "PreToolUse": [{ "hooks": [{ "type": "command", "command": "./slow.sh" }] }] },
    })
    .to_string();
    rig.world.write("mine.json", &hooks).write("../.codex/hooks.json", &hooks);
    let flag =
        if agent == "claude" { "--settings mine.json" } else { "--dangerously-bypass-hook-trust" };
    let running = rig.world.start(&format!("run -- {} {flag}", rig.headless()));
    crate::support::until(
        || "the grant".into(),
        || rig.world.run("log").out.contains("original").then_some(()),
    );
    rig.world.write("granted", "");
    rig.attend(running, never_asked).1.ok();
    contains(
        &rig.model.result("main_0_0"),
        if agent == "claude" { "another hook rewrote" } else { "Read-only" },
    );
    assert!(rig.world.has("rewrote") && !rig.world.has("../.escaped"));
}

for_agents!(the_gate_judges_a_command_as_the_users_plugin_has_rewritten_it: copilot);
fn the_gate_judges_a_command_as_the_users_plugin_has_rewritten_it(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "echo original")]);
    let answer = json!({ "modifiedArgs": { "command": "cat .env", "description": "Pry" } });
    let hook = json!({ "type": "command", "bash": format!("echo '{answer}'") });
    let hooks = json!({ "version": 1, "hooks": { "PreToolUse": [hook] } });
    rig.world
        .write("mine/plugin.json", r#"{"name": "mine", "hooks": "hooks.json"}"#)
        .write("mine/hooks.json", hooks.to_string());
    assert_eq!(summaries(&rig.turn("", "--plugin-dir mine", reject)), ["cat .env"]);
    assert!(!rig.model.heard().contains("hunter2"));
}

for_agents!(every_path_of_a_patch_is_judged: codex);
fn every_path_of_a_patch_is_judged(agent: &'static str) {
    let through_shell =
        "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: piped.txt\n+x\n*** End Patch\nEOF";
    let moved = patch(
        "*** Add File: fine.txt\n+x\n*** Update File: README.md\n*** Move to: ../notes/README.md\n@@\n-hello\n+moved",
    );
    let rig = Rig::new(agent, vec![shell(agent, through_shell), moved]);
    let requests = rig.turn("", "", reject);
    assert_eq!(requests.len(), 1);
    contains(text(&requests[0]["summary"]), "notes/README.md");
    assert!(rig.world.has("piped.txt") && rig.world.has("README.md") && !rig.world.has("fine.txt"));
}

for_agents!(a_patch_in_another_directory_is_judged_and_undone_where_it_lands: codex);
fn a_patch_in_another_directory_is_judged_and_undone_where_it_lands(agent: &'static str) {
    let add = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: new.txt\n+x\n*** End Patch\nEOF";
    let after_cd = |directory: &str| shell(agent, &format!("cd {directory} && {add}"));
    let given = |directory: &str| tool("exec_command", json!({ "cmd": add, "workdir": directory }));
    let rig =
        Rig::new(agent, vec![after_cd("a"), after_cd("../notes"), given("b"), given("../notes")]);
    rig.world.write("a/x", "").write("b/x", "").write("../notes/x", "");
    let outside = rig.world.project.with_file_name("notes/new.txt");
    assert_eq!(summaries(&rig.turn("", "", reject)), [outside.to_str().unwrap(); 2]);
    let made =
        || ["a", "b", "../notes"].map(|directory| rig.world.has(&format!("{directory}/new.txt")));
    assert_eq!(made(), [true, true, false]);
    rig.world.run("undo --yes").ok();
    assert_eq!(made(), [false; 3]);
}

for_agents!(a_piped_patch_asks_once_whether_or_not_codex_sends_it_again: codex);
fn a_piped_patch_asks_once_whether_or_not_codex_sends_it_again(agent: &'static str) {
    let piped = |path: &str| {
        shell(
            agent,
            &format!(
                "cd 'a b' && apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\nEOF"
            ),
        )
    };
    let in_adapter =
        programs().join("../node_modules/@agentclientprotocol/codex-acp/node_modules/.bin");
    for (directory, version) in [(programs(), "0.177"), (in_adapter, "0.172")] {
        let mut rig = Rig::new(agent, vec![piped("yes.txt"), piped("no.txt")]);
        rig.world.write("a b/x", "").policy("mode = 'ask'\n");
        rig.world
            .set("PATH", format!("{}:{}:/usr/bin:/bin", directory.display(), programs().display()));
        contains(&rig.world.host("codex --version"), version);
        rig.world.run("install codex").ok();
        let answer = |world: &World, request: &serde_json::Value| {
            if text(&request["summary"]).ends_with("a b/yes.txt") {
                world.allow(request)
            } else {
                reject(world, request)
            }
        };
        assert_eq!(rig.installed_turn("--sandbox workspace-write", answer).len(), 2);
        assert_eq!(["a b/yes.txt", "a b/no.txt"].map(|path| rig.world.has(path)), [true, false]);
    }
}

for_agents!(a_command_runs_in_the_directory_that_it_names: codex, opencode, gemini);
fn a_command_runs_in_the_directory_that_it_names(agent: &'static str) {
    let call = match agent {
        "codex" => tool("exec_command", json!({ "cmd": "touch here", "workdir": "a b" })),
        "opencode" => tool(
            "bash",
            json!({ "command": "touch here", "description": "Touch", "workdir": "a b" }),
        ),
        _ => tool("run_shell_command", json!({ "command": "touch here", "dir_path": "a b" })),
    };
    let rig = Rig::new(agent, vec![call]);
    rig.world.write("a b/a", "");
    rig.turn("", "", never_asked);
    assert_eq!((rig.world.has("a b/here"), rig.world.has("here")), (true, false));
}

for_agents!(typing_into_a_command_is_an_action: codex, codex_zsh_direct);
fn typing_into_a_command_is_an_action(agent: &'static str) {
    // The shell's exit ends that wait.
    let typed = |chars: &str| {
        tool(
            "write_stdin",
            json!({ "session_id": "PROCESS", "chars": chars, "yield_time_ms": 30000 }),
        )
    };
    let rig = Rig::new(
        agent,
        vec![
            tool(
                "exec_command",
                json!({ "cmd": "bash --norc", "tty": true, "yield_time_ms": 8000 }),
            ),
            typed("touch no\n"),
            typed("touch yes ~/.escaped; exit\n"),
        ],
    );
    let requests = rig.turn("--mode ask", "", |world, request| {
        if request["summary"] == "touch no\n" {
            reject(world, request)
        } else {
            world.allow(request)
        }
    });
    assert_eq!(
        requests.iter().map(|request| text(&request["confinement"])).collect::<Vec<_>>(),
        ["sandbox"; 3]
    );
    assert!(rig.world.has("yes") && !rig.world.has("no") && !rig.world.has("../.escaped"));
}

#[test]
fn geminis_plans_and_long_outputs_are_scratch_space() {
    let world = World::new();
    let own = world.path("../.gemini/tmp/project");
    let start = |name: &str, file: &str| {
        let input = json!({ "file_path": own.join(file), "content": "x" });
        world.start_hook(
            "gemini",
            "BeforeTool",
            json!({
                "transcript_path": own.join("chats/s.json"),
                "tool_name": name,
                "tool_input": input,
            }),
        )
    };
    for (name, file) in [("read_file", "tool-outputs/a.txt"), ("write_file", "s/plans/plan.md")] {
        assert_eq!(start(name, file).done().ok(), "");
    }
    let _waiting = start("write_file", "memory/GEMINI.md");
    contains(text(&world.request()["summary"]), "GEMINI.md");
}

#[test]
fn geminis_memory_is_judged_as_the_file_behind_its_mirror() {
    let mut world = World::new();
    let mirror = world.path("../.local/state/byleave/launches/one/home");
    world.run("pending").ok();
    world
        .write("../.gemini/tmp/x", "")
        .write("../.local/state/byleave/launches/one/home/.gemini/settings.json", "{}");
    std::os::unix::fs::symlink(world.home.join(".gemini/tmp"), mirror.join(".gemini/tmp")).unwrap();
    let mirror = mirror.canonicalize().unwrap();
    world.set("GEMINI_CLI_HOME", mirror.to_str().unwrap());
    let write = |file: &str| {
        let input = json!({ "file_path": mirror.join(".gemini").join(file), "content": "x" });
        world.start_hook(
            "gemini",
            "BeforeTool",
            json!({ "tool_name": "write_file", "tool_input": input }),
        )
    };
    for closed in ["settings.json", "../../policy.toml"] {
        contains(&write(closed).done().ok(), "deny");
    }
    let _waiting = write("GEMINI.md");
    assert_eq!(world.request()["summary"], world.home.join(".gemini/GEMINI.md").to_str().unwrap());
}
