//! The editor as an approval surface: it is shown this launch's requests, and its answers go to the broker.

use super::Proxy;
use super::sessions::EditorSession;
use crate::rpc::{Peer, lock};
use byleave_core::Result;
use byleave_core::action::{Exhibit, ExhibitKind};
use byleave_core::display::{Sheet, Tone, where_it_runs};
use byleave_core::effect::Effect;
use byleave_core::request::{Answer, FullRequest, Request, RequestState, Saving};
use byleave_core::rule::Lifetime;
use byleave_core::text::{escape, escape_lines, shorten};
use byleave_protocol::Client;
use byleave_protocol::call::{Decide, EndTurn, Inbox, Interrupt, Show, Watch};
use serde_json::{Value, json};
use std::time::Duration;

/// A call that has yet to run has little to say.
const MAX_HELD: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum CallOwner {
    Agent,
    /// The agent knows no such call, so it will never say that the call is over.
    Byleave,
}

pub(super) struct ShownRequest {
    session: String,
    request: Request,
    /// Recomputed from what was shown.
    seal: String,
    is_answered: bool,
    owner: CallOwner,
    /// The agent's updates of the call. An editor would draw them over what it is being asked to approve.
    held: Vec<String>,
}

impl ShownRequest {
    fn is_asking_about(&self, session: &str, call: &Value) -> bool {
        !self.is_answered && self.session == session && *call == *self.request.call
    }

    fn release_updates(&mut self, editor: &Peer) {
        for line in self.held.drain(..) {
            editor.send(line);
        }
    }
}

/// A block that the text cannot end, so that it stays text.
fn fenced(language: &str, text: &str) -> Value {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    json!({ "type": "content", "content": { "type": "text", "text": format!("{fence}{language}\n{text}\n{fence}") } })
}

fn diff(exhibit: &Exhibit) -> Option<Value> {
    let side = |marker| {
        exhibit
            .text
            .lines()
            .filter_map(|line| {
                line.strip_prefix([' ', marker]).or(line.starts_with("@@").then_some("…"))
            })
            .skip(1)
            .map(|line| format!("{line}\n"))
            .collect::<String>()
    };
    let (old, new) = match exhibit.kind {
        ExhibitKind::Diff => (Some(side('-')), side('+')),
        ExhibitKind::NewFile => (None, exhibit.text.clone()),
        _ => return None,
    };
    let shown = |text: String| text.split('\t').map(escape_lines).collect::<Vec<_>>().join("\t");
    Some(json!({
        "type": "diff",
        "path": exhibit.path.as_ref()?.to_string(),
        "oldText": old.map(shown),
        "newText": shown(new),
    }))
}

fn tool_call(full: &FullRequest) -> Value {
    let (sheet, action) = (Sheet::new(full), &full.terms.action);
    let paths: Vec<Value> = action
        .effects
        .iter()
        .filter_map(Effect::path)
        .map(|(path, _)| json!({ "path": path.to_string() }))
        .collect();
    let has = |is_wanted: fn(&Effect) -> bool| action.effects.iter().any(is_wanted);
    let kind = if sheet.confinement.is_some() {
        "execute"
    } else if has(|effect| matches!(effect, Effect::Write { .. })) {
        "edit"
    } else if !paths.is_empty() {
        "read"
    } else if has(|effect| matches!(effect, Effect::Connect { .. })) {
        "fetch"
    } else {
        "other"
    };
    let title = sheet.confinement.map_or(sheet.title, |confinement| {
        format!("Run {}", where_it_runs(confinement).to_lowercase())
    });
    let diffs: Option<Vec<Value>> = action.exhibits.iter().map(diff).collect();
    let body = sheet.body.iter().map(|(_, line)| line.as_str()).collect::<Vec<_>>().join("\n");
    let language = if sheet.body.first().is_some_and(|(tone, _)| *tone == Tone::Command) {
        "sh"
    } else {
        "diff"
    };
    let mut content =
        diffs.filter(|diffs| !diffs.is_empty()).unwrap_or_else(|| vec![fenced(language, &body)]);
    let facts: Vec<String> =
        sheet.facts.iter().map(|(label, value)| format!("{label}: {value}")).collect();
    content.push(fenced("text", &facts.join("\n")));
    let input = serde_json::from_str::<Value>(&action.input).unwrap_or_default();
    json!({
        "toolCallId": full.request.call,
        "title": format!("{title}: {}", shorten(&escape(&action.summary()), 200)),
        "kind": kind,
        "status": "pending",
        "content": content,
        "locations": paths,
        "rawInput": input,
    })
}

