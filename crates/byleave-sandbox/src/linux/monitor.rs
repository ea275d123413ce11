//! The process that starts one program, passes it signals, keeps it within its limits, adopts what it leaves running
//! and reports its end.

use super::inside::{Entered, Inside, Sandboxed, own_processes};
use super::messages::{self, MonitorOrder};
use super::processes::Tree;
use super::{input, limits, listener, network, restrict, root, sys};
use crate::error::{Error, Step};
use crate::spec::{Breach, Confinement, Report, Spec, Streams};
use byleave_host::channel::Channel;
use byleave_host::os::signals::Signals;
use byleave_host::terminal::{Pty, TerminalUse};
use byleave_host::wait;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long the tail of a pipeline, such as `> >(tee log)`, may go on after the command has ended, and still be part
/// of it.
const GRACE: Duration = Duration::from_millis(100);
/// How often a sandboxed program is measured.
const TICK: Duration = Duration::from_millis(250);
/// Looking for its ports takes longer.
const TICKS_FOR_PORTS: u32 = 4;

struct Monitor<'a> {
    spec: &'a Spec,
    channel: &'a Channel,
    children: Signals,
    /// The slave of the program's own terminal.
    terminal: Option<OwnedFd>,
    input: Option<input::Original>,
    extra: Option<OwnedFd>,
    sandboxed: Option<Sandboxed<'a>>,
    started: Instant,
    /// Of the last process to end, among those that the program has left.
    last_status: u8,
    /// Whether the program has stopped, and not been told to go on.
    is_stopped: bool,
}

enum NotStarted {
    /// The order to start has not come.
    Unwanted,
    /// With the status that a shell would give.
    Failed { status: u8 },
}

/// Why a monitor stops looking after its processes.
enum Ending {
    /// They are gone, or are to be left alone.
    Nothing,
    Unwanted,
    Breach(Breach),
}

/// `kept` are more descriptors for the program.
pub fn fork_on_host(channel: Channel, mut kept: Vec<RawFd>) -> Result<(), Error> {
    kept.push(channel.as_fd().as_raw_fd());
    let monitor = || {
        if sys::block_all_signals().and_then(|()| sys::close_others(&mut kept)).is_ok() {
            sys::reset_signal(Signal::CHILD);
            run(&channel, None);
        }
        0
    };
    sys::fork(0, monitor).map(drop).step("start a process")
}

/// In a sandbox, this returns only when all of the program's processes are gone, or with the whole sandbox.
pub fn run(channel: &Channel, inside: Option<&Inside<'_>>) {
    if let Err(error) = take_program(channel, inside) {
        let _ = channel.send(&Report::Failed(error));
    }
}

fn take_program(channel: &Channel, inside: Option<&Inside<'_>>) -> Result<(), Error> {
    let entered = inside.map(Sandboxed::enter).transpose()?;
    // A supervisor that has no use for this monitor closes the channel.
    let Ok((spec, fds)) = channel.receive_with() else { return Ok(()) };
    let streams = Streams::from_received(fds).ok_or_else(messages::too_many_descriptors)?;
    let (mut monitor, handed_over) = Monitor::set_up(&spec, channel, streams, entered)?;
    let ready = Report::Ready { monitor: std::process::id() };
    let sent = channel.send_with(&ready, &Vec::from_iter(handed_over.iter().map(AsFd::as_fd)));
    drop(handed_over);
    match sent.map_or(Err(NotStarted::Unwanted), |()| monitor.start()) {
        Ok(program) => monitor.look_after(program),
        Err(NotStarted::Unwanted) => {}
        Err(NotStarted::Failed { status }) => {
            monitor.report(&Report::Exited { status, was_signalled: false, left_processes: false })
        }
    }
    Ok(())
}

fn attach_streams([input, output, errors]: [Option<BorrowedFd<'_>>; 3]) -> rustix::io::Result<()> {
    input.map_or(Ok(()), dup2_stdin)?;
    output.map_or(Ok(()), dup2_stdout)?;
    errors.map_or(Ok(()), dup2_stderr)
}

fn attach_terminal(wanted: TerminalUse) -> std::io::Result<Pty> {
    let pty =
        Pty::open(rustix::termios::Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 })?;
    process::ioctl_tiocsctty(&pty.slave)?;
    attach_streams(wanted.streams.map(|is_terminal| is_terminal.then(|| pty.slave.as_fd())))?;
    Ok(pty)
}

