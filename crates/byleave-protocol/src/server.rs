//! A client of a team's server.

use crate::http;
use crate::machine::MachineCall;
use byleave_core::machine::ServerAddress;
use byleave_core::{Code, Context, Failure, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::time::Duration;
use ureq::http::{Request, Response};
use url::Url;

/// Trying a draft against a long history takes the longest.
const PATIENCE: Duration = Duration::from_secs(100);
const MAX_REPLY: u64 = 64 << 20;

/// Reads an address as a person types it, with the proxy that this process's environment has for it.
pub fn address(typed: &str, authorities: Option<&Path>) -> Result<ServerAddress> {
    let typed = typed.trim();
    let with_scheme = if typed.contains("://") { typed.into() } else { format!("https://{typed}") };
    let url = Url::parse(&with_scheme).doing("read the server's address")?;
    if !http::is_private(&url) {
        return Err(Failure::new("plain HTTP is only for a server on this machine")
            .hint("use the server's https:// address"));
    }
    let url = format!("{}/", url.origin().ascii_serialization());
    let uri = url.parse().doing("read the server's address")?;
    let proxy = ureq::Proxy::try_from_env().filter(|proxy| !proxy.is_no_proxy(&uri));
    let authorities = authorities.map(std::path::absolute).transpose().doing("find the file")?;
    Ok(ServerAddress {
        url,
        authorities: authorities.map(Into::into),
        proxy: proxy.map(|proxy| proxy.uri().to_string()),
    })
}

#[derive(Clone)]
pub struct Server {
    agent: ureq::Agent,
    url: String,
    authorization: String,
}

#[derive(Deserialize)]
struct Problem {
    code: Code,
    detail: String,
    hint: Option<String>,
}

impl Server {
    /// Nothing is sent yet.
    pub fn new(address: &ServerAddress, token: &str) -> Result<Self> {
        let url = Url::parse(&address.url).doing("read the server's address")?;
        let proxy = address.proxy.as_deref().filter(|_| !http::is_loopback(&url));
        let config = http::config(&url, address.authorities.as_ref().map(|file| file.path()))?
            .proxy(proxy.map(ureq::Proxy::new).transpose().doing("read the proxy's address")?)
            .timeout_connect(Some(Duration::from_secs(10)));
        let authorization = format!("Bearer {}", token.trim());
        Ok(Self { agent: config.build().into(), url: address.url.clone(), authorization })
    }

    /// `path` is below `/api/v1`.
    pub fn api<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: Option<&serde_json::Value>,
    ) -> Result<T> {
        let body = body.map(ToString::to_string).unwrap_or_default();
        parse_reply(self.send(method, &format!("api/v1{path}"), body, PATIENCE)?.body())
    }

    /// The text at a path below `/api/v1`, and the query of its next page.
    pub fn page(&self, path: &str) -> Result<(String, Option<String>)> {
        let reply = self.send("GET", &format!("api/v1{path}"), String::new(), PATIENCE)?;
        let link = reply.headers().get("link").and_then(|link| link.to_str().ok());
        let next = link.and_then(|link| Some(link.strip_prefix('<')?.split_once('>')?.0.into()));
        Ok((reply.into_body(), next))
    }

    pub fn call<C: MachineCall>(&self, call: &C) -> Result<C::Reply> {
        let patience = Duration::from_secs(C::PATIENCE_SECONDS);
        parse_reply(
            self.send("POST", C::PATH.trim_start_matches('/'), json(call)?, patience)?.body(),
        )
    }

    fn send(
        &self,
        method: &str,
        path: &str,
        body: String,
        patience: Duration,
    ) -> Result<Response<String>> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.url))
            .header("authorization", &self.authorization)
            .body(body)
            .map_err(|_| Failure::new("that is no token").code(Code::Unauthorized))?;
        let request = self.agent.configure_request(request).timeout_global(Some(patience)).build();
        let (parts, mut body) =
            self.agent.run(request).map_err(|it| self.unreachable(it))?.into_parts();
        let text = body.with_config().limit(MAX_REPLY).read_to_string();
        let text = text.map_err(|error| self.unreachable(error))?;
        if parts.status.is_success() {
            return Ok(Response::from_parts(parts, text));
        }
        Err(match serde_json::from_str(&text) {
            Ok(Problem { code, detail, hint }) => {
                Failure { code, cause: detail, hint, refused: parts.status.is_client_error() }
            }
            Err(_) => self.unreachable(format!("it answered {}", parts.status)),
        })
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Failure {
        let failure = Failure::new(format!("cannot reach {}: {cause}", self.url));
        let hint = if failure.cause.contains("certificate") {
            "if your organisation has its own certificate authority, name its file with --ca-cert"
        } else if failure.cause.contains("corrupt message") {
            "it does not speak HTTPS there; on this machine's own loopback, begin the address with http://"
        } else {
            "check the address and the network"
        };
        failure.hint(hint).code(Code::Unavailable)
    }
}

fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).doing("encode a call")
}

pub fn parse_reply<T: DeserializeOwned>(text: &str) -> Result<T> {
    let text = if text.is_empty() { "null" } else { text };
    serde_json::from_str(text).doing("read the server's reply")
}
