//! The part of a job's preparation that only a sandboxed one has.

use super::advice::Withheld;
use super::broker::Broker;
use super::new_protected_files;
use crate::gate::scan_call;
use crate::sandboxes::Member;
use crate::supervisor::{Lifetime, Supervisor};
use crate::tier::Tier;
use crate::trial::explain;
use crate::view::{self, Caches, Created, MountPoints, Plan};
use crate::{environment, lock};
use byleave_assess::private_home;
use byleave_core::action::Profile;
use byleave_core::scan::WorkspaceScan;
use byleave_core::text::OsText;
use byleave_core::{Failure, Result};
use byleave_git::{Remotes, Setting};
use byleave_guard::{Boundary, MadeDirectories};
use byleave_host::home::{Home, scratch_root};
use byleave_host::programs::HostPrograms;
use byleave_protocol::call::GrantDetails;
use byleave_proxy::{Credentials, ProxyUse};
use byleave_sandbox::{Program, Sandbox, Spec, Streams, Traps};
use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

/// What the supervisor does for a job outside its sandbox.
pub struct Outside {
    pub programs: HostPrograms,
    pub credentials: Option<Credentials>,
    pub remotes: Option<Remotes>,
}

impl Outside {
    pub fn new(
        grant: &GrantDetails,
        plan: &Plan,
        programs: &HostPrograms,
        made: &MadeDirectories,
    ) -> Self {
        let GrantDetails { action, session, credentials, .. } = grant;
        let trust = &plan.trust;
        let credentials = trust
            .authority
            .clone()
            .map(|authority| Credentials::new(credentials.clone(), authority, trust.users.clone()));
        // A command can move a repository that the session has made, and in the plain tier it can make any.
        let repository =
            plan.outer_repository.as_deref().unwrap_or(&session.workspace).join(".git");
        let is_users =
            Tier::here() == Tier::Guarded && repository.exists() && !made.has(&repository);
        let setting = Setting {
            programs: programs.clone(),
            repository: is_users.then_some(repository),
            redacted: plan.boundary.redacted.clone(),
            trust: trust.users.clone(),
        };
        Self {
            programs: programs.clone(),
            credentials,
            remotes: action.language().is_none().then(|| Remotes::new(setting)),
        }
    }
}

pub struct Confined {
    pub created: Created,
    /// These two are taken when the job starts.
    pub boundary: Option<Boundary>,
    pub outside: Option<Outside>,
    /// The protected files that there are, if it could create more unasked.
    pub protected: Option<HashSet<OsText>>,
    pub mount_points: Option<Arc<MountPoints>>,
    pub withheld: Withheld,
    /// For the asker, before the command starts.
    pub notes: Vec<String>,
}

pub struct Confining<'a> {
    supervisor: &'a Supervisor,
    own: &'a Home,
    grant: &'a GrantDetails,
    profile: &'a Profile,
    programs: HostPrograms,
    caches: &'a Caches,
    /// A command that may change nothing has the plain tier's mounts.
    pub tier: Tier,
    own_sandbox: Option<Sandbox>,
}

impl<'a> Confining<'a> {
    pub fn begin(
        supervisor: &'a Supervisor,
        own: &'a Home,
        grant: &'a GrantDetails,
        profile: &'a Profile,
    ) -> Result<Self> {
        static NO_CACHES: LazyLock<Caches> = LazyLock::new(Caches::default);
        let session = &grant.session;
        let roots = [&session.workspace]
            .into_iter()
            .chain(&session.options.add_dirs)
            .chain(&profile.write)
            .chain(&profile.granted_write);
        let writable = roots.map(|root| root.to_path_buf()).chain([scratch_root()]).collect();
        let programs = HostPrograms::new(
            writable,
            private_home::project_directory(session, own).join("outside"),
        );
        let caches = if grant.action.language().is_some() {
            &NO_CACHES
        } else {
            let taken = supervisor
                .caches
                .get_or_init(|| Caches::take(session, own, |path| programs.is_writable(path)));
            taken.as_ref().map_err(Failure::clone)?
        };
        // Its namespaces are made on another core meanwhile.
        let is_alone = supervisor.lifetime == Lifetime::OneJob;
        let own_sandbox = is_alone.then(|| supervisor.sandboxes.begin_alone(caches)).transpose()?;
        let tier = if profile.can_write() { Tier::here() } else { Tier::Plain };
        Ok(Self { supervisor, own, grant, profile, programs, caches, tier, own_sandbox })
    }

