//! Cuts, delays and breaks the line between a machine and its server, while requests are answered on both sides.
//!
//! The server is started by the systemd unit's command line, behind nginx with the example configuration. The machine has
//! a network namespace of its own, with a veth pair to a second one. From there a relay in this process leads to nginx,
//! so the process that answers requests has only a loopback.
//!
//! `FAULT_SEED` and `PARTITION_ROUNDS` choose the rounds. The seed fixes each round's work and fault, not the timing.

use crate::support::isolation::as_ordinary_user;
use crate::support::person::each;
use crate::support::server::Api;
use crate::support::session::send;
use crate::support::{BYLEAVE, Running, World, contains, text, until};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::Duration;

const UNIT: &str = include_str!("../../deploy/byleave.service");
const NGINX: &str = include_str!("../../deploy/nginx.conf");
const URL: &str = "https://byleave.example.com";
const SYSTEM_PATH: &str = "/usr/sbin:/usr/bin:/bin";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    None,
    /// The link is down, so packets vanish.
    Cut,
    /// The kernel lets few packets through, and queues or drops the rest.
    Throttled,
    Delayed,
    /// The server gets each call, and the machine never hears what came of it.
    RepliesLost,
    ServerKilled,
    ServersBrokerKilled,
    MachinesBrokerKilled,
}

const FAULTS: [Fault; 8] = [
    Fault::Cut,
    Fault::RepliesLost,
    Fault::Delayed,
    Fault::Throttled,
    Fault::ServerKilled,
    Fault::MachinesBrokerKilled,
    Fault::ServersBrokerKilled,
    Fault::None,
];

/// Carries one connection from the machine's side to nginx.
fn relay(machine: UnixStream, fault: &Mutex<Fault>) {
    let Ok(server) = TcpStream::connect("127.0.0.1:443") else { return };
    let carry = |from: &mut dyn Read, to: &mut dyn Write, is_reply: bool| {
        let (mut buffer, mut pieces) = ([0; 65536], 0);
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let fault = *fault.lock().unwrap();
            pieces += 1;
            if fault == Fault::Delayed {
                sleep(Duration::from_millis(300));
            }
            // The first pieces are the handshake, without which no call would arrive.
            if (fault == Fault::RepliesLost && is_reply && pieces > 2)
                || to.write_all(&buffer[..count]).is_err()
            {
                break;
            }
        }
        let _ = (machine.shutdown(Shutdown::Both), server.shutdown(Shutdown::Both));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| carry(&mut &machine, &mut &server, false));
        carry(&mut &server, &mut &machine, true);
    });
}

/// A network namespace, which lasts as long as this.
struct Namespace(Running);

impl Namespace {
    fn hold(world: &World, launcher: &str) -> Self {
        let line = format!("exec {launcher} sh -c 'echo ready; exec sleep infinity'");
        let holder = Running::start(world.program("sh").args(["-c", &line]), b"");
        until(|| holder.printed().concat(), || (holder.printed()[0] == "ready\n").then_some(()));
        Self(holder)
    }

    fn enter(&self) -> String {
        format!("nsenter --target {} --user --net --preserve-credentials", self.0.child.id())
    }

    fn start(&self, world: &World, line: &str, input: &str) -> Running {
        let line = format!("exec {} {line}", self.enter());
        Running::start(
            world.program("sh").args(["-c", &line]).env("PATH", SYSTEM_PATH),
            input.as_bytes(),
        )
    }

    #[track_caller]
    fn run(&self, world: &World, script: &str) {
        self.start(world, "sh -e", script).done().ok();
    }
}

struct Network {
    server: Option<Running>,
    fault: Arc<Mutex<Fault>>,
    gateway: Namespace,
    machine: Namespace,
    _helpers: [Running; 2],
    laptop: Arc<World>,
    host: World,
}

fn start_server(host: &World) -> Running {
    let line = UNIT.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let line = format!("exec {}", line.replace("/usr/bin/byleave", BYLEAVE));
    let server = Running::start(host.program("sh").args(["-c", &line]).env("URL", URL), b"");
    until(|| server.printed().concat(), || server.printed()[0].contains(URL).then_some(()));
    server
}

