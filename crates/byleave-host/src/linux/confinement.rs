//! Tells whether this process is in a sandbox.

use std::path::Path;

/// Every sandbox has this file, which also stands in for the files that it hides.
pub const NOTICE_PATH: &str = "/run/byleave/hidden";

/// Whether this process runs in a byleave sandbox.
pub fn is_inside() -> bool {
    Path::new(NOTICE_PATH).exists()
}
