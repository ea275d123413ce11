//! Offers byleave's modes to the editor in place of the agent's, both as modes and as a config option.

use super::Proxy;
use crate::rpc::{Message, lock};
use byleave_core::mode::Mode;
use byleave_core::{Failure, Result};
use byleave_protocol::call::SetMode;
use serde_json::{Value, json};

fn title(mode: Mode) -> &'static str {
    match mode {
        Mode::AskAlways => "Ask every time",
        Mode::ReadOnly => "Read only",
        Mode::Ask => "Ask before changes",
        Mode::Sandbox => "Sandbox",
        Mode::FullAccess => "Full access",
    }
}

impl Proxy {
    fn offered(&self, current: Mode, key: &str) -> Vec<Value> {
        let modes = Mode::ALL.iter().filter(|mode| {
            **mode != Mode::FullAccess || self.offers_full_access || current == Mode::FullAccess
        });
        modes.map(|mode| json!({ key: mode, "name": title(*mode), "description": mode.description() })).collect()
    }

    pub(super) fn modes(&self, current: Mode) -> Value {
        json!({ "currentModeId": current, "availableModes": self.offered(current, "id") })
    }

    /// Sets `configOptions` to byleave's mode and the agent's other options, which are remembered if it has any there.
    pub(super) fn with_mode_option(&self, name: &str, holder: &mut Value) {
        let mut state = lock(&self.state);
        let Some(session) = state.sessions.get_mut(name) else { return };
        if let Some(options) = holder["configOptions"].as_array() {
            session.options = options
                .iter()
                .filter(|option| option["id"] != "mode" && option["category"] != "mode")
                .cloned()
                .collect();
        }
        let mode = json!({
            "id": "mode",
            "name": "Mode",
            "category": "mode",
            "type": "select",
            "currentValue": session.mode,
            "options": self.offered(session.mode, "value"),
        });
        holder["configOptions"] = [mode].into_iter().chain(session.options.clone()).collect();
    }

    pub(super) fn set_mode(&self, session: &str, mode: Mode) -> Result<Mode> {
        Ok(self
            .call(&SetMode { session: session.to_owned(), mode, warned: self.offers_full_access })?
            .mode)
    }

    pub(super) fn choose_mode(
        &self,
        message: &Message,
        name: &str,
        field: &str,
        params: &Value,
    ) -> Result<()> {
        let session = self.session(name)?;
        let mode = params[field].as_str().unwrap_or_default().parse().map_err(Failure::new)?;
        let _telling = lock(&self.telling_mode);
        self.tell_mode(name, self.set_mode(&session.id, mode)?);
        let mut result = json!({});
        if field == "value" {
            self.with_mode_option(name, &mut result);
        }
        self.editor.reply(&message.id, result);
        Ok(())
    }

    /// Tells the editor, if it is news.
    pub(super) fn tell_mode(&self, name: &str, mode: Mode) {
        if lock(&self.state)
            .sessions
            .get_mut(name)
            .is_some_and(|session| std::mem::replace(&mut session.mode, mode) != mode)
        {
            let mut options = json!({ "sessionUpdate": "config_option_update" });
            self.with_mode_option(name, &mut options);
            self.update(
                name,
                json!({ "sessionUpdate": "current_mode_update", "currentModeId": mode }),
            );
            self.update(name, options);
        }
    }
}
