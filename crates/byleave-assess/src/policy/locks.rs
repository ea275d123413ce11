//! Puts an organisation's policies over a user's and a project's: takes out what their locks forbid, and adds what
//! they set themselves.

use super::Policy;
use super::file::PolicyFile;
use super::organisation::OrganisationPolicies;
use byleave_core::Timestamp;
use byleave_core::mode::Mode;
use byleave_core::organisation::{Addition, Lock, Locks, Organisation, WhenExpired};
use byleave_core::rule::{Blanket, Rule, RuleSpec, Verdict};
use byleave_core::settings::{Changes, Settings};

pub(super) fn apply(policy: &mut Policy, organisation: OrganisationPolicies, now: Timestamp) {
    let OrganisationPolicies { mut files, missing } = organisation;
    let mut locks = Locks::default();
    let mut suspends_allow_rules = false;
    for file in &mut files {
        let Some(part) = file.organisation.take() else { continue };
        let title = part.about.title();
        locks.0.extend(part.locks.into_iter().map(|lock| (lock, title.clone())));
        file.rules.extend(part.host.and_then(|it| blanket(Blanket::Host, it, &title, None)));
        if part.about.has_expired(now) {
            suspends_allow_rules |= part.about.when_expired == WhenExpired::Ask;
            expire(&part.about, policy, &mut locks, now);
        }
        policy.organisations.push(part.about);
    }
    if let (Some(message), Some(system)) = (missing, policy.organisations.first()) {
        let stop = blanket(Blanket::Everything, Verdict::Deny, &system.title(), Some(&message));
        policy.rules.extend(stop);
        policy.warnings.push(message);
    }
    remove_forbidden(policy, &locks);
    for file in &files {
        keep_listed(policy, file);
    }
    for file in files {
        add(policy, file);
    }
    if suspends_allow_rules {
        policy.rules.retain(|rule| rule.spec.decision != Verdict::Allow);
    }
    policy.settings.mode = locks.nearest_mode(policy.settings.mode);
    if locks.check_unconfined().is_err() {
        policy.settings.agent.is_unconfined = false;
    }
    policy.settings.locks = locks;
}

fn blanket(covers: Blanket, decision: Verdict, title: &str, message: Option<&str>) -> Option<Rule> {
    let (origin, message) = (title.to_owned(), message.map(str::to_owned));
    // Only a pattern can be wrong, and this has none.
    Rule::new(RuleSpec { decision, blanket: Some(covers), origin, message, ..RuleSpec::default() })
        .ok()
}

fn expire(about: &Organisation, policy: &mut Policy, locks: &mut Locks, now: Timestamp) {
    let (title, expiry) = (about.title(), about.expiry(now).unwrap_or_default());
    policy.warnings.push(format!("{title} {expiry}"));
    match about.when_expired {
        WhenExpired::Keep => {}
        WhenExpired::Ask => {
            let no_rules = Lock::MayAdd(vec![Addition::Sandbox, Addition::Credential]);
            for lock in [Lock::LoosestMode(Mode::Sandbox), no_rules] {
                locks.0.push((lock, format!("{title} has expired, and so")));
            }
        }
        WhenExpired::Stop => {
            let message = format!("It {expiry}.");
            policy.rules.extend(blanket(
                Blanket::Everything,
                Verdict::Deny,
                &title,
                Some(&message),
            ));
        }
    }
}

