//! Puts a job's connections through the gate, and what it does through them with the user's logins.

use super::confine::Outside;
use super::credential_values::CredentialValues;
use super::json_layout;
use super::questions::{HostStanding, Questions, Ruling};
use crate::lock;
use crate::sandboxes::Member;
use byleave_core::action::{Action, Exhibit, ExhibitKind};
use byleave_core::credential::Credential;
use byleave_core::effect::Effect;
use byleave_core::ledger::UNATTENDED;
use byleave_core::push::Push;
use byleave_core::text::{digest, escape};
use byleave_git::Remotes;
use byleave_host::caller::Caller;
use byleave_protocol::call::CallContext;
use byleave_proxy::{ApiCall, ConnectPolicy, Credentials, Destination, Names};
use byleave_sandbox::{GitListener, Network, PendingConnection, Program, ProxyListener};
use serde_json::json;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// How long a verdict that no person gave stands for a burst of connections, before the rules are asked again.
const BURST: Duration = Duration::from_secs(2);
/// Each takes two threads and six descriptors.
const MAX_OPEN: usize = 1024;
const MAX_DESTINATIONS: usize = 1000;
/// Of a call's body. The digest stands for the rest.
const MAX_SHOWN: usize = 256 << 10;

/// The reason for a refusal that nobody has to hear of.
const NOT_NEEDED: &str = "the agent does without this host";

/// With the time at which it runs out, if it does.
type Verdict = Option<(Result<(), String>, Option<Instant>)>;

/// Where a job's programs reach the supervisor.
pub struct Listeners {
    pub proxy: ProxyListener,
    pub git: GitListener,
    pub network: Arc<Network>,
}

impl Listeners {
    /// `None` for a program on the host.
    pub fn take(program: &mut Program) -> Option<Self> {
        Some(Self {
            proxy: program.proxy.take()?,
            git: program.git.take()?,
            network: program.network.clone()?,
        })
    }
}

pub struct Connections {
    listeners: Listeners,
    names: Arc<Names>,
    questions: Arc<Questions>,
    credentials: Option<Credentials>,
    values: CredentialValues,
    /// Submitted code has none.
    pub remotes: Option<Remotes>,
    /// Whose proxy variables apply.
    caller: Arc<Caller>,
    member: Weak<Member>,
    /// Each is locked while it is being decided, so that parallel connections wait for one request.
    verdicts: Mutex<HashMap<Destination, Arc<Mutex<Verdict>>>>,
    admitted: Mutex<BTreeSet<Destination>>,
    reported: Mutex<HashSet<String>>,
    /// They have to end with the job. `None` once it has.
    servers: Mutex<Option<Vec<Weak<TcpStream>>>>,
}

/// Says how to allow what nobody could be asked about.
fn with_remedy(reason: String, key: &str, effects: &[Effect]) -> String {
    if !reason.starts_with(UNATTENDED) {
        return reason;
    }
    let patterns = serde_json::Value::from_iter(effects.iter().map(Effect::part));
    let is_forced =
        effects.iter().any(|effect| matches!(effect, Effect::Push(push) if push.is_destructive()));
    let force = if is_forced { " and force = true" } else { "" };
    format!(
        "{reason} An allow rule with {key} = {patterns}{force} in the user's policy can allow it."
    )
}

impl Connections {
    pub fn new(
        listeners: Listeners,
        names: &Arc<Names>,
        questions: &Arc<Questions>,
        outside: Outside,
        member: &Arc<Member>,
    ) -> Arc<Self> {
        Arc::new(Self {
            listeners,
            names: Arc::clone(names),
            questions: Arc::clone(questions),
            credentials: outside.credentials,
            values: CredentialValues::new(outside.programs),
            remotes: outside.remotes,
            caller: Caller::current(),
            member: Arc::downgrade(member),
            verdicts: Mutex::default(),
            admitted: Mutex::default(),
            reported: Mutex::default(),
            servers: Some(Vec::new()).into(),
        })
    }

    pub fn sources(&self) -> [BorrowedFd<'_>; 3] {
        let Listeners { proxy, git, network } = &self.listeners;
        [proxy.listener.as_fd(), git.as_fd(), network.name_server.as_fd()]
    }

    /// Given which of the sources are readable.
    pub fn accept(self: &Arc<Self>, [for_proxy, for_git, for_name_server]: [bool; 3]) {
        if for_proxy && let Ok((client, _)) = self.listeners.proxy.listener.accept() {
            self.on_thread(self.caller.pid, |connections| connections.serve_proxy(client));
        }
        if for_git && let Some(helper) = self.listeners.git.accept() {
            self.on_thread(self.caller.pid, move |connections| {
                if let Some(remotes) = &connections.remotes {
                    remotes.serve(&helper, connections);
                }
            });
        }
        if for_name_server {
            self.names.answer(&self.listeners.network.name_server, |problem| self.report(problem));
        }
    }

