//! A standing allow, ask or deny.

mod api;
mod command;
mod path;
mod push;

pub use command::{CommandPattern, quote_exact, wildcard_match};
pub use path::PathPattern;
pub use push::may_push;

use crate::Timestamp;
use crate::effect::{Effect, Place};
use crate::id::{SessionId, TurnId};
use crate::text::{self, OsText};
use api::{ApiPattern, Call};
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
    Subject {
        #[default] Command = "command", Read = "read", Write = "write", Domain = "domain", Tool = "tool",
        Socket = "socket", Push = "push", Api = "api",
    }
}

/// What a lock of an organisation's policy covers, which no pattern could name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blanket {
    /// Each command and MCP server on the host.
    Host,
    Everything,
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
    /// The secrets that an allow rule gives to its commands.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// Whether an allow rule also covers a forced push and a deletion. Any other rule then covers only those.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
    /// Set on a rule that was saved when the session had seen external content and read a secret. The person was shown
    /// that, so it holds in such a session.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub when_exposed: bool,
    /// On an ask rule, the group from which someone other than the session's owner has to answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub second_person: Option<String>,
    /// Stands in the place of the patterns, on a rule that restricts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blanket: Option<Blanket>,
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
        match self.blanket {
            Some(Blanket::Host) => return "anything on the host".into(),
            Some(Blanket::Everything) => return "everything".into(),
            None => {}
        }
        let except = if self.except.is_empty() {
            String::new()
        } else {
            format!(" except {}", self.except.join(", "))
        };
        let mut shown = format!("{} {}{except}", self.subject, self.patterns.join(", "));
        if !self.secrets.is_empty() {
            shown += &format!(" with the secret {}", self.secrets.join(", "));
        }
        let force = match self.decision {
            Verdict::Allow => " (forced or deleted too)",
            Verdict::Ask | Verdict::Deny => " (only if forced or deleted)",
        };
        let remarks = [
            (self.host, " (on the host too)"),
            (self.force, force),
            (self.when_exposed, " (even after reading a secret)"),
        ];
        shown.extend(remarks.iter().filter(|(holds, _)| *holds).map(|(_, remark)| *remark));
        shown.extend(self.second_person.iter().map(|group| format!(" (someone else in {group})")));
        shown
    }
}

/// A rule as it was when it decided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DecidingRule {
    pub id: String,
    pub origin: String,
    /// Empty if the history has only the rule's id.
    pub text: String,
}

impl DecidingRule {
    pub fn new(id: &str, origin: &str, spec: &RuleSpec) -> Self {
        let text = text::shorten(&format!("{} {}", spec.decision, spec.shown()), 300);
        Self { id: id.into(), origin: origin.into(), text }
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
    /// This and the agent are empty in what the first release stored.
    #[serde(default)]
    pub session_title: String,
    #[serde(default)]
    pub agent: String,
    #[serde(default)]
    pub subagent: Option<String>,
    pub turn: TurnId,
    pub created_at: Timestamp,
}

impl SavedRule {
    /// Its project, and the agent, session and subagent for which it was saved. Not escaped.
    pub fn whose(&self) -> String {
        crate::label::whose(
            &self.project,
            &self.agent,
            &self.session_title,
            self.subagent.as_deref(),
        )
    }

    /// As the history names it.
    pub fn as_deciding(&self) -> DecidingRule {
        DecidingRule::new(&self.id, &self.origin(), &self.spec)
    }

    fn origin(&self) -> String {
        format!("saved rule {}", self.id)
    }

    pub fn compile(&self) -> Result<Rule, PatternError> {
        let origin = self.origin();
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
    Push {
        remote: String,
        reference: String,
    },
    Api(ApiPattern),
}

/// Whether this is one of the usual names for the machine itself. To rules they all mean the same.
pub fn is_localhost(domain: &str) -> bool {
    matches!(domain, "localhost" | "127.0.0.1" | "[::1]")
}

/// A rule that is ready to match.
#[derive(Clone, Debug)]
pub struct Rule {
    /// Stable while the rule's meaning is, so that its use count survives edits elsewhere in the file.
    pub id: String,
    pub spec: RuleSpec,
    patterns: Vec<Pattern>,
    except: Vec<Pattern>,
    secrets: Vec<Pattern>,
}

impl Rule {
    pub fn new(spec: RuleSpec) -> Result<Self, PatternError> {
        let compile = |subject, texts: &[String]| {
            texts.iter().map(|text| Pattern::new(subject, text)).collect::<Result<Vec<_>, _>>()
        };
        let patterns = compile(spec.subject, &spec.patterns)?;
        let except = compile(spec.subject, &spec.except)?;
        let secrets = compile(Subject::Read, &spec.secrets)?;
        let mut id = text::digest(format!("{} {}", spec.decision, spec.shown()));
        id.truncate(8);
        Ok(Self { id, spec, patterns, except, secrets })
    }

