//! Builds the action of an agent on another machine, from its description alone. No file here is looked at.

use crate::assessor::FileAccess;
use crate::sensitive_paths::SensitivePaths;
use byleave_core::action::{Action, Confinement, Exhibit, ExhibitKind};
use byleave_core::effect::{Command, Effect, Place};
use byleave_core::rule::{Matching, PathPattern};
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_core::text::shorten;
use byleave_core::{Code, Failure, Result};
use byleave_host::path::tidy;
use byleave_proxy::Destination;
use byleave_shell::operands;
use byleave_shell::{self as shell, Argument, Part, Role};
use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

/// Stands for the home directory, which is not known here.
const HOME: &str = "/~";
/// A list of requests holds every effect.
const MAX_EFFECTS: usize = 1000;

pub struct Describer<'a> {
    session: &'a Session,
    sensitive: SensitivePaths,
    /// What deny and ask rules keep from being read.
    restricted: Vec<PathPattern>,
    action: Action,
}

fn opaque(text: &str, why: &str) -> Effect {
    Effect::Opaque { text: shorten(text, 300), why: why.into(), host: true }
}

impl<'a> Describer<'a> {
    /// `blank` has the tool, its input and its intent.
    pub fn new(session: &'a Session, settings: &Settings, blank: Action) -> Self {
        let action = Action { cwd: session.workspace.clone(), described: true, ..blank };
        // The policy that these come from has been checked.
        let restricted = settings.unsearchable.iter().flat_map(|text| PathPattern::new(text));
        let sensitive = SensitivePaths::new(&settings.guarded);
        Self { session, sensitive, restricted: restricted.collect(), action }
    }

    pub fn add_read(&mut self, named: &Path) -> Result<()> {
        self.add_file(named, FileAccess::Read)
    }

    pub fn add_write(&mut self, named: &Path) -> Result<()> {
        self.add_file(named, FileAccess::Write)
    }

    /// A relative path is in the workspace. An absolute one is outside, since the workspace's own path is this
    /// machine's.
    fn add_file(&mut self, named: &Path, access: FileAccess) -> Result<()> {
        let writes = access == FileAccess::Write;
        if named.components().any(|part| part == Component::ParentDir) {
            let cause =
                format!("where {} leads depends on files that byleave cannot see", named.display());
            return Err(Failure::refusal(cause)
                .hint("resolve `..` before asking")
                .code(Code::Invalid));
        }
        let named: &Path = &named.components().collect::<PathBuf>();
        let path: PathBuf = self.whole(named).components().collect();
        let is_inside = named.is_relative() && !named.starts_with("~");
        let plain = if is_inside { Place::Workspace } else { Place::Outside };
        let is_secret = named.ancestors().any(|above| self.sensitive.may_be_secret(above));
        if !writes || is_secret {
            let place = if is_secret { Place::Secret } else { plain };
            self.action.effects.push(Effect::Read { path: path.clone().into(), place });
        }
        if writes {
            let is_protected = named
                .ancestors()
                .any(|above| self.sensitive.names_protected(above) || above.ends_with(".git"));
            let place = if is_protected { Place::Protected } else { plain };
            self.action.effects.push(Effect::Write { path: path.into(), place });
        }
        Ok(())
    }

