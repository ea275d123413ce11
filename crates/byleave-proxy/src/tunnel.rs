//! Carries a connection whose server has been reached.

use crate::reach::Server;
use crate::{ConnectPolicy, forward};
use std::io;
use std::net::{Shutdown, TcpStream};

pub fn carry(client: TcpStream, server: Server, policy: &dyn ConnectPolicy) -> io::Result<()> {
    let has_credential = policy.credentials().is_some_and(|it| it.has_any_for(&server.destination));
    if has_credential || server.relay.is_some() {
        return forward::serve_as_server(client, server, policy);
    }
    join(&client, &server.stream);
    Ok(())
}

/// Moves bytes both ways until both sides have finished.
pub fn join(left: &TcpStream, right: &TcpStream) {
    std::thread::scope(|scope| {
        if std::thread::Builder::new().spawn_scoped(scope, || pass_on(left, right)).is_ok() {
            pass_on(right, left);
        }
    });
}

fn pass_on(from: &TcpStream, to: &TcpStream) {
    let prepared = from.set_read_timeout(None).and_then(|()| to.set_nodelay(true));
    let copied = prepared.and_then(|()| byleave_host::os::socket::splice_all(from, to));
    let _ = to.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both });
}
