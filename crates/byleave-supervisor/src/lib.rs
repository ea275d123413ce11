//! A session's sandboxes, jobs and services.
#![forbid(unsafe_code)]

pub mod environment;
pub mod gate;
pub mod view;
