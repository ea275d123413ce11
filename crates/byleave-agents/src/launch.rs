//! One start of an agent under the gate, which changes none of the user's settings.

use crate::arguments::Arguments;
use crate::hook_command::Hook;
use crate::project::Project;
use crate::translation::Translation;
use crate::version::{self, Version};
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{self, Home};
use byleave_supervisor::agent::EarlyScan;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

/// Holds `AGENT:LAUNCH`, by which an installed hook learns of the launch above it.
pub const VARIABLE: &str = "BYLEAVE_LAUNCH";

/// In the launch's directory, if byleave has stopped the agent. It holds the reason.
const STOPPED: &str = "stopped";

/// The file in a launch's directory that has the rules from its flags and its probe, which a hook cannot read again.
const GIVEN_RULES: &str = "given-rules.json";

/// In the launch's directory. Only there can the agent write while it is tried.
pub(crate) const TRIAL: &str = "trial";

/// Variables for the agent.
pub type Environment = Vec<(OsString, OsString)>;

pub struct Launch {
    pub id: String,
    pub hook: Hook,
    pub project: Project,
    /// The words that start the agent's own program. In an editor, an adapter may stand before that.
    pub program: Vec<OsString>,
    /// What starts it for a question about itself. That is in a sandbox if it lies in the workspace, or is fetched.
    pub(crate) program_to_ask: Vec<OsString>,
    /// What starts it for a trial in which it loads plugins or hooks. That is in a sandbox whenever the agent will be.
    pub(crate) program_to_try: Vec<OsString>,
    /// What starts it for a trial in which it loads nothing of the user's or the project's.
    pub(crate) program_to_try_bare: Vec<OsString>,
    pub arguments: Arguments,
    pub env: Environment,
    /// Directories that the user gave the agent.
    pub add_dirs: Vec<PathBuf>,
    /// The agent adds those that are not in its files. Once the launch is prepared, these are all of them.
    pub rules: Translation,
    /// For the user, before the agent takes the screen.
    pub notes: Vec<String>,
    /// The launch's own files, which go with it.
    pub directory: PathBuf,
    pub(crate) early_scan: Option<EarlyScan>,
    /// Runs before they go.
    pub on_end: Option<fn(&Launch)>,
    version: Arc<OnceLock<Option<Version>>>,
}

/// Finds a program as a shell would.
pub fn find_program(name: &Path) -> Option<PathBuf> {
    let path = byleave_host::caller::variable("PATH").unwrap_or_default();
    let candidates: Vec<PathBuf> = if name.components().count() > 1 {
        vec![name.to_owned()]
    } else {
        std::env::split_paths(&path).map(|directory| directory.join(name)).collect()
    };
    let found = candidates.into_iter().find(|file| {
        file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
    });
    // The path has to be absolute, since the program is also started in other directories.
    std::path::absolute(found?).ok()
}

pub(crate) fn require_program(name: &Path) -> Result<PathBuf> {
    find_program(name).ok_or_else(|| {
        Failure::new(format!("there is no program {}", name.display()))
            .hint("install the agent, or give its full path")
    })
}

/// Starts an agent's program for a question that takes it a few seconds at most.
pub(crate) fn briefly(program: &[OsString]) -> Command {
    let mut command =
        Command::new(crate::shell::system_program("timeout").unwrap_or("timeout".into()));
    for (name, value) in byleave_host::caller::variables() {
        command.env(name.as_os_str(), value.as_os_str());
    }
    command.args(["--kill-after=5", "60"]).args(program).env_remove(VARIABLE).stdin(Stdio::null());
    command
}

pub(crate) fn ask_version(program: &[OsString]) -> Option<Version> {
    let output = briefly(program).arg("--version").output().ok()?;
    version::parse(&String::from_utf8_lossy(&output.stdout))
}

/// Ends the agent that has started this process, and leaves the reason for its launch to report.
pub(crate) fn stop_agent(directory: &Path, why: &Failure) {
    let _ = std::fs::write(directory.join(STOPPED), why.to_string());
    if let Some(agent) = crate::shell::calling_agent() {
        let _ = rustix::process::kill_process(agent, rustix::process::Signal::TERM);
    }
}

