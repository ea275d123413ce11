//! Follows the broker's events, which keeps it running, and tells phones of new requests: a link, and no content.

use crate::app::Shared;
use crate::config::Audience;
use crate::push_target::PushTarget;
use byleave_core::event::{Event, Topic};
use byleave_core::page::Query;
use byleave_core::request::RequestState;
use byleave_core::{Context, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{Events, ListRequests, Push, Serve, Users};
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

/// A request that is raised, or those that wait in a session that is given to a user.
fn to_push(client: &Client, event: &Event) -> Result<Vec<Push>> {
    Ok(match (event.topic, event.state.as_str()) {
        (Topic::Request, state) if state == RequestState::Waiting.name() => {
            vec![Push { request: event.id.clone().into(), only_to: None }]
        }
        (Topic::User, "given") => {
            let query =
                Query { session: Some(event.session.clone()), ..Query::open(MAX_QUEUED as u32) };
            let waiting = client.call(&ListRequests { query })?.into_iter();
            waiting
                .map(|(_, it)| Push { request: it.id, only_to: Some(event.id.clone()) })
                .collect()
        }
        _ => Vec::new(),
    })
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
        let mut raised = Vec::new();
        for (_, event) in &batch.events {
            raised.extend(to_push(client, event)?);
        }
        // An instance with nobody to tell must not take the request from one that has.
        let has_targets = !raised.is_empty()
            && (!app.config.push.is_empty()
                || (is_team && client.call(&Users {})?.0.iter().any(|user| user.push.is_some())));
        if !has_targets {
            *after = batch.last;
            continue;
        }
        for push in raised {
            let Some(own) = client.call(&push)? else {
                continue;
            };
            let own = own
                .iter()
                .filter_map(|target| target.parse().ok())
                .filter(|target| is_team && !app.config.push.contains(target));
            // Those of the whole server were told when the request was raised.
            let everyones = app.config.push.iter().filter(|_| push.only_to.is_none()).cloned();
            for target in own.chain(everyones) {
                if queue
                    .try_send((target, format!("{}#request={}", app.url, push.request)))
                    .is_err()
                {
                    tracing::warn!(
                        "a push was dropped, because {MAX_QUEUED} are waiting to be sent"
                    );
                }
            }
        }
        *after = batch.last;
    }
}
