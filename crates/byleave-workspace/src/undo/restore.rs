//! Carries a plan out on the disk, following no link on the way.

use super::archive::Archive;
use super::disk::Present;
use super::plan::{self, CHANGED_SINCE, Remedy, Step};
use byleave_core::checkpoint::Version;
use byleave_host::os::paths::open_without_following_links;
use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The name under which a file is written, until it is whole.
const DRAFT: &str = ".byleave-undo";

struct Restoration<'a> {
    archive: &'a Archive,
    workspace: &'a Path,
    /// The permissions that directories get at the end. Until then their owner can do anything in them.
    final_modes: BTreeMap<PathBuf, u32>,
    opened: HashSet<PathBuf>,
}

fn is_directory(version: &Option<Version>) -> bool {
    matches!(version, Some(Version::Directory { .. }))
}

/// Where the files are that have yet to be moved back.
struct Displaced {
    /// By the paths at which they belong.
    places: HashMap<PathBuf, PathBuf>,
    /// The other way round.
    homes: HashMap<PathBuf, PathBuf>,
}

impl Displaced {
    fn new(steps: &[Step]) -> Self {
        let moves = steps.iter().filter_map(|step| match &step.remedy {
            Remedy::MoveBack(from) => Some((step.change.path.to_path_buf(), from.clone())),
            _ => None,
        });
        let places = HashMap::from_iter(moves);
        Self {
            homes: places.iter().map(|(home, place)| (place.clone(), home.clone())).collect(),
            places,
        }
    }
}

fn for_each<'s>(
    steps: impl Iterator<Item = &'s mut Step>,
    mut work: impl FnMut(&Step) -> io::Result<()>,
) {
    for step in steps.filter(|step| step.is_carried_out()) {
        if let Err(error) = work(step) {
            step.remedy = Remedy::LeaveAlone(error.to_string());
        }
    }
}

/// A step that fails is left alone, with the cause.
pub fn carry_out(archive: &Archive, workspace: &Path, steps: &mut [Step]) {
    let (final_modes, opened) = (BTreeMap::new(), HashSet::new());
    let mut restoration = Restoration { archive, workspace, final_modes, opened };
    let moving = plan::moving_files(steps);
    let is_moving = |step: &Step| moving.contains(step.change.path.path());
    for_each(steps.iter_mut(), |step| restoration.make_way(step, is_moving(step)));
    for_each(steps.iter_mut().rev(), |step| restoration.remove_directory(step));
    for_each(steps.iter_mut(), |step| restoration.restore_directory(step));
    let mut displaced = Displaced::new(steps);
    for_each(steps.iter_mut(), |step| restoration.move_back(step, &mut displaced));
    // Some have been emptied only now.
    for_each(steps.iter_mut().rev(), |step| restoration.remove_directory(step));
    for_each(steps.iter_mut(), |step| restoration.restore_file(step, is_moving(step)));
    for (directory, mode) in restoration.final_modes.iter().rev() {
        if let Ok(Some(present)) = Present::at(directory)
            && present.metadata.is_dir()
        {
            let _ = present.set_mode(*mode);
        }
    }
}

