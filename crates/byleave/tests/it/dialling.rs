//! Programs that know no proxy: other hosts, the user's own localhost, and the host's Unix sockets.

use crate::support::isolation::as_ordinary_user;
use crate::support::person::each;
use crate::support::{BYLEAVE, Running, World, contains, serve, text, until};
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

const ALLOW_ADDRESS: &str = "[[rule]]\ndecision = 'allow'\ndomain = ['127.0.0.2']\n";

/// Greets each client first, as a database does, and returns the port.
fn greet(address: &str, greeting: &'static str) -> u16 {
    let listener = TcpListener::bind(address).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut it| _ = it.write_all(greeting.as_bytes()))
    });
    port
}

fn greet_at_socket(world: &World, path: &str) {
    std::fs::create_dir_all(world.path(path).parent().unwrap()).unwrap();
    let listener = UnixListener::bind(world.path(path)).unwrap();
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|mut it| _ = it.write_all(b"pong\n"))
    });
}

fn read_from(host: &str, port: u16) -> String {
    format!("cat < /dev/tcp/{host}/{port}")
}

const JAVA: &str = "class Dial { public static void main(String[] words) throws Exception {
    new java.net.Socket(words[0], Integer.parseInt(words[1])).getInputStream().transferTo(System.out);
} }";

#[test]
#[ignore = "needs bubblewrap, Java, Node.js, Python and socat"]
fn each_kind_of_program_reaches_a_name_after_one_yes() {
    as_ordinary_user(|| {
        let (world, port) = (World::new(), greet("127.0.0.2:0", "hello\n"));
        world.policy(ALLOW_ADDRESS).write("Dial.java", JAVA);
        let lines = [
            read_from("inside.test", port),
            format!("java Dial.java inside.test {port}"),
            format!("node -e \"net.connect({port}, 'inside.test').pipe(process.stdout)\""),
            format!(
                "python3 -c \"import socket; print(socket.create_connection(('inside.test', {port}), 60).recv(5).decode())\""
            ),
            format!("socat -u TCP:INSIDE.test.:{port} -"),
        ];
        let (requests, out) = world.allowing(&format!("set -e\n{}", lines.join("\n")));
        assert_eq!(each(&requests, "summary"), [format!("inside.test:{port}")]);
        assert_eq!(out, "hello\n".repeat(lines.len()));
    });
}

#[test]
#[ignore = "needs bubblewrap and Chromium"]
fn a_browser_reaches_a_name() {
    as_ordinary_user(|| {
        let world = World::new();
        let (port, _) = serve(world.path("../notes"));
        world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['127.0.0.2', 'inside.test']");
        let line = format!(
            "chromium --headless --disable-gpu --disable-background-networking --dump-dom http://inside.test:{port}/"
        );
        world.write("../notes/index.html", "<script>document.write(6 * 7)</script>");
        contains(&world.confined(&line).ok(), "42");
    });
}

const TICKER: &str = "const timer = setInterval(() => fs.writeFileSync('ticked', ''), 10);
    net.connect(process.argv[1], '127.0.0.2')
        .on('connect', () => console.log('connected')).on('data', (data) => console.log(`${data}`))
        .on('error', () => console.log('failed')).on('close', () => clearInterval(timer))";

#[test]
#[ignore = "needs bubblewrap and Node.js"]
fn an_event_loop_goes_on_while_its_connection_waits_and_learns_the_truth() {
    as_ordinary_user(|| {
        let (world, port) = (World::new(), greet("127.0.0.2:0", "hello"));
        for (allows, expected) in [(true, "connected\nhello\n"), (false, "failed\n")] {
            let running = Running::start(
                world.program(BYLEAVE).args([
                    "exec",
                    "--",
                    "node",
                    "-e",
                    TICKER,
                    &port.to_string(),
                ]),
                b"",
            );
            let request = world.request();
            world.host("rm -f ticked");
            world.appears("ticked");
            assert_eq!(running.printed()[0], "");
            if allows {
                world.allow(&request)
            } else {
                world.reject(&request, "--message 'Not that one.'")
            }
            let done = running.done();
            assert_eq!(
                (done.out.as_str(), done.err.contains("Not that one.")),
                (expected, !allows),
                "{done:?}"
            );
        }
    });
}

#[test]
#[ignore = "needs bubblewrap and Python"]
fn no_query_leaves_before_the_answer_and_a_private_address_asks_too() {
    as_ordinary_user(|| {
        let (world, port) = (World::new(), greet("127.0.0.2:0", "hello\n"));
        std::fs::remove_file("/etc/resolv.conf").unwrap_or_default();
        std::fs::write("/etc/resolv.conf", "nameserver 127.0.0.1\n").unwrap();
        let name_server = UdpSocket::bind("127.0.0.1:53").unwrap();
        name_server.set_nonblocking(true).unwrap();
        let refused = world.confined(&read_from("stolen-data.example.com", 5432));
        refused.fails(1, "An allow rule with domain = [\"stolen-data.example.com:5432\"]");
        assert_eq!(
            name_server.recv(&mut [0; 512]).unwrap_err().kind(),
            std::io::ErrorKind::WouldBlock
        );

        let (requests, out) = world.allowing(&read_from("inside.test", port));
        assert_eq!(
            each(&requests, "summary"),
            [format!("inside.test:{port}"), format!("127.0.0.2:{port}")]
        );
        assert_eq!(out, "hello\n");
    });
}

