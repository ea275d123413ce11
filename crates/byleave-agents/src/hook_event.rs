//! Answers one event of an agent's hook: in the launch if the agent has a sandbox, and else in the session's supervisor.

use crate::agent::{Agent, Call};
use crate::hook_command::Hook;
use crate::payload::Payload;
use crate::project::Project;
use crate::reply::Reply;
use crate::translation::REPORTED;
use crate::{agents, briefing, launch, version};
use byleave_assess::assessor::Assessor;
use byleave_core::action::{Action, Confinement};
use byleave_core::effect::Effect;
use byleave_core::id::{SessionId, TurnId};
use byleave_core::job::{Job, JobState};
use byleave_core::text::digest_of_json;
use byleave_core::{Code, Failure, Result};
use byleave_host::caller;
use byleave_protocol::Client;
use byleave_protocol::call::{
    BeginTurn, Done, EndSession, EndTurn, FindSession, FollowUp, Interrupt, IsHosted, Jobs, Open,
    Origin, Outcome, SetOwnRules, Started,
};
use byleave_supervisor::adapters::{Adapters, HookCall, ShellSetup};
use byleave_supervisor::brokers::BrokerConnections;
use byleave_supervisor::gate::{self, Gate, GateResult, Waiter};
use byleave_supervisor::news::{News, Step};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const SESSION_GOES_ON: &str = "a command is still running, so its session goes on after /clear, with its mode \
    and with what you have allowed for the session. `byleave rules list` shows that";

#[derive(Default)]
pub(crate) struct HookAnswer {
    /// What the hook has to print.
    pub text: Option<String>,
    /// For the agent's own sandbox.
    pub news: Option<News>,
}

/// The agents, as a supervisor needs them.
pub struct Agents;

impl Adapters for Agents {
    fn answer_hook(&self, call: HookCall<'_>) -> Result<Option<String>> {
        let arguments: Vec<OsString> =
            call.arguments.iter().map(|it| it.as_os_str().into()).collect();
        let agent = agents::of_hook(&arguments)?;
        let hook = Hook::in_home(agent.name(), call.home.clone(), &arguments);
        answer(agent, &hook, &read(agent, call.input)?, Vec::new(), call.brokers, call.waiter)
            .map(|answer| answer.text)
    }

    fn shell_setup(&self, agent: &str) -> Option<ShellSetup> {
        agents::find(agent)?.shell_setup()
    }
}

/// A hook's input, in the terms that all agents share.
pub(crate) fn read(agent: &dyn Agent, input: &[u8]) -> Result<Payload> {
    let mut payload = Payload::parse(input)?;
    payload.hook_event_name = agent.common_event(&payload.hook_event_name).to_owned();
    agent.restate(&mut payload)?;
    Ok(payload)
}

/// Puts a shell line through the gate as the agent's hook would, but without its own rules. Returns the line that the
/// agent would run.
pub fn wrapper_for(agent: &dyn Agent, hook: &Hook, cwd: &Path, line: &str) -> Result<String> {
    let payload = json!({
        "hook_event_name": "PreToolUse",
        "session_id": "trial",
        "cwd": cwd,
        "tool_name": agent.facts().shell_tools[0],
        "tool_input": { "command": line },
    });
    let payload = Payload::parse(payload.to_string().as_bytes())?;
    let mut event = Event::open(Client::start(&hook.home)?, agent, hook, &payload, Origin::Hook)?;
    match event.before_tool(&mut |_, _| Err(Failure::new("the trial line asks for approval")))? {
        Reply::Allow(Some(input)) => Ok(input["command"].as_str().unwrap_or_default().to_owned()),
        Reply::Refuse { reason, .. } => Err(Failure::new(reason)),
        _ => Err(Failure::new("the hook did not wrap the command")),
    }
}

/// `None` if another hook of byleave's does the work.
fn origin(client: &Client, agent: &dyn Agent, hook: &Hook) -> Result<Option<Origin>> {
    if let Some(launch) = &hook.launch {
        return Ok(Some(Origin::Launch(launch.clone().into())));
    }
    let above = caller::text_variable(launch::VARIABLE).unwrap_or_default();
    let Some((launched, launch)) = above.split_once(':') else { return Ok(Some(Origin::Hook)) };
    let is_hosted = || client.call(&IsHosted { launch: launch.into(), process: caller::pid() });
    if caller::confined().is_none() && !is_hosted()? {
        return Ok(Some(Origin::Hook));
    }
    // An installed hook also fires under `byleave run`. An agent that was started further down has only this one, and
    // gets the launch's mode and dock.
    let is_redundant = launched == agent.name() && agent.has_hooks_of(launch);
    Ok((!is_redundant).then(|| Origin::Launch(launch.into())))
}

