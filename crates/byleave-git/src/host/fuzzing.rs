//! The fuzz target for what git's helpers send. The input's first byte says what the rest is.
#![expect(clippy::unwrap_used, reason = "a panic is how a fuzz target reports a fault")]

use super::packets::{self, Commands};
use super::{commits, http, lfs, signing};
use crate::address::{Address, Scheme};
use crate::messages::Task;
use byleave_proxy::Destination;

/// Git's own limit on a packet, with its four digits.
const GITS_MAX_PACKET: usize = 65_520;

pub fn check(input: &[u8]) {
    let Some((kind, bytes)) = input.split_first() else { return };
    let text = String::from_utf8_lossy(bytes);
    match kind {
        b'A' => {
            if let Some(address) = Address::parse(&text) {
                check_address(&address);
            }
        }
        b'C' => check_commit(&text),
        b'H' => check_path_of_fetch(&text),
        b'L' => check_push(&as_packets(bytes)),
        b'T' => {
            if let Ok(task) = serde_json::from_slice(bytes) {
                check_task(task);
            }
        }
        _ => check_push(bytes),
    }
}

/// Spares the fuzzer from counting: `|` ends a packet, an empty packet is a flush, and `#` is 8,000 letters.
fn as_packets(input: &[u8]) -> Vec<u8> {
    let mut packets = Vec::new();
    for line in input.split(|byte| *byte == b'|').take(20) {
        let pieces = Vec::from_iter(line.splitn(9, |byte| *byte == b'#'));
        let content = pieces.join(&[b'x'; 8000][..]);
        let length = if content.is_empty() { 0 } else { content.len() + 4 };
        packets.extend_from_slice(format!("{length:04x}").as_bytes());
        packets.extend_from_slice(&content);
    }
    packets
}

/// Reads as git does, and shares no code with byleave's reader.
fn section_as_git_reads_it<'b>(rest: &mut &'b [u8]) -> Vec<&'b [u8]> {
    let mut lines = Vec::new();
    loop {
        let digits = str::from_utf8(rest.split_off(..4).unwrap()).unwrap();
        match usize::from_str_radix(digits, 16).unwrap() {
            0 => return lines,
            length => {
                assert!(length <= GITS_MAX_PACKET, "git refuses a packet of {length} bytes");
                lines.push(rest.split_off(..length - 4).unwrap());
            }
        }
    }
}

/// A person is shown the updates and the options. The remote has to read exactly those.
fn check_push(mut bytes: &[u8]) {
    let Ok(commands) = Commands::read(&mut bytes) else { return };
    let Ok(sent) = commands.to_bytes() else { return };
    let (mut rest, mut updates, mut has_options) = (&sent[..], Vec::new(), false);
    for line in section_as_git_reads_it(&mut rest) {
        let line = str::from_utf8(line).unwrap();
        if !line.starts_with("shallow ") {
            let (update, capabilities) = line.split_once('\0').unwrap_or((line, ""));
            let mut names = capabilities.split(' ').flat_map(|it| it.split('=').next());
            has_options |= names.any(|name| name == "push-options");
            updates.push(update);
        }
    }
    let shown = commands.updates.iter().map(|it| format!("{} {} {}", it.old, it.new, it.reference));
    assert!(shown.eq(updates), "the remote reads other updates than were shown");
    let options = if has_options { section_as_git_reads_it(&mut rest) } else { Vec::new() };
    let shown = commands.options.iter().map(String::as_bytes);
    assert!(shown.eq(options), "the remote reads other options than were shown");
    assert!(rest.is_empty(), "the remote takes {} bytes for the pack's start", rest.len());

    let rejection = commands.rejection().unwrap();
    let mut rest = &rejection[..];
    let lines = section_as_git_reads_it(&mut rest);
    assert!(rest.is_empty() && lines == packets::read_section(&mut &rejection[..]).unwrap());
}

fn check_address(address: &Address) {
    let Some(destination) = address.destination() else { return };
    assert_eq!(Destination::new(&destination.host, destination.port), address.destination());
    let shown = address.to_string();
    assert!(!shown.contains(char::is_control), "{shown:?}");
    if address.scheme == Scheme::Ssh {
        let login = format!("{}{}", address.user.as_deref().unwrap_or_default(), destination.host);
        let is_plain = !login.contains(|c: char| c.is_whitespace() || "$`'\"\\;&|<>(%".contains(c));
        assert!(is_plain && !login.starts_with('-') && !address.path.starts_with('-'), "{shown}");
    }
    for text in [shown, address.with_login()] {
        if let Some(as_read) = Address::parse(&text) {
            assert!(as_read.is_same_server(address), "{text} is not where {address:?} leads");
        }
    }
}

fn check_commit(text: &str) {
    let header = text.split("\n\n").next().unwrap_or_default();
    for parent in commits::parse(text).parents {
        let names_it = |line: &str| line.split_once(' ').is_some_and(|(_, id)| id == parent);
        assert!(header.split('\n').any(names_it), "{parent:?} is not in the header");
    }
    if signing::is_commit_or_tag(text.as_bytes()) {
        assert!(text.starts_with("tree ") || text.starts_with("object "), "{text:?} is signed");
    }
}

fn check_path_of_fetch(path: &str) {
    if http::is_read_for_a_fetch(path) {
        let url = url::Url::parse("https://a.test/r/").unwrap().join(path).unwrap();
        assert!(url.as_str().starts_with("https://a.test/r/"), "{path} leaves the repository");
    }
}

fn check_task(task: Task) {
    match task {
        Task::Ssh { address, .. } if address.scheme == Scheme::Ssh => check_address(&address),
        Task::Ssh { .. } | Task::Verify { .. } => {}
        Task::Http { url, .. } => {
            if let Some(address) = Address::parse(&url) {
                check_address(&address);
            }
        }
        Task::Sign { payload, .. } => check_commit(&payload.to_string_lossy()),
        Task::LfsDownload(object) | Task::LfsUpload(object) => {
            let Ok(servers) = lfs::servers_of(&object) else { return };
            // The id becomes a file's name and an argument.
            assert!(object.id.len() > 4 && object.id.bytes().all(|it| it.is_ascii_alphanumeric()));
            for address in servers.other.iter().chain([&servers.remote]) {
                check_address(address);
            }
        }
    }
}
