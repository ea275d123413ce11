//! Lets the web server use byleave-assess without depending on it.

use byleave_assess::code::{self, Reachable};
use byleave_assess::remote::Describer;
use byleave_assess::toolchain::SYSTEM;
use byleave_core::Result;
use byleave_core::action::Action;
use byleave_core::code::Submission;
use byleave_protocol::call::Opened;
use byleave_web::{Assess, Description};
use std::path::Path;

pub struct Assessment {
    pub reachable: Reachable,
}

impl Assess for Assessment {
    fn described_call(&self, description: Description, opened: &Opened) -> Result<Action> {
        let Description { tool, input, intent, command, reads, writes, connects, diff } =
            description;
        let blank = Action { tool, input, intent, ..Action::default() };
        let mut describer = Describer::new(&opened.session, &opened.settings, blank);
        if let Some(line) = &command {
            describer.add_command(line)?;
        }
        for path in &reads {
            describer.add_read(Path::new(path))?;
        }
        for path in &writes {
            describer.add_write(Path::new(path))?;
        }
        for host in &connects {
            describer.add_connection(host)?;
        }
        if let Some(diff) = diff {
            describer.add_diff(diff);
        }
        describer.finish()
    }

    fn submitted_code(
        &self,
        job: &str,
        submission: &Submission,
        opened: &Opened,
    ) -> Result<Action> {
        code::action(job, submission, &opened.session, &opened.settings, self.reachable)
    }

    fn is_readable_by_every_job(&self, path: &Path) -> bool {
        SYSTEM.iter().any(|system| path.starts_with(system))
    }
}
