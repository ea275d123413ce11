//! Adds the effects of a command: each program in it, its redirections, and the files that it names.

use super::{Assessor, FileAccess, MAX_PATH, Need};
use crate::private_home;
use byleave_core::action::{Confinement, Program};
use byleave_core::effect::{Command, Effect, Place};
use byleave_core::text::{OsText, shorten};
use byleave_core::{Failure, Result};
use byleave_host::os::confinement::MOUNT_POINT_BIT;
use byleave_host::os::paths::{is_harmless_device, is_made_by_kernel};
use byleave_host::path::resolve;
use byleave_shell::{self as shell, Argument, Part, Role, operands};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The file that says what a task runner will do.
const TASK_FILES: &[(&str, &str)] = &[
    ("make", "Makefile"),
    ("just", "justfile"),
    ("npm", "package.json"),
    ("pnpm", "package.json"),
    ("yarn", "package.json"),
];

impl Assessor<'_> {
    /// Adds the effects of a command, whoever runs it.
    pub fn command(&mut self, program: &Program, confinement: Confinement) -> Result<()> {
        self.add_parts(program, self.analyse(program)?, confinement)
    }

    pub(super) fn add_parts(
        &mut self,
        program: &Program,
        parts: Vec<Part>,
        confinement: Confinement,
    ) -> Result<()> {
        let host = confinement == Confinement::Host;
        for part in parts {
            self.add_part(part, confinement)?;
        }
        let shown = || shorten(&program.shown(), 300);
        let is_binary = |word: &OsText| word.to_str().is_none();
        if matches!(program, Program::Argv(argv) if argv.iter().any(is_binary)) {
            self.add_opaque(shown(), "has an argument that is not UTF-8", confinement);
        } else if host && !self.action.effects.iter().any(Effect::is_judged) {
            self.add_opaque(shown(), "runs no program that a rule could name", confinement);
        } else if self.action.effects.is_empty() {
            let words = vec![Argument::literal(":").word];
            self.add(Effect::Command(Command {
                words,
                host,
                needs_rule: false,
                ..Command::default()
            }));
        }
        Ok(())
    }

    pub(super) fn analyse(&self, program: &Program) -> Result<Vec<Part>> {
        let cwd = &self.action.cwd;
        let home = &self.places.session.home;
        let is_zsh = self.shell.as_ref().is_some_and(|shell| shell.ends_with("zsh"));
        match program {
            Program::Line(line) if is_zsh => Ok(shell::analyse_zsh_line(line, cwd, home)),
            Program::Line(line) => Ok(shell::analyse_line(line, cwd, home)),
            Program::Argv(argv) => {
                let argv: Vec<String> = argv.iter().map(OsText::to_string).collect();
                Ok(shell::analyse_argv(&argv, cwd, home))
            }
            Program::Source { .. } => Err(Failure::new("submitted code is not a command")),
        }
    }

    fn add_opaque(&mut self, text: String, why: &str, confinement: Confinement) {
        self.add(Effect::Opaque { text, why: why.into(), host: confinement == Confinement::Host });
    }

    fn add_part(&mut self, part: Part, confinement: Confinement) -> Result<()> {
        let host = confinement == Confinement::Host;
        match part {
            Part::Opaque { text, why } => self.add_opaque(text, &why, confinement),
            Part::Assignment { name } => {
                if shell::steers(&name, confinement) {
                    let why = "sets a variable that can change what runs";
                    self.add_opaque(format!("{name}="), why, confinement);
                }
            }
            Part::Redirect { target, writes, cwd } => {
                let access = if writes { FileAccess::Write } else { FileAccess::Read };
                self.add_redirection(target, access, cwd.as_deref(), confinement)?;
            }
            Part::Command { arguments, role, fed, cwd } => {
                if host && matches!(role, Role::Cd(_)) {
                    // Which branch runs, and so where later paths lead, is only a guess, and no sandbox stands
                    // behind that guess.
                    self.add_opaque("cd".into(), "changes directory", confinement);
                }
                let needs_rule = self.needs_rule(&role);
                let words = arguments.iter().map(|argument| argument.word.clone()).collect();
                // As with `cd`, a directory in the workspace needs no rule, but only where a sandbox stands behind that.
                let is_inside = |directory: &Path| {
                    let reached = cwd.as_ref().map(|cwd| resolve(&cwd.join(directory)));
                    !host && reached.is_some_and(|reached| self.places.root_of(&reached).is_some())
                };
                let idle_options = operands::idle_git_options(&arguments, is_inside);
                self.add(Effect::Command(Command { words, host, needs_rule, fed, idle_options }));
                let mut names = Vec::new();
                if needs_rule || (host && role == Role::Started) {
                    names = operands::possible_paths(&arguments, confinement);
                }
                if host {
                    names.extend(task_file(arguments[0].text()));
                }
                for name in names {
                    self.add_operand(name, &arguments, cwd.as_deref(), confinement)?;
                }
            }
        }
        Ok(())
    }

    fn needs_rule(&self, role: &Role) -> bool {
        match role {
            Role::Program | Role::Cd(None) => true,
            Role::Cd(Some(target)) => self.places.root_of(&resolve(target)).is_none(),
            Role::Wrapper | Role::Started => false,
        }
    }

    fn add_redirection(
        &mut self,
        target: Argument,
        access: FileAccess,
        cwd: Option<&Path>,
        confinement: Confinement,
    ) -> Result<()> {
        match target.value.as_deref().and_then(|name| locate(name, cwd)) {
            Some(path) if path.starts_with("/dev/tcp") || path.starts_with("/dev/udp") => {
                self.add_opaque(target.word.text, "opens a connection", confinement);
            }
            Some(path) => self.add_named_path(&path, access, confinement)?,
            None if access == FileAccess::Write || confinement == Confinement::Host => {
                self.add_opaque(target.word.text, "redirects to a computed path", confinement);
            }
            None => {}
        }
        Ok(())
    }

    /// Adds the reading of a word of a command that may be a file's name.
    fn add_operand(
        &mut self,
        name: &str,
        arguments: &[Argument],
        cwd: Option<&Path>,
        confinement: Confinement,
    ) -> Result<()> {
        let mut paths = vec![locate(name, cwd)];
        if confinement == Confinement::Host {
            // A script is better sealed on a guess at its directory than not at all.
            paths.push(locate(name, Some(&self.action.cwd)));
            paths.push(locate(name, Some(&self.places.session.workspace)));
        }
        for path in paths.into_iter().flatten() {
            let only_looks_secret = confinement == Confinement::Sandbox
                && self.places.sensitive().may_be_secret(&path)
                && self.places.root_of(&resolve(&path)).is_some()
                && (operands::leaves_unread(arguments)
                    || (!path.exists() && !operands::is_meant_for_reading(arguments, name)));
            if !only_looks_secret && !self.is_given_to(arguments, &path) {
                self.add_named_path(&path, FileAccess::Read, confinement)?;
            }
        }
        Ok(())
    }

    /// Adds a path that a command spells out.
    pub(super) fn add_named_path(
        &mut self,
        named: &Path,
        access: FileAccess,
        confinement: Confinement,
    ) -> Result<()> {
        let resolved = resolve(named);
        if is_harmless_device(named) || is_harmless_device(&resolved) {
            return Ok(());
        }
        let writes = access == FileAccess::Write;
        let place = self.places.plain_place(&resolved);
        if confinement == Confinement::Sandbox && place == Place::Outside {
            // A sandbox has its own root directory, devices and list of processes.
            if !writes && (is_made_by_kernel(&resolved) || resolved == Path::new("/")) {
                return Ok(());
            }
            if self.is_sandboxes_own(&resolved) {
                if writes {
                    self.add(Effect::Write { path: resolved.into(), place: Place::Scratch });
                }
                return Ok(());
            }
        }
        if writes
            || place == Place::Own
            || resolved.exists()
            || self.places.is_secret(named, &resolved)
        {
            let need = match confinement {
                Confinement::Host => Need::Required,
                Confinement::Sandbox => Need::Optional,
            };
            self.add_target(named, &resolved, access, need)?;
        }
        Ok(())
    }

    /// Whether a path means the sandbox's own temporary space or private home, rather than something of the host's.
    fn is_sandboxes_own(&self, path: &Path) -> bool {
        let session = self.places.session;
        if let Ok(in_home) = path.strip_prefix(&session.home) {
            return private_home::is_meant_by(in_home, session, self.places.home);
        }
        let bases = [Path::new("/tmp"), Path::new("/var/tmp"), Path::new("/dev/shm")];
        let Some(base) = bases.into_iter().rfind(|base| path.starts_with(base)) else {
            return false;
        };
        let relative = path.strip_prefix(base).unwrap_or(path);
        let Some(top) = relative.iter().next() else { return true };
        let sessions_own = match self.places.tmp() {
            Some(tmp) if base == Path::new("/tmp") => tmp.join(top).symlink_metadata().ok(),
            _ => None,
        };
        sessions_own.is_some_and(|own| own.mode() & MOUNT_POINT_BIT == 0)
            || !base.join(top).exists()
    }
}

fn task_file(program: &str) -> Option<&'static str> {
    TASK_FILES.iter().find(|(runner, _)| *runner == program).map(|(_, file)| *file)
}

/// Where a name leads from a directory. `None` if it is no path, or is relative to a directory that is not known.
fn locate(name: &str, cwd: Option<&Path>) -> Option<PathBuf> {
    if name.is_empty() || name.len() >= MAX_PATH {
        return None;
    }
    let path = Path::new(name);
    if path.is_absolute() { Some(path.to_owned()) } else { Some(cwd?.join(path)) }
}
