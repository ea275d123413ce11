//! Compares the analysis with what real bash starts.
#![expect(clippy::unwrap_used, reason = "a test's helpers fail as tests do")]

mod generate;

use byleave_shell::{Part, analyse_line};
use generate::Generator;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn every_program_that_bash_starts_was_seen_or_the_line_was_doubted() {
    let root = tempfile::tempdir().unwrap();
    let bin = root.path().join("bin");
    let work = root.path().join("work");
    for directory in [&bin, &work] {
        std::fs::create_dir(directory).unwrap();
    }
    for index in 0..8 {
        // Each reports on a descriptor of its own, so that the test also waits for those in the background.
        std::fs::write(
            bin.join(format!("p{index}")),
            format!("#!/bin/bash\necho p{index} >&77\necho 1\n"),
        )
        .unwrap();
        std::fs::set_permissions(bin.join(format!("p{index}")), PermissionsExt::from_mode(0o755))
            .unwrap();
    }
    for tool in ["bash", "sh", "env", "timeout", "nice", "xargs"] {
        let real = ["/usr/bin", "/bin"]
            .map(|directory| Path::new(directory).join(tool))
            .into_iter()
            .find(|path| path.exists())
            .unwrap();
        std::os::unix::fs::symlink(real, bin.join(tool)).unwrap();
    }
    let mut generator = Generator(setting("SEED", 1));
    let lines = setting("LINES_TO_TRY", 3000);
    let mut compared = 0;
    let mut missed = Vec::new();
    for _ in 0..lines {
        let line = generator.line();
        let parts = analyse_line(&line, &work, &work);
        let redirects_far = parts.iter().any(
            |part| matches!(part, Part::Redirect { target, .. } if target.text().starts_with('/')),
        );
        if redirects_far || parts.iter().any(|part| matches!(part, Part::Opaque { .. })) {
            continue;
        }
        let mut bash = Command::new(bin.join("timeout"));
        bash.args([
            "-s",
            "KILL",
            "2",
            "bash",
            "-c",
            "ulimit -t 1; exec bash -c -- \"$0\" bash 77>&1 >/dev/null",
            &line,
        ]);
        let started = bash
            .env_clear()
            .env("PATH", &bin)
            .env("HOME", &work)
            .current_dir(&work)
            .stdin(Stdio::null())
            .stderr(Stdio::null())
            .output()
            .unwrap()
            .stdout;
        let started = String::from_utf8(started).unwrap();
        compared += u64::from(!started.is_empty());
        let is_seen = |program: &str| {
            parts.iter().any(|part| matches!(part, Part::Command { arguments, .. } if arguments[0].text() == program))
        };
        missed.extend(
            started
                .lines()
                .find(|program| !is_seen(program))
                .map(|program| format!("{program} in {line:?}")),
        );
    }
    println!("{compared} of {lines} lines were understood and started a program");
    assert!(missed.is_empty(), "{}", missed.join("\n"));
    assert!(compared > lines / 10);
}

#[test]
fn repetitive_lines_neither_crash_nor_vanish() {
    let mut generator = Generator(2);
    for _ in 0..300 {
        let line = format!("first\n{}", generator.repetitive());
        let parts = analyse_line(&line, Path::new("/w"), Path::new("/h"));
        let is_first = |part: &Part| match part {
            Part::Command { arguments, .. } => arguments[0].text() == "first",
            _ => false,
        };
        assert!(parts.iter().any(is_first), "{line:?}");
    }
}
