//! The calls about a workspace's files.

use crate::caller::Caller;
use byleave_core::checkpoint::{Turn, TurnReport};
use byleave_core::grant::Start;
use byleave_core::history::{Entry, Event};
use byleave_core::scan::WorkspaceScan;
use byleave_core::{Result, Timestamp};
use byleave_protocol::call;
use byleave_store::Durability;

pub(crate) fn scan(caller: &Caller<'_>, call: call::ScanWorkspace) -> Result<WorkspaceScan> {
    let session = caller.broker.session(&call.session)?;
    let policy = caller.broker.policy(&session, caller.link_check())?;
    caller.broker.workspaces.scan(&session, &policy.settings, call.root)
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

pub(crate) fn changes(caller: &Caller<'_>, call: call::Changes) -> Result<TurnReport> {
    caller.broker.workspaces.report(&call.workspace, call.turn.as_deref(), call.with_diffs)
}

pub(crate) fn undo(
    caller: &Caller<'_>,
    call::Undo { workspace, turn }: call::Undo,
) -> Result<TurnReport> {
    caller.require_approver("undo a turn")?;
    let report = caller.broker.workspaces.undo(&workspace, &turn)?;
    let summary = format!("turn {turn} in {}", workspace.display());
    let entry = Entry::new(Timestamp::now(), Event::Undo, None, "undone", caller.name(), summary);
    caller.broker.change(Durability::Lazy, |store| store.log(&entry))?;
    Ok(report)
}
