//! Code that is submitted to run later, once approved.

use serde::{Deserialize, Serialize};

pub const MAX_SOURCE: usize = 1 << 20;
pub const MAX_HOSTS: usize = 100;
pub const MAX_OUTPUT_MIB: u64 = 16;
pub const DEFAULT_WAIT_SECONDS: u32 = 3600;

crate::named_enum! {
    Language { Python = "python", Shell = "shell" }
}

crate::named_enum! {
    /// What the code may do in the workspace.
    #[derive(Default)]
    Access { #[default] None = "none", Read = "read", Write = "write" }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities {
    pub workspace: Access,
    /// Each is `name` for port 443, or `name:port`.
    pub hosts: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Submission {
    pub language: Language,
    pub source: String,
    pub intent: Option<String>,
    pub capabilities: Capabilities,
}

impl Language {
    /// The first of these that exists runs the code. No `PATH` has a say in it.
    pub fn interpreters(self) -> [&'static str; 2] {
        match self {
            Self::Python => ["/usr/bin/python3", "/usr/local/bin/python3"],
            Self::Shell => ["/bin/bash", "/usr/bin/bash"],
        }
    }
}
