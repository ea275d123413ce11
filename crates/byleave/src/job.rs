//! Claims a ticket and runs its command.

mod arrivals;
mod attendant;
mod connections;
mod lease;
pub mod loopback;
mod output;
mod prepare;
mod program;
mod scripts;
pub mod worker;

pub use prepare::explain;

use crate::output::note;
use attendant::Attendant;
use byleave_assess::pin;
use byleave_core::action::{Profile, Run};
use byleave_core::scan::WorkspaceScan;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use byleave_dock::Docked;
use byleave_host::home::Home;
use byleave_host::os::signals::Signals;
use byleave_host::placeholder::Placeholder;
use byleave_protocol::Client;
use byleave_protocol::call::{CallContext, Checkpoint, Claim, Claimed, GetGrant, GrantDetails};
use byleave_sandbox::{Breach, Exit, KillTimer};
use byleave_supervisor::gate::{self, Waiter};
use connections::Connections;
use lease::Lease;
use prepare::Prepared;
use scripts::ScriptWatch;
use std::cell::RefCell;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const KILLED: i32 = 137;

#[derive(Clone, Copy, Default)]
pub struct Manner {
    /// Whether to learn in which directory the shell ends.
    pub reports_directory: bool,
    /// Whether a person at this terminal can answer the job's requests. Under an agent, it is the model that types.
    pub has_dock: bool,
}

pub struct Ended {
    pub exit: Exit,
    /// Where the shell ended, if that is elsewhere. `/` stands for any place outside the directories that it may change.
    pub directory: Option<PathBuf>,
}

/// A job whose sandbox stands.
struct Ready<'p> {
    peeked: &'p GrantDetails,
    run: &'p Run,
    home: Home,
    manner: Manner,
    prepared: Prepared,
    /// The protected files that there were.
    protected: Vec<OsText>,
    cancellation: Signals,
    scripts: Option<ScriptWatch>,
}

pub fn run(
    client: &Client,
    home: &Home,
    mut ticket: String,
    manner: Manner,
    waiter: &mut Waiter<'_>,
) -> Result<Ended> {
    loop {
        let peeked = client.call(&GetGrant { ticket: ticket.clone().into() })?;
        let claim = Claim { ticket: ticket.into(), targets: peeked.action.targets.clone() };
        check_targets(client, &claim)?;
        let scan_workspace = |root: &Path| gate::scan_workspace(client, &peeked.session.id, root);
        let ready = Ready::new(
            &peeked,
            home,
            manner,
            &|checkpoint| client.call(checkpoint),
            &scan_workspace,
        )?;
        if peeked.action.profile().is_none() {
            // The checkpoint can take seconds, and only now are the scripts watched.
            check_targets(client, &claim)?;
        }
        let asked_at = KillTimer::now();
        let Claimed::Spent(Some(held)) = client.call(&claim)? else {
            drop(ready);
            ticket = gate::ask_again(client, peeked.asking, peeked.action, waiter)?;
            continue;
        };
        let lease = Lease::new(&ready.home, held, asked_at)?;
        return ready.execute(client, &lease, &|status| {
            let unrecorded = |failure| {
                note(format!("the command ran, but its exit was not recorded: {failure}"))
            };
            lease.finish(client, status).unwrap_or_else(unrecorded);
        });
    }
}

/// Refuses unless the files are still as they were sealed.
fn check_targets(client: &Client, sealed: &Claim) -> Result<()> {
    let targets = pin::refresh(&sealed.targets)?;
    if targets != sealed.targets {
        // The broker names the difference, and logs it.
        client.call(&Claim { ticket: sealed.ticket.clone(), targets })?;
        return Err(Failure::refusal("a file changed after the action was approved"));
    }
    Ok(())
}

impl<'p> Ready<'p> {
    fn new(
        peeked: &'p GrantDetails,
        home: &Home,
        manner: Manner,
        checkpoint: &dyn Fn(&Checkpoint) -> Result<Option<String>>,
        scan_workspace: &dyn Fn(&Path) -> Result<WorkspaceScan>,
    ) -> Result<Self> {
        let GrantDetails { asking, action, session, directories: (config, cache) } = peeked;
        let home = Home {
            config: config.to_path_buf(),
            cache: cache.to_path_buf(),
            state: home.state.clone(),
        };
        let run = action
            .run
            .as_ref()
            .ok_or_else(|| Failure::refusal("this ticket is not for a command"))?;
        let checkpoint = || {
            if run.profile.as_ref().is_none_or(Profile::can_write) {
                let call =
                    Checkpoint { asking: asking.clone(), summary: action.summary(), files: None };
                checkpoint(&call)?.iter().for_each(note);
            }
            Ok(())
        };
        let protected = RefCell::new(Vec::new());
        let scan = |root: &Path| {
            scan_workspace(root).inspect(|scan| {
                protected
                    .borrow_mut()
                    .extend(byleave_workspace::new_protected_files::taking_effect(scan))
            })
        };
        let prepared = prepare::prepare(
            &home,
            session,
            action,
            run,
            manner.reports_directory,
            &checkpoint,
            &scan,
        )?;
        let cancellation =
            Signals::catch(&[byleave_sandbox::CANCEL_SIGNAL]).doing("catch signals")?;
        Ok(Self {
            peeked,
            run,
            home,
            manner,
            prepared,
            protected: protected.into_inner(),
            cancellation,
            scripts: ScriptWatch::begin(action)?,
        })
    }

