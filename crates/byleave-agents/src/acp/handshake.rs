//! Changes what the editor offers in `initialize` to what the proxy can relay.

use serde_json::{Value, json};

/// How an editor of JetBrains' offers the same as `subagents`, in a list under `_meta`.
const SUBAGENT_SESSIONS: &str = "nativeSubagentSessions";

pub(super) fn to_version_1(params: &mut Value) {
    let Some(params) = params.as_object_mut() else { return };
    params.insert("protocolVersion".into(), 1.into());
    // Version 2 has shorter names.
    for (new, old) in [("capabilities", "clientCapabilities"), ("info", "clientInfo")] {
        if let Some(value) = params.remove(new) {
            params.entry(old).or_insert(value);
        }
    }
    if let Some(offered) = params.get_mut("clientCapabilities") {
        withhold_subagent_sessions(offered);
    }
}

/// A subagent would get a session of its own, which the editor has not opened and which so has no mode.
fn withhold_subagent_sessions(offered: &mut Value) {
    match offered {
        Value::Object(fields) => {
            fields.remove("subagents");
            for field in fields.values_mut() {
                withhold_subagent_sessions(field);
            }
        }
        Value::Array(names) => names.retain(|name| name != SUBAGENT_SESSIONS),
        _ => {}
    }
}

/// The known agents work on the disk anyway, and an edit sent through the editor would be asked about twice.
pub(super) fn withhold_files_and_terminals(params: &mut Value) {
    if let Some(offered) = params.get_mut("clientCapabilities").and_then(Value::as_object_mut) {
        offered.insert("fs".into(), json!({ "readTextFile": false, "writeTextFile": false }));
        offered.insert("terminal".into(), false.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offer_of_version_2_keeps_all_but_sessions_for_subagents() {
        let meta = |names: &[&str]| json!({ "jetbrains": { "air": { "capabilities": names } } });
        let offered = json!({ "subagents": {}, "terminal": true, "_meta": meta(&["other", SUBAGENT_SESSIONS]) });
        let mut params =
            json!({ "protocolVersion": 2, "capabilities": offered, "info": { "name": "e" } });
        to_version_1(&mut params);
        let kept = json!({ "terminal": true, "_meta": meta(&["other"]) });
        assert_eq!(
            params,
            json!({ "protocolVersion": 1, "clientCapabilities": kept, "clientInfo": { "name": "e" } })
        );
    }
}
