//! Messages between two of byleave's processes, each with the descriptors that belong to it.

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

const MAX_DESCRIPTORS: usize = 8;
/// Room for a 16 MiB payload and its escapes.
const MAX_MESSAGE: u32 = 256 << 20;

/// A message is its length and its JSON. Nothing is read ahead, so a channel is readable exactly when one waits.
pub struct Channel {
    stream: UnixStream,
    /// Keeps the messages of several threads apart.
    sending: Mutex<()>,
}

impl<T: Into<UnixStream>> From<T> for Channel {
    fn from(stream: T) -> Self {
        Self { stream: stream.into(), sending: Mutex::new(()) }
    }
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(ours, theirs)| (ours.into(), theirs.into()))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut bytes = vec![0; size_of::<u32>()];
        serde_json::to_writer(&mut bytes, message)?;
        let length = u32::try_from(bytes.len() - size_of::<u32>()).unwrap_or(u32::MAX);
        check_length(length)?;
        bytes[..size_of::<u32>()].copy_from_slice(&length.to_ne_bytes());

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("a message has too many descriptors"));
        }
        let _sending = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let sent = rustix::io::retry_on_intr(|| {
                let pieces = [IoSlice::new(rest)];
                rustix::net::sendmsg(&self.stream, &pieces, &mut control, SendFlags::NOSIGNAL)
            })?;
            control.clear();
            rest = &rest[sent..];
        }
        Ok(())
    }

    /// Fails with `UnexpectedEof` once the other end has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.receive_with().map(|(message, _)| message)
    }

    pub fn receive_with<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (bytes, fds) = self.receive_bytes()?;
        Ok((serde_json::from_slice(&bytes)?, fds))
    }

    /// For a message that is not JSON.
    pub fn receive_bytes(&self) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut length = [0; size_of::<u32>()];
        let received = rustix::io::retry_on_intr(|| {
            let pieces = &mut [IoSliceMut::new(&mut length)];
            rustix::net::recvmsg(&self.stream, pieces, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let mut fds = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                fds.extend(rights);
            }
        }
        (&self.stream).read_exact(&mut length[received.bytes..])?;
        let length = u32::from_ne_bytes(length);
        check_length(length)?;
        let mut bytes = vec![0; length as usize];
        (&self.stream).read_exact(&mut bytes)?;
        Ok((bytes, fds))
    }

    /// For bytes that follow the last message.
    pub fn rest(&self) -> impl Read {
        &self.stream
    }

    /// The other end reads that this one has closed, and can still send.
    pub fn hang_up(&self) {
        let _ = self.stream.shutdown(std::net::Shutdown::Write);
    }
}

fn check_length(length: u32) -> io::Result<()> {
    if length > MAX_MESSAGE {
        return Err(io::Error::other("the message is larger than 256 MiB"));
    }
    Ok(())
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_arrives_although_its_sender_left_another_unread() {
        let (ours, theirs) = Channel::pair().unwrap();
        ours.send(&"unread").unwrap();
        theirs.send(&7).unwrap();
        drop(theirs);
        assert_eq!(ours.receive::<u8>().unwrap(), 7);
        assert_eq!(ours.receive::<u8>().unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    }

    #[test]
    fn descriptors_arrive_once_with_their_own_message() {
        let (ours, theirs) = Channel::pair().unwrap();
        let long = "x".repeat(4 << 20);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                theirs.send(&"first").unwrap();
                theirs.send_with(&long, &[rustix::stdio::stderr()]).unwrap();
                theirs.send(&"last").unwrap();
            });
            let sizes = [(); 3].map(|()| {
                let (text, fds) = ours.receive_with::<String>().unwrap();
                (text.len(), fds.len())
            });
            assert_eq!(sizes, [(5, 0), (4 << 20, 1), (4, 0)]);
        });
    }
}
