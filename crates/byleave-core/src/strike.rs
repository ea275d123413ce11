//! Strikes known values from a stream of bytes, however that is cut into pieces.

use serde::{Deserialize, Serialize};

/// A secret that stood in an action, and that a joined machine keeps from its server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StruckText {
    pub text: String,
    pub replacement: String,
    /// Set for a whole command, which is not looked for inside other texts.
    pub is_whole: bool,
}

#[derive(Clone, Default)]
pub struct Striker {
    /// Each value with what stands in its place. The longest comes first.
    values: Vec<(Vec<u8>, Vec<u8>)>,
    /// The end of the last piece, which may be the start of a value.
    held: Vec<u8>,
}

impl Striker {
    pub fn add(&mut self, value: &[u8], replacement: &[u8]) {
        if !value.is_empty() && !self.values.iter().any(|(known, _)| known == value) {
            let place = self.values.partition_point(|(known, _)| known.len() >= value.len());
            self.values.insert(place, (value.to_vec(), replacement.to_vec()));
        }
    }

    /// What can be passed on, now that this piece has come.
    pub fn push(&mut self, piece: &[u8]) -> Vec<u8> {
        self.held.extend(piece);
        self.strike(true)
    }

    /// What was held back, now that nothing follows.
    pub fn finish(&mut self) -> Vec<u8> {
        self.strike(false)
    }

    /// For a text that is whole.
    pub fn struck(&self, text: &[u8]) -> Vec<u8> {
        Self { values: self.values.clone(), held: text.to_vec() }.finish()
    }

    pub fn found_in(&self, text: &str) -> Vec<StruckText> {
        let all = self.values.iter().map(|(value, replacement)| StruckText {
            text: String::from_utf8_lossy(value).into(),
            replacement: String::from_utf8_lossy(replacement).into(),
            is_whole: false,
        });
        all.filter(|value| text.contains(&value.text)).collect()
    }

    fn strike(&mut self, may_go_on: bool) -> Vec<u8> {
        let mut starts = [false; 256];
        for (value, _) in &self.values {
            starts[usize::from(value[0])] = true;
        }
        let (mut passed, mut rest) = (Vec::with_capacity(self.held.len()), &self.held[..]);
        while let Some(next) = rest.iter().position(|byte| starts[usize::from(*byte)]) {
            passed.extend(&rest[..next]);
            rest = &rest[next..];
            let fits =
                |value: &[u8]| rest.starts_with(value) || (may_go_on && value.starts_with(rest));
            match self.values.iter().find(|(value, _)| fits(value)) {
                Some((value, _)) if value.len() > rest.len() => {
                    self.held = rest.to_vec();
                    return passed;
                }
                Some((value, replacement)) => {
                    passed.extend(replacement);
                    rest = &rest[value.len()..];
                }
                None => {
                    passed.push(rest[0]);
                    rest = &rest[1..];
                }
            }
        }
        passed.extend(rest);
        self.held.clear();
        passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_is_the_same_wherever_the_stream_is_cut() {
        let text = b"hhunter2 hunter2-long hunter2-lo hunt";
        for size in 1..=text.len() {
            let mut striker = Striker::default();
            striker.add(b"hunter2", b"A");
            striker.add(b"hunter2-long", b"B");
            let mut passed =
                Vec::from_iter(text.chunks(size).flat_map(|piece| striker.push(piece)));
            passed.extend(striker.finish());
            assert_eq!(String::from_utf8(passed).unwrap(), "hA B A-lo hunt", "pieces of {size}");
        }
    }
}
