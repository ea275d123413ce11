//! The launch's side of a courier, which is what starts when an agent in its sandbox starts byleave. The launch does
//! the work, and tells the courier what to print and how to end. See `byleave_sandbox::courier`.

use crate::asker::Finished;
use crate::gate::waiting_notice;
use byleave_core::{Context, Failure, Result};
use byleave_host::caller::Variables;
use byleave_host::channel::Channel;
use byleave_host::os::process;
use byleave_host::relay::{Control, Exit};
use byleave_host::{terminal, wait};
use byleave_protocol::Client;
use byleave_protocol::supervisor::{self, Ended, Update};
use byleave_sandbox::courier::messages;
use rustix::event::{PollFd, PollFlags};
use rustix::process::Signal;
use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Dropping it without a last order makes the courier fail.
pub struct Courier {
    channel: Channel,
    pub pid: u32,
    /// They are only looked at, and handed to a claim's supervisor.
    streams: [OwnedFd; 3],
    is_hook: bool,
}

/// What a courier was started with.
#[derive(Debug, PartialEq, Eq)]
pub struct CommandLine {
    pub arguments: Vec<OsString>,
    pub variables: Variables,
    is_hook: bool,
}

impl CommandLine {
    pub fn parse(message: &[u8]) -> Option<Self> {
        let (count, texts) = message.split_first_chunk()?;
        let count = u32::from_ne_bytes(*count) as usize;
        let is_hook = count > 2 && messages::is_hook(texts);
        let mut texts = texts.strip_suffix(b"\0")?.split(|byte| *byte == 0);
        let arguments =
            Vec::from_iter(texts.by_ref().take(count).map(|it| OsStr::from_bytes(it).to_owned()));
        let variable = |text: &[u8]| {
            let (name, value) = text.split_at(text.iter().position(|byte| *byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        };
        let variables = texts.filter_map(variable).collect();
        (arguments.len() == count).then_some(Self { arguments, variables, is_hook })
    }
}

fn has_left() -> Failure {
    Failure::new("the asker went away")
}

impl Courier {
    /// `streams` have come with the connection's first message.
    pub fn receive(
        channel: Channel,
        pid: u32,
        streams: Vec<OwnedFd>,
    ) -> Option<(Self, CommandLine)> {
        let line = CommandLine::parse(&channel.receive_bytes().ok()?.0)?;
        Some((
            Self { channel, pid, streams: streams.try_into().ok()?, is_hook: line.is_hook },
            line,
        ))
    }

    /// `None` unless it is a hook. The input also ends if the hook is killed.
    pub fn hooks_input(&self) -> Option<impl Read> {
        self.is_hook.then(|| self.channel.rest())
    }

    pub fn streams(&self) -> [BorrowedFd<'_>; 3] {
        self.streams.each_ref().map(AsFd::as_fd)
    }

    pub fn note(&self, text: impl std::fmt::Display) {
        order(&self.channel, messages::NOTE, terminal::as_note(text).as_bytes());
    }

    pub fn print(&self, text: &str) {
        order(&self.channel, messages::PRINT, text.as_bytes());
    }

    /// Only the whole program can relay a terminal.
    pub fn has_terminal(&self) -> bool {
        self.streams.iter().any(rustix::termios::isatty) || process::has_terminal(self.pid)
    }

    /// Blocks until the broker has a reply, however long a person takes. Gives up if the hook has gone, or nobody reads
    /// its output any more.
    pub fn wait_for_broker(&self, client: &Client) -> Result<()> {
        let mut fds = [
            PollFd::new(&self.channel, PollFlags::empty()),
            PollFd::new(&self.streams[1], PollFlags::empty()),
            PollFd::new(client, PollFlags::IN),
        ];
        client.poll(&mut fds)?;
        if fds[..2].iter().all(|fd| fd.revents().is_empty()) { Ok(()) } else { Err(has_left()) }
    }

    /// Stays with a job to its end, as `asker::follow` does in the whole program. `update` is its first.
    pub fn follow(&self, supervisor: &Channel, mut update: Update) -> Result<Finished> {
        let (mut is_started, mut received) = (false, Vec::new());
        loop {
            match update {
                Update::Note(text) => self.note(text),
                Update::Waiting(request) => self.note(waiting_notice(&request)),
                Update::Starting { .. } => {
                    is_started = true;
                    order(&self.channel, messages::FORWARD_SIGNALS, &[]);
                }
                Update::Stopped if received.contains(&Signal::TSTP.as_raw()) => {
                    received.retain(|signal| *signal != Signal::TSTP.as_raw());
                    order(&self.channel, messages::STOP, &[]);
                }
                Update::Stopped => {}
                Update::Ended(ended) => return Ok(self.finished(ended, &received)),
                _ => return Err(supervisor::unexpected()),
            }
            while let Some(control) = self.next_control(supervisor, is_started)? {
                if let Control::Signal(signal) = control
                    && !received.contains(&signal)
                {
                    received.push(signal);
                }
                // A supervisor that is gone is noticed when its next update is read.
                let _ = supervisor.send(&control);
            }
            (update, _) = supervisor::receive(supervisor)?;
        }
    }

    /// `None` once the supervisor has an update.
    fn next_control(&self, supervisor: &Channel, is_started: bool) -> Result<Option<Control>> {
        let mut fds =
            vec![PollFd::new(&self.channel, PollFlags::IN), PollFd::new(supervisor, PollFlags::IN)];
        // A command that has started finds out by itself that nobody reads its output.
        fds.extend((!is_started).then(|| PollFd::new(&self.streams[1], PollFlags::empty())));
        let ready = wait::for_events(&mut fds, None).doing("follow the command")?;
        let mut byte = [0];
        match ready[..] {
            [true, ..] if rustix::io::read(&self.channel, &mut byte) == Ok(1) => {
                Ok(Some(if byte == [0] { Control::Start } else { Control::Signal(byte[0].into()) }))
            }
            [true, ..] | [_, _, true] => Err(has_left()),
            _ => Ok(None),
        }
    }

    fn finished(&self, ended: Ended, received: &[i32]) -> Finished {
        let Ended { status, was_signalled, directory, notes } = ended;
        for note in notes {
            self.note(note);
        }
        let interrupted_by =
            Some(i32::from(status) - 128).filter(|cause| was_signalled && received.contains(cause));
        Finished { exit: Exit { status, interrupted_by }, directory }
    }

    /// Has it make a symbolic link, in its sandbox.
    pub fn link(&self, target: &Path, link: &Path) {
        order(&self.channel, messages::LINK, &[with_zero(target), with_zero(link)].concat());
    }

    pub fn exit(self, status: u8) {
        self.end(messages::EXIT, &[status]);
    }

    /// Has it end as a command did.
    pub fn imitate(self, exit: Exit) {
        match exit.interrupted_by {
            Some(signal) => self.end(messages::DIE, &[signal as u8]),
            None => self.exit(exit.status),
        }
    }

    /// Not for a hook, which has given its input away.
    pub fn become_whole_program(self) {
        self.end(messages::BECOME_WHOLE_PROGRAM, &[]);
    }

    /// Has it run its one argument as a script.
    pub fn become_shell(self, shell: &Path) {
        self.end(messages::BECOME_SHELL, &with_zero(shell));
    }

    /// The streams go first, since the agent waits for their end.
    fn end(self, kind: u32, data: &[u8]) {
        drop(self.streams);
        order(&self.channel, kind, data);
    }
}

fn with_zero(path: &Path) -> Vec<u8> {
    [path.as_os_str().as_bytes(), b"\0"].concat()
}

/// A courier that is gone needs no order.
fn order(courier: &Channel, kind: u32, data: &[u8]) {
    let order = [&kind.to_ne_bytes(), &(data.len() as u32).to_ne_bytes(), data].concat();
    let _ = terminal::write_to(courier.as_fd(), &order);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(count: u32, texts: &[u8]) -> Option<CommandLine> {
        CommandLine::parse(&[&count.to_ne_bytes(), texts].concat())
    }

    #[test]
    fn empty_arguments_and_odd_variables_arrive_as_they_were() {
        let line = parse(3, b"byleave\0\0a=b\0A=1=2\0no name\0B=\0").unwrap();
        assert_eq!(line.arguments, ["byleave", "", "a=b"]);
        assert_eq!(line.variables, [("A".into(), "1=2".into()), ("B".into(), "".into())]);
    }

    #[test]
    fn only_a_hook_with_an_agent_sends_its_input() {
        let is_hook = |count, texts| parse(count, texts).unwrap().is_hook;
        assert!(is_hook(3, b"byleave\0hook\0claude\0"));
        assert!(!is_hook(3, b"byleave\0hook\0--help\0"));
        assert!(!is_hook(2, b"byleave\0hook\0lower=case\0"));
    }

    #[test]
    fn a_message_that_is_cut_short_is_no_command_line() {
        assert_eq!(parse(3, b"byleave\0hook\0"), None);
        assert_eq!(parse(2, b"byleave\0hook"), None);
        assert_eq!(CommandLine::parse(&[1, 0]), None);
    }
}
