//! `byleave rules`

mod import;
mod replay;

use crate::flags::Format;
use crate::local;
use crate::output::{self, say, table};
use byleave_assess::policy;
use byleave_core::credential::FORGES;
use byleave_core::rule::{Lifetime, RuleSpec};
use byleave_core::text::{digest, escape};
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{Revoke, Trust};
use serde_json::json;
use std::io::Write;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Rules {
    /// List the rules of this project, and how often each has decided
    List(Format),
    /// Remove a saved rule
    Revoke { id: String },
    /// Translate an agent's own permission settings
    Import(import::Import),
    /// Propose rules from the requests that you allowed in this project
    Suggest(Format),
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
            Self::Suggest(format) => return replay::suggest(home, format),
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
    for brief in stored.saved.iter().filter(|rule| rule.lifetime != Lifetime::Always) {
        policy.rules.push(brief.compile().doing("load a saved rule")?);
    }
    let rules = policy.rules.iter().map(|rule| {
        (
            rule,
            stored.uses.get(&rule.id).copied().unwrap_or(0),
            stored.saved.iter().find(|saved| saved.id == rule.id).map(|saved| saved.lifetime),
        )
    });
    if format.json {
        let listed = rules.map(|(rule, uses, lifetime)| {
            let mut listed = json!(rule.spec);
            listed["id"] = json!(rule.id);
            listed["uses"] = json!(uses);
            listed["saved_for"] = json!(lifetime);
            listed
        });
        return output::json(&listed.collect::<Vec<_>>());
    }
    let rows = rules.map(|(rule, uses, lifetime)| {
        let origin = lifetime.map_or_else(
            || rule.spec.origin.clone(),
            |lifetime| format!("saved {}", lifetime.description()),
        );
        [
            lifetime.map_or_else(String::new, |_| rule.id.clone()),
            uses.to_string(),
            format!("{} {}", rule.spec.decision, rule.spec.shown()),
            origin,
        ]
    });
    table(["ID", "USES", "RULE", "FROM"], rows, "There are no rules.");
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
    if byleave_host::os::confinement::is_inside() {
        return Err(Failure::refusal("a sandboxed command cannot change the policy")
            .hint("a person has to do this, from a terminal of their own"));
    }
    let lines =
        forge.policy_lines(|variable| std::env::var_os(variable).is_some_and(|it| !it.is_empty()));
    let file = home.policy();
    let before = policy::read(&file)?.unwrap_or_default();
    let added = if before.is_empty() { lines.clone() } else { format!("\n{lines}") };
    local::parse(Some(&(before + &added)), &file, &local::current_directory()?)?;
    byleave_host::home::make_private(&home.config)?;
    let appending = std::fs::File::options().append(true).create(true).open(&file);
    appending
        .and_then(|mut it| it.write_all(added.as_bytes()))
        .doing(format_args!("write {}", file.display()))?;
    say(format!("Added to {}:", file.display()));
    for line in lines.lines() {
        say(format!("  {line}"));
    }
    Ok(())
}

/// A rule as it stands in a policy file, under a comment.
fn as_toml(rule: &RuleSpec, comment: &str) -> String {
    let mut text = format!(
        "# {}\n[[rule]]\ndecision = \"{}\"\n{} = {}\n",
        escape(comment),
        rule.decision,
        rule.subject,
        toml::Value::from(rule.patterns.clone())
    );
    text.extend(
        (!rule.except.is_empty())
            .then(|| format!("except = {}\n", toml::Value::from(rule.except.clone()))),
    );
    if let Some(message) = rule.message.as_deref() {
        text += &format!("message = {}\n", toml::Value::from(message));
    }
    if !rule.secrets.is_empty() {
        text += &format!("secrets = {}\n", toml::Value::from(rule.secrets.clone()));
    }
    if rule.host {
        text += "host = true\n";
    }
    text
}
