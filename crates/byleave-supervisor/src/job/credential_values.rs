//! The real values of a job's credentials. Each is looked up when it is first sent, and forgotten with the job.

use crate::lock;
use byleave_core::credential::Credential;
use byleave_core::{Failure, Result};
use byleave_host::caller;
use byleave_host::programs::{HostPrograms, run};
use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// A token from a command may run out while a service is still using it.
const KEPT: Duration = Duration::from_secs(5 * 60);

pub struct CredentialValues {
    programs: HostPrograms,
    known: Mutex<HashMap<String, (String, Instant)>>,
}

impl CredentialValues {
    pub fn new(programs: HostPrograms) -> Self {
        Self { programs, known: Mutex::default() }
    }

    pub fn of(&self, credential: &Credential) -> Result<String> {
        let mut known = lock(&self.known);
        if let Some((value, _)) =
            known.get(&credential.env).filter(|(_, found)| found.elapsed() < KEPT)
        {
            return Ok(value.clone());
        }
        let value = self.look_up(credential)?.trim().to_owned();
        if value.is_empty() {
            let source = if credential.command.is_empty() {
                "the variable is not set outside the sandbox"
            } else {
                "its command has printed nothing"
            };
            return Err(Failure::new(format!("The credential has no value: {source}")));
        }
        known.insert(credential.env.clone(), (value.clone(), Instant::now()));
        Ok(value)
    }

    fn look_up(&self, credential: &Credential) -> Result<String> {
        let Some((program, arguments)) = credential.command.split_first() else {
            return Ok(caller::text_variable(&credential.env).unwrap_or_default());
        };
        self.programs.check(&credential.command.join(" "))?;
        let output = run(self.programs.command(program).args(arguments), b"")?;
        if !output.status.success() {
            // What it has printed may hold the value.
            return Err(Failure::new(format!(
                "The credential's command `{program}` failed outside the sandbox ({})",
                output.status
            ))
            .hint("the user can run it to see why; they may have to log in again"));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
