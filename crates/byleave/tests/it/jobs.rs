//! Submitted code, leases, retention and the export.

use crate::support::isolation::isolated;
use crate::support::{Done, Running, SECRET, World, contains, serve, text, until};
use rustix::process::{Pid, Signal};
use serde_json::Value;

pub const SHORT_LEASE: &str = "[jobs]\nlease_seconds = 4\n";
/// Holds a lock for as long as any of its processes lives.
pub const LINGER: &str = "exec 9>lock; flock 9; echo started; touch started; sleep 600 & wait";

impl World {
    pub fn submit(&self, flags: &str, file: &str, source: &str) -> Value {
        self.write(&format!("../{file}"), source);
        self.run(&format!("submit --json {flags} '../{file}'")).json()
    }

    pub fn job(&self, job: &Value) -> Value {
        self.list("jobs").into_iter().find(|listed| listed["id"] == job["id"]).unwrap()
    }

    pub fn reaches(&self, job: &Value, state: &str) {
        until(
            || format!("{state}: {}", self.job(job)),
            || (self.job(job)["state"] == state).then_some(()),
        );
    }

    pub fn follow(&self, job: &Value) -> crate::support::Done {
        self.run(&format!("jobs logs -f {}", text(&job["id"])))
    }

    pub fn lingering(&self) -> Value {
        let job = self.submit("--access write", "linger.sh", LINGER);
        self.allow(&self.request());
        self.appears("started");
        self.job(&job)
    }

    pub fn broker(&self) -> Value {
        self.run("broker status --json").json()["pid"].clone()
    }
}

pub fn signal(pid: &Value, signal: Signal) {
    let pid = Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap();
    let process = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).unwrap();
    rustix::process::pidfd_send_signal(&process, signal).unwrap();
    if signal == Signal::KILL {
        rustix::event::poll(
            &mut [rustix::event::PollFd::new(&process, rustix::event::PollFlags::IN)],
            None,
        )
        .unwrap();
    }
}

#[test]
#[ignore = "needs Python; scripts/test runs it"]
fn code_waits_across_a_restart_and_then_runs_once() {
    let world = World::new();
    let source = "\u{feff}import sys\r\nopen('runs', 'a').write('x')\r\nprint('é', open('.env').read()[:3] == 'KEY')\r\nsys.exit(3)\r\n";
    let submit =
        || world.submit("--access write --intent 'Count runs' --key k", "my job.PY", source);
    let (job, request) = (submit(), world.request());
    let shown = world.run(&format!("show {} --json", text(&request["id"]))).json();
    let sealed: Value = serde_json::from_str(text(&shown["terms"]["action"]["input"])).unwrap();
    assert_eq!(
        (&sealed["job"], &sealed["language"], &sealed["capabilities"]["workspace"]),
        (&job["id"], &"python".into(), &"write".into())
    );
    assert_eq!(sealed["source_sha256"], byleave_core::text::digest(source));
    signal(&world.broker(), Signal::KILL);
    assert_eq!((world.request(), submit()), (request.clone(), job.clone()));
    assert!(job["state"] == "queued" && !world.has("runs"));

    world.allow(&request);
    let done = world.follow(&job);
    assert_eq!((done.status, done.out.as_str()), (3, "é False\n"));
    assert_eq!((submit()["state"].as_str(), world.read("runs").as_str()), (Some("failed"), "x"));
    world.run("submit --key k '../my job.PY'").fails(126, "with other code or capabilities");
    world.run("undo --yes").ok();
    assert!(!world.has("runs"));
}

#[test]
#[ignore = "needs git; scripts/test runs it"]
fn code_gets_what_it_declared_and_no_more() {
    let world = World::with_git();
    world.policy(
        "[[rule]]\ndecision = 'allow'\ntool = ['byleave:submit']\n[sandbox]\nwrite = ['~/notes']",
    );
    let project = world.project.display();
    let probe = format!(
        "cat {project}/README.md {project}/.git/HEAD ~/notes/* ~/.cache/left /tmp/left; touch {project}/new ~/.cache/left /tmp/left; true"
    );
    for (access, reads, writes) in
        [("none", false, false), ("read", true, false), ("write", true, true)]
    {
        let out =
            world.follow(&world.submit(&format!("--access {access}"), "probe.sh", &probe)).ok();
        assert_eq!(
            [out.contains("hello"), out.contains("ref: "), world.has("new")],
            [reads, reads, writes],
            "{out}"
        );
        assert!(
            !out.contains("outside") && out.matches("left: No such file").count() == 2,
            "{out}"
        );
    }
}