fn start_nginx(host: &World) -> Running {
    let directory = host.project.display();
    host.host("CAROOT=. mkcert -cert-file chain.pem -key-file key.pem byleave.example.com");
    host.write("site.conf", NGINX.replace("/etc/nginx/tls", &directory.to_string()));
    let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path {it};"))
        .concat();
    let main = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {temporary} include site.conf; }}"
    );
    host.write("nginx.conf", main);
    let mut nginx = host.program("/usr/sbin/nginx");
    let nginx = Running::start(
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&host.project),
        b"",
    );
    until(|| nginx.printed().concat(), || TcpStream::connect("127.0.0.1:443").ok());
    nginx
}

impl Network {
    fn new() -> Self {
        let (host, laptop) = (World::new(), Arc::new(World::new()));
        std::fs::write("/etc/hosts", "127.0.0.1 localhost\n10.7.0.1 byleave.example.com\n")
            .unwrap();
        let (server, nginx, fault) =
            (start_server(&host), start_nginx(&host), Arc::new(Mutex::new(Fault::None)));
        let (listener, shared) =
            (UnixListener::bind(host.path("relay")).unwrap(), Arc::clone(&fault));
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let fault = Arc::clone(&shared);
                std::thread::spawn(move || relay(stream.unwrap(), &fault));
            }
        });
        let gateway = Namespace::hold(&host, "unshare --user --map-root-user --net");
        let machine = Namespace::hold(&host, &format!("{} unshare --net", gateway.enter()));
        let pair = format!(
            "ip link add name gate type veth peer name wire netns {}",
            machine.0.child.id()
        );
        gateway.run(
            &host,
            &format!("{pair}; ip address add 10.7.0.1/24 dev gate; ip link set gate up"),
        );
        machine.run(
            &host,
            "ip address add 10.7.0.2/24 dev wire; ip link set wire up; ip link set lo up",
        );
        let socat = gateway.start(
            &host,
            "socat -d -d TCP-LISTEN:443,fork,reuseaddr,nodelay UNIX-CONNECT:relay",
            "",
        );
        until(
            || socat.printed().concat(),
            || socat.printed()[1].contains("listening").then_some(()),
        );
        Self {
            server: Some(server),
            fault,
            gateway,
            machine,
            _helpers: [nginx, socat],
            laptop,
            host,
        }
    }

    /// A broker that this starts is in the machine's namespace too.
    fn on_laptop(&self, arguments: &str, input: &str) -> Running {
        self.machine.start(&self.laptop, &format!("{BYLEAVE} {arguments}"), input)
    }

    fn kill_broker(world: &World) {
        let pid = world.run("broker status --json").json()["pid"].as_u64().unwrap() as u32;
        let (_, exit) = byleave_host::os::process::identify(pid).unwrap();
        send(pid, Signal::KILL);
        byleave_host::wait::for_input([Some(exit.as_fd())], None).unwrap();
    }

    fn begin(&mut self, fault: Fault) {
        *self.fault.lock().unwrap() = fault;
        match fault {
            Fault::Cut => self.gateway.run(&self.host, "ip link set gate down"),
            Fault::Throttled => self.machine.run(
                &self.host,
                "tc qdisc add dev wire root tbf rate 24kbit burst 1600 latency 400ms",
            ),
            Fault::ServerKilled => self.server = None,
            Fault::ServersBrokerKilled => Self::kill_broker(&self.host),
            Fault::MachinesBrokerKilled => {
                Self::kill_broker(&self.laptop);
                self.on_laptop("pending", "").done().ok();
            }
            Fault::None | Fault::Delayed | Fault::RepliesLost => {}
        }
    }

    fn end(&mut self, fault: Fault) {
        *self.fault.lock().unwrap() = Fault::None;
        match fault {
            Fault::Cut => self.gateway.run(&self.host, "ip link set gate up"),
            Fault::Throttled => self.machine.run(&self.host, "tc qdisc del dev wire root"),
            Fault::ServerKilled => self.server = Some(start_server(&self.host)),
            _ => {}
        }
    }
}

/// One command, and what was said about it.
struct Work {
    word: String,
    running: Running,
    request: Value,
    /// `None` leaves the answer to the other side.
    server_allows: Option<bool>,
    machine_allows: Option<bool>,
}

