//! What all calls share.

use crate::config::Config;
use crate::limits::CallLimits;
use crate::metrics::Metrics;
use std::path::PathBuf;
use std::sync::Arc;
use url::Url;

pub(crate) struct App {
    pub config: Config,
    pub url: Url,
    pub user_home: PathBuf,
    pub limits: CallLimits,
    pub metrics: Metrics,
    pub is_stopping: tokio::sync::watch::Sender<bool>,
}

pub(crate) type Shared = Arc<App>;
