//! The program that an agent's hooks run. The agents have the same events, and differ in their tools.

use crate::gate::{Gate, Passage, wait_quietly};
use crate::payload::{self, Payload};
use crate::{Agent, briefing, claude, codex, launch};
use byleave_assess::assessor::Assessor;
use byleave_assess::home::Home;
use byleave_core::action::Action;
use byleave_core::effect::Effect;
use byleave_core::text::{OsText, digest};
use byleave_core::{Doing, Failure, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{
    BeginTurn, Done, EndSession, EndTurn, FollowUp, Interrupt, IsHosted, Origin, Outcome, Refusal,
    Started,
};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::io::{Read, Write};

/// Both agents block a tool call on this status, and show standard error to the model.
const BLOCK: u8 = 2;

/// How a hook was set up.
#[derive(Clone, Debug)]
pub struct Hook {
    pub agent: Agent,
    pub home: Home,
    pub launch: Option<String>,
    /// Only bring the agent's own questions to the inbox.
    pub relay: bool,
    /// Holds the editor's name for the session once that is known. Claude Code takes a new one on clearing its context.
    pub name_file: Option<std::path::PathBuf>,
}

/// What differs between agents.
pub(crate) trait Adapter {
    /// Adds a call's effects. With `wraps`, byleave will run a command itself; otherwise the agent does, on the host.
    /// Returns the input that the tool has to be given instead, if any.
    fn assess(
        &self,
        payload: &Payload,
        assessor: &mut Assessor<'_>,
        wraps: bool,
        shown: bool,
    ) -> Result<Option<Value>>;

    /// The tool's input, with its command replaced by a claim.
    fn wrap(&self, payload: &Payload, home: &Home, ticket: &str) -> Result<Value>;

    /// The input without what changes between a call and a question about it.
    fn normalised(&self, payload: &Payload) -> Value {
        payload.input.clone()
    }

    /// Whether the agent reports this call as done once its command has started.
    fn is_background(&self, _: &Payload) -> bool {
        false
    }

    /// Whether the gate has nothing to say about this call.
    fn passes_by(&self, _: &Payload) -> bool {
        false
    }

    /// Whether the agent's question leaves out so much that byleave could show one thing and approve another.
    fn is_vague(&self, _: &Payload) -> bool {
        false
    }

    /// An answer in Claude Code's format, in the agent's own.
    fn spell(&self, answer: Value) -> Value {
        answer
    }
}

/// Runs `byleave hook`, given the arguments after it, and returns the exit status.
pub fn main(arguments: &[OsString]) -> u8 {
    let mut bytes = Vec::new();
    let mut input = std::io::stdin().lock();
    let read = (&mut input).take(payload::MAX_SIZE as u64 + 1).read_to_end(&mut bytes);
    // An agent that is still writing would take a closed pipe for a failure of the hook instead of a refusal.
    let _ = std::io::copy(&mut input.take(1 << 30), &mut std::io::sink());
    let answer = || {
        read.doing("read the hook's input")?;
        let hook = Hook::from_arguments(arguments)?;
        Ok(hook.answer(&Payload::parse(&bytes)?)?.map(|answer| hook.adapter().spell(answer)))
    };
    let failure = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(answer)) {
        Ok(Ok(None)) => return 0,
        Ok(Ok(Some(answer))) => {
            return if writeln!(std::io::stdout(), "{answer}").is_ok() { 0 } else { BLOCK };
        }
        Ok(Err(failure)) => failure,
        Err(_) => Failure::new("byleave crashed"),
    };
    let _ = writeln!(
        std::io::stderr(),
        "byleave: {}",
        byleave_core::text::escape_lines(&failure.to_string())
    );
    // Only a tool call can be blocked. A question that gets no verdict goes to the agent's own dialog.
    let is_relay = arguments.iter().any(|argument| argument == "--relay");
    if is_relay || payload::event_of(&bytes).is_some_and(|event| event != "PreToolUse") {
        0
    } else {
        BLOCK
    }
}

