//! Finds an organisation's policies: the file in `/etc`, and the one that a joined server has sent.

use super::file::{Author, PolicyFile};
use byleave_core::machine::Membership;
use byleave_core::organisation::Organisation;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const SYSTEM_FILE: &str = "/etc/byleave/policy.toml";

/// For what does not depend on a workspace or a home.
pub const NOWHERE: &str = "/nonexistent";
const JOIN_AGAIN: &str = "nothing runs until then; run `byleave join` again";

/// The files as they are now. They are read for each action, and parsed only if they differ.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct OrganisationSources {
    system: Option<String>,
    membership: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct OrganisationPolicies {
    pub files: Vec<PolicyFile>,
    /// Set if the file in `/etc` names a server whose policy this machine lacks. It says what to do.
    pub missing: Option<String>,
}

/// `None` if this machine has joined no server.
pub fn read_membership(home: &Home) -> Result<Option<Membership>> {
    super::read(&home.membership())?.as_deref().map(parse_membership).transpose()
}

fn parse_membership(text: &str) -> Result<Membership> {
    serde_json::from_str(text)
        .doing("read which server this machine has joined")
        .map_err(|failure| failure.hint(JOIN_AGAIN))
}

pub fn is_same_server(one: &str, other: &str) -> bool {
    one.trim_end_matches('/').eq_ignore_ascii_case(other.trim_end_matches('/'))
}

/// Checks that a policy loads, and returns what it says of itself. This does not check its signature.
pub fn describe_published(text: &str, source: &str) -> Result<Organisation> {
    let nowhere = Path::new(NOWHERE);
    let file = PolicyFile::parse_by(Author::Server, text, Path::new(source), nowhere, nowhere)?;
    Ok(file.organisation.unwrap_or_default().about)
}

/// The file in `/etc` is not signed. It is trusted because only the machine's administrator can change it.
fn check_ownership(path: &Path) -> Result<()> {
    for path in path.ancestors().take(2) {
        let metadata = path.metadata().doing(format_args!("look at {}", path.display()))?;
        let is_owners = [0, rustix::process::geteuid().as_raw()].contains(&metadata.uid());
        let others_can_write = if metadata.gid() == 0 { 0o002 } else { 0o022 };
        if !is_owners || metadata.mode() & others_can_write != 0 {
            return Err(Failure::new(format!("another user can change {}", path.display()))
                .hint("nothing runs until it belongs to root, and others cannot write to it"));
        }
    }
    Ok(())
}

impl OrganisationSources {
    pub fn read(home: &Home) -> Result<Self> {
        let system = super::read(Path::new(SYSTEM_FILE))?;
        if system.is_some() {
            check_ownership(Path::new(SYSTEM_FILE))?;
        }
        Ok(Self { system, membership: super::read(&home.membership())? })
    }

    fn system_file(&self, workspace: &Path, home: &Path) -> Result<Option<PolicyFile>> {
        let path = Path::new(SYSTEM_FILE);
        let parse = |text| PolicyFile::parse_by(Author::Administrator, text, path, workspace, home);
        self.system.as_deref().map(parse).transpose()
    }

    /// The server and the key that the file in `/etc` names.
    pub fn pinned(&self) -> Result<(Option<String>, Option<String>)> {
        let file = self.system_file(Path::new(NOWHERE), Path::new(NOWHERE))?;
        let part = file.and_then(|file| file.organisation).unwrap_or_default();
        Ok((part.server, part.key))
    }

    pub fn parse(&self, workspace: &Path, home: &Path) -> Result<OrganisationPolicies> {
        let mut files = Vec::from_iter(self.system_file(workspace, home)?);
        let pinned = files.first().and_then(|file| file.organisation.clone()).unwrap_or_default();
        let membership = self.membership.as_deref().map(parse_membership).transpose()?;
        let mut has_pinned_policy = false;
        if let Some(Membership { server, policy: Some(policy), .. }) = &membership {
            policy.verify(&policy.key).map_err(|failure| {
                Failure::new(format!(
                    "cannot use the policy from {}: {}",
                    server.url, failure.cause
                ))
                .hint(JOIN_AGAIN)
            })?;
            has_pinned_policy =
                pinned.key.as_ref().is_some_and(|key| key.eq_ignore_ascii_case(&policy.key));
            let source = Path::new(&server.url);
            files.push(PolicyFile::parse_by(
                Author::Server,
                &policy.text,
                source,
                workspace,
                home,
            )?);
        }
        let missing = match (&pinned.server, &membership) {
            (Some(wanted), Some(joined)) if is_same_server(wanted, &joined.server.url) => None,
            (Some(wanted), _) => Some(format!(
                "This machine has to join the team first: a person runs `byleave join {wanted}`."
            )),
            (None, _) => None,
        };
        let lacks_policy = pinned.key.is_some() && !has_pinned_policy;
        let missing = missing.or(lacks_policy.then(|| {
            "This machine has no policy yet that is signed with the organisation's key. `byleave \
             status` says why."
                .to_owned()
        }));
        Ok(OrganisationPolicies { files, missing })
    }
}
