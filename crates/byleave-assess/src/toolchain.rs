//! What every sandbox can read: system directories, and the toolchains on `PATH`.

use std::path::{Path, PathBuf};

pub const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/opt",
    "/nix/store",
    "/snap",
    "/var/lib/dpkg",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
];

/// Version managers, whose programs on `PATH` are shims or links into the rest of their directory.
const MANAGERS: &[&str] = &[
    ".pyenv",
    ".nvm",
    "nvm",
    ".rbenv",
    ".rvm",
    ".nodenv",
    ".goenv",
    ".jenv",
    ".asdf",
    ".volta",
    ".sdkman",
    ".ghcup",
    ".opam",
    ".juliaup",
    ".elan",
    ".fnm",
    ".linuxbrew",
    ".rye",
    ".pixi",
    "fnm",
    "mise",
];

/// Files that mark the directory above `bin` as one installation.
const PREFIX_MARKERS: &[&str] = &["pyvenv.cfg", "conda-meta", "go.env", "release"];
/// What a program in any other `bin` loads. Not all of `share`, which in `~/.local` is the user's data.
const BESIDE_BIN: &[&str] = &[
    "lib",
    "lib64",
    "libexec",
    "include",
    "share/uv/python",
    "share/uv/tools",
    "share/pipx/venvs",
    "pipx/venvs",
    "share/mise",
    "share/pypoetry/venv",
    "install/global",
];

fn variable_or(name: &str, default: PathBuf) -> PathBuf {
    byleave_host::caller::variable(name)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .unwrap_or(default)
}

pub fn on_path() -> impl Iterator<Item = PathBuf> {
    std::env::split_paths(&byleave_host::caller::variable("PATH").unwrap_or_default())
        .filter(|entry| entry.is_absolute())
        .collect::<Vec<_>>()
        .into_iter()
}

/// The toolchains' directories and files outside [`SYSTEM`], as `PATH` spells them.
///
/// A link where `in_root` holds may be a command's own work, so nothing that is reached through one counts.
pub fn directories(home: &Path, in_root: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
    let resolve_safely = |path: &Path| {
        let mut through = false;
        let real =
            byleave_host::path::resolve_noting(path, &mut |link, _| through |= in_root(link));
        (!through).then_some(real)
    };
    let mut found = Vec::new();
    let is_system = |path: &Path| SYSTEM.iter().any(|system| path.starts_with(system));
    let is_too_wide = |path: &Path| {
        let path = byleave_host::path::resolve(path);
        home.starts_with(&path) || path == Path::new("/tmp")
    };
    for entry in on_path() {
        if is_system(&entry) || !entry.is_dir() {
            continue;
        }
        let Some(real) = resolve_safely(&entry) else { continue };
        let is_manager = |path: &&Path| {
            path.file_name().is_some_and(|name| MANAGERS.iter().any(|manager| name == *manager))
                && !is_too_wide(path)
        };
        if let Some(manager) = real.ancestors().find(is_manager) {
            found.push(manager.to_owned());
            found.push(home.join(".tool-versions"));
            found.push(home.join(".config/mise/config.toml"));
        } else if let Some(prefix) = real.parent()
            && real.ends_with("bin")
            && !is_too_wide(prefix)
        {
            if PREFIX_MARKERS.iter().any(|marker| prefix.join(marker).exists()) {
                found.push(prefix.to_owned());
            } else {
                found.extend(BESIDE_BIN.iter().map(|name| prefix.join(name)));
            }
        }
        found.push(entry);
    }
    found.push(variable_or("RUSTUP_HOME", home.join(".rustup")));
    found.retain(|path| {
        !is_system(path)
            && path.exists()
            && !is_too_wide(path)
            && resolve_safely(path).is_some_and(|real| !in_root(&real))
    });
    found
}
