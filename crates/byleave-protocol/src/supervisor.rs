//! What byleave's processes say to a session's supervisor. A connection carries one task.

use crate::VERSION;
use crate::agent_socket::{self, Wish};
use byleave_core::id::{SessionId, Ticket, TurnId};
use byleave_core::request::Request;
use byleave_core::session::Session;
use byleave_core::text::{OsText, digest};
use byleave_core::{Context, Failure, Result};
use byleave_host::caller::{self, ConfinedProcess, Variables};
use byleave_host::channel::Channel;
use byleave_host::home::{self, Home};
use byleave_host::os::attributes::Attributes;
use byleave_host::os::{confinement, process, program, socket};
use byleave_host::terminal::TerminalUse;
use byleave_host::wait;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Stdio;

/// A supervisor that is just leaving, or dying, does not begin a task. The next one takes it.
const MAX_ATTEMPTS: usize = 5;
/// After this, a supervisor is looked at. It may well be busy, as with the first scan of a large workspace.
const TIME_TO_ANSWER: std::time::Duration = std::time::Duration::from_secs(2);

/// The first message of a connection.
#[derive(Serialize, Deserialize)]
pub struct Assignment<T = Task> {
    pub home: Home,
    pub variables: Variables,
    /// Set if a launch passes the task on from its agent's sandbox.
    pub confined: Option<ConfinedProcess>,
    pub task: T,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// The arguments after `byleave hook`, and the hook's input.
    Hook {
        arguments: Vec<OsText>,
        input: Box<RawValue>,
    },
    /// This and the next come with the three standard streams.
    Claim {
        ticket: Ticket,
        run: RunOptions,
    },
    Exec {
        command: Command,
        run: RunOptions,
    },
    /// Opens a port for the rest of the session. With no `to`, it keeps its number if that is free.
    OpenPort {
        port: u16,
        to: Option<u16>,
    },
    /// Opens a port for as long as this connection lasts.
    ForwardPort {
        port: u16,
        to: Option<u16>,
    },
    ClosePort {
        port: u16,
    },
}

/// A command from `byleave exec`.
#[derive(Serialize, Deserialize)]
pub struct Command {
    pub session: SessionId,
    pub turn: TurnId,
    pub argv: Vec<OsText>,
    pub cwd: OsText,
    pub intent: Option<String>,
    pub host: bool,
    pub read: Vec<OsText>,
    pub write: Vec<OsText>,
    pub secrets: Vec<OsText>,
    pub wait: Option<u32>,
    pub unattended: bool,
}

/// What the process that asks for a command has a say in. None of it is what an approval covers.
#[derive(Serialize, Deserialize)]
pub struct RunOptions {
    /// Whether to learn in which directory the shell ends.
    pub reports_directory: bool,
    pub terminal: Option<TerminalUse>,
    pub attributes: Attributes,
}

#[derive(Serialize, Deserialize)]
pub enum Update {
    /// The supervisor is leaving, and has done nothing.
    Retired,
    Failed(Failure),
    /// For the asker's standard error.
    Note(String),
    Waiting(Box<Request>),
    /// From a launch, with the connection to the supervisor on which all updates but the next one come.
    HandedOver,
    /// What a hook has to print.
    HookAnswer(Option<String>),
    /// The grant is spent, and the command waits for `Control::Start`. Its terminal, if it has one, comes with this.
    Starting {
        shares_group: bool,
        max_output: u64,
    },
    Stopped,
    WantsTerminal,
    Ended(Ended),
    /// With its number on the host.
    PortOpened(u16),
    PortClosed,
}

#[derive(Serialize, Deserialize)]
pub struct Ended {
    /// As a shell reports it: 128 plus the number for a signal.
    pub status: u8,
    pub was_signalled: bool,
    /// Where the shell ended, if that is elsewhere. `/` stands for any place outside the directories that it may
    /// change.
    pub directory: Option<OsText>,
    /// For the asker's standard error, after the command's own output.
    pub notes: Vec<String>,
}

/// Where one session's supervisor listens.
pub struct Address {
    directory: PathBuf,
    name: String,
}

