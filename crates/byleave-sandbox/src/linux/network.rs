//! A sandbox's network, which other sandboxes can share, and the sockets on it.

use super::processes::{self, Tree};
use rustix::process::Pid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::collections::BTreeSet;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

/// A network namespace, and the user namespace that owns it. It lasts while anyone holds it.
pub struct Network {
    user: OwnedFd,
    net: OwnedFd,
}

impl Network {
    pub(super) fn new(user: OwnedFd, net: OwnedFd) -> Self {
        Self { user, net }
    }

    pub(super) fn namespaces(&self) -> [BorrowedFd<'_>; 2] {
        [self.user.as_fd(), self.net.as_fd()]
    }

    pub(super) fn enter(&self) -> io::Result<()> {
        move_into_link_name_space(self.user.as_fd(), Some(LinkNameSpaceType::User))?;
        Ok(move_into_link_name_space(self.net.as_fd(), Some(LinkNameSpaceType::Network))?)
    }
}

/// A row of the kernel's table. The addresses are in its own spelling.
struct TcpSocket {
    local: String,
    remote: String,
    is_listening: bool,
    inode: u64,
}

fn tcp_sockets(proc: &Path, table: &str) -> Vec<TcpSocket> {
    let parse = |row: &str| {
        let fields: Vec<&str> = row.split_whitespace().collect();
        let [_, local, remote, state, _, _, _, _, _, inode, ..] = fields[..] else { return None };
        let (inode, is_listening) = (inode.parse().ok()?, state == "0A");
        Some(TcpSocket { local: local.into(), remote: remote.into(), is_listening, inode })
    };
    let rows = std::fs::read_to_string(proc.join("1/net").join(table)).unwrap_or_default();
    rows.lines().filter_map(parse).collect()
}

/// From inside: the TCP ports on which these processes listen.
pub(super) fn listening_ports(processes: &[Pid]) -> Vec<u16> {
    let proc = Path::new("/proc");
    let own = processes::sockets(proc, processes);
    if own.is_empty() {
        return Vec::new();
    }
    let ports: BTreeSet<u16> = ["tcp", "tcp6"]
        .into_iter()
        .flat_map(|table| tcp_sockets(proc, table))
        .filter(|socket| socket.is_listening && own.contains(&socket.inode))
        .filter_map(|socket| u16::from_str_radix(socket.local.rsplit_once(':')?.1, 16).ok())
        .collect();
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
        let (Ok(SocketAddr::V4(from)), Ok(SocketAddr::V4(to)), Some(monitor)) = (
            connection.peer_addr(),
            connection.local_addr(),
            Pid::from_raw(self.monitor.cast_signed()),
        ) else {
            return false;
        };
        let [from, to] = [from, to].map(|address| {
            format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port())
        });
        let proc = PathBuf::from(format!("/proc/self/fd/{}", self.proc.as_raw_fd()));
        let is_its_end = |socket: &TcpSocket| {
            socket.local.ends_with(&from) && socket.remote.ends_with(&to) && socket.inode != 0
        };
        // A table or a tree that changes while it is read can come out with a gap.
        (0..3).any(|_| {
            let mut sockets = ["tcp", "tcp6"].into_iter().flat_map(|it| tcp_sockets(&proc, it));
            sockets.find(is_its_end).is_some_and(|socket| {
                processes::sockets(&proc, &Tree::read(&proc).below(monitor)).contains(&socket.inode)
            })
        })
    }
}
