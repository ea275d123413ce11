//! byleave as an MCP server, and as a gateway in front of a real one.

use crate::support::agent::Rig;
use crate::support::isolation::isolated;
use crate::support::peer::Peer;
use crate::support::{BYLEAVE, World, contains, text, until};
use rmcp::ServiceExt;
use serde_json::{Value, json};

/// Makes the calls with the official SDK, and returns the tools' names and each result's failure flag and text.
fn with_sdk(
    world: &World,
    arguments: &[&str],
    calls: &[(&'static str, Value)],
) -> (Vec<String>, Vec<(bool, String)>) {
    let mut command = world.program(BYLEAVE);
    command.args(arguments);
    let session = async {
        let client = ()
            .serve(
                rmcp::transport::TokioChildProcess::new(tokio::process::Command::from(command))
                    .unwrap(),
            )
            .await
            .unwrap();
        let mut results = Vec::new();
        for (tool, input) in calls {
            let result = json!(
                client
                    .call_tool(
                        rmcp::model::CallToolRequestParams::new(*tool)
                            .with_arguments(input.as_object().unwrap().clone())
                    )
                    .await
                    .unwrap()
            );
            results
                .push((result["isError"] == true, text(&result["content"][0]["text"]).to_owned()));
        }
        (
            client
                .list_all_tools()
                .await
                .unwrap()
                .into_iter()
                .map(|tool| tool.name.into())
                .collect(),
            results,
        )
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(session)
}

#[test]
fn the_servers_tools_go_through_the_gate_and_the_sandbox() {
    let world = World::new();
    let edit =
        |old: &str| ("edit_file", json!({ "path": "a/b.txt", "old_text": old, "new_text": "2" }));
    let calls = [
        ("write_file", json!({ "path": "a/b.txt", "content": "one two two" })),
        edit("one"),
        edit("two"),
        ("read_file", json!({ "path": "a/b.txt" })),
        ("run_command", json!({ "command": "cat .en?; echo $BYLEAVE_SANDBOX >&2; exit 3" })),
        ("read_file", json!({ "path": ".env" })),
        ("run_command", json!({ "command": "true", "host": true })),
    ];
    let (tools, results) = with_sdk(&world, &["mcp", "--unattended"], &calls);
    assert_eq!(tools, ["run_command", "read_file", "write_file", "edit_file"]);
    let expected = [
        (false, "Wrote"),
        (false, "Wrote"),
        (true, "occurs 2 times"),
        (false, "2 two two"),
        (true, "hides this secret"),
        (true, "reads a secret"),
        (true, "on the host"),
    ];
    for ((failed, said), (fails, part)) in results.iter().zip(expected) {
        assert!(*failed == fails && said.contains(part), "{said}");
    }
    // byleave's note on the hidden file can come before or after the command's last line.
    let failed_command = results.iter().find(|(_, said)| said.ends_with("\n[exit status: 3]"));
    assert!(failed_command.unwrap().1.lines().any(|line| line == "1"));
    world.run("undo --yes").ok();
    assert_eq!(world.read("a/b.txt"), "one two two");
}

#[test]
fn a_waiting_call_reports_progress_and_ends_when_cancelled() {
    let world = World::new();
    let mut client = Peer::start(&world, "mcp --mode ask");
    let call = |command: &str| {
        json!({
            "name": "run_command",
            "arguments": { "command": command },
            "_meta": { "progressToken": 7 },
        })
    };
    let (id, request) = (client.ask("tools/call", call("touch no")), world.request());
    contains(
        text(&client.next(|message| message["params"]["progressToken"] == 7)["params"]["message"]),
        text(&request["id"]),
    );
    client.notify("notifications/cancelled", json!({ "requestId": id }));
    world.requests(0);

    let id = client.ask("tools/call", call("touch started; sleep 600"));
    world.allow(&world.request());
    world.appears("started");
    client.notify("notifications/cancelled", json!({ "requestId": id }));
    until(
        || "the job to end".into(),
        || (world.list("jobs")[0]["state"] != "running").then_some(()),
    );
    client.send("{oops");
    assert_eq!(client.reply_to(&Value::Null)["error"]["code"], -32700);
    assert_eq!(client.call("ping", json!({}))["result"], json!({}));
    assert!(!world.has("no"));
}

#[test]
#[ignore = "needs the server, which scripts/test installs"]
fn the_gateway_fronts_a_real_server_and_trusts_no_hint() {
    isolated(|| {
        let world = Rig::new("claude", Vec::new()).world;
        world.policy(
            "[[rule]]\ndecision = 'allow'\ntool = ['list_*']\n[[rule]]\n\
            decision = 'deny'\ntool = ['write_file']\nmessage = 'Read only.'",
        );
        let calls = [
            ("list_directory", json!({ "path": world.project })),
            ("write_file", json!({ "path": world.path("new"), "content": "" })),
            ("read_text_file", json!({ "path": world.path("README.md") })),
        ];
        let (tools, results) = std::thread::scope(|scope| {
            scope.spawn(|| {
                world.allow(
                    &Some(world.request())
                        .filter(|request| request["summary"] == "read_text_file")
                        .unwrap(),
                )
            });
            with_sdk(&world, &["mcp", "--", "mcp-server-filesystem", "."], &calls)
        });
        assert!(tools.contains(&"write_file".into()) && !world.has("new"));
        for (part, (_, said)) in ["README.md", "Read only.", "hello"].iter().zip(&results) {
            contains(said, part);
        }
    });
}

#[test]
fn a_client_that_sends_no_initialize_can_use_the_server() {
    let world = World::new();
    let mut client = Peer::start(&world, "mcp");
    let found = client.call("server/discover", json!({}));
    assert_eq!(found["result"]["supportedVersions"][0], "2026-07-28");
    let read = client
        .call("tools/call", json!({ "name": "read_file", "arguments": { "path": "README.md" } }));
    assert_eq!(read["result"]["content"][0]["text"], "hello\n");
}

#[test]
fn the_gateways_refusal_is_a_result_that_names_its_type() {
    let world = World::new();
    world.policy("[[rule]]\ndecision = 'deny'\ntool = ['*']");
    let mut client = Peer::start(&world, "mcp -- sh -c 'cat > heard'");
    let result = &client.call("tools/call", json!({ "name": "a", "arguments": {} }))["result"];
    assert_eq!((text(&result["resultType"]), &result["isError"]), ("complete", &json!(true)));
    contains(text(&result["content"][0]["text"]), "Denied by policy");
}

#[test]
fn nothing_slips_past_the_gateway_and_a_death_is_reported() {
    let world = World::new();
    let mut client = Peer::start(&world, "mcp -- sh -c 'head -n 1 > heard; exit 4'");
    let sly = [
        r#"[{"id":9,"method":"tools/call"}]"#,
        r#"{"id":9,"method":"ping","METHOD":"tools/call"}"#,
        r#"{"id":9,"method":"tools/call","params":{"name":"a","name":"b"}}"#,
        r#"{"method":"tools/call","params":{"name":"a"}}"#,
    ];
    for line in sly {
        client.send(line);
        client.next(|message| message["error"].is_object());
    }
    contains(
        text(&client.call("tools/list", json!({}))["error"]["message"]),
        "the server has ended (exit status: 4)",
    );
    contains(&world.read("heard"), "tools/list");
}
