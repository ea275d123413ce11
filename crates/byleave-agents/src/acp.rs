//! `byleave acp`: a proxy between an editor and an agent that speak the Agent Client Protocol, version 1.
//!
//! Messages are relayed as they came, ids included, unless they concern modes or approvals. The proxy's own requests
//! have ids that start with the launch's, which neither side can have chosen.

mod editor;
mod handshake;
mod modes;
mod process;
mod questions;
mod sessions;
pub mod setup;

pub use process::SandboxSetup;

use crate::rpc::{self, Message, Peer, lock};
use crate::{acp_call, wrapper};
use byleave_core::mode::Mode;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{BeginTurn, Call, EndTurn, Open, Origin};
use byleave_supervisor::gate::{self, Gate};
use byleave_supervisor::news::{News, Step};
use serde_json::{Value, json};
use sessions::{EditorSession, Opening, opens_session};
use setup::Setup;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// The editor's methods, besides those that open a session, that never reach the agent unread.
const INSPECTED: &[&str] = &["initialize", "session/set_mode", "session/set_config_option"];

/// One of the editor's requests that the agent has yet to answer.
struct OpenMessage {
    id: Value,
    method: String,
    /// The agent's id for the session that it names.
    session: String,
    opening: Option<Opening>,
}

#[derive(Default)]
struct State {
    /// By the agent's id.
    sessions: HashMap<String, EditorSession>,
    /// By id.
    open: HashMap<String, OpenMessage>,
    /// The agent's requests that are in the gate, by id. Dropping a pipe withdraws one.
    questions: HashMap<String, std::io::PipeWriter>,
    /// byleave's requests that the editor is showing, by id.
    shown: HashMap<String, editor::ShownRequest>,
    /// What an agent without hooks has said of its open tool calls, by session and id.
    calls: HashMap<String, Value>,
}

struct Proxy {
    home: Home,
    launch: String,
    setup: Setup,
    /// `None` if the agent runs on the host.
    sandbox: Option<process::Sandbox>,
    /// What the user is told with the first prompt, since an editor hides standard error.
    notes: Mutex<Vec<String>>,
    /// The mode of a new session, if not the policy's.
    mode: Option<Mode>,
    offers_full_access: bool,
    editor: Peer,
    agent: Peer,
    state: Mutex<State>,
    /// Held from learning a mode until the editor has been told, so that an older one never follows a newer.
    telling_mode: Mutex<()>,
}

/// Runs until either side leaves.
pub fn serve(
    home: Home,
    mut setup: Setup,
    confinement: Option<SandboxSetup>,
    mode: Option<Mode>,
    offers_full_access: bool,
) -> Result<()> {
    let process::Started { process, input: agent, output, sandbox } =
        process::start(&mut setup, confinement)?;
    setup.launch.notes.iter().for_each(byleave_host::terminal::note);
    let proxy = Arc::new(Proxy {
        home,
        launch: setup.launch.id.clone(),
        notes: Mutex::new(setup.launch.notes.clone()),
        setup,
        sandbox,
        mode,
        offers_full_access,
        editor: Peer::new(std::io::stdout()),
        agent,
        state: Mutex::default(),
        telling_mode: Mutex::default(),
    });
    let (editor_gone, editor_here) = std::io::pipe().doing("make a pipe")?;
    let [from_editor, from_agent, watcher] = [(); 3].map(|()| Arc::clone(&proxy));
    std::thread::spawn(move || {
        from_editor.editor.listen(std::io::stdin(), |message| from_editor.take_editors(&message));
        from_editor.end_sessions();
        drop(editor_here);
        from_editor.agent.close();
    });
    let relaying = std::thread::spawn(move || {
        from_agent.agent.listen(output, |message| from_agent.take_agents(message))
    });
    std::thread::spawn(move || watcher.watch());
    let cause = format!("the agent has ended ({})", process.finish(&editor_gone)?);
    rpc::linger(&relaying);
    proxy.end_sessions();
    for (_, asked) in lock(&proxy.state).open.drain() {
        proxy.editor.fail(&asked.id, rpc::INTERNAL_ERROR, &cause);
    }
    // The proxy's threads never end, so it is never dropped.
    proxy.setup.launch.clean_up();
    if rpc::has_left(&editor_gone) { Ok(()) } else { Err(Failure::new(cause)) }
}

/// Skips the rest of the parameters, since a prompt can hold megabytes of images.
fn session_named(message: &Message) -> String {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Params {
        session_id: String,
    }
    serde_json::from_str(message.raw_params())
        .map(|Params { session_id }| session_id)
        .unwrap_or_default()
}

