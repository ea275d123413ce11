//! Keeps what a running agent can see and change in step with its sessions: their directories, their secrets, their
//! turns, and the tool calls that have passed the gate.

use super::identity::{Identity, PermittedHost};
use super::layout::Layout;
use super::needs::Needs;
use crate::gate::scan_workspace;
use crate::lock;
use crate::news::{News, Permit, Step};
use crate::view::{Plan, shows};
use byleave_assess::private_home;
use byleave_core::checkpoint::Turn;
use byleave_core::effect::{Effect, Place};
use byleave_core::id::{CallId, SessionId, TurnId};
use byleave_core::mode::Mode;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result, Timestamp};
use byleave_guard::{Boundary, Guard, Permitted};
use byleave_host::home::{make_private, scratch_root};
use byleave_host::path::resolve_noting;
use byleave_protocol::Client;
use byleave_protocol::call::{Opened, ShowSession};
use byleave_sandbox::{Extension, GuardLink, Mount, View};
use byleave_workspace::JournalSettings;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A directory that holds a part of the sandbox is shown entry by entry, each of which is a mount.
const MAX_ENTRIES: usize = 2000;

/// Only the agent says when a file tool or a fetch is done, so what they were given also ends after this.
const LONGEST_CALL: Duration = Duration::from_secs(120);

/// What one tool call has been given.
struct Loan {
    turn: TurnId,
    call: CallId,
    began: Instant,
    writes: Vec<Permitted>,
    /// The agent runs a command or an outside tool itself, which may change any ordinary file.
    runs_command: bool,
    shown: Vec<PathBuf>,
}

pub struct Reach {
    pub layout: Layout,
    pub guard: Guard,
    identity: Arc<Identity>,
    /// Without the loans.
    view: View,
    loans: Vec<Loan>,
    sessions: HashSet<SessionId>,
    mode: Mode,
    /// The turn to which undo counts the agent's changes, and whether a tool call has named it.
    recorded: Option<(String, bool)>,
    /// The hidden and protected files in each of its directories.
    last_scans: Vec<Vec<OsText>>,
    /// What the guard last heard: the writes that it may permit, and whether it has to ask about the workspace.
    told_guard: Option<(Vec<Permitted>, bool)>,
}

/// The mounts that hide secrets in a directory.
fn covers_in(view: &View, directory: &Path) -> Vec<(OsText, Mount)> {
    let covers = view.iter().filter(|(path, mount)| path.starts_with(directory) && mount.hides());
    covers.map(|(path, mount)| (path.clone().into(), mount.clone())).collect()
}

/// Whether it is an empty directory, or gone.
fn holds_nothing(path: &Path) -> bool {
    match path.read_dir() {
        Ok(mut entries) => entries.next().is_none(),
        Err(_) => path.symlink_metadata().is_err(),
    }
}

pub fn asks_about_workspace(mode: Mode, needs: &Needs) -> bool {
    !matches!(mode, Mode::Sandbox | Mode::FullAccess) && !needs.calls_are_gated
}

/// `None` if undo is off.
pub fn journal(
    layout: &Layout,
    needs: &Needs,
    opened: &Opened,
    turn: &TurnId,
    summary: Option<&str>,
) -> Option<JournalSettings> {
    let Opened { session, settings, .. } = opened;
    let summary =
        summary.map_or_else(|| format!("what {} changed by itself", needs.title), str::to_owned);
    let quota = settings.limits.checkpoints_mib.saturating_mul(1 << 20);
    let settings_files = needs.state.settings.iter().map(|file| &file.path);
    (quota > 0).then(|| JournalSettings {
        state: layout.own.state.clone(),
        home: session.home.to_path_buf(),
        workspace: session.workspace.to_path_buf(),
        roots: layout.profile.write.iter().map(|root| root.to_path_buf()).collect(),
        unrecorded: needs
            .state
            .directories
            .iter()
            .chain(settings_files)
            .map(|it| byleave_host::path::resolve(it))
            .collect(),
        lists: layout.profile.guarded.clone(),
        turn: Turn::of(session, turn, summary, Timestamp::now()),
        quota,
    })
}

