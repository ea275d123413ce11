//! A standing allow, ask or deny.

mod command;
mod path;

pub use command::{CommandPattern, quote_exact, wildcard_match};
pub use path::PathPattern;

use crate::Timestamp;
use crate::effect::{Effect, Place};
use crate::id::{SessionId, TurnId};
use crate::text::{self, OsText};
use serde::{Deserialize, Serialize};
use std::path::Path;

crate::named_enum! {
    /// Ordered by strictness.
    #[derive(PartialOrd, Ord, Default)]
    Verdict { Allow = "allow", #[default] Ask = "ask", Deny = "deny" }
}

crate::named_enum! {
    /// How long a saved scope lasts.
    Lifetime { Turn = "turn", Session = "session", Always = "always" }
}

impl Lifetime {
    /// Completes "saved …".
    pub fn description(self) -> &'static str {
        match self {
            Self::Turn => "for this turn",
            Self::Session => "for this session",
            Self::Always => "for every session",
        }
    }
}

crate::named_enum! {
    /// What a rule's patterns are matched against.
    #[derive(Default, PartialOrd, Ord)]
    Subject { #[default] Command = "command", Read = "read", Write = "write", Domain = "domain", Tool = "tool" }
}

/// A rule as it is written and stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleSpec {
    pub decision: Verdict,
    pub subject: Subject,
    pub patterns: Vec<String>,
    pub except: Vec<String>,
    pub message: Option<String>,
    /// Whether an allow rule also covers running the command on the host.
    pub host: bool,
    /// Set on a directory saved from a prompt, which must not open the secrets and protected files in it.
    pub ordinary_files_only: bool,
    /// Set on an agent's own rule, which covers a file where an action names it, but does not hide it from programs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub leaves_visible: bool,
    /// Where it comes from: a file and line, or the prompt that saved it.
    pub origin: String,
}

impl RuleSpec {
    pub fn new(decision: Verdict, subject: Subject, pattern: impl Into<String>) -> Self {
        Self { decision, subject, patterns: vec![pattern.into()], ..Self::default() }
    }

    /// Whether sandboxes hide the files that it covers.
    pub fn hides(&self) -> bool {
        self.subject == Subject::Read && self.decision == Verdict::Deny && !self.leaves_visible
    }

    /// What the rule covers, in a line. Not escaped.
    pub fn shown(&self) -> String {
        let except = if self.except.is_empty() {
            String::new()
        } else {
            format!(" except {}", self.except.join(", "))
        };
        let host = if self.host { " (on the host too)" } else { "" };
        format!("{} {}{except}{host}", self.subject, self.patterns.join(", "))
    }
}

/// A rule saved from a prompt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedRule {
    pub id: String,
    pub spec: RuleSpec,
    pub owner: String,
    pub project: OsText,
    pub lifetime: Lifetime,
    pub session: SessionId,
    pub turn: TurnId,
    pub created_at: Timestamp,
}

impl SavedRule {
    pub fn applies_to(&self, session: &str, turn: &str) -> bool {
        match self.lifetime {
            Lifetime::Always => true,
            Lifetime::Session => self.session == session,
            Lifetime::Turn => self.session == session && self.turn == turn,
        }
    }

    pub fn compile(&self) -> Result<Rule, PatternError> {
        let origin = format!("saved rule {}", self.id);
        Ok(Rule { id: self.id.clone(), ..Rule::new(RuleSpec { origin, ..self.spec.clone() })? })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the pattern `{pattern}` {problem}")]
pub struct PatternError {
    pub pattern: String,
    pub problem: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Match {
    No,
    /// The answer depends on a word that the shell computes.
    Maybe,
    Yes,
}

/// Whether a pattern also matches other spellings of what it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    Strict,
    Loose,
}

impl From<bool> for Match {
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}

#[derive(Clone, Debug)]
enum Pattern {
    Command(CommandPattern),
    Path(PathPattern),
    /// A domain, with a port if the pattern names one.
    Domain(String, Option<u16>),
    Tool(String),
}

/// A rule that is ready to match.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Stable while the rule's meaning is, so that its use count survives edits elsewhere in the file.
    pub id: String,
    pub spec: RuleSpec,
    patterns: Vec<Pattern>,
    except: Vec<Pattern>,
}

impl Rule {
    pub fn new(spec: RuleSpec) -> Result<Self, PatternError> {
        let compile = |texts: &[String]| {
            texts.iter().map(|text| Pattern::new(spec.subject, text)).collect::<Result<Vec<_>, _>>()
        };
        let patterns = compile(&spec.patterns)?;
        let except = compile(&spec.except)?;
        let mut id = text::digest(format!("{} {}", spec.decision, spec.shown()));
        id.truncate(8);
        Ok(Self { id, spec, patterns, except })
    }