    /// For a program that knows no proxy.
    pub fn dial(
        self: &Arc<Self>,
        address: SocketAddr,
        process: u32,
        connection: PendingConnection,
    ) {
        let destination = self.names.destination(address);
        self.on_thread(process, move |connections| {
            _ = byleave_proxy::serve_dialled(&destination, || connection.complete(), connections)
        });
    }

    fn on_thread(self: &Arc<Self>, pid: u32, work: impl FnOnce(&Self) + Send + 'static) {
        if Arc::strong_count(self) > MAX_OPEN {
            return self.report(&format!(
                "a connection was refused, because the command has {MAX_OPEN} open"
            ));
        }
        let connections = Arc::clone(self);
        let _ = std::thread::Builder::new()
            .spawn(move || connections.act_for(pid, || work(&connections)));
    }

    /// Works with the job's environment, for one of its processes.
    pub fn act_for<T>(&self, pid: u32, work: impl FnOnce() -> T) -> T {
        Arc::new(Caller { pid, ..Caller::clone(&self.caller) }).act_for(work)
    }

    /// For the start of an agent's turn. What was refused in the last one may be asked about again.
    pub fn forget_refusals(&self) {
        let is_refused = |slot: &Mutex<Verdict>| {
            slot.try_lock().is_ok_and(|it| matches!(*it, Some((Err(_), _))))
        };
        lock(&self.verdicts).retain(|_, slot| !is_refused(slot));
        lock(&self.reported).clear();
    }

    fn standing_of(&self, destination: &Destination) -> HostStanding {
        self.questions
            .agent
            .as_ref()
            .map_or(HostStanding::Unknown, |agent| agent.standing_of(destination))
    }

    fn serve_proxy(&self, client: TcpStream) {
        // Finding a connection's process is slow, and needless for a job that has had the loopback to itself.
        let is_alone = self.member.upgrade().is_some_and(|member| !member.has_had_company());
        if !is_alone && !self.listeners.proxy.is_own(&client) {
            return self.report(
                "a connection to this command's proxy was refused, because it could not be traced to this command",
            );
        }
        let _ = byleave_proxy::serve(client, self);
    }

    /// Cuts the job's connections.
    pub fn end(&self) {
        for server in
            lock(&self.servers).take().into_iter().flatten().filter_map(|server| server.upgrade())
        {
            let _ = server.shutdown(Shutdown::Both);
        }
    }

    pub fn admitted(&self) -> Vec<Destination> {
        lock(&self.admitted).iter().cloned().collect()
    }

    /// For submitted code, whether the host is among those that were approved with it. It can ask for no other.
    fn is_declared(&self, destination: &Destination) -> Option<bool> {
        let wanted = Effect::Connect { domain: destination.host.clone(), port: destination.port };
        let command = &self.questions.command;
        command.language().map(|_| command.effects.contains(&wanted))
    }

    /// `name` is the one that has led to the destination, if that is an address.
    fn ask(
        &self,
        destination: &Destination,
        name: Option<&Destination>,
        never_asks: bool,
    ) -> Verdict {
        let mut fields = json!({ "connect to": destination.to_string() });
        if let Some(agent) = &self.questions.agent {
            fields["for"] = agent.asker(Some(destination)).into();
            fields["until"] = "the agent ends".into();
        }
        if let Some(name) = name {
            fields["because"] =
                format!("{} leads to this address, which is not public", name.host).into();
        }
        let effects =
            vec![Effect::Connect { domain: destination.host.clone(), port: destination.port }];
        let action = self.questions.action("connect", fields, effects.clone());
        let ruling = self.questions.new_call().and_then(|asking| {
            self.questions
                .ask(CallContext { unattended: asking.unattended || never_asks, ..asking }, action)
        });
        let briefly = Some(Instant::now() + BURST);
        Some(match ruling {
            Ok(Ruling::Allowed) => (Ok(()), briefly),
            Ok(Ruling::Approved) => (Ok(()), None),
            Ok(Ruling::Refused { refusal, was_asked }) => (
                Err(with_remedy(refusal.reason, "domain", &effects)),
                briefly.filter(|_| !was_asked || !refusal.decided),
            ),
            Err(failure) => (Err(failure.cause), Some(Instant::now())),
        })
    }

    fn decide(&self, destination: &Destination, name: Option<&Destination>) -> Result<(), String> {
        if let Some(is_declared) = self.is_declared(destination) {
            return is_declared
                .then_some(())
                .ok_or_else(|| "It is not among the job's hosts.".into());
        }
        // A person's yes to a fetch covers where its name leads, unless that is a cloud's metadata service.
        let is_link_local = destination.host.starts_with("169.254.");
        match (self.standing_of(name.unwrap_or(destination)), name) {
            (HostStanding::Own, _) | (HostStanding::Permitted { .. }, None) => return Ok(()),
            (HostStanding::Permitted { is_approved: true }, Some(_)) if !is_link_local => {
                return Ok(());
            }
            (HostStanding::TriedInPassing, _) => return Err(NOT_NEEDED.into()),
            _ => {}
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
            *verdict = self.ask(destination, name, false);
        }
        verdict.as_ref().map_or(Err(String::new()), |(verdict, _)| verdict.clone())
    }

