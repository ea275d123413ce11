//! Opens and closes a job's ports on this machine's loopback.

use crate::feed;
use byleave_core::Result;
use byleave_core::job::Job;
use byleave_core::session::Session;
use byleave_host::home::Home;
use byleave_protocol::call::Reach;
use byleave_protocol::supervisor;

/// The inbox lists the session too, but this way the broker checks that a person is asking.
fn reach(home: &Home, job: &Job) -> Result<Session> {
    feed::call(
        home,
        &Reach { session: Some(job.session.to_string()), workspace: Default::default() },
    )
}

pub fn open(home: &Home, job: &Job, port: u16) -> Result<()> {
    supervisor::open_port(home, &reach(home, job)?, port, None).map(drop)
}

pub fn close(home: &Home, job: &Job, port: u16) -> Result<()> {
    supervisor::close_port(home, &reach(home, job)?, port)
}
