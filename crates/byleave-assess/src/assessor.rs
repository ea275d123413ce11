//! Builds an action's effects, targets and profile.

use crate::place::{Places, is_harmless_device};
use byleave_core::action::{Action, Profile, Program, Run, Target};
use byleave_core::effect::{Command, Effect, Place};
use byleave_core::mode::Mode;
use byleave_core::scan::WorkspaceScan;
use byleave_core::text::{OsText, shorten};
use byleave_core::{Failure, Result};
use byleave_host::path::resolve;
use byleave_shell::operands;
use byleave_shell::{self as shell, Argument, Part, Role};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

#[derive(Clone, Copy)]
pub enum ScanKind {
    /// Of a directory that the session works in, which is worth keeping current.
    Kept,
    Once,
}

pub type ScanSource<'a> = dyn Fn(&Path, ScanKind) -> Result<WorkspaceScan> + 'a;

/// What a command asks for beyond the session's profile.
#[derive(Clone, Debug, Default)]
pub struct ExtraAccess {
    pub host: bool,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
}

const MAX_PATH: usize = 4096;
/// The file that says what a task runner will do.
const TASK_FILES: &[(&str, &str)] = &[
    ("make", "Makefile"),
    ("just", "justfile"),
    ("npm", "package.json"),
    ("pnpm", "package.json"),
    ("yarn", "package.json"),
];

pub struct Assessor<'a> {
    pub places: Places<'a>,
    pub action: Action,
    /// Finds what is hidden or protected in a writable directory for more than its name.
    scan_workspace: &'a ScanSource<'a>,
    scans: RefCell<HashMap<PathBuf, Rc<WorkspaceScan>>>,
    granted: Profile,
    seen: HashSet<(PathBuf, bool)>,
    /// Whether a command goes without the hidden paths that it names, instead of asking for them.
    pub forgoes_hidden: bool,
    /// Whether a command gets the workspace read-only.
    pub is_read_only: bool,
    /// The bash or zsh that runs a line, if the agent has a shell of its own.
    pub shell: Option<PathBuf>,
    /// The variables by which the agent makes itself known to programs.
    pub variables: &'static [&'static str],
}

impl<'a> Assessor<'a> {
    pub fn new(places: Places<'a>, action: Action, scan_workspace: &'a ScanSource<'a>) -> Self {
        Self {
            is_read_only: places.session.mode == Mode::ReadOnly,
            places,
            action,
            scan_workspace,
            scans: RefCell::default(),
            granted: Profile::default(),
            seen: HashSet::new(),
            forgoes_hidden: false,
            shell: None,
            variables: &[],
        }
    }

    pub(crate) fn scan_once(&self, directory: &Path) -> Result<WorkspaceScan> {
        (self.scan_workspace)(directory, ScanKind::Once)
    }

    pub(crate) fn scan(&self, root: &Path) -> Result<Rc<WorkspaceScan>> {
        let known = self.scans.borrow().get(root).cloned();
        let scan =
            known.map_or_else(|| (self.scan_workspace)(root, ScanKind::Kept).map(Rc::new), Ok)?;
        self.scans.borrow_mut().insert(root.to_owned(), Rc::clone(&scan));
        Ok(scan)
    }

    /// By its name, or because sandboxes hide it, as they do a secret that was moved or is linked to.
    fn is_secret(&self, named: &Path, resolved: &Path) -> Result<bool> {
        let root = self
            .places
            .root_of(resolved)
            .filter(|_| resolved.exists())
            .map(|root| self.scan(root))
            .transpose()?;
        Ok(self.places.is_secret(named, resolved)
            || root
                .is_some_and(|scan| scan.hidden.iter().any(|hidden| resolved.starts_with(hidden))))
    }

    /// Whether the user wants this file hidden, and sandboxes show it all the same.
    fn is_exposed(&self, resolved: &Path) -> Result<bool> {
        let Some(root) = self.places.root_of(resolved) else { return Ok(false) };
        Ok(self.scan(root)?.exposed.iter().any(|exposed| resolved.starts_with(exposed)))
    }

    pub fn add(&mut self, effect: Effect) {
        self.action.effects.push(effect);
    }

