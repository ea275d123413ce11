//! Adds the history's entries to their activities. This comes after the entries are stored, so no decision waits for it.

use crate::engine::values;
use crate::terms::{Terms, text_of};
use crate::{Store, json, parsed};
use byleave_core::Result;
use byleave_core::effect::Effect;
use byleave_core::history::{Activity, Entry, Kind, Outcome};
use byleave_core::id::SessionId;
use byleave_core::session::Session;
use byleave_core::text::digest;
use std::collections::{BTreeMap, HashMap};

const UNINDEXED: &str = "SELECT CAST(number AS TEXT), owner, body FROM history
    WHERE activity IS NULL ORDER BY activity, history.number LIMIT ?1";
const LAST_UNINDEXED: &str = "SELECT CAST(number AS TEXT) FROM history
    WHERE activity IS NULL ORDER BY activity DESC, number DESC LIMIT 1";
const LINKED: &str = "SELECT body FROM activities WHERE link = ?1 ORDER BY number DESC LIMIT 1";
const PUT_ACTIVITY: &str = "INSERT INTO activities VALUES (?1, ?2, ?3) ON CONFLICT (number) DO UPDATE SET link = ?2, body = ?3";
const PUT_TEXT: &str = "INSERT INTO activity_texts (number, owner, session, at, lower_case)
    VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (number) DO UPDATE SET lower_case = excluded.lower_case";

impl Store {
    pub fn last_unindexed(&self) -> Result<Option<u64>> {
        self.one(LAST_UNINDEXED, &[])
    }

    /// Indexes up to this many entries in the open transaction, and returns the number of the last. `name` gives the
    /// name to show for whoever made one.
    pub fn index_entries(&self, most: u64, name: impl Fn(String) -> String) -> Result<Option<u64>> {
        self.lock_name("activities")?;
        let entries = self.table(UNINDEXED, values![most])?;
        let count = entries.len() as u64;
        let first_exported = self.raise("exported", count)? + 1 - count;
        let (mut sessions, mut changed, mut last) = (HashMap::new(), BTreeMap::new(), None);
        for (exported, [number, owner, body]) in (first_exported..).zip(entries) {
            let (number, mut entry): (u64, Entry) = (parsed(number)?, parsed(body)?);
            let owner = owner.unwrap_or_default();
            last = Some(number);
            self.complete(&mut entry, &mut sessions)?;
            entry.by = name(entry.by);
            let mut activity = self.activity_with(number, &entry, &owner)?;
            let parent = Activity::link_to_parent(&entry).filter(|_| activity.number == number);
            if let Some(mut parent) = self.first_linked(parent)? {
                parent.adopt(&mut activity);
                self.put_activity(&parent)?;
                changed.insert(parent.number, (parent, owner.clone()));
            }
            self.put_activity(&activity)?;
            let mark = "UPDATE history SET activity = ?2, exported = ?3 WHERE number = ?1";
            self.write(mark, values![number, activity.number, exported])?;
            changed.insert(activity.number, (activity, owner));
        }
        let indexed = Vec::from_iter(changed.values().map(|(activity, owner)| {
            let text = text_of(activity);
            (activity, owner, Terms::of_activity(activity, owner, &text).joined(), text)
        }));
        let texts = indexed.iter().map(|(activity, owner, _, text)| {
            values![activity.number, *owner, &activity.session, activity.at, text].to_vec()
        });
        self.engine.insert_each(PUT_TEXT, &Vec::from_iter(texts))?;
        for (activity, _, terms, _) in &indexed {
            self.write(self.engine.term_index().put, values![activity.number, terms])?;
        }
        Ok(last)
    }

    /// Gives an entry of the first release what its session knows. `sessions` are those that were looked up before.
    pub fn complete(
        &self,
        entry: &mut Entry,
        sessions: &mut HashMap<SessionId, Option<Session>>,
    ) -> Result<()> {
        let session = match entry.session.clone().filter(|_| entry.agent.is_none()) {
            Some(id) => self.session_among(id, sessions)?,
            None => None,
        };
        entry.complete(session);
        Ok(())
    }

    pub(crate) fn session_among<'s>(
        &self,
        id: SessionId,
        known: &'s mut HashMap<SessionId, Option<Session>>,
    ) -> Result<Option<&'s Session>> {
        if !known.contains_key(&id) {
            known.insert(id.clone(), self.session(&id)?);
        }
        Ok(known[&id].as_ref())
    }

    fn first_linked(&self, links: impl IntoIterator<Item = String>) -> Result<Option<Activity>> {
        links.into_iter().find_map(|link| self.one(LINKED, values![&link]).transpose()).transpose()
    }

    fn put_activity(&self, activity: &Activity) -> Result<()> {
        self.write(PUT_ACTIVITY, values![activity.number, &activity.link(), &json(activity)?])
    }

    /// The activity that the entry of this number continues or begins.
    fn activity_with(&self, number: u64, entry: &Entry, owner: &str) -> Result<Activity> {
        let begun = self.first_linked(Activity::links_to(entry))?;
        let mut activity = match begun.filter(|begun| begun.takes(entry)) {
            Some(mut begun) => {
                begun.add(entry);
                begun
            }
            None => Activity::begin(number, entry),
        };
        if activity.number == number && self.meets_new_host(&activity, entry, owner)? {
            activity.mark(Kind::NewHost);
        }
        // A host that was not reached stays new.
        if activity.kinds.contains(&Kind::NewHost) && activity.outcome.broadly() == Outcome::Refused
        {
            self.write("DELETE FROM known_hosts WHERE activity = ?1", values![activity.number])?;
        }
        Ok(activity)
    }

    fn meets_new_host(&self, activity: &Activity, entry: &Entry, owner: &str) -> Result<bool> {
        let mut is_new = false;
        for effect in entry.basis.iter().flat_map(|basis| &basis.effects) {
            if matches!(effect, Effect::Connect { .. }) {
                let host = digest(format!("{owner} {:?} {}", activity.project, effect.part()));
                let add = "INSERT INTO known_hosts VALUES (?1, ?2) ON CONFLICT DO NOTHING";
                is_new |= self.engine.write(add, values![&host, activity.number])? == 1;
            }
        }
        Ok(is_new)
    }
}
