//! What the messages so far have settled, and the headers that follow from it.

use base64::Engine;
use serde_json::Value;
use std::collections::HashMap;
use ureq::http::{HeaderMap, HeaderName, HeaderValue};

pub const ID_HEADER: &str = "mcp-session-id";
/// In the stateless revision, each request names the revision under this key of its `_meta`.
const REVISION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

#[derive(Default)]
pub struct Session {
    pub id: Option<HeaderValue>,
    revision: Option<String>,
    is_stateless: bool,
    /// The schema of each tool's input, which says what arguments are repeated in headers.
    schemas: HashMap<String, Value>,
}

/// Wraps a value that a header could not carry as it is.
fn insert(headers: &mut HeaderMap, name: &str, value: &str) {
    let is_plain = value.bytes().all(|byte| matches!(byte, b' '..=b'~'))
        && value.trim() == value
        && !(value.starts_with("=?base64?") && value.ends_with("?="));
    let value = if is_plain {
        value.to_owned()
    } else {
        format!("=?base64?{}?=", base64::prelude::BASE64_STANDARD.encode(value))
    };
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        headers.insert(name, value);
    }
}

fn insert_arguments(headers: &mut HeaderMap, schema: &Value, argument: &Value) {
    if let Some(name) = schema["x-mcp-header"].as_str() {
        let name = format!("mcp-param-{name}");
        match argument {
            Value::String(text) => insert(headers, &name, text),
            Value::Bool(_) | Value::Number(_) => insert(headers, &name, &argument.to_string()),
            _ => {}
        }
    }
    for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
        insert_arguments(headers, inner, &argument[key]);
    }
}

impl Session {
    pub fn note_request(&mut self, request: &Value) {
        if request["method"] == "initialize" {
            *self = Self::default();
        } else if let Some(revision) = request["params"]["_meta"][REVISION_KEY].as_str() {
            self.revision = Some(revision.to_owned());
            self.is_stateless = true;
        }
    }

    pub fn note_result(&mut self, method: &str, result: &Value) {
        if method == "initialize" {
            self.revision = result["protocolVersion"].as_str().map(str::to_owned);
        } else if method == "tools/list" && self.is_stateless {
            for tool in result["tools"].as_array().into_iter().flatten() {
                if let Some(name) = tool["name"].as_str() {
                    self.schemas.insert(name.to_owned(), tool["inputSchema"].clone());
                }
            }
        }
    }

    /// For every HTTP request.
    pub fn headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        insert(&mut headers, "accept", "application/json, text/event-stream");
        if let Some(id) = &self.id {
            headers.insert(ID_HEADER, id.clone());
        }
        if let Some(revision) = &self.revision {
            insert(&mut headers, "mcp-protocol-version", revision);
        }
        headers
    }

    /// For a POST. The stateless revision repeats parts of the message in headers, for routers.
    pub fn headers_for(&self, message: &Value) -> HeaderMap {
        let mut headers = self.headers();
        insert(&mut headers, "content-type", "application/json");
        let Some(method) = message["method"].as_str().filter(|_| self.is_stateless) else {
            return headers;
        };
        insert(&mut headers, "mcp-method", method);
        let params = &message["params"];
        let name = match method {
            "tools/call" | "prompts/get" => params["name"].as_str(),
            _ if method.starts_with("resources/") => params["uri"].as_str(),
            _ if method.starts_with("tasks/") => params["taskId"].as_str(),
            _ => None,
        };
        if let Some(name) = name {
            insert(&mut headers, "mcp-name", name);
            if let ("tools/call", Some(schema)) = (method, self.schemas.get(name)) {
                insert_arguments(&mut headers, schema, &params["arguments"]);
            }
        }
        headers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_stateless_call_repeats_its_name_and_marked_arguments_in_headers() {
        let call = json!({ "method": "tools/call", "params": {
            "name": "grüß",
            "arguments": { "place": { "region": "eu" }, "text": "private" },
            "_meta": { REVISION_KEY: "2026-07-28" },
        }});
        let place = json!({ "properties": { "region": { "x-mcp-header": "Region" } } });
        let schema = json!({ "properties": { "place": place, "text": {} } });
        let mut session = Session::default();
        session.note_request(&call);
        session.note_result(
            "tools/list",
            &json!({ "tools": [{ "name": "grüß", "inputSchema": schema }] }),
        );
        let headers = session.headers_for(&call);
        assert_eq!(headers["mcp-protocol-version"], "2026-07-28");
        assert_eq!(headers["mcp-method"], "tools/call");
        assert_eq!(headers["mcp-name"], "=?base64?Z3LDvMOf?=");
        assert_eq!(headers["mcp-param-region"], "eu");
        assert!(headers.values().all(|value| value != "private"));
    }
}
