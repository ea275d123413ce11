//! A server's users and their tokens.

use super::machines;
use crate::caller::Caller;
use crate::sessions::endings::end_session;
use crate::state::Broker;
use byleave_core::history::{Entry, Event};
use byleave_core::machine::MachineState;
use byleave_core::text::{digest, shorten};
use byleave_core::user::{Role, Token, User, group_name, is_group_name};
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_host::id::{random_id, token_secret};
use byleave_protocol::call;
use byleave_store::{Durability, Store};
use std::collections::BTreeSet;

const NAME_RULE: &str =
    "a user's name has 1 to 64 letters, digits and `._-@+`, and does not start with a dot";
const WOULD_INHERIT: &str = "a new one would inherit their sessions, history and workspace";

/// A token has 200 random bits, so a fast digest is enough. A pairing code is no token.
pub(super) fn token_for(broker: &Broker, secret: &str) -> Result<Token> {
    let token = broker.read(|store| store.token(&digest(secret)))?;
    let has_expired = |token: &Token| token.expires_at.is_some_and(|at| at <= Timestamp::now());
    token
        .filter(|token| token.pairs_until.is_none() && !has_expired(token))
        .ok_or_else(unknown_token)
}

pub(super) fn unknown_token() -> Failure {
    Failure::refusal("the token is unknown, has expired or has been revoked")
        .code(Code::Unauthorized)
}

/// The user has no more than the token's role.
pub(crate) fn authenticate(broker: &Broker, secret: &str) -> Result<(Token, User)> {
    let token = token_for(broker, secret)?;
    let user = broker.read(|store| store.user(&token.user))?.ok_or_else(unknown_token)?;
    let role = user.role.lesser(token.role).ok_or_else(unknown_token)?;
    Ok((token, User { role, ..user }))
}

pub(crate) fn whoami(caller: &Caller<'_>, _: call::Whoami) -> Result<User> {
    let own_user = || User::new(caller.name().into(), Role::Admin);
    Ok(caller.user.clone().unwrap_or_else(own_user))
}

pub(crate) fn require_approver(caller: &Caller<'_>, call: call::RequireApprover) -> Result<()> {
    caller.require_approver(&call.doing)
}

pub(crate) fn list(caller: &Caller<'_>, _: call::Users) -> Result<(Vec<User>, Vec<Token>)> {
    let (users, mut tokens) = caller.broker.read(|store| Ok((store.users()?, store.tokens()?)))?;
    tokens.retain(|token| token.pairs_until.is_none() && token.user != caller.broker.owner);
    Ok((users, tokens))
}

pub(super) fn user_named(store: &Store, name: &str) -> Result<User> {
    store
        .user(&name.to_ascii_lowercase())?
        .ok_or_else(|| Failure::not_found("user", name, "users list"))
}

pub(super) fn administer<T>(
    caller: &Caller<'_>,
    change: impl FnOnce(&Store) -> Result<T>,
) -> Result<T> {
    caller.require_approver("manage users and tokens")?;
    caller.broker.change(Durability::Synced, |store| {
        store.lock_name("users")?;
        change(store)
    })
}

pub(super) fn log(store: &Store, caller: &Caller<'_>, outcome: &str, summary: &str) -> Result<()> {
    let entry = Entry::new(Timestamp::now(), Event::User, None, outcome, &caller.person(), summary);
    store.log(&entry, caller.name())
}

pub(super) fn new_user(store: &Store, given: &str) -> Result<User> {
    let name = given.to_ascii_lowercase();
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@+".contains(c));
    if !is_plain || !(1..=64).contains(&name.len()) || name.starts_with('.') {
        return Err(Failure::new(NAME_RULE));
    }
    if store.user(&name)?.is_some() {
        return Err(Failure::new(format!("there is a user {given} already"))
            .hint("`byleave users set` changes one"));
    }
    if store.count_sessions(&name, 1)?.0 > 0 || !store.machines(Some(&name), 0, 1)?.is_empty() {
        let cause = format!("a removed user was named {given}, and {WOULD_INHERIT}");
        return Err(Failure::new(cause).hint("choose another name"));
    }
    Ok(User::new(name, Role::Approver))
}

