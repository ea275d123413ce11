//! Tells the HTTP requests that only read from those that may change something.

use crate::Destination;
use hyper::Method;
use hyper::http::request::Parts;
use serde::Deserialize;

/// They are sent by POST, and only read.
const READS_BY_POST: &[&str] =
    &["/-/npm/v1/security/advisories/bulk", "/-/npm/v1/security/audits/quick"];
/// With one of these, a server takes a request for one of another kind.
const OVERRIDES: &[&str] =
    &["x-http-method-override", "x-http-method", "x-method-override", "upgrade"];

/// A request with a credential, as a person is asked about it.
pub struct ApiCall<'a> {
    pub credential: &'a str,
    pub destination: &'a Destination,
    pub method: &'a str,
    /// With the query.
    pub path: &'a str,
    /// Those that change what it means.
    pub overrides: Vec<String>,
    pub body: &'a [u8],
}

pub fn overrides(head: &Parts) -> Vec<String> {
    let present = head.headers.iter().filter(|(name, _)| OVERRIDES.contains(&name.as_str()));
    present
        .map(|(name, value)| format!("{name}: {}", String::from_utf8_lossy(value.as_bytes())))
        .collect()
}

/// A second `query` is an error, so the server cannot be shown another one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GraphQl {
    query: String,
    #[serde(default, rename = "variables")]
    _variables: serde::de::IgnoredAny,
    #[serde(default, rename = "operationName")]
    _operation_name: serde::de::IgnoredAny,
}

/// Only a mutation changes anything, and it has to be spelled out. Finding the word elsewhere merely asks.
fn may_be_mutation(query: &str) -> bool {
    query.split(|c: char| !c.is_ascii_alphabetic()).any(|word| word == "mutation")
}

pub fn only_reads(head: &Parts, body: &[u8]) -> bool {
    let path = head.uri.path();
    let query = percent_encoding::percent_decode_str(head.uri.query().unwrap_or_default())
        .decode_utf8_lossy();
    let is_graphql = path.ends_with("/graphql");
    if !overrides(head).is_empty()
        || query.contains("_method")
        || (is_graphql && (may_be_mutation(&query) || (!query.is_empty() && !body.is_empty())))
    {
        return false;
    }
    let has_type = |wanted: &str| {
        head.headers
            .get("content-type")
            .is_some_and(|it| it.as_bytes().starts_with(wanted.as_bytes()))
    };
    match head.method {
        Method::GET | Method::HEAD | Method::OPTIONS => body.is_empty(),
        Method::POST if is_graphql => {
            let is_query =
                serde_json::from_slice(body).is_ok_and(|it: GraphQl| !may_be_mutation(&it.query));
            // As a form, the same bytes could have another `query` in them.
            is_query
                && body.trim_ascii_start().starts_with(b"{")
                && (has_type("application/json") || !body.contains(&b'&'))
        }
        Method::POST if path.ends_with("/git-upload-pack") => {
            has_type("application/x-git-upload-pack-request")
        }
        Method::POST => READS_BY_POST.iter().any(|end| path.ends_with(end)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads(method: &str, path: &str, header: (&str, &str), body: &str) -> bool {
        let request = hyper::Request::builder().method(method).uri(path).header(header.0, header.1);
        only_reads(&request.body(()).unwrap().into_parts().0, body.as_bytes())
    }

    #[test]
    fn a_change_is_not_taken_for_a_read() {
        let json = ("content-type", "application/json");
        assert!(reads("GET", "/repos?page=2", json, ""));
        assert!(reads(
            "POST",
            "/graphql",
            json,
            r#"{"query":"query { a }","variables":{"t":"a mutation"}}"#
        ));
        let changes = [
            ("DELETE", "/repos/a", json, ""),
            ("GET", "/repos/a", ("x-http-method-override", "DELETE"), ""),
            ("GET", "/repos/a?%5Fmethod=DELETE", json, ""),
            ("GET", "/graphql?query=%6Dutation{a}", json, ""),
            ("POST", "/graphql", json, r#"{"query":"\u006dutation{a}"}"#),
            ("POST", "/graphql", json, r#"{"query":"{a}","query":"mutation{a}"}"#),
            ("POST", "/graphql", json, r#"{"query":"{a}","extensions":{"persistedQuery":1}}"#),
            ("POST", "/graphql", json, r#"["{a}"]"#),
            (
                "POST",
                "/graphql",
                ("content-type", "text/plain"),
                r#"{"query":"{a}","variables":"&query=mutation{a}&"}"#,
            ),
            ("POST", "/repos/a/issues/git-upload-pack", json, "{}"),
        ];
        for (method, path, header, body) in changes {
            assert!(!reads(method, path, header, body), "{method} {path} {body}");
        }
    }
}
