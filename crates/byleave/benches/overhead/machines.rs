//! A team's server under many machines: two instances on PostgreSQL, and simulated machines with byleave's own client.

use crate::measure::{alone, broker_pid, figure, megabytes, status};
use crate::support::cluster::Cluster;
use crate::support::server::Api;
use crate::support::{World, until};
use byleave_core::Timestamp;
use byleave_core::history::{Entry, Head};
use byleave_core::machine::{ServerAddress, Software};
use byleave_core::request::{ClaimState, FullRequest, Request, RequestState};
use byleave_core::text::digest;
use byleave_protocol::machine::{Batch, Poll, Register, Report};
use byleave_protocol::server::Server;
use serde_json::json;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{Builder, sleep};
use std::time::{Duration, Instant};

const MACHINES_EACH: usize = 2;
const SECONDS: u32 = 60;
/// Each asks one machine after another, with a pause between, so that about ten requests a second are answered.
const ANSWERERS: usize = 5;
const PAUSE: Duration = Duration::from_millis(500);

/// What a real command has left, from which each machine makes its own entries and requests.
struct Samples {
    entries: Vec<Entry>,
    request: FullRequest,
}

fn samples() -> Samples {
    let world = World::with_git();
    world
        .run("exec --session work -- sh -c 'git status --short && git log --oneline -3 | head -1'")
        .ok();
    let entries = serde_json::from_value(world.list("log").into()).unwrap();
    let _running = world.start("exec --host -- git push origin main");
    let shown = world.run(&format!("show {} --json", world.request()["id"])).json();
    Samples { entries, request: serde_json::from_value(shown).unwrap() }
}

struct Machine {
    id: String,
    server: Server,
    /// Its person, at the other instance.
    person: Api,
    /// When each answer has arrived.
    deliveries: Mutex<Receiver<Instant>>,
}

fn join(person: Api, url: &str, number: usize) -> (Machine, Sender<Instant>) {
    let address = ServerAddress { url: format!("{url}/"), authorities: None, proxy: None };
    let (name, home) = (format!("laptop-{number}"), "/home/dev".into());
    let register = Register {
        name,
        home,
        software: Software::default(),
        head: Head::default(),
        previous: None,
    };
    let joined = Server::new(&address, &person.token).unwrap().call(&register).unwrap();
    let (server, (delivered, deliveries)) =
        (Server::new(&address, &joined.token).unwrap(), channel());
    (Machine { id: joined.machine.id, server, person, deliveries: deliveries.into() }, delivered)
}

/// Ends with the server.
fn keep_polling(server: &Server, delivered: &Sender<Instant>) {
    let mut poll = Poll { waits: true, ..Poll::default() };
    while let Ok(delivery) = server.call(&poll) {
        poll.taken = delivery.answers.into_iter().map(|answer| (answer.request, None)).collect();
        poll.taken.iter().for_each(|_| delivered.send(Instant::now()).unwrap());
    }
}

/// Sends one entry each second, each in a call of its own. Returns how long after its time each was confirmed.
fn keep_reporting(machine: &Machine, samples: &Samples, start: Instant) -> Vec<Duration> {
    let mut head = Head::default();
    let report = |second: u32| {
        let due = start + Duration::from_secs(second.into());
        sleep(due.saturating_duration_since(Instant::now()));
        let (command, step) =
            (second as usize / samples.entries.len(), second as usize % samples.entries.len());
        let sample = samples.entries[step].clone();
        let (summary, job) = (
            format!("{} # {command}", sample.summary),
            sample.job.as_ref().map(|_| format!("job{command}").into()),
        );
        let entries = vec![(
            Entry { at: Timestamp::now(), summary, job, ..sample },
            digest(second.to_string()),
        )];
        let history =
            Some(Batch { expected: head.clone(), after: head.clone(), fault: None, entries });
        head = machine.server.call(&Report { history, ..Report::default() }).unwrap().head;
        assert_eq!(head.position, u64::from(second) + 1);
        due.elapsed()
    };
    (0..SECONDS).map(report).collect()
}