/// `notes` are for the user.
pub(crate) fn answer(
    agent: &dyn Agent,
    hook: &Hook,
    payload: &Payload,
    notes: Vec<String>,
    brokers: &BrokerConnections,
    waiter: &mut Waiter<'_>,
) -> Result<HookAnswer> {
    let name = payload.hook_event_name.as_str();
    let is_about_a_call = ["PreToolUse", "PermissionRequest"].contains(&name);
    if is_about_a_call && payload.tool_name.is_empty() {
        return Err(Failure::new("the hook's input names no tool"));
    }
    agent.observe(payload, hook)?;
    if (hook.relay && name == "PreToolUse") || (is_about_a_call && agent.passes_by(payload)) {
        return Ok(HookAnswer::default());
    }
    let client = brokers.take(&hook.home)?;
    let Some(origin) = origin(&client, agent, hook)? else {
        brokers.give_back(client);
        return Ok(HookAnswer::default());
    };
    let mut event = Event::open(client, agent, hook, payload, origin)?;
    if is_about_a_call && !hook.relay {
        event.update_own_rules()?;
    }
    let reply = match name {
        "PreToolUse" => event.before_tool(waiter)?,
        "PermissionRequest" => event.question(waiter)?,
        _ => match event.report()? {
            Some(context) if !hook.relay => Reply::Context(context),
            _ => Reply::Nothing,
        },
    };
    let mut answer = agent.spell(payload, hook, reply)?;
    let Event { gate: Gate { client, opened, warning, permit, .. }, turn, step, .. } = event;
    brokers.give_back(client);
    let notes =
        Vec::from_iter(warning.into_iter().chain(notes).map(|note| format!("byleave: {note}")));
    if !notes.is_empty() && name != "PermissionRequest" {
        answer.get_or_insert_with(|| json!({}))["systemMessage"] = notes.join("\n").into();
    }
    let news = Some(News { opened, turn, step: permit.map_or(step, Step::Permitted) });
    Ok(HookAnswer { text: answer.map(|answer| answer.to_string()), news })
}

#[derive(PartialEq, Eq)]
enum Occasion {
    BeforeTool,
    /// The agent's own question about a call.
    Question,
}

/// One event, in its session.
struct Event<'a> {
    agent: &'a dyn Agent,
    hook: &'a Hook,
    payload: &'a Payload,
    gate: Gate,
    /// `None` if only lasting hooks gate the agent.
    launch_directory: Option<PathBuf>,
    session: SessionId,
    turn: TurnId,
    /// What it means for the agent's own sandbox.
    step: Step,
}

impl<'a> Event<'a> {
    fn open(
        client: Client,
        agent: &'a dyn Agent,
        hook: &'a Hook,
        payload: &'a Payload,
        origin: Origin,
    ) -> Result<Self> {
        let continues =
            payload.source.as_deref().is_some_and(|source| !["startup", "clear"].contains(&source));
        // The agent chooses the id, and must not move another launch's conversation into its own session.
        let is_new = || {
            let found = client.call(&FindSession { session: payload.session_id.clone() });
            found.is_err_and(|failure| failure.code == Code::NotFound)
        };
        let is_kept = payload.source.as_deref() == Some("clear")
            && is_new()
            && hook.continue_kept_session(&payload.session_id)?;
        let name = hook.session_name(&payload.session_id)?;
        let launch_directory = match &origin {
            Origin::Launch(id) => {
                Hook { launch: Some(id.to_string()), ..hook.clone() }.launch_directory()
            }
            _ => None,
        };
        let cwd = payload.cwd.clone().into();
        let opening = Open { continues, ..gate::opening(agent.name(), Some(name), cwd, origin)? };
        let mut gate = Gate::open_on(client, &hook.home, &opening)?;
        if is_kept {
            gate.warning = Some(SESSION_GOES_ON.into());
        }
        let (session, turn) =
            (gate.opened.session.id.clone(), payload.turn(gate.opened.session.turn.as_deref()));
        Ok(Self {
            agent,
            hook,
            payload,
            gate,
            launch_directory,
            session,
            turn: turn.into(),
            step: Step::Other,
        })
    }

