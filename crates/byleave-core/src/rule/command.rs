//! Patterns for `command` rules: lists of words, matched against one simple command's arguments.

use super::Match;
use crate::effect::{Word, WordKind};
use crate::text::{base_name, quote};

/// One word of a pattern: the literal pieces between its unquoted `*`s.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Piecewise(Vec<String>);

impl Piecewise {
    fn literal(&self) -> Option<&str> {
        match self.0.as_slice() {
            [only] => Some(only),
            _ => None,
        }
    }

    fn is_star(&self) -> bool {
        self.0.len() == 2 && self.0.iter().all(String::is_empty)
    }

    fn matches(&self, text: &str) -> bool {
        pieces_match(self.0.iter().map(String::as_str), text)
    }

    fn start(&self) -> &str {
        self.0.first().map_or("", String::as_str)
    }
}

fn pieces_match<'a>(mut pieces: impl DoubleEndedIterator<Item = &'a str>, text: &str) -> bool {
    let Some(rest) = text.strip_prefix(pieces.next().unwrap_or_default()) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    rest.strip_suffix(last)
        .and_then(|middle| {
            pieces.try_fold(middle, |rest, piece| rest.split_once(piece).map(|(_, after)| after))
        })
        .is_some()
}

/// Matches text against a pattern in which `*` is any text.
pub fn wildcard_match(pattern: &str, text: &str) -> bool {
    pieces_match(pattern.split('*'), text)
}

/// The pattern that matches exactly these words.
pub fn quote_exact(words: &[Word]) -> String {
    words.iter().map(|word| quote(&word.text)).collect::<Vec<_>>().join(" ")
}

#[derive(Clone, Debug)]
pub struct CommandPattern {
    words: Vec<Piecewise>,
    /// A final `*`: any number of further words.
    open: bool,
}

/// Spellings of one option, for the programs that rules most often restrict.
const SYNONYMS: &[(&str, &[&str])] = &[
    ("rm", &["-r", "-R", "--recursive"]),
    ("rm", &["-f", "--force"]),
    ("git", &["-f", "--force"]),
    ("chmod", &["-R", "--recursive"]),
    ("chown", &["-R", "--recursive"]),
    ("npm", &["-g", "--global"]),
];
const GIT_OPTIONS_WITH_VALUE: &[&str] =
    &["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];
/// Programs whose options are whole words after one dash.
const UNBUNDLED: &[&str] = &["find", "terraform", "tofu", "go", "java", "openssl"];

impl CommandPattern {
    pub fn new(text: &str) -> Result<Self, String> {
        let mut words = Vec::new();
        let (mut pieces, mut piece): (Vec<String>, Option<String>) = (Vec::new(), None);
        let mut chars = text.chars().chain([' ']);
        while let Some(c) = chars.next() {
            match c {
                '\'' | '"' => {
                    let piece = piece.get_or_insert_default();
                    loop {
                        match chars.next() {
                            Some(inner) if inner == c => break,
                            Some(inner) => piece.push(inner),
                            None => return Err("has a quote that is never closed".into()),
                        }
                    }
                }
                '\\' => piece.get_or_insert_default().extend(chars.next()),
                '*' => pieces.push(piece.replace(String::new()).unwrap_or_default()),
                '|' | '&' | ';' | '<' | '>' => {
                    return Err(format!(
                        "has `{c}` in it, but matches one simple command; write a pattern for \
                            each command, or quote the character"
                    ));
                }
                _ if c.is_whitespace() => {
                    if let Some(last) = piece.take() {
                        pieces.push(last);
                        words.push(Piecewise(std::mem::take(&mut pieces)));
                    }
                }
                _ => piece.get_or_insert_default().push(c),
            }
        }
        let open = words.pop_if(|word| word.is_star()).is_some();
        Ok(Self { words, open })
    }

    pub fn is_everything(&self) -> bool {
        self.open && self.words.is_empty()
    }

    /// The words that stand before the first one with a `*`. `None` if the pattern is exact.
    pub(crate) fn words_before_wildcard(&self) -> Option<Vec<&str>> {
        let fixed: Vec<&str> = self.words.iter().map_while(Piecewise::literal).collect();
        (self.open || fixed.len() < self.words.len()).then_some(fixed)
    }

    /// Whether some word can be anything at all.
    pub(crate) fn has_lone_wildcard(&self) -> bool {
        self.open || self.words.iter().any(Piecewise::is_star)
    }

    /// Word for word. What the shell computes or expands can become several words, so only a final `*` covers it,
    /// unless the pattern spells out the same glob.
    pub fn matches(&self, words: &[Word]) -> bool {
        let fits = |(pattern, word): (&Piecewise, &Word)| match word.kind {
            WordKind::Literal => pattern.matches(&word.text),
            WordKind::Glob => !pattern.is_star() && pattern.matches(&word.text),
            WordKind::Computed => false,
        };
        (words.len() == self.words.len() || (self.open && words.len() > self.words.len()))
            && self.words.iter().zip(words).all(fits)
    }

    /// By base name, with options anywhere and in any bundling, and past the values of options.
    pub fn matches_loosely(&self, words: &[Word]) -> Match {
        let (Some((wanted, rest)), Some((program, arguments))) =
            (self.words.split_first(), words.split_first())
        else {
            return self.is_everything().into();
        };
        let name = base_name(&program.text);
        if !wanted.literal().map_or_else(
            || wanted.matches(name) || wanted.matches(&program.text),
            |wanted| base_name(wanted) == name,
        ) {
            return Match::No;
        }
        if self.matches(words) {
            return Match::Yes;
        }
        let (options, operands): (Vec<_>, Vec<_>) =
            rest.iter().partition(|word| is_option(word.start()));
        let end_of_options =
            arguments.iter().position(|word| word.text == "--").unwrap_or(arguments.len());
        let given: Vec<&str> = arguments
            .iter()
            .take(end_of_options + 1)
            .map(|word| word.text.as_str())
            .filter(|text| is_option(text))
            .collect();
        let has_options = options.iter().all(|option| has_option(name, option, &given));
        let spelled_out = |option: &str| options.iter().any(|wanted| wanted.matches(option));
        match self.match_operands(
            name,
            &operands,
            &operands_of(name, arguments, end_of_options, spelled_out),
        ) {
            Operands::Subcommand => Match::Maybe,
            Operands::Later if has_options => Match::Maybe,
            Operands::All if has_options => Match::Yes,
            _ => Match::No,
        }
    }

    /// Tracks every count of pattern operands that could have been matched, so the cost stays linear in the words.
    fn match_operands(
        &self,
        program: &str,
        wanted: &[&Piecewise],
        given: &[(&Word, bool)],
    ) -> Operands {
        let mut reached = vec![0];
        let mut best = Operands::None;
        for (position, (word, may_be_value)) in given.iter().enumerate() {
            let mut next = Vec::new();
            for &count in &reached {
                match wanted.get(count) {
                    None if self.open => return Operands::All,
                    Some(pattern)
                        if pattern.matches(&word.text)
                            || pattern
                                .literal()
                                .is_some_and(|path| same_path(path, &word.text)) =>
                    {
                        next.push(count + 1)
                    }
                    Some(pattern)
                        if could_become(word, pattern)
                            && !(*may_be_value && position + 1 < given.len()) =>
                    {
                        best = best.max(if count == 0 && is_subcommand(pattern) {
                            Operands::Subcommand
                        } else {
                            Operands::Later
                        });
                    }
                    _ => {}
                }
                // `rm a b` acts on each operand alike, so none of them hides the next.
                if *may_be_value || program == "rm" {
                    next.push(count);
                }
            }
            next.sort_unstable();
            next.dedup();
            reached = next;
        }
        if reached.contains(&wanted.len()) { Operands::All } else { best }
    }
}

/// How far a command's operands match a pattern's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Operands {
    None,
    /// A computed word stands where a later operand would.
    Later,
    /// A computed word stands where the subcommand would.
    Subcommand,
    All,
}

