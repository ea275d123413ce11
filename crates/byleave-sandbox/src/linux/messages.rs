//! What the supervisor tells the spawner, a sandbox's init and a program's monitor.

use crate::error::{Error, Step};
use crate::view::{Extension, Layered, Mount};
use byleave_core::text::OsText;
use byleave_host::channel::Channel;
use serde::{Deserialize, Serialize};
use std::os::fd::{AsFd, OwnedFd};

#[derive(Serialize, Deserialize)]
pub enum SpawnerOrder {
    /// With init's channel, and perhaps the namespaces of a network to join. The reply has a descriptor for init.
    Sandbox,
    /// With the channel of a monitor that is to run on the host.
    MonitorOnHost,
}

#[derive(Serialize, Deserialize)]
pub enum InitOrder {
    /// The user is mapped by now. The reply has the descriptors of a [`super::Network`] that init has made itself, and a
    /// second reply says whether the layers are mounted.
    Begin(Vec<Layered>),
    /// The reply has a descriptor that signals each change to the root's mounts.
    BuildRoot(Vec<(OsText, Mount)>),
    /// These two come with a monitor's channel, and are answered there. The monitor gets ready, and then waits for its
    /// [`crate::Spec`], which comes with the program's streams.
    AddMonitor,
    /// Init is then the monitor itself.
    BecomeMonitor,
    /// The reply has a TCP socket of the sandbox's network.
    Socket { is_ipv6: bool },
}

#[derive(Serialize, Deserialize)]
pub enum MonitorOrder {
    Start,
    Signal(i32),
    /// Gives the program its terminal's foreground, and lets it go on.
    Foreground,
    /// Ends the monitor, and not what the program has left running.
    Release,
}

/// From a program's guard to its monitor.
#[derive(Serialize, Deserialize)]
pub enum GuardOrder {
    Show(ShowOrder),
    /// Gives a redacted file new content.
    Rewrite {
        path: OsText,
        content: String,
    },
    RenewCovers,
    Extend(Extension),
    /// Hides a file that has become a secret since the root was built.
    Hide(OsText),
    /// Takes back what was shown at a path or below it, since the root was built.
    Retract(OsText),
    /// The reply has two IPv4 sockets of the sandbox's network.
    Sockets,
}

/// The program is to see what stands at this path on the host, as far as a guard has made it.
#[derive(Serialize, Deserialize)]
pub struct ShowOrder {
    pub path: OsText,
    /// Otherwise a directory is shown as empty.
    pub with_content: bool,
    /// Whether whatever the program has at the path stays.
    pub only_if_missing: bool,
}

/// A supervisor that is gone is noticed when the next order is read.
pub fn send_reply(channel: &Channel, reply: Result<Vec<OwnedFd>, Error>) {
    let _ = match reply {
        Ok(fds) => {
            let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
            channel.send_with(&Ok::<(), Error>(()), &fds)
        }
        Err(error) => channel.send(&Err::<(), Error>(error)),
    };
}

pub fn receive_reply<const N: usize>(channel: &Channel) -> Result<[OwnedFd; N], Error> {
    let (reply, fds): (Result<(), Error>, _) =
        channel.receive_with().step("hear from the process that builds the sandbox")?;
    reply?;
    fds.try_into().map_err(|_| too_many_descriptors())
}

/// The kernel drops the descriptors of a message that its receiver has no room for.
pub fn too_many_descriptors() -> Error {
    Error::Setup("cannot set the command up: too many files are open".into())
}
