//! Safe wrappers for the system calls that `rustix` leaves out or cannot make safe.

use rustix::process::{Pid, Signal};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;

fn check(result: impl Into<i64>) -> io::Result<i64> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn require_one_thread() -> io::Result<()> {
    // A directory has two links, plus one for each subdirectory: here, each thread.
    if rustix::fs::stat("/proc/self/task")?.st_nlink == 3 {
        Ok(())
    } else {
        Err(io::Error::other("the process has several threads"))
    }
}

/// Forks into the given new namespaces and runs `child` there, which ends with the status that it returns.
pub fn fork(namespaces: libc::c_int, child: impl FnOnce() -> i32) -> io::Result<Pid> {
    require_one_thread()?;
    // SAFETY: without CLONE_VM or a new stack this is `fork`. The process has one thread, so the child inherits
    // no lock that another thread holds, and may allocate.
    let pid = check(unsafe {
        libc::syscall(libc::SYS_clone, libc::c_long::from(namespaces | libc::SIGCHLD), 0, 0, 0, 0)
    })?;
    Pid::from_raw(pid as i32).ok_or(()).or_else(|()| {
        // Unwinding would carry on in the parent's code, and `exit` would flush the parent's buffers again.
        let status = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).unwrap_or(125);
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(status) }
    })
}

/// Runs `daemon` in a process of its own session that holds only the standard streams, and returns at once. The caller
/// has one thread.
pub fn daemonize(daemon: impl FnOnce() -> i32) -> io::Result<()> {
    require_one_thread()?;
    // SAFETY: a plain `fork`, so that the C library sets the child up for starting threads. With one thread, the
    // child inherits no lock that another holds.
    if check(unsafe { libc::fork() })? == 0 {
        let is_ready = rustix::process::setsid().is_ok()
            && close_others(&mut []).is_ok()
            && unblock_signals().is_ok();
        std::process::exit(if is_ready { daemon() } else { 125 });
    }
    Ok(())
}

/// Puts `/dev/null` in their place.
pub fn close_standard_streams() -> io::Result<()> {
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}

/// Closes every descriptor but the standard streams and `keep`. Only for a forked child that never returns to the
/// owners of the others.
pub fn close_others(keep: &mut [RawFd]) -> io::Result<()> {
    keep.sort_unstable();
    let mut first = 3;
    for end in keep.iter().map(|fd| *fd as u32).chain([u32::MAX]) {
        if end > first {
            // SAFETY: as said above, nothing in this process uses or closes these descriptors again.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, end - 1, 0) })?;
        }
        first = first.max(end.saturating_add(1));
    }
    Ok(())
}

/// The descriptors that would survive an `exec`.
pub fn inherited_descriptors() -> Vec<RawFd> {
    let open = std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: F_GETFD only reads a descriptor's flags, and fails on one that is closed.
    open.filter(|fd| unsafe { libc::fcntl(*fd, libc::F_GETFD) } == 0).collect()
}

/// Adds `MOUNT_ATTR_*` flags to a mount.
pub fn restrict_mount(mount: BorrowedFd<'_>, attributes: u64, recursive: bool) -> io::Result<()> {
    change_mount(mount, attributes, 0, recursive)
}

pub fn make_mount_writable(mount: BorrowedFd<'_>) -> io::Result<()> {
    change_mount(mount, 0, libc::MOUNT_ATTR_RDONLY, false)
}

fn change_mount(mount: BorrowedFd<'_>, set: u64, clear: u64, recursive: bool) -> io::Result<()> {
    let attr = libc::mount_attr { attr_set: set, attr_clr: clear, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: the path is a C string, and `attr` is a live value of the size given.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            mount.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &raw const attr,
            size_of_val(&attr),
        )
    })
    .map(drop)
}

/// Until the file is closed, whoever opens it for writing is held up, and this process gets `SIGIO`.
pub fn take_read_lease(file: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: F_SETLEASE takes a number, and the descriptor is open.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) }).map(drop)
}

/// False from the moment at which someone begins to break it.
pub fn has_read_lease(file: BorrowedFd<'_>) -> bool {
    // SAFETY: F_GETLEASE takes no argument, and the descriptor is open.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLEASE) == libc::F_RDLCK }
}

