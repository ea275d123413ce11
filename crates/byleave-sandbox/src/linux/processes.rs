//! The processes of a PID namespace, as its `/proc` shows them.

use rustix::process::Pid;
use std::collections::{HashMap, HashSet};
use std::fs::DirEntry;
use std::path::{Path, PathBuf};

pub struct Tree {
    /// By parent.
    children: HashMap<Pid, Vec<Pid>>,
    /// Otherwise it is empty, whatever processes there are.
    pub is_readable: bool,
}

fn directory(proc: &Path, pid: Pid) -> PathBuf {
    proc.join(pid.as_raw_nonzero().to_string())
}

fn entries(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    directory.read_dir().into_iter().flatten().flatten()
}

fn parent_of(proc: &Path, pid: Pid) -> Option<Pid> {
    let stat = std::fs::read(directory(proc, pid).join("stat")).ok()?;
    // The name, which can hold anything, ends at the last parenthesis.
    let fields = stat.rsplit(|byte| *byte == b')').next()?;
    Pid::from_raw(std::str::from_utf8(fields).ok()?.split_whitespace().nth(1)?.parse().ok()?)
}

impl Tree {
    pub fn read(proc: &Path) -> Self {
        let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
        let mut is_readable = false;
        for entry in entries(proc) {
            is_readable = true;
            let pid = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?));
            if let Some(pid) = pid
                && let Some(parent) = parent_of(proc, pid)
            {
                children.entry(parent).or_default().push(pid);
            }
        }
        Self { children, is_readable }
    }

    pub fn children(&self, parent: Pid) -> impl Iterator<Item = Pid> {
        self.children.get(&parent).into_iter().flatten().copied()
    }

    /// Its children, their children, and so on.
    pub fn below(&self, top: Pid) -> Vec<Pid> {
        let (mut found, mut next) = (Vec::from_iter(self.children(top)), 0);
        while let Some(&parent) = found.get(next) {
            // A number that was used again while the tree was read could close a circle.
            found.extend(self.children(parent).filter(|child| *child != top));
            next += 1;
        }
        found
    }
}

/// The links that stand for what these processes have open.
pub fn descriptors(proc: &Path, processes: &[Pid]) -> impl Iterator<Item = DirEntry> {
    processes.iter().flat_map(|pid| entries(&directory(proc, *pid).join("fd")))
}

/// The inodes of the sockets that these processes have open.
pub fn sockets(proc: &Path, processes: &[Pid]) -> HashSet<u64> {
    let inode = |descriptor: DirEntry| {
        let target = descriptor.path().read_link().ok()?;
        target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    };
    descriptors(proc, processes).filter_map(inode).collect()
}

/// For each field of one file in a process's directory, its sum over these processes.
pub fn total<const N: usize>(processes: &[Pid], file: &str, fields: [&str; N]) -> [u64; N] {
    let mut sums = [0; N];
    for pid in processes {
        let text = std::fs::read(directory(Path::new("/proc"), *pid).join(file));
        for line in String::from_utf8_lossy(&text.unwrap_or_default()).lines() {
            for (sum, field) in sums.iter_mut().zip(fields) {
                let value =
                    line.strip_prefix(field).and_then(|rest| rest.split_whitespace().next());
                *sum += value.and_then(|value| value.parse().ok()).unwrap_or(0);
            }
        }
    }
    sums
}
