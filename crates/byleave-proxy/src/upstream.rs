//! The user's own proxy, from this process's environment.

use super::{Destination, TIMEOUT, read, read_head, read_socks_address};
use base64::Engine;
use std::io::{self, Write};
use std::net::TcpStream;

pub(super) struct Upstream(url::Url);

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
            [destination.bare_host().to_owned(), destination.to_string()]
                .iter()
                .any(|name| *name == entry || name.ends_with(&format!(".{entry}")))
        })
        || variable("no_proxy").as_deref() == Some("*")
}

impl Upstream {
    pub fn for_destination(destination: &Destination, tunnels: bool) -> io::Result<Option<Self>> {
        let setting = variable(if tunnels { "https_proxy" } else { "http_proxy" })
            .or_else(|| variable("all_proxy"));
        let Some(setting) = setting.filter(|_| !is_exempt(destination)) else { return Ok(None) };
        let url = url::Url::parse(&if setting.contains("://") {
            setting
        } else {
            format!("http://{setting}")
        })
        .ok();
        let url = url.filter(|url| ["http", "socks5", "socks5h"].contains(&url.scheme()));
        url.map(|url| Some(Self(url))).ok_or_else(|| {
            io::Error::other("your proxy variable has to be an http:// or socks5:// URL")
        })
    }

    fn login(&self) -> Option<[Vec<u8>; 2]> {
        let decoded = [self.0.username(), self.0.password().unwrap_or_default()]
            .map(|text| percent_encoding::percent_decode_str(text).collect());
        (!self.0.username().is_empty()).then_some(decoded)
    }

    /// A header line, or nothing.
    pub fn authorization(&self) -> String {
        self.login()
            .map(|login| {
                format!(
                    "Proxy-Authorization: Basic {}\r\n",
                    base64::engine::general_purpose::STANDARD.encode(login.join(&b':'))
                )
            })
            .unwrap_or_default()
    }

    pub fn connect(
        self,
        destination: &Destination,
        tunnels: bool,
    ) -> io::Result<(TcpStream, Option<Self>)> {
        let mut server = self
            .0
            .socket_addrs(|| Some(1080))
            .and_then(|addresses| super::connect(&addresses))
            .map_err(|error| {
                io::Error::other(format!("your upstream proxy cannot be reached: {error}"))
            })?;
        server.set_read_timeout(Some(TIMEOUT))?;
        let accepted = match self.0.scheme() {
            "http" if !tunnels => return Ok((server, Some(self))),
            "http" => {
                server.write_all(
                    format!(
                        "CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{}\r\n",
                        self.authorization()
                    )
                    .as_bytes(),
                )?;
                read_head(&server)?.get(9) == Some(&b'2')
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
        read_socks_address(server, kind).map(|_| status == 0)
    }
}
