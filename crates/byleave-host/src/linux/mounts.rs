//! The file systems that a directory tree lies on.

use crate::path::rebase;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The magic numbers of the file systems that only this kernel changes.
const LOCAL: &[u32] = &[
    0x0000_ef53, // ext2, ext3, ext4
    0x5846_5342, // XFS
    0x9123_683e, // Btrfs
    0x2fc1_2fc1, // ZFS
    0xca45_1a4e, // bcachefs
    0xf2f5_2010, // F2FS
    0x3153_464a, // JFS
    0x0000_3434, // NILFS
    0x0000_f15f, // eCryptfs
    0x0102_1994, // tmpfs
    0x8584_58f6, // ramfs
    0x794c_7630, // overlayfs
    0x7371_7368, // SquashFS
    0xe0f5_e1e2, // EROFS
];

/// Whether each change in this directory passes through this kernel, so that it raises an event and shows in the
/// directory's times at once. That is not so on NFS, SMB, FUSE or a virtual machine's shared folder.
pub fn is_local(directory: &Path) -> bool {
    rustix::fs::statfs(directory).is_ok_and(|found| LOCAL.contains(&(found.f_type as u32)))
}

/// Notices a mount that comes or goes in or above a tree, which raises no file event.
pub struct MountsAround {
    root: PathBuf,
    table: File,
    lines: Vec<Vec<u8>>,
}

impl MountsAround {
    pub fn new(root: &Path) -> io::Result<Self> {
        let table = File::open("/proc/self/mountinfo")?;
        let mut mounts = Self { root: root.to_owned(), table, lines: Vec::new() };
        mounts.lines = mounts.read()?;
        Ok(mounts)
    }

    /// Whether they have changed since [`Self::new`]. It says so only once.
    pub fn have_changed(&mut self) -> bool {
        let mut table = [PollFd::new(&self.table, PollFlags::PRI)];
        let is_quiet = poll(&mut table, Some(&Timespec::default())) == Ok(0);
        !is_quiet && !self.read().is_ok_and(|lines| lines == self.lines)
    }

    fn read(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let mut text = Vec::new();
        self.table.rewind()?;
        self.table.read_to_end(&mut text)?;
        let is_around = |line: &&[u8]| {
            mount_point(line)
                .is_some_and(|point| point.starts_with(&self.root) || self.root.starts_with(point))
        };
        Ok(text.split(|byte| *byte == b'\n').filter(is_around).map(Vec::from).collect())
    }
}

/// Where this process may find a file that another sees at `path`, given the other's table of mounts.
pub fn own_paths_of(their_table: &[u8], path: &Path) -> Vec<PathBuf> {
    /// Each with its device, the directory of that which it shows, and where.
    fn mounts(table: &[u8]) -> impl Iterator<Item = [PathBuf; 3]> {
        let lines = table.split(|byte| *byte == b'\n');
        lines.filter_map(|line| Some([field(line, 2)?, field(line, 3)?, mount_point(line)?]))
    }
    let own_table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mut paths = Vec::new();
    for [device, shown, point] in mounts(their_table) {
        let Some(on_device) = rebase(path, &point, &shown) else { continue };
        let own = mounts(&own_table).filter(|[own_device, ..]| *own_device == device);
        paths.extend(own.filter_map(|[_, shown, point]| rebase(&on_device, &shown, &point)));
    }
    paths
}

fn mount_point(line: &[u8]) -> Option<PathBuf> {
    field(line, 4)
}

/// The kernel writes a space, a tab, a newline or a backslash as a backslash and three octal digits.
fn field(line: &[u8], index: usize) -> Option<PathBuf> {
    let mut parts = line.split(|byte| *byte == b' ').nth(index)?.split(|byte| *byte == b'\\');
    let mut path = parts.next()?.to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        path.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        path.extend(rest);
    }
    Some(OsString::from_vec(path).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_is_unescaped() {
        let line = br"36 35 98:0 / /my\040files/a\134b rw - ext4 /dev/root rw";
        assert_eq!(mount_point(line), Some(r"/my files/a\b".into()));
    }
}
