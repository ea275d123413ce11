//! Loads the organisation's, the user's and the project's policy files, and joins them.

mod file;
mod links;
mod locks;
mod organisation;
mod pattern;

pub use file::{Author, PolicyFile, Trust};
pub use links::Links;
pub use organisation::{
    NOWHERE, OrganisationPolicies, OrganisationSources, SYSTEM_FILE, describe_published,
    is_same_server, read_membership,
};
pub use pattern::add_spellings;

use byleave_core::mode::Mode;
use byleave_core::organisation::Organisation;
use byleave_core::rule::{Rule, RuleSpec, Subject, Verdict};
use byleave_core::settings::Settings;
use byleave_core::text::digest;
use byleave_core::{Failure, Result, Timestamp};
use std::path::{Path, PathBuf};

/// Room for about 40,000 rules.
const MAX_FILE: u64 = 4 << 20;

const AWAITS_TRUST: &str = "this project's policy would allow more, but is not trusted; read it, then \
    run `byleave rules trust`";

/// For editors. A test checks it against what the loader accepts.
pub const SCHEMA: &str = include_str!("policy/schema.json");

pub fn project_file(workspace: &Path) -> PathBuf {
    workspace.join(".byleave/policy.toml")
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>> {
    match byleave_host::file::read_text(path, MAX_FILE) {
        Ok(text) => Ok(Some(text)),
        Err(error)
            if matches!(
                error.kind(),
                std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory
            ) && !path.is_symlink() =>
        {
            Ok(None)
        }
        Err(error) => {
            Err(Failure::new(format!("cannot read the policy {}: {error}", path.display()))
                .hint("a policy is a UTF-8 text file; nothing runs until it can be read"))
        }
    }
}

/// Whether a project's policy, which may not exist, has the content whose digest was pinned.
pub fn trust_in(text: Option<&str>, pinned: Option<&str>) -> Trust {
    if text.map(digest).as_deref() == pinned { Trust::Trusted } else { Trust::Untrusted }
}

/// The paths that these rules keep from being read.
pub fn unsearchable<'r>(rules: impl IntoIterator<Item = &'r RuleSpec>) -> Vec<String> {
    let restricts_reading =
        |rule: &&RuleSpec| rule.subject == Subject::Read && rule.decision != Verdict::Allow;
    rules.into_iter().filter(restricts_reading).flat_map(|rule| rule.patterns.clone()).collect()
}

/// Those of these rules that give secrets to commands.
pub fn giving<'r>(rules: impl IntoIterator<Item = &'r RuleSpec>) -> Vec<RuleSpec> {
    rules.into_iter().filter(|rule| !rule.secrets.is_empty()).cloned().collect()
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub rules: Vec<Rule>,
    pub settings: Settings,
    /// On rules that do not apply as they are written.
    pub warnings: Vec<String>,
    /// Those whose policies are part of this one.
    pub organisations: Vec<Organisation>,
}

impl Policy {
    pub fn new(
        organisation: OrganisationPolicies,
        mut user: PolicyFile,
        project: PolicyFile,
        trust: Trust,
        now: Timestamp,
    ) -> Self {
        for file in &organisation.files {
            user.mode = user.mode.or(file.mode);
            user.settings.limits = file.limits.over(user.settings.limits, Trust::Trusted);
        }
        let mut policy = Self::of_user_and_project(user, project, trust);
        locks::apply(&mut policy, organisation, now);
        let (settings, specs) = (&mut policy.settings, policy.rules.iter().map(|rule| &rule.spec));
        settings.ports.sort_unstable();
        settings.ports.dedup();
        settings.unsearchable = unsearchable(specs.clone());
        settings.hiding = specs.clone().filter(|rule| rule.hides()).cloned().collect();
        settings.giving = giving(specs);
        policy
    }

    /// An organisation's or a user's draft, with no other file beside it.
    pub fn of_draft(draft: PolicyFile, now: Timestamp) -> Self {
        let (mut organisation, mut user) = <(OrganisationPolicies, PolicyFile)>::default();
        if draft.organisation.is_some() {
            organisation.files.push(draft);
        } else {
            user = draft;
        }
        Self::new(organisation, user, PolicyFile::default(), Trust::Untrusted, now)
    }

    /// Whether a rule that was saved from a prompt applies under this policy's locks.
    pub fn admits(&self, saved: &RuleSpec) -> bool {
        self.settings.locks.check_rules([saved]).is_ok()
    }

    /// When it has to be joined anew, since an organisation's policy expires then.
    pub fn changes_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.organisations.iter().filter_map(|it| it.expires_at).filter(|at| *at > now).min()
    }

    fn of_user_and_project(user: PolicyFile, project: PolicyFile, trust: Trust) -> Self {
        let trusted = trust == Trust::Trusted;
        let mut settings = Settings { mode: user.mode.unwrap_or_default(), ..user.settings };
        let loosens = |mode: Mode| !mode.is_within(settings.mode) && mode != Mode::ReadOnly;
        let awaits_trust = !trusted && (project.widens() || project.mode.is_some_and(loosens));
        let users_limits = user.limits.over(settings.limits, Trust::Trusted);
        settings.limits = project.limits.over(users_limits, trust);
        let mut warnings = [user.warnings, project.warnings].concat();
        if awaits_trust {
            warnings.push(AWAITS_TRUST.to_owned());
        }
        let mut rules = user.rules;
        let applies = |rule: &Rule| trusted || rule.spec.decision != Verdict::Allow;
        rules.extend(project.rules.into_iter().filter(applies));
        settings.mode = project
            .mode
            .filter(|mode| trusted || mode.is_within(settings.mode))
            .unwrap_or(settings.mode);
        let added = project.settings;
        settings.guarded.secrets.paths.extend(added.guarded.secrets.paths);
        settings.guarded.protected.paths.extend(added.guarded.protected.paths);
        if trusted {
            settings.guarded.secrets.except.extend(added.guarded.secrets.except);
            settings.guarded.protected.except.extend(added.guarded.protected.except);
            settings.read.extend(added.read);
            settings.write.extend(added.write);
            settings.env.extend(added.env);
            settings.ports.extend(added.ports);
        }
        Self { rules, settings, warnings, organisations: Vec::new() }
    }
}
