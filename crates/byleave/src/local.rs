//! The rules of a workspace, loaded in this process for the commands that explain instead of run.

use byleave_assess::policy::{
    self, Author, OrganisationPolicies, OrganisationSources, Policy, PolicyFile, Trust,
};
use byleave_core::rule::{Lifetime, SavedRule};
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_core::{Context, Failure, Result, Timestamp};
use byleave_host::home::{Home, user_home};
use byleave_host::os::confinement;
use byleave_protocol::Client;
use byleave_protocol::call::{self, Call, StoredRules};
use std::path::{Path, PathBuf};

pub fn current_directory() -> Result<PathBuf> {
    std::env::current_dir().doing("find the current directory")
}

pub fn workspace() -> Result<PathBuf> {
    byleave_assess::git::workspace(&current_directory()?, None, &user_home()?)
}

/// The broker, unless nothing has ever been stored. A command that only looks creates no state.
pub fn stored(home: &Home) -> Result<Option<Client>> {
    let files = [home.database(), home.database_url(), home.membership()];
    // A sandbox hides those files. Trying the broker then says so, where an empty list would be false.
    let may_be_stored = confinement::is_inside() || files.iter().any(|file| file.exists());
    may_be_stored.then(|| Client::start(home)).transpose()
}

/// Makes a call that only looks. With nothing stored, there is nothing to see.
pub fn fetch<C: Call<Reply: Default>>(home: &Home, call: &C) -> Result<C::Reply> {
    stored(home)?.map_or_else(|| Ok(Default::default()), |client| client.call(call))
}

pub fn stored_rules(home: &Home, workspace: &Path) -> Result<StoredRules> {
    fetch(home, &call::Rules { workspace: workspace.into() })
}

pub fn parse(text: Option<&str>, file: &Path, workspace: &Path) -> Result<PolicyFile> {
    PolicyFile::parse(text.unwrap_or_default(), file, workspace, &user_home()?)
}

/// A file that the user named, and that therefore has to exist.
pub fn read_draft(file: &Path) -> Result<String> {
    policy::read(file)?.ok_or_else(|| Failure::new(format!("there is no file {}", file.display())))
}

/// One with `[organisation]` or `[lock]` is an organisation's, and any other a user's.
fn draft(file: &Path, workspace: &Path) -> Result<PolicyFile> {
    let text = read_draft(file)?;
    let is_organisations = text
        .parse::<toml::Table>()
        .is_ok_and(|it| it.contains_key("organisation") || it.contains_key("lock"));
    let author = if is_organisations { Author::Administrator } else { Author::User };
    PolicyFile::parse_by(author, &text, file, workspace, &user_home()?)
}

/// A draft with no other file beside it.
pub fn draft_alone(file: &Path, workspace: &Path) -> Result<Policy> {
    Ok(Policy::of_draft(draft(file, workspace)?, Timestamp::now()))
}

/// What applies to a new session. A draft stands in for the file of its own kind.
pub fn policy(
    home: &Home,
    workspace: &Path,
    stored: &StoredRules,
    draft_file: Option<&Path>,
) -> Result<Policy> {
    let project_file = policy::project_file(workspace);
    let project = policy::read(&project_file)?;
    let is_projects =
        draft_file.is_some_and(|file| file.canonicalize().is_ok_and(|file| file == project_file));
    let draft =
        draft_file.filter(|_| !is_projects).map(|file| draft(file, workspace)).transpose()?;
    let mut organisation = OrganisationSources::read(home)?.parse(workspace, &user_home()?)?;
    let own = || parse(policy::read(&home.policy())?.as_deref(), &home.policy(), workspace);
    let user = match draft {
        // The user's own file is not read then, since the draft may be what mends it.
        Some(draft) if draft.organisation.is_none() => draft,
        Some(draft) => {
            organisation = OrganisationPolicies { files: vec![draft], missing: None };
            own()?
        }
        None => own()?,
    };
    let trust = if is_projects {
        Trust::Trusted
    } else {
        policy::trust_in(project.as_deref(), stored.trusted.as_deref())
    };
    let project = parse(project.as_deref(), &project_file, workspace)?;
    let mut policy = Policy::new(organisation, user, project, trust, Timestamp::now());
    add_saved(&mut policy, stored.saved.iter().filter(|rule| rule.lifetime == Lifetime::Always))?;
    policy.settings.giving = policy::giving(policy.rules.iter().map(|rule| &rule.spec));
    Ok(policy)
}

pub fn add_saved<'r>(
    policy: &mut Policy,
    saved: impl Iterator<Item = &'r SavedRule>,
) -> Result<()> {
    for rule in saved {
        match policy.settings.locks.check_rules([&rule.spec]) {
            Ok(()) => policy.rules.push(rule.compile().doing("load a saved rule")?),
            Err(refusal) => policy
                .warnings
                .push(format!("the saved rule {} does not apply: {}", rule.id, refusal.cause)),
        }
    }
    Ok(())
}

/// The policy that a new session in this workspace gets.
pub fn current_policy(home: &Home, workspace: &Path) -> Result<Policy> {
    policy(home, workspace, &stored_rules(home, workspace)?, None)
}

/// Says so if git tracks a file that the policy wants hidden.
pub fn exposure(workspace: &Path, settings: &Settings) -> Result<Option<String>> {
    let guarded =
        settings.guarded_in(&Session { workspace: workspace.into(), ..Session::default() });
    if guarded.denied.is_none() && guarded.secrets.paths.is_empty() {
        return Ok(None);
    }
    Ok(byleave_workspace::scan::once(workspace, &user_home()?, &guarded)?.warning())
}

/// In a sandbox, a change would only reach the private home, and look as if it had worked.
pub fn require_person(doing: &str) -> Result<()> {
    if confinement::is_inside() {
        return Err(Failure::refusal(format!("a sandboxed command cannot {doing}"))
            .hint("a person has to do this, from a terminal of their own"));
    }
    Ok(())
}
