//! The programs that a sandboxed git starts. They have no more rights than the command, and only hand a task on.

mod lfs;
mod signing;
mod transport;

use crate::messages::{Outcome, Reply, Task};
use byleave_core::{Context, Failure, Result};
use byleave_host::channel::Channel;
use byleave_host::os::confinement::{self, GIT_SOCKET};
use std::ffi::OsString;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

pub use transport::real_http_helper;

/// In a sandbox, this directory has byleave's program, and a link to it for each of [`NAMES`].
pub const DIRECTORY: &str = "/run/byleave/bin";
pub const NAMES: &[&str] = &["ssh", "ssh-keygen", "gpg", "gpgsm", "lfs-agent"];
/// Git's own programs, over which byleave's is mounted.
pub const HTTP_HELPERS: &[&str] = &["git-remote-http", "git-remote-https"];

/// What leads git to the helpers. It follows the user's own settings.
pub fn configuration() -> String {
    format!(
        "[core]\nsshCommand = {DIRECTORY}/ssh\n\
         [gpg]\nprogram = {DIRECTORY}/gpg\n\
         [gpg \"x509\"]\nprogram = {DIRECTORY}/gpgsm\n\
         [gpg \"ssh\"]\nprogram = {DIRECTORY}/ssh-keygen\ndefaultKeyCommand = echo key::default\n\
         [lfs]\nstandaloneTransferAgent = byleave\nlocksVerify = false\n\
         [lfs \"customtransfer.byleave\"]\npath = {DIRECTORY}/lfs-agent\n"
    )
}

/// `None` unless this program was started as one of the helpers.
pub fn run(arguments: &[OsString]) -> Option<Result<u8>> {
    let (program, rest) = arguments.split_first()?;
    let name = Path::new(program).file_name()?.to_str()?;
    if !(NAMES.contains(&name) || HTTP_HELPERS.contains(&name)) || !confinement::is_inside() {
        return None;
    }
    let words = Vec::from_iter(rest.iter().map(|word| word.to_string_lossy().into_owned()));
    Some(match name {
        "ssh" => transport::ssh(&words),
        "ssh-keygen" => signing::ssh_keygen(&words),
        "gpg" | "gpgsm" => signing::gpg(name, &words),
        "lfs-agent" => lfs::agent(),
        _ => transport::http(&words),
    })
}

fn hand_over(task: &Task, fds: &[BorrowedFd<'_>]) -> Result<Channel> {
    let channel =
        Channel::from(UnixStream::connect(GIT_SOCKET).doing("reach byleave's supervisor")?);
    channel.send_with(task, fds).doing("reach byleave's supervisor").map(|()| channel)
}

fn await_outcome(supervisor: &Channel) -> Result<Outcome> {
    loop {
        match supervisor.receive_with().doing("hear from byleave's supervisor")? {
            (Reply::Done(outcome), _) => return Ok(outcome),
            (Reply::Refused(reason), _) => return Err(Failure::refusal(reason)),
            (Reply::WantsCommits { old, new }, mut fds) => {
                // Without them, the push counts as forced.
                let _ = fds.pop().map(|file| pack_commits(&old, &new, file));
                supervisor.send(&()).doing("reach byleave's supervisor")?;
            }
        }
    }
}

fn pack_commits(old: &str, new: &str, file: OwnedFd) -> std::io::Result<()> {
    let mut listing = Command::new("git");
    let mut listing = listing
        .args(["rev-list", new, "--not", old, "--"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let commits = listing.stdout.take().map_or_else(Stdio::null, Stdio::from);
    Command::new("git")
        .args(["pack-objects", "--stdout", "--quiet"])
        .stdin(commits)
        .stdout(file)
        .status()?;
    listing.wait().map(drop)
}

/// What git in the sandbox prints, without the line's end. `None` if it fails.
fn ask_git(arguments: &[&str]) -> Option<String> {
    let output =
        Command::new("git").args(arguments).output().ok().filter(|it| it.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim_end_matches('\n').to_owned())
}
