//! The command line of a hook, which says how it was set up.

use byleave_core::text::{OsText, digest};
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{Home, make_private};
use std::ffi::OsString;
use std::path::PathBuf;

/// Raised when wrappers come to need something new in an agent's settings. A hook that names no revision was
/// installed at the first, and has to go on getting wrappers that work with what was installed beside it.
pub const REVISION: u32 = 2;

/// In a launch's directory, between the end of one conversation and the start of the next.
const KEPT_SESSION: &str = "kept-session";
/// In the state directory, since a later launch can resume such a conversation.
const CONTINUED_SESSIONS: &str = "continued-sessions";

#[derive(Clone, Debug)]
pub struct Hook {
    /// The agent's name.
    pub agent: &'static str,
    pub home: Home,
    pub launch: Option<String>,
    /// Only bring the agent's own questions to the inbox.
    pub relay: bool,
    /// Holds the editor's name for the session once that is known. An agent may take a new one on clearing its context.
    pub name_file: Option<PathBuf>,
    pub revision: u32,
}

fn value_of<'a>(flag: &str, arguments: &'a [OsString]) -> Option<&'a OsString> {
    arguments.windows(2).find(|pair| pair[0] == flag).map(|pair| &pair[1])
}

pub(crate) fn revision_in(arguments: &[OsString]) -> u32 {
    value_of("--revision", arguments).and_then(|text| text.to_str()?.parse().ok()).unwrap_or(1)
}

impl Hook {
    /// One for lasting use.
    pub fn new(agent: &'static str, home: Home) -> Self {
        Self { agent, home, launch: None, relay: false, name_file: None, revision: REVISION }
    }

    /// Undoes [`Self::words`].
    pub(crate) fn from_arguments(agent: &'static str, arguments: &[OsString]) -> Result<Self> {
        let home = Home::from_arguments(|flag| value_of(flag, arguments).map(PathBuf::from))?;
        Ok(Self::in_home(agent, home, arguments))
    }

    /// As [`Self::from_arguments`], whatever home those name.
    pub(crate) fn in_home(agent: &'static str, home: Home, arguments: &[OsString]) -> Self {
        Self {
            agent,
            home,
            launch: value_of("--launch", arguments).map(|launch| launch.to_string_lossy().into()),
            relay: arguments.iter().any(|argument| argument == "--relay"),
            name_file: value_of("--name-file", arguments).map(PathBuf::from),
            revision: revision_in(arguments),
        }
    }

    /// byleave's name for the session that the agent knows by this id.
    pub(crate) fn session_name(&self, agents_id: &str) -> Result<String> {
        let continued = Some(self.file_for(agents_id)).filter(|file| file.exists());
        let name = self.name_file.as_ref().or(continued.as_ref()).map(std::fs::read_to_string);
        let name = name.transpose().doing("read the session's name")?;
        Ok(name.filter(|name| !name.is_empty()).unwrap_or_else(|| agents_id.to_owned()))
    }

    /// Holds the name of the session that a conversation continues, if it continues one.
    fn file_for(&self, agents_id: &str) -> PathBuf {
        let name = digest(format!("{} {agents_id}", self.agent));
        self.home.state.join(CONTINUED_SESSIONS).join(name)
    }

    /// Has the launch's next cleared conversation go on in this session, or with `None` in one of its own. Says whether
    /// a session is kept, which takes a launch.
    pub(crate) fn keep_session(&self, name: Option<&str>) -> Result<bool> {
        let Some(directory) = self.launch_directory() else { return Ok(false) };
        let kept = directory.join(KEPT_SESSION);
        match name {
            Some(name) => std::fs::write(kept, name).doing("keep the session")?,
            // A hook that timed out can have written it too late for the last conversation.
            None if kept.exists() => std::fs::remove_file(kept).doing("drop the kept session")?,
            None => {}
        }
        Ok(name.is_some())
    }

    /// The other half of [`Self::keep_session`]. Says whether the conversation now continues a session.
    pub(crate) fn continue_kept_session(&self, agents_id: &str) -> Result<bool> {
        let file = self.file_for(agents_id);
        let kept = self.launch_directory().map(|directory| directory.join(KEPT_SESSION));
        let Some(kept) = kept.filter(|kept| kept.exists() && !file.exists()) else {
            return Ok(false);
        };
        make_private(&self.home.state.join(CONTINUED_SESSIONS))?;
        std::fs::rename(kept, file).doing("continue the session").map(|()| true)
    }

    /// The program and arguments that run this hook.
    pub fn words(&self) -> Result<Vec<String>> {
        let mut words = own_command(&["hook", self.agent], &self.home)?;
        words.extend(["--revision".into(), self.revision.to_string()]);
        if let Some(launch) = &self.launch {
            words.extend(["--launch".into(), launch.clone()]);
        }
        if self.relay {
            words.push("--relay".into());
        }
        if let Some(file) = &self.name_file {
            words.extend(["--name-file".into(), file.to_string_lossy().into()]);
        }
        Ok(words)
    }

    /// For an agent that has no hook for its own questions.
    pub(crate) fn refuse_relay(&self) -> Result<()> {
        if self.relay {
            return Err(Failure::new(format!("{} has no hook for its own questions", self.agent))
                .hint("install without --relay"));
        }
        Ok(())
    }

    /// Where its launch keeps its files.
    pub(crate) fn launch_directory(&self) -> Option<PathBuf> {
        Some(self.home.state.join("launches").join(self.launch.as_ref()?))
    }
}

/// How many seconds an agent is to wait for a hook. Only a call or a question waits for a person.
pub(crate) fn timeout_of(event: &str) -> u32 {
    match event {
        "PreToolUse" | "PermissionRequest" => 86_400,
        "SessionEnd" | "Interrupt" => 3,
        _ => 90,
    }
}

/// This program's absolute path, a subcommand, and the arguments that name the home.
pub(crate) fn own_command(subcommand: &[&str], home: &Home) -> Result<Vec<String>> {
    let program = byleave_host::home::own_program()?;
    let words = [OsText::from(program)]
        .into_iter()
        .chain(subcommand.iter().map(|word| (*word).into()))
        .chain(home.arguments());
    words
        .map(|word| {
            word.to_str().map(str::to_owned).ok_or_else(|| {
                Failure::new(format!(
                    "{word} is not UTF-8, so it cannot go into an agent's settings"
                ))
            })
        })
        .collect()
}
