//! Wakes a thread that waits on descriptors.

use byleave_core::{Context, Result};
use rustix::event::EventfdFlags;
use std::os::fd::OwnedFd;
use std::sync::Arc;

pub struct Waker(pub OwnedFd);

impl Waker {
    pub fn new() -> Result<Arc<Self>> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(Arc::new(Self(rustix::event::eventfd(0, flags).doing("wait")?)))
    }

    pub fn wake(&self) {
        let _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}
