//! The proxy. The input's first byte chooses a way in, and the rest is what a program sends.
//!
//! Only the two servers here are admitted, and the credential is for one of them.

use byleave_core::credential::Credential;
use byleave_proxy::tls::{Authority, Trust};
use byleave_proxy::{ApiCall, ConnectPolicy, Credentials, Destination, http};
use http_body_util::BodyExt;
use hyper::http::request::Parts;
use hyper::{Request, Response};
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Weak, mpsc};

const HOST: &str = "127.0.0.1";
const API_PORT: u16 = 8443;
const OTHER_PORT: u16 = 8080;
const TLS_HANDSHAKE: u8 = 0x16;

/// A request, as one of the servers has read it.
struct Received {
    port: u16,
    head: Parts,
    body: Vec<u8>,
}

/// What lasts from one input to the next.
struct Setup {
    proxy: TcpListener,
    /// One list for each connection to a server, once that has ended.
    received: Mutex<mpsc::Receiver<Vec<Received>>>,
    authority: Arc<Authority>,
    /// Trusts the session's authority, as a program in the sandbox does.
    client_config: Arc<rustls::ClientConfig>,
    /// Trusts the servers.
    trust: Trust,
}

static SETUP: LazyLock<Setup> = LazyLock::new(|| {
    let (authority, (sender, received)) = (Authority::new().unwrap(), mpsc::channel());
    std::fs::write("/tmp/authority.pem", Trust::default().bundle_with(&authority)).unwrap();
    let trust = Trust { users_files: vec!["/tmp/authority.pem".into()], accepts_any: false };
    for port in [API_PORT, OTHER_PORT] {
        start_server(port, sender.clone());
    }
    Setup {
        proxy: TcpListener::bind((HOST, 0)).unwrap(),
        received: received.into(),
        authority: authority.into(),
        client_config: trust.client_config(None).unwrap(),
        trust: Trust { accepts_any: true, ..trust },
    }
});

fn start_server(port: u16, sender: mpsc::Sender<Vec<Received>>) {
    let listener = TcpListener::bind((HOST, port)).unwrap();
    let identity = rcgen::generate_simple_self_signed([HOST.to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[expect(deprecated, reason = "it is the provider that byleave ships")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into());
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let (sender, tls) = (sender.clone(), tls.clone());
            std::thread::spawn(move || sender.send(serve(stream.unwrap(), port, &tls)));
        }
    });
}

/// Answers each request with its own headers, as some servers do.
fn serve(stream: TcpStream, port: u16, tls: &tokio_rustls::TlsAcceptor) -> Vec<Received> {
    let (mut first, received) = ([0], Mutex::new(Vec::new()));
    let is_tls = stream.peek(&mut first).is_ok() && first == [TLS_HANDSHAKE];
    let answer = async |request: Request<hyper::body::Incoming>| {
        let (head, body) = request.into_parts();
        let body = body.collect().await.map_err(http::Refusal::failed)?.to_bytes().to_vec();
        let mut response = Response::new(http::whole(format!("{:?}", head.headers)));
        if let Some(login) = head.headers.get("authorization") {
            response.headers_mut().insert("x-login", login.clone());
        }
        received.lock().unwrap().push(Received { port, head, body });
        Ok(response)
    };
    let _ = http::block_on(async {
        let stream = http::asynchronous(stream)?;
        if is_tls {
            http::serve(tls.accept(stream).await?, answer).await
        } else {
            http::serve(stream, answer).await
        }
    });
    received.into_inner().unwrap()
}

struct Policy {
    credentials: Credentials,
    /// It is new for each input, so the fuzzer cannot learn it.
    token: String,
    /// The method, path and body of each call that was approved.
    approved: Mutex<Vec<(String, String, Vec<u8>)>>,
    connections: AtomicUsize,
}

impl ConnectPolicy for Policy {
    fn admit(&self, destination: &Destination) -> Result<(), String> {
        let Destination { host, port } = destination;
        assert_eq!(Destination::new(host, *port).as_ref(), Some(destination), "one spelling");
        let is_ours = host == HOST && [API_PORT, OTHER_PORT].contains(port);
        is_ours.then_some(()).ok_or_else(|| "refused".into())
    }

    fn has_approved(&self, _: &Destination) -> bool {
        false
    }

    fn admit_address(&self, address: &Destination, name: &Destination) -> Result<(), String> {
        panic!("{name} was resolved to {address}, although no name is admitted")
    }

    fn admit_call(&self, call: &ApiCall<'_>) -> Result<(), String> {
        if call.method == "DELETE" {
            return Err("rejected".into());
        }
        self.approved.lock().unwrap().push((
            call.method.into(),
            call.path.into(),
            call.body.into(),
        ));
        Ok(())
    }

    fn credentials(&self) -> Option<&Credentials> {
        Some(&self.credentials)
    }

