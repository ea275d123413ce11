//! The mount points in a project's private home. They are real files there, in a directory that lasts and that other
//! sessions share. One that stayed would look like an empty file, and one that went would take a running job's mount
//! with it. So each user lists its own in a file that it keeps locked, and those on no such list are removed.
//!
//! A command can put links anywhere in the private home, so none is followed here.

use byleave_assess::private_home;
use byleave_core::{Context, Result};
use byleave_host::home;
use byleave_host::os::confinement::MOUNT_POINT_BIT;
use byleave_host::os::paths::{open_without_links, path_of_descriptor};
use byleave_sandbox::{Mount, View};
use rustix::fs::{AtFlags, FileType};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const CLOCK_TICK: Duration = Duration::from_millis(4);

#[derive(Clone, PartialEq, Eq)]
pub enum Point {
    Directory,
    File,
    Link(PathBuf),
}

/// By their paths in the private home, on the host.
pub type Points = BTreeMap<PathBuf, Point>;

pub struct MountPoints {
    points: Points,
    home: PathBuf,
    private_home: PathBuf,
    /// Locked for as long as they are in use.
    list: File,
    /// Whether they go as soon as this does. Otherwise the next session is likely to need them again.
    is_brief: bool,
}

/// Those that a view needs.
pub fn needed(view: &View, home: &Path, private_home: &Path) -> Points {
    let is_directly_in_home = |path: &Path| {
        path.ancestors()
            .skip(1)
            .find(|above| view.get(*above).is_some_and(|it| *it != Mount::Directory))
            == Some(home)
    };
    let point = |mount: &Mount| match mount {
        Mount::Link(target) => Point::Link(target.clone()),
        Mount::Bind { source, .. } if !source.is_dir() => Point::File,
        Mount::File(_) => Point::File,
        _ => Point::Directory,
    };
    let inside = view.iter().filter(|(path, _)| is_directly_in_home(path));
    inside
        .filter_map(|(path, mount)| {
            Some((private_home.join(path.strip_prefix(home).ok()?), point(mount)))
        })
        .collect()
}

/// Removes whatever a command has put where the point has to be. A real file is only renamed.
fn make_way(path: &Path, point: &Point, private_home: &Path) -> io::Result<()> {
    let Some((above, name)) = path.parent().zip(path.file_name()).filter(|_| path != private_home)
    else {
        return Ok(());
    };
    let parent = open_without_links(above).or_else(|_| {
        make_way(above, &Point::Directory, private_home)?;
        io::Result::Ok(open_without_links(above)?)
    })?;
    // A command can have taken the user's own rights away.
    let mode = rustix::fs::fstat(&parent)?.st_mode;
    if mode & 0o700 != 0o700 {
        rustix::fs::chmod(path_of_descriptor(&parent), (mode | 0o700).into())?;
    }
    if let Ok(found) = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        let kind = FileType::from_raw_mode(found.st_mode);
        let fits = match point {
            Point::Directory => kind.is_dir(),
            Point::File => kind.is_file(),
            Point::Link(target) => rustix::fs::readlinkat(&parent, name, Vec::new())
                .is_ok_and(|it| it.as_bytes() == target.as_os_str().as_bytes()),
        };
        if fits {
            return Ok(());
        }
        let mut aside = name.to_owned();
        aside.push(format!(".moved-{}", found.st_ino));
        if !remove(path) {
            rustix::fs::renameat(&parent, name, &parent, aside)?;
        }
    }
    let made = match point {
        Point::Directory => rustix::fs::mkdirat(&parent, name, (0o755 | MOUNT_POINT_BIT).into()),
        Point::Link(target) => rustix::fs::symlinkat(target, &parent, name),
        Point::File => rustix::fs::mknodat(
            &parent,
            name,
            FileType::RegularFile,
            (0o444 | MOUNT_POINT_BIT).into(),
            0,
        ),
    };
    made.or_else(|error| if error == rustix::io::Errno::EXIST { Ok(()) } else { Err(error.into()) })
}

/// Says whether it was only a mount point, and has gone.
fn remove(path: &Path) -> bool {
    let attempt = || {
        let (parent, name) = (open_without_links(path.parent()?).ok()?, path.file_name()?);
        let found = rustix::fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        let (kind, is_marked) =
            (FileType::from_raw_mode(found.st_mode), found.st_mode & MOUNT_POINT_BIT != 0);
        let flags = if kind.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        (is_marked || kind.is_symlink()).then(|| rustix::fs::unlinkat(&parent, name, flags).ok())?
    };
    attempt().is_some()
}

