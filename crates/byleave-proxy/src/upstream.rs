//! The user's own proxy, from the caller's environment.

use crate::address::connect;
use crate::socks::{read, read_address};
use crate::{Destination, TIMEOUT};
use base64::Engine;
use byleave_core::rule::is_localhost;
use hyper::header::HeaderValue;
use std::io::{self, Write};
use std::net::TcpStream;

const VARIABLES: &[&str] = &["https_proxy", "http_proxy", "all_proxy"];
const MAX_HEAD: usize = 64 * 1024;

/// What a connection is for, which decides whether and how it goes through the user's own proxy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Tunnel,
    PlainHttp,
    Direct,
}

pub struct Upstream(url::Url);

fn variable(name: &str) -> Option<String> {
    [name.to_owned(), name.to_uppercase()].iter().find_map(|name| {
        byleave_host::caller::text_variable(name).filter(|value| !value.is_empty())
    })
}

fn is_exempt(destination: &Destination) -> bool {
    variable("no_proxy")
        .unwrap_or_default()
        .split([',', ' '])
        .map(|entry| entry.trim_start_matches(['*', '.']).to_ascii_lowercase())
        .any(|entry| {
            let range = entry.parse::<ipnet::IpNet>().ok();
            range.zip(destination.address()).is_some_and(|(range, it)| range.contains(&it))
                || [destination.bare_host().to_owned(), destination.to_string()]
                    .iter()
                    .any(|name| *name == entry || name.ends_with(&format!(".{entry}")))
        })
        || variable("no_proxy").as_deref() == Some("*")
        || is_localhost(&destination.host)
}

fn parse(setting: &str) -> Option<url::Url> {
    let scheme = if setting.contains("://") { "" } else { "http://" };
    let url = url::Url::parse(&format!("{scheme}{setting}")).ok();
    url.filter(|url| ["http", "socks5", "socks5h"].contains(&url.scheme()))
}

pub fn has_users_proxy() -> bool {
    VARIABLES.iter().any(|name| variable(name).is_some())
}

pub fn is_users_proxy(destination: &Destination) -> bool {
    let urls = VARIABLES.iter().filter_map(|name| parse(&variable(name)?));
    let mut proxies = urls.filter_map(|url| {
        Destination::new(url.host_str()?, url.port_or_known_default().unwrap_or(1080))
    });
    let is_same_host = |host: &str| {
        host == destination.host || (is_localhost(host) && is_localhost(&destination.host))
    };
    proxies.any(|proxy| proxy.port == destination.port && is_same_host(&proxy.host))
}

/// Reads the answer to CONNECT and not a byte more, so that what follows can be spliced.
fn is_tunnel_open(server: &TcpStream) -> io::Result<bool> {
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < MAX_HEAD {
        head.extend(read::<1>(server)?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut response = httparse::Response::new(&mut headers);
    let is_whole = response.parse(&head).is_ok_and(|status| status.is_complete());
    Ok(is_whole && matches!(response.code, Some(200..300)))
}

impl Upstream {
    pub fn for_route(destination: &Destination, route: Route) -> io::Result<Option<Self>> {
        let name = match route {
            Route::Tunnel => "https_proxy",
            Route::PlainHttp => "http_proxy",
            Route::Direct => return Ok(None),
        };
        let setting = variable(name).or_else(|| variable("all_proxy"));
        let Some(setting) = setting.filter(|_| !is_exempt(destination)) else { return Ok(None) };
        parse(&setting).map(|url| Some(Self(url))).ok_or_else(|| {
            io::Error::other("your proxy variable has to be an http:// or socks5:// URL")
        })
    }

    fn login(&self) -> Option<[Vec<u8>; 2]> {
        let decoded = [self.0.username(), self.0.password().unwrap_or_default()]
            .map(|text| percent_encoding::percent_decode_str(text).collect());
        (!self.0.username().is_empty()).then_some(decoded)
    }

    pub fn authorization(&self) -> Option<HeaderValue> {
        let login = base64::engine::general_purpose::STANDARD.encode(self.login()?.join(&b':'));
        format!("Basic {login}").parse().ok()
    }

    pub fn connect(
        self,
        destination: &Destination,
        route: Route,
    ) -> io::Result<(TcpStream, Option<Self>)> {
        let mut server =
            self.0.socket_addrs(|| Some(1080)).and_then(|addresses| connect(&addresses)).map_err(
                |error| io::Error::other(format!("your upstream proxy cannot be reached: {error}")),
            )?;
        server.set_read_timeout(Some(TIMEOUT))?;
        let accepted = match self.0.scheme() {
            "http" if route == Route::PlainHttp => return Ok((server, Some(self))),
            "http" => {
                let mut head = format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n")
                    .into_bytes();
                if let Some(login) = self.authorization() {
                    head.extend([b"Proxy-Authorization: ", login.as_bytes(), b"\r\n"].concat());
                }
                server.write_all(&[&head[..], b"\r\n"].concat())?;
                is_tunnel_open(&server)?
            }
            _ => self.socks(&mut server, destination)?,
        };
        if accepted {
            Ok((server, None))
        } else {
            Err(io::Error::other("your upstream proxy refused it"))
        }
    }

    fn socks(&self, server: &mut TcpStream, destination: &Destination) -> io::Result<bool> {
        let counted =
            |bytes: &[u8]| [&[bytes.len().min(255) as u8], &bytes[..bytes.len().min(255)]].concat();
        server.write_all(if self.login().is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] })?;
        let mut status = read::<2>(server)?[1];
        if let (2, Some([user, password])) = (status, self.login()) {
            server.write_all(&[vec![1], counted(&user), counted(&password)].concat())?;
            status = read::<2>(server)?[1];
        }
        if status != 0 {
            return Ok(false);
        }
        server.write_all(
            &[
                &[5, 1, 0, 3],
                &counted(destination.bare_host().as_bytes())[..],
                &destination.port.to_be_bytes(),
            ]
            .concat(),
        )?;
        let [_, status, _, kind] = read(server)?;
        read_address(server, kind).map(|_| status == 0)
    }
}
