//! Jobs, the queue of submitted code, and its output.

use crate::engine::values;
use crate::{Store, json};
use byleave_core::event::Topic;
use byleave_core::id::{SessionId, Ticket};
use byleave_core::job::{Job, JobState};
use byleave_core::text::OsText;
use byleave_core::{Result, Timestamp};

/// The approved jobs of the pools `?1` and `?2`.
const READY: &str = "FROM grants JOIN jobs ON jobs.id = grants.job JOIN sessions ON sessions.session = jobs.session
    WHERE grants.job IS NOT NULL AND grants.state = 'unspent' AND jobs.state = 'queued' AND jobs.pool IN (?1, ?2)";

fn deadline(job: &Job) -> Option<Timestamp> {
    job.lease.as_ref()?.until
}
const RECENT: &str =
    "SELECT body FROM (SELECT number, body FROM jobs WHERE open = 1 UNION SELECT number, body
    FROM jobs WHERE number > (SELECT max(number) FROM jobs) - ?1) AS recent ORDER BY number";
const ADD_JOB: &str =
    "INSERT INTO jobs (id, owner, session, open, state, token, expires, pool, at, body) VALUES
    (?1, ?2, ?3, 1, ?4, ?5, ?6, ?7, ?8, ?9)";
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
                &json(job)?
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

    pub fn count_ready(&self, pools: [&str; 2]) -> Result<u64> {
        Ok(self
            .one(&format!("SELECT CAST(count(*) AS TEXT) {READY}"), values![pools[0], pools[1]])?
            .unwrap_or(0))
    }

    /// The oldest approved job's session and ticket. One whose session is locked is passed over, if there is another.
    pub fn next_ready(&self, pools: [&str; 2]) -> Result<Option<(SessionId, Ticket)>> {
        let first = |lock: &str| {
            let columns = r#"'["' || jobs.session || '","' || grants.ticket || '"]'"#;
            let query = format!("SELECT {columns} {READY} ORDER BY jobs.number LIMIT 1 {lock}");
            self.one(&query, values![pools[0], pools[1]])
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
        self.guarded(
            "UPDATE jobs SET token = ?2 WHERE id = ?1 AND open = 1 AND token = ?2",
            values![&job.id, token],
        )?;
        self.note(Topic::Output, &job.id, &job.session, job.state.name());
        self.write(
            "INSERT INTO output VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
            values![&job.id, end, now, &json(bytes)?],
        )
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
