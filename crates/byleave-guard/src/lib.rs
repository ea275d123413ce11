//! The write guard. A sandbox shows the workspace read-only, and the guard makes each change on its command's behalf:
//! it finds the file that the call means, judges that, has undo keep what would be lost, and acts on the same file.
//!
//! [`Boundary`], `git_layout` and `git_config` decide, and touch no file. A call that the guard does not understand goes
//! on in the sandbox, where it meets the read-only mount.
//!
//! A program can have only one listener for its calls, so the guard also takes its connections and its watches.
#![forbid(unsafe_code)]

mod boundary;
mod git_config;
mod git_layout;
mod question;

#[cfg(target_os = "linux")]
mod linux;

pub use boundary::{AgentBoundary, Permitted};
pub use boundary::{Boundary, Risk};
pub use question::{Answer, Gate, Question};

#[cfg(all(target_os = "linux", feature = "fuzzing"))]
pub use linux::fuzzing;
#[cfg(target_os = "linux")]
pub use linux::{Guard, GuardSettings, MadeDirectories};
