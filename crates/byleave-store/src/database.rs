//! The store, as a broker's threads share it.
//!
//! SQLite has one writer, so changes that arrive together share a commit. PostgreSQL has a pool of connections, so a
//! slow commit holds up only its own session.

use crate::{Durability, Postgres, Store};
use byleave_core::event::Event;
use byleave_core::page::Page;
use byleave_core::session::Session;
use byleave_core::{Result, Timestamp};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock};

const MAX_CONNECTIONS: usize = 16;

/// What a change writes. It is run again if the commit that it shared has failed.
pub type Write = Box<dyn Fn(&Store) -> Result<()> + Send>;

pub trait Reader {
    /// `read` must be short, and must not use the database again.
    fn read<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<T>;
}

/// After a panic nothing shows what was written. Stopping refuses whatever is waiting.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|_| std::process::exit(125))
}

pub struct Database(Connections);

enum Connections {
    Sqlite(GroupWriter),
    Postgres(Box<Pool>),
}

impl Database {
    pub fn sqlite(path: &Path) -> Result<Self> {
        let store = Mutex::new(Store::sqlite(path)?);
        let mut log = path.canonicalize().map_err(crate::failure)?.into_os_string();
        log.push("-wal");
        Ok(Self(Connections::Sqlite(GroupWriter {
            store,
            queue: Mutex::default(),
            log: log.into(),
        })))
    }

    pub fn postgres(server: Postgres) -> Result<Self> {
        let stock = Mutex::new(Stock { idle: vec![Store::postgres(&server)?], lent: 0 });
        Ok(Self(Connections::Postgres(Pool { server, stock, returned: Condvar::new() }.into())))
    }

    /// The server, if other brokers can use this database too.
    pub fn shared(&self) -> Option<&Postgres> {
        match &self.0 {
            Connections::Sqlite(_) => None,
            Connections::Postgres(pool) => Some(&pool.server),
        }
    }

    /// Has all that was committed so far survive a loss of power, without holding up a commit meanwhile.
    pub fn sync(&self) -> Result<()> {
        let Connections::Sqlite(writer) = &self.0 else { return Ok(()) };
        // SQLite holds no lock on its log, so closing this descriptor drops none.
        File::open(&writer.log).and_then(|log| log.sync_data()).map_err(crate::failure)
    }

    /// Makes all of a change, or none of it. Also returns its events.
    pub fn change<T>(
        &self,
        durability: Durability,
        change: impl FnOnce(&Store) -> Result<T>,
    ) -> Result<(T, Page<Event>)> {
        self.read(|store| {
            store.begin(durability)?;
            store.end(change(store))
        })
    }

    /// Begins a change to one session. The caller has to keep this broker's other threads from that session.
    pub fn begin(&self) -> Result<Transaction<'_>> {
        match &self.0 {
            Connections::Sqlite(writer) => Ok(Transaction(Open::Sqlite(writer))),
            Connections::Postgres(pool) => {
                let mut lent = pool.lend();
                lent.store().begin(Durability::Synced)?;
                lent.in_transaction = true;
                Ok(Transaction(Open::Postgres(lent)))
            }
        }
    }
}

impl Reader for Database {
    fn read<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        match &self.0 {
            Connections::Sqlite(writer) => read(&lock(&writer.store)),
            Connections::Postgres(pool) => read(pool.lend().store()),
        }
    }
}

/// Reads, and then one write. Dropping it writes nothing.
pub struct Transaction<'d>(Open<'d>);

enum Open<'d> {
    /// Nobody else changes the session, so the database is taken only for each read and for the write.
    Sqlite(&'d GroupWriter),
    Postgres(Lent<'d>),
}

impl Transaction<'_> {
    /// Until the transaction ends, no other broker changes the session, or its requests, grants and jobs.
    pub fn lock_session(&self, id: &str) -> Result<Option<Session>> {
        self.read(|store| store.lock_session(id))
    }

    /// The database's clock, which is the same for all of its brokers.
    pub fn now(&self) -> Result<Timestamp> {
        match &self.0 {
            Open::Sqlite(_) => Ok(Timestamp::now()),
            Open::Postgres(lent) => lent.store().now(),
        }
    }

    /// Returns once the write is committed, with its events.
    pub fn commit(self, durability: Durability, write: Write) -> Result<Page<Event>> {
        match self.0 {
            Open::Sqlite(writer) => writer.commit(durability, write),
            Open::Postgres(mut lent) => {
                let written = write(lent.store());
                lent.in_transaction = false;
                lent.store().end(written).map(|((), events)| events)
            }
        }
    }
}

impl Reader for Transaction<'_> {
    fn read<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        match &self.0 {
            Open::Sqlite(writer) => read(&lock(&writer.store)),
            Open::Postgres(lent) => read(lent.store()),
        }
    }
}

