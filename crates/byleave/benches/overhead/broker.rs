//! The broker under load, and at rest.

use crate::measure::{HOOK, TRUE, allowed_call, broker_pid, figure, megabytes, row, status, time};
use crate::support::World;
use byleave_assess::assessor::ExtraAccess;
use byleave_core::action::{Action, Program, Run};
use byleave_core::effect::Effect;
use byleave_host::home::Home;
use byleave_host::os::process::lineage;
use byleave_protocol::call::{
    Checkpoint, Claim, Claimed, EndTurn, Finish, Origin, Outcome, ScanWorkspace, ShowSession,
    Submit,
};
use byleave_supervisor::gate::{self, Gate, GateResult};
use serde_json::json;
use std::path::Path;
use std::sync::Mutex;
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

fn open(world: &World, agent: usize) -> Gate {
    let home = Home::at(&world.path("../.local/state/byleave")).unwrap();
    let (name, cwd) = (Some(format!("s{agent}")), world.project.clone().into());
    Gate::open(&home, &gate::opening("claude", name, cwd, Origin::Hook).unwrap()).unwrap()
}

/// Assesses an action and submits it. Every other one is a command, which gets a grant.
fn decide(world: &World, gate: &mut Gate, index: usize) {
    let turn = (index / CALLS_IN_TURN).to_string();
    let mut asking = gate.asking(turn.clone(), index.to_string());
    asking.key = Some(index.to_string());
    let blank = Action {
        tool: "tool".into(),
        input: "{}".into(),
        cwd: world.project.clone().into(),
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

/// Each agent keeps its connection and its opened session. Returns the decisions in a second.
fn rate_over_lasting_connections(world: &World) -> f64 {
    let gates: Vec<_> = (0..AGENTS).map(|agent| Mutex::new(open(world, agent))).collect();
    rate(100_000 / AGENTS, |agent, index| decide(world, &mut gates[agent].lock().unwrap(), index))
}

/// The median time of all the calls that the broker gets for one command.
fn calls_for_command(world: &World) -> Duration {
    let gate = open(world, 0);
    let (client, session) = (&gate.client, &gate.opened.session);
    let scan = ScanWorkspace {
        session: session.id.clone(),
        root: session.workspace.clone(),
        git_variables: Default::default(),
    };
    let (program, limits) = (Program::Line("true".into()), Default::default());
    let action = Action {
        effects: vec![Effect::Talk { tool: "tool".into() }],
        run: Some(Run { program, profile: Some(Default::default()), limits, shell: None }),
        ..Action::default()
    };
    let command = |index: usize| -> byleave_core::Result<Duration> {
        let (start, asking) = (Instant::now(), gate.asking("turn".into(), format!("c{index}")));
        client.call(&ShowSession { session: session.id.clone() })?;
        let submit = Submit { asking: asking.clone(), action: action.clone(), pinned: false };
        let Outcome::Granted { ticket } = client.call(&submit)? else { panic!("it asks") };
        client.call(&Checkpoint { asking, summary: "true".into(), files: None })?;
        client.call(&scan)?;
        let claimed = client.call(&Claim { ticket, targets: Vec::new() })?;
        let Claimed::Spent(Some(held)) = claimed else { panic!("it has no job") };
        client.call(&scan)?;
        client.call(&Finish { job: held.job, token: held.token, status: 0 })?;
        Ok(start.elapsed())
    };
    let mut times: Vec<Duration> = (0..2000).map(|index| command(index).unwrap()).collect();
    times.sort();
    times[times.len() / 2]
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

fn with_descendants(pid: u64) -> Vec<u64> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let is_below = |it: &u32| lineage(*it).any(|above| u64::from(above.process.pid) == pid);
    all.filter(is_below).map(u64::from).collect()
}

/// With its spawner and its sandbox's init, after 100 commands.
fn idle_supervisor() {
    let world = World::with_git();
    for _ in 0..100 {
        time(&world, TRUE, "README.md");
    }
    std::thread::sleep(Duration::from_secs(5));
    let processes = with_descendants(world.supervisors()[0].into());
    let own = processes.iter().map(|pid| status(pid, "RssAnon")).sum();
    figure(
        &format!("Idle supervisor's own memory, in {} processes", processes.len()),
        megabytes(own),
    );
    let count = || processes.iter().map(|pid| wake_ups(*pid)).sum::<u64>();
    let before = count();
    std::thread::sleep(Duration::from_secs(10));
    figure("Their wake-ups in 10 s", (count() - before).to_string());
}

pub fn run() {
    let world = World::with_git();
    let call = |agent| {
        allowed_call(&world, &format!("s{agent}"), "Read", json!({ "file_path": "README.md" }))
    };
    let files: Vec<String> = (0..AGENTS).map(call).collect();
    time(&world, TRUE, "README.md");
    let pid = broker_pid(&world);
    // It is idle once it has indexed those calls.
    std::thread::sleep(Duration::from_secs(5));
    let [resident, own] = at_rest(pid);
    figure("Idle broker's resident memory", megabytes(resident));
    figure("Its own part of that", megabytes(own));
    let before = wake_ups(pid);
    std::thread::sleep(Duration::from_secs(10));
    figure("Its wake-ups in 10 s", (wake_ups(pid) - before).to_string());

    idle_supervisor();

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

    let calls = calls_for_command(&world).as_secs_f64() * 1000.0;
    figure("The broker's seven calls for one command", format!("{calls:.2} ms"));
    figure(
        "32 agents, over lasting connections",
        per_second(rate_over_lasting_connections(&world)),
    );

    // The first round fills the caches, whose sizes are bounded.
    let as_hook = |agent, index| decide(&world, &mut open(&world, agent), index);
    let round = || (rate(100_000 / AGENTS, as_hook), at_rest(pid));
    let rounds = [(); 5].map(|()| round());
    let [_, later @ ..] = rounds;
    let decisions = later.iter().map(|(rate, _)| rate).sum::<f64>() / later.len() as f64;
    figure("32 agents, a connection for each call", per_second(decisions));
    let names = ["Resident memory after each 100,000 actions", "Its own part of that"];
    for (part, name) in names.into_iter().enumerate() {
        figure(name, rounds.map(|(_, memory)| megabytes(memory[part])).join(", "));
    }
}