    /// The agent cannot see through a wrapper, so the gate applies its rules. They can change while it runs.
    fn update_own_rules(&mut self) -> Result<()> {
        let session = &mut self.gate.opened.session;
        let project = Project::of(session);
        let mut found = self.agent.own_rules(&project)?;
        self.agent.translate_reported(self.payload, &project, &mut found);
        if let Some(directory) = &self.launch_directory {
            found.extend(launch::given_rules(directory)?);
        }
        let mut rules = found.restricting(&project);
        // Subagents report rules of their own, and one must not lift those of another that is at work too.
        for earlier in session.options.rules.iter().filter(|rule| rule.origin.ends_with(REPORTED)) {
            if !rules.contains(earlier) {
                rules.push(earlier.clone());
            }
        }
        if rules != session.options.rules {
            session.options.rules = rules.clone();
            self.gate.client.call(&SetOwnRules { session: self.session.clone(), rules })?;
        }
        Ok(())
    }

    /// Tells the broker of an event that needs no verdict. Returns what the model should know.
    fn report(&mut self) -> Result<Option<String>> {
        let (payload, client) = (self.payload, &self.gate.client);
        let (session, turn) = (self.session.clone(), self.turn.clone());
        let briefing = || briefing::at_start(&self.gate.opened.session, self.agent.facts());
        match payload.hook_event_name.as_str() {
            event @ ("SessionStart" | "SubagentStart") => {
                // A launch has said all this itself.
                if event == "SessionStart" && self.launch_directory.is_none() {
                    let rules = self.agent.own_rules(&Project::of(&self.gate.opened.session));
                    let mut notes =
                        rules.map(|rules| rules.lost_restrictions()).unwrap_or_default();
                    notes.extend(
                        self.gate.opened.warnings.iter().cloned().chain(self.version_notice()),
                    );
                    notes.extend(byleave_supervisor::tier::warning());
                    self.gate.warning = Some(notes.join("\n")).filter(|notes| !notes.is_empty());
                }
                return Ok(briefing().filter(|_| !self.agent.is_briefed_with_prompt()));
            }
            "PostToolUse" if self.agent.is_background(payload) => {
                // Not every agent's calls have an id, but every background wrapper ends with its ticket.
                let words = payload.optional("command").unwrap_or_default();
                let ticket = words.split_whitespace().last().unwrap_or_default().to_owned();
                client.call(&Started { ticket: ticket.into() })?;
                self.report_done()?
            }
            "PostToolUse" | "PostToolUseFailure" => self.report_done()?,
            "UserPromptSubmit"
                if payload.is_notice() && self.gate.opened.session.turn.as_ref() == Some(&turn) => {
            }
            "UserPromptSubmit" if payload.agent_id.is_none() => {
                self.turn = payload.turn(Some(&byleave_core::Timestamp::now().to_string())).into();
                self.step = Step::TurnBegan;
                client.call(&BeginTurn {
                    session,
                    turn: self.turn.clone(),
                    prompt: payload.prompt_text(),
                })?;
                if self.agent.is_briefed_with_prompt() && self.gate.opened.session.turn.is_none() {
                    return Ok(briefing());
                }
            }
            event @ ("Stop" | "SubagentStop" | "Interrupt") => {
                if event == "Interrupt" {
                    client.call(&Interrupt { session: session.clone() })?;
                }
                self.step = Step::TurnEnded;
                client.call(&EndTurn { session, turn })?
            }
            "SessionEnd" if self.hook.name_file.is_none() => {
                self.step = Step::TurnEnded;
                if payload.reason == "clear" && self.keep_for_jobs()? {
                    client.call(&Interrupt { session: session.clone() })?;
                    client.call(&EndTurn { session, turn })?
                } else {
                    client.call(&EndSession { session })?
                }
            }
            _ => {}
        }
        Ok(None)
    }

    /// Clearing a conversation leaves the agent's background commands running, and its next commands have to reach them.
    /// So a session that has any goes on. Says whether it does.
    fn keep_for_jobs(&self) -> Result<bool> {
        let is_running = |job: &Job| job.session == self.session && job.state == JobState::Running;
        // An agent that is briefed with a session's first prompt would get no briefing for its new conversation.
        let is_needed = !self.agent.is_briefed_with_prompt()
            && self.gate.client.call(&Jobs {})?.iter().any(is_running);
        self.hook.keep_session(is_needed.then_some(&self.gate.opened.session.name))
    }

    /// An agent can be upgraded long after its hooks were installed.
    fn version_notice(&self) -> Option<String> {
        // A command could have put a program of that name there.
        let workspace = &self.gate.opened.session.workspace;
        let path = caller::variable("PATH")?;
        if std::env::split_paths(&path)
            .any(|entry| entry.is_relative() || entry.starts_with(workspace))
        {
            return None;
        }
        let program = launch::find_program(Path::new(self.agent.name()))?;
        let version = launch::ask_version(&[program.into()]);
        version::new_notice(self.agent.facts(), version.as_ref(), &self.hook.home)
    }

