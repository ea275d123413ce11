//! The parts of SOCKS5's messages.

use std::io::{self, Read};
use std::net::{IpAddr, TcpStream};

pub const VERSION: u8 = 5;

pub fn read<const N: usize>(mut stream: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// Bytes that their count precedes.
pub fn read_counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; read::<1>(stream)?[0].into()];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// A message's host and port.
pub fn read_address(stream: &mut TcpStream, kind: u8) -> io::Result<(String, u16)> {
    let host = match kind {
        1 => IpAddr::from(read::<4>(stream)?).to_string(),
        4 => IpAddr::from(read::<16>(stream)?).to_string(),
        _ => String::from_utf8_lossy(&read_counted(stream)?).into(),
    };
    Ok((host, u16::from_be_bytes(read(stream)?)))
}
