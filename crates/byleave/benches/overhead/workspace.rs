//! Commands in a large workspace.

use crate::measure::{TRUE, compare, time};
use crate::support::{BYLEAVE, Running, SECRET, World};
use std::path::Path;
use std::time::Duration;

pub fn run() {
    let (empty, large) = (World::with_git(), World::with_git());
    for index in 0..50_000 {
        large.write(
            &format!("src/{}/{}/{index}.txt", index / 1000, index / 25 % 40),
            format!("line {index}\n").repeat(60),
        );
    }
    large.host("git add -A && git commit -qm files");
    let timed = |line: &str| time(&large, line, "README.md");
    timed(TRUE);
    compare("Later command on 50,000 files", "in an empty workspace", 200, || {
        (timed(TRUE), time(&empty, TRUE, "README.md"))
    });
    let edit = "byleave exec --session S -- sh -c 'echo >> src/7/7/7175.txt'";
    compare("One edit, kept for undo", "`git status`", 30, || (timed(edit), timed("git status")));
    for (name, line) in [
        ("`grep -r` on 50,000 files", "sh -c 'grep -r 7777 src | cat'"),
        ("`git status` there", "git status"),
    ] {
        compare(name, "outside the sandbox", 15, || {
            (timed(&format!("byleave exec --session S -- {line}")), timed(line))
        });
    }
    first_command();
    beside_first_scan(&empty, &large.project);
    ten_times("Ten times the secrets", 250, |world, index| {
        world.write(&format!("s{index}/.env"), SECRET);
    });
    ten_times("Ten times the nested repositories", 100, |world, index| {
        world.host(&format!("git init -q --template= r{index}"));
    });
}

/// Under a new name, it is a workspace that the broker has not seen.
fn first_command() {
    let mut world = World::with_git();
    for index in 0..200_000 {
        world.write(&format!("src/{}/{}/{index}.txt", index / 1000, index / 25 % 40), "x");
    }
    time(&world, TRUE, "README.md");
    let mut round = 0;
    compare("First command on 200,000 files", "`find`", 7, || {
        round += 1;
        let moved = world.home.join(format!("first-{round}"));
        std::fs::rename(&world.project, &moved).unwrap();
        world.project = moved;
        (time(&world, "byleave exec -- true", "README.md"), time(&world, "find .", "README.md"))
    });
}

/// Each round takes the mean of the commands that start during the scan, so that a single stall counts.
fn beside_first_scan(world: &World, large: &Path) {
    let timed = || time(world, TRUE, "README.md");
    let mut round = 0;
    compare("A command beside another workspace's first scan", "its usual time", 5, || {
        let usual = mean(&[(); 50].map(|()| timed()));
        // Under a new name, it is a workspace that the broker has not seen.
        round += 1;
        let session = format!("large-{round}");
        let moved = world.home.join(&session);
        std::fs::rename(large, &moved).unwrap();
        let mut command = world.program(BYLEAVE);
        command.current_dir(&moved).args(["exec", "--session", &session, "--", "true"]);
        let (mut first, mut beside) = (Running::start(&mut command, b""), Vec::new());
        while !first.has_ended() {
            beside.push(timed());
        }
        first.done().ok();
        std::fs::rename(&moved, large).unwrap();
        (mean(&beside), usual)
    });
}

fn mean(times: &[Duration]) -> Duration {
    times.iter().sum::<Duration>() / times.len() as u32
}

fn ten_times(name: &str, few: usize, add: impl Fn(&World, usize)) {
    let [many_world, few_world] = [few * 10, few].map(|count| {
        let world = World::with_git();
        for index in 0..count {
            add(&world, index);
        }
        time(&world, TRUE, "README.md");
        world
    });
    compare(name, &format!("with {few}"), 11, || {
        (time(&many_world, TRUE, "README.md"), time(&few_world, TRUE, "README.md"))
    });
}
