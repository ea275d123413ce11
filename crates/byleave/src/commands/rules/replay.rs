//! `byleave rules test`, which decides the history again.

use crate::flags::Format;
use crate::local;
use crate::output::{self, say, table};
use byleave_core::Result;
use byleave_core::decide::decide;
use byleave_core::history::Search;
use byleave_core::rule::{Rule, Verdict};
use byleave_host::home::Home;
use byleave_protocol::call::History;
use serde_json::json;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

const REPLAYED: u32 = 100_000;

pub fn test(home: &Home, file: &Path, format: Format) -> Result<()> {
    let here = local::workspace()?;
    let load = |workspace: &Path| {
        local::policy(home, workspace, &local::stored_rules(home, workspace)?, Some(file))
    };
    let is_projects =
        file.canonicalize().is_ok_and(|file| file == byleave_assess::policy::project_file(&here));
    let mut policies = HashMap::from([(here.as_path().into(), load(&here)?)]);
    let (mut changes, mut replayed) = (BTreeMap::<_, usize>::new(), 0);
    for entry in local::fetch(home, &History { search: Search::default(), limit: REPLAYED })? {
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
        let decision = decide(&basis.effects, basis.situation(), &rules);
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