impl Reach {
    pub fn new(
        layout: Layout,
        guard: Guard,
        identity: Arc<Identity>,
        view: View,
        mode: Mode,
    ) -> Self {
        Self {
            layout,
            guard,
            identity,
            view,
            loans: Vec::new(),
            sessions: HashSet::new(),
            mode,
            recorded: None,
            last_scans: Vec::new(),
            told_guard: None,
        }
    }

    fn change(
        &self,
        change: impl FnOnce(&mut Boundary, &GuardLink) -> Result<(), byleave_sandbox::Error>
        + Send
        + 'static,
    ) -> Result<()> {
        self.guard
            .change_reach(change)
            .ok_or_else(|| Failure::new("the agent has ended"))?
            .map_err(Failure::new)
    }

    fn extend(&self, extension: Extension) -> Result<()> {
        self.make_way_to(&extension.path)?;
        self.change(|_, link| link.extend(extension))
    }

    /// Gives the sandbox the directory that a path lies in. One of the user's in the home must not be made in the
    /// agent's own, where a write would land unnoticed.
    fn make_way_to(&self, path: &Path) -> Result<()> {
        let (home, directory) =
            (self.layout.grant.session.home.path(), path.parent().unwrap_or(path));
        let top = directory
            .ancestors()
            .find(|it| it.parent() == Some(home) && !private_home::holds(it, home));
        let directories = Vec::from_iter(top.into_iter().chain([directory]).map(Path::to_owned));
        self.change(move |_, link| {
            directories.iter().try_for_each(|it| link.show_that_it_exists(it))
        })
    }

    pub fn follow(&mut self, News { opened, turn, step }: News) -> Result<()> {
        let (session, is_ended) = (&opened.session, opened.session.ended);
        *lock(&self.identity.session) = Some(session.id.clone());
        let is_new = !is_ended && self.sessions.insert(session.id.clone());
        if is_new {
            let scratch = scratch_root().join(&session.id);
            make_private(&scratch_root()).and_then(|()| make_private(&scratch))?;
            self.extend(Extension { path: scratch.into(), writable: true, covers: Vec::new() })?;
        }
        let has_changed = self.layout.follow(session, &opened.settings);
        if has_changed || is_new || matches!(step, Step::TurnBegan) {
            let client = Client::start(&self.layout.own)?;
            let plan = self.layout.plan(&|root| scan_workspace(&client, &session.id, root))?;
            self.catch_up(plan)?;
        }
        self.mode = session.mode;
        match step {
            Step::Other if is_new => self.record(&opened, &turn, None),
            Step::Other => {}
            Step::Permitted(permit) => {
                if permit.effects.iter().any(|effect| matches!(effect, Effect::Write { .. })) {
                    self.record(&opened, &turn, Some(&permit.summary));
                }
                self.lend(turn, &permit)?
            }
            Step::CallEnded(call) => {
                self.guard.settle();
                self.end_call(&call)?
            }
            Step::TurnBegan | Step::TurnEnded => {
                // A subagent's end leaves the others at work. After a new prompt, all earlier calls are over.
                let is_main = matches!(step, Step::TurnBegan)
                    || session.turn.as_ref().is_none_or(|main| *main == turn);
                self.end_loans(|loan| loan.turn == turn || matches!(step, Step::TurnBegan))?;
                if is_main {
                    self.guard.forget_answers();
                    self.recorded = None;
                    self.record(&opened, &turn, None);
                }
            }
        }
        self.tell_guard()
    }

