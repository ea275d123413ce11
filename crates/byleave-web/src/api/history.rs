//! The history's entries, as they are stored.

use super::machines::Origin;
use super::{Order, Paging, listed, to_fetch};
use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::extract::Query;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use byleave_core::action::Confinement;
use byleave_core::effect::Effect;
use byleave_core::text::escape_json;
use byleave_core::{Context, Timestamp, history, redact};
use byleave_protocol::call;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(list_history)).routes(routes!(export_history))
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
    project: Option<String>,
    /// That of its request.
    seal: Option<String>,
    /// The joined machine that has sent it.
    machine: Option<Origin>,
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
            project: entry.project.map(|project| project.to_string()),
            seal: entry.seal,
            machine: entry.machine.map(Into::into),
        }
    }
}

/// Each decision, answer, claim and exit by itself, the newest first. `/activity` joins them, and can be searched.
#[utoipa::path(get, path = "/history", params(Paging), responses((status = OK, body = [Entry]), Problem))]
async fn list_history(link: Link, Query(paging): Query<Paging>) -> Reply<Response> {
    let query = paging.query(Order::NewestFirst)?;
    Ok(listed::<_, Entry>(&query, link.call(call::ListHistory { query: query.clone() }).await?))
}

/// One line of an export.
#[derive(Serialize, ToSchema)]
struct Exported {
    /// Pass the last one as `after`, and the export goes on with nothing left out or doubled.
    cursor: u64,
    /// The user whose history it is in.
    person: String,
    #[serde(flatten)]
    entry: Entry,
    /// Of a decision. Each has a `kind`.
    #[schema(value_type = Vec<Object>)]
    effects: Vec<Effect>,
    /// What the model was told with a refusal.
    message: Option<String>,
    /// Its place in the server's history. These are null for an entry that is older than chains are.
    chain: Option<String>,
    position: Option<u64>,
    link: Option<String>,
}

impl From<history::ExportedEntry> for Exported {
    fn from(
        history::ExportedEntry { cursor, owner, place, mut entry }: history::ExportedEntry,
    ) -> Self {
        redact::entry(&mut entry);
        let (chain, head) = place.unzip();
        let (position, link) = head.map(|head| (head.position, head.link)).unzip();
        let effects = entry.basis.take().map(|basis| basis.effects).unwrap_or_default();
        let message = entry.message.take();
        Self { cursor, person: owner, entry: entry.into(), effects, message, chain, position, link }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Exporting {
    /// The `cursor` of the last line that was seen.
    after: Option<u64>,
    /// 1 to 1,000. By default 100.
    limit: Option<u32>,
}

/// Everyone's entries as JSON lines, in the order in which the server came to have them. It takes an auditor or an
/// admin. An empty body means that there is no more for now.
#[utoipa::path(
    get, path = "/history/export", params(Exporting),
    responses((status = OK, body = Exported, content_type = "application/x-ndjson"), Problem)
)]
async fn export_history(link: Link, Query(wanted): Query<Exporting>) -> Reply<Response> {
    let export =
        call::Export { after: wanted.after.unwrap_or(0), limit: to_fetch(wanted.limit)? - 1 };
    let mut lines = String::new();
    for entry in link.call(export).await? {
        lines +=
            &escape_json(&serde_json::to_string(&Exported::from(entry)).doing("write a line")?);
        lines.push('\n');
    }
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], lines).into_response())
}
