//! Puts through the gate what an agent asks of the editor: permission, files and terminals.

use super::Proxy;
use crate::acp_call::{self, field, items};
use crate::rpc::{self, Message, lock};
use crate::tool::{self, Change};
use byleave_assess::assessor::Assessor;
use byleave_core::action::Action;
use byleave_core::effect::Effect;
use byleave_core::request::Request;
use byleave_core::{Context, Failure, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{Done, FollowUp, Outcome, Refusal};
use byleave_supervisor::gate::GateResult;
use byleave_supervisor::news::Step;
use rustix::event::{PollFd, PollFlags};
use serde_json::{Value, json};
use std::io::PipeReader;
use std::path::Path;
use std::sync::Arc;

/// An agent that never finishes its calls must not fill memory.
const MAX_REMEMBERED: usize = 1000;

fn wait_unless(withdrawn: &PipeReader, client: &Client) -> Result<()> {
    let mut fds = [PollFd::new(withdrawn, PollFlags::IN), PollFd::new(client, PollFlags::IN)];
    client.poll(&mut fds)?;
    if fds[0].revents().is_empty() { Ok(()) } else { Err(Failure::new("the agent withdrew this")) }
}

impl Proxy {
    /// Returns all that has been said of the call.
    pub(super) fn remember_call(&self, session: &str, update: &Value) -> Value {
        let calls = &mut lock(&self.state).calls;
        let key = format!("{session} {}", update["toolCallId"]);
        let mut call =
            calls.remove(&key).and_then(|call| call.as_object().cloned()).unwrap_or_default();
        call.extend(
            update
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, value)| !value.is_null())
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        if calls.len() >= MAX_REMEMBERED {
            calls.clear();
        }
        if !acp_call::is_finished(update) {
            calls.insert(key, call.clone().into());
        }
        call.into()
    }

    /// What changes after a call has ended is no longer its work. If this is lost, the turn's end says the same.
    pub(super) fn report_done(&self, name: &str, call: &Value) {
        if let (Ok(session), Some(call)) = (self.session(name), call.as_str()) {
            let _ = self.call(&Done {
                session: session.id.into(),
                call: call.into(),
                key: String::new(),
            });
            let _ = self.tell_sandbox(name, Step::CallEnded(call.into()));
        }
    }

    /// Each waits on a thread of its own, so that the agent's other messages flow meanwhile.
    pub(super) fn take_question(self: &Arc<Self>, message: &Message) -> Result<()> {
        let (withdrawn, wanted) = std::io::pipe().doing("make a pipe")?;
        lock(&self.state).questions.insert(message.id.to_string(), wanted);
        let (proxy, message) = (Arc::clone(self), message.clone());
        let work = move || {
            let outcome = proxy.question(&message, &withdrawn);
            lock(&proxy.state).questions.remove(&message.id.to_string());
            match outcome {
                Ok(Some(result)) => proxy.agent.reply(&message.id, result),
                Ok(None) => proxy.editor.send(&message.line),
                Err(failure) => proxy.agent.fail(&message.id, rpc::INTERNAL_ERROR, failure),
            }
        };
        std::thread::Builder::new().spawn(work).map(drop).doing("start a thread")
    }

    /// Says whether the request was in the gate, and so unknown to the editor.
    pub(super) fn withdraw_question(&self, message: &Message) -> bool {
        let id = message.value()["params"]["requestId"].to_string();
        lock(&self.state).questions.remove(&id).is_some()
    }

    /// Returns the agent's answer, or `None` if the request goes on to the editor.
    fn question(&self, message: &Message, withdrawn: &PipeReader) -> Result<Option<Value>> {
        let whole = message.strictly()?;
        let method = message.method.as_deref().unwrap_or_default();
        let params = &whole["params"];
        let is_permission = method == "session/request_permission";
        let name = field(params, "sessionId")?;
        let session = self.session(name)?;
        if !is_permission && self.setup.agent().is_some() {
            return Err(Failure::new(format!("{method} was not offered")));
        }
        let call =
            if is_permission { self.remember_call(name, &params["toolCall"]) } else { Value::Null };
        if self.setup.has_hooks() && call["kind"] == "switch_mode" {
            // Accepting a plan is between the agent and the user.
            return Ok(None);
        }
        let mut gate = self.gate(name, session.cwd.clone(), false)?;
        gate.reports_end = call["toolCallId"].is_string() && !self.setup.has_hooks();
        let turn = gate.opened.session.turn.clone().unwrap_or_default();
        let mut asking = gate.asking(
            turn.to_string(),
            call["toolCallId"]
                .as_str()
                .map_or_else(|| format!("{method} {}", message.id), str::to_owned),
        );
        asking.key = acp_call::expected_key(&call);
        let follow_up = |call, key| FollowUp {
            session: session.id.clone().into(),
            turn: turn.clone(),
            ticket: None,
            call,
            key,
        };
        let asks_again = self.setup.in_editor().is_some_and(|agent| agent.asks_again);
        let follow_up = match method {
            _ if asks_again => Some(follow_up(Some(asking.call.clone()), String::new())),
            "fs/read_text_file" => {
                Some(follow_up(None, acp_call::file_key(field(params, "path")?, None)))
            }
            "fs/write_text_file" => Some(follow_up(
                None,
                acp_call::file_key(field(params, "path")?, Some(field(params, "content")?)),
            )),
            _ => None,
        };
        let cwd = session
            .cwd
            .join(params["cwd"].as_str().or(call["rawInput"]["cwd"].as_str()).unwrap_or_default());
        let input = if is_permission { call.to_string() } else { message.raw_params().to_owned() };
        let blank = Action {
            tool: method.to_owned(),
            input,
            cwd: byleave_host::path::resolve(&cwd).into(),
            ..Action::default()
        };
        let mut build = |assessor: &mut Assessor<'_>| match method {
            "fs/read_text_file" => assessor.add_read(Path::new(field(params, "path")?)).map(drop),
            "fs/write_text_file" => tool::add_change(
                assessor,
                field(params, "path")?,
                Change::Content(field(params, "content")?),
            )
            .map(drop),
            "terminal/create" => tool::add_host_line(assessor, &acp_call::terminal_line(params)?),
            _ => {
                match self.setup.agent() {
                    Some(agent) => agent.assess_acp_call(&call, assessor)?,
                    None => acp_call::assess(&call, assessor)?,
                }
                // The hook did not settle this, so no mode may answer for the person.
                if self.setup.has_hooks() {
                    assessor.add(Effect::Question);
                }
                Ok(())
            }
        };
        let mut wait = |client: &Client, _: &Request| wait_unless(withdrawn, client);
        let refusal = match follow_up.map_or(Ok(None), |follow_up| gate.client.call(&follow_up))? {
            Some(Outcome::Allowed) => None,
            Some(Outcome::Refused(refusal)) => Some(refusal),
            _ => match gate.pass(asking, &blank, &mut build, &mut wait) {
                Ok(GateResult::Refused(refusal)) => Some(refusal),
                Ok(_) => None,
                Err(failure) => {
                    Some(Refusal { reason: failure.to_string(), stop: false, decided: true })
                }
            },
        };
        // The editor carries out all else, on the host.
        if let Some(permit) = gate.permit.take().filter(|_| is_permission) {
            self.tell_sandbox(name, Step::Permitted(permit))?;
        }
        if let Some(warning) = &gate.warning {
            self.tell_user(name, warning);
        }
        match refusal {
            // "Always" is byleave's to remember, so the agent is only ever told "once".
            _ if is_permission => {
                let kind = refusal.map_or(Some("allow_once"), |refusal| {
                    (refusal.decided && !refusal.stop).then_some("reject_once")
                });
                let option = items(&params["options"])
                    .find(|option| kind.is_some_and(|kind| option["kind"] == kind));
                let outcome = option.map_or(
                    json!({ "outcome": "cancelled" }),
                    |option| json!({ "outcome": "selected", "optionId": option["optionId"] }),
                );
                Ok(Some(json!({ "outcome": outcome })))
            }
            Some(refusal) => Err(Failure::refusal(refusal.reason)),
            None => Ok(None),
        }
    }
}
