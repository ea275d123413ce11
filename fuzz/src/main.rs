//! The fuzz targets, as one program that `scripts/fuzz` starts. Each gives its input to the code that byleave ships, and
//! panics if that breaks a promise. A target that needs a crate's private parts is in that crate's module `fuzzing`.
#![no_main]
#![expect(clippy::unwrap_used, clippy::panic, reason = "a panic is how a target reports a fault")]

mod guard;
mod proxy;
mod resolver;
mod socket;

use rustix::process::Signal;
use rustix::time::ClockId;
use std::sync::LazyLock;
use std::time::Duration;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    require_isolation();
    stop_after(std::env::var("FUZZ_SECONDS").unwrap().parse().unwrap());
    match std::env::var("FUZZ_TARGET").unwrap().as_str() {
        "git" => byleave_git::fuzzing::check,
        "guard" => guard::check,
        "proxy" => proxy::check,
        "resolver" => resolver::check,
        "socket" => socket::check,
        other => panic!("there is no target called {other}"),
    }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));

/// The targets write to fixed paths, and approve connections.
fn require_isolation() {
    let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
    let has_only_loopback = devices.lines().skip(2).all(|line| line.trim().starts_with("lo:"));
    assert!(has_only_loopback && !std::fs::exists("/etc").unwrap(), "start this with scripts/fuzz");
}

/// libFuzzer's own limit is by the clock, by which a busy machine would fuzz less. It takes this signal as the end.
fn stop_after(processor_seconds: i64) {
    std::thread::spawn(move || {
        while rustix::time::clock_gettime(ClockId::ProcessCPUTime).tv_sec < processor_seconds {
            std::thread::sleep(Duration::from_secs(1));
        }
        rustix::process::kill_process(rustix::process::getpid(), Signal::USR1).unwrap();
    });
}