#[test]
#[ignore = "needs bubblewrap and Python"]
fn localhost_is_the_sessions_own_or_else_asks_for_the_users() {
    as_ordinary_user(|| {
        let (world, port) = (World::new(), greet("[::]:0", "the user's\n"));
        world.in_session(&read_from("localhost", 1)).fails(1, "Connection refused");
        world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['*']");
        let both = format!("{}; {}", read_from("localhost", port), read_from("127.0.0.1", port));
        let (request, done) = world.approved_script(&both);
        assert_eq!(
            (text(&request["summary"]), done.ok()),
            (&*format!("localhost:{port}"), "the user's\n".repeat(2))
        );
        assert_eq!(request["scope"][0]["patterns"], json!([format!("localhost:{port}")]));

        // A client that tries IPv6 first must not be led past the session's server.
        world
            .in_session(&format!(
                "python3 -m http.server {port} --bind 127.0.0.1 > /dev/null 2>&1 &"
            ))
            .ok();
        world.job_where(|job| job["ports"][0]["number"] == port);
        assert_eq!(
            world
                .in_session(&format!(
                    "curl -s --resolve app:{port}:[::1],127.0.0.1 app:{port}/README.md"
                ))
                .ok(),
            "hello\n"
        );
    });
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_read_only_command_can_dial_too() {
    as_ordinary_user(|| {
        let (world, port) = (World::new(), greet("127.0.0.2:0", "hello\n"));
        world.policy(format!("mode = 'read-only'\n{ALLOW_ADDRESS}"));
        let done = world.confined(&format!("{}; touch new", read_from("127.0.0.2", port)));
        assert_eq!(done.out, "hello\n");
        done.fails(1, "Read-only file system");
    });
}

#[test]
#[ignore = "needs bubblewrap and socat"]
fn a_hosts_socket_is_asked_for_as_a_socket() {
    as_ordinary_user(|| {
        let world = World::new();
        greet_at_socket(&world, "../.local/run/db.sock");
        let line = "socat -u UNIX:$HOME/.local/run/db.sock -";
        world.confined(line).fails(1, "A `socket` rule");
        let running = world.start_attended(&format!("{line}; {line}"));
        let request = world.request();
        assert_eq!(
            (&request["title"], &request["effects"][0]["kind"]),
            (&json!("Connect to a socket on the host"), &json!("socket"))
        );
        contains(&world.allow_with(&request, "--for always").ok(), "socket /");
        assert_eq!(running.done().ok(), "pong\npong\n");
        assert_eq!(world.confined(line).ok(), "pong\n");
    });
}

#[test]
#[ignore = "needs bubblewrap and socat"]
fn dockers_socket_is_marked_and_byleaves_own_is_refused() {
    as_ordinary_user(|| {
        let world = World::new();
        greet_at_socket(&world, "../run/docker.sock");
        let named = format!("exec --write {} -- true", world.path("../run/docker.sock").display());
        let by_name = || world.start(&named);
        let by_connecting = || world.start_attended("socat -u UNIX:$HOME/run/docker.sock -");
        for (start, status) in [(&by_name as &dyn Fn() -> Running, 126), (&by_connecting, 1)] {
            let (running, request) = (start(), world.request());
            contains(&world.show(&request), "GIVES AWAY THE MACHINE");
            assert_eq!(request["scope"], json!([]));
            world.reject(&request, "");
            assert_eq!(running.done().fails(status, "The user rejected this"), "");
        }
        let socket = world.host("find ~/.local/state/byleave -maxdepth 1 -type s | head -1");
        let done = world.start_attended(&format!("socat -u UNIX:{} -", socket.trim())).done();
        done.fails(1, "byleave's own files are closed");
    });
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn a_program_that_names_the_users_proxy_is_asked_about_each_host_behind_it() {
    as_ordinary_user(|| {
        let (mut world, upstream) = (World::new(), TcpListener::bind("127.0.0.3:0").unwrap());
        let address = upstream.local_addr().unwrap();
        world.set("ALL_PROXY", format!("http://me:pass@{address}"));
        // The first names the proxy itself, and the second knows of none.
        for (option, first_line) in [
            (format!("-x {address}"), "GET http://far.test/ "),
            ("--noproxy '*'".into(), "GET http://far.test/ "),
        ] {
            let (running, request) = (
                world.start_attended(&format!("curl -s {option} http://far.test/")),
                world.request(),
            );
            assert_eq!(request["summary"], "far.test:80");
            world.allow(&request);
            let (mut stream, _) = upstream.accept().unwrap();
            let head = Vec::from_iter(
                BufReader::new(&stream)
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|line| !line.is_empty()),
            )
            .join("\n");
            assert!(head.starts_with(first_line) && head.contains("Basic bWU6cGFzcw=="), "{head}");
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi").unwrap();
            assert_eq!(running.done().ok(), "hi");
        }
    });
}

#[test]
#[ignore = "needs bubblewrap and Python"]
fn a_signal_that_is_handled_ends_the_wait_for_a_connection() {
    as_ordinary_user(|| {
        let (world, port) = (World::new(), greet("127.0.0.2:0", "hello\n"));
        let script = format!(
            "import signal, socket, sys; signal.signal(15, lambda *_: sys.exit(3)); socket.create_connection(('127.0.0.2', {port}))"
        );
        let running = Running::start(
            world.program(BYLEAVE).args(["exec", "--", "python3", "-c", &script]),
            b"",
        );
        world.request();
        running.signal(rustix::process::Signal::TERM);
        assert_eq!(running.done().status, 3);
        until(|| "the request to end".into(), || world.list("pending").is_empty().then_some(()));
    });
}
