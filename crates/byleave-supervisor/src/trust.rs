//! The certificate authorities that the supervisor trusts for a job, and those that the job's programs are to trust.

use crate::lock;
use byleave_assess::tool_files;
use byleave_core::{Context, Result};
use byleave_host::programs::HostPrograms;
use byleave_proxy::tls::{Authority, Trust};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub struct SandboxTrust {
    pub users: Trust,
    /// These two only if the job has credentials.
    pub authority: Option<Arc<Authority>>,
    pub bundle: Option<Arc<str>>,
}

struct Issued {
    users_files: Vec<PathBuf>,
    authority: Arc<Authority>,
    bundle: Arc<str>,
}

/// Made when a session first has a credential.
#[derive(Default)]
pub struct SessionAuthority(Mutex<Option<Issued>>);

impl SandboxTrust {
    /// Where a sandbox has the bundle.
    pub const BUNDLE: &str = "/run/byleave/certificates.pem";

    /// `settings` are the texts of the user's settings files.
    pub fn find<'t>(
        home: &Path,
        settings: impl Iterator<Item = &'t str>,
        programs: &HostPrograms,
        authority: Option<&SessionAuthority>,
    ) -> Result<Self> {
        let named = settings
            .flat_map(|text| tool_files::certificates_in(text, home))
            .chain(tool_files::certificates_by_variable());
        // With an authority of its own, a command could pass for a credential's host.
        let files = BTreeSet::from_iter(named)
            .into_iter()
            .filter(|file| file.is_file() && !programs.is_writable(file));
        let users = Trust { users_files: files.collect(), accepts_any: false };
        let Some(SessionAuthority(issued)) = authority else {
            return Ok(Self { users, authority: None, bundle: None });
        };
        let mut issued = lock(issued);
        let current = match issued.take() {
            Some(last) if last.users_files == users.users_files => last,
            last => {
                let new = || {
                    Authority::new().map(Arc::new).doing("make the session's certificate authority")
                };
                let authority = last.map_or_else(new, |last| Ok(last.authority))?;
                Issued {
                    users_files: users.users_files.clone(),
                    bundle: users.bundle_with(&authority).into(),
                    authority,
                }
            }
        };
        let Issued { authority, bundle, .. } = issued.insert(current);
        Ok(Self { users, authority: Some(Arc::clone(authority)), bundle: Some(Arc::clone(bundle)) })
    }
}
