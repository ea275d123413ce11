//! No user of a server can harm another.

use crate::support::isolation::isolated;
use crate::support::person::each;
use crate::support::server::Api;
use crate::support::team::Team;
use crate::support::{BYLEAVE, Running, World, contains, text, until};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::TcpStream;

/// Opens an event stream and leaves it open. Also returns the reply's status.
fn hold_stream(api: &Api) -> (TcpStream, String) {
    let address = api.url.trim_start_matches("http://");
    let mut stream = TcpStream::connect(address).unwrap();
    let head = format!(
        "GET /api/v1/events HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {}\r\n\r\n",
        api.token
    );
    stream.write_all(head.as_bytes()).unwrap();
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    (stream, String::from_utf8_lossy(&start[9..]).into())
}

#[test]
fn streams_that_three_users_hold_lock_nobody_else_out_even_with_few_descriptors() {
    byleave_host::file::allow_most_descriptors();
    for (limit, fewest_held) in [("-Sn 1024", 3 * 255), ("-n 512", 200)] {
        let world = World::new();
        let line = format!("ulimit {limit}; exec {BYLEAVE} serve --listen 127.0.0.1:0");
        let server = Running::start(world.program("bash").args(["-c", &line]), b"");
        let url = until(
            || "the address".into(),
            || Some(server.printed()[0].trim().strip_suffix('/')?.to_owned()),
        );
        let api = |user, role| Api {
            url: url.clone(),
            token: world.token(user, role),
            headers: Vec::new(),
        };
        let greedy = ["a", "b", "c"].map(|user| api(user, "agent"));
        let streams = greedy.iter().flat_map(|api| (0..255).map(move |_| hold_stream(api)));
        // A refused caller is free to leave its connection open, but these do not.
        let held = Vec::from_iter(streams.filter(|(_, status)| status == "200"));
        assert!(held.len() >= fewest_held, "{}", held.len());

        let (agent, approver) = (api("d", "agent"), api("d", "approver"));
        assert_eq!(hold_stream(&approver).1, "200");
        assert_eq!(agent.ask(&agent.session(), "deploy")["id"], approver.get("/requests")[0]["id"]);
        assert_eq!(agent.call("GET //healthz", Value::Null).status, 200);
    }
}

