//! Submits code to `byleave web` or `byleave serve`, to run in the sandbox once a person approves.
//!
//! This is byleave's one public Rust API. It speaks only `/api/v1`, so it works with every later server.
//! `examples/submit.rs` is a whole program.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

use serde::{Deserialize, Serialize};
use std::io::Write;
use std::time::Duration;
use ureq::http::Response;

/// A server, and a token for it.
pub struct Client {
    agent: ureq::Agent,
    base: String,
    authorization: String,
}

/// Source code, with all that it may do. Without more, it has no workspace and no network.
#[derive(Clone, Debug, Serialize)]
pub struct Submission {
    language: &'static str,
    source: String,
    intent: Option<String>,
    capabilities: Capabilities,
    #[serde(skip)]
    key: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize)]
struct Capabilities {
    workspace: Option<&'static str>,
    hosts: Vec<String>,
}

/// Submitted code, as it stood when the server was asked.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// Names it in other calls.
    pub id: String,
    /// The request that a person is asked to allow. `None` if the policy allowed it.
    pub request: Option<String>,
    /// How far it has come.
    pub state: JobState,
    /// The exit status, once it has one.
    pub status: Option<i32>,
    /// Why it was cancelled or lost.
    pub reason: Option<String>,
}

/// The last four are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobState {
    /// It waits for its approval, or for a worker.
    Queued,
    /// A worker holds it.
    Running,
    /// It is being killed.
    Cancelling,
    /// It exited with 0.
    Succeeded,
    /// It exited with another status.
    Failed,
    /// It was rejected, went unanswered, or was cancelled.
    Cancelled,
    /// Its worker died. It may have run in part, and is not run again.
    Lost,
}

/// Why a call failed.
#[derive(Debug, Deserialize)]
pub struct Error {
    code: String,
    detail: String,
}

impl Error {
    /// The API's code, such as `process_capability_unavailable`, or `transport` if no reply was had or passed on.
    pub fn code(&self) -> &str {
        &self.code
    }

    fn transport(error: impl std::fmt::Display) -> Self {
        Self { code: "transport".into(), detail: error.to_string() }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Error {}

impl Submission {
    fn new(language: &'static str, source: String) -> Self {
        Self { language, source, intent: None, capabilities: Capabilities::default(), key: None }
    }

    /// For the server's `python3`.
    pub fn python(source: impl Into<String>) -> Self {
        Self::new("python", source.into())
    }

    /// For the server's `bash`.
    pub fn shell(source: impl Into<String>) -> Self {
        Self::new("shell", source.into())
    }

    /// Why, for the person who is asked.
    #[must_use]
    pub fn intent(self, intent: impl Into<String>) -> Self {
        Self { intent: Some(intent.into()), ..self }
    }

    /// Lets it read the workspace, less its secrets.
    #[must_use]
    pub fn read_workspace(mut self) -> Self {
        self.capabilities.workspace.get_or_insert("read");
        self
    }

    /// Lets it read and change the workspace, less its secrets and protected files.
    #[must_use]
    pub fn write_workspace(mut self) -> Self {
        self.capabilities.workspace = Some("write");
        self
    }

    /// Lets it connect to `host:port`, or to `host` at port 443.
    #[must_use]
    pub fn host(mut self, host: impl Into<String>) -> Self {
        self.capabilities.hosts.push(host.into());
        self
    }

    /// Submitting again with the same key gives the same job, so a call whose reply was lost can be repeated.
    #[must_use]
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }
}

fn checked(sent: Result<Response<ureq::Body>, ureq::Error>) -> Result<Response<ureq::Body>, Error> {
    let mut response = sent.map_err(Error::transport)?;
    if response.status().is_success() {
        return Ok(response);
    }
    Err(response
        .body_mut()
        .read_json()
        .unwrap_or_else(|_| Error::transport(format!("the server answered {}", response.status()))))
}

fn job(sent: Result<Response<ureq::Body>, ureq::Error>) -> Result<Job, Error> {
    checked(sent)?.body_mut().read_json().map_err(Error::transport)
}

impl Client {
    /// `url` is the server's address, such as `http://127.0.0.1:7437`. Nothing is sent yet.
    pub fn new(url: &str, token: &str) -> Self {
        #[expect(
            deprecated,
            reason = "the other provider needs a large C library; this one lacks post-quantum key exchange"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(Some(Duration::from_secs(120)))
            .tls_config(
                ureq::tls::TlsConfig::builder()
                    .unversioned_rustls_crypto_provider(provider.into())
                    .build(),
            );
        Self {
            agent: config.build().into(),
            base: format!("{}/api/v1/jobs", url.trim_end_matches('/')),
            authorization: format!("Bearer {token}"),
        }
    }

    fn at(&self, id: &str, rest: &str) -> Result<String, Error> {
        if id.is_empty() || !id.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Err(Error {
                code: "not_found".into(),
                detail: format!("there is no job {id:?}"),
            });
        }
        Ok(format!("{}/{id}{rest}", self.base))
    }

    /// Returns at once, with a job that is usually queued.
    pub fn submit(&self, submission: &Submission) -> Result<Job, Error> {
        let post = self.agent.post(&self.base).header("authorization", &self.authorization);
        job(submission
            .key
            .iter()
            .fold(post, |post, key| post.header("idempotency-key", key))
            .send_json(submission))
    }

    /// The job as it is now.
    pub fn job(&self, id: &str) -> Result<Job, Error> {
        job(self.agent.get(self.at(id, "")?).header("authorization", &self.authorization).call())
    }

    /// Kills a running job, or takes back a queued one.
    pub fn cancel(&self, id: &str) -> Result<Job, Error> {
        job(self
            .agent
            .post(self.at(id, "/cancel")?)
            .header("authorization", &self.authorization)
            .send_empty())
    }

    /// Writes the job's output from its start as it comes, and returns the job once it has ended. If the server goes
    /// away after its first reply, this tries again for a minute.
    pub fn follow(&self, id: &str, output: &mut dyn Write) -> Result<Job, Error> {
        let (mut offset, mut retries) = (0, 0);
        loop {
            let get = self.agent.get(self.at(
                id,
                &format!("/output?offset={offset}&wait={}", if retries == 0 { 0 } else { 50 }),
            )?);
            let read = checked(get.header("authorization", &self.authorization).call()).and_then(
                |mut response| {
                    Ok((response.body_mut().read_to_vec().map_err(Error::transport)?, response))
                },
            );
            let (bytes, response) = match read {
                Err(error)
                    if retries > 0
                        && ["transport", "unavailable", "too_many"].contains(&error.code()) =>
                {
                    retries -= 1;
                    std::thread::sleep(Duration::from_secs(1));
                    continue;
                }
                read => read?,
            };
            output.write_all(&bytes).map_err(Error::transport)?;
            (offset, retries) = (offset + bytes.len(), 60);
            let is_open = response.headers().get("job-state").is_some_and(|state| {
                ["queued", "running", "cancelling"].iter().any(|open| state == open)
            });
            if bytes.is_empty() && !is_open {
                return self.job(id);
            }
        }
    }
}
