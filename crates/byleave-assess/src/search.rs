//! What a content search that runs outside the sandbox has to skip.

use crate::assessor::Assessor;
use byleave_core::settings::SECRETS;
use byleave_core::{Failure, Result};
use std::collections::BTreeSet;
use std::path::Path;

/// They all go on one command line.
const MAX_EXCLUSIONS: usize = 2000;

impl Assessor<'_> {
    /// Globs in ripgrep's syntax, free of spaces and commas, for what a search of this directory must not print.
    /// Without `by_name` they cover only what is there now, and one for a directory ends in `*`.
    pub fn search_exclusions(&self, directory: &Path, by_name: bool) -> Result<BTreeSet<String>> {
        let (session, settings) = (self.places.session, self.places.settings);
        let scan = match self.places.root_of(directory) {
            Some(root) => self.scan(root)?,
            None => self.scan_once(directory)?.into(),
        };
        let exact = |path: &Path| {
            path.to_string_lossy()
                .replace(|c: char| "*?[]{}\\!".contains(c), "?")
                .replace(char::REPLACEMENT_CHARACTER, "*")
        };
        let found = scan
            .hidden
            .iter()
            .map(|path| path.path())
            .chain(self.places.home.directories())
            .filter(|path| path.starts_with(directory))
            .map(|path| exact(path) + if path.is_dir() && !by_name { "/**" } else { "" });
        let listed = SECRETS
            .iter()
            .map(|name| (*name).to_owned())
            .chain(settings.guarded.secrets.paths.clone());
        let ruled = settings
            .unsearchable
            .iter()
            .cloned()
            .chain(crate::policy::unsearchable(&session.options.rules));
        let mut globs = BTreeSet::new();
        let ruled = ruled.map(|pattern| {
            if by_name || Path::new(&pattern).extension().is_some() {
                pattern
            } else {
                pattern + "*"
            }
        });
        for pattern in found.chain(listed.filter(|_| by_name)).chain(ruled) {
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
