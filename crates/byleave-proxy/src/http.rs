//! HTTP/1.1 as a server and as a client.
//!
//! Each connection from a sandbox has a thread and a runtime to itself. So code here may block, as it does while a
//! person is asked.

pub use crate::reach::Refusal;
use crate::reach::{Server, reach};
use crate::upstream::Route;
use crate::{ConnectPolicy, Destination};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, PROXY_AUTHORIZATION};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Some servers send many cookies.
const MAX_HEADERS: usize = 200;

pub fn whole(content: impl Into<Bytes>) -> Body {
    Full::new(content.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn streamed(body: Incoming) -> Body {
    body.map_err(io::Error::other).boxed_unsync()
}

impl Refusal {
    pub fn response(&self) -> Response<Body> {
        let mut response = Response::new(whole(format!("byleave: {}\n", self.reason)));
        *response.status_mut() = self.status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        response
    }
}

pub fn block_on<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(work)
}

pub fn asynchronous(stream: std::net::TcpStream) -> io::Result<tokio::net::TcpStream> {
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    tokio::net::TcpStream::from_std(stream)
}

/// Answers a connection's requests until it ends, or is upgraded.
pub async fn serve(
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    answer: impl AsyncFn(Request<Incoming>) -> Result<Response<Body>, Refusal>,
) -> io::Result<()> {
    let answer = &answer;
    let service = hyper::service::service_fn(|request| async move {
        Ok::<_, Infallible>(answer(request).await.unwrap_or_else(|refusal| refusal.response()))
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder
        .preserve_header_case(true)
        .half_close(true)
        .auto_date_header(false)
        .max_headers(MAX_HEADERS);
    builder
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades()
        .await
        .map_err(io::Error::other)
}

/// A connection to one server.
pub struct Client {
    pub destination: Destination,
    is_secure: bool,
    sender: SendRequest<Body>,
    /// `Some` if the other end is the user's proxy, with any login for that.
    relay: Option<Option<HeaderValue>>,
}

impl Client {
    pub async fn connect(
        destination: &Destination,
        tls: Option<Arc<ClientConfig>>,
        policy: &dyn ConnectPolicy,
    ) -> Result<Self, Refusal> {
        let route = if tls.is_some() { Route::Tunnel } else { Route::PlainHttp };
        Self::over(reach(destination, route, policy)?, tls, policy).await
    }

    pub(crate) async fn over(
        server: Server,
        tls: Option<Arc<ClientConfig>>,
        policy: &dyn ConnectPolicy,
    ) -> Result<Self, Refusal> {
        let Server { destination, stream: held, relay } = server;
        let is_secure = tls.is_some();
        let begin = async {
            let stream = asynchronous(held.try_clone()?)?;
            let Some(tls) = tls else { return shake_hands(stream, held).await };
            let name = destination.bare_host().to_owned().try_into().map_err(io::Error::other)?;
            shake_hands(tokio_rustls::TlsConnector::from(tls).connect(name, stream).await?, held)
                .await
        };
        let sender = begin.await.map_err(|error| {
            let reason = format!("no secure connection to {destination}: {error}");
            policy.report(&reason);
            Refusal::failed(reason)
        })?;
        Ok(Self { destination, is_secure, sender, relay: relay.map(|it| it.authorization()) })
    }

    /// Whether it can take another request.
    pub async fn is_open(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    /// Whichever host the request names, it goes to this one, and says so.
    pub async fn send(
        &mut self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Refusal> {
        let usual_port = if self.is_secure { 443 } else { 80 };
        let authority = match &self.destination {
            Destination { host, port } if *port == usual_port => host.clone(),
            destination => destination.to_string(),
        };
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let origin =
            if self.relay.is_some() { format!("http://{authority}") } else { String::new() };
        *request.uri_mut() = format!("{origin}{path}").parse().map_err(Refusal::failed)?;
        let headers = request.headers_mut();
        headers.insert(HOST, authority.parse().map_err(Refusal::failed)?);
        headers.remove("proxy-connection");
        headers.remove(PROXY_AUTHORIZATION);
        if let Some(Some(login)) = &self.relay {
            headers.insert(PROXY_AUTHORIZATION, login.clone());
        }
        let response = self.sender.send_request(request).await;
        response.map_err(|error| {
            Refusal::failed(format!("{} gave no answer: {error}", self.destination))
        })
    }
}

/// The policy can cut the connection for as long as it is `held`.
async fn shake_hands(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    held: Arc<std::net::TcpStream>,
) -> io::Result<SendRequest<Body>> {
    let mut builder = hyper::client::conn::http1::Builder::new();
    builder.preserve_header_case(true).title_case_headers(true).max_headers(MAX_HEADERS);
    let (sender, connection) =
        builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
    tokio::spawn(async move {
        let _ = connection.with_upgrades().await;
        drop(held);
    });
    Ok(sender)
}
