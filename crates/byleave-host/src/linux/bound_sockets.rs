//! The Unix sockets that programs on the host have bound.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// The last parts of their paths. The rest says little, since a program can bind a relative path.
pub fn file_names() -> HashSet<OsString> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let mut names = HashSet::new();
    for line in table.split(|byte| *byte == b'\n') {
        // A relative path follows a space, and can have spaces in it too.
        let mut rest = line.rsplit(|byte| *byte == b'/').next().unwrap_or(line);
        names.insert(OsStr::from_bytes(rest).to_owned());
        while let Some(space) = rest.iter().position(|byte| *byte == b' ') {
            rest = &rest[space + 1..];
            names.insert(OsStr::from_bytes(rest).to_owned());
        }
    }
    names
}
