//! What byleave decides, and about what. Nothing here does I/O or reads a clock.
#![forbid(unsafe_code)]

pub mod action;
pub mod checkpoint;
pub mod code;
pub mod credential;
pub mod decide;
pub mod display;
pub mod effect;
pub mod event;
pub mod failure;
pub mod grant;
pub mod history;
pub mod id;
pub mod job;
pub mod label;
pub mod ledger;
pub mod machine;
pub mod mode;
pub mod name_list;
pub mod organisation;
pub mod page;
pub mod push;
pub mod redact;
pub mod request;
pub mod rule;
pub mod scan;
pub mod scope;
pub mod seal;
pub mod session;
pub mod settings;
pub mod signed_policy;
pub mod socket;
pub mod strike;
pub mod text;
pub mod trial;
pub mod user;

pub use failure::{Code, Context, FAILED, Failure, REFUSED, Result};
pub use jiff::Timestamp;
