//! Holds a push whole, puts it through the gate, and hands back exactly that.

use super::Visit;
use super::commits::{Commit, Commits};
use super::packets::{Commands, Update, is_absent};
use crate::address::Address;
use crate::messages::Reply;
use byleave_core::push::{Push, RefChange};
use byleave_core::text::{escape, shorten};
use byleave_core::{Context, Failure, Result};
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::os::fd::AsFd;
use std::path::PathBuf;

/// For each ref. The rest are counted.
const MAX_LISTED: usize = 200;

/// What may be sent to the remote.
pub struct ApprovedPush {
    commands: Vec<u8>,
    pack: Option<PathBuf>,
    _repository: Option<tempfile::TempDir>,
}

impl ApprovedPush {
    /// With its length.
    pub fn open(&self) -> io::Result<(Box<dyn Read + Send>, u64)> {
        let (commands, length) = (Cursor::new(self.commands.clone()), self.commands.len() as u64);
        let Some(pack) = &self.pack else { return Ok((Box::new(commands), length)) };
        Ok((Box::new(commands.chain(File::open(pack)?)), length + pack.metadata()?.len()))
    }
}

/// Where a push goes.
pub struct Target<'a> {
    pub address: &'a Address,
    /// Before any redirect.
    pub first_address: &'a Address,
    /// As the user's configuration calls it.
    pub name: Option<&'a str>,
}

pub enum Verdict {
    Approved(ApprovedPush),
    /// With the answer for git.
    Rejected(Vec<u8>),
}

fn short(id: &str) -> &str {
    id.get(..12).unwrap_or(id)
}

fn list(commits: &[(&str, &Commit)]) -> Vec<String> {
    let line = |(id, commit): &(&str, &Commit)| {
        let (subject, author) = (shorten(&commit.subject, 200), shorten(&commit.author, 60));
        format!("  {} {subject} ({author})", short(id))
    };
    let mut lines = Vec::from_iter(commits.iter().take(MAX_LISTED).map(line));
    if commits.len() > MAX_LISTED {
        lines.push(format!("  and {} more commits", commits.len() - MAX_LISTED));
    }
    lines
}

/// What a forced push takes off its ref.
fn describe_loss(push: &Push, commits: &Commits<'_>) -> Vec<String> {
    let history = commits.history([push.new.as_str()]);
    let mut kept = HashSet::<&str>::from_iter(commits.bases_of(&push.new));
    kept.extend(history.iter().map(|(id, _)| *id));
    let mut lost = commits.history([push.old.as_str()]);
    lost.retain(|(id, _)| !kept.contains(id));
    let mut lines = Vec::new();
    if !lost.is_empty() {
        lines.push(format!("{} LOSES:", push.short_name()));
        lines.extend(list(&lost));
    }
    if commits.bases_of(&push.old).iter().any(|base| !kept.contains(base)) {
        lines.push("  It may LOSE commits that cannot be listed, such as someone else's.".into());
    }
    lines
}

fn describe(push: &Push, commits: &Commits<'_>) -> Vec<String> {
    let (name, old, new) = (push.short_name(), short(&push.old), short(&push.new));
    let mut lines = vec![match push.change {
        RefChange::Create => format!("{name}: new, at {new}"),
        RefChange::Advance => format!("{name}: from {old} to {new}"),
        RefChange::Force => format!("{name}: FORCED from {old} to {new}"),
        RefChange::Delete => return vec![format!("{name}: DELETED, from {old}")],
    }];
    lines.extend(list(&commits.history([push.new.as_str()])));
    // Only the sandbox could list their history, and it may have left some of that out.
    let mut bases = commits.bases_of(&push.new);
    bases.retain(|base| *base != push.old);
    if !bases.is_empty() {
        let ids = Vec::from_iter(bases.into_iter().take(MAX_LISTED).map(short)).join(", ");
        lines.push(format!("  The rest is the history of {ids}, which the remote has already."));
    }
    if push.change == RefChange::Force {
        lines.extend(describe_loss(push, commits));
    }
    lines
}