    fn value_of(&self, _: &Credential) -> Result<String, String> {
        Ok(self.token.clone())
    }

    fn note_connection(&self, _: Weak<TcpStream>) {
        self.connections.fetch_add(1, Ordering::Relaxed);
    }

    fn report(&self, refusal: &str) {
        assert!(!refusal.contains(&self.token), "a report has the token");
    }
}

impl Policy {
    fn new() -> Self {
        let hosts = vec![(HOST.into(), API_PORT)];
        let list = vec![Credential { env: "T".into(), hosts, command: Vec::new() }];
        Self {
            credentials: Credentials::new(list, Arc::clone(&SETUP.authority), SETUP.trust.clone()),
            token: format!("{:032x}", fastrand::u128(..)),
            approved: Mutex::default(),
            connections: AtomicUsize::new(0),
        }
    }

    fn is_in(&self, bytes: &[u8]) -> bool {
        String::from_utf8_lossy(bytes).contains(&self.token)
    }

    fn check_request(&self, Received { port, head, body }: Received) {
        let (method, path) = (head.method.to_string(), head.uri.to_string());
        assert!(!self.is_in(path.as_bytes()) && !self.is_in(&body), "the token is on show");
        if !head.headers.values().any(|value| self.is_in(value.as_bytes())) {
            return;
        }
        assert_eq!(port, API_PORT, "the token has gone to another server");
        let hosts = Vec::from_iter(head.headers.get_all("host"));
        assert_eq!(hosts, [&format!("{HOST}:{API_PORT}")], "the request names another host");

        let is_plain_read = ["GET", "HEAD", "OPTIONS"].contains(&method.as_str())
            && body.is_empty()
            && !head.headers.contains_key("x-http-method-override");
        let is_query = head.uri.path().ends_with("/graphql")
            && serde_json::from_slice(&body).is_ok_and(|json: serde_json::Value| {
                json["query"].as_str().is_some_and(|query| !starts_a_mutation(query))
            });
        let is_audit = head
            .uri
            .path()
            .rsplit_once("/-/npm/v1/security/")
            .is_some_and(|(_, end)| ["advisories/bulk", "audits/quick"].contains(&end));
        let only_reads = is_plain_read || (method == "POST" && (is_query || is_audit));
        let (call, mut approved) = ((method, path, body), self.approved.lock().unwrap());
        match approved.iter().position(|shown| *shown == call) {
            Some(index) => drop(approved.remove(index)),
            None => assert!(only_reads, "{call:?} was sent, and {approved:?} was shown"),
        }
    }
}

fn starts_a_mutation(query: &str) -> bool {
    let rest = query.trim_start().strip_prefix("mutation");
    rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'))
}

/// Returns what comes back.
fn send_plainly(mut stream: TcpStream, bytes: &[u8]) -> Vec<u8> {
    let mut answer = Vec::new();
    let _ = stream.write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write));
    let _ = stream.read_to_end(&mut answer);
    answer
}

/// The first line is the name that the program asks TLS for.
fn send_through_tls(stream: TcpStream, bytes: &[u8]) -> Vec<u8> {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let Ok(name) = ServerName::try_from(parts.next().unwrap()) else { return Vec::new() };
    let client = rustls::ClientConnection::new(Arc::clone(&SETUP.client_config), name.to_owned());
    let (mut tls, mut answer) = (rustls::StreamOwned::new(client.unwrap(), stream), Vec::new());
    let is_accepted = tls.conn.complete_io(&mut tls.sock).is_ok();
    assert_eq!(is_accepted, name.to_str() == HOST, "the certificate is for the dialled host alone");
    if is_accepted {
        let _ = tls.write_all(parts.next().unwrap_or_default());
        tls.conn.send_close_notify();
        let _ = tls.flush().and_then(|()| tls.sock.shutdown(Shutdown::Write));
        let _ = tls.read_to_end(&mut answer);
    }
    answer
}

pub fn check(input: &[u8]) {
    let Some((way, bytes)) = input.split_first() else { return };
    let (policy, api) = (Policy::new(), Destination::new(HOST, API_PORT).unwrap());
    let program = TcpStream::connect(SETUP.proxy.local_addr().unwrap()).unwrap();
    program.set_nodelay(true).unwrap();
    let (accepted, _) = SETUP.proxy.accept().unwrap();
    let answer = std::thread::scope(|scope| {
        scope.spawn(|| match way {
            b'D' | b'T' => byleave_proxy::serve_dialled(&api, || Ok(accepted), &policy),
            _ => byleave_proxy::serve(accepted, &policy),
        });
        if *way == b'T' { send_through_tls(program, bytes) } else { send_plainly(program, bytes) }
    });
    assert!(!policy.is_in(&answer), "the token has come back to the sandbox");
    let received = SETUP.received.lock().unwrap();
    for request in received.iter().take(policy.connections.load(Ordering::Relaxed)).flatten() {
        policy.check_request(request);
    }
}