pub(super) fn group_names(given: &[String]) -> Vec<String> {
    let names = given.iter().map(|name| group_name(name)).filter(|name| is_group_name(name));
    BTreeSet::from_iter(names).into_iter().collect()
}

/// For the history.
pub(super) fn describe(User { name, role, groups, .. }: &User) -> String {
    if groups.is_empty() {
        return format!("{name} as {role}");
    }
    shorten(&format!("{name} as {role}, in {}", groups.join(", ")), 2000)
}

pub(crate) fn put(
    caller: &Caller<'_>,
    call::PutUser { name, is_new, role, push, groups }: call::PutUser,
) -> Result<User> {
    administer(caller, |store| {
        let mut user = if is_new { new_user(store, &name)? } else { user_named(store, &name)? };
        user.role = role.unwrap_or(user.role);
        user.push = push.or(user.push).filter(|push| !push.is_empty());
        user.groups = groups.map_or(user.groups, |groups| group_names(&groups));
        store.put_user(&user)?;
        let outcome = if is_new { "added" } else { "changed" };
        log(store, caller, outcome, &describe(&user))?;
        Ok(user)
    })
}

/// Their sessions end, their rules go, and their machines are revoked.
pub(crate) fn remove(caller: &Caller<'_>, call: call::RemoveUser) -> Result<()> {
    let name = administer(caller, |store| {
        let name = user_named(store, &call.name)?.name;
        for rule in store.rules()?.iter().filter(|rule| rule.owner == name) {
            store.remove_rule(rule)?;
        }
        for (_, machine) in store.machines(Some(&name), 0, u32::MAX)? {
            machines::end(store, &machine.id, MachineState::Revoked, &caller.person())?;
        }
        store.remove_user(&name)?;
        log(store, caller, "removed", &name)?;
        Ok(name)
    })?;
    for session in caller.broker.read(Store::open_sessions)? {
        if session.remote && session.owner == name {
            end_session(caller.broker, &session.id)?;
        }
    }
    Ok(())
}

pub(super) fn new_token(user: String, role: Role) -> Result<Token> {
    let (id, created_at) = (random_id(8)?, Timestamp::now());
    Ok(Token {
        id,
        user,
        role,
        created_at,
        device: None,
        pairs_until: None,
        paired_by: None,
        expires_at: None,
    })
}

/// Returns its secret, of which only the digest is stored.
pub(super) fn store_token(store: &Store, token: &Token) -> Result<String> {
    let secret = token_secret()?;
    store.add_token(token, &digest(&secret))?;
    Ok(secret)
}

pub(crate) fn add_token(
    caller: &Caller<'_>,
    call::AddToken { user, role }: call::AddToken,
) -> Result<(Token, String)> {
    administer(caller, |store| {
        let User { name, role: most, .. } = user_named(store, &user)?;
        let role = role.unwrap_or(most);
        if !most.includes(role) {
            return Err(Failure::new(format!(
                "{name} has the role {most}, and a token cannot have more"
            )));
        }
        let token = new_token(name, role)?;
        let secret = store_token(store, &token)?;
        log(store, caller, "token added", &format!("{} for {} as {role}", token.id, token.user))?;
        Ok((token, secret))
    })
}

/// Whoever had taken a token would otherwise stay in through a device or a terminal that it has signed in.
pub(super) fn remove_with_offspring(store: &Store, token: &Token) -> Result<()> {
    store.remove_token(token)?;
    let tokens = store.tokens()?;
    let mut offspring = tokens.iter().filter(|it| it.paired_by.as_ref() == Some(&token.id));
    offspring.try_for_each(|child| remove_with_offspring(store, child))
}

pub(crate) fn revoke_token(
    caller: &Caller<'_>,
    call::RevokeToken { id }: call::RevokeToken,
) -> Result<()> {
    administer(caller, |store| {
        let token = store.tokens()?.into_iter().find(|token| token.id.eq_ignore_ascii_case(&id));
        let token = token.ok_or_else(|| Failure::not_found("token", &id, "tokens list"))?;
        remove_with_offspring(store, &token)?;
        log(store, caller, "token revoked", &format!("{} of {}", token.id, token.user))
    })
}
