//! What a hook tells its agent.

use serde_json::{Value, json};

#[derive(Debug)]
pub enum Reply {
    /// The agent goes on as it would have.
    Nothing,
    /// With the input that the tool has to be given instead, if any.
    Allow(Option<Value>),
    /// `stop` asks the agent to end the turn too.
    Refuse { reason: String, stop: bool },
    /// Text for the model.
    Context(String),
}

pub fn specific(event: &str, mut fields: Value) -> Value {
    fields["hookEventName"] = event.into();
    json!({ "hookSpecificOutput": fields })
}

impl Reply {
    /// The format that most agents share, as far as all of them take it.
    pub fn in_common_format(self, event: &str) -> Option<Value> {
        let is_question = event == "PermissionRequest";
        let fields = match self {
            Self::Allow(_) if is_question => json!({ "decision": { "behavior": "allow" } }),
            Self::Refuse { reason, .. } if is_question => {
                json!({ "decision": { "behavior": "deny", "message": reason } })
            }
            Self::Nothing | Self::Allow(None) => return None,
            Self::Allow(Some(input)) => {
                json!({ "permissionDecision": "allow", "updatedInput": input })
            }
            Self::Refuse { reason, stop } => {
                let reason = format!("byleave: {reason}");
                let mut answer = specific(
                    event,
                    json!({ "permissionDecision": "deny", "permissionDecisionReason": reason }),
                );
                if stop {
                    answer["continue"] = false.into();
                    answer["stopReason"] = "Stopped from byleave.".into();
                }
                return Some(answer);
            }
            Self::Context(text) => json!({ "additionalContext": text }),
        };
        Some(specific(event, fields))
    }
}
