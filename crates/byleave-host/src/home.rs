//! Where byleave keeps its own files.

use crate::os::confinement::{STAND_INS, WHOLE_PROGRAM};
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[OsText; 3]", into = "[OsText; 3]")]
pub struct Home {
    /// The user's policy.
    pub config: PathBuf,
    /// The database and the socket.
    pub state: PathBuf,
    /// The sandboxes' caches.
    pub cache: PathBuf,
}

impl From<[OsText; 3]> for Home {
    fn from(directories: [OsText; 3]) -> Self {
        let [config, state, cache] = directories.map(|directory| directory.to_path_buf());
        Self { config, state, cache }
    }
}

impl From<Home> for [OsText; 3] {
    fn from(home: Home) -> Self {
        home.directories().map(OsText::from)
    }
}

/// The user's home directory, with symbolic links resolved.
pub fn user_home() -> Result<PathBuf> {
    let named = crate::caller::variable("HOME").filter(|home| !home.is_empty());
    let home =
        named.map(PathBuf::from).or_else(std::env::home_dir).filter(|home| home.is_absolute());
    Ok(crate::path::resolve(
        &home.ok_or_else(|| Failure::new("the home directory is unknown").hint("set HOME"))?,
    ))
}

pub fn login_name() -> Option<String> {
    nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()?.map(|user| user.name)
}

/// Where this program is installed. An upgrade may have put another file there since this process started, and may have
/// moved this one aside. Hooks and wrappers go on naming the same path.
pub fn own_program() -> Result<PathBuf> {
    static FIRST: OnceLock<PathBuf> = OnceLock::new();
    if let Some(first) = FIRST.get().filter(|first| first.exists()) {
        return Ok(first.clone());
    }
    find_own_program().inspect(|program| _ = FIRST.set(program.clone()))
}

fn find_own_program() -> Result<PathBuf> {
    let program = std::env::current_exe().doing("find byleave's own program")?;
    // That is how the kernel names a file that has been replaced.
    let replaced = program.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    let replaced = replaced.filter(|_| !program.exists()).map(OsStr::from_bytes).map(PathBuf::from);
    let program = replaced.unwrap_or(program);
    if program == Path::new(WHOLE_PROGRAM) {
        // A courier has become this program, and stands at its path.
        return Ok(Path::new(STAND_INS).join("byleave").read_link().unwrap_or(program));
    }
    Ok(program)
}

impl Home {
    pub fn at(directory: &Path) -> Result<Self> {
        let directory =
            crate::path::resolve(&std::path::absolute(directory).doing("find byleave's home")?);
        Ok(Self { config: directory.clone(), cache: directory.join("cache"), state: directory })
    }

    pub fn from_environment() -> Result<Self> {
        let variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        if let Some(directory) = variable("BYLEAVE_HOME") {
            return Self::at(&directory);
        }
        let xdg = |name, default| -> Result<PathBuf> {
            let base = variable(name).filter(|base| base.is_absolute());
            Ok(crate::path::resolve(
                &base
                    .map_or_else(|| user_home().map(|home| home.join(default)), Ok)?
                    .join("byleave"),
            ))
        };
        Ok(Self {
            config: xdg("XDG_CONFIG_HOME", ".config")?,
            state: xdg("XDG_STATE_HOME", ".local/state")?,
            cache: xdg("XDG_CACHE_HOME", ".cache")?,
        })
    }

    /// The arguments that lead another byleave process here, whatever its environment.
    pub fn arguments(&self) -> Vec<OsText> {
        if self.config == self.state && self.cache == self.state.join("cache") {
            return vec!["--home".into(), self.state.clone().into()];
        }
        let named = [
            ("--config-dir", &self.config),
            ("--state-dir", &self.state),
            ("--cache-dir", &self.cache),
        ];
        named.into_iter().flat_map(|(flag, path)| [flag.into(), path.clone().into()]).collect()
    }

    /// Undoes [`Self::arguments`], given a way to look up a flag's value.
    pub fn from_arguments(value: impl Fn(&str) -> Option<PathBuf>) -> Result<Self> {
        match (value("--home"), value("--config-dir"), value("--state-dir"), value("--cache-dir")) {
            (Some(directory), ..) => Self::at(&directory),
            (None, Some(config), Some(state), Some(cache)) => Ok(Self { config, state, cache }),
            _ => Self::from_environment(),
        }
    }

    pub fn directories(&self) -> [&Path; 3] {
        [&self.config, &self.state, &self.cache]
    }

    pub fn policy(&self) -> PathBuf {
        self.config.join("policy.toml")
    }

    /// Leads to the directory in which a command ended, so that the shell that made the claim can follow it.
    pub fn directory_link(&self, ticket: &str) -> PathBuf {
        self.state.join("directories").join(ticket)
    }

    /// Says which server this machine has joined, and holds that server's policy.
    pub fn membership(&self) -> PathBuf {
        self.state.join("team.json")
    }

    pub fn database(&self) -> PathBuf {
        self.state.join("byleave.db")
    }

    /// Holds the URL of a PostgreSQL database, if this home uses one. A file keeps the password out of argument lists,
    /// and leads a hook that restarts the broker to the same database.
    pub fn database_url(&self) -> PathBuf {
        self.state.join("database-url")
    }

    pub fn read_database_url(&self) -> Result<Option<String>> {
        let file = self.database_url();
        match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            read => read
                .map(|url| Some(url.trim().to_owned()))
                .doing(format_args!("read {}", file.display())),
        }
    }
}

/// Holds each session's `/tmp`. It is outside byleave's own directories, since file tools have to reach it.
pub fn scratch_root() -> PathBuf {
    crate::path::resolve(Path::new("/tmp"))
        .join(format!("byleave-{}", rustix::process::geteuid().as_raw()))
}

/// Makes a directory that only this user can change, or checks that it is one.
pub fn make_private(directory: &Path) -> Result<()> {
    let doing = format!("create {}", directory.display());
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory).doing(&doing)?;
    let metadata = directory.symlink_metadata().doing(&doing)?;
    if !metadata.is_dir() || metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(Failure::new(format!(
            "{} is not a directory of your own",
            directory.display()
        ))
        .hint("remove it, or have its owner do so"));
    }
    if metadata.mode() & 0o022 != 0 {
        rustix::fs::chmod(directory, rustix::fs::Mode::RWXU).doing(&doing)?;
    }
    Ok(())
}

/// Replaces a file with one that only this user can read.
pub fn write_private(file: &Path, text: &str) -> Result<()> {
    let write = || -> std::io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
        std::io::Write::write_all(&mut draft, text.as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(file).map(drop)?)
    };
    write().doing(format_args!("write {}", file.display()))
}