fn specific(event: &str, mut fields: Value) -> Value {
    fields["hookEventName"] = event.into();
    json!({ "hookSpecificOutput": fields })
}

impl Hook {
    fn from_arguments(arguments: &[OsString]) -> Result<Self> {
        let value = |flag: &str| {
            arguments
                .windows(2)
                .find(|pair| pair[0] == flag)
                .map(|pair| std::path::PathBuf::from(&pair[1]))
        };
        Ok(Self {
            agent: arguments
                .first()
                .map(|name| name.to_string_lossy())
                .unwrap_or_default()
                .parse()
                .doing("tell the agent")?,
            home: Home::from_arguments(value)?,
            launch: value("--launch").map(|launch| launch.to_string_lossy().into()),
            relay: arguments.iter().any(|argument| argument == "--relay"),
            name_file: value("--name-file"),
        })
    }

    /// The program and arguments that run this hook.
    pub fn words(&self) -> Result<Vec<String>> {
        let launch = self
            .launch
            .iter()
            .flat_map(|launch| ["--launch", launch])
            .chain(self.relay.then_some("--relay"));
        let mut words = own_command(&["hook", self.agent.name()], &self.home)?;
        words.extend(launch.map(str::to_owned));
        words.extend(
            self.name_file
                .iter()
                .flat_map(|file| ["--name-file".into(), file.to_string_lossy().into()]),
        );
        Ok(words)
    }

