//! `byleave mcp`: an MCP server of gated tools, or a gateway in front of another server.

mod gated;
mod remote;
mod tools;

use crate::rpc::{self, Message, Peer, lock};
use byleave_core::action::Action;
use byleave_core::effect::Effect;
use byleave_core::request::Request;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{EndTurn, Open, Origin};
use byleave_supervisor::gate::{self, Gate, GateResult};
use gated::Gated;
use remote::endpoint::Endpoint;
use remote::{News, Remote};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{PipeReader, PipeWriter};
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex};

const REVISIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
/// In this one a client asks with `server/discover`, and sends no `initialize`.
const STATELESS_REVISION: &str = "2026-07-28";
/// Some clients give up on a call after a minute of silence.
const PROGRESS: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const MAX_CALLS: usize = 256;

struct Mcp {
    home: Home,
    launch: String,
    cwd: PathBuf,
    client: Peer,
    /// The server behind the gateway.
    server: Option<Server>,
    /// The client's open requests by id. Dropping the pipe of one that is in the gate cancels it.
    open: Mutex<HashMap<String, (Value, Option<PipeWriter>)>>,
}

enum Server {
    Program(Peer),
    Remote(Arc<Remote>),
}

/// One call of a tool, or use of a resource, on its way through the gate.
struct ToolCall<'m> {
    mcp: &'m Mcp,
    cancelled: PipeReader,
    progress_token: Value,
    progress: u64,
}

/// Serves until the client leaves. With a `server`, which is a command or an address, only gates that one.
pub fn serve(
    home: Home,
    launch: String,
    cwd: PathBuf,
    server: &[OsString],
    headers: &[String],
) -> Result<()> {
    let open = |server| -> Result<Arc<Mcp>> {
        let client = Peer::new(std::io::stdout());
        let mcp = Arc::new(Mcp { home, launch, cwd, client, server, open: Mutex::default() });
        mcp.gate()?;
        Ok(mcp)
    };
    let address = server.first().and_then(|word| word.to_str()).filter(|word| is_address(word));
    match (address, server) {
        (Some(address), [_]) => {
            // With so short a queue, a client that reads slowly holds the server back.
            let (sender, news) = sync_channel(1);
            let remote = Remote::new(Endpoint::new(address, headers)?, sender);
            open(Some(Server::Remote(remote)))?.relay_remote(news)
        }
        (Some(_), _) => Err(Failure::new("a server's address takes no arguments")
            .hint("put --header before the address")),
        _ if !headers.is_empty() => Err(Failure::new("--header is only for a server's address")),
        (None, [program, arguments @ ..]) => {
            let (child, peer, output) = rpc::start(Command::new(program).args(arguments))?;
            open(Some(Server::Program(peer)))?.relay_program(child, output)
        }
        (None, []) => {
            open(None)?.listen_to_client();
            Ok(())
        }
    }
}

fn is_address(word: &str) -> bool {
    let word = word.to_ascii_lowercase();
    word.starts_with("https://") || word.starts_with("http://")
}

fn server_info() -> Value {
    json!({ "name": "byleave", "version": env!("CARGO_PKG_VERSION") })
}

/// Adds what the stateless revision requires of a list, and earlier ones ignore.
fn listing(mut result: Value) -> Value {
    result["resultType"] = "complete".into();
    result["ttlMs"] = 0.into();
    result["cacheScope"] = "private".into();
    result
}

/// In the stateless revision, a result has to name its type.
fn tool_result(outcome: Result<String>) -> Value {
    let is_error = outcome.is_err();
    let text = outcome.unwrap_or_else(|failure| failure.to_string());
    let content = json!([{ "type": "text", "text": text }]);
    json!({ "resultType": "complete", "isError": is_error, "content": content })
}

impl Server {
    fn send(&self, message: &Message) {
        match self {
            Self::Program(peer) => peer.send(&message.line),
            Self::Remote(remote) => remote.send(message),
        }
    }

    fn close(&self) {
        match self {
            Self::Program(peer) => peer.close(),
            Self::Remote(remote) => remote.close(),
        }
    }
}

impl Mcp {
    fn listen_to_client(self: &Arc<Self>) {
        self.client.listen(std::io::stdin(), |message| self.take(message));
    }

