//! Lasting hooks in Codex's settings.

use super::{listing, rules, settings};
use crate::hook_command::Hook;
use crate::hooks_file::{Edit, HooksFile};
use crate::launch::{Launch, find_program};
use crate::settings::set_own_file;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{Home, user_home};
use std::path::{Path, PathBuf};

pub fn hooks_file() -> Result<HooksFile> {
    let path = settings::directory(&user_home()?).join("hooks.json");
    Ok(HooksFile { path, agent: settings::NAME, strip_extras: |_, _| {} })
}

pub fn install(hook: &Hook) -> Result<Vec<PathBuf>> {
    let trust = begin_trust(&hook.home)?;
    let mut changed =
        Vec::from_iter(hooks_file()?.install(hook, settings::handlers(hook)?, |_| Some(()))?);
    if !hook.relay {
        changed.extend(rules::allow_wrappers(&hook.home, &user_home()?)?);
    }
    // Without Codex the hooks stay untrusted, which the check after installing reports.
    let Some(program) = find_program(Path::new(settings::NAME)) else { return Ok(changed) };
    let listed = listing::ours(&[program.into()], &[], &hook.words()?, &hook.home.state)?;
    let with = edit_trust(trust.without.as_deref().unwrap_or_default(), |state| {
        for hook in listed {
            let marked = toml_edit::Value::from(hook.hash).decorated(" ", " # byleave");
            state.insert(&hook.key, toml_edit::Table::from_iter([("trusted_hash", marked)]).into());
        }
    })?;
    changed.extend(trust.finish(Some(with))?);
    Ok(changed)
}

pub fn check(launch: &Launch) -> Result<()> {
    let words = hooks_file()?.hook_words()?.unwrap_or_default();
    let listed = listing::ours(&launch.program, &[], &words, &launch.project.started_in)?;
    if listed.is_empty() || listed.iter().any(|hook| !hook.will_run) {
        return Err(Failure::new("Codex does not run the installed hooks").hint(
            "remove `features.hooks = false` from its config.toml if it is there, and \
                run `byleave install codex` again",
        ));
    }
    Ok(())
}

pub fn uninstall(home: &Home) -> Result<Vec<PathBuf>> {
    let changed = [
        hooks_file()?.uninstall(home)?,
        begin_trust(home)?.finish(None)?,
        set_own_file(rules::own_file(&user_home()?), None)?,
    ];
    Ok(changed.into_iter().flatten().collect())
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
    Edit::begin(home, settings::directory(&user_home()?).join("config.toml"), |text, _| {
        edit_trust(text, |state| {
            let ours: Vec<String> = state
                .iter()
                .filter(|(_, entry)| entry.to_string().contains("# byleave"))
                .map(|(key, _)| key.to_owned())
                .collect();
            for key in &ours {
                state.remove(key);
            }
        })
    })
}
