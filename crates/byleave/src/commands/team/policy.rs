//! `byleave team policy`, `byleave team test` and `byleave team publish`

use crate::commands::rules::replay;
use crate::flags::Format;
use crate::local;
use crate::output::{self, say, say_with_tabs};
use crate::sign_in::SignedIn;
use byleave_assess::policy::describe_published;
use byleave_core::signed_policy::SigningKey;
use byleave_core::text::escape;
use byleave_core::trial::Trial;
use byleave_core::{Context, Failure, Result, Timestamp};
use byleave_protocol::server::Server;
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const HOW_TO_MAKE_A_KEY: &str =
    "`openssl genpkey -algorithm ed25519 -out FILE` makes one; keep it off the server";

#[derive(clap::Args)]
pub struct Publish {
    file: PathBuf,
    /// The Ed25519 key to sign with, as `openssl genpkey -algorithm ed25519` makes it
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Sign with another key than last time. Each machine then has to join again with --key
    #[arg(long)]
    replace_key: bool,
}

pub fn show(server: &Server, format: Format) -> Result<()> {
    let policy: Value = server.api("GET", "/policy", None)?;
    if format.json {
        return output::json(&policy);
    }
    policy["text"].as_str().unwrap_or_default().lines().for_each(say_with_tabs);
    Ok(())
}

pub fn test(sign_in: impl FnOnce() -> Result<SignedIn>, file: &Path, format: Format) -> Result<()> {
    let text = local::read_draft(file)?;
    describe_published(&text, &file.display().to_string())?;
    let reply: Value =
        sign_in()?.server.api("POST", "/policy/trials", Some(&json!({ "text": text })))?;
    replay::print(&Trial::deserialize(&reply).doing("read the server's reply")?, format)?;
    print_warnings(&reply);
    Ok(())
}

fn print_warnings(reply: &Value) {
    let warnings = reply["warnings"].as_array().into_iter().flatten();
    warnings.filter_map(Value::as_str).for_each(output::note);
}

fn read_key(file: &Path) -> Result<SigningKey> {
    let doing = format!("read the key {}", file.display());
    let text = std::fs::read(file).doing(&doing)?;
    let no_key = |_| Failure::new(format!("{} holds no key in the PEM format", file.display()));
    SigningKey::from_pkcs8(pem::parse(text).map_err(no_key)?.contents()).doing(&doing)
}

impl Publish {
    pub fn run(self, sign_in: impl FnOnce() -> Result<SignedIn>) -> Result<()> {
        let text = local::read_draft(&self.file)?;
        let about = describe_published(&text, &self.file.display().to_string())?;
        let key =
            read_key(&self.key).map_err(|failure: Failure| failure.hint(HOW_TO_MAKE_A_KEY))?;
        let mut publication = json!(key.sign(text));
        publication["replace_key"] = self.replace_key.into();
        let reply = sign_in()?.server.api("PUT", "/policy", Some(&publication))?;
        let expiry = about.expiry(Timestamp::now()).unwrap_or_default();
        say(escape(&format!("Published {}, which {expiry}.", about.title())));
        say(format!("It is signed with the key {}.", key.public()));
        say("`byleave team machines` shows which machines have it.");
        print_warnings(&reply);
        Ok(())
    }
}
