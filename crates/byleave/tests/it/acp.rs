//! The ACP proxy, between a stand-in editor and the real agents.

use crate::support::agent::{Rig, create, shell};
use crate::support::peer::Peer;
use crate::support::{BYLEAVE, World, contains, text, until};
use serde_json::{Value, json};

fn command(agent: &str) -> &'static str {
    match agent {
        "claude" => "claude-agent-acp",
        "codex" => "codex-acp",
        "opencode" => "opencode acp",
        _ => "gemini --acp",
    }
}

struct Editor {
    peer: Peer,
    session: Value,
    /// The reply that opened the session.
    opened: Value,
}

fn is_question(message: &Value) -> bool {
    message["method"] == "session/request_permission"
}

impl Editor {
    fn open(world: &World, arguments: &str, method: &str, mut params: Value) -> Self {
        let mut peer = Peer::start(world, arguments);
        let offered =
            json!({ "fs": { "readTextFile": true, "writeTextFile": true }, "terminal": true });
        assert_eq!(
            peer.call("initialize", json!({ "protocolVersion": 2, "clientCapabilities": offered }))
                ["result"]["protocolVersion"],
            1
        );
        (params["cwd"], params["mcpServers"]) = (json!(world.project), json!([]));
        let reply = peer.call(method, params.clone());
        assert!(reply["error"].is_null(), "{reply}");
        Self {
            peer,
            session: params.get("sessionId").unwrap_or(&reply["result"]["sessionId"]).clone(),
            opened: reply["result"].clone(),
        }
    }

    fn new(rig: &Rig, flags: &str) -> Self {
        Self::open(
            &rig.world,
            &format!("acp {flags} -- {}", command(rig.agent)),
            "session/new",
            json!({}),
        )
    }

    fn prompt(&mut self, script: &str) -> Value {
        self.peer.ask("session/prompt", json!({ "sessionId": self.session, "prompt": [{ "type": "text", "text": format!("SCRIPT:{script}") }] }))
    }

    fn choose(&mut self, question: &Value, option: &str) {
        self.peer.send(json!({ "jsonrpc": "2.0", "id": question["id"], "result": { "outcome": { "outcome": "selected", "optionId": option } } }));
    }

    /// Gives each question the same answer, and returns their tool calls and the turn's result.
    #[track_caller]
    fn turn(&mut self, script: &str, option: &str) -> (Vec<Value>, Value) {
        let (id, mut calls) = (self.prompt(script), Vec::new());
        loop {
            match self.peer.next(|message| {
                is_question(message) || (message["id"] == id && message["method"].is_null())
            }) {
                question if is_question(&question) => {
                    self.choose(&question, option);
                    calls.push(question["params"]["toolCall"].clone());
                }
                reply => return (calls, reply["result"]["stopReason"].clone()),
            }
        }
    }

    fn set_mode(&mut self, mode: &str) -> Value {
        self.peer.call("session/set_mode", json!({ "sessionId": self.session, "modeId": mode }))
    }

    fn told_mode(&mut self) -> Value {
        self.peer.next(|message| message["params"]["update"]["sessionUpdate"] == "current_mode_update")["params"]["update"]["currentModeId"].clone()
    }
}

const LINES: [&str; 4] = ["ls", "cat README.md", "cat .env", "echo hi > shell.txt"];

fn five_actions(agent: &'static str) -> Rig {
    Rig::new(
        agent,
        LINES
            .iter()
            .map(|line| shell(agent, line))
            .chain([create(agent, "new.txt", "one")])
            .collect(),
    )
}

