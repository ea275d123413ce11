//! What an organisation's policy has beyond a user's: a name, a version, an expiry, and locks.

use crate::effect::Effect;
use crate::mode::Mode;
use crate::rule::{RuleSpec, Subject, Verdict};
use crate::session::Options;
use crate::text::OsText;
use crate::{Code, Failure, Result, Timestamp};
use serde::{Deserialize, Serialize};

/// How each rule's origin starts if the rule is an organisation's.
pub const TITLE: &str = "the organisation's policy";

crate::named_enum! {
    /// What a machine does once its organisation's policy has expired.
    #[derive(Default)]
    WhenExpired { Keep = "keep", #[default] Ask = "ask", Stop = "stop" }
}

impl WhenExpired {
    /// Completes "once it has expired, …".
    pub fn description(self) -> &'static str {
        match self {
            Self::Keep => "it goes on applying",
            Self::Ask => "no allow rule applies, so whatever leaves the sandbox asks",
            Self::Stop => "nothing runs",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Organisation {
    pub name: Option<String>,
    pub version: Option<u64>,
    pub expires_at: Option<Timestamp>,
    pub when_expired: WhenExpired,
    /// The file or the server that it comes from.
    pub source: String,
}

impl Organisation {
    /// What messages call it. It has no comma, since a list of origins is joined with commas.
    pub fn title(&self) -> String {
        let version = self.version.map(|version| format!("version {version}"));
        let name = self.name.as_ref().map(|name| name.replace(',', ""));
        match Vec::from_iter(name.into_iter().chain(version)).join(" ") {
            details if details.is_empty() => TITLE.to_owned(),
            details => format!("{TITLE} ({details})"),
        }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expires_at| now >= expires_at)
    }

    /// Says when it expires, and what then happens.
    pub fn expiry(&self, now: Timestamp) -> Option<String> {
        let (day, then) = (self.expires_at?.strftime("%F %R UTC"), self.when_expired.description());
        Some(if self.has_expired(now) {
            format!("expired on {day}; until it is renewed, {then}")
        } else {
            format!("expires on {day}, after which {then}")
        })
    }
}

crate::named_enum! {
    /// A way in which a user or a project can add access. The first eight are allow rules, by their subject.
    Addition {
        Command = "command",
        Read = "read",
        Write = "write",
        Domain = "domain",
        Tool = "tool",
        Socket = "socket",
        Push = "push",
        Api = "api",
        /// An allow rule that covers the host.
        Host = "host",
        /// An allow rule that gives secrets to a command, or an exception to the list of secrets.
        Secrets = "secrets",
        /// More files or variables for a sandbox, or an exception to the list of protected files.
        Sandbox = "sandbox",
        Credential = "credential",
    }
}

impl Addition {
    /// Empty for a rule that restricts.
    pub fn of_rule(rule: &RuleSpec) -> Vec<Self> {
        if rule.decision != Verdict::Allow {
            return Vec::new();
        }
        let mut additions = vec![match rule.subject {
            Subject::Command => Self::Command,
            Subject::Read => Self::Read,
            Subject::Write => Self::Write,
            Subject::Domain => Self::Domain,
            Subject::Tool => Self::Tool,
            Subject::Socket => Self::Socket,
            Subject::Push => Self::Push,
            Subject::Api => Self::Api,
        }];
        additions.extend(rule.host.then_some(Self::Host));
        additions.extend((!rule.secrets.is_empty()).then_some(Self::Secrets));
        additions
    }

    /// What a rule has to add so that it allows this effect.
    pub fn to_allow(effect: &Effect) -> Vec<Self> {
        match effect {
            _ if effect.is_on_host() => vec![Self::Command, Self::Host],
            Effect::Command(_) | Effect::Opaque { .. } => vec![Self::Command],
            Effect::GivenSecret { .. } => vec![Self::Command, Self::Secrets],
            Effect::Read { .. } => vec![Self::Read],
            Effect::Write { .. } => vec![Self::Write],
            Effect::Connect { .. } => vec![Self::Domain],
            Effect::Socket { .. } => vec![Self::Socket],
            Effect::Push(_) => vec![Self::Push],
            Effect::ApiCall { .. } => vec![Self::Api],
            Effect::Talk { .. }
            | Effect::Search { .. }
            | Effect::Tool { .. }
            | Effect::ServerNeed { .. }
            | Effect::Submit
            | Effect::Question => vec![Self::Tool],
        }
    }
}

/// One limit that neither a user nor a project can loosen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lock {
    LoosestMode(Mode),
    ConfinedAgent,
    MayAdd(Vec<Addition>),
}

impl Lock {
    fn forbids(&self, mode: Mode) -> bool {
        matches!(self, Self::LoosestMode(loosest) if !mode.is_within(*loosest))
    }
}

impl std::fmt::Display for Lock {
    /// Completes "the organisation's policy …".
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::LoosestMode(mode) => write!(f, "allows no looser mode than {mode}"),
            Self::ConfinedAgent => f.write_str("lets an agent run only in its own sandbox"),
            Self::MayAdd(additions) if additions.is_empty() => {
                f.write_str("lets no user or project add access")
            }
            Self::MayAdd(additions) => {
                let names = Vec::from_iter(additions.iter().map(|addition| addition.name()));
                write!(f, "lets a user or project add only: {}", names.join(", "))
            }
        }
    }
}

