//! The broker: the process that decides, holds the inbox and keeps track of jobs.
//!
//! Each connection has a thread, and all of them share one [`state::State`] under a lock. The modules named after
//! nouns add that noun's calls to it. Requests, grants and jobs live in the store, and are changed in a transaction
//! that has locked their session, so any number of brokers can share a database.
#![forbid(unsafe_code)]

mod caller;
mod gate;
mod jobs;
mod lock;
mod server;
mod sessions;
mod state;
mod team;
mod workspaces;

pub use server::listen::serve;

/// To the broker's log. Unlike `eprintln!`, this does not panic when the disk is full.
fn report(text: impl std::fmt::Display) {
    let _ = std::io::Write::write_all(
        &mut std::io::stderr(),
        format!("{} {text}\n", byleave_core::Timestamp::now()).as_bytes(),
    );
}
