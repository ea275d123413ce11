//! How a server is set up, and the setups that it refuses.

use crate::assess::Assess;
use crate::oidc::Provider;
use crate::push_target::PushTarget;
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_host::path::resolve;
use byleave_protocol::http::is_loopback;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::PathBuf;
use url::Url;

pub enum Audience {
    /// The broker's own user, who has the token in this file. Submitted code can reach this workspace.
    Personal { token_file: PathBuf, workspace: Option<PathBuf> },
    /// The users in the database. Each has a workspace in this directory.
    Team { workspaces: Option<PathBuf>, provider: Option<Provider> },
}

pub struct Config {
    pub home: Home,
    pub audience: Audience,
    pub assess: Box<dyn Assess>,
    pub listen: SocketAddr,
    /// Where browsers find it, if that is not where it listens.
    pub url: Option<String>,
    /// The certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub is_behind_proxy: bool,
    pub push: Vec<PushTarget>,
    /// Calls a second, for each user and role.
    pub rate: NonZeroU32,
}

impl Config {
    pub(crate) fn provider(&self) -> Option<&Provider> {
        match &self.audience {
            Audience::Team { provider, .. } => provider.as_ref(),
            Audience::Personal { .. } => None,
        }
    }

    /// Refuses a team's server whose workspaces or key every user's jobs could read.
    fn check_privacy(&self) -> Result<()> {
        let Audience::Team { workspaces, .. } = &self.audience else { return Ok(()) };
        let key = self.tls.as_ref().map(|(_, key)| key);
        for path in workspaces.iter().chain(key) {
            let resolved = resolve(&std::path::absolute(path).unwrap_or_default());
            if self.assess.is_readable_by_every_job(&resolved) {
                let cause = format!(
                    "every user's jobs could read {}, since it is in a system directory",
                    path.display()
                );
                return Err(Failure::new(cause)
                    .hint("keep it under /srv, /var/lib or the server's home directory"));
            }
        }
        Ok(())
    }

    /// Refuses a setup that is not safe. Returns the address that browsers use, if one was given.
    pub(crate) fn check(&self) -> Result<Option<Url>> {
        let url = self.url.as_deref().map(Url::parse).transpose().doing("read --url")?;
        self.check_privacy()?;
        self.provider().map_or(Ok(()), Provider::check)?;
        let listens_on_loopback = self.listen.ip().to_canonical().is_loopback();
        if !listens_on_loopback && self.tls.is_none() && !self.is_behind_proxy {
            return Err(Failure::new(format!(
                "{} is not loopback, so tokens would cross the network in the clear",
                self.listen.ip()
            ))
            .hint(
                "pass --tls-cert and --tls-key, or --behind-proxy if a proxy in front ends TLS",
            ));
        }
        match &url {
            None if self.is_behind_proxy || self.listen.ip().is_unspecified() => {
                Err(Failure::new("it is not known under which name browsers reach this server")
                    .hint("pass --url https://NAME"))
            }
            Some(url)
                if url.path() != "/"
                    || !url.has_host()
                    || (url.scheme() != "https" && !is_loopback(url)) =>
            {
                Err(Failure::new("--url is https://NAME or https://NAME:PORT, with no path"))
            }
            _ => Ok(url),
        }
    }
}

/// `url` is the tray's. The code is in the fragment, so that no proxy logs it and no preview of the link spends it.
pub fn pairing_link(url: &str, code: &str) -> String {
    format!("{url}#pair={code}")
}
