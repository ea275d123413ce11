//! The messages between a keeper and the process that forked it.

use crate::watch::Breach;
use crate::{Door, Error};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::Signal;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub(crate) enum Order {
    Begin,
    /// With the packed view.
    Finish(OwnedFd),
    Start,
    Signal(Signal),
}

pub(crate) enum Report {
    /// A sandbox's namespaces all exist.
    Begun,
    Ready(Option<Door>),
    Failed(Error),
    Breached(Breach),
    Stopped,
    Exited {
        status: u8,
        signalled: bool,
        left_processes: bool,
    },
}

fn send(link: &OwnedFd, message: &[u8]) {
    let _ = rustix::net::send(link, message, SendFlags::NOSIGNAL);
}

fn send_with(link: &OwnedFd, message: &[u8], fds: &[BorrowedFd<'_>]) -> rustix::io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(fds));
    rustix::net::sendmsg(link, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL)
}

/// A message, and the descriptors that came with it.
fn receive<'b>(link: &OwnedFd, buffer: &'b mut [u8]) -> (&'b [u8], Vec<OwnedFd>) {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = loop {
        let pieces = &mut [IoSliceMut::new(buffer)];
        match rustix::net::recvmsg(link, pieces, &mut control, RecvFlags::CMSG_CLOEXEC) {
            // A reset says, once, that the other end left a message unread. Its own last messages wait behind that.
            Err(Errno::INTR | Errno::CONNRESET) => {}
            received => break received,
        }
    };
    let rights = control.drain().filter_map(|message| {
        if let RecvAncillaryMessage::ScmRights(fds) = message { Some(fds) } else { None }
    });
    (&buffer[..received.map_or(0, |received| received.bytes)], rights.flatten().collect())
}

/// Waits until the other end is closed.
pub(crate) fn outlast(link: &OwnedFd) {
    while !receive(link, &mut [0; 2]).0.is_empty() {}
}

impl Order {
    pub(crate) fn send(self, link: &OwnedFd) {
        match self {
            Self::Begin => send(link, b"B"),
            Self::Finish(view) => {
                // Without its view, the keeper gives up instead of waiting.
                if send_with(link, b"V", &[view.as_fd()]).is_err() {
                    send(link, b"V");
                }
            }
            Self::Start => send(link, b"G"),
            Self::Signal(signal) => send(link, &[b'K', signal.as_raw() as u8]),
        }
    }

    pub(crate) fn receive(link: &OwnedFd) -> Option<Self> {
        let mut buffer = [0; 2];
        let (message, mut fds) = receive(link, &mut buffer);
        match message {
            b"B" => Some(Self::Begin),
            b"V" => fds.pop().map(Self::Finish),
            b"G" => Some(Self::Start),
            [b'K', signal] => Signal::from_named_raw((*signal).into()).map(Self::Signal),
            _ => None,
        }
    }
}

impl Report {
    pub(crate) fn send(&self, link: &OwnedFd) {
        match self {
            Self::Begun => send(link, b"B"),
            Self::Ready(None) => send(link, b"R"),
            Self::Ready(Some(door)) => {
                if send_with(link, b"R", &[door.listener.as_fd(), door.processes.as_fd()]).is_err()
                {
                    send(link, b"Fcannot hand over the proxy's socket");
                }
            }
            Self::Breached(breach) => send(link, &[b'L', *breach as u8]),
            Self::Failed(Error::Namespaces(cause)) => send(link, format!("N{cause}").as_bytes()),
            Self::Failed(Error::Setup(cause)) => send(link, format!("F{cause}").as_bytes()),
            Self::Stopped => send(link, b"S"),
            Self::Exited { status, signalled, left_processes } => {
                send(link, &[b'X', *status, (*signalled).into(), (*left_processes).into()])
            }
        }
    }

    pub(crate) fn receive(link: &OwnedFd) -> Option<Self> {
        let mut buffer = [0; 8192];
        let (message, fds) = receive(link, &mut buffer);
        match message {
            b"B" => Some(Self::Begun),
            b"R" => Some(Self::Ready(
                <[OwnedFd; 2]>::try_from(fds)
                    .ok()
                    .map(|[listener, processes]| Door { listener: listener.into(), processes }),
            )),
            [b'L', breach] => Breach::ALL.get(usize::from(*breach)).copied().map(Self::Breached),
            [b'N', cause @ ..] => {
                Some(Self::Failed(Error::Namespaces(String::from_utf8_lossy(cause).into())))
            }
            [b'F', cause @ ..] => {
                Some(Self::Failed(Error::Setup(String::from_utf8_lossy(cause).into())))
            }
            b"S" => Some(Self::Stopped),
            [b'X', status, signalled, left] => Some(Self::Exited {
                status: *status,
                signalled: *signalled != 0,
                left_processes: *left != 0,
            }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::net::{AddressFamily, SocketFlags, SocketType};

    #[test]
    fn a_report_arrives_although_its_keeper_left_an_order_unread() {
        let (kind, flags) = (SocketType::SEQPACKET, SocketFlags::CLOEXEC);
        let (ours, keepers) =
            rustix::net::socketpair(AddressFamily::UNIX, kind, flags, None).unwrap();
        Order::Signal(Signal::WINCH).send(&ours);
        Report::Exited { status: 7, signalled: false, left_processes: false }.send(&keepers);
        drop(keepers);
        assert!(matches!(Report::receive(&ours), Some(Report::Exited { status: 7, .. })));
        assert!(Report::receive(&ours).is_none());
    }
}
