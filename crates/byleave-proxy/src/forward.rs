//! Takes a program's HTTP requests, and passes each on to its server.

use crate::http::{self, Body, Client, Refusal};
use crate::reach::{Server, reach};
use crate::upstream::Route;
use crate::{ConnectPolicy, Destination, tunnel};
use hyper::body::Incoming;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use std::cell::Cell;
use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::Arc;

/// The first byte of a TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;

/// One connection from a sandbox.
struct Forwarder<'a> {
    policy: &'a dyn ConnectPolicy,
    tls: Option<Arc<ClientConfig>>,
    /// The connection that served the last request.
    server: Cell<Option<Client>>,
    /// The client's side and the server's, once they have agreed to speak another protocol, such as WebSocket.
    upgrade: Cell<Option<(OnUpgrade, OnUpgrade)>>,
}

impl<'a> Forwarder<'a> {
    fn new(policy: &'a dyn ConnectPolicy, tls: Option<Arc<ClientConfig>>) -> Self {
        Self { policy, tls, server: Cell::default(), upgrade: Cell::default() }
    }

    async fn server(&self, destination: &Destination) -> Result<Client, Refusal> {
        if let Some(mut last) = self.server.take().filter(|last| last.destination == *destination)
            && last.is_open().await
        {
            return Ok(last);
        }
        Client::connect(destination, self.tls.clone(), self.policy).await
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
        destination: &Destination,
    ) -> Result<Response<Body>, Refusal> {
        let clients_side = upgrade::on(&mut request);
        let mut request = request.map(http::streamed);
        let mut server = self.server(destination).await?;
        let credentials = self.policy.credentials().filter(|it| it.has_any_for(destination));
        if let Some(credentials) = credentials {
            let authorised =
                credentials.authorise(request, destination, self.tls.is_some(), self.policy).await;
            let was_asked;
            (request, was_asked) =
                authorised.inspect_err(|refusal| self.policy.report(&refusal.reason))?;
            if was_asked {
                // The server may have tired of waiting.
                server = Client::connect(destination, self.tls.clone(), self.policy).await?;
            }
        }
        let mut response = server.send(request).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.upgrade.set(Some((clients_side, upgrade::on(&mut response))));
        }
        self.server.set(Some(server));
        let response = response.map(http::streamed);
        Ok(match credentials {
            Some(credentials) => credentials.strike_from(response),
            None => response,
        })
    }

    async fn follow_upgrade(&self) -> io::Result<()> {
        let Some((client, server)) = self.upgrade.take() else { return Ok(()) };
        let mut client = TokioIo::new(client.await.map_err(io::Error::other)?);
        let mut server = TokioIo::new(server.await.map_err(io::Error::other)?);
        tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}

fn destination_of(request: &Request<Incoming>) -> Result<Destination, Refusal> {
    let uri = request.uri();
    let usual_port = match uri.scheme_str() {
        _ if request.method() == Method::CONNECT => Some(443),
        Some("http") => Some(80),
        _ => None,
    };
    let destination = uri
        .host()
        .zip(usual_port)
        .and_then(|(host, usual)| Destination::new(host, uri.port_u16().unwrap_or(usual)));
    destination.ok_or_else(|| Refusal {
        status: StatusCode::BAD_REQUEST,
        reason: "this is a proxy; send CONNECT, or a request for an http:// URL".into(),
    })
}

/// Each request names its own destination.
pub fn serve_as_proxy(client: TcpStream, policy: &dyn ConnectPolicy) -> io::Result<()> {
    let (forwarder, tunnel) = (Forwarder::new(policy, None), Cell::new(None));
    let answer = async |request: Request<Incoming>| {
        let destination = destination_of(&request)?;
        if request.method() != Method::CONNECT {
            return forwarder.forward(request, &destination).await;
        }
        tunnel.set(Some((reach(&destination, Route::Tunnel, policy)?, upgrade::on(request))));
        Ok(Response::new(http::whole("")))
    };
    let tunnel = http::block_on(async {
        http::serve(http::asynchronous(client)?, answer).await?;
        forwarder.follow_upgrade().await?;
        let Some((server, upgrade)) = tunnel.take() else { return Ok(None) };
        let upgraded = upgrade.await.map_err(io::Error::other)?;
        let parts = upgraded
            .downcast::<TokioIo<tokio::net::TcpStream>>()
            .map_err(|_| io::ErrorKind::InvalidData)?;
        Ok(Some((parts.io.into_inner().into_std()?, parts.read_buf, server)))
    })?;
    let Some((client, early, server)) = tunnel else { return Ok(()) };
    client.set_nonblocking(false)?;
    if early.is_empty() {
        return carry(client, server, policy);
    }
    (&*server.stream).write_all(&early)?;
    tunnel::join(&client, &server.stream);
    Ok(())
}

/// For a connection whose server has been reached.
pub fn carry(client: TcpStream, server: Server, policy: &dyn ConnectPolicy) -> io::Result<()> {
    let has_credential = policy.credentials().is_some_and(|it| it.has_any_for(&server.destination));
    if has_credential || server.relay.is_some() {
        return serve_as_server(client, server, policy);
    }
    tunnel::join(&client, &server.stream);
    Ok(())
}

/// The client takes this for the server itself, and speaks HTTP with or without TLS.
fn serve_as_server(
    client: TcpStream,
    server: Server,
    policy: &dyn ConnectPolicy,
) -> io::Result<()> {
    let (mut first, destination) = ([0], server.destination.clone());
    client.set_read_timeout(None)?;
    client.peek(&mut first)?;
    let credentials =
        policy.credentials().filter(|_| first == [TLS_HANDSHAKE] && server.relay.is_none());
    let forwarder = Forwarder::new(policy, credentials.map(|it| it.client_config()).transpose()?);
    let answer = async |request| forwarder.forward(request, &destination).await;
    http::block_on(async {
        let client = http::asynchronous(client)?;
        let connected = Client::over(server, forwarder.tls.clone(), policy).await;
        forwarder.server.set(Some(connected.map_err(|refusal| io::Error::other(refusal.reason))?));
        let Some(credentials) = credentials else {
            http::serve(client, answer).await?;
            return forwarder.follow_upgrade().await;
        };
        let acceptor =
            tokio_rustls::TlsAcceptor::from(credentials.authority.server_config(&destination)?);
        let client = acceptor.accept(client).await.inspect_err(|error| {
            policy.report(&format!(
                "a program broke off its connection to {destination} ({error}). byleave answers for that host, since a \
                 credential is for it, so the program has to speak HTTP/1.1 and trust the certificates in $SSL_CERT_FILE"
            ));
        })?;
        http::serve(client, answer).await?;
        forwarder.follow_upgrade().await
    })
}
