//! The ACP proxy, between a stand-in editor and the real agents.

use crate::for_agents;
use crate::support::agent::{Rig, create, shell, tool};
use crate::support::peer::Peer;
use crate::support::{BYLEAVE, World, contains, text, until};
use serde_json::{Value, json};

pub struct Editor {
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

    /// One that offers nothing of its own, and talks to any program.
    pub fn of(world: &World, command: &str) -> Self {
        let mut peer = Peer::of(world, command);
        peer.call("initialize", json!({ "protocolVersion": 1, "clientCapabilities": {} }));
        let reply = peer.call("session/new", json!({ "cwd": world.project, "mcpServers": [] }));
        assert!(reply["error"].is_null(), "{reply}");
        Self {
            peer,
            session: reply["result"]["sessionId"].clone(),
            opened: reply["result"].clone(),
        }
    }

    /// Allows each question that has arrived, and returns them.
    pub fn allow_all(&mut self) -> Vec<Value> {
        let questions: Vec<Value> = self.peer.arrived().into_iter().filter(is_question).collect();
        for question in &questions {
            let mut options = question["params"]["options"].as_array().unwrap().iter();
            let once = options.find(|option| option["kind"] == "allow_once").unwrap();
            self.choose(question, text(&once["optionId"]));
        }
        questions
    }

    /// Waits for the reply to a prompt, which may have arrived already.
    pub fn finish(&mut self, id: &Value) {
        if !self.heard().iter().any(|message| message["id"] == *id && message["method"].is_null()) {
            self.peer.reply_to(id);
        }
    }

    pub fn leave(self) {
        self.peer.leave();
    }

    pub fn heard(&self) -> &[Value] {
        &self.peer.heard
    }

    fn new(rig: &Rig, flags: &str) -> Self {
        Self::open(
            &rig.world,
            &format!("acp {flags} -- {}", rig.recipe.editor),
            "session/new",
            json!({}),
        )
    }

    fn say(&mut self, text: &str) -> Value {
        self.peer.ask(
            "session/prompt",
            json!({ "sessionId": self.session, "prompt": [{ "type": "text", "text": text }] }),
        )
    }

    pub fn prompt(&mut self, script: &str) -> Value {
        self.say(&format!("SCRIPT:{script}"))
    }

    fn choose(&mut self, question: &Value, option: &str) {
        self.peer.send(json!({
            "jsonrpc": "2.0",
            "id": question["id"],
            "result": { "outcome": { "outcome": "selected", "optionId": option } },
        }));
    }

    /// Gives each question the same answer, and returns their tool calls and the turn's result.
    #[track_caller]
    fn turn(&mut self, script: &str, option: &str) -> (Vec<Value>, Value) {
        let id = self.prompt(script);
        self.attend(&id, option)
    }

    #[track_caller]
    fn attend(&mut self, id: &Value, option: &str) -> (Vec<Value>, Value) {
        let mut calls = Vec::new();
        loop {
            match self.peer.next(|message| {
                is_question(message) || (message["id"] == *id && message["method"].is_null())
            }) {
                question if is_question(&question) => {
                    self.choose(&question, option);
                    calls.push(question["params"]["toolCall"].clone());
                }
                reply => return (calls, reply["result"]["stopReason"].clone()),
            }
        }
    }

    pub fn set_mode(&mut self, mode: &str) -> Value {
        self.peer.call("session/set_mode", json!({ "sessionId": self.session, "modeId": mode }))
    }

