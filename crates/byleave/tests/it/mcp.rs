//! byleave as an MCP server, and as a gateway in front of a real one.

use crate::support::agent::Rig;
use crate::support::isolation::{as_ordinary_user, isolated};
use crate::support::peer::Peer;
use crate::support::{BYLEAVE, Running, World, contains, text, until};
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
        r#"{"id":9,"method":"resources/read","params":{"uri":"a:b","URI":"file:///c"}}"#,
        r#"{"id":9,"method":"resources/read","params":["file:///c"]}"#,
        r#"{"method":"resources/subscribe","params":{"uri":"a:b"}}"#,
        r#"{"id":9,"method":"subscriptions/listen","params":{"notifications":{"resourcesubscriptions":["a:b"]}}}"#,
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

#[test]
fn a_resource_is_judged_by_its_address() {
    let world = World::new();
    world.write("../notes/a", "").write("../other", "").policy(
        "[[rule]]\ndecision = 'allow'\nread = ['~/notes/**']\n\
        [[rule]]\ndecision = 'deny'\nread = ['private/**']",
    );
    let echo = r#"sed -u 's/"method":"[^"]*","params"/"result"/'"#;
    let mut client = Peer::start(&world, &format!("mcp --unattended -- {echo}"));
    let file = |path: &str| format!("file://{}/{path}", world.project.display());
    let in_home = |path: &str| format!("file://{}/{path}", world.home.display());
    let cases = [
        (file("README.md"), None),
        (in_home("notes/a"), None),
        ("demo://a".into(), None),
        (file("%2Eenv"), Some("reads a secret")),
        (in_home("other"), Some("reads outside")),
        (file("private/a"), Some("Denied by policy")),
        (file("README.md#/../.env"), Some("cannot confine")),
        ("src/.env".into(), Some("cannot confine")),
        ("https://inside.test/".into(), Some("cannot confine")),
    ];
    for (uri, refusal) in cases {
        let listen = json!({ "notifications": { "resourceSubscriptions": ["demo://b", uri] } });
        for (method, params) in [
            ("resources/read", json!({ "uri": uri })),
            ("resources/subscribe", json!({ "uri": uri })),
            ("subscriptions/listen", listen),
        ] {
            let answer = client.call(method, params.clone());
            match refusal {
                Some(part) => contains(&answer["error"].to_string(), part),
                None => assert_eq!(answer["result"], params, "{answer}"),
            }
        }
    }
}

fn initialize(client: &mut Peer) -> Value {
    let params = json!({
        "protocolVersion": "2025-11-25",
        "capabilities": { "roots": {} },
        "clientInfo": { "name": "test", "version": "1" },
    });
    let answer = client.call("initialize", params);
    client.notify("notifications/initialized", json!({}));
    answer
}

#[test]
#[ignore = "needs the server, which scripts/test installs"]
fn the_gateway_fronts_a_real_server_over_http() {
    as_ordinary_user(|| {
        let world = Rig::new("claude", Vec::new()).world;
        world.policy(
            "[[rule]]\ndecision = 'ask'\ntool = ['resources/read']\n\
            [[rule]]\ndecision = 'deny'\ntool = ['get-env', 'resources/subscribe']",
        );
        let mut program = world.program("mcp-server-everything");
        let server = Running::start(program.arg("streamableHttp").env("PORT", "3001"), b"");
        until(|| "the server".into(), || std::net::TcpStream::connect("127.0.0.1:3001").ok());
        let mut client = Peer::start(&world, "mcp -- http://127.0.0.1:3001/mcp");
        contains(text(&initialize(&mut client)["result"]["serverInfo"]["name"]), "everything");
        // This question belongs to no request, so it comes on the server's own stream.
        let question = client.next(|message| message["method"] == "roots/list");
        client.send(json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "roots": [] } }));
        client.next(|message| message["params"]["data"].to_string().contains("0 root"));

        let uri = client.call("resources/list", json!({}))["result"]["resources"][0]["uri"].take();
        let echo = json!({ "name": "echo", "arguments": { "message": "grüß\ndich" } });
        for (method, params, part) in [
            ("tools/call", echo, "Echo: grüß\\ndich"),
            ("resources/read", json!({ "uri": uri }), "contents"),
        ] {
            let id = client.ask(method, params);
            world.allow(&world.request());
            contains(&client.reply_to(&id)["result"].to_string(), part);
        }
        for (method, params) in [
            ("tools/call", json!({ "name": "get-env" })),
            ("resources/subscribe", json!({ "uri": uri })),
        ] {
            contains(&client.call(method, params).to_string(), "Denied by policy");
        }
        assert_eq!(client.leave(), Some(0));
        contains(&server.printed().concat(), "session termination request");
    });
}

