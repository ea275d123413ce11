//! The machines that have joined a server, and the policies that it hands out.

use crate::engine::values;
use crate::{Store, json, parsed};
use byleave_core::Result;
use byleave_core::event::Topic;
use byleave_core::machine::Machine;
use byleave_core::page::Page;
use byleave_core::signed_policy::PublishedPolicy;
use std::collections::HashMap;

const ADD_MACHINE: &str = "INSERT INTO machines (id, digest, owner, body) VALUES (?1, ?2, ?3, ?4)";

impl Store {
    pub fn has_machines(&self) -> Result<bool> {
        Ok(self.one("SELECT 'true' FROM machines LIMIT 1", &[])?.unwrap_or(false))
    }

    /// Oldest first, after this number. With no owner, everyone's.
    pub fn machines(&self, owner: Option<&str>, after: u64, limit: u32) -> Result<Page<Machine>> {
        let whose = if owner.is_some() { "owner = ?1" } else { "?1 IS NULL" };
        let query = format!(
            "SELECT '[' || number || ',' || body || ']' FROM machines WHERE {whose} AND number > ?2 ORDER BY number LIMIT ?3"
        );
        self.all(&query, values![owner, after, u64::from(limit)])
    }

    pub fn machine(&self, id: &str) -> Result<Option<Machine>> {
        self.one("SELECT body FROM machines WHERE id = ?1", values![id])
    }

    pub fn machine_with_token(&self, digest: &str) -> Result<Option<Machine>> {
        self.one("SELECT body FROM machines WHERE digest = ?1", values![digest])
    }

    /// Until the transaction ends, no other broker changes the machine, or the copies of its requests.
    pub fn lock_machine(&self, id: &str) -> Result<Option<Machine>> {
        let query = format!("SELECT body FROM machines WHERE id = ?1 {}", self.for_update());
        self.one(&query, values![id])
    }

    /// As [`Self::lock_machine`], for those whose tokens have these digests. Returns them by digest.
    pub fn lock_machines_with_tokens(&self, digests: &[&str]) -> Result<HashMap<String, Machine>> {
        let query = format!(
            "SELECT digest, body FROM machines WHERE digest = ?1 ORDER BY number {}",
            self.for_update()
        );
        let rows = self.table_for_each(&query, digests)?.into_iter();
        rows.map(|[digest, body]| Ok((digest.unwrap_or_default(), parsed(body)?))).collect()
    }

    /// Stores what [`Self::lock_machines_with_tokens`] has returned.
    pub fn put_machines(&self, by_digest: &HashMap<String, Machine>) -> Result<()> {
        let bodies = by_digest.values().map(json).collect::<Result<Vec<_>>>()?;
        let rows = by_digest.iter().zip(&bodies).map(|((digest, machine), body)| {
            values![&machine.id, digest, &machine.person, body].to_vec()
        });
        let put = format!("{ADD_MACHINE} ON CONFLICT (id) DO UPDATE SET body = excluded.body");
        self.engine.insert_each(&put, &Vec::from_iter(rows))
    }

    pub fn add_machine(&self, machine: &Machine, digest: &str) -> Result<()> {
        self.guarded(ADD_MACHINE, values![&machine.id, digest, &machine.person, &json(machine)?])
    }

    /// The machine has to be locked.
    pub fn put_machine(&self, machine: &Machine) -> Result<()> {
        self.guarded(
            "UPDATE machines SET body = ?2 WHERE id = ?1",
            values![&machine.id, &json(machine)?],
        )
    }

    /// The newest, if its version is not this one.
    pub fn policy_other_than(&self, version: Option<u64>) -> Result<Option<PublishedPolicy>> {
        let query = "SELECT body FROM policies
            WHERE version = (SELECT max(version) FROM policies) AND version != coalesce(?1, -1)";
        self.one(query, values![version])
    }

    pub fn policy(&self) -> Result<Option<PublishedPolicy>> {
        self.policy_other_than(None)
    }

    pub fn add_policy(&self, policy: &PublishedPolicy) -> Result<()> {
        self.note(Topic::Policy, &policy.version.to_string(), "", "published");
        self.guarded(
            "INSERT INTO policies VALUES (?1, ?2)",
            values![policy.version, &json(policy)?],
        )
    }
}
