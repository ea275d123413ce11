//! `byleave rules`

mod import;
pub mod replay;
mod suggest;

use crate::flags::Format;
use crate::output::{self, say, table};
use crate::{local, policy_text};
use byleave_assess::policy;
use byleave_core::credential::FORGES;
use byleave_core::rule::Lifetime;
use byleave_core::text::{digest, escape};
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{Revoke, Trust};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Rules {
    /// List the rules of this project, and how often each has decided
    List(Format),
    /// Remove a saved rule
    Revoke { id: String },
    /// Translate an agent's own permission settings
    Import(import::Import),
    /// Propose the rules that would have saved the most of this project's prompts. On a terminal, accept them one by one
    Suggest(suggest::Suggest),
    /// Replay the history against a draft policy, and show what would change
    Test {
        file: PathBuf,
        #[command(flatten)]
        format: Format,
    },
    /// Let this project's policy, as it is now, widen access
    Trust {
        /// Take the trust back
        #[arg(long)]
        revoke: bool,
        /// Do not ask for confirmation on a terminal
        #[arg(long)]
        yes: bool,
    },
    /// Add the lines to your policy that let commands use your login at a forge without seeing it
    AddCredential {
        #[arg(value_parser = FORGES.iter().map(|forge| forge.name).collect::<Vec<_>>())]
        forge: String,
    },
    /// Print the JSON Schema of policy files, for editors
    Schema,
}

impl Rules {
    pub fn run(self, home: &Home) -> Result<()> {
        match self {
            Self::List(format) => return list(home, format),
            Self::Revoke { id } => say(format!(
                "Revoked: allow {}",
                escape(&Client::start(home)?.call(&Revoke { rule: id })?.spec.shown())
            )),
            Self::Import(import) => return import.run(home),
            Self::Suggest(suggest) => return suggest.run(home),
            Self::Test { file, format } => return replay::test(home, &file, format),
            Self::Trust { revoke: true, .. } => {
                Client::start(home)?
                    .call(&Trust { workspace: local::workspace()?.into(), digest: None })?;
                say("This project's policy is no longer trusted.");
            }
            Self::Trust { yes, .. } => return trust(home, yes),
            Self::AddCredential { forge } => return add_credential(home, &forge),
            Self::Schema => say(policy::SCHEMA.trim_end()),
        }
        Ok(())
    }
}

fn list(home: &Home, format: Format) -> Result<()> {
    let workspace = local::workspace()?;
    let stored = local::stored_rules(home, &workspace)?;
    let mut policy = local::policy(home, &workspace, &stored, None)?;
    local::add_saved(
        &mut policy,
        stored.saved.iter().filter(|it| it.lifetime != Lifetime::Always),
    )?;
    let rules = policy.rules.iter().map(|rule| {
        (
            rule,
            stored.uses.get(&rule.id).copied().unwrap_or(0),
            stored.saved.iter().find(|saved| saved.id == rule.id),
        )
    });
    if format.json {
        let listed = rules.map(|(rule, uses, saved)| {
            let mut listed = json!(rule.spec);
            listed["id"] = json!(rule.id);
            listed["uses"] = json!(uses);
            listed["saved_for"] = json!(saved.map(|saved| saved.lifetime));
            listed["project"] = json!(saved.map(|saved| &saved.project));
            listed["session"] = json!(saved.map(|saved| &saved.session));
            listed["subagent"] = json!(saved.and_then(|saved| saved.subagent.as_ref()));
            listed
        });
        return output::json(&listed.collect::<Vec<_>>());
    }
    let rows = rules.map(|(rule, uses, saved)| {
        let origin = saved.map_or_else(
            || rule.spec.origin.clone(),
            |saved| format!("saved {}, in {}", saved.lifetime.description(), saved.whose()),
        );
        [
            rule.id.clone(),
            uses.to_string(),
            format!("{} {}", rule.spec.decision, rule.spec.shown()),
            origin,
        ]
    });
    table(
        ["ID", "USES", "RULE", "FROM"],
        rows,
        "There are no rules. `byleave init` proposes some, and so does `byleave rules suggest` after a day's work.",
    );
    for warning in &policy.warnings {
        output::note(warning);
    }
    Ok(())
}

fn trust(home: &Home, yes: bool) -> Result<()> {
    let workspace = local::workspace()?;
    let file = policy::project_file(&workspace);
    let text = policy::read(&file)?
        .ok_or_else(|| Failure::new(format!("there is no {}", file.display())))?;
    local::parse(Some(&text), &file, &workspace)?;
    for line in text.lines() {
        say(format!("  │ {}", line.replace('\t', "    ")));
    }
    if !yes && output::has_person() && !output::confirm("Trust this policy?")? {
        return Err(Failure::refusal("the policy was not trusted"));
    }
    Client::start(home)?
        .call(&Trust { workspace: workspace.into(), digest: Some(digest(&text)) })?;
    say(format!("Trusted {} until it changes.", file.display()));
    Ok(())
}

fn add_credential(home: &Home, name: &str) -> Result<()> {
    let forge = FORGES
        .iter()
        .find(|forge| forge.name == name)
        .ok_or_else(|| Failure::new("no such forge"))?;
    local::require_person("change the policy")?;
    let lines =
        forge.policy_lines(|variable| std::env::var_os(variable).is_some_and(|it| !it.is_empty()));
    let file = home.policy();
    byleave_host::home::make_private(&home.config)?;
    policy_text::append(&file, &lines, &local::current_directory()?)?;
    say(format!("Added to {}:", file.display()));
    for line in lines.lines() {
        say(format!("  {line}"));
    }
    Ok(())
}
