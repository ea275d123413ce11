//! Saved scopes, and the `rules` commands.

use crate::support::{World, bash, call, contains, text};
use serde_json::{Value, json};

fn patterns(rules: &Value) -> String {
    rules
        .as_array()
        .unwrap()
        .iter()
        .map(|rule| text(&rule["patterns"][0]))
        .collect::<Vec<_>>()
        .join(" | ")
}

#[test]
fn the_offered_scope_is_narrow() {
    let world = World::new();
    let cases = [
        ("git status --short", "git status *"),
        ("cargo test a && npm run lint -- --fix", "cargo test * | npm run lint *"),
        ("rm -rf build", "rm -rf build"),
        ("python3 a.py", "python3 a.py"),
        ("bash a.sh", "bash a.sh"),
        ("sudo ls", "sudo ls"),
        ("git push origin main", "git push origin main"),
        ("python3 - <<E\nprint(1)\nE", ""),
        ("curl -H 'Authorization: Bearer abc' x", ""),
        ("API_TOKEN=abc cargo test", "cargo test *"),
        ("rm $x", ""),
        ("git commit -m \"$(cat <<E\nprivate\nE\n)\"", "cat * | git commit *"),
    ];
    for (line, expected) in cases {
        assert_eq!(
            patterns(
                &world
                    .run(&format!("check --mode ask --json -- {}", shlex::try_quote(line).unwrap()))
                    .json()["scope"]
            ),
            expected,
            "{line}"
        );
    }
}

#[test]
fn on_the_host_a_scope_is_one_line_and_covers_no_guess() {
    let world = World::new();
    world.write("deploy.sh", "#!/bin/sh\n");
    let scope = |line: &str| {
        patterns(&world.run(&format!("check --host --json -- '{line}'")).json()["scope"])
    };
    assert_eq!(
        ["git fetch origin", "./deploy.sh", "cd sub && git fetch"].map(scope),
        ["git fetch origin", "", ""]
    );
    world.policy("[[rule]]\ndecision = 'allow'\ncommand = ['git fetch *']\nhost = true");
    assert_eq!(
        ["git fetch > log", "true || cd x/y; git fetch > ../../a"]
            .map(|line| world.decision("--host", line)),
        ["allow", "ask"]
    );
    for line in ["cd $PWD && ./deploy.sh", "eval ./deploy.sh go"] {
        let (running, request) =
            (world.start(&format!("exec --host -- bash -c '{line}'")), world.request());
        world.write("deploy.sh", format!("#!/bin/sh\n# {line}")).allow(&request);
        running.done().fails(126, "the content of");
    }
}

#[test]
fn saving_releases_what_it_covers_unless_that_is_now_denied() {
    let world = World::new();
    world.policy("mode = 'ask'");
    let mut waiting = Vec::new();
    for line in ["echo a", "echo b", "echo c", "ls"] {
        waiting.push(world.start(&format!("exec -- {line}")));
        world.requests(waiting.len());
    }
    world.policy("mode = 'ask'\n[[rule]]\ndecision = 'deny'\ncommand = ['echo c']");
    contains(&world.allow_with(&world.requests(4)[0], "--for always").ok(), "allow command echo *");
    assert_eq!(world.request()["summary"], "ls");
    assert_eq!(
        Vec::from_iter(waiting.drain(..2).map(|running| running.done().ok())),
        ["a\n", "b\n"]
    );
    waiting.remove(0).done().fails(126, "Denied by policy");

    world.run("broker stop").ok();
    world.run("exec --unattended -- echo again").ok();
    world.run("exec --unattended --host -- echo again").fails(126, "unattended");
    world.run("exec --unattended --workspace ../notes -- echo again").fails(126, "unattended");
    let saved = world.list("rules list").pop().unwrap();
    assert_eq!((&saved["uses"], &saved["saved_for"]), (&json!(1), &json!("always")));
    world.run(&format!("rules revoke {}", text(&saved["id"]))).ok();
    world.run("exec --unattended -- echo again").fails(126, "unattended");
}

#[test]
fn a_scope_ends_with_its_turn_or_session() {
    let world = World::new();
    world.policy("mode = 'ask'");
    for (lifetime, line) in [("turn", "ls"), ("session", "pwd")] {
        let hook = world.start_hook("claude", "PreToolUse", bash("c", line));
        world.allow_with(&world.request(), &format!("--for {lifetime}")).ok();
        hook.done().ok();
    }
    assert_eq!(
        world.hook("claude", "PreToolUse", bash("d", "ls -l; pwd"))["hookSpecificOutput"]["permissionDecision"],
        "allow"
    );
    world.run("exec --unattended -- pwd").fails(126, "unattended");
    for (event, left) in [("Stop", "pwd *"), ("SessionEnd", "")] {
        world.hook("claude", event, json!({}));
        assert_eq!(patterns(&json!(world.list("rules list"))), left);
    }
}