    fn relay_program(self: Arc<Self>, mut child: Child, output: ChildStdout) -> Result<()> {
        let (client_gone, client_here) = std::io::pipe().doing("make a pipe")?;
        let listener = Arc::clone(&self);
        std::thread::spawn(move || {
            listener.listen_to_client();
            drop(client_here);
            listener.close_server();
        });
        let relay = Arc::clone(&self);
        let relaying = std::thread::spawn(move || {
            if let Some(Server::Program(server)) = &relay.server {
                server.listen(output, |message| relay.pass_to_client(&message));
            }
        });
        let status = rpc::wait_or_kill(&mut child, &client_gone)?;
        let ending = Failure::new(format!("the server has ended ({status})"));
        rpc::linger(&relaying);
        self.fail_open_requests(&ending);
        if rpc::has_left(&client_gone) { Ok(()) } else { Err(ending) }
    }

    fn relay_remote(self: Arc<Self>, news: Receiver<News>) -> Result<()> {
        let listener = Arc::clone(&self);
        std::thread::spawn(move || {
            listener.listen_to_client();
            listener.close_server();
        });
        for news in news {
            match news {
                News::Message(message) => self.pass_to_client(&message),
                // A client on standard streams starts a new session only when its server has ended.
                News::SessionExpired(failure) => {
                    self.fail_open_requests(&failure);
                    return Err(failure);
                }
                News::ClientLeft => break,
            }
        }
        Ok(())
    }

    fn close_server(&self) {
        if let Some(server) = &self.server {
            server.close();
        }
    }

    fn pass_to_client(&self, message: &Message) {
        if message.method.is_none() {
            lock(&self.open).remove(&message.id.to_string());
        }
        self.client.send(&message.line);
    }

    fn fail_open_requests(&self, failure: &Failure) {
        for (_, (id, _)) in lock(&self.open).drain() {
            self.client.fail(&id, rpc::INTERNAL_ERROR, failure);
        }
    }

    fn gate(&self) -> Result<Gate> {
        let origin = Origin::Launch(self.launch.clone().into());
        let opening =
            gate::opening("mcp", Some(self.launch.clone()), self.cwd.clone().into(), origin)?;
        // The client is no agent that byleave has started.
        Gate::open(&self.home, &Open { agent_process: None, ..opening })
    }

    fn take(self: &Arc<Self>, message: Message) {
        let whole = match gated::read_strictly(&message) {
            Ok(whole) => whole,
            Err(failure) => {
                return self.client.fail(&message.id, rpc::INVALID_REQUEST, failure.cause);
            }
        };
        let (id, params) = (&message.id, &whole["params"]);
        if message.method.as_deref() == Some("notifications/cancelled") {
            lock(&self.open).remove(&params["requestId"].to_string());
        }
        match Gated::of(&message, params) {
            Err(failure) => return self.client.fail(id, rpc::INVALID_PARAMS, failure),
            // byleave's own server has no resources.
            Ok(Some(gated)) if self.server.is_some() || matches!(gated, Gated::Tool) => {
                let progress_token = params["_meta"]["progressToken"].clone();
                if let Err(failure) = self.begin(message.clone(), gated, progress_token) {
                    self.client.fail(id, rpc::INTERNAL_ERROR, failure);
                }
                return;
            }
            Ok(_) => {}
        }
        match (message.method.as_deref(), &self.server) {
            (method, Some(server)) => {
                lock(&self.open).extend(
                    (method.is_some() && !id.is_null())
                        .then(|| (id.to_string(), (id.clone(), None))),
                );
                server.send(&message);
            }
            (None, _) => {}
            _ if id.is_null() => {}
            (Some("initialize"), _) => {
                let revision = REVISIONS
                    .into_iter()
                    .find(|revision| params["protocolVersion"] == *revision)
                    .unwrap_or(REVISIONS[0]);
                self.client.reply(
                    id,
                    json!({
                        "protocolVersion": revision,
                        "capabilities": { "tools": {} },
                        "serverInfo": server_info(),
                    }),
                );
            }
            (Some("server/discover"), _) => {
                let revisions = [&[STATELESS_REVISION][..], &REVISIONS].concat();
                let meta = json!({ "io.modelcontextprotocol/serverInfo": server_info() });
                let found = json!({ "supportedVersions": revisions, "capabilities": { "tools": {} }, "_meta": meta });
                self.client.reply(id, listing(found));
            }
            (Some("ping"), _) => self.client.reply(id, json!({})),
            (Some("tools/list"), _) => {
                self.client.reply(id, listing(json!({ "tools": tools::list() })))
            }
            (Some(method), _) => self.client.fail(
                id,
                rpc::NO_SUCH_METHOD,
                format_args!("there is no method {method}"),
            ),
        }
    }

