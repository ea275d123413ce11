//! Lets a change go ahead, or stops it with a question or a refusal.

use super::entry::{Entry, Held, Sight, Stop, kind_of, walk};
use super::state::State;
use crate::boundary::{Concern, Kind, Risk, is_never_missed, lies_in};
use crate::git_config::ConfigFile;
use crate::git_layout::{self, Has, Role};
use crate::question::{Question, Standing};
use byleave_assess::pin;
use byleave_core::action::{Exhibit, ExhibitKind};
use byleave_workspace::CannotKeep;
use rustix::fs::{Access, AtFlags};
use rustix::io::Errno;
use std::path::{Path, PathBuf};

/// What a refused call fails with.
const REFUSED: Stop = Stop::Fail(Errno::ACCESS);

/// One path's part in a call.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub path: &'a Path,
    pub kind: Kind,
    /// Completes "The command is about to …".
    pub doing: &'a str,
    /// The file that the call takes away.
    pub lost: Option<&'a Held>,
    pub is_hidden: bool,
}

impl<'a> Subject<'a> {
    pub fn new(path: &'a Path, kind: Kind, doing: &'a str) -> Self {
        Self { path, kind, doing, lost: None, is_hidden: false }
    }

    pub fn of(entry: &'a Entry, kind: Kind, doing: &'a str) -> Self {
        Self {
            is_hidden: !entry.is_seen() && entry.found.is_some(),
            ..Self::new(&entry.path, kind, doing)
        }
    }
}

pub fn has_entry(directory: &Path, name: &str) -> bool {
    directory.join(name).symlink_metadata().is_ok()
}

fn as_text(content: &[u8]) -> Option<&str> {
    std::str::from_utf8(content).ok().filter(|text| !text.contains('\0'))
}

impl State {
    pub fn require(
        &self,
        Concern { risk, scope }: Concern,
        subject: Subject<'_>,
    ) -> Result<(), Stop> {
        if self.boundary.grants(risk, subject.path)
            || self.boundary.agent.grants(risk, subject.path, subject.kind)
        {
            return Ok(());
        }
        let is_scope_approved = match self.answers.standing(risk, subject.path) {
            Standing::Allowed => return Ok(()),
            Standing::Refused => return Err(REFUSED),
            Standing::Unknown { is_scope_approved } => is_scope_approved,
        };
        let may_show =
            matches!(risk, Risk::Settings | Risk::Git) && !subject.is_hidden && !is_scope_approved;
        let lost = subject.lost.filter(|_| may_show).and_then(Held::content);
        let exhibit = lost.as_deref().and_then(as_text).map(|old| pin::diff(subject.path, old, ""));
        Err(Stop::Ask(Box::new(Question {
            risk,
            path: subject.path.to_owned(),
            scope: Some(scope),
            doing: subject.doing.to_owned(),
            reveals: risk == Risk::Secret || subject.is_hidden,
            exhibits: Vec::from_iter(exhibit),
            is_scope_approved,
        })))
    }

    /// For a protected file whose whole new content is known. Says whether the yes was for just that content, so that
    /// nothing else may get there.
    pub fn require_content(
        &mut self,
        concern: Concern,
        subject: Subject<'_>,
        new: Option<&[u8]>,
    ) -> Result<bool, Stop> {
        let question = match self.require(concern, subject) {
            Err(Stop::Ask(question)) if !question.is_scope_approved && !subject.is_hidden => {
                question
            }
            other => return other.map(|()| false),
        };
        let old = subject.lost.map(Held::content);
        if new.is_some()
            && old.as_ref().and_then(Option::as_deref) == new
            && subject.kind == Kind::File
        {
            return Ok(true);
        }
        let exhibit =
            match (old.as_ref().map(|old| old.as_deref().and_then(as_text)), new.and_then(as_text))
            {
                (Some(Some(old)), Some(new)) => pin::diff(subject.path, old, new),
                (None, Some(new)) => Exhibit {
                    kind: ExhibitKind::NewFile,
                    path: Some(subject.path.into()),
                    text: new.into(),
                },
                _ => {
                    return Err(Stop::Ask(Box::new(Question {
                        exhibits: Vec::new(),
                        ..*question
                    })));
                }
            };
        let doing = if old.is_some() { "change" } else { "create" };
        let doing = format!("{doing} {}", subject.path.display());
        let question = Question { scope: None, doing, exhibits: vec![exhibit], ..*question };
        match self.answers.take_exact(&question) {
            Some(true) => Ok(true),
            Some(false) => Err(REFUSED),
            None => Err(Stop::Ask(Box::new(question))),
        }
    }