impl Visit<'_> {
    /// `source` has what git sends to `git-receive-pack`.
    pub(super) fn review_push(&self, target: &Target<'_>, mut source: File) -> Result<Verdict> {
        let commands = Commands::read(&mut source)?;
        let mut approved =
            ApprovedPush { commands: commands.to_bytes()?, pack: None, _repository: None };
        let Some(first) = commands.updates.first() else { return Ok(Verdict::Approved(approved)) };
        let repository = self.temporary_directory()?;
        let mut commits = Commits::new(&self.config, repository.path(), first.new.len())?;
        if commands.has_pack() {
            approved.pack = Some(commits.add_pack(source)?);
        }
        if commits.history(commands.updates.iter().map(|update| update.new.as_str())).len()
            < commits.count()
        {
            return Err(Failure::refusal("the push holds commits that belong to none of its refs"));
        }

        let (url, uploads) = (target.address.to_string(), self.take_uploads(target.first_address));
        let mut options = commands.options.clone();
        options.extend(
            self.other_lfs_servers(&uploads)
                .iter()
                .map(|server| format!("LFS files go to {server}")),
        );
        let mut lines = vec![format!("To {url}")];
        let mut refs = Vec::new();
        for update in &commands.updates {
            let Update { old, new, reference } = update;
            let push = Push {
                remote: target.name.unwrap_or(&url).to_owned(),
                url: url.clone(),
                reference: reference.clone(),
                old: old.clone(),
                new: new.clone(),
                change: self.classify(update, &mut commits),
                options: options.clone(),
            };
            lines.extend(describe(&push, &commits));
            refs.push(push);
        }
        lines.extend(options.iter().map(|option| format!("Option: {option}")));
        if !uploads.is_empty() {
            let bytes: u64 = uploads.iter().map(|upload| upload.size).sum();
            lines.push(format!("Git LFS files: {} ({bytes} bytes)", uploads.len()));
        }
        let details = Vec::from_iter(lines.iter().map(|line| escape(line))).join("\n");
        if let Err(why) = self.gate.admit_push(refs, details) {
            self.gate.report(&format!("nothing was pushed to {url}. {why}"));
            return Ok(Verdict::Rejected(commands.rejection()?));
        }
        self.upload(&uploads)?;
        Ok(Verdict::Approved(ApprovedPush { _repository: Some(repository), ..approved }))
    }

    /// The remote changes a ref only if it still is at `old`. Whatever cannot be proved to advance it is forced.
    fn classify(
        &self,
        Update { old, new, reference }: &Update,
        commits: &mut Commits<'_>,
    ) -> RefChange {
        if is_absent(new) {
            return RefChange::Delete;
        }
        if is_absent(old) {
            return RefChange::Create;
        }
        if reference.starts_with("refs/tags/") {
            return RefChange::Force;
        }
        // The pack lacks the commits that the remote has on other branches.
        if commits.bases_of(new) != [old.as_str()] {
            let _ = self.ask_for_commits(old, new).and_then(|pack| commits.add_pack(pack));
        }
        if commits.leads_to(old, new) {
            return RefChange::Advance;
        }
        let _ = self.ask_for_commits(new, old).and_then(|lost| commits.add_pack(lost));
        RefChange::Force
    }

    fn ask_for_commits(&self, old: &str, new: &str) -> Result<File> {
        let ask = || -> io::Result<File> {
            let mut pack = tempfile::tempfile_in(self.config.directory)?;
            self.helper.send_with(
                &Reply::WantsCommits { old: old.into(), new: new.into() },
                &[pack.as_fd()],
            )?;
            self.helper.receive::<()>()?;
            pack.rewind().map(|()| pack)
        };
        ask().doing("hear from git's helper")
    }
}
