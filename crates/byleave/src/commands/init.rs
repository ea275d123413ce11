//! `byleave init`

mod agents;
mod hosts;
mod tokens;

use crate::output::{self, say};
use crate::{local, policy_text};
use byleave_assess::policy::{self, PolicyFile};
use byleave_core::rule::{RuleSpec, Subject, Verdict};
use byleave_core::text::escape;
use byleave_core::{Failure, Result};
use byleave_host::home::{self, Home, user_home};
use std::path::PathBuf;

const OPENING: &str = "\
# Your byleave policy. `byleave check -- COMMAND` says what it decides for a command.

# Work inside the project runs unasked, in the sandbox. With \"ask\", each command and change asks.
mode = \"sandbox\"
";

#[derive(clap::Args)]
pub struct Init {
    /// Write the policy without asking
    #[arg(long)]
    yes: bool,
}

/// What was found on this machine, and the lines that would follow from it.
struct Proposal {
    user_home: PathBuf,
    /// The project, or else the current directory.
    here: PathBuf,
    /// What the policy has already is not proposed again.
    present: PolicyFile,
    findings: Vec<(&'static str, String)>,
    paragraphs: Vec<String>,
}

impl Proposal {
    fn report(&mut self, label: &'static str, found: &[String], otherwise: &str) {
        let text = if found.is_empty() { otherwise.to_owned() } else { found.join(", ") };
        self.findings.push((label, text));
    }

    fn propose(&mut self, mut rule: RuleSpec, comment: &str) {
        // A pattern that the user has in any rule is one that they have decided on.
        let alike = || self.present.rules.iter().filter(|it| it.spec.subject == rule.subject);
        let mut known = Vec::from_iter(alike().flat_map(|it| it.spec.patterns.clone()));
        rule.patterns.retain(|pattern| {
            let is_new = !known.contains(pattern);
            known.push(pattern.clone());
            is_new
        });
        if !rule.patterns.is_empty() {
            self.paragraphs.push(policy_text::rule(&rule, comment));
        }
    }

    fn allow_hosts(&mut self, hosts: Vec<String>, comment: &str) {
        let rule = RuleSpec {
            decision: Verdict::Allow,
            subject: Subject::Domain,
            patterns: hosts,
            ..RuleSpec::default()
        };
        self.propose(rule, comment);
    }

    /// Of the user's files, by their paths in the home. One that is missing or unreadable says nothing.
    fn read_all(&self, files: &[&str]) -> String {
        let texts = files.iter().filter_map(|file| std::fs::read(self.user_home.join(file)).ok());
        let texts = texts.map(|bytes| {
            String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace('\r', "\n")
        });
        Vec::from_iter(texts).join("\n")
    }
}

fn is_on_path(program: &str) -> bool {
    byleave_agents::launch::find_program(program.as_ref()).is_some()
}

impl Init {
    pub fn run(self, home: &Home) -> Result<()> {
        local::require_person("change the policy")?;
        let (file, here) =
            (home.policy(), local::workspace().or_else(|_| local::current_directory())?);
        let before = policy::read(&file)?;
        let mut proposal = Proposal {
            user_home: user_home()?,
            present: local::parse(before.as_deref(), &file, &here)?,
            here: here.clone(),
            findings: Vec::new(),
            paragraphs: Vec::from_iter(before.is_none().then(|| OPENING.to_owned())),
        };
        let first_agent = agents::survey(&mut proposal)?;
        hosts::survey_toolchains(&mut proposal);
        hosts::survey_remotes(&mut proposal);
        tokens::survey(&mut proposal);
        for (label, text) in &proposal.findings {
            say(format!("{label:<12}{}", escape(text)));
        }
        let lines = proposal.paragraphs.join("\n");
        if lines.is_empty() {
            say(format!("\n{} covers all of that already.", file.display()));
        } else {
            let verb = if before.is_none() { "Write this to" } else { "Add this to" };
            say("");
            lines.lines().for_each(|line| say(format!("  │ {line}").trim_end()));
            say("");
            let question = format!("{verb} {}?", file.display());
            let is_wanted = self.yes || (output::has_person() && output::confirm(&question)?);
            if !is_wanted {
                return Err(Failure::refusal("nothing was written").hint("pass --yes to write it"));
            }
            home::make_private(&home.config)?;
            policy_text::append(&file, &lines, &here)?;
            say(format!("Wrote {}.", file.display()));
        }
        say(match first_agent {
            Some(agent) => format!("Next, in a project: byleave run -- {agent}"),
            None => "Next: install an agent, or try `byleave demo`, which needs none.".to_owned(),
        });
        Ok(())
    }
}
