//! Tells from its words whether a command may push. In the sandbox that is not needed, since each push is seen as git makes it.

use super::{CommandPattern, Match};
use crate::effect::{Effect, Word};

const PUSHES: &[&str] = &[
    "git push *",
    "git subtree push *",
    "git send-pack *",
    "git http-push *",
    "git-push *",
    "git-send-pack *",
];
/// Among git's words, each of these makes it run a command that a later word gives.
const RUNS_ANOTHER: &[&str] = &["foreach", "rebase", "bisect", "for-each-repo", "filter-branch"];

pub fn may_push(effect: &Effect) -> bool {
    let fits = |pattern: &str, words: &[Word]| {
        CommandPattern::new(pattern).is_ok_and(|it| it.matches_loosely(words) != Match::No)
    };
    let names_push =
        |text: &str| text.split([' ', '\t', '\n', '=', ';', '"', '\'']).any(|part| part == "push");
    match effect {
        Effect::Command(command) => {
            let words = &command.words;
            let runs_another = |word: &&Word| {
                RUNS_ANOTHER.contains(&word.text.as_str()) || word.text.starts_with("alias.")
            };
            if let [program, arguments @ ..] = &words[..]
                && !program.is_literal()
            {
                return arguments.iter().any(|word| word.text == "push");
            }
            let mut inner = words.iter().skip_while(|word| !runs_another(word));
            PUSHES.iter().any(|pattern| fits(pattern, words))
                || (fits("git *", words) && inner.any(|word| names_push(&word.text)))
        }
        Effect::Opaque { text, .. } => names_push(text),
        _ => false,
    }
}
