//! A request records whether its approval was used, and if not, why.

use crate::approvals::{claim, granted};
use crate::support::{World, contains, text};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

fn claim_of(world: &World) -> (Value, Value) {
    let id = world.list("log --kind asked")[0]["request"].clone();
    let request = world.run(&format!("show {} --json", text(&id))).json();
    (request["claim"].clone(), request["claim_reason"].clone())
}

#[test]
fn allow_and_show_say_what_then_happened() {
    for (script, told) in [("true", "It was started."), ("false", "Nothing ran: the content of")] {
        let world = World::new();
        world.write("deploy.sh", "true");
        let (asker, request) = (world.start("exec --host -- sh deploy.sh"), world.request());
        world.write("deploy.sh", script);
        let start = Instant::now();
        let said = world.allow_with(&request, "").ok();
        // On a machine so busy that the claim outlasts the wait for it, `allow` can only say that.
        let gave_up = start.elapsed() >= Duration::from_secs(2) && said.contains("not started");
        assert!(said.contains(told) || gave_up, "{said}");
        match script {
            "true" => asker.done().ok(),
            _ => asker.done().fails(126, "deploy.sh changed after the action was approved"),
        };
        contains(&world.run(&format!("show {}", text(&request["id"]))).ok(), told);
    }
}

#[test]
fn a_refused_claim_can_still_succeed() {
    let world = World::new();
    world.write("deploy.sh", "true");
    let wrapper = granted(&world, "byleave exec --host -- sh deploy.sh");
    assert_eq!(claim_of(&world), (json!("pending"), Value::Null));
    world.write("deploy.sh", "false");
    claim(&world, &wrapper).fails(126, "changed");
    assert_eq!(claim_of(&world).0, "refused");
    world.write("deploy.sh", "true");
    claim(&world, &wrapper).ok();
    claim(&world, &wrapper).fails(126, "already used");
    assert_eq!(claim_of(&world), (json!("claimed"), Value::Null));
}

#[test]
fn an_approval_that_ends_unused_says_why() {
    type End = fn(&World);
    let ends: [(&str, End); 4] = [
        ("its turn", |world| _ = world.hook("claude", "Stop", json!({}))),
        ("its session", |world| _ = world.hook("claude", "SessionEnd", json!({}))),
        ("mode changed", |world| _ = world.run("mode s ask").ok()),
        ("broker restarted", |world| _ = world.run("broker stop").ok()),
    ];
    for (why, end) in ends {
        let world = World::new();
        world.hook("claude", "UserPromptSubmit", json!({}));
        granted(&world, "cat .env");
        end(&world);
        let (state, reason) = claim_of(&world);
        assert_eq!(state, "refused");
        contains(text(&reason), why);
    }
}

#[test]
fn the_api_tells_of_a_claim_without_repeating_the_answer() {
    let world = World::new();
    let server = world.server("serve");
    let ann = server.api(&world.token("ann", "approver"));
    let request = ann.ask(&ann.session(), "make");
    let mut events = crate::api::events(&ann, None);
    events.next();
    assert_eq!(ann.allow(&request).json()["claim"], "pending");
    ann.post("/claims", ann.ticket(&request));
    let about_it = events.filter(|(_, _, data)| data["id"] == request["id"]);
    let seen: Vec<_> = about_it
        .take(2)
        .map(|(_, name, data)| format!("{name} {}", text(&data["state"])))
        .collect();
    assert_eq!(seen, ["request allowed", "claim claimed"]);
    assert_eq!(ann.get(&format!("/requests/{}", text(&request["id"])))["claim"], "claimed");
}