    /// Nothing of byleave's confines the line, so it is a host command.
    pub fn add_command(&mut self, line: &str) -> Result<()> {
        if line.len() > shell::MAX_LINE {
            let cause = "a command has to be shorter than 128 KiB";
            return Err(Failure::refusal(cause).code(Code::TooLarge));
        }
        let workspace = &self.session.workspace;
        for part in shell::analyse_line(line, workspace, Path::new(HOME)) {
            match part {
                Part::Opaque { text, why } => self.action.effects.push(opaque(&text, &why)),
                Part::Assignment { name } if shell::steers(&name, Confinement::Host) => {
                    self.action
                        .effects
                        .push(opaque(&name, "sets a variable that can change what runs"));
                }
                Part::Assignment { .. } => {}
                Part::Redirect { target, writes, .. } => {
                    let access = if writes { FileAccess::Write } else { FileAccess::Read };
                    let is_judged = match target.value.as_deref() {
                        Some("/dev/null") => true,
                        Some(path) => self.add_file(Path::new(path), access).is_ok(),
                        None => false,
                    };
                    if !is_judged {
                        let why = "redirects to a path that cannot be judged";
                        self.action.effects.push(opaque(&target.word.text, why));
                    }
                }
                Part::Command { role: Role::Cd(_), .. } => {
                    self.action.effects.push(opaque("cd", "changes directory"))
                }
                Part::Command { arguments, role, fed, .. } => {
                    self.add_operands(&arguments);
                    let words = arguments.into_iter().map(|argument| argument.word).collect();
                    self.action.effects.push(Effect::Command(Command {
                        words,
                        host: true,
                        needs_rule: role == Role::Program,
                        fed,
                        idle_options: 0,
                    }));
                }
            }
        }
        if !self.action.effects.iter().any(Effect::is_judged) {
            self.action.effects.push(opaque(line, "runs no program that a rule could name"));
        }
        self.action.exhibits.push(Exhibit {
            kind: ExhibitKind::Command,
            path: None,
            text: line.into(),
        });
        Ok(())
    }

    /// Whether a word names a file cannot be looked up here. So it counts as one only where a read would be stopped.
    fn add_operands(&mut self, arguments: &[Argument]) {
        let is_secret = |word: &&str| {
            tidy(Path::new(word)).ancestors().any(|it| self.sensitive.may_be_secret(it))
        };
        let is_restricted = |word: &&str| {
            let path = tidy(&self.whole(Path::new(word)));
            self.restricted
                .iter()
                .any(|rule| rule.matches(&path, &self.session.workspace, Matching::Loose))
        };
        let (literal, computed): (Vec<&Argument>, _) =
            arguments.iter().skip(1).partition(|argument| argument.value.is_some());
        let possible = operands::possible_paths(arguments, byleave_core::mode::Confinement::Host);
        let values = literal.iter().filter_map(|argument| argument.value.as_deref());
        let secrets = values.chain(possible.iter().copied()).filter(is_secret);
        let globs = computed.iter().map(|argument| argument.text());
        let restricted = possible.iter().copied().chain(globs).filter(is_restricted);
        for word in secrets.chain(restricted).collect::<BTreeSet<_>>() {
            if self.add_read(Path::new(word)).is_err() {
                self.action.effects.push(opaque(word, "names a secret or restricted path"));
            }
        }
    }

    fn whole(&self, named: &Path) -> PathBuf {
        named
            .strip_prefix("~")
            .map_or_else(|_| self.session.workspace.join(named), |rest| Path::new(HOME).join(rest))
    }

    pub fn add_connection(&mut self, host: &str) -> Result<()> {
        let Destination { host: domain, port } = Destination::parse(host).ok_or_else(|| {
            Failure::refusal(format!("`{host}` is not `host` or `host:port`")).code(Code::Invalid)
        })?;
        self.action.effects.push(Effect::Connect { domain, port });
        Ok(())
    }

    pub fn add_diff(&mut self, text: String) {
        self.action.exhibits.push(Exhibit { kind: ExhibitKind::Patch, path: None, text });
    }

    /// A call of which nothing was described is an outside tool.
    pub fn finish(mut self) -> Result<Action> {
        if self.action.effects.len() > MAX_EFFECTS {
            return Err(Failure::refusal(format!(
                "an action can have {MAX_EFFECTS} commands, paths and hosts"
            ))
            .code(Code::TooLarge));
        }
        if self.action.effects.is_empty() {
            self.action.effects.push(Effect::Tool { tool: self.action.tool.clone() });
        }
        // A claim hands the input back, so a person has to see it beside the command or the change.
        if !self.action.exhibits.is_empty() && self.action.input != "{}" {
            let text = self.action.input.clone();
            self.action.exhibits.push(Exhibit { kind: ExhibitKind::Input, path: None, text });
        }
        Ok(self.action)
    }
}
