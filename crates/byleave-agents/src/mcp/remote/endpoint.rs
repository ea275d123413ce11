//! A remote server's address, the user's headers for it, and the HTTP client that reaches it.

use byleave_core::{Context, Failure, Result};
use byleave_host::caller::text_variable;
use byleave_protocol::http;
use std::time::Duration;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response};
use url::Url;

/// The transport sets these itself.
const OWN_HEADERS: [&str; 6] =
    ["accept", "content-length", "content-type", "host", "last-event-id", "transfer-encoding"];

pub struct Endpoint {
    url: Url,
    users_headers: HeaderMap,
    client: ureq::Agent,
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

impl Endpoint {
    pub fn new(address: &str, headers: &[String]) -> Result<Self> {
        let url = Url::parse(address).doing("read the server's address")?;
        if !http::is_private(&url) {
            return Err(Failure::new("plain http is only for a server on this machine")
                .hint("use the server's https address"));
        }
        if !url.username().is_empty() || url.password().is_some() {
            return Err(Failure::new("the server's address holds a login")
                .hint("pass it as --header 'Authorization: Basic ${NAME}'"));
        }
        let users_headers = headers.iter().map(|text| parse_header(text)).collect::<Result<_>>()?;
        let config = http::config(&url, None)?;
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
