//! What byleave's own HTTP clients share.

use byleave_core::{Context, Result};
use std::path::Path;
use std::time::Duration;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, PemItem, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use url::{Host, Url};

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether nobody on the way can read or change what is sent there.
pub fn is_private(url: &Url) -> bool {
    url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url))
}

/// Trusts the system's certificate authorities, and those in this file.
pub fn tls(authorities: Option<&Path>) -> Result<TlsConfig> {
    #[expect(deprecated, reason = "the other provider needs a large C library")]
    let provider = rustls::crypto::ring::default_provider();
    let found = rustls_native_certs::load_native_certs().certs;
    let mut roots = Vec::from_iter(found.iter().map(|root| Certificate::from_der(root).to_owned()));
    if let Some(file) = authorities {
        let doing = format!("read the certificates in {}", file.display());
        for item in ureq::tls::parse_pem(&std::fs::read(file).doing(&doing)?) {
            if let PemItem::Certificate(root) = item.doing(&doing)? {
                roots.push(root);
            }
        }
    }
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider.into())
        .root_certs(RootCerts::new_with_certs(&roots))
        .build())
}

/// For calls to this address. An error's status is a reply like any other.
pub fn config(url: &Url, authorities: Option<&Path>) -> Result<ConfigBuilder<AgentScope>> {
    let patience = Some(Duration::from_secs(30));
    let mut config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        // A redirect would take a token to an address that nobody chose.
        .max_redirects(0)
        // A server may close an idle connection just as it is used again, and not every call can be sent twice.
        .max_idle_age(Duration::from_secs(2))
        .timeout_resolve(patience)
        .timeout_connect(patience)
        .user_agent(concat!("byleave/", env!("CARGO_PKG_VERSION")));
    if url.scheme() == "https" {
        config = config.tls_config(tls(authorities)?);
    }
    if is_loopback(url) {
        // A proxy has a loopback of its own, and could read plain HTTP.
        config = config.proxy(None);
    }
    Ok(config)
}
