//! Gives secrets to a command: those that it asks for, and those that a rule has for it.

use super::Assessor;
use byleave_core::effect::{Effect, Place, Word};
use byleave_core::rule::{Match, Rule};
use byleave_core::text::OsText;
use byleave_core::{Failure, Result};
use byleave_host::path::resolve;
use byleave_shell::{Argument, Part, Role};
use std::path::{Path, PathBuf};

/// All of a line's programs can open its secrets. These open only what they name, so they need no rule for that.
const COMPANIONS: &[&str] = &["cat", "echo", "head", "sleep", "tail", "tee", "wait"];
/// So do these, without long options and the letters with which grep opens more, or prints only a part of a line.
const FILTERS: &[&str] = &["grep", "sort", "uniq", "wc"];
const UNSAFE_IN_OPTION: &[char] = &['-', 'r', 'R', 'd', 'f', 'o'];

fn words_of(arguments: &[Argument]) -> Vec<Word> {
    arguments.iter().map(|argument| argument.word.clone()).collect()
}

fn is_companion(words: &[Word]) -> bool {
    let Some((program, arguments)) = words.split_first() else { return false };
    let mut options = arguments.iter().filter_map(|word| word.text.strip_prefix('-'));
    let is_filter = FILTERS.contains(&program.text.as_str())
        && !options.any(|option| option.contains(UNSAFE_IN_OPTION));
    (is_filter || COMPANIONS.contains(&program.text.as_str()))
        && words.iter().all(|word| word.is_literal() || ["$?", "$!"].contains(&word.text.as_str()))
}

/// The words of each program that a rule has to name. Code that is not known in advance has none.
fn receivers(parts: &[Part]) -> Vec<Vec<Word>> {
    let receiver = |part: &Part| match part {
        Part::Command { arguments, role: Role::Program, .. } => {
            Some(words_of(arguments)).filter(|words| !is_companion(words))
        }
        Part::Opaque { .. } => Some(Vec::new()),
        Part::Assignment { name } => {
            byleave_shell::steers(name, byleave_core::action::Confinement::Sandbox).then(Vec::new)
        }
        Part::Command { .. } | Part::Redirect { .. } => None,
    };
    parts.iter().filter_map(receiver).collect()
}

impl Assessor<'_> {
    pub(super) fn give_secrets(&mut self, parts: &[Part], asked_for: &[PathBuf]) -> Result<()> {
        if asked_for.is_empty() && self.places.settings.giving.is_empty() {
            return Ok(());
        }
        let mut receivers = receivers(parts);
        let mut secrets = self.secrets_by_rule(&receivers)?;
        for path in asked_for {
            let named = self.absolute(path);
            let resolved = resolve(&named);
            if !resolved.is_file() || self.places.plain_place(&resolved) == Place::Own {
                let cause =
                    format!("{} is not a file that a command can be given", named.display());
                return Err(
                    Failure::refusal(cause).hint("name the secret itself, as in `--secret .env`")
                );
            }
            secrets.push(resolved.into());
        }
        secrets.sort();
        secrets.dedup();
        if receivers.is_empty() {
            receivers.push(Vec::new());
        }
        for path in &secrets {
            for command in &receivers {
                self.add(Effect::GivenSecret { path: path.clone(), command: command.clone() });
            }
        }
        self.granted.given_secrets = secrets;
        Ok(())
    }

    /// The hidden files that a rule gives to one of these programs. The others then need an answer for them, so that the
    /// line does not go without. Where nobody can be asked, each has to have a rule.
    fn secrets_by_rule(&self, receivers: &[Vec<Word>]) -> Result<Vec<OsText>> {
        let rules = Vec::from_iter(self.places.settings.giving.iter().cloned().flat_map(Rule::new));
        let may_have = |path: &OsText, command: &Vec<Word>| {
            let effect = Effect::GivenSecret { path: path.clone(), command: command.clone() };
            rules
                .iter()
                .any(|rule| rule.matches(&effect, &self.places.session.workspace) == Match::Yes)
        };
        let is_given = |path: &OsText| {
            let allowed = receivers.iter().filter(|command| may_have(path, command)).count();
            let needed = if self.forgoes_hidden { receivers.len() } else { 1 };
            allowed >= needed && path.is_file()
        };
        if receivers.is_empty() {
            return Ok(Vec::new());
        }
        let mut candidates = Vec::new();
        for root in self.places.writable().filter(|root| root.is_dir()) {
            candidates.extend(self.scan(root)?.hidden.iter().cloned());
        }
        candidates.retain(is_given);
        // One outside, such as `~/.pgpass`, has to be named in full. If that is a link, the rule does not cover the file
        // that it leads to, so the command asks for that.
        let named = rules
            .iter()
            .flat_map(|rule| &rule.spec.secrets)
            .map(|path| OsText::from(path.as_str()));
        let real =
            named.filter(|path| path.is_absolute() && is_given(path)).map(|path| resolve(&path));
        candidates.extend(
            real.filter(|path| self.places.plain_place(path) == Place::Outside).map(OsText::from),
        );
        Ok(candidates)
    }

    /// Whether this program is given the file, so that naming it, as in `node --env-file=.env`, needs no answer.
    pub(super) fn is_given_to(&self, arguments: &[Argument], path: &Path) -> bool {
        let given = &self.granted.given_secrets;
        !given.is_empty()
            && given.contains(&resolve(path).into())
            && !is_companion(&words_of(arguments))
    }
}