impl Proxy {
    /// Follows the inbox for as long as the proxy runs, across restarts of the broker.
    pub(super) fn watch(&self) {
        loop {
            let follow = |client: Client| -> Result<()> {
                let mut seen = None;
                loop {
                    client.send(&Watch { seen, requests_only: false })?;
                    let _ = rustix::event::poll(
                        &mut [rustix::event::PollFd::new(&client, rustix::event::PollFlags::IN)],
                        None,
                    );
                    let inbox = client.receive::<Watch>()?;
                    seen = Some(inbox.edition);
                    self.follow(&inbox);
                }
            };
            if let Ok(Some(client)) = Client::connect(&self.home) {
                let _ = follow(client);
            }
            self.follow(&Inbox::default());
            std::thread::sleep(Duration::from_millis(250));
        }
    }

    fn follow(&self, inbox: &Inbox) {
        let name_of = |id: &str| {
            lock(&self.state)
                .sessions
                .iter()
                .find(|(_, session)| session.id == id)
                .map(|(name, _)| name.clone())
        };
        let is_waiting = |id: &String| inbox.waiting.iter().any(|request| request.id == *id);
        let mut gone = Vec::new();
        for (_, mut shown) in lock(&self.state).shown.extract_if(|id, _| !is_waiting(id)) {
            shown.release_updates(&self.editor);
            gone.push(shown);
        }
        for shown in gone {
            self.withdraw(&shown, inbox);
        }
        for session in
            inbox.sessions.iter().filter(|session| session.launch.as_deref() == Some(&self.launch))
        {
            // The inbox may be older than a change that the editor has just made.
            let differs = lock(&self.state)
                .sessions
                .get(&session.name)
                .is_some_and(|told| told.mode != session.mode);
            let _telling = lock(&self.telling_mode);
            if differs
                && let Ok(gate) = self.gate(&session.name, session.started_in.to_path_buf(), false)
            {
                self.tell_mode(&session.name, gate.opened.session.mode);
            }
        }
        for request in &inbox.waiting {
            let is_new = !lock(&self.state).shown.contains_key(&*request.id);
            if is_new
                && let Some(name) = name_of(&request.session)
                && let Ok((request, Some(terms))) = self.call(&Show { request: request.id.clone() })
            {
                self.show(name, &FullRequest { request, terms });
            }
        }
    }

    /// Whether the editor would otherwise be asked about a call that it has not heard of.
    fn announces(&self, owner: CallOwner) -> bool {
        owner == CallOwner::Byleave
            || self.setup.in_editor().is_some_and(|agent| agent.announces_calls_late)
    }

    /// Sends an agent's update of a call, in order, but not while the editor is asked about that call.
    pub(super) fn relay_update(&self, session: &str, call: &Value, line: String) {
        let mut state = lock(&self.state);
        match state.shown.values_mut().find(|shown| shown.is_asking_about(session, call)) {
            Some(shown) if shown.held.len() < MAX_HELD => shown.held.push(line),
            Some(_) => {}
            None => self.editor.send(line),
        }
    }

    /// Sends the update that ends a call, after any that were held back.
    pub(super) fn relay_last_update(&self, session: &str, call: &Value, line: String) {
        let mut state = lock(&self.state);
        if let Some(shown) =
            state.shown.values_mut().find(|shown| shown.is_asking_about(session, call))
        {
            shown.release_updates(&self.editor);
        }
        self.editor.send(line);
    }

