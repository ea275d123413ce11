//! Gets a person's token for a team's server: one that they have, or one that their browser vouches for.

use crate::output::{self, note};
use byleave_core::machine::ServerAddress;
use byleave_core::text::{digest, one_line};
use byleave_core::{Code, Context, Failure, Result};
use byleave_host::id::token_secret;
use byleave_protocol::server::Server;
use serde_json::Value;
use std::io::{IsTerminal, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const TOKEN_VARIABLE: &str = "BYLEAVE_TOKEN";
const MAX_TOKEN: u64 = 4096;
const PATIENCE: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Authorities {
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, global = true, value_name = "FILE", env = "SSL_CERT_FILE", hide_env_values = true)]
    pub ca_cert: Option<PathBuf>,
}

pub struct SignedIn {
    pub server: Server,
    pub token: String,
    is_from_browser: bool,
}

impl Drop for SignedIn {
    fn drop(&mut self) {
        if self.is_from_browser {
            // It would end by itself within minutes.
            let _ = self.server.api::<()>("DELETE", "/sign-in", None);
        }
    }
}

/// Editors put a byte-order mark before a token, and a line break after it.
fn cleaned(text: &str) -> Option<String> {
    Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|token| !token.is_empty())
}

pub fn token_on_input() -> Result<Option<String>> {
    if std::io::stdin().is_terminal() {
        return Ok(None);
    }
    let text = std::io::read_to_string(std::io::stdin().take(MAX_TOKEN)).doing("read the token")?;
    Ok(cleaned(&text))
}

pub fn token_in_environment() -> Option<String> {
    cleaned(&std::env::var(TOKEN_VARIABLE).ok()?)
}

pub fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn sign_in(address: &ServerAddress, token: Option<String>) -> Result<SignedIn> {
    match token {
        Some(token) => {
            Ok(SignedIn { server: Server::new(address, &token)?, token, is_from_browser: false })
        }
        None => through_browser(address),
    }
}

/// The link holds only the digest of the secret. Whoever sees it can still confirm it first, and so sign this terminal in
/// as themselves, which is why the person is asked.
fn through_browser(address: &ServerAddress) -> Result<SignedIn> {
    let token = token_secret()?;
    let (server, digest) = (Server::new(address, &token)?, digest(&token));
    server.api::<Value>("GET", "/sign-in", None)?;
    if !output::has_person() {
        return Err(Failure::new(
            "there is no token, and no terminal on which to show a link for signing in",
        )
        .hint(format!("set {TOKEN_VARIABLE} to a token from `byleave tokens add`")));
    }
    let mut fragment = url::form_urlencoded::Serializer::new(String::new());
    fragment.extend_pairs([("terminal", digest.as_str()), ("name", &machine_name())]);
    let code = format!("{}-{}", &digest[..4], &digest[4..8]).to_uppercase();
    output::say_aside(format!(
        "To sign in, open this link, and check that it shows the code {code}:\n\n  {}#{}\n",
        address.url,
        fragment.finish()
    ));
    let (began, mut last_cause) = (Instant::now(), String::new());
    while began.elapsed() < PATIENCE {
        std::thread::sleep(PAUSE);
        match server.api::<Value>("GET", "/me", None) {
            Ok(me) => {
                let signed_in = SignedIn { server, token, is_from_browser: true };
                let name = one_line(me["name"].as_str().unwrap_or_default());
                return match output::confirm(&format!("Signed in as {name}. Is that you?"))? {
                    true => Ok(signed_in),
                    false => Err(Failure::refusal("nothing was done")),
                };
            }
            Err(failure) if failure.code == Code::Unauthorized || failure.cause == last_cause => {}
            Err(failure) => {
                note(format!("{}; still waiting", failure.cause));
                last_cause = failure.cause;
            }
        }
    }
    Err(Failure::refusal("nobody has confirmed the sign-in within five minutes").hint("try again"))
}
