//! Tells the HTTP requests that only read from those that may change something.

use crate::Destination;
use hyper::Method;
use hyper::http::request::Parts;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::collections::HashMap;
use std::io::{BufReader, Read};

/// All that npm, pnpm and Yarn put into the older kind of audit.
const QUICK_AUDIT_FIELDS: &[&str] = &[
    "name",
    "version",
    "requires",
    "dependencies",
    "dev",
    "install",
    "integrity",
    "metadata",
    "remove",
];
/// Once it is unpacked. A larger audit asks.
const MAX_AUDIT: u64 = 64 << 20;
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
    _variables: IgnoredAny,
    #[serde(default, rename = "operationName")]
    _operation_name: IgnoredAny,
}

/// Only a mutation changes anything, and it has to be spelled out. Finding the word elsewhere merely asks.
fn may_be_mutation(query: &str) -> bool {
    query.split(|c: char| !c.is_ascii_alphabetic()).any(|word| word == "mutation")
}

fn fields_of<Value: DeserializeOwned>(head: &Parts, body: &[u8]) -> Option<HashMap<String, Value>> {
    if head.headers.get("content-encoding").is_some_and(|it| it == "gzip") {
        let unpacked = flate2::read::MultiGzDecoder::new(body).take(MAX_AUDIT);
        serde_json::from_reader(BufReader::new(unpacked)).ok()
    } else {
        serde_json::from_slice(body).ok()
    }
}

/// npm's audit is sent by POST. The end of the path proves little, since an API may take it for a file's name.
fn is_audit(head: &Parts, body: &[u8]) -> bool {
    match head.uri.path().rsplit_once("/-/npm/v1/security/") {
        Some((_, "advisories/bulk")) => fields_of::<Vec<String>>(head, body).is_some(),
        Some((_, "audits/quick")) => fields_of::<IgnoredAny>(head, body).is_some_and(|fields| {
            fields.keys().all(|name| QUICK_AUDIT_FIELDS.contains(&name.as_str()))
        }),
        _ => false,
    }
}

fn is_json(head: &Parts) -> bool {
    let mut types = head.headers.get_all("content-type").iter();
    let first = types.next().and_then(|it| it.to_str().ok()?.split(';').next());
    first.is_some_and(|it| it.trim().eq_ignore_ascii_case("application/json"))
        && types.next().is_none()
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
    match head.method {
        Method::GET | Method::HEAD | Method::OPTIONS => body.is_empty(),
        Method::POST if is_graphql => {
            let is_query =
                serde_json::from_slice(body).is_ok_and(|it: GraphQl| !may_be_mutation(&it.query));
            // As a form, the same bytes could have another `query` in them.
            is_query
                && body.trim_ascii_start().starts_with(b"{")
                && (is_json(head) || !body.contains(&b'&'))
        }
        Method::POST => is_json(head) && head.uri.query().is_none() && is_audit(head, body),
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
        assert!(reads(
            "POST",
            "/npm/-/npm/v1/security/advisories/bulk",
            json,
            r#"{"pad":["1.0.0"]}"#
        ));
        assert!(reads(
            "POST",
            "/-/npm/v1/security/audits/quick",
            json,
            r#"{"name":"a","requires":{}}"#
        ));
        let new_file = r#"{"content":"eA==","branch":"main"}"#;
        let changes = [
            ("POST", "/repos/a/contents/-/npm/v1/security/advisories/bulk", json, new_file),
            ("POST", "/repos/a/contents/-/npm/v1/security/audits/quick", json, new_file),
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
