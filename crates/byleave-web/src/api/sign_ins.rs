//! The ways to a token that need no admin: an OpenID provider, and a browser that vouches for a terminal.

use super::Body;
use crate::app::{App, Shared};
use crate::limits::Caller;
use crate::link::Link;
use crate::oidc::Provider;
use crate::problem::{Problem, Reply};
use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use byleave_core::{Code, Context, Failure, Result};
use byleave_protocol::call;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

const MAX_BODY: usize = 16 << 10;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(show_ways, sign_out))
        .routes(routes!(begin_at_provider))
        .routes(routes!(finish_at_provider))
        .routes(routes!(sign_in_terminal))
}

#[derive(Serialize, ToSchema)]
struct Ways {
    /// The address of the OpenID provider, if there is one.
    provider: Option<String>,
}

/// How a person can sign in, beside with a token. This call needs no token.
#[utoipa::path(get, path = "/sign-in", security(()), responses((status = OK, body = Ways), Problem))]
async fn show_ways(State(app): State<Shared>) -> Json<Ways> {
    Json(Ways { provider: app.config.provider().map(|provider| provider.issuer.clone()) })
}

/// Ends this token, with the devices and terminals that it has let in, if a sign-in has made it. One that an admin has
/// made stays good.
#[utoipa::path(delete, path = "/sign-in", responses((status = NO_CONTENT), Problem))]
async fn sign_out(link: Link) -> Reply<StatusCode> {
    link.call(call::SignOut {}).await.map(|()| StatusCode::NO_CONTENT)
}

/// The crate that speaks to the provider blocks.
async fn with_provider<T: Send + 'static>(
    app: &Shared,
    act: impl FnOnce(&Provider, &App) -> Result<T> + Send + 'static,
) -> Result<T> {
    let app = Arc::clone(app);
    let work = move || match app.config.provider() {
        Some(provider) => act(provider, &app),
        None => Err(Failure::new("this server has no OpenID provider").code(Code::NotFound)),
    };
    tokio::task::spawn_blocking(work).await.doing("reach the provider")?
}

#[derive(Serialize, ToSchema)]
struct Beginning {
    /// Send the browser there. It comes back to the tray with `code` and `state` in the query.
    url: String,
    /// Go on only if it comes back with this.
    state: String,
    verifier: String,
}

/// Begins a sign-in at the provider. This call needs no token.
#[utoipa::path(post, path = "/sign-in/provider", security(()), responses((status = OK, body = Beginning), Problem))]
async fn begin_at_provider(State(app): State<Shared>) -> Reply<Json<Beginning>> {
    let _admission = app.limits.admit(Caller::SigningIn)?;
    let begun =
        with_provider(&app, |provider, app| provider.begin(&app.discovered, &app.url)).await?;
    Ok(Json(Beginning { url: begun.url.into(), state: begun.state, verifier: begun.verifier }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Return {
    code: String,
    verifier: String,
}

#[derive(Serialize, ToSchema)]
struct SignedIn {
    /// It lasts twelve hours.
    token: String,
}

/// Finishes a sign-in at the provider. This call needs no token.
#[utoipa::path(
    post, path = "/sign-in/provider/token", security(()), request_body = Return,
    responses((status = OK, body = SignedIn), Problem)
)]
async fn finish_at_provider(State(app): State<Shared>, request: Request) -> Reply<Json<SignedIn>> {
    let _admission = app.limits.admit(Caller::SigningIn)?;
    let Body(Return { code, verifier }) = Body::read(request, MAX_BODY).await?;
    let finish =
        |provider: &Provider, app: &App| provider.finish(&app.discovered, &app.url, code, verifier);
    let identity = with_provider(&app, finish).await?;
    let (_, token) = app.call_as_server(call::SignInWithProvider { identity }).await?;
    Ok(Json(SignedIn { token }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Terminal {
    /// The SHA-256, in hexadecimal, of a secret that the terminal has made.
    digest: String,
}

/// Makes a terminal's secret a token of this user's, for ten minutes.
#[utoipa::path(
    post, path = "/sign-in/terminal", request_body = Terminal, responses((status = NO_CONTENT), Problem)
)]
async fn sign_in_terminal(
    link: Link,
    Body(Terminal { digest }): Body<Terminal>,
) -> Reply<StatusCode> {
    link.call(call::SignInTerminal { digest }).await.map(|()| StatusCode::NO_CONTENT)
}
