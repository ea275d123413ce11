//! Takes what looks like a secret value out of history that leaves the machine.

use crate::effect::{Command, Effect, Word};
use crate::history::{Activity, Entry, Part, Story};
use crate::request::Request;
use regex_lite::{Captures, Regex};
use std::sync::LazyLock;

const REDACTED: &str = "[redacted]";
/// The mark of a value that was struck, a quoted string, which may have lost its end to shortening, or a bare word.
const VALUE: &str = r#"(?:\[hidden [^\]]*\]|"[^"]*"?|'[^']*'?|[^\s'"&;|]+)"#;
const LABEL: &str = concat!(
    r"[\w.-]*(?:token|passw|passphrase|secret|credential|pwd",
    r"|api[_-]?key|access[_-]?key|private[_-]?key)[\w.-]*"
);

/// In each, the first group stays and the rest goes.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        r"(-----BEGIN [A-Z ]*PRIVATE KEY-----)[^-]*".to_owned(),
        r#"(?i)((?:authorization|cookie)["']?\s*:\s*["']?)[^'"\n]+"#.to_owned(),
        r"(?i)(\bbearer\s+)[\w.~+/=-]+".to_owned(),
        format!(r#"(?i)({LABEL}["']?\s*[=:]\s*){VALUE}"#),
        format!(r"(?i)((?:^|\s)-{LABEL}\s+){VALUE}"),
        r"(://)[^\s/@]+@".to_owned(),
        r#"((?:^|\s)(?:-u\s*|--user[\s=]+)['"]?[^\s:'"]+:)[^\s'"]+"#.to_owned(),
        format!(r"(\b(?:mysql\w*|sshpass|login)\b[^;|&\n]*?\s-p\s*){VALUE}"),
        r"()\b(?:gh[pousr]_|github_pat_|glpat-|sk-|sk_|xox[a-z]-|AKIA|AIza|eyJ|npm_|hf_|byl_)[\w.-]{12,}".to_owned(),
    ]
    .iter()
    .filter_map(|pattern| Regex::new(pattern).ok())
    .collect()
});

/// A redirection or `tee`, with its file as the first group.
static WRITES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r#"(?:>\|?|\btee\s+(?:-\S+\s+)*)[\s'"\\]*([^\s'"\\;|&<>)]+)"#).ok()
});

/// An editor that changes a file in place. Any word of such a line can be the file.
static EDITS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"\b(?:g?sed|perl|ruby)\s(?s:.*?)\B-(?:[a-zA-Z]*i|-in-place)").ok()
});

/// The files that a command line seems to write. A line that fills a secret file has the secrets in it.
pub fn written_files(line: &str) -> impl Iterator<Item = &str> {
    let found = WRITES.iter().flat_map(move |pattern| pattern.captures_iter(line));
    let edits = EDITS.iter().filter(move |pattern| pattern.is_match(line));
    let words = edits
        .flat_map(move |_| line.split(|c: char| c.is_whitespace() || "'\"\\;|&()".contains(c)));
    found
        .filter_map(|found| Some(found.get(1)?.as_str()))
        .chain(words.filter(|word| !word.is_empty()))
}

pub fn text(text: &str) -> String {
    PATTERNS.iter().fold(text.to_owned(), |text, pattern| {
        let keep_label = |found: &Captures<'_>| {
            let login_end = if &found[1] == "://" { "@" } else { "" };
            format!("{}{REDACTED}{login_end}", &found[1])
        };
        pattern.replace_all(&text, keep_label).into_owned()
    })
}

pub fn effects(effects: &mut [Effect]) {
    effects.iter_mut().for_each(|it| effect(it, &text));
}

/// The words before the first secret stay as they are, so that rules can still be tried against them.
fn words(words: &mut Vec<Word>, clean: &impl Fn(&str) -> String) {
    let shown = Vec::from_iter(words.iter().map(Word::shown));
    // A value is known by the word before it, so the command is redacted as a whole.
    let whole = shown.join(" ");
    let redacted = clean(&whole);
    if redacted != whole {
        let mut rest = redacted.as_str();
        let is_kept = |word: &&String| {
            let after = rest.strip_prefix(word.as_str()).and_then(|it| it.strip_prefix(' '));
            after.map(|after| rest = after).is_some()
        };
        words.truncate(shown.iter().take_while(is_kept).count());
        words.push(Word::computed(rest));
    }
    // Quoting can spell a value in another way.
    words.iter_mut().for_each(|word| word.text = clean(&word.text));
}

fn effect(effect: &mut Effect, clean: &impl Fn(&str) -> String) {
    match effect {
        Effect::Command(Command { words: command, .. }) | Effect::GivenSecret { command, .. } => {
            words(command, clean)
        }
        Effect::Opaque { text, .. } | Effect::ApiCall { path: text, .. } => *text = clean(text),
        Effect::Push(push) => {
            for text in [&mut push.remote, &mut push.url].into_iter().chain(&mut push.options) {
                *text = clean(text);
            }
        }
        _ => {}
    }
}

