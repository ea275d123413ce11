//! Carries a program's trapped calls to its guard, and the guard's replies back.
//!
//! Letting a call go on is always safe, whatever the program has swapped meanwhile: it then meets the read-only mounts,
//! and a network that is only a loopback.

use super::file_calls::{self, FileCall, Trap};
use super::messages::{self, GuardOrder, ShowOrder};
use super::other_calls::{self, OtherCall};
use super::sys;
use crate::error::{Error, Step};
use crate::spec::Traps;
use crate::view::Extension;
use byleave_host::channel::Channel;
use byleave_host::os::machine::kernel_setting;
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W};
use rustix::io::Errno;
use rustix::thread::SecureComputingMode;
use std::cell::OnceCell;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::{Mutex, OnceLock, PoisonError};

const OPENS_TO_CHANGE: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;

fn instruction(code: u32, k: u32, if_true: u8, if_false: u8) -> libc::sock_filter {
    libc::sock_filter { code: code as u16, jt: if_true, jf: if_false, k }
}

/// The sandbox's own filter has dealt with the calls of other architectures.
fn filter(traps: Traps) -> Vec<libc::sock_filter> {
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let trap = instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0, 0);
    let allow = instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0);
    let if_any_bit = |argument: usize, bits: i32| {
        let argument = load(offset_of!(libc::seccomp_data, args) + argument * size_of::<u64>());
        vec![argument, instruction(BPF_JMP | BPF_JSET | BPF_K, bits as u32, 0, 1), trap, allow]
    };
    let mut program = vec![load(offset_of!(libc::seccomp_data, nr))];
    let changes = file_calls::trapped().filter(|_| traps == Traps::All);
    for (number, when) in changes.chain(other_calls::trapped().map(|number| (number, Trap::Always)))
    {
        let body = match when {
            Trap::Always => vec![trap],
            Trap::OpenFlagsIn(argument) => if_any_bit(argument, OPENS_TO_CHANGE),
            Trap::AccessModeIn(argument) => if_any_bit(argument, libc::W_OK),
        };
        program.push(instruction(BPF_JMP | BPF_JEQ | BPF_K, number as u32, 0, body.len() as u8));
        program.extend(body);
    }
    program.push(allow);
    program
}

/// For a program that is about to start.
pub fn trap_own_calls(guard: &Channel, traps: Traps) -> io::Result<()> {
    guard.send_with(&(), &[sys::listen_to_calls(&filter(traps))?.as_fd()])
}

/// Why the programs that this process starts cannot have a write guard, if they cannot.
pub fn why_no_listener() -> Option<&'static str> {
    static WHY: OnceLock<Option<&'static str>> = OnceLock::new();
    *WHY.get_or_init(|| {
        if kernel_setting("kernel.yama.ptrace_scope") == Some(3) {
            return Some("kernel.yama.ptrace_scope is 3");
        }
        let is_unfiltered =
            matches!(rustix::thread::secure_computing_mode(), Ok(SecureComputingMode::Disabled));
        if is_unfiltered && kernel_version() >= Some((5, 19)) {
            return None;
        }
        match try_listener().map_err(|error| error.raw_os_error()) {
            Ok(()) => None,
            Err(Some(libc::EBUSY)) => {
                Some("another program has taken the kernel's one seccomp listener")
            }
            Err(Some(libc::EINVAL)) => Some("the kernel is older than Linux 5.19"),
            Err(_) => Some("the kernel refuses a seccomp listener"),
        }
    })
}

fn kernel_version() -> Option<(u32, u32)> {
    let system = rustix::system::uname();
    let mut numbers = system.release().to_str().ok()?.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// A filter lasts as long as its thread.
fn try_listener() -> io::Result<()> {
    let trial = std::thread::Builder::new().spawn(|| {
        let allow = instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0);
        let listener = rustix::thread::set_no_new_privs(true).map_err(io::Error::from);
        (rustix::thread::gettid(), listener.and_then(|()| sys::listen_to_calls(&[allow])))
    });
    let (thread, listener) =
        trial?.join().map_err(|_| io::Error::other("the trial has panicked"))?;
    // The kernel lists a thread for a moment longer, and this process may be about to fork.
    while Path::new(&format!("/proc/self/task/{}", thread.as_raw_nonzero())).exists() {
        std::thread::yield_now();
    }
    listener.map(drop)
}

/// A write guard's end of the line to a program and its monitor. It is readable once the program has started, or never
/// will.
pub struct GuardLink {
    channel: Channel,
    /// Keeps each reply with its order.
    ordering: Mutex<()>,
}

