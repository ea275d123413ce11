//! The rules in force: policy files, the agent's own, and those saved from prompts.

use crate::state::State;
use byleave_assess::home::Home;
use byleave_assess::policy::{self, Policy, PolicyFile};
use byleave_core::decide::{Context, Decision, decide};
use byleave_core::effect::Effect;
use byleave_core::history::{Entry, Event};
use byleave_core::rule::{Rule, SavedRule};
use byleave_core::session::Session;
use byleave_core::text::{OsText, digest};
use byleave_core::{Doing, Failure, Result, Timestamp};
use byleave_protocol::call::StoredRules;
use byleave_store::{Durability, Store};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_CACHED: usize = 256;

/// The user's file, the project's file, and the digest that was trusted.
type Sources = [Option<String>; 3];

pub(crate) struct Rulebook {
    user_file: PathBuf,
    /// By workspace and home. The files are read for each action, and parsed only if they differ.
    policies: HashMap<(OsText, OsText), (Sources, Arc<Policy>)>,
    /// By session.
    agents: HashMap<String, Vec<Rule>>,
    pub saved: Vec<(SavedRule, Rule)>,
}

impl Rulebook {
    pub fn new(home: &Home, saved: Vec<SavedRule>) -> Result<Self> {
        let saved = saved
            .into_iter()
            .map(|rule| rule.compile().map(|compiled| (rule, compiled)))
            .collect::<Result<_, _>>()
            .doing("load a saved rule")?;
        Ok(Self {
            user_file: home.policy(),
            policies: HashMap::new(),
            agents: HashMap::new(),
            saved,
        })
    }

    pub fn forget(&mut self, session: &str) {
        self.agents.remove(session);
    }

    pub fn policy(&mut self, session: &Session, store: &Store) -> Result<Arc<Policy>> {
        let project_file = policy::project_file(&session.workspace);
        let project = policy::read(&project_file)?;
        let trusted =
            if project.is_some() { store.read().trusted(&session.project)? } else { None };
        let sources = [policy::read(&self.user_file)?, project, trusted];
        let key = (session.workspace.clone(), session.home.clone());
        if let Some((_, policy)) = self.policies.get(&key).filter(|(cached, _)| *cached == sources)
        {
            return Ok(Arc::clone(policy));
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
            project.as_ref().map(digest) == *trusted,
        ));
        if self.policies.len() >= MAX_CACHED {
            self.policies.clear();
        }
        self.policies.insert(key, (sources, Arc::clone(&policy)));
        Ok(policy)
    }
}

pub(crate) fn context(session: &Session) -> Context<'_> {
    Context { mode: session.mode, provenance: session.provenance, workspace: &session.workspace }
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
        if !session.options.rules.is_empty() && !book.agents.contains_key(&session.id) {
            let compiled = session
                .options
                .rules
                .iter()
                .cloned()
                .map(Rule::new)
                .collect::<Result<_, _>>()
                .doing("load the agent's own rules")?;
            book.agents.insert(session.id.clone(), compiled);
        }
        let saved = book
            .saved
            .iter()
            .filter(|(saved, _)| {
                saved.project == session.project && saved.applies_to(&session.id, turn)
            })
            .map(|(_, rule)| rule);
        let rules: Vec<&Rule> = policy
            .rules
            .iter()
            .chain(book.agents.get(&session.id).into_iter().flatten())
            .chain(saved)
            .collect();
        Ok(read(&rules))
    }

    pub fn judge<T>(
        &mut self,
        session: &Session,
        turn: &str,
        effects: &[Effect],
        read: impl FnOnce(Decision<'_>) -> T,
    ) -> Result<T> {
        self.with_rules(session, turn, |rules| read(decide(effects, context(session), rules)))
    }

    /// They stop applying even if the database cannot be written.
    pub fn drop_rules(&mut self, is_over: impl Fn(&SavedRule) -> bool) -> Result<()> {
        let dropped: Vec<_> =
            self.rulebook.saved.extract_if(.., |(rule, _)| is_over(rule)).collect();
        if dropped.is_empty() {
            return Ok(());
        }
        self.store.change(Durability::Synced, |records| {
            dropped.iter().try_for_each(|(rule, _)| records.remove_rule(&rule.id))
        })
    }

    pub fn stored_rules(&self, workspace: &Path) -> Result<StoredRules> {
        let project = byleave_assess::git::project(workspace);
        let saved = self
            .rulebook
            .saved
            .iter()
            .map(|(rule, _)| rule)
            .filter(|rule| rule.project.path() == project)
            .cloned()
            .collect();
        Ok(StoredRules {
            saved,
            uses: self.store.read().uses()?,
            trusted: self.store.read().trusted(&project)?,
        })
    }

    pub fn revoke(&mut self, id: &str, peer: u32) -> Result<SavedRule> {
        self.require_approver(peer, "change rules")?;
        let found =
            self.rulebook.saved.iter().map(|(rule, _)| rule).find(|rule| rule.id == id).cloned();
        let rule = found.ok_or_else(|| Failure::new(format!("there is no saved rule {id}")).hint("`byleave rules list` shows them; a rule in a policy file is removed by editing the file"))?;
        self.drop_rules(|rule| rule.id == id)?;
        let entry = Entry::new(
            Timestamp::now(),
            Event::Rule,
            None,
            "revoked",
            &self.owner,
            rule.spec.shown(),
        );
        self.store.change(Durability::Lazy, |records| records.log(&entry))?;
        Ok(rule)
    }

    pub fn trust(&mut self, workspace: &Path, digest: Option<&str>, peer: u32) -> Result<()> {
        self.require_approver(peer, "change rules")?;
        let outcome = if digest.is_some() { "trusted" } else { "untrusted" };
        let entry = Entry::new(
            Timestamp::now(),
            Event::Rule,
            None,
            outcome,
            &self.owner,
            policy::project_file(workspace).display(),
        );
        let project = byleave_assess::git::project(workspace);
        self.store.change(Durability::Synced, |records| {
            records.trust(&project, digest).and_then(|()| records.log(&entry))
        })
    }
}
