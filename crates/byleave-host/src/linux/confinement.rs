//! Tells whether this process is in a sandbox.

use std::path::Path;

/// Every sandbox has this file. Copies of it stand in for the files that it hides.
pub const NOTICE_PATH: &str = "/run/byleave/hidden";

/// What that file holds. As a comment it is valid in `.env` files and the like, so their loaders do not fail.
pub const NOTICE: &str = "# byleave hides this secret from the sandbox.\n# A command that names the \
    file asks the user for it.\n";

/// Where a sandboxed git's helpers reach the supervisor.
pub const GIT_SOCKET: &str = "/run/byleave/job/git";

/// Set on each mount point that a sandbox makes, so that one left in a lasting `/tmp` is not taken for a real file.
pub const MOUNT_POINT_BIT: u32 = 0o1000;

/// Whether this process runs in a byleave sandbox.
pub fn is_inside() -> bool {
    Path::new(NOTICE_PATH).exists()
}