impl<'a> Monitor<'a> {
    /// Also returns the descriptors for the supervisor.
    fn set_up(
        spec: &'a Spec,
        channel: &'a Channel,
        Streams { standard, extra }: Streams,
        entered: Option<Entered<'a>>,
    ) -> Result<(Self, Vec<OwnedFd>), Error> {
        if !spec.shares_group && process::getpid() != Pid::INIT {
            process::setsid().step("start a session")?;
        }
        if spec.confinement != Confinement::Agent {
            process::set_child_subreaper(Some(process::getpid())).step("adopt orphans")?;
        }
        attach_streams(standard.each_ref().map(|it| Some(it.as_fd())))
            .step("attach the streams")?;
        let (mut input, mut sandboxed, mut handed_over) = (None, None, Vec::new());
        if let Some(Entered { inside, sandboxed: mut entered, for_supervisor }) = entered {
            input::refuse_directories(&standard)?;
            if input::is_changeable_file()? {
                root::enter_mounts(inside.host_mounts).step("look at the host's files")?;
                input = Some(input::make_read_only()?);
                root::enter_mounts(inside.own_mounts).step("enter the sandbox")?;
            }
            handed_over.extend(for_supervisor);
            handed_over.extend(entered.take_on(spec)?);
            sandboxed = Some(entered);
        }
        let mut terminal = None;
        if let Some(wanted) = spec.terminal {
            let Pty { master, slave, .. } = attach_terminal(wanted).step("open a terminal")?;
            handed_over.insert(0, master);
            terminal = Some(slave);
        }
        std::env::set_current_dir(&spec.cwd).step(format_args!("enter {}", spec.cwd))?;
        let children = Signals::catch(&[Signal::CHILD]).step("watch for exits")?;
        let started = Instant::now();
        Ok((
            Self {
                spec,
                channel,
                children,
                terminal,
                input,
                extra,
                sandboxed,
                started,
                last_status: 0,
                is_stopped: false,
            },
            handed_over,
        ))
    }

    fn report(&self, report: &Report) {
        let _ = self.channel.send(report);
    }

