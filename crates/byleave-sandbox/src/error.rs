//! Why a sandbox or a program could not be set up.

use serde::{Deserialize, Serialize};
use std::fmt::Display;

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// The system withholds user namespaces, or the rights that come with them.
    #[error("cannot build the sandbox: this system does not let byleave use user namespaces ({0})")]
    Namespaces(String),
    #[error("{0}")]
    Setup(String),
}

pub(crate) trait Step<T> {
    /// Names what was being done.
    fn step(self, doing: impl Display) -> Result<T, Error>;
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, doing: impl Display) -> Result<T, Error> {
        self.map_err(|error| Error::Setup(format!("cannot {doing}: {error}")))
    }
}
