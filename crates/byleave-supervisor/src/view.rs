//! Turns a profile into the mounts of one sandbox.

mod base;
mod caches;
mod created;
mod planner;
mod protection;

pub use created::Created;

use crate::tier::Tier;
use byleave_assess::git;
use byleave_core::Result;
use byleave_core::action::{Action, Profile};
use byleave_core::rule::PathPattern;
use byleave_core::scan::WorkspaceScan;
use byleave_core::session::Session;
use byleave_core::text::OsText;
use byleave_guard::Boundary;
use byleave_host::home::{self, Home};
use byleave_host::path::resolve;
use byleave_sandbox::{Mount, View};
use planner::{Access, Planner};
use std::path::{Path, PathBuf};

pub struct Plan {
    pub view: View,
    /// For the write guard, if the command gets one.
    pub boundary: Option<Boundary>,
}

/// Each with the directory that it is of.
type Scans = Vec<(OsText, WorkspaceScan)>;

pub fn plan(
    action: &Action,
    profile: &Profile,
    session: &Session,
    own: &Home,
    tier: Tier,
    scan: &dyn Fn(&Path) -> Result<WorkspaceScan>,
) -> Result<Plan> {
    let mut planner = Planner::new(profile, tier);
    planner.add_system_and_toolchains(session);
    // Submitted code gets what it declared and no more: no lasting cache, and perhaps no workspace.
    let is_submitted = action.language().is_some();
    let has_workspace = !is_submitted || profile.read.len() + profile.write.len() > 0;
    if is_submitted {
        planner.view.insert(session.home.join(".cache"), Mount::Temporary);
    } else {
        planner.add_caches(session, own)?;
    }
    planner.add_home_and_scratch(session)?;

    let mut scans = Scans::new();
    for directory in planner.personal_directories(session) {
        scans.push((directory.clone(), scan(&directory)?));
    }
    let mut roots = with_access(&profile.read, &profile.write);
    // On a server, another owner's repository must not be reached through a `.git` file.
    if has_workspace && !session.remote {
        let is_writable = profile.write.contains(&session.workspace);
        let access = if is_writable { Access::Write } else { Access::Read };
        roots.extend(git::shared_directory(&session.workspace).map(|git| (git.into(), access)));
    }
    for (root, access) in &roots {
        planner.bind(root, *access);
        if root.is_dir() {
            scans.push((root.clone(), scan(root)?));
        }
    }
    add_granted(&mut planner, session, &mut scans)?;

    if tier == Tier::Plain {
        for (_, scan) in &scans {
            planner.protect(scan);
        }
        planner.mount_read_only(&home::own_program()?);
    }
    let ignored = hide_secrets(&mut planner, &scans);
    planner.hide_always(own);
    restore_granted(&mut planner);
    for path in action.targets.iter().map(|target| &target.named).chain([&action.cwd]) {
        planner.link(path);
    }

    let mut view = std::mem::take(&mut planner.view);
    let mut boundary = None;
    if tier == Tier::Guarded {
        let writable = roots.iter().filter(|(_, access)| *access == Access::Write);
        let writable = writable.map(|(root, _)| root.to_path_buf()).collect();
        boundary = Some(leave_to_guard(planner, &mut view, writable, &scans, session, own)?);
    }
    let workspace = scans.iter().find(|(root, _)| *root == session.workspace);
    if let Some((_, scan)) = workspace.filter(|_| !session.remote) {
        let config = format!("{}[safe]\ndirectory = *\n", scan.git_config);
        view.entry(session.home.join(".gitconfig")).or_insert(Mount::File(config));
        let ignore = format!("{}\n{ignored}", scan.git_ignore);
        view.entry(session.home.join(".config/git/ignore")).or_insert(Mount::File(ignore));
    }
    view.entry(resolve(&action.cwd)).or_insert(Mount::Directory);
    Ok(Plan { view, boundary })
}

fn with_access(read: &[OsText], write: &[OsText]) -> Vec<(OsText, Access)> {
    let read = read.iter().map(|path| (path.clone(), Access::Read));
    read.chain(write.iter().map(|path| (path.clone(), Access::Write))).collect()
}

/// The paths that an approval has added for this one command.
fn add_granted(planner: &mut Planner<'_>, session: &Session, scans: &mut Scans) -> Result<()> {
    let profile = planner.profile;
    for (path, access) in with_access(&profile.granted_read, &profile.granted_write) {
        let before = planner.access(&path);
        if before.is_none() && path.is_dir() && !planner.sensitive.is_secret(&path, None) {
            let scan = byleave_workspace::scan::once(&path, &session.home, &profile.guarded)?;
            scans.push((path.clone(), scan));
        }
        if before.is_none() || (access == Access::Write && before == Some(Access::Read)) {
            planner.bind(&path, access);
        }
    }
    Ok(())
}

/// The protection of a directory above may have covered them.
fn restore_granted(planner: &mut Planner<'_>) {
    for path in &planner.profile.granted_write {
        if !planner.is_writable(path) {
            planner.bind(path, Access::Write);
        }
    }
    for path in &planner.profile.granted_read {
        if planner.access(path).is_none() {
            planner.bind(path, Access::Read);
        }
    }
}

/// Makes all of the host's files read-only in the view, and says which of them the guard may change.
fn leave_to_guard(
    planner: Planner<'_>,
    view: &mut View,
    roots: Vec<PathBuf>,
    scans: &Scans,
    session: &Session,
    own: &Home,
) -> Result<Boundary> {
    let profile = planner.profile;
    let granted = Vec::from_iter(profile.granted_write.iter().map(|path| path.to_path_buf()));
    for (path, mount) in view.iter_mut() {
        let is_scratch = profile.scratch.as_ref().is_some_and(|scratch| scratch.path() == path);
        if let Mount::Bind { source, writable } = mount
            && source == path
            && !is_scratch
        {
            *writable = false;
        }
    }
    let listed = |list: fn(&WorkspaceScan) -> &Vec<OsText>| {
        scans.iter().flat_map(move |(_, scan)| list(scan)).map(|path| path.to_path_buf())
    };
    let mut protected =
        Vec::from_iter(listed(|scan| &scan.protected).filter(|it| planner.is_led_to(it)));
    // Hooks run this program on the host.
    protected.push(home::own_program()?);
    Ok(Boundary {
        roots,
        granted,
        readable: profile.granted_read.iter().map(|path| path.to_path_buf()).collect(),
        approved_outside: Vec::new(),
        protected,
        secrets: listed(|scan| &scan.hidden).collect(),
        denied: listed(|scan| &scan.denied).collect(),
        byleaves: own.directories().map(Path::to_owned).into(),
        home: session.home.to_path_buf(),
        sensitive: planner.sensitive,
    })
}

/// Returns lines for git's ignore file, without which `git add -A` would stage the notice that stands in for a secret.
fn hide_secrets(planner: &mut Planner<'_>, scans: &Scans) -> String {
    let mut ignored = String::new();
    for (root, scan) in scans {
        // A rule knows a file only by its path, so no directory above it may be renamed.
        for path in &scan.denied {
            planner.fix_directories_above(path);
        }
        for path in scan.hidden.iter().chain(&scan.denied) {
            if planner.hide(path)
                && let Some(name) = path.strip_prefix(root).ok().and_then(PathPattern::exact)
                && !name.contains('\n')
            {
                ignored += &format!("/{name}\n");
            }
        }
    }
    ignored
}
