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
use byleave_core::session::{SessionState, Standing};
use byleave_core::{Code, Timestamp, session};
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
    /// The start of the user's first prompt, or else its name.
    title: String,
    /// waiting, working, idle or ended.
    #[schema(value_type = String)]
    state: SessionState,
    /// The users that it was given to.
    approvers: Vec<String>,
    workspace: String,
    /// The main work tree, which linked worktrees share.
    project: String,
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
    #[schema(value_type = String, format = DateTime)]
    last_active_at: Timestamp,
}

#[derive(Serialize, ToSchema)]
struct Provenance {
    /// It has seen external content.
    external: bool,
    /// It has read a secret.
    secret: bool,
}

impl Session {
    fn new(session: session::Session, standing: Standing) -> Self {
        let session::Provenance { external, secret } = session.provenance;
        Self {
            title: session.title(),
            id: session.id.into(),
            name: session.name,
            owner: session.owner,
            agent: session.agent,
            state: standing.state,
            approvers: standing.approvers,
            workspace: session.workspace.to_string(),
            project: session.project.to_string(),
            mode: session.mode,
            provenance: Provenance { external, secret },
            agent_confinement: session.agent_confinement,
            ended: session.ended,
            created_at: session.created_at,
            last_active_at: standing.last_active_at,
        }
    }
}

async fn shown(link: &Link, session: session::Session) -> Reply<Json<Session>> {
    let standing = link.call(call::Standings { sessions: vec![session.id.clone()] }).await?.pop();
    let standing =
        standing.ok_or_else(|| Problem::new(Code::Failed, "the broker left the session out"))?;
    Ok(Json(Session::new(session, standing)))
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
            Audience::Team { workspaces, .. } => {
                workspaces.as_ref().map(|all| all.join(&self.user.name))
            }
        }
    }

    pub(super) async fn open(
        &self,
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
async fn list_sessions(link: Link, Query(paging): Query<Paging>) -> Reply<Response> {
    let query = paging.query(Order::NewestFirst)?;
    let page = link.call(call::ListSessions { query: query.clone() }).await?;
    let sessions = page.iter().map(|(_, session)| session.id.clone()).collect();
    let standings = link.call(call::Standings { sessions }).await?;
    let page = page
        .into_iter()
        .zip(standings)
        .map(|((number, it), standing)| (number, Session::new(it, standing)));
    Ok(listed::<_, Session>(&query, page.collect()))
}

/// Opens or resumes a session. A mode looser than the default takes an approver, and full-access an admin.
#[utoipa::path(post, path = "/sessions", request_body = Opening, responses((status = OK, body = Session), Problem))]
async fn open_session(link: Link, Body(opening): Body<Opening>) -> Reply<Json<Session>> {
    let session = link.open(opening).await?;
    shown(&link, session).await
}

/// One session.
#[utoipa::path(get, path = "/sessions/{id}", responses((status = OK, body = Session), Problem))]
async fn show_session(link: Link, Path(id): Path<String>) -> Reply<Json<Session>> {
    let session = link.call(call::FindSession { session: id }).await?;
    shown(&link, session).await
}

/// Ends a session, with its requests, grants and jobs. Only its owner can.
#[utoipa::path(delete, path = "/sessions/{id}", responses((status = NO_CONTENT), Problem))]
async fn end_session(link: Link, Path(id): Path<String>) -> Reply<StatusCode> {
    link.call(call::EndSession { session: id.into() }).await.map(|()| StatusCode::NO_CONTENT)
}

/// Changes the mode, which ends the waiting requests. Anyone can tighten it.
#[utoipa::path(
    put, path = "/sessions/{id}/mode", request_body = ModeChange,
    responses((status = OK, body = Session), Problem)
)]
async fn set_mode(
    link: Link,
    Path(id): Path<String>,
    Body(change): Body<ModeChange>,
) -> Reply<Json<Session>> {
    let change = call::SetMode { session: id, mode: change.mode, warned: change.accept_warning };
    let session = link.call(change).await?;
    shown(&link, session).await
}

/// Ends a turn, with its requests, its grants and the rules that were saved for it.
#[utoipa::path(delete, path = "/sessions/{id}/turns/{turn}", responses((status = NO_CONTENT), Problem))]
async fn end_turn(link: Link, Path((id, turn)): Path<(String, String)>) -> Reply<StatusCode> {
    link.call(call::EndTurn { session: id.into(), turn: turn.into() })
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Lets another user see the session and answer for it. Returns all who can, beside the owner.
#[utoipa::path(put, path = "/sessions/{id}/approvers/{user}", responses((status = OK, body = [String]), Problem))]
async fn give_session(
    link: Link,
    Path((id, user)): Path<(String, String)>,
) -> Reply<Json<Vec<String>>> {
    link.call(call::Share { session: id.into(), user, is_given: true }).await.map(Json)
}

/// Takes a session back from a user.
#[utoipa::path(delete, path = "/sessions/{id}/approvers/{user}", responses((status = OK, body = [String]), Problem))]
async fn take_session_back(
    link: Link,
    Path((id, user)): Path<(String, String)>,
) -> Reply<Json<Vec<String>>> {
    link.call(call::Share { session: id.into(), user, is_given: false }).await.map(Json)
}
