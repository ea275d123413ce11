//! Finds where this machine's history parts from what its server was sent.

use crate::state::Broker;
use byleave_core::history::{Chain, Head};
use byleave_core::machine::Membership;
use byleave_core::{Failure, Result};
use byleave_protocol::machine::{LinkAt, Receipt, Report};
use byleave_protocol::server::Server;

/// The last position on which the two agree, and a sentence about the next.
pub(super) struct Difference {
    pub agreed_until: u64,
    pub fault: String,
}

pub(super) fn own_chain(broker: &Broker) -> Result<Chain> {
    Ok(broker.read(|store| store.chain(&broker.owner))?.unwrap_or_default())
}

pub(super) fn send(server: &Server, report: &Report) -> Result<Receipt> {
    Some(server.call(report)?)
        .filter(|receipt| receipt.head.is_plausible())
        .ok_or_else(|| Failure::new("the server has named no place in a chain"))
}

pub(super) fn first_report(server: &Server) -> Result<Receipt> {
    send(server, &Report { is_first: true, ..Report::default() })
}

/// `None` if this machine has no entry there, and did not have one there last.
pub(super) fn head_at(broker: &Broker, chain: &Chain, position: u64) -> Result<Option<Head>> {
    if let Some(known) = [&chain.head, &chain.start].into_iter().find(|it| it.position == position)
    {
        return Ok(Some(known.clone()));
    }
    Ok(broker.read(|store| store.entry_at(&broker.owner, position))?.map(|entry| entry.head))
}

/// `None` if the server's head is part of this machine's chain.
pub(super) fn difference(
    broker: &Broker,
    server: &Server,
    chain: &Chain,
    theirs: &Head,
) -> Result<Option<Difference>> {
    if head_at(broker, chain, theirs.position)?.as_ref() == Some(theirs) {
        return Ok(None);
    }
    if theirs.position < chain.start.position {
        let (first, last) = (theirs.position + 1, chain.start.position);
        let fault = format!("entries {first} to {last} were pruned before the server had them");
        return Ok(Some(Difference { agreed_until: last, fault }));
    }
    // Once one link differs, each later one does, so halving finds the first.
    let mut agreed = first_report(server)?.start.max(chain.start.position).min(theirs.position);
    let mut differing = theirs.position;
    while agreed + 1 < differing {
        let position = agreed.midpoint(differing);
        let own = head_at(broker, chain, position)?.map(|head| head.link);
        if own.is_some() && own == server.call(&LinkAt { position })? {
            agreed = position;
        } else {
            differing = position;
        }
    }
    let fault = match head_at(broker, chain, differing)? {
        Some(_) => format!("entry {differing} is not the one that the server was sent"),
        None => format!("entry {differing} was removed after the server was sent it"),
    };
    Ok(Some(Difference { agreed_until: agreed, fault }))
}

/// The server's head, and each fault that it has noted or that shows now.
pub(crate) fn with_server(broker: &Broker, membership: &Membership) -> Result<(Head, Vec<String>)> {
    let server = Server::new(&membership.server, &membership.token)?;
    let before = first_report(&server)?;
    let now = difference(broker, &server, &own_chain(broker)?, &before.head)?;
    let Receipt { breaks, .. } = first_report(&server)?;
    // If a report has told the server of it meanwhile, the links that were compared came from two chains.
    let now = now.filter(|_| breaks == before.breaks);
    let noted = breaks.into_iter().map(|it| {
        format!("{}, as the server noted on {}", it.fault, it.noticed_at.strftime("%F %R UTC"))
    });
    Ok((before.head, noted.chain(now.map(|difference| difference.fault)).collect()))
}
