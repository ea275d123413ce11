//! The history's entries, as they are stored.

use super::{Order, Paging, listed};
use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::extract::Query;
use axum::response::Response;
use byleave_core::action::Confinement;
use byleave_core::{Timestamp, history, redact};
use byleave_protocol::call;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(list_history))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Entry {
    #[schema(value_type = String, format = DateTime)]
    at: Timestamp,
    /// decision, answer, claim, exit, mode, rule, undo, user or turn.
    event: String,
    session: Option<String>,
    agent: Option<String>,
    workspace: Option<String>,
    /// sandbox, host, or null where nothing is executed.
    #[schema(value_type = Option<String>)]
    confinement: Option<Confinement>,
    outcome: String,
    /// The deciding rule, mode or person.
    by: String,
    /// With what looks like a secret value redacted.
    summary: String,
    request: Option<String>,
    job: Option<String>,
}

impl From<history::Entry> for Entry {
    fn from(entry: history::Entry) -> Self {
        Self {
            at: entry.at,
            event: entry.event.to_string(),
            session: entry.session.map(Into::into),
            agent: entry.agent,
            workspace: entry.workspace.map(|workspace| workspace.to_string()),
            confinement: entry.confinement,
            outcome: entry.outcome,
            by: entry.by,
            summary: redact::text(&entry.summary),
            request: entry.request.map(Into::into),
            job: entry.job.map(Into::into),
        }
    }
}

/// Each decision, answer, claim and exit by itself, the newest first. `/activity` joins them, and can be searched.
#[utoipa::path(get, path = "/history", params(Paging), responses((status = OK, body = [Entry]), Problem))]
async fn list_history(mut link: Link, Query(paging): Query<Paging>) -> Reply<Response> {
    let query = paging.query(Order::NewestFirst)?;
    Ok(listed::<_, Entry>(&query, link.call(call::ListHistory { query: query.clone() }).await?))
}
