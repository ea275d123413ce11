//! `cargo bench -p byleave --bench overhead [-- GROUP…]`: times whole processes, each in turn with its baseline, and
//! prints the tables of docs/performance.md.
#![expect(clippy::unwrap_used, clippy::panic, reason = "a benchmark stops at its first failure")]

mod broker;
mod calls;
mod dock;
mod gate;
mod guard;
mod history;
mod launch;
mod machines;
mod measure;
mod peers;
mod proxy;
mod server;
#[allow(dead_code, reason = "the benchmark uses only part of it")]
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod workspace;

const GROUPS: [(&str, fn()); 14] = [
    ("calls", calls::run),
    ("other-hooks", calls::run_beside_other_hooks),
    ("gate", gate::run),
    ("launch", launch::run),
    ("peers", peers::run),
    ("broker", broker::run),
    ("server", server::run),
    ("machines", machines::run),
    ("history", history::run),
    ("history-postgres", history::run_on_postgres),
    ("workspace", workspace::run),
    ("guard", guard::run),
    ("proxy", proxy::run),
    ("dock", dock::run),
];

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &wanted[..] {
        [role, programs] if role == peers::ISOLATED => return peers::isolated(programs),
        [role, settings] if role == calls::AS_AGENT => return calls::play_agent(settings),
        _ => {}
    }
    let names = GROUPS.map(|(name, _)| name);
    for name in &wanted {
        assert!(names.contains(&name.as_str()), "there is no group {name}; there are {names:?}");
    }
    println!("The program is {}.", support::BYLEAVE);
    for (name, run) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!(
                "\n{name}\n\n| Measure | byleave | Baseline | Its figure | Ratio |\n|---|--:|---|--:|--:|"
            );
            run();
        }
    }
}
