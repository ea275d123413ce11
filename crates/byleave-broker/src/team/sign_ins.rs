//! The tokens that a sign-in makes. Unlike those that an admin hands out, they expire.

use super::devices::{refuse_device, tokens_of};
use super::users::{
    describe, group_names, new_token, new_user, remove_with_offspring, store_token,
};
use crate::caller::Caller;
use byleave_core::history::{Entry, Event};
use byleave_core::user::{Role, Token, User};
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_protocol::call::{self, Identity};
use byleave_store::{Durability, Store};
use std::time::Duration;

/// A change of groups at the provider counts from the next sign-in, so this bounds how long old rights last.
const BROWSER_LIFETIME: Duration = Duration::from_secs(12 * 3600);
const TERMINAL_LIFETIME: Duration = Duration::from_secs(600);
/// Of one user. A further one ends the oldest.
const MAX_SIGN_INS: usize = 50;

fn forbidden(cause: impl std::fmt::Display) -> Failure {
    Failure::refusal(cause).code(Code::Forbidden)
}

/// `None` if they have never been here.
fn known_user(store: &Store, identity: &Identity) -> Result<Option<User>> {
    let is_theirs = |user: &User| user.subject.as_ref() == Some(&identity.subject);
    if let Some(user) = store.users()?.into_iter().find(is_theirs) {
        return Ok(Some(user));
    }
    match store.user(&identity.name.to_ascii_lowercase())? {
        // At some providers a person can choose any name, and so could take over the user who has it here.
        Some(user) if user.subject.is_some() || !identity.is_name_verified => {
            Err(forbidden(format!("the name {} belongs to another user of this server", user.name))
                .hint("ask an admin"))
        }
        found => Ok(found),
    }
}

fn log(store: &Store, user: &str, outcome: &str, summary: &str) -> Result<()> {
    store.log(&Entry::new(Timestamp::now(), Event::User, None, outcome, user, summary), user)
}

fn make_room(store: &Store, user: &str) -> Result<()> {
    let mut sign_ins = tokens_of(store, user)?;
    sign_ins.retain(|token| token.expires_at.is_some() && token.paired_by.is_none());
    let excess = (sign_ins.len() + 1).saturating_sub(MAX_SIGN_INS);
    sign_ins[..excess].iter().try_for_each(|token| remove_with_offspring(store, token))
}

pub(crate) fn provider(
    caller: &Caller<'_>,
    call::SignInWithProvider { identity }: call::SignInWithProvider,
) -> Result<(Token, String)> {
    let signed_in = caller.broker.change(Durability::Synced, |store| {
        store.lock_name("users")?;
        let (known, subject) = (known_user(store, &identity)?, Some(identity.subject.clone()));
        let Some(role) = identity.role else {
            // They have left their groups, so what they were given before ends too.
            if let Some(user) = known.filter(|user| user.subject.is_some()) {
                tokens_of(store, &user.name)?.iter().try_for_each(|it| store.remove_token(it))?;
                store.put_user(&User { role: Role::Agent, groups: Vec::new(), ..user.clone() })?;
                log(store, &user.name, "sign-in refused", "none of their groups has a role")?;
            }
            return Ok(None);
        };
        let user = known.map_or_else(|| new_user(store, &identity.name), Ok);
        let user = user.map_err(|failure| forbidden(failure.cause).hint("ask an admin"))?;
        let user = User { role, groups: group_names(&identity.groups), subject, ..user };
        store.put_user(&user)?;
        make_room(store, &user.name)?;
        let expires_at = Some(Timestamp::now() + BROWSER_LIFETIME);
        let token = Token { expires_at, ..new_token(user.name.clone(), role)? };
        log(store, &user.name, "signed in", &describe(&user))?;
        store_token(store, &token).map(|secret| Some((token, secret)))
    })?;
    signed_in.ok_or_else(|| {
        forbidden(format!("{} is in no group that has a role on this server", identity.name))
            .hint("ask an admin")
    })
}

/// The terminal has made the secret itself, so the server keeps nothing for anyone who has not signed in.
pub(crate) fn terminal(
    caller: &Caller<'_>,
    call::SignInTerminal { digest }: call::SignInTerminal,
) -> Result<()> {
    let (Some(user), Some(own)) = (&caller.user, &caller.token) else {
        return Err(forbidden("only a team's server signs a terminal in"));
    };
    refuse_device(caller, "sign a terminal in")?;
    if user.role == Role::Agent || own.paired_by.is_some() {
        return Err(forbidden("only a person's own browser can sign a terminal in"));
    }
    if digest.len() != 64 || !digest.chars().all(|c| c.is_ascii_hexdigit()) {
        return Err(Failure::refusal("this link is not whole; copy all of it").code(Code::Invalid));
    }
    caller.broker.change(Durability::Synced, |store| {
        store.lock_name("users")?;
        // One at a time is enough, and it keeps their number bounded.
        let mut earlier = tokens_of(store, &user.name)?;
        earlier.retain(|it| {
            it.paired_by == Some(own.id.clone()) && it.device.is_none() && it.pairs_until.is_none()
        });
        earlier.iter().try_for_each(|token| store.remove_token(token))?;
        let until = Timestamp::now() + TERMINAL_LIFETIME;
        let token = Token {
            expires_at: Some(own.expires_at.map_or(until, |own| own.min(until))),
            paired_by: Some(own.id.clone()),
            ..new_token(user.name.clone(), user.role)?
        };
        store.add_token(&token, &digest.to_ascii_lowercase())?;
        log(store, &user.name, "terminal signed in", &token.id)
    })
}

pub(crate) fn sign_out(caller: &Caller<'_>, _: call::SignOut) -> Result<()> {
    let Some(token) = caller.token.as_ref().filter(|it| it.expires_at.is_some()) else {
        return Ok(());
    };
    caller.broker.change(Durability::Synced, |store| {
        store.lock_name("users")?;
        remove_with_offspring(store, token)
    })
}
