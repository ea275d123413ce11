//! A remote over HTTP. Git's own helper in the sandbox takes the supervisor for the server, which adds the login.

use super::push::{ApprovedPush, Target, Verdict};
use super::{Visit, destination_of, netrc, packets};
use crate::address::{Address, Scheme};
use crate::messages::{Outcome, Reply};
use base64::Engine;
use byleave_core::strike::Striker;
use byleave_core::text::shorten;
use byleave_core::{Context, Result};
use byleave_host::programs::output_of;
use byleave_host::{caller, wait};
use byleave_proxy::http::{self, Body, Client, Refusal};
use byleave_proxy::tls::{Identity, Trust};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{
    AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue,
    LOCATION,
};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use std::cell::{Cell, RefCell};
use std::io::{Read, Seek, Write};
use std::net::TcpListener;
use std::os::fd::AsFd;

/// Of git's headers, the server gets only these.
const PASSED: &[&str] =
    &["accept", "content-encoding", "git-protocol", "user-agent", "pragma", "authorization"];
const MAX_ATTEMPTS: usize = 6;
/// For all that is not a pack.
const MAX_MESSAGE: usize = 256 << 20;
const RECEIVE_PACK: &str = "git-receive-pack";

/// What a request carries. It can be sent again, with a login or to another address.
enum Content {
    Bytes(Bytes),
    Push(ApprovedPush),
}

struct Remote<'a> {
    visit: &'a Visit<'a>,
    /// As the user's configuration calls it, before any redirect.
    name: Option<&'a str>,
    /// As git has asked for it.
    first_address: Address,
    address: RefCell<Address>,
    /// The last address at which a server has offered a fetch. To any other, a POST might mean anything.
    fetchable: RefCell<Option<Address>>,
    /// What the user's credential helper has answered, until the server has accepted it.
    untried_login: Cell<Option<Vec<u8>>>,
    connection: Cell<Option<Client>>,
}

/// The last two are for a server that only has files.
pub(super) fn is_read_for_a_fetch(path: &str) -> bool {
    let is_object = |name: &str| {
        !name.contains("..") && name.chars().all(|c| c.is_ascii_alphanumeric() || "/-.".contains(c))
    };
    path == "info/refs?service=git-upload-pack"
        || path == "HEAD"
        || path.strip_prefix("objects/").is_some_and(is_object)
}

async fn read_whole(body: Incoming, limit: usize) -> Result<Bytes, Refusal> {
    Ok(Limited::new(body, limit).collect().await.map_err(Refusal::failed)?.to_bytes())
}

/// Cookies and the like stay outside.
fn with_body(headers: &HeaderMap, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    for name in [CONTENT_TYPE, CONTENT_ENCODING] {
        response.headers_mut().extend(headers.get(&name).map(|value| (name, value.clone())));
    }
    response
}

impl Content {
    fn open(&self) -> std::io::Result<(Body, u64)> {
        let (source, length) = match self {
            Self::Bytes(bytes) => return Ok((http::whole(bytes.clone()), bytes.len() as u64)),
            Self::Push(push) => push.open()?,
        };
        let pieces = futures_util::stream::try_unfold(source, async |mut source| {
            let mut piece = vec![0; 1 << 18];
            let count = source.read(&mut piece)?;
            piece.truncate(count);
            Ok((count > 0).then(|| (Frame::data(piece.into()), source)))
        });
        Ok((StreamBody::new(pieces).boxed_unsync(), length))
    }
}

impl Visit<'_> {
    /// Until the helper has gone. Git is told to use one connection at a time.
    pub(super) fn http(
        &self,
        address: Address,
        prefix: &str,
        listener: &TcpListener,
    ) -> Result<Outcome> {
        self.admit(&address)?;
        self.helper.send(&Reply::Done(Outcome::default())).doing("answer git's helper")?;
        let name = self.config.name_of(&address);
        let remote = Remote {
            visit: self,
            name,
            address: self.config.with_login(address.clone()).into(),
            first_address: address,
            fetchable: RefCell::default(),
            untried_login: Cell::default(),
            connection: Cell::default(),
        };
        let answer = async |request| {
            remote
                .answer(request, prefix)
                .await
                .inspect_err(|refusal| self.gate.report(&refusal.reason))
        };
        while let [true, false] =
            wait::for_input([Some(listener.as_fd()), Some(self.helper.as_fd())], None)
                .doing("wait")?
        {
            let (client, _) = listener.accept().doing("accept git's connection")?;
            let _ =
                http::block_on(async { http::serve(http::asynchronous(client)?, &answer).await });
            remote.connection.take();
        }
        Ok(Outcome::default())
    }
}