/// The locks of all the policies that apply, each with its policy's title. All of them hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locks(pub Vec<(Lock, String)>);

impl Locks {
    fn check(&self, forbids: impl Fn(&Lock) -> bool) -> Result<()> {
        match self.0.iter().find(|(lock, _)| forbids(lock)) {
            Some((lock, title)) => {
                Err(Failure::refusal(format!("{title} {lock}")).code(Code::Refused))
            }
            None => Ok(()),
        }
    }

    pub fn check_mode(&self, mode: Mode) -> Result<()> {
        self.check(|lock| lock.forbids(mode))
            .map_err(|refusal| refusal.hint(format!("use {} mode", self.nearest_mode(mode))))
    }

    /// This mode if it is allowed, and otherwise the loosest that is.
    pub fn nearest_mode(&self, mode: Mode) -> Mode {
        let is_allowed = |mode: &Mode| !self.0.iter().any(|(lock, _)| lock.forbids(*mode));
        // `read-only` and `ask` are not ordered, so neither stands in for the other.
        let tighter = Mode::ALL.iter().rev().copied().filter(|other| other.is_within(mode));
        tighter.into_iter().find(is_allowed).unwrap_or(Mode::AskAlways)
    }

    pub fn check_unconfined(&self) -> Result<()> {
        self.check(|lock| *lock == Lock::ConfinedAgent).map_err(|refusal| {
            refusal.hint("start the agent with `byleave run`, without --unconfined or full-access")
        })
    }

    pub fn check_additions(&self, wanted: &[Addition]) -> Result<()> {
        self.check(|lock| match lock {
            Lock::MayAdd(allowed) => wanted.iter().any(|addition| !allowed.contains(addition)),
            _ => false,
        })
    }

    /// For directories that a session is to change beside its workspace.
    pub fn check_directories(&self, added: &[OsText]) -> Result<()> {
        let wanted: &[Addition] = if added.is_empty() { &[] } else { &[Addition::Sandbox] };
        self.check_additions(wanted).map_err(|refusal| refusal.hint("leave out --add-dir"))
    }

    pub fn check_options(&self, options: &Options) -> Result<()> {
        options.mode.map_or(Ok(()), |mode| self.check_mode(mode))?;
        self.check_directories(&options.add_dirs)
    }

    pub fn check_rules<'r>(&self, rules: impl IntoIterator<Item = &'r RuleSpec>) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        rules.into_iter().try_for_each(|rule| self.check_additions(&Addition::of_rule(rule)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_mode_is_allowed_and_never_looser_than_the_wanted_one() {
        for first in Mode::ALL {
            for second in Mode::ALL {
                let locks = [first, second].map(|mode| (Lock::LoosestMode(*mode), String::new()));
                let locks = Locks(locks.into());
                for wanted in Mode::ALL {
                    let nearest = locks.nearest_mode(*wanted);
                    assert!(locks.check_mode(nearest).is_ok() && nearest.is_within(*wanted));
                    assert_eq!(nearest == *wanted, locks.check_mode(*wanted).is_ok());
                }
            }
        }
    }
}
