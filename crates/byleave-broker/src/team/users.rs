//! A server's users, their tokens, and the sessions that they give each other.

use crate::caller::Caller;
use crate::state::{State, not_found};
use byleave_core::history::{Entry, Event};
use byleave_core::text::digest;
use byleave_core::user::{Role, Token, User};
use byleave_core::{Code, Failure, Result, Timestamp};
use byleave_host::id::random_id;
use byleave_store::Durability;

impl State {
    /// A token has 200 random bits, so a fast digest is enough.
    pub fn authenticate(&self, secret: &str) -> Result<User> {
        let token = self.store.token(&digest(secret))?;
        let user = token.as_ref().map(|token| self.store.user(&token.user)).transpose()?.flatten();
        let found =
            user.zip(token).map(|(user, token)| User { role: user.role.min(token.role), ..user });
        found.ok_or_else(|| {
            Failure::refusal("the token is unknown, or has been revoked").code(Code::Unauthorized)
        })
    }

    fn user(&self, name: &str) -> Result<User> {
        self.store
            .user(&name.to_ascii_lowercase())?
            .ok_or_else(|| not_found("user", name, "users list"))
    }

    fn administer<T>(
        &mut self,
        caller: &Caller,
        change: impl FnOnce(&Self) -> Result<(T, &'static str, String)>,
    ) -> Result<T> {
        self.require_approver(caller, "manage users and tokens")?;
        self.change(Durability::Synced, |state| {
            state.store.lock_name("users")?;
            let (value, outcome, summary) = change(state)?;
            state.store.log(&Entry::new(
                Timestamp::now(),
                Event::User,
                None,
                outcome,
                &state.owner,
                summary,
            ))?;
            Ok(value)
        })
    }

    pub fn put_user(
        &mut self,
        caller: &Caller,
        name: &str,
        is_new: bool,
        role: Option<Role>,
        push: Option<String>,
    ) -> Result<User> {
        self.administer(caller, |state| {
            let is_name = (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c)) && !name.starts_with('.');
            let mut user = match state.user(name) {
                Ok(_) if is_new => return Err(Failure::new(format!("there is a user {name} already")).hint("`byleave users set` changes one")),
                Err(failure) if is_new && failure.code == Code::NotFound && is_name => User { name: name.to_ascii_lowercase(), role: Role::Approver, push: None },
                Err(_) if is_new && !is_name => return Err(Failure::new("a user's name has 1 to 64 letters, digits and `._-@`, and does not start with a dot")),
                found => found?,
            };
            if is_new && state.store.count_sessions(&user.name, 1)?.0 > 0 {
                let cause = format!("a removed user was named {name}, and a new one would inherit their sessions, jobs and workspace");
                return Err(Failure::new(cause).hint("choose another name"));
            }
            user.role = role.unwrap_or(user.role);
            user.push = push.or(user.push).filter(|push| !push.is_empty());
            state.store.put_user(&user)?;
            let summary = format!("{} as {}", user.name, user.role);
            Ok((user, if is_new { "added" } else { "changed" }, summary))
        })
    }

    /// Their sessions end and their rules go.
    pub fn remove_user(&mut self, caller: &Caller, name: &str) -> Result<()> {
        let name = self.user(name)?.name;
        self.administer(caller, |state| {
            state
                .store
                .rules()?
                .iter()
                .filter(|rule| rule.owner == name)
                .try_for_each(|rule| state.store.remove_rule(rule))?;
            state.store.remove_user(&name).map(|()| ((), "removed", name.clone()))
        })?;
        let sessions = self.store.open_sessions()?;
        sessions
            .iter()
            .filter(|session| session.remote && session.owner == name)
            .try_for_each(|session| self.end_session(&session.id))
    }

    pub fn add_token(
        &mut self,
        caller: &Caller,
        user: &str,
        role: Option<Role>,
    ) -> Result<(Token, String)> {
        self.administer(caller, |state| {
            let user = state.user(user)?;
            let role = role.unwrap_or(user.role);
            if role > user.role {
                return Err(Failure::new(format!(
                    "{} has the role {}, and a token cannot have more",
                    user.name, user.role
                )));
            }
            let token =
                Token { id: random_id(8)?, user: user.name, role, created_at: Timestamp::now() };
            let (secret, summary) = (
                format!("byl_{}", random_id(40)?),
                format!("{} for {} as {role}", token.id, token.user),
            );
            state.store.add_token(&token, &digest(&secret))?;
            Ok(((token, secret), "token added", summary))
        })
    }

    pub fn revoke_token(&mut self, caller: &Caller, id: &str) -> Result<()> {
        self.administer(caller, |state| {
            let token =
                state.store.tokens()?.into_iter().find(|token| token.id.eq_ignore_ascii_case(id));
            let token = token.ok_or_else(|| not_found("token", id, "tokens list"))?;
            state
                .store
                .remove_token(&token.id)
                .map(|()| ((), "token revoked", format!("{} of {}", token.id, token.user)))
        })
    }

    pub fn share(
        &mut self,
        caller: &Caller,
        session: &str,
        user: &str,
        is_given: bool,
    ) -> Result<Vec<String>> {
        self.own_session(caller, session)?;
        self.require_approver(caller, "share a session")?;
        let (user, by) = (self.user(user)?.name, self.name_of(caller));
        self.change_session(session, Durability::Synced, |state, session| {
            if user != session.owner {
                let outcome = if is_given { "given" } else { "taken back" };
                state.store.share(&session, &user, is_given)?;
                state.store.log(&Entry::new(
                    Timestamp::now(),
                    Event::User,
                    Some(&session.id),
                    outcome,
                    &by,
                    user,
                ))?;
            }
            state.store.shares(&session.id)
        })
    }

    /// Where those who can answer a request want to be told of it.
    pub fn push(&mut self, request: &str) -> Result<Option<Vec<String>>> {
        let Some(request) = self.store.request(request)? else { return Ok(None) };
        self.change_session(&request.session, Durability::Lazy, |state, session| {
            let mut targets = Vec::new();
            for name in state.store.shares(&session.id)?.iter().chain([&session.owner]) {
                targets.extend(state.store.user(name)?.and_then(|user| user.push));
            }
            Ok(state.store.mark_pushed(&request.id)?.then_some(targets))
        })
    }
}
