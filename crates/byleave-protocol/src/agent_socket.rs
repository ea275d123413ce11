//! The one socket in an agent's own sandbox. It leads to the agent's launch, and takes only what an asker may send.

use byleave_core::{Context, Result};
use byleave_host::caller::{self, Variables};
use byleave_host::channel::Channel;
use byleave_host::os::confinement::AGENT_SOCKET;
use serde::{Deserialize, Serialize};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

/// The first message of a connection.
#[derive(Serialize, Deserialize)]
pub struct Errand<W> {
    pub variables: Variables,
    /// A courier has none. Its three streams come with this message, and its command line and variables in the next.
    pub wish: W,
}

/// `T` is a task for a supervisor.
#[derive(Serialize, Deserialize)]
pub enum Wish<T> {
    /// It is answered as the supervisor would answer it.
    Task(T),
    /// Whether the agent's shell may run a command that is no wrapper.
    CheckCommand(String),
    OpenInBrowser(String),
    /// The types of the images on the clipboard, or the image of this type.
    ClipboardImage(Option<String>),
    /// Has the user change this text in their editor.
    Edit(String),
    /// Runs the MCP server with this number on the three streams that come with it. The answer is its exit status.
    RunServer(usize),
}

pub fn send<T: Serialize>(wish: Wish<T>, fds: &[BorrowedFd<'_>]) -> Result<Channel> {
    let doing = "reach the `byleave run` or `byleave acp` that has started this agent";
    let channel = Channel::from(UnixStream::connect(AGENT_SOCKET).doing(doing)?);
    channel.send_with(&Errand { variables: caller::variables(), wish }, fds).doing(doing)?;
    Ok(channel)
}

/// For a wish that is answered with bytes.
pub fn ask(wish: Wish<()>, fds: &[BorrowedFd<'_>]) -> Result<Vec<u8>> {
    send(wish, fds)?.receive::<Result<Vec<u8>>>().doing("hear from the agent's launch")?
}