impl Remote<'_> {
    async fn answer(
        &self,
        request: Request<Incoming>,
        prefix: &str,
    ) -> Result<Response<Body>, Refusal> {
        let (mut head, body) = request.into_parts();
        let path = head
            .uri
            .path_and_query()
            .and_then(|it| it.as_str().strip_prefix(&format!("/{prefix}/")))
            .unwrap_or_default();
        if path.ends_with(RECEIVE_PACK) {
            head.headers.remove("git-protocol");
        }
        let content = match (&head.method, path) {
            (&Method::GET, "info/refs?service=git-receive-pack") => {
                return self.advertisement(path, &head.headers).await;
            }
            (&Method::POST, RECEIVE_PACK) => match self.review(body).await? {
                Verdict::Approved(push) => {
                    head.headers.remove(CONTENT_ENCODING);
                    // The server may have tired of waiting for a person.
                    self.connection.take();
                    Content::Push(push)
                }
                Verdict::Rejected(report) => return Ok(Response::new(http::whole(report))),
            },
            (&Method::GET, _) if is_read_for_a_fetch(path) => Content::Bytes(Bytes::new()),
            (&Method::POST, "git-upload-pack")
                if self
                    .fetchable
                    .borrow()
                    .as_ref()
                    .is_some_and(|it| it.is_same_repository(&self.address.borrow())) =>
            {
                Content::Bytes(read_whole(body, MAX_MESSAGE).await?)
            }
            _ => {
                return Err(Refusal::forbidden(
                    "with the user's login, git can only fetch and push",
                ));
            }
        };
        let (head, body) =
            self.send(&head.method, path, &head.headers, &content).await?.into_parts();
        let content_type = head.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
        if content_type.starts_with(b"application/x-git-upload-pack-advertisement") {
            self.fetchable.replace(Some(self.address.borrow().clone()));
        }
        let mut response = with_body(&head.headers, http::streamed(body));
        *response.status_mut() = head.status;
        Ok(response)
    }

    async fn advertisement(
        &self,
        path: &str,
        headers: &HeaderMap,
    ) -> Result<Response<Body>, Refusal> {
        let (head, body) = self
            .send(&Method::GET, path, headers, &Content::Bytes(Bytes::new()))
            .await?
            .into_parts();
        let mut rest = &read_whole(body, MAX_MESSAGE).await?[..];
        let mut section = || {
            packets::read_section(&mut rest)
                .map_err(|_| Refusal::failed("this server takes no push by git's smart protocol"))
        };
        let (service, mut refs) = (section()?, section()?);
        packets::forbid_thin_pack(&mut refs);
        let write = |section| packets::write_section(section).map_err(Refusal::failed);
        Ok(with_body(&head.headers, http::whole([write(&service)?, write(&refs)?].concat())))
    }

    async fn review(&self, mut body: Incoming) -> Result<Verdict, Refusal> {
        let mut file =
            tempfile::tempfile_in(self.visit.config.directory).map_err(Refusal::failed)?;
        while let Some(frame) = body.frame().await {
            let piece = frame.map_err(Refusal::failed)?.into_data().unwrap_or_default();
            file.write_all(&piece).map_err(Refusal::failed)?;
        }
        file.rewind().map_err(Refusal::failed)?;
        let remote = Target {
            address: &self.address.borrow(),
            first_address: &self.first_address,
            name: self.name,
        };
        self.visit.review_push(&remote, file).map_err(Refusal::forbidden)
    }

    /// Follows what git would: a request for a login, and a redirect of its first request.
    async fn send(
        &self,
        method: &Method,
        path: &str,
        headers: &HeaderMap,
        content: &Content,
    ) -> Result<Response<Incoming>, Refusal> {
        let user_in_address = self.address.borrow().user.clone();
        let (mut has_tried_netrc, mut has_asked_helper) = (false, false);
        for _ in 0..MAX_ATTEMPTS {
            let response = self.send_once(method, path, headers, content).await?;
            let status = response.status();
            // Git probes for files at a server that only has those.
            if status.is_success()
                || (status == StatusCode::NOT_FOUND && path.starts_with("objects/"))
            {
                self.confirm_login();
                return Ok(response);
            }
            self.connection.take();
            let may_look_for_login = has_tried_netrc || self.address.borrow().password.is_none();
            if status == StatusCode::UNAUTHORIZED && may_look_for_login && !has_asked_helper {
                if has_tried_netrc {
                    let mut address = self.address.borrow_mut();
                    (address.user, address.password) = (user_in_address.clone(), None);
                } else if self.use_netrc() {
                    has_tried_netrc = true;
                    continue;
                }
                has_asked_helper = true;
                self.ask_helper()?;
            } else if status.is_redirection() && path.starts_with("info/refs") {
                self.follow(&response, path)?;
            } else {
                return Err(self.explain(response).await);
            }
        }
        Err(Refusal::failed(format!("{} redirects too often", self.address.borrow())))
    }

    async fn send_once(
        &self,
        method: &Method,
        path: &str,
        gits_headers: &HeaderMap,
        content: &Content,
    ) -> Result<Response<Incoming>, Refusal> {
        let address = self.address.borrow().clone();
        let (body, length) = content.open().map_err(Refusal::failed)?;
        let request =
            Request::builder().method(method).uri(format!("{}/{path}", address.path)).body(body);
        let mut request = request.map_err(Refusal::failed)?;
        let headers = request.headers_mut();
        headers.extend(
            gits_headers
                .iter()
                .filter(|(name, _)| PASSED.contains(&name.as_str()))
                .map(|(name, value)| (name.clone(), value.clone())),
        );
        if method == Method::POST {
            let content_type = format!("application/x-{path}-request");
            headers.insert(CONTENT_TYPE, content_type.parse().map_err(Refusal::failed)?);
            headers.insert(CONTENT_LENGTH, length.into());
        }
        headers.extend(self.logins(&address));
        let mut last = self.connection.take();
        let is_open = match &mut last {
            Some(last) => last.is_open().await,
            None => false,
        };
        let mut connection = match last.filter(|_| is_open) {
            Some(last) => last,
            None => self.connect(&address).await?,
        };
        let response = connection.send(request).await;
        self.connection.set(Some(connection));
        response
    }

    fn logins(&self, address: &Address) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Some(user) = &address.user {
            let login = format!("{user}:{}", address.password.as_deref().unwrap_or_default());
            let value =
                format!("Basic {}", base64::engine::general_purpose::STANDARD.encode(login));
            headers.extend(value.parse().ok().map(|value: HeaderValue| (AUTHORIZATION, value)));
        }
        for (name, value) in
            self.visit.config.extra_headers(address).iter().filter_map(|line| line.split_once(':'))
        {
            if let (Ok(name), Ok(value)) = (name.trim().parse::<HeaderName>(), value.trim().parse())
            {
                headers.insert(name, value);
            }
        }
        headers
    }

    async fn connect(&self, address: &Address) -> Result<Client, Refusal> {
        let config = &self.visit.config;
        let file = |name, variable| {
            config.http(address, name, variable).map(|value| config.path(&value)).transpose()
        };
        let tls = || -> Result<_> {
            let mut trust = self.visit.remotes.setting.trust.clone();
            trust.users_files.extend(file("sslcainfo", "GIT_SSL_CAINFO")?);
            let verifies =
                config.http(address, "sslverify", "").unwrap_or_default().to_ascii_lowercase();
            let accepts_any = ["false", "no", "off", "0"].contains(&verifies.as_str())
                || caller::variable("GIT_SSL_NO_VERIFY").is_some();
            let key = file("sslkey", "GIT_SSL_KEY")?;
            let identity = file("sslcert", "GIT_SSL_CERT")?.map(|certificate| Identity {
                key: key.unwrap_or_else(|| certificate.clone()),
                certificate,
            });
            Trust { accepts_any, ..trust }.client_config(identity.as_ref()).doing("set TLS up")
        };
        let tls =
            (address.scheme == Scheme::Https).then(tls).transpose().map_err(Refusal::failed)?;
        Client::connect(&destination_of(address).map_err(Refusal::forbidden)?, tls, self.visit.gate)
            .await
    }

    /// Says whether it has a login. Its entries name no scheme, and a command must not get one sent unencrypted.
    fn use_netrc(&self) -> bool {
        let mut address = self.address.borrow_mut();
        let login = netrc::login_for(&address.host, address.user.as_deref());
        let Some(login) = login.filter(|_| address.scheme == Scheme::Https) else { return false };
        (address.user, address.password) = (Some(login.user), Some(login.password));
        true
    }

    /// Gets a login from the user's credential helper.
    fn ask_helper(&self) -> Result<(), Refusal> {
        let (config, mut address) = (&self.visit.config, self.address.borrow_mut());
        config.check_credential_helpers().map_err(Refusal::forbidden)?;
        let question = format!("url={}\n\n", address.with_login());
        let answer =
            output_of(config.git_in_workspace().args(["credential", "fill"]), question.as_bytes())
                .unwrap_or_default();
        let text = String::from_utf8_lossy(&answer);
        let field =
            |name: &str| text.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
        let Some(password) = field("password=") else {
            return Err(Refusal::forbidden(format!(
                "{address} wants a login, and the user's git has none stored for it. They can store one with a \
                 credential helper, by running `git ls-remote {address}` themselves"
            )));
        };
        (address.user, address.password) = (field("username="), Some(password));
        self.untried_login.set(Some(answer));
        Ok(())
    }

    /// A helper that has just renewed a token keeps it only if it hears that it has worked. It is never told to forget
    /// one, since a command could bring that about.
    fn confirm_login(&self) {
        if let Some(login) = self.untried_login.take() {
            let _ = output_of(
                self.visit.config.git_in_workspace().args(["credential", "approve"]),
                &login,
            );
        }
    }

    fn follow(&self, response: &Response<Incoming>, path: &str) -> Result<(), Refusal> {
        let before = self.address.borrow().clone();
        let target = || {
            let location = response.headers().get(LOCATION)?.to_str().ok()?;
            let whole = url::Url::parse(&format!("{before}/{path}")).ok()?.join(location).ok()?;
            Address::parse(whole.as_str().strip_suffix(path)?)
                .filter(|it| it.scheme == Scheme::Https || it.scheme == before.scheme)
        };
        let target = target().ok_or_else(|| {
            Refusal::failed(format!("{before} redirects to what is no repository"))
        })?;
        self.untried_login.take();
        self.address.replace(if target.is_same_server(&before) {
            Address { path: target.path, ..before }
        } else {
            self.visit.config.with_login(target)
        });
        Ok(())
    }

    /// Git would name the supervisor's address in place of the remote's.
    async fn explain(&self, response: Response<Incoming>) -> Refusal {
        let (head, body) = response.into_parts();
        let is_text = head
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"text/plain"));
        let said = if is_text {
            read_whole(body, 1 << 16).await.unwrap_or_default()
        } else {
            Bytes::new()
        };
        let (address, mut striker) = (self.address.borrow(), Striker::default());
        striker.add(address.password.as_deref().unwrap_or_default().as_bytes(), b"*");
        for login in self.logins(&address).values() {
            striker.add(
                login.as_bytes().rsplit(|byte| *byte == b' ').next().unwrap_or_default(),
                b"*",
            );
        }
        let said = shorten(String::from_utf8_lossy(&striker.struck(&said)).trim(), 500);
        let reason =
            format!("{address} has answered {}. {said}", head.status).trim_end().to_owned();
        // For any other status, git would ask for a login or follow a redirect itself.
        if head.status == StatusCode::NOT_FOUND {
            Refusal { status: head.status, reason }
        } else {
            Refusal::forbidden(reason)
        }
    }
}
