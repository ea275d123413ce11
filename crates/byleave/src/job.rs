//! Claims a ticket and runs its command.

use crate::output::note;
use byleave_agents::gate::{self, Waiter};
use byleave_assess::home::Home;
use byleave_assess::view::{self, Created};
use byleave_assess::{environment, pin};
use byleave_core::action::{Action, Program};
use byleave_core::session::Session;
use byleave_core::{Doing, Failure, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{Claim, Claimed, Finish, Peek, Peeked};
use byleave_sandbox::{Child, Companion, Confinement, Exit, Flow, Signals, Spec};
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

/// Far above the descriptors that scripts pick for themselves.
const DIRECTORY_FD: i32 = 97;

pub struct Ended {
    pub exit: Exit,
    /// Where the shell ended, if that is elsewhere in the directories that it may change.
    pub directory: Option<PathBuf>,
}

struct Cancellation {
    signals: Signals,
    happened: bool,
}

impl Companion for Cancellation {
    fn watched(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.signals.as_fd()]
    }

    fn step(&mut self, _: &[bool], _: &mut Vec<u8>) -> Flow {
        self.happened |= self.signals.take().is_some();
        if self.happened { Flow::Kill } else { Flow::Continue }
    }
}

pub fn explain(error: byleave_sandbox::Error) -> Failure {
    let setting = |name: &str| {
        std::fs::read_to_string(Path::new("/proc/sys").join(name))
            .unwrap_or_default()
            .trim()
            .to_owned()
    };
    let remedy = match error {
        byleave_sandbox::Error::Setup(_) => "nothing ran; `byleave doctor` checks this machine",
        _ if setting("kernel/apparmor_restrict_unprivileged_userns") == "1" => {
            "AppArmor restricts them here; `byleave doctor` prints a profile that lets byleave use them"
        }
        _ if setting("user/max_user_namespaces") == "0" => {
            "run `sudo sysctl user.max_user_namespaces=15000`"
        }
        _ if setting("kernel/unprivileged_userns_clone") == "0" => {
            "run `sudo sysctl kernel.unprivileged_userns_clone=1`"
        }
        _ => {
            "in a container, start it with `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`"
        }
    };
    Failure::new(error).hint(remedy)
}

fn argv(program: &Program, reports_directory: bool) -> Vec<OsString> {
    match program {
        Program::Argv(words) => words.iter().map(|word| word.as_os_str().to_owned()).collect(),
        Program::Line(line) => {
            let report = if reports_directory {
                format!("trap '{{ builtin pwd -P >&{DIRECTORY_FD}; }} 2>/dev/null' EXIT; ")
            } else {
                String::new()
            };
            // Not from PATH, which may start with a directory that sandboxes write to.
            let bash = ["/bin/bash", "/usr/bin/bash"]
                .into_iter()
                .find(|bash| Path::new(bash).exists())
                .unwrap_or("bash");
            [bash, "-c", "--", &format!("{report}{line}"), "bash"].map(Into::into).into()
        }
    }
}

/// Builds the sandbox. It has to exist before the claim, so that no job exists if it cannot.
fn prepare(
    client: &Client,
    home: &Home,
    action: &Action,
    session: &Session,
    pipe: Option<OwnedFd>,
) -> Result<(Child, Created, Vec<view::Placeholder>)> {
    let run =
        action.run.as_ref().ok_or_else(|| Failure::refusal("this ticket is not for a command"))?;
    let (mut created, mut placeholders) = (Created::default(), Vec::new());
    let (confinement, env) = match &run.profile {
        None => (
            Confinement::Host,
            std::env::vars_os()
                .filter(|(name, _)| name != byleave_agents::launch::VARIABLE)
                .collect(),
        ),
        Some(profile) => {
            created = Created::for_grants(action, profile)?;
            let plan = view::plan(action, profile, session, home, &|root| {
                gate::explore(client, &session.id, root)
            })?;
            placeholders = plan.placeholders;
            (Confinement::Sandbox(plan.view), environment::for_sandbox(profile, &session.home))
        }
    };
    let spec = Spec {
        argv: argv(&run.program, pipe.is_some()),
        env,
        cwd: action.cwd.to_path_buf(),
        confinement,
        own_terminal: run.profile.is_some(),
        pass: pipe.map(|pipe| (pipe, DIRECTORY_FD)),
    };
    Ok((Child::prepare(spec).map_err(explain)?, created, placeholders))
}

pub fn run(
    client: &Client,
    home: &Home,
    mut ticket: String,
    reports_directory: bool,
    waiter: &mut Waiter<'_>,
) -> Result<Ended> {
    loop {
        let Peeked { asking, action, session, directories: (config, cache) } =
            client.call(&Peek { ticket: ticket.clone() })?;
        let home = &Home {
            config: config.to_path_buf(),
            cache: cache.to_path_buf(),
            state: home.state.clone(),
        };
        let claim = Claim { ticket, targets: pin::refresh(&action.targets)? };
        if claim.targets != action.targets {
            // The broker names the difference, and logs it.
            client.call(&claim)?;
            return Err(Failure::refusal("a file changed after the action was approved"));
        }
        let flags = rustix::pipe::PipeFlags::CLOEXEC | rustix::pipe::PipeFlags::NONBLOCK;
        let (reader, writer) = reports_directory
            .then(|| rustix::pipe::pipe_with(flags))
            .transpose()
            .doing("make a pipe")?
            .unzip();
        let (child, created, placeholders) = prepare(client, home, &action, &session, writer)?;
        let mut cancellation = Cancellation {
            signals: Signals::catch(&[byleave_broker::CANCEL_SIGNAL]).doing("catch signals")?,
            happened: false,
        };
        let Claimed::Spent(Some(job)) = client.call(&claim)? else {
            drop((child, created, placeholders));
            ticket = gate::ask_again(client, asking, action, waiter)?;
            continue;
        };
        created.keep();
        let exit = child.run(&mut cancellation).map_err(explain)?;
        drop(placeholders);
        // The broker may have restarted meanwhile.
        let finish = Finish { job, status: exit.status };
        client.call(&finish).or_else(|_| Client::start(home)?.call(&finish)).unwrap_or_else(
            |failure| note(format!("the command ran, but its exit was not recorded: {failure}")),
        );
        if cancellation.happened {
            note("the command was cancelled");
        } else if exit.left_processes {
            note(
                "processes that the command left running were ended with it; start a server as a command of its own",
            );
        }
        let is_new_place = |directory: &PathBuf| {
            directory != action.cwd.path()
                && [&session.workspace]
                    .into_iter()
                    .chain(&session.options.add_dirs)
                    .any(|root| directory.starts_with(root))
        };
        return Ok(Ended {
            exit,
            directory: reader.and_then(reported_directory).filter(is_new_place),
        });
    }
}

fn reported_directory(reader: OwnedFd) -> Option<PathBuf> {
    let mut buffer = [0; 4097];
    let length = rustix::io::read(reader, &mut buffer).ok()?;
    Path::new(std::str::from_utf8(&buffer[..length]).ok()?.strip_suffix('\n')?).canonicalize().ok()
}

/// Ends as the program did.
pub fn status(exit: Exit) -> u8 {
    match exit.interrupted_by {
        Some(signal) => byleave_sandbox::die_by(signal),
        None => u8::try_from(exit.status).unwrap_or(u8::MAX),
    }
}
