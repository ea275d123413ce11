//! The variables that a sandboxed command gets.

use crate::trust::SandboxTrust;
use crate::view::{Plan, pnpm_store};
use byleave_assess::logins;
use byleave_assess::tool_files::CERTIFICATE_VARIABLES;
use byleave_core::action::Profile;
use byleave_core::credential::Credential;
use byleave_core::rule::wildcard_match;
use byleave_core::text::OsText;
use byleave_host::caller::{self, Variables};
use std::path::Path;

const PASSED: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "COLORTERM",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "TZ",
    "COLUMNS",
    "LINES",
    "NO_COLOR",
    "FORCE_COLOR",
    "CLICOLOR*",
    "CI",
    "DEBUG",
    "PORT",
    "PAGER",
    "EDITOR",
    "VISUAL",
    "GIT_PAGER",
    "GH_PAGER",
    "GIT_TERMINAL_PROMPT",
    "AI_AGENT",
    "GIT_EDITOR",
    "GIT_AUTHOR_*",
    "GIT_COMMITTER_*",
    "GH_HOST",
    "GH_REPO",
    "GITLAB_HOST",
    "PGHOST",
    "PGPORT",
    "PGUSER",
    "PGDATABASE",
    "DOCKER_HOST",
    "SSL_CERT_DIR",
    "UV_NATIVE_TLS",
    "GOPRIVATE",
    "GONOPROXY",
    "GOTOOLCHAIN",
    "CARGO_HOME",
    "CARGO_TERM_COLOR",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "RUSTFLAGS",
    "RUST_BACKTRACE",
    "RUST_LOG",
    "JAVA_HOME",
    "GOROOT",
    "GOFLAGS",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "RBENV_ROOT",
    "NVM_DIR",
    "NVM_BIN",
    "VOLTA_HOME",
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "NODE_ENV",
    "NODE_PATH",
    "PYTHONPATH",
    "PYTHONUNBUFFERED",
    "PKG_CONFIG_PATH",
    "LD_LIBRARY_PATH",
    "CC",
    "CXX",
];

/// Settings could lead these tools to a directory that the sandbox lacks, and Java does not go by `$HOME`.
const IN_HOME: &[(&str, &str)] =
    &[("npm_config_cache", ".npm"), ("GOPATH", ".cache/go"), ("GRADLE_USER_HOME", ".gradle")];

/// Where packages come from. They are passed without any login.
const MIRRORS: &[&str] = &[
    "npm_config_registry",
    "NPM_CONFIG_REGISTRY",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "YARN_NPM_REGISTRY_SERVER",
    "COREPACK_NPM_REGISTRY",
    "BUN_CONFIG_REGISTRY",
    "UV_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "GOPROXY",
    "GONOSUMDB",
    "GOSUMDB",
];

pub fn for_sandbox(
    profile: &Profile,
    home: &Path,
    credentials: &[Credential],
    plan: &Plan,
) -> Variables {
    let patterns = PASSED
        .iter()
        .chain(CERTIFICATE_VARIABLES)
        .copied()
        .chain(profile.env.iter().map(String::as_str));
    let mut variables = Variables::new();
    for (name, value) in caller::claimed_variables() {
        let Some(text) = name.to_str() else { continue };
        if patterns.clone().any(|pattern| wildcard_match(pattern, text)) {
            variables.push((name, value));
        } else if let Some(mirror) = value.to_str().filter(|_| MIRRORS.contains(&text)) {
            let mirror = logins::redact_urls(mirror, credentials).as_ref().into();
            variables.push((name, mirror));
        }
    }
    add_routes(&mut variables, credentials, plan);
    let mut set = |name: &str, value: OsText| set(&mut variables, name, value);
    for (name, directory) in IN_HOME {
        set(name, home.join(directory).into());
    }
    set("HOME", home.into());
    set("TMPDIR", profile.scratch.as_deref().unwrap_or(Path::new("/tmp")).into());
    set("BYLEAVE_SANDBOX", "1".into());
    // The cache is another mount, so uv cannot link from it, and would warn each time.
    set("UV_LINK_MODE", "copy".into());
    set("pnpm_config_store_dir", pnpm_store(home).into());
    // Yarn runs packages from its cache, and the host could not find those in the sandbox's.
    set("YARN_ENABLE_GLOBAL_CACHE", "false".into());
    variables
}

pub fn set(variables: &mut Variables, name: &str, value: OsText) {
    variables.retain(|(other, _)| other.as_os_str() != name);
    variables.push((name.into(), value));
}

/// Adds what leads git, TLS and the credentials to the supervisor.
pub fn add_routes(variables: &mut Variables, credentials: &[Credential], plan: &Plan) {
    let mut set = |name: &str, value: OsText| set(variables, name, value);
    let ssh = Path::new(byleave_git::helper::DIRECTORY).join("ssh");
    if plan.view.contains_key(&ssh) {
        // It outranks a repository's own `core.sshCommand`.
        set("GIT_SSH_COMMAND", ssh.into());
    }
    if plan.outer_repository.is_some() {
        set("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1".into());
    }
    for name in CERTIFICATE_VARIABLES.iter().filter(|_| plan.trust.bundle.is_some()) {
        set(name, SandboxTrust::BUNDLE.into());
    }
    for credential in credentials {
        if !credential.command.is_empty() || caller::variable(&credential.env).is_some() {
            set(&credential.env, credential.stand_in().into());
        }
    }
}
