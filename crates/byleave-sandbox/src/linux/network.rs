//! A sandbox's network, which other sandboxes can share, and the sockets on it.

use super::processes::{self, Tree};
use crate::error::{Error, Step};
use byleave_host::channel::Channel;
use byleave_host::os::bound_sockets::{self, TcpSocket};
use byleave_host::os::{process, socket};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::Pid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

/// What a session's sandboxes share. It lasts while anyone holds it.
pub struct Network {
    namespaces: Namespaces,
    /// Where the sandboxes' programs look names up.
    pub name_server: UdpSocket,
    /// Why the layered directories are not all mounted, if they are not.
    pub layer_failure: Option<Error>,
}

/// A network namespace, the user namespace that owns it, and the host's mounts with the layered directories.
pub(super) struct Namespaces(pub [OwnedFd; 3]);

impl Network {
    pub(super) fn new(
        [user, net, mounts, name_server]: [OwnedFd; 4],
        layer_failure: Option<Error>,
    ) -> Self {
        Self {
            namespaces: Namespaces([user, net, mounts]),
            name_server: name_server.into(),
            layer_failure,
        }
    }

    pub(super) fn namespaces(&self) -> [BorrowedFd<'_>; 3] {
        self.namespaces.0.each_ref().map(AsFd::as_fd)
    }
}

impl Namespaces {
    pub fn enter(&self) -> io::Result<()> {
        let kinds = [LinkNameSpaceType::User, LinkNameSpaceType::Network, LinkNameSpaceType::Mount];
        for (namespace, kind) in self.0.iter().zip(kinds) {
            move_into_link_name_space(namespace.as_fd(), Some(kind))?;
        }
        Ok(())
    }
}

/// From inside.
pub(super) fn open_name_server() -> io::Result<OwnedFd> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 53))?;
    socket.set_nonblocking(true).map(|()| socket.into())
}

/// From inside: a TCP socket, which stays on this network wherever it is used.
pub(super) fn new_socket(family: AddressFamily) -> Result<OwnedFd, Error> {
    rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)
        .step("make a socket")
}

/// The socket at which one program's git finds the supervisor, held from outside.
pub struct GitListener(UnixListener);

impl GitListener {
    pub(super) fn new(listener: OwnedFd) -> Self {
        Self(listener.into())
    }

    /// `None` unless it is from one of this program's processes. The sandbox's others can find the socket in `/proc`.
    pub fn accept(&self) -> Option<Channel> {
        let (stream, _) = self.0.accept().ok()?;
        // A listener has the credentials of the monitor that made it.
        let (monitor, peer) = (socket::peer(&self.0)?, socket::peer(&stream)?);
        process::lineage(peer).any(|above| above.process.pid == monitor).then(|| stream.into())
    }
}

impl AsFd for GitListener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn tcp_sockets(proc: &Path) -> Vec<TcpSocket> {
    bound_sockets::tcp_sockets(|table| std::fs::read(proc.join("1/net").join(table)).ok())
}

/// From inside: the TCP ports on which these processes listen.
pub(super) fn listening_ports(processes: &[Pid]) -> Vec<u16> {
    let proc = Path::new("/proc");
    let own = processes::sockets(proc, processes);
    if own.is_empty() {
        return Vec::new();
    }
    let listening =
        tcp_sockets(proc).into_iter().filter(|it| it.is_listening && own.contains(&it.inode));
    let ports: BTreeSet<u16> = listening.map(|socket| socket.local.port()).collect();
    ports.into_iter().collect()
}

/// The socket on a sandbox's loopback where one program finds its proxy, held from outside.
pub struct ProxyListener {
    pub listener: TcpListener,
    /// The sandbox's own `/proc`, and the program's monitor in it.
    proc: OwnedFd,
    monitor: u32,
}

impl ProxyListener {
    pub(super) fn new(listener: OwnedFd, proc: OwnedFd, monitor: u32) -> Self {
        Self { listener: listener.into(), proc, monitor }
    }

    /// Whether one of this program's processes made the connection. Others on a shared loopback can reach the socket,
    /// and must not get through on this one's approvals.
    pub fn is_own(&self, connection: &TcpStream) -> bool {
        let (Ok(from), Ok(to), Some(monitor)) = (
            connection.peer_addr(),
            connection.local_addr(),
            Pid::from_raw(self.monitor.cast_signed()),
        ) else {
            return false;
        };
        let proc = PathBuf::from(format!("/proc/self/fd/{}", self.proc.as_raw_fd()));
        let is_its_end =
            |socket: &TcpSocket| socket.local == from && socket.remote == to && socket.inode != 0;
        // A table or a tree that changes while it is read can come out with a gap.
        (0..3).any(|_| {
            tcp_sockets(&proc).into_iter().find(is_its_end).is_some_and(|socket| {
                processes::sockets(&proc, &Tree::read(&proc).below(monitor)).contains(&socket.inode)
            })
        })
    }
}
