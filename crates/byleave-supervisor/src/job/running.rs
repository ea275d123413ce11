//! A job from its claim to its end: first its command, and then the service that the command may leave.

mod service;

use super::advice::{self, Observed};
use super::broker::Retrying;
use super::changes::Changes;
use super::connections::{Connections, Listeners};
use super::ending::Ending;
use super::lease::Lease;
use super::new_protected_files;
use super::notices::Notices;
use super::prepare::{self, JobRequest, Prepared};
use super::questions::Questions;
use super::stop_pipe::StopPipe;
use super::stored_output::StoredOutput;
use crate::supervisor::{Lifetime, Supervisor};
use byleave_core::checkpoint::Turn;
use byleave_core::job::Port;
use byleave_core::text::OsText;
use byleave_core::{Result, Timestamp};
use byleave_guard::{Guard, GuardSettings};
use byleave_host::channel::Channel;
use byleave_host::relay::{Control, Program};
use byleave_host::wait;
use byleave_protocol::Client;
use byleave_protocol::call::GrantDetails;
use byleave_protocol::supervisor::{Ended, Update};
use byleave_sandbox::Report;
use byleave_workspace::JournalSettings;
use rustix::event::{PollFd, PollFlags};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// Who tells the broker that the job has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finishing {
    Here,
    /// It first has to store the job's output.
    Asker,
}

pub struct RunningJob<'a> {
    supervisor: &'a Supervisor,
    request: &'a JobRequest<'a>,
    grant: &'a GrantDetails,
    prepared: Prepared,
    lease: &'a Lease,
    client: &'a Client,
    notices: Arc<Notices>,
    questions: Arc<Questions>,
    connections: Option<Arc<Connections>>,
    started: SystemTime,
    /// The last path that its guard has refused without a question.
    unwritten: Option<PathBuf>,
    guard: Option<Guard>,
    /// `Some` once the command has exited and left a service.
    stored_output: Option<StoredOutput>,
    stop_pipe: Option<StopPipe>,
    listening: Vec<u16>,
    /// Whether it is a service, and its ports, as the broker last heard.
    described: (bool, Vec<Port>),
}

impl<'a> RunningJob<'a> {
    pub fn new(
        supervisor: &'a Supervisor,
        request: &'a JobRequest<'a>,
        grant: &'a GrantDetails,
        mut prepared: Prepared,
        lease: &'a Lease,
        client: &'a Client,
    ) -> Self {
        let notices = Arc::new(Notices::new(request.asker));
        let questions =
            Questions::new(&request.home, grant, Some(lease.held.job.clone()), &notices, None);
        let Prepared { program, confined, member, .. } = &mut prepared;
        let connections = confined.as_mut().and_then(|confined| {
            confined.created.keep();
            let listeners = Listeners::take(program)?;
            Some(Connections::new(
                listeners,
                &supervisor.names,
                &questions,
                confined.outside.take()?,
                member,
            ))
        });
        Self {
            supervisor,
            request,
            grant,
            prepared,
            lease,
            client,
            notices,
            questions,
            connections,
            started: SystemTime::now(),
            unwritten: None,
            guard: None,
            stored_output: None,
            stop_pipe: None,
            listening: Vec::new(),
            described: (false, Vec::new()),
        }
    }

