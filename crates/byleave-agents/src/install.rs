//! Lasting hooks in an agent's own settings.
//!
//! Files are edited in place, so comments, order and other hooks stay. Each file's earlier text is also kept, so that
//! one which nobody has touched since goes back byte for byte.

use crate::hook::Hook;
use crate::{Agent, claude, codex, gemini, launch, opencode};
use byleave_assess::home::{self, Home, user_home};
use byleave_core::text::digest;
use byleave_core::{Doing, Failure, Result};
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode};
use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};

const SKILL_SHELL: &str = "disableSkillShellExecution";

pub(crate) fn read(file: &Path) -> Result<Option<String>> {
    match byleave_assess::pin::read_text(file, 16 << 20) {
        Err(error)
            if matches!(
                error.kind(),
                std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        text => text.map(Some).doing(format_args!("read {}", file.display())),
    }
}

/// Replaces a file in one step, keeping its permissions and any link that leads to it. `None` removes it.
pub fn write(file: &Path, text: Option<&str>) -> Result<()> {
    let real = byleave_assess::place::resolve(
        &std::path::absolute(file).doing("find the current directory")?,
    );
    let replace = |text: &str| {
        let directory = real.parent().unwrap_or(&real);
        std::fs::create_dir_all(directory)?;
        let mut new = tempfile::NamedTempFile::new_in(directory)?;
        new.write_all(text.as_bytes())?;
        real.metadata().map_or(Ok(()), |old| new.as_file().set_permissions(old.permissions()))?;
        new.as_file().sync_all()?;
        new.persist(&real).map(drop).map_err(|failed| failed.error)
    };
    text.map_or_else(|| std::fs::remove_file(&real), replace)
        .doing(format_args!("write {}", file.display()))
}

/// One settings file, with byleave's additions taken out.
struct Edit {
    file: PathBuf,
    record: PathBuf,
    present: Option<String>,
    without: Option<String>,
}

impl Edit {
    /// `strip` gets the file's text, and its text before the installation if that is known.
    fn begin(
        home: &Home,
        file: PathBuf,
        strip: impl FnOnce(&str, Option<&str>) -> Result<String>,
    ) -> Result<Self> {
        let record =
            home.state.join("installed").join(&digest(file.as_os_str().as_encoded_bytes())[..16]);
        let recorded: Option<(Option<String>, String)> =
            read(&record)?.and_then(|text| serde_json::from_str(&text).ok());
        let present = read(&file)?;
        let without = match (&present, recorded) {
            (Some(present), Some((before, after))) if digest(present) == after => before,
            (Some(present), _) if !present.contains("byleave") => Some(present.clone()),
            (Some(present), recorded) => {
                let before = recorded.map(|(before, _)| before.unwrap_or_default());
                Some(strip(present, before.as_deref()).map_err(|failure| {
                    Failure::new(format!("{}: {}", file.display(), failure.cause))
                        .hint("correct the file, which was left as it is")
                })?)
            }
            (None, _) => None,
        };
        Ok(Self { file, record, present, without })
    }

    /// Returns the file if it changed.
    fn finish(self, with: Option<String>) -> Result<Option<PathBuf>> {
        if let Some(with) = &with {
            self.record.ancestors().skip(1).take(2).try_for_each(home::make_private)?;
            write(&self.record, Some(&json!([self.without, digest(with)]).to_string()))?;
        }
        let is_removal = with.is_none();
        let wanted = with.or(self.without);
        if wanted != self.present {
            write(&self.file, wanted.as_deref())?;
        }
        if is_removal {
            let _ = std::fs::remove_file(&self.record);
        }
        Ok((wanted != self.present).then_some(self.file))
    }
}

pub fn hooks_file(agent: Agent) -> Result<PathBuf> {
    Ok(match agent {
        Agent::Claude => claude::config_directory(&user_home()?).join("settings.json"),
        Agent::Codex => codex::config_directory(&user_home()?).join("hooks.json"),
        Agent::OpenCode => opencode::launch::installed_plugin(&user_home()?),
        Agent::Gemini => gemini::config_directory(&user_home()?).join("settings.json"),
    })
}

/// The program that a handler runs, if that is byleave's hook.
fn our_program(handler: &Value, agent: Agent) -> Option<PathBuf> {
    let mut words =
        shlex::split(handler["command"].as_str().unwrap_or_default()).unwrap_or_default();
    if let Some(arguments) = handler["args"].as_array() {
        words = [&handler["command"]]
            .into_iter()
            .chain(arguments)
            .filter_map(|word| word.as_str().map(str::to_owned))
            .collect();
    }
    let [program, hook, name, ..] = &words[..] else { return None };
    let is_byleave = byleave_core::text::base_name(program).starts_with("byleave");
    (is_byleave && hook == "hook" && name == agent.name()).then(|| program.into())
}

/// Writes or removes a file that is byleave's alone, and returns it if that changed anything.
fn set_own_file(file: PathBuf, text: Option<&str>) -> Result<Option<PathBuf>> {
    if read(&file)?.as_deref() == text {
        return Ok(None);
    }
    write(&file, text)?;
    let _ = file.parent().map(std::fs::remove_dir);
    Ok(Some(file))
}

/// The program that the agent's lasting hooks run, if it has any.
pub fn installed_program(agent: Agent) -> Result<Option<PathBuf>> {
    if agent == Agent::OpenCode {
        return Ok(read(&hooks_file(agent)?)?.as_deref().and_then(opencode::launch::program_in));
    }
    let settings = launch::read_settings(&hooks_file(agent)?)?.unwrap_or_default();
    let groups = settings["hooks"]["SessionEnd"].as_array().into_iter().flatten();
    Ok(groups
        .flat_map(|group| group["hooks"].as_array().into_iter().flatten())
        .find_map(|handler| our_program(handler, agent)))
}

fn edit_json(text: &str, change: impl FnOnce(&CstObject) -> Option<()>) -> Result<String> {
    let body = text.trim_start_matches('\u{feff}');
    let root = CstRootNode::parse(body, &Default::default()).doing("parse it")?;
    root.object_value_or_create()
        .and_then(|settings| change(&settings))
        .ok_or_else(|| Failure::new("its hooks are not laid out as the agent expects"))?;
    Ok(format!("{}{root}", &text[..text.len() - body.len()]))
}

fn strip_hooks(text: &str, before: Option<&str>, agent: Agent) -> Result<String> {
    edit_json(text, |settings| {
        let Some(hooks) = settings.object_value("hooks") else { return Some(()) };
        let mut stripped = false;
        for event in hooks.properties() {
            let Some(groups) = event.array_value() else { continue };
            let mut emptied = false;
            for group in groups.elements() {
                let handlers = group
                    .as_object()
                    .and_then(|group| group.array_value("hooks"))
                    .map(|handlers| handlers.elements())
                    .unwrap_or_default();
                let (ours, others): (Vec<_>, Vec<_>) = handlers.into_iter().partition(|handler| {
                    handler
                        .to_serde_value()
                        .and_then(|handler| our_program(&handler, agent))
                        .is_some()
                });
                emptied |= !ours.is_empty();
                if others.is_empty() && !ours.is_empty() {
                    group.remove()
                } else {
                    ours.into_iter().for_each(CstNode::remove)
                }
            }
            stripped |= emptied;
            if emptied && groups.elements().is_empty() {
                event.remove();
            }
        }
        let was_added = |key: &&str| stripped && before.is_some_and(|before| !before.contains(key));
        let unwanted = (stripped && hooks.properties().is_empty())
            .then_some("hooks")
            .into_iter()
            .chain(Some(SKILL_SHELL).filter(was_added));
        unwanted.filter_map(|key| settings.get(key)).for_each(|property| property.remove());
        Some(())
    })
}

fn to_input(value: Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(value) => value.into(),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => text.into(),
        Value::Array(items) => CstInputValue::Array(items.into_iter().map(to_input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields.into_iter().map(|(key, value)| (key, to_input(value))).collect(),
        ),
    }
}

/// Edits `[hooks.state]` in Codex's `config.toml`.
fn edit_trust(text: &str, change: impl FnOnce(&mut dyn toml_edit::TableLike)) -> Result<String> {
    let mut config: toml_edit::DocumentMut = text.parse().doing("parse it")?;
    let mut table: &mut dyn toml_edit::TableLike = config.as_table_mut();
    for key in ["hooks", "state"] {
        let mut implicit = toml_edit::Table::new();
        implicit.set_implicit(true);
        table = table
            .entry(key)
            .or_insert(implicit.into())
            .as_table_like_mut()
            .ok_or_else(|| Failure::new(format!("`{key}` is not a table")))?;
    }
    change(table);
    Ok(if text.contains("\r\n") {
        config.to_string().replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        config.to_string()
    })
}

/// Codex runs only the hooks that its configuration trusts. Ours are marked with a comment.
fn begin_trust(home: &Home) -> Result<Edit> {
    Edit::begin(home, codex::config_directory(&user_home()?).join("config.toml"), |text, _| {
        edit_trust(text, |state| {
            let ours: Vec<String> = state
                .iter()
                .filter(|(_, entry)| entry.to_string().contains("# byleave"))
                .map(|(key, _)| key.to_owned())
                .collect();
            ours.iter().for_each(|key| _ = state.remove(key));
        })
    })
}

pub struct Installed {
    pub changed: Vec<PathBuf>,
    /// Why the hooks will not run yet, if that is so.
    pub warning: Option<Failure>,
}

pub fn install(hook: &Hook) -> Result<Installed> {
    let agent = hook.agent;
    if hook.relay && matches!(agent, Agent::OpenCode | Agent::Gemini) {
        return Err(Failure::new(format!("{agent} has no hook for its own questions"))
            .hint("install without --relay"));
    }
    if agent == Agent::OpenCode {
        let changed =
            set_own_file(hooks_file(agent)?, Some(&opencode::launch::plugin(&hook.words()?)))?;
        return Ok(Installed { changed: changed.into_iter().collect(), warning: None });
    }
    let geminis: Vec<&str> = gemini::EVENTS.iter().map(|(event, _)| *event).collect();
    let edit = Edit::begin(&hook.home, hooks_file(agent)?, |text, before| {
        strip_hooks(text, before, agent)
    })?;
    let (events, handler): (_, fn(&Hook, &str) -> Result<Value>) = match agent {
        Agent::Claude => (claude::launch::EVENTS, claude::launch::handler),
        Agent::Codex => (codex::launch::EVENTS, codex::launch::handler),
        Agent::Gemini | Agent::OpenCode => (&geminis[..], gemini::launch::handler),
    };
    let events = events.iter().filter(|event| {
        !hook.relay || !["PreToolUse", "SessionStart", "SubagentStart"].contains(event)
    });
    let handlers =
        events.map(|event| Ok((*event, handler(hook, event)?))).collect::<Result<Vec<_>>>()?;
    let mut is_switched_off = false;
    let with = edit_json(edit.without.as_deref().unwrap_or("{}\n"), |settings| {
        let hooks = settings.object_value_or_create("hooks")?;
        for (event, handler) in handlers {
            hooks.array_value_or_create(event)?.append(to_input(json!({ "hooks": [handler] })));
        }
        if agent == Agent::Claude && !hook.relay && settings.get(SKILL_SHELL).is_none() {
            settings.append(SKILL_SHELL, true.into());
        }
        is_switched_off = settings.get("disableAllHooks").and_then(|key| key.to_serde_value())
            == Some(true.into())
            || settings
                .object_value("hooksConfig")
                .and_then(|config| config.get("enabled")?.to_serde_value())
                == Some(false.into());
        Some(())
    })?;
    let trust = (agent == Agent::Codex).then(|| begin_trust(&hook.home)).transpose()?;
    let mut changed: Vec<PathBuf> = edit.finish(Some(with))?.into_iter().collect();
    let mut warning = is_switched_off.then(|| {
        Failure::new("the settings turn hooks off, so these will not run")
            .hint("remove `disableAllHooks` or `hooksConfig.enabled`")
    });
    if agent == Agent::Gemini {
        changed.extend(set_own_file(
            gemini::policy::own_file(&user_home()?),
            Some(&gemini::policy::allowing_claims(&hook.home)?),
        )?);
    }
    if let Some(trust) = trust {
        let user_home = user_home()?;
        changed.extend(
            (!hook.relay && codex::rules::allow_claims(&hook.home, &user_home)?)
                .then(|| codex::rules::own_file(&user_home)),
        );
        let program = launch::find_program(Path::new("codex"))
            .ok_or_else(|| Failure::new("`codex` is not on PATH"));
        match program.and_then(|program| codex::launch::trust_for(&program, &[], hook)) {
            Ok(hashes) if !hashes.is_empty() => {
                let with = edit_trust(trust.without.as_deref().unwrap_or_default(), |state| {
                    for (key, hash) in hashes {
                        let marked = toml_edit::Value::from(hash).decorated(" ", " # byleave");
                        state.insert(
                            &key,
                            toml_edit::Table::from_iter([("trusted_hash", marked)]).into(),
                        );
                    }
                })?;
                changed.extend(trust.finish(Some(with))?);
            }
            other => {
                let cause =
                    other.err().map_or("Codex does not list them".into(), |failure| failure.cause);
                warning = Some(
                    Failure::new(format!(
                        "the hooks will not run until Codex trusts them: {cause}"
                    ))
                    .hint("start Codex and accept them, or run this again once `codex` works"),
                );
            }
        }
    }
    Ok(Installed { changed, warning })
}

/// Returns the files that changed.
pub fn uninstall(agent: Agent, home: &Home) -> Result<Vec<PathBuf>> {
    if agent == Agent::OpenCode {
        return Ok(set_own_file(hooks_file(agent)?, None)?.into_iter().collect());
    }
    let mut changed: Vec<PathBuf> =
        Edit::begin(home, hooks_file(agent)?, |text, before| strip_hooks(text, before, agent))?
            .finish(None)?
            .into_iter()
            .collect();
    if agent == Agent::Codex {
        changed.extend(begin_trust(home)?.finish(None)?);
        changed.extend(set_own_file(codex::rules::own_file(&user_home()?), None)?);
    } else if agent == Agent::Gemini {
        changed.extend(set_own_file(gemini::policy::own_file(&user_home()?), None)?);
    }
    Ok(changed)
}
