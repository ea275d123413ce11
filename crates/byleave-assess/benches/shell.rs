//! `cargo bench -p byleave-assess -- [fuzz SECONDS | corpus FILE]`
//!
//! With no argument, times a decision against 1,000 rules.
#![expect(clippy::unwrap_used, reason = "a benchmark stops at its first failure")]

#[path = "../../byleave-shell/tests/generate/mod.rs"]
mod generate;

use byleave_assess::assessor::{Assessor, ExtraAccess};
use byleave_assess::place::Places;
use byleave_core::action::{Action, Program};
use byleave_core::decide::{Situation, decide};
use byleave_core::effect::Effect;
use byleave_core::mode::Mode;
use byleave_core::rule::{Rule, RuleSpec, Subject, Verdict};
use byleave_core::scan::WorkspaceScan;
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_host::home::Home;
use byleave_shell::{Part, analyse_line};
use std::path::Path;
use std::time::{Duration, Instant};

const WORKSPACE: &str = "/home/user/project";

fn effects(line: &str) -> Vec<Effect> {
    let session = Session {
        workspace: WORKSPACE.into(),
        home: "/home/user".into(),
        ephemeral: true,
        ..Session::default()
    };
    let settings = Settings::default();
    let home = Home::at(Path::new("/home/user/.byleave")).unwrap();
    let scan = |_: &Path, _| Ok(WorkspaceScan::default());
    let mut assessor = Assessor::new(
        Places::new(&session, &settings, &home),
        Action { cwd: WORKSPACE.into(), ..Action::default() },
        &scan,
    );
    assessor.run(Program::Line(line.into()), &ExtraAccess::default()).unwrap();
    assessor.action.effects
}

fn context(mode: Mode) -> Situation<'static> {
    Situation { mode, provenance: Default::default(), workspace: Path::new(WORKSPACE) }
}

fn thousand_rules() {
    let rule = |index: usize| match index % 4 {
        0 => RuleSpec::new(Verdict::Allow, Subject::Command, format!("tool{index} run *")),
        1 => RuleSpec::new(Verdict::Deny, Subject::Command, format!("git task{index} --force *")),
        2 => RuleSpec::new(Verdict::Ask, Subject::Write, format!("dir{index}/**")),
        _ => RuleSpec::new(Verdict::Allow, Subject::Domain, format!("*.host{index}.example")),
    };
    let rules: Vec<Rule> = (0..1000).map(|index| Rule::new(rule(index)).unwrap()).collect();
    let rules = rules.iter().collect::<Vec<_>>();
    let line = "git -C sub status --short && cargo test | tee log > out/test.txt";
    let (effects, start) = (effects(line), Instant::now());
    for _ in 0..2000 {
        let _ = std::hint::black_box(decide(&effects, context(Mode::Ask), &rules));
    }
    println!("`{line}` against 1,000 rules: {:.0?} for each decision", start.elapsed() / 2000);
}

fn fuzz(duration: Duration) {
    let seed = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let mut generator = generate::Generator(seed);
    let start = Instant::now();
    let mut count = 0_u64;
    let mut slowest = Duration::ZERO;
    let kept = std::env::temp_dir().join("byleave-fuzz-input");
    println!("seed {seed}; after a crash or stall, the input is in {}", kept.display());
    while start.elapsed() < duration {
        let line = if count.is_multiple_of(2) { generator.line() } else { generator.repetitive() };
        std::fs::write(&kept, &line).unwrap();
        let begun = Instant::now();
        std::hint::black_box(analyse_line(&line, Path::new("/w"), Path::new("/h")));
        if begun.elapsed() > slowest {
            slowest = begun.elapsed();
            std::fs::write(kept.with_extension("slowest"), &line).unwrap();
        }
        assert!(slowest < Duration::from_secs(2), "stalled for {slowest:?}");
        count += 1;
    }
    println!("{count} lines in {duration:?}; the slowest took {slowest:.0?}");
}

/// The file has one JSON string on each line. The commands are only analysed.
fn corpus(file: &str) {
    let lines: Vec<String> = std::fs::read_to_string(file)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let (mut parsed, mut for_syntax, mut for_paths) = (0, 0, 0);
    for line in &lines {
        let whole = byleave_core::text::shorten(line, 300);
        let is_unparsed = |part: &Part| matches!(part, Part::Opaque { text, .. } if *text == whole);
        if analyse_line(line, Path::new(WORKSPACE), Path::new("/home/user")).iter().any(is_unparsed)
        {
            println!("not parsed: {line:.150?}")
        } else {
            parsed += 1
        }
        let effects = effects(line);
        let decision = decide(&effects, context(Mode::Sandbox), &[]);
        if decision.verdict != Verdict::Allow {
            println!("asks: {}", decision.explanation(&effects));
            *if decision.deciding().all(|(index, _)| effects[index].path().is_some()) {
                &mut for_paths
            } else {
                &mut for_syntax
            } += 1;
        }
    }
    println!(
        "{parsed} of {} parse; in sandbox mode {for_syntax} ask because of syntax, and {for_paths} because of a path",
        lines.len()
    );
}

fn main() {
    let arguments: Vec<String> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    match &arguments[..] {
        [what, seconds] if what == "fuzz" => fuzz(Duration::from_secs(seconds.parse().unwrap())),
        [what, file] if what == "corpus" => corpus(file),
        _ => thousand_rules(),
    }
}
