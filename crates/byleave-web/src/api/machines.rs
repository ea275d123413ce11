//! The machines that have joined.

use super::{paged, to_fetch};
use crate::app::Shared;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::Json;
use axum::extract::{Path, Query};
use axum::response::Response;
use byleave_core::Timestamp;
use byleave_core::label::MachineLabel;
use byleave_core::machine::{self, MachineState};
use byleave_protocol::call;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new().routes(routes!(list_machines)).routes(routes!(revoke_machine))
}

/// The machine that a request or an entry comes from.
#[derive(Serialize, ToSchema)]
pub(super) struct Origin {
    id: String,
    name: String,
    /// The user who has joined it.
    person: String,
}

impl From<MachineLabel> for Origin {
    fn from(MachineLabel { id, name, person }: MachineLabel) -> Self {
        Self { id, name, person }
    }
}

#[derive(Serialize, ToSchema)]
struct Machine {
    #[serde(flatten)]
    origin: Origin,
    /// joined, left or revoked.
    #[schema(value_type = String)]
    state: MachineState,
    /// byleave's.
    version: String,
    /// That of the policy which it applies.
    policy_version: Option<u64>,
    /// Why it does not apply the newest one.
    policy_problem: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    joined_at: Timestamp,
    /// To within half a minute.
    #[schema(value_type = String, format = DateTime)]
    last_contact_at: Timestamp,
    /// The position and the link of the last entry that the server has of its history.
    position: u64,
    link: String,
    /// Each time that its history did not go on from there, as a sentence.
    breaks: Vec<String>,
}

impl From<machine::Machine> for Machine {
    fn from(machine: machine::Machine) -> Self {
        Self {
            origin: machine.label().into(),
            state: machine.state,
            version: machine.software.version,
            policy_version: machine.software.policy_version,
            policy_problem: machine.software.policy_problem,
            joined_at: machine.joined_at,
            last_contact_at: machine.last_contact_at,
            position: machine.head.position,
            link: machine.head.link,
            breaks: machine.breaks.into_iter().map(|it| it.fault).collect(),
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// From the last page's `Link` header.
    after: Option<u64>,
    /// 1 to 1,000. By default 100.
    limit: Option<u32>,
}

/// The user's machines, oldest first. An auditor and an admin get everyone's.
#[utoipa::path(get, path = "/machines", params(Paging), responses((status = OK, body = [Machine]), Problem))]
async fn list_machines(link: Link, Query(paging): Query<Paging>) -> Reply<Response> {
    let (after, limit) = (paging.after.unwrap_or(0), to_fetch(paging.limit)?);
    Ok(paged::<_, Machine>("", limit, link.call(call::Machines { after, limit }).await?))
}

/// From then on the server takes nothing from the machine, and gives it nothing. Its history stays.
#[utoipa::path(post, path = "/machines/{id}/revoke", responses((status = OK, body = Machine), Problem))]
async fn revoke_machine(link: Link, Path(id): Path<String>) -> Reply<Json<Machine>> {
    Ok(Json(link.call(call::RevokeMachine { id }).await?.into()))
}
