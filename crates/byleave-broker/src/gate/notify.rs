//! Tells a person who is not looking that a request waits.

use byleave_core::request::Request;
use byleave_core::settings::Notify;
use byleave_core::text::{escape, escape_json, shorten};
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Weak;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// A request that is answered sooner was seen without a notification.
const UNSEEN_AFTER: Duration = Duration::from_secs(5);
/// In a flood of requests, further notifications would tell nobody anything.
const MAX_AT_ONCE: usize = 32;
static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// `waiting` is gone once the request has stopped waiting.
pub(crate) fn announce(
    request: &Request,
    notify: Notify,
    home: &Path,
    waiting: Weak<crate::gate::inbox::WaitingClient>,
) {
    if RUNNING.fetch_add(1, Ordering::Relaxed) >= MAX_AT_ONCE {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
        return crate::report(format!(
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
            if waiting.strong_count() > 0 {
                // The body is markup, in which notify-send also expands backslashes.
                let body = shorten(&escape(&request.summary), 200)
                    .replace('&', "&amp;")
                    .replace('<', "&lt;")
                    .replace('>', "&gt;")
                    .replace('\\', "\\\\");
                run(
                    &[
                        "notify-send",
                        "--app-name=byleave",
                        "--",
                        &format!("{}: {}?", request.agent, request.title),
                        &body,
                    ],
                    "",
                    &home,
                );
            }
        }
        commanded.into_iter().flatten().for_each(|thread| _ = thread.join());
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    };
    if std::thread::Builder::new().spawn(announce).is_err() {
        RUNNING.fetch_sub(1, Ordering::Relaxed);
    }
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
            child.stdin.take().iter_mut().for_each(|stdin| _ = writeln!(stdin, "{input}"));
            let _ = child.wait();
        }
        Err(error) => crate::report(format!("cannot notify: {error}")),
    }
}