    pub fn finish(
        mut self,
        mut spec: Spec,
        streams: Streams,
        shell_files: Vec<PathBuf>,
        broker: &impl Broker,
    ) -> Result<(Program, Arc<Member>, Confined)> {
        let Self { supervisor, own, grant, profile, tier, caches, .. } = self;
        let GrantDetails { action, session, credentials, .. } = grant;
        let is_unguarded = profile.can_write() && tier == Tier::Plain;
        let protected = RefCell::new(HashSet::new());
        let scan = |root: &Path| -> Result<WorkspaceScan> {
            let scan = broker.call(&scan_call(&session.id, root))?;
            if is_unguarded {
                protected.borrow_mut().extend(new_protected_files::taking_effect(&scan));
            }
            Ok(scan)
        };
        let created = Created::for_grants(action, profile, tier)?;
        let (programs, authority) = (&self.programs, &supervisor.authority);
        let plan = view::plan(view::Inputs {
            grant,
            profile,
            own,
            tier,
            caches,
            programs,
            authority,
            scan: &scan,
            shell_files,
            agent: None,
        })?;
        let (mount_points, outside) = (
            self.reserve_mount_points(&plan)?,
            Outside::new(grant, &plan, programs, &supervisor.made),
        );

        spec.env = environment::for_sandbox(profile, &session.home, credentials, &plan);
        spec.traps = match (Tier::here(), tier) {
            (Tier::Plain, _) => None,
            (Tier::Guarded, Tier::Plain) => Some(Traps::AllButChanges),
            (Tier::Guarded, Tier::Guarded) => Some(Traps::All),
        };
        spec.proxy_use =
            if spec.traps.is_some() { ProxyUse::of_caller() } else { ProxyUse::Always };
        let withheld = Withheld::new(&spec.env, plan.settings, credentials, plan.outer_repository);
        let (program, member) = match self.own_sandbox.take() {
            Some(sandbox) => {
                (sandbox.prepare_alone(plan.view, spec, streams).map_err(explain)?, Arc::default())
            }
            None => supervisor
                .sandboxes
                .prepare_in_session(profile, caches, plan.view, spec, streams)?,
        };
        let notes = Vec::from_iter(note_on_caches(&program));
        let (boundary, protected) =
            (Some(plan.boundary), is_unguarded.then(|| protected.into_inner()));
        Ok((
            program,
            member,
            Confined {
                created,
                boundary,
                outside: Some(outside),
                protected,
                mount_points,
                withheld,
                notes,
            },
        ))
    }

    fn reserve_mount_points(&self, plan: &Plan) -> Result<Option<Arc<MountPoints>>> {
        let Some(private_home) = &plan.boundary.private_home else { return Ok(None) };
        let reserve = || {
            MountPoints::reserve(plan.mount_points.clone(), &self.grant.session.home, private_home)
        };
        let mut last = lock(&self.supervisor.mount_points);
        let reserved = match last.as_ref().filter(|last| last.are(&plan.mount_points)) {
            Some(last) => Arc::clone(last),
            None if self.profile.is_widened() => Arc::new(reserve()?.brief()),
            None => {
                *last = None;
                Arc::clone(last.insert(reserve()?.into()))
            }
        };
        reserved.make_way().map(|()| Some(reserved))
    }
}

/// For the first command that a supervisor runs.
fn note_on_caches(program: &Program) -> Option<String> {
    static HAS_TOLD: AtomicBool = AtomicBool::new(false);
    let failure = program
        .network
        .as_ref()?
        .layer_failure
        .as_ref()
        .filter(|_| !HAS_TOLD.swap(true, Ordering::Relaxed))?;
    Some(format!(
        "the packages that the user has downloaded cannot be reused here, and will be downloaded again: {failure}. \
         For that, XDG_CACHE_HOME has to be on a local file system that is no overlay itself"
    ))
}