    /// What holds for every change: that the entry is within the command's reach, and no secret.
    pub fn review_reach(&mut self, entry: &Entry, subject: Subject<'_>) -> Result<(), Stop> {
        let path = subject.path;
        let (is_inside, is_approved_outside) =
            (self.boundary.root_of(path).is_some(), self.boundary.is_approved_outside(path));
        // Such a directory of its state is one that it has in place of the host's.
        let is_replaced =
            entry.sight == Sight::Covered && self.boundary.secret_holding(path).is_none();
        if is_replaced && self.boundary.is_agents_state(path) {
            return Err(Stop::LeaveToKernel);
        }
        let agent = &self.boundary.agent;
        if agent.state.leaves_alone(path) && !agent.permitted.iter().any(|file| file.path == path) {
            return Err(REFUSED);
        }
        if is_inside && !is_approved_outside {
            self.review_mode(subject)?;
        }
        if !is_inside {
            if self.boundary.is_tried_in_passing(path) || self.boundary.is_byleaves(path) {
                if !is_never_missed(path) {
                    self.passed_over = Some(path.to_owned());
                }
                return Err(Stop::LeaveToKernel);
            }
            // A yes would be of no use.
            let may_write = |directory: &Path| {
                rustix::fs::accessat(
                    &entry.directory,
                    directory,
                    Access::WRITE_OK,
                    AtFlags::EACCESS,
                )
            };
            may_write(Path::new("."))
                .or_else(|error| may_write(Path::new(entry.name())).map_err(|_| error))?;
        }
        if !is_inside
            || (is_approved_outside && !self.made_outside.iter().any(|made| lies_in(path, made)))
        {
            self.require(
                Concern { risk: Risk::Outside, scope: self.boundary.outside_scope(path) },
                subject,
            )?;
            self.boundary.approved_outside.extend((!is_inside).then(|| path.to_owned()));
            let is_new_directory = subject.kind == Kind::Directory && entry.found.is_none();
            self.made_outside.extend(is_new_directory.then(|| path.to_owned()));
        }
        let is_secret_by_sight = !entry.is_seen()
            && (!self.boundary.is_approved_outside(path)
                || (subject.is_hidden && self.boundary.sensitive.is_secret(path, None)));
        self.review_path(subject, is_secret_by_sight)
    }

    /// An agent keeps git's records fresh by itself, as with `git status`, so those are no change to the project.
    fn review_mode(&self, subject: Subject<'_>) -> Result<(), Stop> {
        let path = subject.path;
        let asks = self.boundary.agent.asks_about_workspace
            && !self.boundary.is_agents_state(path)
            && !path.iter().any(|name| name == ".git");
        match self.boundary.root_of(path).filter(|_| asks) {
            Some(root) => {
                self.require(Concern { risk: Risk::Workspace, scope: root.to_owned() }, subject)
            }
            None => Ok(()),
        }
    }

    /// [`Role::AgentSettings`], if the file is one whose content has to be judged.
    pub fn role_among_settings(&self, subject: Subject<'_>) -> Option<Role> {
        let is_judged = subject.kind == Kind::File
            && self.boundary.agent.state.settings_at(subject.path).is_some();
        (is_judged && self.review_settings(subject).is_err()).then_some(Role::AgentSettings)
    }

    /// As [`Self::review_reach`], for a path that is known to be within it.
    pub fn review_path(&self, subject: Subject<'_>, is_secret: bool) -> Result<(), Stop> {
        let path = subject.path;
        if self.boundary.is_byleaves(path) {
            return self.require(Concern { risk: Risk::Byleaves, scope: path.to_owned() }, subject);
        }
        match self.boundary.secret_holding(path).or(is_secret.then_some(path)) {
            Some(secret) => {
                self.require(Concern { risk: Risk::Secret, scope: secret.to_owned() }, subject)
            }
            None => Ok(()),
        }
    }

    /// A command learns nothing of a file that it cannot see.
    pub fn require_in_sight(&self, entry: &Entry) -> Result<(), Stop> {
        let is_out_of_sight =
            entry.sight == Sight::Missing && !self.boundary.is_approved_outside(&entry.path);
        if is_out_of_sight { Err(Stop::LeaveToKernel) } else { Ok(()) }
    }

