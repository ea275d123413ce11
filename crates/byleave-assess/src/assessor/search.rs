//! What a content search that runs outside the sandbox has to skip.

use super::Assessor;
use crate::policy::unsearchable;
use byleave_core::settings::SECRETS;
use byleave_core::{Failure, Result};
use std::collections::BTreeSet;
use std::path::Path;

/// All exclusions go on one command line.
const MAX_EXCLUSIONS: usize = 2000;

/// Which secrets a search's exclusions name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exclude {
    /// Those that are there now, and any other file with a secret's name.
    PresentAndByName,
    /// Only those that are there now. The glob for a directory ends in `*`.
    Present,
}

/// A glob for this path, in which the characters that globs or their encoding cannot spell are wildcards.
fn exact(path: &Path) -> String {
    path.to_string_lossy()
        .replace(|c: char| "*?[]{}\\!".contains(c), "?")
        .replace(char::REPLACEMENT_CHARACTER, "*")
}

impl Assessor<'_> {
    /// The patterns of what a search of this directory must not print.
    fn unsearchable_patterns(&self, directory: &Path, exclude: Exclude) -> Result<Vec<String>> {
        let session = self.places.session;
        let settings = self.places.settings;
        let by_name = exclude == Exclude::PresentAndByName;
        let scan = match self.places.root_of(directory) {
            Some(root) => self.scan(root)?,
            None => self.scan_once(directory)?.into(),
        };
        let hidden = scan.hidden.iter().map(|path| path.path());
        let mut patterns = Vec::new();
        for path in hidden.chain(self.places.home.directories()) {
            if path.starts_with(directory) {
                let contents = if path.is_dir() && !by_name { "/**" } else { "" };
                patterns.push(exact(path) + contents);
            }
        }
        if by_name {
            patterns.extend(SECRETS.iter().map(|name| (*name).to_owned()));
            patterns.extend(settings.guarded.secrets.paths.clone());
        }
        for pattern in settings.unsearchable.iter().chain(&unsearchable(&session.options.rules)) {
            let may_be_directory = Path::new(pattern).extension().is_none();
            let contents = if may_be_directory && !by_name { "*" } else { "" };
            patterns.push(format!("{pattern}{contents}"));
        }
        Ok(patterns)
    }

    /// Globs in ripgrep's syntax, free of spaces and commas, for what a search of this directory must not print.
    pub fn search_exclusions(
        &self,
        directory: &Path,
        exclude: Exclude,
    ) -> Result<BTreeSet<String>> {
        let session = self.places.session;
        let mut globs = BTreeSet::new();
        for pattern in self.unsearchable_patterns(directory, exclude)? {
            let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
            let is_relative = pattern.contains('/') && !pattern.starts_with(['/', '*']);
            let whole = if is_relative {
                format!("{}/{pattern}", exact(&session.workspace))
            } else {
                pattern.to_owned()
            };
            // ripgrep matches a path from wherever it was started.
            let tails = [&self.action.cwd, directory, &session.workspace]
                .map(|base| whole.strip_prefix(&format!("{}/", exact(base))));
            for tail in tails.into_iter().flatten().chain([pattern.trim_start_matches('/')]) {
                // A glob's `?` is one byte.
                globs.insert(format!(
                    "**/{}",
                    tail.trim_start_matches("**/")
                        .replace([' ', ',', '\t', '\n'], "?")
                        .replace(char::is_whitespace, "*")
                ));
            }
        }
        if globs.len() > MAX_EXCLUSIONS {
            return Err(Failure::refusal(
                "this directory holds too many secrets to leave out of a search",
            )
            .hint("search with a shell command, which cannot see them"));
        }
        Ok(globs)
    }
}
