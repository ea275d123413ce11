//! Waits until one of some descriptors can be read.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// Says which are ready, or closed. None is if the time ran out.
pub fn for_events(fds: &mut [PollFd<'_>], timeout: Option<Duration>) -> io::Result<Vec<bool>> {
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    rustix::io::retry_on_intr(|| poll(fds, timeout.as_ref()))?;
    Ok(fds.iter().map(|fd| !fd.revents().is_empty()).collect())
}

/// As [`for_events`], for reading. A source that is `None` is never ready.
pub fn for_input<const N: usize>(
    sources: [Option<BorrowedFd<'_>>; N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let present = sources.iter().flatten();
    let mut fds: Vec<_> = present.map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let mut ready = for_events(&mut fds, timeout)?.into_iter();
    Ok(sources.map(|source| source.is_some() && ready.next() == Some(true)))
}

/// Whether reading would return at once.
pub fn has_input(source: BorrowedFd<'_>) -> bool {
    for_input([Some(source)], Some(Duration::ZERO)).is_ok_and(|[is_ready]| is_ready)
}
