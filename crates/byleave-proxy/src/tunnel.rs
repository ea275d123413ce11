//! Joins two connections, without looking at what they carry.

use byleave_host::os::socket;
use std::net::{Shutdown, TcpStream};

/// Moves bytes both ways until both sides have finished.
pub fn join(left: &TcpStream, right: &TcpStream) {
    std::thread::scope(|scope| {
        if std::thread::Builder::new().spawn_scoped(scope, || pass_on(left, right)).is_ok() {
            pass_on(right, left);
        }
    });
}

fn pass_on(from: &TcpStream, to: &TcpStream) {
    socket::skip_pacing_on_loopback(to);
    let prepared = from.set_read_timeout(None).and_then(|()| to.set_nodelay(true));
    let copied = prepared.and_then(|()| socket::splice_all(from, to));
    let _ = to.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both });
}
