//! `/api/v1`. What is here is promised to every later release, so each reply is a type of this module's own.

mod actions;
mod activity;
mod changes;
mod devices;
mod events;
mod history;
mod jobs;
mod machines;
mod policy;
mod ports;
mod requests;
mod rules;
mod sessions;
mod sign_ins;

use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use byleave_core::Code;
use byleave_core::page::{Page, Query};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{IntoParams, OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

/// Room for 1 MiB of source in which each byte is escaped.
const MAX_BODY: usize = 8 << 20;
const MAX_PAGE: u32 = 1000;
const MAX_WAIT_SECONDS: u32 = 60;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "byleave",
        description = "Approvals and sandboxed jobs. A list that has more has a `Link` header with \
            `rel=\"next\"`."
    ),
    servers((url = "/api/v1")),
    security(("token" = []))
)]
struct Document;

pub(crate) fn router() -> Router<Shared> {
    let (router, mut document) = OpenApiRouter::with_openapi(Document::openapi())
        .routes(routes!(me))
        .merge(sessions::routes())
        .merge(actions::routes())
        .merge(requests::routes())
        .merge(jobs::routes())
        .merge(ports::routes())
        .merge(rules::routes())
        .merge(history::routes())
        .merge(activity::routes())
        .merge(changes::routes())
        .merge(devices::routes())
        .merge(sign_ins::routes())
        .merge(machines::routes())
        .merge(policy::routes())
        .merge(events::routes())
        .split_for_parts();
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let document = std::sync::Arc::new(document);
    let describe = move || async move { Json(&*document).into_response() };
    Router::new().nest("/api/v1", router.route("/openapi.json", axum::routing::get(describe)))
}

/// JSON, whatever its content type says. Only a bearer token authorises, so a form on another site gains nothing by
/// that.
pub(crate) struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Shared> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &Shared) -> Reply<Self> {
        Self::read(request, MAX_BODY).await
    }
}

impl<T: DeserializeOwned> Body<T> {
    async fn read(request: Request, most: usize) -> Reply<Self> {
        let read = axum::body::to_bytes(request.into_body(), most);
        let bytes = tokio::time::timeout(Duration::from_secs(60), read)
            .await
            .map_err(|_| Problem::new(Code::Invalid, "the body did not arrive within a minute"))?
            .map_err(|_| {
                Problem::new(Code::TooLarge, format!("this body can have {} KiB", most >> 10))
            })?;
        serde_json::from_slice(&bytes)
            .map(Self)
            .map_err(|error| Problem::new(Code::Invalid, format!("cannot read the body: {error}")))
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// Only this session's.
    session: Option<String>,
    /// Only what is open (waiting, queued, running, not ended), or only what is not.
    open: Option<bool>,
    /// From the last page's `Link` header.
    after: Option<u64>,
    /// 1 to 1,000. By default 100.
    limit: Option<u32>,
}

#[derive(PartialEq, Eq)]
enum Order {
    OldestFirst,
    NewestFirst,
}

impl Paging {
    fn query(&self, order: Order) -> Reply<Query> {
        Ok(Query {
            session: self.session.clone(),
            open: self.open,
            oldest_first: order == Order::OldestFirst,
            after: self.after,
            limit: to_fetch(self.limit)?,
        })
    }
}

/// One more than the limit, which shows whether there is another page.
fn to_fetch(limit: Option<u32>) -> Reply<u32> {
    match limit.unwrap_or(100) {
        limit @ 1..=MAX_PAGE => Ok(limit + 1),
        _ => Err(Problem::new(Code::Invalid, format!("`limit` is 1 to {MAX_PAGE}"))),
    }
}

fn listed<T, Shown: From<T> + Serialize>(query: &Query, page: Page<T>) -> Response {
    let mut kept = url::form_urlencoded::Serializer::new(String::new());
    kept.extend_pairs(query.session.iter().map(|session| ("session", session)));
    kept.extend_pairs(query.open.map(|open| ("open", open.to_string())));
    paged::<T, Shown>(&kept.finish(), query.limit, page)
}

/// `kept` is the query that the next page has too. `fetched` is one more than a page has.
fn paged<T, Shown: From<T> + Serialize>(kept: &str, fetched: u32, mut page: Page<T>) -> Response {
    let limit = fetched as usize - 1;
    let next = (page.len() > limit).then(|| {
        let mut next = url::form_urlencoded::Serializer::new(String::new());
        let pairs = url::form_urlencoded::parse(kept.as_bytes());
        next.extend_pairs(pairs.filter(|(name, _)| name != "limit" && name != "after"));
        next.extend_pairs([("limit", limit.to_string()), ("after", page[limit - 1].0.to_string())]);
        HeaderValue::try_from(format!("<?{}>; rel=\"next\"", next.finish()))
    });
    page.truncate(limit);
    let mut response =
        Json(page.into_iter().map(|(_, item)| Shown::from(item)).collect::<Vec<_>>())
            .into_response();
    response.headers_mut().extend(next.and_then(Result::ok).map(|next| (header::LINK, next)));
    response
}

fn seconds(wait: Option<u32>) -> u32 {
    wait.unwrap_or(0).min(MAX_WAIT_SECONDS)
}

#[derive(Serialize, ToSchema)]
struct Me {
    name: String,
    /// agent, approver, admin or auditor.
    role: String,
    /// Those for which this user can answer as a second person.
    groups: Vec<String>,
    /// Whether this is `byleave web`, on which a job's ports can be opened.
    can_open_ports: bool,
    /// Whether this is `byleave web`, on which a session's changes can be read and undone.
    can_undo: bool,
    /// Whether this is `byleave serve`, which machines can join.
    is_team: bool,
    /// What the history calls this person.
    person: String,
}

/// Whose token this is.
#[utoipa::path(get, path = "/me", responses((status = OK, body = Me), Problem))]
async fn me(link: Link) -> Json<Me> {
    let is_personal = link.is_personal();
    let person = byleave_host::home::login_name().filter(|_| is_personal);
    Json(Me {
        person: person.unwrap_or_else(|| link.user.name.clone()),
        name: link.user.name,
        role: link.user.role.to_string(),
        groups: link.user.groups,
        can_open_ports: is_personal,
        can_undo: is_personal,
        is_team: !is_personal,
    })
}