#[test]
#[ignore = "needs bubblewrap and curl; scripts/test runs it"]
fn code_reaches_its_named_hosts_only() {
    isolated(|| {
        let world = World::new();
        world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['*', '127.0.0.2']");
        let ((named, _), (other, arrivals)) =
            (serve(world.project.clone()), serve(world.project.clone()));
        let source =
            [named, other].map(|port| format!("curl -s 127.0.0.2:{port}/README.md\n")).concat();
        let job = world.submit(&format!("--connect 127.0.0.2:{named}"), "fetch.sh", &source);
        world.allow(&world.request());
        let Done { status, out, .. } = world.follow(&job);
        assert_eq!(status, 7, "curl could not connect");
        assert!(out.starts_with("hello\n") && arrivals.try_recv().is_err(), "{out}");
        contains(&out, "not among the job's hosts");
    });
}

#[test]
fn what_cannot_be_enforced_or_is_denied_makes_no_job() {
    let world = World::new();
    world.policy("[[rule]]\ndecision = 'deny'\ncommand = ['git push *']\n[[rule]]\ndecision = 'deny'\ndomain = ['bad.test']");
    world
        .write("ok.sh", "true")
        .write("push.sh", "cd x && git push")
        .write("dos.sh", "true\r\n")
        .write("mac.sh", "# first\rtrue\r")
        .write("big.sh", "#".repeat((1 << 20) + 1));
    for (arguments, status, saying) in [
        ("--connect '*.test' ok.sh", 126, "process_capability_unavailable"),
        ("--connect https://a.test/x ok.sh", 126, "process_capability_unavailable"),
        ("--connect BAD.test. ok.sh", 126, "Denied by policy"),
        ("push.sh", 126, "Denied by policy"),
        ("dos.sh", 126, "CRLF"),
        ("mac.sh", 126, "carriage returns"),
        ("--language shell -", 126, "empty"),
        ("big.sh", 126, "1 MiB"),
        ("README.md", 125, "--language"),
    ] {
        world.run(&format!("submit {arguments}")).fails(status, saying);
    }
    assert_eq!([world.list("jobs").len(), world.list("pending").len()], [0, 0]);
}

#[test]
#[ignore = "needs bubblewrap; scripts/test runs it"]
fn without_a_sandbox_code_is_refused_before_a_job_exists() {
    let world = World::new();
    world.write("ok.sh", "true");
    let line =
        format!("B={}; $B submit ok.sh; echo $?; $B jobs; $B broker stop", crate::support::BYLEAVE);
    let flags = ["--dev-bind", "/", "/", "--unshare-user", "--disable-userns", "bash", "-c", &line];
    let done = Running::start(world.program("bwrap").args(flags), b"").done();
    contains(&done.err, "process_capability_unavailable: cannot build the sandbox");
    contains(&done.out, "126\nThere are no jobs.");
}

#[test]
fn a_job_ends_with_its_request() {
    let world = World::new();
    world.policy("[[rule]]\ndecision = 'allow'\ntool = ['*']");
    let submit =
        |flags| world.submit(&format!("--session s --access write {flags}"), "a.sh", "touch ran");
    let job = submit("");
    world.reject(&world.request(), "--message 'Too broad.'");
    world.follow(&job).fails(126, "Too broad.");
    world.follow(&submit("--wait 0")).fails(126, "expired");
    let (job, request) = (submit(""), world.request());
    world.run(&format!("cancel {}", text(&job["id"]))).ok();
    world.allow_with(&request, "").fails(126, "taken back");

    // Approved, but not yet taken.
    world.policy("[jobs]\nworkers = 0");
    let job = submit("");
    world.allow(&world.request());
    world.run("mode s read-only").ok();
    world.follow(&job).fails(126, "mode changed");
    let job = submit("");
    world.allow(&world.request());
    world.policy("[[rule]]\ndecision = 'deny'\ntool = ['byleave:submit']").run("broker stop").ok();
    world.follow(&job).fails(126, "Denied by policy");
    assert!(!world.has("ran"));
}

#[test]
fn a_running_job_outlives_its_broker_and_a_cancel_stands() {
    let world = World::new();
    world.policy(SHORT_LEASE);
    let job = world.lingering();
    signal(&world.broker(), Signal::KILL);
    // Only a renewal through a new broker can move the deadline.
    let is_renewed = |now: &Value| now["lease"]["until"].as_str().unwrap() != job["lease"]["until"];
    until(|| "a renewal".into(), || is_renewed(&world.job(&job)).then_some(()));
    world.run(&format!("cancel {}", text(&job["id"]))).ok();
    let done = world.follow(&job);
    assert!(done.out.starts_with("started\n"), "{done:?}");
    done.fails(126, "cancelled");
    world.host("flock lock true");
}

