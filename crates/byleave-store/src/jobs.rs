//! Jobs, the queue of submitted code, and its output.

use crate::engine::{Value, values};
use crate::{Store, json, one_row};
use byleave_core::event::Topic;
use byleave_core::id::{SessionId, Ticket};
use byleave_core::job::{Job, JobState};
use byleave_core::settings::Quota;
use byleave_core::text::OsText;
use byleave_core::{Result, Timestamp};

/// The pool of every broker that has a server in front of it. No broker's own pool is named so.
pub const SERVERS: &str = "servers";

/// The approved jobs of the pools `?1` and `?2`, but for those of an owner who runs `?3` in the pool `?4` already.
const READY: &str = "FROM grants JOIN jobs ON jobs.id = grants.job JOIN sessions ON sessions.session = jobs.session
    WHERE grants.job IS NOT NULL AND grants.state = 'unspent' AND jobs.state = 'queued' AND jobs.pool IN (?1, ?2)
    AND jobs.owner NOT IN (
        SELECT owner FROM jobs WHERE open = 1 AND state != 'queued' AND pool = ?4 GROUP BY owner HAVING count(*) >= ?3)";

fn ready_values([own, other]: [&str; 2], quota: Quota) -> [Value<'_>; 4] {
    [own.into(), other.into(), u64::from(quota.running_jobs.get()).into(), SERVERS.into()]
}

fn deadline(job: &Job) -> Option<Timestamp> {
    job.lease.as_ref()?.until
}
const RECENT: &str =
    "SELECT body FROM (SELECT number, body FROM jobs WHERE open = 1 UNION SELECT number, body
    FROM jobs WHERE number > (SELECT max(number) FROM jobs) - ?1) AS recent ORDER BY number";
const ADD_JOB: &str =
    "INSERT INTO jobs (id, owner, session, open, state, token, expires, pool, at, body, size) VALUES
    (?1, ?2, ?3, 1, ?4, ?5, ?6, ?7, ?8, ?9, ?10)";
const OUTPUT: &str =
    "SELECT '[' || ending || ',' || body || ']' FROM output WHERE job = ?1 AND ending > ?2 ORDER
    BY ending LIMIT 64";

impl Store {
    pub fn job(&self, id: &str) -> Result<Option<Job>> {
        self.one("SELECT body FROM jobs WHERE id = ?1", values![id])
    }

    pub fn open_jobs(&self, session: Option<&str>) -> Result<Vec<Job>> {
        self.all(
            "SELECT body FROM jobs WHERE open = 1 AND (?1 IS NULL OR session = ?1) ORDER BY number",
            values![session],
        )
    }

    /// Whether a command of the session runs, and has not become a service.
    pub fn has_running_command(&self, session: &str) -> Result<bool> {
        let jobs = self.open_jobs(Some(session))?;
        Ok(jobs.iter().any(|job| job.state != JobState::Queued && !job.service))
    }

    /// The open jobs and the newest others, oldest first.
    pub fn recent_jobs(&self, limit: u64) -> Result<Vec<Job>> {
        self.all(RECENT, values![limit])
    }

    pub fn overdue_jobs(&self, now: Timestamp) -> Result<Vec<Job>> {
        self.all("SELECT body FROM jobs WHERE expires IS NOT NULL AND expires <= ?1", values![now])
    }

    /// Takes this many lease tokens, which nobody else ever gets.
    pub fn reserve_tokens(&self, count: u64) -> Result<std::ops::Range<u64>> {
        let end = self.raise("leases", count)? + 1;
        Ok(end - count..end)
    }

    /// `pool` names the workers that may take it.
    pub fn add_job(&self, job: &Job, owner: &str, pool: Option<&str>) -> Result<()> {
        self.note(Topic::Job, &job.id, &job.session, job.state.name());
        let body = json(job)?;
        self.guarded(
            ADD_JOB,
            values![
                &job.id,
                owner,
                &job.session,
                job.state.name(),
                job.token().unwrap_or(0),
                deadline(job),
                pool,
                job.created_at,
                &body,
                self.charge(owner, body.len())
            ],
        )
    }

