//! Keeps other sites out: checks Host and Origin, and tells browsers what the page may do.

use crate::app::Shared;
use crate::problem::Problem;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use byleave_core::Code;
use byleave_protocol::http::is_loopback;
use url::Url;

const HEADERS: &[(&str, &str)] = &[
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors \
         'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

fn refusal(app: &Shared, request: &Request) -> Option<&'static str> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let authority =
        header(header::HOST).or(request.uri().authority().map(|authority| authority.as_str()));
    let scheme = if app.config.tls.is_some() { "https" } else { "http" };
    // Any port, since a tunnel may change it. A name that an attacker points here is never one of these.
    let asked = authority
        .and_then(|authority| Url::parse(&format!("{scheme}://{authority}")).ok())
        .filter(|asked| {
            asked.username().is_empty() && (asked.host() == app.url.host() || is_loopback(asked))
        });
    let Some(asked) = asked else {
        return Some("this server does not go by that name; start it with --url to give it one");
    };
    let is_own = |origin: &str| {
        [&asked, &app.url].iter().any(|own| own.origin().ascii_serialization() == origin)
    };
    header(header::ORIGIN)
        .filter(|origin| !is_own(origin))
        .map(|_| "pages of other sites cannot call this server")
}

pub(crate) async fn check(State(app): State<Shared>, request: Request, next: Next) -> Response {
    // A load balancer asks for health by address.
    let is_health_check = request.uri().path() == "/healthz";
    let mut response = match refusal(&app, &request) {
        Some(why) if !is_health_check => Problem::new(Code::Forbidden, why).into_response(),
        _ => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(*name, HeaderValue::from_static(value));
    }
    response
}
