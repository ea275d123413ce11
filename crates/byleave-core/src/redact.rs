//! Takes what looks like a secret value out of history that leaves the machine.

use crate::effect::{Effect, Word};
use crate::history::{Activity, Entry, Part, Story};
use regex_lite::{Captures, Regex};
use std::sync::LazyLock;

const REDACTED: &str = "[redacted]";
/// A quoted string, which may have lost its end to shortening, or a bare word.
const VALUE: &str = r#"(?:"[^"]*"?|'[^']*'?|[^\s'"&;|]+)"#;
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
    for effect in effects {
        let shown = effect.part();
        match effect {
            // A value is known by the word before it, so the command is redacted as a whole.
            Effect::Command(command) if text(&shown) != shown => {
                command.words = vec![Word::computed(text(&shown))];
            }
            Effect::Opaque { text: code, .. } => *code = text(code),
            _ => {}
        }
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
    entry.summary = text(&entry.summary);
    entry.by = text(&entry.by);
    for words in entry.intent.iter_mut().chain(&mut entry.message) {
        *words = text(words);
    }
    for rule in &mut entry.rules {
        rule.text = text(&rule.text);
    }
    if let Some(basis) = &mut entry.basis {
        effects(&mut basis.effects);
    }
}

#[cfg(test)]
mod tests {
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
            ("echo ghp_0123456789abcdef", "echo [redacted]"),
            (r#"{"api_key": "abc", "n": 1}"#, r#"{"api_key": [redacted], "n": 1}"#),
            ("git show 3f786850e387550fdab836ed7e6dc881de23001b -p", ""),
            ("cargo test tokenizer && mkdir -p secrets/old", ""),
        ] {
            assert_eq!(super::text(line), if redacted.is_empty() { line } else { redacted });
        }
    }
}
