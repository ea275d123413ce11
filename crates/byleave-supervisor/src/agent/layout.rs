//! Plans the view of an agent's own sandbox, at its start and again as its sessions and their secrets change.

use super::needs::Needs;
use crate::tier::Tier;
use crate::trust::SessionAuthority;
use crate::view::{self, AgentFiles, Caches, Plan};
use byleave_core::action::Profile;
use byleave_core::scan::WorkspaceScan;
use byleave_core::session::Session;
use byleave_core::settings::{PathLists, Settings};
use byleave_core::text::OsText;
use byleave_core::{Context, Result};
use byleave_host::caller;
use byleave_host::home::{Home, own_program, scratch_root};
use byleave_host::os::confinement::{AGENT_SOCKET, STAND_INS};
use byleave_host::programs::HostPrograms;
use byleave_protocol::call::GrantDetails;
use byleave_sandbox::{Mount, View};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The directory in a launch's that its sandbox lacks.
pub const PRIVATE: &str = "private";

/// In that directory. Trials of the agent have sandboxes of their own.
pub fn socket_name() -> String {
    format!("{}.sock", std::process::id())
}

/// A scan of the workspace that was made while the agent was tried, and so costs its start nothing.
#[derive(Clone)]
pub struct EarlyScan {
    root: OsText,
    lists: PathLists,
    scan: WorkspaceScan,
}

impl EarlyScan {
    /// `None` if it fails, which the next one will report.
    pub fn of(session: &Session, settings: &Settings) -> Option<Self> {
        let (root, lists) = (
            Some(session.workspace.clone()).filter(|it| it.is_absolute())?,
            settings.guarded_in(session),
        );
        Some(Self {
            scan: byleave_workspace::scan::once(&root, &session.home, &lists).ok()?,
            root,
            lists,
        })
    }
}

pub struct Layout {
    pub own: Home,
    pub files: AgentFiles,
    pub authority: SessionAuthority,
    /// It is shaped as a command's grant, since a view is planned from one.
    pub grant: GrantDetails,
    pub profile: Profile,
}

/// What byleave itself puts in the sandbox. Of its own directories there is only the launch's.
pub fn own_mounts(
    own: &Home,
    launch_directory: &Path,
    needs: &Needs,
    stand_ins: &[String],
) -> Result<View> {
    let mut view =
        View::from_iter(own.directories().map(|directory| (directory.to_owned(), Mount::Empty)));
    let program = own_program()?;
    for shown in [launch_directory, &program] {
        view.insert(shown.to_owned(), Mount::Bind { source: shown.to_owned(), writable: false });
    }
    view.insert(launch_directory.join(PRIVATE), Mount::Empty);
    let socket = launch_directory.join(PRIVATE).join(socket_name());
    view.insert(AGENT_SOCKET.into(), Mount::Bind { source: socket, writable: false });
    for name in stand_ins {
        view.insert(Path::new(STAND_INS).join(name), Mount::Link(program.clone()));
    }
    let links_for_shells = own.directory_link("");
    let runtime = caller::variable("XDG_RUNTIME_DIR")
        .map(PathBuf::from)
        .filter(|it| it.starts_with("/run/user"));
    for directory in needs
        .temporary
        .iter()
        .cloned()
        .chain([links_for_shells.components().collect()])
        .chain(runtime)
    {
        view.insert(byleave_host::path::resolve(&directory), Mount::Temporary);
    }
    Ok(view)
}

impl Layout {
    /// Puts the courier at byleave's path. Where that cannot be, the whole program does the same work more slowly.
    pub fn add_courier(&mut self, launch_directory: &Path) -> Result<()> {
        let (program, file) = (own_program()?, launch_directory.join(PRIVATE).join("courier"));
        // The agent has to see the files that it works on as they are.
        if self.programs().is_writable(&program) {
            return Ok(());
        }
        let created = std::fs::File::options().write(true).create_new(true).mode(0o700).open(&file);
        created
            .and_then(|mut created| created.write_all(byleave_sandbox::courier::PROGRAM))
            .doing(format_args!("write {}", file.display()))?;
        // Its file system may run no programs.
        if rustix::fs::access(&file, rustix::fs::Access::EXEC_OK).is_ok() {
            self.files.mounts.insert(program, Mount::Bind { source: file, writable: false });
        }
        Ok(())
    }

    /// Adds the directories that a session works in, and takes over what its policy hides. Says whether any is new.
    pub fn follow(&mut self, session: &Session, settings: &Settings) -> bool {
        let before = self.profile.clone();
        let workspace = Some(&session.workspace).filter(|it| it.is_absolute());
        for root in workspace.into_iter().chain(&session.options.add_dirs).chain(&settings.write) {
            if !self.profile.write.iter().any(|known| root.starts_with(known)) {
                self.profile.write.push(root.clone());
            }
        }
        self.profile.read = settings.read.clone();
        self.profile.guarded = settings.guarded_in(session);
        self.profile != before
    }

    pub fn programs(&self) -> HostPrograms {
        let roots = self.profile.write.iter().map(|root: &OsText| root.to_path_buf());
        HostPrograms::new(
            roots.chain([scratch_root()]).collect(),
            self.own.cache.join("agents/outside"),
        )
    }

    pub fn scan_without_broker(&self, root: &Path) -> Result<WorkspaceScan> {
        byleave_workspace::scan::once(root, &self.grant.session.home, &self.profile.guarded)
    }

    pub fn plan_without_broker(&self, early: Option<&EarlyScan>) -> Result<Plan> {
        self.plan(&|root| match early
            .filter(|it| *it.root == *root && it.lists == self.profile.guarded)
        {
            Some(early) => Ok(early.scan.clone()),
            None => self.scan_without_broker(root),
        })
    }

    pub fn plan(&self, scan: &dyn Fn(&Path) -> Result<WorkspaceScan>) -> Result<Plan> {
        view::plan(view::Inputs {
            grant: &self.grant,
            profile: &self.profile,
            own: &self.own,
            tier: Tier::Guarded,
            caches: &Caches::default(),
            programs: &self.programs(),
            authority: &self.authority,
            scan,
            shell_files: Vec::new(),
            agent: Some(&self.files),
        })
    }
}
