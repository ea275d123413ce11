//! Git's pkt-line format, and the two parts of a push that are written in it.

use byleave_core::{Context, Failure, Result};
use std::io::Read;

pub const FLUSH: &[u8] = b"0000";
/// Room for the refs of the largest repositories.
const MAX_SECTION: usize = 256 << 20;
/// Each is shown to a person.
const MAX_UPDATES: usize = 1000;
const MAX_BAND: usize = 60_000;
/// Git's own limit. Not far above it, a length has a fifth digit, and the content would be read as other packets.
const MAX_PACKET: usize = 65_520;

/// The packets up to the next flush. Nothing after that is read.
pub fn read_section(source: &mut impl Read) -> Result<Vec<Vec<u8>>> {
    let (mut packets, mut total) = (Vec::new(), 0);
    loop {
        let mut length = [0; 4];
        source.read_exact(&mut length).doing("read git's message")?;
        let length =
            std::str::from_utf8(&length).ok().and_then(|hex| usize::from_str_radix(hex, 16).ok());
        let mut content = match length {
            Some(0) => return Ok(packets),
            Some(length @ 5..) if total < MAX_SECTION => vec![0; length - 4],
            _ => return Err(Failure::new("this is not git's protocol")),
        };
        source.read_exact(&mut content).doing("read git's message")?;
        total += content.len() + 32;
        packets.push(content);
    }
}

pub fn write_section(packets: &[Vec<u8>]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for content in packets {
        let length = content.len() + 4;
        if length > MAX_PACKET {
            return Err(Failure::refusal(format!(
                "a line of the push is longer than the {MAX_PACKET} bytes that git's protocol allows"
            )));
        }
        bytes.extend_from_slice(format!("{length:04x}").as_bytes());
        bytes.extend_from_slice(content);
    }
    bytes.extend_from_slice(FLUSH);
    Ok(bytes)
}

