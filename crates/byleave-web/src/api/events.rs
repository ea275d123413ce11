//! The stream of events.

use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use crate::waiters::Interest;
use axum::extract::Query;
use axum::http::HeaderMap;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use byleave_core::Code;
use byleave_core::event::Topic;
use byleave_core::request::ClaimState;
use byleave_protocol::call::{self, EventBatch};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

/// Proxies drop a silent stream, and the token is checked again this often.
const QUIET_SECONDS: u32 = 15;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(follow_events))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Resuming {
    /// The id of the last event that was seen. `Last-Event-ID` outranks it.
    after: Option<u64>,
}

fn sent(batch: &EventBatch) -> Vec<Event> {
    let changes = batch.events.iter().map(|(number, event)| {
        let data =
            serde_json::json!({ "id": event.id, "session": event.session, "state": event.state });
        // A program may take each `request` event for a change of the request's own state.
        let is_claim = event.topic == Topic::Request && event.state.parse::<ClaimState>().is_ok();
        let name = if is_claim { "claim" } else { event.topic.name() };
        Event::default().id(number.to_string()).event(name).data(data.to_string())
    });
    let reset = batch
        .has_gap
        .then(|| Event::default().id(batch.last.to_string()).event("reset").data("{}"));
    changes
        .chain(reset)
        .chain(batch.events.is_empty().then(|| Event::default().comment("")))
        .collect()
}

/// Server-sent events, each with `id`, `session` and `state`.
///
/// Their names are `request`, `claim` (with the request's id), `session`, `job`, `output`, `rule` and `user` (the
/// user's role, devices or given sessions). `reset` comes first on a new stream, and whenever the events to resume
/// from are no longer kept: read the lists again then. Any instance resumes any other's stream.
#[utoipa::path(
    get, path = "/events", params(Resuming),
    responses((status = OK, body = String, content_type = "text/event-stream"), Problem)
)]
async fn follow_events(
    link: Link,
    headers: HeaderMap,
    Query(resuming): Query<Resuming>,
) -> Reply<Response> {
    let last =
        headers.get("last-event-id").map(|id| id.to_str().ok().and_then(|id| id.parse().ok()));
    let last = last
        .map(|id| {
            id.ok_or_else(|| Problem::new(Code::Invalid, "`Last-Event-ID` is an event's number"))
        })
        .transpose()?;
    let first = link.call(call::Events { after: last.or(resuming.after) }).await?;
    let rest = stream::unfold((link, first.last), |(link, after)| async move {
        let own = if link.is_personal() {
            Interest::Everything
        } else {
            Interest::User(link.user.name.clone())
        };
        let has_news = |batch: &EventBatch| batch.has_gap || !batch.events.is_empty();
        let events = call::Events { after: Some(after) };
        let batch = link.call_until(own, QUIET_SECONDS, events, has_news).await.ok()?;
        let last = batch.last;
        Some((batch, (link, last)))
    });
    let events = stream::iter([first])
        .chain(rest)
        .flat_map(|batch| stream::iter(sent(&batch)))
        .map(Ok::<_, std::convert::Infallible>);
    Ok(([("x-accel-buffering", "no")], Sse::new(events)).into_response())
}
