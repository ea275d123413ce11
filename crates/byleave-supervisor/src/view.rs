//! Turns a profile into the mounts of one sandbox.

mod caches;

use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_assess::{git, toolchain};
use byleave_core::action::{Action, Profile};
use byleave_core::scan::WorkspaceScan;
use byleave_core::session::Session;
use byleave_core::settings::PROTECTED;
use byleave_core::text::OsText;
use byleave_core::{Context, Result};
use byleave_host::home::{self, Home};
use byleave_host::path::{resolve, resolve_noting};
use byleave_host::placeholder::Placeholder;
use byleave_sandbox::{Mount, View};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Readable by root alone, so only root's sandboxes have to hide them.
const SYSTEM_SECRETS: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssl/private",
    "/etc/ssh",
];
/// What in a git directory makes git run a program, or leads it to another directory that could.
const GIT_PROTECTED: &[&str] = &["config", "config.worktree", "hooks", "commondir", "gitdir"];

/// A view, and the files on the host that have to last as long as its sandbox.
#[derive(Default)]
pub struct Plan {
    pub view: View,
    pub placeholders: Vec<Placeholder>,
}

struct Planner<'a> {
    plan: Plan,
    profile: &'a Profile,
    guard: SensitivePaths,
}

/// The files and directories that were made for a command to write to. They are removed unless it gets to run.
#[derive(Default)]
pub struct Created(Vec<PathBuf>);

impl Created {
    /// Only what exists can be mounted, so this creates the granted paths that do not. For an approved command only.
    pub fn for_grants(action: &Action, profile: &Profile) -> Result<Self> {
        let mut created = Self::default();
        let guard = SensitivePaths::new(&profile.guarded);
        for path in &profile.granted_write {
            Placeholder::clear(path);
            // There the command can create it, and git would not overwrite an empty stand-in.
            let is_open = |parent: &Path| {
                parent.is_dir()
                    && profile.write.iter().any(|root| {
                        parent.starts_with(root) && !guard.is_protected(parent, Some(root))
                    })
            };
            if path.parent().is_some_and(is_open) {
                continue;
            }
            let is_directory = action.targets.iter().any(|target| {
                target.resolved == *path
                    && target.named.as_os_str().as_encoded_bytes().ends_with(b"/")
            });
            let missing: Vec<&Path> =
                path.ancestors().take_while(|above| above.symlink_metadata().is_err()).collect();
            for new in missing.into_iter().rev() {
                let made = if is_directory || new != path.path() {
                    std::fs::create_dir(new)
                } else {
                    std::fs::File::create_new(new).map(drop)
                };
                made.doing(format_args!("create {}", new.display()))?;
                created.0.push(new.to_owned());
            }
        }
        Ok(created)
    }

    pub fn keep(&mut self) {
        self.0.clear();
    }
}

impl Drop for Created {
    fn drop(&mut self) {
        for path in self.0.iter().rev() {
            let _ = std::fs::remove_dir(path).or_else(|_| std::fs::remove_file(path));
        }
    }
}

