//! What the answers that were given in this inbox have led to.

use crate::{feed, theme};
use byleave_core::request::{ClaimState, Request};
use byleave_core::text::shorten;
use byleave_host::home::Home;
use ratatui::style::Style;

/// More would crowd out the list, whose history marks each of them too.
const MAX_REFUSALS_SHOWN: usize = 2;

/// The last answer, and the earlier approvals that have not been claimed. Oldest first.
#[derive(Default)]
pub struct Reports(Vec<Request>);

fn is_refused(request: &Request) -> bool {
    request.claim == Some(ClaimState::Refused)
}

fn is_unclaimed(request: &Request) -> bool {
    matches!(request.claim, Some(ClaimState::Pending | ClaimState::Refused))
}

impl Reports {
    pub fn add(&mut self, answered: Request) {
        self.0.retain(is_unclaimed);
        self.0.push(answered);
    }

    pub fn update(&mut self, home: &Home) {
        for request in self.0.iter_mut().filter(|request| is_unclaimed(request)) {
            if let Ok(fresh) = feed::show(home, &request.id) {
                *request = fresh;
            }
        }
    }

    pub fn dismiss(&mut self) {
        self.0.retain(|request| request.claim == Some(ClaimState::Pending));
    }

    /// The caller has to escape these.
    pub fn sentences(&self) -> Vec<(String, Style)> {
        let mut shown: Vec<&Request> =
            self.0.iter().filter(|request| is_refused(request)).collect();
        shown.drain(..shown.len().saturating_sub(MAX_REFUSALS_SHOWN));
        shown.extend(self.0.last().filter(|request| !is_refused(request)));
        shown.into_iter().map(sentence).collect()
    }
}

fn sentence(request: &Request) -> (String, Style) {
    let summary = shorten(&request.summary, 40);
    match request.claim_report() {
        None => (format!("Rejected `{summary}`."), theme::PLAIN),
        Some(report) if is_refused(request) => {
            (format!("Allowed `{summary}`. {report} (Esc dismisses this)"), theme::DANGER)
        }
        Some(report) => (format!("Allowed `{summary}`. {report}"), theme::PLAIN),
    }
}
