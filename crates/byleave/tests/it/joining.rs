//! A machine that has joined a server: its requests there, its history, and its life from joining to leaving.

use crate::support::agent::{Rig, shell};
use crate::support::cluster::Cluster;
use crate::support::isolation::{as_ordinary_user, isolated};
use crate::support::person::each;
use crate::support::server::Api;
use crate::support::team::Team;
use crate::support::{Running, World, contains, text, until};
use byleave_core::text::digest;
use serde_json::{Value, json};

fn on_host(laptop: &World, line: &str) -> Running {
    laptop.start(&format!("exec --host -- sh -c {}", shlex::try_quote(line).unwrap()))
}

/// The reply is 202 if the machine is slow to confirm, so the outcome is read from the request.
#[track_caller]
fn allow(person: &Api, request: &Value) -> Value {
    person.allow(request).json();
    person.follows(request, "claim", "claimed")
}

fn first_answer_wins(team: &Team, instance: &str) {
    let (ann, bob) = (team.person("ann", ""), team.person("bob", ""));
    let laptop = team.laptop(&ann);
    let ann = Api { url: instance.into(), ..ann };

    let running = on_host(&laptop, "echo 'one  two' >> ran\necho three >> ran");
    let (own, copy) = (laptop.request(), ann.waiting(1).remove(0));
    assert_eq!((&copy["seal"], &copy["summary"]), (&own["seal"], &own["summary"]));
    assert_eq!((&copy["machine"]["name"], &copy["scope"]), (&json!("laptop"), &json!([])));
    let path = format!("/requests/{}", text(&copy["id"]));
    let terms = ann.call(&format!("GET {path}/terms"), Value::Null).body;
    assert_eq!(digest(format!("byleave seal 1\n{terms}")), own["seal"]);
    for other in [&bob, &team.admin] {
        other.allow(&copy).is_problem(404, "not_found");
    }
    ann.allow(&json!({ "id": copy["id"], "seal": "00" })).is_problem(409, "wrong_seal");
    let saving = json!({ "decision": "allow", "seal": copy["seal"], "for": "always" });
    ann.call(&format!("POST {path}/answer"), saving).is_problem(400, "invalid");
    assert_eq!(allow(&ann, &copy)["answered_by"], "ann");
    running.done().ok();
    assert_eq!(laptop.read("ran"), "one  two\nthree\n");
    laptop.allow_with(&own, "").fails(126, "already allowed");

    let running = on_host(&laptop, "touch rejected");
    let copy = ann.waiting(1).remove(0);
    laptop.reject(&laptop.request(), "");
    ann.follows(&copy, "state", "rejected");
    ann.allow(&copy).is_problem(409, "settled");
    running.done().fails(126, "rejected");

    let running = on_host(&laptop, "touch rejected");
    ann.reject(&ann.waiting(1)[0]).json();
    running.done().fails(126, "Not today.");
    assert!(!laptop.has("rejected"));

    laptop.catches_up();
    let answers =
        Vec::from_iter(team.sent_entries().into_iter().filter(|it| it["event"] == "answer"));
    assert_eq!(each(&answers, "outcome"), ["allowed", "rejected", "rejected"]);
    let first = &answers[0];
    assert_eq!([&first["person"], &first["machine"]["name"]], ["ann", "laptop"]);
    assert_eq!((&first["seal"], &first["project"]), (&own["seal"], &json!(laptop.project)));
    team.world.run("log verify").ok();
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_request_is_answered_on_either_side_and_the_first_answer_wins() {
    isolated(|| {
        let team = Team::new();
        first_answer_wins(&team, &team.url);
    });
}

#[test]
#[ignore = "needs bubblewrap, OpenSSL and PostgreSQL"]
fn an_answer_at_one_instance_reaches_a_machine_at_another() {
    isolated(|| {
        let cluster = Cluster::new();
        let (team, other) = (Team::on(&cluster), cluster.world());
        first_answer_wins(&team, &other.server("serve").url);
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn offline_work_goes_on_and_the_history_catches_up_whole_even_past_its_retention() {
    isolated(|| {
        let mut team = Team::new();
        let ann = team.person("ann", "");
        let laptop = World::new();
        laptop.run("exec -- echo before joining").ok();
        team.try_join(&laptop, &ann).ok();
        laptop.catches_up();
        team.stop();
        laptop.policy("[history]\nentries = 4");
        for round in 0..10 {
            assert_eq!(laptop.run(&format!("exec -- echo {round}")).ok(), format!("{round}\n"));
        }
        laptop.approved("exec --host -- true").1.ok();
        laptop.run("broker stop").ok();
        contains(&laptop.status_comes_to_say("cannot reach"), "you can still answer here");
        laptop.run("leave").fails(125, "cannot reach");
        laptop.run("log verify").fails(125, "was not compared with the server's");
        let mut expected = laptop.list("log");
        expected.retain(|entry| !text(&entry["summary"]).contains("before joining"));
        assert_eq!(expected.len(), 1 + 10 * 3 + 4);

        team.start();
        laptop.catches_up();
        let sent = team.sent_entries();
        for field in ["at", "event", "summary"] {
            assert_eq!(each(&sent, field), each(&expected, field));
        }
        contains(&laptop.run("log verify").ok(), "The server has the same");
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn an_answer_waits_for_a_machine_that_is_out_of_reach_and_loses_to_one_given_there() {
    isolated(|| {
        let team = Team::new();
        let ann = team.person("ann", "");
        let laptop = team.laptop(&ann);
        let running = on_host(&laptop, "touch ran");
        let copy = ann.waiting(1).remove(0);
        let broker = laptop.run("broker status --json").json()["pid"].as_u64().unwrap() as u32;
        crate::support::session::send(broker, rustix::process::Signal::KILL);
        running.done().fails(125, "lost the broker");
        let sent = ann.allow(&copy);
        assert_eq!((sent.status, &sent.json()["state"]), (202, &json!("waiting")));
        ann.reject(&copy).is_problem(409, "settled");
        laptop.catches_up();
        ann.follows(&copy, "state", "broker_restarted");
        assert!(!laptop.has("ran"));
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn no_secret_and_no_prompt_reaches_the_server() {
    isolated(|| {
        let team = Team::new();
        let ann = team.person("ann", "");
        let laptop = team.laptop(&ann);
        let prompt =
            json!({ "prompt": format!("{} my private words", "Tidy up the code. ".repeat(6)) });
        laptop.hook("claude", "UserPromptSubmit", prompt);
        laptop.run("exec -- echo hunter2-very-secret ghp_0123456789abcdefghij").ok();
        let cut_in_the_middle = format!("{} hunter2-very-secret", "a".repeat(180));
        for padding in 0..12 {
            laptop
                .run(&format!(
                    "exec --intent '{} {cut_in_the_middle} {}' -- true",
                    "b".repeat(padding),
                    "c ".repeat(200)
                ))
                .ok();
        }
        laptop.run("exec -- sh -c 'cat README.md # --password swordfish9'").ok();
        let write = json!({ "file_path": laptop.path(".env"), "content": "KEY=a-new-value-77\n" });
        let writing =
            laptop.start_hook("claude", "PreToolUse", crate::support::call("c", "Write", write));
        let sending = on_host(&laptop, "echo hunter2-very-secret");
        let creating = laptop.start("exec --mode ask -- sh -c 'echo a-new-value-78 > .env.local'");
        for copy in ann.waiting(3) {
            let terms =
                ann.call(&format!("GET /requests/{}/terms", text(&copy["id"])), Value::Null);
            terms.is_problem(403, "forbidden");
            ann.allow(&copy).is_problem(403, "forbidden");
            ann.reject(&copy).json();
        }
        writing.done().ok();
        creating.done().fails(126, "Not today.");
        sending.done().fails(126, "Not today.");
        laptop.catches_up();
        assert!(each(&team.sent_entries(), "summary").contains(&"echo [hidden KEY] [redacted]"));
        let stored =
            team.world.host("cat ../.local/state/byleave/byleave.db* | tr -cd '[:print:]'");
        contains(&stored, "README.md");
        for secret in ["hunter2", "ghp_0123", "swordfish9", "a-new-value", "private words"] {
            assert!(!stored.contains(secret), "{secret}");
        }
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_revoked_machine_is_cut_off_keeps_its_policy_and_can_join_again_with_nothing_lost() {
    isolated(|| {
        let team = Team::new();
        let (ann, bob) = (team.person("ann", ""), team.person("bob", ""));
        let laptop = team.laptop(&ann);
        team.publish(1, "[lock]\nhost = 'ask'\nloosest_mode = 'sandbox'");
        let running = on_host(&laptop, "true");
        let copy = ann.waiting(1).remove(0);
        let revoke = format!("revoke {}", text(&team.machines()[0]["id"]));
        team.run_as(&bob, &revoke).fails(126, "there is no machine");
        contains(&team.run_as(&team.admin, &revoke).ok(), "laptop of ann is revoked");
        ann.allow(&copy).is_problem(409, "settled");
        laptop.status_comes_to_say("this machine has been revoked");
        laptop
            .run("exec --mode full-access --yes -- true")
            .fails(126, "no looser mode than sandbox");
        laptop.allow(&laptop.request());
        running.done().ok();

        team.try_join(&laptop, &ann).ok();
        laptop.catches_up();
        assert_eq!(each(&team.sent_entries(), "at"), each(&laptop.list("log"), "at"));
        laptop.run("exec -- echo last").ok();
        laptop.run("leave").ok();
        assert_eq!(team.sent_entries().last().unwrap()["summary"], "echo last");
        assert_eq!(each(&team.machines(), "state"), ["revoked", "left"]);
        laptop.run("exec --mode full-access --yes -- true").ok();

        let desktop = team.laptop(&bob);
        team.world.run("users remove bob").ok();
        desktop.status_comes_to_say("this machine has been revoked");
        team.world.run("users add bob").fails(125, "a removed user was named bob");
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn joining_takes_a_person_and_a_private_line_and_a_machines_token_answers_nothing() {
    isolated(|| {
        let (team, laptop) = (Team::new(), World::new());
        laptop
            .run("join http://inside.test:1")
            .fails(125, "plain HTTP is only for a server on this machine");
        laptop.run(&format!("join {}", team.url)).fails(125, "there is no token");
        team.try_join(&laptop, &team.person("bot", "--role agent"))
            .fails(126, "cannot join a machine");
        let stranger = Api { token: "byl_wrong".into(), ..team.admin.clone() };
        team.try_join(&laptop, &stranger).fails(126, "the token is unknown");
        assert_eq!(team.machines(), [] as [Value; 0]);

        let ann = team.person("ann", "");
        contains(&team.try_join(&laptop, &ann).ok(), "From now on the server gets:");
        let membership: Value =
            serde_json::from_str(&laptop.read("../.local/state/byleave/team.json")).unwrap();
        assert!(!membership.to_string().contains(&ann.token));
        let machine = Api { token: text(&membership["token"]).into(), ..ann.clone() };
        machine.call("GET /requests", Value::Null).is_problem(401, "unauthorized");
        ann.call("POST //machine/v1/leave", json!({})).is_problem(401, "unauthorized");
        let from_agent =
            laptop.approved(&format!("exec --host -- {} leave", crate::support::BYLEAVE)).1;
        from_agent.fails(126, "an agent or a job cannot leave a server");
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn an_auditor_reads_everyones_history_and_can_do_nothing_else() {
    isolated(|| {
        let team = Team::new();
        let (ann, bob) = (team.person("ann", ""), team.person("bob", ""));
        let auditor = team.person("ida", "--role auditor --groups release");
        let laptops = [team.laptop(&ann), team.laptop(&bob)];
        for (laptop, word) in laptops.iter().zip(["apples", "pears"]) {
            laptop.run(&format!("exec -- echo {word}")).ok();
            laptop.catches_up();
        }
        let found = |person: &Api, query: &str| -> Vec<String> {
            let rows = person.get(&format!("/activity?kind=command&{query}"));
            each(rows.as_array().unwrap(), "summary").into_iter().map(Into::into).collect()
        };
        assert_eq!(found(&auditor, "since=1h"), ["echo pears", "echo apples"]);
        assert_eq!(found(&auditor, "person=Ann&machine=laptop"), ["echo apples"]);
        assert_eq!(found(&bob, "search=echo"), ["echo pears"]);
        assert_eq!(found(&bob, "person=ann"), [""; 0]);
        assert_eq!(
            (found(&team.admin, "").len(), found(&team.admin, "everyone=true").len()),
            (0, 2)
        );
        for route in ["GET /activity?everyone=true", "GET /history/export"] {
            bob.call(route, Value::Null).is_problem(403, "forbidden");
        }
        let table = team.run_as(&auditor, "log --search apples --since 1h").ok();
        assert!(
            ["ann", "laptop", "project", "succeeded"].iter().all(|it| table.contains(it)),
            "{table}"
        );
        assert_eq!(team.run_as(&auditor, "machines --json").json().as_array().unwrap().len(), 2);
        assert_eq!(bob.get("/machines").as_array().unwrap().len(), 1);

        laptops[0]
            .policy("[[rule]]\ndecision = 'ask'\ncommand = ['true']\nsecond_person = 'release'");
        let _running = laptops[0].start("exec -- true");
        let copy = ann.waiting(1).remove(0);
        auditor.allow(&copy).is_problem(403, "forbidden");
        auditor.call("POST /sessions", json!({})).is_problem(403, "forbidden");
        team.run_as(&auditor, &format!("revoke {}", text(&copy["machine"]["id"])))
            .fails(126, "an auditor");
        // A token cannot keep what its user's new role lacks.
        team.world.run("users set ida --role approver").ok();
        auditor.call("GET /history/export", Value::Null).is_problem(401, "unauthorized");
    });
}

#[test]
#[ignore = "needs bubblewrap, OpenSSL and PostgreSQL"]
fn an_export_that_is_followed_misses_and_doubles_nothing() {
    isolated(|| {
        let cluster = Cluster::new();
        let team = Team::on(&cluster);
        let mut export = team.world.program(crate::support::BYLEAVE);
        export.args(["team", "export", "--follow", "--server", &team.url]);
        let following = Running::start(export.env("BYLEAVE_TOKEN", &team.admin.token), b"");
        let people = ["ann", "bob", "cat", "dan"].map(|name| team.person(name, ""));
        let mut cursor = 0;
        let mut seen = Vec::new();
        let mut read_on = || {
            let page = team
                .admin
                .call(&format!("GET /history/export?after={cursor}&limit=1000"), Value::Null);
            for line in page.body.lines() {
                seen.push(serde_json::from_str::<Value>(line).unwrap());
                cursor = seen.last().unwrap()["cursor"].as_u64().unwrap();
            }
        };
        std::thread::scope(|scope| {
            let work = |person: &Api| {
                let session = person.session();
                (0..50).for_each(|round| _ = person.ask(&session, &format!("deploy {round}")));
            };
            let workers =
                Vec::from_iter(people.iter().map(|person| scope.spawn(move || work(person))));
            while !workers.iter().all(|worker| worker.is_finished()) {
                read_on();
            }
        });
        read_on();
        assert_eq!(seen.iter().filter(|entry| entry["event"] == "decision").count(), 200);
        assert_eq!(seen, team.export());
        until(
            || following.printed().concat(),
            || (following.printed()[0].lines().count() == seen.len()).then_some(()),
        );
        team.world.run("log verify").ok();
    });
}

#[test]
#[ignore = "needs the agents, which scripts/test installs"]
fn a_real_agent_goes_on_after_an_answer_that_its_person_was_pushed_to() {
    as_ordinary_user(|| {
        let calls = vec![
            shell("claude", "echo unasked > made"),
            shell("claude", "byleave exec --host -- touch ../from-host"),
        ];
        let (rig, team) = (Rig::new("claude", calls), Team::new());
        let phone = tiny_http::Server::http("127.0.0.1:0").unwrap();
        let ann = team.person("ann", &format!("--push http://{}/", phone.server_addr()));
        team.try_join(&rig.world, &ann).ok();
        team.publish(1, "[lock]\nconfine_agent = true\nhost = 'ask'");
        let running = rig.world.start(&format!("run -- {}", rig.headless()));
        let mut push = phone.recv_timeout(std::time::Duration::from_secs(120)).unwrap().unwrap();
        let push: Value = serde_json::from_reader(push.as_reader()).unwrap();
        let (_, id) = text(&push["url"]).split_once("#request=").unwrap();
        allow(&ann, &ann.get(&format!("/requests/{id}")));
        contains(&running.done().ok(), "FINISHED-main");
        assert!(rig.world.has("made") && rig.world.has("../from-host"));
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_secret_stays_on_the_machine_however_its_file_changes_before_the_history_is_sent() {
    isolated(|| {
        let mut team = Team::new();
        let laptop = team.laptop(&team.person("ann", ""));
        laptop.write(".env", "OLD_KEY=limeFerret\nPASSWORD=\"pear\\\"Gecko$9\"\nOTHER=yamIbis7\n");
        let allowed = |line: &str| {
            let running = laptop.start(line);
            laptop.allow_with(&laptop.request(), "").ok();
            running.done().ok();
        };
        allowed("exec --host -- sed -i s/limeFerret/cherryMole/ .env");
        allowed(r#"exec --write .env -- python3 -c "open('.env', 'a').write('NEW=plumOtter')""#);
        let padding = format!("echo {} >/dev/null", "a".repeat(1600));
        laptop.run(&format!("exec --mode ask --wait 0 -- sh -c '{padding}; echo A=figBadger >> .env.b; {padding}'")).fails(126, "Not approved");
        team.stop();
        laptop.run(r#"exec -- echo 'pear"Gecko$9' yamIbis7"#).ok();
        laptop.run("broker stop").ok();
        laptop.host("rm .env");
        team.start();
        laptop.catches_up();
        let sent = team.sent_entries();
        for summary in [
            "echo '[hidden PASSWORD]' [hidden OTHER]",
            "[hidden: a command that writes .env] sed …",
        ] {
            assert!(each(&sent, "summary").contains(&summary), "{:?}", each(&sent, "summary"));
        }
        let stored =
            team.world.host("cat ../.local/state/byleave/byleave.db* | tr -cd '[:print:]'");
        for secret in ["limeFerret", "cherryMole", "plumOtter", "figBadger", "Gecko", "yamIbis"] {
            assert!(!stored.contains(secret), "{secret}");
        }
    });
}
