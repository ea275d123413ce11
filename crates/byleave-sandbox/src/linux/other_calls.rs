//! The trapped calls that change no file: connecting, and watching files.

use super::file_calls::{Arguments, Location};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

#[derive(Debug)]
pub enum OtherCall {
    Connect { socket: i32, address: SocketAddr },
    ConnectToSocket { socket: i32, at: Location },
    NewWatcher { blocks: bool, closes_on_exec: bool },
    AddWatch { watcher: i32, at: Location, mask: u32 },
    RemoveWatch { watcher: i32, watch: i32 },
}

type Reader = fn(&Arguments) -> Option<OtherCall>;

const CALLS: &[(i64, Reader)] = &[
    (libc::SYS_connect, connect),
    (libc::SYS_inotify_init1, |a| new_watcher(a.flags(0, libc::IN_NONBLOCK | libc::IN_CLOEXEC)?)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_inotify_init, |_| new_watcher(0)),
    (libc::SYS_inotify_add_watch, |a| {
        let mask = a.number(2).cast_unsigned();
        let at = Location { follows: mask & libc::IN_DONT_FOLLOW == 0, ..a.path(1)? };
        Some(OtherCall::AddWatch { watcher: a.number(0), at, mask: mask & !libc::IN_DONT_FOLLOW })
    }),
    (libc::SYS_inotify_rm_watch, |a| {
        Some(OtherCall::RemoveWatch { watcher: a.number(0), watch: a.number(1) })
    }),
];

pub fn trapped() -> impl Iterator<Item = i64> {
    CALLS.iter().map(|(number, _)| *number)
}

/// `None` for any other call, and for one that the kernel will refuse.
pub fn read(thread: u32, call: &libc::seccomp_data) -> Option<OtherCall> {
    let (_, reader) = CALLS.iter().find(|(number, _)| *number == i64::from(call.nr))?;
    reader(&Arguments::new(call, thread))
}

fn new_watcher(flags: i32) -> Option<OtherCall> {
    Some(OtherCall::NewWatcher {
        blocks: flags & libc::IN_NONBLOCK == 0,
        closes_on_exec: flags & libc::IN_CLOEXEC != 0,
    })
}

fn connect(arguments: &Arguments) -> Option<OtherCall> {
    let (socket, address) = (arguments.number(0), arguments.socket_address()?);
    let (family, rest) = address.split_first_chunk()?;
    let ip = match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_INET => Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?).into(),
        _ => {
            let at = Location { follows: true, ..arguments.socket_path()? };
            return Some(OtherCall::ConnectToSocket { socket, at });
        }
    };
    Some(OtherCall::Connect {
        socket,
        address: SocketAddr::new(ip, u16::from_be_bytes(*rest.first_chunk()?)),
    })
}
