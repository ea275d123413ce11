//! `byleave web` and `byleave serve`

mod assessment;

use super::devices;
use crate::output::{note, say};
use assessment::Assessment;
use byleave_assess::code::Reachable;
use byleave_core::settings::TRAY_PORT;
use byleave_core::{Context, Result};
use byleave_host::home::{self, Home};
use byleave_host::id::token_secret;
use byleave_protocol::{Client, call};
use byleave_web::{Audience, Config, GroupRole, Provider, PushTarget};
use std::io::IsTerminal;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
struct Listening {
    /// Any address but loopback needs TLS
    #[arg(long, value_name = "ADDR", default_value = format!("127.0.0.1:{TRAY_PORT}"), value_parser = address)]
    listen: SocketAddr,
    /// Where browsers find it, if that is not where it listens
    #[arg(long)]
    url: Option<String>,
    /// The certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A proxy in front ends TLS, at --url
    #[arg(long, requires = "url")]
    behind_proxy: bool,
    /// Send a link for each request to this webhook, or to ntfy:https://SERVER/TOPIC
    #[arg(long, value_name = "URL", env = "BYLEAVE_PUSH", hide_env_values = true)]
    push: Vec<PushTarget>,
    /// Calls a second that each user can make, in bursts of five times as many
    #[arg(long, value_name = "N", default_value = "200")]
    rate: NonZeroU32,
}

#[derive(clap::Args)]
pub struct Web {
    #[command(flatten)]
    listening: Listening,
    /// Replace the token, which signs every browser and paired device out
    #[arg(long)]
    new_token: bool,
}

#[derive(clap::Args)]
pub struct Serve {
    #[command(flatten)]
    listening: Listening,
    /// Each user's submitted code can ask for DIR/USER as its workspace [default: there is none]
    #[arg(long, value_name = "DIR")]
    workspaces: Option<PathBuf>,
    #[command(flatten)]
    oidc: Oidc,
}

#[derive(clap::Args)]
#[command(next_help_heading = "OpenID Connect (the client's secret goes in BYLEAVE_OIDC_SECRET)")]
struct Oidc {
    /// Let people sign in at this provider
    #[arg(long, value_name = "URL", requires_all = ["oidc_client", "oidc_role"])]
    oidc_issuer: Option<String>,
    /// The client id that the provider has for byleave
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    oidc_client: Option<String>,
    /// Give a group's members a role. The first that fits counts, and the group * fits everyone
    #[arg(long, value_name = "GROUP=ROLE", requires = "oidc_issuer")]
    oidc_role: Vec<GroupRole>,
    /// The scopes to ask for, beside openid
    #[arg(
        long,
        value_name = "SCOPES",
        value_delimiter = ',',
        default_value = "email,profile,groups"
    )]
    oidc_scope: Vec<String>,
    /// The claim that is a person's name here
    #[arg(long, value_name = "CLAIM", default_value = "email")]
    oidc_name_claim: String,
    /// The claim that lists a person's groups
    #[arg(long, value_name = "CLAIM", default_value = "groups")]
    oidc_groups_claim: String,
}

impl Oidc {
    fn provider(self) -> Option<Provider> {
        let secret = std::env::var("BYLEAVE_OIDC_SECRET").ok();
        Some(Provider {
            issuer: self.oidc_issuer?,
            client_id: self.oidc_client?,
            client_secret: secret.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty()),
            scopes: self.oidc_scope,
            name_claim: self.oidc_name_claim,
            groups_claim: self.oidc_groups_claim,
            roles: self.oidc_role,
        })
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replace("localhost:", "127.0.0.1:")
        .parse()
        .map_err(|_| "write an address and a port, such as 127.0.0.1:7437")
}

impl Listening {
    fn config(self, home: Home, audience: Audience) -> Config {
        let Self { listen, url, tls_cert, tls_key, behind_proxy, push, rate } = self;
        let reachable = match audience {
            Audience::Personal { .. } => Reachable::AnyHost,
            Audience::Team { .. } => Reachable::PublicHosts,
        };
        Config {
            home,
            audience,
            assess: Box::new(Assessment { reachable }),
            listen,
            url,
            tls: tls_cert.zip(tls_key),
            is_behind_proxy: behind_proxy,
            push,
            rate,
        }
    }
}

/// The token is kept, so that open tabs stay signed in across a restart.
fn kept_token(file: &Path) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    (text.trim().len() >= 40).then(|| text.trim().to_owned())
}

fn new_token(file: &Path) -> Result<String> {
    let token = token_secret()?;
    home::write_private(file, &token)?;
    Ok(token)
}

impl Web {
    pub fn run(self, home: Home) -> Result<()> {
        let client = Client::start(&home)?;
        client.call(&call::RequireApprover { doing: "open the tray".into() })?;
        let token_file = home.state.join("web-token");
        let token = match kept_token(&token_file) {
            Some(token) if !self.new_token => token,
            _ => new_token(&token_file)?,
        };
        if self.new_token {
            client.call(&call::RevokeDevices {})?;
        }
        drop(client);
        let audience = Audience::Personal { token_file, workspace: crate::local::workspace().ok() };
        byleave_web::serve(self.listening.config(home.clone(), audience), |url| {
            let noted = devices::note_address(&home, url);
            say(format!("{url}#token={token}"));
            if std::io::stdout().is_terminal() {
                note("whoever has this link can answer your requests; Ctrl+C stops the tray");
                noted.and_then(|()| devices::print_pairing(&home)).unwrap_or_else(note);
            }
        })
    }
}

impl Serve {
    pub fn run(self, home: Home) -> Result<()> {
        let real = |directory: PathBuf| {
            std::fs::create_dir_all(&directory)
                .and_then(|()| directory.canonicalize())
                .doing(format_args!("use {}", directory.display()))
        };
        let (workspaces, provider) = (self.workspaces.map(real).transpose()?, self.oidc.provider());
        if provider.is_none() && Client::start(&home)?.call(&call::Users {})?.1.is_empty() {
            note(
                "nobody can sign in yet; run `byleave users add NAME`, then `byleave tokens add NAME`",
            );
        }
        let audience = Audience::Team { workspaces, provider };
        byleave_web::serve(self.listening.config(home, audience), |url| say(url))
    }
}
