//! Tells the server of this machine's requests and history.
//!
//! Each report is worked out from the database and from what the server has confirmed, so one that is lost, or whose
//! receipt is, needs no undoing.

use super::{batch, comparison, retry};
use crate::locked;
use crate::secrets::Secrets;
use crate::state::Broker;
use byleave_core::history::Head;
use byleave_core::id::RequestId;
use byleave_core::ledger::AnswerRequest;
use byleave_core::machine::Membership;
use byleave_core::page::{Query, items};
use byleave_core::request::{Answer, Answerer, ClaimState, Request, RequestState};
use byleave_core::seal::Terms;
use byleave_core::text::shorten_end;
use byleave_core::{Failure, Result, Timestamp};
use byleave_protocol::machine::{MAX_COPIES, MAX_LISTED, MAX_RAISED, Report, size_of};
use byleave_protocol::server::Server;
use byleave_store::Viewer;
use std::collections::HashMap;
use std::time::Duration;

/// Entries are gathered for this long. A request is reported at once.
const PAUSE: Duration = Duration::from_secs(1);
/// Of the requests in one report before its last, in bytes.
const MAX_SIZE: usize = 2 << 20;
const TOO_LARGE: &str =
    "It needs a second person, and is too large to be sent to them. Ask for less at a time.";

pub(super) fn keep_sending(broker: &Broker, membership: &Membership) {
    let mut reporter =
        Reporter { broker, membership, server: None, told: HashMap::new(), is_behind: true };
    retry::forever(broker, membership, |contact| &mut contact.report_problem, || reporter.round());
}

/// What the server has been told of a request.
type Told = (RequestState, Option<ClaimState>);

struct Reporter<'b> {
    broker: &'b Broker,
    membership: &'b Membership,
    /// With its head. `None` after a failure, when it is not known what the server has.
    server: Option<(Server, Head)>,
    /// The requests that the server has, and about which there may be more to tell.
    told: HashMap<RequestId, Told>,
    is_behind: bool,
}

impl Reporter<'_> {
    fn round(&mut self) -> Result<()> {
        let Self { broker, membership, .. } = *self;
        let Some((server, mut head)) = self.server.take() else { return self.connect() };
        let (mut report, mut last) = (Report::default(), 0);
        while !report.is_about_requests()
            && report.history.is_none()
            && broker.uplink.is_current(membership)
        {
            if !std::mem::replace(&mut self.is_behind, false) {
                broker.uplink.wait_for_news(membership, PAUSE);
            }
            last = comparison::own_chain(broker)?.head.position;
            let mut secrets = Secrets::new(broker);
            report = self.about_requests(&mut secrets)?;
            report.history = batch::next(broker, membership, &server, &head, &mut secrets)?;
        }
        if !broker.uplink.is_current(membership) {
            return Ok(());
        }
        report.now = Timestamp::now();
        let receipt = comparison::send(&server, &report)?;
        let before = std::mem::replace(&mut head, receipt.head);
        for (id, why) in &receipt.refused {
            if let Some(place) = report.raised.iter().position(|(request, _)| request.id == *id) {
                reject(broker, &report.raised.remove(place).0, &shorten_end(why, 500))?;
            }
        }
        if head == before && report.history.as_ref().is_some_and(|batch| !batch.entries.is_empty())
        {
            return Err(Failure::new("the server has not taken the history"));
        }
        let sent = report.raised.iter().map(|(request, _)| request).chain(&report.settled);
        self.told.extend(sent.map(|request| (request.id.clone(), (request.state, request.claim))));
        self.told.retain(|id, (state, claim)| {
            !report.unknown.contains(id)
                && (*state == RequestState::Waiting || *claim == Some(ClaimState::Pending))
        });
        // What did not fit into this report follows at once.
        self.is_behind = report.is_about_requests() || head.position < last;
        self.confirm(server, head);
        Ok(())
    }

    fn connect(&mut self) -> Result<()> {
        let server = Server::new(&self.membership.server, &self.membership.token)?;
        let receipt = comparison::first_report(&server)?;
        for request in receipt.waiting {
            self.told.insert(request, (RequestState::Waiting, None));
        }
        self.is_behind = true;
        self.confirm(server, receipt.head);
        Ok(())
    }

    fn confirm(&mut self, server: Server, head: Head) {
        self.broker
            .uplink
            .update(self.membership, |contact| contact.sent_until = Some(head.position));
        self.server = Some((server, head));
    }

    fn about_requests(&self, secrets: &mut Secrets<'_>) -> Result<Report> {
        let (broker, mut report, mut size) = (self.broker, Report::default(), 0);
        let own = Viewer { name: &broker.owner, sees_given: false };
        let waiting: Vec<Request> =
            items(broker.read(|store| store.page(Some(own), &Query::open(MAX_COPIES as u32)))?);
        let mut still_waiting = 0;
        for (id, told) in &self.told {
            match broker.read(|store| store.request(id))? {
                None => report.unknown.push(id.clone()),
                Some(request) if (request.state, request.claim) == *told || size > MAX_SIZE => {
                    still_waiting += usize::from(told.0 == RequestState::Waiting);
                }
                Some(request) => {
                    let request = without_content(request, secrets)?;
                    size += size_of(&request);
                    report.settled.push(request);
                }
            }
        }
        let untold = waiting.into_iter().filter(|request| !self.told.contains_key(&request.id));
        for request in untold.take(MAX_COPIES.saturating_sub(still_waiting)) {
            if size > MAX_SIZE {
                break;
            }
            // It has none if it has been settled meanwhile.
            if let Some(terms) = broker.terms_of(&request)? {
                let raised = as_raised(request, terms, secrets)?;
                if let (request, None) = &raised
                    && !request.second_person.is_empty()
                {
                    reject(broker, request, TOO_LARGE)?;
                    continue;
                }
                size += size_of(&raised);
                report.raised.push(raised);
            }
        }
        report.settled.truncate(MAX_COPIES);
        report.unknown.truncate(MAX_COPIES);
        Ok(report)
    }
}

/// An approval covers exactly what was shown, so a request goes whole or not at all. A second person can answer only
/// on the server, so for them it goes even with a secret in it.
fn as_raised(
    mut request: Request,
    terms: Terms,
    secrets: &mut Secrets<'_>,
) -> Result<(Request, Option<Terms>)> {
    let has_secret = request.second_person.is_empty() && secrets.are_shown_by(&terms)?;
    request.scope.clear();
    secrets.strike_title(&mut request)?;
    if has_secret || size_of(&request) > MAX_LISTED || size_of(&(&request, &terms)) > MAX_RAISED {
        return Ok((without_content(request, secrets)?, None));
    }
    Ok((request, Some(terms)))
}

fn without_content(mut request: Request, secrets: &mut Secrets<'_>) -> Result<Request> {
    request.scope.clear();
    secrets.strike_title(&mut request)?;
    secrets.strike_request(&mut request)?;
    if size_of(&request) > MAX_LISTED {
        (request.effects, request.reasons) = Default::default();
    }
    Ok(request)
}

/// Nobody could ever allow it, so it is not left to expire.
fn reject(broker: &Broker, request: &Request, why: &str) -> Result<()> {
    let answer = Answer::Reject { message: Some(why.into()), stop: false };
    let rejection = AnswerRequest {
        request: request.id.clone(),
        answer: &answer,
        by: Answerer::owner("byleave"),
    };
    locked::change(broker, &request.session, |locked| locked.apply(rejection)).map(drop)
}
