//! `byleave demo`: gives the tour a directory and a process of its own, and removes both however it ends.

mod tour;

use crate::job;
use byleave_core::{Context, Result};
use byleave_host::home::Home;
use byleave_host::os::signals::Signals;
use byleave_protocol::Client;
use byleave_sandbox::{Child, Confinement, Spec};
use std::ffi::OsString;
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
            return tour::give(&root, home_in(&root)?).map(|()| 0);
        }
        super::doctor::try_sandbox()?;
        // Held back while there is a directory to remove. The tour gets them while it runs.
        let _held = Signals::hold().doing("catch signals")?;
        let directory = tempfile::Builder::new().prefix("byleave-demo-").tempdir();
        let directory = directory
            .doing("make a directory for the tour")
            .map_err(|failure| failure.hint("set TMPDIR to a directory that you can write to"))?;
        let root = byleave_host::path::resolve(directory.path());
        let kept = KEPT.iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
        let own: [(OsString, OsString); 2] =
            [("HOME".into(), root.clone().into()), ("PATH".into(), PATH.into())];
        let argv = ["/proc/self/exe".into(), "demo".into(), "--inside".into(), root.clone().into()];
        let spec = Spec {
            env: kept.chain(own).collect(),
            ..Spec::new(argv.into(), root.clone(), Confinement::Host)
        };
        let exit = Child::prepare(spec).and_then(|tour| tour.run(&mut ())).map_err(job::explain);
        // A tour that was interrupted has taken its broker with it.
        Client::connect(&home_in(&root)?)?.as_ref().map_or(Ok(()), super::broker::stop)?;
        directory.close().doing(format_args!("remove {}", root.display()))?;
        Ok(job::status(exit?))
    }
}
