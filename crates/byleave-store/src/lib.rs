//! What outlasts a broker, in SQLite. Each change of state is one write, guarded by the state that it leaves.
#![forbid(unsafe_code)]

mod checkpoints;
mod open;
mod records;

pub use records::Records;

use byleave_core::{Failure, Result};
use rusqlite::{Connection, TransactionBehavior};

pub struct Store(Connection);

/// Whether a change has to survive a loss of power. Grants die with their broker anyway; a person's choices must not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    Lazy,
    Synced,
}

fn failure(error: impl std::fmt::Display) -> Failure {
    Failure::new(format!("cannot use byleave's database: {error}"))
        .hint("check that its disk has room, then run `byleave doctor`")
}

impl Store {
    pub fn read(&self) -> Records<'_> {
        Records(&self.0)
    }

    /// Makes all of a change, or none of it.
    pub fn change<T>(
        &mut self,
        durability: Durability,
        change: impl FnOnce(&Records<'_>) -> Result<T>,
    ) -> Result<T> {
        let set_sync = |connection: &Connection, level| {
            if durability == Durability::Synced {
                connection.pragma_update(None, "synchronous", level).map_err(failure)
            } else {
                Ok(())
            }
        };
        set_sync(&self.0, "FULL")?;
        let changed = self
            .0
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .map_err(failure)
            .and_then(|transaction| {
                let value = change(&Records(&transaction))?;
                transaction.commit().map(|()| value).map_err(failure)
            });
        // Staying at the safer level loses nothing, and must not make a committed change look failed.
        let _ = set_sync(&self.0, "NORMAL");
        changed
    }
}
