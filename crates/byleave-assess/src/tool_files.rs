//! The user's own files that package managers need: what they have downloaded, and their settings.

use crate::{logins, toolchain};
use byleave_host::caller;
use byleave_host::os::confinement::NOTICE;
use byleave_host::os::paths::open_without_following_links;
use byleave_host::path::resolve;
use rustix::fs::OFlags;
use std::collections::BTreeSet;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_SETTINGS: u64 = 1 << 20;

/// Each is relative to the home directory, at its usual place. They hold packages, and no logins.
const CACHES: &[&str] = &[
    ".npm/_cacache",
    ".local/share/pnpm",
    ".cache/pnpm",
    ".cache/yarn",
    ".yarn/berry",
    ".cache/node/corepack",
    ".cache/node-gyp",
    ".bun/install/cache",
    ".cache/pip",
    ".cache/uv",
    ".local/share/uv/python",
    ".cache/pypoetry/artifacts",
    ".cargo/registry",
    ".cargo/git",
    ".cache/go/pkg/mod",
    ".m2/repository",
    ".m2/wrapper",
    ".gradle/caches/modules-2",
    ".gradle/wrapper",
    ".gradle/jdks",
    ".nuget/packages",
    ".cache/ms-playwright",
    ".cache/puppeteer",
    ".cache/Cypress",
];

const SETTINGS: &[&str] = &[
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    ".bunfig.toml",
    ".config/pnpm/rc",
    ".config/pnpm/config.yaml",
    ".config/pip/pip.conf",
    ".pip/pip.conf",
    ".config/uv/uv.toml",
    ".cargo/config.toml",
    ".config/go/env",
    ".m2/settings.xml",
    ".m2/toolchains.xml",
    ".gradle/gradle.properties",
    ".gradle/init.gradle",
    ".gradle/init.gradle.kts",
    ".config/gh/config.yml",
];

/// Every sandbox sees the system's directories, where an administrator may have put a login too.
const SYSTEM_SETTINGS: &[&str] = &[
    "/etc/npmrc",
    "/usr/etc/npmrc",
    "/usr/local/etc/npmrc",
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "/etc/uv/uv.toml",
    "/etc/maven/settings.xml",
    "/etc/environment",
];

/// The same, beside the `bin` of a toolchain on `PATH`.
const TOOLCHAIN_SETTINGS: &[&str] = &["etc/npmrc", "conf/settings.xml", "pip.conf"];

/// The variables with which a user moves one of those directories. The first that is set counts.
const MOVED_BY: &[(&str, &str)] = &[
    (".npm", "npm_config_cache"),
    (".npm", "NPM_CONFIG_CACHE"),
    (".npmrc", "NPM_CONFIG_USERCONFIG"),
    (".cache/pip", "PIP_CACHE_DIR"),
    (".config/pip/pip.conf", "PIP_CONFIG_FILE"),
    (".cache/uv", "UV_CACHE_DIR"),
    (".cache/ms-playwright", "PLAYWRIGHT_BROWSERS_PATH"),
    (".cargo", "CARGO_HOME"),
    (".gradle", "GRADLE_USER_HOME"),
    (".cache/go/pkg/mod", "GOMODCACHE"),
    (".cache/go", "GOPATH"),
    (".cache", "XDG_CACHE_HOME"),
    (".config", "XDG_CONFIG_HOME"),
    (".local/share", "XDG_DATA_HOME"),
];

/// The variables that name a file of certificate authorities.
pub const CERTIFICATE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "NIX_SSL_CERT_FILE",
    "npm_config_cafile",
    "YARN_HTTPS_CA_FILE_PATH",
];
/// The ends of the names of the settings that do.
const CERTIFICATE_SETTINGS: &[&str] = &["cafile", "cainfo", "cert", "cafilepath", "truststore"];

pub struct ToolFile {
    /// Where a sandbox has it.
    pub shown_at: PathBuf,
    /// Where the user has it, if they do.
    pub source: PathBuf,
}

fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::split_paths(&caller::variable(name)?).next().filter(|path| path.is_absolute())
}