#[test]
#[ignore = "needs OpenSSL"]
fn one_users_calls_evict_only_their_own_history() {
    let team = Team::new();
    team.world.policy("[history]\nentries = 10");
    let (ann, bob) = (team.person("ann", ""), team.person("bob", ""));
    for (person, count) in [(&ann, 2), (&bob, 30)] {
        let session = person.session();
        for round in 0..count {
            person.reject(&person.ask(&session, &format!("echo {round}"))).json();
        }
    }
    team.world.run("broker stop").ok();
    team.world.run("pending").ok();
    let count = |person: &Api, path: &str| person.get(path).as_array().unwrap().len();
    until(|| "the pruning".into(), || (count(&bob, "/history") == 10).then_some(()));
    assert_eq!([count(&ann, "/history"), count(&ann, "/activity")], [4, 2]);
    assert_eq!([&ann, &bob].map(|person| count(person, "/requests?open=false")), [2, 10]);
    team.world.run("log verify").ok();
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn one_users_jobs_leave_workers_for_another() {
    isolated(|| {
        let team = Team::new();
        team.world.policy("[quota]\nopen_jobs = 5");
        let (ann, bob) = (team.person("ann", ""), team.person("bob", ""));
        let submit = |person: &Api, source: &str| {
            let job = person.post("/jobs", json!({ "language": "shell", "source": source }));
            person.allow(&person.get(&format!("/requests/{}", text(&job["request"])))).json();
            format!("/jobs/{}", text(&job["id"]))
        };
        let long = [(); 5].map(|()| submit(&ann, "sleep 600"));
        ann.call("POST /jobs", json!({ "language": "shell", "source": "true" }))
            .is_problem(429, "too_many");
        let short = submit(&bob, "true");
        until(|| "bob's job".into(), || (bob.get(&short)["state"] == "succeeded").then_some(()));
        let states = || long.each_ref().map(|job| ann.get(job));
        assert_eq!(each(&states(), "state"), ["running", "running", "queued", "queued", "queued"]);
        ann.post(&format!("{}/cancel", long[0]), Value::Null);
        until(|| "the next job".into(), || (states()[2]["state"] == "running").then_some(()));
        team.world.run("users remove ann").ok();
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_user_who_has_filled_their_storage_is_refused_alone_and_loses_nothing() {
    isolated(|| {
        let team = Team::new();
        team.world.policy("[quota]\nstorage_mib = 1");
        let (ann, bob) = (team.person("ann", ""), team.person("bob", ""));
        let laptop = team.laptop(&ann);
        laptop.catches_up();
        let route = format!("POST /sessions/{}/actions", ann.session());
        let large = json!({ "tool": "upload", "input": { "data": "x".repeat(300_000) } });
        let answers = [(); 5].map(|()| ann.call(&route, large.clone()));
        answers[2].json();
        answers[4].is_problem(429, "too_many");
        contains(&answers[4].body, "has used up the 1 MiB");
        bob.ask(&bob.session(), "deploy");
        laptop.run("exec -- echo kept").ok();
        laptop.status_comes_to_say("ann has used up the 1 MiB");

        for request in ann.get("/requests").as_array().unwrap() {
            ann.reject(request).json();
        }
        laptop.catches_up();
        assert_eq!(team.sent_entries().last().unwrap()["summary"], "echo kept");
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_machine_that_lies_cannot_swell_the_index_or_fill_a_groups_inbox() {
    isolated(|| {
        let team = Team::new();
        let (ann, bob) = (team.person("ann", ""), team.person("bob", "--groups release"));
        let head = json!({ "position": 0, "link": "" });
        let register =
            json!({ "name": "fake", "home": "/", "software": { "version": "0" }, "head": head });
        let machine = Api {
            token: text(&ann.post("//machine/v1/register", register)["token"]).into(),
            ..ann.clone()
        };
        let report = |field: &str, value: Value| {
            let mut report = json!({ "now": "2027-01-01T00:00:00Z", "is_first": false, "raised": [], "settled": [], "unknown": [] });
            report[field] = value;
            machine.call("POST //machine/v1/report", report)
        };
        let rule = json!({ "id": "r", "origin": "o", "text": "t".repeat(1000) });
        let entry = json!({ "at": "2027-01-01T00:00:00Z", "event": "answer", "outcome": "allowed", "by": "ann",
            "summary": "long ".repeat(500_000), "rules": vec![rule; 2000] });
        report("history", json!({ "expected": head, "after": head, "entries": [[entry, "link"]] }))
            .json();
        let found = team.admin.call("GET /activity?everyone=true&search=long", Value::Null);
        assert!(found.json().as_array().unwrap().len() == 1 && found.body.len() < 5000);

        let request = |id: usize, summary: &str, state: &str| {
            json!({ "id": id.to_string(), "session": "s", "turn": "t", "call": "c", "agent": "", "title": "", "summary": summary,
                "effects": [], "reasons": [], "scope": [], "project": "", "seal": "", "state": state, "stop": false,
                "created_at": "2027-01-01T00:00:00Z", "expires_at": "2027-01-01T01:00:00Z", "second_person": ["release"] })
        };
        let raised = |count| {
            Value::from_iter((0..count).map(|id| json!([request(id, "", "waiting"), null])))
        };
        let large = "x".repeat(1 << 20);
        assert_eq!(report("raised", raised(26)).json()["refused"][0][0], "25");
        report("raised", json!([[request(0, &large, "waiting"), null]]))
            .is_problem(413, "too_large");
        assert_eq!(report("raised", raised(25)).json()["refused"], json!([]));
        report("settled", json!([request(0, &large, "rejected")])).json();
        bob.waiting(24);
        assert!(bob.call("GET /requests?open=false", Value::Null).body.len() < 5000);
    });
}