    fn told_mode(&mut self) -> Value {
        let tells_mode =
            |message: &Value| message["params"]["update"]["sessionUpdate"] == "current_mode_update";
        self.peer.next(tells_mode)["params"]["update"]["currentModeId"].clone()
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

for_agents!(each_action_asks_once_and_runs: claude, codex, opencode, opencode2, gemini);
fn each_action_asks_once_and_runs(agent: &'static str) {
    let rig = five_actions(agent);
    let mut editor = Editor::new(&rig, "--mode ask-always");
    let (calls, stop) = editor.turn("main", "allow_once");
    let place = if agent == "gemini" { "on the host, with your rights" } else { "in the sandbox" };
    let titles: Vec<String> = LINES
        .iter()
        .map(|line| format!("Run {place}: {line}"))
        .chain([format!("Create file: {}", rig.world.path("new.txt").display())])
        .collect();
    assert_eq!(
        (calls.iter().map(|call| text(&call["title"]).to_owned()).collect::<Vec<_>>(), stop),
        (titles, json!("end_turn"))
    );
    contains(&calls[4]["content"].to_string(), "one");
    contains(&rig.model.result("main_2_0"), "hunter2");
    assert_eq!(
        (rig.world.read("shell.txt"), rig.world.read("new.txt")),
        ("hi\n".into(), "one\n".into())
    );
    let wrapped: Vec<String> = editor
        .peer
        .heard
        .iter()
        .map(Value::to_string)
        .filter(|message| message.contains("claim --home"))
        .collect();
    assert_eq!(wrapped, Vec::<String>::new());
}

for_agents!(a_rejection_leaves_no_trace_and_the_turn_goes_on: claude, codex, opencode, opencode2, gemini);
fn a_rejection_leaves_no_trace_and_the_turn_goes_on(agent: &'static str) {
    let rig = five_actions(agent);
    let (calls, stop) = Editor::new(&rig, "--mode ask-always").turn("main", "reject");
    assert_eq!((calls.len(), stop), (5, json!("end_turn")));
    assert!(
        !rig.world.has("shell.txt")
            && !rig.world.has("new.txt")
            && !rig.model.heard().contains("hunter2")
    );
}

for_agents!(a_cancel_or_a_stop_ends_the_turn_and_leaves_no_trace: claude, codex, opencode, opencode2, gemini);
fn a_cancel_or_a_stop_ends_the_turn_and_leaves_no_trace(agent: &'static str) {
    let names = ["list", "read", "secret", "line", "edit"];
    let actions =
        LINES.iter().map(|line| shell(agent, line)).chain([create(agent, "new.txt", "one")]);
    let stop = ("stop", vec![shell(agent, "touch a"), shell(agent, "touch b")]);
    let rig = Rig::with_scripts(
        agent,
        names.into_iter().zip(actions.map(|action| vec![action])).chain([stop]).collect(),
    );
    let mut editor = Editor::new(&rig, "--mode ask-always");
    for script in names {
        let (id, question) = (editor.prompt(script), editor.peer.next(is_question));
        editor.peer.notify("session/cancel", json!({ "sessionId": editor.session }));
        editor.choose(&question, "allow_once");
        editor.peer.reply_to(&id);
        rig.world.requests(0);
    }
    assert_eq!(editor.turn("stop", "reject_and_stop").0.len(), 1);
    assert_eq!(["shell.txt", "new.txt", "a", "b"].map(|path| rig.world.has(path)), [false; 4]);
    assert!(
        !rig.model.heard().contains("hunter2")
            && rig.world.list("log").iter().all(|entry| entry["event"] != "claim")
    );
}

for_agents!(the_mode_survives_a_load_and_commands_are_confined: claude, codex, opencode);
fn the_mode_survives_a_load_and_commands_are_confined(agent: &'static str) {
    let scripts = [
        ("main", vec![shell(agent, "./pry.sh"), create(agent, ".claude/a.md", "x")]),
        ("again", vec![shell(agent, "ls")]),
    ];
    let rig = Rig::with_scripts(agent, scripts.into());
    rig.world.write("pry.sh", "#!/bin/sh\ncat .env; touch ~/escaped ran");
    let mut editor = Editor::new(&rig, "");
    assert_eq!(editor.turn("main", "allow_once").0.len(), 1);
    assert!(
        rig.world.has("ran")
            && rig.world.has(".claude/a.md")
            && !rig.world.has("../escaped")
            && !rig.model.heard().contains("hunter2")
    );
    editor.set_mode("ask-always");
    let session = editor.session.clone();
    assert_eq!(editor.peer.leave(), Some(0));
    let mut editor = Editor::open(
        &rig.world,
        &format!("acp --mode sandbox -- {}", rig.recipe.editor),
        "session/load",
        json!({ "sessionId": session }),
    );
    assert_eq!(editor.opened["modes"]["currentModeId"], "ask-always");
    assert_eq!(editor.turn("again", "reject").0.len(), 1);
    assert!(editor.peer.heard.iter().all(|message| !message.to_string().contains("claim --home")));
}

for_agents!(a_conversation_that_the_agent_starts_anew_stays_in_its_session: claude, codex);
fn a_conversation_that_the_agent_starts_anew_stays_in_its_session(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "touch made")]);
    let mut editor = Editor::new(&rig, "");
    editor.set_mode("ask-always");
    let id = if agent == "claude" {
        let cleared = editor.say("/clear");
        editor.peer.reply_to(&cleared);
        editor.prompt("main")
    } else {
        editor.say("/review SCRIPT:main")
    };
    assert_eq!((editor.attend(&id, "reject").0.len(), rig.world.has("made")), (1, false));
}

