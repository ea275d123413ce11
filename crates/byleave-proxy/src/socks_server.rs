//! SOCKS5, for the programs that are pointed at `$SOCKS_PROXY`.

use crate::reach::reach;
use crate::socks::{VERSION, read, read_address, read_counted};
use crate::upstream::Route;
use crate::{ConnectPolicy, Destination, forward};
use std::io::{self, Write};
use std::net::TcpStream;

const CONNECT: u8 = 1;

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
    server.map_or(Ok(()), |server| forward::carry(client, server, policy))
}
