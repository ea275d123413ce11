//! The rules that come from no file, compiled: those saved from prompts, and each agent's own.

use crate::lock::lock;
use byleave_core::id::SessionId;
use byleave_core::rule::{Rule, SavedRule};
use byleave_core::session::Session;
use byleave_core::{Context, Result};
use byleave_store::{Reader, Store};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

const MAX_CACHED: usize = 256;

pub(crate) type SavedRules = Arc<[(SavedRule, Rule)]>;

#[derive(Default)]
pub(crate) struct Rulebook {
    /// With the edition that was current before they were read.
    saved: Mutex<Option<(u64, SavedRules)>>,
    /// Rises whenever this broker learns that the saved rules have changed.
    edition: AtomicU64,
    agents: Mutex<HashMap<SessionId, Arc<[Rule]>>>,
}

impl Rulebook {
    pub fn invalidate(&self) {
        self.edition.fetch_add(1, Ordering::SeqCst);
    }

    /// The edition of the saved rules, for a broker that has the database to itself.
    pub fn own_edition(&self) -> u64 {
        self.edition.load(Ordering::SeqCst)
    }

    pub fn saved(&self, edition: u64, database: &impl Reader) -> Result<SavedRules> {
        if let Some((known, rules)) = &*lock(&self.saved)
            && *known == edition
        {
            return Ok(Arc::clone(rules));
        }
        let compile = |rule: SavedRule| rule.compile().map(|compiled| (rule, compiled));
        let compiled = database.read(Store::rules)?.into_iter().map(compile);
        let rules: SavedRules = compiled.collect::<Result<_, _>>().doing("load a saved rule")?;
        *lock(&self.saved) = Some((edition, Arc::clone(&rules)));
        Ok(rules)
    }

    pub fn agents_own(&self, session: &Session) -> Result<Arc<[Rule]>> {
        let specs = &session.options.rules;
        if specs.is_empty() {
            return Ok(Arc::default());
        }
        let known = lock(&self.agents).get(&session.id).cloned();
        if let Some(rules) = known.filter(|rules| rules.iter().map(|rule| &rule.spec).eq(specs)) {
            return Ok(rules);
        }
        let compiled = specs.iter().cloned().map(Rule::new);
        let rules: Arc<[Rule]> =
            compiled.collect::<Result<_, _>>().doing("load the agent's own rules")?;
        let mut agents = lock(&self.agents);
        if agents.len() >= MAX_CACHED {
            agents.clear();
        }
        agents.insert(session.id.clone(), Arc::clone(&rules));
        Ok(rules)
    }
}