impl Proxy {
    fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        Client::start(&self.home)?.call(call)
    }

    fn gate(&self, name: &str, cwd: PathBuf, continues: bool) -> Result<Gate> {
        let opening = gate::opening(
            self.setup.name(),
            Some(name.to_owned()),
            cwd.into(),
            Origin::Launch(self.launch.clone().into()),
        )?;
        let agent_process = self
            .sandbox
            .as_ref()
            .map(|sandbox| sandbox.agent.process())
            .or(opening.agent_process.clone());
        Gate::open(&self.home, &Open { continues, agent_process, ..opening })
    }

    /// Tells the agent's sandbox of a step that no hook reports.
    fn tell_sandbox(&self, name: &str, step: Step) -> Result<()> {
        let Some(sandbox) = &self.sandbox else { return Ok(()) };
        let opened = self.gate(name, self.session(name)?.cwd, false)?.opened;
        sandbox.agent.follow(News {
            turn: opened.session.turn.clone().unwrap_or_default(),
            opened,
            step,
        })
    }

    fn update(&self, session: &str, update: Value) {
        self.editor.notify("session/update", json!({ "sessionId": session, "update": update }));
    }

    /// What follows the launch's id in one of the proxy's own request ids.
    fn own_id<'m>(&self, message: &'m Message) -> Option<&'m str> {
        message.id.as_str()?.strip_prefix(&self.launch)
    }

    fn take_editors(&self, message: &Message) {
        let relayed = match (&message.method, self.own_id(message)) {
            (None, Some(request)) => {
                return self.take_answer(request, &message.value()["result"]["outcome"]);
            }
            (None, None) => Ok(Some(message.line.clone())),
            (Some(method), _) => self.editors_request(method, message),
        };
        match relayed {
            Ok(Some(line)) => self.agent.send(line),
            Err(failure) if !message.id.is_null() => {
                self.editor.fail(&message.id, rpc::INVALID_PARAMS, failure)
            }
            Ok(None) | Err(_) => {}
        }
    }

    /// Returns what the agent is to get.
    fn editors_request(&self, method: &str, message: &Message) -> Result<Option<String>> {
        let name = session_named(message);
        let mut whole = Value::Null;
        if opens_session(method) || INSPECTED.contains(&method) {
            whole = message.strictly()?;
            if !whole["params"].is_object() || message.id.is_null() {
                return Err(Failure::new(format!(
                    "{method} needs an id, and its parameters by name"
                )));
            }
        }
        let params = &mut whole["params"];
        let mut opening = None;
        let mut is_changed = false;
        match method {
            "initialize" => {
                handshake::to_version_1(params);
                if self.setup.agent().is_some() {
                    handshake::withhold_files_and_terminals(params);
                }
                is_changed = true;
            }
            _ if opens_session(method) => {
                let before = params.clone();
                opening = Some(self.begin_opening(method, params)?);
                is_changed = *params != before;
            }
            "session/set_mode" => {
                return self.choose_mode(message, &name, "modeId", params).map(|()| None);
            }
            "session/set_config_option"
                if params.get("configId").is_some_and(|id| id == "mode") =>
            {
                return self.choose_mode(message, &name, "value", params).map(|()| None);
            }
            "session/prompt" => {
                let session = self.session(&name)?;
                self.setup.launch.check_not_stopped()?;
                for note in std::mem::take(&mut *lock(&self.notes)) {
                    self.tell_user(&name, &note);
                }
                if !self.setup.has_hooks() {
                    let turn = byleave_core::Timestamp::now().to_string();
                    self.call(&BeginTurn {
                        session: session.id.into(),
                        turn: turn.clone().into(),
                        prompt: Some(prompt_text(params)),
                    })?;
                    lock(&self.state)
                        .sessions
                        .entry(name.clone())
                        .and_modify(|session| session.turn = turn);
                    self.tell_sandbox(&name, Step::TurnBegan)?;
                }
            }
            "session/cancel" => {
                // The agent hears first, so that it does not take the end of its request for a reason to try again.
                self.agent.send(&message.line);
                return self.cancel(&self.session(&name)?).map(|()| None);
            }
            _ => {}
        }
        if !message.id.is_null() {
            let asked = OpenMessage {
                id: message.id.clone(),
                method: method.to_owned(),
                session: name,
                opening,
            };
            lock(&self.state).open.insert(message.id.to_string(), asked);
        }
        Ok(Some(if is_changed { whole.to_string() } else { message.line.clone() }))
    }

    fn take_agents(self: &Arc<Self>, message: Message) {
        match message.method.as_deref() {
            None if self.own_id(&message).is_some() => {}
            None => {
                let asked = lock(&self.state).open.remove(&message.id.to_string());
                match asked.map_or(Ok(None), |asked| self.agents_reply(&asked, &message)) {
                    Ok(Some(changed)) => self.editor.send(changed),
                    Ok(None) => self.editor.send(&message.line),
                    Err(failure) => self.editor.fail(&message.id, rpc::INTERNAL_ERROR, failure),
                }
            }
            // Nearly all are pieces of text, which are not worth parsing.
            Some("session/update")
                if ["tool_call", "_mode_update", "config_option_update"]
                    .iter()
                    .any(|kind| message.line.contains(kind)) =>
            {
                self.agents_update(&message)
            }
            Some(
                "session/request_permission"
                | "fs/read_text_file"
                | "fs/write_text_file"
                | "terminal/create",
            ) => self.take_question(&message).unwrap_or_else(|failure| {
                self.agent.fail(&message.id, rpc::INTERNAL_ERROR, failure)
            }),
            Some("$/cancel_request") if self.withdraw_question(&message) => {}
            Some(_) => self.editor.send(&message.line),
        }
    }

    /// Returns the reply, if it has to change.
    fn agents_reply(&self, asked: &OpenMessage, message: &Message) -> Result<Option<Value>> {
        let method = asked.method.as_str();
        let name = asked.session.as_str();
        if let ("session/prompt", false, Ok(session)) =
            (method, self.setup.has_hooks(), self.session(name))
        {
            self.tell_sandbox(name, Step::TurnEnded)?;
            let _ = self.call(&EndTurn { session: session.id.into(), turn: session.turn.into() });
        }
        if method == "session/prompt" {
            for note in self.sandbox.iter().flat_map(|sandbox| sandbox.agent.take_notes()) {
                self.tell_user(name, &note);
            }
            self.setup.launch.check_not_stopped()?;
        }
        let mut whole = message.value();
        let Some(result) =
            whole.get_mut("result").filter(|result| result.is_object() || result.is_null())
        else {
            return Ok(None);
        };
        match (method, &asked.opening) {
            ("initialize", _) if result["protocolVersion"] != 1 => {
                return Err(Failure::new("the agent does not speak version 1 of the protocol"));
            }
            (_, Some(opening)) => {
                let name = result["sessionId"].as_str().unwrap_or(name).to_owned();
                result["modes"] = self.modes(self.finish_opening(&name, opening)?);
                self.with_mode_option(&name, result);
            }
            ("session/set_config_option", _) => self.with_mode_option(name, result),
            ("session/close" | "session/delete", _) => return self.close(name).map(|()| None),
            _ => return Ok(None),
        }
        Ok(Some(whole))
    }

    fn agents_update(&self, message: &Message) {
        let mut whole = message.value();
        let name = whole["params"]["sessionId"].as_str().unwrap_or_default().to_owned();
        let Some(update) = whole.pointer_mut("/params/update").filter(|update| update.is_object())
        else {
            return self.editor.send(&message.line);
        };
        match update["sessionUpdate"].as_str() {
            // The agent's own modes mean nothing to the editor.
            Some("current_mode_update") => {}
            Some("config_option_update") if self.session(&name).is_err() => {}
            Some("config_option_update") => {
                self.with_mode_option(&name, update);
                self.editor.send(whole);
            }
            Some("tool_call" | "tool_call_update") => {
                let call = update["toolCallId"].clone();
                let is_final = acp_call::is_finished(update);
                if !self.setup.has_hooks() {
                    self.remember_call(&name, update);
                    if is_final {
                        self.report_done(&name, &call);
                    }
                }
                let is_wrapped = message.line.contains("claim --home")
                    && wrapper::unwrap_all(update, &self.setup.claim);
                let line = if is_wrapped { whole.to_string() } else { message.line.clone() };
                if is_final {
                    self.relay_last_update(&name, &call, line);
                } else {
                    self.relay_update(&name, &call, line);
                }
            }
            _ => self.editor.send(&message.line),
        }
    }
}

fn prompt_text(params: &Value) -> String {
    let blocks = params["prompt"].as_array().into_iter().flatten();
    Vec::from_iter(blocks.filter_map(|block| block["text"].as_str())).join("\n")
}