pub fn locate(usual: &str, home: &Path) -> ToolFile {
    let moved = |(directory, variable): &(&str, &str)| {
        let rest = Path::new(usual).strip_prefix(directory).ok()?;
        // A sandbox has Go's directory among its caches, since `~/go` would be taken for the user's own.
        let go = (*variable == "GOPATH").then(|| home.join("go"));
        Some(absolute_variable(variable).or(go)?.iter().chain(rest).collect())
    };
    let source: PathBuf = MOVED_BY.iter().find_map(moved).unwrap_or_else(|| home.join(usual));
    // Cargo's variable is passed on, since its programs are there too.
    ToolFile {
        shown_at: if usual.starts_with(".cargo") { source.clone() } else { home.join(usual) },
        source,
    }
}

pub fn caches(home: &Path) -> impl Iterator<Item = ToolFile> {
    CACHES.iter().map(|usual| locate(usual, home)).filter(|cache| cache.source.is_dir())
}

/// Each with its text.
pub fn settings(home: &Path) -> impl Iterator<Item = (ToolFile, String)> {
    SETTINGS.iter().map(|usual| locate(usual, home)).filter_map(|file| {
        let text = read_settings(&file.source)?;
        Some((file, text))
    })
}

/// The settings that come with the system and the toolchains, by their real paths.
pub fn installations_settings() -> BTreeSet<PathBuf> {
    let beside = |bin: PathBuf| TOOLCHAIN_SETTINGS.iter().map(move |name| bin.with_file_name(name));
    let files =
        SYSTEM_SETTINGS.iter().map(PathBuf::from).chain(toolchain::on_path().flat_map(beside));
    // Several directories on `PATH` lead to the same places.
    BTreeSet::from_iter(files)
        .into_iter()
        .filter(|file| file.exists())
        .map(|file| resolve(&file))
        .collect()
}

/// `None` if it is too large to be settings, or is text in which no login could be found, such as UTF-16.
fn read_lossily(file: File) -> Option<String> {
    let mut content = Vec::new();
    let length = file.take(MAX_SETTINGS + 1).read_to_end(&mut content).ok()?;
    (length as u64 <= MAX_SETTINGS && !content.contains(&0))
        .then(|| String::from_utf8_lossy(&content).into_owned())
}

pub fn read_settings(file: &Path) -> Option<String> {
    read_lossily(byleave_host::file::open_regular(file).ok()?)
}

pub fn certificates_by_variable() -> impl Iterator<Item = PathBuf> {
    CERTIFICATE_VARIABLES.iter().filter_map(|name| absolute_variable(name))
}

pub fn certificates_in(settings: &str, home: &Path) -> Vec<PathBuf> {
    let named = |line: &str| {
        let (name, value) =
            line.split_once(['=', ':']).filter(|(name, _)| !name.contains(['#', ';']))?;
        let name = name.trim().to_ascii_lowercase();
        let path = Path::new(value.trim().trim_matches(['"', '\'']));
        let path = path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| home.join(rest));
        // A client's certificate can come with its key.
        (path.is_absolute()
            && !name.contains("client")
            && CERTIFICATE_SETTINGS.iter().any(|end| name.ends_with(end)))
        .then_some(path)
    };
    settings.lines().filter_map(named).collect()
}

fn open_in_workspace(file: &Path) -> Option<(File, Metadata)> {
    let file = open_without_following_links(file, OFlags::RDONLY | OFlags::NONBLOCK).ok()?;
    file.metadata().ok().filter(Metadata::is_file).map(|status| (file, status))
}

/// For a file in a workspace, in whose place a command could have put a link to any other, or another name of one.
pub fn read_without_links(file: &Path) -> Option<String> {
    read_lossily(open_in_workspace(file).filter(|(_, status)| status.nlink() == 1)?.0)
}

/// What a sandbox is shown of one of git's configurations in a workspace. `None` if that is the file itself.
pub fn git_config_without_logins(file: &Path) -> Option<String> {
    let Some(text) = read_lossily(open_in_workspace(file)?.0) else { return Some(NOTICE.into()) };
    Some(logins::redact_git_config(&text)).filter(|shown| *shown != text)
}
