//! `byleave rules test`, which decides the history again.

use crate::flags::Format;
use crate::local;
use crate::output::{self, say, table};
use byleave_core::Result;
use byleave_core::decide::{Situation, decide};
use byleave_core::history::Search;
use byleave_core::text::shorten;
use byleave_core::trial::{self, Change, Tally, Trial};
use byleave_host::home::Home;
use byleave_protocol::call::History;
use std::collections::HashMap;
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
    let mut tally = Tally::default();
    for entry in local::fetch(home, &History { search: Search::default(), limit: REPLAYED })? {
        let Some((was, basis)) = trial::decided(&entry) else { continue };
        if is_projects && basis.workspace.path() != here {
            continue;
        }
        if !policies.contains_key(&basis.workspace) {
            policies.insert(basis.workspace.clone(), load(&basis.workspace)?);
        }
        let policy = &policies[&basis.workspace];
        let situation =
            Situation { mode: policy.settings.locks.nearest_mode(basis.mode), ..basis.situation() };
        let decision = decide(&basis.effects, situation, &Vec::from_iter(&policy.rules));
        let differs = decision.verdict != was;
        tally.add(&entry, was, differs.then(|| (decision.verdict, trial::main_reason(&decision))));
    }
    print(&tally.finish(), format)
}

pub fn print(trial: &Trial, format: Format) -> Result<()> {
    if format.json {
        return output::json(&trial.changes);
    }
    say(format!("{} of {} decisions would change.\n", trial.changed, trial.replayed));
    let rows = trial.changes.iter().map(|Change { summary, was, would_be, why, count, people }| {
        let whose = if people.is_empty() {
            String::new()
        } else {
            format!(" ({})", output::first_few(people.iter()))
        };
        [
            format!("{count}{whose}"),
            if was == would_be { "who answers".into() } else { format!("{was} → {would_be}") },
            shorten(summary, 60),
            why.clone(),
        ]
    });
    table(["TIMES", "CHANGE", "ACTION", "WHY"], rows, "The draft is valid.");
    Ok(())
}
