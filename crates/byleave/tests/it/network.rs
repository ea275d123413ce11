//! The proxy and the shared loopback, against servers that each test starts in a network namespace of its own.

use crate::support::isolation::isolated;
use crate::support::terminal::Terminal;
use crate::support::{BYLEAVE, Running, World, bash, contains, serve, text, until, wrapper};
use serde_json::json;
use std::io::{BufRead, BufReader, Write};

/// The test gets a world, and the port and the requests of a server for its notes.
fn with_server(test: impl FnOnce(World, u16, std::sync::mpsc::Receiver<String>)) {
    isolated(|| {
        let world = World::new();
        let (port, seen) = serve(world.path("../notes"));
        test(world, port, seen)
    });
}

#[test]
#[ignore = "needs bubblewrap, curl and Python"]
fn fifty_connections_of_each_kind_raise_one_request() {
    with_server(|world, port, seen| {
        let url = format!("http://127.0.0.2:{port}/todo.txt");
        world.write("fetch.sh", format!("#!/bin/bash\nfor i in {{1..50}}; do curl -s {url} & done; wait; proxy=http://${{SOCKS_PROXY##*/}}; curl -sp -x $proxy {url}; curl -s -x $SOCKS_PROXY {url}; curl -s -x $proxy {url}"));
        for _ in 0..2 {
            let (running, request) =
                (world.start("exec --session s -- ./fetch.sh"), world.request());
            assert_eq!(
                (text(&request["title"]), text(&request["summary"])),
                ("Connect to 127.0.0.2", format!("127.0.0.2:{port}").as_str())
            );
            contains(
                &world.run(&format!("show {}", text(&request["id"]))).ok(),
                "for the command: ./fetch.sh",
            );
            assert!(seen.try_recv().is_err());
            world.allow(&request);
            assert_eq!(running.done().ok(), "outside\n".repeat(53));
            assert_eq!(seen.try_iter().count(), 53);
        }
        assert_eq!(world.list("sessions")[0]["provenance"]["external"], true);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl and Python"]
fn a_refusal_names_the_host_and_rules_apply() {
    with_server(|world, port, seen| {
        let fetch = |host: &str| world.confined(&format!("curl -s http://{host}:{port}/todo.txt"));
        fetch("127.0.0.2")
            .fails(7, &format!("no connection to 127.0.0.2:{port}: This needs approval"));
        world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['*']\n[[rule]]\ndecision = 'deny'\ndomain = ['@registries']\nmessage = 'Use the mirror.'");
        fetch("PyPI.org.").fails(7, "Use the mirror.");
        fetch("0x7f.2").fails(7, "needs approval");
        fetch("inside.test").fails(7, "it resolves to 127.0.0.2, which is not a public address");
        assert!(seen.try_recv().is_err());

        let running = world.start(&format!("exec -- curl -s http://127.0.0.2:{port}/"));
        contains(
            &world.allow_with(&world.request(), "--for always").ok(),
            &format!("domain 127.0.0.2:{port}"),
        );
        running.done().ok();
        assert_eq!(fetch("inside.test").ok(), "outside\n");
    });
}

#[test]
#[ignore = "needs bubblewrap, curl and Python"]
fn one_hosts_connection_never_carries_anothers_request() {
    with_server(|world, port, _| {
        let stubborn = std::net::TcpListener::bind("127.0.0.3:0").unwrap();
        world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['127.0.0.2', '127.0.0.3']");
        let running = world.start(&format!(
            "exec -- bash -c 'curl -s -x http://${{SOCKS_PROXY##*/}} http://{}/ http://127.0.0.2:{port}/todo.txt'",
            stubborn.local_addr().unwrap()
        ));
        let (mut stream, _) = stubborn.accept().unwrap();
        stream
            .write_all(b"HTTP/1.1 200 OK\r\nConnection: keep-alive\r\nContent-Length: 2\r\n\r\nhi")
            .unwrap();
        assert_eq!(running.done().ok(), "hioutside\n");
    });
}

#[test]
#[ignore = "needs bubblewrap, curl and Python"]
fn a_connection_request_outlives_the_turn_but_not_the_job() {
    with_server(|world, port, _| {
        let answer = world.hook(
            "claude",
            "PreToolUse",
            bash("c", &format!("curl http://127.0.0.2:{port}/")),
        );
        let (_job, request) = (
            Running::start(world.program("bash").args(["-c", wrapper(&answer)]), b""),
            world.request(),
        );
        world.hook("claude", "Stop", json!({}));
        assert_eq!(world.request(), request);
        world.run(&format!("cancel {}", text(&world.list("jobs")[0]["id"]))).ok();
        world.requests(0);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl and Python"]
fn another_job_cannot_use_an_approval() {
    with_server(|world, port, seen| {
        let url = format!("http://127.0.0.2:{port}/todo.txt");
        let first = world.start(&format!("exec --session s -- sh -c 'curl -s {url}; echo $SOCKS_PROXY > part; mv part proxy; sleep 600'"));
        world.allow(&world.request());
        world.appears("proxy");
        let proxy = world.read("proxy");
        world
            .run(&format!("exec --session s --unattended -- curl -sS -x {} {url}", proxy.trim()))
            .fails(97, "curl: (97)");
        let is_told = || first.printed()[1].contains("could not be traced to this command");
        until(|| format!("the refusal: {:?}", first.printed()), || is_told().then_some(()));
        assert_eq!(seen.try_iter().count(), 1);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl and Python"]
fn the_users_own_proxy_is_used() {
    with_server(|world, port, _| {
        let upstream = std::net::TcpListener::bind("127.0.0.3:0").unwrap();
        world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['only-upstream.test']");
        for (flag, line) in [
            ("-s", "GET http://only-upstream.test:{}/a HTTP/1.1"),
            ("-sp", "CONNECT only-upstream.test:{} HTTP/1.1"),
        ] {
            let mut exec = world.program(BYLEAVE);
            exec.env("ALL_PROXY", format!("http://me:p%40ss@{}", upstream.local_addr().unwrap()));
            let running = Running::start(
                exec.args([
                    "exec",
                    "--",
                    "sh",
                    "-c",
                    &format!("curl {flag} http://only-upstream.test:{port}/a; ! env | grep p%40"),
                ]),
                b"",
            );
            let (mut stream, _) = upstream.accept().unwrap();
            let head = |stream: &std::net::TcpStream| {
                BufReader::new(stream)
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|line| !line.is_empty())
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            let first = head(&stream);
            contains(&first, &line.replace("{}", &port.to_string()));
            contains(&first, "Proxy-Authorization: Basic bWU6cEBzcw==");
            if flag == "-sp" {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                contains(&head(&stream), "GET /a");
            }
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi").unwrap();
            assert_eq!(running.done().ok(), "hi");
        }
    });
}

#[test]
#[ignore = "needs bubblewrap, curl and Python"]
fn a_dev_server_is_reached_by_its_session_and_by_forwarding() {
    with_server(|world, _port, _| {
        let _server =
            world.start("exec --session s -- python3 -m http.server 8000 --bind 127.0.0.1");
        let fetch = |session: &str| {
            world.run(&format!("exec --session {session} -- curl -sS localhost:8000/README.md"))
        };
        until(|| "the server".into(), || (fetch("s").out == "hello\n").then_some(()));
        fetch("other").fails(7, "Failed to connect");
        assert_eq!(world.host("curl -s localhost:8000; echo $?"), "7\n");
        let _forward = world.start("forward 8000 --to 9000");
        until(
            || "the forward".into(),
            || (world.host("curl -s localhost:9000/README.md; true") == "hello\n").then_some(()),
        );
        assert!(world.list("log").iter().all(|entry| entry["request"].is_null()));
    });
}

#[test]
#[ignore = "needs bubblewrap, curl and Python"]
fn exec_docks_a_connection_under_its_running_command() {
    with_server(|world, port, _| {
        let terminal = Terminal::open(
            &world,
            &format!(
                "byleave exec -- sh -c 'echo fetching; curl -s http://127.0.0.2:{port}/todo.txt'; sleep 600"
            ),
            80,
            24,
        );
        terminal.shows("Connect to 127.0.0.2");
        terminal.answer("1");
        terminal.shows("fetching\noutside\n");
    });
}
