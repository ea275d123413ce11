//! `byleave claim`

use crate::output::note;
use byleave_core::id::Ticket;
use byleave_core::{Context, Result};
use byleave_host::home::{self, Home};
use byleave_host::os::confinement;
use byleave_protocol::call::SessionOfTicket;
use byleave_protocol::supervisor::{Address, RunOptions, Task};
use byleave_supervisor::{asker, brokers};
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
        let ticket = Ticket::from(self.ticket.as_str());
        let reports_directory = self.keep_directory || self.report_directory;
        let task = Task::Claim {
            ticket: ticket.clone(),
            run: RunOptions { reports_directory, ..asker::run_options()? },
        };
        let ended = if confinement::is_beside_agent() {
            asker::run_beside_agent(&task)?
        } else {
            let session = brokers::connect_for_claim(home)?.call(&SessionOfTicket { ticket })?;
            asker::run(home, &Address::of(home, &session), &task, None)?
        };
        match ended.directory {
            Some(directory) if self.keep_directory => {
                leave(&home.directory_link(&self.ticket), &directory).unwrap_or_else(note)
            }
            Some(_) => note(asker::DIRECTORY_NOT_KEPT),
            None => {}
        }
        Ok(ended.exit.imitate())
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
