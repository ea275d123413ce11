//! The broker's log.

use std::io::Write;

/// Unlike `eprintln!`, this does not panic when the disk is full.
pub(crate) fn report(text: impl std::fmt::Display) {
    let line = format!("{} {text}\n", byleave_core::Timestamp::now());
    let _ = std::io::stderr().write_all(line.as_bytes());
}