impl GuardLink {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Self { channel: socket.into(), ordering: Mutex::new(()) }
    }

    /// `None` if the program has not started.
    pub fn take_listener(&self) -> Option<Listener> {
        let ((), mut fds) = self.channel.receive_with().ok()?;
        let listener = fds.pop()?;
        // An older kernel is only slower.
        let _ = sys::wake_in_step(listener.as_fd());
        Some(Listener(listener))
    }

    /// Has the program see what now stands at a path of the host's that its view lacks. A directory that is shown
    /// without its content looks empty.
    pub fn show(&self, path: &Path, with_content: bool) -> Result<(), Error> {
        let order = ShowOrder { path: path.into(), with_content, only_if_missing: false };
        self.order(&GuardOrder::Show(order)).map(|[]| ())
    }

    /// Has the program find an empty directory in place of one of the host's, unless it has something there.
    pub fn show_that_it_exists(&self, directory: &Path) -> Result<(), Error> {
        let order =
            ShowOrder { path: directory.into(), with_content: false, only_if_missing: true };
        self.order(&GuardOrder::Show(order)).map(|[]| ())
    }

    /// Gives the program new content in place of a redacted file.
    pub fn rewrite(&self, path: &Path, content: String) -> Result<(), Error> {
        self.order(&GuardOrder::Rewrite { path: path.into(), content }).map(|[]| ())
    }

    pub fn extend(&self, extension: Extension) -> Result<(), Error> {
        self.order(&GuardOrder::Extend(extension)).map(|[]| ())
    }

    /// Hides a file that has become a secret since the program started.
    pub fn hide(&self, path: &Path) -> Result<(), Error> {
        self.order(&GuardOrder::Hide(path.into())).map(|[]| ())
    }

    /// Takes back what [`Self::show`] and [`Self::extend`] have put at a path or below it.
    pub fn retract(&self, path: &Path) -> Result<(), Error> {
        self.order(&GuardOrder::Retract(path.into())).map(|[]| ())
    }

    /// Returns once each hidden file that the host has replaced is hidden again.
    pub fn renew_covers(&self) -> Result<(), Error> {
        self.order(&GuardOrder::RenewCovers).map(|[]| ())
    }

    /// For a [`super::PendingConnection`].
    pub fn sockets(&self) -> Result<[OwnedFd; 2], Error> {
        self.order(&GuardOrder::Sockets)
    }

    fn order<const N: usize>(&self, order: &GuardOrder) -> Result<[OwnedFd; N], Error> {
        let _ordering = self.ordering.lock().unwrap_or_else(PoisonError::into_inner);
        self.channel.send(order).step("reach the sandbox")?;
        messages::receive_reply(&self.channel)
    }
}

impl AsFd for GuardLink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}

/// A call that waits for its reply.
pub struct TrappedCall {
    id: u64,
    /// As this process's PID namespace numbers it.
    pub thread: u32,
    registers: libc::seccomp_data,
    call: OnceCell<Option<FileCall>>,
}

impl TrappedCall {
    /// Its arguments are copied once. `None` if it changes nothing after all, or is not understood.
    pub fn call(&self) -> Option<&FileCall> {
        self.call.get_or_init(|| file_calls::read(self.thread, &self.registers)).as_ref()
    }

    /// Its arguments are copied each time.
    pub fn other_call(&self) -> Option<OtherCall> {
        other_calls::read(self.thread, &self.registers)
    }

    /// The descriptor, if it sets an attribute of an open file. That is known without reading the caller's memory.
    pub fn open_file(&self) -> Option<i32> {
        file_calls::open_file(&self.registers)
    }
}

pub enum Reply {
    /// The kernel carries the call out in the sandbox.
    LeaveToKernel,
    Done,
    Number(i32),
    Failed(Errno),
    Opened {
        file: OwnedFd,
        closes_on_exec: bool,
        /// A program cannot start while anyone has it open for writing, so the caller waits until only it has.
        is_executable: bool,
    },
}

/// It is readable when a call waits, and hangs up when the last process that could make one has gone. Once it is
/// dropped, every trapped call fails.
pub struct Listener(OwnedFd);

impl Listener {
    /// `None` if the caller has been interrupted meanwhile.
    pub fn receive(&self) -> Option<TrappedCall> {
        let libc::seccomp_notif { id, pid, data, .. } = sys::receive_call(self.as_fd()).ok()?;
        Some(TrappedCall { id, thread: pid, registers: data, call: OnceCell::new() })
    }

    /// While it is, its thread's number cannot have gone to another.
    pub fn is_waiting(&self, call: &TrappedCall) -> bool {
        sys::is_call_waiting(self.as_fd(), call.id)
    }

    /// A caller that has died needs no reply.
    pub fn reply(&self, call: &TrappedCall, reply: Reply) {
        let answer = |val, error: i32, flags: u64| {
            let answer =
                libc::seccomp_notif_resp { id: call.id, val, error: -error, flags: flags as u32 };
            let _ = sys::answer_call(self.as_fd(), answer);
        };
        match reply {
            Reply::LeaveToKernel => answer(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE),
            Reply::Done => answer(0, 0, 0),
            Reply::Number(number) => answer(number.into(), 0, 0),
            Reply::Failed(error) => answer(0, error.raw_os_error(), 0),
            Reply::Opened { file, closes_on_exec, is_executable } => {
                let gift = libc::seccomp_notif_addfd {
                    id: call.id,
                    flags: if is_executable { 0 } else { libc::SECCOMP_ADDFD_FLAG_SEND as u32 },
                    srcfd: file.as_raw_fd() as u32,
                    newfd: 0,
                    newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
                };
                let given = sys::give_descriptor(self.as_fd(), gift);
                drop(file);
                match given {
                    Ok(number) if is_executable => answer(number, 0, 0),
                    Ok(_) => {}
                    Err(error) => answer(0, error.raw_os_error().unwrap_or(libc::EIO), 0),
                }
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
