//! Ends a host command when a script that was approved with it is about to change.
//!
//! A shell reads its script as it goes, and a line may start a script long after it was approved. What a sandboxed
//! command or a file tool wrote there meanwhile would run on the host unseen.

use byleave_core::action::{Action, Target};
use byleave_core::effect::{Command, Effect, Place, Word};
use byleave_core::text::base_name;
use byleave_core::{Context, Failure, Result};
use byleave_host::os::file_events::{FileEvent, FileEvents, WatchId};
use byleave_sandbox::ReadLease;
use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;

const SHELLS: &[&str] = &["bash", "sh", "dash", "zsh", "ksh"];
/// These run the first file among their operands. The analysis lists a shell's script as a command of its own.
const INTERPRETERS: &[&str] =
    &["source", ".", "python", "node", "ruby", "perl", "php", "lua", "tsx", "bun", "fish"];
/// After one of these an interpreter has its code, and the rest are the code's own arguments.
const CODE_OPTIONS: &[&str] = &["-c", "-m", "-e"];
/// These name a file that is run before the script.
const PRELOAD_OPTIONS: &[&str] = &["-r", "--require", "--import"];
/// `package.json` is not among them, since package managers rewrite it themselves.
const RECIPES: &[(&str, &str)] = &[("make", "Makefile"), ("just", "justfile")];

pub struct ScriptWatch {
    /// Each holds up a writer, and has the supervisor's jobs woken.
    leases: Vec<ReadLease>,
    /// Reports a file that takes a script's place, and a write where the file system has no leases.
    events: FileEvents,
    /// Each watch, with the name in its directory that leads to a script.
    names: Vec<(WatchId, OsString)>,
    /// The scripts, for a message.
    pub shown: String,
}

fn is_named(target: &Target, word: &str) -> bool {
    Path::new(word).file_name() == target.named.file_name()
}

/// The words after an interpreter that name its code, given the files that the line names.
fn code_operands<'w>(arguments: &'w [Word], files: &[Target]) -> Vec<&'w str> {
    let (mut found, mut previous) = (Vec::new(), "");
    let words = arguments.iter().map(|word| word.text.as_str());
    for word in words.take_while(|word| !CODE_OPTIONS.contains(word)) {
        let is_file = files.iter().any(|file| is_named(file, word) && file.resolved.is_file());
        let is_option_value = previous.starts_with('-') && !is_file;
        if !word.starts_with('-') && !is_option_value {
            found.push(word);
            if !PRELOAD_OPTIONS.contains(&previous) {
                break;
            }
        }
        previous = word;
    }
    found
}

fn runs(command: &Command, target: &Target, files: &[Target]) -> bool {
    let Some((program, arguments)) = command.words.split_first() else { return false };
    let name = base_name(&program.text);
    let is_interpreter = INTERPRETERS.iter().any(|interpreter| {
        let version = name.strip_prefix(interpreter);
        version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
    });
    let is_shell = SHELLS.contains(&name) || name == "eval";
    let has_operand = arguments.iter().any(|word| !word.text.starts_with('-'));
    // Then any file of the line may be where the code comes from.
    let reads_code = command.fed && !has_operand && (is_interpreter || is_shell);
    let computes_code = is_shell && arguments.iter().any(|word| !word.is_literal());
    is_named(target, &program.text)
        || reads_code
        || computes_code
        || RECIPES.iter().any(|(runner, file)| *runner == name && is_named(target, file))
        || (is_interpreter
            && code_operands(arguments, files).iter().any(|word| is_named(target, word)))
}

/// The sealed files that the action runs as code, where agents can write.
fn scripts(action: &Action) -> impl Iterator<Item = &Target> {
    action.targets.iter().filter(|target| {
        let is_writable = action.effects.iter().any(|effect| match effect {
            Effect::Read { path, place: Place::Workspace | Place::Scratch } => {
                *path == target.resolved
            }
            _ => false,
        });
        let is_run = action.effects.iter().any(|effect| match effect {
            Effect::Command(command) => command.host && runs(command, target, &action.targets),
            _ => false,
        });
        target.content.is_some() && is_writable && is_run && target.resolved.is_file()
    })
}

impl ScriptWatch {
    /// `None` if the action runs no sealed script on the host. The scripts have to be hashed after this.
    pub fn begin(action: &Action) -> Result<Option<Self>> {
        let scripts: Vec<&Target> = scripts(action).collect();
        if scripts.is_empty() {
            return Ok(None);
        }
        let doing = "watch the command's scripts";
        let mut shown: Vec<String> =
            scripts.iter().map(|script| script.resolved.to_string()).collect();
        shown.dedup();
        let mut watch = Self {
            leases: Vec::new(),
            events: FileEvents::new().doing(doing)?,
            names: Vec::new(),
            shown: shown.join(" or "),
        };
        for script in scripts {
            watch.add(script)?;
        }
        Ok(Some(watch))
    }

    fn add(&mut self, script: &Target) -> Result<()> {
        let doing = format!("watch {}", script.named);
        let file = byleave_host::file::open_regular(&script.resolved).doing(&doing)?;
        // The kernel keeps a compiled program from being written to while it runs, and a rebuild must not end it.
        let mut start = [0; 4];
        if file.read_exact_at(&mut start, 0).is_ok() && start == *b"\x7fELF" {
            return Ok(());
        }
        for step in script.named.ancestors().chain(script.resolved.ancestors()) {
            let Some((directory, name)) = step.parent().zip(step.file_name()) else { continue };
            match self.events.watch_replacements(directory) {
                // A directory that this user cannot list is none that their agents write to.
                Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {}
                watched => self.names.push((watched.doing(&doing)?, name.to_owned())),
            }
        }
        match ReadLease::take(file) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
                let cause = format!("another process has {} open for writing", script.named);
                return Err(Failure::refusal(cause).hint("nothing ran; end that process first"));
            }
            // Another user's file, or one on a network file system, takes no lease.
            Err(_) => {}
            Ok(lease) => self.leases.push(lease),
        }
        Ok(())
    }

    /// Reads what has happened, and says whether a script has changed or is about to.
    pub fn has_changed(&mut self) -> bool {
        let mut has_changed = self.leases.iter().any(ReadLease::is_broken);
        self.events.drain(|event| {
            has_changed |= match event {
                FileEvent::Name(watch, name) | FileEvent::Content(watch, name) => {
                    self.names.contains(&(watch, name.to_owned()))
                }
                FileEvent::Lost => true,
                FileEvent::Attributes(_) | FileEvent::Ended(_) => false,
            };
        });
        has_changed
    }
}

impl AsFd for ScriptWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}
