//! Ties each of the editor's sessions to one of byleave's.

use super::Proxy;
use crate::rpc::lock;
use byleave_core::mode::Mode;
use byleave_core::text::OsText;
use byleave_core::{Context, Failure, Result, Timestamp};
use byleave_host::path::resolve;
use byleave_protocol::call::{AddRoots, EndSession};
use byleave_supervisor::news::Step;
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(Clone)]
pub(super) struct EditorSession {
    /// byleave's id for it.
    pub id: String,
    pub cwd: PathBuf,
    /// The mode of which the editor was last told.
    pub mode: Mode,
    pub turn: String,
    /// The agent's other config options.
    pub options: Vec<Value>,
}

/// A session that the agent has been asked to open.
pub(super) struct Opening {
    asked_at: Timestamp,
    cwd: PathBuf,
    roots: Vec<OsText>,
    continues: bool,
    /// A fork starts in the mode of its source.
    inherited: Option<Mode>,
    /// Where its hooks look for its name.
    name_file: Option<PathBuf>,
}

pub(super) fn opens_session(method: &str) -> bool {
    ["session/new", "session/load", "session/resume", "session/fork"].contains(&method)
}

impl Proxy {
    pub(super) fn session(&self, name: &str) -> Result<EditorSession> {
        let known = lock(&self.state).sessions.get(name).cloned();
        known.ok_or_else(|| Failure::new(format!("there is no session `{name}`")))
    }

    /// Adds to the parameters whatever the agent needs in them.
    pub(super) fn begin_opening(&self, method: &str, params: &mut Value) -> Result<Opening> {
        let cwd = params["cwd"].as_str().filter(|cwd| cwd.starts_with('/'));
        let cwd =
            PathBuf::from(cwd.ok_or_else(|| Failure::new("the session has no absolute `cwd`"))?);
        self.setup.check_rules(&cwd)?;
        let roots = params["additionalDirectories"].as_array().into_iter().flatten();
        let source = params["sessionId"].as_str().filter(|_| method == "session/fork");
        let roots = Vec::from_iter(
            roots.filter_map(|root| Some(resolve(&cwd.join(root.as_str()?)).into())),
        );
        let inherited = source.and_then(|source| Some(self.session(source).ok()?.mode));
        let asked_at = Timestamp::now();
        if let Some(sandbox) = &self.sandbox {
            let notes = sandbox.prepare_session(&self.setup.launch, &cwd, &roots, params)?;
            lock(&self.notes).extend(notes);
        }
        Ok(Opening {
            asked_at,
            roots,
            cwd,
            continues: method != "session/new",
            inherited,
            name_file: self.setup.add_to_session(params)?,
        })
    }

    /// Returns the session's mode.
    pub(super) fn finish_opening(&self, name: &str, opening: &Opening) -> Result<Mode> {
        let gate = self.gate(name, opening.cwd.clone(), opening.continues)?;
        let stored = &gate.opened.session;
        if !opening.roots.is_empty() {
            gate.client
                .call(&AddRoots { session: stored.id.clone(), roots: opening.roots.clone() })?;
        }
        // A loaded session keeps its mode, unless it had none in byleave, or one that this launch may not offer.
        let keeps_mode = opening.continues
            && stored.created_at < opening.asked_at
            && (stored.mode != Mode::FullAccess || self.offers_full_access);
        let mode = if keeps_mode {
            stored.mode
        } else {
            let inherited = opening.inherited.filter(|mode| *mode != Mode::FullAccess);
            self.set_mode(&stored.id, inherited.or(self.mode).unwrap_or(gate.opened.settings.mode))?
        };
        if let Some(file) = &opening.name_file {
            std::fs::write(file, name).doing("tell the hooks their session")?;
        }
        if let Some(own_mode) = self.setup.in_editor().and_then(|agent| agent.own_mode) {
            self.agent.ask(
                &format!("{} mode {name}", self.launch),
                "session/set_mode",
                json!({ "sessionId": name, "modeId": own_mode }),
            );
        }
        let session = EditorSession {
            id: stored.id.to_string(),
            cwd: opening.cwd.clone(),
            mode,
            turn: String::new(),
            options: Vec::new(),
        };
        lock(&self.state).sessions.insert(name.to_owned(), session);
        self.tell_sandbox(name, Step::Other)?;
        Ok(mode)
    }

    pub(super) fn close(&self, name: &str) -> Result<()> {
        let closed = lock(&self.state).sessions.remove(name);
        closed.map_or(Ok(()), |session| self.call(&EndSession { session: session.id.into() }))
    }

    pub(super) fn end_sessions(&self) {
        let names: Vec<String> = lock(&self.state).sessions.keys().cloned().collect();
        for name in &names {
            let _ = self.close(name);
        }
    }
}
