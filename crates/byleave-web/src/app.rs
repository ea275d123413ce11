//! What all calls share.

use crate::broker::Broker;
use crate::config::Config;
use crate::history_queue::HistoryQueue;
use crate::limits::CallLimits;
use crate::metrics::Metrics;
use crate::oidc::Discovered;
use crate::waiters::{Waiter, Waiters};
use byleave_core::label::MachineLabel;
use byleave_core::{Code, Failure, Result};
use byleave_protocol::call::Call;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use tokio::time::Instant;
use url::Url;

pub(crate) struct App {
    pub config: Config,
    pub url: Url,
    pub user_home: PathBuf,
    pub limits: CallLimits,
    pub broker: Broker,
    pub waiters: Waiters,
    /// The machines that have called, by the digests of their tokens. The broker still checks each call.
    pub machines: Mutex<HashMap<String, MachineLabel>>,
    pub discovered: Discovered,
    pub history: HistoryQueue,
    pub metrics: Metrics,
    pub is_stopping: tokio::sync::watch::Sender<bool>,
}

pub(crate) type Shared = Arc<App>;

impl App {
    /// For a call that has no token, or that needs the rights of the broker's own user.
    pub async fn call_as_server<C: Call>(&self, call: C) -> Result<C::Reply> {
        self.broker.call(&call, None).await
    }

    /// Returns true when something has happened, and false once the deadline has passed. It holds up no shutdown.
    pub async fn wait(&self, waiter: &mut Waiter, deadline: Instant) -> Result<bool> {
        let mut is_stopping = self.is_stopping.subscribe();
        tokio::select! {
            () = waiter.woken() => Ok(true),
            () = tokio::time::sleep_until(deadline) => Ok(false),
            _ = is_stopping.wait_for(|is_stopping| *is_stopping) => {
                Err(Failure::new("the server is stopping").code(Code::Unavailable))
            }
        }
    }
}
