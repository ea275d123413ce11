//! What an action touches, as byleave derived it.

use crate::push::Push;
use crate::text::OsText;
use serde::{Deserialize, Serialize};

crate::named_enum! {
    /// Where a resolved path lies.
    Place {
        /// In the workspace, or in another directory that the profile makes writable.
        Workspace = "workspace",
        /// Temporary space, the agent's notes, and harmless devices.
        Scratch = "scratch",
        /// Readable in every sandbox: system directories and toolchains.
        System = "system",
        Outside = "outside",
        Secret = "secret",
        Protected = "protected",
        /// An ordinary file that a command is about to lose, and that undo cannot keep.
        Unkept = "unkept",
        /// byleave's own state, user policy or socket.
        Own = "byleave",
    }
}

crate::named_enum! {
    /// How much of a word is known before the shell runs.
    WordKind { Literal = "literal", Glob = "glob", Computed = "computed" }
}

/// One argument, with its quotes removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Word {
    pub text: String,
    pub kind: WordKind,
}

impl Word {
    pub fn literal(text: impl Into<String>) -> Self {
        Self { text: text.into(), kind: WordKind::Literal }
    }

    pub fn computed(text: impl Into<String>) -> Self {
        Self { text: text.into(), kind: WordKind::Computed }
    }

    pub fn is_literal(&self) -> bool {
        self.kind == WordKind::Literal
    }

    /// The word as someone would type it.
    pub fn shown(&self) -> String {
        if self.is_literal() { crate::text::quote(&self.text) } else { self.text.clone() }
    }
}

/// One simple command of a shell line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Command {
    pub words: Vec<Word>,
    pub host: bool,
    /// False for what only deny and ask rules see: `true`, a wrapper that is looked through, what `xargs` starts.
    pub needs_rule: bool,
    /// Whether a pipe, a file or a here-document feeds it.
    pub fed: bool,
    /// How many of the words after the program an allow rule need not name, such as git's `--no-pager`.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub idle_options: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Command {
    /// `None` if it has no such options.
    pub fn without_idle_options(&self) -> Option<Vec<Word>> {
        let rest = self
            .words
            .get(self.idle_options.saturating_add(1)..)
            .filter(|_| self.idle_options > 0)?;
        Some([&self.words[..1], rest].concat())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Effect {
    /// Talking to the user, planning, starting a subagent.
    Talk {
        tool: String,
    },
    /// A web search.
    Search {
        tool: String,
    },
    Read {
        path: OsText,
        place: Place,
    },
    Write {
        path: OsText,
        place: Place,
    },
    Command(Command),
    /// Code whose meaning is not known in advance, so that no rule can allow it.
    Opaque {
        text: String,
        why: String,
        host: bool,
    },
    Connect {
        domain: String,
        port: u16,
    },
    /// Connecting to one of the host's Unix sockets.
    Socket {
        path: OsText,
    },
    Push(Push),
    /// An HTTP request that carries a credential, and may change something.
    ApiCall {
        method: String,
        domain: String,
        port: u16,
        /// With the query.
        path: String,
        credential: String,
    },
    /// A command gets a secret, whose values are struck from its output. Without words, no rule can allow it.
    GivenSecret {
        path: OsText,
        command: Vec<Word>,
    },
    /// An MCP tool, or one that byleave does not know.
    Tool {
        tool: String,
    },
    /// An MCP server gets something that the agent's sandbox lacks: `host`, `$VARIABLE`, `read:PATH` or `write:PATH`.
    ServerNeed {
        server: String,
        need: String,
        /// The digest of its definition, if the project has written that. A rule for one must not cover another.
        projects_definition: Option<String>,
    },
    /// Code that is to run later.
    Submit,
    /// The agent itself asks for permission.
    Question,
}

impl Effect {
    /// The tool by whose name rules know submitted code.
    pub const SUBMIT: &str = "byleave:submit";
    /// Rules know what an MCP server needs as a tool whose name starts with this.
    pub const SERVER: &str = "byleave:server:";
    pub fn is_on_host(&self) -> bool {
        matches!(self, Self::Command(Command { host: true, .. }) | Self::Opaque { host: true, .. })
    }

    /// Whether it is code that needs a rule, or that no rule can allow.
    pub fn is_judged(&self) -> bool {
        matches!(self, Self::Command(Command { needs_rule: true, .. }) | Self::Opaque { .. })
    }

    /// Whether data can leave the machine this way.
    pub fn reaches_out(&self) -> bool {
        self.is_on_host()
            || self.is_external()
            || matches!(self, Self::Push(_) | Self::ApiCall { .. })
    }

    /// Whether it is a way both out and in.
    pub fn is_external(&self) -> bool {
        matches!(self, Self::Connect { .. } | Self::Socket { .. } | Self::Tool { .. })
    }

    pub fn path(&self) -> Option<(&OsText, Place)> {
        match self {
            Self::Read { path, place } | Self::Write { path, place } => Some((path, *place)),
            _ => None,
        }
    }

    /// The part of the action that this effect stands for. Not escaped.
    pub fn part(&self) -> String {
        match self {
            Self::Talk { tool } | Self::Search { tool } | Self::Tool { tool } => tool.clone(),
            Self::Read { path, .. }
            | Self::Write { path, .. }
            | Self::Socket { path }
            | Self::GivenSecret { path, .. } => path.to_string(),
            Self::Push(push) => format!("{}:{}", push.remote, push.short_name()),
            Self::ApiCall { method, domain, port: 443, path, .. } => {
                format!("{method} {domain}{path}")
            }
            Self::ApiCall { method, domain, port, path, .. } => {
                format!("{method} {domain}:{port}{path}")
            }
            Self::Command(command) => {
                command.words.iter().map(Word::shown).collect::<Vec<_>>().join(" ")
            }
            Self::Opaque { text, .. } => text.clone(),
            Self::Connect { domain, port } => format!("{domain}:{port}"),
            Self::ServerNeed { server, need, projects_definition: None } => {
                format!("{}{server}:{need}", Self::SERVER)
            }
            Self::ServerNeed { server, need, projects_definition: Some(digest) } => {
                format!("{}project-{digest}:{server}:{need}", Self::SERVER)
            }
            Self::Submit => Self::SUBMIT.into(),
            Self::Question => String::new(),
        }
    }
}
