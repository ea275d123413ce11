//! Lasting hooks in an agent's own settings.
//!
//! Files are edited in place, so comments, order and other hooks stay. Each file's earlier text is also kept, so that
//! one which nobody has touched since goes back byte for byte.

use crate::hook_command::{Hook, REVISION, revision_in};
use crate::settings::{read, read_json, write};
use byleave_core::text::digest;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{self, Home};
use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

/// The lasting hooks that an agent has.
pub struct Installation {
    /// The byleave that they run.
    pub program: PathBuf,
    pub is_relay: bool,
    /// Whether installing again would add something.
    pub is_outdated: bool,
}

impl Installation {
    pub(crate) fn of_hook(words: &[String]) -> Option<Self> {
        let arguments: Vec<_> = words.iter().map(Into::into).collect();
        let is_relay = words.iter().any(|word| word == "--relay");
        let is_outdated = !is_relay && revision_in(&arguments) < REVISION;
        Some(Self { program: words.first()?.into(), is_relay, is_outdated })
    }
}

/// A JSON settings file with a list of hooks for each event.
pub(crate) struct HooksFile {
    pub path: PathBuf,
    pub agent: &'static str,
    /// Takes out what else was installed, given the file's text before that if it is known.
    pub strip_extras: fn(&CstObject, Option<&str>),
}

impl HooksFile {
    fn begin(&self, home: &Home) -> Result<Edit> {
        Edit::begin(home, self.path.clone(), |text, before| {
            edit_json(text, |settings| {
                if strip_hooks(settings, self.agent) {
                    (self.strip_extras)(settings, before);
                }
                Some(())
            })
        })
    }

    /// Returns the file if it changed. A relay gets only the events that it needs.
    pub fn install(
        &self,
        hook: &Hook,
        mut handlers: Vec<(&'static str, Value)>,
        add_extras: impl FnOnce(&CstObject) -> Option<()>,
    ) -> Result<Option<PathBuf>> {
        if hook.relay {
            handlers.retain(|(event, _)| {
                !["PreToolUse", "SessionStart", "SubagentStart"].contains(event)
            });
        }
        let edit = self.begin(&hook.home)?;
        let with = edit_json(edit.without.as_deref().unwrap_or("{}\n"), |settings| {
            let hooks = settings.object_value_or_create("hooks")?;
            for (event, handler) in handlers {
                hooks.array_value_or_create(event)?.append(to_input(json!({ "hooks": [handler] })));
            }
            if hook.relay { Some(()) } else { add_extras(settings) }
        });
        let with = with.map_err(|failure| in_file(&self.path, &failure))?;
        edit.finish(Some(with))
    }

    /// Returns the file if it changed.
    pub fn uninstall(&self, home: &Home) -> Result<Option<PathBuf>> {
        self.begin(home)?.finish(None)
    }

    /// The words of the installed hook.
    pub fn hook_words(&self) -> Result<Option<Vec<String>>> {
        let settings = read_json(&self.path)?.unwrap_or_default();
        let groups = settings["hooks"]["SessionEnd"].as_array().into_iter().flatten();
        Ok(groups
            .flat_map(|group| group["hooks"].as_array().into_iter().flatten())
            .find_map(|handler| our_words(handler, self.agent)))
    }

    pub fn installation(&self) -> Result<Option<Installation>> {
        Ok(self.hook_words()?.as_deref().and_then(Installation::of_hook))
    }
}

/// One settings file, with byleave's additions taken out.
pub(crate) struct Edit {
    file: PathBuf,
    record: PathBuf,
    present: Option<String>,
    pub without: Option<String>,
}

impl Edit {
    /// `strip` gets the file's text, and its text before the installation if that is known.
    pub fn begin(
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
                Some(
                    strip(present, before.as_deref())
                        .map_err(|failure| in_file(&file, &failure))?,
                )
            }
            (None, _) => None,
        };
        Ok(Self { file, record, present, without })
    }

    /// Returns the file if it changed.
    pub fn finish(self, with: Option<String>) -> Result<Option<PathBuf>> {
        if let Some(with) = &with {
            for directory in self.record.ancestors().skip(1).take(2) {
                home::make_private(directory)?;
            }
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

/// The words that a handler runs, if that is byleave's hook.
fn our_words(handler: &Value, agent: &str) -> Option<Vec<String>> {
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
    (is_byleave && hook == "hook" && name == agent).then_some(words)
}

fn in_file(file: &Path, failure: &Failure) -> Failure {
    Failure::new(format!("{}: {}", file.display(), failure.cause))
        .hint("correct the file, which was left as it is")
}

fn edit_json(text: &str, change: impl FnOnce(&CstObject) -> Option<()>) -> Result<String> {
    let body = text.trim_start_matches('\u{feff}');
    let root = CstRootNode::parse(body, &Default::default()).doing("parse it")?;
    root.object_value_or_create()
        .and_then(|settings| change(&settings))
        .ok_or_else(|| Failure::new("its hooks are not laid out as the agent expects"))?;
    Ok(format!("{}{root}", &text[..text.len() - body.len()]))
}

/// Sets the value that some keys lead to, with dots between them, and leaves the rest of the file as it is written.
pub(crate) fn set_value(file: &Path, keys: &str, value: Value) -> Result<()> {
    let changed = edit_json(read(file)?.as_deref().unwrap_or("{}\n"), |settings| {
        let mut keys = keys.split('.');
        let last = keys.next_back()?;
        let holder =
            keys.try_fold(settings.clone(), |object, key| object.object_value_or_create(key))?;
        match holder.get(last) {
            Some(property) => property.set_value(to_input(value)),
            None => _ = holder.append(last, to_input(value)),
        }
        Some(())
    });
    write(file, Some(&changed.map_err(|failure| in_file(file, &failure))?))
}

/// Says whether there were any.
fn strip_hooks(settings: &CstObject, agent: &str) -> bool {
    let Some(hooks) = settings.object_value("hooks") else { return false };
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
                handler.to_serde_value().and_then(|handler| our_words(&handler, agent)).is_some()
            });
            emptied |= !ours.is_empty();
            if others.is_empty() && !ours.is_empty() {
                group.remove();
            } else {
                for hook in ours {
                    hook.remove();
                }
            }
        }
        stripped |= emptied;
        if emptied && groups.elements().is_empty() {
            event.remove();
        }
    }
    if let Some(emptied) = settings.get("hooks")
        && stripped
        && hooks.properties().is_empty()
    {
        emptied.remove();
    }
    stripped
}

pub(crate) fn to_input(value: Value) -> CstInputValue {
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
