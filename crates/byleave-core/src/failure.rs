//! An error for a person or a model to read: its cause, and what to do.

use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: String,
    pub hint: Option<String>,
    /// Whether byleave worked, and the answer is no.
    pub refused: bool,
}

impl Failure {
    pub fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), hint: None, refused: false }
    }

    pub fn refusal(cause: impl Display) -> Self {
        Self { refused: true, ..Self::new(cause) }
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

pub trait Doing<T> {
    /// Names what was being done, to complete "cannot …".
    fn doing(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> Doing<T> for Result<T, E> {
    fn doing(self, what: impl Display) -> Result<T> {
        self.map_err(|error| Failure::new(format!("cannot {what}: {error}")))
    }
}
