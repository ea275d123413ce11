//! The default engine: one file, used by one broker.

use crate::engine::{Engine, TermIndex, Value};
use crate::{Durability, failure, newer};
use byleave_core::{Context, Failure, Result, Timestamp};
use rusqlite::config::DbConfig;

use rusqlite::{Connection, ToSql, params_from_iter};
use std::cell::Cell;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// A larger database takes too long to check at each start. Damage in it still fails the call that meets it.
const MAX_CHECKED: u64 = 128 << 20;
const SETTINGS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = FAST; PRAGMA cache_size = -1000";

pub(crate) struct Sqlite {
    pub connection: Connection,
    durability: Cell<Durability>,
}

impl Sqlite {
    /// Opens the database, and brings it to the current format.
    pub fn open(path: &Path, migrations: &[&str]) -> Result<Self> {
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
        let unreadable = |error: rusqlite::Error| match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DiskFull | rusqlite::ErrorCode::SystemIoFailure) => {
                failure(error)
            }
            _ => damaged(error.to_string()),
        };
        let mut connection = Connection::open(path).map_err(failure)?;
        connection
            .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
            .map_err(failure)?;
        let number =
            |query| connection.query_row(query, [], |row| row.get::<_, u32>(0)).map_err(unreadable);
        let format = number("PRAGMA user_version")? as usize;
        if format > migrations.len() {
            return Err(newer(shown, format, migrations.len()));
        }
        if (format == 0) != (number("SELECT count(*) FROM sqlite_schema")? == 0)
            || (1..512).contains(&size)
        {
            return Err(damaged("it is not byleave's".into()));
        }
        if size <= MAX_CHECKED {
            let check = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0));
            let verdict: String = check.map_err(unreadable)?;
            if verdict != "ok" {
                return Err(damaged(verdict));
            }
        }
        let mut prepare = || -> rusqlite::Result<()> {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
            connection.execute_batch(SETTINGS)?;
            connection.set_prepared_statement_cache_capacity(128);
            // Otherwise a query with a limit as its parameter is parsed and planned anew each time.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
            for (done, migration) in migrations.iter().enumerate().skip(format) {
                let migration = migration.replace("SERIAL", "INTEGER");
                let transaction = connection.transaction()?;
                transaction
                    .execute_batch(&format!("{migration}; PRAGMA user_version = {}", done + 1))?;
                transaction.commit()?;
            }
            Ok(())
        };
        prepare().map_err(failure)?;
        Ok(Self { connection, durability: Cell::new(Durability::Lazy) })
    }
}

fn parameters<'v>(values: &'v [Value<'_>]) -> impl rusqlite::Params + 'v {
    params_from_iter(values.iter().map(|value| match value {
        Value::Text(text) => text as &dyn ToSql,
        Value::Number(number) => number,
    }))
}

impl Engine for Sqlite {
    fn rows(&self, query: &str, values: &[Value<'_>]) -> Result<Vec<String>> {
        let mut statement = self.connection.prepare_cached(query).map_err(failure)?;
        let rows = statement.query_map(parameters(values), |row| row.get(0));
        rows.and_then(Iterator::collect).map_err(failure)
    }

    fn table(&self, query: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Option<String>>>> {
        let mut statement = self.connection.prepare_cached(query).map_err(failure)?;
        let count = statement.column_count();
        let columns = |row: &rusqlite::Row<'_>| (0..count).map(|at| row.get(at)).collect();
        statement
            .query_map(parameters(values), columns)
            .and_then(Iterator::collect)
            .map_err(failure)
    }

    fn write(&self, statement: &str, values: &[Value<'_>]) -> Result<u64> {
        let mut statement = self.connection.prepare_cached(statement).map_err(failure)?;
        statement.execute(parameters(values)).map(|count| count as u64).map_err(failure)
    }

    fn begin(&self, durability: Durability) -> Result<()> {
        if durability != self.durability.get() {
            let level = if durability == Durability::Synced { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level).map_err(failure)?;
            self.durability.set(durability);
        }
        self.write("BEGIN IMMEDIATE", &[]).map(drop)
    }

    fn commit(&self, _: bool) -> Result<()> {
        self.write("COMMIT", &[]).map(drop)
    }

    fn rollback(&self) {
        // After some errors SQLite has done so itself.
        let _ = self.write("ROLLBACK", &[]);
    }

    fn now(&self) -> Result<Timestamp> {
        Ok(Timestamp::now())
    }

    fn locks_rows(&self) -> bool {
        false
    }

    fn term_index(&self) -> &'static TermIndex {
        &TermIndex {
            put: "INSERT OR REPLACE INTO activity_terms (rowid, terms) VALUES (?1, ?2)",
            tables: "activity_terms CROSS JOIN activity_texts ON number = activity_terms.rowid",
            number: "activity_terms.rowid",
            number_by_terms: "activity_terms.rowid",
            has_all: "activity_terms MATCH ?1",
        }
    }

    fn lock_name(&self, _: &str) -> Result<()> {
        Ok(())
    }
}