    /// Shows the directories that the plan has and the sandbox lacks, and hides the secrets that have come since.
    pub fn catch_up(&mut self, plan: Plan) -> Result<()> {
        *lock(&self.identity.roots) = self.layout.profile.write.clone();
        let Plan { view, boundary: planned, .. } = plan;
        // First, so that nothing is in sight for a moment that the guard would not protect.
        self.change(|boundary, _| {
            let (agent, approved_outside) =
                (Arc::clone(&boundary.agent), std::mem::take(&mut boundary.approved_outside));
            *boundary = Boundary { agent, approved_outside, ..planned };
            Ok(())
        })?;
        for (path, mount) in &view {
            match mount {
                Mount::Bind { source, .. } if source == path && !shows(&self.view, path) => {
                    let covers = covers_in(&view, path);
                    self.extend(Extension {
                        path: path.clone().into(),
                        writable: false,
                        covers: covers.clone(),
                    })?;
                    self.view.insert(path.clone(), mount.clone());
                    self.view.extend(
                        covers.into_iter().map(|(path, cover)| (path.to_path_buf(), cover)),
                    );
                }
                Mount::Hide | Mount::Redacted(_) if shows(&self.view, path) => {
                    let secret = path.clone();
                    self.change(move |_, link| link.hide(&secret))?;
                    self.view.insert(path.clone(), Mount::Hide);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A turn is listed by its first tool call that changes a file, if it has one.
    fn record(&mut self, opened: &Opened, turn: &TurnId, summary: Option<&str>) {
        let journal = journal(&self.layout, &self.identity.needs, opened, turn, summary);
        let id = journal.as_ref().map(|journal| journal.turn.id.clone()).unwrap_or_default();
        if !self.recorded.as_ref().is_some_and(|(known, is_named)| *known == id && *is_named) {
            self.recorded = Some((id, summary.is_some()));
            self.guard.change_journal(journal);
        }
    }

    /// Follows what has changed on the host with no hook to tell of it: the mode, the policy and the secrets.
    pub fn keep_up(&mut self) -> Result<()> {
        let overdue = self
            .loans
            .iter()
            .filter(|loan| !loan.runs_command && loan.began.elapsed() > LONGEST_CALL);
        for call in Vec::from_iter(overdue.map(|loan| loan.call.clone())) {
            self.end_call(&call)?;
        }
        self.tell_guard()?;
        // A broker that the user has stopped is not started for this.
        let mut current = None;
        let last = lock(&self.identity.session).clone();
        if let Some(session) = last
            && let Some(client) = Client::connect(&self.layout.own)?
        {
            let opened = client.call(&ShowSession { session })?;
            current = self.identity.hosts(&opened.session).then_some((client, opened));
        }
        let mut has_changed = false;
        if let Some((_, Opened { session, settings, .. })) = &current {
            has_changed = self.layout.follow(session, settings);
            self.mode = session.mode;
        }
        let is_writing = self.loans.iter().any(|loan| !loan.writes.is_empty());
        let scan = |root: &Path| {
            let mut scan = match &current {
                Some((client, opened)) => scan_workspace(client, &opened.session.id, root),
                None => self.layout.scan_without_broker(root),
            }?;
            // For a patch, an agent's built-in sandbox makes empty directories with the names of secrets, to mount over.
            // Removing such a one must not count as changing a secret.
            if is_writing {
                scan.hidden
                    .retain(|path| self.view.contains_key(path.path()) || !holds_nothing(path));
            }
            Ok(scan)
        };
        let scans = self
            .layout
            .profile
            .write
            .iter()
            .map(|root| scan(root).map(|it| [it.hidden, it.denied, it.protected].concat()));
        let scans = scans.collect::<Result<Vec<_>>>()?;
        if has_changed || scans != self.last_scans {
            let plan = self.layout.plan(&scan)?;
            self.catch_up(plan)?;
            self.last_scans = scans;
        }
        self.tell_guard()
    }

    fn tell_guard(&mut self) -> Result<()> {
        let permitted = Vec::from_iter(self.loans.iter().flat_map(|loan| loan.writes.clone()));
        let asks = asks_about_workspace(self.mode, &self.identity.needs)
            && !self.loans.iter().any(|loan| loan.runs_command);
        let news = Some((permitted.clone(), asks));
        if self.told_guard != news {
            self.change(move |boundary, _| {
                let agent = Arc::make_mut(&mut boundary.agent);
                (agent.permitted, agent.asks_about_workspace) = (permitted, asks);
                Ok(())
            })?;
            self.told_guard = news;
        }
        Ok(())
    }

    /// Makes possible what a call has been allowed. The paths are those that were judged, and no link in them is
    /// followed again. Scratch space is never lent, since the agent has a say in where that is.
    fn lend(&mut self, turn: TurnId, permit: &Permit) -> Result<()> {
        let call = permit.call.clone();
        let runs_command =
            permit.effects.iter().any(|it| it.is_on_host() || matches!(it, Effect::Tool { .. }));
        self.loans.push(Loan {
            turn,
            call: call.clone(),
            began: Instant::now(),
            writes: Vec::new(),
            runs_command,
            shown: Vec::new(),
        });
        for effect in &permit.effects {
            match effect {
                Effect::Read { path, place: Place::Outside | Place::Secret | Place::System } => {
                    self.show(path)?
                }
                Effect::Write { path, place } if *place != Place::Scratch => {
                    let reads_secret = permit
                        .effects
                        .contains(&Effect::Read { path: path.clone(), place: Place::Secret });
                    let place = if reads_secret { Place::Secret } else { *place };
                    self.last_loan().writes.push(Permitted { path: path.to_path_buf(), place });
                    let is_outside = |directory: &&Path| {
                        !self.layout.profile.write.iter().any(|root| directory.starts_with(root))
                    };
                    if let Some(directory) = path.parent().filter(is_outside) {
                        std::fs::create_dir_all(directory)
                            .doing(format_args!("create {}", directory.display()))?;
                        self.make_way_to(path)?;
                        self.show(path)?;
                    }
                }
                Effect::Connect { domain, port } => {
                    // An agent may ask for HTTPS where it was given HTTP.
                    let ports = [*port].into_iter().chain((*port == 80).then_some(443));
                    lock(&self.identity.permitted_hosts).extend(ports.map(|port| PermittedHost {
                        call: call.clone(),
                        host: (domain.clone(), port),
                        is_approved: permit.is_approved,
                    }));
                }
                _ => {}
            }
        }
        for target in permit.targets.iter().filter(|target| target.named != target.resolved) {
            let mut links = Vec::new();
            resolve_noting(&target.named, &mut |link, _| links.push(link.to_owned()));
            links.retain(|link| {
                !shows(&self.view, link)
                    && !self.view.contains_key(link)
                    && !link.starts_with(scratch_root())
            });
            for link in links {
                self.make_way_to(&link)?;
                self.last_loan().shown.push(link.clone());
                self.change(move |_, sandbox| sandbox.show(&link, false))?;
            }
        }
        Ok(())
    }

    fn last_loan(&mut self) -> &mut Loan {
        let last = self.loans.len() - 1;
        &mut self.loans[last]
    }

    /// Lends a file, or a directory without its secrets.
    fn show(&mut self, path: &Path) -> Result<()> {
        let mut secrets = View::new();
        if path.is_dir() && !shows(&self.view, path) {
            let scan = byleave_workspace::scan::once(
                path,
                &self.layout.grant.session.home,
                &self.layout.profile.guarded,
            )?;
            secrets.extend(
                scan.hidden.iter().chain(&scan.denied).map(|it| (it.to_path_buf(), Mount::Hide)),
            );
            secrets.extend(
                scan.redacted
                    .into_iter()
                    .map(|(it, shown)| (it.to_path_buf(), Mount::Redacted(shown))),
            );
            secrets.remove(path);
        }
        self.show_around_mounts(path, &secrets)
    }

    fn show_around_mounts(&mut self, path: &Path, secrets: &View) -> Result<()> {
        if shows(&self.view, path)
            || secrets.contains_key(path)
            || !(path.is_file() || path.is_dir())
        {
            return Ok(());
        }
        let lent = || self.loans.iter().flat_map(|loan| &loan.shown);
        let is_lent = lent().any(|it| it == path);
        let holds_mounts =
            self.view.keys().chain(lent()).any(|it| it.starts_with(path) && it != path)
                || self.view.get(path).is_some_and(|mount| path.is_dir() && !mount.hides());
        if is_lent || !holds_mounts {
            if !is_lent {
                self.extend(Extension {
                    path: path.into(),
                    writable: false,
                    covers: covers_in(secrets, path),
                })?;
            }
            self.last_loan().shown.push(path.to_owned());
            return Ok(());
        }
        // A mount of the whole would cover what the agent is working with.
        let entries = path.read_dir().doing(format_args!("list {}", path.display()))?;
        for entry in entries.flatten().map(|entry| entry.path()) {
            if self.last_loan().shown.len() >= MAX_ENTRIES {
                return Err(Failure::new(format!(
                    "{} has too many entries to show to the agent",
                    path.display()
                ))
                .hint("name a directory in it, or use a shell command"));
            }
            let is_agents = private_home::holds(&entry, &self.layout.grant.session.home)
                || self.layout.own.directories().iter().any(|own| entry.starts_with(own))
                || self
                    .view
                    .get(&entry)
                    .is_some_and(|mount| !matches!(mount, Mount::Empty | Mount::Directory));
            if !is_agents && !entry.is_symlink() {
                self.show_around_mounts(&entry, secrets)?;
            }
        }
        Ok(())
    }

    /// A file stays in sight until the turn ends, since an agent compares an edit with the file before it asks about it.
    fn end_call(&mut self, call: &CallId) -> Result<()> {
        lock(&self.identity.permitted_hosts).retain(|host| host.call != *call);
        let mut directories = Vec::new();
        for loan in self.loans.iter_mut().filter(|loan| loan.call == *call) {
            loan.runs_command = false;
            let written = std::mem::take(&mut loan.writes).into_iter().map(|file| file.path);
            loan.shown.extend(written.filter(|file| !shows(&self.view, file)));
            directories.extend(loan.shown.extract_if(.., |path| path.is_dir()));
        }
        self.loans.retain(|loan| loan.call != *call || !loan.shown.is_empty());
        self.retract(directories)
    }

    fn end_loans(&mut self, is_over: impl Fn(&Loan) -> bool) -> Result<()> {
        let ended = Vec::from_iter(self.loans.extract_if(.., |loan| is_over(loan)));
        lock(&self.identity.permitted_hosts)
            .retain(|host| !ended.iter().any(|loan| loan.call == host.call));
        let files = ended.into_iter().flat_map(|loan| {
            loan.shown.into_iter().chain(loan.writes.into_iter().map(|file| file.path))
        });
        self.retract(files.filter(|file| !shows(&self.view, file)).collect())
    }

    fn retract(&self, mut paths: Vec<PathBuf>) -> Result<()> {
        paths.retain(|path| !self.loans.iter().any(|loan| loan.shown.contains(path)));
        self.change(move |_, link| paths.iter().try_for_each(|path| link.retract(path)))
    }

    /// For a file that the user has handed to the agent. It stays in sight.
    pub fn give(&mut self, file: &Path) -> Result<()> {
        if !shows(&self.view, file)
            && !self.layout.own.directories().iter().any(|own| file.starts_with(own))
        {
            self.extend(Extension { path: file.into(), writable: false, covers: Vec::new() })?;
            self.view
                .insert(file.to_owned(), Mount::Bind { source: file.to_owned(), writable: false });
        }
        Ok(())
    }
}