crate::agent_tests! {
    fn each_action_asks_once_and_runs(agent: claude | codex | opencode | gemini) {
        let rig = five_actions(agent);
        let mut editor = Editor::new(&rig, "--mode ask-always");
        let (calls, stop) = editor.turn("main", "allow_once");
        let place = if agent == "gemini" { "on the host, with your rights" } else { "in the sandbox" };
        let titles: Vec<String> = LINES.iter().map(|line| format!("Run {place}: {line}")).chain([format!("Create file: {}", rig.world.path("new.txt").display())]).collect();
        assert_eq!((calls.iter().map(|call| text(&call["title"]).to_owned()).collect::<Vec<_>>(), stop), (titles, json!("end_turn")));
        contains(&calls[4]["content"].to_string(), "one");
        contains(&rig.model.result("main_2_0"), "hunter2");
        assert_eq!((rig.world.read("shell.txt"), rig.world.read("new.txt")), ("hi\n".into(), "one\n".into()));
        let wrapped: Vec<String> = editor.peer.heard.iter().map(Value::to_string).filter(|message| message.contains("claim --home")).collect();
        assert_eq!(wrapped, Vec::<String>::new());
    }

    fn a_rejection_leaves_no_trace_and_the_turn_goes_on(agent: claude | codex | opencode | gemini) {
        let rig = five_actions(agent);
        let (calls, stop) = Editor::new(&rig, "--mode ask-always").turn("main", "reject");
        assert_eq!((calls.len(), stop), (5, json!("end_turn")));
        assert!(!rig.world.has("shell.txt") && !rig.world.has("new.txt") && !rig.model.heard().contains("hunter2"));
    }

    fn a_cancel_or_a_stop_ends_the_turn_and_leaves_no_trace(agent: claude | codex | opencode | gemini) {
        let scripts = [("line", vec![shell(agent, "echo hi > shell.txt")]), ("edit", vec![create(agent, "new.txt", "one")]), ("stop", vec![shell(agent, "touch a"), shell(agent, "touch b")])];
        let rig = Rig::with_scripts(agent, scripts.into());
        let mut editor = Editor::new(&rig, "--mode ask-always");
        for script in ["line", "edit"] {
            let (id, question) = (editor.prompt(script), editor.peer.next(is_question));
            editor.peer.notify("session/cancel", json!({ "sessionId": editor.session }));
            editor.choose(&question, "allow_once");
            editor.peer.reply_to(&id);
            rig.world.requests(0);
        }
        assert_eq!(editor.turn("stop", "reject_and_stop").0.len(), 1);
        assert_eq!(["shell.txt", "new.txt", "a", "b"].map(|path| rig.world.has(path)), [false; 4]);
    }

    fn the_mode_survives_a_load_and_commands_are_confined(agent: claude | codex | opencode) {
        let scripts = [("main", vec![shell(agent, "./pry.sh"), create(agent, ".claude/a.md", "x")]), ("again", vec![shell(agent, "ls")])];
        let rig = Rig::with_scripts(agent, scripts.into());
        rig.world.write("pry.sh", "#!/bin/sh\ncat .env; touch ~/escaped ran");
        let mut editor = Editor::new(&rig, "");
        assert_eq!(editor.turn("main", "allow_once").0.len(), 1);
        assert!(rig.world.has("ran") && rig.world.has(".claude/a.md") && !rig.world.has("../escaped") && !rig.model.heard().contains("hunter2"));
        editor.set_mode("ask-always");
        let session = editor.session.clone();
        assert_eq!(editor.peer.leave(), Some(0));
        let mut editor = Editor::open(&rig.world, &format!("acp --mode sandbox -- {}", command(agent)), "session/load", json!({ "sessionId": session }));
        assert_eq!(editor.opened["modes"]["currentModeId"], "ask-always");
        assert_eq!(editor.turn("again", "reject").0.len(), 1);
    }

    fn the_official_sdk_is_a_client(agent: opencode) {
        use agent_client_protocol::v1::{ConnectionTo, schema as acp};
        let rig = Rig::new(agent, vec![shell(agent, "touch made")]);
        let words = ["env".to_owned(), "-i".into(), format!("--chdir={}", rig.world.project.display())].into_iter().chain(rig.world.env.iter().map(|(name, value)| format!("{name}={value}")));
        let line = format!("{} {BYLEAVE} acp --mode ask-always -- opencode acp", byleave_core::text::quote_all(words));
        let client = agent_client_protocol::Client
            .v1()
            .on_receive_notification(async |_: acp::SessionNotification, _| Ok(()), agent_client_protocol::on_receive_notification!())
            .on_receive_request(
                async |request: acp::RequestPermissionRequest, responder, _| {
                    responder.respond(acp::RequestPermissionResponse::new(acp::RequestPermissionOutcome::Selected(acp::SelectedPermissionOutcome::new(request.options[0].option_id.clone()))))
                },
                agent_client_protocol::on_receive_request!(),
            )
            .connect_with(line.parse::<agent_client_protocol::AcpAgent>().unwrap(), async |connection: ConnectionTo<agent_client_protocol::Agent>| {
                connection.send_request(acp::InitializeRequest::new(agent_client_protocol::schema::ProtocolVersion::V1)).block_task().await?;
                let session = connection.send_request(acp::NewSessionRequest::new(rig.world.project.clone())).block_task().await?;
                assert_eq!((session.modes.unwrap().available_modes[0].name.as_str(), session.config_options.unwrap()[0].name.as_str()), ("Ask every time", "Mode"));
                connection.send_request(acp::PromptRequest::new(session.session_id, vec![acp::ContentBlock::Text(acp::TextContent::new("SCRIPT:main"))])).block_task().await.map(drop)
            });
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(client).unwrap();
        assert!(rig.world.has("made"));
    }
}

/// An unknown agent. It opens sessions, says whatever is in a prompt's `say`, and writes down all that it hears.
const PUPPET: &str = r#"#!/bin/bash
while read -r line; do
    echo "$line" >> heard
    id=${line#*\"id\":}; id=${id%%,*}
    case $line in
        *'"initialize"'*) echo '{"jsonrpc":"2.0","id":'$id',"result":{"protocolVersion":1,"novel":9007199254740993}}';;
        *'"session/new"'*) echo '{"jsonrpc":"2.0","id":'$id',"result":{"sessionId":"s'$$'","configOptions":[{"id":"mode"},{"id":"model"}]}}';;
        *'"say":'*) say=${line#*\"say\":}; echo "${say%??}";;
        *'"die"'*) exit 3;;
    esac
done
"#;

