//! Turns a profile into the mounts of one sandbox.

mod agent;
mod base;
mod caches;
mod created;
mod git;
mod home;
mod links;
mod mount_points;
mod outer_repository;
mod planner;
mod protection;

pub use agent::AgentFiles;
pub use caches::Caches;
pub use created::Created;
pub use home::{SettingsCopy, pnpm_store};
pub use mount_points::{MountPoints, Points};
pub use planner::shows;

use crate::tier::Tier;
use crate::trust::{SandboxTrust, SessionAuthority};
use byleave_assess::git::{shared_directory, work_tree};
use byleave_assess::{logins, private_home, tool_files};
use byleave_core::Result;
use byleave_core::action::Profile;
use byleave_core::credential::Credential;
use byleave_core::rule::PathPattern;
use byleave_core::scan::WorkspaceScan;
use byleave_core::session::Session;
use byleave_core::text::OsText;
use byleave_guard::Boundary;
use byleave_host::home::{Home, own_program};
use byleave_host::os::confinement::NOTICE;
use byleave_host::path::resolve;
use byleave_host::programs::HostPrograms;
use byleave_protocol::call::GrantDetails;
use byleave_sandbox::{Mount, View};
use planner::{Access, Planner};
use std::path::{Path, PathBuf};

/// What a view is planned from.
pub struct Inputs<'a> {
    pub grant: &'a GrantDetails,
    pub profile: &'a Profile,
    pub own: &'a Home,
    pub tier: Tier,
    pub caches: &'a Caches,
    pub programs: &'a HostPrograms,
    pub authority: &'a SessionAuthority,
    pub scan: &'a dyn Fn(&Path) -> Result<WorkspaceScan>,
    /// More files to show, for the agent's shell.
    pub shell_files: Vec<PathBuf>,
    /// Set for an agent's own sandbox.
    pub agent: Option<&'a AgentFiles>,
}

pub struct Plan {
    pub view: View,
    pub boundary: Boundary,
    /// Those that the view needs in the private home.
    pub mount_points: Points,
    pub settings: Vec<SettingsCopy>,
    pub trust: SandboxTrust,
    /// The repository of which the workspace is only a part.
    pub outer_repository: Option<PathBuf>,
}

/// Each with the directory that it is of.
type Scans = Vec<(OsText, WorkspaceScan)>;

pub fn plan(inputs: Inputs<'_>) -> Result<Plan> {
    let Inputs { grant, profile, own, tier, programs, scan, .. } = inputs;
    let GrantDetails { action, session, credentials, .. } = grant;
    let mut planner = Planner::new(&inputs);
    planner.add_system_and_toolchains(session);
    planner.add_scratch()?;
    // Submitted code gets what it declared and no more: no lasting home, and perhaps no workspace.
    let is_submitted = action.language().is_some();
    let mut private_home = None;
    if is_submitted {
        planner.view.entry(session.home.to_path_buf()).or_insert(Mount::Empty);
        planner.view.insert(session.home.join(".cache"), Mount::Temporary);
    } else if let Some(agent) = inputs.agent {
        planner.add_agents_files(agent);
        private_home = Some(agent.home.clone());
    } else {
        private_home = planner.add_private_home(session, inputs.caches)?;
    }

    let mut scans = Scans::new();
    for directory in planner.personal_directories(session) {
        scans.push((directory.clone(), scan(&directory)?));
    }
    let mut roots = with_access(&profile.read, &profile.write);
    let mut outer_repository = None;
    // On a server, another owner's repository must not be reached through a `.git` file.
    if !roots.is_empty() && !session.remote {
        let is_writable = profile.write.contains(&session.workspace);
        let access = if is_writable { Access::Write } else { Access::Read };
        roots.extend(shared_directory(&session.workspace).map(|git| (git.into(), access)));
        outer_repository = work_tree(&session.workspace, &session.home)
            .filter(|tree| !planner.is_in_root(tree))
            .map(Path::to_owned);
    }
    let outer_directories =
        outer_repository.as_deref().map(outer_repository::git_directories).unwrap_or_default();
    roots.extend(outer_directories.iter().map(|git| (git.clone().into(), Access::Read)));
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
        planner.mount_read_only(&own_program()?);
    }
    let ignored = hide_secrets(&mut planner, &scans, credentials);
    let redacted = planner.hide_git_logins(&scans);
    planner.hide_always();
    restore_granted(&mut planner);
    for path in action.targets.iter().map(|target| &target.named).chain([&action.cwd]) {
        planner.link(path);
    }
    planner.link_given_secrets();
    for file in inputs.shell_files {
        planner.view.entry(file.clone()).or_insert(Mount::Bind { source: file, writable: false });
    }

    let settings = planner.add_settings(credentials);
    let texts = settings.iter().map(|file| file.text.as_str());
    let trust = SandboxTrust::find(
        &session.home,
        texts,
        programs,
        (!credentials.is_empty()).then_some(inputs.authority),
    )?;
    planner.add_certificates(&trust);
    if Tier::here() == Tier::Guarded {
        planner.add_name_server();
    }
    if !is_submitted {
        planner.add_git_helpers()?;
    }
    let workspace = scans.iter().find(|(root, _)| *root == session.workspace);
    if let Some((_, scan)) = workspace.filter(|_| !session.remote) {
        planner.add_git_settings(session, scan, &ignored, !is_submitted);
    }
    if let Some(tree) = &outer_repository {
        let kept = private_home::project_directory(session, own).join("index");
        // An index that cannot be narrowed, as during a merge, is still right about the workspace.
        let _ = planner.narrow_index(tree, &session.workspace, &session.home, &kept);
    }
    planner.view.entry(resolve(&action.cwd)).or_insert(Mount::Directory);
    planner.settle_links();
    if let Some(agent) = inputs.agent {
        planner.add_agents_tools(agent);
    }
    if private_home.is_some() {
        planner.keep_users_directories_apart();
    }

    if let Some(agent) = inputs.agent {
        planner.make_links_in_agents_home(agent)?;
    }
    let mut view = std::mem::take(&mut planner.view);
    let mut mount_points = Points::new();
    if let Some(private) = private_home.as_ref().filter(|_| inputs.agent.is_none()) {
        mount_points = mount_points::needed(&view, &session.home, private);
        home::fix_directories_above_secrets(&mut view, &session.home, private);
    }
    drop_what_is_in_vain(&mut view);
    if tier == Tier::Guarded {
        leave_changes_to_guard(&mut view, profile);
    }
    for (place, source) in inputs.agent.iter().flat_map(|agent| &agent.writable) {
        view.insert(resolve(place), Mount::Bind { source: source.clone(), writable: true });
    }
    let writable = roots.iter().filter(|(_, access)| *access == Access::Write);
    let mut boundary = boundary(
        planner,
        writable.map(|(root, _)| root.to_path_buf()).collect(),
        &scans,
        session,
        own,
    )?;
    (boundary.redacted, boundary.private_home) = (redacted, private_home);
    boundary.for_reading.extend(outer_directories);
    Ok(Plan { view, boundary, mount_points, settings, trust, outer_repository })
}

