//! The part of a policy that shapes sandboxes and places, as opposed to its rules.

use crate::credential::Credential;
use crate::mode::Mode;
use crate::organisation::Locks;
use crate::rule::RuleSpec;
use crate::session::Session;
use crate::text::OsText;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU16;
use std::time::Duration;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// The mode of a new session.
    pub mode: Mode,
    pub read: Vec<OsText>,
    pub write: Vec<OsText>,
    pub env: Vec<String>,
    /// Opened on the machine's own loopback as soon as one of a session's jobs listens on them.
    #[serde(default)]
    pub ports: Vec<u16>,
    pub guarded: PathLists,
    /// Paths that deny and ask rules keep from being read, which a content search has to skip.
    pub unsearchable: Vec<String>,
    /// The rules whose files sandboxes hide.
    pub hiding: Vec<RuleSpec>,
    /// The rules that give secrets to commands.
    pub giving: Vec<RuleSpec>,
    pub credentials: Vec<Credential>,
    pub notify: Notify,
    pub limits: Limits,
    pub history: Retention,
    pub jobs: Work,
    #[serde(default)]
    pub agent: AgentSettings,
    pub quota: Quota,
    pub locks: Locks,
}

/// How `run` and `acp` confine the agent's own process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentSettings {
    pub is_unconfined: bool,
    /// The variables that it gets although they look like secrets.
    pub env: Vec<String>,
    pub read: Vec<OsText>,
    /// More directories that count as its own.
    pub state: Vec<OsText>,
    /// The MCP servers that run on the host.
    pub host_servers: Vec<String>,
}

impl Settings {
    /// What the session's sandboxes hide and protect.
    pub fn guarded_in(&self, session: &Session) -> PathLists {
        let agents = session.options.rules.iter().filter(|rule| rule.hides());
        let rules: Vec<RuleSpec> = self.hiding.iter().chain(agents).cloned().collect();
        let denied =
            (!rules.is_empty()).then(|| Denied { workspace: session.workspace.clone(), rules });
        PathLists { denied, ..self.guarded.clone() }
    }
}

/// What each of a server's users can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    /// Submitted jobs that run at once. The others wait their turn.
    pub running_jobs: NonZeroU16,
    /// Submitted jobs that are queued or running.
    pub open_jobs: u32,
    /// History, requests, jobs and output in the database.
    pub storage_mib: u32,
}

impl Default for Quota {
    fn default() -> Self {
        Self {
            running_jobs: NonZeroU16::MIN.saturating_add(1),
            open_jobs: 10_000,
            storage_mib: 4096,
        }
    }
}

/// How long the past is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub days: u16,
    /// For each owner.
    pub entries: u32,
    pub output_days: u16,
}

impl Default for Retention {
    fn default() -> Self {
        Self { days: 90, entries: 1_000_000, output_days: 14 }
    }
}

/// How a broker runs jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Work {
    pub lease_seconds: NonZeroU16,
    pub workers: u16,
}

impl Default for Work {
    fn default() -> Self {
        Self { lease_seconds: NonZeroU16::MIN.saturating_add(9), workers: 4 }
    }
}

impl Work {
    pub fn lease(self) -> Duration {
        Duration::from_secs(self.lease_seconds.get().into())
    }
}

/// What one job may use, and how much room the checkpoints get.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub seconds: u64,
    pub output_mib: u64,
    pub processes: u64,
    /// `None` is nine tenths of the machine's.
    pub memory_mib: Option<u64>,
    pub checkpoints_mib: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            seconds: 86_400,
            output_mib: 4096,
            processes: 8192,
            memory_mib: None,
            checkpoints_mib: 1024,
        }
    }
}

/// Where the tray is served, unless another address is given.
pub const TRAY_PORT: u16 = 7437;

