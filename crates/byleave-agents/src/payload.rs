//! A hook's input, which the agents write alike.

use byleave_core::text::{digest, shorten_end};
use byleave_core::{Failure, Result};
use serde::Deserialize;
use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;
use std::collections::HashSet;
use std::path::PathBuf;

pub const MAX_SIZE: usize = 16 << 20;

#[derive(Debug, Default, Deserialize)]
pub struct Payload {
    #[serde(alias = "hookName")]
    pub hook_event_name: String,
    #[serde(alias = "sessionId")]
    pub session_id: String,
    pub cwd: PathBuf,
    /// An agent names its turn by one of these two, or not at all.
    pub prompt_id: Option<String>,
    pub turn_id: Option<String>,
    /// Set in a subagent.
    pub agent_id: Option<String>,
    /// The kind of subagent, such as `Explore`.
    pub agent_type: Option<String>,
    /// Who started the subagent, if the agent says so.
    pub parent_agent_id: Option<String>,
    pub source: Option<String>,
    /// Why a conversation ends.
    #[serde(default)]
    pub reason: Value,
    pub prompt: Option<Box<RawValue>>,
    pub transcript_path: Option<PathBuf>,
    #[serde(default, alias = "toolName")]
    pub tool_name: String,
    #[serde(alias = "toolInput")]
    pub tool_input: Option<Box<RawValue>>,
    pub tool_use_id: Option<String>,
    /// Set if the agent has turned another call into this one.
    pub parent_tool_use_id: Option<String>,
    /// Whether this call has come to the hook before, in another form.
    #[serde(skip)]
    pub is_repeated: bool,
    #[serde(default)]
    pub tool_target_is_remote: bool,
    pub permission_mode: Option<String>,
    /// What byleave's own plugin reports beside the call, in an agent that takes plugins instead of hooks.
    #[serde(default)]
    pub plugin: Value,
    #[serde(skip)]
    pub input: Value,
}

pub fn unreadable(error: serde_json::Error) -> Failure {
    Failure::new(format!("the hook's input is not a valid payload: {error}"))
}

impl Payload {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.len() > MAX_SIZE {
            return Err(Failure::new("the hook's input is larger than 16 MiB")
                .hint("do this in smaller pieces"));
        }
        check_unambiguous(bytes).map_err(unreadable)?;
        let mut payload: Self = serde_json::from_slice(bytes).map_err(unreadable)?;
        payload.input = serde_json::from_str(payload.raw_input()).map_err(unreadable)?;
        payload.session_id =
            shared_session(payload.session_id, &payload.agent_id, &payload.parent_agent_id);
        if !payload.cwd.is_absolute() {
            return Err(Failure::new("the hook's input has no absolute `cwd`"));
        }
        Ok(payload)
    }

    /// A tool call that came by a protocol instead of a hook.
    pub fn of_call(
        tool_name: String,
        tool_input: Option<Box<RawValue>>,
        cwd: PathBuf,
    ) -> Result<Self> {
        let mut payload = Self { tool_name, tool_input, cwd, ..Self::default() };
        payload.input = serde_json::from_str(payload.raw_input()).map_err(Failure::new)?;
        Ok(payload)
    }

    pub fn raw_input(&self) -> &str {
        self.tool_input.as_deref().map_or("null", RawValue::get)
    }

    /// Where the agent names no turn, it is the session's current one.
    pub fn turn(&self, current: Option<&str>) -> String {
        self.turn_id
            .as_deref()
            .or(self.agent_id.as_deref())
            .or(self.prompt_id.as_deref())
            .or(current)
            .unwrap_or_default()
            .to_owned()
    }

    /// Where the agent gives a call no id, `key`, the digest of its input, stands in.
    pub fn call(&self, turn: &str, key: &str) -> String {
        self.tool_use_id
            .as_deref()
            .or(self.optional("approval_id").filter(|_| self.tool_name == "write_stdin"))
            .map_or_else(|| format!("{turn}:{key}"), str::to_owned)
    }

    /// An agent may report on a background command with a prompt of its own, in the middle of a turn too.
    pub fn is_notice(&self) -> bool {
        self.prompt.as_ref().is_some_and(|prompt| prompt.get().starts_with("\"<task-notification>"))
    }

    /// What the user has told the agent, if this event has it.
    pub fn prompt_text(&self) -> Option<String> {
        serde_json::from_str(self.prompt.as_ref().filter(|_| !self.is_notice())?.get()).ok()
    }

    /// A name that tells this subagent from others of its kind.
    pub fn subagent(&self) -> Option<String> {
        let id = &digest(self.agent_id.as_ref()?)[..4];
        Some(match &self.agent_type {
            Some(kind) => format!("{} {id}", shorten_end(kind, 30)),
            None => id.to_owned(),
        })
    }

    pub fn optional(&self, field: &str) -> Option<&str> {
        self.input.get(field)?.as_str()
    }

    pub fn field(&self, field: &str) -> Result<&str> {
        self.optional(field).ok_or_else(|| {
            Failure::new(format!("the input of {} has no text `{field}`", self.tool_name))
        })
    }
}

/// A subagent works in its parent's session, also where the agent gives it one of its own under the subagent's id.
fn shared_session(session: String, agent: &Option<String>, parent: &Option<String>) -> String {
    match (agent, parent) {
        (Some(agent), Some(parent)) if *agent == session => parent.clone(),
        _ => session,
    }
}

/// The agent's id for the session, by which an input finds its supervisor.
pub fn session_of(bytes: &[u8]) -> Result<String> {
    #[derive(Deserialize)]
    struct Route {
        #[serde(alias = "sessionId")]
        session_id: String,
        agent_id: Option<String>,
        parent_agent_id: Option<String>,
    }
    match serde_json::from_slice::<Route>(bytes) {
        Ok(route) if bytes.len() <= MAX_SIZE => {
            Ok(shared_session(route.session_id, &route.agent_id, &route.parent_agent_id))
        }
        // This says better what is wrong.
        _ => Payload::parse(bytes).map(|payload| payload.session_id),
    }
}

/// The event of an input that may be unusable otherwise.
pub fn event_of(bytes: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Event {
        #[serde(alias = "hookName")]
        hook_event_name: String,
    }
    serde_json::from_slice::<Event>(bytes).ok().map(|event| event.hook_event_name)
}

pub fn check_unambiguous(bytes: &[u8]) -> serde_json::Result<()> {
    serde_json::from_slice::<Unambiguous>(bytes).map(drop)
}

/// JSON in which no object has a key twice, since readers disagree about which one counts. Reading it also applies
/// serde_json's limit of 128 levels.
struct Unambiguous;

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($kind:ty)?)),*) => {$(
        fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = Self;

    accept!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut keys = HashSet::new();
        while let Some((key, Self)) = entries.next_entry::<String, Self>()? {
            if let Some(key) = keys.replace(key) {
                return Err(A::Error::custom(format!(
                    "the key `{}` appears twice",
                    byleave_core::text::shorten(&key, 60)
                )));
            }
        }
        Ok(self)
    }
}
