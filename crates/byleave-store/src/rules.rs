//! Saved rules, how often rules decide, and which project policies are trusted.

use crate::engine::values;
use crate::{Store, json};
use byleave_core::Result;
use byleave_core::event::Topic;
use byleave_core::rule::SavedRule;
use byleave_core::text::OsText;
use std::collections::BTreeMap;

const COUNT_USE: &str =
    "INSERT INTO rule_uses VALUES (?1, 1) ON CONFLICT (id) DO UPDATE SET uses = rule_uses.uses +
    1";

impl Store {
    /// Rises whenever the saved rules change.
    pub fn rules_edition(&self) -> Result<u64> {
        self.counter("rules")
    }

    pub fn rules(&self) -> Result<Vec<SavedRule>> {
        self.all("SELECT body FROM rules ORDER BY number", &[])
    }

    pub fn add_rule(&self, rule: &SavedRule) -> Result<()> {
        self.note(Topic::Rule, &rule.id, &rule.session, "saved");
        self.raise("rules", 1)?;
        self.guarded(
            "INSERT INTO rules (id, owner, session, body) VALUES (?1, ?2, ?3, ?4)",
            values![&rule.id, &rule.owner, &rule.session, &json(rule)?],
        )
    }

    pub fn remove_rule(&self, rule: &SavedRule) -> Result<()> {
        self.note(Topic::Rule, &rule.id, &rule.session, "removed");
        self.raise("rules", 1)?;
        self.write("DELETE FROM rule_uses WHERE id = ?1", values![&rule.id])?;
        self.write("DELETE FROM rules WHERE id = ?1", values![&rule.id])
    }

    pub fn count_use(&self, rule: &str) -> Result<()> {
        self.guarded(COUNT_USE, values![rule])
    }

    pub fn uses(&self) -> Result<BTreeMap<String, u64>> {
        Ok(self
            .all(r#"SELECT '["' || id || '",' || uses || ']' FROM rule_uses"#, &[])?
            .into_iter()
            .collect())
    }

    pub fn trusted(&self, owner: &str, project: &OsText) -> Result<Option<String>> {
        let query = "SELECT digest FROM trust WHERE owner = ?1 AND project = ?2";
        Ok(self.engine.rows(query, values![owner, &json(project)?])?.pop())
    }

    pub fn trust(&self, owner: &str, project: &OsText, digest: Option<&str>) -> Result<()> {
        let project = json(project)?;
        self.write(
            "DELETE FROM trust WHERE owner = ?1 AND project = ?2",
            values![owner, &project],
        )?;
        digest.map_or(Ok(()), |digest| {
            self.guarded("INSERT INTO trust VALUES (?1, ?2, ?3)", values![owner, &project, digest])
        })
    }
}
