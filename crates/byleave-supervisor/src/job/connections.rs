//! Puts a job's connections through the gate.

use super::notices::Notices;
use crate::sandboxes::Member;
use crate::{gate, lock};
use byleave_core::action::Action;
use byleave_core::effect::Effect;
use byleave_core::request::Request;
use byleave_core::{Context, Failure, Result};
use byleave_host::caller::Caller;
use byleave_host::home::Home;
use byleave_host::os::waker::Waker;
use byleave_protocol::Client;
use byleave_protocol::call::{CallContext, Claim, Claimed, GrantDetails, Outcome, Submit};
use byleave_proxy::{ConnectPolicy, Destination};
use byleave_sandbox::ProxyListener;
use std::collections::{HashMap, HashSet};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// How long a verdict that no person gave stands for a burst of connections, before the rules are asked again.
const BURST: Duration = Duration::from_secs(2);
/// Each takes two threads and six descriptors.
const MAX_OPEN: usize = 1024;
const MAX_DESTINATIONS: usize = 1000;

/// With the time at which it runs out, if it does.
type Verdict = Option<(Result<(), String>, Option<Instant>)>;

pub struct Connections {
    proxy: ProxyListener,
    home: Home,
    asking: CallContext,
    command: Action,
    /// Whose proxy variables apply.
    caller: Arc<Caller>,
    member: Weak<Member>,
    notices: Arc<Notices>,
    /// Each is locked while it is being decided, so that parallel connections wait for one request.
    verdicts: Mutex<HashMap<Destination, Arc<Mutex<Verdict>>>>,
    reported: Mutex<HashSet<String>>,
    /// What has to end with the job. `None` once it has.
    open: Mutex<Option<Open>>,
}

#[derive(Default)]
struct Open {
    servers: Vec<Weak<TcpStream>>,
    /// Of the connections that wait for an answer.
    waiting: Vec<Weak<Waker>>,
}

impl Connections {
    pub fn new(
        proxy: ProxyListener,
        home: &Home,
        grant: &GrantDetails,
        member: &Arc<Member>,
        notices: &Arc<Notices>,
    ) -> Arc<Self> {
        Arc::new(Self {
            proxy,
            home: home.clone(),
            asking: CallContext { of_job: true, ..grant.asking.clone() },
            command: grant.action.clone(),
            caller: Caller::current(),
            member: Arc::downgrade(member),
            notices: Arc::clone(notices),
            verdicts: Mutex::default(),
            reported: Mutex::default(),
            open: Some(Open::default()).into(),
        })
    }

    pub fn listener(&self) -> BorrowedFd<'_> {
        self.proxy.listener.as_fd()
    }

    /// Call when the listener is readable.
    pub fn accept(self: &Arc<Self>) {
        let Ok((client, _)) = self.proxy.listener.accept() else { return };
        if Arc::strong_count(self) > MAX_OPEN {
            return self.report(&format!(
                "a connection was refused, because the command has {MAX_OPEN} open"
            ));
        }
        let connections = Arc::clone(self);
        let _ = std::thread::Builder::new().spawn(move || connections.serve(client));
    }

    fn serve(&self, client: TcpStream) {
        // Finding a connection's process is slow, and needless for a job that has had the loopback to itself.
        let is_alone = self.member.upgrade().is_some_and(|member| !member.has_had_company());
        if !is_alone && !self.proxy.is_own(&client) {
            return self.report(
                "a connection to this command's proxy was refused, because it could not be traced to this command",
            );
        }
        let _ = self.caller.act_for(|| byleave_proxy::serve(client, self));
    }

    /// Cuts the job's connections, and takes back their requests.
    pub fn end(&self) {
        let Some(open) = lock(&self.open).take() else { return };
        for server in open.servers.iter().filter_map(Weak::upgrade) {
            let _ = server.shutdown(Shutdown::Both);
        }
        for waker in open.waiting.iter().filter_map(Weak::upgrade) {
            waker.wake();
        }
    }

    /// What is woken when the job ends. Fails if it has.
    fn until_end(&self) -> Result<Arc<Waker>> {
        let (waker, mut open) = (Waker::new()?, lock(&self.open));
        let open = open.as_mut().ok_or("it has ended").doing("connect for the command")?;
        open.waiting.retain(|waker| waker.strong_count() > 0);
        open.waiting.push(Arc::downgrade(&waker));
        Ok(waker)
    }

    /// For submitted code, whether the host is among those that were approved with it. It can ask for no other.
    fn is_declared(&self, destination: &Destination) -> Option<bool> {
        let wanted = Effect::Connect { domain: destination.host.clone(), port: destination.port };
        self.command.language().map(|_| self.command.effects.contains(&wanted))
    }

    fn ask(&self, destination: &Destination, unattended: bool) -> Result<Verdict> {
        let (place, command) = (destination.to_string(), self.command.summary());
        let input =
            serde_json::json!({ "connect to": place, "for the command": command }).to_string();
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
        let end = self.until_end()?;
        let (client, mut was_asked) = (Client::start(&self.home)?, false);
        let mut wait = |client: &Client, request: &Request| {
            was_asked = true;
            self.notices.waiting(request);
            gate::wait_while_wanted(client, end.0.as_fd())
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

    fn note_connection(&self, server: Weak<TcpStream>) {
        match (&mut *lock(&self.open), server.upgrade()) {
            (Some(open), _) => {
                open.servers.retain(|server| server.strong_count() > 0);
                open.servers.push(server);
            }
            (None, Some(server)) => _ = server.shutdown(Shutdown::Both),
            (None, None) => {}
        }
    }

    fn report(&self, refusal: &str) {
        let mut reported = lock(&self.reported);
        if reported.len() < MAX_DESTINATIONS && reported.insert(refusal.to_owned()) {
            self.notices.note(refusal);
        }
    }
}
