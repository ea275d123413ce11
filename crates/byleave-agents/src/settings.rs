//! Reads and writes an agent's settings files.

use byleave_core::{Context, Failure, Result};
use serde_json::Value;
use std::io::Write;
use std::path::{Path, PathBuf};

/// `None` if there is no such file.
pub(crate) fn read(file: &Path) -> Result<Option<String>> {
    match byleave_host::file::read_text(file, 16 << 20) {
        Err(error)
            if matches!(
                error.kind(),
                std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        text => text.map(Some).doing(format_args!("read {}", file.display())),
    }
}

/// Replaces a file in one step, keeping its permissions and any link that leads to it. `None` removes it.
pub fn write(file: &Path, text: Option<&str>) -> Result<()> {
    let real = byleave_host::path::resolve(
        &std::path::absolute(file).doing("find the current directory")?,
    );
    let replace = |text: &str| {
        let directory = real.parent().unwrap_or(&real);
        std::fs::create_dir_all(directory)?;
        let mut new = tempfile::NamedTempFile::new_in(directory)?;
        new.write_all(text.as_bytes())?;
        real.metadata().map_or(Ok(()), |old| new.as_file().set_permissions(old.permissions()))?;
        new.as_file().sync_all()?;
        new.persist(&real).map(drop).map_err(|failed| failed.error)
    };
    text.map_or_else(|| std::fs::remove_file(&real), replace)
        .doing(format_args!("write {}", file.display()))
}

/// A JSON settings file as people write it, with comments. `None` if there is none.
pub(crate) fn read_json(file: &Path) -> Result<Option<Value>> {
    let parse = |text: String| {
        jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default())
            .doing(format_args!("read {}", file.display()))
    };
    read(file)?.map(parse).transpose()
}

/// Writes or removes a file that is byleave's alone, and returns it if that changed anything.
pub(crate) fn set_own_file(file: PathBuf, text: Option<&str>) -> Result<Option<PathBuf>> {
    if read(&file)?.as_deref() == text {
        return Ok(None);
    }
    write(&file, text)?;
    let _ = file.parent().map(std::fs::remove_dir);
    Ok(Some(file))
}

/// The files of one kind in a directory, in the order of their names.
pub(crate) fn files_in(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = entries
        .map(|entry| entry.path())
        .filter(|file| file.extension() == Some(extension.as_ref()))
        .collect();
    files.sort();
    files
}

/// Adds each event's handler after the user's own.
pub(crate) fn add_handlers(
    settings: &mut Value,
    handlers: impl IntoIterator<Item = (&'static str, Value)>,
) -> Result<()> {
    let invalid = || {
        Failure::new("the agent's settings are not laid out as it expects")
            .hint("check their `hooks`")
    };
    let hooks = settings
        .as_object_mut()
        .ok_or_else(invalid)?
        .entry("hooks")
        .or_insert(serde_json::json!({}))
        .as_object_mut()
        .ok_or_else(invalid)?;
    for (event, handler) in handlers {
        hooks
            .entry(event)
            .or_insert(serde_json::json!([]))
            .as_array_mut()
            .ok_or_else(invalid)?
            .push(serde_json::json!({ "hooks": [handler] }));
    }
    Ok(())
}