/// From now on, the calls of this thread and its descendants that the filter picks wait for whoever holds the result.
/// Once a call has been received there, only a fatal signal interrupts it.
pub fn listen_to_calls(filter: &[libc::sock_filter]) -> io::Result<OwnedFd> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the kernel only reads the program, which points at as many instructions as it says.
    let fd = check(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// Has a caller and its listener hand their processor to each other, which saves waking another (Linux 6.6).
pub fn wake_in_step(listener: BorrowedFd<'_>) -> io::Result<()> {
    let (request, in_step) = (libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, 1_usize);
    // SAFETY: this request takes a number, and the descriptor is open.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, in_step) }).map(drop)
}

pub fn receive_call(listener: BorrowedFd<'_>) -> io::Result<libc::seccomp_notif> {
    // SAFETY: all zeroes is a valid `seccomp_notif`, and the kernel insists on it.
    let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    let request = libc::SECCOMP_IOCTL_NOTIF_RECV;
    // SAFETY: this request writes one `seccomp_notif`, which outlives the call.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut call) }).map(|_| call)
}

pub fn is_call_waiting(listener: BorrowedFd<'_>, id: u64) -> bool {
    let request = libc::SECCOMP_IOCTL_NOTIF_ID_VALID;
    // SAFETY: this request reads one number, which outlives the call.
    unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const id) == 0 }
}

pub fn answer_call(listener: BorrowedFd<'_>, answer: libc::seccomp_notif_resp) -> io::Result<()> {
    let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
    // SAFETY: this request reads one `seccomp_notif_resp`, which outlives the call.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const answer) }).map(drop)
}

/// Returns the descriptor's number in the caller.
pub fn give_descriptor(
    listener: BorrowedFd<'_>,
    gift: libc::seccomp_notif_addfd,
) -> io::Result<i64> {
    let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
    // SAFETY: this request reads one `seccomp_notif_addfd`, which outlives the call.
    check(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw const gift) })
}

/// Copies from another process, and says how much there was.
pub fn read_memory(thread: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let ours = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let theirs = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: the kernel writes at most the buffer's length to it, and checks the other process's address itself.
    let count = unsafe { libc::process_vm_readv(thread as i32, &ours, 1, &theirs, 1, 0) };
    check(count as i64).map(|count| count as usize)
}

pub fn set_socket_option(
    socket: BorrowedFd<'_>,
    level: i32,
    name: i32,
    value: i32,
) -> io::Result<()> {
    let (pointer, size) = ((&raw const value).cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the kernel reads at most this many bytes of the number, which outlives the call.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, size) }).map(drop)
}

/// Moves this process into a new network or mount namespace.
pub fn unshare(namespace: libc::c_int) -> io::Result<()> {
    // SAFETY: these two flags leave the process's descriptors and memory as they are.
    check(unsafe { libc::unshare(namespace & (libc::CLONE_NEWNET | libc::CLONE_NEWNS)) }).map(drop)
}

pub fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeroes is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })
        .map(drop)
}

/// Keeps a statically linked C library to the name services that are built into it. It would load any other that
/// `nsswitch.conf` names together with the machine's own C library, which can crash it. Call it before any thread
/// starts.
pub fn use_built_in_name_services() {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
            // SAFETY: this is the signature in <nss.h>, and both are C strings that last.
            unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        }
    }
}

/// Gives the heap's free pages back to the kernel. The GNU C Library would keep all that lie below one in use.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and locks each heap while it works on it.
    unsafe {
        libc::malloc_trim(0)
    };
}

pub fn landlock_abi() -> i64 {
    // SAFETY: with a null attribute and the version flag, the call only returns a number.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, 1) }
}

/// Kills every other process in the PID namespace of which this one is PID 1.
pub fn kill_all_others() {
    if rustix::process::getpid() == Pid::INIT {
        // SAFETY: the call takes no pointer.
        unsafe { libc::kill(-1, libc::SIGKILL) };
    }
}

/// Has the program start after `prepare`, with one more descriptor perhaps, no signal blocked, and just these ignored.
pub fn before_exec(
    command: &mut std::process::Command,
    extra: Option<(RawFd, RawFd)>,
    ignored_signals: u64,
    prepare: impl Fn() -> io::Result<()> + Send + Sync + 'static,
) {
    let prepare = move || {
        if let Some((from, to)) = extra {
            // SAFETY: this child is about to `exec`, and `prepare` uses only descriptors that the monitor has
            // opened among its few others, far below `to`. The second call is for one that has that number already.
            check(unsafe { libc::dup2(from, to).min(libc::fcntl(to, libc::F_SETFD, 0)) })?;
        }
        prepare()?;
        // Every Rust program ignores the first, and a program that inherited that for the second would lose statuses.
        for signal in (1..32).filter(|signal| ![libc::SIGPIPE, libc::SIGCHLD].contains(signal)) {
            let is_ignored = ignored_signals & (1 << (signal - 1)) != 0;
            set_action(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL });
        }
        unblock_signals()
    };
    // SAFETY: a monitor has one thread, so its child inherits no lock that another holds.
    unsafe { command.pre_exec(prepare) };
}

