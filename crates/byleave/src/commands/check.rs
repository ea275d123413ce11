//! `byleave check`

use crate::flags::Format;
use crate::local;
use crate::local::current_directory;
use crate::output::{self, say, table};
use byleave_assess::assessor::{Assessor, ExtraAccess};
use byleave_assess::place::Places;
use byleave_core::action::{Action, Program};
use byleave_core::decide::{Situation, decide};
use byleave_core::effect::Effect;
use byleave_core::mode::Mode;
use byleave_core::request::group_names;
use byleave_core::rule::{Rule, RuleSpec, Subject, Verdict, may_push};
use byleave_core::session::Session;
use byleave_core::text::escape;
use byleave_core::{Result, scope};
use byleave_host::home::{Home, user_home};
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Check {
    /// The mode to decide in [default: the policy's, else sandbox]
    #[arg(long)]
    mode: Option<Mode>,
    /// Use the rules of this file alone
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Judge it as a command on the host
    #[arg(long)]
    host: bool,
    #[command(flatten)]
    format: Format,
    /// The shell line. Several words are joined with spaces
    #[arg(required = true, trailing_var_arg = true)]
    line: Vec<String>,
}

impl Check {
    pub fn run(self, home: &Home) -> Result<()> {
        let workspace = local::workspace()?;
        let user_home = user_home()?;
        let policy = match &self.policy {
            Some(file) => local::draft_alone(file, &workspace)?,
            None => local::policy(home, &workspace, &local::stored_rules(home, &workspace)?, None)?,
        };
        let mode = self.mode.unwrap_or(policy.settings.mode);
        let (locks, wanted) = (&policy.settings.locks, mode);
        let mode = locks.nearest_mode(wanted);
        if let Err(refusal) = locks.check_mode(wanted) {
            output::note(refusal.cause);
        }
        let session = Session {
            id: "check".into(),
            workspace: workspace.into(),
            home: user_home.into(),
            mode,
            ..Session::default()
        };
        let scan = |root: &Path, _| {
            byleave_workspace::scan::once(root, &session.home, &policy.settings.guarded)
        };

        let mut assessor = Assessor::new(
            Places::new(&session, &policy.settings, home),
            Action { cwd: current_directory()?.into(), ..Action::default() },
            &scan,
        );
        assessor.run(
            Program::Line(self.line.join(" ")),
            &ExtraAccess { host: self.host, ..ExtraAccess::default() },
        )?;

        let action = assessor.action;
        let rules = policy.rules.iter().collect::<Vec<&Rule>>();
        let context =
            Situation { mode, provenance: session.provenance, workspace: &session.workspace };
        let decision = decide(&action.effects, context, &rules);
        let mut scope =
            scope::offer(&action.effects, &action.targets, context, &rules, &session.home);
        if locks.check_rules(&scope).is_err() {
            scope.clear();
        }
        let parts = action.effects.iter().zip(&decision.findings);
        if self.format.json {
            let parts = parts.map(|(effect, finding)| {
                let rule = finding.rule.map(|rule| &rule.spec);
                json!({
                    "part": effect.part(),
                    "decision": finding.verdict,
                    "why": finding.why,
                    "rule": rule.map(|rule| &rule.origin),
                    "message": rule.and_then(|rule| rule.message.as_ref()),
                    "effect": effect,
                })
            });
            return output::json(&json!({
                "decision": decision.verdict,
                "mode": mode,
                "confinement": action.confinement(),
                "parts": parts.collect::<Vec<_>>(),
                "scope": scope,
                "second_person": decision.second_person,
                "organisations": policy.organisations,
            }));
        }
        say(format!("{} in {mode} mode\n", decision.verdict));
        let rows = parts.map(|(effect, finding)| {
            let verb = match effect {
                Effect::Read { .. } => "read ",
                Effect::Write { .. } => "write ",
                _ => "",
            };
            let message = finding
                .rule
                .and_then(|rule| rule.spec.message.as_ref())
                .map(|message| format!(": {message}"))
                .unwrap_or_default();
            [
                finding.verdict.to_string(),
                byleave_core::text::shorten(&format!("{verb}{}", effect.part()), 60),
                format!("{}{message}", finding.why),
            ]
        });
        table(["", "PART", "WHY"], rows, "");
        if decision.verdict == Verdict::Ask && !decision.second_person.is_empty() {
            let groups = group_names(&decision.second_person);
            say(escape(&format!("It needs the answer of someone else in {groups}.")));
        }
        if !self.host && action.effects.iter().any(may_push) {
            say(
                "The push itself is judged when git makes it. It asks, unless a push rule decides.",
            );
            for rule in rules.iter().filter(|rule| rule.spec.subject == Subject::Push) {
                let RuleSpec { decision, origin, .. } = &rule.spec;
                say(escape(&format!("  {decision} {}, by {origin}", rule.spec.shown())));
            }
        }
        for organisation in &policy.organisations {
            say(escape(&format!(
                "This is under {}, from {}.",
                organisation.title(),
                organisation.source
            )));
        }
        if !scope.is_empty() {
            say(format!(
                "\n\"Always\" would save: {}",
                escape(&scope.iter().map(RuleSpec::shown).collect::<Vec<_>>().join("; "))
            ));
        }
        for warning in &policy.warnings {
            output::note(warning);
        }
        Ok(())
    }
}