impl Address {
    /// A hook knows a session only by its agent and its name. The version keeps this program from reaching a supervisor
    /// that would not understand it.
    pub fn new(home: &Home, agent: &str, session_name: &str) -> Self {
        let name = digest(format!("{VERSION} {agent} {session_name}"))[..32].to_owned();
        Self { directory: home.state.join("supervisors"), name }
    }

    pub fn of(home: &Home, session: &Session) -> Self {
        Self::new(home, &session.agent, &session.name)
    }

    fn path(&self) -> PathBuf {
        self.directory.join(&self.name)
    }

    /// `None` if no supervisor is running.
    fn connect(&self) -> io::Result<Option<UnixStream>> {
        match socket::at(&self.directory, &self.name, |path| UnixStream::connect(path)) {
            Ok(stream) => Ok(Some(stream)),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok(None),
                _ => Err(error),
            },
        }
    }

    fn connect_or_start(&self, home: &Home) -> Result<Channel> {
        let doing = || format!("reach the session's supervisor in {}", self.directory.display());
        let stream = match self.connect() {
            Ok(Some(stream)) => stream,
            _ if confinement::is_inside() => return Err(crate::client::inside_sandbox()),
            Ok(None) => {
                home::make_private(&home.state)
                    .and_then(|()| home::make_private(&self.directory))?;
                self.start().doing(doing())?
            }
            Err(error) => return Err(error).doing(doing()),
        };
        // Another user's supervisor would get this process's environment and streams.
        if socket::peer(&stream).is_none() {
            return Err(Failure::new(format!("{} belongs to another user", home.state.display()))
                .hint("set BYLEAVE_HOME to a directory of your own"));
        }
        Ok(stream.into())
    }

    /// The new supervisor gets its socket ready made, so nobody has to wait for it to listen.
    fn start(&self) -> io::Result<UnixStream> {
        let lock = std::fs::File::open(&self.directory)?;
        lock.lock()?;
        if let Some(stream) = self.connect()? {
            return Ok(stream);
        }
        let _ = std::fs::remove_file(self.path());
        let listener = socket::at(&self.directory, &self.name, |path| UnixListener::bind(path))?;
        let stream = self.connect()?.ok_or(ErrorKind::ConnectionRefused)?;
        drop(lock);
        program::own_command()
            .arg("supervise")
            .arg(self.path())
            .env_clear()
            // More heaps would only hold more memory.
            .env("MALLOC_ARENA_MAX", "2")
            .current_dir("/")
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()?;
        Ok(stream)
    }

    /// Hands over a task, starting the supervisor if need be. Also returns its first update.
    pub fn assign(
        &self,
        home: &Home,
        task: &Task,
        fds: &[BorrowedFd<'_>],
    ) -> Result<(Channel, Received)> {
        if confinement::is_beside_agent() {
            return assign_through_launch(task, fds);
        }
        for _ in 0..MAX_ATTEMPTS {
            let channel = self.connect_or_start(home)?;
            // A task that did not arrive whole has not been begun.
            if send_task(&channel, home, task, fds).is_err() {
                continue;
            }
            wait_for_update(&channel)?;
            match channel.receive_with() {
                Ok((Update::Retired, _)) => {}
                // A reset means that it died with the task unread. Its socket can outlast the news of its death.
                Err(error) if error.kind() == ErrorKind::ConnectionReset => {}
                first => return into_update(first).map(|first| (channel, first)),
            }
        }
        Err(Failure::new("the session's supervisor does not start")
            .hint("nothing ran; `byleave doctor` checks this machine"))
    }
}

