//! The supervisor's side: carries out the tasks of one job's helpers.

mod commits;
mod config;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod http;
mod lfs;
mod netrc;
mod packets;
mod push;
mod signing;
mod ssh;

use crate::address::Address;
use crate::messages::{Outcome, Reply, Task};
use byleave_core::push::Push;
use byleave_core::{Context, Failure, Result};
use byleave_host::channel::Channel;
use byleave_host::programs::HostPrograms;
use byleave_proxy::tls::Trust;
use byleave_proxy::{ConnectPolicy, Destination};
use config::UserConfig;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

/// The way to the rules and the user.
pub trait Gate: ConnectPolicy {
    /// `details` is for the person. An error is the reason, for the model.
    fn admit_push(&self, refs: Vec<Push>, details: String) -> Result<(), String>;
}

pub struct Setting {
    pub programs: HostPrograms,
    /// The workspace's `.git`, if no command can have changed its configuration unasked.
    pub repository: Option<PathBuf>,
    /// The configurations that the sandbox shows without their logins. Nothing else is taken from them.
    pub redacted: Vec<PathBuf>,
    pub trust: Trust,
}

/// Those of one job.
pub struct Remotes {
    setting: Setting,
    /// Where the host's programs run and keep their files. No sandbox sees it.
    directory: OnceLock<Result<tempfile::TempDir>>,
    /// They wait for the push that they belong to.
    uploads: Mutex<Vec<lfs::Upload>>,
}

/// One helper's task.
struct Visit<'a> {
    remotes: &'a Remotes,
    gate: &'a dyn Gate,
    helper: &'a Channel,
    config: UserConfig<'a>,
}

fn descriptors<const N: usize>(fds: Vec<OwnedFd>) -> Result<[OwnedFd; N]> {
    fds.try_into().map_err(|_| Failure::new("git's helper has sent the wrong descriptors"))
}

fn destination_of(address: &Address) -> Result<Destination> {
    address.destination().ok_or_else(not_an_address)
}

fn not_an_address() -> Failure {
    Failure::refusal("this is not a plain SSH or HTTP address of a repository")
        .hint("write it as git@example.com:team/name.git or https://example.com/team/name.git")
}

impl Remotes {
    pub fn new(setting: Setting) -> Self {
        Self { setting, directory: OnceLock::new(), uploads: Mutex::default() }
    }

    /// Serves one helper, until it has gone.
    pub fn serve(&self, helper: &Channel, gate: &dyn Gate) {
        let Ok((task, fds)) = helper.receive_with() else { return };
        let outcome = self.visit(helper, gate).and_then(|visit| visit.carry_out(task, fds));
        let _ = helper
            .send(&outcome.map_or_else(|failure| Reply::Refused(failure.to_string()), Reply::Done));
    }

    fn visit<'a>(&'a self, helper: &'a Channel, gate: &'a dyn Gate) -> Result<Visit<'a>> {
        let directory = self.directory.get_or_init(|| self.setting.programs.temporary_directory());
        let config =
            UserConfig::read(&self.setting, directory.as_ref().map_err(Failure::clone)?.path())?;
        Ok(Visit { remotes: self, gate, helper, config })
    }
}

impl Visit<'_> {
    fn carry_out(&self, task: Task, fds: Vec<OwnedFd>) -> Result<Outcome> {
        match task {
            Task::Ssh { address, service, wants_version_2 } => {
                self.ssh(&address, &service, wants_version_2, descriptors(fds)?)
            }
            Task::Http { url, prefix } => {
                let [listener] = descriptors(fds)?;
                self.http(
                    Address::parse(&url).ok_or_else(not_an_address)?,
                    &prefix,
                    &listener.into(),
                )
            }
            Task::Sign { format, key, payload } => {
                self.sign(format, key.as_deref(), payload.as_os_str().as_encoded_bytes())
            }
            Task::Verify { format, signature, payload } => {
                self.verify(format, &signature, &payload)
            }
            Task::LfsDownload(object) => {
                descriptors(fds).and_then(|[file]| self.download(&object, file))
            }
            Task::LfsUpload(object) => {
                descriptors(fds).and_then(|[file]| self.hold_upload(&object, file))
            }
        }
    }

    /// A fetch is a connection.
    fn admit(&self, address: &Address) -> Result<Destination> {
        let destination = destination_of(address)?;
        byleave_proxy::admit(&destination, self.gate)
            .map_err(|why| Failure::refusal(format!("no connection to {destination}: {why}")))?;
        Ok(destination)
    }

    fn temporary_directory(&self) -> Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.config.directory).doing("make a directory for git")
    }
}
