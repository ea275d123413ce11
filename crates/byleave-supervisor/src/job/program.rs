//! The command line that runs a job's program.

use crate::adapters::{Adapters, ShellSetup};
use byleave_core::action::{Program, Run};
use byleave_core::code::Language;
use byleave_core::mode::Mode;
use byleave_core::session::Session;
use byleave_core::text::OsText;
use byleave_host::caller;
use byleave_host::os::confinement::is_seen_by;
use byleave_sandbox::Spec;
use std::path::{Path, PathBuf};

/// Where a shell reports its last directory, or submitted code has its source.
const EXTRA_FD: i32 = Spec::EXTRA_FD;

/// Not from PATH, which may start with a directory that sandboxes write to.
fn interpreter(language: Language) -> &'static str {
    let usual = if language == Language::Shell { "bash" } else { "python3" };
    language.interpreters().into_iter().find(|program| Path::new(program).exists()).unwrap_or(usual)
}

/// An alias can change what a line does, so a line that was approved for the host runs without the agent's setup.
pub fn shell_setup(adapters: &dyn Adapters, session: &Session, run: &Run) -> Option<ShellSetup> {
    let is_exact = run.profile.is_none() && session.mode != Mode::FullAccess;
    if is_exact || !matches!(run.program, Program::Line(_)) {
        return None;
    }
    let setup = adapters.shell_setup(&session.agent)?;
    // A confined agent must not come by a file by naming it as one of its shell's.
    let is_its_own =
        |file: &PathBuf| caller::confined().is_none_or(|confined| is_seen_by(confined.pid, file));
    setup.files.iter().all(is_its_own).then_some(setup)
}

pub fn argv(run: &Run, setup: Option<&ShellSetup>, reports_directory: bool) -> Vec<OsText> {
    match &run.program {
        Program::Argv(words) => words.clone(),
        Program::Source { language, .. } => {
            let unbuffered = (*language == Language::Python).then_some("-u");
            let source = format!("/dev/fd/{EXTRA_FD}");
            [interpreter(*language)]
                .into_iter()
                .chain(unbuffered)
                .chain([source.as_str()])
                .map(Into::into)
                .collect()
        }
        Program::Line(line) => {
            let shell: OsText = match &run.shell {
                Some(shell) => shell.clone(),
                None => interpreter(Language::Shell).into(),
            };
            if setup.is_none() && !reports_directory {
                return vec![shell, "-c".into(), "--".into(), line.as_str().into()];
            }
            // With `eval`, the setup's aliases apply, and nothing in the line can reach the report.
            let setup = setup.map_or(":", |setup| &setup.script);
            let report = if reports_directory {
                format!(" && {{ builtin pwd -P >&{EXTRA_FD} || :; }} 2>/dev/null")
            } else {
                String::new()
            };
            let script =
                format!("__byleave_line=$1; shift; {setup}; eval \"$__byleave_line\"{report}");
            vec![shell.clone(), "-c".into(), script.into(), shell, line.as_str().into()]
        }
    }
}