    /// `report` gets the status once the processes are gone, and what they left has been dealt with.
    fn execute(self, client: &Client, lease: &Arc<Lease>, report: &dyn Fn(i32)) -> Result<Ended> {
        let Self {
            peeked: GrantDetails { asking, action, session, .. },
            run,
            home,
            cancellation,
            scripts,
            ..
        } = self;
        let Prepared { mut child, created, placeholders, output, directory } = self.prepared;
        created.keep();
        let started = std::time::SystemTime::now();
        // For the proxy. The command has been forked already, and keeps the user's own limit.
        let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        let _ = rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: most, maximum: most },
        );
        let turn = asking.turn.clone();
        let dock = (self.manner.has_dock && child.has_terminal())
            .then(|| Docked::new(home.clone(), move |request| request.turn == turn));
        let asking = CallContext { of_job: true, ..asking.clone() };
        let connections = child.door.take().map(|door| {
            Connections::new(door, home.clone(), asking, action.clone(), dock.is_some())
        });
        let lease = Arc::clone(lease);
        let mut attendant = Attendant {
            cancellation,
            is_cancelled: false,
            lease,
            output,
            connections,
            scripts,
            dock,
        };
        // The command gets these while it runs. A late one must not keep the workspace from being put in order.
        let held = Signals::hold().doing("catch signals")?;
        let mut exit = child.run(&mut attendant).map_err(explain)?;
        attendant.lease.defuse();
        // A writer waits for this.
        let changed = attendant.scripts.take().filter(|scripts| scripts.has_changed).map(|scripts| {
            format!("the command was killed, because {} was changed while it ran, and the approval covered only what was shown; ask again, and if the line itself changes it, split that into a command of its own", scripts.shown)
        });
        let _closing = Placeholder::remove_all(placeholders);
        let arrived = run.profile.as_ref().filter(|it| !it.write.is_empty()).map(|profile| {
            let check = |client: &Client| {
                arrivals::check(client, session, profile, &self.protected, started)
            };
            // The broker may have restarted meanwhile.
            let remarks = check(client).or_else(|_| check(&Client::start(&home)?));
            remarks.unwrap_or_else(|failure| vec![failure.to_string()])
        });
        drop(held);
        if !attendant.is_cancelled {
            attendant.output.finish();
        }
        let remark = changed.or_else(|| remark(&exit, &attendant, run));
        exit.status = if attendant.output.meter.is_exceeded() { KILLED } else { exit.status };
        report(exit.status);
        remark.iter().chain(arrived.iter().flatten()).for_each(note);
        let mut roots = [&session.workspace].into_iter().chain(&session.options.add_dirs);
        // An agent leaves such a place again by itself, and tells its model so.
        let directory = directory
            .and_then(reported_directory)
            .filter(|directory| directory != action.cwd.path())
            .map(|directory| {
                if roots.any(|root| directory.starts_with(root)) { directory } else { "/".into() }
            });
        Ok(Ended { exit, directory })
    }
}

/// What the model has to know about how the command ended.
fn remark(exit: &Exit, attendant: &Attendant, run: &Run) -> Option<String> {
    let is_submitted = matches!(run.program, byleave_core::action::Program::Source { .. });
    let (what, key, value) = match exit.breach {
        _ if attendant.is_cancelled && attendant.lease.is_lost() => {
            return Some("the command was killed, because its lease could not be renewed".into());
        }
        _ if attendant.is_cancelled => return Some("the command was cancelled".into()),
        _ if attendant.output.meter.is_exceeded() && is_submitted => {
            return Some(format!("the job was killed, because its output passed the {} MiB that are stored", run.limits.output_mib));
        }
        _ if attendant.output.meter.is_exceeded() => ("output", "output_mib", run.limits.output_mib),
        Some(Breach::Time) => ("time", "seconds", run.limits.seconds),
        Some(Breach::Processes) => ("processes", "processes", run.limits.processes),
        Some(Breach::Memory) => ("memory", "memory_mib", prepare::memory_mib(run)),
        Some(Breach::Uncovered) => return Some("the command was killed, because it got at a secret or protected file just as that was saved".into()),
        None => return exit.left_processes.then(|| "processes that the command left running were ended with it; start a server as a command of its own".into()),
    };
    Some(format!(
        "the command was killed at its limit on {what} ({key} = {value}); the user can raise that under [limits] in the policy"
    ))
}

fn reported_directory(reader: OwnedFd) -> Option<PathBuf> {
    let mut buffer = [0; 4097];
    let length = rustix::io::read(reader, &mut buffer).ok()?;
    let reported = Path::new(std::str::from_utf8(&buffer[..length]).ok()?.strip_suffix('\n')?);
    reported.is_absolute().then(|| byleave_host::path::resolve(reported))
}

/// Ends as the program did.
pub fn status(exit: Exit) -> u8 {
    match exit.interrupted_by {
        Some(signal) => byleave_host::os::signals::die_by(signal),
        None => u8::try_from(exit.status).unwrap_or(u8::MAX),
    }
}
