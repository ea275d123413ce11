//! Strikes the values in the secrets that a command was given from what it prints.

use byleave_core::strike::Striker;
use byleave_core::text::OsText;
use std::os::unix::fs::MetadataExt;

/// A shorter value would be found all over ordinary output, and is no secret worth the name.
const SHORTEST: usize = 6;
const ORDINARY: &[&str] =
    &["localhost", "127.0.0.1", "0.0.0.0", "development", "production", "staging", "testing"];

/// For one stream.
#[derive(Clone, Default)]
pub struct SecretValues {
    /// Each with its inode and time of change when it was last read. The user can save it while a server runs.
    files: Vec<(OsText, Option<(u64, i64, i64)>)>,
    striker: Striker,
}

/// Each value with its name, from a file of `NAME=value` lines. In any other file, what is in quotes or alone on a line
/// is a value.
fn values_in(text: &str) -> Vec<(&str, &str)> {
    let mut values = Vec::new();
    for line in text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .filter(|line| !line.starts_with('#'))
    {
        let is_name = |name: &str| {
            name.trim().chars().all(|c| c.is_ascii_alphanumeric() || "_-.\"' ".contains(c))
        };
        let setting = line.trim_start_matches("export ").split_once(['=', ':']);
        let (name, value) = match setting.filter(|(name, value)| {
            is_name(name) && (name.contains('_') || !value.trim_matches('=').is_empty())
        }) {
            Some((name, value)) => (name.trim_matches(['"', '\'', ' ']), value.trim()),
            None => ("secret", line),
        };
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
                .chain(password.map(|(_, it)| it))
                .map(|value| (name, value)),
        );
    }
    values.retain(|(_, value)| value.len() >= SHORTEST && !ORDINARY.contains(value));
    values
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
                self.striker.add(value.as_bytes(), format!("[hidden {name}]").as_bytes());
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
            # D=commented\nPORT=3000\nMODE=development\nKEY=\"-----BEGIN\nbGluZSBvZiBrZXk=\n-----END\"\n  \"token\": \"from-json\",\n";
        let values = Vec::from_iter(values_in(text).into_iter().map(|(_, value)| value));
        for wanted in [
            "plain-one",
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
}
