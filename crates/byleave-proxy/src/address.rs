//! Where a connection goes.

use crate::TIMEOUT;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::sync::mpsc;
use std::time::Duration;
use std::{fmt, io};

/// In one spelling, so that what is approved is what is connected to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    /// A name in lower case, or an address. An IPv6 address is in brackets.
    pub host: String,
    pub port: u16,
}

impl Destination {
    pub fn new(host: &str, port: u16) -> Option<Self> {
        let address =
            match host.parse().map(url::Host::Ipv6).or_else(|_| url::Host::parse(host)).ok()? {
                url::Host::Ipv4(address) => IpAddr::from(address),
                url::Host::Ipv6(address) => address.into(),
                url::Host::Domain(name) => {
                    // With a second dot at its end, an address such as `0x7f.1` would pass for a name.
                    let name = name.strip_suffix('.').unwrap_or(&name);
                    let is_name = (1..254).contains(&name.len())
                        && !name.ends_with('.')
                        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
                    return is_name.then(|| Self { host: name.to_owned(), port });
                }
            };
        Some(SocketAddr::new(address, port).into())
    }

    /// `host:port`, or a host alone for port 443.
    pub fn parse(text: &str) -> Option<Self> {
        match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => Self::new(host, port.parse().ok().filter(|port| *port > 0)?),
            None => Self::new(text, 443),
        }
    }

    /// Whether it spells out an address on this machine or its network.
    pub fn is_private(&self) -> bool {
        self.address().is_some_and(|address| !is_public(address))
    }

    pub fn is_on_loopback(&self) -> bool {
        self.host == "localhost" || self.address().is_some_and(|address| address.is_loopback())
    }

    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    pub(super) fn address(&self) -> Option<IpAddr> {
        self.bare_host().parse().ok()
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        let host = match address.ip().to_canonical() {
            IpAddr::V4(ip) => ip.to_string(),
            IpAddr::V6(ip) => format!("[{ip}]"),
        };
        Self { host, port: address.port() }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// To the first that answers. Each address gets a head start on the next, so that a dead route, as IPv6 often is,
/// holds nothing up for long.
pub(super) fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    const HEAD_START: Duration = Duration::from_millis(250);
    if let [only] = addresses {
        return TcpStream::connect_timeout(only, TIMEOUT);
    }
    let (sender, results) = mpsc::channel();
    let mut failure = io::Error::other("it has no address");
    for &address in addresses {
        let sender = sender.clone();
        std::thread::Builder::new()
            .spawn(move || sender.send(TcpStream::connect_timeout(&address, TIMEOUT)))?;
        match results.recv_timeout(HEAD_START) {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => failure = error,
            Err(_) => {}
        }
    }
    drop(sender);
    results.iter().find_map(|result| result.map_err(|error| failure = error).ok()).ok_or(failure)
}

pub(super) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(ip) => {
            !(ip.is_private()
                || ip.is_loopback()
                || ip.is_link_local()
                || matches!(ip.octets(), [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _]))
        }
        // NAT64 carries an IPv4 address.
        IpAddr::V6(ip) if ip.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            is_public(Ipv4Addr::from_bits(ip.to_bits() as u32).into())
        }
        IpAddr::V6(ip) => (0x2000..0x4000).contains(&ip.segments()[0]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_has_one_spelling() {
        let spelled =
            ["Example.COM.", "0x7f.1", "2130706433", "::ffff:127.0.0.1", "[0::1]", "a b", "a*", ""]
                .map(|host| {
                    Destination::new(host, 1)
                        .map(|destination| destination.host)
                        .unwrap_or_default()
                });
        assert_eq!(
            spelled,
            ["example.com", "127.0.0.1", "127.0.0.1", "127.0.0.1", "[::1]", "", "", ""]
        );
    }

    #[test]
    fn dots_at_its_end_do_not_make_a_name_of_an_address() {
        assert_eq!(Destination::new("0x7f.1.", 1).unwrap().host, "127.0.0.1");
        for host in ["0x7f.1..", "3...", "3\u{3002}\u{3002}", "a.test.."] {
            assert_eq!(Destination::new(host, 1), None, "{host}");
        }
    }

    #[test]
    fn only_global_addresses_are_public() {
        let private = [
            "0.0.0.0",
            "10.1.1.1",
            "100.64.0.1",
            "127.9.9.9",
            "169.254.1.1",
            "172.31.0.1",
            "192.168.0.1",
            "::",
            "::1",
            "fd00::1",
            "fe80::1",
            "::ffff:10.0.0.1",
            "64:ff9b::a00:1",
        ];
        private
            .iter()
            .for_each(|address| assert!(!is_public(address.parse().unwrap()), "{address}"));
        ["203.0.113.9", "172.32.0.1", "2001:db8::1", "64:ff9b::cb00:7109"]
            .iter()
            .for_each(|address| assert!(is_public(address.parse().unwrap()), "{address}"));
    }
}
