//! Submitted code, and the jobs of all sessions.

use super::ports::Port;
use super::sessions::Opening;
use super::{Body, Order, Paging, listed, seconds};
use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use crate::waiters::Interest;
use axum::Json;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use byleave_core::action::Confinement;
use byleave_core::code::{self, Access, Language};
use byleave_core::job::{self, JobState};
use byleave_core::text::OsText;
use byleave_core::text::digest;
use byleave_core::{Code, Context, Failure, Timestamp};
use byleave_protocol::call::{self, Queue};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(list_jobs, submit))
        .routes(routes!(show_job))
        .routes(routes!(read_output))
        .routes(routes!(cancel_job))
}

#[derive(Serialize, ToSchema)]
struct Job {
    id: String,
    session: String,
    session_title: String,
    agent: String,
    subagent: Option<String>,
    project: String,
    /// The request that a person allowed, or is asked to.
    request: Option<String>,
    summary: String,
    #[schema(value_type = String)]
    confinement: Confinement,
    /// Whether it is submitted code. Only that and a service have stored output.
    submitted: bool,
    /// Whether its command has exited and left processes running.
    service: bool,
    /// Where it listens, while it runs.
    ports: Vec<Port>,
    /// queued, running, cancelling, succeeded, failed, cancelled or lost.
    #[schema(value_type = String)]
    state: JobState,
    /// The exit status.
    status: Option<i32>,
    /// Who or what cancelled it, or why it is lost.
    reason: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    ended_at: Option<Timestamp>,
}

impl From<job::Job> for Job {
    fn from(job: job::Job) -> Self {
        Self {
            id: job.id.into(),
            session: job.session.into(),
            session_title: job.session_title,
            agent: job.agent,
            subagent: job.subagent,
            project: job.project.to_string(),
            request: job.request.map(Into::into),
            summary: job.summary,
            confinement: job.confinement,
            submitted: job.submitted,
            service: job.service,
            ports: job.ports.into_iter().map(Port::from).collect(),
            state: job.state,
            status: job.status,
            reason: job.reason,
            created_at: job.created_at,
            started_at: job.started_at,
            ended_at: job.ended_at,
        }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Submission {
    /// python or shell.
    #[schema(value_type = String)]
    language: Language,
    source: String,
    intent: Option<String>,
    #[serde(default)]
    capabilities: Capabilities,
    /// A session's id. By default, one that holds the user's jobs.
    session: Option<String>,
    /// The deadline for an answer, in seconds. By default 3,600.
    wait: Option<u32>,
}

/// Any other capability is refused, since nothing would enforce it.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
struct Capabilities {
    /// none, read or write.
    workspace: Option<String>,
    /// Each is `host` for port 443, or `host:port`.
    hosts: Vec<String>,
    #[serde(flatten)]
    #[schema(ignore)]
    others: BTreeMap<String, serde_json::Value>,
}

impl TryFrom<Capabilities> for code::Capabilities {
    type Error = Failure;

    fn try_from(Capabilities { workspace, hosts, others }: Capabilities) -> Result<Self, Failure> {
        if let Some(name) = others.keys().next() {
            return Err(Failure::unenforceable(format!("there is no capability `{name}`"))
                .hint("there are `workspace` and `hosts`"));
        }
        Ok(Self {
            workspace: workspace
                .map_or(Ok(Access::None), |access| access.parse())
                .map_err(Failure::unenforceable)?,
            hosts,
        })
    }
}

/// The newest first.
#[utoipa::path(get, path = "/jobs", params(Paging), responses((status = OK, body = [Job]), Problem))]
async fn list_jobs(link: Link, Query(paging): Query<Paging>) -> Reply<Response> {
    let query = paging.query(Order::NewestFirst)?;
    Ok(listed::<_, Job>(&query, link.call(call::ListJobs { query: query.clone() }).await?))
}

/// Submits code, to run in the sandbox once it is approved.
#[utoipa::path(
    post, path = "/jobs", request_body = Submission,
    params((
        "Idempotency-Key" = Option<String>, Header,
        description = "The same key gives the same job, and with another body 409"
    )),
    responses((status = CREATED, body = Job), (status = OK, description = "The key's job", body = Job), Problem)
)]
async fn submit(
    link: Link,
    headers: HeaderMap,
    Body(body): Body<Submission>,
) -> Reply<(StatusCode, Json<Job>)> {
    let key = headers.get("idempotency-key").map(|key| key.to_str().map(str::to_owned)).transpose();
    let key = key.map_err(|_| Problem::new(Code::Invalid, "an idempotency key is ASCII text"))?;
    let submission = code::Submission {
        language: body.language,
        source: body.source,
        intent: body.intent,
        capabilities: body.capabilities.try_into()?,
    };
    link.call(call::Probe { language: body.language }).await?;
    let workspace = link.workspace();
    let session = match body.session {
        Some(session) => session,
        None => {
            // A session's workspace is fixed, and the server's can change.
            let place = workspace.as_ref().map(|workspace| {
                format!("-{}", &digest(workspace.as_os_str().as_encoded_bytes())[..8])
            });
            link.open(Opening {
                name: Some(format!("jobs{}", place.unwrap_or_default())),
                ..Opening::default()
            })
            .await?
            .id
            .into()
        }
    };
    let opened = link.call(call::ShowSession { session: session.into() }).await?;
    if submission.capabilities.workspace != Access::None {
        let workspace = workspace
            .filter(|workspace| workspace == opened.session.workspace.path())
            .ok_or_else(|| {
                Failure::unenforceable("this session has no workspace on the server")
                    .hint("start `byleave serve` with --workspaces, or `byleave web` in a project")
            })?;
        std::fs::create_dir_all(&workspace)
            .doing(format_args!("create {}", workspace.display()))?;
    }
    let app = Arc::clone(&link.app);
    let queue = tokio::task::spawn_blocking(move || {
        Queue::new(&submission, &opened.session, key, body.wait, |job| {
            app.config.assess.submitted_code(job, &submission, &opened)
        })
    });
    let (job, is_new) = link.call(queue.await.doing("read the code")??).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, Json(job.into())))
}

