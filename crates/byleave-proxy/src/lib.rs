//! The one route out of a sandbox: HTTP, CONNECT and SOCKS5 on one port. It never looks inside TLS.
#![forbid(unsafe_code)]

mod address;
mod upstream;

pub use address::Destination;

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::Duration;
use upstream::Upstream;

const MAX_HEAD: usize = 64 * 1024;
const TIMEOUT: Duration = Duration::from_secs(30);

/// Decides which connections may be made. An error is the reason, for the model.
pub trait ConnectPolicy: Send + Sync {
    /// May wait for a person.
    fn admit(&self, destination: &Destination) -> Result<(), String>;

    /// Whether an address that is not public has been approved itself. Never asks.
    fn has_approved(&self, address: &Destination) -> bool;

    /// Gets each connection that is made, for as long as it is in use, so that it can be cut.
    fn note_connection(&self, server: Weak<TcpStream>);

    /// Programs often say no more than "403", so the reason is told here too.
    fn report(&self, refusal: &str);
}

/// The variables that lead programs to the proxy, and past it to the sandbox's own loopback.
pub fn variables(port: u16) -> Vec<(OsString, OsString)> {
    let (http, socks) = (format!("http://127.0.0.1:{port}"), format!("socks5h://127.0.0.1:{port}"));
    let named = [
        ("http_proxy", http.as_str()),
        ("https_proxy", &http),
        ("all_proxy", &http),
        ("socks_proxy", &socks),
        ("no_proxy", "localhost,127.0.0.1,::1,0.0.0.0"),
    ];
    let both_cases = named.iter().flat_map(|(name, value)| {
        [((*name).into(), value.into()), (name.to_uppercase().into(), value.into())]
    });
    both_cases.chain([("NODE_USE_ENV_PROXY".into(), "1".into())]).collect()
}

/// Serves one connection to its end.
pub fn serve(mut client: TcpStream, policy: &dyn ConnectPolicy) -> io::Result<()> {
    client.set_read_timeout(Some(TIMEOUT))?;
    let mut first = [0];
    client.peek(&mut first)?;
    if first == [5] { socks(&mut client, policy) } else { http(&mut client, policy) }
}

fn read<const N: usize>(mut stream: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// Bytes that their count precedes.
fn read_counted(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; read::<1>(stream)?[0].into()];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// A SOCKS5 message's host and port.
fn read_socks_address(stream: &mut TcpStream, kind: u8) -> io::Result<(String, u16)> {
    let host = match kind {
        1 => IpAddr::from(read::<4>(stream)?).to_string(),
        4 => IpAddr::from(read::<16>(stream)?).to_string(),
        _ => String::from_utf8_lossy(&read_counted(stream)?).into(),
    };
    Ok((host, u16::from_be_bytes(read(stream)?)))
}

/// Reads an HTTP head and not a byte more, so that what follows can be spliced.
fn read_head(stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() >= MAX_HEAD {
            return Err(io::Error::other("the HTTP head is larger than 64 KiB"));
        }
        head.extend(read::<1>(stream)?);
    }
    Ok(head)
}

fn socks(client: &mut TcpStream, policy: &dyn ConnectPolicy) -> io::Result<()> {
    read::<1>(client)?;
    read_counted(client)?;
    client.write_all(&[5, 0])?;
    let [_, command, _, kind] = read(client)?;
    let (host, port) = read_socks_address(client, kind)?;
    let server = Destination::new(&host, port)
        .filter(|_| command == 1)
        .and_then(|destination| reach(&destination, true, policy).ok());
    client.write_all(&[5, if server.is_some() { 0 } else { 2 }, 0, 1, 0, 0, 0, 0, 0, 0])?;
    if let Some((server, _)) = server {
        join(client, &server);
    }
    Ok(())
}

fn refuse(client: &mut TcpStream, status: &str, reason: &str) -> io::Result<()> {
    write!(
        client,
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\nbyleave: {reason}\n",
        reason.len() + 10
    )
}

