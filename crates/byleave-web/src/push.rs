//! Follows the broker's events, which keeps it running, and tells phones of new requests: a link, and no content.

use crate::server::{Audience, Shared};
use byleave_core::event::Topic;
use byleave_core::request::RequestState;
use byleave_core::{Context, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{Events, Push, Serve, Users};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;
use url::Url;

const TEXT: &str = "A request is waiting";
/// In a flood, more would tell nobody anything.
const MAX_QUEUED: usize = 100;

#[derive(Clone, PartialEq, Eq)]
pub enum Target {
    Ntfy(Url),
    Webhook(Url),
}

impl std::str::FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, url): (fn(Url) -> Self, _) =
            text.strip_prefix("ntfy:").map_or((Self::Webhook, text), |url| (Self::Ntfy, url));
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(kind)
            .ok_or("a push goes to a webhook's https:// URL, or to ntfy:https://SERVER/TOPIC")
    }
}

impl Target {
    fn send(&self, agent: &ureq::Agent, link: &str) {
        let (Self::Ntfy(url) | Self::Webhook(url)) = self;
        let (post, text) = (agent.post(url.as_str()), format!("{TEXT}: {link}"));
        let sent = match self {
            Self::Ntfy(_) => post.header("Title", "byleave").header("Click", link).send(text),
            Self::Webhook(_) => post.send_json(serde_json::json!({ "text": text, "url": link })),
        };
        if let Err(error) = sent {
            // The rest of the URL is its secret.
            tracing::warn!(
                host = url.host_str(),
                cause = error.to_string().replace(url.path(), "/…"),
                "a push failed"
            );
        }
    }
}

/// Fails if the broker cannot start.
pub(crate) fn start(app: &Shared) -> Result<()> {
    let (mut client, app) = (connect(app), Arc::clone(app));
    let mut after =
        client.as_ref().map_err(Clone::clone)?.call(&Events { after: None, seconds: 0 })?.last;
    let (queue, queued) = sync_channel::<(Target, String)>(MAX_QUEUED);
    let agent = ureq::Agent::config_builder()
        .timeout_global(Some(Duration::from_secs(10)))
        .max_redirects(0)
        .build()
        .into();
    let send = move || queued.iter().for_each(|(target, link)| target.send(&agent, &link));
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
    queue: &SyncSender<(Target, String)>,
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
        for (_, event) in raised.filter(|_| has_targets) {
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
