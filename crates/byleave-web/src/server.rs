//! Listens, and stops when it is told to.

use crate::app::{App, Shared};
use crate::broker::Broker;
use crate::config::Config;
use crate::history_queue::{self, HistoryQueue};
use crate::limits::CallLimits;
use crate::metrics::Metrics;
use crate::{api, follower, guard, machines, observe, problem, tray};
use axum::routing::get;
use axum::{Router, middleware};
use axum_server::tls_rustls::RustlsConfig;
use byleave_core::{Context, Result};
use byleave_host::home::user_home;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use url::Url;

const GRACE: Duration = Duration::from_secs(10);

/// Calls `announce` with the tray's address once it listens, and returns after SIGINT or SIGTERM.
pub fn serve(config: Config, announce: impl FnOnce(&str)) -> Result<()> {
    let url = config.check()?;
    let listener =
        TcpListener::bind(config.listen).doing(format_args!("listen on {}", config.listen));
    let listener =
        listener.map_err(|failure| failure.hint("choose another address with --listen"))?;
    let address =
        listener.set_nonblocking(true).and_then(|()| listener.local_addr()).doing("listen")?;
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    let url = url
        .map_or_else(|| Url::parse(&format!("{scheme}://{address}")), Ok)
        .doing("make the URL")?;
    #[expect(
        deprecated,
        reason = "the other provider needs a large C library; this one lacks post-quantum key exchange"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    observe::start_logging(&config.audience);
    let (history, queued) = HistoryQueue::new();
    let app = Arc::new(App {
        history,
        limits: CallLimits::new(config.rate, byleave_host::file::allow_most_descriptors()),
        broker: Broker::new(config.home.clone()),
        waiters: Default::default(),
        machines: Default::default(),
        discovered: Default::default(),
        config,
        url,
        user_home: user_home()?,
        metrics: Metrics::default(),
        is_stopping: tokio::sync::watch::Sender::new(false),
    });
    follower::start(&app)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()
        .doing("start the server")?;
    let for_history = Arc::clone(&app);
    runtime.spawn(async move {
        history_queue::work_off(queued, |call| for_history.call_as_server(call)).await
    });
    let served = runtime.block_on(run(app, listener, announce));
    runtime.shutdown_background();
    served
}

async fn run(app: Shared, listener: TcpListener, announce: impl FnOnce(&str)) -> Result<()> {
    let router = Router::new()
        .merge(api::router())
        .merge(machines::router())
        .merge(tray::router())
        .route("/metrics", get(observe::metrics))
        .route("/healthz", get(observe::health))
        .layer(middleware::from_fn_with_state(Arc::clone(&app), guard::check))
        .layer(middleware::map_response_with_state(Arc::clone(&app), problem::finish))
        .layer(middleware::from_fn_with_state(Arc::clone(&app), observe::record))
        .with_state(Arc::clone(&app));
    let handle = axum_server::Handle::new();
    let mut server = axum_server::from_tcp(listener).doing("listen")?.handle(handle.clone());
    server
        .http_builder()
        .http1()
        .timer(hyper_util::rt::TokioTimer::new())
        .header_read_timeout(Duration::from_secs(30));
    let tls = match &app.config.tls {
        Some((chain, key)) => {
            let doing = format!(
                "read the certificate {} and its key {}, as PEM",
                chain.display(),
                key.display()
            );
            Some(RustlsConfig::from_pem_file(chain, key).await.doing(doing)?)
        }
        None => None,
    };
    let mut interrupt = signal(SignalKind::interrupt()).doing("catch signals")?;
    let mut terminate = signal(SignalKind::terminate()).doing("catch signals")?;
    announce(app.url.as_str());
    tracing::info!(url = app.url.as_str(), "listening");
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        tracing::info!("stopping");
        app.is_stopping.send_replace(true);
        handle.graceful_shutdown(Some(GRACE));
    });
    let service = router.into_make_service();
    let plain = axum_server::accept::NoDelayAcceptor::new();
    match tls {
        Some(tls) => {
            server
                .acceptor(axum_server::tls_rustls::RustlsAcceptor::new(tls).acceptor(plain))
                .serve(service)
                .await
        }
        None => server.acceptor(plain).serve(service).await,
    }
    .doing("serve")
}
