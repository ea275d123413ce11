//! Sockets.

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::pipe::{PipeFlags, SpliceFlags, splice};
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

/// Hands `act` a short name for a socket in a directory, since a socket address holds only 107 bytes.
pub fn at<T>(
    directory: &Path,
    name: &str,
    act: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let directory = rustix::fs::open(directory, flags, Mode::empty())?;
    act(Path::new(&format!("/proc/self/fd/{}/{name}", directory.as_raw_fd())))
}

/// The process at the other end. `None` if it is another user's.
pub fn peer(socket: impl AsFd) -> Option<u32> {
    let peer = rustix::net::sockopt::socket_peercred(socket).ok()?;
    (peer.uid == rustix::process::geteuid()).then(|| peer.pid.as_raw_pid().unsigned_abs())
}

/// Fails if the listener has too many connections waiting, as one that is stopped may.
pub fn connect_without_waiting(path: &Path) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}

/// A machine may be set to pace what it sends, as BBR does. On the loopback that only costs timers.
pub fn skip_pacing_on_loopback(stream: &TcpStream) {
    if stream.peer_addr().is_ok_and(|peer| peer.ip().to_canonical().is_loopback()) {
        let _ = rustix::net::sockopt::set_tcp_congestion(stream, "reno");
    }
}

/// Copies until the end. It goes through a pipe, so that the bytes stay in the kernel.
pub fn splice_all(from: impl AsFd, to: impl AsFd) -> io::Result<()> {
    /// Only a connection that has carried this much gets a large pipe, since a user's pipes share a quota.
    const BULK: usize = 16 << 20;
    const LARGE_PIPE: usize = 1 << 20;
    let (reader, writer) = rustix::pipe::pipe_with(PipeFlags::CLOEXEC)?;
    let transfer = |from, to, most| {
        rustix::io::retry_on_intr(|| splice(from, None, to, None, most, SpliceFlags::MOVE))
    };
    let mut carried = 0;
    loop {
        let mut left = transfer(from.as_fd(), writer.as_fd(), LARGE_PIPE)?;
        if left == 0 {
            return Ok(());
        }
        if carried < BULK && carried + left >= BULK {
            let _ = rustix::pipe::fcntl_setpipe_size(&writer, LARGE_PIPE);
        }
        carried += left;
        while left > 0 {
            left -= transfer(reader.as_fd(), to.as_fd(), left)?;
        }
    }
}
