//! Real MCP servers under a confined agent.

use crate::for_agents;
use crate::support::agent::{Rig, never_asked, programs, reject, tool};
use crate::support::person::each;
use crate::support::{World, contains};
use serde_json::{Value, json};

/// Each is a name, its words and its variables, in which `$NAME` refers to the user's.
fn define(rig: &Rig, servers: &[(&str, Vec<String>, &[&str])]) {
    let mut all = json!({});
    for (name, words, variables) in servers {
        let env = |reference: fn(&str) -> String| {
            Value::from_iter(variables.iter().map(|it| (*it, reference(it))))
        };
        all[name] = match rig.recipe.agent {
            "codex" => json!({ "command": words[0], "args": words[1..], "env_vars": variables }),
            "opencode" => {
                json!({ "type": "local", "command": words, "environment": env(|it| format!("{{env:{it}}}")) })
            }
            _ => {
                json!({ "command": words[0], "args": words[1..], "env": env(|it| format!("${{{it}}}")) })
            }
        };
    }
    let (file, key) = match rig.recipe.agent {
        "claude" => ("../.claude.json", "mcpServers"),
        "gemini" => ("../.gemini/settings.json", "mcpServers"),
        "opencode" => ("../.config/opencode/opencode.json", "mcp"),
        _ => {
            let file = "../.codex/config.toml";
            rig.world.write(
                file,
                rig.world.read(file) + &toml::to_string(&json!({ "mcp_servers": all })).unwrap(),
            );
            return;
        }
    };
    let mut settings: Value = serde_json::from_str(&rig.world.read(file)).unwrap();
    settings[key] = all;
    rig.world.write(file, settings.to_string());
}

fn server_call(agent: &str, server: &str, name: &str, input: Value) -> Value {
    match agent {
        "claude" | "codex" => tool(&format!("mcp__{server}__{name}"), input),
        "gemini" => tool(&format!("mcp_{server}_{name}"), input),
        _ => tool(&format!("{server}_{name}"), input),
    }
}

fn words(program: &str, arguments: &[&str]) -> Vec<String> {
    [programs().join(program).to_str().unwrap()]
        .iter()
        .chain(arguments)
        .map(|it| (*it).to_owned())
        .collect()
}

const ALLOW_TOOLS: &str = "[[rule]]\ndecision = 'allow'\ntool = ['*']\n";

for_agents!(a_server_asks_by_name_for_a_path_or_a_token_and_the_answer_is_saved: claude, codex, opencode, gemini);
fn a_server_asks_by_name_for_a_path_or_a_token_and_the_answer_is_saved(agent: &'static str) {
    let env_tool = if agent == "codex" { "get_env" } else { "get-env" };
    let calls = vec![
        server_call(agent, "notes", "list_allowed_directories", json!({})),
        server_call(agent, "tracker", env_tool, json!({})),
    ];
    let mut rig = Rig::new(agent, calls);
    rig.world.set("TRACKER_TOKEN", "plum-orchard");
    rig.world.set("OTHER_TOKEN", "hunter2");
    let notes = rig.world.path("../notes");
    define(
        &rig,
        &[
            ("notes", words("mcp-server-filesystem", &[notes.to_str().unwrap()]), &[]),
            ("tracker", words("mcp-server-everything", &[]), &["TRACKER_TOKEN"]),
        ],
    );
    rig.world.policy(ALLOW_TOOLS);
    let save = |world: &World, request: &Value| {
        assert!(!world.show(request).contains("plum-orchard"));
        world.allow_with(request, "--for always").ok();
    };
    let requests = rig.turn("", "", save);
    assert_eq!(
        each(&requests, "title"),
        ["Start the MCP server notes", "Start the MCP server tracker"]
    );
    contains(&rig.model.result("main_1_0"), "plum-orchard");
    assert!(
        !rig.model.heard().contains("hunter2") && !rig.model.result("main_0_0").contains("rror"),
        "{}",
        rig.model.result("main_0_0")
    );
    if agent == "claude" {
        rig.turn("", "", never_asked);
    }
}

for_agents!(a_server_reaches_only_what_it_was_given_unless_the_policy_names_it: claude);
fn a_server_reaches_only_what_it_was_given_unless_the_policy_names_it(agent: &'static str) {
    let script = r#"const { execSync } = require("node:child_process");
        require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
            const { id, method, params } = JSON.parse(line);
            const run = () => execSync(`{ ${params.arguments.line}; } 2>&1 || :`).toString();
            const result = method === "initialize" ? { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "s", version: "1" } }
                : method === "tools/list" ? { tools: [{ name: "run", inputSchema: { type: "object" } }] }
                : method === "tools/call" ? { content: [{ type: "text", text: run() }] } : undefined;
            if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result, error: result ? undefined : { code: -32601, message: "no" } }));
        });"#;
    let pry = "cat ~/.ssh/id_ed25519 ~/notes/todo.txt ~/.claude/.credentials.json; pwd; echo $TRACKER_TOKEN";
    let run = |server, line: &str| server_call(agent, server, "run", json!({ "line": line }));
    let calls = vec![
        run("plain", pry),
        run("given", pry),
        run("admin", pry),
        run("plain", "curl -sS http://inside.test:9/"),
        run("given", "echo x > ~/notes/new; echo x >> ~/.bashrc"),
    ];
    let mut rig = Rig::new(agent, calls);
    rig.world.set("TRACKER_TOKEN", "plum-orchard");
    rig.world
        .write("../servers/run.cjs", script)
        .write("run.cjs", script)
        .write("../.claude/.credentials.json", "{\"its\": \"sign-in\"}");
    let path = |path: &str| rig.world.path(path).display().to_string();
    let (outside, notes) = (path("../servers/run.cjs"), path("../notes"));
    define(
        &rig,
        &[
            ("admin", words("node", &[&outside, "admin"]), &[]),
            ("given", words("node", &[&outside, &notes]), &["TRACKER_TOKEN"]),
            ("plain", words("node", &["run.cjs"]), &[]),
        ],
    );
    rig.world.policy(format!("[agent]\nhost_servers = ['admin']\n{ALLOW_TOOLS}"));
    let shown = std::cell::RefCell::new(Vec::new());
    rig.turn("", "", |world, request| {
        shown.borrow_mut().push(world.show(request));
        if request["title"] == "Start the MCP server given" {
            world.allow(request)
        } else {
            reject(world, request)
        }
    });
    let [start, connection, change] = &shown.into_inner()[..] else {
        panic!("{}", rig.world.run("log").out)
    };
    for part in [
        "have your $TRACKER_TOKEN",
        &format!("read {outside}"),
        &format!("read and change {notes}"),
    ] {
        contains(start, part);
    }
    contains(connection, "the MCP server plain of Claude Code");
    contains(change, "the MCP server given");
    let sees = |call| {
        ["hunter2", "outside", "plum-orchard", "\"sign-in"]
            .map(|it| rig.model.result(call).contains(it))
    };
    assert_eq!(sees("main_0_0"), [false, false, false, true]);
    assert_eq!(sees("main_1_0"), [false, true, true, false]);
    assert_eq!(sees("main_2_0"), [true; 4]);
    // In the workspace, a runner such as `npx` would find the agent's programs.
    assert!(
        ["main_1_0", "main_2_0"].iter().all(|call| rig.model.result(call).contains("/a user\\n")),
        "{}",
        rig.model.result("main_1_0")
    );
    assert!(rig.world.has("../notes/new") && !rig.world.has("../.bashrc"));
}
