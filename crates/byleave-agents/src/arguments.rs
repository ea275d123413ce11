//! An agent's command line, as far as byleave has to change it.

use byleave_core::{Failure, Result};
use std::ffi::OsString;

/// Completes the refusal of a flag.
pub const OUT_OF_REACH: &str = "moves the session out of byleave's reach";

/// An agent's arguments. What follows `--` is never an option.
#[derive(Clone, Default)]
pub struct Arguments {
    options: Vec<OsString>,
    rest: Vec<OsString>,
}

impl Arguments {
    pub fn into_words(self) -> impl Iterator<Item = OsString> {
        self.options.into_iter().chain(self.rest)
    }

    pub fn new(mut options: Vec<OsString>) -> Self {
        let rest = options
            .split_off(options.iter().position(|word| word == "--").unwrap_or(options.len()));
        Self { options, rest }
    }

    pub fn has(&self, words: &[&str]) -> bool {
        self.options.iter().any(|given| {
            words.iter().any(|word| given.to_string_lossy().split('=').next() == Some(word))
        })
    }

    pub fn refuse(&self, flags: &[&str], why: &str) -> Result<()> {
        flags
            .iter()
            .find(|flag| self.has(&[flag]))
            .map_or(Ok(()), |flag| Err(Failure::new(format!("{flag} {why}")).hint("leave it out")))
    }

    /// A later word may be a prompt, so only the first is taken for a subcommand.
    pub fn refuse_subcommands(&self, names: &[&str], why: &str) -> Result<()> {
        match self.options.first().filter(|first| names.iter().any(|name| first == name)) {
            Some(name) => {
                Err(Failure::new(format!("`{}` {why}", name.display())).hint("leave it out"))
            }
            None => Ok(()),
        }
    }

    pub fn take_flags(&mut self, flags: &[&str]) -> Vec<String> {
        self.options
            .extract_if(.., |given| flags.iter().any(|flag| given == flag))
            .map(|flag| flag.to_string_lossy().into())
            .collect()
    }

    /// In each spelling: `--name value`, `--name=value` and `-nvalue`.
    pub fn take_values(&mut self, names: &[&str]) -> Vec<String> {
        let mut values = Vec::new();
        let mut given = std::mem::take(&mut self.options).into_iter();
        while let Some(word) = given.next() {
            let text = word.to_string_lossy();
            let rest = names.iter().find_map(|name| {
                text.strip_prefix(name)
                    .filter(|rest| rest.is_empty() || rest.starts_with('=') || name.len() == 2)
            });
            match rest {
                Some("") => {
                    values.extend(given.next().map(|value| value.to_string_lossy().into_owned()))
                }
                Some(joined) => values.push(joined.trim_start_matches('=').to_owned()),
                None => self.options.push(word),
            }
        }
        values
    }

    /// The values that [`Self::take_values`] would take. They stay in place.
    pub fn values(&self, names: &[&str]) -> Vec<String> {
        self.clone().take_values(names)
    }

    /// The values of options that take every word up to the next option. They stay in place.
    pub fn lists(&self, names: &[&str]) -> Vec<String> {
        let mut is_listing = false;
        let mut values = Vec::new();
        for word in self.options.iter().map(|word| word.to_string_lossy()) {
            if word.starts_with('-') {
                is_listing = names.contains(&&*word);
                values.extend(
                    word.split_once('=')
                        .filter(|(name, _)| names.contains(name))
                        .map(|(_, value)| value.to_owned()),
                );
            } else if is_listing {
                values.push(word.into_owned());
            }
        }
        values
    }

    pub fn prepend<S: Into<OsString>>(&mut self, words: impl IntoIterator<Item = S>) {
        self.options.splice(..0, words.into_iter().map(Into::into));
    }

    pub fn append<S: Into<OsString>>(&mut self, words: impl IntoIterator<Item = S>) {
        self.options.extend(words.into_iter().map(Into::into));
    }
}