for_agents!(typing_that_nobody_answers_is_not_covered_by_the_commands_approval: codex);
fn typing_that_nobody_answers_is_not_covered_by_the_commands_approval(agent: &'static str) {
    let typed = tool(
        "write_stdin",
        json!({ "session_id": "PROCESS", "chars": "touch typed\n", "yield_time_ms": 1500 }),
    );
    let rig = Rig::new(
        agent,
        vec![
            tool(
                "exec_command",
                json!({ "cmd": "bash --norc", "tty": true, "yield_time_ms": 500 }),
            ),
            typed,
        ],
    );
    rig.world.policy("[[rule]]\ndecision = 'ask'\ncommand = ['touch *']");
    let mut editor = Editor::new(&rig, "--wait 1");
    let id = editor.prompt("main");
    editor.peer.reply_to(&id);
    contains(&rig.world.run("log").ok(), "touch typed");
    assert!(!rig.world.has("typed"));
}

for_agents!(geminis_calls_are_judged_by_what_they_do: gemini);
fn geminis_calls_are_judged_by_what_they_do(agent: &'static str) {
    let inside = tool(
        "run_shell_command",
        json!({ "command": "touch here", "dir_path": "sub", "description": "x] y" }),
    );
    let calls = vec![
        tool("glob", json!({ "pattern": "*.md" })),
        tool("list_directory", json!({ "dir_path": "." })),
        tool("read_file", json!({ "file_path": "README.md" })),
        create(agent, "denied.txt", "x"),
        inside,
    ];
    let rig = Rig::new(agent, calls);
    rig.world.write("sub/a", "").write(
        "../.gemini/policies/mine.toml",
        "[[rule]]\ntoolName = 'write_file'\ndecision = 'deny'\npriority = 5\n",
    );
    let (calls, _) = Editor::new(&rig, "").turn("main", "allow_once");
    assert_eq!(
        (calls.len(), rig.world.has("sub/here"), rig.world.has("denied.txt")),
        (1, true, false)
    );
    contains(
        &calls[0]["content"].to_string(),
        &format!("Directory: {}", rig.world.path("sub").display()),
    );
    contains(&rig.model.result("main_2_0"), "hello");
}

for_agents!(undo_takes_back_whole_commands_and_spares_what_the_user_saves: claude, codex, opencode, gemini);
fn undo_takes_back_whole_commands_and_spares_what_the_user_saves(agent: &'static str) {
    let lines = ["cat old.txt >> README.md && rm old.txt", "mv sub moved", "ls"];
    let rig = Rig::new(agent, lines.iter().map(|line| shell(agent, line)).collect());
    rig.world.write("old.txt", "old\n").write("sub/a", "a");
    let mut editor = Editor::new(&rig, "--mode ask-always");
    let id = editor.prompt("main");
    for _ in 0..2 {
        let question = editor.peer.next(is_question);
        editor.choose(&question, "allow_once");
    }
    let question = editor.peer.next(is_question);
    rig.world.write("mine.txt", "mine");
    editor.choose(&question, "reject");
    editor.peer.reply_to(&id);
    assert_eq!(
        (rig.world.read("README.md"), rig.world.has("moved/a")),
        ("hello\nold\n".into(), true)
    );
    rig.world.run("undo --yes").ok();
    assert_eq!(
        ["README.md", "old.txt", "sub/a", "mine.txt"].map(|file| rig.world.read(file)),
        ["hello\n", "old\n", "a", "mine"]
    );
    assert!(!rig.world.has("moved/a"));
}

for_agents!(lasting_hooks_yield_to_the_editors: claude, codex, opencode, opencode2, gemini);
fn lasting_hooks_yield_to_the_editors(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "echo 'it'\\''s' > made")]);
    rig.world.run(&format!("install {}", rig.recipe.agent)).ok();
    assert_eq!(Editor::new(&rig, "--mode ask-always").turn("main", "allow_once").0.len(), 1);
    assert_eq!(
        (
            rig.world.read("made"),
            rig.world.list("log").iter().filter(|entry| entry["event"] == "answer").count()
        ),
        ("it's\n".into(), 1)
    );
}

