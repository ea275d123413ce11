//! Tells phones of new requests: a link, and no content.

use crate::app::Shared;
use crate::config::Audience;
use crate::push_target::PushTarget;
use byleave_core::event::{Event, Topic};
use byleave_core::page::Query;
use byleave_core::request::RequestState;
use byleave_core::{Context, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{ListRequests, Push};
use governor::{DefaultKeyedRateLimiter, Quota};
use std::num::NonZeroU32;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

/// In a flood, more would tell nobody anything.
const MAX_QUEUED: usize = 1000;
/// For one target, so that one user's flood leaves room for the others' pushes.
const PUSHES_A_MINUTE: NonZeroU32 = NonZeroU32::MIN.saturating_add(119);

pub(crate) struct Pusher {
    queue: SyncSender<(PushTarget, String)>,
    rates: DefaultKeyedRateLimiter<PushTarget>,
}

impl Pusher {
    pub fn start() -> Result<Self> {
        let (queue, queued) = sync_channel::<(PushTarget, String)>(MAX_QUEUED);
        let agent = ureq::Agent::config_builder()
            .timeout_global(Some(Duration::from_secs(10)))
            .max_redirects(0)
            .build()
            .into();
        let send = move || {
            for (target, link) in queued {
                target.send(&agent, &link);
            }
        };
        std::thread::Builder::new().spawn(send).doing("start a thread")?;
        Ok(Self {
            queue,
            rates: DefaultKeyedRateLimiter::keyed(Quota::per_minute(PUSHES_A_MINUTE)),
        })
    }

    /// Pushes a request that is raised, or those that wait in a session that is given to a user.
    pub fn tell_of(&self, app: &Shared, client: &Client, event: &Event) -> Result<()> {
        match (event.topic, event.state.as_str()) {
            (Topic::Request, state) if state == RequestState::Waiting.name() => {
                self.push(app, client, &event.id, None)
            }
            (Topic::User, "given") => {
                let query = Query {
                    session: Some(event.session.clone()),
                    ..Query::open(MAX_QUEUED as u32)
                };
                let mut waiting = client.call(&ListRequests { query })?.into_iter();
                waiting
                    .try_for_each(|(_, it)| self.push(app, client, &it.id, Some(event.id.clone())))
            }
            _ => Ok(()),
        }
    }

    fn push(
        &self,
        app: &Shared,
        client: &Client,
        request: &str,
        only_to: Option<String>,
    ) -> Result<()> {
        let is_team = matches!(app.config.audience, Audience::Team { .. });
        // Those of the whole server were told when the request was raised.
        let everyones = if only_to.is_none() { &app.config.push[..] } else { &[] };
        if everyones.is_empty() && !is_team {
            return Ok(());
        }
        let push =
            Push { request: request.into(), only_to, has_own_targets: !everyones.is_empty() };
        let Some(users) = client.call(&push)? else { return Ok(()) };
        let users = users.iter().filter_map(|target| target.parse().ok());
        let users = users.filter(|target| is_team && !app.config.push.contains(target));
        for target in users.chain(everyones.iter().cloned()) {
            let link = format!("{}#request={request}", app.url);
            if self.rates.check_key(&target).is_err()
                || self.queue.try_send((target, link)).is_err()
            {
                tracing::warn!("a push was dropped, because too many were made in a short time");
            }
        }
        Ok(())
    }
}
