//! Requests, and answers to them.

use super::machines::Origin;
use super::{Body, Order, Paging, listed};
use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use crate::waiters::Interest;
use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use byleave_core::action::Confinement;
use byleave_core::effect::Effect;
use byleave_core::request::{self, AnswerError, ClaimState, Reason, RequestState, Saving};
use byleave_core::rule::{Lifetime, RuleSpec, Subject, Verdict};
use byleave_core::seal::Terms;
use byleave_core::{Code, Failure, Timestamp};
use byleave_protocol::call;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

const MAX_PATTERNS: usize = 100;
/// How long an answer waits for its machine to say whether it came first.
const CONFIRMATION_SECONDS: u32 = 5;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_requests))
        .routes(routes!(show_request))
        .routes(routes!(show_terms))
        .routes(routes!(answer))
}

#[derive(Serialize, ToSchema)]
struct Request {
    id: String,
    session: String,
    session_title: String,
    agent: String,
    /// Its name, if a subagent asks.
    subagent: Option<String>,
    /// The submitted job that waits for it.
    job: Option<String>,
    title: String,
    /// The command, path or host. A long one has lost its middle.
    summary: String,
    /// Each has a `kind`.
    #[schema(value_type = Vec<Object>)]
    effects: Vec<Effect>,
    /// sandbox, host, or null where nothing is executed.
    #[schema(value_type = Option<String>)]
    confinement: Option<Confinement>,
    /// Each has `effect`, an index into the effects, and `why`.
    #[schema(value_type = Vec<Object>)]
    reasons: Vec<Reason>,
    /// What an answer with `for` would save. Empty if nothing can be.
    scope: Vec<Scope>,
    project: String,
    seal: String,
    /// waiting, allowed, rejected, denied, or the way in which it ended unanswered.
    #[schema(value_type = String)]
    state: RequestState,
    answered_by: Option<String>,
    message: Option<String>,
    /// Once it is allowed: pending, claimed, or refused if nothing ran.
    #[schema(value_type = Option<String>)]
    claim: Option<ClaimState>,
    /// Why the claim is refused.
    claim_reason: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    expires_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    settled_at: Option<Timestamp>,
    /// Only someone who is in each of these groups, and whose request it is not, can allow it.
    second_person: Vec<String>,
    /// The joined machine on which it waits. While it is `waiting` with `answered_by` set, that answer is on its way.
    machine: Option<Origin>,
}

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Scope {
    /// command, read, write, domain, tool, socket, push or api.
    #[schema(value_type = String)]
    subject: Subject,
    patterns: Vec<String>,
    /// Whether it covers running the command on the host.
    #[serde(default)]
    host: bool,
    /// Whether secrets and protected files stay closed.
    #[serde(default)]
    ordinary_files_only: bool,
    /// The secret files that its commands get.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    secrets: Vec<String>,
    /// Whether it also holds in a session that has seen external content and read a secret.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    when_exposed: bool,
}

impl From<RuleSpec> for Scope {
    fn from(
        RuleSpec { subject, patterns, host, ordinary_files_only, secrets, when_exposed, .. }: RuleSpec,
    ) -> Self {
        Self { subject, patterns, host, ordinary_files_only, secrets, when_exposed }
    }
}

impl From<Scope> for RuleSpec {
    fn from(
        Scope { subject, patterns, host, ordinary_files_only, secrets, when_exposed }: Scope,
    ) -> Self {
        Self {
            decision: Verdict::Allow,
            subject,
            patterns,
            host,
            ordinary_files_only,
            secrets,
            when_exposed,
            ..Self::default()
        }
    }
}

