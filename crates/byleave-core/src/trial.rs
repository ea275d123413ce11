//! What a draft policy would have changed in decisions that were already made.

use crate::decide::{Decision, Situation, decide};
use crate::history::{Basis, Entry};
use crate::mode::Mode;
use crate::organisation::{self, Addition, Locks};
use crate::rule::{Rule, Verdict};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trial {
    pub replayed: u64,
    pub changed: u64,
    /// The most frequent first.
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub summary: String,
    pub was: Verdict,
    pub would_be: Verdict,
    pub why: String,
    pub count: u64,
    /// On a server, whose decisions they were.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub people: BTreeSet<String>,
}

/// What an entry decided, and from what. `None` if it is no decision that can be made again.
pub fn decided(entry: &Entry) -> Option<(Verdict, &Basis)> {
    let was = if entry.outcome == "unattended" { Ok(Verdict::Ask) } else { entry.outcome.parse() };
    was.ok().zip(entry.basis.as_ref())
}

/// The reason that names a rule, where there is one.
pub fn main_reason(decision: &Decision<'_>) -> String {
    let main = decision.deciding().max_by_key(|(_, finding)| finding.rule.is_some());
    main.map(|(_, finding)| finding.why.clone()).unwrap_or_default()
}

/// Changes count as one if they agree in what was, what would be, the summary and the reason.
type Likeness = (Verdict, Verdict, String, String);

#[derive(Default)]
pub struct Tally {
    replayed: u64,
    changes: BTreeMap<Likeness, (u64, BTreeSet<String>)>,
}

impl Tally {
    /// `change` is what the decision would be and why, if that differs.
    pub fn add(&mut self, entry: &Entry, was: Verdict, change: Option<(Verdict, String)>) {
        self.replayed += 1;
        if let Some((would_be, why)) = change {
            let key = (was, would_be, entry.summary.clone(), why);
            let (count, people) = self.changes.entry(key).or_default();
            *count += 1;
            people.extend(entry.machine.iter().map(|machine| machine.person.clone()));
        }
    }

    pub fn finish(self) -> Trial {
        let mut changes = Vec::from_iter(self.changes.into_iter().map(
            |((was, would_be, summary, why), (count, people))| Change {
                summary,
                was,
                would_be,
                why,
                count,
                people,
            },
        ));
        changes.sort_by_key(|change| std::cmp::Reverse(change.count));
        Trial { replayed: self.replayed, changed: changes.iter().map(|it| it.count).sum(), changes }
    }
}

/// What a draft of an organisation's policy would change about a machine's decision. The server does not have the
/// person's own rules, so it takes those that decided then to decide again, as far as the draft's locks let them.
pub fn under_draft(entry: &Entry, rules: &[&Rule], locks: &Locks) -> Option<(Verdict, String)> {
    let (was, basis) = decided(entry)?;
    let mode = locks.nearest_mode(basis.mode);
    let mut decision = decide(&basis.effects, Situation { mode, ..basis.situation() }, rules);
    let by_own_rule = entry.rules.iter().any(|rule| !rule.origin.starts_with(organisation::TITLE));
    let without_rules = decide(&basis.effects, basis.situation(), &[]).findings;
    for ((finding, effect), before) in
        decision.findings.iter_mut().zip(&basis.effects).zip(without_rules)
    {
        if was != Verdict::Allow || finding.verdict != Verdict::Ask || finding.rule.is_some() {
            continue;
        }
        if before.verdict == Verdict::Allow || mode == Mode::AskAlways {
            finding.why = locks.check_mode(basis.mode).err()?.cause;
        } else if by_own_rule {
            match locks.check_additions(&Addition::to_allow(effect)) {
                Ok(()) => finding.verdict = Verdict::Allow,
                Err(refusal) => finding.why = refusal.cause,
            }
        }
    }
    decision.verdict = decision.findings.iter().map(|finding| finding.verdict).max()?;
    if by_own_rule && decision.verdict < was {
        return None;
    }
    if decision.verdict == Verdict::Ask && !decision.second_person.is_empty() {
        let groups = crate::request::group_names(&decision.second_person);
        let why = format!("{}, from someone else in {groups}", main_reason(&decision));
        return (was != Verdict::Ask || entry.second_person != decision.second_person)
            .then_some((Verdict::Ask, why));
    }
    (decision.verdict != was).then(|| (decision.verdict, main_reason(&decision)))
}
