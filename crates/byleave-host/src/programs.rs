//! Runs the user's own programs on the host, on a command's behalf, so that nothing which a sandbox wrote can run.

use crate::caller::{self, Variables};
use crate::home;
use crate::path::resolve_noting;
use byleave_core::{Context, Failure, Result};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

#[derive(Clone)]
pub struct HostPrograms {
    variables: Variables,
    /// Where sandboxed commands can write.
    writable: Vec<PathBuf>,
    /// Where they cannot even read.
    directory: PathBuf,
}

impl HostPrograms {
    /// With the caller's environment.
    pub fn new(writable: Vec<PathBuf>, directory: PathBuf) -> Self {
        Self { variables: caller::variables(), writable, directory }
    }

    /// Whether a command could change what the path leads to.
    pub fn is_writable(&self, path: &Path) -> bool {
        let is_inside = |path: &Path| self.writable.iter().any(|root| path.starts_with(root));
        let mut has_link_inside = false;
        let real = resolve_noting(path, &mut |link, _| has_link_inside |= is_inside(link));
        has_link_inside || is_inside(&real)
    }

    /// Refuses a line of the user's that names such a path.
    pub fn check(&self, line: &str) -> Result<()> {
        let home = home::user_home()?.display().to_string();
        let spelled_out = ["~", "$HOME", "${HOME}"]
            .iter()
            .fold(line.to_owned(), |line, it| line.replace(it, &home));
        let mut paths =
            spelled_out.split([' ', '=', '!', '"', '\'']).filter(|word| word.starts_with('/'));
        let names_root = |root: &PathBuf| spelled_out.contains(&format!("{}/", root.display()));
        if self.writable.iter().any(names_root)
            || paths.any(|path| self.is_writable(Path::new(path)))
        {
            let cause = format!(
                "`{}` was not used outside the sandbox, since commands can change a file that it names",
                byleave_core::redact::text(line)
            );
            return Err(
                Failure::refusal(cause).hint("the user can move that file out of the workspace")
            );
        }
        Ok(())
    }

    /// Its output is captured. A virtual environment in the workspace is not on its `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir("/").stdout(Stdio::piped()).stderr(Stdio::piped());
        for (name, value) in &self.variables {
            let entries = || std::env::split_paths(value.as_os_str());
            let is_safe = |entry: &PathBuf| entry.is_absolute() && !self.is_writable(entry);
            if name.as_os_str().as_encoded_bytes().ends_with(b"PATH") {
                command.env(
                    name.as_os_str(),
                    std::env::join_paths(entries().filter(is_safe)).unwrap_or_default(),
                );
            } else if !self
                .writable
                .iter()
                .any(|root| entries().any(|entry| entry.starts_with(root)))
            {
                command.env(name.as_os_str(), value.as_os_str());
            }
        }
        command
    }

    pub fn temporary_directory(&self) -> Result<tempfile::TempDir> {
        home::make_private(&self.directory)?;
        tempfile::tempdir_in(&self.directory)
            .doing(format_args!("make a directory in {}", self.directory.display()))
    }
}

pub fn run(command: &mut Command, input: &[u8]) -> Result<Output> {
    // A file, so that neither side waits for the other to read.
    let output =
        crate::os::program::file_in_memory(input).and_then(|file| command.stdin(file).output());
    output.doing(format_args!("run {}", command.get_program().display()))
}

/// Fails unless it succeeds.
pub fn output_of(command: &mut Command, input: &[u8]) -> Result<Vec<u8>> {
    let output = run(command, input)?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = byleave_core::redact::text(String::from_utf8_lossy(&output.stderr).trim());
    Err(Failure::new(format!(
        "{} failed outside the sandbox ({}): {said}",
        command.get_program().display(),
        output.status
    )))
}
