//! The sockets that programs have bound.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::ffi::OsStrExt;

/// Of the host's Unix sockets: the last parts of their paths.
/// The rest says little, since a program can bind a relative path.
pub fn file_names() -> HashSet<OsString> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let mut names = HashSet::new();
    for line in table.split(|byte| *byte == b'\n') {
        // A relative path follows a space, and can have spaces in it too.
        let mut rest = line.rsplit(|byte| *byte == b'/').next().unwrap_or(line);
        names.insert(OsStr::from_bytes(rest).to_owned());
        while let Some(space) = rest.iter().position(|byte| *byte == b' ') {
            rest = &rest[space + 1..];
            names.insert(OsStr::from_bytes(rest).to_owned());
        }
    }
    names
}

/// A row of one of the kernel's tables.
pub struct TcpSocket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub is_listening: bool,
    pub inode: u64,
}

/// The table has an address as words of 32 bits, each in the machine's order of bytes.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (words, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for word in words.as_bytes().chunks(8) {
        bytes.extend(u32::from_str_radix(std::str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    let ip = match <[u8; 4]>::try_from(bytes) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(bytes) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

/// `read_table` is given the name of a file in a process's `net` directory.
pub fn tcp_sockets(read_table: impl Fn(&str) -> Option<Vec<u8>>) -> Vec<TcpSocket> {
    let parse = |row: &str| {
        let fields: Vec<&str> = row.split_whitespace().collect();
        let [_, local, remote, state, _, _, _, _, _, inode, ..] = fields[..] else { return None };
        let (local, remote) = (parse_address(local)?, parse_address(remote)?);
        Some(TcpSocket { local, remote, is_listening: state == "0A", inode: inode.parse().ok()? })
    };
    let rows = ["tcp", "tcp6"].map(|name| read_table(name).unwrap_or_default()).concat();
    String::from_utf8_lossy(&rows).lines().filter_map(parse).collect()
}

/// The addresses at which something listens on this TCP port.
pub fn listeners(port: u16, read_table: impl Fn(&str) -> Option<Vec<u8>>) -> Vec<IpAddr> {
    let listening =
        tcp_sockets(read_table).into_iter().filter(|it| it.is_listening && it.local.port() == port);
    listening.map(|socket| socket.local.ip()).collect()
}

/// Whether a listener at the one address gets a connection to the other.
pub fn serves(listener: IpAddr, wanted: IpAddr) -> bool {
    let wanted = match wanted.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        other => other,
    };
    listener == wanted || (listener.is_unspecified() && (listener.is_ipv6() || wanted.is_ipv4()))
}
