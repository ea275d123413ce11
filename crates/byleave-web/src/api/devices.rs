//! Pairs a phone or another browser, which then has a token of its own.

use super::Body;
use crate::app::Shared;
use crate::config::{Audience, pairing_link};
use crate::limits::Caller;
use crate::link::Link;
use crate::problem::{Problem, Reply};
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use byleave_core::user::Token;
use byleave_core::{Context, Timestamp};
use byleave_protocol::call;
use byleave_protocol::http::is_loopback;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

const MAX_BODY: usize = 4096;

pub(super) fn routes() -> OpenApiRouter<Shared> {
    OpenApiRouter::new()
        .routes(routes!(begin_pairing))
        .routes(routes!(list_devices, pair_device))
        .routes(routes!(revoke_device))
}

#[derive(Serialize, ToSchema)]
struct Pairing {
    /// Whoever opens it first is paired.
    link: String,
    /// False if the link leads to a loopback address.
    is_reachable: bool,
    /// The link as a QR code: a string for each row, with `#` for a dark module.
    qr_code: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    expires_at: Timestamp,
}

/// Makes a link that works once, for five minutes. It replaces the user's earlier one.
#[utoipa::path(post, path = "/pairings", responses((status = OK, body = Pairing), Problem))]
async fn begin_pairing(link: Link) -> Reply<Json<Pairing>> {
    let (code, expires_at) = link.call(call::BeginPairing {}).await?;
    let address = pairing_link(link.app.url.as_str(), &code);
    let picture = qrcode::QrCode::new(&address).doing("make a QR code")?;
    let picture = picture.render().dark_color('#').light_color(' ').build();
    Ok(Json(Pairing {
        link: address,
        is_reachable: !is_loopback(&link.app.url),
        qr_code: picture.lines().map(str::to_owned).collect(),
        expires_at,
    }))
}

#[derive(Serialize, ToSchema)]
struct Device {
    id: String,
    /// What the device calls itself.
    name: String,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
}

impl From<Token> for Device {
    fn from(Token { id, device, created_at, .. }: Token) -> Self {
        Self { id, name: device.unwrap_or_default(), created_at }
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewDevice {
    /// What follows `#pair=` in the link.
    code: String,
    name: String,
}

#[derive(Serialize, ToSchema)]
struct Paired {
    #[serde(flatten)]
    device: Device,
    /// It has the role of the token that made the link, and ends with that token.
    token: String,
}

/// Spends a pairing code. This call needs no token.
#[utoipa::path(
    post, path = "/devices", security(()), request_body = NewDevice, responses((status = OK, body = Paired), Problem)
)]
async fn pair_device(
    State(app): State<Shared>,
    request: axum::extract::Request,
) -> Reply<Json<Paired>> {
    // Anyone can make this call, so it is counted before its body is read.
    let _admission = app.limits.admit(Caller::Unknown)?;
    let Body(NewDevice { code, name }) = Body::read(request, MAX_BODY).await?;
    let is_own = matches!(app.config.audience, Audience::Personal { .. });
    let pair = call::Pair { code, device: name, is_own };
    let (device, token) = app.call_as_server(pair).await?;
    Ok(Json(Paired { device: device.into(), token }))
}

/// The user's paired devices, oldest first.
#[utoipa::path(get, path = "/devices", responses((status = OK, body = [Device]), Problem))]
async fn list_devices(link: Link) -> Reply<Json<Vec<Device>>> {
    Ok(Json(link.call(call::Devices {}).await?.into_iter().map(Device::from).collect()))
}

/// Signs a device out, with effect from its next call.
#[utoipa::path(delete, path = "/devices/{id}", responses((status = NO_CONTENT), Problem))]
async fn revoke_device(link: Link, Path(id): Path<String>) -> Reply<StatusCode> {
    link.call(call::RevokeDevice { id }).await.map(|_| StatusCode::NO_CONTENT)
}
