//! Several brokers on one PostgreSQL database.

use crate::jobs::{SHORT_LEASE, signal};
use crate::support::cluster::Cluster;
use crate::support::{World, contains, text, until};
use byleave_core::Code;
use byleave_core::action::Action;
use byleave_core::effect::Effect;
use byleave_core::request::Answer;
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{self, CallContext, Outcome};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::sync::{Barrier, Mutex};

impl World {
    pub fn client(&self) -> Client {
        Client::connect(&Home::at(&self.path("../.local/state/byleave")).unwrap()).unwrap().unwrap()
    }
}

pub fn remote_session() -> call::OpenRemote {
    call::OpenRemote {
        agent: "test".into(),
        name: None,
        workspace: "/workspace".into(),
        home: "/home".into(),
        mode: None,
        warned: false,
    }
}

pub fn remote_ask(session: &str, call: &str) -> call::AskRemote {
    let asking = CallContext {
        session: session.into(),
        turn: call.into(),
        call: call.into(),
        ..CallContext::default()
    };
    call::AskRemote {
        asking,
        action: Action { effects: vec![Effect::Question], ..Action::default() },
    }
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn sixty_four_claims_through_three_brokers_have_one_winner() {
    const CLAIMANTS: usize = 64;
    let rounds = std::env::var("CLAIM_ROUNDS").map_or(200, |rounds| rounds.parse().unwrap());
    let cluster = Cluster::new();
    let worlds = [(); 3].map(|()| cluster.world());
    let (ticket, barrier) = (Mutex::new(String::new()), Barrier::new(CLAIMANTS + 1));
    let outcomes: Vec<Vec<Result<(), Code>>> = std::thread::scope(|scope| {
        let claimant = |client: Client| {
            let claim = |_| {
                barrier.wait();
                let ticket = ticket.lock().unwrap().clone();
                let claimed = client.call(&call::ClaimRemote { ticket: ticket.into() });
                barrier.wait();
                claimed.map(drop).map_err(|failure| failure.code)
            };
            (0..rounds).map(claim).collect()
        };
        let clients = (0..CLAIMANTS).map(|index| worlds[index % 3].client());
        let threads: Vec<_> = clients.map(|client| scope.spawn(move || claimant(client))).collect();
        let clients = worlds.each_ref().map(World::client);
        let session = clients[0].call(&remote_session()).unwrap().id;
        for round in 0..rounds {
            // A failure here leaves the last ticket, and shows as a round without a winner instead of a hang.
            if let Ok(Outcome::Waiting(request)) =
                clients[round % 3].call(&remote_ask(&session, &round.to_string()))
            {
                let answer = Answer::Allow { seal: request.seal, save: None };
                let _ = clients[(round + 1) % 3]
                    .call(&call::Decide { request: request.id.clone(), answer });
                let awaited =
                    clients[(round + 2) % 3].call(&call::OutcomeOf { request: request.id });
                *ticket.lock().unwrap() =
                    awaited.ok().and_then(|(_, ticket)| ticket).unwrap_or_default().into();
            }
            barrier.wait();
            barrier.wait();
        }
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    for round in 0..rounds {
        let count = |wanted| outcomes.iter().filter(|outcomes| outcomes[round] == wanted).count();
        assert_eq!([count(Ok(())), count(Err(Code::Settled))], [1, CLAIMANTS - 1], "round {round}");
    }
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn brokers_share_an_inbox_rules_and_cancels() {
    let mut cluster = Cluster::new();
    let [here, there] = [(); 2].map(|()| cluster.world());
    let running = here.start("exec --session s --mode ask -- touch ran");
    there.allow_with(&there.request(), "--for session").ok();
    running.done().ok();
    here.run("exec --session s --unattended -- touch ran").ok();
    let rule: String = cluster.sql().query_one("SELECT id FROM rules", &[]).unwrap().get(0);
    there.run(&format!("rules revoke {rule}")).ok();
    here.run("exec --session s --unattended -- touch ran").fails(126, "needs approval");

    // The answer is given while the asker's broker hears nothing, so it has to catch up.
    let (running, request, broker) = (
        here.start("exec --session s -- sh -c 'touch started; sleep 600'"),
        there.request(),
        here.broker(),
    );
    signal(&broker, Signal::STOP);
    cluster.restart(Signal::QUIT);
    there.allow(&request);
    signal(&broker, Signal::CONT);
    here.appears("started");
    there.run(&format!("cancel {}", text(&there.list("jobs").pop().unwrap()["id"]))).ok();
    running.done().fails(137, "cancelled");
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn what_a_dead_broker_held_is_ended_by_another() {
    let cluster = Cluster::new();
    let [here, there] = [(); 2].map(|()| cluster.world());
    here.policy(SHORT_LEASE);
    there.policy("[jobs]\nworkers = 0");
    let job = here.lingering();
    let (_asker, request) = (here.start("exec --mode ask -- touch ran"), there.request());
    let broker = here.broker();
    signal(&broker, Signal::STOP);
    there.reaches(&job, "lost");
    here.host("flock lock true");
    until(
        || "the request to end".into(),
        || (there.state(&request) == "broker_restarted").then_some(()),
    );
    // It wakes with a renewal in its socket, which must change nothing.
    signal(&broker, Signal::CONT);
    let late = call::Finish {
        job: text(&job["id"]).into(),
        token: job["lease"]["token"].as_u64().unwrap(),
        status: 0,
    };
    contains(&here.client().call(&late).unwrap_err().cause, "lost already");
    assert!(here.job(&job)["state"] == "lost" && !here.has("ran"));
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn an_outage_of_the_database_does_not_make_a_live_broker_look_dead() {
    let mut cluster = Cluster::new();
    let [here, there] = [(); 2].map(|()| cluster.world());
    let (running, request, broker) =
        (here.start("exec --mode ask -- touch ran"), there.request(), here.broker());
    // As the outage leaves it: its lease has run out, and another broker is back first.
    signal(&broker, Signal::STOP);
    there.run("broker stop").ok();
    cluster.restart(Signal::QUIT);
    cluster.sql().batch_execute("UPDATE brokers SET expires = 0").unwrap();
    assert_eq!(there.state(&request), "waiting");
    signal(&broker, Signal::CONT);
    there.allow(&request);
    running.done().ok();
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn two_servers_share_requests_and_outlast_each_other() {
    let cluster = Cluster::new();
    let worlds = [(); 2].map(|()| World::new());
    let [first, second] = worlds
        .each_ref()
        .map(|world| world.server(&format!("serve --database '{}'", cluster.url())));
    let (agent, approver) =
        (worlds[0].token("ann", "agent"), second.api(&worlds[1].token("ann", "approver")));
    let mut events = crate::api::events(&approver, None);
    let request = first.api(&agent).ask(&first.api(&agent).session(), "make");
    assert!(events.any(|(_, name, data)| name == "request" && data["id"] == request["id"]));
    approver.allow(&request).json();
    let ticket = first.api(&agent).ticket(&request);
    second.api(&agent).call("POST /claims", ticket.clone()).json();
    first.api(&agent).call("POST /claims", ticket).is_problem(409, "settled");

    worlds[0].policy("[jobs]\nworkers = 0");
    let submit = |number| {
        first
            .api(&agent)
            .post("/jobs", json!({ "language": "shell", "source": format!("echo {number}") }))
    };
    let jobs: Vec<Value> = (0..10).map(submit).collect();
    signal(&worlds[0].broker(), Signal::KILL);
    drop(first);
    approver
        .get("/requests")
        .as_array()
        .unwrap()
        .iter()
        .for_each(|request| _ = approver.allow(request).json());
    for (number, job) in jobs.iter().enumerate() {
        assert_eq!(worlds[1].follow(job).ok(), format!("{number}\n"));
    }
}

#[test]
#[ignore = "needs PostgreSQL and OpenSSL; scripts/test runs it"]
fn tls_is_verified_and_a_database_that_fails_is_not_kept() {
    let world = World::new();
    crate::server::make_certificates(&world);
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let _cluster = Cluster::start_in("/var/tmp".as_ref(), |directory| {
        world
            .write(directory.join("hba").to_str().unwrap(), "hostssl all all 127.0.0.1/32 trust\n");
        let files = [
            ("ssl_cert_file", world.path("cert.pem")),
            ("ssl_key_file", world.path("key.pem")),
            ("hba_file", directory.join("hba")),
        ];
        let plain = ["ssl=on".into(), "listen_addresses=127.0.0.1".into(), format!("port={port}")];
        files.iter().map(|(name, file)| format!("{name}={}", file.display())).chain(plain).collect()
    });
    let trusted = format!("sslmode=verify-full&sslrootcert={}", world.path("ca.pem").display());
    let sessions = |host: &str, query: &str| {
        world.run(&format!(
            "--database 'postgres://team:hunter2@{host}:{port}/postgres?{query}' sessions"
        ))
    };
    for (done, saying) in [
        (sessions("localhost", "sslmode=require"), "sslrootcert"),
        (sessions("127.0.0.1", &trusted), "not valid for name"),
        (sessions("localhost", "sslmode=disable"), "no encryption"),
    ] {
        assert!(
            !done.err.contains("hunter2") && !world.has("../.local/state/byleave/database-url")
        );
        done.fails(125, saying);
    }
    sessions("localhost", &trusted).ok();
    world.run("exec --session s -- true").ok();
    assert_eq!(world.list("sessions")[0]["owner"], "role team");
    world.run("--database sqlite sessions").fails(125, "broker stop");
    world.run("broker stop").ok();
    contains(&world.run("--database sqlite sessions").ok(), "no sessions");
}
