//! Builds the call that submits code.

use crate::call::{Asking, Opened, Queue};
use byleave_assess::id::random_id;
use byleave_core::code::{DEFAULT_WAIT_SECONDS, Submission};
use byleave_core::text::digest;
use byleave_core::{Doing, Result};

impl Queue {
    /// `may_reach_inward` says whether an address on the workers' own network can be approved.
    pub fn new(
        submission: &Submission,
        Opened { session, settings, .. }: &Opened,
        key: Option<String>,
        wait: Option<u32>,
        may_reach_inward: bool,
    ) -> Result<Self> {
        let job = random_id(10)?;
        Ok(Self {
            action: byleave_assess::code::action(
                &job,
                submission,
                session,
                settings,
                may_reach_inward,
            )?,
            asking: Asking {
                session: session.id.clone(),
                turn: job.clone(),
                call: job,

                wait: wait.or(Some(DEFAULT_WAIT_SECONDS)),
                ..Asking::default()
            },
            key,
            digest: digest(
                serde_json::to_vec(&(&session.id, submission)).doing("encode the code")?,
            ),
        })
    }
}
