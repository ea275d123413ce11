//! Which of a client's requests have to pass the gate, and what they ask for.

use crate::payload::Payload;
use crate::rpc::Message;
use byleave_core::{Context, Failure, Result};
use serde_json::Value;
use serde_json::value::RawValue;
use std::path::Path;

const SUBSCRIBE: &str = "resources/subscribe";

pub enum Gated {
    Tool,
    /// Reading or watching the resources at these addresses. Rules know it by the name of a tool.
    Resources {
        tool: &'static str,
        addresses: Vec<String>,
    },
}

/// Some JSON libraries match keys in any letter case, and would find a second method, tool or address.
fn has_lookalike_key(object: &Value, names: &[&str]) -> bool {
    object.as_object().into_iter().flatten().any(|(key, _)| {
        names.iter().any(|name| key != name && key.to_uppercase() == name.to_uppercase())
    })
}

/// The whole message, unless a server could take it for something other than the gate does.
pub fn read_strictly(message: &Message) -> Result<Value> {
    let whole = message.strictly()?;
    let params = &whole["params"];
    if has_lookalike_key(&whole, &["method", "params"])
        || has_lookalike_key(params, &["name", "arguments", "uri", "notifications"])
        || has_lookalike_key(&params["notifications"], &["resourceSubscriptions"])
    {
        return Err(Failure::new("a key appears in two spellings"));
    }
    Ok(whole)
}

impl Gated {
    /// `None` for a message that may pass as it is.
    pub fn of(message: &Message, params: &Value) -> Result<Option<Self>> {
        let resources = |tool, addresses: Value| match serde_json::from_value(addresses) {
            Ok(addresses) => Ok(Self::Resources { tool, addresses }),
            Err(_) => Err(Failure::new("a resource's address has to be text")),
        };
        let watched = &params["notifications"]["resourceSubscriptions"];
        let watches_nothing = watched.is_null() || watched.as_array().is_some_and(Vec::is_empty);
        let gated = match message.method.as_deref() {
            Some("tools/call") if params["name"].is_string() => Self::Tool,
            Some("tools/call") => return Err(Failure::new("a call needs a tool's name")),
            Some("resources/read") => resources("resources/read", [params["uri"].clone()].into())?,
            Some(SUBSCRIBE) => resources(SUBSCRIBE, [params["uri"].clone()].into())?,
            // This is how a client subscribes in the stateless revision.
            Some("subscriptions/listen") if !watches_nothing => {
                resources(SUBSCRIBE, watched.clone())?
            }
            _ => return Ok(None),
        };
        if message.id.is_null() {
            return Err(Failure::new("a request needs an id"));
        }
        Ok(Some(gated))
    }

    /// What the person is shown, and the seal covers.
    pub fn payload(&self, message: &Message, cwd: &Path) -> Result<Payload> {
        #[derive(serde::Deserialize)]
        struct Call {
            name: String,
            arguments: Option<Box<RawValue>>,
        }
        match self {
            Self::Tool => {
                let call: Call =
                    serde_json::from_str(message.raw_params()).doing("read the call")?;
                Payload::of_call(call.name, call.arguments, cwd.to_owned())
            }
            Self::Resources { tool, .. } => {
                Payload::of_call((*tool).to_owned(), message.params.clone(), cwd.to_owned())
            }
        }
    }
}