    /// A rule that restricts matches loosely and its exceptions strictly. For an allow rule it is the reverse.
    pub fn matches(&self, effect: &Effect, workspace: &Path) -> Match {
        let restricts = self.spec.decision != Verdict::Allow;
        if let Some(blanket) = self.spec.blanket {
            let is_hosted_server =
                matches!(effect, Effect::ServerNeed { need, .. } if need == "host");
            let covers = blanket == Blanket::Everything || effect.is_on_host() || is_hosted_server;
            return (restricts && covers).into();
        }
        // What a push on the host changes cannot be seen, and the asker's own yes must not be a way round.
        if self.spec.subject == Subject::Push
            && self.spec.second_person.is_some()
            && effect.is_on_host()
            && may_push(effect)
        {
            return Match::Maybe;
        }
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
            (Subject::Command, Effect::GivenSecret { .. }) => {
                let names_it =
                    |it: &Pattern| it.matches(effect, workspace, Matching::Strict) == Match::Yes;
                !restricts && self.secrets.iter().any(names_it)
            }
            (Subject::Read, Effect::GivenSecret { .. }) => !self.spec.ordinary_files_only,
            (Subject::Read | Subject::Write, Effect::Socket { .. }) => restricts,
            (Subject::Push, Effect::Push(push)) if restricts => {
                !self.spec.force || push.is_destructive()
            }
            (Subject::Push, Effect::Push(push)) => {
                push.options.is_empty() && (self.spec.force || !push.is_destructive())
            }
            (Subject::Domain, Effect::Connect { .. })
            | (Subject::Tool, Effect::Submit | Effect::ServerNeed { .. })
            | (Subject::Socket, Effect::Socket { .. })
            | (Subject::Api, Effect::ApiCall { .. }) => true,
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
            Subject::Read | Subject::Write | Subject::Socket => {
                PathPattern::new(text).map(Self::Path)
            }
            Subject::Push => Self::push(text.trim()),
            Subject::Api => ApiPattern::new(text.trim()).map(Self::Api),
            Subject::Domain => Self::domain(text.trim()),
            Subject::Tool => Ok(Self::Tool(text.trim().to_owned())),
        };
        parsed.map_err(|problem| PatternError { pattern: text.to_owned(), problem })
    }

    fn push(text: &str) -> Result<Self, String> {
        match text.rsplit_once(':') {
            Some((remote, reference)) if !remote.is_empty() && !reference.is_empty() => {
                Ok(Self::Push { remote: remote.into(), reference: reference.into() })
            }
            _ => Err("is not a remote and a branch; write `origin:feat/*`".into()),
        }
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
            (Self::Command(pattern), Effect::Command(command)) => (pattern.matches(&command.words)
                || command.without_idle_options().is_some_and(|words| pattern.matches(&words)))
            .into(),
            (Self::Command(pattern), Effect::Opaque { .. }) => {
                (loosely && pattern.is_everything()).into()
            }
            (Self::Command(pattern), Effect::GivenSecret { command, .. }) if loosely => {
                pattern.matches_loosely(command)
            }
            (Self::Command(pattern), Effect::GivenSecret { command, .. }) => {
                (!command.is_empty() && pattern.matches(command)).into()
            }
            (
                Self::Path(pattern),
                Effect::Read { path, .. }
                | Effect::Write { path, .. }
                | Effect::Socket { path }
                | Effect::GivenSecret { path, .. },
            ) => pattern.matches(path, workspace, matching).into(),
            (Self::Push { remote, reference }, Effect::Push(push)) => {
                // A command can spell a remote's address so that it is not known by its name.
                let is_unnamed = push.remote == push.url;
                let is_remote =
                    wildcard_match(remote, &push.remote) || wildcard_match(remote, &push.url);
                // `*` is for branches. A tag can start a release, so it has to be named as `refs/tags/*`.
                let is_branch = push.short_name() != push.reference;
                let is_reference = (wildcard_match(reference, push.short_name())
                    && (is_branch || loosely))
                    || (reference.starts_with("refs/")
                        && wildcard_match(reference, &push.reference));
                match (is_reference, is_remote) {
                    (true, true) => Match::Yes,
                    (true, false) if loosely && is_unnamed => Match::Maybe,
                    _ => Match::No,
                }
            }
            (Self::Api(pattern), Effect::ApiCall { method, domain, port, path, .. }) => {
                let call = Call { method, domain, port: *port, path };
                if loosely { pattern.matches_loosely(&call) } else { pattern.matches(&call) }.into()
            }
            (Self::Domain(name, wanted), Effect::Connect { domain, port }) => {
                // An address may be one on this machine or its network, so only a rule that spells it out allows it.
                let is_address =
                    domain.starts_with('[') || domain.parse::<std::net::Ipv4Addr>().is_ok();
                let is_named = if is_localhost(domain) && is_localhost(name) {
                    true
                } else if (is_address || is_localhost(domain)) && !loosely {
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
            (Self::Tool(name), Effect::ServerNeed { .. }) => {
                (name.starts_with(Effect::SERVER) && wildcard_match(name, &effect.part())).into()
            }
            _ => Match::No,
        }
    }
}