/// One job.
#[utoipa::path(get, path = "/jobs/{id}", responses((status = OK, body = Job), Problem))]
async fn show_job(link: Link, Path(id): Path<String>) -> Reply<Json<Job>> {
    Ok(Json(link.call(call::ShowJob { job: id.into() }).await?.into()))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
struct Reading {
    /// How many bytes have been read already.
    offset: Option<u64>,
    /// How long to wait for more, up to 60 seconds. By default, not at all.
    wait: Option<u32>,
}

/// The next bytes of standard output and error. An empty body from a job that has ended is the end.
#[utoipa::path(
    get, path = "/jobs/{id}/output", params(Reading),
    responses(
        (status = OK, body = String, content_type = "application/octet-stream", headers(("Job-State" = String))),
        Problem
    )
)]
async fn read_output(
    link: Link,
    Path(id): Path<String>,
    Query(reading): Query<Reading>,
) -> Reply<Response> {
    let interest = Interest::Id(id.to_ascii_lowercase());
    let output = call::Output { job: id.into(), offset: reading.offset.unwrap_or(0), seconds: 0 };
    let is_ready =
        |(job, bytes): &(job::Job, OsText)| !bytes.as_os_str().is_empty() || !job.state.is_open();
    let (job, bytes) = link.call_until(interest, seconds(reading.wait), output, is_ready).await?;
    Ok(([("job-state", job.state.name())], bytes.as_os_str().as_encoded_bytes().to_vec())
        .into_response())
}

/// Kills a running job, or takes back a queued one. A job that has ended gives 409.
#[utoipa::path(post, path = "/jobs/{id}/cancel", responses((status = OK, body = Job), Problem))]
async fn cancel_job(link: Link, Path(id): Path<String>) -> Reply<Json<Job>> {
    Ok(Json(link.call(call::Cancel { job: id.into() }).await?.into()))
}