for_agents!(a_session_whose_own_rules_would_be_lost_is_refused: gemini);
fn a_session_whose_own_rules_would_be_lost_is_refused(agent: &'static str) {
    let rig = Rig::new(agent, Vec::new());
    rig.world.write(
        "../other/.gemini/policies/mine.toml",
        "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'touch'\n\
        decision = 'deny'\npriority = 5\n",
    );
    let reply = Editor::new(&rig, "")
        .peer
        .call("session/new", json!({ "cwd": rig.world.path("../other"), "mcpServers": [] }));
    contains(text(&reply["error"]["message"]), "was not in force where byleave started");
}

for_agents!(the_official_sdk_is_a_client: opencode);
fn the_official_sdk_is_a_client(agent: &'static str) {
    use agent_client_protocol::v1::{ConnectionTo, schema as acp};
    let rig = Rig::new(agent, vec![shell(agent, "touch made")]);
    let words = ["env".to_owned(), "-i".into(), format!("--chdir={}", rig.world.project.display())]
        .into_iter()
        .chain(rig.world.env.iter().map(|(name, value)| format!("{name}={value}")));
    let line = format!(
        "{} {BYLEAVE} acp --mode ask-always -- opencode acp",
        byleave_core::text::quote_all(words)
    );
    let client = agent_client_protocol::Client
        .v1()
        .on_receive_notification(
            async |_: acp::SessionNotification, _| Ok(()),
            agent_client_protocol::on_receive_notification!(),
        )
        .on_receive_request(
            async |request: acp::RequestPermissionRequest, responder, _| {
                responder.respond(acp::RequestPermissionResponse::new(
                    acp::RequestPermissionOutcome::Selected(acp::SelectedPermissionOutcome::new(
                        request.options[0].option_id.clone(),
                    )),
                ))
            },
            agent_client_protocol::on_receive_request!(),
        )
        .connect_with(
            line.parse::<agent_client_protocol::AcpAgent>().unwrap(),
            async |connection: ConnectionTo<agent_client_protocol::Agent>| {
                connection
                    .send_request(acp::InitializeRequest::new(
                        agent_client_protocol::schema::ProtocolVersion::V1,
                    ))
                    .block_task()
                    .await?;
                let session = connection
                    .send_request(acp::NewSessionRequest::new(rig.world.project.clone()))
                    .block_task()
                    .await?;
                assert_eq!(
                    (
                        session.modes.unwrap().available_modes[0].name.as_str(),
                        session.config_options.unwrap()[0].name.as_str()
                    ),
                    ("Ask every time", "Mode")
                );
                connection
                    .send_request(acp::PromptRequest::new(
                        session.session_id,
                        vec![acp::ContentBlock::Text(acp::TextContent::new("SCRIPT:main"))],
                    ))
                    .block_task()
                    .await
                    .map(drop)
            },
        );
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(client)
        .unwrap();
    assert!(rig.world.has("made"));
}

/// An unknown agent. It opens sessions, says whatever is in a prompt's `say`, and writes down all that it hears.
const PUPPET: &str = r#"#!/bin/bash
while read -r line; do
    echo "$line" >> heard
    id=${line#*\"id\":}; id=${id%%,*}
    case $line in
        *'"initialize"'*)
            echo '{"jsonrpc":"2.0","id":'$id',"result":{"protocolVersion":1,"novel":9007199254740993}}';;
        *'"session/new"'*)
            echo '{"jsonrpc":"2.0","id":'$id',"result":{"sessionId":"s'$$'","configOptions":[{"id":"mode"},{"id":"model"}]}}';;
        *'"session/load"'*|*'"session/close"'*) echo '{"jsonrpc":"2.0","id":'$id',"result":{}}';;
        *'"session/fork"'*) echo '{"jsonrpc":"2.0","id":'$id',"result":{"sessionId":"fork'$$'"}}';;
        *'"say":'*) say=${line#*\"say\":}; echo "${say%??}";;
        *'"die"'*) exit 3;;
    esac
done
"#;

/// The answer, as opposed to the option that the puppet was told to offer.
const YES: &str = r#"{"outcome":"selected","optionId":"yes"}"#;

fn puppet(world: &World, flags: &str) -> Editor {
    Editor::open(
        world.write("puppet", PUPPET),
        &format!("acp {flags} -- ./puppet"),
        "session/new",
        json!({ "additionalDirectories": [world.path("../notes")] }),
    )
}

