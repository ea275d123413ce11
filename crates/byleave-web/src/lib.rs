//! The HTTP API and the tray. This is a client of its home's broker, which checks each token and makes each decision.
#![forbid(unsafe_code)]

mod api;
mod app;
mod assess;
mod broker;
mod config;
mod follower;
mod guard;
mod history_queue;
mod limits;
mod link;
mod machines;
mod metrics;
mod observe;
mod oidc;
mod problem;
mod push;
mod push_target;
mod server;
mod tray;
mod waiters;

pub use assess::{Assess, Description};
pub use config::{Audience, Config, pairing_link};
pub use oidc::{GroupRole, Provider};
pub use push_target::PushTarget;
pub use server::serve;