fn signal_set(signals: impl IntoIterator<Item = libc::c_int>) -> libc::sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises the set, and `sigaddset` refuses a number that is no signal's.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

fn mask(how: libc::c_int, signals: &libc::sigset_t) -> io::Result<()> {
    // SAFETY: the set is initialised, and the old one is not asked for.
    check(unsafe { libc::sigprocmask(how, signals, std::ptr::null_mut()) }).map(drop)
}

pub fn block_all_signals() -> io::Result<()> {
    mask(libc::SIG_BLOCK, &signal_set(1..=libc::SIGRTMAX()))
}

fn unblock_signals() -> io::Result<()> {
    mask(libc::SIG_SETMASK, &signal_set([]))
}

/// For good, these signals are read from the descriptor instead of delivered.
pub fn catch_signals(signals: &[libc::c_int]) -> io::Result<OwnedFd> {
    let set = signal_set(signals.iter().copied());
    mask(libc::SIG_BLOCK, &set)?;
    // SAFETY: the set is initialised; -1 asks for a new descriptor.
    let fd = check(unsafe { libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC) })?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

/// As `sigqueue`, for a process's descriptor.
pub fn queue_signal(process: BorrowedFd<'_>, signal: i32, value: u64) -> io::Result<()> {
    /// The kernel's `siginfo_t` for a queued signal on a 64-bit machine.
    #[repr(C)]
    struct Info {
        signal: i32,
        error: i32,
        code: i32,
        sender: [u32; 3],
        value: u64,
        rest: [u64; 12],
    }
    const _: () = assert!(size_of::<Info>() == size_of::<libc::siginfo_t>());
    let info =
        Info { signal, error: 0, code: libc::SI_QUEUE, sender: [0; 3], value, rest: [0; 12] };
    // SAFETY: the kernel reads one `siginfo_t`, whose size `info` has, and which outlives the call.
    check(unsafe {
        libc::syscall(libc::SYS_pidfd_send_signal, process.as_raw_fd(), signal, &raw const info, 0)
    })
    .map(drop)
}

/// `action` is one of the two that install no code.
fn set_action(signal: libc::c_int, action: libc::sighandler_t) {
    // SAFETY: SIG_DFL and SIG_IGN install no code of ours.
    unsafe { libc::signal(signal, if action == libc::SIG_IGN { action } else { libc::SIG_DFL }) };
}

/// Gives a signal its default action. An inherited "ignore" for SIGCHLD would discard exit statuses.
pub fn reset_signal(signal: Signal) {
    set_action(signal.as_raw(), libc::SIG_DFL);
}

pub fn ignore_signal(signal: Signal) {
    set_action(signal.as_raw(), libc::SIG_IGN);
}

/// A kernel timer that kills this process unless it is set again in time. It also fires for a process that is stopped
/// or stuck, and counts the time that the machine sleeps.
pub struct KillTimer(libc::c_int);

impl KillTimer {
    pub fn new() -> io::Result<Self> {
        // SAFETY: all zeros is a valid `sigevent`.
        let mut event: libc::sigevent = unsafe { std::mem::zeroed() };
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        let mut timer: libc::c_int = 0;
        // SAFETY: the kernel reads one `sigevent` and writes one timer id, and both outlive the call.
        check(unsafe {
            libc::syscall(
                libc::SYS_timer_create,
                libc::CLOCK_BOOTTIME,
                &raw const event,
                &raw mut timer,
            )
        })?;
        Ok(Self(timer))
    }

    /// The clock by which it fires.
    pub fn now() -> std::time::Duration {
        rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().unwrap_or_default()
    }

    /// A moment that has passed fires at once.
    pub fn set(&self, at: std::time::Duration) -> io::Result<()> {
        let times = [0, 0, at.as_secs() as i64, i64::from(at.subsec_nanos())];
        // SAFETY: the kernel reads one `itimerspec`, which is these four numbers, and is given nowhere to write.
        check(unsafe {
            libc::syscall(
                libc::SYS_timer_settime,
                self.0,
                libc::TIMER_ABSTIME,
                times.as_ptr(),
                0_usize,
            )
        })
        .map(drop)
    }
}

impl Drop for KillTimer {
    fn drop(&mut self) {
        // SAFETY: the call takes no pointer, and the timer is this value's own.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
