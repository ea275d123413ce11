//! The two ways in which a job calls the broker.

use super::lease::Lease;
use byleave_core::Result;
use byleave_protocol::Client;
use byleave_protocol::call::Call;

pub trait Broker {
    fn call<C: Call>(&self, call: &C) -> Result<C::Reply>;
}

/// Before the claim. A grant dies with its broker, so there is no use in reaching the next.
impl Broker for Client {
    fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        Client::call(self, call)
    }
}

/// With a lease, which outlasts a restart.
pub struct Retrying<'a> {
    pub lease: &'a Lease,
    pub client: &'a Client,
}

impl Broker for Retrying<'_> {
    fn call<C: Call>(&self, call: &C) -> Result<C::Reply> {
        self.lease.retry(self.client, call)
    }
}
