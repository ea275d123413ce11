//! The calls about a workspace's files.

use super::find;
use crate::caller::Caller;
use byleave_core::checkpoint::{Selection, Turn, TurnReport};
use byleave_core::grant::Start;
use byleave_core::history::{Entry, Event};
use byleave_core::scan::WorkspaceScan;
use byleave_core::{Result, Timestamp};
use byleave_protocol::call;
use byleave_store::Durability;

pub(crate) fn scan(caller: &Caller<'_>, call: call::ScanWorkspace) -> Result<WorkspaceScan> {
    let session = caller.broker.session(&call.session)?;
    let policy = caller.broker.policy(&session, caller.link_check())?;
    caller.broker.workspaces.scan(&session, &policy.settings, &call.root, &call.git_variables)
}

pub(crate) fn checkpoint(
    caller: &Caller<'_>,
    checkpoint: call::Checkpoint,
) -> Result<Option<String>> {
    let (broker, call) = (caller.broker, checkpoint.asking.call.clone());
    let session = broker.session(&checkpoint.asking.session)?;
    let policy = broker.policy(&session, caller.link_check())?;
    let warning = broker.workspaces.begin_call(&session, &policy.settings, checkpoint);
    // The turn's end may have come and gone, and what changes after it may be the user's.
    if matches!(broker.slots.start_of(&session.id, &call), Some(Start::Late { .. } | Start::Failed))
    {
        broker.workspaces.end_call(&session.id, &call);
    }
    Ok(warning)
}

pub(crate) fn turns(caller: &Caller<'_>, call: call::Turns) -> Result<Vec<Turn>> {
    caller.broker.workspaces.turns(&call.workspace)
}

/// A session that has been pruned from the history still has its turns under its id.
fn with_session_id(caller: &Caller<'_>, mut selection: Selection) -> Selection {
    if let Some(given) = &mut selection.session
        && let Ok(session) = find::by_id_or_name(caller.broker, given)
    {
        *given = session.id.to_string();
    }
    selection
}

pub(crate) fn changes(caller: &Caller<'_>, call: call::Changes) -> Result<TurnReport> {
    let selection = with_session_id(caller, call.selection);
    caller.broker.workspaces.report(&call.workspace, &selection, call.with_diffs)
}

/// What an undo takes back, in words, and the id of the session whose work that was.
fn describe(selection: &Selection, turns: &[Turn]) -> (String, String) {
    let Some(mut id) = selection.turn.as_deref().or(selection.session.as_deref()) else {
        return ("the last turn".into(), String::new());
    };
    let mut words = String::new();
    while let Some(turn) = turns.iter().find(|turn| turn.id == id) {
        let Some(undone) = turn.undoes() else {
            return (format!("{words}turn {id}"), turn.session.clone());
        };
        words += "the undoing of ";
        id = undone;
    }
    (format!("{words}session {id}"), id.to_owned())
}

pub(crate) fn undo(
    caller: &Caller<'_>,
    call::Undo { workspace, selection }: call::Undo,
) -> Result<TurnReport> {
    caller.require_approver("undo a turn")?;
    let selection = with_session_id(caller, selection);
    let (undone, session) = describe(&selection, &caller.broker.workspaces.turns(&workspace)?);
    let report = caller.broker.workspaces.undo(&workspace, &selection)?;
    let session = caller.broker.read(|store| store.session(&session))?;
    let summary = format!("{undone} in {}", workspace.display());
    let entry = Entry::new(
        Timestamp::now(),
        Event::Undo,
        session.as_ref(),
        "undone",
        &caller.person(),
        summary,
    );
    let entry = Entry { turn: Some(report.turn.id.clone()), ..entry };
    let owner = session.as_ref().map_or(caller.name(), |session| &session.owner);
    caller.broker.change(Durability::Lazy, |store| store.log(&entry, owner))?;
    Ok(report)
}
