//! Shares a JSON file in the home directory itself, such as `~/.claude.json`. It is replaced by renaming, which no mount
//! of a single file survives. So the agent has a copy, and the changes on either side are merged by key.

use byleave_assess::agent_state::SettingsFile;
use byleave_assess::pin;
use byleave_core::{Context, Failure, Result};
use byleave_guard::{Answer, Gate, Question, Risk};
use byleave_host::home::write_private;
use byleave_host::os::file_events::{Coverage, FileEvent, FileEvents};
use byleave_host::os::paths::open_without_following_links;
use byleave_host::os::waker::Waker;
use byleave_host::path::resolve;
use byleave_host::wait;
use rustix::fs::OFlags;
use serde_json::{Map, Value};
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

const MAX_SIZE: u64 = 256 << 20;

/// For a writer to finish, before its file is read.
const PAUSE: Duration = Duration::from_millis(20);

/// A lock that is held for so many pauses was left by a program that died.
const MAX_WAITS: usize = 100;

pub struct HomeFile {
    file: SettingsFile,
    copy: PathBuf,
    /// What the two last agreed on. It never holds a change that was refused.
    base: Value,
    events: FileEvents,
}

/// The host's value with the agent's changes to the base. Where both have changed one key, the agent's counts.
fn merge(base: Option<&Value>, agents: Option<&Value>, hosts: Option<&Value>) -> Option<Value> {
    match (agents, hosts) {
        _ if agents == base => hosts.cloned(),
        (Some(Value::Object(agents)), Some(Value::Object(hosts))) => {
            let added = agents.keys().filter(|key| !hosts.contains_key(*key));
            let merged = hosts.keys().chain(added).filter_map(|key| {
                let value =
                    merge(base.and_then(|base| base.get(key)), agents.get(key), hosts.get(key));
                Some((key.clone(), value?))
            });
            Some(Map::from_iter(merged).into())
        }
        _ => agents.cloned(),
    }
}

/// Does this while it holds the lock that the agent takes to change the file, which is a directory beside it.
fn while_locked<T>(file: &Path, work: impl FnOnce() -> T) -> T {
    let mut lock = file.as_os_str().to_owned();
    lock.push(".lock");
    let is_held = (0..MAX_WAITS)
        .any(|_| std::fs::create_dir(&lock).inspect_err(|_| std::thread::sleep(PAUSE)).is_ok());
    let done = work();
    if is_held {
        let _ = std::fs::remove_dir(lock);
    }
    done
}

impl HomeFile {
    pub fn new(file: &SettingsFile, agents_home: &Path) -> Result<Self> {
        let copy = agents_home.join(file.path.file_name().unwrap_or_default());
        let watch = || {
            let events = FileEvents::new()?;
            for directory in [resolve(&file.path).parent(), Some(agents_home)].into_iter().flatten()
            {
                events.watch(directory, Coverage::NamesAndContents)?;
            }
            std::io::Result::Ok(events)
        };
        let events = watch().doing(format_args!("watch {}", file.path.display()))?;
        let mut shared = Self { file: file.clone(), copy, base: Map::new().into(), events };
        // One that cannot be understood is the agent's to complain of.
        if file.path.exists() {
            std::fs::copy(&file.path, &shared.copy)
                .doing(format_args!("copy {}", file.path.display()))?;
            shared.base = shared.read(&shared.copy).unwrap_or(shared.base);
        }
        Ok(shared)
    }

