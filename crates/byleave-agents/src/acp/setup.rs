//! Starts each ACP agent so that its actions reach the gate.

use crate::hook::Hook;
use crate::launch::{self, Arguments, find_program};
use crate::{Agent, claude, codex, gemini, opencode};
use byleave_assess::home::{Home, user_home};
use byleave_core::rule::RuleSpec;
use byleave_core::{Doing, Failure, Result};
use serde_json::{Value, json};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Setup {
    /// `None` for one that byleave does not know.
    pub agent: Option<Agent>,
    pub(super) command: Command,
    hook: Option<Hook>,
    /// The agent's own deny and ask rules that the launch was registered with.
    rules: Vec<RuleSpec>,
    /// The first words of a wrapped command.
    pub(super) claim: Vec<String>,
    directory: tempfile::TempDir,
}

/// By the program's name, or the package that `npx` or `node` is given.
pub fn recognise(words: &[OsString]) -> Option<Agent> {
    let names = [
        ("claude-agent-acp", Agent::Claude),
        ("claude-code-acp", Agent::Claude),
        ("codex-acp", Agent::Codex),
        ("opencode", Agent::OpenCode),
        ("opencode-ai", Agent::OpenCode),
        ("gemini", Agent::Gemini),
        ("gemini-cli", Agent::Gemini),
    ];
    let name = |word: &OsString| {
        Some(Path::new(word).file_name()?.to_str()?.split(['@', '.']).next()?.to_owned())
    };
    let is_runner = words
        .first()
        .and_then(name)
        .is_some_and(|program| ["npx", "bunx", "node"].contains(&program.as_str()));
    let word = words
        .iter()
        .skip(is_runner.into())
        .find(|word| !word.as_encoded_bytes().starts_with(b"-"))?;
    let name = name(word)?;
    names.into_iter().find(|(known, _)| *known == name).map(|(_, agent)| agent)
}

/// The Codex that codex-acp would run.
fn codex_of(adapter: &Path) -> Result<PathBuf> {
    let bundled = || {
        adapter
            .canonicalize()
            .ok()?
            .ancestors()
            .map(|above| above.join("node_modules/@openai/codex/bin/codex.js"))
            .find(|codex| codex.exists())
    };
    let chosen = std::env::var_os("CODEX_PATH")
        .map(PathBuf::from)
        .or_else(bundled)
        .unwrap_or_else(|| "codex".into());
    find_program(&chosen).ok_or_else(|| {
        Failure::new("cannot find the Codex that codex-acp runs").hint("set CODEX_PATH")
    })
}

impl Setup {
    pub fn new(
        agent: Option<Agent>,
        words: &[OsString],
        home: &Home,
        launch: &str,
        rules: Vec<RuleSpec>,
    ) -> Result<Self> {
        let name = words.first().map(Path::new).unwrap_or(Path::new(""));
        let program = find_program(name).ok_or_else(|| {
            Failure::new(format!("there is no program {}", name.display()))
                .hint("install the agent, or give its full path")
        })?;
        let (mut command, directory) = (Command::new(&program), launch::launch_directory(home)?);
        command.args(&words[1..]).env_remove("INITIAL_AGENT_MODE");
        let hook = agent.filter(|agent| *agent != Agent::Gemini).map(|agent| Hook {
            agent,
            home: home.clone(),
            launch: Some(launch.to_owned()),
            relay: false,
            name_file: None,
        });
        if let Some(hook) = &hook {
            command.env(launch::VARIABLE, format!("{}:{launch}", hook.agent));
        }
        match hook.as_ref().map(|hook| (hook.agent, hook)) {
            Some((Agent::Claude, _)) => claude::launch::check_hooks_load()?,
            Some((Agent::Codex, hook)) => {
                if codex::rules::allow_claims(home, &user_home()?)? {
                    eprintln!(
                        "byleave: wrote {}; `byleave uninstall codex` removes it",
                        codex::rules::own_file(&user_home()?).display()
                    );
                }
                let (real, mut arguments) =
                    (codex_of(&program)?, Arguments::new(vec!["app-server".into()]));
                codex::launch::add_hooks(&mut arguments, &real, hook)?;
                command.env(
                    "CODEX_PATH",
                    super::wrapper::prepare(
                        directory.path(),
                        &real,
                        arguments.into_words().skip(1),
                    )?,
                );
            }
            Some((_, hook)) => {
                Arguments::new(words.to_vec()).refuse(&["--pure"], "turns plugins off")?;
                let program: Vec<&OsString> =
                    words.iter().take_while(|word| *word != "acp").collect();
                command.envs(opencode::launch::add_hooks(&program, hook, directory.path())?);
            }
            None if agent.is_some() => {
                if Path::new("/etc/gemini-cli/policies")
                    .read_dir()
                    .is_ok_and(|mut policies| policies.next().is_some())
                {
                    return Err(Failure::new(
                        "/etc/gemini-cli/policies keeps Gemini from taking byleave's policy",
                    )
                    .hint("use `byleave run -- gemini` instead"));
                }
                let policy = directory.path().join("policy.toml");
                std::fs::write(
                    &policy,
                    gemini::policy::asking_always(
                        &std::env::current_dir().doing("find the current directory")?,
                        &user_home()?,
                    )?,
                )
                .doing("write Gemini's policy")?;
                command.arg("--admin-policy").arg(policy);
            }
            None => {}
        }
        Ok(Self { agent, command, hook, rules, claim: codex::claim_prefix(home)?, directory })
    }

    pub(super) fn name(&self) -> &'static str {
        self.agent.map_or("acp", Agent::name)
    }

    pub(super) fn has_hooks(&self) -> bool {
        self.hook.is_some()
    }

    /// A launch has one set of rules, and a wrapped command is hidden from any others that the agent finds.
    pub(super) fn check_rules(&self, cwd: &Path) -> Result<()> {
        let Some(agent) = self.agent else { return Ok(()) };
        let is_known = |rule: &RuleSpec| {
            self.rules
                .iter()
                .any(|known| (known.decision, known.shown()) == (rule.decision, rule.shown()))
        };
        match launch::own_rules(agent, cwd)?.restricting().iter().find(|rule| !is_known(rule)) {
            Some(rule) => {
                Err(Failure::new(format!("{} was not in force where byleave started", rule.origin))
                    .hint(format!(
                        "restart the agent from the editor, with {} as its directory",
                        cwd.display()
                    )))
            }
            None => Ok(()),
        }
    }

    /// Claude Code takes its hooks with each session. Returns the file in which they will look for that one's name.
    pub(super) fn add_to_session(&self, params: &mut Value) -> Result<Option<PathBuf>> {
        let Some(hook) = self.hook.as_ref().filter(|hook| hook.agent == Agent::Claude) else {
            return Ok(None);
        };
        let file = tempfile::NamedTempFile::new_in(self.directory.path())
            .and_then(|file| Ok(file.keep()?.1));
        let hook =
            Hook { name_file: Some(file.doing("prepare the session's hooks")?), ..hook.clone() };
        let mut slot = params;
        for key in ["_meta", "claudeCode", "options", "settings"] {
            slot = slot
                .as_object_mut()
                .ok_or_else(|| Failure::new(format!("what holds `{key}` is not an object")))?
                .entry(key)
                .or_insert(json!({}));
        }
        *slot = claude::launch::with_hooks(slot.take(), &hook, self.directory.path())?;
        Ok(hook.name_file)
    }

    /// The proxy's threads never end, so it is never dropped.
    pub(super) fn clean_up(&self) {
        let _ = std::fs::remove_dir_all(self.directory.path());
    }
}
