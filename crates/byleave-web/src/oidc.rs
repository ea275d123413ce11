//! Signs a person in at an OpenID Connect provider, by the authorisation code flow with PKCE.
//!
//! The browser keeps the verifier from the start of a sign-in to its end. So the server stores nothing for someone who
//! has not signed in, and any instance can finish what another began.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use byleave_core::text::digest;
use byleave_core::user::{Role, group_name};
use byleave_core::{Code, Context, Failure, Result};
use byleave_protocol::call::Identity;
use byleave_protocol::http;
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreProviderMetadata,
};
use openidconnect::{
    AdditionalClaims, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, SubjectIdentifier, TokenResponse,
    UserInfoClaims,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use url::Url;

/// Anyone can begin a sign-in, so the provider is not asked for its keys each time.
const KEYS_LIFETIME: Duration = Duration::from_secs(60);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// The role that a group's members get.
#[derive(Clone)]
pub struct GroupRole {
    group: String,
    role: Role,
}

impl std::str::FromStr for GroupRole {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (group, role) =
            text.rsplit_once('=').ok_or("write GROUP=ROLE, such as engineering=approver")?;
        Ok(Self { group: group_name(group), role: role.trim().parse()? })
    }
}

pub struct Provider {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    /// Beside `openid`.
    pub scopes: Vec<String>,
    pub name_claim: String,
    pub groups_claim: String,
    /// The first that fits a person counts.
    pub roles: Vec<GroupRole>,
}

/// What a browser needs to sign in.
pub(crate) struct Beginning {
    pub url: Url,
    pub state: String,
    pub verifier: String,
}

#[derive(Debug, Deserialize, Serialize)]
struct OtherClaims {
    #[serde(flatten)]
    all: Map<String, Value>,
}

impl AdditionalClaims for OtherClaims {}

/// The provider as it last described itself.
#[derive(Default)]
pub(crate) struct Discovered(Mutex<Option<(Instant, CoreProviderMetadata)>>);

/// The causes of an error say more than the error.
fn failure(doing: &str, error: &dyn std::error::Error) -> Failure {
    let causes = std::iter::successors(Some(error), |error| error.source());
    let causes = Vec::from_iter(causes.map(ToString::to_string)).join(": ");
    Failure::new(format!("cannot {doing}: {causes}")).code(Code::Unavailable)
}

fn refusal(error: &dyn std::error::Error) -> Failure {
    let Failure { cause, .. } = failure("sign in", error);
    tracing::warn!(cause, "a sign-in failed");
    Failure::refusal("the provider has not confirmed this sign-in")
        .hint("try again; if it fails again, the server's log has the cause")
        .code(Code::Unauthorized)
}

fn fetch(request: HttpRequest) -> Result<HttpResponse> {
    let url = Url::parse(&request.uri().to_string()).doing("read the provider's address")?;
    if !http::is_private(&url) {
        return Err(Failure::new(format!("{url} is neither HTTPS nor on this machine")));
    }
    let config = http::config(&url, None)?.timeout_global(Some(Duration::from_secs(10)));
    let doing = format!("reach {}", url.origin().ascii_serialization());
    let (parts, mut body) = config.build().new_agent().run(request).doing(&doing)?.into_parts();
    Ok(HttpResponse::from_parts(parts, body.read_to_vec().doing(&doing)?))
}

/// Ties the provider's token to the browser that began the sign-in.
fn nonce_for(verifier: &str) -> Nonce {
    Nonce::new(digest(format!("byleave nonce {verifier}")))
}

impl Provider {
    pub(crate) fn check(&self) -> Result<()> {
        if !http::is_private(&Url::parse(&self.issuer).doing("read --oidc-issuer")?) {
            return Err(Failure::new("--oidc-issuer is an https:// address"));
        }
        Ok(())
    }

    fn client(&self, discovered: &Discovered, own_url: &Url) -> Result<Client> {
        let kept = || discovered.0.lock().unwrap_or_else(PoisonError::into_inner);
        let fresh = kept().clone().filter(|(at, _)| at.elapsed() < KEYS_LIFETIME);
        let metadata = match fresh {
            Some((_, metadata)) => metadata,
            None => {
                let issuer = IssuerUrl::new(self.issuer.clone()).doing("read --oidc-issuer")?;
                let metadata = CoreProviderMetadata::discover(&issuer, &fetch)
                    .map_err(|error| failure("read the provider's description", &error))?;
                *kept() = Some((Instant::now(), metadata.clone()));
                metadata
            }
        };
        let (id, secret) = (ClientId::new(self.client_id.clone()), self.client_secret.clone());
        let client =
            CoreClient::from_provider_metadata(metadata, id, secret.map(ClientSecret::new));
        Ok(client.set_redirect_uri(RedirectUrl::from_url(own_url.clone())))
    }

