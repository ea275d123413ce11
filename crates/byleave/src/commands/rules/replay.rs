//! `byleave rules suggest` and `byleave rules test`, which decide the history again.

use crate::flags::Format;
use crate::local;
use crate::output::{self, say, table};
use byleave_core::Result;
use byleave_core::decide::{Situation, decide};
use byleave_core::history::{Basis, Entry, Event};
use byleave_core::rule::{Rule, RuleSpec, Verdict};
use byleave_core::scope;
use byleave_host::home::{Home, user_home};
use byleave_protocol::call::History;
use serde_json::json;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

const REPLAYED: u32 = 100_000;
const MAX_SUGGESTIONS: usize = 20;

fn history(home: &Home) -> Result<Vec<Entry>> {
    local::stored(home)?
        .map_or(Ok(Vec::new()), |client| client.call(&History { limit: REPLAYED, session: None }))
}

fn context(basis: &Basis) -> Situation<'_> {
    Situation { mode: basis.mode, provenance: basis.provenance, workspace: &basis.workspace }
}

pub fn suggest(home: &Home, format: Format) -> Result<()> {
    let workspace = local::workspace()?;
    let user_home = user_home()?;
    let history = history(home)?;
    let policy = local::policy(home, &workspace, &local::stored_rules(home, &workspace)?, None)?;
    let rules: Vec<&Rule> = policy.rules.iter().collect();
    let answers: HashMap<_, _> = history
        .iter()
        .filter(|entry| entry.event == Event::Answer)
        .map(|entry| (&entry.request, entry.outcome.as_str()))
        .collect();
    let answered = |outcome: &str| -> Vec<&Basis> {
        let asked = history.iter().filter(|entry| {
            entry.request.is_some() && answers.get(&entry.request) == Some(&outcome)
        });
        asked
            .filter_map(|entry| entry.basis.as_ref())
            .filter(|basis| basis.workspace.path() == workspace)
            .collect()
    };
    let allowed = answered("allowed");
    let rejected = answered("rejected");
    // Keyed by what it would save, so that requests with the same scope count together.
    let mut scopes: BTreeMap<Vec<String>, (Vec<RuleSpec>, usize)> = BTreeMap::new();
    let mut still_asking = Vec::new();
    for basis in allowed {
        let scope = scope::offer(&basis.effects, &[], context(basis), &rules, &user_home);
        if !scope.is_empty() {
            scopes.entry(scope.iter().map(RuleSpec::shown).collect()).or_insert((scope, 0)).1 += 1;
            still_asking.push(basis);
        }
    }
    let mut suggestions: Vec<_> = scopes.into_values().collect();
    let covers = |scope: &[RuleSpec], basis: &Basis| {
        scope::covers(scope, &basis.effects, context(basis), &rules)
    };
    suggestions.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let mut suggestions: Vec<_> = suggestions
        .into_iter()
        .filter(|(scope, _)| !rejected.iter().any(|basis| covers(scope, basis)))
        .take(MAX_SUGGESTIONS)
        .collect();
    for (scope, count) in &mut suggestions {
        *count = still_asking.iter().filter(|basis| covers(scope, basis)).count();
    }
    suggestions.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    if format.json {
        return output::json(
            &suggestions
                .iter()
                .map(|(rules, count)| json!({ "rules": rules, "prompts_saved": count }))
                .collect::<Vec<_>>(),
        );
    }
    for (scope, count) in &suggestions {
        let saved =
            format!("would have saved {count} prompt{}", if *count == 1 { "" } else { "s" });
        for (index, rule) in scope.iter().enumerate() {
            say(super::as_toml(rule, if index == 0 { &saved } else { "together with this" }));
        }
    }
    if suggestions.is_empty() {
        say(
            "# Nothing to suggest: no narrow rule covers a request that you allowed in this project.",
        );
    }
    Ok(())
}

pub fn test(home: &Home, file: &Path, format: Format) -> Result<()> {
    let here = local::workspace()?;
    let load = |workspace: &Path| {
        local::policy(home, workspace, &local::stored_rules(home, workspace)?, Some(file))
    };
    let is_projects =
        file.canonicalize().is_ok_and(|file| file == byleave_assess::policy::project_file(&here));
    let mut policies = HashMap::from([(here.as_path().into(), load(&here)?)]);
    let (mut changes, mut replayed) = (BTreeMap::<_, usize>::new(), 0);
    for entry in history(home)? {
        let was =
            if entry.outcome == "unattended" { Ok(Verdict::Ask) } else { entry.outcome.parse() };
        let (Some(basis), Ok(was)) =
            (entry.basis.filter(|basis| !is_projects || basis.workspace.path() == here), was)
        else {
            continue;
        };
        if !policies.contains_key(&basis.workspace) {
            policies.insert(basis.workspace.clone(), load(&basis.workspace)?);
        }
        let rules: Vec<&Rule> = policies[&basis.workspace].rules.iter().collect();
        let decision = decide(&basis.effects, context(&basis), &rules);
        replayed += 1;
        if decision.verdict != was {
            let why = decision
                .deciding()
                .max_by_key(|(_, finding)| finding.rule.is_some())
                .map(|(_, finding)| finding.why.clone())
                .unwrap_or_default();
            *changes.entry((was, decision.verdict, entry.summary, why)).or_default() += 1;
        }
    }
    if format.json {
        let rows = changes.iter().map(|((was, now, summary, why), count)| {
            json!({ "summary": summary, "was": was, "would_be": now, "why": why, "count": count })
        });
        return output::json(&rows.collect::<Vec<_>>());
    }
    say(format!("{} of {replayed} decisions would change.\n", changes.values().sum::<usize>()));
    let rows = changes.into_iter().map(|((was, now, summary, why), count)| {
        [
            count.to_string(),
            format!("{was} → {now}"),
            byleave_core::text::shorten(&summary, 60),
            why,
        ]
    });
    table(["TIMES", "CHANGE", "ACTION", "WHY"], rows, "The draft is valid.");
    Ok(())
}
