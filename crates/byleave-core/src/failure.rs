//! An error for a person or a model to read: its cause, and what to do.

use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

/// byleave's own exit statuses.
pub const FAILED: u8 = 125;
pub const REFUSED: u8 = 126;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

crate::named_enum! {
    /// The kind of a failure, for programs. These names are part of the HTTP API.
    #[derive(Default)]
    Code {
        #[default]
        Failed = "failed",
        Refused = "refused",
        Invalid = "invalid",
        Unauthorized = "unauthorized",
        Forbidden = "forbidden",
        NotFound = "not_found",
        WrongSeal = "wrong_seal",
        /// The cause is a warning, which the answer has to accept.
        WideScope = "wide_scope",
        Settled = "settled",
        KeyConflict = "idempotency_conflict",
        CapabilityUnavailable = "process_capability_unavailable",
        TooLarge = "too_large",
        TooMany = "too_many",
        /// The database or the broker cannot be used just now.
        Unavailable = "unavailable",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    #[serde(default)]
    pub code: Code,
    pub cause: String,
    pub hint: Option<String>,
    /// Whether byleave worked, and the answer is no.
    pub refused: bool,
}

impl Failure {
    /// byleave's own exit status when it ends with this.
    pub fn exit_status(&self) -> u8 {
        if self.refused { REFUSED } else { FAILED }
    }

    pub fn new(cause: impl Display) -> Self {
        Self { code: Code::Failed, cause: cause.to_string(), hint: None, refused: false }
    }

    pub fn refusal(cause: impl Display) -> Self {
        Self { code: Code::Refused, refused: true, ..Self::new(cause) }
    }

    #[must_use]
    pub fn code(self, code: Code) -> Self {
        Self { code, ..self }
    }

    /// `lister` is the command that lists such things.
    pub fn not_found(what: &str, id: &str, lister: &str) -> Self {
        Self::new(format!("there is no {what} {id}"))
            .hint(format!("`byleave {lister}` lists them"))
            .code(Code::NotFound)
    }

    /// The code is in the text too, since a script sees only that.
    pub fn unenforceable(why: impl Display) -> Self {
        let code = Code::CapabilityUnavailable;
        Self::refusal(format!("{code}: {why}")).code(code)
    }

    #[must_use]
    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

impl std::error::Error for Failure {}

pub trait Context<T> {
    /// Names what was being done, to complete "cannot …".
    fn doing(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn doing(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Failure::new(format!("cannot {what}: {error}")))
    }
}
