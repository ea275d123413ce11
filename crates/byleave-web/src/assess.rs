//! What the server has to be told about actions. The program supplies it, so that this crate parses no shell.

use byleave_core::Result;
use byleave_core::action::Action;
use byleave_core::code::Submission;
use byleave_protocol::call::Opened;
use std::path::Path;

/// A tool call on another machine, as its application describes it.
pub struct Description {
    pub tool: String,
    /// The tool's input, as JSON.
    pub input: String,
    pub intent: Option<String>,
    pub command: Option<String>,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
    pub connects: Vec<String>,
    pub diff: Option<String>,
}

pub trait Assess: Send + Sync {
    /// The action for a tool call that the application carries out itself.
    fn described_call(&self, description: Description, opened: &Opened) -> Result<Action>;

    /// The action for code that is to run here as this job.
    fn submitted_code(&self, job: &str, submission: &Submission, opened: &Opened)
    -> Result<Action>;

    /// Whether every sandbox can read this resolved path.
    fn is_readable_by_every_job(&self, path: &Path) -> bool;
}
