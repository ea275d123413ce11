//! What byleave needs to know about a git repository.

use crate::logins;
use byleave_core::scan::GitVariables;
use byleave_core::{Failure, Result};
use byleave_host::file::read_text;
use byleave_host::path::resolve;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The enclosing work tree, else the directory itself. `chosen` outranks both.
pub fn workspace(cwd: &Path, chosen: Option<&Path>, home: &Path) -> Result<PathBuf> {
    let start = resolve(&cwd.join(chosen.unwrap_or(cwd)));
    let workspace = work_tree(&start, home).filter(|_| chosen.is_none()).unwrap_or(&start);
    check_root(workspace, home)?;
    Ok(workspace.to_owned())
}

/// The one that holds a directory. A repository of dotfiles must not make that the whole home directory.
pub fn work_tree<'p>(directory: &'p Path, home: &Path) -> Option<&'p Path> {
    let mut candidates = directory.ancestors().take_while(|above| !home.starts_with(above));
    candidates.find(|above| above.join(".git/HEAD").exists() || above.join(".git").is_file())
}

/// Refuses a directory that is too wide to make writable.
pub fn check_root(root: &Path, home: &Path) -> Result<()> {
    if home.starts_with(root) {
        Err(Failure::new(format!(
            "{} holds your whole home directory, so agents cannot be given it",
            root.display()
        ))
        .hint("change to a project's directory, or name one with --workspace"))
    } else if root.is_dir() {
        Ok(())
    } else {
        Err(Failure::new(format!("{} is not a directory", root.display())))
    }
}

fn pointer(file: &Path, prefix: &str) -> Option<PathBuf> {
    Some(resolve(
        &file
            .parent()?
            .join(read_text(file, 8192).ok()?.strip_prefix(prefix)?.trim_end_matches(['\n', '\r'])),
    ))
}

/// For a linked worktree or a submodule: the git directory that it shares, which lies outside it.
///
/// A `.git` file can be written by whoever made the directory, so it counts only if what it names points back.
pub fn shared_directory(tree: &Path) -> Option<PathBuf> {
    let own = pointer(&tree.join(".git"), "gitdir: ").filter(|own| !own.starts_with(tree))?;
    if pointer(&own.join("gitdir"), "") == Some(tree.join(".git")) {
        return pointer(&own.join("commondir"), "").filter(|common| {
            own.parent() == Some(&common.join("worktrees")) && common.join("HEAD").is_file()
        });
    }
    let config = read_text(&own.join("config"), 1 << 20).ok()?;
    let points_back = config
        .lines()
        .filter_map(|line| line.trim().strip_prefix("worktree = "))
        .any(|path| resolve(&own.join(path)) == tree);
    (points_back && own.join("HEAD").is_file()).then_some(own)
}

/// What saved rules belong to: the main work tree.
pub fn project(workspace: &Path) -> PathBuf {
    match shared_directory(workspace) {
        Some(common) if common.ends_with(".git") => {
            common.parent().map_or_else(|| common.clone(), Path::to_owned)
        }
        Some(common) if common.join("worktrees").exists() => common,
        _ => workspace.to_owned(),
    }
}

/// Whether a directory has a repository one or two levels below it, as one that holds a user's projects does.
pub fn holds_repositories(directory: &Path) -> bool {
    let children = |parent: &Path| {
        let entries = parent.read_dir().into_iter().flatten().flatten();
        entries.take(1000).map(|entry| entry.path())
    };
    let is_repository = |path: PathBuf| path.join(".git").exists();
    children(directory).any(|child| children(&child).chain([child]).any(is_repository))
}

pub fn callers_variables() -> GitVariables {
    let absolute = |name| {
        byleave_host::caller::variable(name)
            .map(PathBuf::from)
            .filter(|it| it.is_absolute())
            .map(Into::into)
    };
    GitVariables {
        xdg_config_home: absolute("XDG_CONFIG_HOME"),
        git_config_global: absolute("GIT_CONFIG_GLOBAL"),
    }
}

