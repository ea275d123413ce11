//! A command's `connect`: to its session's own listeners, to the host's, and to the rest of the world.

use super::caller::Caller;
use super::entry::{Entry, Stop};
use super::review::Subject;
use super::state::State;
use crate::boundary::{Concern, Kind, Risk};
use byleave_host::os::bound_sockets;
use byleave_sandbox::{Location, PendingConnection, ProgramsSocket, Reply};
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use std::net::SocketAddr;
use std::path::Path;

/// The C library and toolkits try the sockets at paths with these parts, and do without.
const TRIED_IN_PASSING: &[&str] = &[
    "/nscd/",
    "/run/systemd/",
    "/dbus/",
    "/avahi-daemon/",
    "/sss/",
    "/samba/",
    "/.X11-unix/",
    "/wayland-",
    "/pulse/",
    "/pipewire-",
    "/at-spi",
    "/cups/",
    "/dev/log",
];

fn is_tried_in_passing(socket: &Path) -> bool {
    let path = socket.to_string_lossy();
    TRIED_IN_PASSING.iter().any(|part| path.contains(part))
        || (path.starts_with("/run/user/") && path.ends_with("/bus"))
}

/// What a call gets whose connection has been begun for it. One that blocks goes on to wait in the kernel.
fn reply_to(socket_blocks: bool, begun: Result<(), Errno>) -> Result<Reply, Stop> {
    match begun {
        Ok(()) => Ok(Reply::Done),
        Err(Errno::INPROGRESS) if socket_blocks => Err(Stop::LeaveToKernel),
        Err(error) => Err(error.into()),
    }
}

fn socket_of(caller: &Caller<'_>, number: i32) -> Result<ProgramsSocket, Stop> {
    let socket = caller.thread.process().and_then(|process| ProgramsSocket::new(process, number));
    caller.confirm(socket.map_err(|_| Stop::LeaveToKernel)?)
}

impl State {
    pub fn connect(
        &self,
        caller: &Caller<'_>,
        number: i32,
        address: SocketAddr,
    ) -> Result<Reply, Stop> {
        let socket = socket_of(caller, number)?;
        if !socket.is_unused_tcp() {
            return Err(Stop::LeaveToKernel);
        }
        let (blocks, ip) = (socket.blocks(), address.ip().to_canonical());
        if ip.is_loopback() || ip.is_unspecified() {
            let begun = socket.connect_on_loopback(address);
            if begun != Err(Errno::CONNREFUSED) || !self.means_hosts_service(caller, address) {
                return reply_to(blocks, begun);
            }
        }
        let ours = self.link.sockets().map_err(|_| Errno::NETUNREACH)?;
        self.gate.connect(
            SocketAddr::new(ip, address.port()),
            caller.thread.id,
            PendingConnection::begin(socket, ours)?,
        );
        reply_to(blocks, Err(Errno::INPROGRESS))
    }

    /// For an address on the loopback at which the session does not listen.
    fn means_hosts_service(&self, caller: &Caller<'_>, address: SocketAddr) -> bool {
        let hosts = bound_sockets::listeners(address.port(), |table| {
            std::fs::read(format!("/proc/net/{table}")).ok()
        });
        if !hosts.iter().any(|listener| bound_sockets::serves(*listener, address.ip())) {
            return false;
        }
        // A client tries each address of `localhost`, and the session's own server may have only the next one.
        let sessions = bound_sockets::listeners(address.port(), |table| {
            caller.thread.read(&format!("net/{table}")).ok()
        });
        sessions.is_empty() && !self.gate.leads_into_session(address.port())
    }

    pub fn connect_to_socket(
        &self,
        caller: &Caller<'_>,
        number: i32,
        at: &Location,
    ) -> Result<Reply, Stop> {
        let named =
            caller.locator().unreachable_socket(at).filter(|path| !is_tried_in_passing(path));
        let path = byleave_host::path::resolve(&named.ok_or(Stop::LeaveToKernel)?);
        let found = Entry::at(path.clone()).ok().and_then(|entry| entry.found);
        let Some(hosts) =
            found.filter(|it| it.file_type() == FileType::Socket && !is_tried_in_passing(&path))
        else {
            return Err(Stop::LeaveToKernel);
        };
        let risk = if self.boundary.is_byleaves(&path) { Risk::Byleaves } else { Risk::Socket };
        let doing = format!("connect to the host's socket {}", path.display());
        self.require(
            Concern { risk, scope: path.clone() },
            Subject::new(&path, Kind::Special, &doing),
        )?;
        socket_of(caller, number)?.connect(&SocketAddrUnix::new(hosts.path())?)?;
        Ok(Reply::Done)
    }
}
