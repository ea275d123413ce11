//! The broker's socket, and the lines on it.

use rustix::fs::{Mode, OFlags};
use std::io::{self, BufRead, Read};
use std::os::fd::AsRawFd;
use std::path::Path;

pub const NAME: &str = "broker.sock";
/// Room for a 16 MiB payload, its exhibit and their escapes.
const MAX_LINE: u64 = 256 << 20;

/// Hands `act` a short name for the socket, since a socket address holds only 107 bytes.
pub fn at<T>(state: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let directory =
        rustix::fs::open(state, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    act(Path::new(&format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd())))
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
