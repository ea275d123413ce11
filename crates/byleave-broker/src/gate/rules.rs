//! The rules in force: policy files, the agent's own, and those saved from prompts.

use crate::caller::Caller;
use crate::state::State;
use byleave_assess::policy::{self, Links, Policy, PolicyFile};
use byleave_core::decide::Situation;
use byleave_core::history::{Entry, Event};
use byleave_core::request::Lifetime;
use byleave_core::rule::{Rule, SavedRule};
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_core::text::OsText;
use byleave_core::{Code, Context, Failure, Result, Timestamp};
use byleave_host::home::Home;
use byleave_protocol::call::StoredRules;
use byleave_store::{Durability, Store};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_CACHED: usize = 256;

/// The user's file, the project's file, and the digest that was trusted.
type Sources = [Option<String>; 3];

struct Loaded {
    sources: Sources,
    links: Links,
    policy: Arc<Policy>,
}

pub(crate) struct Rulebook {
    user_file: PathBuf,
    /// By workspace and home. The files are read for each action, and parsed only if they differ.
    policies: HashMap<(OsText, OsText), Loaded>,
    /// By session.
    agents: HashMap<String, Vec<Rule>>,
    /// As the store had them at this edition.
    saved: Vec<(SavedRule, Rule)>,
    edition: Option<u64>,
    /// The user's file when it could last be read, and what it says about the broker itself.
    own: (Option<String>, Settings),
}

impl Rulebook {
    pub fn new(home: &Home) -> Self {
        Self {
            user_file: home.policy(),
            policies: HashMap::new(),
            agents: HashMap::new(),
            saved: Vec::new(),
            edition: None,
            own: Default::default(),
        }
    }

    /// Another broker may have saved or revoked some.
    fn refresh(&mut self, store: &Store) -> Result<()> {
        let edition = store.rules_edition()?;
        if self.edition != Some(edition) {
            let compiled = store
                .rules()?
                .into_iter()
                .map(|rule| rule.compile().map(|compiled| (rule, compiled)));
            (self.saved, self.edition) =
                (compiled.collect::<Result<_, _>>().doing("load a saved rule")?, Some(edition));
        }
        Ok(())
    }

    /// What was read in a transaction that failed was never stored.
    pub fn doubt(&mut self) {
        self.edition = None;
    }

    /// Whether any rule may end with a turn or a session.
    pub fn has_passing_rules(&self) -> bool {
        self.saved.iter().any(|(rule, _)| rule.lifetime != Lifetime::Always)
    }

    /// Only what does not depend on a workspace is meaningful.
    pub fn read_own_settings(&mut self) -> Result<Settings> {
        let (text, nowhere) = (policy::read(&self.user_file)?, Path::new("/nonexistent"));
        if text != self.own.0 {
            let file = PolicyFile::parse(
                text.as_deref().unwrap_or_default(),
                &self.user_file,
                nowhere,
                nowhere,
            )?;
            self.own = (text, file.settings);
        }
        Ok(self.own.1.clone())
    }

    /// While the file is broken nothing new runs, and what does run keeps its lease.
    pub fn own_settings(&mut self) -> Settings {
        self.read_own_settings().unwrap_or_else(|_| self.own.1.clone())
    }

    pub fn forget(&mut self, session: &str) {
        self.agents.remove(session);
    }

    pub fn policy(&mut self, session: &Session, store: &Store) -> Result<Arc<Policy>> {
        let project_file = policy::project_file(&session.workspace);
        let project = policy::read(&project_file)?;
        let trusted =
            if project.is_some() { store.trusted(&session.owner, &session.project)? } else { None };
        let sources = [policy::read(&self.user_file)?, project, trusted];
        let key = (session.workspace.clone(), session.home.clone());
        if let Some(loaded) = self.policies.get(&key)
            && loaded.sources == sources
            && loaded.links.are_unchanged()
        {
            return Ok(Arc::clone(&loaded.policy));
        }
        let parse = |text: &Option<String>, path: &Path| {
            PolicyFile::parse(
                text.as_deref().unwrap_or_default(),
                path,
                &session.workspace,
                &session.home,
            )
        };
        let [user, project, trusted] = &sources;
        let policy = Arc::new(Policy::new(
            parse(user, &self.user_file)?,
            parse(project, &project_file)?,
            policy::trust_in(project.as_deref(), trusted.as_deref()),
        ));
        if self.policies.len() >= MAX_CACHED {
            self.policies.clear();
        }
        let links = Links::of(&policy.rules, &session.workspace);
        self.policies.insert(key, Loaded { sources, links, policy: Arc::clone(&policy) });
        Ok(policy)
    }
}