/// It would only keep a session's commands from sharing a prepared root.
fn drop_what_is_in_vain(view: &mut View) {
    let in_vain =
        view.iter().filter(|(path, mount)| byleave_sandbox::is_in_vain(view, path, mount));
    for path in Vec::from_iter(in_vain.map(|(path, _)| path.clone())) {
        view.remove(&path);
    }
}

fn with_access(read: &[OsText], write: &[OsText]) -> Vec<(OsText, Access)> {
    let read = read.iter().map(|path| (path.clone(), Access::Read));
    read.chain(write.iter().map(|path| (path.clone(), Access::Write))).collect()
}

/// The paths that an approval has added for this one command.
fn add_granted(planner: &mut Planner<'_>, session: &Session, scans: &mut Scans) -> Result<()> {
    let profile = planner.profile;
    let readable = [&profile.granted_read[..], &profile.given_secrets].concat();
    for (path, access) in with_access(&readable, &profile.granted_write) {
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
    for path in planner.profile.granted_read.iter().chain(&planner.profile.given_secrets) {
        if planner.access(path).is_none() {
            planner.bind(path, Access::Read);
        }
    }
}

/// Makes all of the host's files read-only in the view.
fn leave_changes_to_guard(view: &mut View, profile: &Profile) {
    for (path, mount) in view.iter_mut() {
        let is_scratch = profile.scratch.as_ref().is_some_and(|scratch| scratch.path() == path);
        if let Mount::Bind { source, writable } = mount
            && source == path
            && !is_scratch
        {
            *writable = false;
        }
    }
}

/// Says which of the host's files the guard may change.
fn boundary(
    planner: Planner<'_>,
    roots: Vec<PathBuf>,
    scans: &Scans,
    session: &Session,
    own: &Home,
) -> Result<Boundary> {
    let profile = planner.profile;
    let granted = Vec::from_iter(profile.granted_write.iter().map(|path| path.to_path_buf()));
    let listed = |list: fn(&WorkspaceScan) -> &Vec<OsText>| {
        scans.iter().flat_map(move |(_, scan)| list(scan)).map(|path| path.to_path_buf())
    };
    let mut protected =
        Vec::from_iter(listed(|scan| &scan.protected).filter(|it| planner.is_led_to(it)));
    // Hooks run this program on the host.
    protected.push(own_program()?);
    Ok(Boundary {
        roots,
        granted,
        readable: profile.granted_read.iter().map(|path| path.to_path_buf()).collect(),
        approved_outside: Vec::new(),
        protected,
        secrets: listed(|scan| &scan.hidden).collect(),
        denied: listed(|scan| &scan.denied).collect(),
        redacted: Vec::new(),
        for_reading: planner.copies,
        private_home: None,
        byleaves: own.directories().map(Path::to_owned).into(),
        home: session.home.to_path_buf(),
        sensitive: planner.sensitive,
        agent: Default::default(),
    })
}

/// Returns lines for git's ignore file, without which `git add -A` would stage the notice that stands in for a secret.
fn hide_secrets(planner: &mut Planner<'_>, scans: &Scans, credentials: &[Credential]) -> String {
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
        // A package manager's settings are a secret only for their logins.
        for path in scan
            .hidden
            .iter()
            .filter(|path| path.ends_with(".npmrc") || path.ends_with(".yarnrc.yml"))
        {
            let is_only_by_name =
                !planner.sensitive.lists_secret(path) && !planner.sensitive.is_denied(path, false);
            if is_only_by_name
                && planner.view.get(path.path()) == Some(&Mount::Hide)
                && let Some(text) = tool_files::read_without_links(path)
            {
                planner.view.insert(
                    path.to_path_buf(),
                    Mount::Redacted(format!("{NOTICE}{}", logins::redact(&text, credentials))),
                );
            }
        }
    }
    ignored
}