/// Each thing that is taken out gets a warning, so that nobody wonders why it does not work.
fn remove_forbidden(policy: &mut Policy, locks: &Locks) {
    let Policy { rules, settings, warnings, .. } = policy;
    let mut ignored = Vec::new();
    rules.retain(|rule| {
        let refusal = locks.check_rules([&rule.spec]).err();
        refusal.map(|refusal| ignored.push((rule.spec.origin.clone(), refusal.cause))).is_none()
    });
    if let Some((origin, cause)) = ignored.first() {
        let others = match ignored.len() {
            1 => "does".to_owned(),
            count => format!("and {} more do", count - 1),
        };
        warnings.push(format!("the allow rule at {origin} {others} not apply: {cause}"));
    }
    let before = settings.clone();
    let mut remove = |what: &str, verdict: byleave_core::Result<()>, clear: fn(&mut Settings)| {
        let Err(refusal) = verdict else { return };
        let mut cleared = before.clone();
        clear(&mut cleared);
        if cleared != before {
            warnings.push(format!("{what} does not apply: {}", refusal.cause));
            clear(settings);
        }
    };
    let may_add = |addition| locks.check_additions(&[addition]);
    remove("what widens your sandboxes", may_add(Addition::Sandbox), |settings| {
        settings.read.clear();
        settings.write.clear();
        settings.env.clear();
        settings.ports.clear();
        settings.agent.read.clear();
        settings.agent.state.clear();
        settings.agent.env.clear();
        settings.guarded.protected.except.clear();
    });
    remove("`except` in [secrets]", may_add(Addition::Secrets), |settings| {
        settings.guarded.secrets.except.clear()
    });
    remove("your [[credential]]", may_add(Addition::Credential), |it| it.credentials.clear());
    remove("`confine = false`", locks.check_unconfined(), |it| it.agent.is_unconfined = false);
    let hosts_servers = may_add(Addition::Host).and(locks.check_unconfined());
    remove("`host_servers`", hosts_servers, |it| it.agent.host_servers.clear());
    if let Err(refusal) = locks.check_mode(before.mode)
        && before.mode != Mode::default()
    {
        warnings.push(format!("your mode {} does not apply: {}", before.mode, refusal.cause));
    }
}

/// A user's exception could take away what the organisation has listed, and patterns cannot be compared.
fn keep_listed(policy: &mut Policy, file: &PolicyFile) {
    let (own, theirs) = (&mut policy.settings.guarded, &file.settings.guarded);
    let lists = [
        ("secrets", &mut own.secrets, &theirs.secrets),
        ("protected", &mut own.protected, &theirs.protected),
    ];
    for (name, own, theirs) in lists {
        if !theirs.paths.is_empty() && !std::mem::take(&mut own.except).is_empty() {
            policy.warnings.push(format!(
                "`except` in [{name}] does not apply, since the organisation's policy adds to that list"
            ));
        }
    }
    let is_host_locked = file.rules.iter().any(|rule| rule.spec.blanket == Some(Blanket::Host));
    if is_host_locked && !std::mem::take(&mut policy.settings.agent.host_servers).is_empty() {
        let warning =
            "`host_servers` does not apply, since the organisation's policy locks the host";
        policy.warnings.push(warning.into());
    }
}

/// Takes the organisation's value, unless it has left that as it is by default.
fn prefer<T: Default + PartialEq>(own: &mut T, organisations: T) {
    if organisations != T::default() {
        *own = organisations;
    }
}

fn add(policy: &mut Policy, file: PolicyFile) {
    let (settings, added) = (&mut policy.settings, file.settings);
    policy.rules.extend(file.rules);
    policy.warnings.extend(file.warnings);
    settings.limits = file.limits.as_ceiling(settings.limits);
    settings.read.extend(added.read);
    settings.write.extend(added.write);
    settings.env.extend(added.env);
    settings.ports.extend(added.ports);
    let lists = [
        (&mut settings.guarded.secrets, added.guarded.secrets),
        (&mut settings.guarded.protected, added.guarded.protected),
    ];
    for (list, Changes { paths, except }) in lists {
        list.paths.extend(paths);
        list.except.extend(except);
    }
    settings.credentials.retain(|own| added.credentials.iter().all(|it| it.env != own.env));
    settings.credentials.extend(added.credentials);
    settings.agent.is_unconfined |= added.agent.is_unconfined;
    settings.agent.env.extend(added.agent.env);
    settings.agent.read.extend(added.agent.read);
    settings.agent.state.extend(added.agent.state);
    settings.agent.host_servers.extend(added.agent.host_servers);
    prefer(&mut settings.notify, added.notify);
    prefer(&mut settings.history, added.history);
    prefer(&mut settings.jobs, added.jobs);
    prefer(&mut settings.quota, added.quota);
}
