//! Pairs devices. A short-lived code is exchanged, once, for a token that is the device's own.

use super::users::{administer, log, new_token, store_token, token_for, unknown_token};
use crate::caller::Caller;
use crate::state::Broker;
use byleave_core::history::{Entry, Event};
use byleave_core::text::{digest, escape, one_line, shorten_end};
use byleave_core::user::{Role, Token};
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_protocol::call;
use byleave_store::{Durability, Store};
use std::time::Duration;

const PAIRING_TIME: Duration = Duration::from_secs(300);
const MAX_DEVICES: usize = 50;
const MAX_NAME: usize = 40;

pub(crate) fn authenticate_own(broker: &Broker, secret: &str) -> Result<Token> {
    Some(token_for(broker, secret)?)
        .filter(|token| token.user == broker.owner)
        .ok_or_else(unknown_token)
}

pub(super) fn tokens_of(store: &Store, user: &str) -> Result<Vec<Token>> {
    let mut tokens = store.tokens()?;
    tokens.retain(|token| token.user == user);
    tokens.sort_by_key(|token| token.created_at);
    Ok(tokens)
}

/// Revoking a lost phone has to be enough, so it can let nothing else in.
pub(super) fn refuse_device(caller: &Caller<'_>, doing: &str) -> Result<()> {
    if caller.token.as_ref().is_some_and(|token| token.device.is_some()) {
        return Err(Failure::refusal(format!("a paired device cannot {doing}"))
            .hint("do it in the browser that paired this one")
            .code(Code::Forbidden));
    }
    Ok(())
}

/// The code replaces the user's earlier one, so at most one link is good at a time.
pub(crate) fn begin_pairing(
    caller: &Caller<'_>,
    _: call::BeginPairing,
) -> Result<(String, Timestamp)> {
    caller.require_approver("pair a device")?;
    refuse_device(caller, "pair another")?;
    administer(caller, |store| {
        let tokens = tokens_of(store, caller.name())?;
        if tokens.iter().filter(|token| token.device.is_some()).count() >= MAX_DEVICES {
            return Err(Failure::refusal(format!("a user can have {MAX_DEVICES} devices"))
                .hint("revoke one first")
                .code(Code::TooMany));
        }
        for earlier in tokens.iter().filter(|token| token.pairs_until.is_some()) {
            store.remove_token(earlier)?;
        }
        let until = store.now()? + PAIRING_TIME;
        let role = caller.user.as_ref().map_or(Role::Admin, |user| user.role);
        let code = Token {
            pairs_until: Some(until),
            paired_by: caller.token.as_ref().map(|token| token.id.clone()),
            expires_at: caller.token.as_ref().and_then(|token| token.expires_at),
            ..new_token(caller.name().into(), role)?
        };
        Ok((store_token(store, &code)?, until))
    })
}

pub(crate) fn pair(
    caller: &Caller<'_>,
    call::Pair { code, device, is_own }: call::Pair,
) -> Result<(Token, String)> {
    let broker = caller.broker;
    let device = shorten_end(&escape(&one_line(&device)), MAX_NAME);
    if device.is_empty() {
        return Err(Failure::new("a device needs a name").code(Code::Invalid));
    }
    let good_code = |store: &Store| {
        let now = store.now()?;
        let is_good = |code: &Token| {
            code.pairs_until.is_some_and(|until| now < until)
                && is_own == (code.user == broker.owner)
        };
        store.token(&digest(&code))?.filter(is_good).ok_or_else(|| {
            Failure::refusal("this pairing link has been used, has been replaced or has expired")
                .hint("make a new one")
                .code(Code::Unauthorized)
        })
    };
    // Anyone can make this call, so a wrong code takes no lock.
    broker.read(good_code)?;
    broker.change(Durability::Synced, |store| {
        store.lock_name("users")?;
        let code = good_code(store)?;
        // It may have been revoked while this code was being made.
        if let Some(parent) = &code.paired_by
            && !store.tokens()?.iter().any(|token| token.id == *parent)
        {
            return Err(unknown_token());
        }
        store.remove_token(&code)?;
        let token = Token {
            device: Some(device.clone()),
            paired_by: code.paired_by,
            expires_at: code.expires_at,
            ..new_token(code.user, code.role)?
        };
        let by = if is_own { &broker.person } else { &token.user };
        let summary = format!("{device} ({})", token.id);
        store.log(
            &Entry::new(Timestamp::now(), Event::User, None, "device paired", by, summary),
            &token.user,
        )?;
        store_token(store, &token).map(|secret| (token, secret))
    })
}

pub(crate) fn list(caller: &Caller<'_>, _: call::Devices) -> Result<Vec<Token>> {
    let mut tokens = caller.broker.read(|store| tokens_of(store, caller.name()))?;
    tokens.retain(|token| token.device.is_some());
    Ok(tokens)
}

fn remove(store: &Store, caller: &Caller<'_>, token: &Token) -> Result<()> {
    store.remove_token(token)?;
    match &token.device {
        Some(device) => log(store, caller, "device revoked", &format!("{device} ({})", token.id)),
        None => Ok(()),
    }
}

pub(crate) fn revoke(
    caller: &Caller<'_>,
    call::RevokeDevice { id }: call::RevokeDevice,
) -> Result<Token> {
    caller.require_approver("revoke a device")?;
    let token =
        list(caller, call::Devices {})?.into_iter().find(|it| it.id.eq_ignore_ascii_case(&id));
    let token = token.ok_or_else(|| Failure::not_found("device", &id, "devices"))?;
    administer(caller, |store| remove(store, caller, &token))?;
    Ok(token)
}

pub(crate) fn revoke_all(caller: &Caller<'_>, _: call::RevokeDevices) -> Result<()> {
    administer(caller, |store| {
        tokens_of(store, caller.name())?.iter().try_for_each(|token| remove(store, caller, token))
    })
}
