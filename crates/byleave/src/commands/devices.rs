//! `byleave devices`

use crate::flags::Format;
use crate::local::fetch;
use crate::output::{self, local_time, note, say, table};
use byleave_core::{Context, Failure, Result};
use byleave_host::home::{self, Home};
use byleave_protocol::{Client, call};
use std::io::IsTerminal;

/// In the state directory: where `byleave web` was last served.
const ADDRESS_FILE: &str = "web-address";

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Devices {
    #[command(flatten)]
    format: Format,
    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Print a link, and its QR code, that pairs one device within five minutes
    Pair,
    /// Sign a device out
    Revoke { id: String },
}

impl Devices {
    pub fn run(self, home: &Home) -> Result<()> {
        match self.change {
            Some(Change::Pair) => print_pairing(home),
            Some(Change::Revoke { id }) => {
                let token = Client::start(home)?.call(&call::RevokeDevice { id })?;
                say(format!("Revoked {}.", token.device.unwrap_or_default()));
                Ok(())
            }
            None => list(home, self.format),
        }
    }
}

fn list(home: &Home, format: Format) -> Result<()> {
    let devices = fetch(home, &call::Devices {})?.into_iter();
    let devices =
        devices.map(|token| (token.id, token.device.unwrap_or_default(), token.created_at));
    if format.json {
        let object =
            |(id, name, at)| serde_json::json!({ "id": id, "name": name, "created_at": at });
        return output::json(&Vec::from_iter(devices.map(object)));
    }
    let empty = "No device is paired. While `byleave web` runs, `byleave devices pair` pairs one.";
    table(
        ["ID", "NAME", "PAIRED"],
        devices.map(|(id, name, at)| [id, name, local_time(at)]),
        empty,
    );
    Ok(())
}

pub fn note_address(home: &Home, url: &str) -> Result<()> {
    home::write_private(&home.state.join(ADDRESS_FILE), url)
}

pub fn print_pairing(home: &Home) -> Result<()> {
    let url = std::fs::read_to_string(home.state.join(ADDRESS_FILE)).map_err(|error| {
        Failure::new(format!("the tray's address is not known: {error}"))
            .hint("start `byleave web` first")
    })?;
    if !url.starts_with("https://") {
        return Err(Failure::new(format!("a phone cannot reach {url}")).hint(
            "to pair one, start `byleave web` with --listen, --url, --tls-cert and --tls-key, as \"On a phone\" in the manual's tray.md says",
        ));
    }
    let (code, _) = Client::start(home)?.call(&call::BeginPairing {})?;
    let link = byleave_web::pairing_link(&url, &code);
    if std::io::stdout().is_terminal() {
        let code = qrcode::QrCode::new(&link).doing("make a QR code")?;
        // Dark on light, whatever the terminal's own colours are.
        for line in code.render::<qrcode::render::unicode::Dense1x2>().build().lines() {
            println!("\x1b[30;107m{line}\x1b[0m");
        }
    }
    say(link);
    note(
        "this pairs the first device that opens it within five minutes; `byleave devices pair` makes another",
    );
    Ok(())
}
