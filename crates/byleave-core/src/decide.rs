//! The one function that decides.

use crate::effect::{Command, Effect, Place};
use crate::mode::Mode;
use crate::push::RefChange;
use crate::request::Reason;
use crate::rule::{Match, Rule, Subject, Verdict, is_localhost};
use crate::session::{Provenance, Session};
use std::collections::BTreeSet;
use std::path::Path;

/// The session, as far as a decision depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Situation<'a> {
    pub mode: Mode,
    pub provenance: Provenance,
    pub workspace: &'a Path,
}

impl<'a> Situation<'a> {
    pub fn of(session: &'a Session) -> Self {
        Self { mode: session.mode, provenance: session.provenance, workspace: &session.workspace }
    }
}

/// The verdict on one effect.
#[derive(Clone, Debug)]
pub struct Finding<'r> {
    pub verdict: Verdict,
    /// `None` when the mode decided.
    pub rule: Option<&'r Rule>,
    pub why: String,
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Decision<'r> {
    pub verdict: Verdict,
    /// One for each effect, in order.
    pub findings: Vec<Finding<'r>>,
    /// Whoever allows it has to be in each of these groups, and not the session's owner.
    pub second_person: BTreeSet<String>,
}

/// Judges each effect on its own. The strictest verdict wins, and an action with no known effect asks.
pub fn decide<'r>(effects: &[Effect], context: Situation<'_>, rules: &[&'r Rule]) -> Decision<'r> {
    let findings: Vec<_> = effects.iter().map(|effect| judge(effect, context, rules)).collect();
    let covers_any = |rule: &&&Rule| {
        effects.iter().any(|effect| rule.matches(effect, context.workspace) != Match::No)
    };
    let naming_groups = rules.iter().filter(|rule| rule.spec.second_person.is_some());
    Decision {
        second_person: naming_groups
            .filter(covers_any)
            .filter_map(|rule| rule.spec.second_person.clone())
            .collect(),
        verdict: findings.iter().map(|finding| finding.verdict).max().unwrap_or(Verdict::Ask),
        findings,
    }
}

fn judge<'r>(effect: &Effect, context: Situation<'_>, rules: &[&'r Rule]) -> Finding<'r> {
    if matches!(effect.path(), Some((_, Place::Own))) {
        return Finding {
            verdict: Verdict::Deny,
            rule: None,
            why: "byleave's own files are closed to agents".into(),
        };
    }
    // The id breaks ties, so that not even the rule that is named depends on the order of rules.
    let strictest = rules
        .iter()
        .filter_map(|rule| match rule.matches(effect, context.workspace) {
            Match::Yes => Some((rule.spec.decision, true, *rule)),
            Match::Maybe => Some((Verdict::Ask, false, *rule)),
            Match::No => None,
        })
        .max_by_key(|(verdict, certain, rule)| {
            (
                *verdict,
                rule.spec.second_person.is_some(),
                *certain,
                rule.spec.when_exposed,
                &rule.id,
            )
        });
    let (by_mode, why) = by_mode(effect, context.mode);
    let by_rule = |verdict, rule: &'r Rule, verb: &str| Finding {
        verdict,
        rule: Some(rule),
        why: format!("{verb} {}", rule.spec.origin),
    };
    let unruled = |why: &str| Finding { verdict: by_mode, rule: None, why: why.to_owned() };
    match strictest {
        Some((Verdict::Deny, _, rule)) => by_rule(Verdict::Deny, rule, "denied by"),
        Some((Verdict::Ask, true, rule)) => by_rule(Verdict::Ask, rule, "asked for by"),
        Some((Verdict::Ask, false, rule)) => {
            let maybe = match effect {
                Effect::Push(_) => "this may be another address of the remote in",
                _ if rule.spec.subject == Subject::Push => {
                    "on the host byleave cannot see what is pushed, so it may match"
                }
                _ => "a computed word could make it match",
            };
            by_rule(Verdict::Ask, rule, maybe)
        }
        Some((Verdict::Allow, ..))
            if by_mode == Verdict::Allow || context.mode == Mode::AskAlways =>
        {
            unruled(&why)
        }
        Some((Verdict::Allow, _, rule))
            if context.provenance.is_exposed()
                && effect.reaches_out()
                && !rule.spec.when_exposed =>
        {
            unruled("a rule allows it, but the session has seen external content and read a secret")
        }
        Some((Verdict::Allow, _, rule)) => by_rule(Verdict::Allow, rule, "allowed by"),
        None => unruled(&why),
    }
}

/// The table of modes.
fn by_mode(effect: &Effect, mode: Mode) -> (Verdict, String) {
    use Mode::{Ask, FullAccess, ReadOnly, Sandbox};
    let (runs_in, what): (&[Mode], &str) = match effect {
        Effect::Talk { .. } => (Mode::ALL, "touches nothing"),
        Effect::Search { .. } => (&[ReadOnly, Ask, Sandbox], "searches the web"),
        Effect::Read { place: Place::Workspace, .. } => {
            (&[ReadOnly, Ask, Sandbox], "reads in the workspace")
        }
        Effect::Read { place: Place::Scratch | Place::System | Place::Protected, .. } => {
            (&[ReadOnly, Ask, Sandbox], "reads a file")
        }
        Effect::Read { place: Place::Secret, .. } => (&[], "reads a secret"),
        Effect::Read { .. } => (&[], "reads outside the workspace"),
        Effect::Write { place: Place::Workspace, .. } => {
            (&[Sandbox], "changes a file in the workspace")
        }
        Effect::Write { place: Place::Scratch, .. } => {
            (&[ReadOnly, Sandbox], "writes to scratch space")
        }
        Effect::Write { place: Place::Protected, .. } => {
            (&[], "changes a file that takes effect outside the sandbox")
        }
        Effect::Write { place: Place::Secret, .. } => (&[], "changes a secret"),
        Effect::Write { place: Place::Unkept, .. } => (&[], "changes a file that undo cannot keep"),
        Effect::Write { .. } => (&[], "writes outside the workspace"),
        Effect::Command(Command { needs_rule: false, .. }) => {
            (&[ReadOnly, Ask, Sandbox], "needs no rule of its own")
        }
        Effect::Command(Command { host: false, .. }) => {
            (&[ReadOnly, Sandbox], "runs in the sandbox")
        }
        Effect::Opaque { host: false, why, .. } => (&[ReadOnly, Sandbox], why),
        Effect::Opaque { why, .. } if mode != FullAccess => {
            return (Verdict::Ask, format!("{why}, on the host"));
        }
        Effect::Command(_) | Effect::Opaque { .. } => (&[], "runs on the host, with your rights"),
        Effect::Connect { domain, .. } if is_localhost(domain) => {
            (&[], "reaches a service on your own machine")
        }
        Effect::Connect { .. } => (&[], "uses the network"),
        Effect::Socket { path } => (&[], crate::socket::what_it_gives(path)),
        Effect::Push(push) => match push.change {
            RefChange::Create | RefChange::Advance => (&[], "pushes with your login"),
            RefChange::Force => (&[], "FORCES a push, by which the remote can lose commits"),
            RefChange::Delete => (&[], "DELETES this from the remote"),
        },
        Effect::ApiCall { .. } => (&[], "may change something, with your credential"),
        Effect::GivenSecret { .. } => {
            (&[], "the command gets this secret, whose values are struck from its output")
        }
        Effect::Tool { .. } => (&[], "calls a tool that byleave cannot confine"),
        Effect::ServerNeed { .. } => (&[], "the agent's sandbox does not have this"),
        Effect::Submit => (&[], "submitted code runs once it is approved"),
        Effect::Question => (&[], "the agent itself asks for permission"),
    };
    if mode == FullAccess || runs_in.contains(&mode) {
        (Verdict::Allow, format!("{what}; {mode} mode allows it"))
    } else if runs_in.is_empty() {
        (Verdict::Ask, what.to_owned())
    } else if mode == Mode::AskAlways {
        (Verdict::Ask, "ask-always mode asks every time".into())
    } else {
        (Verdict::Ask, format!("{what}; no rule allows it in {mode} mode"))
    }
}

impl<'r> Decision<'r> {
    /// The findings that made the verdict what it is.
    pub fn deciding(&self) -> impl Iterator<Item = (usize, &Finding<'r>)> {
        self.findings.iter().enumerate().filter(|(_, finding)| finding.verdict == self.verdict)
    }

    pub fn reasons(&self) -> Vec<Reason> {
        self.deciding()
            .map(|(effect, finding)| Reason { effect, why: finding.why.clone() })
            .collect()
    }

    /// The rules that decided, each once.
    pub fn rules(&self) -> Vec<&'r Rule> {
        let mut rules: Vec<_> = self.deciding().filter_map(|(_, finding)| finding.rule).collect();
        rules.sort_by_key(|rule| &rule.id);
        rules.dedup_by_key(|rule| &rule.id);
        rules
    }

    /// What the model is told about an action that does not run.
    pub fn explanation(&self, effects: &[Effect]) -> String {
        let mut sentences: Vec<String> = Vec::new();
        for (index, finding) in self.deciding().take(5) {
            let part = crate::text::shorten(
                &effects.get(index).map(Effect::part).unwrap_or_default(),
                200,
            );
            let message =
                finding.rule.and_then(|rule| rule.spec.message.as_deref()).unwrap_or_default();
            sentences.push(format!("`{part}`: {}. {message}", finding.why).trim_end().to_owned());
        }
        sentences.dedup();
        sentences.join(" ")
    }
}
