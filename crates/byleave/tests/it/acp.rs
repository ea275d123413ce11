//! The ACP proxy, between a stand-in editor and the real agents.

mod puppet;

use crate::for_agents;
use crate::support::agent::{Rig, create, shell, tool};
use crate::support::peer::Peer;
use crate::support::{BYLEAVE, World, contains, text};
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

for_agents!(each_action_asks_once_and_runs: claude, codex, opencode, opencode2, gemini, copilot, pi);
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

for_agents!(a_rejection_leaves_no_trace_and_the_turn_goes_on: claude, codex, opencode, opencode2, gemini, copilot, pi);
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

for_agents!(a_cancel_or_a_stop_ends_the_turn_and_leaves_no_trace: claude, codex, opencode, opencode2, gemini, copilot, pi);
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

for_agents!(the_mode_survives_a_load_and_commands_are_confined: claude, codex, opencode, copilot, pi);
fn the_mode_survives_a_load_and_commands_are_confined(agent: &'static str) {
    let scripts = [
        ("main", vec![shell(agent, "./pry.sh"), create(agent, ".claude/a.md", "x")]),
        ("again", vec![shell(agent, "ls")]),
    ];
    let rig = Rig::with_scripts(agent, scripts.into());
    rig.world.write("pry.sh", "#!/bin/sh\ncat .env; touch ~/.escaped ran");
    rig.make_missing_parents(&[".claude"]);
    let mut editor = Editor::new(&rig, "");
    assert_eq!(editor.turn("main", "allow_once").0.len(), 1);
    assert!(
        rig.world.has("ran")
            && rig.world.has(".claude/a.md")
            && !rig.world.has("../.escaped")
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

for_agents!(lasting_hooks_yield_to_the_editors: claude, codex, opencode, opencode2, gemini, copilot, pi);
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
