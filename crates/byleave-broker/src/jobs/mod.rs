//! The calls about jobs, and the queue of submitted code.

pub(crate) mod leases;
pub(crate) mod queue;
pub(crate) mod workers;