/// Runs a git command that only reads, and starts nothing that the repository names. `None` if git is absent or fails.
pub fn output<S: AsRef<OsStr>>(
    tree: &Path,
    home: &Path,
    arguments: impl IntoIterator<Item = S>,
) -> Option<Vec<u8>> {
    output_with(&GitVariables::default(), tree, home, arguments)
}

fn output_with<S: AsRef<OsStr>>(
    variables: &GitVariables,
    tree: &Path,
    home: &Path,
    arguments: impl IntoIterator<Item = S>,
) -> Option<Vec<u8>> {
    // The user's PATH may have directories in the workspace. `timeout` ends a read of a pipe left as a git file.
    let path = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";
    let mut git = Command::new("timeout");
    git.args([
        "--signal=KILL",
        "10",
        "git",
        "--literal-pathspecs",
        "-c",
        "core.fsmonitor=false",
        "-c",
        "safe.directory=*",
        "-c",
        "protocol.allow=never",
    ])
    .args(arguments);
    let output = git
        .current_dir(tree)
        .env_clear()
        .env("PATH", path)
        .env("HOME", home)
        .envs(variables.xdg_config_home.as_ref().map(|it| ("XDG_CONFIG_HOME", it.as_os_str())))
        .envs(variables.git_config_global.as_ref().map(|it| ("GIT_CONFIG_GLOBAL", it.as_os_str())))
        .env("GIT_NO_LAZY_FETCH", "1")
        .stdin(Stdio::null())
        .output()
        .ok()?;
    output.status.success().then_some(output.stdout)
}

/// The git configuration that applies in a work tree.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The files that were or could be read.
    pub sources: Vec<PathBuf>,
    pub hooks: Vec<PathBuf>,
    /// Whether git failed, so that byleave searched the files itself.
    pub is_guess: bool,
    /// The user's own settings without their logins, as a configuration file.
    pub carried: String,
    /// The files and directories that those name.
    pub carried_files: Vec<PathBuf>,
    pub ignore_file: PathBuf,
}

/// Far more files than any configuration includes.
const MAX_SOURCES: usize = 100;

/// The supervisor uses these itself, or gives the sandbox its own. Each is the start of a key, or its last part.
const LEFT_OUTSIDE: &[&str] = &[
    "credential.",
    "safe.",
    "sendemail.",
    "imap.",
    "core.sshcommand",
    "core.askpass",
    "core.excludesfile",
];
const LEFT_OUTSIDE_OF_HTTP: &[&str] = &["proxy", "sslkey", "sslcert", "cookiefile", "sslcainfo"];
const NAMING_FILES: &[&str] = &[
    "core.attributesfile",
    "core.hookspath",
    "commit.template",
    "init.templatedir",
    "mailmap.file",
    "diff.orderfile",
    "gpg.ssh.allowedsignersfile",
    "gpg.ssh.revocationfile",
];

/// One of the user's settings as a sandbox gets it, if it does. A setting without a value is true.
fn carried(key: &str, value: &str) -> Option<String> {
    let (section, rest) = key.split_once('.')?;
    let (subsection, name) =
        rest.rsplit_once('.').map_or((None, rest), |(subsection, name)| (Some(subsection), name));
    let stays_outside = LEFT_OUTSIDE.iter().any(|start| key.starts_with(start))
        || (section == "http" && LEFT_OUTSIDE_OF_HTTP.contains(&name))
        || logins::is_git_login(name, value)
        || (section == "alias" && byleave_core::redact::text(value) != value);
    let quoted = |text: &str| {
        let text = logins::redact_urls(text, &[]);
        format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
    };
    let subsection = subsection.map_or(String::new(), |it| format!(" {}", quoted(it)));
    (!stays_outside).then(|| format!("[{section}{subsection}]\n{name} = {}\n", quoted(value)))
}

