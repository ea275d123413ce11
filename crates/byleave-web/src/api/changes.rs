//! What a session has changed in its workspace, and the undoing of it. Only on `byleave web`.

use super::Body;
use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::Json;
use axum::extract::{Path, Query};
use byleave_core::Code;
use byleave_core::checkpoint::{ChangeKind, Selection, TurnReport};
use byleave_core::text::OsText;
use byleave_protocol::call;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(show_changes)).routes(routes!(undo_changes))
}

#[derive(Deserialize, IntoParams, ToSchema)]
#[serde(deny_unknown_fields)]
struct Which {
    /// A turn in the session's workspace. By default, all of the session's.
    turn: Option<String>,
    /// Only this file or directory.
    file: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Changes {
    /// After an undo, the turn that takes it back.
    turn: String,
    files: Vec<File>,
}

#[derive(Serialize, ToSchema)]
struct File {
    /// Relative to the workspace, unless it lies outside.
    path: String,
    /// added, changed or deleted.
    #[schema(value_type = String)]
    change: ChangeKind,
    /// Why undoing leaves it alone.
    left_alone: Option<String>,
    /// Unified, without its header. Null after an undo, and beyond 32 MiB in all.
    diff: Option<String>,
}

impl From<TurnReport> for Changes {
    fn from(report: TurnReport) -> Self {
        let files = report.files.into_iter().map(|file| File {
            path: file.path.to_string(),
            change: file.change,
            left_alone: file.left_alone,
            diff: file.diff,
        });
        Self { turn: report.turn.id, files: files.collect() }
    }
}

/// With the workspace.
async fn select(link: &Link, session: String, which: Which) -> Reply<(OsText, Selection)> {
    if !link.is_personal() {
        return Err(Problem::new(Code::Forbidden, "only `byleave web` shows and undoes changes"));
    }
    let session = link.call(call::FindSession { session }).await?;
    let selection = Selection {
        session: which.turn.is_none().then(|| session.id.to_string()),
        turn: which.turn,
        files: which.file.iter().map(|file| session.workspace.join(file).into()).collect(),
    };
    Ok((session.workspace, selection))
}

/// The changes of a session or a turn, with their diffs. If there are none, it gives 404.
#[utoipa::path(
    get, path = "/sessions/{id}/changes", params(Which), responses((status = OK, body = Changes), Problem)
)]
async fn show_changes(
    link: Link,
    Path(id): Path<String>,
    Query(which): Query<Which>,
) -> Reply<Json<Changes>> {
    let (workspace, selection) = select(&link, id, which).await?;
    Ok(Json(link.call(call::Changes { workspace, selection, with_diffs: true }).await?.into()))
}

/// Takes those changes back, but for the files that have been changed again since.
#[utoipa::path(
    post, path = "/sessions/{id}/undo", request_body = Which, responses((status = OK, body = Changes), Problem)
)]
async fn undo_changes(
    link: Link,
    Path(id): Path<String>,
    Body(which): Body<Which>,
) -> Reply<Json<Changes>> {
    let (workspace, selection) = select(&link, id, which).await?;
    Ok(Json(link.call(call::Undo { workspace, selection }).await?.into()))
}
