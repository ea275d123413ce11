//! Strikes the values that are in secret files: from what a command prints, and from history that leaves the machine.

use byleave_core::strike::{Striker, StruckText};
use byleave_core::text::OsText;
use std::os::unix::fs::MetadataExt;

/// A shorter value would be found all over ordinary output, and is no secret worth the name.
const SHORTEST: usize = 6;
const ORDINARY: &[&str] =
    &["localhost", "127.0.0.1", "0.0.0.0", "development", "production", "staging", "testing"];
/// The longest value that can pass for a word, such as the name of a database.
const LONGEST_WORD: usize = 12;
/// Under a name with one of these, even a word is struck.
const SECRET_NAMES: &[&str] =
    &["pass", "pw", "secret", "key", "token", "auth", "cred", "salt", "pin", "code"];

/// A file's inode, and its time of change in seconds and nanoseconds.
type Stamp = (u64, i64, i64);

/// For one stream.
#[derive(Clone, Default)]
pub struct SecretValues {
    /// Each as it was when it was last read. The user can save it while a server runs.
    files: Vec<(OsText, Option<Stamp>)>,
    striker: Striker,
}

/// The name and the value of `NAME=value` or `name: value`.
fn as_setting(line: &str) -> Option<(&str, &str)> {
    let line = line.trim_start_matches("export ");
    let (name, rest) = line.split_at(line.find(['=', ':'])?);
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.\"' \t".contains(c));
    // As in an address, or a line of `.pgpass`.
    let is_field = rest.starts_with(':') && !rest[1..].starts_with([' ', '\t', '"', '\'']);
    // Base64 ends like a setting that has no value.
    let is_padded = rest.trim_matches('=').is_empty() && name.contains(|c: char| c.is_lowercase());
    (is_name && !is_field && !is_padded)
        .then(|| (name.trim().trim_matches(['"', '\'']), rest[1..].trim()))
}

/// Striking `orders` would also garble `test_orders.py`.
fn is_ordinary_word(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    value.len() <= LONGEST_WORD
        && value.chars().all(|c| c.is_ascii_lowercase())
        && !SECRET_NAMES.iter().any(|part| name.contains(part))
}

/// Each value with its name, from a file of settings. Of any other line, the whole is a value, and so are its last
/// field and what is in quotes.
fn values_in(text: &str) -> Vec<(&str, &str)> {
    let mut values = Vec::new();
    for line in text
        .trim_start_matches('\u{feff}')
        .split(['\n', '\r'])
        .map(str::trim)
        .filter(|line| !line.starts_with('#'))
    {
        let (name, value) = as_setting(line).unwrap_or_else(|| {
            let start =
                line.trim_end_matches('=').rfind(['=', ':', ' ', '\t']).map_or(0, |at| at + 1);
            values.push(("secret", &line[start..]));
            ("secret", line)
        });
        let bare = value
            .split(" #")
            .next()
            .unwrap_or(value)
            .trim()
            .trim_end_matches(',')
            .trim_matches(['"', '\'', '`']);
        let quoted =
            ['"', '\''].into_iter().flat_map(|quote| value.split(quote).skip(1).step_by(2));
        let lines = bare.split("\\n");
        let password =
            bare.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')?.0.split_once(':'));
        values.extend(
            [bare]
                .into_iter()
                .chain(quoted)
                .chain(lines)
                .filter(|value| !is_ordinary_word(name, value))
                .chain(password.map(|(_, it)| it))
                .map(|value| (name, value)),
        );
    }
    values.retain(|(_, value)| value.len() >= SHORTEST && !ORDINARY.contains(value));
    values
}

/// A file escapes some characters of a value, and a command line escapes them in its own ways.
fn spellings(value: &str) -> [String; 4] {
    let special = ['\\', '"', '$', '`', '\''];
    let plain = special
        .iter()
        .fold(value.to_owned(), |text, c| text.replace(&format!("\\{c}"), &c.to_string()));
    let in_double_quotes =
        special[..4].iter().fold(plain.clone(), |text, c| text.replace(*c, &format!("\\{c}")));
    [value.to_owned(), plain.replace('\'', r"'\''"), in_double_quotes, plain]
}