#[test]
fn an_outside_file_saves_its_directory_without_its_secrets() {
    let world = World::new();
    world
        .write("../notes/.env", "")
        .write("../notes/other.txt", "")
        .write("../notes/deep/a.txt", "");
    let hook = world.start_hook(
        "claude",
        "PreToolUse",
        call("c", "Read", json!({ "file_path": "~/notes/todo.txt" })),
    );
    world.allow_with(&world.request(), "--for always").ok();
    hook.done().ok();
    assert_eq!(
        [
            "cat ~/notes/other.txt",
            "cat ~/notes/.env",
            "cat ~/notes/deep/a.txt",
            "ls > ~/notes/other.txt"
        ]
        .map(|line| world.decision("", line)),
        ["allow", "ask", "ask", "ask"]
    );
}

#[test]
fn import_translates_each_agent_and_lists_the_rest() {
    let world = World::new();
    world.write(
        "../.claude/settings.json",
        "\u{feff}{ // mine\r\n\"permissions\": {\"allow\": [\"Bash(npm test:*)\", \
        \"Bash(a | b)\", \"WebFetch(domain:a.com)\"], \"deny\": \
        [\"Read(./keys/**)\", \"mcp__db\"]}}",
    );
    world.write(
        "../.codex/rules/a.rules",
        "# mine\r\nprefix_rule(\n  pattern = [\"git\", [\"push\", \"pull\"]], # \
        (\n  decision = \"forbidden\",\n  justification = \"No (never).\",\n)\n\
        prefix_rule(pattern=NAMES)\n",
    );
    let settings = r#"{"permission": {
        "bash": {"*": "ask", "cargo *": "deny", "cargo test *": "allow"},
        "doom_loop": "deny"
    }}"#;
    world.write("../.config/opencode/opencode.json", settings);
    let printed = world.run("rules import").ok();
    let parts = [
        "`Bash(a | b)`",
        "pattern=NAMES",
        "`bash: *`",
        "`doom_loop: *`",
        "domain = [\"a.com\"]",
        "tool = [\"mcp__db__*\"]",
        "No (never).",
    ];
    for part in parts {
        contains(&printed, part);
    }
    assert_eq!(printed.matches("Not carried over").count(), 4);
    contains(&world.run("rules import --write").ok(), "Added 7 rules");
    contains(&world.run("rules import --write").ok(), "Added 0 rules");
    world.write("keys/a", "");
    assert_eq!(
        ["npm test -x", "git pull", "cat keys/a", "cargo build", "cargo test"]
            .map(|line| world.decision("--mode ask", line)),
        ["allow", "deny", "deny", "deny", "allow"]
    );
}

#[test]
fn import_reads_the_file_that_opencode_config_names() {
    let mut world = World::new();
    world.write("../my files/open.json", r#"{"permission": {"bash": {"make *": "deny"}}}"#);
    world.set("OPENCODE_CONFIG", world.path("../my files/open.json"));
    contains(&world.run("rules import --write").ok(), "Added 1 rule");
    assert_eq!(world.decision("", "make all"), "deny");
}

#[test]
fn history_suggests_rules_and_tests_a_draft() {
    let world = World::new();
    for line in ["echo a", "echo b", "ls -a"] {
        world.approved(&format!("exec --mode ask -- {line}")).1.ok();
    }
    let rejected = world.start("exec --mode ask -- ls -l");
    world.reject(&world.request(), "");
    rejected.done().fails(126, "The user rejected this");
    let suggested = world.list("rules suggest");
    assert_eq!(
        (suggested.len(), patterns(&suggested[0]["rules"]), &suggested[0]["prompts_saved"]),
        (1, "echo *".into(), &json!(2))
    );
    world.write(
        "draft.toml",
        world.run("rules suggest").ok() + "[[rule]]\ndecision = 'deny'\ncommand = ['ls -l']",
    );
    let changes: Vec<_> = world
        .list("rules test draft.toml")
        .iter()
        .map(|change| format!("{} {}", text(&change["would_be"]), text(&change["summary"])))
        .collect();
    assert_eq!(changes, ["allow echo a", "allow echo b", "deny ls -l"]);
}
