//! The tray's files. They hold no data, so they need no token.

use crate::app::Shared;
use axum::Router;
use axum::http::header;
use axum::routing::get;

/// Gives each file's path, media type and content.
macro_rules! embedded {
    ($($kind:literal: [$($name:literal),* $(,)?],)*) => {
        &[
            ("/", "text/html; charset=utf-8", include_str!("../tray/index.html")),
            $($((concat!("/", $name), $kind, include_str!(concat!("../tray/", $name))),)*)*
        ]
    };
}

const FILES: &[(&str, &str, &str)] = embedded! {
    "image/svg+xml": ["icon.svg"],
    "text/css; charset=utf-8": ["history.css", "layout.css", "request.css", "theme.css"],
    "text/javascript; charset=utf-8": [
        "account.js", "action.js", "activity.js", "api.js", "arrangement.js", "changes.js", "clock.js", "colours.js",
        "details.js", "devices.js", "dialog.js", "dom.js", "events.js", "exhibit.js", "fields.js", "frame.js",
        "guard.js", "help.js", "highlight.js", "history.js", "inbox.js", "jobs.js", "list.js", "listing.js",
        "main.js", "message.js", "mode.js", "notice.js", "outcome.js", "output.js", "pace.js", "pager.js", "parts.js",
        "ports.js", "prompt.js", "provider.js", "reports.js", "rows.js", "rules.js", "scope.js", "seal.js", "sessions.js",
        "sheet.js", "story.js",
        "team.js", "terminal.js", "text.js", "token.js", "typing.js", "words.js",
    ],
};

pub(crate) fn router() -> Router<Shared> {
    FILES.iter().fold(Router::new(), |router, &(path, kind, content)| {
        router.route(path, get(move || async move { ([(header::CONTENT_TYPE, kind)], content) }))
    })
}

#[cfg(test)]
mod tests {
    use super::FILES;

    #[test]
    fn every_file_that_a_browser_needs_is_served() {
        for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tray")).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let is_served = FILES.iter().any(|(path, ..)| path[1..] == name);
            let is_exempt = ["index.html", "tsconfig.json", "types.js"].contains(&name.as_str());
            assert_ne!(is_served, is_exempt, "{name}");
        }
    }
}
