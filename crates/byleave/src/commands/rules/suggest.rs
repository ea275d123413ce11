//! `byleave rules suggest`

use crate::flags::Format;
use crate::output::{self, note, say};
use crate::{local, policy_text};
use byleave_core::Result;
use byleave_core::scope::Suggestion;
use byleave_core::text::{OsText, counted, escape, shorten};
use byleave_host::home::Home;
use byleave_protocol::{Client, call};
use std::io::IsTerminal;

#[derive(clap::Args)]
pub struct Suggest {
    /// Save this suggestion for the project; can be repeated
    #[arg(long, value_name = "ID", conflicts_with = "json")]
    accept: Vec<String>,
    #[command(flatten)]
    format: Format,
}

impl Suggest {
    pub fn run(self, home: &Home) -> Result<()> {
        let project = OsText::from(byleave_assess::git::project(&local::workspace()?));
        if !self.accept.is_empty() {
            return self.accept.into_iter().try_for_each(|id| accept(home, &project, id));
        }
        let found = local::fetch(home, &call::Suggestions { project: Some(project.clone()) })?;
        let mut suggestions = Vec::from_iter(found.into_iter().flat_map(|(_, it)| it));
        if self.format.json {
            for suggestion in &mut suggestions {
                suggestion.example = byleave_core::redact::text(&suggestion.example);
            }
            return output::json(&suggestions);
        }
        if suggestions.is_empty() {
            say(
                "# Nothing to suggest: no narrow rule covers a request that you allowed in this project.",
            );
        } else if output::has_person() && std::io::stdout().is_terminal() {
            ask_about_each(home, &project, suggestions)?;
        } else {
            suggestions.iter().for_each(print_as_policy);
            note("`byleave rules suggest --accept ID` saves one for this project");
        }
        Ok(())
    }
}

fn saving(suggestion: &Suggestion) -> String {
    format!("would have saved {}", counted(suggestion.prompts_saved, "prompt"))
}

fn ask_about_each(home: &Home, project: &OsText, suggestions: Vec<Suggestion>) -> Result<()> {
    let count = suggestions.len();
    for (number, suggestion) in (1..).zip(suggestions) {
        say(format!("\n{number} of {count}: this {}", saving(&suggestion)));
        for rule in &suggestion.rules {
            say(format!("  allow {}", escape(&rule.shown())));
        }
        if !suggestion.rules.iter().any(|rule| rule.patterns.contains(&suggestion.example)) {
            say(format!("  such as {}", escape(&shorten(&suggestion.example, 100))));
        }
        if output::confirm("Save it for this project?")? {
            accept(home, project, suggestion.id)?;
        }
    }
    Ok(())
}

fn print_as_policy(suggestion: &Suggestion) {
    let mut comment = format!("{}: {}", suggestion.id, saving(suggestion));
    for rule in &suggestion.rules {
        if rule.ordinary_files_only {
            comment += "; in a policy file, it opens the secrets in there too";
        }
        say(policy_text::rule(rule, &comment));
        comment = "together with this".into();
    }
}

fn accept(home: &Home, project: &OsText, id: String) -> Result<()> {
    let saved = Client::start(home)?
        .call(&call::AcceptSuggestion { id, project: Some(project.clone()) })?;
    for rule in saved {
        say(format!(
            "Saved: allow {}. `byleave rules revoke {}` removes it.",
            escape(&rule.spec.shown()),
            rule.id
        ));
    }
    Ok(())
}
