//! Sessions, their modes, and who answers for them.

use super::{Body, Order, Paging, listed};
use crate::app::Shared;
use crate::config::Audience;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::Response;
use byleave_core::mode::Mode;
use byleave_core::{Timestamp, session};
use byleave_protocol::call;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

/// What paths are shown under where the server has no workspace.
const NO_WORKSPACE: &str = "/workspace";

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_sessions, open_session))
        .routes(routes!(show_session, end_session))
        .routes(routes!(set_mode))
        .routes(routes!(end_turn))
        .routes(routes!(give_session, take_session_back))
}

#[derive(Serialize, ToSchema)]
struct Session {
    id: String,
    name: String,
    owner: String,
    agent: String,
    workspace: String,
    /// ask-always, read-only, ask, sandbox or full-access.
    #[schema(value_type = String)]
    mode: Mode,
    provenance: Provenance,
    /// Where the agent's own process runs: sandbox or host. Null if that is not known.
    #[schema(value_type = Option<String>)]
    agent_confinement: Option<byleave_core::action::Confinement>,
    ended: bool,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct Provenance {
    /// It has seen external content.
    external: bool,
    /// It has read a secret.
    secret: bool,
}

impl From<session::Session> for Session {
    fn from(session: session::Session) -> Self {
        let session::Session {
            id,
            name,
            owner,
            agent,
            workspace,
            mode,
            provenance,
            agent_confinement,
            ended,
            created_at,
            ..
        } = session;
        let provenance = Provenance { external: provenance.external, secret: provenance.secret };
        Self {
            id: id.into(),
            name,
            owner,
            agent,
            workspace: workspace.to_string(),
            mode,
            provenance,
            agent_confinement,
            ended,
            created_at,
        }
    }
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Opening {
    /// A session of this name and agent is resumed, with its mode and provenance.
    pub name: Option<String>,
    /// The application's name, which approvers see. By default `api`.
    pub agent: Option<String>,
    #[schema(value_type = Option<String>)]
    pub mode: Option<Mode>,
    /// Needed for full-access.
    pub accept_warning: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ModeChange {
    #[schema(value_type = String)]
    mode: Mode,
    /// Needed for full-access.
    #[serde(default)]
    accept_warning: bool,
}

impl Link {
    /// The directory on this machine that the user's submitted code can ask for. Callers never choose it.
    pub(super) fn workspace(&self) -> Option<PathBuf> {
        match &self.app.config.audience {
            Audience::Personal { workspace, .. } => workspace.clone(),
            Audience::Team { workspaces } => {
                workspaces.as_ref().map(|all| all.join(&self.user.name))
            }
        }
    }

    pub(super) async fn open(
        &mut self,
        Opening { name, agent, mode, accept_warning }: Opening,
    ) -> Reply<session::Session> {
        let workspace = self.workspace().unwrap_or(NO_WORKSPACE.into()).into();
        let home = self.app.user_home.clone().into();
        self.call(call::OpenRemote {
            agent: agent.unwrap_or("api".into()),
            name,
            workspace,
            home,
            mode,
            warned: accept_warning,
        })
        .await
    }
}

/// The newest first.
#[utoipa::path(get, path = "/sessions", params(Paging), responses((status = OK, body = [Session]), Problem))]
async fn list_sessions(mut link: Link, Query(paging): Query<Paging>) -> Reply<Response> {
    let query = paging.query(Order::NewestFirst)?;
    Ok(listed::<_, Session>(&query, link.call(call::ListSessions { query: query.clone() }).await?))
}

/// Opens or resumes a session. A mode looser than the default takes an approver, and full-access an admin.
#[utoipa::path(post, path = "/sessions", request_body = Opening, responses((status = OK, body = Session), Problem))]
async fn open_session(mut link: Link, Body(opening): Body<Opening>) -> Reply<Json<Session>> {
    Ok(Json(link.open(opening).await?.into()))
}

/// One session.
#[utoipa::path(get, path = "/sessions/{id}", responses((status = OK, body = Session), Problem))]
async fn show_session(mut link: Link, Path(id): Path<String>) -> Reply<Json<Session>> {
    Ok(Json(link.call(call::ShowSession { session: id.into() }).await?.session.into()))
}

/// Ends a session, with its requests, grants and jobs. Only its owner can.
#[utoipa::path(delete, path = "/sessions/{id}", responses((status = NO_CONTENT), Problem))]
async fn end_session(mut link: Link, Path(id): Path<String>) -> Reply<StatusCode> {
    link.call(call::EndSession { session: id.into() }).await.map(|()| StatusCode::NO_CONTENT)
}

/// Changes the mode, which ends the waiting requests. Anyone can tighten it.
#[utoipa::path(
    put, path = "/sessions/{id}/mode", request_body = ModeChange,
    responses((status = OK, body = Session), Problem)
)]
async fn set_mode(
    mut link: Link,
    Path(id): Path<String>,
    Body(change): Body<ModeChange>,
) -> Reply<Json<Session>> {
    Ok(Json(
        link.call(call::SetMode { session: id, mode: change.mode, warned: change.accept_warning })
            .await?
            .into(),
    ))
}

/// Ends a turn, with its requests, its grants and the rules that were saved for it.
#[utoipa::path(delete, path = "/sessions/{id}/turns/{turn}", responses((status = NO_CONTENT), Problem))]
async fn end_turn(mut link: Link, Path((id, turn)): Path<(String, String)>) -> Reply<StatusCode> {
    link.call(call::EndTurn { session: id.into(), turn: turn.into() })
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Lets another user see the session and answer for it. Returns all who can, beside the owner.
#[utoipa::path(put, path = "/sessions/{id}/approvers/{user}", responses((status = OK, body = [String]), Problem))]
async fn give_session(
    mut link: Link,
    Path((id, user)): Path<(String, String)>,
) -> Reply<Json<Vec<String>>> {
    link.call(call::Share { session: id.into(), user, is_given: true }).await.map(Json)
}

/// Takes a session back from a user.
#[utoipa::path(delete, path = "/sessions/{id}/approvers/{user}", responses((status = OK, body = [String]), Problem))]
async fn take_session_back(
    mut link: Link,
    Path((id, user)): Path<(String, String)>,
) -> Reply<Json<Vec<String>>> {
    link.call(call::Share { session: id.into(), user, is_given: false }).await.map(Json)
}