    /// A path as a tool spells it, made absolute.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~")
            .map_or_else(|_| self.action.cwd.join(path), |rest| self.places.session.home.join(rest))
    }

    /// Adds the reading or changing of a file, and returns its real path.
    pub fn file(&mut self, path: &Path, writes: bool) -> Result<PathBuf> {
        let named = self.absolute(path);
        if named.as_os_str().len() >= MAX_PATH {
            return Err(Failure::refusal(format!(
                "a path has to be shorter than {MAX_PATH} bytes"
            )));
        }
        let resolved = resolve(&named);
        if resolved.starts_with("/proc")
            && resolved.iter().any(|part| {
                ["root", "cwd", "exe", "fd", "map_files", ".."].iter().any(|link| part == *link)
            })
        {
            return Err(Failure::refusal(format!(
                "where {} leads depends on the process that opens it",
                named.display()
            ))
            .hint("name the file itself"));
        }
        self.touch(&named, &resolved, writes, false)?;
        // Tools differ: some drop `..` before they follow links, and some replace a link instead of writing through it.
        let tidied = byleave_host::path::tidy(&named);
        if resolve(&tidied) != resolved {
            self.touch(&tidied, &resolve(&tidied), writes, false)?;
        }
        if let Some((directory, name)) =
            named.parent().zip(named.file_name()).filter(|_| writes && named.is_symlink())
        {
            let link = resolve(directory).join(name);
            let place = match self.places.plain_place(&link) {
                Place::Workspace if self.is_protected(&link, &link)? => Place::Protected,
                place => place,
            };
            self.add(Effect::Write { path: link.into(), place });
        }
        Ok(resolved)
    }

    fn touch(&mut self, named: &Path, resolved: &Path, writes: bool, optional: bool) -> Result<()> {
        if !self.seen.insert((named.to_owned(), writes)) {
            return Ok(());
        }
        let plain = self.places.plain_place(resolved);
        let secret = plain != Place::Own
            && plain != Place::Scratch
            && (!writes || resolved.exists())
            && self.is_secret(named, resolved)?;
        let place = match writes {
            true if plain != Place::Own
                && plain != Place::Scratch
                && self.is_protected(named, resolved)? =>
            {
                Place::Protected
            }
            false if secret => Place::Secret,
            _ => plain,
        };
        let is_usual = matches!(place, Place::Workspace | Place::Scratch)
            || (place == Place::System && !writes);
        // Nothing hides a protected file that does not exist, so the command would not go without it.
        let is_covered = place != Place::Own && (place != Place::Protected || resolved.exists());
        if optional
            && self.forgoes_hidden
            && (secret || !is_usual)
            && is_covered
            && !self.is_exposed(resolved)?
        {
            return Ok(());
        }
        let path = OsText::from(resolved);
        // The sandbox makes such a directory read-only as a whole, so its ordinary files have to be opened one by one.
        let is_beside_settings =
            writes && resolved.ancestors().any(crate::sensitive_paths::holds_settings);
        if secret
            || !is_usual
            || is_beside_settings
            || (writes && place == Place::Workspace && self.is_read_only)
        {
            if writes { &mut self.granted.granted_write } else { &mut self.granted.granted_read }
                .push(path.clone());
        }
        if writes {
            self.add(Effect::Write { path: path.clone(), place });
        }
        // Whoever may change a secret can read it too.
        if !writes || secret {
            self.add(Effect::Read {
                path: path.clone(),
                place: if secret { Place::Secret } else { place },
            });
        }
        self.action.targets.push(Target { named: named.into(), resolved: path, content: None });
        Ok(())
    }

    fn is_protected(&self, named: &Path, resolved: &Path) -> Result<bool> {
        let root = self.places.root_of(resolved);
        if self.places.sensitive().is_protected(resolved, root)
            || self.places.sensitive().names_protected(named)
        {
            return Ok(true);
        }
        let Some(root) = root else { return Ok(false) };
        let scan = self.scan(root)?;
        // Hooks run this program on the host.
        let is_byleave = byleave_host::home::own_program().is_ok_and(|program| program == resolved);
        Ok(is_byleave
            || scan.protected.iter().any(|path| self.places.sensitive().extends_to(path, resolved)))
    }

    /// Adds a command that byleave will run.
    pub fn run(&mut self, program: Program, extra_access: &ExtraAccess) -> Result<()> {
        let session = self.places.session;
        let host = extra_access.host || (session.mode == Mode::FullAccess && !self.is_read_only);
        for (paths, writes) in [(&extra_access.write, true), (&extra_access.read, false)] {
            paths.iter().try_for_each(|path| self.file(path, writes).map(drop))?;
        }
        self.command(&program, host)?;
        let cwd = self.action.cwd.clone();
        if self.places.root_of(&resolve(&cwd)).is_none() {
            self.named(&cwd, false, host)?;
        }
        let settings = self.places.settings;
        let writable = self.places.writable().map(OsText::from);
        let (write, read) = if self.is_read_only {
            (Vec::new(), writable.chain(settings.read.clone()).collect())
        } else {
            (writable.collect(), settings.read.clone())
        };
        let profile = Profile {
            read,
            write,
            scratch: self.places.tmp().map(OsText::from),
            env: settings
                .env
                .iter()
                .cloned()
                .chain(self.variables.iter().map(|name| (*name).into()))
                .collect(),
            guarded: settings.guarded_in(session),
            ..std::mem::take(&mut self.granted)
        };
        let shell = self.shell.clone().filter(|_| matches!(program, Program::Line(_)));
        self.action.run = Some(Run {
            program,
            profile: (!host).then_some(profile),
            limits: settings.limits,
            shell: shell.map(OsText::from),
        });
        Ok(())
    }

    /// Adds the effects of a command, whoever runs it.
    pub fn command(&mut self, program: &Program, host: bool) -> Result<()> {
        let (cwd, home) = (self.action.cwd.clone(), &self.places.session.home);
        let is_zsh = self.shell.as_ref().is_some_and(|shell| shell.ends_with("zsh"));
        let parts = match program {
            Program::Line(line) if is_zsh => shell::analyse_zsh_line(line, &cwd, home),
            Program::Line(line) => shell::analyse_line(line, &cwd, home),
            Program::Source { .. } => return Err(Failure::new("submitted code is not a command")),
            Program::Argv(argv) => shell::analyse_argv(
                &argv.iter().map(OsText::to_string).collect::<Vec<_>>(),
                &cwd,
                home,
            ),
        };
        for part in parts {
            self.part(part, host)?;
        }
        let opaque = |why: &str| Effect::Opaque {
            text: shorten(&program.shown(), 300),
            why: why.into(),
            host,
        };
        if matches!(program, Program::Argv(argv) if argv.iter().any(|word| word.to_str().is_none()))
        {
            self.add(opaque("has an argument that is not UTF-8"));
        } else if host && !self.action.effects.iter().any(Effect::is_judged) {
            self.add(opaque("runs no program that a rule could name"));
        } else if self.action.effects.is_empty() {
            self.add(Effect::Command(Command {
                words: vec![Argument::literal(":").word],
                host,
                needs_rule: false,
                fed: false,
            }));
        }
        Ok(())
    }

    fn part(&mut self, part: Part, host: bool) -> Result<()> {
        match part {
            Part::Opaque { text, why } => self.add(Effect::Opaque { text, why, host }),
            Part::Assignment { name } if shell::steers(&name, host) => self.add(Effect::Opaque {
                text: format!("{name}="),
                why: "sets a variable that can change what runs".into(),
                host,
            }),
            Part::Assignment { .. } => {}
            Part::Redirect { target, writes, cwd } => {
                match locate(target.value.as_deref(), cwd.as_deref()) {
                    Some(path) if path.starts_with("/dev/tcp") || path.starts_with("/dev/udp") => {
                        self.add(Effect::Opaque {
                            text: target.word.text,
                            why: "opens a connection".into(),
                            host,
                        })
                    }
                    Some(path) => self.named(&path, writes, host)?,
                    None if writes || host => self.add(Effect::Opaque {
                        text: target.word.text,
                        why: "redirects to a computed path".into(),
                        host,
                    }),
                    None => {}
                }
            }
            Part::Command { arguments, role, fed, cwd } => {
                if host && matches!(role, Role::Cd(_)) {
                    // Which branch runs, and so where later paths lead, is only a guess, and no sandbox stands behind it.
                    self.add(Effect::Opaque {
                        text: "cd".into(),
                        why: "changes directory".into(),
                        host,
                    });
                }
                let needs_rule = match &role {
                    Role::Cd(target) => target
                        .as_deref()
                        .is_none_or(|target| self.places.root_of(&resolve(target)).is_none()),
                    other => *other == Role::Program,
                };
                self.add(Effect::Command(Command {
                    words: arguments.iter().map(|argument| argument.word.clone()).collect(),
                    host,
                    needs_rule,
                    fed,
                }));
                if let Some(cwd) = cwd
                    .as_deref()
                    .filter(|_| !host && role == Role::Program && arguments[0].text() == "git")
                {
                    self.foresee_checkout(&arguments, cwd)?;
                }
                let mut names = if needs_rule || (host && role == Role::Started) {
                    operands::possible_paths(&arguments)
                } else {
                    Vec::new()
                };
                if host {
                    names.extend(
                        TASK_FILES
                            .iter()
                            .filter(|(runner, _)| *runner == arguments[0].text())
                            .map(|(_, file)| *file),
                    );
                }
                // A script is better sealed on a guess than not at all.
                let guesses = if host {
                    vec![self.action.cwd.to_path_buf(), self.places.session.workspace.to_path_buf()]
                } else {
                    Vec::new()
                };
                for (name, cwd) in names.iter().flat_map(|name| {
                    [cwd.as_deref()]
                        .into_iter()
                        .chain(guesses.iter().map(|guess| Some(guess.as_path())))
                        .map(move |cwd| (*name, cwd))
                }) {
                    let Some(path) = locate(Some(name), cwd) else { continue };
                    let is_harmless = || {
                        self.places.sensitive().may_be_secret(&path)
                            && self.places.root_of(&resolve(&path)).is_some()
                            && operands::leaves_unread(&arguments, name, path.exists())
                    };
                    if host || !is_harmless() {
                        self.named(&path, false, host)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// A path that a command spells out.
    fn named(&mut self, named: &Path, writes: bool, host: bool) -> Result<()> {
        if is_harmless_device(named) {
            return Ok(());
        }
        let resolved = resolve(named);
        let place = self.places.plain_place(&resolved);
        let is_kernels = resolved.starts_with("/proc")
            || resolved.starts_with("/dev")
            || resolved == Path::new("/");
        let reads_its_own = !host && !writes && is_kernels && place == Place::Outside;
        if is_harmless_device(&resolved) || reads_its_own {
            return Ok(());
        }
        if !host && place == Place::Outside && self.is_sandboxes_own(&resolved) {
            if writes {
                self.add(Effect::Write { path: resolved.into(), place: Place::Scratch });
            }
            return Ok(());
        }
        if writes
            || place == Place::Own
            || resolved.exists()
            || self.places.is_secret(named, &resolved)
        {
            self.touch(named, &resolved, writes, !host)?;
        }
        Ok(())
    }

    /// Whether a path means the sandbox's own temporary space or cache, rather than something of the host's.
    fn is_sandboxes_own(&self, path: &Path) -> bool {
        let cache = self.places.session.home.join(".cache");
        let Some(base) = [Path::new("/tmp"), Path::new("/var/tmp"), Path::new("/dev/shm"), &cache]
            .into_iter()
            .rfind(|base| path.starts_with(base))
        else {
            return false;
        };
        let relative = path.strip_prefix(base).unwrap_or(path);
        let Some(top) = relative.iter().next() else { return true };
        let own = self
            .places
            .tmp()
            .filter(|_| base == Path::new("/tmp"))
            .and_then(|tmp| tmp.join(top).symlink_metadata().ok());
        own.is_some_and(|own| own.mode() & byleave_host::placeholder::PLACEHOLDER_BIT == 0)
            || !base.join(top).exists()
    }
}

fn locate(name: Option<&str>, cwd: Option<&Path>) -> Option<PathBuf> {
    let path = Path::new(name.filter(|name| !name.is_empty() && name.len() < MAX_PATH)?);
    if path.is_absolute() { Some(path.to_owned()) } else { Some(cwd?.join(path)) }
}
