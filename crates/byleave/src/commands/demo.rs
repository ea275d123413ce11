//! `byleave demo`: gives the tour a directory and a process of its own, and removes both however it ends.

mod agent;
mod project;
mod tour;

use byleave_core::{Context, Result};
use byleave_host::home::Home;
use byleave_host::os::attributes::Attributes;
use byleave_host::os::program;
use byleave_host::os::signals::Signals;
use byleave_host::relay::{self, Attachment};
use byleave_sandbox::{Confinement, Program, Spec};
use byleave_supervisor::trial;
use std::path::{Path, PathBuf};

/// What the tour takes from the user's environment. Nothing in it leads to their files.
const KEPT: [&str; 5] = ["TERM", "COLORTERM", "NO_COLOR", "LANG", "TZ"];
const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

#[derive(clap::Args)]
pub struct Demo {
    /// Give the tour in this empty directory, and leave it there
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
}

fn home_in(root: &Path) -> Result<Home> {
    Home::at(&root.join("byleave"))
}

impl Demo {
    pub fn run(self) -> Result<u8> {
        if let Some(root) = self.inside {
            return tour::give(&root, &home_in(&root)?).map(|()| 0);
        }
        trial::try_sandbox()?;
        // Held back while there is a directory to remove. The tour gets them while it runs.
        let _held = Signals::hold().doing("catch signals")?;
        let directory = tempfile::Builder::new().prefix("byleave-demo-").tempdir();
        let directory = directory
            .doing("make a directory for the tour")
            .map_err(|failure| failure.hint("set TMPDIR to a directory that you can write to"))?;
        let root = byleave_host::path::resolve(directory.path());
        let kept =
            KEPT.iter().filter_map(|name| Some(((*name).into(), std::env::var_os(name)?.into())));
        let own = [("HOME".into(), root.clone().into()), ("PATH".into(), PATH.into())];
        let argv = [program::OWN.into(), "demo".into(), "--inside".into(), root.clone().into()];
        let attributes = Attributes::of_this_process().doing("look at this process")?;
        let spec = Spec {
            env: kept.chain(own).collect(),
            shares_group: true,
            ..Spec::new(argv.into(), root.clone().into(), Confinement::Host, attributes)
        };
        let mut tour = Program::prepare_here(spec).map_err(trial::explain)?;
        let exit = relay::run(&mut tour, Attachment::SharedGroup, &mut ()).doing("give the tour");
        // Its broker and supervisors go with it.
        drop(tour);
        directory.close().doing(format_args!("remove {}", root.display()))?;
        Ok(exit?.imitate())
    }
}
