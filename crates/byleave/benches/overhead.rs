//! `cargo bench -p byleave [-- gate|workspace|proxy|dock]`: times whole processes, each in turn with its baseline,
//! and prints medians and ratios. It needs git, bubblewrap and curl.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a benchmark stops at its first failure")]
#![allow(dead_code, reason = "it uses only part of the tests' support")]

#[path = "../tests/it/support/mod.rs"]
mod support;

use serde_json::json;
use std::io::{Read, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};
use support::terminal::Terminal;
use support::{BYLEAVE, World};

fn time(world: &World, line: &str, input: &str) -> Duration {
    let words = shlex::split(&line.replace("byleave", BYLEAVE)).unwrap();
    let mut command = world.program(&words[0]);
    command
        .args(&words[1..])
        .stdin(std::fs::File::open(world.path(input)).unwrap())
        .stdout(Stdio::null());
    let start = Instant::now();
    assert!(command.status().unwrap().success(), "{line} failed");
    start.elapsed()
}

fn median(mut times: Vec<Duration>) -> Duration {
    let middle = times.len() / 2;
    *times.select_nth_unstable(middle).1
}

fn compare(
    name: &str,
    against: &str,
    rounds: usize,
    mut round: impl FnMut() -> (Duration, Duration),
) {
    let (ours, theirs) = (0..rounds).map(|_| round()).unzip();
    let (ours, theirs) = (median(ours), median(theirs));
    println!(
        "{name:<34} {ours:>8.2?}   {against:<22} {theirs:>8.2?}   {:.2}x",
        ours.div_duration_f64(theirs)
    );
}

const TRUE: &str = "byleave exec --session S -- true";

fn gate() {
    let world = World::with_git();
    for (tool, input) in [
        ("Read", json!({ "file_path": "README.md" })),
        ("Bash", json!({ "command": "cargo test 2>&1 | tail -n 20" })),
    ] {
        world.write("../payload", json!({ "hook_event_name": "PreToolUse", "session_id": "s", "cwd": world.project, "tool_name": tool, "tool_input": input, "tool_use_id": "c" }).to_string());
        compare(&format!("hook, allowed {tool}"), "/bin/cat", 400, || {
            (
                time(&world, "byleave hook claude", "../payload"),
                time(&world, "/bin/cat", "../payload"),
            )
        });
    }
    let bwrap = "bwrap --ro-bind / / --dev /dev --proc /proc --bind . /mnt --unshare-all --die-with-parent --new-session true";
    compare("exec --session S -- true", "bubblewrap", 400, || {
        (time(&world, TRUE, "README.md"), time(&world, bwrap, "README.md"))
    });
}

fn workspace() {
    let (empty, mut large) = (World::with_git(), World::with_git());
    for index in 0..50_000 {
        large.write(
            &format!("src/{}/{}/{index}.txt", index / 1000, index / 25 % 40),
            format!("line {index}\n").repeat(60),
        );
    }
    large.host("git add -A && git commit -qm files");
    large.set("PATH", format!("{}:/usr/bin:/bin", env!("CARGO").trim_end_matches("/cargo")));
    let timed = |line: &str| time(&large, line, "README.md");
    println!("{:<34} {:>8.2?}", "first command on 50,000 files", timed(TRUE));
    compare("warm command on 50,000 files", "in an empty workspace", 200, || {
        (timed(TRUE), time(&empty, TRUE, "README.md"))
    });
    let edit = "byleave exec --session S -- sh -c 'echo >> src/7/7/7175.txt'";
    compare("checkpoint, command and record", "git status", 30, || {
        (timed(edit), timed("git status"))
    });
    let functions: String = (0..1500)
        .map(|index| {
            format!("pub fn f{index}(v: &[u64]) -> u64 {{ v.iter().map(|x| x ^ {index}).sum() }}\n")
        })
        .collect();
    large.write("lib.rs", functions).write(".gitignore", "*.rlib\n");
    for (name, line) in
        [("grep -r", "grep -rc 777 src"), ("rustc -O", "rustc -O --crate-type lib lib.rs")]
    {
        compare(name, "bare", 15, || {
            (timed(&format!("byleave exec --session S -- {line}")), timed(line))
        });
    }
}

fn proxy() {
    const SIZE: usize = 2 << 30;
    let (world, listener) = (World::new(), std::net::TcpListener::bind("127.0.0.2:0").unwrap());
    let curl = format!("curl -sf -o /dev/null http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let block = vec![0; 1 << 20];
        for mut stream in listener.incoming().flatten() {
            let _ = stream
                .read(&mut [0; 4096])
                .and_then(|_| write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {SIZE}\r\n\r\n"));
            (0..SIZE >> 20).for_each(|_| stream.write_all(&block).unwrap());
        }
    });
    world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['127.0.0.2']");
    compare("2 GiB through the proxy", "direct loopback", 7, || {
        (
            time(&world, &format!("byleave exec -- {curl}"), "README.md"),
            time(&world, &curl, "README.md"),
        )
    });
}

fn until_shown(terminal: &Terminal, start: Instant, part: &str) -> Duration {
    while !terminal.screen().contains(part) {
        assert!(start.elapsed().as_secs() < 20, "no {part} in\n{}", terminal.screen());
        std::thread::sleep(Duration::from_micros(300));
    }
    start.elapsed()
}

fn dock() {
    let world = World::new();
    let terminal = Terminal::open(&world, "exec byleave", 120, 36);
    terminal.shows("nothing is waiting");
    let appear = |round| {
        let (start, _asker) =
            (Instant::now(), world.start(&format!("exec --host -- echo {round}")));
        let shown = until_shown(&terminal, start, &format!("$ echo {round}"));
        terminal.answer("3");
        terminal.shows("nothing is waiting");
        shown
    };
    println!(
        "{:<34} {:>8.2?}",
        "from starting exec to its prompt",
        median((10..30).map(appear).collect())
    );

    let content: String =
        (0..200_000).map(|line| format!("line {line:>6} {}\n", "x".repeat(40))).collect();
    let (start, _hook) = (
        Instant::now(),
        world.start_hook(
            "claude",
            "PreToolUse",
            support::call("c", "Write", json!({ "file_path": "~/large.txt", "content": content })),
        ),
    );
    println!(
        "{:<34} {:>8.2?}",
        "the same for a 10 MB write",
        until_shown(&terminal, start, "Ctrl+F")
    );
    terminal.press("\x06");
    let scroll = |row| {
        let start = Instant::now();
        terminal.press("\x1b[B");
        until_shown(&terminal, start, &format!("Rows {row}-"))
    };
    println!("{:<34} {:>8.2?}", "scrolling it by one row", median((2..200).map(scroll).collect()));

    world.reject(&world.request(), "");
    terminal.shows("nothing is waiting");
    let cpu = || {
        std::fs::read_to_string(format!("/proc/{}/schedstat", terminal.child.id()))
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    std::thread::sleep(Duration::from_secs(1));
    let before = cpu();
    std::thread::sleep(Duration::from_secs(5));
    println!(
        "{:<34} {:>8.2?}",
        "CPU of an idle inbox in 5 s",
        Duration::from_nanos(cpu() - before)
    );
}

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let all: [(&str, fn()); 4] =
        [("gate", gate), ("workspace", workspace), ("proxy", proxy), ("dock", dock)];
    all.iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
        .for_each(|(_, run)| run());
}