    /// The directories above a path that lie in its root.
    fn directories_above<'p>(&self, path: &'p Path) -> impl Iterator<Item = &'p Path> {
        let root = self.boundary.root_of(path).map_or(usize::MAX, |root| root.as_os_str().len());
        path.ancestors().skip(1).take_while(move |above| above.as_os_str().len() > root)
    }

    /// The settings in a directory that this command has made, such as a clone, belong together.
    pub fn settings_concern(&self, subject: Subject<'_>) -> Option<Concern> {
        let scope = self.boundary.settings_holding(subject.path, subject.kind)?;
        let made = self
            .directories_above(&scope)
            .take_while(|it| self.made.maker_of(it) == Some(self.maker));
        Some(Concern { risk: Risk::Settings, scope: made.last().unwrap_or(&scope).to_owned() })
    }

    pub fn review_settings(&self, subject: Subject<'_>) -> Result<(), Stop> {
        self.settings_concern(subject).map_or(Ok(()), |concern| self.require(concern, subject))
    }

    pub fn require_git(&self, scope: &Path, subject: Subject<'_>) -> Result<(), Stop> {
        self.require(Concern { risk: Risk::Git, scope: scope.to_owned() }, subject)
    }

    /// Whether a file that is judged by its content may go from the one content to the other unasked. `git_directory` is where the
    /// directory that will hold it is now.
    pub fn is_harmless(
        &self,
        role: Role,
        path: &Path,
        git_directory: &Path,
        old: &[u8],
        new: &[u8],
    ) -> bool {
        let parent = path.parent().unwrap_or(path);
        match role {
            Role::Config => {
                let is_sessions =
                    path.ends_with("config") && self.made.maker_of(git_directory).is_some();
                ConfigFile { git_directory: parent, is_sessions, boundary: &self.boundary }
                    .is_harmless_change(old, new)
            }
            Role::Pointer => {
                old == new
                    || (!self.belongs_to_root(path)
                        && git_layout::is_harmless_pointer(new, &self.boundary))
            }
            Role::CommonDirectory => new == git_layout::COMMON_DIRECTORY,
            Role::AgentSettings => {
                let file = self.boundary.agent.state.settings_at(path);
                file.is_some_and(|file| file.is_harmless_change(old, new, &self.boundary.roots))
            }
            Role::Repository | Role::Dangerous => false,
        }
    }

    pub fn belongs_to_root(&self, pointer: &Path) -> bool {
        self.boundary.roots.iter().any(|root| Some(root.as_path()) == pointer.parent())
    }

    /// Returns the role of a file whose content has to be judged.
    pub fn review_creation(
        &mut self,
        entry: &Entry,
        subject: Subject<'_>,
    ) -> Result<Option<Role>, Stop> {
        let leads_to_granted = subject.kind == Kind::Directory
            && self.boundary.granted.iter().any(|it| it.starts_with(subject.path));
        self.review_reach(entry, subject)?;
        if let Some(role) = self.role_among_settings(subject) {
            return Ok(Some(role));
        }
        if !leads_to_granted {
            self.review_settings(subject)?;
        }
        let role = self.review_git_arrival(subject, &has_entry)?;
        if let Some(journal) = self.journal.as_mut().filter(|_| entry.found.is_none()) {
            journal.note_creation(&entry.path);
        }
        Ok(role.filter(|_| self.require_git(subject.path, subject).is_err()))
    }

    /// For a file that is removed or moved away, or a directory that is moved away.
    pub fn review_departure(&self, subject: Subject<'_>) -> Result<(), Stop> {
        if let Some(concern) = self.settings_concern(subject) {
            // A clone, or any other directory that the session has made, goes with the settings in it.
            let mut made = self
                .directories_above(subject.path)
                .take_while(|it| self.made.maker_of(it).is_some());
            let is_ordinary = |above: &Path| {
                self.boundary.settings_holding(above, Kind::Directory).is_none()
                    && !self.boundary.leads_to_settings(above)
            };
            if !made.any(is_ordinary) {
                self.require(concern, subject)?;
            }
        }
        self.review_git_departure(subject)
    }

    /// To git in the sandbox, a worktree outside looks as if it were gone, and `git gc` tidies such ones away.
    pub fn review_worktree_record(&self, subject: Subject<'_>) -> Result<(), Stop> {
        let Some(record) = git_layout::worktree_record(subject.path, &has_entry) else {
            return Ok(());
        };
        let Ok(pointer) = byleave_host::file::read_text(&record.join("gitdir"), 8192) else {
            return Ok(());
        };
        let pointer = byleave_host::path::resolve(&record.join(pointer.trim_end_matches('\n')));
        if self.boundary.root_of(&pointer).is_some() || !pointer.exists() {
            return Ok(());
        }
        let tree = pointer.parent().unwrap_or(&pointer).display();
        let doing = format!(
            "make git forget the worktree {tree}, which is still there but out of the command's reach"
        );
        self.require_git(record, Subject::new(subject.path, subject.kind, &doing))
    }

    pub fn review_git_departure(&self, subject: Subject<'_>) -> Result<(), Stop> {
        let Some((role, scope)) = git_layout::role(subject.path, subject.kind, &has_entry) else {
            return Ok(());
        };
        let git_directory =
            if role == Role::Repository { scope } else { scope.parent().unwrap_or(scope) };
        let is_free = match role {
            Role::Pointer => !self.belongs_to_root(subject.path),
            Role::CommonDirectory => true,
            _ if self.made.maker_of(git_directory).is_some() && !scope.ends_with(".git") => true,
            Role::Repository => self.made.maker_of(git_directory).is_some(),
            Role::Config if !subject.path.ends_with("config") => subject
                .lost
                .and_then(Held::content)
                .is_some_and(|old| self.is_harmless(role, subject.path, git_directory, &old, b"")),
            _ => false,
        };
        if is_free { Ok(()) } else { self.require_git(scope, subject) }
    }

    /// For what comes to stand at a path. Returns its role if only its content can tell whether git may have it.
    pub fn review_git_arrival(
        &mut self,
        subject: Subject<'_>,
        has: Has<'_>,
    ) -> Result<Option<Role>, Stop> {
        let path = subject.path;
        let has_then = |directory: &Path, name: &str| {
            let is_it = path.parent() == Some(directory)
                && path.file_name().is_some_and(|it| it.eq_ignore_ascii_case(name));
            is_it || has(directory, name)
        };
        if let Some(directory) = path.parent().filter(|_| git_layout::is_marker(path)) {
            if !self.is_alone {
                return Err(Stop::Again);
            }
            if !git_layout::is_git_directory(directory, has)
                && git_layout::is_git_directory(directory, &has_then)
            {
                self.review_new_git_directory(directory, &has_then)?;
            }
        }
        match git_layout::role(path, subject.kind, &has_then) {
            None | Some((Role::Repository, _)) => Ok(None),
            Some((Role::Dangerous, scope)) => self.require_git(scope, subject).map(|()| None),
            Some((role, _)) => Ok(Some(role)),
        }
    }

    /// What was written there as ordinary files is about to mean something to git.
    fn review_new_git_directory(&mut self, directory: &Path, has: Has<'_>) -> Result<(), Stop> {
        let mut found: Vec<(PathBuf, Kind)> = Vec::new();
        for name in git_layout::SENSITIVE {
            let Some(held) = Entry::at(directory.join(name))?.found else { continue };
            found.push((directory.join(name), held.kind()));
            if held.kind() == Kind::Directory {
                walk(&directory.join(name), &mut |entry| {
                    found.push((entry.path(), kind_of(entry)?));
                    Ok(true)
                })?;
            }
        }
        for (path, kind) in found {
            self.review_adoption(&path, &path, kind, has)?;
        }
        Ok(())
    }

    /// For a file that is at `now`, and is about to be one of git's at `then` without being touched itself.
    pub fn review_adoption(
        &mut self,
        now: &Path,
        then: &Path,
        kind: Kind,
        has: Has<'_>,
    ) -> Result<(), Stop> {
        let (role, scope) = match git_layout::role(then, kind, has) {
            None | Some((Role::Repository, _)) => return Ok(()),
            Some(found) => found,
        };
        let mut entry = Entry::at(now.to_owned())?;
        let is_secret = self.boundary.secret_holding(now).is_some();
        let content = entry.found.as_ref().filter(|_| !is_secret).and_then(Held::content);
        let git_directory = now.parent().unwrap_or(now);
        if !content
            .as_ref()
            .is_some_and(|new| self.is_harmless(role, then, git_directory, b"", new))
        {
            let doing = format!("make {} one of git's files", then.display());
            let mut result = self.require_git(scope, Subject::new(then, kind, &doing));
            if let (Err(Stop::Ask(question)), Some(text)) =
                (&mut result, content.as_deref().and_then(as_text))
            {
                question.exhibits.push(Exhibit {
                    kind: ExhibitKind::NewFile,
                    path: Some(then.into()),
                    text: text.into(),
                });
            }
            return result;
        }
        self.keep_if_possible(now);
        Ok(entry.replace_with(content.as_deref().unwrap_or_default())?)
    }

    /// Has undo keep what is about to be lost, or asks for going on without.
    pub fn keep(&mut self, subject: Subject<'_>) -> Result<(), Stop> {
        let is_secret = subject.is_hidden || self.boundary.secret_holding(subject.path).is_some();
        let kept =
            self.journal.as_mut().map_or(Ok(()), |journal| journal.keep(subject.path, is_secret));
        let (scope, why) = match kept {
            Ok(()) => return Ok(()),
            Err(CannotKeep::File(why)) => (subject.path, why),
            Err(CannotKeep::AnyMore(why)) => {
                (self.boundary.root_of(subject.path).unwrap_or(subject.path), why)
            }
        };
        let doing = format!("{}, which undo cannot keep, because {why}", subject.doing);
        self.require(
            Concern { risk: Risk::Unkept, scope: scope.to_owned() },
            Subject { doing: &doing, ..subject },
        )
    }

    /// For a change that loses no content.
    pub fn keep_if_possible(&mut self, path: &Path) {
        let is_secret = self.boundary.secret_holding(path).is_some();
        if let Some(journal) = &mut self.journal {
            let _ = journal.keep(path, is_secret);
        }
    }
}
