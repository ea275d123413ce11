//! The tray's files. They hold no data, so they need no token.

use crate::server::Shared;
use axum::Router;
use axum::http::header;
use axum::routing::get;

const FILES: &[(&str, &str, &str)] =
    &[("/", "text/html; charset=utf-8", include_str!("../tray/index.html"))];

pub(crate) fn router() -> Router<Shared> {
    FILES.iter().fold(Router::new(), |router, &(path, kind, content)| {
        router.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], content) }))
    })
}