fn is_option(text: &str) -> bool {
    text.len() > 1 && text.starts_with('-')
}

fn is_subcommand(pattern: &Piecewise) -> bool {
    pattern.start().starts_with(|c: char| c.is_ascii_alphabetic())
        && !pattern.start().contains(['/', '.'])
}

fn same_path(left: &str, right: &str) -> bool {
    let tidy = |text: &str| text.trim_start_matches("./").trim_end_matches('/').to_owned();
    !right.is_empty() && tidy(left) == tidy(right)
}

fn could_become(word: &Word, pattern: &Piecewise) -> bool {
    match word.kind {
        WordKind::Literal => false,
        WordKind::Glob => {
            glob::Pattern::new(&word.text).map_or(true, |glob| glob.matches(pattern.start()))
        }
        WordKind::Computed => {
            let known = word.text.split(['$', '`', '{', '~']).next().unwrap_or_default();
            pattern.start().starts_with(known)
                || (pattern.literal().is_none() && known.starts_with(pattern.start()))
        }
    }
}

/// The words that are not options, each with whether it may instead be the value of the option before it.
fn operands_of<'w>(
    program: &str,
    arguments: &'w [Word],
    end_of_options: usize,
    spelled_out: impl Fn(&str) -> bool,
) -> Vec<(&'w Word, bool)> {
    let mut operands = Vec::new();
    let mut option: Option<&str> = None;
    let mut past_global_options = false;
    for (index, word) in arguments.iter().enumerate() {
        let before = option.take();
        let picks_toolchain = index == 0 && word.text.starts_with('+') && program == "cargo";
        if index <= end_of_options && (is_option(&word.text) || picks_toolchain) {
            option = Some(word.text.as_str())
                .filter(|text| !text.contains('=') && *text != "--" && !picks_toolchain);
        } else if program != "git" || past_global_options {
            operands.push((word, before.is_some()));
        } else if let Some(before) = before.filter(|before| GIT_OPTIONS_WITH_VALUE.contains(before))
        {
            operands.extend(spelled_out(before).then_some((word, true)));
        } else {
            past_global_options = true;
            operands.push((word, false));
        }
    }
    operands
}

fn has_option(program: &str, wanted: &Piecewise, given: &[&str]) -> bool {
    let bundles = !UNBUNDLED.contains(&program);
    let is_given = |option: &str| {
        given.iter().any(|text| {
            match option
                .strip_prefix('-')
                .filter(|letter| bundles && letter.len() == 1 && *letter != "-")
            {
                Some(letter) => {
                    !text.starts_with("--")
                        && text.split('=').next().is_some_and(|bundle| bundle.contains(letter))
                }
                None => text
                    .strip_prefix(option)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('=')),
            }
        })
    };
    let in_any_spelling = |option: &str| {
        is_given(option)
            || SYNONYMS.iter().any(|(name, spellings)| {
                *name == program
                    && spellings.contains(&option)
                    && spellings.iter().any(|other| is_given(other))
            })
    };
    match wanted.literal() {
        None => given.iter().any(|text| wanted.matches(text)),
        Some(option) if bundles && !option.starts_with("--") => {
            option.chars().skip(1).all(|letter| in_any_spelling(&format!("-{letter}")))
        }
        Some(option) => in_any_spelling(option),
    }
}