/// From the moment at which the answer is sent to one instance until the machine has it from the other.
fn time_an_answer(machine: &Machine, samples: &Samples, number: usize) -> Duration {
    let (now, FullRequest { request, terms }) = (Timestamp::now(), samples.request.clone());
    let request = Request {
        id: format!("r{number}").into(),
        expires_at: now + Duration::from_secs(600),
        ..request
    };
    machine
        .server
        .call(&Report { now, raised: vec![(request.clone(), Some(terms))], ..Report::default() })
        .unwrap();
    let copy = json!({ "id": format!("{}-{}", machine.id, request.id), "seal": request.seal });
    std::thread::scope(|scope| {
        let sent = Instant::now();
        scope.spawn(|| machine.person.allow(&copy).json());
        let arrived = machine.deliveries.lock().unwrap().recv().unwrap();
        let answered_by = Some(machine.person.get("/me")["name"].as_str().unwrap().to_owned());
        let settled = Request {
            state: RequestState::Allowed,
            claim: Some(ClaimState::Claimed),
            answered_by,
            ..request
        };
        machine.server.call(&Report { settled: vec![settled], ..Report::default() }).unwrap();
        arrived - sent
    })
}

fn percentiles(name: &str, mut times: Vec<Duration>) {
    times.sort();
    for (which, share) in [("median", 50), ("99th percentile", 99)] {
        alone(&format!("{name}, {which} of {}", times.len()), times[times.len() * share / 100]);
    }
}

pub fn run() {
    let count = std::env::var("MACHINES").map_or(1000, |count| count.parse().unwrap());
    byleave_host::file::allow_most_descriptors();
    // As a PostgreSQL is installed, and not as the tests hurry it.
    let usual = ["fsync=on", "shared_buffers=128MB", "max_wal_size=1GB", "min_wal_size=80MB"];
    let cluster = Cluster::start_in("/var/tmp".as_ref(), |_| usual.map(String::from).into());
    let worlds = [cluster.world(), cluster.world()];
    let servers = worlds.each_ref().map(|world| world.server("serve"));
    let (samples, mut machines, mut token) = (samples(), Vec::new(), String::new());
    for number in 0..count {
        if number % MACHINES_EACH == 0 {
            token = worlds[0].token(&format!("person{number}"), "approver");
        }
        let (machine, delivered) =
            join(servers[(number + 1) % 2].api(&token), &servers[number % 2].url, number);
        let machine = Arc::new(machine);
        machines.push(Arc::clone(&machine));
        Builder::new().spawn(move || keep_polling(&machine.server, &delivered)).unwrap();
    }
    let start = Instant::now() + Duration::from_secs(2);
    let (lags, answers) = std::thread::scope(|scope| {
        let (samples, machines) = (&samples, &machines);
        let reporters = Vec::from_iter(machines.iter().enumerate().map(|(number, machine)| {
            let start = start + Duration::from_secs(1).mul_f64(number as f64 / count as f64);
            scope.spawn(move || keep_reporting(machine, samples, start))
        }));
        let answerers = Vec::from_iter((0..ANSWERERS).map(|first| {
            scope.spawn(move || {
                sleep(Duration::from_secs(3));
                let numbers = (first..)
                    .step_by(ANSWERERS)
                    .take_while(|_| start.elapsed().as_secs() < SECONDS.into());
                let timed = numbers
                    .map(|number| time_an_answer(&machines[number % count], samples, number));
                Vec::from_iter(timed.inspect(|took| sleep(PAUSE.saturating_sub(*took))))
            })
        }));
        [reporters, answerers]
            .map(|threads| Vec::from_iter(threads.into_iter().flat_map(|it| it.join().unwrap())))
            .into()
    });
    let ended = Instant::now();
    figure("Machines, each with one entry a second", count.to_string());
    percentiles("An answer reaches its machine through the other instance", answers);
    percentiles("An entry is confirmed", lags);
    let mut sql = cluster.sql();
    let mut count_of = |rows: &str| {
        sql.query_one(&format!("SELECT count(*) FROM {rows}"), &[]).unwrap().get::<_, i64>(0)
    };
    assert_eq!(count_of("history WHERE chain LIKE 'machine %'"), count as i64 * i64::from(SECONDS));
    let is_indexed = || {
        sleep(Duration::from_millis(200));
        (count_of("history WHERE activity IS NULL") == 0).then_some(())
    };
    until(|| "the index".into(), is_indexed);
    alone("The last entry can be searched for", ended.elapsed());
    let peak = |index: usize| {
        status(servers[index].running.child.id(), "VmHWM")
            + status(broker_pid(&worlds[index]), "VmHWM")
    };
    figure(
        "Peak resident memory of the larger instance, with its broker",
        megabytes(peak(0).max(peak(1))),
    );
}