/// As [`text`], for lines among which a private key can stand.
pub fn lines<'l>(lines: impl Iterator<Item = &'l mut String>) {
    let mut is_in_key = false;
    for line in lines {
        let is_marked = |mark| line.contains(mark) && line.contains("PRIVATE KEY");
        let (begins, ends) = (is_marked("-----BEGIN"), is_marked("-----END"));
        *line = if is_in_key { REDACTED.into() } else { text(line) };
        is_in_key = (is_in_key || begins) && !ends;
    }
}

pub fn activity(activity: &mut Activity) {
    let rules = activity.rules.iter_mut().map(|rule| &mut rule.text);
    let texts = [&mut activity.summary].into_iter().chain(&mut activity.intent);
    for words in texts.chain(&mut activity.reason).chain(&mut activity.part_of).chain(rules) {
        *words = text(words);
    }
}

/// Its prompts were redacted when they were stored.
pub fn story(story: &mut Story) {
    for part in story.turns.iter_mut().flat_map(|turn| &mut turn.parts) {
        if let Part::Activity(row) = part {
            activity(row);
        }
    }
}

pub fn entry(entry: &mut Entry) {
    entry_with(entry, &text);
}

/// Puts each free text of an entry through `clean`.
pub fn entry_with(entry: &mut Entry, clean: &impl Fn(&str) -> String) {
    let rules = entry.rules.iter_mut().map(|rule| &mut rule.text);
    let texts = [&mut entry.summary, &mut entry.by].into_iter().chain(&mut entry.intent);
    for words in texts.chain(&mut entry.message).chain(rules) {
        *words = clean(words);
    }
    if let Some(basis) = &mut entry.basis {
        basis.effects.iter_mut().for_each(|it| effect(it, clean));
    }
}

/// Puts each free text of a request through `clean`.
pub fn request_with(request: &mut Request, clean: &impl Fn(&str) -> String) {
    let texts = [&mut request.summary].into_iter().chain(&mut request.message);
    for words in texts.chain(&mut request.claim_reason) {
        *words = clean(words);
    }
    request.effects.iter_mut().for_each(|it| effect(it, clean));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_that_a_line_writes_is_found_however_it_is_spelled() {
        for line in [
            "cat >.env <<EOF",
            "echo a >> '.env'; ls",
            "sh -c \"echo a >| \\\".env\\\"\"",
            "echo a | tee -a .env",
        ] {
            assert_eq!(Vec::from_iter(written_files(line)), [".env"], "{line}");
        }
        for line in [
            "sed -i 's|a|b|' .env",
            "sed \\\n -i s/a/b/ .env",
            "perl -pi -e s/a/b/ '.env'",
            "sed s/a/b/ --in-place .env;ls",
        ] {
            assert!(written_files(line).any(|file| file == ".env"), "{line}");
        }
        assert_eq!(written_files("sed -n s/a-i/b/p .env").count(), 0);
    }

    #[test]
    fn the_words_before_a_secret_stay_words() {
        let words = ["deploy", "a b", "--token", "abc", "--all"].map(Word::literal).into();
        let mut all = [Effect::Command(Command { words, ..Command::default() })];
        effects(&mut all);
        let kept = ["deploy", "a b", "--token"].map(Word::literal);
        let words = [&kept[..], &[Word::computed("[redacted] --all")]].concat();
        assert_eq!(all, [Effect::Command(Command { words, ..Command::default() })]);
    }

    #[test]
    fn values_go_and_labels_stay() {
        assert_eq!(super::PATTERNS.len(), 9);
        for (line, redacted) in [
            ("API_TOKEN='a b' make", "API_TOKEN=[redacted] make"),
            ("curl -H 'Authorization: Basic abc' x", "curl -H 'Authorization: [redacted]' x"),
            ("tool --password hunter2 --all", "tool --password [redacted] --all"),
            ("git clone https://me:pw@host/x", "git clone https://[redacted]@host/x"),
            ("curl -u me:pw x", "curl -u me:[redacted] x"),
            ("mysql -uroot -ppw db", "mysql -uroot -p[redacted] db"),
            ("mysql -p[hidden URL] db", "mysql -p[redacted] db"),
            ("echo ghp_0123456789abcdef", "echo [redacted]"),
            (r#"{"api_key": "abc", "n": 1}"#, r#"{"api_key": [redacted], "n": 1}"#),
            ("git show 3f786850e387550fdab836ed7e6dc881de23001b -p", ""),
            ("cargo test tokenizer && mkdir -p secrets/old", ""),
        ] {
            assert_eq!(super::text(line), if redacted.is_empty() { line } else { redacted });
        }
    }
}