/// Has the client send a pack that can be read without the remote's objects.
pub fn forbid_thin_pack(advertisement: &mut [Vec<u8>]) {
    if let Some(capabilities) = advertisement.iter_mut().find(|line| line.contains(&0)) {
        *capabilities = [capabilities.trim_ascii_end(), b" no-thin\n"].concat();
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Update {
    pub old: String,
    pub new: String,
    pub reference: String,
}

pub fn is_absent(id: &str) -> bool {
    id.bytes().all(|digit| digit == b'0')
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64)
        && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

/// All of a push but its pack.
#[derive(Debug, Default)]
pub struct Commands {
    pub updates: Vec<Update>,
    pub options: Vec<String>,
    /// The commits at which a shallow clone's history ends.
    shallow: Vec<String>,
    capabilities: Vec<String>,
}

/// Those that only shape the conversation. A remote could make anything of another.
const CAPABILITIES: &[&str] =
    &["report-status", "report-status-v2", "side-band-64k", "quiet", "atomic", "push-options"];
/// The same, for those that have a value. Git takes `atomic=no` for `atomic`, so no other may have one.
const CAPABILITIES_WITH_VALUE: &[&str] = &["object-format", "agent", "session-id"];

fn is_known_capability(word: &str) -> bool {
    match word.split_once('=') {
        Some((name, value)) => CAPABILITIES_WITH_VALUE.contains(&name) && !value.contains('\0'),
        None => CAPABILITIES.contains(&word),
    }
}

impl Commands {
    pub fn read(source: &mut impl Read) -> Result<Self> {
        let mut commands = Self::default();
        for line in read_section(source)? {
            commands.add(
                String::from_utf8(line).doing("read the name of a ref")?.trim_end_matches('\n'),
            )?;
        }
        if commands.has("push-options") {
            let options = read_section(source)?.into_iter().map(String::from_utf8);
            commands.options = options.collect::<Result<_, _>>().doing("read a push option")?;
        }
        Ok(commands)
    }

    fn add(&mut self, line: &str) -> Result<()> {
        let (line, capabilities) = line.split_once('\0').unwrap_or((line, ""));
        let is_reference = |name: &str| {
            name.starts_with("refs/")
                && !name.contains("..")
                && !name.contains(|c: char| c.is_control() || ":*".contains(c))
        };
        match Vec::from_iter(line.split(' '))[..] {
            _ if self.updates.len() >= MAX_UPDATES => {
                return Err(Failure::refusal(format!("a push can change {MAX_UPDATES} refs"))
                    .hint("push them in parts"));
            }
            ["shallow", id] if is_id(id) => self.shallow.push(id.into()),
            [old, new, reference] if is_id(old) && is_id(new) && is_reference(reference) => {
                let known = capabilities.split_whitespace().filter(|it| is_known_capability(it));
                self.capabilities.extend(known.map(str::to_owned));
                self.updates.push(Update {
                    old: old.into(),
                    new: new.into(),
                    reference: reference.into(),
                });
            }
            ["push-cert"] => {
                return Err(Failure::refusal("byleave signs only commits and tags")
                    .hint("push with --no-signed"));
            }
            _ => return Err(Failure::new("this is not a push that byleave understands")),
        }
        Ok(())
    }

    pub fn has(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|it| it == capability)
    }

    pub fn has_pack(&self) -> bool {
        self.updates.iter().any(|update| !is_absent(&update.new))
    }

    /// Written anew from what was understood, so that the remote gets nothing else.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut lines =
            Vec::from_iter(self.shallow.iter().map(|id| format!("shallow {id}\n").into_bytes()));
        for (index, Update { old, new, reference }) in self.updates.iter().enumerate() {
            let capabilities = if index == 0 {
                format!("\0 {}", self.capabilities.join(" "))
            } else {
                String::new()
            };
            lines.push(format!("{old} {new} {reference}{capabilities}").into_bytes());
        }
        let mut bytes = write_section(&lines)?;
        if self.has("push-options") {
            bytes.extend(write_section(&Vec::from_iter(
                self.options.iter().cloned().map(String::into_bytes),
            ))?);
        }
        Ok(bytes)
    }

    /// The report by which a remote turns each ref down.
    pub fn rejection(&self) -> Result<Vec<u8>> {
        let refused = self
            .updates
            .iter()
            .map(|update| format!("ng {} byleave did not push this\n", update.reference));
        let report = write_section(&Vec::from_iter(
            ["unpack ok\n".to_owned()].into_iter().chain(refused).map(String::into_bytes),
        ))?;
        if !self.has("side-band-64k") {
            return Ok(report);
        }
        write_section(&Vec::from_iter(report.chunks(MAX_BAND).map(|piece| [&[1], piece].concat())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &[String]) -> Result<Commands> {
        let packets = Vec::from_iter(lines.iter().map(|it| it.clone().into_bytes()));
        Commands::read(&mut &write_section(&packets)?[..])
    }

    #[test]
    fn capabilities_cannot_make_a_packet_overflow_its_length() {
        let (id, long) = ("a".repeat(40), "x".repeat(40_000));
        let lines = ["a", "b"].map(|name| format!("{id} {id} refs/heads/{name}\0 agent={long}"));
        let refusal = read(&lines).unwrap().to_bytes().unwrap_err();
        assert!(refusal.cause.contains("longer than the 65520 bytes"), "{refusal}");
    }

    #[test]
    fn the_remote_expects_options_only_if_they_were_read() {
        let id = "a".repeat(40);
        for line in [
            format!("{id} {id} refs/heads/x\0 push-options=x"),
            format!("shallow {id}\0 push-options"),
        ] {
            assert_eq!(read(&[line]).unwrap().capabilities, [""; 0]);
        }
    }

    #[test]
    fn the_remote_gets_only_what_was_understood() {
        let (old, new) = ("a".repeat(40), "b".repeat(40));
        let commands =
            read(&[format!("{old} {new} refs/heads/x\0 report-status merge-it")]).unwrap();
        assert_eq!(
            commands.to_bytes().unwrap(),
            write_section(&[format!("{old} {new} refs/heads/x\0 report-status").into()]).unwrap()
        );
        for line in [
            format!("{old} {new} HEAD"),
            format!("{old} {new} refs/heads/a/../main"),
            format!("{old} B refs/heads/x"),
        ] {
            assert_eq!(
                read(&[line]).unwrap_err().cause,
                "this is not a push that byleave understands"
            );
        }
    }
}
