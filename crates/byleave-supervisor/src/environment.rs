//! The variables that a sandboxed command gets.

use byleave_core::action::Profile;
use byleave_core::rule::wildcard_match;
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
    "SSL_CERT_*",
    "NODE_EXTRA_CA_CERTS",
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

/// Tools that keep their caches outside `~/.cache` unless they are told to.
const CACHES: &[(&str, &str)] = &[
    ("npm_config_cache", "npm"),
    ("YARN_CACHE_FOLDER", "yarn"),
    ("GOPATH", "go"),
    ("GRADLE_USER_HOME", "gradle"),
];

/// Where packages come from. They are passed unless they hold a login.
const MIRRORS: &[&str] = &[
    "npm_config_registry",
    "NPM_CONFIG_REGISTRY",
    "PIP_INDEX_URL",
    "PIP_EXTRA_INDEX_URL",
    "PIP_TRUSTED_HOST",
    "PIP_CERT",
    "UV_INDEX_URL",
    "UV_DEFAULT_INDEX",
    "GOPROXY",
    "GONOSUMDB",
    "GOSUMDB",
    "REQUESTS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
];

pub fn for_sandbox(profile: &Profile, home: &Path) -> Variables {
    let is_passed = |name: &str| {
        PASSED
            .iter()
            .copied()
            .chain(profile.env.iter().map(String::as_str))
            .any(|pattern| wildcard_match(pattern, name))
    };
    let mut variables: Variables = caller::variables()
        .into_iter()
        .filter(|(name, value)| {
            name.to_str().is_some_and(|name| {
                is_passed(name)
                    || (MIRRORS.contains(&name)
                        && !value.as_os_str().as_encoded_bytes().contains(&b'@'))
            })
        })
        .collect();
    variables.extend(
        CACHES
            .iter()
            .map(|(name, directory)| ((*name).into(), home.join(".cache").join(directory).into())),
    );
    variables.push(("HOME".into(), home.into()));
    variables
        .push(("TMPDIR".into(), profile.scratch.as_deref().unwrap_or(Path::new("/tmp")).into()));
    // The cache is another mount, so uv cannot link from it, and would warn each time.
    variables.push(("UV_LINK_MODE".into(), "copy".into()));
    variables.push(("BYLEAVE_SANDBOX".into(), "1".into()));
    variables
}