pub(crate) fn given_rules(directory: &Path) -> Result<Translation> {
    let doing = "read the rules that the agent was started with";
    serde_json::from_slice(&std::fs::read(directory.join(GIVEN_RULES)).doing(doing)?).doing(doing)
}

impl Launch {
    pub(crate) fn new(
        agent: &'static str,
        program: Vec<OsString>,
        project: Project,
        own: &Home,
    ) -> Result<Self> {
        let id = byleave_host::id::random_id(16)?;
        let hook = Hook { launch: Some(id.clone()), ..Hook::new(agent, own.clone()) };
        let directory = hook.launch_directory().unwrap_or_default();
        home::make_private(&own.state)?;
        home::make_private(&directory)?;
        home::make_private(&directory.join(TRIAL))?;
        Ok(Self {
            env: vec![(VARIABLE.into(), format!("{agent}:{id}").into())],
            id,
            hook,
            project,
            program_to_ask: program.clone(),
            program_to_try: program.clone(),
            program_to_try_bare: program.clone(),
            program,
            arguments: Arguments::default(),
            add_dirs: Vec::new(),
            rules: Translation::default(),
            notes: Vec::new(),
            directory,
            early_scan: None,
            on_end: None,
            version: Arc::default(),
        })
    }

    /// Some agents take seconds to say their version, so they are asked while `work` goes on.
    pub(crate) fn learn_version_during(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let version = Arc::clone(&self.version);
        let program = self.program_to_ask.clone();
        let asking = std::thread::spawn(move || _ = version.get_or_init(|| ask_version(&program)));
        let outcome = work(self);
        let _ = asking.join();
        outcome
    }

    pub(crate) fn is_confined(&self) -> bool {
        self.program_to_try != self.program
    }

    pub fn version(&self) -> Option<&Version> {
        self.version.get_or_init(|| ask_version(&self.program_to_ask)).as_ref()
    }

    /// Notes that a flag of the user's would have turned the agent's own protections off.
    pub(crate) fn leave_out(&mut self, flag: impl std::fmt::Display) {
        self.notes.push(format!("left out {flag}; choose what runs unasked with byleave's --mode"));
    }

    pub(crate) fn leave_out_flags(&mut self, flags: &[&str]) {
        for flag in self.arguments.take_flags(flags) {
            self.leave_out(flag);
        }
    }

    pub(crate) fn write(&self, name: &str, text: impl AsRef<[u8]>) -> Result<PathBuf> {
        let file = self.directory.join(name);
        std::fs::write(&file, text).doing(format_args!("write {}", file.display()))?;
        Ok(file)
    }

    pub(crate) fn keep_given_rules(&self) -> Result<()> {
        let rules = serde_json::to_vec(&self.rules).doing("write the launch's rules")?;
        self.write(GIVEN_RULES, rules).map(drop)
    }

    /// Makes a link to byleave, which the agent starts in place of another program.
    pub(crate) fn stand_in(&self, name: &str) -> Result<PathBuf> {
        let link = self.directory.join(name);
        std::os::unix::fs::symlink(home::own_program()?, &link)
            .doing(format_args!("create {}", link.display()))?;
        Ok(link)
    }

    /// The agent's whole command line.
    pub fn argv(&self) -> Vec<OsString> {
        self.program.iter().cloned().chain(self.arguments.clone().into_words()).collect()
    }

    /// Fails if byleave has stopped the agent.
    pub fn check_not_stopped(&self) -> Result<()> {
        match std::fs::read_to_string(self.directory.join(STOPPED)) {
            Ok(why) => Err(Failure::new(format!("stopped the agent: {why}"))),
            Err(_) => Ok(()),
        }
    }

    /// For a launch that is never dropped.
    pub(crate) fn clean_up(&self) {
        if let Some(on_end) = self.on_end {
            on_end(self);
        }
        let _ = std::fs::remove_dir_all(&self.directory);
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        self.clean_up();
    }
}
