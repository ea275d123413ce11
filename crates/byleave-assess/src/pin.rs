//! Ties an approval to the files as they are, and gathers what a person needs to read about them.

use byleave_core::action::{Action, Confinement, Exhibit, ExhibitKind, Target};
use byleave_core::effect::{Effect, Place};
use byleave_core::text::{OsText, digest, escape};
use byleave_core::{Context, Result};
use byleave_host::file::{open_regular, read_text};
use byleave_host::path::resolve;
use sha2::{Digest, Sha256};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

/// A larger file is pinned by its identity and times, since hashing it would stall the agent.
const MAX_HASHED: u64 = 256 << 20;
const MAX_SCRIPT: u64 = 1 << 20;
const MAX_COMPARED: u64 = 16 << 20;

fn content(path: &Path) -> io::Result<String> {
    let metadata = match path.metadata() {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            return Ok(Target::ABSENT.into());
        }
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Ok("unreachable".into());
        }
        metadata => metadata?,
    };
    match open_regular(path) {
        _ if metadata.is_dir() => Ok(Target::DIRECTORY.into()),
        _ if !metadata.is_file() => Ok("special".into()),
        Ok(mut file) if metadata.len() <= MAX_HASHED => {
            let mut hasher = Sha256::new();
            let mut buffer = vec![0; 1 << 16];
            loop {
                match file.read(&mut buffer)? {
                    0 => return Ok(hex::encode(hasher.finalize())),
                    count => hasher.update(&buffer[..count]),
                }
            }
        }
        _ => Ok(format!(
            "inode {} of {} bytes, changed {}.{:09}",
            metadata.ino(),
            metadata.len(),
            metadata.ctime(),
            metadata.ctime_nsec()
        )),
    }
}

/// A script's text is shown only if it is what was hashed.
fn exhibit_of_script(path: &OsText, hash: &str) -> Exhibit {
    match read_text(path, MAX_SCRIPT) {
        Ok(text) if digest(&text) == hash => {
            Exhibit { kind: ExhibitKind::Script, path: Some(path.clone()), text }
        }
        _ => {
            let name = escape(&path.to_string());
            let text = format!(
                "*** {name} is sealed but not shown: it is not UTF-8 text, or is over 1 MiB"
            );
            Exhibit { kind: ExhibitKind::Patch, path: None, text }
        }
    }
}

/// Records the content of each file to be changed and of each file that a host command names, and exhibits the latter.
pub fn pin(action: &mut Action) -> Result<()> {
    let on_host = action.confinement() == Some(Confinement::Host);
    let effects: std::collections::HashSet<_> = action
        .effects
        .iter()
        .filter_map(|effect| Some((effect.path()?, matches!(effect, Effect::Write { .. }))))
        .collect();
    for target in &mut action.targets {
        let path = &target.resolved;
        let has = |places: &[Place], writes| {
            places.iter().any(|place| effects.contains(&((path, *place), writes)))
        };
        let is_script = on_host
            && !has(Place::ALL, true)
            && has(&[Place::Workspace, Place::Scratch, Place::Outside], false)
            && path.is_file();
        if has(Place::ALL, true) || is_script || path.is_dir() {
            let found = content(path).doing(format_args!("read {path}"))?;
            if is_script {
                let exhibit = exhibit_of_script(path, &found);
                if !action.exhibits.contains(&exhibit) {
                    action.exhibits.push(exhibit);
                }
            }
            target.content = Some(found);
        }
    }
    Ok(())
}

/// The same targets, as they are now.
pub fn refresh(targets: &[Target]) -> Result<Vec<Target>> {
    let now = |target: &Target| {
        let resolved = resolve(&target.named);
        let content = target
            .content
            .as_ref()
            .map(|_| content(&resolved))
            .transpose()
            .doing(format_args!("read {}", target.named))?;
        Ok(Target { named: target.named.clone(), resolved: resolved.into(), content })
    };
    targets.iter().map(now).collect()
}

/// The present text of a file, unless it is a secret, which must not be stored with a request.
pub fn present_text(action: &Action, path: &Path) -> Option<String> {
    let is_secret = action
        .effects
        .iter()
        .filter_map(Effect::path)
        .any(|(other, place)| other.path() == path && place == Place::Secret);
    if is_secret { None } else { read_text(path, MAX_COMPARED).ok() }
}

/// Says what is lost when a file is replaced whose content cannot be shown.
pub fn loss(path: &Path) -> Result<Exhibit> {
    let size = path.metadata().doing(format_args!("read {}", path.display()))?.len();
    let shown = match size {
        ..1024 => format!("{size} bytes"),
        1024..1_048_576 => format!("{:.1} KiB", size as f64 / 1024.0),
        _ => format!("{:.1} MiB", size as f64 / 1_048_576.0),
    };
    let name = escape(&path.file_name().unwrap_or_default().to_string_lossy());
    let text = format!(
        "*** This loses the {shown} now in {name}, which cannot be shown: they are binary, secret or too large"
    );
    Ok(Exhibit { kind: ExhibitKind::Patch, path: None, text })
}

pub fn diff(path: &Path, old: &str, new: &str) -> Exhibit {
    let text = similar::TextDiff::configure()
        .timeout(Duration::from_millis(500))
        .diff_lines(old, new)
        .unified_diff()
        .to_string();
    Exhibit { kind: ExhibitKind::Diff, path: Some(path.into()), text }
}
