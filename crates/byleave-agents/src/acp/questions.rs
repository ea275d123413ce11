//! Puts through the gate what an agent asks of the editor: permission, files and terminals.

use super::Proxy;
use crate::gate::{Passage, wait_quietly};
use crate::rpc::{self, Message, lock};
use crate::tool::{self, Change};
use byleave_assess::assessor::Assessor;
use byleave_core::action::Action;
use byleave_core::effect::Effect;
use byleave_core::text::{digest, quote, quote_all};
use byleave_core::{Failure, Result};
use byleave_protocol::call::{FollowUp, Outcome, Refusal};
use serde_json::{Value, json};
use std::path::Path;

/// An agent that never finishes its calls must not fill memory.
const MAX_REMEMBERED: usize = 1000;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn field<'v>(value: &'v Value, name: &str) -> Result<&'v str> {
    value[name].as_str().ok_or_else(|| Failure::new(format!("the request has no text `{name}`")))
}

/// What a tool call does, as far as its description shows. Where that is not enough, it is an outside tool.
fn assess_call(call: &Value, assessor: &mut Assessor<'_>, shown: bool) -> Result<()> {
    let (id, title) = (
        call["toolCallId"].as_str().unwrap_or_default(),
        call["title"].as_str().unwrap_or("unnamed"),
    );
    let command = &call["rawInput"]["command"];
    let line = command.as_str().map(str::to_owned).or_else(|| {
        command.as_array().map(|words| quote_all(words.iter().filter_map(Value::as_str)))
    });
    let locations = || items(&call["locations"]).filter_map(|location| location["path"].as_str());
    match call["kind"].as_str() {
        // Gemini gives the command only as the title.
        Some("execute") => tool::add_host_line(assessor, line.as_deref().unwrap_or(title))?,
        Some("edit" | "delete" | "move") => {
            for change in items(&call["content"]).filter(|content| content["type"] == "diff") {
                let (old, new) =
                    (change["oldText"].as_str().unwrap_or_default(), field(change, "newText")?);
                tool::add_change(
                    assessor,
                    field(change, "path")?,
                    if old.is_empty() {
                        Change::Content(new)
                    } else {
                        Change::Replace { old, new, all: false }
                    },
                    shown,
                )?;
            }
            locations().try_for_each(|path| assessor.file(Path::new(path), true).map(drop))?;
        }
        // A directory may be read for its content, secrets included.
        Some("read") if locations().all(|path| !Path::new(path).is_dir()) => {
            locations().try_for_each(|path| assessor.file(Path::new(path), false).map(drop))?
        }
        Some("think") => assessor.add(Effect::Talk { tool: title.to_owned() }),
        _ => {}
    }
    if assessor.action.effects.is_empty() {
        assessor.add(Effect::Tool {
            tool: call["name"]
                .as_str()
                .or(id.split_once("__").map(|(name, _)| name))
                .unwrap_or(title)
                .to_owned(),
        });
    }
    Ok(())
}

fn terminal_line(params: &Value) -> Result<String> {
    let variables = items(&params["env"])
        .map(|variable| {
            Ok(quote(&format!("{}={}", field(variable, "name")?, field(variable, "value")?)) + " ")
        })
        .collect::<Result<String>>()?;
    let arguments: String = items(&params["args"])
        .map(|word| format!(" {}", quote(word.as_str().unwrap_or_default())))
        .collect();
    // Editors hand the command to a shell as it is.
    Ok(format!(
        "{}{variables}{}{arguments}",
        if variables.is_empty() { "" } else { "env " },
        field(params, "command")?
    ))
}

fn write_key(change: &Value, text: &str) -> String {
    digest(json!(["write", change["path"], change[text]]).to_string())
}

impl Proxy {
    /// Returns all that has been said of the call.
    pub(super) fn remember_call(&self, session: &str, update: &Value) -> Value {
        let (calls, key) =
            (&mut lock(&self.state).calls, format!("{session} {}", update["toolCallId"]));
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
        if update["status"] != "completed" && update["status"] != "failed" {
            calls.insert(key, call.clone().into());
        }
        call.into()
    }

    pub(super) fn question(&self, message: &Message) -> Result<()> {
        let (whole, method) = (message.strictly()?, message.method.as_deref().unwrap_or_default());
        let (params, is_permission) = (&whole["params"], method == "session/request_permission");
        let (name, session) = self.session(params)?;
        if !is_permission && self.setup.agent.is_some() {
            self.agent.fail(&message.id, rpc::NO_SUCH_METHOD, "this was not offered");
            return Ok(());
        }
        let call = if is_permission {
            self.remember_call(&name, &params["toolCall"])
        } else {
            Value::Null
        };
        if self.setup.has_hooks() && call["kind"] == "switch_mode" {
            // Accepting a plan is between the agent and the user.
            self.editor.send(&message.line);
            return Ok(());
        }
        let mut gate = self.gate(&name, session.cwd.clone(), false)?;
        let turn = gate.opened.session.turn.clone().unwrap_or_default();
        let mut asking = gate.asking(
            turn.clone(),
            call["toolCallId"]
                .as_str()
                .map_or_else(|| format!("{method} {}", message.id), str::to_owned),
        );
        asking.key = items(&call["content"])
            .find(|content| content["type"] == "diff")
            .map(|change| write_key(change, "newText"));
        let follow_up = FollowUp {
            session: session.id,
            turn,
            ticket: None,
            call: self.setup.has_hooks().then(|| asking.call.clone()),
            key: if is_permission { String::new() } else { write_key(params, "content") },
        };
        let cwd = session
            .cwd
            .join(params["cwd"].as_str().or(call["rawInput"]["cwd"].as_str()).unwrap_or_default());
        let input = if is_permission { call.to_string() } else { message.raw_params().to_owned() };
        let blank = Action {
            tool: method.to_owned(),
            input,
            cwd: byleave_assess::place::resolve(&cwd).into(),
            ..Action::default()
        };
        let mut build = |assessor: &mut Assessor<'_>, shown| match method {
            "fs/read_text_file" => {
                assessor.file(Path::new(field(params, "path")?), false).map(drop)
            }
            "fs/write_text_file" => tool::add_change(
                assessor,
                field(params, "path")?,
                Change::Content(field(params, "content")?),
                shown,
            )
            .map(drop),
            "terminal/create" => tool::add_host_line(assessor, &terminal_line(params)?),
            _ => assess_call(&call, assessor, shown),
        };
        let refusal = match gate.client.call(&follow_up)? {
            Some(Outcome::Allowed) => None,
            Some(Outcome::Refused(refusal)) => Some(refusal),
            _ => match gate.pass(asking, &blank, &mut build, &mut wait_quietly) {
                Ok(Passage::Refused(refusal)) => Some(refusal),
                Ok(_) => None,
                Err(failure) => {
                    Some(Refusal { reason: failure.to_string(), stop: false, decided: true })
                }
            },
        };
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
                self.agent.reply(&message.id, json!({ "outcome": outcome }));
            }
            Some(refusal) => return Err(Failure::refusal(refusal.reason)),
            None => self.editor.send(&message.line),
        }
        Ok(())
    }
}
