//! A remote server's address, the user's headers for it, and the HTTP client that reaches it.

use byleave_core::{Context, Failure, Result};
use byleave_host::caller::text_variable;
use std::time::Duration;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use url::{Host, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The transport sets these itself.
const OWN_HEADERS: [&str; 6] =
    ["accept", "content-length", "content-type", "host", "last-event-id", "transfer-encoding"];

pub struct Endpoint {
    url: Url,
    users_headers: HeaderMap,
    client: ureq::Agent,
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Replaces each `${NAME}`, so that a token need not be on the command line, where every user can read it.
fn with_variables(mut text: &str) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (name, after) =
            rest.split_once('}').ok_or_else(|| Failure::new("a header has `${` without `}`"))?;
        let value = text_variable(name).filter(|value| !value.is_empty()).ok_or_else(|| {
            Failure::new(format!("a header needs the variable {name}, which is not set"))
                .hint("set it where the client starts byleave")
        })?;
        expanded.extend([before, &value]);
        text = after;
    }
    Ok(expanded + text)
}

/// No message repeats the value, which may be a secret.
fn parse_header(text: &str) -> Result<(HeaderName, HeaderValue)> {
    let malformed = || Failure::new("a header has to look like `Name: value`");
    let (name, value) = text.split_once(':').ok_or_else(malformed)?;
    let name = HeaderName::try_from(name).map_err(|_| malformed())?;
    if OWN_HEADERS.contains(&name.as_str()) || name.as_str().starts_with("mcp-") {
        return Err(Failure::new(format!("byleave sets the header {name} itself")));
    }
    let mut value = HeaderValue::try_from(with_variables(value)?.trim())
        .map_err(|_| Failure::new(format!("the header {name} has a control character")))?;
    value.set_sensitive(true);
    Ok((name, value))
}

fn with_system_roots() -> TlsConfig {
    #[expect(deprecated, reason = "the other provider needs a large C library")]
    let provider = rustls::crypto::ring::default_provider();
    let found = rustls_native_certs::load_native_certs().certs;
    let roots = Vec::from_iter(found.iter().map(|root| Certificate::from_der(root).to_owned()));
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider.into())
        .root_certs(RootCerts::new_with_certs(&roots))
        .build()
}

impl Endpoint {
    pub fn new(address: &str, headers: &[String]) -> Result<Self> {
        let url = Url::parse(address).doing("read the server's address")?;
        if url.scheme() != "https" && !is_loopback(&url) {
            return Err(Failure::new("plain http is only for a server on this machine")
                .hint("use the server's https address"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Failure::new("the server's address holds a login")
                .hint("pass it as --header 'Authorization: Basic ${NAME}'"));
        }
        let users_headers = headers.iter().map(|text| parse_header(text)).collect::<Result<_>>()?;
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            // A redirect would take the user's headers and the session to an address that nobody chose.
            .max_redirects(0)
            // A server may close an idle connection just as it is used again, and a call cannot be sent twice.
            .max_idle_age(Duration::from_secs(2))
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .user_agent(concat!("byleave/", env!("CARGO_PKG_VERSION")));
        if url.scheme() == "https" {
            config = config.tls_config(with_system_roots());
        }
        if is_loopback(&url) {
            // A proxy has a loopback of its own, and could read plain HTTP.
            config = config.proxy(None);
        }
        Ok(Self { url, users_headers, client: config.build().into() })
    }

    /// For messages. The path and the query stay out, since some servers take a key there.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// `timeout` covers the reading of the answer too.
    pub fn send(
        &self,
        method: Method,
        headers: HeaderMap,
        body: impl ureq::AsSendBody,
        timeout: Option<Duration>,
    ) -> Result<Response<ureq::Body>> {
        let doing = format!("reach {}", self.origin());
        let mut request =
            Request::builder().method(method).uri(self.url.as_str()).body(body).doing(&doing)?;
        request.headers_mut().extend(self.users_headers.clone());
        request.headers_mut().extend(headers);
        let request = self.client.configure_request(request).timeout_global(timeout).build();
        self.client.run(request).doing(&doing)
    }
}
