//! The routes that joined machines call. They are for byleave itself, and not part of the API.

use crate::api::Body;
use crate::app::Shared;
use crate::limits::{Admission, Caller};
use crate::link::{Link, bearer_token};
use crate::problem::{Problem, Reply};
use crate::waiters::Interest;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, Router};
use byleave_core::label::MachineLabel;
use byleave_core::text::digest;
use byleave_core::{Code, Result};
use byleave_protocol::call::{self, Call};
use byleave_protocol::machine::{
    Delivery, Leave, LinkAt, MachineCall, POLL_SECONDS, Poll, Receipt, Register, Registration,
    Report,
};
use std::sync::{Arc, PoisonError};
use std::time::Duration;
use tokio::time::Instant;

pub(crate) fn router() -> Router<Shared> {
    Router::new()
        .route(Register::PATH, post(register))
        .route(Report::PATH, post(report))
        .route(Poll::PATH, post(poll))
        .route(LinkAt::PATH, post(link_at))
        .route(Leave::PATH, post(leave))
}

/// A call with a machine's token.
struct Machine {
    app: Shared,
    label: MachineLabel,
    token: String,
    admission: Admission,
}

impl Machine {
    async fn call<C: Call>(&self, call: C) -> Reply<C::Reply> {
        let _turn = self.admission.turn().await?;
        let reply = self.app.call_as_server(call).await;
        if reply.as_ref().is_err_and(|failure| failure.code == Code::Unauthorized) {
            self.app
                .machines
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .remove(&digest(&self.token));
        }
        Ok(reply?)
    }
}

/// This comes before the body is read, so that a stranger cannot make the server hold one.
async fn identify(app: &Shared, parts: &Parts) -> Result<(MachineLabel, String)> {
    let token = bearer_token(&parts.headers)?.to_owned();
    let known = || app.machines.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(label) = known().get(&digest(&token)) {
        return Ok((label.clone(), token));
    }
    let _turn = app.limits.turn_to_look_up().await?;
    let label = app.call_as_server(call::IdentifyMachine { token: token.clone() }).await?;
    known().insert(digest(&token), label.clone());
    Ok((label, token))
}

impl FromRequestParts<Shared> for Machine {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Reply<Self> {
        let identified = identify(app, parts).await;
        let known = identified.as_ref().map(|(label, _)| Caller::Machines(label.person.clone()));
        let admission = app.limits.admit(known.unwrap_or(Caller::Unknown))?;
        let (label, token) = identified?;
        Ok(Self { app: Arc::clone(app), label, token, admission })
    }
}

async fn register(link: Link, Body(register): Body<Register>) -> Reply<Json<Registration>> {
    if link.is_personal() {
        return Err(Problem::new(
            Code::Invalid,
            "this is one person's tray; a team's server is `byleave serve`",
        ));
    }
    link.call(call::RegisterMachine { register }).await.map(Json)
}

async fn report(machine: Machine, Body(mut report): Body<Report>) -> Reply<Json<Receipt>> {
    let (token, history) = (machine.token.clone(), report.history.take());
    let mut receipt = Ok(Receipt::default());
    if history.is_none() || report.is_first || report.is_about_requests() {
        receipt = machine.call(call::TakeRequests { token: token.clone(), report }).await;
    }
    // Requests that are refused hold no history back.
    let Some(batch) = history else { return receipt.map(Json) };
    let _turn = machine.admission.turn().await?;
    let head = machine.app.history.store(token, batch).await?;
    Ok(Json(Receipt { head, ..receipt? }))
}

async fn poll(machine: Machine, Body(mut poll): Body<Poll>) -> Reply<Json<Delivery>> {
    let (app, token) = (&machine.app, &machine.token);
    let deadline = Instant::now() + Duration::from_secs(POLL_SECONDS.into());
    let mut waiter = app.waiters.add([Interest::Id(machine.label.id.clone()), Interest::Policy]);
    loop {
        let delivery =
            machine.call(call::TakePoll { token: token.clone(), poll: poll.clone() }).await?;
        let is_empty = delivery.answers.is_empty() && delivery.policy.is_none();
        if !is_empty || !poll.waits || !app.wait(&mut waiter, deadline).await? {
            return Ok(Json(delivery));
        }
        poll.taken.clear();
    }
}

async fn link_at(
    machine: Machine,
    Body(LinkAt { position }): Body<LinkAt>,
) -> Reply<Json<Option<String>>> {
    machine.call(call::MachineLink { token: machine.token.clone(), position }).await.map(Json)
}

async fn leave(machine: Machine) -> Reply<Json<()>> {
    machine.call(call::MachineLeaves { token: machine.token.clone() }).await.map(Json)
}
