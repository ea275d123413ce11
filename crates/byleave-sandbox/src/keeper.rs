//! The forked process that starts a program, passes it signals, reaps what it leaves and reports its end.

use crate::child::{Confinement, Spec};
use crate::supervise::FORWARDED;
use crate::terminal::Pty;
use crate::{Error, Signals, Step, restrict, root, sys};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::stdio::{stderr, stdin, stdout};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

/// How long the tail of a pipeline, such as `> >(tee log)`, may go on after the command has ended.
const GRACE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Build,
    Start,
    Signal(Signal),
}

pub(crate) enum Report {
    Ready,
    Failed(Error),
    Stopped,
    Exited { status: u8, signalled: bool, left_processes: bool },
}

fn send(link: &OwnedFd, message: &[u8]) {
    let _ = rustix::net::send(link, message, SendFlags::NOSIGNAL);
}

fn receive<'b>(link: &OwnedFd, buffer: &'b mut [u8]) -> &'b [u8] {
    let length =
        rustix::io::retry_on_intr(|| rustix::net::recv(link, &mut *buffer, RecvFlags::empty()))
            .map_or(0, |(length, _)| length);
    &buffer[..length]
}

impl Order {
    pub(crate) fn send(self, link: &OwnedFd) {
        match self {
            Self::Build => send(link, b"B"),
            Self::Start => send(link, b"G"),
            Self::Signal(signal) => send(link, &[b'K', signal.as_raw() as u8]),
        }
    }

    fn receive(link: &OwnedFd) -> Option<Self> {
        match receive(link, &mut [0; 2]) {
            b"B" => Some(Self::Build),
            b"G" => Some(Self::Start),
            [b'K', signal] => Signal::from_named_raw((*signal).into()).map(Self::Signal),
            _ => None,
        }
    }
}

impl Report {
    fn send(&self, link: &OwnedFd) {
        match self {
            Self::Ready => send(link, b"R"),
            Self::Failed(Error::Namespaces(cause)) => send(link, format!("N{cause}").as_bytes()),
            Self::Failed(Error::Setup(cause)) => send(link, format!("F{cause}").as_bytes()),
            Self::Stopped => send(link, b"S"),
            Self::Exited { status, signalled, left_processes } => {
                send(link, &[b'X', *status, (*signalled).into(), (*left_processes).into()])
            }
        }
    }

    pub(crate) fn receive(link: &OwnedFd) -> Option<Self> {
        match receive(link, &mut [0; 8192]) {
            b"R" => Some(Self::Ready),
            [b'N', cause @ ..] => {
                Some(Self::Failed(Error::Namespaces(String::from_utf8_lossy(cause).into())))
            }
            [b'F', cause @ ..] => {
                Some(Self::Failed(Error::Setup(String::from_utf8_lossy(cause).into())))
            }
            b"S" => Some(Self::Stopped),
            [b'X', status, signalled, left] => Some(Self::Exited {
                status: *status,
                signalled: *signalled != 0,
                left_processes: *left != 0,
            }),
            _ => None,
        }
    }
}

pub(crate) fn run(spec: &Spec, link: &OwnedFd, pty: Option<&Pty>) -> i32 {
    match set_up(spec, link, pty) {
        Ok(children) => {
            Report::Ready.send(link);
            if Order::receive(link) == Some(Order::Start) {
                keep(spec, link, pty.is_some(), &children);
            }
        }
        Err(error) => Report::Failed(error).send(link),
    }
    0
}

fn set_up(spec: &Spec, link: &OwnedFd, pty: Option<&Pty>) -> Result<Signals, Error> {
    sys::block_signals(&[FORWARDED, &[Signal::TTOU, Signal::TTIN]].concat())
        .step("block signals")?;
    let sandboxed = matches!(spec.confinement, Confinement::Sandbox(_));
    if sandboxed || pty.is_some() {
        process::setsid().step("start a session")?;
    }
    if let Some(Pty { slave, .. }) = pty {
        let errors_too = rustix::termios::isatty(stderr());
        let attached = process::ioctl_tiocsctty(slave)
            .and_then(|()| rustix::stdio::dup2_stdin(slave))
            .and_then(|()| rustix::stdio::dup2_stdout(slave));
        attached
            .and_then(|()| if errors_too { rustix::stdio::dup2_stderr(slave) } else { Ok(()) })
            .step("attach the terminal")?;
    }
    let mut kept: Vec<_> = [Some(link), spec.pass.as_ref().map(|(fd, _)| fd)]
        .into_iter()
        .flatten()
        .map(AsRawFd::as_raw_fd)
        .collect();
    // An agent may have been given descriptors on purpose, as by `--mcp-config <(…)`; ours all close on exec.
    if matches!(spec.confinement, Confinement::Agent) {
        kept.extend(sys::inherited_descriptors());
    }
    sys::close_others(&mut kept).step("close descriptors")?;
    if Order::receive(link) != Some(Order::Build) {
        return Err(Error::Setup("the sandbox is no longer wanted".into()));
    }
    match &spec.confinement {
        Confinement::Sandbox(view) => {
            // A directory's descriptor would lead out of the sandbox by `..`.
            if [stdin(), stdout(), stderr()].iter().any(|fd| {
                rustix::fs::fstat(fd)
                    .is_ok_and(|stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_dir())
            }) {
                return Err(Error::Setup(
                    "a standard stream is a directory; redirect it from a file or /dev/null".into(),
                ));
            }
            root::enter(view, pty.map(|pty| pty.path.as_path()))?;
            sys::raise_loopback().step("bring up the sandbox's loopback")?;
            restrict::apply()?;
            // This process's memory holds the whole environment, which the command must not read.
            process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
                .step("hide the environment")?;
        }
        Confinement::Host => {
            process::set_child_subreaper(Some(process::getpid())).step("adopt orphans")?
        }
        Confinement::Agent => {}
    }
    std::env::set_current_dir(&spec.cwd).step(format_args!("enter {}", spec.cwd.display()))?;
    sys::reset_signal(Signal::CHILD);
    Signals::catch(&[Signal::CHILD]).step("watch for exits")
}

