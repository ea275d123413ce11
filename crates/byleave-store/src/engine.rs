//! What a database has to offer.

use crate::Durability;
use byleave_core::id::{CallId, JobId, LaunchId, RequestId, SessionId, Ticket, TurnId};
use byleave_core::{Result, Timestamp};

pub(crate) trait Engine: Send {
    /// The first column of each row, which is text. Parameters are written `?1`.
    fn rows(&self, query: &str, values: &[Value<'_>]) -> Result<Vec<String>>;
    fn table(&self, query: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Option<String>>>>;
    /// Returns how many rows changed.
    fn write(&self, statement: &str, values: &[Value<'_>]) -> Result<u64>;
    /// Runs an `INSERT` for each row. Its parameters are all in one list after `VALUES`.
    fn insert_each(&self, statement: &str, rows: &[Vec<Value<'_>>]) -> Result<()> {
        rows.iter().try_for_each(|row| self.write(statement, row).map(drop))
    }
    /// Runs a query for each key. It compares with its one parameter as `= ?1`.
    fn table_for_each(&self, query: &str, keys: &[&str]) -> Result<Vec<Vec<Option<String>>>> {
        let tables = keys.iter().map(|key| self.table(query, &[(*key).into()]));
        Ok(tables.collect::<Result<Vec<_>>>()?.concat())
    }
    fn begin(&self, durability: Durability) -> Result<()>;
    fn commit(&self, has_events: bool) -> Result<()>;
    fn rollback(&self);
    fn now(&self) -> Result<Timestamp>;
    /// Whether transactions run side by side, so that they have to lock rows.
    fn locks_rows(&self) -> bool;
    fn lock_name(&self, name: &str) -> Result<()>;
    fn term_index(&self) -> &'static TermIndex;
}

/// The SQL for an engine's inverted index, which finds the activities that have all of some terms.
pub(crate) struct TermIndex {
    /// Gives the activity `?1` the terms `?2`, which are separated by spaces.
    pub put: &'static str,
    /// `activity_texts`, with whatever `has_all` needs.
    pub tables: &'static str,
    /// The activity's number, in the form by which the index can be limited and sorted.
    pub number: &'static str,
    /// The same number, in a form that leaves the engine no way but the index of terms.
    pub number_by_terms: &'static str,
    /// A condition on the terms `?1`.
    pub has_all: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Text(Option<&'a str>),
    Number(Option<i64>),
}

macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::engine::Value::from($value)),*] };
}
pub(crate) use values;

macro_rules! convert {
    ($($kind:ty => |$value:ident| $converted:expr;)*) => {$(
        impl<'a> From<$kind> for Value<'a> {
            fn from($value: $kind) -> Self {
                $converted
            }
        }
    )*};
}

convert! {
    &'a str => |text| Self::Text(Some(text));
    &'a String => |text| Self::Text(Some(text));
    Option<&'a str> => |text| Self::Text(text);
    &'a Option<String> => |text| Self::Text(text.as_deref());
    bool => |flag| Self::Number(Some(flag.into()));
    i64 => |number| Self::Number(Some(number));
    u64 => |number| Self::Number(Some(number.try_into().unwrap_or(i64::MAX)));
    Option<u64> => |number| number.map_or(Self::Number(None), Self::from);
    Timestamp => |at| Self::Number(Some(at.as_millisecond()));
    Option<Timestamp> => |at| Self::Number(at.map(Timestamp::as_millisecond));
}

macro_rules! convert_ids {
    ($($id:ty),*) => {$(
        convert! {
            &'a $id => |id| Self::Text(Some(id));
            &'a Option<$id> => |id| Self::Text(id.as_deref());
        }
    )*};
}

convert_ids!(CallId, JobId, LaunchId, RequestId, SessionId, Ticket, TurnId);
