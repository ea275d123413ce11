//! Ask, wait and claim, for an application that runs its own tools.

use super::{Body, seconds};
use crate::app::Shared;
use crate::assess::Description;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use crate::waiters::Interest;
use axum::Json;
use axum::extract::{Path, Query};
use byleave_core::request::{Request, RequestState};
use byleave_core::{Code, Context};
use byleave_host::id::random_id;
use byleave_protocol::call::{self, CallContext};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::sync::Arc;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

const MAX_NAME: usize = 256;
const MAX_PATH: usize = 4096;
const MAX_NAMED: usize = 1000;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(ask))
        .routes(routes!(wait_for_outcome))
        .routes(routes!(claim))
}

/// One tool call. If it names no command, file or host, it counts as an outside tool.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Action {
    tool: String,
    /// The tool's complete input. It is sealed as it is written, and the claim returns it.
    #[schema(value_type = Option<Value>)]
    input: Option<Box<RawValue>>,
    /// The agent's own words about why.
    intent: Option<String>,
    /// A shell line that the tool runs. byleave does not confine it, so it counts as a host command.
    command: Option<String>,
    /// A relative path is in the workspace, and an absolute one is outside. None can hold `..`.
    #[serde(default)]
    reads: Vec<String>,
    #[serde(default)]
    writes: Vec<String>,
    /// Each is `host` for port 443, or `host:port`.
    #[serde(default)]
    connects: Vec<String>,
    /// A unified diff, for the approver to read.
    diff: Option<String>,
    /// By default each action is a turn of its own.
    turn: Option<String>,
    /// The application's id for the call. Asking again with it replaces the earlier request or grant.
    call: Option<String>,
    /// The deadline for an answer, in seconds. By default 600.
    wait: Option<u32>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Status {
    Allowed,
    Waiting,
    Refused,
}

#[derive(Serialize, ToSchema)]
struct Outcome {
    status: Status,
    /// The request's id, if there is one.
    request: Option<String>,
    /// If it is allowed. Nothing may run before this is claimed.
    ticket: Option<String>,
    /// If it is refused: what to tell the model.
    reason: Option<String>,
    /// Whether the turn is to stop.
    stop: bool,
}

impl Outcome {
    fn of(request: Request, ticket: Option<String>) -> Self {
        let (status, reason) = match request.state {
            RequestState::Waiting => (Status::Waiting, None),
            RequestState::Allowed => (Status::Allowed, None),
            _ => (Status::Refused, Some(request.refusal())),
        };
        Self { status, ticket, reason, stop: request.stop, request: Some(request.id.into()) }
    }
}

impl Action {
    fn is_within_limits(&self) -> bool {
        let named = || self.reads.iter().chain(&self.writes).chain(&self.connects);
        [&self.tool]
            .into_iter()
            .chain(&self.turn)
            .chain(&self.call)
            .all(|name| (1..=MAX_NAME).contains(&name.len()))
            && named().count() <= MAX_NAMED
            && named().all(|name| (1..MAX_PATH).contains(&name.len()))
    }

    fn into_description(self) -> Description {
        Description {
            tool: self.tool,
            input: self.input.map_or("{}".into(), |input| input.get().to_owned()),
            intent: self.intent,
            command: self.command,
            reads: self.reads,
            writes: self.writes,
            connects: self.connects,
            diff: self.diff,
        }
    }
}

/// Puts an action through the gate.
#[utoipa::path(
    post, path = "/sessions/{id}/actions", request_body = Action,
    responses((status = OK, body = Outcome), Problem)
)]
async fn ask(
    link: Link,
    Path(id): Path<String>,
    Body(action): Body<Action>,
) -> Reply<Json<Outcome>> {
    let opened = link.call(call::ShowSession { session: id.clone().into() }).await?;
    if !action.is_within_limits() {
        let limits = format!(
            "a tool, a turn and a call have 1 to {MAX_NAME} bytes, and an action names up to \
             {MAX_NAMED} paths and hosts of under {MAX_PATH} bytes"
        );
        return Err(Problem::new(Code::Invalid, limits));
    }
    let call = action.call.clone().map_or_else(|| random_id(16), Ok)?;
    let turn = action.turn.clone().unwrap_or_else(|| call.clone());
    let asking = CallContext {
        session: id.into(),
        turn: turn.into(),
        call: call.into(),
        wait: action.wait,
        ..CallContext::default()
    };
    let app = Arc::clone(&link.app);
    let assess = move || app.config.assess.described_call(action.into_description(), &opened);
    let action = tokio::task::spawn_blocking(assess).await.doing("read the action")??;
    let unasked =
        |status, ticket, reason, stop| Outcome { status, request: None, ticket, reason, stop };
    Ok(Json(match link.call(call::AskRemote { asking, action }).await? {
        call::Outcome::Granted { ticket } => {
            unasked(Status::Allowed, Some(ticket.into()), None, false)
        }
        call::Outcome::Waiting(request) => Outcome::of(*request, None),
        call::Outcome::Refused(refusal) => {
            unasked(Status::Refused, None, Some(refusal.reason), refusal.stop)
        }
        _ => return Err(Problem::new(Code::Failed, "the broker did not decide")),
    }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Waiting {
    /// How long to wait for an answer, up to 60 seconds. By default, not at all.
    wait: Option<u32>,
}

/// What has become of a request. Only its owner is told the ticket.
#[utoipa::path(
    get, path = "/requests/{id}/outcome", params(Waiting),
    responses((status = OK, body = Outcome), Problem)
)]
async fn wait_for_outcome(
    link: Link,
    Path(id): Path<String>,
    Query(waiting): Query<Waiting>,
) -> Reply<Json<Outcome>> {
    let (interest, outcome) =
        (Interest::Id(id.to_ascii_lowercase()), call::OutcomeOf { request: id.into() });
    let is_settled = |(request, _): &(Request, _)| request.state != RequestState::Waiting;
    let (request, ticket) =
        link.call_until(interest, seconds(waiting.wait), outcome, is_settled).await?;
    Ok(Json(Outcome::of(request, ticket.map(Into::into))))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Claim {
    ticket: String,
}

/// The stored action. Run this, and not a copy that was kept meanwhile.
#[derive(Serialize, ToSchema)]
struct Claimed {
    tool: String,
    #[schema(value_type = Value)]
    input: Box<RawValue>,
    command: Option<String>,
}

/// Spends a ticket. One claim succeeds, and every other gets 409.
#[utoipa::path(post, path = "/claims", request_body = Claim, responses((status = OK, body = Claimed), Problem))]
async fn claim(link: Link, Body(Claim { ticket }): Body<Claim>) -> Reply<Json<Claimed>> {
    let action = link.call(call::ClaimRemote { ticket: ticket.into() }).await?;
    Ok(Json(Claimed {
        command: action.line(),
        input: RawValue::from_string(action.input).doing("read the input")?,
        tool: action.tool,
    }))
}
