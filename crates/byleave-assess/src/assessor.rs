//! Builds an action's effects, targets and profile.

mod command;
mod search;
mod secrets;

pub use search::Exclude;

use crate::place::Places;
use crate::sensitive_paths::holds_settings;
use byleave_core::action::{Action, Confinement, Profile, Program, Run, Target};
use byleave_core::effect::{Effect, Place};
use byleave_core::mode::Mode;
use byleave_core::scan::WorkspaceScan;
use byleave_core::text::OsText;
use byleave_core::{Failure, Result};
use byleave_host::os::paths::depends_on_opener;
use byleave_host::path::{resolve, tidy};
use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::os::unix::fs::FileTypeExt;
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
    pub secrets: Vec<PathBuf>,
}

const MAX_PATH: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FileAccess {
    Read,
    Write,
}

/// Whether an action can go ahead without a file that the sandbox would keep from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Required,
    /// A sandboxed command only names the file.
    Optional,
}

pub struct Assessor<'a> {
    pub places: Places<'a>,
    pub action: Action,
    /// Finds what is hidden or protected in a writable directory for more than its name.
    scan_workspace: &'a ScanSource<'a>,
    scans: RefCell<HashMap<PathBuf, Rc<WorkspaceScan>>>,
    granted: Profile,
    seen: HashSet<(PathBuf, FileAccess)>,
    /// Whether a person will read the action, so that it needs its diffs and other exhibits.
    pub needs_exhibits: bool,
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
            needs_exhibits: false,
            forgoes_hidden: false,
            shell: None,
            variables: &[],
        }
    }

    fn scan_once(&self, directory: &Path) -> Result<WorkspaceScan> {
        (self.scan_workspace)(directory, ScanKind::Once)
    }

    fn scan(&self, root: &Path) -> Result<Rc<WorkspaceScan>> {
        if let Some(known) = self.scans.borrow().get(root) {
            return Ok(Rc::clone(known));
        }
        let scan = Rc::new((self.scan_workspace)(root, ScanKind::Kept)?);
        self.scans.borrow_mut().insert(root.to_owned(), Rc::clone(&scan));
        Ok(scan)
    }

    /// A file is a secret by its name, or because sandboxes hide it, as they do one that was moved or is linked to.
    fn is_secret(&self, named: &Path, resolved: &Path) -> Result<bool> {
        let is_hidden = match self.places.root_of(resolved) {
            Some(root) if resolved.exists() => {
                self.scan(root)?.hidden.iter().any(|hidden| resolved.starts_with(hidden))
            }
            _ => false,
        };
        Ok(is_hidden || self.places.is_secret(named, resolved))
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

    /// Adds the reading of a file, and returns its real path.
    pub fn add_read(&mut self, path: &Path) -> Result<PathBuf> {
        self.add_file(path, FileAccess::Read)
    }

    /// Adds the changing of a file, and returns its real path.
    pub fn add_write(&mut self, path: &Path) -> Result<PathBuf> {
        self.add_file(path, FileAccess::Write)
    }

    fn add_file(&mut self, path: &Path, access: FileAccess) -> Result<PathBuf> {
        let named = self.absolute(path);
        if named.as_os_str().len() >= MAX_PATH {
            let cause = format!("a path has to be shorter than {MAX_PATH} bytes");
            return Err(Failure::refusal(cause));
        }
        let resolved = resolve(&named);
        if depends_on_opener(&resolved) {
            let cause =
                format!("where {} leads depends on the process that opens it", named.display());
            return Err(Failure::refusal(cause).hint("name the file itself"));
        }
        self.add_target(&named, &resolved, access, Need::Required)?;
        // Tools differ: some drop `..` before they follow links, and some replace a link instead of writing through it.
        let tidied = tidy(&named);
        if resolve(&tidied) != resolved {
            self.add_target(&tidied, &resolve(&tidied), access, Need::Required)?;
        }
        if access == FileAccess::Write
            && named.is_symlink()
            && let (Some(directory), Some(name)) = (named.parent(), named.file_name())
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

    /// Adds one spelling of a file: its effects, its target, and whatever the sandbox has to open for it.
    fn add_target(
        &mut self,
        named: &Path,
        resolved: &Path,
        access: FileAccess,
        need: Need,
    ) -> Result<()> {
        if !self.seen.insert((named.to_owned(), access)) {
            return Ok(());
        }
        let writes = access == FileAccess::Write;
        let plain = self.places.plain_place(resolved);
        let can_be_sensitive = !matches!(plain, Place::Own | Place::Scratch);
        let is_secret = can_be_sensitive
            && (!writes || resolved.exists())
            && self.is_secret(named, resolved)?;
        let place = match access {
            FileAccess::Write if can_be_sensitive && self.is_protected(named, resolved)? => {
                Place::Protected
            }
            FileAccess::Read if is_secret => Place::Secret,
            _ => plain,
        };
        let is_usual = matches!(place, Place::Workspace | Place::Scratch)
            || (place == Place::System && !writes);
        let is_withheld = is_secret || !is_usual;
        // Nothing hides a protected file that does not exist, so the command would not go without it.
        let is_covered = place != Place::Own && (place != Place::Protected || resolved.exists());
        let can_be_forgone = need == Need::Optional && self.forgoes_hidden;
        if can_be_forgone && is_withheld && is_covered && !self.is_exposed(resolved)? {
            return Ok(());
        }
        let path = OsText::from(resolved);
        let is_socket = resolved.metadata().is_ok_and(|file| file.file_type().is_socket());
        if is_socket && is_withheld && place != Place::Own {
            // To read a socket is to connect to it, which can change anything.
            self.granted.granted_read.push(path.clone());
            self.add(Effect::Socket { path: path.clone() });
        } else if writes {
            // The plain tier makes a directory of settings read-only as a whole, so its ordinary files have to be
            // opened one by one.
            let is_beside_settings = resolved.ancestors().any(holds_settings);
            let is_in_read_only_workspace = place == Place::Workspace && self.is_read_only;
            if is_withheld || is_beside_settings || is_in_read_only_workspace {
                self.granted.granted_write.push(path.clone());
            }
            self.add(Effect::Write { path: path.clone(), place });
            // Whoever may change a secret can read it too.
            if is_secret {
                self.add(Effect::Read { path: path.clone(), place: Place::Secret });
            }
        } else {
            if is_withheld {
                self.granted.granted_read.push(path.clone());
            }
            self.add(Effect::Read { path: path.clone(), place });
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
        let on_host = extra_access.host || (session.mode == Mode::FullAccess && !self.is_read_only);
        let confinement = if on_host { Confinement::Host } else { Confinement::Sandbox };
        for path in &extra_access.write {
            self.add_write(path)?;
        }
        for path in &extra_access.read {
            self.add_read(path)?;
        }
        let parts = self.analyse(&program)?;
        if !on_host {
            self.give_secrets(&parts, &extra_access.secrets)?;
        }
        self.add_parts(&program, parts, confinement)?;
        let cwd = self.action.cwd.clone();
        if self.places.root_of(&resolve(&cwd)).is_none() {
            self.add_named_path(&cwd, FileAccess::Read, confinement)?;
        }
        let settings = self.places.settings;
        let writable = self.places.writable().map(OsText::from);
        let (write, read) = if self.is_read_only {
            (Vec::new(), writable.chain(settings.read.clone()).collect())
        } else {
            (writable.collect(), settings.read.clone())
        };
        let mut env = settings.env.clone();
        env.extend(self.variables.iter().map(|name| (*name).to_owned()));
        let profile = Profile {
            read,
            write,
            scratch: self.places.tmp().map(OsText::from),
            env,
            guarded: settings.guarded_in(session),
            ..std::mem::take(&mut self.granted)
        };
        // The agent names its shell, and on the host that must not be a program that a sandbox could have written.
        let can_run = |shell: &PathBuf| !on_host || self.places.is_users_program(shell);
        let shell =
            self.shell.clone().filter(|_| matches!(program, Program::Line(_))).filter(can_run);
        self.action.run = Some(Run {
            program,
            profile: (!on_host).then_some(profile),
            limits: settings.limits,
            shell: shell.map(OsText::from),
        });
        Ok(())
    }
}
