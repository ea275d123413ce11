//! The caches that a project's sandboxes share and keep. The user's own are never writable.

use byleave_assess::toolchain;
use byleave_core::Result;
use byleave_core::session::Session;
use byleave_core::text::digest;
use byleave_host::home::{self, Home};
use std::path::{Path, PathBuf};

/// Where each stands in the sandbox, and where it is kept.
pub(super) fn for_session(session: &Session, own: &Home) -> Result<[(PathBuf, PathBuf); 2]> {
    let project = own.cache.join(&digest(session.project.as_os_str().as_encoded_bytes())[..16]);
    let (general, cargo) = (project.join("cache"), project.join("cargo"));
    home::make_private(&general).and_then(|()| home::make_private(&cargo))?;
    let users = byleave_host::path::resolve(&toolchain::cargo_home(&session.home));
    if cargo.join("registry").symlink_metadata().is_err() {
        // Without a start, cargo downloads the crates itself.
        let _ =
            seed_cargo(&session.workspace.join("Cargo.lock"), &users.join("registry"), &project);
    }
    Ok([(session.home.join(".cache"), general), (users, cargo)])
}

/// Copies the crates that the project locks and the user has already, so that its first build needs no network.
/// It is put together aside, where no command has been able to leave a link.
fn seed_cargo(lock: &Path, registry: &Path, project: &Path) -> Option<()> {
    let lock: toml::Table = byleave_host::file::read_text(lock, 16 << 20).ok()?.parse().ok()?;
    let sources: Vec<_> = registry
        .join("index")
        .read_dir()
        .ok()?
        .flatten()
        .map(|source| source.file_name())
        .collect();
    let seed = tempfile::tempdir_in(project).ok()?;
    let copy = |path: PathBuf| {
        let copied = seed.path().join(&path);
        let _ = registry
            .join(&path)
            .metadata()
            .and_then(|_| std::fs::create_dir_all(copied.parent().unwrap_or(&copied)))
            .and_then(|()| std::fs::copy(registry.join(&path), &copied));
    };
    for package in lock.get("package")?.as_array()? {
        let text = |key| {
            package.get(key)?.as_str().filter(|text| {
                !text.is_empty()
                    && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_+.".contains(c))
                    && !text.contains("..")
            })
        };
        let Some((name, version)) = text("name").zip(text("version")) else { continue };
        let shelf = match name.len() {
            1 | 2 => name.len().to_string(),
            3 => format!("3/{}", &name[..1]),
            _ => format!("{}/{}", &name[..2], &name[2..4]),
        };
        for source in &sources {
            copy(Path::new("cache").join(source).join(format!("{name}-{version}.crate")));
            copy(
                Path::new("index")
                    .join(source)
                    .join(format!(".cache/{shelf}/{name}").to_lowercase()),
            );
        }
    }
    for source in &sources {
        copy(Path::new("index").join(source).join("config.json"));
    }
    std::fs::rename(seed.path(), project.join("cargo/registry")).ok()
}
