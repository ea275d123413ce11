//! A remote's address, taken apart so that none of it can be read as an option or by a shell.

use byleave_proxy::Destination;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use std::fmt;

byleave_core::named_enum! {
    Scheme { Ssh = "ssh", Http = "http", Https = "https" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub scheme: Scheme,
    pub user: Option<String>,
    pub password: Option<String>,
    /// An IPv6 address is in brackets.
    pub host: String,
    pub port: Option<u16>,
    pub path: String,
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Git's own rule for `user@host:path`.
fn parse_short_form(text: &str) -> Option<Address> {
    let (login, path) = text
        .split_once(':')
        .filter(|(login, path)| !login.contains('/') && !path.starts_with(':'))?;
    let (user, host) =
        login.rsplit_once('@').map_or((None, login), |(user, host)| (Some(user.into()), host));
    Some(Address {
        scheme: Scheme::Ssh,
        user,
        password: None,
        host: host.into(),
        port: None,
        path: path.into(),
    })
}

fn parse_url(text: &str) -> Option<Address> {
    let url = url::Url::parse(text)
        .ok()
        .filter(|url| url.query().is_none() && url.fragment().is_none())?;
    let scheme = url.scheme().trim_start_matches("git+").trim_end_matches("+git").parse().ok()?;
    let path = match scheme {
        Scheme::Ssh if url.path().starts_with("/~") => decoded(&url.path()[1..]),
        Scheme::Ssh => decoded(url.path()),
        Scheme::Http | Scheme::Https => url.path().trim_end_matches('/').to_owned(),
    };
    let user = Some(decoded(url.username())).filter(|user| !user.is_empty());
    Some(Address {
        scheme,
        user,
        password: url.password().map(decoded),
        host: url.host_str()?.into(),
        port: url.port(),
        path,
    })
}

impl Address {
    /// `None` for a local path, and for whatever is not plainly an SSH or HTTP address.
    pub fn parse(text: &str) -> Option<Self> {
        let is_url = text.split_once(':').is_some_and(|(_, rest)| rest.starts_with("//"));
        let address = if is_url { parse_url(text) } else { parse_short_form(text) }?;
        address.destination().map(|_| address)
    }

    /// `None` unless each part is harmless. `ssh` puts the user and the host into the commands of its configuration.
    pub fn destination(&self) -> Option<Destination> {
        let is_name = |name: &str| {
            !name.starts_with('-')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._+@".contains(c))
        };
        let is_text = |text: &str| !text.contains(char::is_control);
        let is_harmless = match self.scheme {
            Scheme::Ssh => {
                self.user.as_deref().is_none_or(is_name)
                    && !self.path.starts_with('-')
                    && !self.path.is_empty()
            }
            Scheme::Http | Scheme::Https => {
                self.user.iter().chain(&self.password).all(|it| is_text(it))
            }
        };
        let usual_port = match self.scheme {
            Scheme::Ssh => 22,
            Scheme::Http => 80,
            Scheme::Https => 443,
        };
        // Without its brackets, an IPv6 address would be shown as a host and a path.
        let is_one_host = self.host.starts_with('[') || !self.host.contains(':');
        let is_plain_host = is_one_host && self.host.is_ascii() && !self.host.contains('%');
        let is_plain = is_harmless && is_plain_host && is_text(&self.path);
        Destination::new(&self.host, self.port.unwrap_or(usual_port))
            .filter(|it| is_plain && !it.host.starts_with('-'))
    }

    pub fn is_same_server(&self, other: &Self) -> bool {
        self.scheme == other.scheme && self.destination() == other.destination()
    }

    pub fn is_same_repository(&self, other: &Self) -> bool {
        let is_same_user = self.scheme != Scheme::Ssh || self.user == other.user;
        self.is_same_server(other)
            && is_same_user
            && self.path.trim_end_matches('/') == other.path.trim_end_matches('/')
    }

    /// Whether a setting for this address holds for the other, as in `[http "https://example.com/team"]`.
    pub fn covers(&self, other: &Self) -> bool {
        let rest = other.path.strip_prefix(self.path.as_str());
        self.is_same_server(other)
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// For a program on the host. It must not be shown.
    pub fn with_login(&self) -> String {
        let Some(mut url) =
            url::Url::parse(&self.to_string()).ok().filter(|_| self.scheme != Scheme::Ssh)
        else {
            return self.to_string();
        };
        let _ = url.set_username(self.user.as_deref().unwrap_or_default());
        let _ = url.set_password(self.password.as_deref());
        url.into()
    }
}

/// Without any login.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, host, path, .. } = self;
        let user = self
            .user
            .as_ref()
            .filter(|_| *scheme == Scheme::Ssh)
            .map_or(String::new(), |user| format!("{user}@"));
        let port = self.port.map_or(String::new(), |port| format!(":{port}"));
        match scheme {
            Scheme::Ssh if port.is_empty() && !path.starts_with('/') => {
                write!(f, "{user}{host}:{path}")
            }
            Scheme::Ssh if path.starts_with('~') => write!(f, "ssh://{user}{host}{port}/{path}"),
            Scheme::Ssh if !path.starts_with('/') => write!(f, "[{user}{host}{port}]:{path}"),
            _ => write!(f, "{scheme}://{user}{host}{port}{path}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_as_it_was_written_but_for_its_login() {
        for text in [
            "git@a.test:team/r.git",
            "ssh://git@a.test:2222/srv/r",
            "ssh://a.test:22/~me/r",
            "http://[::1]:81/r",
        ] {
            assert_eq!(Address::parse(text).unwrap().to_string(), text);
        }
        let address = Address::parse("https://me:p%40ss@A.test/r/").unwrap();
        assert_eq!(
            (address.to_string(), address.with_login()),
            ("https://a.test/r".into(), "https://me:p%40ss@a.test/r".into())
        );
    }

    #[test]
    fn an_address_cannot_be_shown_as_another_hosts() {
        let short = Address::parse("https:b.test/://").unwrap();
        assert_eq!((short.scheme, short.host.as_str()), (Scheme::Ssh, "https"));
        assert_eq!(Address { host: "2:3::1".into(), ..short }.destination(), None);
    }

    #[test]
    fn what_could_start_a_program_is_no_address() {
        let refused = [
            "ssh://-oProxyCommand=x/r",
            "-oProxyCommand=x:r",
            "-l@a.test:r",
            "$(x)@a.test:r",
            "a.test`x`:r",
            "a.test:--upload-pack=x",
            "ext::sh -c x",
            "https://a.test/api?x=",
            "https://me%0Ahost=b.test@a.test/r",
            "file:///srv/r",
            "../r",
        ];
        for text in refused {
            assert_eq!(Address::parse(text), None, "{text}");
        }
    }
}
