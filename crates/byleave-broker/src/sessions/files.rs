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

pub(crate) fn undo(
    caller: &Caller<'_>,
    call::Undo { workspace, selection }: call::Undo,
) -> Result<TurnReport> {
    caller.require_approver("undo a turn")?;
    let selection = with_session_id(caller, selection);
    let turns = caller.broker.workspaces.turns(&workspace)?;
    let turn = turns.into_iter().find(|turn| Some(&turn.id) == selection.turn.as_ref());
    let undone_in = turn.map(|turn| turn.session).or(selection.session.clone()).unwrap_or_default();
    let report = caller.broker.workspaces.undo(&workspace, &selection)?;
    // A turn that only undid another belongs to no session.
    let session = caller.broker.read(|store| store.session(&undone_in))?;
    let undone = match selection {
        Selection { turn: Some(turn), .. } => format!("turn {turn}"),
        Selection { session: Some(session), .. } => format!("session {session}"),
        _ => "the last turn".into(),
    };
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
