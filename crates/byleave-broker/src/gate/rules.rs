//! Lists and revokes saved rules, and trusts a project's policy.

use crate::caller::Caller;
use byleave_assess::{git, policy};
use byleave_core::history::{Entry, Event};
use byleave_core::rule::SavedRule;
use byleave_core::text::OsText;
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_protocol::call::{self, StoredRules};
use byleave_store::{Durability, Store};

const WHERE_RULES_ARE: &str =
    "`byleave rules list` shows them; a rule in a policy file is removed by editing the file";

pub(crate) fn list(
    caller: &Caller<'_>,
    call::Rules { workspace }: call::Rules,
) -> Result<StoredRules> {
    let (owner, project) = (caller.name(), OsText::from(git::project(&workspace)));
    caller.broker.read(|store| {
        let mut saved = store.rules()?;
        saved.retain(|rule| rule.owner == owner && rule.project == project);
        Ok(StoredRules { saved, uses: store.uses()?, trusted: store.trusted(owner, &project)? })
    })
}

pub(crate) fn revoke(
    caller: &Caller<'_>,
    call::Revoke { rule: id }: call::Revoke,
) -> Result<SavedRule> {
    let rule = match caller.broker.read(Store::rules)?.into_iter().find(|rule| rule.id == id) {
        Some(rule) if caller.sees(&rule.session)? => rule,
        _ => {
            let unknown = Failure::new(format!("there is no saved rule {id}"));
            return Err(unknown.hint(WHERE_RULES_ARE).code(Code::NotFound));
        }
    };
    caller.require_approver("change rules")?;
    caller.broker.change(Durability::Synced, |store| {
        let (session, by) = (store.session(&rule.session)?, caller.person());
        store.remove_rule(&rule)?;
        let entry = Entry::new(
            Timestamp::now(),
            Event::Rule,
            session.as_ref(),
            "revoked",
            &by,
            rule.spec.shown(),
        );
        store.log(&Entry { rules: vec![rule.as_deciding()], ..entry }, &rule.owner)
    })?;
    Ok(rule)
}

pub(crate) fn trust(
    caller: &Caller<'_>,
    call::Trust { workspace, digest }: call::Trust,
) -> Result<()> {
    caller.require_approver("change rules")?;
    let outcome = if digest.is_some() { "trusted" } else { "untrusted" };
    let (owner, file) = (caller.name(), policy::project_file(&workspace));
    let project = git::project(&workspace).into();
    caller.broker.change(Durability::Synced, |store| {
        store.trust(owner, &project, digest.as_deref())?;
        let by = caller.person();
        store.log(
            &Entry::new(Timestamp::now(), Event::Rule, None, outcome, &by, file.display()),
            owner,
        )
    })
}
