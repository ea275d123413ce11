//! Follows the broker's events, which keeps it running, and tells phones of new requests: a link, and no content.

use crate::app::Shared;
use crate::config::Audience;
use crate::push_target::PushTarget;
use byleave_core::event::Topic;
use byleave_core::request::RequestState;
use byleave_core::{Context, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{Events, Push, Serve, Users};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

/// In a flood, more would tell nobody anything.
const MAX_QUEUED: usize = 100;

/// Fails if the broker cannot start.
pub(crate) fn start(app: &Shared) -> Result<()> {
    let (mut client, app) = (connect(app), Arc::clone(app));
    let mut after =
        client.as_ref().map_err(Clone::clone)?.call(&Events { after: None, seconds: 0 })?.last;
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
    let follow = move || loop {
        if let Err(failure) = client.and_then(|client| follow(&app, &client, &mut after, &queue)) {
            tracing::warn!(cause = failure.cause, "reconnecting to the broker");
        }
        std::thread::sleep(Duration::from_millis(500));
        client = connect(&app);
    };
    std::thread::Builder::new()
        .spawn(send)
        .and_then(|_| std::thread::Builder::new().spawn(follow))
        .map(drop)
        .doing("start a thread")
}

fn connect(app: &Shared) -> Result<Client> {
    let client = Client::start(&app.config.home)?;
    if matches!(app.config.audience, Audience::Team { .. }) {
        client.call(&Serve {})?;
    }
    Ok(client)
}

fn follow(
    app: &Shared,
    client: &Client,
    after: &mut u64,
    queue: &SyncSender<(PushTarget, String)>,
) -> Result<()> {
    let is_team = matches!(app.config.audience, Audience::Team { .. });
    loop {
        let batch = client.call(&Events { after: Some(*after), seconds: 100 })?;
        let mut raised = batch
            .events
            .iter()
            .filter(|(_, event)| {
                event.topic == Topic::Request && event.state == RequestState::Waiting.name()
            })
            .peekable();
        // An instance with nobody to tell must not take the request from one that has.
        let has_targets = raised.peek().is_some()
            && (!app.config.push.is_empty()
                || (is_team && client.call(&Users {})?.0.iter().any(|user| user.push.is_some())));
        if !has_targets {
            *after = batch.last;
            continue;
        }
        for (_, event) in raised {
            let Some(own) = client.call(&Push { request: event.id.clone().into() })? else {
                continue;
            };
            let own = own
                .iter()
                .filter_map(|target| target.parse().ok())
                .filter(|target| is_team && !app.config.push.contains(target));
            for target in own.chain(app.config.push.iter().cloned()) {
                if queue.try_send((target, format!("{}#request={}", app.url, event.id))).is_err() {
                    tracing::warn!(
                        "a push was dropped, because {MAX_QUEUED} are waiting to be sent"
                    );
                }
            }
        }
        *after = batch.last;
    }
}
