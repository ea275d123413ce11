//! Builds the call that submits code.

use crate::call::{CallContext, Queue};
use byleave_core::action::Action;
use byleave_core::code::{DEFAULT_WAIT_SECONDS, Submission};
use byleave_core::session::Session;
use byleave_core::text::digest;
use byleave_core::{Context, Result};
use byleave_host::id::random_id;

impl Queue {
    /// `assess` gets the job's id.
    pub fn new(
        submission: &Submission,
        session: &Session,
        key: Option<String>,
        wait: Option<u32>,
        assess: impl FnOnce(&str) -> Result<Action>,
    ) -> Result<Self> {
        let job = random_id(10)?;
        Ok(Self {
            action: assess(&job)?,
            asking: CallContext {
                session: session.id.clone(),
                turn: job.clone().into(),
                call: job.into(),
                wait: wait.or(Some(DEFAULT_WAIT_SECONDS)),
                ..CallContext::default()
            },
            key,
            digest: digest(
                serde_json::to_vec(&(&session.id, submission)).doing("encode the code")?,
            ),
        })
    }
}