/// Answers on the server once the request is there. Returns the status, unless it has ended before that.
fn answer_on_server(ann: &Api, laptop: &World, request: &Value, allows: bool) -> Option<u16> {
    let answer =
        json!({ "decision": if allows { "allow" } else { "reject" }, "seal": request["seal"] });
    let attempt = || {
        if laptop.state(request) != "waiting" {
            return Some(None);
        }
        let listed: Value =
            serde_json::from_str(&ann.try_raw("GET /requests", "").ok()?.body).ok()?;
        let copy = listed.as_array()?.iter().find(|copy| copy["seal"] == request["seal"])?;
        let sent = ann
            .try_raw(&format!("POST /requests/{}/answer", text(&copy["id"])), &answer.to_string());
        sent.ok().filter(|sent| sent.status < 500).map(|sent| Some(sent.status))
    };
    until(|| format!("an answer to {request}"), attempt)
}

fn raise(network: &Network, word: String, random: &mut fastrand::Rng) -> Work {
    let mut running = network.on_laptop(&format!("exec --host -- mktemp {word}.XXXXXX"), "");
    let is_it = |request: &Value| text(&request["summary"]).contains(&format!("{word}."));
    let raised = || {
        assert!(!running.has_ended(), "{:?}", running.printed());
        network.laptop.list("pending").into_iter().find(is_it)
    };
    let request = until(|| word.clone(), raised);
    let plans = [
        (Some(true), None),
        (Some(false), None),
        (Some(true), Some(false)),
        (Some(false), Some(true)),
        (Some(true), Some(true)),
        (None, Some(true)),
    ];
    let (server_allows, machine_allows) = plans[random.usize(..plans.len())];
    Work { word, running, request, server_allows, machine_allows }
}

fn round(
    network: &mut Network,
    ann: &Api,
    number: usize,
    random: &mut fastrand::Rng,
) -> Vec<&'static str> {
    let fault = FAULTS[number % FAULTS.len()];
    let is_before_requests = random.bool() && fault != Fault::MachinesBrokerKilled;
    if is_before_requests {
        network.begin(fault);
    }
    let work = [0, 1, 2].map(|index| raise(network, format!("r{number}-{index}"), random));
    if !is_before_requests {
        sleep(Duration::from_millis(random.u64(..60)));
        network.begin(fault);
    }
    network.on_laptop(&format!("exec -- echo unasked {number}"), "").done().ok();
    let (pauses, outage) = ([(); 3].map(|()| random.u64(..1200)), random.u64(300..1500));
    let laptop = Arc::clone(&network.laptop);
    let statuses = std::thread::scope(|scope| {
        let laptop = &laptop;
        let answering = work.each_ref().map(|Work { request, server_allows, .. }| {
            scope.spawn(move || answer_on_server(ann, laptop, request, (*server_allows)?))
        });
        for (Work { request, machine_allows, .. }, pause) in work.iter().zip(pauses) {
            scope.spawn(move || {
                sleep(Duration::from_millis(pause));
                match machine_allows {
                    Some(true) => _ = laptop.allow_with(request, ""),
                    Some(false) => _ = laptop.run(&format!("reject {}", text(&request["id"]))),
                    None => {}
                }
            });
        }
        sleep(Duration::from_millis(outage));
        network.end(fault);
        answering.map(|thread| thread.join().unwrap())
    });
    work.into_iter()
        .zip(statuses)
        .map(|(work, status)| judge(&laptop, work, status, fault))
        .collect()
}