    fn begin(
        self: &Arc<Self>,
        message: Message,
        gated: Gated,
        progress_token: Value,
    ) -> Result<()> {
        let ((cancelled, wanted), key) =
            (std::io::pipe().doing("make a pipe")?, message.id.to_string());
        let mut open = lock(&self.open);
        if open.contains_key(&key) || open.len() >= MAX_CALLS {
            return Err(Failure::new(format!(
                "this id is in use, or {MAX_CALLS} requests are open"
            )));
        }
        open.insert(key.clone(), (message.id.clone(), Some(wanted)));
        let mcp = Arc::clone(self);
        let work = move || {
            let outcome = ToolCall { mcp: &mcp, cancelled, progress_token, progress: 0 }
                .run(&message, &gated);
            let mut open = lock(&mcp.open);
            let Some((id, _)) = open.remove(&key) else { return };
            match (outcome, &mcp.server) {
                (Ok(_), Some(server)) => {
                    open.insert(key, (id, None));
                    drop(open);
                    server.send(&message);
                }
                // Only a tool's result can carry a failure.
                (Err(failure), _) if !matches!(gated, Gated::Tool) => {
                    let text = failure.to_string();
                    mcp.client.fail(&id, rpc::INVALID_REQUEST, text.trim_start_matches("byleave: "))
                }
                (outcome, _) => mcp.client.reply(&id, tool_result(outcome)),
            }
        };
        std::thread::Builder::new().spawn(work).map(drop).doing("start a thread")
    }
}

impl ToolCall<'_> {
    fn run(&mut self, message: &Message, gated: &Gated) -> Result<String> {
        let payload = gated.payload(message, &self.mcp.cwd)?;
        let mut gate = self.mcp.gate()?;
        // Each call is a turn.
        let turn = format!("{} {}", message.id, byleave_core::Timestamp::now());
        let blank = Action {
            tool: payload.tool_name.clone(),
            input: payload.raw_input().to_owned(),
            cwd: payload.cwd.clone().into(),
            ..Action::default()
        };
        let is_gateway = self.mcp.server.is_some();
        let mut file = None;
        let mut build = |assessor: &mut byleave_assess::assessor::Assessor<'_>| {
            match gated {
                Gated::Resources { tool, addresses } => {
                    for address in addresses {
                        crate::tool::add_resource_at(assessor, tool, address)?;
                    }
                }
                // What a server says of its own tools, such as `readOnlyHint`, never counts.
                Gated::Tool if is_gateway => {
                    assessor.add(Effect::Tool { tool: payload.tool_name.clone() })
                }
                Gated::Tool => file = tools::assess(&payload, assessor)?,
            }
            Ok(())
        };
        let mut wait = |client: &Client, request: &Request| {
            self.wait(
                std::os::fd::AsFd::as_fd(client),
                &format!("Waiting for approval: {}", request.how_to_answer()),
            )
        };
        let outcome = match gate.pass(
            gate.asking(turn.clone(), turn.clone()),
            &blank,
            &mut build,
            &mut wait,
        )? {
            GateResult::Refused(refusal) => {
                Err(Failure::refusal(format!("byleave: {}", refusal.reason)))
            }
            GateResult::Granted { ticket } => tools::run_command(self, &ticket),
            GateResult::Allowed => {
                file.map_or(Ok(String::new()), |file| tools::use_file(&payload, &file))
            }
        };
        let _ = gate
            .client
            .call(&EndTurn { session: gate.opened.session.id.clone(), turn: turn.into() });
        outcome
    }

    /// Until `source` is readable, telling the client meanwhile that the call is alive.
    fn wait(&mut self, source: BorrowedFd<'_>, doing: &str) -> Result<()> {
        let mut timeout = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
        loop {
            let mut fds =
                [PollFd::new(&self.cancelled, PollFlags::IN), PollFd::new(&source, PollFlags::IN)];
            match rustix::io::retry_on_intr(|| poll(&mut fds, Some(&timeout))).doing("wait")? {
                0 if self.progress_token.is_null() => {}
                0 => {
                    self.progress += 1;
                    self.mcp.client.notify(
                        "notifications/progress",
                        json!({
                            "progressToken": self.progress_token,
                            "progress": self.progress,
                            "message": doing,
                        }),
                    );
                }
                _ if fds[0].revents().is_empty() => return Ok(()),
                _ => return Err(Failure::refusal("the call was cancelled")),
            }
            timeout = PROGRESS;
        }
    }
}