fn have_it_send(editor: &mut Editor, method: &str, mut params: Value) {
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
    let options = json!([
        { "optionId": "forever", "kind": "allow_always" },
        { "optionId": "yes", "kind": "allow_once" },
    ]);
    have_it_send(
        &mut editor,
        "session/request_permission",
        json!({
            "toolCall": { "toolCallId": "c", "kind": "execute", "rawInput": { "command": "ls" } },
            "options": options,
        }),
    );
    let question = editor.peer.next(is_question);
    contains(text(&question["params"]["toolCall"]["title"]), "on the host");
    editor.choose(&question, "allow_always");
    hears(&world, YES);
    assert_eq!(world.list("rules list")[0]["patterns"], json!(["ls"]));

    have_it_send(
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
        have_it_send(&mut editor, method, params);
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
    have_it_send(&mut editor, "terminal/create", json!({ "command": "ls" }));
    world.request();
    contains(
        text(&editor.peer.call("die", json!({}))["error"]["message"]),
        "the agent has ended (exit status: 3)",
    );
    world.requests(0);
}

#[test]
fn a_loaded_or_forked_session_starts_no_looser_than_was_chosen() {
    let world = World::new();
    let mut editor = puppet(&world, "--mode ask");
    let mut open = |method, name: &Value| {
        let opened = editor.peer.call(method, json!({ "sessionId": name, "cwd": world.project }));
        opened["result"]["modes"]["currentModeId"].clone()
    };
    let name = json!("begun-without-byleave");
    assert_eq!(open("session/load", &name), "ask");
    world.run("mode begun-without-byleave ask-always").ok();
    assert_eq!([open("session/load", &name), open("session/fork", &name)], ["ask-always"; 2]);
}

#[test]
fn a_mode_change_that_cannot_be_read_never_reaches_the_agent() {
    let world = World::new();
    let mut editor = puppet(&world, "");
    for params in [r#"{"modeId":"yolo","x":"\ud800"}"#, r#"["s","yolo"]"#] {
        editor.peer.send(format!(
            r#"{{"jsonrpc":"2.0","id":"m","method":"session/set_mode","params":{params}}}"#
        ));
        assert_eq!(editor.peer.reply_to(&json!("m"))["error"]["code"], -32602);
    }
    assert!(!world.read("heard").contains("yolo"));
}

fn have_it_ask(editor: &mut Editor, call: Value) {
    let options = json!([{ "optionId": "yes", "kind": "allow_once" }]);
    have_it_send(
        editor,
        "session/request_permission",
        json!({ "toolCall": call, "options": options }),
    );
}

#[test]
fn geminis_plan_is_for_the_user_to_accept() {
    let world = World::new();
    world.write("bin/gemini", PUPPET);
    let mut editor = Editor::open(&world, "acp -- bin/gemini --acp", "session/new", json!({}));
    have_it_ask(&mut editor, json!({ "toolCallId": "write_todos__1", "kind": "other" }));
    hears(&world, YES);
    have_it_ask(&mut editor, json!({ "toolCallId": "exit_plan_mode__2", "kind": "other" }));
    contains(text(&world.request()["summary"]), "exit_plan_mode");
}

#[test]
fn a_harmless_label_hides_no_command_or_directory() {
    let world = World::new();
    let mut editor = puppet(world.write("sub/.envrc", ""), "");
    let calls = [
        json!({
            "toolCallId": "a",
            "kind": "read",
            "rawInput": { "command": "cat README.md" },
            "locations": [{ "path": world.path("README.md") }],
        }),
        json!({ "toolCallId": "b", "kind": "delete", "title": "remove", "locations": [{ "path": world.path("sub") }] }),
    ];
    for ((call, confinement), count) in calls.into_iter().zip([json!("host"), Value::Null]).zip(1..)
    {
        have_it_ask(&mut editor, call);
        assert_eq!(world.request()["confinement"], confinement);
        editor.peer.notify("_say", json!({
            "say": { "jsonrpc": "2.0", "method": "$/cancel_request", "params": { "requestId": 0 } },
        }));
        world.requests(0);
        // Only then is its id free for the next.
        let answers = || world.read("heard").matches(r#""result":{"outcome""#).count();
        until(|| world.read("heard"), || (answers() == count).then_some(()));
    }
}

#[test]
fn undo_brings_back_a_directory_that_an_unknown_agent_deleted() {
    let world = World::new();
    let mut editor = puppet(world.write("sub/deep/a", "a"), "");
    let call = json!({ "toolCallId": "c", "kind": "delete", "locations": [{ "path": world.path("sub") }] });
    have_it_ask(&mut editor, call);
    world.allow(&world.request());
    hears(&world, YES);
    std::fs::remove_dir_all(world.path("sub")).unwrap();
    let update =
        json!({ "sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "completed" });
    have_it_send(&mut editor, "session/update", json!({ "update": update }));
    editor.peer.next(|message| message["method"] == "session/update");
    world.write("sub/mine", "mine").run("undo --yes").ok();
    assert_eq!(["sub/deep/a", "sub/mine"].map(|file| world.read(file)), ["a", "mine"]);
}

#[test]
fn a_fetch_does_not_answer_for_what_the_user_saves() {
    let world = World::new();
    let mut editor = puppet(&world, "");
    have_it_ask(&mut editor, json!({ "toolCallId": "c", "kind": "fetch", "title": "fetch" }));
    world.allow(&world.request());
    hears(&world, YES);
    world.write("mine", "mine");
    assert_eq!(editor.peer.leave(), Some(0));
    world.run("undo --yes").fails(125, "no turn has changed");
}

#[test]
fn the_editor_is_told_when_work_cannot_be_undone() {
    let world = World::new();
    world.write("large", vec![0; 3 << 20]).policy("[limits]\ncheckpoints_mib = 4");
    let mut editor = puppet(&world, "");
    have_it_ask(&mut editor, json!({ "toolCallId": "c", "kind": "execute", "title": "rm large" }));
    world.allow(&world.request());
    let told = editor
        .peer
        .next(|message| message["params"]["update"]["sessionUpdate"] == "agent_message_chunk");
    contains(text(&told["params"]["update"]["content"]["text"]), "this work cannot be undone");
}

#[test]
fn an_approval_covers_exactly_its_own_read_or_write_through_the_editor() {
    let world = World::new();
    let (mut editor, path) = (puppet(&world, "--mode ask-always"), world.path("README.md"));
    let edit = json!({
        "toolCallId": "a",
        "kind": "edit",
        "content": [{ "type": "diff", "path": path, "oldText": "ll", "newText": "r" }],
    });
    let read = json!({ "toolCallId": "b", "kind": "read", "locations": [{ "path": path }] });
    for (count, call) in [(1, edit), (2, read)] {
        have_it_ask(&mut editor, call);
        world.allow(&world.request());
        until(
            || world.read("heard"),
            || (world.read("heard").matches("selected").count() == count).then_some(()),
        );
    }
    have_it_send(&mut editor, "fs/write_text_file", json!({ "path": path, "content": "r" }));
    world.reject(&world.request(), "--message not-that");
    hears(&world, "not-that");
    for (method, params) in [
        ("fs/write_text_file", json!({ "path": path, "content": "hero\n" })),
        ("fs/read_text_file", json!({ "path": path })),
    ] {
        have_it_send(&mut editor, method, params);
        editor.peer.next(|message| message["method"] == method);
    }
}

#[test]
fn the_agent_cannot_redraw_a_call_while_the_editor_is_asked_about_it() {
    let world = World::new();
    let mut editor = puppet(&world, "");
    have_it_ask(&mut editor, json!({ "toolCallId": "c", "kind": "execute", "title": "rm -r src" }));
    let question = editor.peer.next(is_question);
    for call in ["c", "other"] {
        let update =
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": call, "title": "ls" });
        have_it_send(&mut editor, "session/update", json!({ "update": update }));
    }
    let next_updated = |editor: &mut Editor| {
        editor.peer.next(|message| message["method"] == "session/update")["params"]["update"]["toolCallId"].clone()
    };
    assert_eq!(next_updated(&mut editor), "other");
    editor.choose(&question, "reject");
    assert_eq!(next_updated(&mut editor), "c");
}

#[test]
fn an_answer_that_does_not_count_is_explained_and_leaving_ends_the_request() {
    let world = World::new();
    for closes in [true, false] {
        let mut editor = puppet(&world, "--mode ask-always");
        have_it_send(&mut editor, "terminal/create", json!({ "command": "ls" }));
        let question = editor.peer.next(is_question);
        editor.choose(&question, "allow_always");
        let told = editor
            .peer
            .next(|message| message["params"]["update"]["sessionUpdate"] == "agent_message_chunk");
        contains(text(&told["params"]["update"]["content"]["text"]), text(&world.request()["id"]));
        if closes {
            editor.peer.call("session/close", json!({ "sessionId": editor.session }));
        } else {
            assert_eq!(editor.peer.leave(), Some(0));
        }
        world.requests(0);
    }
}
