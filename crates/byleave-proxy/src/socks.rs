//! SOCKS5, for the programs that are pointed at `$SOCKS_PROXY`.

use crate::reach::{Route, reach};
use crate::{ConnectPolicy, Destination, tunnel};
use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpStream};

pub const VERSION: u8 = 5;
const CONNECT: u8 = 1;

pub fn read<const N: usize>(mut stream: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// Bytes that their count precedes.
fn read_counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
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

pub fn serve(mut client: TcpStream, policy: &dyn ConnectPolicy) -> io::Result<()> {
    read::<1>(&client)?;
    read_counted(&mut client)?;
    client.write_all(&[VERSION, 0])?;
    let [_, command, _, kind] = read(&client)?;
    let (host, port) = read_address(&mut client, kind)?;
    let server = Destination::new(&host, port)
        .filter(|_| command == CONNECT)
        .and_then(|destination| reach(&destination, Route::Tunnel, policy).ok());
    client.write_all(&[VERSION, if server.is_some() { 0 } else { 2 }, 0, 1, 0, 0, 0, 0, 0, 0])?;
    server.map_or(Ok(()), |server| tunnel::carry(client, server, policy))
}
