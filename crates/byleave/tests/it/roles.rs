//! Every route with every role and with a second owner.

use crate::support::server::{Api, http};
use crate::support::{World, text};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// A route, and its status for the owner's agent, approver and admin, another admin, and an approver who was given the
/// session.
const ROUTES: &[(&str, [u16; 5])] = &[
    ("GET /me", [200; 5]),
    ("GET /sessions", [200; 5]),
    ("POST /sessions", [200; 5]),
    ("GET /sessions/{id}", [200, 200, 200, 404, 200]),
    ("DELETE /sessions/{id}", [204, 204, 204, 404, 403]),
    ("PUT /sessions/{id}/mode", [403, 403, 200, 404, 403]),
    ("DELETE /sessions/{id}/turns/{turn}", [204, 204, 204, 404, 403]),
    ("PUT /sessions/{id}/approvers/{user}", [403, 200, 200, 404, 403]),
    ("DELETE /sessions/{id}/approvers/{user}", [403, 200, 200, 404, 403]),
    ("POST /sessions/{id}/actions", [200, 200, 200, 404, 403]),
    ("POST /claims", [200, 200, 200, 404, 404]),
    ("GET /requests", [200; 5]),
    ("GET /requests/{id}", [200, 200, 200, 404, 200]),
    ("GET /requests/{id}/terms", [200, 200, 200, 404, 200]),
    ("GET /requests/{id}/outcome", [200, 200, 200, 404, 403]),
    ("POST /requests/{id}/answer", [403, 200, 200, 404, 200]),
    ("GET /jobs", [200; 5]),
    ("POST /jobs", [201, 201, 201, 404, 403]),
    ("GET /jobs/{id}", [200, 200, 200, 404, 200]),
    ("GET /jobs/{id}/output", [200, 200, 200, 404, 200]),
    ("POST /jobs/{id}/cancel", [200, 200, 200, 404, 200]),
    ("PUT /jobs/{id}/ports/{number}", [403; 5]),
    ("DELETE /jobs/{id}/ports/{number}", [403; 5]),
    ("GET /rules", [200; 5]),
    ("DELETE /rules/{id}", [403, 204, 204, 404, 204]),
    ("GET /history", [200; 5]),
    ("GET /activity", [200; 5]),
    ("GET /activity/{number}", [200; 5]),
    ("GET /sessions/{id}/story", [200, 200, 200, 404, 200]),
    ("GET /sessions/{id}/changes", [403; 5]),
    ("POST /sessions/{id}/undo", [403; 5]),
    ("GET /suggestions", [200; 5]),
    ("POST /suggestions/{id}/accept", [403, 200, 200, 404, 404]),
    ("POST /pairings", [403, 200, 200, 200, 200]),
    ("GET /devices", [200; 5]),
    ("DELETE /devices/{id}", [403, 204, 204, 404, 404]),
    ("GET /events", [200; 5]),
    ("GET /history/export", [403, 403, 200, 200, 403]),
    ("GET /machines", [200; 5]),
    ("POST /machines/{id}/revoke", [403, 200, 200, 200, 404]),
    // The second admin is too late with the same version.
    ("PUT /policy", [403, 403, 200, 400, 403]),
    ("GET /policy", [200; 5]),
    ("POST /policy/trials", [403, 403, 200, 200, 403]),
    ("POST /sign-in/terminal", [403, 204, 204, 204, 204]),
    ("DELETE /sign-in", [204; 5]),
];

/// Those that take no token have their own tests.
const WITHOUT_TOKEN: [&str; 4] =
    ["POST /devices", "GET /sign-in", "POST /sign-in/provider", "POST /sign-in/provider/token"];

/// Where an admin sees what is someone else's.
const OVERSIGHT: [&str; 5] = [
    "GET /activity/{number}",
    "GET /history/export",
    "GET /machines",
    "POST /machines/{id}/revoke",
    "GET /policy",
];

/// One of everything, in a new session of the owner's.
struct Scene {
    session: String,
    request: Value,
    ticket: Value,
    job: Value,
    rule: Value,
}

