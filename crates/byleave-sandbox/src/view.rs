//! What a sandbox gets to see, and how that is handed to its keeper.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// What stands at one path in the sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mount {
    /// A file or tree of the host. No part of `source` but the last may be a symbolic link.
    Bind {
        source: PathBuf,
        writable: bool,
    },
    /// Covers what is there with an empty directory or a short notice.
    Hide,
    /// A read-only directory with nothing in it but what the view puts there.
    Empty,
    /// An empty, writable directory that goes with the sandbox.
    Temporary,
    /// These three are made only where nothing of the host's is mounted.
    Link(PathBuf),
    File(Vec<u8>),
    Directory,
}

/// Everything that a sandbox can see, beside `/dev` and `/proc`. Paths sort parents first.
pub type View = BTreeMap<PathBuf, Mount>;

/// A file in memory, since a view can be larger than a message. Each mount is a letter, its path and one more field.
pub(crate) fn pack(view: &View) -> io::Result<OwnedFd> {
    let mut bytes = Vec::new();
    for (path, mount) in view {
        let (letter, field): (u8, &[u8]) = match mount {
            Mount::Bind { source, writable: true } => (b'W', source.as_os_str().as_bytes()),
            Mount::Bind { source, writable: false } => (b'R', source.as_os_str().as_bytes()),
            Mount::Hide => (b'H', &[]),
            Mount::Empty => (b'E', &[]),
            Mount::Temporary => (b'T', &[]),
            Mount::Link(target) => (b'L', target.as_os_str().as_bytes()),
            Mount::File(content) => (b'F', content),
            Mount::Directory => (b'D', &[]),
        };
        bytes.push(letter);
        for field in [path.as_os_str().as_bytes(), field] {
            bytes.extend(field.len().to_ne_bytes());
            bytes.extend(field);
        }
    }
    let file = File::from(rustix::fs::memfd_create("view", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all_at(&bytes, 0).map(|()| file.into())
}

pub(crate) fn unpack(file: OwnedFd) -> io::Result<View> {
    let mut bytes = Vec::new();
    File::from(file).read_to_end(&mut bytes)?;
    parse(&bytes).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

fn parse(mut rest: &[u8]) -> Option<View> {
    let (mut view, path_of) = (View::new(), |bytes| PathBuf::from(OsStr::from_bytes(bytes)));
    while let Some(letter) = rest.split_off_first() {
        let mut next = || {
            let length = rest.split_off(..size_of::<usize>())?.try_into().ok()?;
            rest.split_off(..usize::from_ne_bytes(length))
        };
        let (path, field) = (next()?, next()?);
        let mount = match letter {
            b'W' | b'R' => Mount::Bind { source: path_of(field), writable: *letter == b'W' },
            b'H' => Mount::Hide,
            b'E' => Mount::Empty,
            b'T' => Mount::Temporary,
            b'L' => Mount::Link(path_of(field)),
            b'F' => Mount::File(field.to_vec()),
            b'D' => Mount::Directory,
            _ => return None,
        };
        view.insert(path_of(path), mount);
    }
    Some(view)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_mount_arrives_as_it_was_sent() {
        let odd = PathBuf::from(OsStr::from_bytes(b"/not \xff\n text"));
        let mounts = [
            Mount::Bind { source: odd.clone(), writable: true },
            Mount::Bind { source: "/usr".into(), writable: false },
            Mount::Hide,
            Mount::Empty,
            Mount::Temporary,
            Mount::Link("../up".into()),
            Mount::File(vec![0; 1 << 20]),
            Mount::Directory,
        ];
        let view: View = (0..).map(|index| odd.join(index.to_string())).zip(mounts).collect();
        assert!(unpack(pack(&view).unwrap()).unwrap() == view);
        assert_eq!(parse(b"H\x01"), None);
    }
}
