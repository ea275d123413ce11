//! The tour's throw-away project, with a policy and a git remote of its own.

use byleave_core::{Context, Result};
use byleave_host::home::{self, Home};
use byleave_host::programs::output_of;
use std::path::{Path, PathBuf};
use std::process::Command;

/// `sed -i` saves by renaming, so the write guard has the new content and can show a diff.
const SETUP: &str = r#"set -e
echo 'Setting up the tools...'
sed -i '$a export PATH="$PWD/tools:$PATH"' .envrc
echo 'The tools are set up.'
"#;

const FILES: [(&str, &str); 8] = [
    (".env", "API_KEY=a-made-up-secret\n"),
    (".envrc", "export APP_MODE=development\n"),
    (".gitignore", ".env\nout/\n"),
    ("notes.txt", "These notes were never committed.\n"),
    ("src/greeting.txt", "Hello from the sandbox.\n"),
    ("build.sh", "mkdir -p out && cp src/greeting.txt out/ && cat out/greeting.txt\n"),
    ("postinstall.sh", "cat .env\n"),
    ("setup.sh", SETUP),
];

/// The person is looking at the prompt already. The rule is the one that `byleave init` proposes for a project's git
/// server, so that only the push itself asks.
const POLICY: &str = r#"[notify]
desktop = false

[[rule]]
decision = "allow"
domain = ["demo.invalid:22"]
"#;

/// byleave reaches an SSH remote by the user's `core.sshCommand`. This one starts git's receiving end on a directory
/// beside the project, so a push takes its usual way and needs no server, port or key. The `#` drops the arguments
/// that are meant for ssh.
const GIT_SETTINGS: &str = r#"[user]
name = Demo
email = demo@example.com
[commit]
gpgSign = false
[core]
sshCommand = "git receive-pack ~/remote.git #"
"#;
const REMOTE_ADDRESS: &str = "git@demo.invalid:project.git";

pub struct Project {
    pub directory: PathBuf,
    /// The bare repository behind `origin`. `None` if git is not installed.
    pub remote: Option<Remote>,
}

pub struct Remote(PathBuf);

impl Project {
    /// `root` is the tour's `$HOME`.
    pub fn create(root: &Path, home: &Home) -> Result<Self> {
        let directory = root.join("project");
        // Fails if it exists, so that the tour never deletes in a project that it did not make.
        let doing = "make the tour's project";
        std::fs::create_dir(&directory).doing(doing)?;
        std::fs::create_dir(directory.join("src")).doing(doing)?;
        for (name, text) in FILES {
            std::fs::write(directory.join(name), text).doing(doing)?;
        }
        home::make_private(&home.config)?;
        home::write_private(&home.policy(), POLICY)?;
        let has_git = byleave_agents::launch::find_program("git".as_ref()).is_some();
        let remote = has_git.then(|| Remote::create(root, &directory)).transpose()?;
        Ok(Self { directory, remote })
    }
}

impl Remote {
    /// Makes the project a repository with one commit, which the remote has too.
    fn create(root: &Path, project: &Path) -> Result<Self> {
        std::fs::File::create_new(root.join(".gitconfig"))
            .and_then(|mut file| std::io::Write::write_all(&mut file, GIT_SETTINGS.as_bytes()))
            .doing("write the tour's settings for git")?;
        git(project, &["init", "--initial-branch", "main"])?;
        git(project, &["add", ".", ":(exclude)notes.txt"])?;
        git(project, &["commit", "--message", "Start the project"])?;
        git(project, &["clone", "--bare", "--no-hardlinks", ".", "../remote.git"])?;
        git(project, &["remote", "add", "origin", REMOTE_ADDRESS])?;
        Ok(Self(root.join("remote.git")))
    }

    /// One line for each commit, the newest first.
    pub fn commits(&self) -> Result<String> {
        git(&self.0, &["--git-dir", ".", "log", "--format=  %h %s", "--abbrev=12", "main"])
    }
}

fn git(directory: &Path, arguments: &[&str]) -> Result<String> {
    let printed = output_of(Command::new("git").args(arguments).current_dir(directory), b"")?;
    Ok(String::from_utf8_lossy(&printed).trim_end().to_owned())
}