/// Answers each POST as its method says, and reports the headers of every request.
fn serve_scripted_remote() -> (String, std::sync::mpsc::Receiver<String>) {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", server.server_addr());
    let (sender, heard) = std::sync::mpsc::channel();
    let (as_json, as_events) =
        ("Content-Type: application/json", "Content-Type: text/event-stream");
    std::thread::spawn(move || {
        let mut postponed = Value::Null;
        for mut request in server.incoming_requests() {
            let message: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
            let headers: String = request.headers().iter().map(|it| format!("{it}\n")).collect();
            let _ = sender.send(format!("{} {}\n{headers}", request.url(), message["method"]));
            let result = json!({ "protocolVersion": "2025-06-18" });
            let answer = json!({ "jsonrpc": "2.0", "id": message["id"], "result": result });
            let (status, header, body) = match message["method"].as_str() {
                Some("initialize") => (200, as_json, format!("{answer:#}")),
                Some("postponed") => {
                    postponed = answer;
                    (200, as_events, "id: 5\nretry: 1\ndata:\n\n".into())
                }
                None if headers.contains("last-event-id: 5") => {
                    (200, as_events, format!("data: {postponed}\n\n"))
                }
                None => (405, as_json, String::new()),
                Some("cut") => (200, as_events, "data: {".into()),
                Some("page") => (200, "Content-Type: text/html", "<p>".into()),
                Some("huge") => (200, as_json, " ".repeat(65 << 20)),
                Some("moved") => (307, "Location: /elsewhere", String::new()),
                Some("locked") => (401, as_json, String::new()),
                Some("old") => (400, as_json, r#"{"error":{"code":1,"message":"too old"}}"#.into()),
                Some("expired") => (404, as_json, String::new()),
                Some(_) => (202, as_json, String::new()),
            };
            let mut response = tiny_http::Response::from_data(body).with_status_code(status);
            for header in [header, "Mcp-Session-Id: s1"] {
                response.add_header(header.parse::<tiny_http::Header>().unwrap());
            }
            let _ = request.respond(response);
        }
    });
    (url, heard)
}

#[test]
fn a_remote_server_gets_its_headers_and_each_failure_is_explained() {
    let mut world = World::new();
    world.set("TOKEN", "hunter2");
    let (url, heard) = serve_scripted_remote();
    let mut client =
        Peer::start(&world, &format!("mcp --header 'Authorization: Bearer ${{TOKEN}}' -- {url}"));
    assert!(initialize(&mut client)["result"].is_object());
    assert!(client.call("postponed", json!({}))["result"].is_object());
    for (method, part) in [
        ("cut", "closed the stream before it answered"),
        ("page", "gave no MCP answer"),
        ("huge", "larger than 64 MiB"),
        ("moved", "follows no redirect"),
        ("locked", "401 Unauthorized"),
        ("old", "too old"),
        ("expired", "has expired"),
    ] {
        contains(text(&client.call(method, json!({}))["error"]["message"]), part);
    }
    assert_eq!(client.leave(), Some(125));
    let heard = Vec::from_iter(heard.try_iter());
    assert_eq!(heard.iter().filter(|request| request.contains("postponed")).count(), 1);
    for request in &heard[1..] {
        for part in ["/mcp ", "Bearer hunter2", "session-id: s1", "protocol-version: 2025-06-18"] {
            contains(request, part);
        }
    }
}

#[test]
fn an_unsafe_or_unreachable_remote_server_is_reported() {
    isolated(|| {
        let world = World::new();
        for (arguments, part) in [
            ("-- http://inside.test/mcp", "plain http"),
            ("-- https://me:hunter2@inside.test/mcp", "holds a login"),
            ("--header 'A: ${UNSET}' -- https://inside.test/mcp", "UNSET, which is not set"),
            ("--header 'Mcp-Name: a' -- https://inside.test/mcp", "sets the header"),
            ("--header hunter2 -- https://inside.test/mcp", "`Name: value`"),
            ("--header 'A: b' -- cat", "only for a server's address"),
        ] {
            world.run(&format!("mcp {arguments}")).fails(125, part);
        }
        let mut client = Peer::start(&world, "mcp -- https://inside.test/mcp?key=hunter2");
        let error = client.call("ping", json!({}))["error"].to_string();
        assert!(
            error.contains("reach https://inside.test") && !error.contains("hunter2"),
            "{error}"
        );
    });
}

#[test]
#[ignore = "needs socat and openssl, which scripts/test installs"]
fn a_remote_server_is_reached_through_the_proxy_and_needs_a_trusted_certificate() {
    as_ordinary_user(|| {
        let mut world = World::new();
        world.host(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=far.test \
            -addext subjectAltName=DNS:far.test -addext basicConstraints=CA:FALSE -keyout key -out cert",
        );
        let (url, _heard) = serve_scripted_remote();
        let plain = url.split('/').nth(2).unwrap();
        // Only this proxy can reach far.test, whose name does not resolve.
        world.write(
            "proxy",
            "sed -u '/^\\r$/q' >> asked; printf 'HTTP/1.1 200 OK\\r\\n\\r\\n'; exec socat - TCP:127.0.0.1:443",
        );
        let _relays = [
            ["OPENSSL-LISTEN:443,fork,verify=0,cert=cert,key=key", &format!("TCP:{plain}")],
            ["TCP-LISTEN:3128,fork", "EXEC:sh proxy"],
        ]
        .map(|arguments| Running::start(world.program("socat").args(arguments), b""));
        for port in [443, 3128] {
            until(|| "socat".into(), || std::net::TcpStream::connect(("127.0.0.1", port)).ok());
        }
        world.set("HTTPS_PROXY", "http://127.0.0.1:3128");
        let answer = |world: &World| {
            Peer::start(world, "mcp -- https://far.test/mcp").call("initialize", json!({}))
        };
        contains(&answer(&world)["error"].to_string(), "certificate");
        world.set("SSL_CERT_FILE", world.path("cert"));
        contains(&answer(&world).to_string(), "protocolVersion");
        contains(&world.read("asked"), "CONNECT far.test:443");
    });
}
