//! Text from the operating system and from agents: kept losslessly, shown harmlessly.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use sha2::{Digest, Sha256};
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Write};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// A path or an argument. In JSON it is a string, or `{"hex": …}` when it is not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OsText(OsString);

impl OsText {
    pub fn path(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl std::ops::Deref for OsText {
    type Target = Path;
    fn deref(&self) -> &Path {
        self.path()
    }
}

impl AsRef<Path> for OsText {
    fn as_ref(&self) -> &Path {
        self.path()
    }
}

macro_rules! os_text_from {
    ($($source:ty),*) => {$(
        impl From<$source> for OsText {
            fn from(value: $source) -> Self {
                Self(value.into())
            }
        }
    )*};
}
os_text_from!(&str, String, &OsStr, OsString, &Path, PathBuf);

/// Bytes that are not UTF-8 appear as `\xNN`.
impl fmt::Display for OsText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.as_bytes().utf8_chunks() {
            write!(f, "{}{}", chunk.valid(), chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[derive(Serialize, Deserialize)]
struct Bytes {
    hex: String,
}

impl Serialize for OsText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.to_str() {
            Some(text) => text.serialize(serializer),
            None => Bytes { hex: hex::encode(self.0.as_bytes()) }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for OsText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrBytes)
    }
}

/// An untagged enum would do this too, but it copies each text twice, and every call has dozens.
struct TextOrBytes;

impl<'de> de::Visitor<'de> for TextOrBytes {
    type Value = OsText;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, or an object with its bytes in `hex`")
    }

    fn visit_str<E>(self, text: &str) -> Result<OsText, E> {
        Ok(text.into())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<OsText, A::Error> {
        let Bytes { hex } = Bytes::deserialize(de::value::MapAccessDeserializer::new(fields))?;
        hex::decode(hex).map(|bytes| OsString::from_vec(bytes).into()).map_err(de::Error::custom)
    }
}

/// SHA-256, in hexadecimal.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The [`digest`] of a label and a value's compact JSON, which is never held whole.
pub fn digest_of_json(label: &str, value: &impl Serialize) -> serde_json::Result<String> {
    struct Hashing(Sha256);
    impl io::Write for Hashing {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.update(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut writer = io::BufWriter::new(Hashing(Sha256::new_with_prefix(label)));
    serde_json::to_writer(&mut writer, value)?;
    let Hashing(hasher) =
        writer.into_inner().map_err(|it| serde_json::Error::io(it.into_error()))?;
    Ok(hex::encode(hasher.finalize()))
}

/// Unicode's default-ignorable code points, with its line separators and annotation marks.
const INVISIBLE: &[std::ops::RangeInclusive<char>] = &[
    '\u{ad}'..='\u{ad}',
    '\u{34f}'..='\u{34f}',
    '\u{61c}'..='\u{61c}',
    '\u{115f}'..='\u{115f}',
    '\u{1160}'..='\u{1160}',
    '\u{17b4}'..='\u{17b4}',
    '\u{17b5}'..='\u{17b5}',
    '\u{180b}'..='\u{180f}',
    '\u{200b}'..='\u{200f}',
    '\u{2028}'..='\u{202e}',
    '\u{2060}'..='\u{206f}',
    '\u{3164}'..='\u{3164}',
    '\u{fe00}'..='\u{fe0f}',
    '\u{feff}'..='\u{feff}',
    '\u{ffa0}'..='\u{ffa0}',
    '\u{fff0}'..='\u{fffb}',
    '\u{1bca0}'..='\u{1bca3}',
    '\u{1d173}'..='\u{1d17a}',
    '\u{e0000}'..='\u{e0fff}',
];

/// Whether a character can move the cursor, reorder text or hide in it.
pub fn is_deceptive(c: char) -> bool {
    c.is_control() || (!c.is_ascii() && INVISIBLE.iter().any(|range| range.contains(&c)))
}

/// Whether it is all printable ASCII, which needs no escapes. Looking at each byte is faster than stopping at the first.
pub fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'))
}

/// One line that is safe to show: control characters, line breaks and bidirectional overrides are spelled out.
pub fn escape(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if is_deceptive(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// As [`escape`], but line breaks stay.
pub fn escape_lines(text: &str) -> String {
    text.split('\n').map(escape).collect::<Vec<_>>().join("\n")
}

/// JSON with the same meaning, in which no deceptive character stands unescaped.
pub fn escape_json(json: &str) -> String {
    let mut shown = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= '\u{7f}' && is_deceptive(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Shortens to `limit` characters by cutting the middle, since a command's end matters as much as its start.
pub fn shorten(text: &str, limit: usize) -> String {
    let count = text.chars().count();
    if count <= limit {
        return text.to_owned();
    }
    let tail = limit / 3;
    let head: String = text.chars().take(limit.saturating_sub(tail + 1)).collect();
    format!("{head}…{}", text.chars().skip(count - tail).collect::<String>())
}

/// Quotes one word for a POSIX shell, leaving plain words bare so that people can read them.
pub fn quote(word: &str) -> String {
    if !word.is_empty()
        && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-./:=@%+,".contains(c))
    {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

pub fn quote_all<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Cuts the end, as suits prose.
pub fn shorten_end(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        Some(_) => text.chars().take(limit.saturating_sub(1)).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

pub fn counted<Count: std::fmt::Display + PartialEq + From<u8>>(
    count: Count,
    noun: &str,
) -> String {
    format!("{count} {noun}{}", if count == 1.into() { "" } else { "s" })
}

/// The text with each run of white space, line breaks included, as one space.
pub fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// The last part of a program's path.
pub fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// Declares an enum with one fixed name per value, used in JSON, the database and messages alike.
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal),* $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$doc])* #[serde(rename = $text)] $variant),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> Result<Self, String> {
                let known = Self::ALL.iter().copied().find(|value| value.name().eq_ignore_ascii_case(text));
                known.ok_or_else(|| format!("`{text}` is not one of: {}", [$($text),*].join(", ")))
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_not_utf8_survive_json() {
        let path = OsText::from(OsStr::from_bytes(b"/a\xff"));
        let json = serde_json::to_string(&path).unwrap();
        assert_eq!(json, r#"{"hex":"2f61ff"}"#);
        assert_eq!(serde_json::from_str::<OsText>(&json).unwrap(), path);
        assert_eq!(path.to_string(), r"/a\xff");
    }

    #[test]
    fn escapes_and_overrides_are_spelled_out() {
        assert_eq!(escape("a\x1b[2J\r\n\u{202e}\u{9b}é"), r"a\u{1b}[2J\r\n\u{202e}\u{9b}é");
        assert_eq!(
            escape("a\u{fe00}\u{e0100}\u{34f}\u{ffa0}"),
            r"a\u{fe00}\u{e0100}\u{34f}\u{ffa0}"
        );
        assert_eq!(escape_json("\"\u{202e}\u{e0041}\""), r#""\u202e\udb40\udc41""#);
    }

    #[test]
    fn shortening_keeps_the_end() {
        assert_eq!(shorten("echo aaaaaaaaaaaaaaaa; rm x", 15), "echo aaaa… rm x");
    }
}
