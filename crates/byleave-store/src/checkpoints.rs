//! The reads and writes of the checkpoints' database, which is a file of its own so that it can be deleted alone.

use crate::engine::Engine;
use crate::sqlite::Sqlite;
use crate::{Durability, failure, json};
use byleave_core::Result;
use byleave_core::checkpoint::{Change, Turn, Version};
use byleave_core::text::OsText;
use rusqlite::{Connection, Params, params};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

/// Format N is what the first N of these make. A released one never changes.
const MIGRATIONS: &[&str] =
    &[include_str!("migrations/checkpoints-1.sql"), include_str!("migrations/checkpoints-2.sql")];

const TURNS_WITH_CHANGES: &str = "
    SELECT body FROM turns
    WHERE workspace = ? AND id IN (SELECT turn FROM changes) ORDER BY rowid DESC";
const CHANGES_WITH_STAMP: &str = "
    SELECT json_array(turn, json(body)) FROM changes WHERE before = ?1 AND instr(before, ' ')
    UNION SELECT json_array(turn, json(body)) FROM changes WHERE after = ?1 AND instr(after, ' ')";
const BYTES_USED: &str = "
    SELECT json((page_count - freelist_count) * page_size)
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
const FORGET_OLDER_TURNS: &str = "
    DELETE FROM turns WHERE rowid IN (
        SELECT rowid FROM turns ORDER BY rowid LIMIT (SELECT count(*) / 2 FROM turns))";
const DROP_UNUSED_OBJECTS: &str = "
    DELETE FROM objects WHERE digest NOT IN (
        SELECT digest FROM files WHERE digest NOTNULL
        UNION SELECT before FROM changes WHERE before NOTNULL
        UNION SELECT after FROM changes WHERE after NOTNULL)";

pub struct Store(Sqlite);