impl Scene {
    fn new(owner: &Api) -> Self {
        let session = owner.session();
        owner.call(&format!("PUT /sessions/{session}/approvers/given"), Value::Null).json();
        let granted = owner.ask(&session, "granted");
        owner.post(
            &format!("/requests/{}/answer", text(&granted["id"])),
            json!({ "decision": "allow", "seal": granted["seal"], "for": "session" }),
        );
        Self {
            request: owner.ask(&session, "waiting"),
            ticket: owner.ticket(&granted),
            job: owner.post(
                "/jobs",
                json!({ "language": "shell", "source": "true", "session": session }),
            ),
            rule: owner.get(&format!("/rules?session={session}"))[0].clone(),
            session,
        }
    }

    /// The id that a route takes. What only a few routes need is made here.
    fn id_for(&self, owner: &Api, route: &str) -> String {
        let id = match route.split('/').nth(1).filter(|_| route.contains('{')) {
            Some("requests") => self.request["id"].clone(),
            Some("jobs") => self.job["id"].clone(),
            Some("rules") => self.rule["id"].clone(),
            Some("activity") => owner.get("/activity?limit=1")[0]["number"].to_string().into(),
            Some("suggestions") => {
                let fetch =
                    json!({ "tool": "fetch", "connects": [format!("{}.example", self.session)] });
                let asked = owner.post(&format!("/sessions/{}/actions", self.session), fetch);
                owner.allow(&owner.get(&format!("/requests/{}", text(&asked["request"])))).json();
                let all = owner.get("/suggestions");
                let is_for_host = |it: &&Value| it["scope"][0]["subject"] == "domain";
                all.as_array().unwrap().iter().find(is_for_host).unwrap()["id"].clone()
            }
            Some("devices") => {
                let link = owner.post("/pairings", Value::Null)["link"].clone();
                let code = text(&link).split_once("#pair=").unwrap().1;
                owner.post("/devices", json!({ "code": code, "name": "phone" }))["id"].clone()
            }
            Some("machines") => {
                let register = json!({
                    "name": "laptop", "home": "/home/ann", "software": { "version": "1" },
                    "head": { "position": 0, "link": "" },
                });
                let post = http()
                    .post(format!("{}/machine/v1/register", owner.url))
                    .header("authorization", format!("Bearer {}", owner.token));
                let joined: Value =
                    post.send_json(register).unwrap().body_mut().read_json().unwrap();
                joined["machine"]["id"].clone()
            }
            _ => self.session.clone().into(),
        };
        text(&id).to_owned()
    }

    fn visit(&self, api: &Api, route: &str, id: &str) -> (u16, String) {
        if route == "GET /events" {
            let get = http()
                .get(format!("{}/api/v1/events", api.url))
                .header("authorization", format!("Bearer {}", api.token));
            return (get.call().unwrap().status().as_u16(), String::new());
        }
        let membership: Value = serde_json::from_str(include_str!("../data/team-1.json")).unwrap();
        let body = match route.rsplit('/').next().filter(|_| route.starts_with('P')) {
            Some("sessions" | "undo") => json!({}),
            Some("mode") => json!({ "mode": "full-access", "accept_warning": true }),
            Some("policy") => membership["policy"].clone(),
            Some("trials") => json!({ "text": membership["policy"]["text"] }),
            Some("terminal") => {
                json!({ "digest": byleave_core::text::digest(&api.token).chars().rev().collect::<String>() })
            }
            Some("actions") => json!({ "tool": "t" }),
            Some("claims") => self.ticket.clone(),
            Some("answer") => json!({ "decision": "allow", "seal": self.request["seal"] }),
            Some("jobs") => {
                json!({ "language": "shell", "source": "true", "session": self.session })
            }
            _ => Value::Null,
        };
        let route = route
            .replace("{id}", id)
            .replace("{turn}", "t")
            .replace("{user}", "given")
            .replace("activity/{number}", &format!("activity/{id}"))
            .replace("{number}", "8000");
        let answered = api.call(&route, body);
        (answered.status, answered.body)
    }

