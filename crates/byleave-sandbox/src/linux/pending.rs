//! A program's TCP connection that waits for an answer, as it would for a slow server.
//!
//! The program's socket is sent to a listener of ours on the sandbox's loopback, which drops what arrives. So its
//! `connect` is really in progress: an event loop goes on, and a signal or a timeout ends the wait as usual. To complete
//! it, a socket of ours connects back from the same port, which TCP takes for both sides opening at once. No socket of the host's network ever
//! enters the sandbox.

use super::sys;
use rustix::event::{PollFd, PollFlags};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, Shutdown, SocketType, sockopt};
use rustix::process::PidfdGetfdFlags;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

/// No packet has so many hops left, unless its sender has asked for that.
const UNREACHABLE_HOPS: i32 = 255;
/// The most that the kernel takes, and enough for hours.
const OPENING_ATTEMPTS: i32 = 127;
/// The loopback answers at once, unless the machine is very busy or the listener is.
const LOOPBACK_DELAY: Duration = Duration::from_millis(50);

/// A program's descriptor. Holding a copy for long would keep its socket open after the program has closed it.
pub struct ProgramsSocket {
    process: OwnedFd,
    number: i32,
    copy: OwnedFd,
}

/// Copies a descriptor out of the process that the pidfd `process` stands for.
pub fn copy_descriptor(process: impl AsFd, number: i32) -> Result<OwnedFd> {
    // The program chooses the number, and rustix asserts that it is not negative.
    if number < 0 {
        return Err(Errno::BADF);
    }
    rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())
}

fn events(socket: &OwnedFd, timeout: Duration) -> PollFlags {
    let mut polled = [PollFd::new(socket, PollFlags::OUT)];
    let _ = byleave_host::wait::for_events(&mut polled, Some(timeout));
    polled[0].revents()
}

fn inode(socket: &OwnedFd) -> Result<u64> {
    rustix::fs::fstat(socket).map(|it| it.st_ino)
}

impl ProgramsSocket {
    pub fn new(process: OwnedFd, number: i32) -> Result<Self> {
        let copy = copy_descriptor(&process, number)?;
        Ok(Self { process, number, copy })
    }

    pub fn blocks(&self) -> bool {
        rustix::fs::fcntl_getfl(&self.copy).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK))
    }

    /// Programs also call `connect` to learn how an earlier one has ended.
    pub fn is_unused_tcp(&self) -> bool {
        let events = events(&self.copy, Duration::ZERO);
        sockopt::socket_type(&self.copy) == Ok(SocketType::STREAM)
            && sockopt::socket_domain(&self.copy).is_ok_and(|family| family != AddressFamily::UNIX)
            && events.contains(PollFlags::HUP)
            && !events.contains(PollFlags::ERR)
    }

    /// Never waits, even if the socket would.
    pub fn connect(&self, address: &impl net::addr::SocketAddrArg) -> Result<()> {
        let flags = rustix::fs::fcntl_getfl(&self.copy)?;
        rustix::fs::fcntl_setfl(&self.copy, flags | OFlags::NONBLOCK)?;
        let connected = net::connect(&self.copy, address);
        rustix::fs::fcntl_setfl(&self.copy, flags).and(connected)
    }

    /// After a refusal, the socket can be used again.
    pub fn connect_on_loopback(&self, address: SocketAddr) -> Result<()> {
        match self.connect(&address) {
            Err(Errno::INPROGRESS) if !events(&self.copy, LOOPBACK_DELAY).is_empty() => {
                self.connect(&address)
            }
            other => other,
        }
    }
}

/// Dropping it fails the program's `connect`.
pub struct PendingConnection {
    process: OwnedFd,
    number: i32,
    inode: u64,
    theirs: SocketAddr,
    _listener: OwnedFd,
    /// `None` once it is complete.
    ours: Option<OwnedFd>,
}

impl PendingConnection {
    /// Takes two unused IPv4 sockets of the sandbox's network.
    pub fn begin(socket: ProgramsSocket, [listener, ours]: [OwnedFd; 2]) -> std::io::Result<Self> {
        sockopt::set_socket_reuseaddr(&ours, true)?;
        sockopt::set_socket_reuseaddr(&listener, true)?;
        net::bind(&ours, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))?;
        let address = SocketAddr::try_from(net::getsockname(&ours)?)?;
        sys::set_socket_option(
            listener.as_fd(),
            libc::IPPROTO_IP,
            libc::IP_MINTTL,
            UNREACHABLE_HOPS,
        )?;
        net::bind(&listener, &address)?;
        net::listen(&listener, 1)?;
        let port = address.port();
        let mut loopback = IpAddr::from(Ipv4Addr::LOCALHOST);
        if sockopt::socket_domain(&socket.copy)? == AddressFamily::INET6 {
            let _ = sockopt::set_ipv6_v6only(&socket.copy, false);
            loopback = Ipv4Addr::LOCALHOST.to_ipv6_mapped().into();
        }
        sys::set_socket_option(
            socket.copy.as_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_SYNCNT,
            OPENING_ATTEMPTS,
        )?;
        match socket.connect(&SocketAddr::new(loopback, port)) {
            Err(Errno::INPROGRESS) => {}
            other => return Err(other.err().unwrap_or(Errno::NETUNREACH).into()),
        }
        if !events(&socket.copy, Duration::ZERO).is_empty() {
            // It is in a network of its own, as in a sandbox inside the sandbox. A second call clears its error.
            let _ = socket.connect(&SocketAddr::new(loopback, port));
            return Err(Errno::NETUNREACH.into());
        }
        let theirs = SocketAddr::try_from(net::getsockname(&socket.copy)?)?;
        Ok(Self {
            inode: inode(&socket.copy)?,
            process: socket.process,
            number: socket.number,
            theirs: SocketAddr::new(theirs.ip().to_canonical(), theirs.port()),
            _listener: listener,
            ours: Some(ours),
        })
    }

    /// The program's socket, if it still has it and is still waiting.
    fn waiting_socket(&self) -> Option<OwnedFd> {
        let copy = copy_descriptor(&self.process, self.number).ok()?;
        (inode(&copy) == Ok(self.inode) && events(&copy, Duration::ZERO).is_empty()).then_some(copy)
    }

    /// Returns our end of the connection.
    pub fn complete(mut self) -> std::io::Result<TcpStream> {
        // While it is held, no other job can take its port.
        let _theirs = self.waiting_socket().ok_or(Errno::CONNABORTED)?;
        let ours = self.ours.as_ref().ok_or(Errno::ISCONN)?;
        sockopt::set_socket_timeout(ours, sockopt::Timeout::Send, Some(Duration::from_secs(5)))?;
        net::connect(ours, &self.theirs)?;
        sockopt::set_socket_timeout(ours, sockopt::Timeout::Send, None)?;
        Ok(self.ours.take().ok_or(Errno::ISCONN)?.into())
    }
}

impl Drop for PendingConnection {
    fn drop(&mut self) {
        if self.ours.is_some()
            && let Some(theirs) = self.waiting_socket()
        {
            let _ = net::shutdown(theirs, Shutdown::Both);
        }
    }
}
