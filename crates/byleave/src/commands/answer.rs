//! `byleave allow` and `byleave reject`

use crate::output::{self, say};
use byleave_core::request::{Answer, AnswerError, ClaimState, FullRequest, Request, Saving};
use byleave_core::rule::Lifetime;
use byleave_core::text::{escape, shorten};
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{Decide, Show};
use std::time::{Duration, Instant};

/// An asker that waits claims within moments. Submitted code or an application may take much longer.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);
const CLAIM_POLL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Allow {
    id: String,
    /// The seal of the request as you saw it. Without it, the request is shown and you are asked
    #[arg(long, value_name = "HEX")]
    seal: Option<String>,
    /// Also allow actions like it, for this turn, this session, or always in this project
    #[arg(long = "for", value_name = "turn|session|always")]
    lifetime: Option<Lifetime>,
}

#[derive(clap::Args)]
pub struct Reject {
    id: String,
    /// Tell the model why, or what to do instead
    #[arg(long, short, value_name = "TEXT")]
    message: Option<String>,
    /// Stop the agent's turn too
    #[arg(long)]
    stop: bool,
}

impl Allow {
    pub fn run(self, home: &Home) -> Result<()> {
        let client = Client::start(home)?;
        let (request, terms) = client.call(&Show { request: self.id.clone().into() })?;
        let full = FullRequest {
            terms: terms.ok_or_else(|| Failure::refusal(AnswerError::Settled(request.state)))?,
            request,
        };
        let scope = full.request.scope.clone();
        if self.lifetime.is_some() && scope.is_empty() {
            return Err(Failure::refusal(
                "no narrow rule would cover this request, so nothing can be saved",
            )
            .hint("it still waits; allow it once, without --for"));
        }
        let saving = self.lifetime.map(|lifetime| {
            let rules: String =
                scope.iter().map(|rule| format!("\n  allow {}", escape(&rule.shown()))).collect();
            format!(
                "{} in {}:{rules}",
                lifetime.description(),
                escape(&full.request.project.to_string())
            )
        });
        let seal = match self.seal {
            Some(seal) => seal,
            None if !output::has_person()
                || !std::io::IsTerminal::is_terminal(&std::io::stdout()) =>
            {
                return Err(Failure::new(
                    "without a terminal, an approval has to carry the seal of what was shown",
                )
                .hint(format!("read `byleave show {}`, then pass --seal", full.request.id)));
            }
            None => {
                super::show::print(&full);
                if let Some(saving) = &saving {
                    say(format!("\nThis will be saved {saving}"));
                }
                if !output::confirm("\nAllow?")? {
                    return Err(Failure::refusal("not answered; the request still waits"));
                }
                full.terms.seal()
            }
        };
        let request = client.call(&Decide {
            request: self.id.into(),
            answer: Answer::Allow {
                seal,
                save: self.lifetime.map(|lifetime| Saving::new(lifetime, scope)),
            },
        })?;
        say(format!("Allowed: {}", shorten(&escape(&request.summary), 200)));
        if let Some(saving) = &saving {
            say(format!("Saved {saving}"));
        }
        let request = await_claim(&client, request);
        if let Some(report) = request.claim_report() {
            say(escape(&report));
        }
        if request.claim == Some(ClaimState::Pending) {
            say(format!("`byleave show {}` says what becomes of it.", request.id));
        }
        Ok(())
    }
}

/// Returns the request as it was last seen. The answer has counted, so losing the broker now is no failure.
fn await_claim(client: &Client, mut request: Request) -> Request {
    let deadline = Instant::now() + CLAIM_PATIENCE;
    while request.claim == Some(ClaimState::Pending) && Instant::now() < deadline {
        std::thread::sleep(CLAIM_POLL);
        match client.call(&Show { request: request.id.clone() }) {
            Ok((fresh, _)) => request = fresh,
            Err(_) => break,
        }
    }
    request
}

impl Reject {
    pub fn run(self, home: &Home) -> Result<()> {
        let request = Client::start(home)?.call(&Decide {
            request: self.id.into(),
            answer: Answer::Reject { message: self.message, stop: self.stop },
        })?;
        say(format!("Rejected: {}", shorten(&escape(&request.summary), 200)));
        Ok(())
    }
}