#[test]
fn a_running_job_keeps_the_length_of_its_lease() {
    let world = World::new();
    world.policy("[jobs]\nlease_seconds = 10\n");
    let job = world.lingering();
    world.policy("[jobs]\nlease_seconds = 1\n");
    let deadline = || world.job(&job)["lease"]["until"].as_str().map(str::to_owned);
    let before = text(&job["lease"]["until"]).to_owned();
    let after = until(|| "a renewal".into(), || deadline().filter(|after| *after != before));
    let moment = |text: &str| text.parse::<byleave_core::Timestamp>().unwrap();
    assert!(moment(&after) > moment(&before), "the deadline moved from {before} to {after}");
    world.run(&format!("cancel {}", text(&job["id"]))).ok();
    world.reaches(&job, "cancelled");
}

#[test]
fn a_worker_that_dies_or_stops_loses_its_job_and_its_processes() {
    for fault in [Signal::KILL, Signal::STOP] {
        let world = World::new();
        world.policy(SHORT_LEASE);
        let (job, broker) = (world.lingering(), world.broker());
        // With the broker stopped too, nothing but the worker's own timer is left to end it.
        signal(&broker, Signal::STOP);
        signal(&job["lease"]["holder"]["pid"], fault);
        world.host("flock lock true");
        signal(&broker, Signal::CONT);
        world.follow(&job).fails(125, "not run again");
        assert_eq!(world.list("log").iter().filter(|entry| entry["event"] == "claim").count(), 1);
    }
}

#[test]
fn a_job_whose_workspace_is_gone_fails_without_running() {
    let world = World::new();
    let job = world.submit("--access write", "a.sh", "echo ran");
    world.host("cd .. && mv project moved");
    let moved = |arguments: &str| {
        Running::start(
            world
                .program("bash")
                .current_dir(&world.home)
                .args(["-c", &format!("{} {arguments}", crate::support::BYLEAVE)]),
            b"",
        )
        .done()
    };
    let request = moved("pending --json").json()[0].clone();
    moved(&format!("allow {} --seal {}", text(&request["id"]), text(&request["seal"]))).ok();
    let done = moved(&format!("jobs logs -f {}", text(&job["id"])));
    std::fs::rename(world.path("../moved"), &world.project).unwrap();
    assert!(done.status == 125 && done.out.contains("is not on the machine"), "{done:?}");
}

#[test]
fn stored_output_is_whole_up_to_its_limit() {
    let world = World::new();
    world.policy(
        "[[rule]]\ndecision = 'allow'\ntool = ['byleave:submit']\n[limits]\noutput_mib = 2",
    );
    let counted: String = (1..=200_000).map(|number| format!("{number}\n")).collect();
    assert!(world.follow(&world.submit("", "count.sh", "seq 200000")).ok() == counted);
    let done = world.follow(&world.submit("", "flood.sh", "yes"));
    assert!(
        done.status == 137
            && done.out.len() < 3 << 20
            && done.out.ends_with("the 2 MiB that are stored\n")
    );
}

#[test]
fn retention_spares_what_is_open() {
    let world = World::new();
    let ended = world.submit("", "a.sh", "echo said");
    world.allow(&world.request());
    world.follow(&ended).ok();
    let open = world.submit("", "b.sh", "true");
    world.policy("[history]\noutput_days = 0").run("broker stop").ok();
    until(|| "the output to go".into(), || world.follow(&ended).ok().is_empty().then_some(()));
    world.policy("[history]\ndays = 0").run("broker stop").ok();
    until(|| "the history to go".into(), || world.list("log").is_empty().then_some(()));
    assert_eq!(world.list("jobs"), std::slice::from_ref(&open));
    world.allow(&world.request());
    world.follow(&open).ok();
}

#[test]
fn the_export_holds_no_secret_value() {
    let world = World::new();
    let secret = SECRET.trim().trim_start_matches("KEY=");
    for line in [
        format!("true --password {secret}"),
        format!("env API_TOKEN={secret} true"),
        format!(
            "bash -c 'true https://me:{secret}@host; $x -H \"Authorization: Bearer {secret}\"; true'"
        ),
    ] {
        world.run(&format!("exec -- {line}")).ok();
    }
    let export = world.run("log --json").ok();
    assert!(!export.contains(secret) && export.contains("--password [redacted]"), "{export}");
}

#[test]
fn source_can_come_through_a_socket() {
    let world = World::new();
    let (mut ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    std::io::Write::write_all(&mut ours, b"echo through").unwrap();
    drop(ours);
    let mut submit = world.program(crate::support::BYLEAVE);
    submit.args(["submit", "--language", "shell", "-"]).stdin(std::os::fd::OwnedFd::from(theirs));
    assert!(submit.output().unwrap().status.success());
    assert_eq!(world.request()["summary"], "echo through");
}