/// What `@registries` stands for in a `domain` rule.
pub const REGISTRIES: &[&str] = &[
    "registry.npmjs.org",
    "registry.yarnpkg.com",
    "repo.yarnpkg.com",
    "pypi.org",
    "files.pythonhosted.org",
    "index.crates.io",
    "static.crates.io",
    "proxy.golang.org",
    "sum.golang.org",
    "rubygems.org",
    "index.rubygems.org",
    "repo.maven.apache.org",
    "repo1.maven.org",
    "plugins.gradle.org",
    "plugins-artifacts.gradle.org",
    "services.gradle.org",
    "api.nuget.org",
    "repo.packagist.org",
];

/// How a person is told of a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    /// A program and its arguments. It gets the request as JSON.
    pub command: Vec<String>,
    pub desktop: bool,
}

impl Default for Notify {
    fn default() -> Self {
        Self { command: Vec::new(), desktop: true }
    }
}

/// The user's changes to the built-in lists of secrets and protected files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathLists {
    pub secrets: Changes,
    pub protected: Changes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub denied: Option<Denied>,
}

/// Deny rules for reading, and the workspace that their patterns are relative to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denied {
    pub workspace: OsText,
    pub rules: Vec<RuleSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    pub paths: Vec<String>,
    pub except: Vec<String>,
}

/// Secret wherever they are.
pub const SECRETS: &[&str] = &[
    ".env",
    ".env.*",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ecdsa_sk",
    "id_ed25519",
    "id_ed25519_sk",
    "*.ppk",
    ".netrc",
    ".pgpass",
    ".pypirc",
    ".git-credentials",
    ".vault-token",
    ".credentials.json",
    "credentials.json",
    "credentials.toml",
    "credentials.tfrc.json",
    "master.key",
    "application_default_credentials.json",
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".password-store",
    ".kube/config",
    ".docker/config.json",
    ".cargo/credentials",
    ".gem/credentials",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    "opencode/auth.json",
    ".copilot/config.json",
    ".copilot/mcp-oauth-config",
    ".copilot/mcp-secrets",
    ".pi/agent/auth.json",
    ".pi/agent/mcp-auth.json",
    ".config/gcloud",
    ".config/gh/hosts.yml",
    ".local/share/keyrings",
    "/etc/shadow*",
    "/etc/gshadow*",
    "/etc/ssl/private",
    "/etc/ssh/ssh_host_*_key",
];
pub const NOT_SECRETS: &[&str] = &[".env*.example", ".env*.sample", ".env*.template"];

/// Secret only if they hold one of [`SECRET_MARKERS`]: most files so named are certificates or plain settings.
pub const SECRETS_BY_CONTENT: &[&str] = &["*.pem", "*.key", ".npmrc", ".yarnrc.yml"];
pub const SECRET_MARKERS: &[&str] =
    &["PRIVATE KEY-----", "_authToken=", "_auth=", "_password=", "npmAuthToken:", "npmAuthIdent:"];

/// Files that take effect outside the sandbox later. Those in git's directory are found by its layout instead.
pub const PROTECTED: &[&str] = &[
    ".claude",
    ".codex",
    ".gemini",
    ".opencode",
    ".copilot",
    "opencode.json",
    "opencode.jsonc",
    ".mcp.json",
    ".byleave",
    ".envrc",
    ".vscode/tasks.json",
    ".vscode/launch.json",
    ".vscode/settings.json",
    ".vscode/mcp.json",
    ".zed/tasks.json",
    ".zed/settings.json",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".idea/runConfigurations",
    ".idea/workspace.xml",
];

/// Protected too, but the directories around them hold everyday files, and stay writable in the plain tier.
pub const PROTECTED_ALONE: &[&str] = &[
    ".github/hooks",
    ".github/copilot/settings*.json",
    ".github/extensions",
    ".github/agents",
    ".github/mcp.json",
    ".github/lsp.json",
    ".pi/extensions",
    ".pi/settings.json",
    ".pi/mcp.json",
    ".pi/npm",
    ".pi/git",
    ".pi/agent",
];

/// Packages ship test keys and editor settings, and have to be removable.
pub const DEPENDENCIES: &[&str] = &["node_modules", "site-packages"];
