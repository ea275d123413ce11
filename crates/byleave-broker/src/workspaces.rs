//! All that the broker asks about workspaces: their scans, and the checkpoints behind `undo`.
//!
//! No session is locked while these run, so a walk of a large tree holds up no decision.

use byleave_core::checkpoint::{Selection, Turn, TurnReport};
use byleave_core::id::{CallId, SessionId, TurnId};
use byleave_core::scan::{GitVariables, WorkspaceScan};
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_core::text::OsText;
use byleave_core::{Result, Timestamp};
use byleave_host::home::Home;
use byleave_protocol::call::Checkpoint;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Workspaces(Arc<byleave_workspace::Workspaces>);

impl Workspaces {
    pub fn new(home: &Home) -> Result<Self> {
        byleave_workspace::Workspaces::new(&home.state).map(|workspaces| Self(workspaces.into()))
    }

    /// Does this on a thread of its own, since it may have to wait for a long scan.
    pub fn without_waiting(&self, work: impl FnOnce(&Self) + Send + 'static) {
        let workspaces = self.clone();
        if let Err(error) = std::thread::Builder::new().spawn(move || work(&workspaces)) {
            crate::log::report(format!(
                "cannot start a thread to note a workspace's changes: {error}"
            ));
        }
    }

    pub fn scan(
        &self,
        session: &Session,
        settings: &Settings,
        root: &Path,
        git_variables: &GitVariables,
    ) -> Result<WorkspaceScan> {
        self.0.scan(root, &session.home, &settings.guarded_in(session), git_variables)
    }

    pub fn hidden_files(&self, session: &Session, settings: &Settings) -> Result<Vec<OsText>> {
        self.0.hidden_files(&session.workspace, &session.home, &settings.guarded_in(session))
    }

    /// Starts recording a call's changes. Returns a warning if they cannot be undone.
    pub fn begin_call(
        &self,
        session: &Session,
        settings: &Settings,
        checkpoint: Checkpoint,
    ) -> Option<String> {
        let Checkpoint { asking, summary, files } = checkpoint;
        self.0.begin(
            session,
            settings,
            Turn::of(session, &asking.turn, summary, Timestamp::now()),
            &asking.call,
            files,
        )
    }

    pub fn end_call(&self, session: &SessionId, call: &CallId) {
        self.0.end(|window| window.turn.session == *session && window.call == *call);
    }

    pub fn end_turn(&self, session: &SessionId, turn: &TurnId) {
        self.0.end(|window| window.turn.session == *session && window.turn.name == *turn);
    }

    pub fn end_all_turns(&self, session: &SessionId) {
        self.0.end(|window| window.turn.session == *session);
    }

    pub fn turns(&self, workspace: &Path) -> Result<Vec<Turn>> {
        self.0.turns(workspace)
    }

    pub fn report(
        &self,
        workspace: &Path,
        selection: &Selection,
        with_diffs: bool,
    ) -> Result<TurnReport> {
        self.0.report(workspace, selection, with_diffs)
    }

    pub fn undo(&self, workspace: &Path, selection: &Selection) -> Result<TurnReport> {
        self.0.undo(workspace, selection)
    }
}