    /// Fails unless the stored job is open, and has the state and the lease of `from`.
    pub fn advance_job(&self, from: &Job, to: &Job) -> Result<()> {
        if (from.state, from.service, &from.ports) != (to.state, to.service, &to.ports) {
            self.note(Topic::Job, &to.id, &to.session, to.state.name());
        }
        self.guarded(
            "UPDATE jobs SET open = ?5, state = ?6, token = ?7, expires = ?8, body = ?9
             WHERE id = ?1 AND open = 1 AND state = ?2 AND token = ?3 AND expires IS NOT DISTINCT FROM ?4",
            values![
                &from.id, from.state.name(), from.token().unwrap_or(0), deadline(from),
                to.state.is_open(), to.state.name(), to.token().unwrap_or(0), deadline(to), &json(to)?
            ],
        )
    }

    pub fn count_open_jobs(&self, owner: &str) -> Result<u64> {
        // The `||` keeps the query from the index of all the jobs that the owner has ever had.
        let query = "SELECT CAST(count(*) AS TEXT) FROM jobs WHERE open = 1 AND owner || '' = ?1";
        Ok(self.one(query, values![owner])?.unwrap_or(0))
    }

    pub fn count_ready(&self, pools: [&str; 2], quota: Quota) -> Result<u64> {
        let query = format!("SELECT CAST(count(*) AS TEXT) {READY}");
        Ok(self.one(&query, &ready_values(pools, quota))?.unwrap_or(0))
    }

    /// The oldest approved job's session and ticket. One whose session is locked is passed over, if there is another.
    pub fn next_ready(
        &self,
        pools: [&str; 2],
        quota: Quota,
    ) -> Result<Option<(SessionId, Ticket)>> {
        let first = |lock: &str| {
            let columns = r#"'["' || jobs.session || '","' || grants.ticket || '"]'"#;
            let query = format!("SELECT {columns} {READY} ORDER BY jobs.number LIMIT 1 {lock}");
            self.one(&query, &ready_values(pools, quota))
        };
        if self.engine.locks_rows()
            && let Some(free) = first("FOR UPDATE OF sessions SKIP LOCKED")?
        {
            return Ok(Some(free));
        }
        first("")
    }

    /// The job that an idempotency key stands for, and the digest of what was submitted.
    pub fn submission(&self, owner: &str, key: &str) -> Result<Option<(String, String)>> {
        self.one("SELECT body FROM submissions WHERE owner = ?1 AND name = ?2", values![owner, key])
    }

    /// Fails if the key is taken.
    pub fn add_submission(&self, owner: &str, key: &str, job: &str, digest: &str) -> Result<()> {
        self.guarded(
            "INSERT INTO submissions VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
            values![owner, key, job, &json(&(job, digest))?],
        )
    }

    /// Fails unless the stored job has this lease. A piece that is sent again changes nothing.
    pub fn add_output(
        &self,
        job: &Job,
        token: u64,
        end: u64,
        bytes: &OsText,
        now: Timestamp,
    ) -> Result<()> {
        let hold =
            "UPDATE jobs SET token = ?2 WHERE id = ?1 AND open = 1 AND token = ?2 RETURNING owner";
        let owners = self.engine.rows(hold, values![&job.id, token])?;
        one_row(owners.len() as u64)?;
        self.note(Topic::Output, &job.id, &job.session, job.state.name());
        let (owner, body) = (owners.concat(), json(bytes)?);
        let add = "INSERT INTO output VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO NOTHING";
        if self.engine.write(add, values![&job.id, end, now, &body, body.len() as u64, &owner])?
            == 1
        {
            self.charge(&owner, body.len());
        }
        Ok(())
    }

    /// Some of the bytes from this offset on. None only if there are no more.
    pub fn output(&self, job: &str, offset: u64) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        for (end, piece) in self.all::<(u64, OsText)>(OUTPUT, values![job, offset])? {
            let bytes = piece.as_os_str().as_encoded_bytes();
            output.extend(&bytes[bytes.len().saturating_sub((end - offset) as usize)..]);
        }
        Ok(output)
    }
}
