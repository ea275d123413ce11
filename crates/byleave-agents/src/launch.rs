//! Prepares an agent's command line, so that it runs under the gate without a change to the user's settings.

use crate::hook::Hook;
use crate::translation::Translation;
use crate::{Agent, claude, codex, gemini, opencode};
use byleave_assess::home::{self, user_home};
use byleave_core::{Doing, Failure, Result};
use serde_json::Value;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Holds `AGENT:LAUNCH`, so that an installed hook can tell that `run` has added its own.
pub const VARIABLE: &str = "BYLEAVE_LAUNCH";

/// Seconds. Only a call or a question waits for a person.
pub(crate) fn timeout_of(event: &str) -> u32 {
    match event {
        "PreToolUse" | "PermissionRequest" => 86_400,
        "SessionEnd" | "Interrupt" => 3,
        _ => 30,
    }
}

/// A JSON settings file as people write it, with comments. `None` if there is none.
pub(crate) fn read_settings(file: &Path) -> Result<Option<Value>> {
    let parse = |text: String| {
        jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &Default::default())
            .doing(format_args!("read {}", file.display()))
    };
    crate::install::read(file)?.map(parse).transpose()
}

/// Variables for the agent.
pub type Environment = Vec<(OsString, OsString)>;

/// Adds each event's handler after the user's own.
pub(crate) fn add_handlers(
    settings: &mut Value,
    handlers: impl IntoIterator<Item = (&'static str, Value)>,
) -> Result<()> {
    let invalid = || {
        Failure::new("the agent's settings are not laid out as it expects")
            .hint("check their `hooks`")
    };
    let hooks = settings
        .as_object_mut()
        .ok_or_else(invalid)?
        .entry("hooks")
        .or_insert(serde_json::json!({}))
        .as_object_mut()
        .ok_or_else(invalid)?;
    for (event, handler) in handlers {
        hooks
            .entry(event)
            .or_insert(serde_json::json!([]))
            .as_array_mut()
            .ok_or_else(invalid)?
            .push(serde_json::json!({ "hooks": [handler] }));
    }
    Ok(())
}

/// The rules in the agent's settings files.
pub fn own_rules(agent: Agent, cwd: &Path) -> Result<Translation> {
    let home = user_home()?;
    let workspace =
        byleave_assess::git::workspace(cwd, None, &home).unwrap_or_else(|_| cwd.to_owned());
    let mut files = agent.files(&workspace, &home);
    if workspace != cwd {
        files.extend(agent.files(cwd, &home).into_iter().filter(|file| file.starts_with(cwd)));
    }
    let mut translation = Translation::default();
    files.iter().try_for_each(|file| translation.add_file(agent, file, &home))?;
    Ok(translation)
}

/// An agent's arguments. What follows `--` is never an option.
#[derive(Clone)]
pub(crate) struct Arguments {
    options: Vec<OsString>,
    rest: Vec<OsString>,
}

impl Arguments {
    pub fn into_words(self) -> impl Iterator<Item = OsString> {
        self.options.into_iter().chain(self.rest)
    }

    pub fn new(mut options: Vec<OsString>) -> Self {
        let rest = options
            .split_off(options.iter().position(|word| word == "--").unwrap_or(options.len()));
        Self { options, rest }
    }

    pub fn has(&self, words: &[&str]) -> bool {
        self.options.iter().any(|given| {
            words.iter().any(|word| given.to_string_lossy().split('=').next() == Some(word))
        })
    }

    pub fn refuse(&self, flags: &[&str], why: &str) -> Result<()> {
        flags
            .iter()
            .find(|flag| self.has(&[flag]))
            .map_or(Ok(()), |flag| Err(Failure::new(format!("{flag} {why}")).hint("leave it out")))
    }

    pub fn take_flags(&mut self, flags: &[&str]) -> Vec<String> {
        self.options
            .extract_if(.., |given| flags.iter().any(|flag| given == flag))
            .map(|flag| flag.to_string_lossy().into())
            .collect()
    }

    /// In each spelling: `--name value`, `--name=value` and `-nvalue`.
    pub fn take_values(&mut self, names: &[&str]) -> Vec<String> {
        let mut values = Vec::new();
        let mut given = std::mem::take(&mut self.options).into_iter();
        while let Some(word) = given.next() {
            let text = word.to_string_lossy();
            let rest = names.iter().find_map(|name| {
                text.strip_prefix(name)
                    .filter(|rest| rest.is_empty() || rest.starts_with('=') || name.len() == 2)
            });
            match rest {
                Some("") => {
                    values.extend(given.next().map(|value| value.to_string_lossy().into_owned()))
                }
                Some(joined) => values.push(joined.trim_start_matches('=').to_owned()),
                None => self.options.push(word),
            }
        }
        values
    }

    /// The values of options that take every word up to the next option. They stay in place.
    pub fn lists(&self, names: &[&str]) -> Vec<String> {
        let mut is_listing = false;
        let mut values = Vec::new();
        for word in self.options.iter().map(|word| word.to_string_lossy()) {
            if word.starts_with('-') {
                is_listing = names.contains(&&*word);
                values.extend(
                    word.split_once('=')
                        .filter(|(name, _)| names.contains(name))
                        .map(|(_, value)| value.to_owned()),
                );
            } else if is_listing {
                values.push(word.into_owned());
            }
        }
        values
    }

    pub fn prepend<S: Into<OsString>>(&mut self, words: impl IntoIterator<Item = S>) {
        self.options.splice(..0, words.into_iter().map(Into::into));
    }

    pub fn append<S: Into<OsString>>(&mut self, words: impl IntoIterator<Item = S>) {
        self.options.extend(words.into_iter().map(Into::into));
    }
}

pub struct Launcher {
    program: PathBuf,
    pub(crate) arguments: Arguments,
    pub(crate) home: PathBuf,
    settings: Value,
    /// The user's flags that would have turned the agent's own protections off.
    pub dropped: Vec<String>,
    /// Directories that the user gave the agent.
    pub add_dirs: Vec<PathBuf>,
    pub rules: Translation,
}

pub struct Ready {
    pub argv: Vec<OsString>,
    /// A lasting file that was written for this launch.
    pub wrote: Option<PathBuf>,
    pub env: Environment,
    /// The launch's own files, removed when this is dropped.
    directory: tempfile::TempDir,
    home: PathBuf,
}

impl Drop for Ready {
    fn drop(&mut self) {
        gemini::launch::keep_new_files(&self.home, self.directory.path());
    }
}

/// Finds a program as a shell would.
pub fn find_program(name: &Path) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let candidates: Vec<PathBuf> = if name.components().count() > 1 {
        vec![name.to_owned()]
    } else {
        std::env::split_paths(&path).map(|directory| directory.join(name)).collect()
    };
    candidates.into_iter().find(|file| {
        file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok()
    })
}

