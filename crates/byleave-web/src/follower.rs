//! Follows the broker's events, which also keeps it running. Each event wakes the calls that wait for it.

use crate::app::Shared;
use crate::config::Audience;
use crate::push::Pusher;
use crate::waiters::Interest;
use byleave_core::event::{Event, Topic};
use byleave_core::{Context, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{Events, Follow, Serve};
use std::sync::Arc;
use std::time::Duration;

const RETRY: Duration = Duration::from_millis(500);

/// Fails if the broker cannot start.
pub(crate) fn start(app: &Shared) -> Result<()> {
    let (first, pusher, app) = (connect(app)?, Pusher::start()?, Arc::clone(app));
    let mut after = first.call(&Events { after: None })?.last;
    let mut client = Ok(first);
    let keep_following = move || loop {
        if let Err(failure) = client.and_then(|client| follow(&app, &client, &mut after, &pusher)) {
            tracing::warn!(cause = failure.cause, "reconnecting to the broker");
        }
        std::thread::sleep(RETRY);
        // They find out for themselves whether the broker or its database is gone.
        app.waiters.wake_all();
        client = connect(&app);
    };
    std::thread::Builder::new().spawn(keep_following).map(drop).doing("start a thread")
}

fn connect(app: &Shared) -> Result<Client> {
    let client = Client::start(&app.config.home)?;
    if matches!(app.config.audience, Audience::Team { .. }) {
        client.call(&Serve {})?;
    }
    Ok(client)
}

fn interest_in(event: &Event) -> Interest {
    if event.topic == Topic::Policy { Interest::Policy } else { Interest::Id(event.id.clone()) }
}

fn follow(app: &Shared, client: &Client, after: &mut u64, pusher: &Pusher) -> Result<()> {
    loop {
        let (batch, users) = client.call(&Follow { after: *after })?;
        if batch.has_gap {
            app.waiters.wake_all();
        }
        let events = batch.events.iter().map(|(_, event)| event);
        let users = users.into_iter().map(Interest::User);
        app.waiters
            .wake(events.clone().map(interest_in).chain(users).chain([Interest::Everything]));
        for event in events {
            pusher.tell_of(app, client, event)?;
        }
        *after = batch.last;
    }
}
