//! Keeps one kind of call to the server going.

use crate::log::report;
use crate::state::Broker;
use crate::state::uplink::Contact;
use byleave_core::machine::Membership;
use byleave_core::{Code, Failure, Result, Timestamp};
use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A server that is restored from a backup may come to know the machine again.
const PAUSE_WHEN_REVOKED: Duration = Duration::from_secs(60);

/// Repeats a round for as long as this joining lasts. `problem` is where its failure is kept for `status`.
pub(super) fn forever(
    broker: &Broker,
    membership: &Membership,
    problem: fn(&mut Contact) -> &mut Option<Failure>,
    mut round: impl FnMut() -> Result<()>,
) {
    let (mut pause, mut last_failure) = (FIRST_PAUSE, None);
    while broker.uplink.is_current(membership) {
        let failure = round().err();
        broker.uplink.update(membership, |contact| {
            problem(contact).clone_from(&failure);
            if failure.is_none() {
                contact.last_at = Some(Timestamp::now());
            }
        });
        match &failure {
            None => pause = FIRST_PAUSE,
            Some(new) => {
                if last_failure.as_ref() != Some(new) {
                    report(&new.cause);
                }
                let least = if new.code == Code::Unauthorized { PAUSE_WHEN_REVOKED } else { pause };
                // After an outage, the machines must not all come back in the same instant.
                std::thread::sleep(least.mul_f32(0.5 + fastrand::f32() / 2.0));
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        }
        last_failure = failure;
    }
}
