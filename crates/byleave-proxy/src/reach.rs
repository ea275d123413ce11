//! Connects to a destination if the policy lets it, and resolves its name only then.

use crate::address::{connect, is_public};
use crate::upstream::{Route, Upstream};
use crate::{ConnectPolicy, Destination};
use hyper::StatusCode;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;

pub struct Server {
    pub destination: Destination,
    pub stream: Arc<TcpStream>,
    /// The user's proxy, if the stream leads to that and is no tunnel.
    pub relay: Option<Upstream>,
}

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub reason: String,
}

impl Refusal {
    pub fn forbidden(reason: impl ToString) -> Self {
        Self { status: StatusCode::FORBIDDEN, reason: reason.to_string() }
    }

    pub fn failed(reason: impl ToString) -> Self {
        Self { status: StatusCode::BAD_GATEWAY, reason: reason.to_string() }
    }
}

pub fn reach(
    destination: &Destination,
    route: Route,
    policy: &dyn ConnectPolicy,
) -> Result<Server, Refusal> {
    attempt(destination, route, policy).map_err(|refusal| report(destination, refusal, policy))
}

/// For a program that knows no proxy. The web is reached as the user's browser would reach it. A database or an SSH
/// server is reached directly, unless that fails.
pub fn dial(destination: &Destination, policy: &dyn ConnectPolicy) -> Result<Server, Refusal> {
    let reached = match destination.port {
        80 => attempt(destination, Route::PlainHttp, policy),
        443 => attempt(destination, Route::Tunnel, policy),
        _ => attempt(destination, Route::Direct, policy).or_else(|refusal| {
            let has_proxy = matches!(Upstream::for_route(destination, Route::Tunnel), Ok(Some(_)));
            if has_proxy && refusal.status == StatusCode::BAD_GATEWAY {
                attempt(destination, Route::Tunnel, policy)
            } else {
                Err(refusal)
            }
        }),
    };
    reached.map_err(|refusal| report(destination, refusal, policy))
}

fn report(destination: &Destination, refusal: Refusal, policy: &dyn ConnectPolicy) -> Refusal {
    let reason = format!("no connection to {destination}: {}", refusal.reason);
    policy.report(&reason);
    Refusal { reason, ..refusal }
}

fn attempt(
    destination: &Destination,
    route: Route,
    policy: &dyn ConnectPolicy,
) -> Result<Server, Refusal> {
    policy.admit(destination).map_err(Refusal::forbidden)?;
    let upstream = Upstream::for_route(destination, route).map_err(Refusal::failed)?;
    let addresses = match resolve(destination) {
        // Behind a proxy, names often resolve only there.
        Err(_) if upstream.is_some() => Vec::new(),
        resolved => resolved.map_err(Refusal::failed)?,
    };
    let allowed = allowed_among(addresses, destination, upstream.is_some(), policy)
        .map_err(Refusal::forbidden)?;
    let connected = match upstream {
        Some(upstream) => upstream.connect(destination, route),
        None => connect(&allowed).map(|stream| (stream, None)),
    };
    let (stream, relay) = connected.map_err(Refusal::failed)?;
    let stream = Arc::new(stream);
    policy.note_connection(Arc::downgrade(&stream));
    Ok(Server { destination: destination.clone(), stream, relay })
}

/// For one of the user's own programs, which then makes the connection itself. An error is the reason, for the model.
pub fn admit(destination: &Destination, policy: &dyn ConnectPolicy) -> Result<(), String> {
    policy.admit(destination)?;
    // A name that does not resolve may be an alias in that program's settings.
    let addresses = resolve(destination).unwrap_or_default();
    allowed_among(addresses, destination, true, policy).map(drop)
}

/// Asks about an address that is not public if it may be used: because there is no other, or because another program
/// chooses.
fn allowed_among(
    addresses: Vec<SocketAddr>,
    destination: &Destination,
    another_chooses: bool,
    policy: &dyn ConnectPolicy,
) -> Result<Vec<SocketAddr>, String> {
    let is_spelled_out = destination.address().is_some() || destination.host == "localhost";
    let is_allowed = |address: &SocketAddr| {
        is_spelled_out || is_public(address.ip()) || policy.has_approved(&(*address).into())
    };
    let (mut allowed, private): (Vec<_>, Vec<_>) = addresses.into_iter().partition(is_allowed);
    if let Some(address) = private.first().filter(|_| allowed.is_empty() || another_chooses) {
        policy.admit_address(&(*address).into(), destination).map_err(|why| {
            format!("it resolves to {}, which is not a public address. {why}", address.ip())
        })?;
        allowed.push(*address);
    }
    Ok(allowed)
}

fn resolve(destination: &Destination) -> io::Result<Vec<SocketAddr>> {
    if destination.host == "localhost" {
        let own: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        return Ok(own.map(|ip| SocketAddr::new(ip, destination.port)).into());
    }
    Ok((destination.bare_host(), destination.port).to_socket_addrs()?.collect())
}
