//! The HTTP API and the tray. This is a client of its home's broker, which checks each token and makes each decision.
#![forbid(unsafe_code)]

mod api;
mod guard;
mod link;
mod observe;
mod problem;
mod push;
mod server;
mod tray;

pub use push::Target;
pub use server::{Audience, Config, serve};
