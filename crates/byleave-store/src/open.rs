//! Opens the database, and brings it to the current format.

use crate::{Store, failure};
use byleave_core::{Doing, Failure, Result};
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Format N is what the first N of these make. A released one never changes.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];
const CHECKPOINT_MIGRATIONS: &[&str] = &[include_str!("migrations/checkpoints-1.sql")];
/// A larger database takes too long to check at each start. Damage in it still fails the call that meets it.
const MAX_CHECKED: u64 = 128 << 20;

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, MIGRATIONS)
    }

    pub fn open_checkpoints(path: &Path) -> Result<Self> {
        Self::open_with(path, CHECKPOINT_MIGRATIONS)
    }

    fn open_with(path: &Path, migrations: &[&str]) -> Result<Self> {
        let shown = path.display();
        // Closing any descriptor of the file would drop SQLite's locks, so this one is closed first.
        let size = std::fs::File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(path)
            .and_then(|file| file.metadata())
            .doing(format_args!("open {shown}"))?
            .len();
        let damaged = |cause: String| {
            Failure::new(format!("the database {shown} is damaged: {cause}")).hint(
                "it was left untouched; restore it from a backup, or move it away to start afresh",
            )
        };
        let mut connection = Connection::open(path).map_err(failure)?;
        connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .map_err(failure)?;
        let number = |query| {
            connection
                .query_row(query, [], |row| row.get::<_, u32>(0))
                .map_err(|error| damaged(error.to_string()))
        };
        let format = number("PRAGMA user_version")? as usize;
        if format > migrations.len() {
            return Err(Failure::new(format!("the database {shown} has format {format}, from a newer byleave; this one knows format {}", migrations.len())).hint("it was left untouched; upgrade byleave"));
        }
        if (format == 0) != (number("SELECT count(*) FROM sqlite_schema")? == 0)
            || (1..512).contains(&size)
        {
            return Err(damaged("it is not byleave's".into()));
        }
        if size <= MAX_CHECKED {
            match connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0)) {
                Ok(verdict) if verdict == "ok" => {}
                other => return Err(damaged(other.unwrap_or_else(|error| error.to_string()))),
            }
        }
        let mut prepare = || -> rusqlite::Result<()> {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216")?;
            connection.set_prepared_statement_cache_capacity(64);
            for (done, migration) in migrations.iter().enumerate().skip(format) {
                let transaction = connection.transaction()?;
                transaction
                    .execute_batch(&format!("{migration}; PRAGMA user_version = {}", done + 1))?;
                transaction.commit()?;
            }
            Ok(())
        };
        prepare().map_err(failure)?;
        Ok(Self(connection))
    }
}