fn start(spec: &Spec, own_group: bool, foreground: bool) -> Result<Pid, u8> {
    let (program, arguments) = spec.argv.split_first().ok_or(127)?;
    let mut command = std::process::Command::new(program);
    command.args(arguments).env_clear().envs(spec.env.iter().cloned());
    if own_group {
        command.process_group(0);
    }
    sys::prepare_exec(
        &mut command,
        foreground,
        spec.pass.as_ref().map(|(fd, number)| (fd.as_raw_fd(), *number)),
    );
    command.spawn().map(|child| Pid::from_child(&child)).map_err(|error| {
        let missing = error.kind() == std::io::ErrorKind::NotFound;
        let place = if matches!(spec.confinement, Confinement::Sandbox(_)) {
            " in the sandbox"
        } else {
            ""
        };
        eprintln!(
            "byleave: cannot run {program:?}{place}: {}",
            if missing { "no such program".to_owned() } else { error.to_string() }
        );
        if missing { 127 } else { 126 }
    })
}

fn keep(spec: &Spec, link: &OwnedFd, has_terminal: bool, children: &Signals) {
    let sandboxed = matches!(spec.confinement, Confinement::Sandbox(_));
    let own_group = sandboxed || has_terminal;
    let program = match start(spec, own_group, has_terminal) {
        Ok(pid) => pid,
        Err(status) => {
            return Report::Exited { status, signalled: false, left_processes: false }.send(link);
        }
    };
    let signal = |signal| {
        let _ = if own_group {
            process::kill_process_group(program, signal)
        } else {
            process::kill_process(program, signal)
        };
    };
    let end = 'running: loop {
        let mut fds = [PollFd::new(link, PollFlags::IN), PollFd::new(children, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| poll(&mut fds, None)).is_err() {
            break None;
        }
        if !fds[0].revents().is_empty() {
            match Order::receive(link) {
                Some(Order::Signal(forwarded)) => signal(forwarded),
                _ => break None,
            }
        }
        while children.take().is_some() {}
        while let Ok(Some((pid, status))) =
            process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            match (pid == program, status.exit_status(), status.terminating_signal()) {
                (true, Some(code), _) => break 'running Some((code as u8, false)),
                (true, _, Some(signal)) => break 'running Some((128 + signal as u8, true)),
                (true, None, None) => Report::Stopped.send(link),
                (false, ..) => {}
            }
        }
    };
    match (&spec.confinement, end) {
        (Confinement::Host, None | Some((_, true))) => kill_descendants(),
        (Confinement::Agent, None) => signal(Signal::HUP),
        _ => {}
    }
    if let Some((status, signalled)) = end {
        Report::Exited {
            status,
            signalled,
            left_processes: sandboxed && !signalled && outlive_grace(children),
        }
        .send(link);
    }
}

fn outlive_grace(children: &Signals) -> bool {
    let deadline = Instant::now() + GRACE;
    loop {
        while children.take().is_some() {}
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
        if !sys::others_live() {
            return false;
        }
        let Some(left) = deadline.checked_duration_since(Instant::now()) else { return true };
        let _ = poll(
            &mut [PollFd::new(children, PollFlags::IN)],
            Timespec::try_from(left).ok().as_ref(),
        );
    }
}

/// Orphans come to this process, so killing its children until there are none kills the whole tree.
fn kill_descendants() {
    let own = process::getpid().as_raw_nonzero().to_string();
    let is_child = |pid: &Pid| {
        let stat =
            std::fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).unwrap_or_default();
        String::from_utf8_lossy(&stat)
            .rsplit(')')
            .next()
            .and_then(|fields| fields.split_whitespace().nth(1))
            == Some(&own)
    };
    loop {
        let pids = std::fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        let killed: Vec<Pid> = pids
            .filter(is_child)
            .filter(|pid| process::kill_process(*pid, Signal::KILL).is_ok())
            .collect();
        if killed.is_empty() {
            return;
        }
        for pid in killed {
            let _ = process::waitpid(Some(pid), WaitOptions::empty());
        }
    }
}
