//! The forked process that starts a program, passes it signals, reaps what it leaves and reports its end.

use crate::child::{Confinement, Spec};
use crate::link::{Order, Report};
use crate::supervise::FORWARDED;
use crate::watch::Watch;
use crate::{Door, Error, Step, View, input, restrict, root, sys, view};
use byleave_host::os::signals::Signals;
use byleave_host::terminal::Pty;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::stdio::{stderr, stdin, stdout};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

/// How long the tail of a pipeline, such as `> >(tee log)`, may go on after the command has ended.
const GRACE: Duration = Duration::from_millis(100);

/// What the keeper holds while its program runs.
struct Kept {
    children: Signals,
    watch: Watch,
    input: Option<input::Original>,
}

pub(crate) fn run(spec: &Spec, link: &OwnedFd, pty: Option<&Pty>) -> i32 {
    match set_up(spec, link, pty) {
        Ok((kept, door)) => {
            let port = door
                .as_ref()
                .and_then(|door| door.listener.local_addr().ok())
                .map(|address| address.port());
            Report::Ready(door).send(link);
            if matches!(Order::receive(link), Some(Order::Start)) {
                keep(spec, link, pty.is_some(), port, kept);
            }
        }
        Err(error) => {
            Report::Failed(error).send(link);
            // Leaving now would fail the other process in some other way, before it has read the cause.
            crate::link::outlast(link);
        }
    }
    0
}

fn set_up(spec: &Spec, link: &OwnedFd, pty: Option<&Pty>) -> Result<(Kept, Option<Door>), Error> {
    sys::block_signals(&[FORWARDED, &[Signal::TTOU, Signal::TTIN]].concat())
        .step("block signals")?;
    let sandboxed = matches!(spec.confinement, Confinement::Sandbox);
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
    let [output, errors] = &spec.streams;
    output
        .iter()
        .try_for_each(rustix::stdio::dup2_stdout)
        .and_then(|()| errors.iter().try_for_each(rustix::stdio::dup2_stderr))
        .step("attach the output")?;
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
    if !matches!(Order::receive(link), Some(Order::Begin)) {
        return Err(unwanted());
    }
    if matches!(spec.confinement, Confinement::Host) {
        process::set_child_subreaper(Some(process::getpid())).step("adopt orphans")?;
    }
    let input = if sandboxed { input::make_read_only()? } else { None };
    let view = sandboxed.then(|| confine(spec, link, pty)).transpose()?;
    std::env::set_current_dir(&spec.cwd).step(format_args!("enter {}", spec.cwd.display()))?;
    sys::reset_signal(Signal::CHILD);
    let view = view.as_ref();
    let door = view.map(|_| Door::open()).transpose().step("open the proxy's socket")?;
    let children = Signals::catch(&[Signal::CHILD]).step("watch for exits")?;
    let watch = Watch::new(spec.limits, view).step("watch the mounts")?;
    Ok((Kept { children, watch, input }, door))
}

fn unwanted() -> Error {
    Error::Setup("the sandbox is no longer wanted".into())
}

/// What does not depend on the view comes first, while the other process is still planning that.
fn confine(spec: &Spec, link: &OwnedFd, pty: Option<&Pty>) -> Result<View, Error> {
    // A directory's descriptor would lead out of the sandbox by `..`.
    if [stdin(), stdout(), stderr()].iter().any(|fd| {
        rustix::fs::fstat(fd)
            .is_ok_and(|stat| rustix::fs::FileType::from_raw_mode(stat.st_mode).is_dir())
    }) {
        return Err(Error::Setup(
            "a standard stream is a directory; redirect it from a file or /dev/null".into(),
        ));
    }
    if spec.network.is_none() {
        sys::unshare_network()
            .map_err(|error| Error::Namespaces(format!("making a network is refused: {error}")))?;
    }
    Report::Begun.send(link);
    let root = root::begin(pty.map(|pty| pty.path.as_path()))?;
    sys::raise_loopback().step("bring up the sandbox's loopback")?;
    restrict::apply()?;
    let Some(Order::Finish(packed)) = Order::receive(link) else { return Err(unwanted()) };
    let view = view::unpack(packed).step("read the sandbox's view")?;
    root::enter(root, &view)?;
    // The keeper counts processes only now and then, which alone would not stop a fork bomb.
    if let Some(most) =
        spec.limits.map(|limits| limits.processes.saturating_mul(2).saturating_add(256))
    {
        let _ = process::setrlimit(
            process::Resource::Nproc,
            process::Rlimit { current: Some(most), maximum: Some(most) },
        );
    }
    // This process's memory holds the whole environment, which the command must not read.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).step("hide the environment")?;
    Ok(view)
}

fn start(
    spec: &Spec,
    own_group: bool,
    foreground: bool,
    proxy_port: Option<u16>,
) -> Result<Pid, u8> {
    let (program, arguments) = spec.argv.split_first().ok_or(127)?;
    let mut command = std::process::Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(spec.env.iter().cloned())
        .envs(proxy_port.into_iter().flat_map(byleave_proxy::variables));
    if own_group {
        command.process_group(0);
    }
    sys::prepare_exec(
        &mut command,
        foreground,
        matches!(spec.confinement, Confinement::Sandbox),
        spec.pass.as_ref().map(|(fd, number)| (fd.as_raw_fd(), *number)),
    );
    command.spawn().map(|child| Pid::from_child(&child)).map_err(|error| {
        let missing = error.kind() == std::io::ErrorKind::NotFound;
        let place =
            if matches!(spec.confinement, Confinement::Sandbox) { " in the sandbox" } else { "" };
        eprintln!(
            "byleave: cannot run {program:?}{place}: {}",
            if missing { "no such program".to_owned() } else { error.to_string() }
        );
        if missing { 127 } else { 126 }
    })
}

fn keep(spec: &Spec, link: &OwnedFd, has_terminal: bool, proxy_port: Option<u16>, kept: Kept) {
    let Kept { ref children, mut watch, input } = kept;
    let sandboxed = matches!(spec.confinement, Confinement::Sandbox);
    let own_group = sandboxed || has_terminal;
    let program = match start(spec, own_group, has_terminal, proxy_port) {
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
        let mut fds = vec![PollFd::new(link, PollFlags::IN), PollFd::new(children, PollFlags::IN)];
        fds.extend(watch.mounts.as_ref().map(|mounts| PollFd::new(mounts, PollFlags::PRI)));
        let timeout = watch.timeout().and_then(|timeout| Timespec::try_from(timeout).ok());
        if rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref())).is_err() {
            break None;
        }
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        if let Err(breach) = watch.check(ready.get(2) == Some(&true)) {
            Report::Breached(breach).send(link);
            break None;
        }
        if ready[0] {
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
    drop(input);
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