    /// The program's process is made and confined at once, while the supervisor claims the grant. It then waits for the
    /// order to start, and only with that does it load the program. Until then it has this process's descriptors, and is
    /// as closed to the sandbox's other processes as this one, since it is not dumpable either.
    fn start(&mut self) -> Result<Pid, NotStarted> {
        let spec = self.spec;
        let (program, arguments) =
            spec.argv.split_first().ok_or(NotStarted::Failed { status: 127 })?;
        let orders = self.channel.as_fd().try_clone_to_owned().map(Channel::from);
        let orders = orders.map_err(|_| NotStarted::Unwanted)?;
        let mut command = std::process::Command::new(program.as_os_str());
        command.args(arguments.iter().map(|word| word.as_os_str())).env_clear();
        command.envs(spec.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str())));
        if let Some(sandboxed) = &self.sandboxed {
            command.envs(spec.proxy_use.variables(sandboxed.proxy_port));
        }
        if !spec.shares_group {
            command.process_group(0);
        }
        let (attributes, limits) = (spec.attributes.clone(), spec.limits);
        let is_sandboxed = self.sandboxed.is_some();
        let takes_terminal = spec.terminal.is_some_and(|terminal| terminal.is_interactive);
        let extra = self.extra.as_ref().map(|fd| (fd.as_raw_fd(), Spec::EXTRA_FD));
        let guard =
            self.sandboxed.as_ref().and_then(|sandboxed| sandboxed.guard.clone()).zip(spec.traps);
        sys::before_exec(&mut command, extra, attributes.ignored_signals, move || {
            // First, since the asker's own limit on descriptors may leave no room for the listener.
            if let Some((guard, traps)) = &guard {
                listener::trap_own_calls(guard, *traps)?;
            }
            if is_sandboxed {
                restrict::keep_only_a_commands_capabilities()?;
            }
            if !matches!(orders.receive(), Ok(MonitorOrder::Start)) {
                return Err(Errno::CANCELED.into());
            }
            attributes.adopt();
            if let Some(limits) = limits.filter(|_| is_sandboxed) {
                limits::cap_processes(limits);
            }
            if takes_terminal {
                rustix::termios::tcsetpgrp(rustix::stdio::stdin(), process::getpid())?;
            }
            Ok(())
        });
        let started = command.spawn().map(|child| Pid::from_child(&child)).map_err(|error| {
            if Errno::from_io_error(&error) == Some(Errno::CANCELED) {
                return NotStarted::Unwanted;
            }
            let place = if is_sandboxed { " in the sandbox" } else { "" };
            let (cause, status) = match error.kind() {
                std::io::ErrorKind::NotFound => ("no such program".to_owned(), 127),
                _ => (error.to_string(), 126),
            };
            eprintln!("byleave: cannot run {:?}{place}: {cause}", program.as_os_str());
            NotStarted::Failed { status }
        });
        self.started = Instant::now();
        // Whoever reads them must not have to wait for this process, which may last as long as a service.
        self.extra = None;
        let _ = sys::close_standard_streams();
        // Nor must it keep a file system from being unmounted.
        let _ = std::env::set_current_dir("/");
        started
    }

    fn look_after(mut self, program: Pid) {
        let ending = match self.wait_for(program) {
            Ok(status) => self.follow_exit(program, status),
            Err(ending) => ending,
        };
        match (&ending, self.spec.confinement) {
            (Ending::Nothing, _) => {}
            (_, Confinement::Agent) => self.signal(program, Signal::HUP),
            _ => self.kill_all(),
        }
        if let Ending::Breach(breach) = ending {
            self.report(&Report::Breached(breach));
        }
    }

    fn wait_for(&mut self, program: Pid) -> Result<WaitStatus, Ending> {
        loop {
            self.step(program, None)?;
            while let Ok(Some((pid, status))) =
                process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
            {
                self.is_stopped |= pid == program && status.stopped();
                match status.stopping_signal() {
                    _ if pid != program => {}
                    None => return Ok(status),
                    Some(libc::SIGTTIN | libc::SIGTTOU) if self.terminal.is_some() => {
                        self.report(&Report::WantsTerminal)
                    }
                    Some(_) => self.report(&Report::Stopped),
                }
            }
        }
    }

    /// Reports the program's exit, and stays with what it has left running.
    fn follow_exit(&mut self, program: Pid, status: WaitStatus) -> Ending {
        self.input = None;
        let (status, was_signalled) = (shell_status(status), status.signaled());
        let left_processes = match self.spec.confinement {
            Confinement::Agent => false,
            _ if was_signalled => {
                self.kill_all();
                false
            }
            _ => match self.wait_for_rest(program, Some(Instant::now() + GRACE)) {
                Ok(()) => self.has_children(),
                Err(ending) => return ending,
            },
        };
        self.report_hidden_reads();
        self.report(&Report::Exited { status, was_signalled, left_processes });
        if left_processes {
            if let Err(ending) = self.wait_for_rest(program, None) {
                return ending;
            }
            self.report(&Report::Finished { status: self.last_status });
        }
        Ending::Nothing
    }

    fn wait_for_rest(&mut self, program: Pid, deadline: Option<Instant>) -> Result<(), Ending> {
        while self.has_children() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
            self.step(program, deadline)?;
        }
        Ok(())
    }

    /// Waits until a child has changed, or there is something else to do, and does that.
    fn step(&mut self, program: Pid, deadline: Option<Instant>) -> Result<(), Ending> {
        let time_limit = self.spec.limits.and_then(|limits| self.started.checked_add(limits.time));
        let next_tick = self.sandboxed.as_ref().map(|sandboxed| sandboxed.last_tick + TICK);
        let wake_at = [deadline, time_limit, next_tick].into_iter().flatten().min();
        let mut fds = vec![
            PollFd::new(self.channel, PollFlags::IN),
            PollFd::new(&self.children, PollFlags::IN),
        ];
        fds.extend(self.sandboxed.as_ref().map(|it| PollFd::new(&it.mounts, PollFlags::PRI)));
        let guard = self.sandboxed.as_ref().and_then(|sandboxed| sandboxed.guard.as_deref());
        fds.extend(guard.map(|guard| PollFd::new(guard, PollFlags::IN)));
        let has_guard = guard.is_some();
        let hidden_reads = self.sandboxed.as_ref().and_then(|it| it.hidden_reads.as_ref());
        fds.extend(hidden_reads.map(|reads| PollFd::new(reads, PollFlags::IN)));
        let timeout = wake_at.map(|at| at.saturating_duration_since(Instant::now()));
        let ready = wait::for_events(&mut fds, timeout).map_err(|_| Ending::Unwanted)?;
        while self.children.take().is_some() {}

        let is_due = |at: Option<Instant>| at.is_some_and(|at| Instant::now() >= at);
        if is_due(time_limit) {
            return Err(Ending::Breach(Breach::Time));
        }
        if ready.get(2) == Some(&true) {
            self.follow_lost_mount(program).map_err(Ending::Breach)?;
        } else if is_due(next_tick) {
            self.renew_covers().map_err(Ending::Breach)?;
        }
        if let Some(sandboxed) = self.sandboxed.as_mut().filter(|_| has_guard && ready[3]) {
            sandboxed.obey_guard().map_err(Ending::Breach)?;
        }
        self.report_hidden_reads();
        if is_due(next_tick) {
            self.measure().map_err(Ending::Breach)?;
        }
        if ready[0] { self.obey(program) } else { Ok(()) }
    }

    fn obey(&mut self, program: Pid) -> Result<(), Ending> {
        let order = self.channel.receive();
        self.is_stopped &=
            !matches!(order, Ok(MonitorOrder::Foreground | MonitorOrder::Signal(libc::SIGCONT)));
        match order {
            Ok(MonitorOrder::Signal(number)) => {
                if let Some(signal) = Signal::from_named_raw(number) {
                    self.signal(program, signal);
                }
            }
            Ok(MonitorOrder::Foreground) => {
                if let Some(terminal) = &self.terminal {
                    let _ = rustix::termios::tcsetpgrp(terminal, program);
                }
                self.signal(program, Signal::CONT);
            }
            Ok(MonitorOrder::Release) if self.sandboxed.is_none() => return Err(Ending::Nothing),
            _ => return Err(Ending::Unwanted),
        }
        Ok(())
    }

    fn signal(&self, program: Pid, signal: Signal) {
        let _ = if self.spec.shares_group {
            process::kill_process(program, signal)
        } else {
            process::kill_process_group(program, signal)
        };
    }

    /// The kernel tells of a lost cover while the host is still renaming the new file into place. Covering that has to
    /// wait for the rename, and stopping the program does not.
    fn follow_lost_mount(&self, program: Pid) -> Result<(), Breach> {
        if self.is_stopped {
            return self.renew_covers();
        }
        self.signal(program, Signal::STOP);
        self.renew_covers()?;
        self.signal(program, Signal::CONT);
        Ok(())
    }

    fn renew_covers(&self) -> Result<(), Breach> {
        self.sandboxed.as_ref().map_or(Ok(()), Sandboxed::renew_covers)
    }

    fn report_hidden_reads(&mut self) {
        if let Some(Sandboxed { hidden_reads: Some(reads), covers, .. }) = &mut self.sandboxed {
            for file in reads.take(covers) {
                let _ = self.channel.send(&Report::ReadHidden(file.into()));
            }
        }
    }

    fn measure(&mut self) -> Result<(), Breach> {
        let Some(sandboxed) = &mut self.sandboxed else { return Ok(()) };
        let processes = own_processes();
        if let Some(limits) = self.spec.limits {
            limits::check(limits, &processes)?;
        }
        if sandboxed.ticks.is_multiple_of(TICKS_FOR_PORTS) {
            let ports = network::listening_ports(&processes);
            if ports != sandboxed.ports {
                let _ = self.channel.send(&Report::Listening(ports.clone()));
                sandboxed.ports = ports;
            }
        }
        sandboxed.ticks = sandboxed.ticks.wrapping_add(1);
        sandboxed.last_tick = Instant::now();
        Ok(())
    }

    /// Also reaps those that have ended.
    fn has_children(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((_, status))) => self.last_status = shell_status(status),
                other => return !matches!(other, Err(Errno::CHILD)),
            }
        }
    }

    /// Orphans come to this process, so all is gone when it has no child.
    fn kill_all(&mut self) {
        let (own, is_sandboxed) = (process::getpid(), self.sandboxed.is_some());
        while self.has_children() {
            let kill = |pid: &Pid| process::kill_process(*pid, Signal::KILL).is_ok();
            if own == Pid::INIT {
                sys::kill_all_others();
            } else if is_sandboxed {
                for pid in own_processes() {
                    kill(&pid);
                }
            } else {
                // On the host, only a child's number cannot go to a stranger meanwhile. What `sudo` started may stay.
                if Tree::read(Path::new("/proc")).children(own).filter(kill).count() == 0 {
                    return;
                }
            }
            let _ = wait::for_input([Some(self.children.as_fd())], Some(Duration::from_millis(10)));
            while self.children.take().is_some() {}
        }
    }
}

/// As a shell reports it.
fn shell_status(status: WaitStatus) -> u8 {
    let code = status.terminating_signal().map(|signal| 128 + signal).or(status.exit_status());
    code.unwrap_or(libc::EXIT_FAILURE) as u8
}
