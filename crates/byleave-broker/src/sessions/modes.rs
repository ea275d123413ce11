//! Who may change what a session can do: its mode, its directories and its agent's own rules.

use super::find;
use crate::caller::Caller;
use crate::locked::{self, LockedSession};
use byleave_assess::git;
use byleave_core::ledger::ChangeMode;
use byleave_core::mode::Mode;
use byleave_core::session::Session;
use byleave_core::user::Role;
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call;

/// A mode, and whether whoever chose it has accepted the warning about `full-access`.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    pub mode: Mode,
    pub warned: bool,
}

pub(crate) fn set_mode(
    caller: &Caller<'_>,
    call::SetMode { session, mode, warned }: call::SetMode,
) -> Result<Session> {
    let session = match caller.user {
        Some(_) => caller.seen_session(&session)?,
        None => find::by_id_or_name(caller.broker, &session)?,
    };
    locked::change(caller.broker, &session.id, |locked| {
        locked.enforce_limits_on_mode()?;
        choose(locked, caller, Choice { mode, warned })?;
        Ok(locked.session().clone())
    })
}

pub(super) fn choose(
    locked: &mut LockedSession<'_>,
    caller: &Caller<'_>,
    Choice { mode, warned }: Choice,
) -> Result<()> {
    let session = locked.session();
    if session.ended && session.remote {
        return Err(Failure::refusal("the session has ended").code(Code::Settled));
    }
    if mode == session.mode {
        return Ok(());
    }
    if mode == Mode::FullAccess {
        caller.require(Role::Admin, "choose full-access")?;
    }
    if !mode.is_within(session.mode) {
        caller.require_approver("loosen a mode")?;
        locked.locks()?.check_mode(mode)?;
    }
    if mode == Mode::FullAccess && !warned {
        let is_api = session.remote || caller.user.is_some();
        let how = if is_api { "send `\"accept_warning\": true`" } else { "pass --yes" };
        return Err(Failure::refusal(Mode::FULL_ACCESS_WARNING)
            .hint(format!("{how} to accept that"))
            .code(Code::Invalid));
    }
    let admin =
        caller.user.as_ref().filter(|_| mode == Mode::FullAccess).map(|user| user.name.clone());
    locked.apply(ChangeMode { mode, admin, by: &caller.person() })
}

pub(crate) fn add_roots(
    caller: &Caller<'_>,
    call::AddRoots { session, mut roots }: call::AddRoots,
) -> Result<()> {
    caller.require_approver("give a session more directories")?;
    locked::change(caller.broker, &session, |locked| {
        roots.iter().try_for_each(|root| git::check_root(root, &locked.session().home))?;
        roots.retain(|root| !locked.session().options.add_dirs.contains(root));
        locked.locks()?.check_directories(&roots)?;
        locked.ledger.change_session(|session| session.options.add_dirs.extend(roots));
        Ok(())
    })
}

pub(crate) fn set_own_rules(
    caller: &Caller<'_>,
    call::SetOwnRules { session, rules }: call::SetOwnRules,
) -> Result<()> {
    locked::change(caller.broker, &session, |locked| {
        locked.ledger.change_session(|session| session.options.rules = rules);
        Ok(())
    })
}