pub(crate) fn context(session: &Session) -> Situation<'_> {
    Situation { mode: session.mode, provenance: session.provenance, workspace: &session.workspace }
}

impl State {
    /// Hands `read` the rules that apply to a turn now.
    pub fn with_rules<T>(
        &mut self,
        session: &Session,
        turn: &str,
        read: impl FnOnce(&[&Rule]) -> T,
    ) -> Result<T> {
        let book = &mut self.rulebook;
        let policy = book.policy(session, &self.store)?;
        book.refresh(&self.store)?;
        if !session.options.rules.is_empty() && !book.agents.contains_key(&*session.id) {
            let compiled = session
                .options
                .rules
                .iter()
                .cloned()
                .map(Rule::new)
                .collect::<Result<_, _>>()
                .doing("load the agent's own rules")?;
            book.agents.insert(session.id.to_string(), compiled);
        }
        let saved = book
            .saved
            .iter()
            .filter(|(saved, _)| {
                saved.owner == session.owner
                    && saved.project == session.project
                    && saved.applies_to(&session.id, turn)
            })
            .map(|(_, rule)| rule);
        let rules: Vec<&Rule> = policy
            .rules
            .iter()
            .chain(book.agents.get(&*session.id).into_iter().flatten())
            .chain(saved)
            .collect();
        Ok(read(&rules))
    }

    pub fn drop_rules(&mut self, is_over: impl Fn(&SavedRule) -> bool) -> Result<()> {
        self.rulebook.refresh(&self.store)?;
        let saved = self.rulebook.saved.iter().map(|(rule, _)| rule);
        saved.filter(|rule| is_over(rule)).try_for_each(|rule| self.store.remove_rule(rule))
    }

    pub fn stored_rules(&self, workspace: &Path) -> Result<StoredRules> {
        let project = OsText::from(byleave_assess::git::project(workspace));
        let mut saved = self.store.rules()?;
        saved.retain(|rule| rule.owner == self.owner && rule.project == project);
        Ok(StoredRules {
            saved,
            uses: self.store.uses()?,
            trusted: self.store.trusted(&self.owner, &project)?,
        })
    }

    pub fn revoke(&mut self, id: &str, caller: &Caller) -> Result<SavedRule> {
        let found = self.store.rules()?.into_iter().find(|rule| rule.id == id);
        let rule = found.filter(|rule| self.seen_session(caller, &rule.session).is_ok() || caller.user.is_none()).ok_or_else(|| {
            Failure::new(format!("there is no saved rule {id}"))
                .hint("`byleave rules list` shows them; a rule in a policy file is removed by editing the file")
                .code(Code::NotFound)
        })?;
        self.require_approver(caller, "change rules")?;
        let entry = Entry::new(
            Timestamp::now(),
            Event::Rule,
            self.store.session(&rule.session)?.map(|_| rule.session.as_str()),
            "revoked",
            &self.name_of(caller),
            rule.spec.shown(),
        );
        self.change(Durability::Synced, |state| {
            state.store.remove_rule(&rule).and_then(|()| state.store.log(&entry))
        })?;
        Ok(rule)
    }

    pub fn trust(&mut self, workspace: &Path, digest: Option<&str>, caller: &Caller) -> Result<()> {
        self.require_approver(caller, "change rules")?;
        let outcome = if digest.is_some() { "trusted" } else { "untrusted" };
        let entry = Entry::new(
            Timestamp::now(),
            Event::Rule,
            None,
            outcome,
            &self.owner,
            policy::project_file(workspace).display(),
        );
        let project = byleave_assess::git::project(workspace).into();
        self.change(Durability::Synced, |state| {
            state.store.trust(&state.owner, &project, digest).and_then(|()| state.store.log(&entry))
        })
    }
}