pub fn plan(
    action: &Action,
    profile: &Profile,
    session: &Session,
    own: &Home,
    scan: &dyn Fn(&Path) -> Result<WorkspaceScan>,
) -> Result<Plan> {
    let mut planner =
        Planner { plan: Plan::default(), profile, guard: SensitivePaths::new(&profile.guarded) };
    // Submitted code gets what it declared and no more: no lasting cache, and perhaps no workspace.
    let is_submitted = action.language().is_some();
    let has_workspace = !is_submitted || profile.read.len() + profile.write.len() > 0;
    planner.base(session, (!is_submitted).then_some(own))?;

    // On a server, another owner's repository must not be reached through a `.git` file.
    let shared_git = git::shared_directory(&session.workspace)
        .filter(|_| has_workspace && !session.remote)
        .map(OsText::from);
    let git_is_writable = profile.write.contains(&session.workspace);
    let roots = profile
        .read
        .iter()
        .map(|root| (root, false))
        .chain(profile.write.iter().map(|root| (root, true)))
        .chain(shared_git.iter().map(|root| (root, git_is_writable)));
    let mut scans = Vec::new();
    // A directory of the user's own scripts is often a project too.
    let is_personal = |directory: &PathBuf| {
        directory.starts_with(&session.home)
            && (directory.parent() == Some(&session.home)
                || !["bin", "shims"].iter().any(|name| directory.ends_with(name)))
    };
    let personal: Vec<OsText> = toolchain::on_path()
        .map(|directory| resolve(&directory))
        .filter(|directory| {
            is_personal(directory) && directory.is_dir() && planner.access(directory) == Some(false)
        })
        .map(OsText::from)
        .collect();
    for directory in &personal {
        scans.push((directory, scan(directory)?));
    }
    for (root, writable) in roots.filter(|(root, _)| root.exists()) {
        planner.bind(root, writable);
        if root.is_dir() {
            scans.push((root, scan(root)?));
        }
    }
    for (path, writable) in profile
        .granted_read
        .iter()
        .map(|path| (path, false))
        .chain(profile.granted_write.iter().map(|path| (path, true)))
    {
        let is_new = planner.access(path).is_none();
        if is_new && path.is_dir() && !planner.guard.is_secret(path, None) {
            scans.push((
                path,
                byleave_workspace::scan::once(path, &session.home, &profile.guarded)?,
            ));
        }
        if is_new || (writable && planner.access(path) == Some(false)) {
            planner.bind(path, writable);
        }
    }
    for (_, scan) in &scans {
        planner.protect(scan)?;
    }
    if has_workspace {
        planner.block_creation(&session.workspace)?;
    }
    if has_workspace && session.started_in != session.workspace {
        planner.block_creation(&session.started_in)?;
    }
    let program = home::own_program()?;
    planner.mount_read_only(&program);
    // Or `git clean` and `git stash -u` would try to remove them.
    let standing_in = planner
        .plan
        .placeholders
        .iter()
        .filter_map(|placeholder| placeholder.path.strip_prefix(&session.workspace).ok());
    let mut ignored: String = standing_in
        .filter(|path| Placeholder::stands_at(&session.workspace.join(path)))
        .map(|path| format!("/{}/\n", path.display()))
        .collect();
    for (root, scan) in &scans {
        // A rule knows a file only by its path, so no directory above it may be renamed.
        for above in scan.denied.iter().flat_map(|path| path.ancestors().skip(1)) {
            planner.fix_in_place(above);
        }
        for path in scan.hidden.iter().chain(&scan.denied).filter(|path| planner.hide(path)) {
            // Otherwise `git add -A` would stage the notice that stands in for the secret.
            let relative =
                path.strip_prefix(root).ok().and_then(byleave_core::rule::PathPattern::exact);
            ignored.extend(
                relative.filter(|name| !name.contains('\n')).map(|name| format!("/{name}\n")),
            );
        }
    }
    planner.hide_always(own);
    for path in &profile.granted_write {
        // The protection of a directory above may have covered it since.
        if planner.access(path) != Some(true) {
            planner.bind(path, true);
        }
    }
    for path in profile.granted_read.iter().filter(|path| path.exists()) {
        if planner.access(path).is_none() {
            planner.bind(path, false);
        }
    }
    action
        .targets
        .iter()
        .map(|target| &target.named)
        .chain([&action.cwd])
        .for_each(|path| planner.link(path));

    let mut view = planner.plan.view;
    if let Some((_, workspace)) =
        scans.iter().find(|(root, _)| **root == session.workspace && !session.remote)
    {
        view.entry(session.home.join(".gitconfig")).or_insert_with(|| {
            Mount::File(format!("{}[safe]\ndirectory = *\n", workspace.git_config))
        });
        view.entry(session.home.join(".config/git/ignore"))
            .or_insert_with(|| Mount::File(format!("{}\n{ignored}", workspace.git_ignore)));
    }
    view.entry(resolve(&action.cwd)).or_insert(Mount::Directory);
    Ok(Plan { view, placeholders: planner.plan.placeholders })
}

