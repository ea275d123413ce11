//! One thing that an agent wants, in the form that is decided, shown and run.

use crate::code::Language;
use crate::effect::Effect;
pub use crate::mode::Confinement;
use crate::settings::{Limits, PathLists};
use crate::text::{self, OsText};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    pub tool: String,
    /// The tool's complete input as the JSON text that the agent sent, so that no number is rounded.
    pub input: String,
    /// The agent's own words about why.
    pub intent: Option<String>,
    pub cwd: OsText,
    pub effects: Vec<Effect>,
    /// What byleave executes. `None` where the agent carries out the action itself.
    pub run: Option<Run>,
    pub targets: Vec<Target>,
    /// What a person reads beside the effects. Filled in only for an action that asks.
    pub exhibits: Vec<Exhibit>,
    /// Whether its effects come from an application's description, and not from its input.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub described: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub program: Program,
    /// `None` runs it on the host.
    pub profile: Option<Profile>,
    pub limits: Limits,
    /// The bash or zsh that runs a line, if the agent has a shell of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shell: Option<OsText>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
    /// A line for a shell.
    Line(String),
    Argv(Vec<OsText>),
    /// Submitted code.
    Source {
        language: Language,
        source: String,
    },
}

impl Program {
    pub fn shown(&self) -> String {
        match self {
            Self::Line(text) | Self::Source { source: text, .. } => text.clone(),
            Self::Argv(words) => text::quote_all(words.iter().map(OsText::to_string)),
        }
    }
}

/// What a sandboxed command may see and change, beyond system directories and toolchains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub read: Vec<OsText>,
    pub write: Vec<OsText>,
    /// Paths that this one command names, and gets although they are outside, secret or protected.
    pub granted_read: Vec<OsText>,
    pub granted_write: Vec<OsText>,
    /// Secrets that it can read, and whose values are struck from its output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub given_secrets: Vec<OsText>,
    /// The session's `/tmp`. `None` gives the command one of its own.
    pub scratch: Option<OsText>,
    /// Variables passed in beside the standard ones.
    pub env: Vec<String>,
    pub guarded: PathLists,
}

impl Profile {
    pub fn is_widened(&self) -> bool {
        self.granted().next().is_some()
    }

    /// All that this one command gets beyond the session's profile.
    pub fn granted(&self) -> impl Iterator<Item = &OsText> {
        self.granted_read.iter().chain(&self.granted_write).chain(&self.given_secrets)
    }

    pub fn can_write(&self) -> bool {
        !self.write.is_empty() || !self.granted_write.is_empty()
    }
}

/// A path that the action names, and what it stood for when the action was judged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub named: OsText,
    pub resolved: OsText,
    /// The content's digest, or what stands there instead of a file. `None` leaves the content free.
    pub content: Option<String>,
}

impl Target {
    pub const ABSENT: &str = "absent";
    pub const DIRECTORY: &str = "directory";
}

crate::named_enum! {
    ExhibitKind {
        /// The command that the agent itself runs, or text that it types into one.
        Command = "command",
        NewFile = "new_file",
        /// New content for a file whose present content cannot be shown.
        Replacement = "replacement",
        Diff = "diff",
        /// A patch in the agent's own format.
        Patch = "patch",
        /// A script that a host command names.
        Script = "script",
        /// The tool's input, where the other exhibits were not derived from it.
        Input = "input",
        /// byleave's own words about what a running command wants to do.
        Explanation = "explanation",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exhibit {
    pub kind: ExhibitKind,
    pub path: Option<OsText>,
    pub text: String,
}

impl Action {
    /// Where the action's command runs. `None` where nothing is executed.
    pub fn confinement(&self) -> Option<Confinement> {
        if self.effects.iter().any(Effect::is_on_host)
            || self.run.as_ref().is_some_and(|run| run.profile.is_none())
        {
            Some(Confinement::Host)
        } else {
            let executes =
                |effect: &Effect| matches!(effect, Effect::Command(_) | Effect::Opaque { .. });
            (self.run.is_some() || self.effects.iter().any(executes))
                .then_some(Confinement::Sandbox)
        }
    }

    /// Whether it does nothing but read and write files. The history and a team's server are then told only the paths,
    /// unless a person is asked.
    pub fn is_only_about_files(&self) -> bool {
        let is_of_file =
            |effect: &Effect| matches!(effect, Effect::Read { .. } | Effect::Write { .. });
        self.run.is_none() && !self.effects.is_empty() && self.effects.iter().all(is_of_file)
    }

    pub fn profile(&self) -> Option<&Profile> {
        self.run.as_ref()?.profile.as_ref()
    }

    /// Of submitted code.
    pub fn language(&self) -> Option<Language> {
        match self.run.as_ref()?.program {
            Program::Source { language, .. } => Some(language),
            _ => None,
        }
    }

    /// The command line, if the action has one. Not escaped.
    pub fn line(&self) -> Option<String> {
        let exhibited = || {
            self.exhibits
                .iter()
                .find(|exhibit| exhibit.kind == ExhibitKind::Command)
                .map(|exhibit| exhibit.text.clone())
        };
        self.run.as_ref().map(|run| run.program.shown()).or_else(exhibited)
    }

    /// The command, path or host, short enough to list. Not escaped.
    pub fn summary(&self) -> String {
        let whole = self.line().unwrap_or_else(|| {
            let mut parts: Vec<String> =
                self.effects.iter().map(Effect::part).filter(|part| !part.is_empty()).collect();
            parts.dedup();
            if parts.is_empty() { self.tool.clone() } else { parts.join(", ") }
        });
        text::shorten(&whole, 2000)
    }
}