fn http(client: &mut TcpStream, policy: &dyn ConnectPolicy) -> io::Result<()> {
    let (head, mut headers) = (read_head(client)?, [httparse::EMPTY_HEADER; 200]);
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(&head).is_ok_and(|status| status.is_complete());
    let (method, target) = (request.method.unwrap_or_default(), request.path.unwrap_or_default());
    let tunnels = method == "CONNECT";
    let url =
        url::Url::parse(&if tunnels { format!("https://{target}") } else { target.to_owned() })
            .ok()
            .filter(|url| parsed && (tunnels || url.scheme() == "http"));
    let Some((destination, url)) = url.and_then(|url| {
        Some((Destination::new(url.host_str()?, url.port_or_known_default()?)?, url))
    }) else {
        return refuse(
            client,
            "400 Bad Request",
            "this is a proxy; send CONNECT, or a request for an http:// URL",
        );
    };
    let (connection, relay) = match reach(&destination, tunnels, policy) {
        Ok(reached) => reached,
        Err((status, reason)) => return refuse(client, status, &reason),
    };
    let mut server = &*connection;
    if tunnels {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n")?;
        join(client, server);
        return Ok(());
    }
    let header =
        |name: &str| request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    let authority = &url[url::Position::BeforeHost..url::Position::AfterPort];
    let origin = if relay.is_some() { format!("http://{authority}") } else { String::new() };
    let connection =
        if header("upgrade").is_some() && relay.is_none() { "upgrade" } else { "close" };
    let (path, version) =
        (&url[url::Position::BeforePath..url::Position::AfterQuery], request.version.unwrap_or(1));
    let login = relay.as_ref().map(Upstream::authorization).unwrap_or_default();
    let mut forwarded = format!(
        "{method} {origin}{path} HTTP/1.{version}\r\n\
         Host: {authority}\r\nConnection: {connection}\r\n{login}"
    )
    .into_bytes();
    for header in request.headers.iter().filter(|header| {
        !["host", "connection", "proxy-connection", "proxy-authorization"]
            .contains(&header.name.to_ascii_lowercase().as_str())
    }) {
        forwarded.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    forwarded.extend(b"\r\n");
    if relay.is_none() {
        server.write_all(&forwarded)?;
        return std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, || pass_on(client, server))?;
            respond(server, client).inspect_err(|_| _ = client.shutdown(Shutdown::Both))
        });
    }
    // An upstream proxy would take anything after this request for another, to any host.
    let lengths: Vec<_> = request
        .headers
        .iter()
        .filter(|header| header.name.eq_ignore_ascii_case("content-length"))
        .map(|header| std::str::from_utf8(header.value).ok()?.parse().ok())
        .collect();
    let length = match (header("transfer-encoding"), &lengths[..]) {
        (None, []) => 0,
        (None, [Some(length)]) => *length,
        _ => {
            return refuse(
                client,
                "411 Length Required",
                "a request through your upstream proxy needs one Content-Length",
            );
        }
    };
    server.write_all(&forwarded)?;
    io::copy(&mut Read::take(&*client, length), &mut server)?;
    respond(server, client)
}

/// Passes a response on as the connection's last, or the client would send its next host's request the same way.
fn respond(server: &TcpStream, mut client: &TcpStream) -> io::Result<()> {
    server.set_read_timeout(None)?;
    loop {
        let head = read_head(server)?;
        let is_interim = head.get(9) == Some(&b'1');
        let is_kept =
            |line: &&[u8]| is_interim || !line.to_ascii_lowercase().starts_with(b"connection:");
        let mut lines: Vec<&[u8]> =
            head.split_inclusive(|byte| *byte == b'\n').filter(is_kept).collect();
        lines.insert(lines.len() - 1, if is_interim { b"" } else { b"Connection: close\r\n" });
        client.write_all(&lines.concat())?;
        if !is_interim || head.get(9..12) == Some(b"101") {
            pass_on(server, client);
            return Ok(());
        }
    }
}

/// An HTTP status, and the reason.
type Refusal = (&'static str, String);

/// Connects if the policy lets it, and resolves the name only then. Also returns the upstream proxy if the connection
/// is to that, and not yet a tunnel.
fn reach(
    destination: &Destination,
    tunnels: bool,
    policy: &dyn ConnectPolicy,
) -> Result<(Arc<TcpStream>, Option<Upstream>), Refusal> {
    let failed = |status, why: String| {
        let reason = format!("no connection to {destination}: {why}");
        policy.report(&reason);
        (status, reason)
    };
    let unreachable = |error: io::Error| failed("502 Bad Gateway", error.to_string());
    policy.admit(destination).map_err(|why| failed("403 Forbidden", why))?;
    let upstream = Upstream::for_destination(destination, tunnels).map_err(unreachable)?;
    let addresses: Vec<SocketAddr> =
        match (destination.bare_host(), destination.port).to_socket_addrs() {
            Ok(addresses) => addresses.collect(),
            // Behind a proxy, names often resolve only there.
            Err(_) if upstream.is_some() => Vec::new(),
            Err(error) => return Err(unreachable(error)),
        };
    let is_allowed = |address: &SocketAddr| {
        address::is_public(address.ip())
            || destination.address().is_some()
            || policy.has_approved(&(*address).into())
    };
    let (allowed, private): (Vec<_>, Vec<_>) = addresses.into_iter().partition(is_allowed);
    if let Some(address) = private.first().filter(|_| allowed.is_empty() || upstream.is_some()) {
        let address = Destination::from(*address);
        return Err(failed(
            "403 Forbidden",
            format!(
                "it resolves to {}, which is not a public address. \
                 That takes a rule of its own: domain = [\"{address}\"]",
                address.host
            ),
        ));
    }
    let (server, relay) = match upstream {
        Some(upstream) => upstream.connect(destination, tunnels),
        None => connect(&allowed).map(|server| (server, None)),
    }
    .map_err(unreachable)?;
    let server = Arc::new(server);
    policy.note_connection(Arc::downgrade(&server));
    Ok((server, relay))
}

fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("it has no address");
    let connected = addresses.iter().find_map(|address| {
        TcpStream::connect_timeout(address, TIMEOUT).map_err(|error| failure = error).ok()
    });
    connected.ok_or(failure)
}

/// Moves bytes both ways until both sides have finished.
pub fn join(left: &TcpStream, right: &TcpStream) {
    std::thread::scope(|scope| {
        if std::thread::Builder::new().spawn_scoped(scope, || pass_on(left, right)).is_ok() {
            pass_on(right, left);
        }
    });
}

fn pass_on(from: &TcpStream, to: &TcpStream) {
    let prepared = from.set_read_timeout(None).and_then(|()| to.set_nodelay(true));
    let copied = prepared.and_then(|()| byleave_host::os::socket::splice_all(from, to));
    let _ = to.shutdown(if copied.is_ok() { Shutdown::Write } else { Shutdown::Both });
}