impl SecretValues {
    pub fn of(files: &[OsText]) -> Self {
        Self {
            files: files.iter().map(|file| (file.clone(), None)).collect(),
            striker: Striker::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// What can be passed on, now that this piece has come.
    pub fn strike<'p>(&mut self, piece: &'p [u8]) -> std::borrow::Cow<'p, [u8]> {
        if self.is_empty() {
            return piece.into();
        }
        self.read_changed_files();
        self.striker.push(piece).into()
    }

    /// For a text that is whole. It strikes the values as they were when the files were last read.
    pub fn struck(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.striker.struck(text.as_bytes())).into_owned()
    }

    pub fn found_in(&self, text: &str) -> Vec<StruckText> {
        self.striker.found_in(text)
    }

    /// Adds a value that may no longer be in any file.
    pub fn add(&mut self, value: &StruckText) {
        self.striker.add(value.text.as_bytes(), value.replacement.as_bytes());
    }

    /// What was held back, now that nothing follows.
    pub fn finish(&mut self) -> Vec<u8> {
        self.striker.finish()
    }

    pub fn read_changed_files(&mut self) {
        for (file, last) in &mut self.files {
            let now = file.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()));
            if std::mem::replace(last, now) == now {
                continue;
            }
            let content = byleave_host::file::open_regular(file).and_then(|it| {
                let mut content = Vec::new();
                std::io::Read::read_to_end(&mut std::io::Read::take(it, 1 << 20), &mut content)
                    .map(|_| content)
            });
            for (name, value) in values_in(&String::from_utf8_lossy(&content.unwrap_or_default())) {
                for spelling in spellings(value).iter().filter(|it| it.len() >= SHORTEST) {
                    self.striker.add(spelling.as_bytes(), format!("[hidden {name}]").as_bytes());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_found_however_the_file_spells_them() {
        let text = "\u{feff}A=plain-one\r\nexport B = \"two words\" # why\nC='with # hash'\nDB=postgres://me:the-password@db/x\n\
            # D=commented\nPORT=3000\nDB_PASSWORD=orchard\nMODE=development\nKEY=\"-----BEGIN\nbGluZSBvZiBrZXk=\n-----END\"\n  \"token\": \"from-json\",\n";
        let values = Vec::from_iter(values_in(text).into_iter().map(|(_, value)| value));
        for wanted in [
            "plain-one",
            "orchard",
            "two words",
            "with # hash",
            "the-password",
            "postgres://me:the-password@db/x",
            "bGluZSBvZiBrZXk=",
            "from-json",
        ] {
            assert!(values.contains(&wanted), "{wanted} is not among {values:?}");
        }
        assert!(!values.iter().any(|value| ["3000", "development", "commented"].contains(value)));
    }

    #[test]
    fn a_value_is_known_with_and_without_its_escapes() {
        assert_eq!(
            spellings(r#"a\"b$c'd"#),
            [r#"a\"b$c'd"#, r#"a"b$c'\''d"#, r#"a\"b\$c'd"#, r#"a"b$c'd"#]
        );
    }

    #[test]
    fn the_password_is_found_in_each_kind_of_credential_file() {
        for (line, wanted) in [
            ("//registry.npmjs.org/:_authToken=npm_abcdef", "npm_abcdef"),
            ("machine a.test login me password the-password", "the-password"),
            ("db:5432:app:me:the-password", "the-password"),
            ("https://me:the-password@a.test", "the-password"),
            ("a_FernetKey-0123456789=", "a_FernetKey-0123456789="),
        ] {
            assert!(values_in(line).contains(&("secret", wanted)), "{line}");
        }
        assert_eq!(values_in("EMPTY_SETTING="), []);
    }
}