struct GroupWriter {
    store: Mutex<Store>,
    queue: Mutex<Vec<Queued>>,
    /// The write-ahead log, in which a commit is until it is synced.
    log: PathBuf,
}

struct Queued {
    durability: Durability,
    write: Write,
    result: Arc<OnceLock<Result<Page<Event>>>>,
}

impl GroupWriter {
    /// Whoever finds the queue empty commits all that has joined it by the time the database is free.
    fn commit(&self, durability: Durability, write: Write) -> Result<Page<Event>> {
        let result = Arc::new(OnceLock::new());
        let is_first = {
            let mut queue = lock(&self.queue);
            queue.push(Queued { durability, write, result: Arc::clone(&result) });
            queue.len() == 1
        };
        if is_first {
            let store = lock(&self.store);
            let group = std::mem::take(&mut *lock(&self.queue));
            let results = commit_each(&store, &group);
            drop(store);
            for (queued, result) in group.iter().zip(results) {
                queued.result.get_or_init(|| result);
            }
        }
        result.wait().clone()
    }
}

/// One change that cannot be written must not fail the others.
fn commit_each(store: &Store, group: &[Queued]) -> Vec<Result<Page<Event>>> {
    match commit_together(store, group) {
        Ok(events) => events.into_iter().map(Ok).collect(),
        Err(failure) if group.len() == 1 => vec![Err(failure)],
        Err(_) => group.chunks(1).flat_map(|alone| commit_each(store, alone)).collect(),
    }
}

/// Returns the events of each change.
fn commit_together(store: &Store, group: &[Queued]) -> Result<Vec<Page<Event>>> {
    let is_synced = group.iter().any(|queued| queued.durability == Durability::Synced);
    store.begin(if is_synced { Durability::Synced } else { Durability::Lazy })?;
    let count_events = |queued: &Queued| {
        let before = store.events.borrow().len();
        (queued.write)(store).map(|()| store.events.borrow().len() - before)
    };
    let (counts, events) = store.end(group.iter().map(count_events).collect::<Result<Vec<_>>>())?;
    let mut events = events.into_iter();
    Ok(counts.into_iter().map(|count| events.by_ref().take(count).collect()).collect())
}

struct Pool {
    server: Postgres,
    stock: Mutex<Stock>,
    returned: Condvar,
}

struct Stock {
    idle: Vec<Store>,
    lent: usize,
}

impl Pool {
    fn lend(&self) -> Lent<'_> {
        let waited =
            self.returned.wait_while(lock(&self.stock), |stock| stock.lent >= MAX_CONNECTIONS);
        let mut stock = waited.unwrap_or_else(|_| std::process::exit(125));
        stock.lent += 1;
        let store = stock.idle.pop().unwrap_or_else(|| Store::new(self.server.unconnected()));
        Lent { pool: self, store: Some(store), in_transaction: false }
    }
}

struct Lent<'p> {
    pool: &'p Pool,
    /// `None` only while it is given back.
    store: Option<Store>,
    in_transaction: bool,
}

impl Lent<'_> {
    #[expect(clippy::expect_used, reason = "only `drop` takes it")]
    fn store(&self) -> &Store {
        self.store.as_ref().expect("a lent store is there")
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        // A panic may have left it in the middle of a change. Closing the connection undoes that.
        let store = self.store.take().filter(|_| !std::thread::panicking());
        if let Some(store) = &store
            && self.in_transaction
        {
            store.engine.rollback();
        }
        let mut stock = lock(&self.pool.stock);
        stock.lent -= 1;
        stock.idle.extend(store);
        self.pool.returned.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use byleave_core::Failure;

    #[test]
    fn a_change_that_fails_takes_nothing_else_in_its_group_with_it() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::sqlite(&directory.path().join("db")).unwrap();
        let add = |id: &'static str| {
            let write = move |store: &Store| {
                let session = Session { id: id.into(), name: id.into(), ..Session::default() };
                store.put_session(&session, Timestamp::now())?;
                if id == "bad" { Err(Failure::new("no")) } else { Ok(()) }
            };
            Queued { durability: Durability::Lazy, write: Box::new(write), result: Arc::default() }
        };
        let commit = |ids: &[&'static str]| -> Vec<Option<Vec<(u64, String)>>> {
            let group: Vec<Queued> = ids.iter().copied().map(add).collect();
            let named = |events: Page<Event>| {
                events.into_iter().map(|(number, event)| (number, event.id)).collect()
            };
            commit_each(&store, &group).into_iter().map(|result| result.ok().map(named)).collect()
        };
        let only = |number, id: &str| Some(vec![(number, id.to_owned())]);
        assert_eq!(commit(&["a", "b"]), [only(1, "a"), only(2, "b")]);
        assert_eq!(commit(&["c", "bad", "d"]), [only(3, "c"), None, only(4, "d")]);
        assert_eq!(store.session("bad"), Ok(None));
    }
}