    /// For what a yes covers exactly once. `key` is that of a rule for it.
    fn ask_once(&self, action: Action, key: &str) -> Result<(), String> {
        let effects = action.effects.clone();
        let ruling =
            self.questions.new_call().and_then(|asking| self.questions.ask(asking, action));
        match ruling.map_err(|failure| failure.cause)? {
            Ruling::Allowed | Ruling::Approved => Ok(()),
            Ruling::Refused { refusal, .. } => Err(with_remedy(refusal.reason, key, &effects)),
        }
    }
}

impl ConnectPolicy for Connections {
    fn admit(&self, destination: &Destination) -> Result<(), String> {
        self.decide(destination, None)
            .inspect(|()| _ = lock(&self.admitted).insert(destination.clone()))
    }

    fn has_approved(&self, address: &Destination) -> bool {
        if let Some(is_declared) = self.is_declared(address) {
            return is_declared;
        }
        // Looking takes a session and leaves a row in the history, which an agent's own provider should not.
        if self.questions.agent.is_some() {
            return false;
        }
        let slot = Arc::clone(lock(&self.verdicts).entry(address.clone()).or_default());
        let verdict = lock(&slot);
        matches!(*verdict, Some((Ok(()), None)))
            || matches!(self.ask(address, None, true), Some((Ok(()), _)))
    }

    fn admit_address(&self, address: &Destination, name: &Destination) -> Result<(), String> {
        self.decide(address, Some(name))
    }

    fn admit_call(&self, call: &ApiCall<'_>) -> Result<(), String> {
        let ApiCall { credential, destination, method, path, overrides, body } = call;
        // A rule for the method must not cover what an override makes of it.
        let method = if overrides.is_empty() {
            (*method).to_owned()
        } else {
            format!("{method}({})", overrides.join(", "))
        };
        let (domain, port) = (destination.host.clone(), destination.port);
        let effect = Effect::ApiCall {
            method,
            domain,
            port,
            path: (*path).into(),
            credential: (*credential).into(),
        };
        let mut lines = escape(&effect.part());
        // The limit can fall inside a character.
        let text = std::str::from_utf8(body)
            .ok()
            .and_then(|text| (0..=MAX_SHOWN.min(text.len())).rev().find_map(|end| text.get(..end)));
        if text.is_none_or(|text| text.len() < body.len()) {
            lines += &format!("\nIts body has {} bytes, and is not shown whole.", body.len());
        }
        let mut action =
            self.questions.action("api", json!({ "body's SHA-256": digest(body) }), vec![effect]);
        action.exhibits.push(self.questions.explanation(&lines));
        let shown = text.filter(|text| !text.is_empty());
        action.exhibits.extend(shown.map(|text| Exhibit {
            kind: ExhibitKind::Input,
            path: None,
            text: json_layout::indented(text),
        }));
        self.ask_once(action, "api")
    }

    fn credentials(&self) -> Option<&Credentials> {
        self.credentials.as_ref()
    }

    fn value_of(&self, credential: &Credential) -> Result<String, String> {
        self.values.of(credential).map_err(|failure| failure.to_string())
    }

    fn note_connection(&self, server: Weak<TcpStream>) {
        match (&mut *lock(&self.servers), server.upgrade()) {
            (Some(servers), _) => {
                servers.retain(|server| server.strong_count() > 0);
                servers.push(server);
            }
            (None, Some(server)) => _ = server.shutdown(Shutdown::Both),
            (None, None) => {}
        }
    }

    fn report(&self, refusal: &str) {
        // An agent says by itself when it cannot reach its provider.
        let is_own = |it: &Destination| {
            refusal.contains(&format!(" {it}:")) && self.standing_of(it) == HostStanding::Own
        };
        if self.questions.agent.is_some() && self.admitted().iter().any(is_own) {
            return;
        }
        let mut reported = lock(&self.reported);
        if !refusal.ends_with(NOT_NEEDED)
            && reported.len() < MAX_DESTINATIONS
            && reported.insert(refusal.to_owned())
        {
            self.questions.notices.note(refusal);
        }
    }
}

impl byleave_git::Gate for Connections {
    fn admit_push(&self, refs: Vec<Push>, details: String) -> Result<(), String> {
        let mut action =
            self.questions.action("push", json!({}), refs.into_iter().map(Effect::Push).collect());
        action.exhibits.push(self.questions.explanation(&details));
        self.ask_once(action, "push")
    }
}
