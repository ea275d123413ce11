//! The server on a network: TLS, other sites, limits, pushes, metrics and logs.

use crate::support::isolation::isolated;
use crate::support::{World, contains, text, until};
use serde_json::{Value, json};

/// `ca.pem`, and `cert.pem` with `key.pem` for localhost.
pub fn make_certificates(world: &World) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    world.host(&format!(
        "{new} -subj /CN=authority -keyout ca.key -out ca.pem && \
         {new} -subj /CN=localhost -keyout key.pem -out cert.pem \
         -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=DNS:localhost"
    ));
}

#[test]
#[ignore = "needs OpenSSL, curl and bubblewrap; scripts/test runs it"]
fn any_address_but_loopback_needs_tls() {
    crate::support::isolation::isolated(|| {
        let world = World::new();
        make_certificates(&world);
        for (flags, saying) in [
            ("", "--tls-cert"),
            ("--tls-cert cert.pem --tls-key key.pem", "--url"),
            ("--behind-proxy --url http://team.test", "https://"),
            ("--tls-cert cert.pem --tls-key README.md --url https://team.test", "README.md"),
        ] {
            world.run(&format!("web --listen 0.0.0.0:8443 {flags}")).fails(125, saying);
        }
        world.host("sed -i 's/$/\\r/' cert.pem key.pem");
        let server = world.server(
            "web --listen 0.0.0.0:8443 --tls-cert cert.pem --tls-key key.pem --url \
            https://localhost:8443",
        );
        for version in ["--http1.1", "--http2"] {
            contains(
                &world.host(&format!(
                    "curl -sf {version} --cacert ca.pem --oauth2-bearer {} {}/api/v1/me",
                    server.token, server.url
                )),
                "admin",
            );
        }
        let proxied =
            world.server("web --listen 0.0.0.0:8080 --behind-proxy --url https://team.test");
        let api = crate::support::server::Api {
            url: "http://127.0.0.1:8080".into(),
            ..proxied.api(&proxied.token)
        };
        api.with("host", "team.test").with("origin", "https://team.test").get("/me");
    });
}

