//! The organisation's policy on its server: tried against the team's history, published, and shown.

use crate::caller::Caller;
use byleave_assess::policy::{Author, NOWHERE, Policy, PolicyFile, describe_published};
use byleave_core::history::{Entry, Event};
use byleave_core::page::{Query, items};
use byleave_core::rule::Verdict;
use byleave_core::signed_policy::PublishedPolicy;
use byleave_core::text::OsText;
use byleave_core::trial::{self, Tally, Trial};
use byleave_core::user::Role;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_protocol::call;
use byleave_store::{Durability, Store};
use std::collections::{BTreeSet, HashMap};
use std::path::Path;

/// Each machine reads its policy for each action.
const MAX_TEXT: usize = 1 << 20;
/// A trial looks at this many of the newest entries, a page at a time.
const TRIED_ENTRIES: u32 = 300_000;
const PAGE: u32 = 1000;
const MAX_CHANGES: usize = 1000;
const MAX_PARSED: usize = 1000;
const DRAFT: &str = "the draft";

fn invalid(failure: Failure) -> Failure {
    Failure { code: Code::Invalid, refused: true, ..failure }
}

fn check_size(text: &str) -> Result<()> {
    if text.len() > MAX_TEXT {
        return Err(Failure::refusal("a server's policy can have 1 MiB").code(Code::TooLarge));
    }
    Ok(())
}

pub(crate) fn show(caller: &Caller<'_>, _: call::ShowPolicy) -> Result<Option<PublishedPolicy>> {
    caller.broker.read(Store::policy)
}

pub(crate) fn publish(
    caller: &Caller<'_>,
    call::PublishPolicy { signed, replaces_key }: call::PublishPolicy,
) -> Result<PublishedPolicy> {
    caller.require(Role::Admin, "publish a policy")?;
    check_size(&signed.text)?;
    signed.verify(&signed.key)?;
    let (about, now) =
        (describe_published(&signed.text, DRAFT).map_err(invalid)?, Timestamp::now());
    if about.has_expired(now) {
        return Err(invalid(
            Failure::new("this policy has expired already").hint("give it a later `expires`"),
        ));
    }
    let version = about.version.unwrap_or_default();
    let policy = PublishedPolicy {
        version,
        signed,
        about,
        published_by: caller.person(),
        published_at: now,
    };
    caller.broker.change(Durability::Synced, |store| {
        store.lock_name("policy")?;
        if let Some(current) = store.policy()? {
            if version <= current.version {
                let cause = format!("version {} is published, and a version has to rise", current.version);
                return Err(invalid(Failure::new(cause).hint(format!("write version = {}", current.version + 1))));
            }
            if !replaces_key && !current.signed.key.eq_ignore_ascii_case(&policy.signed.key) {
                let cause = format!("machines trust only the key {}, which has signed so far", current.signed.key);
                return Err(invalid(Failure::new(cause).hint(
                    "sign with that one; if it is lost, use --replace-key, and have each machine join again with --key",
                )));
            }
        }
        store.add_policy(&policy)?;
        let summary = format!("{}, signed with the key {}", policy.about.title(), policy.signed.key);
        let entry = Entry::new(now, Event::Rule, None, "published", &caller.person(), summary);
        store.log(&entry, caller.name())
    })?;
    Ok(policy)
}

/// What is valid in a policy, and yet may not do what its author means.
pub(crate) fn review(
    caller: &Caller<'_>,
    call::ReviewPolicy { text }: call::ReviewPolicy,
) -> Result<Vec<String>> {
    caller.require(Role::Admin, "try or publish a policy")?;
    check_size(&text)?;
    let nowhere = Path::new(NOWHERE);
    let policy = alone(&text, nowhere, nowhere).map_err(invalid)?;
    let (rules, mut warnings) =
        (Vec::from_iter(policy.rules.iter().map(|rule| &rule.spec)), Vec::new());
    if policy.organisations.iter().any(|about| about.has_expired(Timestamp::now())) {
        warnings.push("it has expired already, so it cannot be published".into());
    }
    let groups = BTreeSet::from_iter(rules.iter().filter_map(|rule| rule.second_person.as_ref()));
    for group in &groups {
        if caller.broker.read(|store| store.members_of(group))?.is_empty() {
            warnings.push(format!(
                "nobody is in the group {group} yet, so nobody can allow what needs it"
            ));
        }
    }
    let denies_host =
        rules.iter().any(|rule| rule.blanket.is_some() && rule.decision == Verdict::Deny);
    if !groups.is_empty() && !denies_host {
        warnings.push("a script that its asker allows on the host can do what needs a second person; host = \"deny\" in [lock] prevents that".into());
    }
    Ok(warnings)
}

/// With no user's or project's policy beside it.
fn alone(text: &str, workspace: &Path, home: &Path) -> Result<Policy> {
    let file = PolicyFile::parse_by(Author::Server, text, Path::new(DRAFT), workspace, home)?;
    Ok(Policy::of_draft(file, Timestamp::now()))
}

pub(crate) fn try_draft(
    caller: &Caller<'_>,
    call::TryPolicy { text }: call::TryPolicy,
) -> Result<Trial> {
    caller.require(Role::Admin, "try a policy against everyone's history")?;
    check_size(&text)?;
    describe_published(&text, DRAFT).map_err(invalid)?;
    let mut drafts = Drafts { caller, text, homes: HashMap::new(), parsed: HashMap::new() };
    let (mut tally, mut after) = (Tally::default(), None);
    for _ in 0..TRIED_ENTRIES / PAGE {
        let query = Query { after, ..Query::newest(PAGE) };
        let page = caller.broker.read(|store| store.page::<Entry>(None, &query))?;
        let Some((oldest, _)) = page.last() else { break };
        after = Some(*oldest);
        for entry in items(page) {
            if let (Some((was, basis)), Some(machine)) = (trial::decided(&entry), &entry.machine)
                && let Some(policy) = drafts.on(&machine.id, &basis.workspace)?
            {
                let rules = Vec::from_iter(&policy.rules);
                tally.add(&entry, was, trial::under_draft(&entry, &rules, &policy.settings.locks));
            }
        }
    }
    let mut trial = tally.finish();
    trial.changes.truncate(MAX_CHANGES);
    Ok(trial)
}

/// The draft as each machine would read it in each workspace, since its paths start from there.
struct Drafts<'c> {
    caller: &'c Caller<'c>,
    text: String,
    homes: HashMap<String, OsText>,
    /// By home and workspace.
    parsed: HashMap<(OsText, OsText), Option<Policy>>,
}

impl Drafts<'_> {
    /// `None` for a place in which it does not load, which only a machine that lies can have reported.
    fn on(&mut self, machine: &str, workspace: &OsText) -> Result<Option<&Policy>> {
        if !self.homes.contains_key(machine) {
            let found = self.caller.broker.read(|store| store.machine(machine))?;
            self.homes.insert(machine.into(), found.map(|it| it.home).unwrap_or_default());
        }
        if self.parsed.len() >= MAX_PARSED {
            self.parsed.clear();
        }
        let home = &self.homes[machine];
        let parse = || alone(&self.text, workspace, home).ok();
        Ok(self.parsed.entry((home.clone(), workspace.clone())).or_insert_with(parse).as_ref())
    }
}