impl Planner<'_> {
    fn base(&mut self, session: &Session, caches_in: Option<&Home>) -> Result<()> {
        let profile = self.profile;
        let in_root = |path: &Path| {
            profile.write.iter().chain(&profile.read).any(|root| path.starts_with(root))
        };
        let toolchains = toolchain::directories(&session.home, in_root);
        for path in
            toolchain::SYSTEM.iter().map(Path::new).chain(toolchains.iter().map(PathBuf::as_path))
        {
            self.link(path);
            let real = resolve(path);
            if self.access(&real).is_none() {
                self.bind(&real, false);
            }
        }
        if caches_in.is_none() {
            self.plan.view.insert(session.home.join(".cache"), Mount::Temporary);
        }
        for (place, source) in caches_in
            .map(|own| caches::for_session(session, own))
            .transpose()?
            .into_iter()
            .flatten()
            .filter(|(place, _)| !in_root(place) && !session.home.starts_with(place))
        {
            for kept in ["registry", "git"] {
                self.plan.view.remove(&place.join(kept));
            }
            // What the user has installed with cargo still shows through, although it may lie in a system directory.
            ["bin", "config.toml"]
                .iter()
                .map(|name| place.join(name))
                .filter(|inner| self.access(inner).is_some())
                .collect::<Vec<_>>()
                .iter()
                .for_each(|inner| self.bind(inner, false));
            self.plan.view.insert(place, Mount::Bind { source, writable: true });
        }
        let view = &mut self.plan.view;
        view.insert("/var/tmp".into(), Mount::Temporary);
        view.insert("/tmp".into(), Mount::Temporary);
        let is_granted = self
            .profile
            .granted_read
            .iter()
            .chain(&self.profile.granted_write)
            .any(|granted| session.home.starts_with(granted));
        if !is_granted && session.home.parent().is_some() {
            view.entry(session.home.to_path_buf()).or_insert(Mount::Empty);
        }
        if let Some(scratch) = &self.profile.scratch {
            home::make_private(&home::scratch_root())?;
            home::make_private(scratch)?;
            for place in [Path::new("/tmp"), scratch] {
                view.insert(
                    place.to_owned(),
                    Mount::Bind { source: scratch.to_path_buf(), writable: true },
                );
            }
        }
        Ok(())
    }

    /// Whether the host's file at this path is writable in the view. `None` if it cannot be seen.
    fn access(&self, path: &Path) -> Option<bool> {
        match path.ancestors().find_map(|above| {
            Some((
                above,
                self.plan.view.get(above).filter(|mount| !matches!(mount, Mount::Link(_)))?,
            ))
        })? {
            (above, Mount::Bind { source, writable }) if source == above => Some(*writable),
            _ => None,
        }
    }

    fn bind(&mut self, path: &Path, writable: bool) {
        if path.exists() && !path.is_symlink() {
            self.plan
                .view
                .insert(path.to_owned(), Mount::Bind { source: path.to_owned(), writable });
        }
    }

    /// Recreates the symbolic links on a path, so that it can be spelled as on the host.
    fn link(&mut self, path: &Path) {
        resolve_noting(path, &mut |link, target| {
            _ = self
                .plan
                .view
                .entry(link.to_owned())
                .or_insert_with(|| Mount::Link(target.to_owned()))
        });
    }

    /// A granted directory opens the protected files in it only if it was itself asked for as protected.
    fn is_opened(&self, path: &Path) -> bool {
        let is_root = |granted: &OsText| {
            self.profile.read.contains(granted) || self.profile.write.contains(granted)
        };
        self.profile.granted_write.iter().any(|granted| {
            granted.path() == path
                || (path.starts_with(granted)
                    && !is_root(granted)
                    && self.guard.is_protected(granted, None))
        })
    }

    fn mount_read_only(&mut self, path: &Path) {
        if self.access(path) == Some(true)
            && !self.is_opened(path)
            && path.symlink_metadata().is_ok()
        {
            self.plan
                .view
                .insert(path.to_owned(), Mount::Bind { source: path.to_owned(), writable: false });
        }
    }

    /// A mount point cannot be renamed, so nothing else can take its place.
    fn fix_in_place(&mut self, path: &Path) {
        if self.access(path) == Some(true) && !self.is_opened(path) {
            self.bind(path, true);
        }
    }

    fn protect(&mut self, scan: &WorkspaceScan) -> Result<()> {
        for directory in &scan.git_directories {
            if self.access(directory) != Some(true) || self.is_opened(directory) {
                continue;
            }
            // Without these two, a command could create them. A directory that we cannot write to, it cannot either.
            if directory.join("config").exists() {
                let _ = std::fs::create_dir(directory.join("hooks"));
            }
            self.plan.placeholders.extend(Placeholder::hold(&directory.join("commondir"))?);
            directory
                .ancestors()
                .take_while(|above| above.iter().any(|name| name == ".git"))
                .for_each(|above| self.fix_in_place(above));
            GIT_PROTECTED.iter().for_each(|name| {
                self.mount_read_only(&directory.join(name));
                self.mount_read_only(&resolve(&directory.join(name)));
            });
        }
        for path in &scan.protected {
            let worktrees = path.join("worktrees");
            let keeps_worktrees = path.ends_with(".claude") && self.access(path) == Some(true);

            if !self.guard.names_protected(path)
                && !path.ends_with(".git")
                && self.access(path) == Some(true)
                && !self.is_opened(path)
            {
                // A link or git's configuration leads here, so nothing else may take this place.
                let missing = path
                    .ancestors()
                    .take_while(|above| !above.exists())
                    .last()
                    .filter(|_| scan.hooks.contains(path));
                self.plan
                    .placeholders
                    .extend(missing.map(Placeholder::hold).transpose()?.flatten());
                path.ancestors().skip(1).for_each(|above| self.fix_in_place(above));
                missing.iter().for_each(|missing| self.mount_read_only(missing));
            }
            self.mount_read_only(path);
            if keeps_worktrees && !path.is_symlink() {
                self.bind(&worktrees, true);
            }
        }
        Ok(())
    }

    /// Keeps the protected files that do not exist in this directory from being created.
    fn block_creation(&mut self, directory: &Path) -> Result<()> {
        let listed = PROTECTED
            .iter()
            .filter_map(|pattern| pattern.split('/').next())
            .chain(self.profile.guarded.protected.paths.iter().map(String::as_str));
        // A visible placeholder would turn up in `*`, and any would keep a project from being cloned into an empty
        // directory. What appears in their place is set aside afterwards.
        let is_empty = directory.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        let paths: BTreeSet<PathBuf> = listed
            .filter(|name| {
                name.starts_with('.') && !name.contains(['*', '?', '[', '/']) && !is_empty
            })
            .map(|name| directory.join(name))
            .collect();
        for path in paths {
            if self.access(&path) == Some(true)
                && self.guard.names_protected(&path)
                && !self.is_opened(&path)
            {
                self.plan.placeholders.extend(Placeholder::hold(&path)?);
                self.mount_read_only(&path);
            }
        }
        Ok(())
    }

    fn hide(&mut self, path: &Path) -> bool {
        let opens = |granted: &OsText| {
            granted.path() == path
                || (path.starts_with(granted) && self.guard.names_secret(granted))
        };
        let is_granted =
            self.profile.granted_read.iter().chain(&self.profile.granted_write).any(opens);
        let hides = !is_granted && self.access(path).is_some();
        if hides {
            self.cover(path);
        } else if is_granted
            && !self.profile.granted_write.iter().any(|granted| path.starts_with(granted))
        {
            self.mount_read_only(path);
        }
        hides
    }

    /// Hides a path, in place of every mount at or below it.
    fn cover(&mut self, path: &Path) {
        let from_here = self.plan.view.range(path.to_owned()..).map(|(inner, _)| inner);
        let covered: Vec<PathBuf> =
            from_here.take_while(|inner| inner.starts_with(path)).cloned().collect();
        for inner in covered {
            self.plan.view.remove(&inner);
        }
        self.plan.view.insert(path.to_owned(), Mount::Hide);
    }

    fn hide_always(&mut self, own: &Home) {
        for path in SYSTEM_SECRETS.iter().filter(|_| rustix::process::geteuid().is_root()) {
            self.hide(Path::new(path));
        }
        for directory in own.directories() {
            if self.access(directory).is_some() {
                // What does not exist cannot be covered, and a command could create it.
                let _ = home::make_private(directory);
                directory.ancestors().skip(1).for_each(|above| self.fix_in_place(above));
                self.cover(directory);
            }
        }
    }
}
