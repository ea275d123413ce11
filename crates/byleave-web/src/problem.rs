//! Errors, as RFC 9457 problem JSON.

use crate::app::Shared;
use crate::config::Audience;
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use byleave_core::{Code, Failure};
use serde::Serialize;

const MEDIA_TYPE: &str = "application/problem+json";

pub(crate) type Reply<T> = Result<T, Problem>;

#[derive(Serialize, utoipa::ToSchema, utoipa::IntoResponses)]
#[response(
    status = "default",
    description = "A problem",
    content_type = "application/problem+json"
)]
pub(crate) struct Problem {
    title: String,
    status: u16,
    /// One of: invalid, wide_scope, unauthorized, forbidden, refused, not_found, wrong_seal, settled,
    /// idempotency_conflict, too_large, process_capability_unavailable, too_many, unavailable, failed.
    code: String,
    detail: String,
    /// What to do.
    hint: Option<String>,
}

impl Problem {
    pub fn new(code: Code, detail: impl std::fmt::Display) -> Self {
        Failure::new(detail).code(code).into()
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        if matches!(failure.code, Code::Failed | Code::Unavailable) {
            tracing::error!(cause = failure.cause, hint = failure.hint, "a call failed");
        }
        Self::silently(failure)
    }
}

impl Problem {
    fn silently(failure: Failure) -> Self {
        let status = match failure.code {
            Code::Invalid | Code::WideScope => StatusCode::BAD_REQUEST,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::Forbidden | Code::Refused => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::WrongSeal | Code::Settled | Code::KeyConflict => StatusCode::CONFLICT,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::CapabilityUnavailable => StatusCode::UNPROCESSABLE_ENTITY,
            Code::TooMany => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };

        Self {
            title: status.canonical_reason().unwrap_or_default().into(),
            status: status.as_u16(),
            code: failure.code.to_string(),
            detail: failure.cause,
            // The broker's hints for these name commands, which a program has no use for.
            hint: failure.hint.filter(|_| failure.code != Code::NotFound),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(header::CONTENT_TYPE, MEDIA_TYPE)], axum::Json(self)).into_response();
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((header::RETRY_AFTER, "1"))
            }
            _ => None,
        };
        response
            .headers_mut()
            .extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// Gives the router's own errors the same form as ours, and keeps a team's server from describing its insides.
pub(crate) async fn finish(State(app): State<Shared>, response: Response) -> Response {
    let status = response.status();
    if status.is_server_error() && matches!(app.config.audience, Audience::Team { .. }) {
        let code = if status == StatusCode::SERVICE_UNAVAILABLE {
            Code::Unavailable
        } else {
            Code::Failed
        };
        return Problem::silently(
            Failure::new("the server cannot do this now; its log has the cause").code(code),
        )
        .into_response();
    }
    if !status.is_client_error()
        || response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == MEDIA_TYPE)
    {
        return response;
    }
    let (mut parts, body) = response.into_parts();
    let said = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
    let problem = match status {
        StatusCode::NOT_FOUND => Problem::new(Code::NotFound, "there is no such route"),
        StatusCode::METHOD_NOT_ALLOWED => {
            Problem::new(Code::Invalid, "the route does not take this method")
        }
        _ => Problem::new(Code::Invalid, String::from_utf8_lossy(&said)),
    };
    let title = status.canonical_reason().unwrap_or_default().into();
    let (fresh, body) =
        Problem { title, status: status.as_u16(), ..problem }.into_response().into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    parts.headers.extend(fresh.headers);
    Response::from_parts(parts, body)
}
