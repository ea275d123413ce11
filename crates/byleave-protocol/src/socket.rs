//! The broker's socket, and the lines on it.

use std::io::{self, BufRead, Read};
use std::path::Path;

pub const NAME: &str = "broker.sock";
/// Room for a 16 MiB payload, its exhibit and their escapes.
const MAX_LINE: u64 = 256 << 20;

/// Hands `act` a name for the socket that is short enough for an address.
pub fn at<T>(state: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    byleave_host::os::socket::at(state, NAME, act)
}

pub fn read_line(reader: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    reader.take(MAX_LINE).read_until(b'\n', &mut line)?;
    match line.last() {
        Some(b'\n') => Ok(line),
        _ if line.len() as u64 == MAX_LINE => {
            Err(io::Error::other("the message is larger than 256 MiB"))
        }
        _ => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection closed")),
    }
}
