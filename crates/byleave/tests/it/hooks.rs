//! The hook's answers to payloads: bad input, follow-ups, native questions and provenance.

use crate::support::{BYLEAVE, Running, World, bash, call, contains, denial, text, wrapper};
use serde_json::{Value, json};

fn question(tool: &str, input: Value) -> Value {
    json!({ "tool_name": tool, "tool_input": input })
}

fn verdict(decision: Value) -> Value {
    json!({ "hookSpecificOutput": { "hookEventName": "PermissionRequest", "decision": decision } })
}

fn patch(world: &World, files: &[&str]) -> Value {
    let notes = world.path("../notes");
    let addition = |file| format!("*** Add File: {}/{file}\n+x\n", notes.display());
    let additions: String = files.iter().map(addition).collect();
    json!({ "command": format!("*** Begin Patch\n{additions}*** End Patch\n") })
}

#[test]
fn unusable_input_is_blocked_with_a_reason() {
    let world = World::new();
    let with_input = |input: &str| {
        format!(
            r#"{{"hook_event_name":"PreToolUse","session_id":"s","cwd":{},"tool_name":"Bash","tool_input":{input}}}"#,
            json!(world.project)
        )
    };
    let cases = [
        (String::new(), "not a valid payload"),
        ("[]".into(), "not a valid payload"),
        (with_input(r#"{"command":"ls""#), "not a valid payload"),
        (with_input(r#"{"command":"ls","command":"rm x"}"#), "appears twice"),
        (with_input(r#"{"command":7}"#), "no text `command`"),
        (with_input(&format!("{}{}", "[".repeat(5000), "]".repeat(5000))), "recursion limit"),
        (with_input(&json!({ "command": "x".repeat(17 << 20) }).to_string()), "larger than 16 MiB"),
    ];
    for agent in ["claude", "codex"] {
        for (payload, reason) in &cases {
            Running::start(world.program(BYLEAVE).args(["hook", agent]), payload.as_bytes())
                .done()
                .fails(2, reason);
        }
    }
    contains(
        denial(&world.hook("claude", "PreToolUse", bash("c", &"x".repeat(200_000)))),
        "128 KiB",
    );
    contains(
        denial(&world.hook("claude", "PreToolUse", bash("c", "byleave exec --host -- ls | wc"))),
        "whole command",
    );
    contains(
        denial(&world.hook(
            "claude",
            "PreToolUse",
            bash("c", "byleave exec --mode full-access -- ls"),
        )),
        "whole command",
    );
}

#[test]
fn without_a_broker_a_call_is_blocked_and_a_question_gets_no_verdict() {
    let world = World::new();
    world.write("../.local/state/byleave", "a file where the directory should be");
    world
        .start_hook("claude", "PreToolUse", bash("c", "ls"))
        .done()
        .fails(2, "supervisors: Not a directory");
    assert_eq!(
        world.hook("claude", "PermissionRequest", question("Bash", json!({ "command": "ls" }))),
        Value::Null
    );
}

#[test]
fn tools_are_judged_by_where_their_paths_really_lead() {
    let world = World::new();
    world.write(".env.example", "").write(".git/HEAD", "").host(
        "ln -s ~/notes out; ln -s .env plain; ln -s ~/notes/new dangling; ln -s \
        ~/project/README.md ~/notes/back",
    );
    let file =
        |tool: &str, path: &str| call("c", tool, json!({ "file_path": path, "content": "x" }));
    let allowed = [
        file("Read", "README.md"),
        file("Read", ".env.example"),
        file("Read", "/etc/passwd"),
        file("Write", "a/b.txt"),
        file("Write", ".claude/worktrees/w/a.txt"),
        call("c", "WebSearch", json!({})),
        call("c", "Agent", json!({})),
    ];
    for fields in allowed {
        assert_eq!(
            world.hook("claude", "PreToolUse", fields.clone())["hookSpecificOutput"]["permissionDecision"],
            "allow",
            "{fields}"
        );
    }
    assert!(
        world.list("log").iter().all(|entry| entry["event"] == "decision")
            && world.list("jobs").is_empty()
    );
    let asked = [
        (file("Read", "plain"), "Read a secret"),
        (file("Read", "sub/.ENV"), "Read a secret"),
        (file("Read", "out/todo.txt"), "Read outside the project"),
        (file("Read", "/proc/self/environ"), "Read outside the project"),
        (file("Write", "dangling"), "Write outside the project"),
        (file("Write", "../notes/back"), "Write outside the project"),
        (file("Write", ".git/hooks/pre-commit"), "Change a protected file"),
        (file("Write", ".claude/worktrees/w/.claude/settings.json"), "Change a protected file"),
        (call("c", "Glob", json!({ "pattern": "../notes/*" })), "Read outside the project"),
        (
            call("c", "WebFetch", json!({ "url": "https://user@Example.com./a" })),
            "Connect to example.com",
        ),
        (call("c", "Agent", json!({ "isolation": "worktree" })), "Use tool Agent"),
        (call("c", "BrandNew", json!({})), "Use tool BrandNew"),
    ];
    for (fields, title) in asked {
        let (hook, request) =
            (world.start_hook("claude", "PreToolUse", fields.clone()), world.request());
        assert_eq!(
            (text(&request["title"]), &request["confinement"]),
            (title, &Value::Null),
            "{fields}"
        );
        world.reject(&request, "");
        contains(denial(&hook.done().json()), "The user rejected this");
    }
    contains(
        denial(&world.hook("claude", "PreToolUse", file("Write", "~/.config/byleave/policy.toml"))),
        "own files",
    );
}

#[test]
fn tools_that_the_other_agents_run_unasked_do_not_ask() {
    let world = World::new();
    let calls = [
        ("codex", "PreToolUse", "clocksleep", json!({ "duration_ms": 5 })),
        ("opencode", "PreToolUse", "list_mcp_resources", json!({})),
        ("opencode", "PreToolUse", "lsp", json!({ "operation": "hover", "filePath": "README.md" })),
        ("gemini", "BeforeTool", "list_mcp_resources", json!({})),
    ];
    for (agent, event, tool, input) in calls {
        world.start_hook(agent, event, call(tool, tool, input)).done().ok();
    }
    let outcomes: Vec<Value> =
        world.list("log").iter().map(|entry| entry["outcome"].clone()).collect();
    assert!(
        outcomes.iter().all(|outcome| outcome == "allow") && !outcomes.is_empty(),
        "{outcomes:?}"
    );
}

#[test]
fn powershell_asks_for_the_host() {
    let world = World::new();
    let input = json!({ "command": "Get-ChildItem" });
    let _asks = world.start_hook("claude", "PreToolUse", call("c", "PowerShell", input));
    assert_eq!(world.request()["confinement"], "host");
}

#[test]
fn a_piped_patch_that_a_shell_would_expand_is_refused_with_the_remedy() {
    let line = "apply_patch <<EOF\n*** Begin Patch\n*** Add File: a\n+$(id)\n*** End Patch\nEOF";
    let payload = call("c", "Bash", json!({ "command": line }));
    World::new().start_hook("codex", "PreToolUse", payload).done().fails(2, "as in <<'EOF'");
}

#[test]
fn tools_that_claude_runs_unasked_do_not_ask() {
    let world = World::new();
    world.write("../.claude/settings.json", r#"{"autoMemoryDirectory": "~/memory"}"#);
    let calls = [
        ("LSP", json!({ "operation": "hover", "filePath": "README.md" })),
        ("SendUserFile", json!({ "files": ["README.md"] })),
        ("RemoteTrigger", json!({ "action": "list" })),
        ("Write", json!({ "file_path": world.path("../memory/a.md"), "content": "x" })),
    ];
    let plain =
        ["WaitForMcpServers", "ListMcpResourcesTool", "PushNotification", "EndConversation"];
    for (tool, input) in calls.into_iter().chain(plain.map(|tool| (tool, json!({})))) {
        let answer = world.hook("claude", "PreToolUse", call("c", tool, input));
        assert_eq!(answer["hookSpecificOutput"]["permissionDecision"], "allow", "{tool}");
    }
    let _asks = world.start_hook(
        "claude",
        "PreToolUse",
        call("d", "SendUserFile", json!({ "files": [".env"] })),
    );
    assert_eq!(world.request()["title"], "Read a secret");
}

#[test]
fn no_rule_allows_a_line_that_zsh_reads_in_its_own_way() {
    let mut world = World::new();
    world.write("../bin/zsh", "#!/bin/sh\n");
    world.set("CLAUDE_CODE_SHELL", world.path("../bin/zsh"));
    world.policy("mode = 'ask'\n[[rule]]\ndecision = 'allow'\ncommand = ['echo *', 'ls *']");
    wrapper(&world.hook("claude", "PreToolUse", bash("c", "echo \"it's $HOME\"; ls *.md")));
    for line in ["echo ${(e)x}", "ls *(e:'touch a':)", "path=(.); ls", "echo a >! b", "echo $x[$y]"]
    {
        let hook = world.start_hook("claude", "PreToolUse", bash("d", line));
        world.reject(&world.request(), "");
        contains(denial(&hook.done().json()), "rejected");
    }
}

#[test]
fn a_native_question_is_answered_from_the_inbox() {
    let world = World::new();
    for agent in ["claude", "codex", "claude --relay"] {
        let ask = || {
            (
                world.start_hook(
                    agent,
                    "PermissionRequest",
                    question("Bash", json!({ "command": "ls" })),
                ),
                world.request(),
            )
        };
        let (hook, request) = ask();
        assert_eq!(request["confinement"], "host");
        world.allow(&request);
        assert_eq!(hook.done().json(), verdict(json!({ "behavior": "allow" })));
        let (hook, request) = ask();
        world.reject(&request, "--message no");
        assert_eq!(
            hook.done().json(),
            verdict(
                json!({ "behavior": "deny", "message": "The user rejected this. Their message: no" })
            )
        );
        let (hook, request) = ask();
        world.hook(agent, "PostToolUse", bash("c", "ls"));
        assert_eq!(
            (hook.done().json(), world.state(&request)),
            (Value::Null, "answered_in_agent".into())
        );
    }
}

fn approve_patch(world: &World) {
    let hook = world.start_hook(
        "codex",
        "PreToolUse",
        call("c", "apply_patch", patch(world, &["a", "b"])),
    );
    world.allow(&world.request());
    assert_eq!(hook.done().json(), Value::Null);
}

#[test]
fn a_follow_up_is_answered_once_whatever_comes_first() {
    let world = World::new();
    approve_patch(&world);
    let asks_again = |files: &[&str]| {
        let hook = world.start_hook(
            "codex",
            "PermissionRequest",
            question("apply_patch", patch(&world, files)),
        );
        world.reject(&world.request(), "");
        assert_eq!(hook.done().json()["hookSpecificOutput"]["decision"]["behavior"], "deny");
    };
    asks_again(&["a", "c"]);
    asks_again(&["a"]);
    assert_eq!(
        world.hook(
            "codex",
            "PermissionRequest",
            question("apply_patch", patch(&world, &["b", "a"]))
        ),
        verdict(json!({ "behavior": "allow" }))
    );
    asks_again(&["a", "b"]);
}

#[test]
fn a_question_about_a_relative_patch_is_answered_only_from_its_call() {
    let world = World::new();
    let input = json!({ "command": "*** Begin Patch\n*** Add File: new\n+x\n*** End Patch" });
    let mut in_sub = call("c", "apply_patch", input.clone());
    in_sub["cwd"] = json!(world.write("sub/a", "").path("sub"));
    world.hook("codex", "SessionStart", json!({}));
    world.hook("codex", "PreToolUse", in_sub);
    let ask = || world.hook("codex", "PermissionRequest", question("apply_patch", input.clone()));
    assert_eq!([ask(), ask()], [verdict(json!({ "behavior": "allow" })), Value::Null]);
}

#[test]
fn a_deny_rule_beats_a_follow_up_and_a_grant() {
    let world = World::new();
    approve_patch(&world);
    let granted = world.hook("codex", "PreToolUse", bash("d", "touch ran"));
    world.policy("[[rule]]\ndecision = 'deny'\nwrite = ['~/notes/b']\ncommand = ['touch *']\nmessage = 'Not now.'");
    contains(
        &world
            .hook("codex", "PermissionRequest", question("apply_patch", patch(&world, &["a", "b"])))
            .to_string(),
        "Not now.",
    );
    Running::start(world.program("bash").args(["-c", wrapper(&granted)]), b"")
        .done()
        .fails(126, "Not now.");
}

#[test]
fn a_follow_up_covers_the_wrapper_but_never_the_host() {
    let world = World::new();
    let answer = world.hook("claude", "PreToolUse", bash("c", "ls"));
    for line in [
        "ls".to_owned(),
        format!("true -- {}", wrapper(&answer).split(" -- ").nth(1).unwrap().replace("&&", "#")),
    ] {
        let (_hook, request) = (
            world.start_hook(
                "claude",
                "PermissionRequest",
                question("Bash", json!({ "command": line })),
            ),
            world.request(),
        );
        assert_eq!(request["confinement"], "host");
        world.reject(&request, "");
    }
    assert_eq!(
        world.hook(
            "claude",
            "PermissionRequest",
            question("Bash", json!({ "command": wrapper(&answer) }))
        ),
        verdict(json!({ "behavior": "allow" }))
    );
}

#[test]
fn once_exposed_rules_stop_covering_what_can_leak() {
    let world = World::new();
    world.policy(
        "[[rule]]\ndecision = 'allow'\ndomain = ['example.com']\nread = ['.env']\n\
        command = ['echo *']\nhost = true",
    );
    let fetch = |id| call(id, "WebFetch", json!({ "url": "https://example.com" }));
    let early = world.hook("claude", "PreToolUse", bash("early", "byleave exec --host -- echo hi"));
    let contained = world.hook("claude", "PreToolUse", bash("contained", "echo hi"));
    world.hook("claude", "PreToolUse", fetch("a"));
    let mut in_subagent = call("b", "Read", json!({ "file_path": ".env" }));
    in_subagent["agent_id"] = "sub".into();
    world.hook("claude", "PreToolUse", in_subagent);
    assert_eq!(world.host(wrapper(&contained)), "hi\n");

    let claim = Running::start(world.program("bash").args(["-c", wrapper(&early)]), b"");
    let request = world.request();
    contains(
        &world.run(&format!("show {}", text(&request["id"]))).ok(),
        "has seen external content and read a secret",
    );
    assert_eq!(request["scope"], json!([]));
    world.allow(&request);
    assert_eq!(claim.done().ok(), "hi\n");

    world.run("broker stop").ok();
    let _asks = world.start_hook("claude", "PreToolUse", fetch("d"));
    assert_eq!(world.request()["title"], "Connect to example.com");
}
