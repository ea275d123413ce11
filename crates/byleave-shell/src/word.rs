//! One word of lifted code, with its quotes removed.

use super::lift::Lifts;
use byleave_core::effect::{Word, WordKind};
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    pub word: Word,
    /// What the program receives, if that is known. `~` and `$HOME` are.
    pub value: Option<String>,
}

impl Argument {
    pub fn literal(text: impl AsRef<str>) -> Self {
        Self { word: Word::literal(text.as_ref()), value: Some(text.as_ref().to_owned()) }
    }

    pub(super) fn computed(text: &str) -> Self {
        Self { word: Word::computed(text), value: None }
    }

    pub fn text(&self) -> &str {
        &self.word.text
    }

    pub(super) fn new(lifted: &str, lifts: &Lifts, home: &Path) -> Self {
        let mut text = String::new();
        // The unquoted characters, in which globs and braces count.
        let mut bare = String::new();
        let (mut quote, mut expansions) = (None, 0);
        let mut chars = lifted.chars();
        while let Some(c) = chars.next() {
            match (quote, c) {
                (Some(open), _) if open == c => quote = None,
                (Some('\''), _) => text.push(c),
                (None, '\'' | '"') => quote = Some(c),
                (_, '\\') => match chars.next() {
                    Some(next) if quote.is_none() || "$`\"\\".contains(next) => text.push(next),
                    next => text.extend([c].into_iter().chain(next)),
                },
                (_, '$') => {
                    let index =
                        chars.by_ref().skip(2).take_while(|c| *c != '}').collect::<String>();
                    let lift = index.parse().ok().and_then(|index: usize| lifts.all.get(index));
                    text += lift.map_or("$", |lift| &lift.source);
                    expansions += 1;
                }
                (Some(_), _) => text.push(c),
                (None, _) => {
                    text.push(c);
                    bare.push(c);
                }
            }
        }
        let enclosed = |open, close| Some(bare.split_once(open)?.1.rsplit_once(close)?.0);
        let has_braces =
            enclosed('{', '}').is_some_and(|inside| inside.contains(',') || inside.contains(".."));
        let is_glob = bare.contains(['*', '?']) || enclosed('[', ']').is_some();
        let has_tilde = lifted.starts_with('~');
        let in_home = |prefix| {
            let rest = text
                .strip_prefix(prefix)
                .filter(|rest: &&str| rest.is_empty() || rest.starts_with('/'))?;
            Some(format!("{}{rest}", home.to_str()?))
        };
        let (kind, value) = match expansions {
            _ if has_braces => (WordKind::Computed, None),
            0 if is_glob => (WordKind::Glob, None),
            0 if has_tilde => (WordKind::Glob, in_home("~")),
            0 => (WordKind::Literal, Some(text.clone())),
            1 if !is_glob && lifted.trim_start_matches('"').starts_with('$') => {
                (WordKind::Computed, in_home("$HOME").or_else(|| in_home("${HOME}")))
            }
            _ => (WordKind::Computed, None),
        };
        Self { word: Word { text, kind }, value }
    }
}

/// The numbers of a word's placeholders. One that only looks like it, in single quotes, is merely visited early.
pub(super) fn placeholders(lifted: &str) -> impl Iterator<Item = usize> {
    lifted.split("${_").skip(1).filter_map(|rest| rest.split_once('}')?.0.parse().ok())
}