    /// It follows no link, since the agent could make its copy one.
    fn read(&self, path: &Path) -> Result<Value> {
        let mut content = Vec::new();
        match open_without_following_links(path, OFlags::RDONLY | OFlags::NONBLOCK) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Ok(self.base.clone());
            }
            opened => opened.and_then(|file| file.take(MAX_SIZE).read_to_end(&mut content)),
        }
        .doing(format_args!("read {}", path.display()))?;
        let parsed = self.file.parse(&content).filter(|_| !content.is_empty());
        parsed.ok_or_else(|| Failure::new(format!("{} is not a JSON object", path.display())))
    }

    /// Until `end` is readable. `workspaces` gives the directories that the agent works in.
    pub fn keep_merging(
        mut self,
        gate: &dyn Gate,
        workspaces: impl Fn() -> Vec<PathBuf>,
        end: BorrowedFd<'_>,
    ) {
        let real = resolve(&self.file.path);
        loop {
            let ready = wait::for_input([Some(self.events.as_fd()), Some(end)], None);
            let has_ended = !matches!(ready, Ok([_, false]));
            let mut has_changed = has_ended;
            self.events.drain(|event| {
                has_changed |= match event {
                    FileEvent::Name(_, name) | FileEvent::Content(_, name) => {
                        [&real, &self.copy].iter().any(|file| file.file_name() == Some(name))
                    }
                    _ => true,
                }
            });
            if has_changed && !has_ended {
                let _ = wait::for_input([Some(end)], Some(PAUSE));
            }
            let merged =
                if has_changed { self.merge_once(&real, gate, &workspaces()) } else { Ok(()) };
            // A file that is half written is whole at the next event.
            if has_ended {
                return merged.unwrap_or_else(|why| {
                    gate.note(&format!("the agent's last settings were not saved: {why}"))
                });
            }
        }
    }

    fn merge_once(&mut self, real: &Path, gate: &dyn Gate, workspaces: &[PathBuf]) -> Result<()> {
        let seen = self.read(&self.copy)?;
        let may_save = seen != self.base && self.may_change_to(&seen, gate, workspaces)?;
        let (is_saved, hosts) = while_locked(real, || -> Result<(bool, Value)> {
            let hosts = self.read(real)?;
            let merged = merge(Some(&self.base), Some(&seen), Some(&hosts)).unwrap_or_default();
            // Where the host has changed the same part, the result is not what was judged.
            let risky = |document| self.file.risky_part(document, workspaces);
            let known = risky(&hosts) + &risky(&seen);
            if !may_save || !risky(&merged).lines().all(|line| known.lines().any(|it| it == line)) {
                return Ok((false, hosts));
            }
            write_private(real, &format!("{merged:#}")).map(|()| (true, merged))
        })?;
        if is_saved {
            self.base = seen.clone();
        }
        if hosts == seen {
            self.base = hosts;
            return Ok(());
        }
        while_locked(&self.copy.clone(), || self.pass_to_agent(&seen, hosts))
    }

    /// What the agent has changed meanwhile stays in its copy, for the next merge.
    fn pass_to_agent(&mut self, seen: &Value, hosts: Value) -> Result<()> {
        let now = self.read(&self.copy)?;
        let copy = merge(Some(seen), Some(&now), Some(&hosts)).unwrap_or_default();
        write_private(&self.copy, &format!("{copy:#}"))?;
        self.base = hosts;
        Ok(())
    }

    fn may_change_to(&self, new: &Value, gate: &dyn Gate, workspaces: &[PathBuf]) -> Result<bool> {
        let [before, after] =
            [&self.base, new].map(|document| self.file.risky_part(document, workspaces));
        if before == after {
            return Ok(true);
        }
        let path = self.file.path.clone();
        let question = Question {
            risk: Risk::Settings,
            scope: None,
            doing: format!("change settings in {} that take effect on the host", path.display()),
            reveals: false,
            exhibits: vec![pin::diff(&path, &before, &after)],
            is_scope_approved: false,
            path,
        };
        // The question outlasts the agent, which may have been started only to make this change.
        let never = Waker::new()?;
        Ok(matches!(
            gate.ask(&question, std::process::id(), never.0.as_fd()),
            Answer::Allowed | Answer::Approved
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn the_changes_of_both_sides_are_kept() {
        let base = json!({ "a": 1, "gone": 1, "projects": { "p": { "x": 1 } } });
        let agents = json!({ "a": 2, "projects": { "p": { "x": 1, "y": 2 } } });
        let hosts =
            json!({ "a": 3, "gone": 1, "new": 1, "projects": { "p": { "x": 5 }, "q": {} } });
        assert_eq!(
            super::merge(Some(&base), Some(&agents), Some(&hosts)),
            Some(json!({ "a": 2, "new": 1, "projects": { "p": { "x": 5, "y": 2 }, "q": {} } }))
        );
    }
}
