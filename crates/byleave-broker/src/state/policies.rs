//! The policy files. They are read for each action, and parsed only if they differ.

use crate::lock::lock;
use byleave_assess::policy::{self, Links, OrganisationSources, Policy, PolicyFile};
use byleave_core::rule::RuleSpec;
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_core::text::OsText;
use byleave_core::{Failure, Result, Timestamp};
use byleave_host::home::Home;
use byleave_store::Reader;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

const MAX_CACHED: usize = 256;
const MAX_LOADS: usize = 5;

/// How fresh the check has to be that the paths in the rules still lead where they did.
#[derive(Clone, Copy)]
pub(crate) enum LinkCheck {
    Now,
    /// One that began at this time or later will do.
    Since(Instant),
}

#[derive(PartialEq)]
struct Sources {
    organisation: OrganisationSources,
    user: Option<String>,
    project: Option<String>,
    /// The digest of the project's file when it was trusted.
    trusted: Option<String>,
}

struct Loaded {
    sources: Sources,
    policy: Arc<Policy>,
    /// When an organisation's policy expires, and this one no longer holds.
    changes_at: Option<Timestamp>,
    links: Links,
    links_checked: Mutex<Instant>,
}

impl Loaded {
    fn has_same_links(&self, check: LinkCheck) -> bool {
        if matches!(check, LinkCheck::Since(time) if *lock(&self.links_checked) >= time) {
            return true;
        }
        let (began, are_unchanged) = (Instant::now(), self.links.are_unchanged());
        if are_unchanged {
            let mut checked = lock(&self.links_checked);
            *checked = began.max(*checked);
        }
        are_unchanged
    }
}

pub(crate) struct Policies {
    home: Home,
    /// By workspace and home.
    loaded: Mutex<HashMap<(OsText, OsText), Arc<Loaded>>>,
    /// The files when they could last be read, and what they say about the broker itself.
    own: Mutex<(Option<Sources>, Arc<Settings>)>,
}

impl Policies {
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), loaded: Mutex::default(), own: Mutex::default() }
    }

    pub fn of(
        &self,
        session: &Session,
        database: &impl Reader,
        links: LinkCheck,
    ) -> Result<Arc<Policy>> {
        let project = policy::read(&policy::project_file(&session.workspace))?;
        let trusted = match project {
            Some(_) => database.read(|store| store.trusted(&session.owner, &session.project))?,
            None => None,
        };
        let (sources, now) =
            (Sources { project, trusted, ..self.own_sources()? }, Timestamp::now());
        let key = (session.workspace.clone(), session.home.clone());
        let known = lock(&self.loaded).get(&key).cloned();
        if let Some(known) = known
            && known.sources == sources
            && known.changes_at.is_none_or(|changes_at| now < changes_at)
            && known.has_same_links(links)
        {
            return Ok(Arc::clone(&known.policy));
        }
        let links_checked = Mutex::new(Instant::now());
        let (policy, links) =
            with_links(&session.workspace, || self.parse(&sources, session, now))?;
        let changes_at = policy.changes_at(now);
        let policy = Arc::new(policy);
        let mut loaded = lock(&self.loaded);
        if loaded.len() >= MAX_CACHED {
            loaded.clear();
        }
        loaded.insert(
            key,
            Loaded { sources, policy: Arc::clone(&policy), changes_at, links, links_checked }
                .into(),
        );
        Ok(policy)
    }

    /// Those that belong to no project.
    fn own_sources(&self) -> Result<Sources> {
        let organisation = OrganisationSources::read(&self.home)?;
        Ok(Sources {
            organisation,
            user: policy::read(&self.home.policy())?,
            project: None,
            trusted: None,
        })
    }

    fn parse(&self, sources: &Sources, session: &Session, now: Timestamp) -> Result<Policy> {
        let parse = |text: &Option<String>, path: &Path| {
            let text = text.as_deref().unwrap_or_default();
            PolicyFile::parse(text, path, &session.workspace, &session.home)
        };
        Ok(Policy::new(
            sources.organisation.parse(&session.workspace, &session.home)?,
            parse(&sources.user, &self.home.policy())?,
            parse(&sources.project, &policy::project_file(&session.workspace))?,
            policy::trust_in(sources.project.as_deref(), sources.trusted.as_deref()),
            now,
        ))
    }

    /// Only what does not depend on a workspace is meaningful.
    pub fn read_own_settings(&self) -> Result<Arc<Settings>> {
        let sources = self.own_sources()?;
        if let (Some(known), settings) = &*lock(&self.own)
            && *known == sources
        {
            return Ok(Arc::clone(settings));
        }
        let (workspace, home) = (policy::NOWHERE.into(), policy::NOWHERE.into());
        let nowhere = Session { workspace, home, ..Session::default() };
        let settings = Arc::new(self.parse(&sources, &nowhere, Timestamp::now())?.settings);
        *lock(&self.own) = (Some(sources), Arc::clone(&settings));
        Ok(settings)
    }

    /// While the file is broken nothing new runs, and what does run keeps its lease.
    pub fn own_settings(&self) -> Arc<Settings> {
        self.read_own_settings().unwrap_or_else(|_| Arc::clone(&lock(&self.own).1))
    }
}

/// Parsing follows links, and only its result says which paths to note. A link that came between the two would never
/// be noticed, so the paths count as noted only if parsing gives the same rules before and after.
fn with_links(workspace: &Path, parse: impl Fn() -> Result<Policy>) -> Result<(Policy, Links)> {
    fn specs(policy: &Policy) -> impl Iterator<Item = &RuleSpec> {
        policy.rules.iter().map(|rule| &rule.spec)
    }
    let mut before = parse()?;
    for _ in 0..MAX_LOADS {
        let links = Links::of(&before.rules, workspace);
        let after = parse()?;
        if specs(&before).eq(specs(&after)) {
            return Ok((after, links));
        }
        before = after;
    }
    Err(Failure::new("the symbolic links that the policy's paths lead through keep changing")
        .hint("nothing ran; stop what changes them, and try again"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_is_made_just_after_parsing_is_followed() {
        let directory = tempfile::tempdir().unwrap();
        let workspace = directory.path().canonicalize().unwrap();
        let parse = || {
            let file = |text| {
                PolicyFile::parse(
                    text,
                    Path::new("policy.toml"),
                    &workspace,
                    Path::new("/home/ann"),
                )
            };
            let user = file("[[rule]]\ndecision = 'deny'\nread = ['private/**']")?;
            let _ = std::os::unix::fs::symlink("real", workspace.join("private"));
            Ok(Policy::new(
                Default::default(),
                user,
                file("")?,
                policy::trust_in(None, None),
                Timestamp::now(),
            ))
        };
        let (policy, links) = with_links(&workspace, parse).unwrap();
        assert!(policy.rules[0].spec.patterns.iter().any(|pattern| pattern.ends_with("/real/**")));
        assert!(links.are_unchanged());
    }
}
