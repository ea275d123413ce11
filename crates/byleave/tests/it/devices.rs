//! Pairing links, and the tokens of paired devices.

use crate::support::server::{Answered, Api};
use crate::support::{World, contains, text};
use serde_json::{Value, json};

fn new_code(api: &Api) -> String {
    text(&api.post("/pairings", Value::Null)["link"]).split_once("#pair=").unwrap().1.to_owned()
}

fn pair(nobody: &Api, code: &str) -> Answered {
    nobody.call("POST /devices", json!({ "code": code, "name": "Ann's\n\u{202e}phone" }))
}

#[test]
fn a_link_pairs_one_device_until_it_is_revoked() {
    let world = World::new();
    let server = world.server("web");
    let (own, nobody) = (server.api(&server.token), server.api(""));
    let (replaced, code) = (new_code(&own), new_code(&own));
    pair(&nobody, &replaced).is_problem(401, "unauthorized");
    server.api(&code).call("GET /me", Value::Null).is_problem(401, "unauthorized");
    let answers = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| pair(&nobody, &code))).map(|thread| thread.join().unwrap())
    });
    let paired =
        Vec::from_iter(answers.iter().filter(|answer| answer.status == 200).map(Answered::json));
    assert_eq!(paired.len(), 1);
    for late in answers.iter().filter(|answer| answer.status != 200) {
        late.is_problem(401, "unauthorized");
    }
    let phone = server.api(text(&paired[0]["token"]));
    phone.get("/requests");
    phone.call("POST /pairings", Value::Null).is_problem(403, "forbidden");
    pair(&nobody, text(&paired[0]["token"])).is_problem(401, "unauthorized");

    // The owner's device is nobody on a team's server with the same database.
    let team = world.server("serve");
    team.api(&phone.token).call("GET /me", Value::Null).is_problem(401, "unauthorized");
    pair(&team.api(""), &new_code(&own)).is_problem(401, "unauthorized");
    server
        .api(&world.token("bob", "admin"))
        .call("GET /me", Value::Null)
        .is_problem(401, "unauthorized");

    assert_eq!(world.list("devices")[0]["name"], r"Ann's \u{202e}phone");
    contains(&world.run("status").ok(), "phone can answer for you");
    world.run(&format!("devices revoke {}", text(&paired[0]["id"]))).ok();
    phone.call("GET /me", Value::Null).is_problem(401, "unauthorized");
    contains(&world.run("log --kind setting").ok(), "Device revoked");
    world.run("devices pair").fails(125, "a phone cannot reach http://127.0.0.1");

    let second = server.api(text(&pair(&nobody, &new_code(&own)).json()["token"]));
    let unspent = new_code(&own);
    let _renewed = world.server("web --new-token");
    second.call("GET /me", Value::Null).is_problem(401, "unauthorized");
    pair(&nobody, &unspent).is_problem(401, "unauthorized");
}

#[test]
fn an_expired_link_pairs_nothing() {
    let world = World::new();
    let server = world.server("web --url https://laptop.test --behind-proxy");
    let link = world.run("devices pair").ok();
    let code = link.trim().strip_prefix("https://laptop.test/#pair=").unwrap();
    drop(server);
    world.run("broker stop").ok();
    let database =
        rusqlite::Connection::open(world.path("../.local/state/byleave/byleave.db")).unwrap();
    let age = "UPDATE tokens SET body = json_set(body, '$.pairs_until', '2020-01-01T00:00:00Z')";
    assert_eq!(database.execute(age, []), Ok(1));
    drop(database);
    let server = world.server("web");
    pair(&server.api(""), code).is_problem(401, "unauthorized");
}

#[test]
fn a_teams_device_has_the_role_of_the_token_that_paired_it_and_ends_with_it() {
    let world = World::new();
    let server = world.server("serve");
    let (ann, nobody) = (server.api(&world.token("ann", "approver")), server.api(""));
    let parent = world.list("tokens list").remove(0);
    let phone = server.api(text(&pair(&nobody, &new_code(&ann)).json()["token"]));
    let me = phone.get("/me");
    assert_eq!((&me["name"], &me["role"]), (&json!("ann"), &json!("approver")));
    let unspent = new_code(&ann);
    assert_eq!(world.list("tokens list").len(), 2);
    world.run(&format!("tokens revoke {}", text(&parent["id"]))).ok();
    phone.call("GET /me", Value::Null).is_problem(401, "unauthorized");
    pair(&nobody, &unspent).is_problem(401, "unauthorized");
}
