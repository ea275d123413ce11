//! Tells a person who is not looking that a request waits.

use crate::log::report;
use byleave_core::request::Request;
use byleave_core::settings::Notify;
use byleave_core::text::{escape, escape_json, shorten};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// A request that is answered sooner was seen without a notification.
const UNSEEN_AFTER: Duration = Duration::from_secs(5);
/// In a flood of requests, further notifications would tell nobody anything.
const MAX_AT_ONCE: usize = 32;
static RUNNING: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn announce(
    request: &Request,
    notify: Notify,
    home: &Path,
    still_waits: impl Fn() -> bool + Send + 'static,
) {
    if RUNNING.fetch_add(1, Ordering::Relaxed) >= MAX_AT_ONCE {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
        return report(format!(
            "request {} was not announced: {MAX_AT_ONCE} announcements are under way",
            request.id
        ));
    }
    let (request, home) = (request.clone(), home.to_owned());
    let announce = move || {
        let (command, json, directory) =
            (notify.command, escape_json(&serde_json::json!(request).to_string()), home.clone());
        let commanded = (!command.is_empty())
            .then(|| std::thread::Builder::new().spawn(move || run(&command, &json, &directory)));
        if notify.desktop {
            std::thread::sleep(UNSEEN_AFTER);
            if still_waits() {
                show_on_desktop(&request, &home);
            }
        }
        if let Some(Ok(thread)) = commanded {
            let _ = thread.join();
        }
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    };
    if std::thread::Builder::new().spawn(announce).is_err() {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    }
}

fn show_on_desktop(request: &Request, home: &Path) {
    // The body is markup, in which notify-send also expands backslashes.
    let body = shorten(&escape(&request.summary), 200)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('\\', "\\\\");
    let title = format!("{}: {}?", escape(&request.whose()), request.title);
    run(&["notify-send", "--app-name=byleave", "--", &title, &body], "", home);
}

/// Errors go to the broker's log. The broker has no environment, so this makes up the usual one.
fn run(words: &[impl AsRef<std::ffi::OsStr>], input: &str, home: &Path) {
    let runtime = format!("/run/user/{}", rustix::process::geteuid().as_raw());
    let mut command = Command::new("timeout");
    command
        .args(["-k", "1", "30"])
        .args(words)
        .current_dir(home)
        .env("HOME", home)
        .env("PATH", format!("{}/.local/bin:/usr/local/bin:/usr/bin:/bin", home.display()));
    command
        .env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path={runtime}/bus"))
        .env("XDG_RUNTIME_DIR", runtime)
        .stdin(Stdio::piped());
    match command.spawn() {
        Ok(mut child) => {
            if let Some(mut stdin) = child.stdin.take() {
                let _ = writeln!(stdin, "{input}");
            }
            let _ = child.wait();
        }
        Err(error) => report(format!("cannot notify: {error}")),
    }
}
