//! A server behind the gateway that speaks MCP's streamable HTTP.
//!
//! Each of the client's messages is one POST. The server answers a request with JSON or with a stream of events, and
//! sends what belongs to no request on a stream that a GET opens.

pub mod endpoint;
mod events;
mod session;

use crate::rpc::{self, Message, lock};
use byleave_core::text::shorten;
use byleave_core::{Context, Failure, Result};
use endpoint::Endpoint;
use events::{Events, Position};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use session::Session;
use std::collections::HashMap;
use std::io::{BufReader, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use ureq::http::{HeaderValue, Method, StatusCode};

type Response = ureq::http::Response<ureq::Body>;

/// As for a server on standard streams.
const MAX_MESSAGE: usize = 64 << 20;
const MAX_ERROR_PAGE: u64 = 64 << 10;
/// Each takes a thread and a connection.
const MAX_REQUESTS: usize = 256;
/// For a message that needs no answer. The client's next one waits behind it, which keeps their order.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(30);
/// Once the client has left, the last answers get this long, and so does the end of the session.
const PARTING_TIMEOUT: Duration = Duration::from_secs(2);
/// Before a stream is opened again, unless the server names another time.
const USUAL_RETRY: Duration = Duration::from_secs(1);
const MIN_RETRY: Duration = Duration::from_millis(100);
const MAX_RETRY: Duration = Duration::from_secs(60);

/// What the gateway has to act on.
pub enum News {
    Message(Message),
    /// The server no longer knows the session, so no later request can succeed.
    SessionExpired(Failure),
    ClientLeft,
}

pub struct Remote {
    endpoint: Endpoint,
    session: Mutex<Session>,
    /// The method of each request that awaits its answer, by id.
    awaited: Mutex<HashMap<String, String>>,
    is_listening: AtomicBool,
    news: SyncSender<News>,
}

fn has_type(response: &Response, wanted: &str) -> bool {
    response.body().mime_type().is_some_and(|given| given.trim().eq_ignore_ascii_case(wanted))
}

fn retry_delay(position: &Position) -> Duration {
    position.retry.unwrap_or(USUAL_RETRY).clamp(MIN_RETRY, MAX_RETRY)
}

fn too_large() -> Failure {
    Failure::new("the server's message is larger than 64 MiB")
}

/// For a failure that no request awaits. Clients keep a server's standard error as its log.
fn log(failure: &Failure) {
    eprintln!("byleave: {}", failure.cause.escape_debug());
}

impl Remote {
    pub fn new(endpoint: Endpoint, news: SyncSender<News>) -> Arc<Self> {
        Arc::new(Self {
            endpoint,
            session: Mutex::default(),
            awaited: Mutex::default(),
            is_listening: AtomicBool::new(false),
            news,
        })
    }

    /// Whatever comes of a request arrives as news, a failure too.
    pub fn send(self: &Arc<Self>, message: &Message) {
        let outcome = match &message.method {
            Some(method) if !message.id.is_null() => self.begin_request(method, message.clone()),
            _ => self.tell(message),
        };
        match outcome {
            Err(failure) if message.method.is_some() && !message.id.is_null() => {
                self.fail(&message.id, &failure)
            }
            Err(failure) => log(&failure),
            Ok(()) => {}
        }
    }

    /// Waits briefly for the last answers, and ends the session.
    pub fn close(&self) {
        let deadline = Instant::now() + PARTING_TIMEOUT;
        while !lock(&self.awaited).is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        let session = std::mem::take(&mut *lock(&self.session));
        if session.id.is_some() {
            // A server need not let clients end sessions, so its answer does not matter.
            let _ =
                self.endpoint.send(Method::DELETE, session.headers(), (), Some(PARTING_TIMEOUT));
        }
        let _ = self.news.send(News::ClientLeft);
    }

    /// Sends a notification, or an answer to a request of the server's.
    fn tell(self: &Arc<Self>, message: &Message) -> Result<()> {
        let method = message.method.as_deref();
        if method == Some("notifications/cancelled") {
            lock(&self.awaited).remove(&message.value()["params"]["requestId"].to_string());
        }
        let response = self.post(message, Some(ACCEPT_TIMEOUT))?;
        if !response.status().is_success() {
            return Err(self.explain(response.status(), ""));
        }
        if method == Some("notifications/initialized")
            && !self.is_listening.swap(true, Ordering::Relaxed)
        {
            let remote = Arc::clone(self);
            std::thread::Builder::new().spawn(move || remote.listen()).doing("start a thread")?;
        }
        Ok(())
    }

    fn begin_request(self: &Arc<Self>, method: &str, request: Message) -> Result<()> {
        let mut awaited = lock(&self.awaited);
        if awaited.len() >= MAX_REQUESTS {
            return Err(Failure::new(format!("{MAX_REQUESTS} requests are open")));
        }
        awaited.insert(request.id.to_string(), method.to_owned());
        let remote = Arc::clone(self);
        let work = move || {
            if let Err(failure) = remote.request(&request)
                && remote.awaits(&request.id)
            {
                remote.fail(&request.id, &failure);
            }
        };
        std::thread::Builder::new().spawn(work).map(drop).doing("start a thread")
    }

    fn awaits(&self, id: &Value) -> bool {
        lock(&self.awaited).contains_key(&id.to_string())
    }

    fn post(&self, message: &Message, timeout: Option<Duration>) -> Result<Response> {
        let whole = message.value();
        let mut session = lock(&self.session);
        session.note_request(&whole);
        let headers = session.headers_for(&whole);
        drop(session);
        let is_in_session = headers.contains_key(session::ID_HEADER);
        let response = self.endpoint.send(Method::POST, headers, &message.line, timeout)?;
        if is_in_session && response.status() == StatusCode::NOT_FOUND {
            let failure =
                Failure::new(format!("the session at {} has expired", self.endpoint.origin()))
                    .hint("have the client connect to this server again");
            let _ = self.news.send(News::SessionExpired(failure.clone()));
            return Err(failure);
        }
        if whole["method"] == "initialize" {
            lock(&self.session).id = response.headers().get(session::ID_HEADER).cloned();
        }
        Ok(response)
    }

    /// A request is never sent twice, since the server may have carried it out.
    fn request(&self, request: &Message) -> Result<()> {
        let mut response = self.post(request, None)?;
        if !response.status().is_success() {
            return self.relay_error(&request.id, response);
        }
        if has_type(&response, "text/event-stream") {
            return self.follow_answer(&request.id, response);
        }
        if has_type(&response, "application/json") {
            match response.body_mut().with_config().limit(MAX_MESSAGE as u64).read_to_string() {
                Err(ureq::Error::BodyExceedsLimit(_)) => return Err(too_large()),
                text => self.deliver(&text.doing("read the server's answer")?)?,
            }
        }
        if self.awaits(&request.id) {
            return Err(Failure::new(format!("{} gave no MCP answer", self.endpoint.origin()))
                .hint("check that the address is that of a streamable HTTP endpoint"));
        }
        Ok(())
    }

    /// Passes the server's own error on, if it has one: by its code a client finds a revision that both speak.
    fn relay_error(&self, id: &Value, mut response: Response) -> Result<()> {
        let status = response.status();
        let page = response.body_mut().with_config().limit(MAX_ERROR_PAGE).read_to_string();
        let page = page.unwrap_or_default();
        let answer: Value = serde_json::from_str(&page).unwrap_or_default();
        let error = &answer["error"];
        let is_about_login = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        if is_about_login || !error["code"].is_i64() || !error["message"].is_string() {
            return Err(self.explain(status, &page));
        }
        self.deliver(&json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string())
    }

    fn explain(&self, status: StatusCode, page: &str) -> Failure {
        let cause = format!("{} answered {status}", self.endpoint.origin());
        match status.as_u16() {
            401 | 403 => Failure::new(cause)
                .hint("give it a valid token, as with --header 'Authorization: Bearer ${TOKEN}'"),
            300..=399 => Failure::new(cause)
                .hint("byleave follows no redirect; give the address that this one leads to"),
            404 | 405 => Failure::new(cause)
                .hint("check that the address is that of a streamable HTTP endpoint"),
            _ => Failure::new(format!("{cause}. {}", shorten(page.trim(), 200)).trim_end()),
        }
    }

    /// A server may close the stream before it has answered, and expects to be asked for the rest.
    fn follow_answer(&self, id: &Value, mut response: Response) -> Result<()> {
        let mut position = Position::default();
        loop {
            self.relay_events(response, &mut position, || self.awaits(id))?;
            if !self.awaits(id) {
                return Ok(());
            }
            let lost = Failure::new("the server closed the stream before it answered")
                .hint("it may have carried the request out");
            if position.last_id.is_none() {
                return Err(lost);
            }
            std::thread::sleep(retry_delay(&position));
            response = self.open_stream(&position)?;
            if !response.status().is_success() || !has_type(&response, "text/event-stream") {
                return Err(lost);
            }
        }
    }

    /// Relays what the server sends by itself, for as long as it offers a stream for that.
    fn listen(&self) {
        let mut position = Position::default();
        let mut delay = USUAL_RETRY;
        loop {
            match self.open_stream(&position) {
                Ok(stream) if stream.status().is_success() => {
                    if !has_type(&stream, "text/event-stream") {
                        return;
                    }
                    if let Err(failure) = self.relay_events(stream, &mut position, || true) {
                        return log(&failure);
                    }
                    delay = retry_delay(&position);
                }
                // After a conflict, the server has yet to notice that the last stream broke.
                Ok(refusal)
                    if !refusal.status().is_server_error()
                        && refusal.status() != StatusCode::CONFLICT =>
                {
                    return;
                }
                _ => delay = MAX_RETRY.min(delay * 2),
            }
            std::thread::sleep(delay);
        }
    }

    fn open_stream(&self, position: &Position) -> Result<Response> {
        let mut headers = lock(&self.session).headers();
        if let Some(id) = &position.last_id {
            headers.insert("last-event-id", HeaderValue::try_from(id).doing("resume the stream")?);
        }
        self.endpoint.send(Method::GET, headers, (), None)
    }

    /// A connection that breaks counts as the stream's end.
    fn relay_events(
        &self,
        response: Response,
        position: &mut Position,
        is_wanted: impl Fn() -> bool,
    ) -> Result<()> {
        let stream = BufReader::new(response.into_body().into_reader());
        let mut events = Events::new(stream, MAX_MESSAGE);
        while is_wanted() {
            match events.next(position) {
                Ok(Some(data)) if data.trim().is_empty() => {}
                Ok(Some(data)) => self.deliver(&data)?,
                Err(error) if error.kind() == ErrorKind::FileTooLarge => return Err(too_large()),
                Ok(None) | Err(_) => break,
            }
        }
        Ok(())
    }

    /// Hands on one message, or each of a batch.
    fn deliver(&self, text: &str) -> Result<()> {
        let doing = "read the server's message";
        let all: Vec<&RawValue> = if text.trim_start().starts_with('[') {
            serde_json::from_str(text).doing(doing)?
        } else {
            vec![serde_json::from_str(text).doing(doing)?]
        };
        for one in all {
            if !one.get().starts_with('{') {
                return Err(Failure::new("the server's message is not a JSON-RPC object"));
            }
            // In valid JSON a line break is only ever white space.
            let line = one.get().replace(['\r', '\n'], " ");
            let message: Message = serde_json::from_str(&line).doing(doing)?;
            let message = Message { line, ..message };
            if message.method.is_some() {
                let _ = self.news.send(News::Message(message));
                continue;
            }
            // The lock is held until the answer is on its way, so that `close` cannot overtake it.
            let mut awaited = lock(&self.awaited);
            if let Some(method) = awaited.remove(&message.id.to_string()) {
                lock(&self.session).note_result(&method, &message.value()["result"]);
                let _ = self.news.send(News::Message(message));
            }
        }
        Ok(())
    }

    fn fail(&self, id: &Value, failure: &Failure) {
        let line = rpc::error(id, rpc::INTERNAL_ERROR, failure).to_string();
        let answer = Message { id: id.clone(), method: None, params: None, line };
        let _ = self.news.send(News::Message(answer));
        lock(&self.awaited).remove(&id.to_string());
    }
}
