//! The named session `s`, its supervisor and its services.

use super::{BYLEAVE, Done, Running, World, until};
use serde_json::Value;

impl World {
    /// As [`World::confined`], in the session.
    pub fn start_in_session(&self, script: &str) -> Running {
        let arguments = ["exec", "--session", "s", "--unattended", "--", "bash"];
        Running::start(self.program(BYLEAVE).args(arguments), script.as_bytes())
    }

    #[track_caller]
    pub fn in_session(&self, script: &str) -> Done {
        self.start_in_session(script).done()
    }

    /// As [`World::start_in_session`], with someone to answer.
    pub fn start_attended(&self, script: &str) -> Running {
        let arguments = ["exec", "--session", "attended", "--", "bash"];
        Running::start(self.program(BYLEAVE).args(arguments), script.as_bytes())
    }

    /// Runs a script that has to ask exactly once, and allows that.
    #[track_caller]
    pub fn approved_script(&self, script: &str) -> (Value, Done) {
        let (mut running, request) = (self.start_attended(script), self.request());
        self.allow(&request);
        until(
            || "the script to end".into(),
            || {
                assert_eq!(self.list("pending"), [] as [Value; 0], "a second request");
                running.has_ended().then_some(())
            },
        );
        (request, running.done())
    }

    /// Waits until there is such a job.
    #[track_caller]
    pub fn job_where(&self, is_it: impl Fn(&Value) -> bool) -> Value {
        let shown = || format!("a job among {}", self.run("jobs --json").out);
        until(shown, || self.list("jobs").into_iter().rfind(&is_it))
    }

    #[track_caller]
    pub fn service(&self) -> Value {
        self.job_where(|job| job["service"] == true && job["state"] == "running")
    }

    #[track_caller]
    pub fn job_ends(&self, job: &Value) -> Value {
        self.job_where(|other| other["id"] == job["id"] && other["ended_at"].is_string())
    }

    pub fn supervisors(&self) -> Vec<u32> {
        supervisors_in(&self.home)
    }

    /// Whether a process holds the lock that [`HOLD_LOCK`] takes.
    pub fn is_lock_held(&self) -> bool {
        let attempt = std::fs::File::open(self.path("lock")).unwrap().try_lock();
        matches!(attempt, Err(std::fs::TryLockError::WouldBlock))
    }

    #[track_caller]
    pub fn lock_is_released(&self) {
        until(|| "the lock's holder to die".into(), || (!self.is_lock_held()).then_some(()));
    }
}

/// Leaves a daemon behind that holds a lock for as long as it lives.
pub const HOLD_LOCK: &str = "exec 9> lock; flock 9; setsid sleep 600 >/dev/null 2>&1 &";

pub fn send(pid: u32, signal: rustix::process::Signal) {
    let pid = rustix::process::Pid::from_raw(pid.cast_signed()).unwrap();
    rustix::process::kill_process(pid, signal).unwrap();
}

/// The process ids of the supervisors whose state is in this directory. Their own children have the same command line.
pub fn supervisors_in(directory: &std::path::Path) -> Vec<u32> {
    let is_ours = |pid: u32| {
        let line = byleave_host::os::program::command_line(pid);
        line.get(1).is_some_and(|word| word == "supervise")
            && line.get(2).is_some_and(|socket| socket.starts_with(directory.to_str().unwrap()))
    };
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let parent = |pid| byleave_host::os::process::lineage(pid).nth(1).map(|it| it.process.pid);
    pids.filter(|pid| is_ours(*pid) && !parent(*pid).is_some_and(is_ours)).collect()
}