    /// A rule that restricts matches loosely and its exceptions strictly. For an allow rule it is the reverse.
    pub fn matches(&self, effect: &Effect, workspace: &Path) -> Match {
        let restricts = self.spec.decision != Verdict::Allow;
        let applies = match (self.spec.subject, effect) {
            (Subject::Command, Effect::Command(command)) => {
                restricts || self.spec.host || !command.host
            }
            (Subject::Command, Effect::Opaque { .. }) => restricts,
            (Subject::Read, Effect::Read { place, .. })
            | (Subject::Write, Effect::Write { place, .. }) => {
                !(self.spec.ordinary_files_only
                    && matches!(place, Place::Secret | Place::Protected))
            }
            (Subject::Domain, Effect::Connect { .. }) | (Subject::Tool, Effect::Submit) => true,
            (Subject::Tool, Effect::Tool { .. } | Effect::Talk { .. } | Effect::Search { .. }) => {
                true
            }
            _ => false,
        };
        if !applies {
            return Match::No;
        }
        let best = |patterns: &[Pattern], matching| {
            let matches =
                patterns.iter().map(|pattern| pattern.matches(effect, workspace, matching));
            matches.max().unwrap_or(Match::No)
        };
        // Doubt always counts against the action: for a rule that restricts, and for an exception to one that allows.
        let (for_patterns, for_exceptions) = if restricts {
            (Matching::Loose, Matching::Strict)
        } else {
            (Matching::Strict, Matching::Loose)
        };
        match best(&self.patterns, for_patterns) {
            Match::No => Match::No,
            _ if best(&self.except, for_exceptions) != Match::No => Match::No,
            found => found,
        }
    }
}

impl Pattern {
    fn new(subject: Subject, text: &str) -> Result<Self, PatternError> {
        let parsed = match subject {
            _ if text.trim().is_empty() => Err("is empty".to_owned()),
            Subject::Command => CommandPattern::new(text).map(Self::Command),
            Subject::Read | Subject::Write => PathPattern::new(text).map(Self::Path),
            Subject::Domain => Self::domain(text.trim()),
            Subject::Tool => Ok(Self::Tool(text.trim().to_owned())),
        };
        parsed.map_err(|problem| PatternError { pattern: text.to_owned(), problem })
    }

    fn domain(text: &str) -> Result<Self, String> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !text.ends_with(']') => (name, port.parse().map(Some).ok()),
            _ => (text, Some(None)),
        };
        let bare = name.strip_prefix("*.").unwrap_or(name);
        let is_address = bare.starts_with('[') && bare.ends_with(']');
        let is_name = !bare.is_empty()
            && bare.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match port {
            Some(port) if name == "*" || is_name || is_address => {
                Ok(Self::Domain(name.trim_end_matches('.').to_ascii_lowercase(), port))
            }
            _ => Err("is not a domain; write `example.com`, `*.example.com` or \
                `example.com:8443`, with no scheme or path"
                .into()),
        }
    }

    fn matches(&self, effect: &Effect, workspace: &Path, matching: Matching) -> Match {
        let loosely = matching == Matching::Loose;
        match (self, effect) {
            (Self::Command(pattern), Effect::Command(command)) if loosely => {
                pattern.matches_loosely(&command.words)
            }
            (Self::Command(pattern), Effect::Command(command)) => {
                pattern.matches(&command.words).into()
            }
            (Self::Command(pattern), Effect::Opaque { .. }) => {
                (loosely && pattern.is_everything()).into()
            }
            (Self::Path(pattern), Effect::Read { path, .. } | Effect::Write { path, .. }) => {
                pattern.matches(path, workspace, matching).into()
            }
            (Self::Domain(name, wanted), Effect::Connect { domain, port }) => {
                // An address may be one on this machine or its network, so only a rule that spells it out allows it.
                let is_address =
                    domain.starts_with('[') || domain.parse::<std::net::Ipv4Addr>().is_ok();
                let is_named = if is_address && !loosely {
                    name == domain
                } else {
                    wildcard_match(name, domain)
                };
                (is_named && wanted.is_none_or(|wanted| wanted == *port)).into()
            }
            (
                Self::Tool(name),
                Effect::Tool { tool } | Effect::Talk { tool } | Effect::Search { tool },
            ) => wildcard_match(name, tool).into(),
            // A wildcard that was meant for outside tools must not let code run unread.
            (Self::Tool(name), Effect::Submit) => {
                (name == Effect::SUBMIT || loosely && wildcard_match(name, Effect::SUBMIT)).into()
            }
            _ => Match::No,
        }
    }
}
