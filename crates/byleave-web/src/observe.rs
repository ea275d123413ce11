//! Health, metrics and logs. None of them holds a token, a ticket or an agent's text.

use crate::app::Shared;
use crate::config::Audience;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::extract::{MatchedPath, Request, State};
use axum::http::header;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use byleave_core::user::Role;
use byleave_core::{Code, Context};
use byleave_protocol::call::{Census, Events};
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use std::time::Instant;

/// One JSON object a line, on standard error. A person's own tray reports only what goes wrong.
pub(crate) fn start_logging(audience: &Audience) {
    let level = match audience {
        Audience::Team { .. } => tracing::Level::INFO,
        Audience::Personal { .. } => tracing::Level::WARN,
    };
    let _ = tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_target(false)
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .try_init();
}

pub(crate) async fn record(State(app): State<Shared>, request: Request, next: Next) -> Response {
    // The route's pattern and not the path, which a caller could fill with anything.
    let route =
        request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let method = ["GET", "POST", "PUT", "DELETE"]
        .into_iter()
        .find(|method| request.method() == *method)
        .unwrap_or("other");
    let started = Instant::now();
    let response = next.run(request).await;
    let status = response.status().as_u16();
    let seconds = started.elapsed().as_secs_f64();
    // A thousand machines would fill the log with a line a second each.
    if !route.starts_with("/machine/") || !response.status().is_success() {
        tracing::info!(method, route, status, seconds, "call");
    }
    let mut labels = vec![("method", method.into()), ("route", route)];
    app.metrics.seconds.get_or_create(&labels).observe(seconds);
    labels.push(("status", status.to_string()));
    app.metrics.calls.get_or_create(&labels).inc();
    response
}

/// Whether the broker and its database answer. It needs no token, so it does not say why not.
pub(crate) async fn health(State(app): State<Shared>) -> Reply<&'static str> {
    app.call_as_server(Events { after: None }).await.map(|_| "ok\n").map_err(|failure| {
        tracing::error!(cause = failure.cause, "unhealthy");
        Problem::new(Code::Unavailable, "the broker or its database does not answer")
    })
}

pub(crate) async fn metrics(Link { app, user, .. }: Link) -> Reply<impl IntoResponse> {
    if user.role != Role::Admin {
        return Err(Problem::new(
            Code::Forbidden,
            "metrics count all owners' work, so they take an admin's token",
        ));
    }
    let counts = app.call_as_server(Census {}).await?;
    let mut registry = Registry::with_prefix("byleave");
    registry.register("http_calls", "Calls to this instance", app.metrics.calls.clone());
    registry.register("http_seconds", "Time until the reply begins", app.metrics.seconds.clone());
    for (name, count) in [
        ("waiting_requests", counts.waiting_requests),
        ("queued_jobs", counts.queued_jobs),
        ("running_jobs", counts.running_jobs),
    ] {
        registry.register(name, "In the whole database", ConstGauge::new(count as i64));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).doing("write the metrics")?;
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        text,
    ))
}
