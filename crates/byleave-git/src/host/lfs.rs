//! Git LFS's files, moved by the user's own `git lfs` in an empty repository. The tokens that a server hands out for
//! them stay outside too.

use super::signing::outcome_of;
use super::{Remotes, Visit, not_an_address};
use crate::address::Address;
use crate::messages::{LfsObject, Outcome};
use byleave_core::{Context, Failure, Result};
use byleave_host::programs::output_of;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{MutexGuard, PoisonError};

/// They are named on one command line.
const MAX_AT_ONCE: usize = 500;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Servers {
    pub remote: Address,
    pub other: Option<Address>,
}

/// Git LFS uploads from a hook, before the push is known. So the files wait, and go once that is approved.
pub struct Upload {
    servers: Servers,
    id: String,
    pub size: u64,
}

pub(super) fn servers_of(object: &LfsObject) -> Result<Servers> {
    if object.id.len() != 64 || !object.id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(Failure::new("this is not the id of an LFS file"));
    }
    let parse = |url: &str| Address::parse(url).ok_or_else(not_an_address);
    let other = object.server.as_deref().map(parse).transpose()?;
    Ok(Servers {
        remote: parse(&object.remote).or_else(|failure| other.clone().ok_or(failure))?,
        other,
    })
}

impl Remotes {
    fn uploads(&self) -> MutexGuard<'_, Vec<Upload>> {
        self.uploads.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For the model, once the job has ended.
    pub fn note_on_uploads(&self) -> Option<String> {
        let count = Some(self.uploads().len()).filter(|count| *count > 0)?;
        Some(format!(
            "{count} Git LFS files were NOT uploaded, since they go only with an approved `git push`; \
             to upload files alone, ask for `byleave exec --host -- git lfs push …`"
        ))
    }
}

impl Visit<'_> {
    fn lfs_store(&self) -> PathBuf {
        self.config.directory.join("lfs")
    }

    /// `git lfs`, with those of the workspace's settings that lead to a server.
    fn git_lfs(&self, servers: &Servers, repository: &Path) -> Result<Command> {
        self.admit(servers.other.as_ref().unwrap_or(&servers.remote))?;
        self.config.check_credential_helpers()?;
        output_of(
            self.config
                .command("git")
                .args(["init", "--bare", "--quiet", "--template="])
                .arg(repository),
            b"",
        )?;
        let server = servers.other.as_ref().unwrap_or(&servers.remote);
        let is_needed = |key: &str| {
            (key.starts_with("credential.") || key.starts_with("http."))
                && !key.ends_with(".extraheader")
        };
        let mut settings =
            Vec::from_iter(self.config.entries().filter(|(key, _)| is_needed(key)).cloned());
        let origin = Address { path: "/".into(), ..server.clone() };
        settings.push(("http.extraheader".into(), String::new()));
        settings.extend(
            self.config
                .extra_headers(server)
                .iter()
                .map(|line| (format!("http.{origin}.extraheader"), (*line).to_owned())),
        );
        let url = |address: &Address| self.config.with_login(address.clone()).with_login();
        settings.push(("remote.origin.url".into(), url(&servers.remote)));
        settings.extend(servers.other.iter().map(|other| ("lfs.url".into(), url(other))));
        // It installs its hooks whenever it runs.
        settings.push(("core.hookspath".into(), repository.join("hooks").display().to_string()));
        settings.push(("lfs.storage".into(), self.lfs_store().display().to_string()));

        let mut git = self.config.command("git");
        git.env("GIT_DIR", repository)
            .env("GIT_SSH_COMMAND", self.config.ssh_command()?)
            .env_remove("GIT_LFS_SKIP_SMUDGE");
        git.env("GIT_CONFIG_COUNT", settings.len().to_string());
        for (index, (key, value)) in settings.iter().enumerate() {
            git.env(format!("GIT_CONFIG_KEY_{index}"), key)
                .env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        git.arg("lfs");
        Ok(git)
    }

    /// Its messages can quote an address with its login.
    fn run_lfs(&self, git: &mut Command, input: &[u8]) -> Result<()> {
        let outcome = outcome_of(git, input)?;
        let said = byleave_core::redact::text(outcome.errors.to_string().trim());
        if outcome.status == 0 {
            Ok(())
        } else {
            Err(Failure::new(format!("git lfs failed outside the sandbox: {said}")))
        }
    }

    fn stored(&self, id: &str) -> PathBuf {
        self.lfs_store().join("objects").join(&id[..2]).join(&id[2..4]).join(id)
    }

    pub(super) fn download(&self, object: &LfsObject, file: OwnedFd) -> Result<Outcome> {
        let (servers, repository) = (servers_of(object)?, self.temporary_directory()?);
        let pointer = format!(
            "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n",
            object.id, object.size
        );
        self.run_lfs(
            self.git_lfs(&servers, repository.path())?
                .args(["smudge", "--", &object.id])
                .stdout(File::from(file)),
            pointer.as_bytes(),
        )?;
        if !self.remotes.uploads().iter().any(|upload| upload.id == object.id) {
            let _ = std::fs::remove_file(self.stored(&object.id));
        }
        Ok(Outcome::default())
    }

    pub(super) fn hold_upload(&self, object: &LfsObject, file: OwnedFd) -> Result<Outcome> {
        let (servers, stored) = (servers_of(object)?, self.stored(&object.id));
        let keep = || {
            let mut copy = tempfile::NamedTempFile::new_in(self.config.directory)?;
            let size = std::io::copy(&mut File::from(file).take(object.size), &mut copy)?;
            std::fs::create_dir_all(stored.parent().unwrap_or(&stored))?;
            // What a waiting request has counted must not be replaced.
            let _ = copy.persist_noclobber(&stored);
            std::io::Result::Ok(stored.metadata()?.len().max(size))
        };
        let size = keep().doing("keep the LFS file until its push")?;
        self.remotes.uploads().push(Upload { servers, id: object.id.clone(), size });
        Ok(Outcome::default())
    }

    pub(super) fn take_uploads(&self, remote: &Address) -> Vec<Upload> {
        self.remotes
            .uploads()
            .extract_if(.., |upload| upload.servers.remote.is_same_repository(remote))
            .collect()
    }

    /// Those that only a file in the workspace names, and that a person therefore has to see.
    pub(super) fn other_lfs_servers(&self, uploads: &[Upload]) -> Vec<String> {
        let own = self.config.get("lfs.url").and_then(Address::parse);
        let others = uploads.iter().filter_map(|upload| upload.servers.other.as_ref());
        let others =
            others.filter(|other| !own.as_ref().is_some_and(|own| own.is_same_repository(other)));
        std::collections::BTreeSet::from_iter(others.map(Address::to_string)).into_iter().collect()
    }

    pub(super) fn upload(&self, uploads: &[Upload]) -> Result<()> {
        for batch in uploads
            .chunk_by(|left, right| left.servers == right.servers)
            .flat_map(|same| same.chunks(MAX_AT_ONCE))
        {
            let repository = self.temporary_directory()?;
            let mut git = self.git_lfs(&batch[0].servers, repository.path())?;
            self.run_lfs(
                git.args(["push", "--object-id", "origin"])
                    .args(batch.iter().map(|upload| &upload.id)),
                b"",
            )?;
        }
        Ok(())
    }
}
