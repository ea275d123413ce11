//! Searches of a million entries, as whole `byleave log` processes.

use crate::measure::{alone, figure, median, megabytes};
use crate::support::World;
use crate::support::cluster::Cluster;
use byleave_core::Timestamp;
use byleave_core::action::{Action, Program, Run};
use byleave_core::effect::{Effect, Place};
use byleave_core::history::{Entry, Event};
use byleave_core::session::Session;
use byleave_core::settings::Limits;
use byleave_store::{Durability, Postgres, Store};
use std::time::{Duration, Instant};

const ENTRIES: u64 = 1_000_000;
const SESSIONS: u64 = 2000;
const DAYS: u64 = 80;
/// It is logged once, near the start, so a search for it has to get past all the rest.
const NEEDLE: &str = "psql -c 'drop table refunds'";
const COMMANDS: [&str; 6] = [
    "cargo test --package {} 2>&1 | tail -n 20",
    "git diff --stat -- src/{}.rs",
    "grep -rn 'fn {}' src | head -n 50",
    "npm run build -- --filter {}",
    "python3 -m pytest tests/test_{}.py -x",
    "sed -n '1,120p' docs/{}.md",
];

/// Each has a full page of rows unless its count is given.
const SEARCHES: [(&str, Option<usize>); 13] = [
    ("", None),
    ("--search cargo", None),
    ("--search 'drop refunds'", Some(1)),
    ("--search nowhere-at-all", Some(0)),
    ("--search 'cargo pytest'", Some(0)),
    ("--search zq", Some(0)),
    ("--session s7", None),
    ("--project p3 --agent codex", None),
    ("--outcome rejected", None),
    ("--kind host --outcome failed --search npm", None),
    ("--kind read --outcome failed", Some(0)),
    ("--since 41d --until 40d", None),
    ("--until 79d --search test --project p1", None),
];

/// Half of the actions are reads, with one entry. The others are commands, with three or four.
fn entries_of(
    index: u64,
    session: &Session,
    at: Timestamp,
    random: &mut fastrand::Rng,
) -> Vec<Entry> {
    let name = String::from_iter((0..8).map(|_| random.char('a'..='p')));
    let mut action = Action { tool: "Read".into(), ..Action::default() };
    let steps: &[(Event, &str)] = if index.is_multiple_of(2) {
        let path = session.workspace.join(format!("src/{name}.rs")).into();
        action.effects.push(Effect::Read { path, place: Place::Workspace });
        &[(Event::Decision, "allow")]
    } else {
        let line = if index == 101 { NEEDLE } else { COMMANDS[random.usize(..COMMANDS.len())] };
        let is_on_host = random.u8(..50) == 0;
        let (program, profile) =
            (Program::Line(line.replace("{}", &name)), (!is_on_host).then(Default::default));
        action.run = Some(Run { program, profile, limits: Limits::default(), shell: None });
        action.tool = "Bash".into();
        match (is_on_host, random.u8(..10)) {
            (true, 0) => &[(Event::Decision, "ask"), (Event::Answer, "rejected")],
            (true, _) => &[
                (Event::Decision, "ask"),
                (Event::Answer, "allowed"),
                (Event::Claim, "claimed"),
                (Event::Exit, "failed (1)"),
            ],
            (false, 0) => &[
                (Event::Decision, "allow"),
                (Event::Claim, "claimed"),
                (Event::Exit, "failed (1)"),
            ],
            (false, _) => {
                &[(Event::Decision, "allow"), (Event::Claim, "claimed"), (Event::Exit, "succeeded")]
            }
        }
    };
    let is_asked = steps[0].1 == "ask";
    let entry = |(event, outcome): &(Event, &str)| {
        let mut entry =
            Entry::new(at, *event, Some(session), outcome, "sandbox mode", action.summary());
        match event {
            Event::Decision => entry.describe(&action, is_asked),
            Event::Claim | Event::Exit => entry.job = Some(format!("j{index}").into()),
            _ => {}
        }
        entry.request = (is_asked && *event != Event::Exit).then(|| format!("r{index}").into());
        entry
    };
    steps.iter().map(entry).collect()
}

fn fill(store: &Store) {
    let (mut random, mut index) = (fastrand::Rng::with_seed(1), 0);
    let start = Timestamp::now() - Duration::from_secs(DAYS * 86_400);
    for number in 0..SESSIONS {
        let project = format!("/home/dev/code/p{}", number % 11);
        let session = Session {
            id: format!("s{number}").into(),
            name: format!("s{number}"),
            agent: ["claude", "codex", "gemini"][number as usize % 3].into(),
            workspace: project.as_str().into(),
            project: project.as_str().into(),
            ended: true,
            ..Session::default()
        };
        let at = start + Duration::from_secs(number * DAYS * 86_400 / SESSIONS);
        let mut entries = Vec::new();
        while entries.len() < (ENTRIES / SESSIONS) as usize {
            entries.extend(entries_of(index, &session, at, &mut random));
            index += 1;
        }
        store.begin(Durability::Lazy).unwrap();
        store.add_session(&session, at).unwrap();
        let logged = entries[..(ENTRIES / SESSIONS) as usize]
            .iter()
            .try_for_each(|entry| store.log(entry, ""));
        store.end(logged).unwrap();
    }
}

fn measure(engine: &str, world: &World, store: Store) {
    fill(&store);
    drop(store);
    let start = Instant::now();
    while world.run("log -n 1").status != 0 {
        assert!(start.elapsed() < Duration::from_secs(3600), "{}", world.run("log -n 1").err);
    }
    alone(&format!("{engine}: indexing them all, as after an upgrade"), start.elapsed());
    for (flags, count) in SEARCHES {
        let time = |_| {
            let start = Instant::now();
            let output = world
                .program(crate::support::BYLEAVE)
                .arg("log")
                .args(shlex::split(flags).unwrap())
                .output();
            let elapsed = start.elapsed();
            let rows = String::from_utf8(output.unwrap().stdout).unwrap().lines().count() - 1;
            assert_eq!(rows, count.unwrap_or(50), "{flags}");
            elapsed
        };
        alone(
            &format!("{engine}: `{}`", format!("log {flags}").trim_end()),
            median((0..15).map(time).collect()),
        );
    }
}

pub fn run() {
    let world = World::new();
    let file =
        world.write("../.local/state/byleave/.keep", "").path("../.local/state/byleave/byleave.db");
    measure("SQLite", &world, Store::sqlite(&file).unwrap());
    figure("SQLite: the database's size", megabytes(file.metadata().unwrap().len() >> 10));
}

pub fn run_on_postgres() {
    let cluster = Cluster::new();
    let store = Store::postgres(&Postgres::new(&cluster.url()).unwrap()).unwrap();
    measure("PostgreSQL", &cluster.world(), store);
}
