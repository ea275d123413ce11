//! `byleave claim`

use crate::job;
use crate::output::note;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{self, Home};
use byleave_protocol::Client;
use std::ffi::OsString;
use std::path::Path;

#[derive(clap::Args)]
pub struct Claim {
    /// Leave the directory in which the command ends for the calling shell
    #[arg(long, hide = true)]
    keep_directory: bool,
    /// Say so if the command ends in another directory, since the calling shell cannot follow it
    #[arg(long, hide = true)]
    report_directory: bool,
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
            job::Manner {
                reports_directory: self.keep_directory || self.report_directory,
                has_dock: false,
            },
            &mut super::exec::wait_aloud,
        )?;
        match ended.directory {
            Some(directory) if self.keep_directory => {
                leave(&home.directory_link(&self.ticket), &directory).unwrap_or_else(note)
            }
            Some(_) => note(
                "the next command starts where this one did, since the agent's own sandbox keeps a change of directory from carrying over",
            ),
            None => {}
        }
        Ok(job::status(ended.exit))
    }
}

/// The calling shell follows the link at once, so the older ones can go.
fn leave(link: &Path, directory: &Path) -> Result<()> {
    let links = link.parent().unwrap_or(link);
    home::make_private(links)?;
    for old in links.read_dir().into_iter().flatten().flatten() {
        if old
            .metadata()
            .and_then(|old| old.modified())
            .is_ok_and(|at| at.elapsed().is_ok_and(|age| age.as_secs() > 600))
        {
            let _ = std::fs::remove_file(old.path());
        }
    }
    std::os::unix::fs::symlink(directory, link).doing("keep the command's directory")
}
