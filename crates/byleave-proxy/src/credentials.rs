//! Puts a credential's real value in the place of its stand-in, and keeps it out of the response.

use crate::api_calls::{self, ApiCall};
use crate::http::{self, Body, Refusal};
use crate::tls::{Authority, Trust};
use crate::{ConnectPolicy, Destination};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use byleave_core::credential::Credential;
use byleave_core::strike::Striker;
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::Frame;
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH, EXPECT, HeaderValue, TRANSFER_ENCODING};
use hyper::{HeaderMap, Request, Response};
use rustls::ClientConfig;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// The headers in which APIs expect a token. In any other, or in a path or a body, it could end up on show.
const AUTHORISATION: &[&str] =
    &["authorization", "private-token", "job-token", "x-api-key", "api-key", "x-goog-api-key"];
/// A request is held whole while it is judged, so that what is sent is what was shown.
const MAX_BODY_MIB: usize = 256;

/// Those of one job.
pub struct Credentials {
    list: Vec<Credential>,
    pub(crate) authority: Arc<Authority>,
    trust: Trust,
    client_config: OnceLock<Arc<ClientConfig>>,
    /// Of the values that have been sent.
    striker: Mutex<Striker>,
}

/// A header's value as text, and whether it was HTTP's Basic form, in which the login is encoded.
fn decoded(value: &HeaderValue) -> Option<(String, bool)> {
    let text = value.to_str().ok()?;
    match text.split_once(' ') {
        Some((scheme, login)) if scheme.eq_ignore_ascii_case("basic") => {
            Some((String::from_utf8(BASE64.decode(login.trim()).ok()?).ok()?, true))
        }
        _ => Some((text.to_owned(), false)),
    }
}

impl Credentials {
    pub fn new(mut list: Vec<Credential>, authority: Arc<Authority>, trust: Trust) -> Self {
        // One stand-in can be the start of another.
        list.sort_by_key(|credential| std::cmp::Reverse(credential.env.len()));
        Self { list, authority, trust, client_config: OnceLock::new(), striker: Mutex::default() }
    }

    pub fn has_any_for(&self, destination: &Destination) -> bool {
        self.list.iter().any(|credential| credential.is_for(&destination.host, destination.port))
    }

    pub(crate) fn client_config(&self) -> io::Result<Arc<ClientConfig>> {
        if let Some(config) = self.client_config.get() {
            return Ok(Arc::clone(config));
        }
        let config = self.trust.client_config(None)?;
        Ok(Arc::clone(self.client_config.get_or_init(|| config)))
    }

    fn striker(&self) -> MutexGuard<'_, Striker> {
        self.striker.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn used_in(&self, text: &str, destination: &Destination) -> Option<&Credential> {
        let used = self.list.iter().find(|credential| text.contains(&credential.stand_in()));
        used.filter(|credential| credential.is_for(&destination.host, destination.port))
    }

    /// Also says whether it was put to the policy, which can take long.
    pub(crate) async fn authorise(
        &self,
        request: Request<Body>,
        destination: &Destination,
        is_secure: bool,
        policy: &dyn ConnectPolicy,
    ) -> Result<(Request<Body>, bool), Refusal> {
        let (mut head, body) = request.into_parts();
        let values =
            AUTHORISATION.iter().flat_map(|name| head.headers.get_all(*name)).filter_map(decoded);
        let mut used = Vec::from_iter(
            values.filter_map(|(text, _)| Some(self.used_in(&text, destination)?.env.as_str())),
        );
        used.dedup();
        if used.is_empty() {
            return Ok((Request::from_parts(head, body), false));
        }
        let (names, method, path) = (
            used.join(" and "),
            head.method.as_str(),
            head.uri.path_and_query().map_or("/", |it| it.as_str()),
        );
        let refuse = |why: &str| {
            Refusal::forbidden(format!(
                "{names} was not used for {method} {destination}{}. {why}",
                head.uri.path()
            ))
        };
        if !is_secure && !destination.is_on_loopback() {
            return Err(refuse("It would travel unencrypted; use https://."));
        }
        if path.contains("git-receive-pack") {
            return Err(refuse(
                "A push has to be made with `git push`, so that its commits can be shown.",
            ));
        }
        let body = Limited::new(body, MAX_BODY_MIB << 20).collect().await;
        let body = body
            .map_err(|error| {
                refuse(&format!(
                    "Its body has to arrive whole, and within {MAX_BODY_MIB} MiB: {error}."
                ))
            })?
            .to_bytes();
        let is_change = !api_calls::only_reads(&head, &body);
        if is_change {
            let call = ApiCall {
                credential: &names,
                destination,
                method,
                path,
                overrides: api_calls::overrides(&head),
                body: &body,
            };
            policy.admit_call(&call).map_err(|why| refuse(&why))?;
        }
        let mut headers = head.headers.clone();
        self.swap(&mut headers, destination, policy).map_err(|why| refuse(&why))?;
        // A compressed response could not be searched for the value.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove(EXPECT);
        if headers.remove(TRANSFER_ENCODING).is_some() {
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        head.headers = headers;
        Ok((Request::from_parts(head, http::whole(body)), is_change))
    }

    fn swap(
        &self,
        headers: &mut HeaderMap,
        destination: &Destination,
        policy: &dyn ConnectPolicy,
    ) -> Result<(), String> {
        for (_, value) in
            headers.iter_mut().filter(|(name, _)| AUTHORISATION.contains(&name.as_str()))
        {
            let Some((text, is_basic)) = decoded(value) else { continue };
            let Some(credential) = self.used_in(&text, destination) else { continue };
            let real = policy.value_of(credential)?;
            let mut swapped = text.replacen(&credential.stand_in(), &real, 1);
            // Each mask is as long as its value, so a response keeps its length.
            let strike =
                |value: &str| self.striker().add(value.as_bytes(), &vec![b'*'; value.len()]);
            strike(&real);
            if is_basic {
                let login = BASE64.encode(&swapped);
                strike(&login);
                swapped = format!("Basic {login}");
            }
            *value = swapped
                .parse()
                .map_err(|_| "Its value has characters that a header cannot hold.")?;
        }
        Ok(())
    }

    /// Some servers repeat a request's headers.
    pub(crate) fn strike_from(&self, response: Response<Body>) -> Response<Body> {
        let ((mut head, body), striker) = (response.into_parts(), self.striker().clone());
        for value in head.headers.values_mut() {
            *value = HeaderValue::from_bytes(&striker.struck(value.as_bytes()))
                .unwrap_or(HeaderValue::from_static(""));
        }
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        let pieces = futures_util::stream::unfold(Some((body, striker)), async |state| {
            let (mut body, mut striker) = state?;
            let piece = match body.frame().await {
                // Trailers are dropped.
                Some(frame) => {
                    frame.map(|frame| striker.push(frame.data_ref().map_or(&[][..], |data| data)))
                }
                None => return Some((Ok(Frame::data(striker.finish().into())), None)),
            };
            Some((piece.map(|piece| Frame::data(piece.into())), Some((body, striker))))
        });
        Response::from_parts(head, StreamBody::new(pieces).boxed_unsync())
    }
}
