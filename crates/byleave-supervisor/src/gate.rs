//! The asking side of the one path: assess, submit, wait, claim.

use crate::news::Permit;
use byleave_assess::assessor::{Assessor, ScanKind};
use byleave_assess::pin;
use byleave_assess::place::Places;
use byleave_core::action::{Action, ExhibitKind};
use byleave_core::effect::{Effect, Place};
use byleave_core::id::{SessionId, Ticket};
use byleave_core::request::Request;
use byleave_core::scan::WorkspaceScan;
use byleave_core::text::{OsText, escape, shorten};
use byleave_core::{Context, Failure, Result};
use byleave_host::caller;
use byleave_host::channel::Channel;
use byleave_host::home::{Home, user_home};
use byleave_protocol::Client;
use byleave_protocol::call::{
    AgentProcess, CallContext, Checkpoint, Claim, Claimed, Open, Opened, Origin, Outcome, Refusal,
    ScanWorkspace, ShowSession, Submit, Wait,
};
use byleave_protocol::supervisor::Update;
use rustix::event::{PollFd, PollFlags};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

/// A mode that changes this often during one call is being played with.
const MAX_ATTEMPTS: usize = 5;

/// Blocks until the client has a reply, while the request waits.
pub type Waiter<'a> = dyn FnMut(&Client, &Request) -> Result<()> + 'a;

/// Gives up as soon as `asker` is readable, which it is once whoever wants the answer has gone.
pub fn wait_while_wanted(client: &Client, asker: BorrowedFd<'_>) -> Result<()> {
    let mut fds = [PollFd::new(&asker, PollFlags::IN), PollFd::new(client, PollFlags::IN)];
    client.poll(&mut fds)?;
    if fds[0].revents().is_empty() { Ok(()) } else { Err(Failure::new("the asker went away")) }
}

/// Tells the asker what is being waited for, and waits.
pub fn wait_with(asker: &Channel, client: &Client, request: &Request) -> Result<()> {
    asker.send(&Update::Waiting(request.clone().into())).doing("reach the asker")?;
    wait_while_wanted(client, asker.as_fd())
}

pub fn waiting_notice(request: &Request) -> String {
    let why = request.reasons.first().map_or("", |reason| &reason.why);
    let summary = shorten(&escape(&request.summary), 200);
    format!("waiting for approval of `{summary}`: {why}\n  {}", request.how_to_answer())
}

/// The call that finds or creates the session of a new conversation.
pub fn opening(agent: &str, name: Option<String>, cwd: OsText, origin: Origin) -> Result<Open> {
    let (agent, home, process) = (agent.to_owned(), user_home()?.into(), caller::pid());
    let agent_process = match (&origin, caller::confined()) {
        (Origin::Command { .. }, _) => None,
        (_, Some(confined)) => {
            Some(AgentProcess::Confined { workspaces: confined.workspaces, mode: confined.mode })
        }
        (_, None) => Some(AgentProcess::OnHost),
    };
    Ok(Open { agent, name, cwd, home, origin, continues: false, process, agent_process })
}

pub enum GateResult {
    /// The agent may carry the action out.
    Allowed,
    Granted {
        ticket: Ticket,
    },
    Refused(Refusal),
}

/// Fills in an action.
pub type Build<'a> = dyn FnMut(&mut Assessor<'_>) -> Result<()> + 'a;

/// The files that an action writes.
struct Writes {
    named: Vec<OsText>,
    may_be_more: bool,
}

impl Writes {
    fn of(effects: &[Effect]) -> Self {
        let named: Vec<OsText> = effects
            .iter()
            .filter(
                |effect| matches!(effect, Effect::Write { place, .. } if *place != Place::Scratch),
            )
            .filter_map(|effect| Some(effect.path()?.0.clone()))
            .collect();
        let may_be_more = effects.iter().any(|effect| match effect {
            Effect::Command(_) | Effect::Opaque { .. } => true,
            // One that deletes a directory writes more, but a search or a fetch must not answer for what the user
            // saves.
            Effect::Tool { .. } => !named.is_empty(),
            _ => false,
        });
        Self { named, may_be_more }
    }
}

pub struct Gate {
    pub client: Client,
    pub home: Home,
    pub opened: Opened,
    /// For the user, about the last action that passed.
    pub warning: Option<String>,
    /// The asker will say when an action that the agent carries out has ended. Only then can it answer for every file.
    pub reports_end: bool,
    /// The last action that passed, if the agent carries it out itself.
    pub permit: Option<Permit>,
}

impl Gate {
    /// On a connection of its own.
    pub fn open(home: &Home, opening: &Open) -> Result<Self> {
        Self::open_on(Client::start(home)?, home, opening)
    }

    pub fn open_on(client: Client, home: &Home, opening: &Open) -> Result<Self> {
        client.call(opening).map(|opened| Self::new(client, home, opened))
    }

    /// For a session that another process has opened.
    pub(crate) fn join(client: Client, home: &Home, session: &SessionId) -> Result<Self> {
        let opened = client.call(&ShowSession { session: session.clone() })?;
        Ok(Self::new(client, home, opened))
    }

    fn new(client: Client, home: &Home, opened: Opened) -> Self {
        Self { client, home: home.clone(), opened, warning: None, reports_end: false, permit: None }
    }

    pub fn asking(&self, turn: String, call: String) -> CallContext {
        let session = &self.opened.session;
        CallContext {
            session: session.id.clone(),
            turn: turn.into(),
            call: call.into(),
            mode: session.mode,
            key: None,
            wait: session.options.wait,
            unattended: session.options.unattended,
            of_job: false,
            parent_job: None,
            subagent: None,
        }
    }