    fn asker(&self) -> &'a Channel {
        self.request.asker
    }

    fn start_guard(&mut self) -> Result<()> {
        let (Some(link), Some(confined), Some(connections)) =
            (self.prepared.program.guard.take(), &mut self.prepared.confined, &self.connections)
        else {
            return Ok(());
        };
        let Some(boundary) = confined.boundary.take() else { return Ok(()) };
        let (GrantDetails { asking, action, session, .. }, home) = (self.grant, &self.request.home);
        let run = action.run.as_ref().filter(|run| run.limits.checkpoints_mib > 0);
        let journal = run.zip(action.profile()).map(|(run, profile)| JournalSettings {
            state: home.state.clone(),
            home: session.home.to_path_buf(),
            workspace: session.workspace.to_path_buf(),
            roots: boundary.writable().cloned().collect(),
            unrecorded: Vec::new(),
            lists: profile.guarded.clone(),
            turn: Turn::of(session, &asking.turn, action.summary(), Timestamp::now()),
            quota: run.limits.checkpoints_mib.saturating_mul(1 << 20),
        });
        let settings = GuardSettings {
            boundary,
            journal,
            lock_file: home.state.join("guard.lock"),
            made: Arc::clone(&self.supervisor.made),
            gate: Arc::new(Changes {
                mount_points: confined
                    .mount_points
                    .as_ref()
                    .map(Arc::downgrade)
                    .unwrap_or_default(),
                is_lone: session.ephemeral && self.request.options.terminal.is_none(),
                ..Changes::new(&self.questions, connections, &self.supervisor.ports)
            }),
        };
        self.guard = Some(Guard::start(link, settings)?);
        Ok(())
    }

    pub fn run(mut self, finishing: Finishing) {
        let max_output = self.grant.action.run.as_ref().map_or(0, prepare::max_output);
        let starting = Update::Starting { shares_group: self.prepared.shares_group, max_output };
        let terminal = Vec::from_iter(self.prepared.program.terminal.as_ref().map(AsFd::as_fd));
        // An asker that has gone is noticed when its channel is read.
        let _ = self.asker().send_with(&starting, &terminal);
        // These start while the asker answers. Until its answer has been passed on, nothing runs.
        if let Err(failure) = self.start_guard() {
            self.notices.note(&format!("the command cannot change any file: {failure}"));
        }
        self.prepared.output.start();

        let mut ending = self.watch();
        let (mut notes, mut was_interrupted) = (Vec::new(), false);
        if let Ending::Exited { status, left_processes: true, .. } = ending {
            if self.supervisor.lifetime == Lifetime::Session {
                match self.pass_on_output() {
                    None => return self.serve(status),
                    Some(interruption) => (ending, was_interrupted) = (interruption, true),
                }
            } else if self.grant.action.profile().is_none() {
                self.prepared.program.release();
            } else {
                notes.push(self.no_service_note());
            }
        }
        notes.extend(self.put_in_order());
        if !was_interrupted
            && matches!(ending, Ending::Exited { .. } | Ending::Breach(_) | Ending::MonitorLost)
        {
            ending = self.pass_on_output().unwrap_or(ending);
        }
        if let Ending::Exited { status, was_signalled: false, .. } = ending {
            notes.extend(self.advice(status));
        }
        // Now, since a supervisor for one job exits as soon as it has answered.
        self.prepared.confined = None;
        if let Some(note) = self.note_on(&ending) {
            notes.insert(0, note);
        }
        if finishing == Finishing::Here {
            notes.extend(self.finish(ending.status()));
        }
        let was_signalled = matches!(ending, Ending::Exited { was_signalled: true, .. });
        self.answer(ending.status(), was_signalled, notes);
    }

    fn no_service_note(&self) -> String {
        let note = "processes that the command left running were ended with it";
        match self.grant.action.language() {
            Some(_) => note.into(),
            None => format!("{note}; in a session, they go on: `byleave exec --session NAME`"),
        }
    }

    /// For a command that has exited, and whose output has been passed on.
    fn advice(&self, status: u8) -> Vec<String> {
        let (Some(confined), Some(connections), None) =
            (&self.prepared.confined, &self.connections, self.grant.action.language())
        else {
            return Vec::new();
        };
        let (reached, last_output) = (connections.admitted(), self.prepared.output.last_output());
        let seen = Observed {
            action: &self.grant.action,
            home: &self.grant.session.home,
            has_failed: status != 0,
            unwritten: self.unwritten.as_deref(),
            reached: &reached,
            last_output: &last_output,
            has_terminal: self.request.options.terminal.is_some_and(|it| it.streams[2]),
        };
        let mut notes = confined.withheld.advice(&seen);
        notes.extend(connections.remotes.as_ref().and_then(|remotes| remotes.note_on_uploads()));
        for stray in confined.mount_points.iter().flat_map(|it| it.strays(self.started)) {
            notes.push(format!(
                "{0} was made in the sandbox's private home, and not in the user's; `byleave exec --write {0} -- …` asks for the real one",
                stray.display()
            ));
        }
        notes
    }

    fn note_on(&self, ending: &Ending) -> Option<String> {
        ending.note(self.grant.action.run.as_ref()?)
    }

    /// Until the command exits, its service ends, or either has to.
    fn watch(&mut self) -> Ending {
        loop {
            if let Some(ending) = self.interruption() {
                return ending;
            }
            self.describe();
            let Ok([has_report, has_control, has_connections @ ..]) = self.wait() else {
                return Ending::MonitorLost;
            };
            if let Some(output) = &mut self.stored_output {
                output.step(self.lease, self.client);
            }
            if let Some(connections) = &self.connections {
                connections.accept(has_connections);
            }
            if has_control {
                match self.asker().receive() {
                    Ok(Control::TooMuchOutput) => return Ending::TooMuchOutput,
                    Ok(control) => match self.interruption() {
                        Some(ending) => return ending,
                        None => self.prepared.program.control(control),
                    },
                    Err(_) => return Ending::AskerLeft,
                }
            }
            if has_report && let Some(ending) = self.follow_report() {
                return ending;
            }
        }
    }

    /// Says whether the program, the asker and each source of connections have something.
    fn wait(&self) -> std::io::Result<[bool; 5]> {
        let Prepared { program, waker, scripts, .. } = &self.prepared;
        let [proxy, git, names] =
            self.connections.as_ref().map_or([None; 3], |it| it.sources().map(Some));
        let named = [
            Some(program.as_fd()),
            self.stored_output.is_none().then(|| self.asker().as_fd()),
            proxy,
            git,
            names,
        ];
        let mut sources: Vec<BorrowedFd<'_>> = named.into_iter().flatten().collect();
        sources.push(waker.0.as_fd());
        sources.extend(scripts.as_ref().map(AsFd::as_fd));
        sources.extend(self.stop_pipe.as_ref().map(AsFd::as_fd));
        sources.extend(self.stored_output.iter().flat_map(StoredOutput::sources));
        let mut fds = Vec::from_iter(sources.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
        let timeout = self.stored_output.as_ref().and_then(StoredOutput::timeout);
        let mut ready = wait::for_events(&mut fds, timeout)?.into_iter();
        Ok(named.map(|source| source.is_some() && ready.next() == Some(true)))
    }

    /// Why the job must not go on, if it must not.
    fn interruption(&mut self) -> Option<Ending> {
        self.prepared.waker.reset();
        let wakers = &self.supervisor.wakers;
        if self.lease.is_lost() {
            return Some(Ending::LeaseLost);
        }
        if wakers.take_cancellation(self.lease.held.token)
            || self.lease.is_cancelled()
            || self.stop_pipe.as_ref().is_some_and(|pipe| wait::has_input(pipe.as_fd()))
            || (self.stored_output.is_some() && wakers.has_session_ended())
        {
            return Some(Ending::Cancelled);
        }
        if let Some(scripts) = &mut self.prepared.scripts
            && scripts.has_changed()
        {
            return Some(Ending::ScriptChanged(scripts.shown.clone()));
        }
        self.prepared.output.is_over_limit().then_some(Ending::TooMuchOutput)
    }

    fn follow_report(&mut self) -> Option<Ending> {
        let update = match self.prepared.program.next_report() {
            Some(Report::Exited { status, was_signalled, left_processes }) => {
                return Some(Ending::Exited { status, was_signalled, left_processes });
            }
            Some(Report::Finished { status }) => {
                return Some(Ending::Exited {
                    status,
                    was_signalled: false,
                    left_processes: false,
                });
            }
            Some(Report::Breached(breach)) => return Some(Ending::Breach(breach)),
            Some(Report::Listening(ports)) => {
                self.note_ports(ports);
                return None;
            }
            Some(Report::ReadHidden(file)) => {
                let is_command = self.grant.action.language().is_none();
                if let Some(note) =
                    advice::on_hidden_read(&self.grant.action, &file).filter(|_| is_command)
                {
                    self.notices.note(&note);
                }
                return None;
            }
            Some(Report::Stopped) => Update::Stopped,
            Some(Report::WantsTerminal) => Update::WantsTerminal,
            _ => return Some(Ending::MonitorLost),
        };
        let _ = self.asker().send(&update);
        None
    }

    /// Waits until the asker's streams have taken what the command printed, unless that is no longer wanted.
    fn pass_on_output(&mut self) -> Option<Ending> {
        loop {
            let (waker, asker) = (Arc::clone(&self.prepared.waker), self.asker());
            let sources = [self.prepared.output.finish(), asker.as_fd(), waker.0.as_fd()].map(Some);
            let [is_done, has_control, _] = wait::for_input(sources, None).ok()?;
            if let Some(ending) = self.interruption() {
                return Some(ending);
            }
            if is_done {
                return None;
            }
            match has_control.then(|| asker.receive()) {
                Some(Ok(Control::Signal(signal)))
                    if self.request.options.attributes.dies_of(signal) =>
                {
                    return Some(Ending::interrupted_by(signal));
                }
                Some(Err(_)) => return Some(Ending::AskerLeft),
                _ => {}
            }
        }
    }

    /// Ends the job's processes, and deals with what they leave behind. Returns what to say of that.
    fn put_in_order(&mut self) -> Vec<String> {
        self.prepared.program.kill();
        self.lease.stop_timer();
        // A writer waits for this.
        self.prepared.scripts = None;
        self.stop_pipe = None;
        self.questions.end();
        if let Some(connections) = &self.connections {
            connections.end();
        }
        self.prepared.member = Arc::default();
        let notes = self.check_protected_files();
        self.unwritten = self.guard.take().and_then(|mut guard| guard.finish());
        notes
    }

    fn check_protected_files(&mut self) -> Vec<String> {
        let Some((profile, known)) = self
            .grant
            .action
            .profile()
            .zip(self.prepared.confined.as_mut().and_then(|it| it.protected.as_mut()))
        else {
            return Vec::new();
        };
        let broker = Retrying { lease: self.lease, client: self.client };
        new_protected_files::check(&broker, &self.grant.session, profile, known)
            .unwrap_or_else(|failure| vec![failure.to_string()])
    }

    /// Returns what to say if the broker cannot be told.
    fn finish(&self, status: u8) -> Option<String> {
        let failure = self.lease.finish(self.client, status).err()?;
        self.supervisor.brokers.note_lost_call();
        Some(format!("the command ran, but its exit was not recorded: {failure}"))
    }

    fn answer(&self, status: u8, was_signalled: bool, mut notes: Vec<String>) {
        notes.extend(self.supervisor.service_notes.take());
        let ended = Ended { status, was_signalled, directory: self.last_directory(), notes };
        let _ = self.asker().send(&Update::Ended(ended));
    }

    /// See [`Ended::directory`].
    fn last_directory(&self) -> Option<OsText> {
        let mut buffer = [0; 4097];
        let length = rustix::io::read(self.prepared.directory.as_ref()?, &mut buffer).ok()?;
        let reported = Path::new(std::str::from_utf8(&buffer[..length]).ok()?.strip_suffix('\n')?);
        let directory = reported.is_absolute().then(|| byleave_host::path::resolve(reported))?;
        if directory == self.grant.action.cwd.path() {
            return None;
        }
        let session = &self.grant.session;
        let mut roots = [&session.workspace].into_iter().chain(&session.options.add_dirs);
        // An agent leaves any other place again by itself, and tells its model so.
        Some(if roots.any(|root| directory.starts_with(root)) {
            directory.into()
        } else {
            "/".into()
        })
    }
}
