//! What a person looks for in the history.

use super::activity::Outcome;
use super::kind::Kind;
use crate::{Code, Failure, Result, Timestamp};
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, ToSpan};
use serde::{Deserialize, Serialize};

const MAX_WORDS: usize = 32;
const MAX_TEXT: usize = 1000;

/// An activity has to meet all of these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Search {
    /// Each of its words has to occur, in any order and letter case.
    pub text: Option<String>,
    pub since: Option<Timestamp>,
    /// This moment itself is left out.
    pub until: Option<Timestamp>,
    /// Its id or name.
    pub session: Option<String>,
    /// Its path or its directory's name. A worktree's own will do too.
    pub project: Option<String>,
    pub agent: Option<String>,
    pub outcome: Option<Outcome>,
    pub kind: Option<Kind>,
    /// The id of a rule that has decided.
    pub rule: Option<String>,
    pub request: Option<String>,
    pub job: Option<String>,
    /// Whether to search all owners' history, which only an auditor or an admin can.
    pub everyone: bool,
    /// The user whose history it is in.
    pub person: Option<String>,
    /// Its id or name.
    pub machine: Option<String>,
}

impl Search {
    /// In lower case.
    pub fn words(&self) -> Result<Vec<String>> {
        let text = self.text.as_deref().unwrap_or_default();
        let words = Vec::from_iter(text.split_whitespace().map(str::to_lowercase));
        if words.len() > MAX_WORDS || text.len() > MAX_TEXT {
            let cause = format!("a search can have {MAX_WORDS} words and {MAX_TEXT} bytes");
            return Err(Failure::new(cause).hint("search for a part of it").code(Code::Invalid));
        }
        Ok(words)
    }
}

/// Reads a moment as a person types it, in the given zone.
pub fn parse_time(text: &str, now: Timestamp, zone: TimeZone) -> Result<Timestamp, String> {
    let (text, now) = (text.trim(), now.to_zoned_datetime(zone.clone()));
    if let Ok(exact) = text.parse() {
        return Ok(exact);
    }
    let lower = text.to_lowercase();
    let moment = if lower == "today" {
        now.start_of_day()
    } else if lower == "yesterday" {
        now.checked_sub(1.day()).and_then(|then| then.start_of_day())
    } else if let Ok(span) = lower.parse::<Span>() {
        now.checked_sub(span.abs())
    } else if let Ok(local) = text.parse::<DateTime>() {
        local.to_zoned_datetime(zone)
    } else if let (Ok(time), true) = (format!("{text:0>5}").parse::<Time>(), text.contains(':')) {
        now.date().to_datetime(time).to_zoned_datetime(zone)
    } else {
        return Err(format!(
            "`{text}` is not a time; write 30m, 2h, 3d, today, yesterday, 14:00, 2026-12-31 or \"2026-12-31 14:00\""
        ));
    };
    moment.map(|moment| moment.timestamp()).map_err(|error| format!("`{text}`: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        let now = "2026-03-10T12:00:00Z".parse().unwrap();
        let read = |text| parse_time(text, now, TimeZone::fixed(jiff::tz::offset(2)));
        for (text, moment) in [
            ("30m", "2026-03-10T11:30:00Z"),
            ("2 Hours ago", "2026-03-10T10:00:00Z"),
            ("3d", "2026-03-07T12:00:00Z"),
            ("1w", "2026-03-03T12:00:00Z"),
            (" Today ", "2026-03-09T22:00:00Z"),
            ("yesterday", "2026-03-08T22:00:00Z"),
            ("9:30", "2026-03-10T07:30:00Z"),
            ("2026-03-01", "2026-02-28T22:00:00Z"),
            ("2026-03-01 14:00", "2026-03-01T12:00:00Z"),
            ("2026-03-01T14:00:00-01:00", "2026-03-01T15:00:00Z"),
        ] {
            assert_eq!(read(text).unwrap().to_string(), moment, "{text}");
        }
        for text in ["", "12", "soon", "2026-13-01"] {
            assert!(read(text).unwrap_err().contains("is not a time"), "{text}");
        }
    }
}