/// As [`Address::assign`], from an agent's own sandbox. The launch finds the supervisor.
pub fn assign_through_launch(task: &Task, fds: &[BorrowedFd<'_>]) -> Result<(Channel, Received)> {
    let launch = agent_socket::send(Wish::Task(task), fds)?;
    match receive(&launch)? {
        (Update::HandedOver, mut fds) => {
            Ok((fds.pop().ok_or_else(unexpected)?.into(), receive(&launch)?))
        }
        first => Ok((launch, first)),
    }
}

pub type Received = (Update, Vec<OwnedFd>);

pub fn send_task(
    channel: &Channel,
    home: &Home,
    task: &Task,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    channel.send_with(
        &Assignment {
            home: home.clone(),
            variables: caller::variables(),
            confined: caller::confined(),
            task,
        },
        fds,
    )
}

/// The next update. One that reports a failure is an error.
pub fn receive(channel: &Channel) -> Result<Received> {
    wait_for_update(channel)?;
    into_update(channel.receive_with())
}

fn wait_for_update(channel: &Channel) -> Result<()> {
    while !wait::for_input([Some(channel.as_fd())], Some(TIME_TO_ANSWER)).doing("wait")?[0] {
        // From a sandbox the process cannot be seen.
        let peer = (!confinement::is_inside()).then(|| socket::peer(channel)).flatten();
        if let Some(pid) = peer.filter(|pid| process::is_stopped(*pid)) {
            return Err(Failure::new(format!(
                "the session's supervisor, process {pid}, is stopped"
            ))
            .hint(format!(
                "run `kill -CONT {pid}`, or kill it; the next action starts a new one"
            )));
        }
    }
    Ok(())
}

fn into_update(received: io::Result<Received>) -> Result<Received> {
    match received {
        Ok((Update::Failed(failure), _)) => Err(failure),
        Ok(received) => Ok(received),
        Err(_) => Err(Failure::new("the session's supervisor has died, and its commands with it")
            .hint("nothing runs twice; the next action starts a new supervisor")),
    }
}

pub fn unexpected() -> Failure {
    Failure::new("the session's supervisor gave an answer that does not fit")
        .hint("run `byleave broker stop`; the next action starts a new one")
}

/// Opens a session's port on this machine's loopback until the session ends, and returns its number there.
pub fn open_port(home: &Home, session: &Session, port: u16, to: Option<u16>) -> Result<u16> {
    match Address::of(home, session).assign(home, &Task::OpenPort { port, to }, &[])? {
        (_, (Update::PortOpened(opened), _)) => Ok(opened),
        _ => Err(unexpected()),
    }
}

pub fn close_port(home: &Home, session: &Session, port: u16) -> Result<()> {
    Address::of(home, session).assign(home, &Task::ClosePort { port }, &[]).map(drop)
}

/// Tells a session's supervisor, if it has one, that the session has ended. This never waits.
pub fn retire(home: &Home, session: &Session) {
    let address = Address::of(home, session);
    // It wakes when this connection closes, and finds that its socket is gone.
    let _ = socket::at(&address.directory, &address.name, |path| {
        let connection = socket::connect_without_waiting(path);
        std::fs::remove_file(path).map(|()| drop(connection))
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first supervisor dies once the task has arrived. The second answers.
    fn assign_across_a_death(before_dying: fn(&Channel)) -> Result<Update> {
        let directory = tempfile::tempdir().unwrap();
        let home = Home::at(directory.path()).unwrap();
        let address = Address::new(&home, "exec", "s");
        std::fs::create_dir(&address.directory).unwrap();
        let listener = UnixListener::bind(address.path()).unwrap();
        std::thread::spawn(move || {
            let first = Channel::from(listener.accept().unwrap().0);
            wait::for_input([Some(first.as_fd())], None).unwrap();
            before_dying(&first);
            drop(first);
            let second = Channel::from(listener.accept().unwrap().0);
            second.receive::<Assignment>().unwrap();
            second.send(&Update::PortClosed).unwrap();
        });
        address.assign(&home, &Task::ClosePort { port: 1 }, &[]).map(|(_, (update, _))| update)
    }

    #[test]
    fn a_task_that_a_dying_supervisor_has_not_read_goes_to_the_next() {
        assert!(matches!(assign_across_a_death(|_| {}), Ok(Update::PortClosed)));
    }

    #[test]
    fn a_task_that_it_has_read_is_not_handed_over_again() {
        let outcome = assign_across_a_death(|first| _ = first.receive::<Assignment>().unwrap());
        assert!(outcome.is_err_and(|failure| failure.to_string().contains("has died")));
    }
}
