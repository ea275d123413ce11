//! One HTTP call's connection to the broker, with the rights of its token.

use crate::app::Shared;
use crate::config::Audience;
use crate::problem::{Problem, Reply};
use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use byleave_core::text::digest;
use byleave_core::user::User;
use byleave_core::{Code, Context, Failure, Result};
use byleave_protocol::call::{Call, SignIn, SignInDevice, Whoami};
use byleave_protocol::{Client, decode, encode, lost};
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::OwnedSemaphorePermit;

/// Above the longest wait that a call can ask for.
const TIMEOUT: Duration = Duration::from_secs(90);

/// A connection to the broker. Dropping it ends a wait in the broker.
pub(crate) struct Connection {
    stream: BufReader<UnixStream>,
    _permit: OwnedSemaphorePermit,
}

impl Connection {
    /// With the rights of the broker's own user.
    pub async fn open(app: &Shared) -> Result<Self> {
        let permit = app.limits.admit_connection()?;
        let home = app.config.home.clone();
        let client = tokio::task::spawn_blocking(move || Client::start(&home))
            .await
            .doing("reach the broker")?;
        let stream = client.map_err(|failure| failure.code(Code::Unavailable))?.into_stream();
        let stream = stream
            .set_nonblocking(true)
            .and_then(|()| UnixStream::from_std(stream))
            .map_err(lost)?;
        Ok(Self { stream: BufReader::new(stream), _permit: permit })
    }

    pub async fn call<C: Call>(&mut self, call: &C) -> Result<C::Reply> {
        let (sent, mut line) = (encode(call)?, Vec::new());
        let exchange = async {
            self.stream.write_all(&sent).await?;
            self.stream.read_until(b'\n', &mut line).await
        };
        tokio::time::timeout(TIMEOUT, exchange)
            .await
            .unwrap_or_else(|_| Err(ErrorKind::WouldBlock.into()))
            .map_err(lost)?;
        if !line.ends_with(b"\n") {
            return Err(lost(ErrorKind::UnexpectedEof.into()));
        }
        decode::<C>(&line)
    }
}

pub(crate) struct Link {
    pub app: Shared,
    pub user: User,
    connection: Connection,
    _permit: OwnedSemaphorePermit,
}

impl Link {
    /// A team's server keeps its own loopback and files from its users.
    pub fn is_personal(&self) -> bool {
        matches!(self.app.config.audience, Audience::Personal { .. })
    }

    pub async fn call<C: Call>(&mut self, call: C) -> Reply<C::Reply> {
        Ok(self.connection.call(&call).await?)
    }

    /// As [`Self::call`], for a call that waits, and would hold up a shutdown.
    pub async fn wait<C: Call>(&mut self, call: C) -> Reply<C::Reply> {
        let mut is_stopping = self.app.is_stopping.subscribe();
        tokio::select! {
            reply = self.call(call) => reply,
            _ = is_stopping.wait_for(|is_stopping| *is_stopping) => {
                Err(Problem::new(Code::Unavailable, "the server is stopping"))
            }
        }
    }
}

async fn sign_in(app: &Shared, token: Option<&str>) -> Result<(Connection, User)> {
    let refused = |why| Failure::refusal(why).code(Code::Unauthorized);
    let token = token.ok_or_else(|| refused("the call has no `Authorization: Bearer` header"))?;
    let mut connection = Connection::open(app).await?;
    let user = match &app.config.audience {
        // The file is read each time, so that a new token counts at once. Comparing digests keeps the time uninformative.
        Audience::Personal { token_file, .. }
            if std::fs::read_to_string(token_file)
                .is_ok_and(|own| !token.is_empty() && digest(own.trim()) == digest(token)) =>
        {
            connection.call(&Whoami {}).await
        }
        Audience::Personal { .. } => connection.call(&SignInDevice { token: token.into() }).await,
        Audience::Team { .. } => connection.call(&SignIn { token: token.into() }).await,
    }?;
    Ok((connection, user))
}

impl FromRequestParts<Shared> for Link {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Reply<Self> {
        let header = parts
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let token = header
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let signed_in = sign_in(app, token).await;
        let permit = app
            .limits
            .admit(signed_in.as_ref().ok().map(|(_, user)| (user.name.clone(), user.role)))?;
        let (connection, user) = signed_in?;
        Ok(Self { app: Arc::clone(app), user, connection, _permit: permit })
    }
}
