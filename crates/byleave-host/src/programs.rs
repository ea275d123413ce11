//! Runs the user's own programs on the host, on a command's behalf, so that nothing which a sandbox wrote can run.

use crate::caller::{self, Variables};
use crate::home;
use crate::path::resolve_noting;
use byleave_core::{Context, Failure, Result};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

/// What stands between the words of a line, or the paths in a variable.
const SEPARATORS: [char; 7] = [' ', '=', ':', ';', '!', '"', '\''];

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

    fn names_writable_path(&self, text: &str) -> bool {
        let mut paths = text.split(SEPARATORS).filter(|word| word.starts_with('/'));
        self.writable.iter().any(|root| text.contains(&format!("{}/", root.display())))
            || paths.any(|path| self.is_writable(Path::new(path)))
    }

    fn safe_directories(&self, list: &OsStr) -> Vec<PathBuf> {
        let is_safe = |entry: &PathBuf| entry.is_absolute() && !self.is_writable(entry);
        std::env::split_paths(list).filter(is_safe).collect()
    }

    /// A program on `PATH` can be a link into the workspace, as after `npm link`.
    fn names_writable_program(&self, line: &str) -> bool {
        let path = self.variables.iter().find(|(name, _)| name.as_os_str() == "PATH");
        let directories =
            path.map_or(Vec::new(), |(_, list)| self.safe_directories(list.as_os_str()));
        let names = line.split(SEPARATORS).filter(|word| !word.is_empty() && !word.contains('/'));
        names
            .filter_map(|name| directories.iter().map(|it| it.join(name)).find(|it| it.is_file()))
            .any(|program| self.is_writable(&program))
    }

    /// Refuses a line of the user's that names such a path.
    pub fn check(&self, line: &str) -> Result<()> {
        let home = home::user_home()?.display().to_string();
        let spelled_out = ["~", "$HOME", "${HOME}"]
            .iter()
            .fold(line.to_owned(), |line, it| line.replace(it, &home));
        if self.names_writable_path(&spelled_out) || self.names_writable_program(line) {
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

    /// Its output is captured. A virtual environment in the workspace is not on its `PATH`, and it gets no variable that
    /// names a file there, as `NODE_OPTIONS` can.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir("/").stdout(Stdio::piped()).stderr(Stdio::piped());
        for (name, value) in &self.variables {
            if name.as_os_str().as_encoded_bytes().ends_with(b"PATH") {
                let list = std::env::join_paths(self.safe_directories(value.as_os_str()));
                command.env(name.as_os_str(), list.unwrap_or_default());
            } else if !self.names_writable_path(&value.as_os_str().to_string_lossy()) {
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