#[test]
fn other_sites_and_bad_input_get_problems() {
    let world = World::new();
    let server = world.server("web");
    let api = server.api(&server.token);
    for (name, value) in [
        ("host", "rebound.test"),
        ("host", "localhost.rebound.test"),
        ("origin", "http://localhost:1"),
        ("origin", "null"),
    ] {
        for route in ["GET //", "GET /me"] {
            api.with(name, value).call(route, Value::Null).is_problem(403, "forbidden");
        }
    }
    let page = api.with("origin", &server.url).call("GET //", Value::Null);
    contains(page.headers["content-security-policy"].to_str().unwrap(), "frame-ancestors 'none'");
    let actions = format!("POST /sessions/{}/actions", api.session());
    let (deep, long) = (
        format!(r#"{{"tool":"t","reads":{}}}"#, "[".repeat(100_000)),
        json!({ "tool": "t".repeat(300) }).to_string(),
    );
    for (route, body, status, code) in [
        ("POST /sessions", "{", 400, "invalid"),
        ("POST /sessions", r#"{"mode":"yolo"}"#, 400, "invalid"),
        ("POST /sessions", r#"{"workspace":"/"}"#, 400, "invalid"),
        ("POST /sessions", &" ".repeat((8 << 20) + 1), 413, "too_large"),
        (&actions, &deep, 400, "invalid"),
        (&actions, &long, 400, "invalid"),
        ("GET /requests?limit=0", "", 400, "invalid"),
        ("GET /requests?limit=many", "", 400, "invalid"),
        ("GET /requests/%27%3B--", "", 404, "not_found"),
        ("GET /nothing", "", 404, "not_found"),
        ("DELETE /me", "", 405, "invalid"),
    ] {
        api.try_raw(route, body).unwrap().is_problem(status, code);
    }
}

#[test]
fn a_flood_is_refused_without_locking_the_approver_out() {
    let world = World::new();
    let server = world.server("serve --rate 1");
    let [agent, approver] = ["agent", "approver"].map(|role| server.api(&world.token("ann", role)));
    for api in [agent, server.api("byl_guess")] {
        let refused = (0..1000)
            .map(|_| api.call("GET /me", Value::Null))
            .find(|answered| answered.status == 429);
        refused.unwrap().is_problem(429, "too_many");
    }
    approver.get("/me");
}

#[test]
fn a_push_carries_a_link_and_no_content_and_logs_carry_no_secret() {
    let world = World::new();
    let phone = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}", phone.server_addr());
    let servers = [(); 2].map(|()| world.server(&format!("serve --push {url}/hook")));
    let api = servers[0].api(&world.token("ann", "admin"));
    world.run(&format!("users set ann --push ntfy:{url}/topic")).ok();
    // A push that both servers sent would come before those of the second request.
    let requests = ["private-words", "more-private-words"].map(|command| {
        let request = api.ask(&api.session(), command);
        for path in ["/topic", "/hook"] {
            let (mut push, mut body) = (
                phone.recv_timeout(std::time::Duration::from_secs(40)).unwrap().unwrap(),
                String::new(),
            );
            push.as_reader().read_to_string(&mut body).unwrap();
            let whole = format!("{:?} {body}", push.headers());
            assert!(
                push.url() == path && !whole.contains("private") && !whole.contains("byl_"),
                "{whole}"
            );
            contains(&body, &format!("/#request={}", text(&request["id"])));
        }
        request
    });

    // Whoever is given a session hears of what already waits in it, and nobody else hears of it again.
    world.run(&format!("users add bob --push {url}/bob")).ok();
    world.run(&format!("users give bob {}", text(&requests[1]["session"]))).ok();
    let (mut push, mut body) =
        (phone.recv_timeout(std::time::Duration::from_secs(40)).unwrap().unwrap(), String::new());
    push.as_reader().read_to_string(&mut body).unwrap();
    assert!(push.url() == "/bob" && body.contains(text(&requests[1]["id"])), "{body}");

    api.allow(&requests[0]).json();
    let ticket = api.ticket(&requests[0]);
    api.post("/claims", ticket.clone());
    api.call(&format!("GET /{0}?token={0}", api.token), Value::Null);
    assert_eq!(servers[0].api("").call("GET //healthz", Value::Null).body, "ok\n");
    servers[0]
        .api(&world.token("ann", "approver"))
        .call("GET //metrics", Value::Null)
        .is_problem(403, "forbidden");
    let (metrics, log) =
        (api.call("GET //metrics", Value::Null).body, servers[0].running.printed()[1].clone());
    contains(&metrics, "byleave_waiting_requests 1\n");
    contains(
        &metrics,
        r#"byleave_http_calls_total{method="POST",route="/api/v1/claims",status="200"} 1"#,
    );
    assert!(
        log.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .any(|line| line["route"] == "/api/v1/claims")
    );
    for secret in [&api.token, text(&ticket["ticket"]), "private"] {
        assert!(!log.contains(secret) && !metrics.contains(secret), "{log}");
    }
}

#[test]
#[ignore = "needs Python; scripts/test runs it"]
fn only_the_personal_tray_opens_a_port_and_only_one_that_the_job_listens_on() {
    isolated(|| {
        let world = World::new();
        world.run("exec --session s -- sh -c 'python3 -m http.server 8000 &'").ok();
        let (web, team) = (world.server("web"), world.server("serve"));
        let (own, admin) = (web.api(&web.token), team.api(&world.token("ann", "admin")));
        assert_eq!(own.get("/me")["can_open_ports"], true);
        assert_eq!(admin.get("/me")["can_open_ports"], false);
        let job = format!("/jobs/{}", text(&own.get("/jobs")[0]["id"]));
        let lists = |opened_as: Value| {
            let ports = json!([{ "number": 8000, "opened_as": opened_as }]);
            until(|| own.get(&job).to_string(), || (own.get(&job)["ports"] == ports).then_some(()));
        };
        let is_open = || std::net::TcpStream::connect("127.0.0.1:8000").is_ok();
        lists(Value::Null);
        assert_eq!(own.get(&job)["service"], true);

        let open = format!("PUT {job}/ports/8000");
        web.api("").call(&open, Value::Null).is_problem(401, "unauthorized");
        own.with("origin", "http://localhost:8000")
            .call(&open, Value::Null)
            .is_problem(403, "forbidden");
        admin.call(&open, Value::Null).is_problem(403, "forbidden");
        own.call(&format!("PUT {job}/ports/8001"), Value::Null).is_problem(404, "not_found");
        own.call(&format!("PUT {job}/ports/65536"), Value::Null).is_problem(400, "invalid");
        assert!(!is_open());

        for _ in 0..2 {
            assert_eq!(
                own.call(&open, Value::Null).json(),
                json!({ "number": 8000, "opened_as": 8000 })
            );
        }
        lists(json!(8000));
        assert!(is_open());
        for _ in 0..2 {
            assert_eq!(own.call(&format!("DELETE {job}/ports/8000"), Value::Null).status, 204);
        }
        lists(Value::Null);
        assert!(!is_open());
        own.post(&format!("{job}/cancel"), Value::Null);
    });
}
