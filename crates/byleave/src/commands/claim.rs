//! `byleave claim`

use crate::job;
use byleave_assess::home::{self, Home};
use byleave_core::{Doing, Failure, Result};
use byleave_protocol::Client;
use std::ffi::OsString;
use std::path::Path;

#[derive(clap::Args)]
pub struct Claim {
    /// Leave the directory in which the command ends for the calling shell
    #[arg(long, hide = true)]
    keep_directory: bool,
    ticket: String,
    /// Ignored. It shows the original command in an agent's transcript
    #[arg(allow_hyphen_values = true)]
    label: Option<OsString>,
}

impl Claim {
    pub fn run(self, home: &Home) -> Result<u8> {
        let gone = || {
            Failure::refusal("this approval ended with the broker that gave it")
                .hint("nothing ran; ask for the action again")
        };
        let client = Client::connect(home)?.ok_or_else(gone)?;
        let ended = job::run(
            &client,
            home,
            self.ticket.clone(),
            job::Manner { reports_directory: self.keep_directory, has_dock: false },
            &mut super::exec::wait_aloud,
        )?;
        if let Some(directory) = ended.directory {
            leave(&byleave_agents::claude::directory_file(home, &self.ticket), &directory)
                .unwrap_or_else(crate::output::note);
        }
        Ok(job::status(ended.exit))
    }
}

/// The calling shell reads the file at once, so the older ones can go.
fn leave(file: &Path, directory: &Path) -> Result<()> {
    let files = file.parent().unwrap_or(file);
    home::make_private(files)?;
    for old in files.read_dir().into_iter().flatten().flatten() {
        if old
            .metadata()
            .and_then(|old| old.modified())
            .is_ok_and(|at| at.elapsed().is_ok_and(|age| age.as_secs() > 600))
        {
            let _ = std::fs::remove_file(old.path());
        }
    }
    std::fs::write(file, directory.as_os_str().as_encoded_bytes())
        .doing("keep the command's directory")
}