    /// Says so if git tracks a file that the policy wants hidden.
    pub fn exposure(&self) -> Result<Option<String>> {
        let Opened { session, settings, .. } = &self.opened;
        if settings.hiding.is_empty() && settings.guarded.secrets.paths.is_empty() {
            return Ok(None);
        }
        Ok(scan_workspace(&self.client, &session.id, &session.workspace)?.warning())
    }

    fn assess(
        &self,
        asking: &CallContext,
        blank: &Action,
        build: &mut Build<'_>,
        shown: bool,
    ) -> Result<Action> {
        let Opened { session, settings, .. } = &self.opened;
        // That launch may have a wider mode, or more directories.
        if caller::confined()
            .is_some_and(|process| session.launch.as_deref() != Some(&process.launch))
        {
            return Err(Failure::refusal("another launch has taken this conversation over")
                .hint("nothing ran; try again"));
        }
        let scan = |root: &Path, kind| match kind {
            ScanKind::Kept => scan_workspace(&self.client, &asking.session, root),
            ScanKind::Once => byleave_workspace::scan::once(root, &session.home, &settings.guarded),
        };
        let mut assessor =
            Assessor::new(Places::new(session, settings, &self.home), blank.clone(), &scan);
        assessor.forgoes_hidden = asking.unattended;
        assessor.needs_exhibits = shown;
        build(&mut assessor)?;
        Ok(assessor.action)
    }

    /// Prepares for the agent to carry an action out itself.
    fn make_way(&mut self, asking: CallContext, permit: Permit) -> Result<GateResult> {
        let (writes, summary) = (Writes::of(&permit.effects), permit.summary.clone());
        let covers_all = self.reports_end && writes.may_be_more;
        if covers_all || !writes.named.is_empty() {
            let files = (!covers_all).then(|| writes.named.clone());
            self.warning = self.client.call(&Checkpoint { asking, summary, files })?;
        }
        self.permit = Some(permit);
        Ok(GateResult::Allowed)
    }

    /// `blank` has the tool, its input and its directory.
    pub fn pass(
        &mut self,
        mut asking: CallContext,
        blank: &Action,
        build: &mut Build<'_>,
        waiter: &mut Waiter<'_>,
    ) -> Result<GateResult> {
        let mut pinned = false;
        for _ in 0..MAX_ATTEMPTS {
            let mut action = self.assess(&asking, blank, build, pinned)?;
            if pinned {
                pin::pin(&mut action)?;
            } else if action.is_only_about_files() {
                // It may be a whole file, and neither the decision nor the history reads it. If a person has to,
                // the next attempt brings it.
                action.input.clear();
            }
            let is_run = action.run.is_some();
            let permit = Permit {
                call: asking.call.clone(),
                summary: action.summary(),
                effects: action.effects.clone(),
                targets: action.targets.clone(),
                is_approved: false,
            };
            match submit(&self.client, Submit { asking: asking.clone(), action, pinned }, waiter)? {
                Outcome::Allowed => return self.make_way(asking, permit),
                Outcome::Refused(refusal) => return Ok(GateResult::Refused(refusal)),
                Outcome::Granted { ticket } if is_run => {
                    return Ok(GateResult::Granted { ticket });
                }
                Outcome::Granted { ticket } => {
                    if let Claimed::Spent(_) = self
                        .client
                        .call(&Claim { ticket, targets: pin::refresh(&permit.targets)? })?
                    {
                        return self.make_way(asking, Permit { is_approved: true, ..permit });
                    }
                }
                Outcome::WouldAsk | Outcome::Waiting(_) => pinned = true,
                Outcome::Stale => {
                    self.opened =
                        self.client.call(&ShowSession { session: asking.session.clone() })?;
                    asking.mode = self.opened.session.mode;
                }
            }
        }
        Err(keeps_changing())
    }
}

fn keeps_changing() -> Failure {
    Failure::refusal("the session changed while this was being decided")
        .hint("nothing ran; try again")
}

pub fn scan_workspace(client: &Client, session: &str, root: &Path) -> Result<WorkspaceScan> {
    client.call(&scan_call(session, root))
}

pub fn scan_call(session: &str, root: &Path) -> ScanWorkspace {
    let git_variables = byleave_assess::git::callers_variables();
    ScanWorkspace { session: session.into(), root: root.into(), git_variables }
}

pub fn submit(client: &Client, submit: Submit, waiter: &mut Waiter<'_>) -> Result<Outcome> {
    match client.call(&submit)? {
        Outcome::Waiting(request) => {
            client.send(&Wait { request: request.id.clone() })?;
            waiter(client, &request)?;
            client.receive::<Wait>()
        }
        outcome => Ok(outcome),
    }
}

/// Gets a new ticket for a command whose grant no longer suffices.
pub fn ask_again(
    client: &Client,
    asking: CallContext,
    mut action: Action,
    waiter: &mut Waiter<'_>,
) -> Result<Ticket> {
    action.exhibits.retain(|exhibit| exhibit.kind != ExhibitKind::Script);
    pin::pin(&mut action)?;
    match submit(client, Submit { asking, action, pinned: true }, waiter)? {
        Outcome::Granted { ticket } => Ok(ticket),
        Outcome::Refused(refusal) => Err(Failure::refusal(refusal.reason)),
        _ => Err(keeps_changing()),
    }
}