    fn show(&self, session: String, full: &FullRequest) {
        let (request, mut call) = (&full.request, tool_call(full));
        let option = |id: &str, kind: &str, name: &str| json!({ "optionId": id, "kind": kind, "name": name });
        let scope =
            request.scope.iter().map(|rule| escape(&rule.shown())).collect::<Vec<_>>().join("; ");
        let mut options = Vec::new();
        if full.is_intact() && request.second_person.is_empty() {
            options.push(option("allow_once", "allow_once", "Allow once"));
            if !scope.is_empty() {
                options.push(option(
                    "allow_always",
                    "allow_always",
                    &format!("Always allow {scope}"),
                ));
            }
        }
        options.push(option("reject", "reject_once", "Reject"));
        options.push(option("reject_and_stop", "reject_once", "Reject and stop"));
        let is_byleaves = request.call.contains(' ') || full.terms.action.tool == "write_stdin";
        let owner = if is_byleaves { CallOwner::Byleave } else { CallOwner::Agent };
        lock(&self.state).shown.insert(
            request.id.to_string(),
            ShownRequest {
                session: session.clone(),
                request: request.clone(),
                seal: full.terms.seal(),
                is_answered: false,
                owner,
                held: Vec::new(),
            },
        );
        let params = json!({ "sessionId": session, "toolCall": call, "options": options });
        if self.announces(owner) {
            call["sessionUpdate"] = "tool_call".into();
            self.update(&session, call);
        }
        self.editor.ask(
            &format!("{}{}", self.launch, request.id),
            "session/request_permission",
            params,
        );
    }

    fn withdraw(&self, shown: &ShownRequest, inbox: &Inbox) {
        if !shown.is_answered {
            self.editor.notify(
                "$/cancel_request",
                json!({ "requestId": format!("{}{}", self.launch, shown.request.id) }),
            );
        }
        let settled = inbox.settled.iter().find(|request| request.id == shown.request.id);
        let is_allowed = settled.is_some_and(|request| request.state == RequestState::Allowed);
        if self.announces(shown.owner) && (!is_allowed || shown.owner == CallOwner::Byleave) {
            let update = json!({
                "sessionUpdate": "tool_call_update",
                "toolCallId": shown.request.call,
                "status": if is_allowed { "completed" } else { "failed" },
            });
            self.update(&shown.session, update);
        }
        if !shown.is_answered && settled.is_some_and(|request| request.stop) {
            self.agent.notify("session/cancel", json!({ "sessionId": shown.session }));
        }
    }

    /// Anything but a known way to allow rejects.
    pub(super) fn take_answer(&self, request: &str, outcome: &Value) {
        let mut state = lock(&self.state);
        let Some(shown) = state.shown.get_mut(request).filter(|shown| !shown.is_answered) else {
            return;
        };
        shown.is_answered = true;
        shown.release_updates(&self.editor);
        let chosen = outcome["optionId"].as_str().filter(|_| outcome["outcome"] == "selected");
        let answer = match chosen {
            Some("allow_once") => Answer::Allow { seal: shown.seal.clone(), save: None },
            Some("allow_always") => Answer::Allow {
                seal: shown.seal.clone(),
                save: Some(Saving::new(Lifetime::Always, shown.request.scope.clone())),
            },
            _ => Answer::Reject { message: None, stop: chosen == Some("reject_and_stop") },
        };
        let session = shown.session.clone();
        drop(state);
        match self.call(&Decide { request: request.into(), answer }) {
            Ok(request) if request.stop => {
                self.agent.notify("session/cancel", json!({ "sessionId": session }))
            }
            Ok(_) => {}
            // The editor's prompt is gone, so nothing else would show why the turn does not go on.
            Err(failure)
                if matches!(self.call(&Show { request: request.into() }), Ok((_, Some(_)))) =>
            {
                let text = format!(
                    "your answer did not count: {}. Request {request} still waits; \
                     run `byleave` in a terminal to answer it.",
                    failure.cause
                );
                self.tell_user(&session, &text);
            }
            Err(failure) => eprintln!("byleave: the editor's answer did not count: {failure}"),
        }
    }

    pub(super) fn tell_user(&self, session: &str, text: &str) {
        let content =
            json!({ "type": "text", "text": format!("\n\nbyleave: {}\n\n", escape(text)) });
        self.update(session, json!({ "sessionUpdate": "agent_message_chunk", "content": content }));
    }

    /// Ends the turns in which the session's requests wait, and with them any unspent grant.
    pub(super) fn cancel(&self, session: &EditorSession) -> Result<()> {
        self.call(&Interrupt { session: session.id.clone().into() })?;
        let inbox = self.call(&Watch { seen: None, requests_only: false })?;
        let waiting = inbox
            .waiting
            .into_iter()
            .filter(|request| request.session == session.id)
            .map(|request| request.turn);
        let current = inbox
            .sessions
            .into_iter()
            .filter(|open| open.id == session.id)
            .filter_map(|open| open.turn);
        for turn in waiting.chain(current) {
            self.call(&EndTurn { session: session.id.clone().into(), turn })?;
        }
        Ok(())
    }
}
