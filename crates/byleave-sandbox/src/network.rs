//! A sandbox's network, which other sandboxes can share and the host can reach into.

use crate::{Error, Step, sys};
use rustix::fs::{Mode, OFlags};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

/// A network namespace, and the user namespace that owns it. It lasts while anyone holds it.
pub struct Network {
    user: File,
    net: File,
}

impl Network {
    pub(crate) fn of(pid: rustix::process::Pid) -> io::Result<Self> {
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", pid.as_raw_nonzero()));
        Ok(Self { user: open("user")?, net: open("net")? })
    }

    /// Text by which another process of this user can find it, for as long as this value lives.
    pub fn address(&self) -> io::Result<String> {
        let part = |file: &File| {
            io::Result::Ok(format!("{} {}", file.as_raw_fd(), file.metadata()?.ino()))
        };
        Ok(format!("{} {} {}", std::process::id(), part(&self.user)?, part(&self.net)?))
    }

    pub fn find(address: &str) -> Option<Self> {
        let numbers: Vec<u64> =
            address.split(' ').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        let [pid, user, user_inode, net, net_inode] = numbers[..] else { return None };
        // The process may have gone, and its number and descriptors be another's.
        let open = |fd, kind, inode| {
            let link = format!("/proc/{pid}/fd/{fd}");
            (std::fs::read_link(&link).ok()?.as_os_str() == format!("{kind}:[{inode}]").as_str())
                .then(|| File::open(link).ok())?
        };
        Some(Self { user: open(user, "user", user_inode)?, net: open(net, "net", net_inode)? })
    }

    pub(crate) fn enter(&self) -> io::Result<()> {
        move_into_link_name_space(self.user.as_fd(), Some(LinkNameSpaceType::User))?;
        Ok(move_into_link_name_space(self.net.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    /// Joins a connection to a port on this network's loopback, in a process of its own. The caller has one thread.
    pub fn forward(&self, client: TcpStream, port: u16) -> Result<(), Error> {
        while let Ok(Some(_)) = rustix::process::wait(rustix::process::WaitOptions::NOHANG) {}
        let relay = || {
            let loopback =
                [SocketAddr::from((Ipv4Addr::LOCALHOST, port)), (Ipv6Addr::LOCALHOST, port).into()];
            let entered = self.enter().and_then(|()| {
                Ok(rustix::process::set_parent_process_death_signal(Some(
                    rustix::process::Signal::KILL,
                ))?)
            });
            i32::from(
                entered
                    .and_then(|()| TcpStream::connect(&loopback[..]))
                    .map(|server| byleave_proxy::join(&client, &server))
                    .is_err(),
            )
        };
        sys::fork_plainly(relay).step("start a relay")
    }
}

/// The proxy's socket on a sandbox's loopback, held from outside.
pub struct Door {
    pub listener: TcpListener,
    /// The sandbox's own `/proc`, which lists just its processes.
    pub(crate) processes: OwnedFd,
}

impl Door {
    /// Whether one of this sandbox's processes made the connection. Others on a shared loopback can reach the socket,
    /// and must not get through on this one's approvals.
    pub fn is_own(&self, connection: &TcpStream) -> bool {
        let proc =
            std::path::PathBuf::from(format!("/proc/self/fd/{}", self.processes.as_raw_fd()));
        let find = || {
            let (from, to) = (connection.peer_addr().ok()?, connection.local_addr().ok()?);
            let spelled = |address: SocketAddr| match address {
                SocketAddr::V4(address) => format!(
                    "{:08X}:{:04X}",
                    u32::from_ne_bytes(address.ip().octets()),
                    address.port()
                ),
                SocketAddr::V6(_) => "-".into(),
            };
            let (from, to) = (spelled(from), spelled(to));
            let socket = ["1/net/tcp", "1/net/tcp6", "1/net/tcp"].iter().find_map(|table| {
                let table = std::fs::read_to_string(proc.join(table)).ok()?;
                let rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
                rows.filter(|row| {
                    row.len() > 9
                        && row[1].ends_with(&from)
                        && row[2].ends_with(&to)
                        && row[9] != "0"
                })
                .map(|row| format!("socket:[{}]", row[9]))
                .next()
            })?;
            let descriptors = proc.read_dir().ok()?.flatten().flat_map(|process| {
                process.path().join("fd").read_dir().into_iter().flatten().flatten()
            });
            descriptors
                .into_iter()
                .any(|descriptor| {
                    descriptor
                        .path()
                        .read_link()
                        .is_ok_and(|target| target.as_os_str() == socket.as_str())
                })
                .then_some(())
        };
        find().is_some()
    }

    /// In the keeper, once the sandbox is built.
    pub(crate) fn open() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        rustix::net::listen(&listener, 1024)?;
        Ok(Self {
            listener,
            processes: rustix::fs::open("/proc", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?,
        })
    }
}
