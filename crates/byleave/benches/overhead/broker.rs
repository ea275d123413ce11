//! The broker under load, and at rest.

use crate::measure::{HOOK, TRUE, allowed_call, broker_pid, figure, megabytes, row, status, time};
use crate::support::World;
use byleave_assess::assessor::ExtraAccess;
use byleave_core::action::{Action, Program};
use byleave_host::home::Home;
use byleave_protocol::call::{EndTurn, Origin};
use byleave_supervisor::gate::{self, Gate, GateResult};
use serde_json::json;
use std::path::Path;
use std::time::{Duration, Instant};

const AGENTS: usize = 32;
const CALLS_IN_TURN: usize = 50;

/// Every agent does `each` things, all agents at once. Returns how many were done in a second.
fn rate(each: usize, act: impl Fn(usize, usize) + Sync) -> f64 {
    let (start, act) = (Instant::now(), &act);
    std::thread::scope(|scope| {
        for agent in 0..AGENTS {
            scope.spawn(move || (0..each).for_each(|index| act(agent, index)));
        }
    });
    (AGENTS * each) as f64 / start.elapsed().as_secs_f64()
}

/// All that a hook does but for starting: it connects, opens its session, assesses and submits. Every other call is a
/// command, which gets a grant.
fn decide(world: &World, agent: usize, index: usize) {
    let (home, cwd) = (Home::at(&world.path("../.local/state/byleave")).unwrap(), &world.project);
    let (name, origin) = (Some(format!("s{agent}")), Origin::Hook);
    let mut gate =
        Gate::open(&home, &gate::opening("claude", name, cwd.clone().into(), origin).unwrap())
            .unwrap();
    let turn = (index / CALLS_IN_TURN).to_string();
    let mut asking = gate.asking(turn.clone(), index.to_string());
    asking.key = Some(index.to_string());
    let blank = Action {
        tool: "tool".into(),
        input: "{}".into(),
        cwd: cwd.clone().into(),
        ..Action::default()
    };
    let passage = gate.pass(
        asking,
        &blank,
        &mut |assessor| match index % 2 {
            0 => assessor.add_read(Path::new("README.md")).map(drop),
            _ => assessor.run(Program::Line("cargo test".into()), &ExtraAccess::default()),
        },
        &mut |_, _| unreachable!("nothing here asks"),
    );
    assert!(!matches!(passage.unwrap(), GateResult::Refused(_)));
    if (index + 1).is_multiple_of(CALLS_IN_TURN) {
        gate.client
            .call(&EndTurn { session: gate.opened.session.id.clone(), turn: turn.into() })
            .unwrap();
    }
}

fn wake_ups(pid: u64) -> u64 {
    let switches = |thread: std::fs::DirEntry| {
        let thread = format!("{pid}/task/{}", thread.file_name().display());
        status(&thread, "voluntary_ctxt_switches") + status(&thread, "nonvoluntary_ctxt_switches")
    };
    std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().map(switches).sum()
}

/// Resident memory, and the part of it that is not the program's file, whose pages all of byleave's processes share.
fn at_rest(pid: u64) -> [u64; 2] {
    std::thread::sleep(Duration::from_secs(1));
    ["VmRSS", "RssAnon"].map(|field| status(pid, field))
}

pub fn run() {
    let world = World::with_git();
    let call = |agent| {
        allowed_call(&world, &format!("s{agent}"), "Read", json!({ "file_path": "README.md" }))
    };
    let files: Vec<String> = (0..AGENTS).map(call).collect();
    time(&world, TRUE, "README.md");
    let pid = broker_pid(&world);
    let [resident, own] = at_rest(pid);
    figure("Idle broker's resident memory", megabytes(resident));
    figure("Its own part of that", megabytes(own));
    let before = wake_ups(pid);
    std::thread::sleep(Duration::from_secs(10));
    figure("Its wake-ups in 10 s", (wake_ups(pid) - before).to_string());

    let processes = |line| rate(20, |agent, _| _ = time(&world, line, &files[agent]));
    let (hooks, cats) = (0..5)
        .map(|_| (processes(HOOK) / 5.0, processes("/bin/cat") / 5.0))
        .fold((0.0, 0.0), |sums, rates| (sums.0 + rates.0, sums.1 + rates.1));
    let per_second = |rate: f64| format!("{rate:.0} a second");
    row(
        "32 agents, a hook process for each call",
        per_second(hooks),
        "`/bin/cat`",
        per_second(cats),
        hooks / cats,
    );

    // The first round fills the caches, whose sizes are bounded.
    let round =
        || (rate(100_000 / AGENTS, |agent, index| decide(&world, agent, index)), at_rest(pid));
    let rounds = [(); 5].map(|()| round());
    let [_, later @ ..] = rounds;
    let decisions = later.iter().map(|(rate, _)| rate).sum::<f64>() / later.len() as f64;
    figure("32 agents, a connection for each call", per_second(decisions));
    let names = ["Resident memory after each 100,000 actions", "Its own part of that"];
    for (part, name) in names.into_iter().enumerate() {
        figure(name, rounds.map(|(_, memory)| megabytes(memory[part])).join(", "));
    }
}
