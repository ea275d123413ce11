//! Tells whether this process is in a sandbox.

use rustix::fs::{Mode, OFlags, ResolveFlags};
use std::path::Path;

/// Every sandbox has this file. Copies of it stand in for the files that it hides.
pub const NOTICE_PATH: &str = "/run/byleave/hidden";

/// What that file holds. As a comment it is valid in `.env` files and the like, so their loaders do not fail.
pub const NOTICE: &str = "# byleave hides this secret from the sandbox.\n# A command that names the \
    file asks the user for it.\n";

/// Where a sandboxed git's helpers reach the supervisor.
pub const GIT_SOCKET: &str = "/run/byleave/job/git";

/// Where the processes in an agent's own sandbox reach the launch. A command's sandbox has no such socket.
pub const AGENT_SOCKET: &str = "/run/byleave/agent";

/// Where every sandbox has byleave's program. In an agent's, the program's own path may have the courier.
pub const WHOLE_PROGRAM: &str = "/run/byleave/bin/byleave";

/// It comes first on an agent's `PATH`, and holds links to byleave's own path: one under its own name, and one under
/// that of each program that it stands for.
pub const STAND_INS: &str = "/run/byleave/stand-ins";

/// Set on each mount point that a sandbox makes, so that one left in a lasting `/tmp` is not taken for a real file.
pub const MOUNT_POINT_BIT: u32 = 0o1000;

/// Whether this process runs in a byleave sandbox.
pub fn is_inside() -> bool {
    Path::new(NOTICE_PATH).exists()
}

/// Whether this process runs in an agent's own sandbox.
pub fn is_beside_agent() -> bool {
    Path::new(AGENT_SOCKET).exists()
}

/// Whether a process has this very file at the same path, as it has in no sandbox that hides the file.
pub fn is_seen_by(pid: u32, file: &Path) -> bool {
    let identity = |status: rustix::fs::Stat| (status.st_dev, status.st_ino);
    let theirs = std::fs::File::open(format!("/proc/{pid}/root")).ok().and_then(|root| {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        rustix::fs::openat2(root, file, flags, Mode::empty(), ResolveFlags::IN_ROOT)
            .and_then(rustix::fs::fstat)
            .ok()
    });
    theirs.is_some_and(|theirs| rustix::fs::lstat(file).map(identity) == Ok(identity(theirs)))
}
