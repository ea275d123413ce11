//! Puts a job's connections through the gate.

use crate::output::note;
use byleave_core::action::Action;
use byleave_core::effect::Effect;
use byleave_core::request::Request;
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{CallContext, Claim, Claimed, Outcome, Submit};
use byleave_proxy::{ConnectPolicy, Destination};
use byleave_sandbox::Door;
use byleave_supervisor::gate;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long a verdict that no person gave stands for a burst of connections, before the rules are asked again.
const BURST: Duration = Duration::from_secs(2);
/// Each takes two threads and six descriptors.
const MAX_OPEN: usize = 1024;
const MAX_DESTINATIONS: usize = 1000;

/// With the time at which it runs out, if it does.
type Verdict = Option<(Result<(), String>, Option<Instant>)>;

pub struct Connections {
    pub door: Door,
    home: Home,
    asking: CallContext,
    command: Action,
    /// Whether a dock in this terminal shows the requests.
    has_dock: bool,
    /// Each is locked while it is being decided, so that parallel connections wait for one request.
    verdicts: Mutex<HashMap<Destination, Arc<Mutex<Verdict>>>>,
    reported: Mutex<HashSet<String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connections {
    pub fn new(
        door: Door,
        home: Home,
        asking: CallContext,
        command: Action,
        has_dock: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            door,
            home,
            asking,
            command,
            has_dock,
            verdicts: Mutex::default(),
            reported: Mutex::default(),
        })
    }

    /// Call when the door's listener is readable.
    pub fn accept(self: &Arc<Self>) {
        let Ok((client, _)) = self.door.listener.accept() else { return };
        if Arc::strong_count(self) > MAX_OPEN {
            return self.report(&format!(
                "a connection was refused, because the command has {MAX_OPEN} open"
            ));
        }
        let connections = Arc::clone(self);
        let serve = move || {
            // Finding a connection's process is slow, and needless for a job that has had the loopback to itself.
            if super::loopback::has_company(&connections.home, &connections.asking.session)
                && !connections.door.is_own(&client)
            {
                return connections.report("a connection to this command's proxy was refused, because it could not be traced to this command");
            }
            let _ = byleave_proxy::serve(client, &*connections);
        };
        let _ = std::thread::Builder::new().spawn(serve);
    }

    /// For submitted code, whether the host is among those that were approved with it. It can ask for no other.
    fn is_declared(&self, destination: &Destination) -> Option<bool> {
        let wanted = Effect::Connect { domain: destination.host.clone(), port: destination.port };
        self.command.language().map(|_| self.command.effects.contains(&wanted))
    }

    fn ask(&self, destination: &Destination, unattended: bool) -> Result<Verdict> {
        let input = serde_json::json!({ "connect to": destination.to_string(), "for the command": self.command.summary() }).to_string();
        let effects =
            vec![Effect::Connect { domain: destination.host.clone(), port: destination.port }];
        let action = Action {
            tool: "connect".into(),
            input,
            cwd: self.command.cwd.clone(),
            effects,
            ..Action::default()
        };
        let asking = CallContext {
            call: format!("{} {destination}", self.asking.call).into(),
            key: None,
            unattended,
            ..self.asking.clone()
        };
        let (client, mut was_asked) = (Client::start(&self.home)?, false);
        let mut wait = |client: &Client, request: &Request| {
            was_asked = true;
            if self.has_dock {
                gate::wait_quietly(client, request)
            } else {
                crate::commands::exec::wait_aloud(client, request)
            }
        };
        let briefly = Some(Instant::now() + BURST);
        loop {
            match gate::submit(
                &client,
                Submit { asking: asking.clone(), action: action.clone(), pinned: true },
                &mut wait,
            )? {
                Outcome::Allowed => return Ok(Some((Ok(()), briefly))),
                Outcome::Granted { ticket } => {
                    if let Claimed::Spent(_) =
                        client.call(&Claim { ticket, targets: Vec::new() })?
                    {
                        return Ok(Some((Ok(()), None)));
                    }
                }
                Outcome::Refused(refusal) => {
                    return Ok(Some((
                        Err(refusal.reason),
                        briefly.filter(|_| !was_asked || !refusal.decided),
                    )));
                }
                _ => return Err(Failure::new("the broker did not decide")),
            }
        }
    }
}

impl ConnectPolicy for Connections {
    fn admit(&self, destination: &Destination) -> Result<(), String> {
        if let Some(is_declared) = self.is_declared(destination) {
            return is_declared
                .then_some(())
                .ok_or_else(|| "It is not among the job's hosts.".into());
        }
        let mut verdicts = lock(&self.verdicts);
        if verdicts.len() >= MAX_DESTINATIONS && !verdicts.contains_key(destination) {
            return Err(format!("one command can connect to {MAX_DESTINATIONS} hosts"));
        }
        let slot = Arc::clone(verdicts.entry(destination.clone()).or_default());
        drop(verdicts);
        let mut verdict = lock(&slot);
        if verdict
            .as_ref()
            .is_none_or(|(_, until)| until.is_some_and(|until| Instant::now() >= until))
        {
            *verdict =
                self.ask(destination, self.asking.unattended).map_err(|failure| failure.cause)?;
        }
        verdict.as_ref().map_or(Err(String::new()), |(verdict, _)| verdict.clone())
    }

    fn has_approved(&self, address: &Destination) -> bool {
        if let Some(is_declared) = self.is_declared(address) {
            return is_declared;
        }
        let slot = Arc::clone(lock(&self.verdicts).entry(address.clone()).or_default());
        let verdict = lock(&slot);
        matches!(*verdict, Some((Ok(()), None)))
            || matches!(self.ask(address, true), Ok(Some((Ok(()), _))))
    }

    fn report(&self, refusal: &str) {
        let mut reported = lock(&self.reported);
        if reported.len() < MAX_DESTINATIONS && reported.insert(refusal.to_owned()) {
            note(refusal);
        }
    }
}