    fn adapter(&self) -> &'static dyn Adapter {
        match self.agent {
            Agent::Claude => &claude::Claude,
            Agent::Codex => &codex::Codex,
            Agent::OpenCode => &crate::opencode::OpenCode,
            Agent::Gemini => &crate::gemini::Gemini,
        }
    }

    /// An installed hook also fires under `byleave run`, whose own hook then does the work.
    fn is_redundant(&self) -> Result<bool> {
        let launch = std::env::var(launch::VARIABLE).ok().filter(|_| self.launch.is_none());
        match launch
            .as_deref()
            .and_then(|launch| launch.strip_prefix(self.agent.name())?.strip_prefix(':'))
        {
            Some(launch) => {
                Client::start(&self.home)?.call(&IsHosted { launch: launch.to_owned() })
            }
            None => Ok(false),
        }
    }

    fn answer(&self, payload: &Payload) -> Result<Option<Value>> {
        let event = payload.hook_event_name.as_str();
        let is_about_a_call = ["PreToolUse", "PermissionRequest"].contains(&event);
        if is_about_a_call && payload.tool_name.is_empty() {
            return Err(Failure::new("the hook's input names no tool"));
        }
        if (self.relay && event == "PreToolUse")
            || (is_about_a_call && self.adapter().passes_by(payload))
            || self.is_redundant()?
        {
            return Ok(None);
        }
        let origin = match &self.launch {
            Some(launch) => Origin::Launch(launch.clone()),
            None if self.relay => Origin::Hook(Vec::new()),
            None => Origin::Hook(launch::own_rules(self.agent, &payload.cwd)?.restricting()),
        };
        let continues =
            payload.source.as_deref().is_some_and(|source| !["startup", "clear"].contains(&source));
        let editors_name = self
            .name_file
            .as_ref()
            .map(std::fs::read_to_string)
            .transpose()
            .doing("read the session's name")?;
        let name = editors_name
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| payload.session_id.clone());
        let mut gate = Gate::open(
            self.home.clone(),
            self.agent.name(),
            Some(name),
            payload.cwd.clone().into(),
            origin,
            continues,
        )?;
        let (session, turn) =
            (gate.opened.session.id.clone(), payload.turn(gate.opened.session.turn.as_ref()));
        let context = |text: Option<String>| {
            text.filter(|_| !self.relay)
                .map(|text| specific(event, json!({ "additionalContext": text })))
        };
        match event {
            "PreToolUse" => {
                let mut answer = self.before_tool(payload, &mut gate)?;
                if let Some(warning) = gate.warning {
                    answer.get_or_insert_with(|| json!({}))["systemMessage"] =
                        format!("byleave: {warning}").into();
                }
                return Ok(answer);
            }
            "PermissionRequest" => return self.question(payload, &mut gate),
            "SessionStart" | "SubagentStart" => {
                return Ok(context(briefing::at_start(&gate.opened.session)));
            }
            "PostToolUse" if self.adapter().is_background(payload) => {
                // Gemini's calls have no id, but every background wrapper ends with its ticket.
                let words = payload.optional("command").unwrap_or_default();
                gate.client.call(&Started { ticket: words.rsplit(' ').take(1).collect() })?;
                self.report_done(payload, &gate)?
            }
            "PostToolUse" | "PostToolUseFailure" => {
                self.report_done(payload, &gate)?;
                let output =
                    payload.error.as_deref().or(payload.tool_response.as_deref()).filter(|_| {
                        ["Bash", "bash", "run_shell_command"].contains(&payload.tool_name.as_str())
                    });
                return Ok(context(output.and_then(|output| {
                    briefing::after_command(&gate.opened.session, output.get())
                })));
            }
            "UserPromptSubmit"
                if payload.is_notice() && gate.opened.session.turn.as_ref() == Some(&turn) => {}
            "UserPromptSubmit" if payload.agent_id.is_none() => gate.client.call(&BeginTurn {
                session,
                turn: payload.turn(Some(&byleave_core::Timestamp::now().to_string())),
            })?,
            "Stop" | "SubagentStop" => gate.client.call(&EndTurn { session, turn })?,
            "Interrupt" => {
                gate.client.call(&Interrupt { session: session.clone() })?;
                gate.client.call(&EndTurn { session, turn })?
            }
            "SessionEnd" if self.name_file.is_none() => {
                gate.client.call(&EndSession { session })?
            }
            _ => {}
        }
        Ok(None)
    }

    fn report_done(&self, payload: &Payload, gate: &Gate) -> Result<()> {
        let (session, key) = (&gate.opened.session, self.key(payload));
        let call = payload.call(&payload.turn(session.turn.as_ref()), &key);
        gate.client.call(&Done { session: session.id.clone(), call, key })
    }

    fn key(&self, payload: &Payload) -> String {
        let mut input = self.adapter().normalised(payload);
        input.sort_all_objects();
        digest(json!([payload.tool_name, input]).to_string())
    }

    /// Puts a call through the gate, and returns the input that it has to run with if that differs.
    fn pass(
        &self,
        payload: &Payload,
        gate: &mut Gate,
        is_question: bool,
    ) -> Result<(Passage, Option<Value>)> {
        let key = self.key(payload);
        let turn = payload.turn(gate.opened.session.turn.as_ref());
        let mut asking = gate.asking(turn.clone(), payload.call(&turn, &key));
        asking.key = Some(key);
        let intent = payload
            .optional("description")
            .filter(|_| !payload.tool_name.starts_with("mcp__"))
            .map(str::to_owned);
        let blank = Action {
            tool: payload.tool_name.clone(),
            input: payload.raw_input().to_owned(),
            intent,
            cwd: payload.cwd.clone().into(),
            ..Action::default()
        };
        let typed_into = (payload.tool_name == "write_stdin" && self.agent == Agent::Codex)
            .then(|| codex::parent_job(payload, gate))
            .transpose()?;
        let mut rewritten = None;
        let mut build = |assessor: &mut Assessor<'_>, shown| {
            match &typed_into {
                Some(Some(job)) => return codex::add_typing(payload, Some(job), assessor),
                Some(None) => codex::add_typing(payload, None, assessor)?,
                None => {
                    rewritten = self.adapter().assess(payload, assessor, !is_question, shown)?
                }
            }
            // The agent would ask here, so byleave's modes, which assume its own sandbox, must not answer for the person.
            assessor.action.effects.extend(is_question.then_some(Effect::Question));
            Ok(())
        };
        let passage = gate.pass(asking, &blank, &mut build, &mut wait_quietly)?;
        if let (Passage::Allowed, Agent::Codex, "apply_patch") =
            (&passage, self.agent, payload.tool_name.as_str())
        {
            codex::make_room(payload)?;
        }
        Ok((passage, rewritten))
    }

    fn before_tool(&self, payload: &Payload, gate: &mut Gate) -> Result<Option<Value>> {
        let allow = |input: Option<Value>| match (input, self.agent) {
            (Some(input), _) => {
                Some(json!({ "permissionDecision": "allow", "updatedInput": input }))
            }
            (None, Agent::Claude) => Some(json!({ "permissionDecision": "allow" })),
            // Codex takes a bare allow for a failure.
            (None, _) => None,
        };
        let refusal = match self.pass(payload, gate, false) {
            Ok((Passage::Allowed, input)) => {
                return Ok(allow(input).map(|fields| specific("PreToolUse", fields)));
            }
            Ok((Passage::Granted { ticket }, _)) => {
                return Ok(allow(Some(self.adapter().wrap(payload, &self.home, &ticket)?))
                    .map(|fields| specific("PreToolUse", fields)));
            }
            Ok((Passage::Refused(refusal), _)) => refusal,
            Err(failure) if failure.refused => {
                Refusal { reason: failure.to_string(), stop: false, decided: true }
            }
            Err(failure) => return Err(failure),
        };
        let mut answer = specific(
            "PreToolUse",
            json!({ "permissionDecision": "deny", "permissionDecisionReason": format!("byleave: {}", refusal.reason) }),
        );
        // Codex has no way to stop a turn from a hook, so there the broker refuses the rest of it.
        if refusal.stop && self.agent != Agent::Codex {
            (answer["continue"], answer["stopReason"]) =
                (false.into(), "Stopped from byleave.".into());
        }
        Ok(Some(answer))
    }

    fn question(&self, payload: &Payload, gate: &mut Gate) -> Result<Option<Value>> {
        let ticket = payload
            .optional("command")
            .filter(|_| self.agent == Agent::Claude)
            .and_then(|line| claude::ticket_in(line, &self.home));
        let follow_up = FollowUp {
            session: gate.opened.session.id.clone(),
            turn: payload.turn(gate.opened.session.turn.as_ref()),
            ticket,
            call: None,
            key: self.key(payload),
        };
        let refusal = match gate.client.call(&follow_up)? {
            Some(Outcome::Allowed) => None,
            Some(Outcome::Refused(refusal)) => Some(refusal),
            _ if self.adapter().is_vague(payload) => return Ok(None),
            _ => match self.pass(payload, gate, true)?.0 {
                Passage::Allowed => None,
                Passage::Refused(refusal) if refusal.decided => Some(refusal),
                Passage::Refused(_) | Passage::Granted { .. } => return Ok(None),
            },
        };
        let decision = match refusal {
            None => json!({ "behavior": "allow" }),
            Some(Refusal { reason, stop: true, .. }) if self.agent == Agent::Claude => {
                json!({ "behavior": "deny", "message": reason, "interrupt": true })
            }
            Some(Refusal { reason, .. }) => json!({ "behavior": "deny", "message": reason }),
        };
        Ok(Some(specific("PermissionRequest", json!({ "decision": decision }))))
    }
}

/// The start of every wrapper. It is kept short, since transcripts show it: a claim needs only the socket.
pub(crate) fn claim_command(home: &Home) -> Result<Vec<String>> {
    own_command(&["claim"], &Home::at(&home.state)?)
}

/// This program's absolute path, a subcommand, and the arguments that name the home.
pub(crate) fn own_command(subcommand: &[&str], home: &Home) -> Result<Vec<String>> {
    let program = byleave_assess::home::own_program()?;
    let words = [OsText::from(program)]
        .into_iter()
        .chain(subcommand.iter().map(|word| (*word).into()))
        .chain(home.arguments());
    words
        .map(|word| {
            word.to_str().map(str::to_owned).ok_or_else(|| {
                Failure::new(format!(
                    "{word} is not UTF-8, so it cannot go into an agent's settings"
                ))
            })
        })
        .collect()
}