impl Config {
    pub fn read(tree: &Path, home: &Path, variables: &GitVariables) -> Self {
        let shared = shared_directory(tree).unwrap_or_else(|| tree.join(".git"));
        let usual = home.join(".config");
        let own = variables.xdg_config_home.as_deref().unwrap_or(&usual).join("git");
        let mut sources = vec![home.join(".gitconfig"), own.join("config"), shared.join("config")];
        sources.extend(variables.git_config_global.as_deref().map(Path::to_owned));
        let attributes = own.join("attributes");
        let mut config = Self { sources, ignore_file: own.join("ignore"), ..Self::default() };
        if variables.xdg_config_home.is_some() && attributes.exists() {
            // A sandbox does not get that variable.
            config.carried.extend(carried("core.attributesfile", &attributes.to_string_lossy()));
        }
        config.carried_files.push(attributes);
        let Some(listing) = output_with(
            variables,
            tree,
            home,
            ["config", "--list", "--show-scope", "--show-origin", "-z"],
        ) else {
            config.guess(tree, home);
            return config;
        };
        let mut fields = listing.split(|byte| *byte == 0);
        while let (Some(scope), Some(origin), Some(entry)) =
            (fields.next(), fields.next(), fields.next())
        {
            let Some(origin) = origin.strip_prefix(b"file:") else { continue };
            let origin = tree.join(OsStr::from_bytes(origin));
            let entry = String::from_utf8_lossy(entry);
            let (key, value) = entry.split_once('\n').unwrap_or((&entry, "true"));
            let path = |base: &Path| configured_path(value, base, home);
            match key.rsplit_once('.') {
                Some(("core", "hookspath")) => config.hooks = vec![path(tree)],
                Some(("core", "excludesfile")) if !origin.starts_with(tree) => {
                    config.ignore_file = spelled_path(value, tree, home)
                }
                Some((section, "path")) if section.starts_with("include") => {
                    config.sources.push(path(origin.parent().unwrap_or(tree)))
                }
                _ => {}
            }
            if scope == b"global" && !key.starts_with("include") {
                config.carried.extend(carried(key, value));
                if NAMING_FILES.contains(&key) {
                    let named = spelled_path(value, Path::new(""), home);
                    config.carried_files.extend(Some(named).filter(|it| it.is_absolute()));
                }
            }
            if !config.sources.contains(&origin) {
                config.sources.push(origin);
            }
        }
        config
    }

    /// Finds the hooks and includes without git, which is absent or rejects a file. Its hooks run again once that is
    /// mended, so every line that may name some counts.
    fn guess(&mut self, tree: &Path, home: &Path) {
        self.is_guess = true;
        self.sources.extend(["/etc/gitconfig".into(), tree.join(".git/config.worktree")]);
        let mut next = 0;
        while let Some(file) = self.sources.get(next).cloned()
            && next < MAX_SOURCES
        {
            next += 1;
            let mut text = Vec::new();
            let _ = byleave_host::file::open_regular(&file)
                .and_then(|file| file.take(1 << 20).read_to_end(&mut text));
            for line in String::from_utf8_lossy(&text).lines() {
                let Some((key, value)) = line.split_once('=') else { continue };
                let key = key.rsplit(']').next().unwrap_or(key).trim().to_ascii_lowercase();
                let value = match value.trim().strip_prefix('"') {
                    Some(quoted) => quoted.split('"').next(),
                    None => value.split(['#', ';']).next().map(str::trim),
                };
                let path = |base: &Path| configured_path(value.unwrap_or_default(), base, home);
                let included = path(file.parent().unwrap_or(tree));
                if key == "hookspath" {
                    self.hooks.push(path(tree));
                } else if key == "path" && included.is_file() && !self.sources.contains(&included) {
                    self.sources.push(included);
                }
            }
        }
    }
}

fn spelled_path(value: &str, base: &Path, home: &Path) -> PathBuf {
    value.strip_prefix("~/").map_or_else(|| base.join(value), |rest| home.join(rest))
}

fn configured_path(value: &str, base: &Path, home: &Path) -> PathBuf {
    resolve(&spelled_path(value, base, home))
}
