//! One HTTP call's way to the broker, with the rights of its token.

use crate::app::Shared;
use crate::config::Audience;
use crate::limits::{Admission, Caller};
use crate::problem::{Problem, Reply};
use crate::waiters::Interest;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use byleave_core::text::digest;
use byleave_core::user::User;
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call::{Bearer, Call, Whoami};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

pub(crate) struct Link {
    pub app: Shared,
    pub user: User,
    /// `None` for the broker's own user.
    bearer: Option<Bearer>,
    admission: Admission,
}

impl Link {
    /// A team's server keeps its own loopback and files from its users.
    pub fn is_personal(&self) -> bool {
        matches!(self.app.config.audience, Audience::Personal { .. })
    }

    pub async fn call<C: Call>(&self, call: C) -> Reply<C::Reply> {
        let _turn = self.admission.turn().await?;
        Ok(self.app.broker.call(&call, self.bearer.clone()).await?)
    }

    /// Makes the call now and after each event of interest, until its reply will do or the time is up.
    pub async fn call_until<C: Call + Clone>(
        &self,
        interest: Interest,
        seconds: u32,
        call: C,
        will_do: impl Fn(&C::Reply) -> bool,
    ) -> Reply<C::Reply> {
        let deadline = Instant::now() + Duration::from_secs(seconds.into());
        let mut waiter = self.app.waiters.add([interest]);
        loop {
            let reply = self.call(call.clone()).await?;
            if will_do(&reply) || Instant::now() >= deadline {
                return Ok(reply);
            }
            self.app.wait(&mut waiter, deadline).await?;
        }
    }
}

pub(crate) fn bearer_token(headers: &HeaderMap) -> Result<&str> {
    let header =
        headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
    let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    token.map(|(_, token)| token.trim()).ok_or_else(|| {
        Failure::refusal("the call has no `Authorization: Bearer` header").code(Code::Unauthorized)
    })
}

async fn sign_in(app: &Shared, headers: &HeaderMap) -> Result<(Option<Bearer>, User)> {
    let token = bearer_token(headers)?;
    let bearer = match &app.config.audience {
        // The file is read each time, so that a new token counts at once. Comparing digests keeps the time uninformative.
        Audience::Personal { token_file, .. }
            if std::fs::read_to_string(token_file)
                .is_ok_and(|own| !token.is_empty() && digest(own.trim()) == digest(token)) =>
        {
            None
        }
        Audience::Personal { .. } => Some(Bearer::OwnDevice(token.into())),
        Audience::Team { .. } => Some(Bearer::User(token.into())),
    };
    let _turn = app.limits.turn_to_look_up().await?;
    let user = app.broker.call(&Whoami {}, bearer.clone()).await?;
    Ok((bearer, user))
}

impl FromRequestParts<Shared> for Link {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Shared) -> Reply<Self> {
        let signed_in = sign_in(app, &parts.headers).await;
        let known = signed_in.as_ref().map(|(_, user)| Caller::User(user.name.clone(), user.role));
        let admission = app.limits.admit(known.unwrap_or(Caller::Unknown))?;
        let (bearer, user) = signed_in?;
        Ok(Self { app: Arc::clone(app), user, bearer, admission })
    }
}