    fn state(&self, owner: &Api) -> [Value; 5] {
        ["sessions", "requests", "jobs", "rules", "history"]
            .map(|list| owner.get(&format!("/{list}?session={}", self.session)))
    }
}

#[test]
fn every_route_answers_every_role_as_it_should() {
    let world = World::new();
    world.policy("[jobs]\nworkers = 0");
    let server = world.server("serve --rate 100000");
    let callers = [
        ("ann", "agent"),
        ("ann", "approver"),
        ("ann", "admin"),
        ("bob", "admin"),
        ("given", "approver"),
    ];
    let callers = callers.map(|(user, role)| server.api(&world.token(user, role)));
    let (owner, stranger) = (&callers[2], &callers[3]);

    let auditor = server.api(&world.token("eve", "auditor"));

    let document = server.api("").get("/openapi.json");
    let paths = document["paths"].as_object().unwrap().iter();
    let described = paths.flat_map(|(path, item)| {
        item.as_object()
            .unwrap()
            .keys()
            .map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(
        described.collect::<BTreeSet<_>>(),
        ROUTES.iter().map(|(route, _)| *route).chain(WITHOUT_TOKEN).map(String::from).collect()
    );

    for (route, statuses) in ROUTES {
        let refused = [(server.api(""), 401), (server.api("byl_unknown"), 401)];
        let mut scene = Scene::new(owner);
        for (index, (caller, expected)) in
            refused.into_iter().chain(callers.iter().cloned().zip(*statuses)).enumerate()
        {
            let id = scene.id_for(owner, route);
            let (before, (status, body)) = (scene.state(owner), scene.visit(&caller, route, &id));
            assert_eq!(status, expected, "{route} by caller {index}: {body}");
            assert!(
                caller.token != stranger.token
                    || status == 404
                    || OVERSIGHT.contains(route)
                    || !body.contains("\"ann\"") && !body.contains(&scene.session),
                "{route}: {body}"
            );
            if status >= 400 || route.starts_with("GET") {
                assert_eq!(scene.state(owner), before, "{route} by caller {index}");
            } else {
                scene = Scene::new(owner);
            }
        }
        let is_of_own_token = route.contains("/sign-in") || *route == "POST /pairings";
        if !route.starts_with("GET") && !is_of_own_token {
            let (status, body) = scene.visit(&auditor, route, &scene.id_for(owner, route));
            assert!([403, 404].contains(&status), "{route} by an auditor: {status} {body}");
        }
        assert_eq!(scene.visit(owner, "POST /claims", "").0, 200, "{route} destroyed a grant");
    }
}

#[test]
fn a_demoted_admins_session_loses_full_access_at_its_next_claim() {
    let world = World::new();
    let server = world.server("serve");
    let (admin, agent) =
        (server.api(&world.token("ann", "admin")), server.api(&world.token("ann", "agent")));
    agent
        .call("POST /sessions", json!({ "mode": "full-access", "accept_warning": true }))
        .is_problem(403, "forbidden");
    admin.call("POST /sessions", json!({ "mode": "full-access" })).is_problem(400, "invalid");
    assert_eq!(admin.get("/sessions"), json!([]));
    let at = format!(
        "/sessions/{}",
        text(
            &admin.post("/sessions", json!({ "mode": "full-access", "accept_warning": true }))["id"]
        )
    );
    let ask =
        || agent.post(&format!("{at}/actions"), json!({ "tool": "shell", "command": "rm -r x" }));
    let ticket = json!({ "ticket": ask()["ticket"] });
    world.run("users set ANN --role approver").ok();
    agent.call("POST /claims", ticket).is_problem(409, "settled");
    assert_eq!(
        [&agent.get(&at)["mode"], &ask()["status"], &admin.get("/me")["role"]],
        ["sandbox", "waiting", "approver"]
    );

    agent.call(&format!("PUT {at}/mode"), json!({ "mode": "ask-always" })).json();
    agent
        .call(&format!("PUT {at}/mode"), json!({ "mode": "sandbox" }))
        .is_problem(403, "forbidden");
}

#[test]
fn tokens_are_stored_hashed_and_can_be_revoked() {
    let world = World::new();
    let server = world.server("serve");
    let (first, second) =
        (server.api(&world.token("ann", "approver")), server.api(&world.token("ann", "agent")));
    let request = first.ask(&first.session(), "make");
    assert_eq!(world.host(&format!("grep -rl {} ~/.local | wc -l", first.token)), "0\n");
    let id = world
        .list("tokens list")
        .into_iter()
        .find(|token| token["role"] == "approver")
        .unwrap()["id"]
        .clone();
    world.run(&format!("tokens revoke {}", text(&id))).ok();
    first.allow(&request).is_problem(401, "unauthorized");
    second.get("/me");
    world.run("users remove ann").ok();
    second.call("GET /me", Value::Null).is_problem(401, "unauthorized");
    assert_eq!(world.state(&request), "session_ended");
    world.run("users add Ann").fails(125, "would inherit");
    world.run("users add ../x").fails(125, "letters, digits");
    world.run("users add bob --role agent").ok();
    world.run("tokens add bob --role admin").fails(125, "cannot have more");
}

#[test]
fn a_local_session_is_closed_to_the_api_until_it_is_given() {
    let world = World::new();
    let server = world.server("serve");
    let ann = server.api(&world.token("ann", "admin"));
    let (running, request) = (world.start("exec --session s --mode ask -- ls"), world.request());
    ann.allow(&request).is_problem(404, "not_found");
    world.run(&format!("users give ann {}", text(&request["session"]))).ok();
    let (agent, at) =
        (server.api(&world.token("ann", "agent")), format!("/requests/{}", text(&request["id"])));
    agent.call(&format!("GET {at}"), Value::Null).is_problem(404, "not_found");
    assert_eq!(agent.get("/requests"), json!([]));
    let always = json!({ "decision": "allow", "seal": request["seal"], "for": "always" });
    ann.call(&format!("POST {at}/answer"), always).is_problem(403, "forbidden");
    ann.allow(&request).json();
    running.done().ok();
    let code = json!({ "language": "shell", "source": "true", "session": request["session"] });
    ann.call("POST /jobs", code).is_problem(403, "forbidden");
}

#[test]
fn a_scope_that_amounts_to_full_access_needs_an_admin_who_accepts_the_warning() {
    let world = World::new();
    let server = world.server("serve");
    let [approver, admin] = ["approver", "admin"].map(|role| server.api(&world.token("ann", role)));
    let save = |api: &Api, also: Value, accept_warning: Option<bool>| {
        let request = api.ask(&api.session(), "make all");
        let scope = json!([{ "subject": "command", "patterns": ["make all"], "host": true }, also]);
        let mut answer =
            json!({ "decision": "allow", "seal": request["seal"], "for": "turn", "scope": scope });
        if let Some(accepts) = accept_warning {
            answer["accept_warning"] = accepts.into();
        }
        api.call(&format!("POST /requests/{}/answer", text(&request["id"])), answer)
    };
    let any_command = json!({ "subject": "command", "patterns": ["ls", "bash *"], "host": true });
    let any_file = json!({ "subject": "write", "patterns": ["/"] });
    let any_domain = json!({ "subject": "domain", "patterns": ["*"] });
    for rule in [&any_command, &any_file] {
        save(&approver, rule.clone(), Some(false)).is_problem(403, "forbidden");
        save(&approver, rule.clone(), Some(true)).is_problem(403, "forbidden");
        save(&admin, rule.clone(), Some(false)).is_problem(400, "wide_scope");
    }
    save(&approver, any_domain.clone(), Some(false)).is_problem(400, "wide_scope");
    assert_eq!(admin.get("/rules"), json!([]));
    save(&approver, any_domain, Some(true)).json();
    // A program that was written before there was a warning.
    save(&admin, any_command, None).json();
}
