//! The tables `[organisation]` and `[lock]` of a policy file.

use super::{Loader, Written};
use byleave_core::mode::Mode;
use byleave_core::organisation::{Addition, Lock, Organisation, WhenExpired};
use byleave_core::rule::Verdict;
use byleave_core::{Result, Timestamp};
use serde::Deserialize;
use std::ops::Range;
use toml::Spanned;

/// Who a policy file comes from, which decides what it may say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    /// A user or a project.
    User,
    /// Whoever administers this machine.
    Administrator,
    /// A team's server.
    Server,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WrittenOrganisation {
    name: Option<String>,
    version: Option<u32>,
    expires: Option<Spanned<toml::Value>>,
    when_expired: Option<Spanned<String>>,
    server: Option<Spanned<String>>,
    key: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WrittenLocks {
    loosest_mode: Option<Spanned<String>>,
    host: Option<Spanned<String>>,
    confine_agent: bool,
    may_add: Option<Vec<Spanned<String>>>,
}

#[derive(Clone, Debug, Default)]
pub struct OrganisationPart {
    pub about: Organisation,
    pub locks: Vec<Lock>,
    /// The least that anything on the host gets, whatever the mode and the other rules say.
    pub host: Option<Verdict>,
    /// The server that this machine has to have joined.
    pub server: Option<String>,
    /// The key with which that server's policy has to be signed.
    pub key: Option<String>,
}

impl Loader<'_> {
    pub(super) fn organisation(
        &self,
        author: Author,
        written: &Written,
    ) -> Result<Option<OrganisationPart>> {
        let spans = [
            written.organisation.as_ref().map(Spanned::span),
            written.lock.as_ref().map(Spanned::span),
        ];
        let span = spans.into_iter().flatten().next();
        match (author, span) {
            (Author::User, None) => return Ok(None),
            (Author::User, Some(span)) => {
                return Err(self
                    .error(&span, "only an organisation's policy has [organisation] and [lock]")
                    .hint("publish it with `byleave team publish`, or put it in /etc/byleave"));
            }
            (Author::Administrator, _) => {}
            (Author::Server, span) => self.check_publishable(written, &span.unwrap_or_default())?,
        }
        let (no_table, no_locks) = (WrittenOrganisation::default(), WrittenLocks::default());
        let table = written.organisation.as_ref().map_or(&no_table, Spanned::get_ref);
        let locks = written.lock.as_ref().map_or(&no_locks, Spanned::get_ref);
        let when_expired = table.when_expired.as_ref().map(|it| self.named::<WhenExpired>(it));
        let about = Organisation {
            name: table.name.clone(),
            version: table.version.map(u64::from),
            expires_at: table.expires.as_ref().map(|it| self.moment(it)).transpose()?,
            when_expired: when_expired.transpose()?.unwrap_or_default(),
            source: self.path.display().to_string(),
        };
        let host = locks.host.as_ref().map(|it| self.named::<Verdict>(it)).transpose()?;
        let text = |it: &Option<Spanned<String>>| it.as_ref().map(|it| it.get_ref().trim().into());
        Ok(Some(OrganisationPart {
            about,
            locks: self.locks(locks)?,
            host: host.filter(|verdict| *verdict != Verdict::Allow),
            server: text(&table.server),
            key: text(&table.key),
        }))
    }

    fn locks(&self, written: &WrittenLocks) -> Result<Vec<Lock>> {
        let mut locks = Vec::new();
        if let Some(name) = &written.loosest_mode {
            locks.push(Lock::LoosestMode(self.named::<Mode>(name)?));
        }
        if written.confine_agent {
            locks.push(Lock::ConfinedAgent);
        }
        if let Some(names) = &written.may_add {
            let additions = names.iter().map(|name| self.named::<Addition>(name));
            locks.push(Lock::MayAdd(additions.collect::<Result<_>>()?));
        }
        Ok(locks)
    }

    fn named<T: std::str::FromStr<Err = String>>(&self, name: &Spanned<String>) -> Result<T> {
        name.get_ref().trim().parse().map_err(|why: String| self.error(&name.span(), why))
    }

    /// A time with no offset is in UTC, so that all machines agree.
    fn moment(&self, written: &Spanned<toml::Value>) -> Result<Timestamp> {
        let text = match written.get_ref() {
            toml::Value::String(text) => text.clone(),
            toml::Value::Datetime(moment) => moment.to_string(),
            _ => String::new(),
        };
        let in_utc = |local: jiff::civil::DateTime| jiff::tz::Offset::UTC.to_timestamp(local);
        text.parse().or_else(|_| text.parse().and_then(in_utc)).map_err(|_| {
            self.error(&written.span(), "`expires` is not a date")
                .hint("write it as 2027-06-30, or as 2027-06-30T18:00:00Z")
        })
    }

    fn check_publishable(&self, written: &Written, span: &Range<usize>) -> Result<()> {
        let table = written.organisation.as_ref().map(Spanned::get_ref);
        let Some(table) = table.filter(|it| it.version.is_some() && it.expires.is_some()) else {
            return Err(self
                .error(span, "a server's policy needs a `version` and `expires` in [organisation]")
                .hint("add them: version = 1 and expires = 2027-06-30, say"));
        };
        let notifying = written.notify.iter().filter(|it| !it.get_ref().command.is_empty());
        let fetching = written.credential.iter().filter(|it| it.get_ref().has_command());
        if let Some(span) = notifying.map(Spanned::span).chain(fetching.map(Spanned::span)).next() {
            return Err(self
                .error(&span, "a server cannot name a `command` for a machine to run")
                .hint("put that in /etc/byleave/policy.toml on each machine"));
        }
        match table.server.as_ref().or(table.key.as_ref()) {
            Some(pin) => Err(self
                .error(&pin.span(), "a server cannot set `server` or `key` for itself")
                .hint("put those in /etc/byleave/policy.toml on each machine")),
            None => Ok(()),
        }
    }
}
