//! One client, and what ends when it leaves.

use super::recovery;
use crate::caller::Caller;
use crate::gate::{claims, submit};
use crate::locked;
use crate::log::report;
use crate::sessions::{endings, open};
use crate::team::{devices, users};
use byleave_core::id::{CallId, RequestId, SessionId, Ticket, TurnId};
use byleave_core::ledger::{Ending, Outcome};
use byleave_core::request::RequestState;
use byleave_core::{Context, Failure, Result};
use byleave_protocol::call::{self, Bearer, GrantDetails, Opened, Origin};
use std::collections::HashMap;
use std::io::Write;
use std::sync::atomic::Ordering;

const NOT_STARTED: &str = "the command could not be started; its own output has the cause";

pub(super) struct Connection<'b> {
    pub caller: Caller<'b>,
    /// The requests that it raised, and has not yet heard the end of.
    asked: HashMap<RequestId, SessionId>,
    /// The command lines that it opened a session for, and has not ended.
    commands: Vec<CommandLine>,
    /// The grants that it has fetched, and not yet claimed.
    claiming: HashMap<Ticket, (SessionId, CallId)>,
    is_server: bool,
}

struct CommandLine {
    session: SessionId,
    turn: TurnId,
    /// Whether the session ends with it.
    is_ephemeral: bool,
}

impl CommandLine {
    /// Its one call is named after its turn.
    fn call(&self) -> CallId {
        self.turn.as_str().into()
    }
}

impl<'b> Connection<'b> {
    pub fn new(caller: Caller<'b>) -> Self {
        let (asked, commands, claiming) = Default::default();
        Self { caller, asked, commands, claiming, is_server: false }
    }

    pub fn reply(&self, mut line: Vec<u8>) -> std::io::Result<()> {
        line.push(b'\n');
        (&*self.caller.stream).write_all(&line)
    }

    /// Gives the caller, for one call, the rights that this token has now.
    pub fn authenticate(&mut self, bearer: Option<Bearer>) -> Result<()> {
        let caller = &mut self.caller;
        (caller.token, caller.user) = match bearer {
            Some(Bearer::User(secret)) => {
                let (token, user) = users::authenticate(caller.broker, &secret)?;
                (Some(token), Some(user))
            }
            Some(Bearer::OwnDevice(secret)) => {
                (Some(devices::authenticate_own(caller.broker, &secret)?), None)
            }
            None => (None, None),
        };
        Ok(())
    }

    pub fn serve(&mut self, _: call::Serve) -> Result<()> {
        if !std::mem::replace(&mut self.is_server, true) {
            self.caller.broker.workers.servers.fetch_add(1, Ordering::SeqCst);
        }
        self.caller.broker.chores.wake();
        Ok(())
    }

    pub fn stop(&self, _: call::Stop) -> Result<()> {
        self.caller.require_approver("stop the broker")?;
        let reply = serde_json::to_vec(&Ok::<(), Failure>(())).doing("encode the reply")?;
        self.caller.broker.begin_stopping();
        // What cannot be stored now, the next broker does.
        let _ = recovery::end_requests_of(self.caller.broker, &self.caller.broker.id);
        let _ = self.reply(reply);
        std::process::exit(0)
    }

    pub fn open(&mut self, call: call::Open) -> Result<Opened> {
        let opened = open::open(&self.caller, &call)?;
        if let Origin::Command { turn, .. } = call.origin {
            let session = opened.session.id.clone();
            if !self.commands.iter().any(|line| line.session == session && line.turn == turn) {
                self.commands.push(CommandLine {
                    session,
                    turn,
                    is_ephemeral: call.name.is_none(),
                });
            }
        }
        Ok(opened)
    }

    pub fn end_turn(&mut self, call::EndTurn { session, turn }: call::EndTurn) -> Result<()> {
        let broker = self.caller.broker;
        self.caller.own_session(&session)?;
        let is_over = |line: &mut CommandLine| {
            line.session == session && line.turn == turn && !line.is_ephemeral
        };
        for line in self.commands.extract_if(.., is_over) {
            broker.workspaces.end_call(&session, &line.call());
        }
        endings::end_turn(broker, &session, &turn)
    }

    pub fn end_session(&mut self, call::EndSession { session }: call::EndSession) -> Result<()> {
        self.caller.own_session(&session)?;
        self.commands.retain(|line| line.session != session);
        endings::end_session(self.caller.broker, &session)
    }

    pub fn submit(&mut self, call: call::Submit) -> Result<Outcome> {
        let outcome = submit::submit(&self.caller, call)?;
        if let Outcome::Waiting(request) = &outcome {
            self.asked.insert(request.id.clone(), request.session.clone());
        }
        Ok(outcome)
    }

    pub fn wait(&mut self, call::Wait { request }: call::Wait) -> Result<Outcome> {
        let session = self.asked.get(&request);
        let session =
            session.ok_or_else(|| Failure::new("only its asker can wait for a request"))?;
        let outcome = submit::wait(&self.caller, session, &request)?;
        self.asked.remove(&request);
        self.caller.broker.askers.remove(&request);
        Ok(outcome)
    }

    pub fn get_grant(&mut self, call::GetGrant { ticket }: call::GetGrant) -> Result<GrantDetails> {
        let broker = self.caller.broker;
        self.claiming.retain(|ticket, _| broker.tickets.is_unspent(ticket));
        let details = claims::get_grant(broker, &ticket)?;
        self.claiming.insert(ticket, (details.session.id.clone(), details.asking.call.clone()));
        Ok(details)
    }

    pub fn claim(&mut self, call::Claim { ticket, targets }: call::Claim) -> Result<call::Claimed> {
        let claimed = claims::claim(&self.caller, &ticket, &targets);
        if let Some((session, call)) = self.claiming.remove(&ticket)
            && claimed.is_err()
        {
            self.caller.broker.end_call(&session, &call);
        }
        claimed
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        let broker = self.caller.broker;
        for (ticket, (session, call)) in self.claiming.drain() {
            claims::give_up(broker, &session, ticket, NOT_STARTED);
            broker.end_call(&session, &call);
        }
        for (request, session) in self.asked.drain() {
            let ending = Ending::Request(request.clone(), RequestState::Disconnected);
            locked::end(broker, &session, ending).unwrap_or_else(report);
            broker.askers.remove(&request);
        }
        for line in self.commands.drain(..) {
            locked::end(broker, &line.session, Ending::Turn(line.turn.clone()))
                .unwrap_or_else(report);
            if line.is_ephemeral {
                recovery::notice_exit(broker, &line.session, self.caller.peer)
                    .unwrap_or_else(report);
                endings::end_session(broker, &line.session).unwrap_or_else(report);
            }
            broker.workspaces.end_call(&line.session, &line.call());
        }
        if self.is_server {
            broker.workers.servers.fetch_sub(1, Ordering::SeqCst);
        }
    }
}
