//! Lets git change a configuration that it is shown without its logins.

use super::entry::{Entry, Held, Stop};
use super::review::Subject;
use super::state::State;
use crate::boundary::{Concern, Kind, Risk};
use crate::git_layout::Role;
use byleave_assess::logins;
use byleave_host::os::program::file_in_memory;
use rustix::fs::AtFlags;
use rustix::io::Errno;
use std::io::Write;

fn text_of(entry: &Entry) -> Result<String, Errno> {
    entry.existing()?.content().and_then(|it| String::from_utf8(it).ok()).ok_or(Errno::ACCESS)
}

impl State {
    /// Does what renaming git's lock file over the configuration would, and keeps the logins.
    pub fn replace_redacted(&mut self, from: &Entry, to: &Entry) -> Result<(), Stop> {
        let doing = format!("move {} to {}", from.path.display(), to.path.display());
        let leaving = Subject::of(from, Kind::File, &doing);
        self.review_reach(from, leaving)?;
        self.review_departure(leaving)?;
        if to.existing()?.status.st_nlink > 1 {
            self.gate.note(&format!(
                "{0} holds a login and is a hard link, so it was not changed. The user can give it a copy of its own, as \
                 any `git config` of theirs does",
                to.path.display()
            ));
            return Err(Errno::ACCESS.into());
        }
        let (real, written) = (text_of(to)?, text_of(from)?);
        // What is judged, and shown to a person, is the change between the two forms that have no logins.
        let shown = logins::redact_git_config(&real);
        let git_directory = to.path.parent().unwrap_or(&to.path);
        if !self.is_harmless(
            Role::Config,
            &to.path,
            git_directory,
            shown.as_bytes(),
            written.as_bytes(),
        ) {
            let old = Held::new(file_in_memory(shown.as_bytes())?)?;
            let subject =
                Subject { lost: Some(&old), ..Subject::new(&to.path, Kind::File, &doing) };
            self.require_content(
                Concern { risk: Risk::Git, scope: to.path.clone() },
                subject,
                Some(written.as_bytes()),
            )?;
        }
        let new = logins::restore_git_config(&written, &real);
        self.keep(Subject::of(to, Kind::File, &doing))?;
        self.keep_if_possible(&from.path);
        // In place, since a new file would be without its cover for a moment that the command could choose.
        let mut file = std::fs::File::options().write(true).open(to.existing()?.path())?;
        file.write_all(new.as_bytes()).and_then(|()| file.set_len(new.len() as u64))?;
        if let Err(error) = self.link.rewrite(&to.path, logins::redact_git_config(&new)) {
            self.gate.note(&format!("the change was made, but the command cannot see it: {error}"));
        }
        Ok(rustix::fs::unlinkat(&from.directory, from.name(), AtFlags::empty())?)
    }
}