fn puppet(world: &World, flags: &str) -> Editor {
    Editor::open(
        world.write("puppet", PUPPET),
        &format!("acp {flags} -- ./puppet"),
        "session/new",
        json!({ "additionalDirectories": [world.path("../notes")] }),
    )
}

fn say(editor: &mut Editor, method: &str, mut params: Value) {
    params["sessionId"] = editor.session.clone();
    editor.peer.notify(
        "_say",
        json!({ "say": { "jsonrpc": "2.0", "id": 0, "method": method, "params": params } }),
    );
}

fn hears(world: &World, part: &str) {
    until(
        || format!("{part} in {}", world.read("heard")),
        || world.read("heard").contains(part).then_some(()),
    );
}

#[test]
fn every_route_leads_into_and_out_of_a_mode() {
    let mut world = World::new();
    assert_eq!(puppet(&world, "--mode ask-always").opened["modes"]["currentModeId"], "ask-always");
    world.set("INITIAL_AGENT_MODE", "ask-always");
    let mut editor = puppet(&world, "");
    let options = &editor.opened["configOptions"];
    assert_eq!(
        (
            &options[0]["currentValue"],
            options[0]["options"].as_array().unwrap().len(),
            &options[1]["id"]
        ),
        (&json!("ask-always"), 4, &json!("model"))
    );
    let name = text(&editor.session).to_owned();
    let stored = || {
        world.list("sessions").into_iter().find(|session| session["name"] == name).unwrap()["mode"]
            .clone()
    };
    for mode in ["sandbox", "ask-always"] {
        editor.set_mode(mode);
        assert_eq!(stored(), mode);
    }
    for mode in ["ask", "ask-always"] {
        let reply = editor.peer.call(
            "session/set_config_option",
            json!({ "sessionId": editor.session, "configId": "mode", "value": mode }),
        );
        assert_eq!(
            (&reply["result"]["configOptions"][0]["currentValue"], stored()),
            (&json!(mode), json!(mode))
        );
    }
    for mode in ["read-only", "ask-always"] {
        world.run(&format!("mode {name} {mode}")).ok();
        assert_eq!(editor.told_mode(), mode);
    }
    assert_eq!(
        ["yolo", "full-access"].map(|mode| editor.set_mode(mode)["error"]["code"].clone()),
        [json!(-32602), json!(-32602)]
    );
    assert_eq!(puppet(&world, "--yes").set_mode("full-access")["result"], json!({}));
    world.set("INITIAL_AGENT_MODE", "yolo");
    world.run("acp -- ./puppet").fails(125, "INITIAL_AGENT_MODE");
}

#[test]
fn an_unknown_agents_questions_files_and_terminals_are_gated() {
    let world = World::new();
    let mut editor = puppet(&world, "");
    let options = json!([{ "optionId": "forever", "kind": "allow_always" }, { "optionId": "yes", "kind": "allow_once" }]);
    say(
        &mut editor,
        "session/request_permission",
        json!({ "toolCall": { "toolCallId": "c", "kind": "execute", "rawInput": { "command": "ls" } }, "options": options }),
    );
    let question = editor.peer.next(is_question);
    contains(text(&question["params"]["toolCall"]["title"]), "on the host");
    editor.choose(&question, "allow_always");
    hears(&world, r#""optionId":"yes""#);
    assert_eq!(world.list("rules list")[0]["patterns"], json!(["ls"]));

    say(
        &mut editor,
        "fs/write_text_file",
        json!({ "path": world.path("../notes/a"), "content": "in an added root" }),
    );
    editor.peer.next(|message| message["method"] == "fs/write_text_file");
    for (method, params) in [
        ("fs/read_text_file", json!({ "path": world.path(".env") })),
        (
            "terminal/create",
            json!({ "command": "ls", "env": [{ "name": "LD_PRELOAD", "value": "x" }] }),
        ),
    ] {
        say(&mut editor, method, params);
        let question = editor.peer.next(is_question);
        world.reject(&world.request(), &format!("--message no-{method}"));
        assert_eq!(
            editor.peer.next(|message| message["method"] == "$/cancel_request")["params"]["requestId"],
            question["id"]
        );
        hears(&world, &format!("no-{method}"));
        assert!(editor.peer.heard.iter().all(|message| message["method"] != method));
    }
}

#[test]
fn the_unknown_passes_the_malformed_is_answered_and_a_death_is_reported() {
    let world = World::new();
    let mut editor = puppet(&world, "");
    assert_eq!(editor.peer.heard[0]["result"]["novel"], 9_007_199_254_740_993_u64);
    for (line, code) in [("{oops", -32700), ("[]", -32600), ("7", -32600)] {
        editor.peer.send(line);
        assert_eq!(editor.peer.reply_to(&Value::Null)["error"]["code"], code);
    }
    let novel = r#"{"method":"_novel", "x":1.10, "jsonrpc":"2.0"}"#;
    editor.peer.send(novel);
    hears(&world, novel);
    say(&mut editor, "terminal/create", json!({ "command": "ls" }));
    world.request();
    contains(
        text(&editor.peer.call("die", json!({}))["error"]["message"]),
        "the agent has ended (exit status: 3)",
    );
    world.requests(0);
}
