//! The terms under which an activity is indexed, and which a search asks for.
//!
//! Each run of three bytes in its text is a term, so any part of a word can be found. So is each value that it can be
//! filtered by. Every search is then one intersection in one index, whatever it combines.

use byleave_core::history::{Activity, Search};
use byleave_core::label::project_name;
use byleave_core::text::digest;
use std::collections::BTreeSet;

#[derive(Default)]
pub(crate) struct Terms(BTreeSet<String>);

impl Terms {
    pub fn of_activity(activity: &Activity, owner: &str, text: &str) -> Self {
        let mut terms = Self::default();
        text.split_whitespace().for_each(|word| terms.add_word(word));
        terms.add("owner", [owner]);
        terms.add("session", activity.session.as_deref());
        terms.add("agent", activity.agent.as_deref().map(str::to_lowercase));
        for directory in activity.project.iter().chain(&activity.workspace) {
            terms.add(
                "project",
                [directory.to_string(), project_name(directory)].map(|it| it.to_lowercase()),
            );
        }
        terms.add("outcome", [activity.outcome, activity.outcome.broadly()]);
        terms.add("kind", &activity.kinds);
        terms.add("rule", activity.rules.iter().map(|rule| &rule.id));
        terms.add("request", activity.request.as_deref());
        terms.add("job", activity.job.as_deref());
        if let Some(machine) = &activity.machine {
            terms.add("machine", [machine.id.clone(), machine.name.to_lowercase()]);
        }
        terms
    }

    pub fn of_search(search: &Search, words: &[String], owner: Option<&str>) -> Self {
        let mut terms = Self::default();
        words.iter().for_each(|word| terms.add_word(word));
        terms.add("owner", owner);
        terms.add("session", &search.session);
        terms.add("outcome", search.outcome);
        terms.add("kind", search.kind);
        for (name, value) in [
            ("agent", &search.agent),
            ("project", &search.project),
            ("rule", &search.rule),
            ("request", &search.request),
            ("job", &search.job),
            ("owner", &search.person),
            ("machine", &search.machine),
        ] {
            terms.add(name, value.as_deref().map(str::to_lowercase));
        }
        terms
    }

    fn add_word(&mut self, word: &str) {
        self.0.extend(word.as_bytes().windows(3).map(hex::encode));
    }

    fn add(&mut self, name: &str, values: impl IntoIterator<Item: std::fmt::Display>) {
        for value in values {
            self.0.insert(digest(format!("{name} {value}"))[..16].to_owned());
        }
    }

    /// They are hexadecimal, so no index takes one for an operator.
    pub fn joined(self) -> String {
        Vec::from_iter(self.0).join(" ")
    }
}

/// What the words of a search are looked for in. PostgreSQL takes no null character.
pub(crate) fn text_of(activity: &Activity) -> String {
    let Activity { summary, intent, reason, subagent, tool, by, .. } = activity;
    let others = [intent, reason, subagent, tool].into_iter().flatten();
    let parts = Vec::from_iter([summary, by].into_iter().chain(others).map(String::as_str));
    parts.join("\n").to_lowercase().replace('\0', " ")
}