pub struct Records<'c>(&'c Connection);

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        Sqlite::open(path, MIGRATIONS).map(Self)
    }

    pub fn read(&self) -> Records<'_> {
        Records(&self.0.connection)
    }

    /// Makes all of a change, or none of it.
    pub fn change<T>(
        &mut self,
        durability: Durability,
        change: impl FnOnce(&Records<'_>) -> Result<T>,
    ) -> Result<T> {
        self.0.begin(durability)?;
        let changed = change(&self.read()).and_then(|value| self.0.commit(false).map(|()| value));
        changed.inspect_err(|_| self.0.rollback())
    }
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

impl Records<'_> {
    fn all<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Vec<T>> {
        let mut statement = self.0.prepare_cached(query).map_err(failure)?;
        let bodies = statement.query_map(values, |row| row.get::<_, String>(0)).map_err(failure)?;
        bodies.map(|body| serde_json::from_str(&body.map_err(failure)?).map_err(failure)).collect()
    }

    fn one<T: DeserializeOwned>(&self, query: &str, values: impl Params) -> Result<Option<T>> {
        Ok(self.all(query, values)?.pop())
    }

    fn write(&self, statement: &str, values: impl Params) -> Result<usize> {
        let mut statement = self.0.prepare_cached(statement).map_err(failure)?;
        statement.execute(values).map_err(failure)
    }

    pub fn put_object(&self, digest: &str, content: &[u8]) -> Result<()> {
        self.write("INSERT OR IGNORE INTO objects VALUES (?, ?)", params![digest, content])
            .map(drop)
    }

    pub fn object(&self, digest: &str) -> Result<Vec<u8>> {
        self.0
            .query_row("SELECT content FROM objects WHERE digest = ?", [digest], |row| row.get(0))
            .map_err(failure)
    }

    /// The next page of a workspace's files, each with its stamp. The empty path comes before the first.
    pub fn files_after(
        &self,
        workspace: &Path,
        last: &Path,
    ) -> Result<Vec<(OsText, String, Version)>> {
        let query =
            "SELECT body FROM files WHERE workspace = ? AND path > ? ORDER BY path LIMIT 1000";
        self.all(query, [bytes(workspace), bytes(last)])
    }

    pub fn put_file(
        &self,
        workspace: &Path,
        path: &Path,
        seen: Option<&(String, Version)>,
    ) -> Result<()> {
        match seen {
            Some((stamp, version)) => self.write(
                "INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)",
                params![
                    bytes(workspace),
                    bytes(path),
                    version.digest(),
                    json(&(OsText::from(path), stamp, version))?
                ],
            ),
            None => self.write(
                "DELETE FROM files WHERE workspace = ? AND path = ?",
                [bytes(workspace), bytes(path)],
            ),
        }
        .map(drop)
    }

    /// The one that changed something last comes first.
    pub fn turns(&self, workspace: &Path) -> Result<Vec<Turn>> {
        self.all(TURNS_WITH_CHANGES, [bytes(workspace)])
    }

    pub fn put_turn(&self, workspace: &Path, turn: &Turn) -> Result<()> {
        self.write(
            "INSERT OR REPLACE INTO turns VALUES (?, ?, ?)",
            params![turn.id, bytes(workspace), json(turn)?],
        )
        .map(drop)
    }

    pub fn changes(&self, turn: &str) -> Result<Vec<Change>> {
        self.all("SELECT body FROM changes WHERE turn = ? ORDER BY path", [turn])
    }

    pub fn change_of(&self, turn: &str, path: &Path) -> Result<Option<Change>> {
        self.one("SELECT body FROM changes WHERE turn = ? AND path = ?", params![turn, bytes(path)])
    }

    /// Joins the change to the turn's earlier one of the same file.
    pub fn add_change(&self, turn: &str, change: Change) -> Result<()> {
        match self.change_of(turn, &change.path)? {
            Some(earlier) => self.put_change(turn, &earlier.followed_by(change)),
            None => self.put_change(turn, &change),
        }
    }

    fn put_change(&self, turn: &str, change: &Change) -> Result<()> {
        let path = bytes(&change.path);
        if change.before == change.after {
            let delete = "DELETE FROM changes WHERE turn = ? AND path = ?";
            return self.write(delete, params![turn, path]).map(drop);
        }
        let [before, after] = [&change.before, &change.after]
            .map(|version| version.as_ref().and_then(|it| it.digest().or(it.stamp())));
        self.write(
            "INSERT OR REPLACE INTO changes VALUES (?, ?, ?, ?, ?)",
            params![turn, path, before, after, json(change)?],
        )
        .map(drop)
    }

    /// Keeps a file's content, for every change that has known the file only by its stamp too.
    pub fn put_stamped_object(&self, stamp: &str, digest: &str, content: &[u8]) -> Result<()> {
        self.put_object(digest, content)?;
        for (turn, mut change) in self.all::<(String, Change)>(CHANGES_WITH_STAMP, [stamp])? {
            for version in [&mut change.before, &mut change.after].into_iter().flatten() {
                if version.stamp() == Some(stamp) {
                    *version = version.with_digest(digest);
                }
            }
            self.put_change(&turn, &change)?;
        }
        Ok(())
    }

    pub fn bytes_used(&self) -> Result<u64> {
        Ok(self.one(BYTES_USED, [])?.unwrap_or(0))
    }

    /// Forgets the older half of the turns, but never the last. False if there is none to forget.
    pub fn forget_old_turns(&self) -> Result<bool> {
        let forgotten = self.write(FORGET_OLDER_TURNS, [])?;
        self.write("DELETE FROM changes WHERE turn NOT IN (SELECT id FROM turns)", [])
            .map(|_| forgotten > 0)
    }

    /// Their turns stay, and they are read again when they are next used.
    pub fn forget_workspaces_but(&self, kept: &[PathBuf]) -> Result<()> {
        let kept: Vec<String> = kept
            .iter()
            .map(|path| bytes(path).iter().map(|byte| format!("{byte:02X}")).collect())
            .collect();
        self.write(
            "DELETE FROM files WHERE hex(workspace) NOT IN (SELECT value FROM json_each(?))",
            [json(&kept)?],
        )
        .map(drop)
    }

    pub fn drop_unused_objects(&self) -> Result<()> {
        self.write(DROP_UNUSED_OBJECTS, []).map(drop)
    }
}