fn lists_directory(private_home: &Path) -> PathBuf {
    private_home.with_file_name("mount-points")
}

/// Until it is dropped, nobody else adds to the lists or removes a point.
fn lock_lists(private_home: &Path) -> io::Result<File> {
    let lists = File::open(lists_directory(private_home))?;
    lists.lock().map(|()| lists)
}

fn sweep(private_home: &Path) -> io::Result<()> {
    let (mut used, mut left, mut left_lists) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for entry in lists_directory(private_home).read_dir()? {
        let list = entry?.path();
        let (is_left, text) = (File::open(&list)?.try_lock().is_ok(), std::fs::read(&list)?);
        for point in text.split(|byte| *byte == 0).map(|path| Path::new(OsStr::from_bytes(path))) {
            let with_parents = point
                .ancestors()
                .take_while(|it| it.starts_with(private_home) && *it != private_home);
            (if is_left { &mut left } else { &mut used }).extend(with_parents.map(Path::to_owned));
        }
        if is_left {
            left_lists.push(list);
        }
    }
    for point in left.iter().rev().filter(|point| !used.contains(*point)) {
        remove(point);
    }
    // Last, so that the next sweep finishes one that was cut short.
    left_lists.iter().try_for_each(std::fs::remove_file)
}

impl MountPoints {
    pub fn reserve(points: Points, home: &Path, private_home: &Path) -> Result<Self> {
        home::make_private(&lists_directory(private_home))?;
        let reserve = || {
            let _lists = lock_lists(private_home)?;
            let (mut list, _) =
                tempfile::NamedTempFile::new_in(lists_directory(private_home))?.keep()?;
            list.lock()?;
            list.write_all(&Vec::from_iter(
                points.keys().flat_map(|point| [point.as_os_str().as_bytes(), b"\0"].concat()),
            ))?;
            sweep(private_home).map(|()| list)
        };
        let list = reserve().doing("prepare the private home")?;
        Ok(Self {
            points,
            is_brief: false,
            home: home.to_owned(),
            private_home: private_home.to_owned(),
            list,
        })
    }

    pub fn brief(mut self) -> Self {
        self.is_brief = true;
        self
    }

    pub fn are(&self, needed: &Points) -> bool {
        self.points == *needed
    }

    pub fn make_way(&self) -> Result<()> {
        for (path, point) in &self.points {
            make_way(path, point, &self.private_home)
                .doing(format_args!("prepare {}", path.display()))?;
        }
        Ok(())
    }

    /// The point that a running command needs to be shown a path, if that is in the home directory.
    pub fn point_for(&self, shown: &Path) -> Option<PathBuf> {
        let top = shown.strip_prefix(&self.home).ok()?.iter().next()?;
        Some(self.private_home.join(top)).filter(|point| !self.points.contains_key(point))
    }

    /// The sandbox makes it itself.
    pub fn reserve_another(&self, point: PathBuf) -> Result<Self> {
        Self::reserve([(point, Point::Directory)].into(), &self.home, &self.private_home)
            .map(Self::brief)
    }

    /// What has been made in the private home since then, although it was meant for the real one.
    pub fn strays(&self, since: SystemTime) -> Vec<PathBuf> {
        // The kernel stamps files by a coarser clock.
        let since = (since - CLOCK_TICK).duration_since(UNIX_EPOCH).unwrap_or_default();
        let since = (since.as_secs().cast_signed(), since.subsec_nanos().into());
        let entries = self.private_home.read_dir().into_iter().flatten().flatten();
        let names =
            entries.map(|entry| entry.file_name()).filter(|name| !private_home::takes(name));
        let is_stray = |name: &PathBuf| {
            let path = self.private_home.join(name);
            let is_new = |it: std::fs::Metadata| {
                it.mode() & MOUNT_POINT_BIT == 0
                    && !it.is_symlink()
                    && (it.ctime(), it.ctime_nsec()) >= since
            };
            !self.points.contains_key(&path) && path.symlink_metadata().is_ok_and(is_new)
        };
        let candidates =
            names.map(PathBuf::from).chain(private_home::USERS_OWN.iter().map(PathBuf::from));
        candidates.filter(is_stray).map(|name| self.home.join(name)).collect()
    }
}

impl Drop for MountPoints {
    fn drop(&mut self) {
        if self.is_brief && self.list.unlock().is_ok() {
            let _ = lock_lists(&self.private_home).and_then(|_lists| sweep(&self.private_home));
        }
    }
}
