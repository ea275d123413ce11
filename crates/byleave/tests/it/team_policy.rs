//! The policy that a server hands out, and all that a server can and cannot do to a machine.

use crate::support::isolation::isolated;
use crate::support::person::each;
use crate::support::team::{Team, heading};
use crate::support::{World, contains, text, until};
use serde_json::{Value, json};
use std::sync::mpsc::{Receiver, Sender, channel};

const MEMBERSHIP: &str = "../.local/state/byleave/team.json";
const NO_CURL: &str =
    "[[rule]]\ndecision = 'deny'\ncommand = ['curl *']\nmessage = 'Use the mirror.'\n";

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_policy_is_signed_by_an_admin_rises_in_version_and_holds_offline() {
    isolated(|| {
        let mut team = Team::new();
        let ann = team.person("ann", "");
        let laptop = team.laptop(&ann);
        team.publish(2, &NO_CURL.replace('\n', "\r\n"));
        team.world.host("openssl genpkey -algorithm ed25519 -out ../other.key");
        let own_key = "--key ../signing.key";
        for (policy, flags, status, cause) in [
            (heading(2), own_key, 126, "a version has to rise"),
            (heading(3), "--key ../other.key", 126, "machines trust only the key"),
            (heading(3), "--key README.md", 125, "openssl genpkey"),
            (heading(3).replace("2999", "2020"), own_key, 126, "has expired already"),
            (NO_CURL.into(), own_key, 125, "needs a `version` and `expires`"),
            (heading(3) + "[notify]\ncommand = ['sh']", own_key, 125, "cannot name a `command`"),
            (
                heading(3) + "[[credential]]\nenv = 'A'\nhosts = ['a.test']\ncommand = ['sh']",
                own_key,
                125,
                "cannot name a `command`",
            ),
        ] {
            team.try_publish(&policy, flags).fails(status, cause);
        }
        let published = ann.get("/policy");
        let forged = json!({ "text": heading(3), "key": published["key"], "signature": published["signature"] });
        team.admin.call("PUT /policy", forged).is_problem(400, "invalid");
        team.world.write("../draft.toml", heading(3));
        team.run_as(&ann, "publish ../draft.toml --key ../signing.key")
            .fails(126, "cannot try or publish a policy");
        contains(&team.run_as(&ann, "policy").ok(), "Use the mirror.");

        team.try_publish(&heading(3), "--key ../other.key --replace-key").ok();
        laptop.status_comes_to_say("version 3 is not used");
        until(
            || "the problem".into(),
            || team.machines()[0]["policy_problem"].is_string().then_some(()),
        );
        contains(&team.try_join(&laptop, &ann).ok(), "(Acme version 2)");
        let new_key = ann.get("/policy")["key"].clone();
        let (other, old_key) = (World::new(), text(&published["key"]));
        team.try_join_with(&other, &ann, &["--key", old_key])
            .fails(126, "no policy that is signed with the key");
        team.stop();
        laptop.run("broker stop").ok();
        laptop
            .run("exec -- curl x")
            .fails(126, "denied by the organisation's policy (Acme version 2):5. Use the mirror.");

        let whole = laptop.read(MEMBERSHIP);
        laptop.write(MEMBERSHIP, whole.replace("curl *", "wget *"));
        laptop.run("exec -- true").fails(125, "its signature does not match its text");
        laptop.write(MEMBERSHIP, whole);
        team.start();
        contains(
            &team.try_join_with(&laptop, &ann, &["--key", text(&new_key)]).ok(),
            "(Acme version 3)",
        );
        assert_eq!(laptop.decision("", "curl x"), "allow");
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_draft_is_tried_against_everyones_history_and_changes_nothing() {
    isolated(|| {
        let team = Team::new();
        let (ann, bob) = (team.person("ann", ""), team.person("bob", ""));
        let laptops = [team.laptop(&ann), team.laptop(&bob)];
        for laptop in &laptops {
            laptop.policy("[[rule]]\ndecision = 'allow'\ncommand = ['uname']\nhost = true\n[[rule]]\ndecision = 'deny'\ncommand = ['rm *']");
            for line in ["-- curl --version", "--host -- uname", "-- ls"] {
                laptop.run(&format!("exec {line}")).ok();
            }
            laptop.run("exec -- rm x").fails(126, "Denied by policy");
            laptop.run("exec -- touch --token=abcdefgh").fails(1, "unrecognized option");
        }
        laptops[0].run("exec --mode full-access --yes -- date").ok();
        laptops[1].approved("exec -- cat ../notes/todo.txt").1.ok();
        laptops.iter().for_each(World::catches_up);
        let changes = |draft: &str| -> Vec<String> {
            team.world.write("../draft.toml", heading(1) + draft);
            let changes = team.run_as(&team.admin, "test ../draft.toml --json").json();
            let shown = |it: &Value| {
                let [summary, was, now] =
                    ["summary", "was", "would_be"].map(|field| text(&it[field]));
                format!("{summary}: {was} to {now} for {}", it["people"])
            };
            changes.as_array().unwrap().iter().map(shown).collect()
        };
        assert_eq!(changes(""), [""; 0]);
        assert_eq!(changes(NO_CURL), [r#"curl --version: allow to deny for ["ann","bob"]"#]);
        assert_eq!(
            changes("[lock]\nmay_add = ['command']"),
            [r#"uname: allow to ask for ["ann","bob"]"#]
        );
        assert_eq!(
            changes("[lock]\nloosest_mode = 'sandbox'"),
            [r#"date: allow to ask for ["ann"]"#]
        );
        assert_eq!(
            changes("[[rule]]\ndecision = 'allow'\nread = ['~/notes/**']"),
            [r#"cat ../notes/todo.txt: ask to allow for ["bob"]"#]
        );
        let second_person = "[[rule]]\ndecision = 'ask'\ncommand = ['cat *']\nsecond_person = 'x'";
        assert_eq!(changes(second_person), [r#"cat ../notes/todo.txt: ask to ask for ["bob"]"#]);
        contains(
            &team.run_as(&team.admin, "test ../draft.toml").ok(),
            "1 of 12 decisions would change",
        );
        team.run_as(&ann, "test ../draft.toml").fails(126, "cannot try or publish a policy");
        team.admin.call("GET /policy", Value::Null).is_problem(404, "not_found");
    });
}

/// Stands where the server was, and answers each poll with the next delivery. It passes on what each poll says.
fn impersonate(url: &str) -> (Sender<Value>, Receiver<Value>) {
    let server = tiny_http::Server::http(url.trim_start_matches("http://")).unwrap();
    let ((deliver, deliveries), (tell, polls)) = (channel::<Value>(), channel());
    std::thread::spawn(move || {
        for mut request in server.incoming_requests().filter(|it| it.url().ends_with("/poll")) {
            tell.send(serde_json::from_reader(request.as_reader()).unwrap()).unwrap();
            let Ok(delivery) = deliveries.recv() else { return };
            request.respond(tiny_http::Response::from_string(delivery.to_string())).unwrap();
        }
    });
    (deliver, polls)
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_machine_takes_from_a_server_only_an_answer_to_its_own_seal_and_a_newer_signed_policy() {
    isolated(|| {
        let mut team = Team::new();
        let laptop = team.laptop(&team.person("ann", ""));
        team.publish(1, "");
        let old = team.admin.get("/policy");
        team.publish(2, &format!("{NO_CURL}[[rule]]\ndecision = 'ask'\ncommand = ['touch second']\nsecond_person = 'release'"));
        let mut altered = team.admin.get("/policy");
        altered["text"] = heading(9).into();
        team.stop();
        let _first = laptop.start("exec --host -- touch first");
        laptop.requests(1);
        let _second = laptop.start("exec --host -- touch second");
        let [first, second] = <[Value; 2]>::try_from(laptop.requests(2)).unwrap();
        let (deliver, polls) = impersonate(&team.url);
        polls.recv().unwrap();
        let exchange =
            |delivery: Value| deliver.send(delivery).map(|()| polls.recv().unwrap()).unwrap();

        for (policy, cause) in
            [(old, "a version has to rise"), (altered, "does not match its text")]
        {
            let poll = exchange(json!({ "answers": [], "policy": [9, policy] }));
            contains(text(&poll["software"]["policy_problem"]), cause);
            assert_eq!(laptop.decision("", "curl x"), "deny");
        }
        let everything = json!({ "lifetime": "always", "accepts_warning": true,
            "scope": [{ "decision": "allow", "patterns": ["*"], "host": true }] });
        let answer = |request: &Value, seal: &Value, person: &str, groups: Value| {
            let allow = json!({ "allow": { "seal": seal, "save": everything } });
            let answer = json!({ "request": request["id"], "seal": seal, "answer": allow, "person": person, "groups": groups });
            exchange(json!({ "answers": [answer] }))["taken"][0][1].clone()
        };
        contains(
            text(&answer(&first, &second["seal"], "ann", json!([]))),
            "the seal is not this request's",
        );
        contains(
            text(&answer(&first, &first["seal"], "bob", json!([]))),
            "bob is not who has joined",
        );
        for (person, groups) in [("ann", json!(["release"])), ("bob", json!(["staff"]))] {
            contains(
                text(&answer(&second, &second["seal"], person, groups)),
                "someone else in the group release",
            );
        }
        assert_eq!(each(&laptop.list("pending"), "state"), ["waiting"; 2]);
        for _ in 0..2 {
            assert_eq!(answer(&first, &first["seal"], "ann", json!([])), Value::Null);
        }
        laptop.appears("first");
        assert_eq!((laptop.list("jobs").len(), laptop.decision("--host", "id")), (1, "ask".into()));
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_server_that_asks_for_the_history_from_before_joining_gets_none_of_it() {
    isolated(|| {
        let (team, laptop) = (Team::new(), World::new());
        laptop.run("exec -- echo private").ok();
        team.try_join(&laptop, &team.person("ann", "")).ok();
        laptop.catches_up();
        laptop.run("broker stop").ok();
        team.world.tamper(r#"UPDATE machines SET body = json_set(body, '$.head', json('{"position":0,"link":""}'))"#);
        laptop.run("exec -- echo later").ok();
        laptop.catches_up();
        let sent = team.sent_entries();
        assert!(
            each(&sent, "summary").contains(&"echo later")
                && !json!(sent).to_string().contains("private")
        );
    });
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_membership_that_a_release_stored_still_applies_its_policy() {
    isolated(|| {
        let world = World::new();
        world.write(MEMBERSHIP, include_str!("../data/team-1.json"));
        contains(&world.run("status").ok(), "Acme version 3");
        contains(&world.run("check make deploy").ok(), "someone else in the group release");
    });
}
