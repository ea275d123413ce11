//! What the keeper looks after while a program runs: its limits, and the mounts that hide and protect files.

use crate::{Mount, View, root};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    /// Threads count too. This and memory are measured only in a sandbox.
    pub processes: u64,
    pub memory_bytes: u64,
}

/// Why the keeper killed a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    Time,
    Processes,
    Memory,
    /// It opened a hidden or protected file in the moment after the host replaced that.
    Uncovered,
}

impl Breach {
    pub(crate) const ALL: [Self; 4] = [Self::Time, Self::Processes, Self::Memory, Self::Uncovered];
}

pub(crate) struct Watch {
    limits: Option<Limits>,
    started: Instant,
    checked: Instant,
    covers: Vec<(PathBuf, Mount)>,
    /// Signals each change to the sandbox's mounts. `None` on the host.
    pub mounts: Option<File>,
}

fn processes() -> impl Iterator<Item = PathBuf> {
    let is_other = |name: &str| name != "1" && name.bytes().all(|byte| byte.is_ascii_digit());
    std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter(move |entry| entry.file_name().to_str().is_some_and(is_other))
        .map(|entry| entry.path())
}

/// The sum of some fields of one file in each process's directory.
fn total<const N: usize>(file: &str, fields: [&str; N]) -> [u64; N] {
    processes().filter_map(|process| std::fs::read(process.join(file)).ok()).fold(
        [0; N],
        |sums, text| {
            let text = String::from_utf8_lossy(&text);
            let value = |field: &str| {
                text.lines().find_map(|line| {
                    line.strip_prefix(field)?.split_whitespace().next()?.parse::<u64>().ok()
                })
            };
            std::array::from_fn(|index| sums[index] + value(fields[index]).unwrap_or(0))
        },
    )
}

impl Watch {
    pub fn new(limits: Option<Limits>, view: Option<&View>) -> std::io::Result<Self> {
        let is_cover = |(path, mount): &(&PathBuf, &Mount)| {
            let above = view.and_then(|view| {
                path.ancestors().skip(1).find_map(|above| Some((above, view.get(above)?)))
            });
            match (above, mount) {
                (
                    Some((above, Mount::Bind { source, writable })),
                    Mount::Hide | Mount::Bind { writable: false, .. },
                ) => source == above && (*writable || **mount == Mount::Hide),
                _ => false,
            }
        };
        let mounts = view.map(|_| File::open("/proc/self/mountinfo")).transpose()?;
        Ok(Self {
            limits,
            started: Instant::now(),
            checked: Instant::now(),
            covers: view
                .into_iter()
                .flatten()
                .filter(is_cover)
                .map(|(path, mount)| (path.clone(), mount.clone()))
                .collect(),
            mounts,
        })
    }

    pub fn timeout(&self) -> Option<Duration> {
        if self.mounts.is_some() {
            Some(TICK.saturating_sub(self.checked.elapsed()))
        } else {
            self.limits.map(|limits| limits.time.saturating_sub(self.started.elapsed()))
        }
    }

    pub fn check(&mut self, mounts_changed: bool) -> Result<(), Breach> {
        if self.limits.is_some_and(|limits| self.started.elapsed() >= limits.time) {
            return Err(Breach::Time);
        }
        let is_due = self.mounts.is_some() && self.checked.elapsed() >= TICK;
        if is_due || mounts_changed {
            self.cover_again()?;
        }
        let Some(limits) = self.limits.filter(|_| is_due) else {
            self.checked = if is_due { Instant::now() } else { self.checked };
            return Ok(());
        };
        let [threads, private_kib, shared_kib] =
            total("status", ["Threads:", "RssAnon:", "RssShmem:"]);
        self.checked = Instant::now();
        if threads > limits.processes {
            return Err(Breach::Processes);
        }
        // Forked processes share pages, which only the slower measure takes into account.
        let exceeds = |kib: u64| kib.saturating_mul(1024) > limits.memory_bytes;
        if exceeds(private_kib + shared_kib)
            && exceeds(total("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]).iter().sum())
        {
            Err(Breach::Memory)
        } else {
            Ok(())
        }
    }

    /// When the host replaces a file, the kernel takes the mount on it away.
    fn cover_again(&self) -> Result<(), Breach> {
        for (path, mount) in &self.covers {
            let Some(bare) = root::uncovered(path) else { continue };
            root::cover(path, mount).map_err(|_| Breach::Uncovered)?;
            let mut descriptors = processes()
                .flat_map(|process| process.join("fd").read_dir().into_iter().flatten().flatten());
            // Reading a protected file is no harm.
            let matters = |descriptor: &std::fs::DirEntry| {
                *mount == Mount::Hide
                    || descriptor.metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
            };
            let is_open = |descriptor: std::fs::DirEntry| {
                descriptor
                    .path()
                    .metadata()
                    .is_ok_and(|file| (file.dev(), file.ino()) == (bare.dev(), bare.ino()))
                    && matters(&descriptor)
            };
            if bare.is_file() && descriptors.any(is_open) {
                return Err(Breach::Uncovered);
            }
        }
        Ok(())
    }
}
