//! `byleave users` and `byleave tokens`

use crate::flags::Format;
use crate::output::{self, local_time, note, say, table};
use byleave_core::user::Role;
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::{Client, call};

#[derive(clap::Subcommand)]
pub enum Users {
    /// List the users
    List(Format),
    /// Add a user, an approver unless --role says otherwise
    Add(Settings),
    /// Change a user. Their tokens lose at once what their role loses
    Set(Settings),
    /// Remove a user with their tokens and saved rules, end their sessions, and revoke their machines
    Remove { name: String },
    /// Let a user answer for a session that is not theirs
    Give { name: String, session: String },
    /// Take back a session that was given
    TakeBack { name: String, session: String },
}

#[derive(clap::Args)]
pub struct Settings {
    name: String,
    /// agent asks and claims; approver also answers; admin also chooses full-access and publishes policies; auditor only reads everyone's history
    #[arg(long)]
    role: Option<Role>,
    /// Send a link for each of this user's requests to this webhook, or to ntfy:https://SERVER/TOPIC; "" for none
    #[arg(long, value_name = "URL")]
    push: Option<String>,
    /// The groups for which they can answer as a second person, with commas between them; "" for none
    #[arg(long, value_delimiter = ',')]
    groups: Option<Vec<String>>,
}

#[derive(clap::Subcommand)]
pub enum Tokens {
    /// List the tokens, without their secrets
    List(Format),
    /// Make a token, and print it this once
    Add {
        user: String,
        /// Give it less than its user's role. An agent's token should have `agent`
        #[arg(long)]
        role: Option<Role>,
    },
    /// Revoke a token, with effect from its next call
    Revoke { id: String },
}

impl Users {
    pub fn run(self, home: &Home) -> Result<()> {
        let client = Client::start(home)?;
        let put = |Settings { name, role, push, groups }, is_new| {
            if let Some(Err(why)) = push
                .as_ref()
                .filter(|url| !url.is_empty())
                .map(|url| url.parse::<byleave_web::PushTarget>())
            {
                return Err(Failure::new(why));
            }
            let user = client.call(&call::PutUser { name, is_new, role, push, groups })?;
            say(format!("{} has the role {}.", user.name, user.role));
            if !user.groups.is_empty() {
                say(format!("Their groups: {}.", user.groups.join(", ")));
            }
            Ok(())
        };
        let share = |user, session, is_given| {
            let users = client.call(&call::Share { session, user, is_given })?;
            say(format!(
                "Beside its owner, the session is open to {}.",
                if users.is_empty() { "nobody".into() } else { users.join(", ") }
            ));
            Ok(())
        };
        match self {
            Self::List(format) => {
                let (users, _) = client.call(&call::Users {})?;
                if format.json {
                    return output::json(&users);
                }
                let rows = users.into_iter().map(|user| {
                    [
                        user.name,
                        user.role.to_string(),
                        user.groups.join(", "),
                        user.push.unwrap_or_default(),
                    ]
                });
                table(
                    ["NAME", "ROLE", "GROUPS", "PUSH"],
                    rows,
                    "There are no users. `byleave users add NAME` adds one.",
                );
                Ok(())
            }
            Self::Add(settings) => put(settings, true),
            Self::Set(settings) => put(settings, false),
            Self::Remove { name } => {
                client.call(&call::RemoveUser { name }).map(|()| say("The user is removed."))
            }
            Self::Give { name, session } => share(name, session.into(), true),
            Self::TakeBack { name, session } => share(name, session.into(), false),
        }
    }
}

impl Tokens {
    pub fn run(self, home: &Home) -> Result<()> {
        let client = Client::start(home)?;
        match self {
            Self::List(format) => {
                let (_, tokens) = client.call(&call::Users {})?;
                if format.json {
                    return output::json(&tokens);
                }
                let rows = tokens.into_iter().map(|token| {
                    [
                        token.id,
                        token.user,
                        token.role.to_string(),
                        local_time(token.created_at),
                        token.device.unwrap_or_default(),
                    ]
                });
                table(
                    ["ID", "USER", "ROLE", "CREATED", "DEVICE"],
                    rows,
                    "There are no tokens. `byleave tokens add USER` makes one.",
                );
            }
            Self::Add { user, role } => {
                let (token, secret) = client.call(&call::AddToken { user, role })?;
                note(format!(
                    "token {} for {} has the role {}; it is not stored, so copy it now",
                    token.id, token.user, token.role
                ));
                say(secret);
            }
            Self::Revoke { id } => {
                client.call(&call::RevokeToken { id }).map(|()| say("The token is revoked."))?
            }
        }
        Ok(())
    }
}
