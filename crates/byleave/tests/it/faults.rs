//! Kills and stops real brokers, supervisors and workers, crashes PostgreSQL and fills the disk, while work goes on.
//!
//! `FAULT_SEED` and `FAULT_ROUNDS` choose the rounds. The seed fixes each round's work and fault, not the timing.

use crate::shared::{remote_ask, remote_session};
use crate::support::cluster::Cluster;
use crate::support::isolation::isolated;
use crate::support::session::supervisors_in;
use crate::support::{World, until};
use byleave_core::code::{Access, Capabilities, Language, Submission};
use byleave_core::job::{Job, JobState};
use byleave_core::page::{Query, items};
use byleave_core::request::{Answer, Request, RequestState};
use byleave_core::{Code, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{self, Call, Opened, Origin, Outcome};
use rustix::process::{Pid, PidfdFlags, Signal};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{Scope, sleep};
use std::time::Duration;

const POLICY: &str =
    "[jobs]\nlease_seconds = 1\n[limits]\ncheckpoints_mib = 0\n[notify]\ndesktop = false\n";
const PAST_THE_LEASE: Duration = Duration::from_millis(1300);
const AT_ONCE: usize = 4;

struct Node {
    world: World,
    home: Home,
    submitting: Opened,
    remote: String,
}

/// What was acknowledged in one round.
#[derive(Debug, Default)]
struct Round {
    number: u64,
    node: usize,
    request: Option<String>,
    job: Option<String>,
    is_allowed: bool,
    is_answered: bool,
    is_cancelled: bool,
    claims: usize,
}

struct Fleet {
    /// The first is on SQLite, and the others share PostgreSQL.
    nodes: Vec<Node>,
    cluster: Mutex<Cluster>,
    disk: PathBuf,
    tally: Mutex<BTreeMap<String, usize>>,
}

fn try_call<C: Call>(world: &World, home: &Home, call: &C) -> Result<C::Reply> {
    let client = Client::connect(home).ok().flatten().or_else(|| {
        _ = world.run("rules list");
        Client::connect(home).ok()?
    });
    client
        .ok_or_else(|| byleave_protocol::lost(std::io::ErrorKind::NotConnected.into()))?
        .call(call)
}

impl Node {
    fn new(disk: &Path, number: usize, database: &str) -> Self {
        let (mut world, home) =
            (World::new(), Home::at(&disk.join(format!("home{number}"))).unwrap());
        world.set("BYLEAVE_HOME", &home.state);
        world.run(&format!("--database '{database}' exec -- true")).ok();
        world.write(home.policy().to_str().unwrap(), POLICY).write("runs", "");
        let origin = Origin::Command { options: Default::default(), turn: "t".into() };
        let (cwd, users) = (world.project.clone().into(), world.home.clone().into());
        let open = call::Open {
            agent_process: None,
            agent: "submit".into(),
            name: Some(number.to_string()),
            cwd,
            home: users,
            origin,
            continues: false,
            process: std::process::id(),
        };
        let (submitting, remote) = (
            try_call(&world, &home, &open).unwrap(),
            try_call(&world, &home, &remote_session()).unwrap().id,
        );
        Self { world, home, submitting, remote: remote.into() }
    }

    /// Repeats the call, as a client would, until it is carried out or refused.
    fn insist<C: Call>(&self, call: &C) -> Result<C::Reply> {
        let last = Mutex::new(String::new());
        let attempt = || match try_call(&self.world, &self.home, call) {
            Err(failure) if failure.code == Code::Unavailable => {
                *last.lock().unwrap() = failure.cause;
                None
            }
            reply => Some(reply),
        };
        until(|| format!("{}: {}", C::NAME, last.lock().unwrap()), attempt)
    }

    fn open_jobs(&self) -> Vec<Job> {
        items(self.insist(&call::ListJobs { query: Query::open(1000) }).unwrap())
    }

    fn waiting(&self) -> Vec<Request> {
        items(self.insist(&call::ListRequests { query: Query::open(1000) }).unwrap())
    }
}

impl Fleet {
    fn count(&self, what: impl ToString) {
        *self.tally.lock().unwrap().entry(what.to_string()).or_default() += 1;
    }

    /// Any broker of the same database.
    fn beside(&self, node: usize, random: &mut fastrand::Rng) -> &Node {
        &self.nodes[if node == 0 { 0 } else { random.usize(1..self.nodes.len()) }]
    }

    fn strike<'s>(&'s self, scope: &'s Scope<'s, '_>, what: &str, pid: Option<u32>, stops: bool) {
        let Some(pid) = pid else { return };
        let Ok(victim) =
            rustix::process::pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty())
        else {
            return;
        };
        // Its number may have gone to a stranger by now.
        let is_ours = std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|line| line.contains(self.disk.to_str().unwrap()));
        if is_ours
            && rustix::process::pidfd_send_signal(
                &victim,
                if stops { Signal::STOP } else { Signal::KILL },
            )
            .is_ok()
        {
            self.count(format!("{} {what}", if stops { "stopped a" } else { "killed a" }));
            scope.spawn(move || {
                sleep(PAST_THE_LEASE * stops.into());
                let _ = rustix::process::pidfd_send_signal(&victim, Signal::CONT);
            });
        }
    }

    fn fault<'s>(&'s self, scope: &'s Scope<'s, '_>, node: &Node, mut random: fastrand::Rng) {
        sleep(Duration::from_micros(random.u64(..40_000)));
        match random.u8(..100) {
            roll @ ..22 => self.strike(
                scope,
                "broker",
                node.insist(&call::Status {}).ok().map(|status| status.pid),
                roll < 4,
            ),
            roll @ ..60 => {
                let mut holders = node
                    .open_jobs()
                    .into_iter()
                    .filter(|job| job.submitted)
                    .filter_map(|job| job.lease);
                self.strike(
                    scope,
                    "worker",
                    holders.next_back().map(|lease| lease.holder.pid),
                    roll < 34,
                );
            }
            roll @ ..62 => {
                self.cluster.lock().unwrap().restart(if roll == 60 {
                    Signal::QUIT
                } else {
                    Signal::INT
                });
                self.count("restarted PostgreSQL");
            }
            ..64 => {
                let (mut cluster, filler) =
                    (self.cluster.lock().unwrap(), tempfile::tempfile_in(&self.disk).unwrap());
                let mut size = 0;
                for step in [1 << 24, 1 << 18, 1 << 12] {
                    while rustix::fs::fallocate(
                        &filler,
                        rustix::fs::FallocateFlags::empty(),
                        size,
                        step,
                    )
                    .is_ok()
                    {
                        size += step;
                    }
                }
                sleep(Duration::from_millis(300));
                // Closing it would free nothing while a child that another thread is starting has a copy.
                filler.set_len(0).unwrap();
                // It may have given up.
                cluster.restart(Signal::QUIT);
                self.count("filled the disk");
            }
            roll @ ..90 => {
                let supervisor = supervisors_in(&node.home.state).pop();
                self.strike(scope, "supervisor", supervisor, roll < 68);
            }
            _ => {}
        }
    }

    fn answer(&self, round: &mut Round, id: &str, random: &mut fastrand::Rng) {
        let approver = self.beside(round.node, random);
        let (seal, request) =
            (approver.insist(&call::Show { request: id.into() }).unwrap().0.seal, id.to_owned());
        let answer = if round.is_allowed {
            Answer::Allow { seal, save: None }
        } else {
            Answer::Reject { message: None, stop: false }
        };
        round.is_answered =
            approver.insist(&call::Decide { request: request.into(), answer }).is_ok();
        round.request = Some(id.into());
    }

    fn work(&self, number: u64, at: usize, mut random: fastrand::Rng) -> Round {
        let mut round =
            Round { number, node: at, is_allowed: random.u8(..10) > 0, ..Round::default() };
        let (node, script) =
            (&self.nodes[at], format!("echo {number} >> runs; sleep 0.0{}", random.u8(..10)));
        match random.u8(..14) {
            kind @ (0 | 10..) => {
                let session = if kind == 0 { "" } else { "--session s" };
                // The last kind leaves its work to a service.
                let line =
                    if kind == 13 { format!("(sleep 0.2; {script}) &") } else { script.clone() };
                let mut running =
                    node.world.start(&format!("exec {session} --mode ask -- sh -c '{line}'"));
                let asked =
                    || node.waiting().into_iter().find(|request| request.summary.contains(&script));
                if let Some(request) = until(
                    || script.clone(),
                    || asked().map(Some).or(running.has_ended().then_some(None)),
                ) {
                    self.answer(&mut round, &request.id, &mut random);
                }
                _ = running.done();
            }
            1 | 2 => {
                let Ok(Outcome::Waiting(request)) = node.insist(&remote_ask(&node.remote, &script))
                else {
                    panic!("no request")
                };
                self.answer(&mut round, &request.id, &mut random);
                let ticket = node
                    .insist(&call::OutcomeOf { request: request.id })
                    .unwrap()
                    .1
                    .unwrap_or_default();
                let claim = call::ClaimRemote { ticket };
                round.claims =
                    (0..3).filter(|_| self.beside(at, &mut random).insist(&claim).is_ok()).count();
            }
            kind => {
                let capabilities = Capabilities { workspace: Access::Write, hosts: Vec::new() };
                let code = Submission {
                    language: Language::Shell,
                    source: script,
                    intent: None,
                    capabilities,
                };
                let queue = call::Queue::new(
                    &code,
                    &node.submitting.session,
                    Some(number.to_string()),
                    None,
                    |job| {
                        let call::Opened { session, settings, .. } = &node.submitting;
                        byleave_assess::code::action(
                            job,
                            &code,
                            session,
                            settings,
                            byleave_assess::code::Reachable::PublicHosts,
                        )
                    },
                )
                .unwrap();
                let (job, _) = node.insist(&queue).unwrap();
                self.answer(&mut round, job.request.as_ref().unwrap(), &mut random);
                let show = call::ShowJob { job: job.id.clone() };
                // So that the queue does not grow, and a cancel meets a job that runs.
                until(
                    || format!("{:?}", node.insist(&show)),
                    || (node.insist(&show).unwrap().state != JobState::Queued).then_some(()),
                );
                if kind == 3 {
                    sleep(Duration::from_millis(random.u64(..80)));
                    round.is_cancelled = self
                        .beside(at, &mut random)
                        .insist(&call::Cancel { job: job.id.clone() })
                        .is_ok();
                }
                round.job = Some(job.id.into());
            }
        }
        round
    }

    fn check(&self, round: &Round, runs: &BTreeMap<u64, usize>) {
        let (node, runs) =
            (&self.nodes[round.node], runs.get(&round.number).unwrap_or(&0) + round.claims);
        let state = round
            .request
            .clone()
            .map(|request| node.insist(&call::Show { request: request.into() }).unwrap().0.state);
        assert!(
            runs <= usize::from(round.is_allowed && state == Some(RequestState::Allowed)),
            "{runs} runs, {state:?}: {round:?}"
        );
        if round.is_answered {
            assert_eq!(
                state,
                Some(if round.is_allowed { RequestState::Allowed } else { RequestState::Rejected }),
                "{round:?}"
            );
        }
        self.count(format!("rounds with {runs} runs"));
        if let Some(job) =
            round.job.clone().map(|job| node.insist(&call::ShowJob { job: job.into() }).unwrap())
        {
            assert!(!round.is_cancelled || job.state == JobState::Cancelled, "{job:?}");
            assert!(job.state != JobState::Succeeded || runs == 1, "{job:?}");
            let was_cancelled = job.reason.as_ref() == Some(&node.submitting.session.owner);
            assert!(!round.is_allowed || job.started_at.is_some() || was_cancelled, "{job:?}");
            self.count(format!("jobs {}", job.state));
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap; scripts/test runs it"]
fn nothing_runs_twice_no_answer_is_lost_and_no_job_stays_open() {
    isolated(|| {
        let setting =
            |name, usual| std::env::var(name).map_or(usual, |value| value.parse::<u64>().unwrap());
        let (seed, count) = (setting("FAULT_SEED", 1), setting("FAULT_ROUNDS", 200));
        let disk = PathBuf::from(std::env::var_os("BYLEAVE_TEST_ISOLATED").unwrap());
        let cluster = Cluster::start_in(&disk, |_| Vec::new());
        let nodes = (0..4)
            .map(|number| {
                Node::new(&disk, number, &if number == 0 { "sqlite".into() } else { cluster.url() })
            })
            .collect();
        let (fleet, next) = (
            &Fleet { nodes, cluster: cluster.into(), disk, tally: Mutex::default() },
            &AtomicU64::new(0),
        );
        let rounds: Vec<Round> = std::thread::scope(|scope| {
            let round = move |number: u64| {
                let mut random = fastrand::Rng::with_seed(seed << 32 | number);
                let (node, dice) = (random.usize(..fleet.nodes.len()), random.fork());
                let fault = scope.spawn(move || fleet.fault(scope, &fleet.nodes[node], dice));
                let round = fleet.work(number, node, random);
                fault.join().map(|()| round).unwrap()
            };
            let numbers = move || {
                std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                    .take_while(move |number| *number < count)
            };
            let threads = [(); AT_ONCE]
                .map(|()| scope.spawn(move || numbers().map(round).collect::<Vec<_>>()));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        let mut runs = BTreeMap::new();
        for node in &fleet.nodes {
            let left = || (node.open_jobs(), node.waiting());
            until(
                || format!("these to end: {:?}", left()),
                || (left() == (vec![], vec![])).then_some(()),
            );
        }
        for line in fleet
            .nodes
            .iter()
            .flat_map(|node| node.world.read("runs").lines().map(str::to_owned).collect::<Vec<_>>())
        {
            *runs.entry(line.parse().unwrap()).or_default() += 1;
        }
        rounds.iter().for_each(|round| fleet.check(round, &runs));
        let tally = fleet.tally.lock().unwrap();
        println!("seed {seed}, {count} rounds: {tally:#?}");
        for happened in [
            "killed a broker",
            "stopped a broker",
            "killed a supervisor",
            "killed a worker",
            "restarted PostgreSQL",
            "filled the disk",
            "jobs succeeded",
            "jobs lost",
        ] {
            assert!(tally.contains_key(happened), "these rounds show nothing about: {happened}");
        }
    });
}