    fn report_done(&mut self) -> Result<()> {
        let key = self.key()?;
        let call = self.payload.call(&self.turn, &key);
        self.step = Step::CallEnded(call.clone().into());
        self.gate.client.call(&Done { session: self.session.clone(), call: call.into(), key })
    }

    fn key(&self) -> Result<String> {
        let mut input = self.agent.normalised(self.payload);
        input.sort_all_objects();
        digest_of_json("", &(&self.payload.tool_name, input)).map_err(Failure::new)
    }

    /// Puts a call through the gate, and returns the input that it has to run with if that differs.
    fn pass(
        &mut self,
        occasion: Occasion,
        waiter: &mut Waiter<'_>,
    ) -> Result<(GateResult, Option<Value>)> {
        let (agent, payload, hook, key) = (self.agent, self.payload, self.hook, self.key()?);
        let mut asking = self.gate.asking(self.turn.to_string(), payload.call(&self.turn, &key));
        (asking.key, asking.subagent) = (Some(key), payload.subagent());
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
        let jobs = || {
            let mut jobs = Client::start(&self.hook.home)?.call(&Jobs {})?;
            jobs.retain(|job| job.session == self.session);
            Ok(jobs)
        };
        let (mut rewritten, is_question) = (None, occasion == Occasion::Question);
        let mut build = |assessor: &mut Assessor<'_>| {
            assessor.variables = agent.facts().variables;
            rewritten =
                agent.assess(&Call { payload, hook, is_question, jobs: &jobs }, assessor)?;
            // byleave's modes assume its own sandbox, so outside that they must not answer for the person.
            if is_question && assessor.action.confinement() != Some(Confinement::Sandbox) {
                assessor.add(Effect::Question);
            }
            Ok(())
        };
        let result = self.gate.pass(asking, &blank, &mut build, waiter)?;
        if matches!(result, GateResult::Allowed) {
            agent.make_way(payload, hook)?;
        }
        Ok((result, rewritten))
    }

    /// What the decision on the call says of the agent's next question about it. It says that only once.
    fn follow_up(&self, ticket: Option<String>, call: Option<String>) -> Result<Option<Outcome>> {
        let (session, turn) = (self.session.clone(), self.turn.clone());
        self.gate.client.call(&FollowUp {
            session,
            turn,
            ticket: ticket.map(Into::into),
            call: call.map(Into::into),
            key: self.key()?,
        })
    }

    fn before_tool(&mut self, waiter: &mut Waiter<'_>) -> Result<Reply> {
        if let Some(call) = self.payload.tool_use_id.clone().filter(|_| self.payload.is_repeated)
            && let Some(Outcome::Allowed) = self.follow_up(None, Some(call))?
        {
            return Ok(Reply::Allow(None));
        }
        Ok(match self.pass(Occasion::BeforeTool, waiter) {
            Ok((GateResult::Allowed, input)) => Reply::Allow(input),
            Ok((GateResult::Granted { ticket }, _)) => {
                Reply::Allow(Some(self.agent.wrap(self.payload, self.hook, &ticket)?))
            }
            Ok((GateResult::Refused(refusal), _)) => {
                Reply::Refuse { reason: refusal.reason, stop: refusal.stop }
            }
            Err(failure) if failure.refused => {
                Reply::Refuse { reason: failure.to_string(), stop: false }
            }
            Err(failure) => return Err(failure),
        })
    }

    fn question(&mut self, waiter: &mut Waiter<'_>) -> Result<Reply> {
        if let Some(reply) = self.agent.settled_question(self.payload, self.hook) {
            return Ok(reply);
        }
        let ticket = self.agent.ticket_in(self.payload, self.hook);
        let refusal = match self.follow_up(ticket, None)? {
            Some(Outcome::Allowed) => return Ok(Reply::Allow(None)),
            Some(Outcome::Refused(refusal)) => refusal,
            _ if self.agent.is_vague(self.payload) => return Ok(Reply::Nothing),
            _ => match self.pass(Occasion::Question, waiter)?.0 {
                GateResult::Allowed => return Ok(Reply::Allow(None)),
                GateResult::Refused(refusal) if refusal.decided => refusal,
                GateResult::Refused(_) | GateResult::Granted { .. } => return Ok(Reply::Nothing),
            },
        };
        Ok(Reply::Refuse { reason: refusal.reason, stop: refusal.stop })
    }
}
