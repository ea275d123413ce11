//! The ports on which jobs listen, and the opening of them on this machine's loopback.

use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use byleave_core::id::JobId;
use byleave_core::session::Session;
use byleave_core::{Code, Context, job};
use byleave_protocol::{call, supervisor};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(open_port, close_port))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Port {
    /// The TCP port in the sandbox.
    number: u16,
    /// The port on the machine's own loopback that leads to it, once it is opened.
    opened_as: Option<u16>,
}

impl From<job::Port> for Port {
    fn from(job::Port { number, opened_as }: job::Port) -> Self {
        Self { number, opened_as }
    }
}

/// The session whose supervisor has this port of this job, if the caller may open and close it.
async fn reach(link: &Link, job: JobId, number: u16) -> Reply<Session> {
    if !link.is_personal() {
        return Err(Problem::new(Code::Forbidden, "only `byleave web` opens and closes ports"));
    }
    let job = link.call(call::ShowJob { job }).await?;
    if !job.ports.iter().any(|port| port.number == number) {
        return Err(Problem::new(
            Code::NotFound,
            format!("the job does not listen on port {number}"),
        ));
    }
    link.call(call::Reach { session: Some(job.session.into()), workspace: Default::default() })
        .await
}

/// Opens a job's port on the machine's own loopback, under the same number if that is free. Only on `byleave web`.
#[utoipa::path(put, path = "/jobs/{id}/ports/{number}", responses((status = OK, body = Port), Problem))]
async fn open_port(link: Link, Path((id, number)): Path<(String, u16)>) -> Reply<Json<Port>> {
    let session = reach(&link, id.into(), number).await?;
    let home = link.app.config.home.clone();
    let open = move || supervisor::open_port(&home, &session, number, None);
    let opened = tokio::task::spawn_blocking(open).await.doing("open the port")??;
    Ok(Json(Port { number, opened_as: Some(opened) }))
}

/// Closes a port that was opened. The job goes on listening in its sandbox. Only on `byleave web`.
#[utoipa::path(delete, path = "/jobs/{id}/ports/{number}", responses((status = NO_CONTENT), Problem))]
async fn close_port(link: Link, Path((id, number)): Path<(String, u16)>) -> Reply<StatusCode> {
    let session = reach(&link, id.into(), number).await?;
    let home = link.app.config.home.clone();
    let close = move || supervisor::close_port(&home, &session, number);
    tokio::task::spawn_blocking(close).await.doing("close the port")??;
    Ok(StatusCode::NO_CONTENT)
}