pub(crate) fn launch_directory(own: &home::Home) -> Result<tempfile::TempDir> {
    let launches = own.state.join("launches");
    home::make_private(&own.state).and_then(|()| home::make_private(&launches))?;
    tempfile::Builder::new().prefix("").tempdir_in(&launches).doing("create the launch's directory")
}

/// Has the agent load a hook, and fails if it does not.
pub fn probe(program: &Path, hook: &Hook) -> Result<()> {
    match hook.agent {
        Agent::Claude => claude::launch::check_hooks_load().and_then(|()| {
            claude::launch::probe(
                program,
                serde_json::json!({}),
                launch_directory(&hook.home)?.path(),
            )
        }),
        Agent::Codex => codex::launch::add_hooks(&mut Arguments::new(Vec::new()), program, hook),
        Agent::OpenCode => {
            opencode::launch::add_hooks(&[program], hook, launch_directory(&hook.home)?.path())
                .map(drop)
        }
        Agent::Gemini => gemini::launch::check_hooks_load(),
    }
}

impl Launcher {
    pub fn new(agent: Agent, name: &Path, arguments: Vec<OsString>, cwd: &Path) -> Result<Self> {
        let program = find_program(name).ok_or_else(|| {
            Failure::new(format!("there is no program {}", name.display()))
                .hint("install the agent, or give its full path")
        })?;
        let (home, rules) = (user_home()?, own_rules(agent, cwd)?);
        let mut launcher = Self {
            program,
            arguments: Arguments::new(arguments),
            home,
            settings: Value::Null,
            dropped: Vec::new(),
            add_dirs: Vec::new(),
            rules,
        };
        match agent {
            Agent::Claude => launcher.settings = claude::launch::take_over(&mut launcher)?,
            Agent::Codex => codex::launch::take_over(&mut launcher)?,
            Agent::OpenCode => opencode::launch::take_over(&mut launcher)?,
            Agent::Gemini => gemini::launch::take_over(&mut launcher)?,
        }
        Ok(launcher)
    }

    pub fn finish(mut self, hook: &Hook) -> Result<Ready> {
        let directory = launch_directory(&hook.home)?;
        let (mut wrote, mut env) = (None, Environment::new());
        match hook.agent {
            Agent::OpenCode => {
                env = opencode::launch::add_hooks(&[&self.program], hook, directory.path())?
            }
            Agent::Gemini => {
                env = gemini::launch::add_hooks(
                    &mut self.arguments,
                    hook,
                    &self.home,
                    directory.path(),
                )?
            }
            Agent::Claude => claude::launch::add_hooks(
                &mut self.arguments,
                &self.program,
                self.settings,
                hook,
                directory.path(),
            )?,
            Agent::Codex => {
                wrote = codex::rules::allow_claims(&hook.home, &self.home)?
                    .then(|| codex::rules::own_file(&self.home));
                codex::launch::add_hooks(&mut self.arguments, &self.program, hook)?;
            }
        }
        let argv = [self.program.into()].into_iter().chain(self.arguments.into_words()).collect();
        Ok(Ready { argv, wrote, env, directory, home: self.home })
    }
}