    pub(crate) fn begin(&self, discovered: &Discovered, own_url: &Url) -> Result<Beginning> {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (client, nonce) = (self.client(discovered, own_url)?, nonce_for(verifier.secret()));
        let (url, state, _) = client
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, || {
                nonce
            })
            .add_scopes(self.scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        if !http::is_private(&url) {
            return Err(Failure::new("the provider's page is not on HTTPS").code(Code::Unavailable));
        }
        Ok(Beginning { url, state: state.into_secret(), verifier: verifier.into_secret() })
    }

    pub(crate) fn finish(
        &self,
        discovered: &Discovered,
        own_url: &Url,
        code: String,
        verifier: String,
    ) -> Result<Identity> {
        let (client, nonce) = (self.client(discovered, own_url)?, nonce_for(&verifier));
        let exchange =
            client.exchange_code(AuthorizationCode::new(code)).map_err(|it| refusal(&it))?;
        let tokens = exchange
            .set_pkce_verifier(PkceCodeVerifier::new(verifier))
            .request(&fetch)
            .map_err(|it| refusal(&it))?;
        let id_token =
            tokens.id_token().ok_or_else(|| refusal(&Failure::new("there is no ID token")))?;
        let verified =
            id_token.claims(&client.id_token_verifier(), &nonce).map_err(|it| refusal(&it))?;
        let subject: SubjectIdentifier = verified.subject().clone();
        let mut claims = claims_in(&id_token.to_string())?;
        // Some providers keep the ID token small, and say the rest only when they are asked.
        if [&self.name_claim, &self.groups_claim].iter().any(|name| !claims.contains_key(*name))
            && let Ok(request) =
                client.user_info(tokens.access_token().clone(), Some(subject.clone()))
        {
            let more: UserInfoClaims<OtherClaims, CoreGenderClaim> =
                request.request(&fetch).map_err(|it| refusal(&it))?;
            if let Value::Object(mut more) = serde_json::json!(more) {
                more.append(&mut claims);
                claims = more;
            }
        }
        self.identity(subject.as_str(), &claims)
    }

    fn identity(&self, subject: &str, claims: &Map<String, Value>) -> Result<Identity> {
        let forbid = |cause: String| Failure::refusal(cause).code(Code::Forbidden);
        let name = claims.get(&self.name_claim).and_then(Value::as_str).ok_or_else(|| {
            forbid(format!("the provider has not told your `{}`", self.name_claim))
                .hint("an admin has to check --oidc-scope and --oidc-name-claim")
        })?;
        let is_verified = claims.get("email_verified").map(|it| *it == true || *it == "true");
        if self.name_claim == "email" && is_verified == Some(false) {
            return Err(forbid(format!("the provider has not verified {name}")));
        }
        let groups = match claims.get(&self.groups_claim) {
            Some(Value::Array(groups)) => {
                groups.iter().filter_map(Value::as_str).map(group_name).collect()
            }
            Some(Value::String(group)) => vec![group_name(group)],
            _ => Vec::new(),
        };
        let fits = |mapping: &&GroupRole| mapping.group == "*" || groups.contains(&mapping.group);
        Ok(Identity {
            subject: format!("{} {subject}", self.issuer),
            name: name.into(),
            is_name_verified: self.name_claim == "email" && is_verified == Some(true),
            role: self.roles.iter().find(fits).map(|mapping| mapping.role),
            groups,
        })
    }
}

/// All the claims of an ID token that has been verified. The crate's own type has only the standard ones.
fn claims_in(id_token: &str) -> Result<Map<String, Value>> {
    let payload = id_token.split('.').nth(1).unwrap_or_default();
    let json = BASE64_URL_SAFE_NO_PAD.decode(payload).doing("read the ID token")?;
    serde_json::from_slice(&json).doing("read the ID token")
}
