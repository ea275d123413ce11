//! `byleave acp`: a proxy between an editor and an agent that speak the Agent Client Protocol, version 1.
//!
//! Messages are relayed as they came, ids included, unless they concern modes or approvals. The proxy's own requests
//! have ids that start with the launch's, which neither side can have chosen.

mod editor;
mod modes;
mod questions;
pub mod setup;
pub mod wrapper;

use crate::gate::Gate;
use crate::rpc::{self, Message, Peer, lock};
use byleave_assess::home::Home;
use byleave_core::mode::Mode;
use byleave_core::{Doing, Failure, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{AddRoots, BeginTurn, Call, EndSession, EndTurn, Origin};
use serde_json::{Value, json};
use setup::Setup;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

/// One of the editor's sessions.
#[derive(Clone)]
struct Session {
    /// byleave's id for it.
    id: String,
    cwd: PathBuf,
    /// As the editor was last told.
    mode: Mode,
    turn: String,
    /// The agent's other config options.
    options: Vec<Value>,
}

#[derive(Default)]
struct State {
    /// By the agent's id.
    sessions: HashMap<String, Session>,
    /// The editor's open requests, by id: that, the method, and the parameters if the reply needs them.
    open: HashMap<String, (Value, String, Value)>,
    /// byleave's requests that the editor is showing, by id.
    shown: HashMap<String, editor::Shown>,
    /// What an agent without hooks has said of its open tool calls, by session and id.
    calls: HashMap<String, Value>,
}

struct Proxy {
    home: Home,
    launch: String,
    setup: Setup,
    /// The mode of a new session, if not the policy's.
    mode: Option<Mode>,
    offers_full_access: bool,
    editor: Peer,
    agent: Peer,
    state: Mutex<State>,
}

/// Runs until either side leaves.
pub fn serve(
    home: Home,
    launch: String,
    mut setup: Setup,
    mode: Option<Mode>,
    offers_full_access: bool,
) -> Result<()> {
    let (mut child, agent, output) = rpc::start(&mut setup.command)?;
    let proxy = Arc::new(Proxy {
        home,
        launch,
        setup,
        mode,
        offers_full_access,
        editor: Peer::new(std::io::stdout()),
        agent,
        state: Mutex::default(),
    });
    let (editor_gone, editor_here) = std::io::pipe().doing("make a pipe")?;
    let [from_editor, from_agent, watcher] = [(); 3].map(|()| Arc::clone(&proxy));
    let listening = std::thread::spawn(move || {
        from_editor.editor.listen(std::io::stdin(), |message| from_editor.take_editors(&message));
        from_editor.end_sessions();
        drop(editor_here);
        from_editor.agent.close();
    });
    let relaying = std::thread::spawn(move || {
        from_agent.agent.listen(output, |message| from_agent.take_agents(message))
    });
    std::thread::spawn(move || watcher.watch());
    let cause = format!("the agent has ended ({})", rpc::see_out(&mut child, editor_gone)?);
    rpc::linger(&relaying);
    proxy.end_sessions();
    lock(&proxy.state)
        .open
        .drain()
        .for_each(|(_, (id, ..))| proxy.editor.fail(&id, rpc::INTERNAL_ERROR, &cause));
    proxy.setup.clean_up();
    if listening.is_finished() { Ok(()) } else { Err(Failure::new(cause)) }
}

fn opens_session(method: &str) -> bool {
    ["session/new", "session/load", "session/resume", "session/fork"].contains(&method)
}

impl Proxy {
    fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        Client::start(&self.home)?.call(call)
    }

    fn gate(&self, name: &str, cwd: PathBuf, continues: bool) -> Result<Gate> {
        Gate::open(
            self.home.clone(),
            self.setup.name(),
            Some(name.to_owned()),
            cwd.into(),
            Origin::Launch(self.launch.clone()),
            continues,
        )
    }

    fn session(&self, params: &Value) -> Result<(String, Session)> {
        let name = params["sessionId"].as_str().unwrap_or_default();
        lock(&self.state)
            .sessions
            .get(name)
            .map(|session| (name.to_owned(), session.clone()))
            .ok_or_else(|| Failure::new(format!("there is no session `{name}`")))
    }

    fn end_sessions(&self) {
        let sessions = std::mem::take(&mut lock(&self.state).sessions);
        sessions
            .into_values()
            .for_each(|session| _ = self.call(&EndSession { session: session.id }));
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
            Ok(line) => line.iter().for_each(|line| self.agent.send(line)),
            Err(failure) if !message.id.is_null() => {
                self.editor.fail(&message.id, rpc::INVALID_PARAMS, failure)
            }
            Err(_) => {}
        }
    }

    /// Returns what the agent is to get.
    fn editors_request(&self, method: &str, message: &Message) -> Result<Option<String>> {
        let mut whole = message.value();
        let mut line = None;
        let params = whole.get_mut("params").filter(|params| params.is_object());
        let mut kept = Value::Null;
        match (method, params) {
            ("initialize", Some(params)) => {
                params["protocolVersion"] = 1.into();
                // The known agents work on the disk anyway, and an edit sent through the editor would be asked about twice.
                if let Some(offered) = params["clientCapabilities"]
                    .as_object_mut()
                    .filter(|_| self.setup.agent.is_some())
                {
                    offered.extend([
                        ("fs".into(), json!({ "readTextFile": false, "writeTextFile": false })),
                        ("terminal".into(), false.into()),
                    ]);
                }
                line = Some(whole.to_string());
            }
            (_, Some(params)) if opens_session(method) => {
                kept = params.clone();
                if self.setup.add_to_session(params)? {
                    line = Some(whole.to_string());
                }
            }
            ("session/set_mode", Some(params)) => {
                return self.choose_mode(message, params, "modeId").map(|()| None);
            }
            ("session/set_config_option", Some(params)) if params["configId"] == "mode" => {
                return self.choose_mode(message, params, "value").map(|()| None);
            }
            ("session/set_config_option", Some(params)) => kept = params.clone(),
            ("session/prompt", Some(params)) => {
                let (name, session) = self.session(params)?;
                if !self.setup.has_hooks() {
                    let turn = byleave_core::Timestamp::now().to_string();
                    self.call(&BeginTurn { session: session.id, turn: turn.clone() })?;
                    lock(&self.state)
                        .sessions
                        .entry(name.clone())
                        .and_modify(|session| session.turn = turn);
                }
                kept = json!({ "sessionId": name });
            }
            ("session/cancel", Some(params)) => {
                // The agent hears first, so that it does not take the end of its request for a reason to try again.
                self.agent.send(&message.line);
                return self.cancel(&self.session(params)?.1).map(|()| None);
            }
            _ => {}
        }
        lock(&self.state).open.extend(
            (!message.id.is_null())
                .then(|| (message.id.to_string(), (message.id.clone(), method.to_owned(), kept))),
        );
        Ok(Some(line.unwrap_or_else(|| message.line.clone())))
    }

    fn take_agents(self: &Arc<Self>, message: Message) {
        match message.method.as_deref() {
            None if self.own_id(&message).is_some() => {}
            None => {
                let asked = lock(&self.state).open.remove(&message.id.to_string());
                match asked.map_or(Ok(None), |(_, method, params)| {
                    self.agents_reply(&method, &params, &message)
                }) {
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
            ) => {
                let proxy = Arc::clone(self);
                std::thread::spawn(move || {
                    proxy.question(&message).unwrap_or_else(|failure| {
                        proxy.agent.fail(&message.id, rpc::INTERNAL_ERROR, failure)
                    })
                });
            }
            Some(_) => self.editor.send(&message.line),
        }
    }

    /// Returns the reply, if it has to change.
    fn agents_reply(
        &self,
        method: &str,
        params: &Value,
        message: &Message,
    ) -> Result<Option<Value>> {
        if let ("session/prompt", false, Ok((_, session))) =
            (method, self.setup.has_hooks(), self.session(params))
        {
            let _ = self.call(&EndTurn { session: session.id, turn: session.turn });
        }
        let mut whole = message.value();
        let Some(result) =
            whole.get_mut("result").filter(|result| result.is_object() || result.is_null())
        else {
            return Ok(None);
        };
        match method {
            "initialize" if result["protocolVersion"] != 1 => {
                return Err(Failure::new("the agent does not speak version 1 of the protocol"));
            }
            _ if opens_session(method) => {
                let name = result["sessionId"]
                    .as_str()
                    .or(params["sessionId"].as_str())
                    .unwrap_or_default()
                    .to_owned();
                let session = self.open(method, &name, params)?;
                result["modes"] = self.modes(session.mode);
                lock(&self.state).sessions.insert(name.clone(), session);
                self.with_mode_option(&name, result);
            }
            "session/set_config_option" => self.with_mode_option(&self.session(params)?.0, result),
            _ => return Ok(None),
        }
        Ok(Some(whole))
    }

    fn open(&self, method: &str, name: &str, params: &Value) -> Result<Session> {
        let cwd = PathBuf::from(
            params["cwd"]
                .as_str()
                .filter(|cwd| cwd.starts_with('/'))
                .ok_or_else(|| Failure::new("the session has no absolute `cwd`"))?,
        );
        let gate = self.gate(name, cwd.clone(), method != "session/new")?;
        let (id, mut mode) = (gate.opened.session.id, gate.opened.session.mode);
        let roots: Vec<_> = params["additionalDirectories"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|root| {
                Some(byleave_assess::place::resolve(&cwd.join(root.as_str()?)).into())
            })
            .collect();
        if !roots.is_empty() {
            gate.client.call(&AddRoots { session: id.clone(), roots })?;
        }
        // A loaded session keeps its mode, unless that is one which this launch may not offer.
        let is_forbidden = mode == Mode::FullAccess && !self.offers_full_access;
        if method == "session/new" || method == "session/fork" || is_forbidden {
            mode = self.set_mode(&id, self.mode.unwrap_or(gate.opened.settings.mode))?;
        }
        if self.setup.agent == Some(crate::Agent::Claude) {
            // Its first mode has a model answer the questions that its hooks leave open.
            self.agent.ask(
                &format!("{} mode {name}", self.launch),
                "session/set_mode",
                json!({ "sessionId": name, "modeId": "default" }),
            );
        }
        Ok(Session { id, cwd, mode, turn: String::new(), options: Vec::new() })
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
            Some("current_mode_update") => return,
            Some("config_option_update")
                if self.session(&json!({ "sessionId": name })).is_err() =>
            {
                return;
            }
            Some("config_option_update") => self.with_mode_option(&name, update),
            Some("tool_call" | "tool_call_update")
                if self.setup.has_hooks() && message.line.contains("claim") =>
            {
                wrapper::unwrap_all(update)
            }
            Some("tool_call" | "tool_call_update") if !self.setup.has_hooks() => {
                self.remember_call(&name, update);
                return self.editor.send(&message.line);
            }
            _ => return self.editor.send(&message.line),
        }
        self.editor.send(whole);
    }
}