impl From<request::Request> for Request {
    fn from(request: request::Request) -> Self {
        Self {
            id: request.id.into(),
            session: request.session.into(),
            session_title: request.session_title,
            agent: request.agent,
            subagent: request.subagent,
            job: request.job.map(Into::into),
            title: request.title,
            summary: request.summary,
            effects: request.effects,
            confinement: request.confinement,
            reasons: request.reasons,
            scope: request.scope.into_iter().map(Scope::from).collect(),
            project: request.project.to_string(),
            seal: request.seal,
            state: request.state,
            answered_by: request.answered_by,
            message: request.message,
            claim: request.claim,
            claim_reason: request.claim_reason,
            created_at: request.created_at,
            expires_at: request.expires_at,
            settled_at: request.settled_at,
            second_person: Vec::from_iter(request.second_person),
            machine: request.machine.map(Into::into),
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Decision {
    Allow,
    Reject,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Answer {
    decision: Decision,
    /// Of what was shown. A rejection needs none.
    seal: Option<String>,
    /// With allow: also save the scope for this turn, this session, or always.
    #[serde(rename = "for")]
    #[schema(value_type = Option<String>)]
    lifetime: Option<Lifetime>,
    /// With `for`: save this instead of the request's scope. It has to cover the request.
    scope: Option<Vec<Scope>>,
    /// With a `scope` that a person has edited: send false, and a very wide one gets its warning, as 400 `wide_scope`.
    accept_warning: Option<bool>,
    /// With reject: for the model.
    message: Option<String>,
    /// With reject: stop the turn too.
    #[serde(default)]
    stop: bool,
}

/// The waiting requests, oldest first. With `open=false`, the settled ones, the last to be settled first.
#[utoipa::path(get, path = "/requests", params(Paging), responses((status = OK, body = [Request]), Problem))]
async fn list_requests(link: Link, Query(paging): Query<Paging>) -> Reply<Response> {
    let open = paging.open.unwrap_or(true);
    let order = if open { Order::OldestFirst } else { Order::NewestFirst };
    let query = Paging { open: Some(open), ..paging }.query(order)?;
    Ok(listed::<_, Request>(&query, link.call(call::ListRequests { query: query.clone() }).await?))
}

/// One request. Looking changes nothing.
#[utoipa::path(get, path = "/requests/{id}", responses((status = OK, body = Request), Problem))]
async fn show_request(link: Link, Path(id): Path<String>) -> Reply<Json<Request>> {
    Ok(Json(link.call(call::Show { request: id.into() }).await?.0.into()))
}

/// Everything that a waiting request's seal covers.
///
/// The seal is the SHA-256, in hexadecimal, of `byleave seal 1`, a line feed, and the bytes of this body.
#[utoipa::path(get, path = "/requests/{id}/terms", responses((status = OK, body = Object), Problem))]
async fn show_terms(link: Link, Path(id): Path<String>) -> Reply<Json<Terms>> {
    let (request, terms) = link.call(call::Show { request: id.into() }).await?;
    match (terms, &request.machine) {
        (Some(terms), _) => Ok(Json(terms)),
        (None, Some(machine)) if request.state == RequestState::Waiting => {
            Err(machine.withheld().into())
        }
        (None, _) => Err(Failure::from(AnswerError::Settled(request.state)).into()),
    }
}

/// The first answer counts. A later one gets 409 `settled`, and one for other content 409 `wrong_seal`.
///
/// A joined machine settles its own requests. If it has not done so within five seconds, the reply is 202, and the
/// answer counts when it arrives, unless another has come first.
#[utoipa::path(
    post, path = "/requests/{id}/answer", request_body = Answer,
    responses((status = OK, body = Request), (status = ACCEPTED, body = Request), Problem)
)]
async fn answer(
    link: Link,
    Path(id): Path<String>,
    Body(answer): Body<Answer>,
) -> Reply<(StatusCode, Json<Request>)> {
    let scope: Vec<RuleSpec> = match answer.scope {
        Some(scope) => scope.into_iter().map(Into::into).collect(),
        None if answer.lifetime.is_some() => {
            link.call(call::Show { request: id.clone().into() }).await?.0.scope
        }
        None => Vec::new(),
    };
    let patterns = || scope.iter().flat_map(|spec| &spec.patterns);
    if scope.len().max(patterns().count()) > MAX_PATTERNS
        || patterns().any(|pattern| pattern.len() > 4096)
    {
        return Err(Problem::new(
            Code::TooLarge,
            format!("a scope can have {MAX_PATTERNS} patterns of 4 KiB"),
        ));
    }
    let answer = match answer.decision {
        Decision::Allow if answer.seal.is_none() => {
            return Err(Problem::new(
                Code::WrongSeal,
                "an approval has to carry the `seal` of what was shown",
            ));
        }
        Decision::Allow => request::Answer::Allow {
            seal: answer.seal.unwrap_or_default(),
            save: answer.lifetime.map(|lifetime| Saving {
                lifetime,
                scope,
                accepts_warning: answer.accept_warning.unwrap_or(true),
            }),
        },
        Decision::Reject => request::Answer::Reject { message: answer.message, stop: answer.stop },
    };
    let is_allow = matches!(answer, request::Answer::Allow { .. });
    let answered = link.call(call::Decide { request: id.into(), answer }).await?;
    if answered.machine.is_none() {
        return Ok((StatusCode::OK, Json(answered.into())));
    }
    let meant = if is_allow { RequestState::Allowed } else { RequestState::Rejected };
    confirmed(&link, answered, meant).await
}

/// What a machine has made of an answer that was sent to it.
async fn confirmed(
    link: &Link,
    sent: request::Request,
    meant: RequestState,
) -> Reply<(StatusCode, Json<Request>)> {
    let (interest, show) =
        (Interest::Id(sent.id.to_string()), call::Show { request: sent.id.clone() });
    let is_decided = |(now, _): &(request::Request, _)| {
        now.state != RequestState::Waiting || now.answered_by != sent.answered_by
    };
    // The answer is stored, so a failure to hear of its outcome must not read as if it were not.
    let heard = link.call_until(interest, CONFIRMATION_SECONDS, show, is_decided).await;
    let now = heard.map_or_else(|_| sent.clone(), |(now, _)| now);
    let is_by_us = now.answered_by == sent.answered_by;
    match now.state {
        RequestState::Waiting if is_by_us => Ok((StatusCode::ACCEPTED, Json(now.into()))),
        RequestState::Waiting => Err(Problem::new(Code::Refused, now.message.unwrap_or_default())),
        state if state == meant && is_by_us => Ok((StatusCode::OK, Json(now.into()))),
        state => Err(Failure::from(AnswerError::Settled(state)).into()),
    }
}