/// `status` is that of the answer on the server. Returns what became of the work.
fn judge(laptop: &World, work: Work, status: Option<u16>, fault: Fault) -> &'static str {
    let Work { word, running, request, server_allows, machine_allows } = work;
    let done = running.done();
    let runs =
        laptop.host("ls").lines().filter(|file| file.starts_with(&format!("{word}."))).count();
    let ended = laptop.run(&format!("show {} --json", text(&request["id"]))).json();
    let story =
        format!("{fault:?}, {server_allows:?} {status:?}, {machine_allows:?}: {ended}\n{done:?}");
    let by_server = ended["answered_by"] == "ann";
    let meant = if by_server {
        server_allows
    } else {
        machine_allows.filter(|_| ended["answered_by"].is_string())
    };
    assert_eq!(
        (runs, done.status == 0),
        (usize::from(meant == Some(true)), meant == Some(true)),
        "{story}"
    );
    assert!(status != Some(200) || by_server, "{story}");
    if meant != Some(true) {
        let has_lost_broker = done.status == 125 && done.err.contains("lost the broker");
        let is_rejected = done.status == 126 && done.err.contains("The user rejected this");
        assert!(has_lost_broker || is_rejected, "{story}");
    }
    match meant {
        None => "ended with the machine's broker",
        Some(_) if by_server => "answered on the server",
        Some(_) => "answered on the machine",
    }
}

#[test]
#[ignore = "needs bubblewrap, nginx, mkcert, socat and iproute2"]
fn nothing_runs_twice_or_unapproved_and_no_entry_is_lost_on_a_bad_line() {
    as_ordinary_user(|| {
        let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
        let (seed, rounds) = (number("FAULT_SEED", 1), number("PARTITION_ROUNDS", 16));
        let (mut network, mut random) = (Network::new(), fastrand::Rng::with_seed(seed as u64));
        let token = network.host.token("ann", "admin");
        let ann = Api { url: "http://127.0.0.1:7437".into(), token, headers: Vec::new() };
        network.laptop.policy("[notify]\ndesktop = false");
        network.on_laptop(&format!("join {URL}"), &ann.token).done().fails(125, "--ca-cert");
        let authority = network.host.path("rootCA.pem");
        network
            .on_laptop(
                &format!("join byleave.example.com --ca-cert {}", authority.display()),
                &ann.token,
            )
            .done()
            .ok();

        let mut tally = BTreeMap::<&str, usize>::new();
        for number in 0..rounds {
            for outcome in round(&mut network, &ann, number, &mut random) {
                *tally.entry(outcome).or_default() += 1;
            }
        }
        network.laptop.catches_up();
        ann.waiting(0);
        let mut export = network.host.program(BYLEAVE);
        export.args(["team", "export", "--server", &ann.url]).env("BYLEAVE_TOKEN", &ann.token);
        let lines = Running::start(&mut export, b"").done().ok();
        let mut sent: Vec<Value> =
            lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        sent.retain(|entry| text(&entry["chain"]).starts_with("machine "));
        let own = network.laptop.list("log");
        for field in ["at", "event", "outcome", "summary"] {
            assert_eq!(each(&sent, field), each(&own, field));
        }
        contains(&network.laptop.run("log verify").ok(), "The server has the same");
        network.host.run("log verify").ok();
        assert_eq!(tally.len(), 3, "{tally:?}");
        println!(
            "{rounds} rounds with seed {seed}: {tally:?}, and {} entries on each side",
            own.len()
        );
    });
}

#[test]
#[ignore = "needs bubblewrap, nginx, mkcert and curl"]
fn nginx_passes_on_an_event_at_once_and_a_large_body_whole() {
    as_ordinary_user(|| {
        let host = World::new();
        let (_server, _nginx) = (start_server(&host), start_nginx(&host));
        let token = host.token("ann", "approver");
        let curl = format!(
            "curl -sSfN --cacert rootCA.pem --resolve byleave.example.com:443:127.0.0.1 --oauth2-bearer {token} -H 'Origin: {URL}' {URL}/api/v1"
        );
        let stream =
            Running::start(host.program("sh").args(["-c", &format!("exec {curl}/events")]), b"");
        until(|| stream.printed().concat(), || stream.printed()[0].contains("reset").then_some(()));
        host.write(
            "job.json",
            json!({ "language": "shell", "source": "\u{1}".repeat(500_000) }).to_string(),
        );
        contains(&host.host(&format!("{curl}/jobs -d @job.json")), "queued");
        until(
            || stream.printed().concat(),
            || stream.printed()[0].contains("event: request").then_some(()),
        );
    });
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_in_the_unit() {
    let world = World::new();
    world.write("byleave.service", UNIT.replace("/usr/bin/byleave", BYLEAVE));
    assert_eq!(world.host("systemd-analyze verify ./byleave.service 2>&1"), "");
}
