//! Patterns that match a path by its last parts, or by all of it if they start with `/`. Letter case is ignored, as
//! some file systems do.

use glob::{MatchOptions, Pattern};
use std::path::Path;

/// A scan asks about every file, so most names are turned away by their first and last letters alone.
#[derive(Clone, Debug)]
pub struct NameList {
    entries: Vec<Listed>,
    /// For each first letter of a name, a bit for each last letter with which it may be listed.
    endings: Vec<u64>,
}

#[derive(Clone, Debug)]
struct Listed {
    is_anchored: bool,
    /// The last comes first.
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
enum Part {
    Exact(String),
    /// With the plain text at its start and at its end.
    Glob(Pattern, String, String),
}

const SPECIAL: [char; 4] = ['*', '?', '[', ']'];

fn ending_bit(letter: u8) -> u64 {
    1 << (letter.to_ascii_lowercase() % 64)
}

impl Part {
    fn new(text: &str) -> Self {
        match text.contains(['*', '?', '[']).then(|| Pattern::new(text)) {
            Some(Ok(pattern)) => {
                let mut pieces = text.split(SPECIAL).map(str::to_owned);
                let start = pieces.next().unwrap_or_default();
                Self::Glob(pattern, start, pieces.next_back().unwrap_or_default())
            }
            _ => Self::Exact(text.to_owned()),
        }
    }

    /// What every name that matches starts and ends with.
    fn edges(&self) -> (&[u8], &[u8]) {
        match self {
            Self::Exact(text) => (text.as_bytes(), text.as_bytes()),
            Self::Glob(_, start, end) => (start.as_bytes(), end.as_bytes()),
        }
    }

    fn matches(&self, name: &[u8]) -> bool {
        let (start, end) = self.edges();
        let Self::Glob(pattern, ..) = self else { return start.eq_ignore_ascii_case(name) };
        let options = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        name.len() >= start.len() + end.len()
            && name[..start.len()].eq_ignore_ascii_case(start)
            && name[name.len() - end.len()..].eq_ignore_ascii_case(end)
            && pattern.matches_with(&String::from_utf8_lossy(name), options)
    }
}

fn names_from_last(path: &Path) -> impl Iterator<Item = &[u8]> {
    let names = path.as_os_str().as_encoded_bytes().rsplit(|byte| *byte == b'/');
    names.filter(|name| !name.is_empty())
}

impl Listed {
    /// Leaves this many of its last parts aside.
    fn matches(&self, path: &Path, skipped: usize) -> bool {
        let mut names = names_from_last(path);
        let mut parts = self.parts.iter().skip(skipped);
        parts.all(|part| names.next().is_some_and(|name| part.matches(name)))
            && (!self.is_anchored || names.next().is_none())
    }
}

impl NameList {
    pub fn new<S: AsRef<str>>(patterns: impl IntoIterator<Item = S>) -> Self {
        let mut list = Self { entries: Vec::new(), endings: vec![0; 256] };
        for pattern in patterns {
            list.add(pattern.as_ref());
        }
        list
    }

    fn add(&mut self, pattern: &str) {
        let inner = pattern.trim_start_matches("**/").trim_end_matches("/**");
        let names = inner.rsplit('/').filter(|text| !matches!(*text, "" | "."));
        let parts: Vec<Part> = names.map(Part::new).collect();
        let Some((start, end)) = parts.first().map(Part::edges) else { return };
        let bits = end.last().map_or(u64::MAX, |last| ending_bit(*last));
        match start.first() {
            Some(first) => self.endings[usize::from(first.to_ascii_lowercase())] |= bits,
            None => self.endings.iter_mut().for_each(|endings| *endings |= bits),
        }
        self.entries.push(Listed { is_anchored: pattern.starts_with('/'), parts });
    }

    /// Whether the path itself is listed.
    pub fn names(&self, path: &Path) -> bool {
        let name = names_from_last(path).next().unwrap_or_default();
        let Some((first, last)) = name.first().zip(name.last()) else { return false };
        self.endings[usize::from(first.to_ascii_lowercase())] & ending_bit(*last) != 0
            && self.entries.iter().any(|listed| listed.matches(path, 0))
    }

    /// Whether a pattern names a directory at this path on its way to what it lists.
    pub fn leads_to_listed(&self, path: &Path) -> bool {
        let leads =
            |listed: &Listed| (1..listed.parts.len()).any(|skipped| listed.matches(path, skipped));
        self.entries.iter().any(leads)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortcut_turns_no_listed_name_away() {
        let list = NameList::new([".env", ".env.*", "*.PEM", "a[bc]", "x?z/é", "/etc/shadow*"]);
        let listed =
            ["/w/.ENV", "/w/.env.", "/w/.env.local", "/k.pem", "/ac", "/xyz/é", "/etc/shadow-"];
        let others = ["/", "/w/.envv", "/pem", "/ad", "/xz/é", "/w/etc/shadow"];
        assert_eq!(listed.map(|path| list.names(Path::new(path))), [true; 7]);
        assert_eq!(others.map(|path| list.names(Path::new(path))), [false; 6]);
    }

    #[test]
    fn a_directory_on_the_way_leads_to_what_is_listed() {
        let list = NameList::new([".github/copilot/settings*.json"]);
        let paths = ["/w/.github", "/w/.github/copilot", "/w/copilot", "/w/.github/workflows"];
        assert_eq!(paths.map(|it| list.leads_to_listed(Path::new(it))), [true, true, false, false]);
    }
}
