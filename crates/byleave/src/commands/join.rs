//! `byleave join` and `byleave leave`

use crate::local;
use crate::output::say;
use crate::sign_in::{self, Authorities};
use byleave_assess::policy::{describe_published, read_membership};
use byleave_core::text::escape;
use byleave_core::{Result, Timestamp};
use byleave_host::home::{Home, user_home};
use byleave_protocol::{Client, call, server};

const WHAT_LEAVES: &str = "\
From now on the server gets:
  - each request while it waits, whole, so that you can answer it there. One that would show a secret file's content
    stays here, unless it needs a second person
  - the history: commands, paths, hosts, decisions and answers, with secrets struck out
  - this machine's name, your home directory's path, and the versions of byleave and of the policy
It gets no output, no history from before now, and no prompts beyond a waiting request's title.
It can answer a request that waits, and deliver the team's policy. It cannot start anything here.";

#[derive(clap::Args)]
#[command(
    after_help = "A token can come on standard input, or in BYLEAVE_TOKEN. Without one, you sign in with a browser."
)]
pub struct Join {
    /// The server's address, such as https://byleave.example.com
    url: String,
    /// What the team calls this machine [default: its host name]
    #[arg(long)]
    name: Option<String>,
    /// Take only a policy that is signed with this key. When joining again, this is how a new key is accepted
    #[arg(long, value_name = "HEX")]
    key: Option<String>,
    #[command(flatten)]
    authorities: Authorities,
}

#[derive(clap::Args)]
pub struct Leave {
    /// Leave even if the server cannot be given the rest of the history
    #[arg(long)]
    force: bool,
}

impl Join {
    pub fn run(self, home: &Home) -> Result<()> {
        local::require_person("join a server")?;
        let address = server::address(&self.url, self.authorities.ca_cert.as_deref())?;
        let client = Client::start(home)?;
        client.call(&call::RequireApprover { doing: "join a server".into() })?;
        let token = sign_in::token_in_environment();
        let token = if token.is_some() { token } else { sign_in::token_on_input()? };
        let signed_in = sign_in::sign_in(&address, token)?;
        let joined = client.call(&call::Join {
            server: address,
            token: signed_in.token.clone(),
            name: self.name.unwrap_or_else(sign_in::machine_name),
            home: user_home()?.into(),
            key: self.key.map(|key| key.trim().to_owned()),
        })?;
        let (url, machine) = (&joined.server.url, &joined.machine);
        say(escape(&format!("{} has joined {url} as {}.", machine.name, machine.person)));
        say(format!("\n{WHAT_LEAVES}\n"));
        match read_membership(home)?.and_then(|membership| membership.policy) {
            Some(policy) => {
                let about = describe_published(&policy.text, url)?;
                let expiry = about.expiry(Timestamp::now()).unwrap_or_default();
                say(escape(&format!("You are under {}, which {expiry}.", about.title())));
                say(escape(&format!("It is signed with the key {}.", policy.key)));
            }
            None => {
                say("No policy of the team's applies yet. `byleave status` shows it once one does.")
            }
        }
        Ok(())
    }
}

impl Leave {
    pub fn run(self, home: &Home) -> Result<()> {
        Client::start(home)?.call(&call::Leave { is_forced: self.force })?;
        say(
            "This machine has left the team. It sends nothing more, and the team's policy no longer applies.",
        );
        Ok(())
    }
}