impl Restoration<'_> {
    fn path(&self, step: &Step) -> PathBuf {
        self.workspace.join(&step.change.path).components().collect()
    }

    /// Lets the owner into a directory and those above it, for now.
    fn open_up(&mut self, directory: &Path) {
        if !self.opened.insert(directory.to_owned()) {
            return;
        }
        if let Some(parent) = directory.parent().filter(|_| directory != self.workspace) {
            self.open_up(parent);
        }
        if let Ok(Some(present)) = Present::at(directory)
            && let mode = present.metadata.mode() & 0o7777
            && present.metadata.is_dir()
            && mode & 0o700 != 0o700
            && directory.starts_with(self.workspace)
            && present.set_mode(mode | 0o700).is_ok()
        {
            self.final_modes.entry(directory.to_owned()).or_insert(mode);
        }
    }

    /// The directory that holds a path, made with those above it if need be, and the name in it.
    fn holder<'p>(&mut self, path: &'p Path) -> io::Result<(File, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        self.open_up(parent);
        match open_without_following_links(parent, OFlags::PATH | OFlags::DIRECTORY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let (above, missing) = self.holder(parent)?;
                fs::mkdirat(&above, missing, Mode::RWXU)?;
                // The broker's umask is not the user's, so the permissions of the one above have to do.
                self.final_modes
                    .entry(parent.to_owned())
                    .or_insert(above.metadata()?.mode() & 0o2777);
                open_without_following_links(parent, OFlags::PATH | OFlags::DIRECTORY)
            }
            opened => opened,
        }
        .map(|holder| (holder, name))
    }

    /// Looks once more, and removes a file unless another is to replace it in one step.
    fn make_way(&mut self, step: &Step, is_moving: bool) -> io::Result<()> {
        let (path, change) = (self.path(step), &step.change);
        self.open_up(path.parent().unwrap_or(&path));
        if !plan::is_present(self.archive, self.workspace, change, change.after.as_ref()) {
            return Err(io::Error::other(CHANGED_SINCE));
        }
        let is_replaced = step.remedy == Remedy::Restore
            && change.before.is_some()
            && !is_directory(&change.before);
        if change.after.is_none() || is_directory(&change.after) || is_moving || is_replaced {
            return Ok(());
        }
        let (holder, name) = self.holder(&path)?;
        fs::unlinkat(holder, name, AtFlags::empty())?;
        if !change.was_seen {
            self.remove_emptied_directories(&path);
        }
        Ok(())
    }

    fn remove_emptied_directories(&mut self, removed: &Path) {
        let workspace = self.workspace;
        for path in removed.ancestors().skip(1).take_while(|above| *above != workspace) {
            let Ok((holder, name)) = self.holder(path) else { return };
            if fs::unlinkat(holder, name, AtFlags::REMOVEDIR).is_err() {
                return;
            }
        }
    }

    /// One that holds anything else stays.
    fn remove_directory(&mut self, step: &Step) -> io::Result<()> {
        let path = self.path(step);
        let is_in_the_way = is_directory(&step.change.after) && !is_directory(&step.change.before);
        if is_in_the_way && Present::at(&path)?.is_some_and(|it| it.metadata.is_dir()) {
            let (holder, name) = self.holder(&path)?;
            let _ = fs::unlinkat(holder, name, AtFlags::REMOVEDIR);
        }
        Ok(())
    }

    fn restore_directory(&mut self, step: &Step) -> io::Result<()> {
        let Some(Version::Directory { mode }) = step.change.before else { return Ok(()) };
        let path = self.path(step);
        if !is_directory(&step.change.after) {
            let (holder, name) = self.holder(&path)?;
            fs::mkdirat(holder, name, Mode::RWXU)?;
        }
        self.final_modes.insert(path, mode);
        Ok(())
    }

    /// If another file that has to move is in its way, the two change places.
    fn move_back(&mut self, step: &Step, displaced: &mut Displaced) -> io::Result<()> {
        let Some(place) = displaced.places.remove(step.change.path.path()) else { return Ok(()) };
        displaced.homes.remove(&place);
        let (from, to) = (self.workspace.join(&place), self.path(step));
        if from != to {
            let in_the_way = displaced.homes.remove(step.change.path.path());
            let flags =
                if in_the_way.is_some() { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
            let ((source, old), (destination, new)) = (self.holder(&from)?, self.holder(&to)?);
            fs::renameat_with(source, old, destination, new, flags)?;
            if let Some(home) = in_the_way {
                displaced.places.insert(home.clone(), place.clone());
                displaced.homes.insert(place, home);
            }
        }
        match (&step.change.before, Present::at(&to)?) {
            (Some(Version::Stamped { mode, .. }), Some(moved)) => moved.set_mode(*mode),
            _ => Ok(()),
        }
    }

    /// Puts a version in place in one step. It never replaces a file that was to be moved away and could not be.
    fn restore_file(&mut self, step: &Step, was_to_move: bool) -> io::Result<()> {
        let is_file = !is_directory(&step.change.before) && step.remedy == Remedy::Restore;
        let Some(version) = step.change.before.as_ref().filter(|_| is_file) else { return Ok(()) };
        let path = self.path(step);
        let (holder, name) = self.holder(&path)?;
        let _ = fs::unlinkat(&holder, DRAFT, AtFlags::empty());
        let restored = self.write_draft(&holder, version).and_then(|()| {
            if !step.change.was_seen {
                // A scan does not know of an empty directory in the file's place.
                let _ = fs::unlinkat(&holder, name, AtFlags::REMOVEDIR);
            }
            let flags = if was_to_move { RenameFlags::NOREPLACE } else { RenameFlags::empty() };
            Ok(fs::renameat_with(&holder, DRAFT, &holder, name, flags)?)
        });
        if restored.is_err() {
            let _ = fs::unlinkat(&holder, DRAFT, AtFlags::empty());
        }
        restored
    }

    fn write_draft(&self, holder: &File, version: &Version) -> io::Result<()> {
        match version {
            Version::File { digest, mode } => {
                let content = self.archive.read(|records| records.object(digest));
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(fs::openat(holder, DRAFT, flags, Mode::RUSR)?);
                file.write_all(&content.map_err(io::Error::other)?)?;
                Ok(fs::fchmod(file, Mode::from_raw_mode(*mode))?)
            }
            Version::Link(target) => Ok(fs::symlinkat(target.path(), holder, DRAFT)?),
            Version::Pipe { mode } => {
                fs::mkfifoat(holder, DRAFT, Mode::RUSR)?;
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                let pipe = fs::openat(holder, DRAFT, flags, Mode::empty())?;
                Ok(fs::fchmod(pipe, Mode::from_raw_mode(*mode))?)
            }
            _ => Err(io::Error::other(plan::TOO_LARGE)),
        }
    }
}
