//! Commands in a large workspace.

use crate::measure::{TRUE, alone, compare, time};
use crate::support::World;

pub fn run() {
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
    alone("First command on 50,000 files", timed(TRUE));
    compare("Later command on 50,000 files", "in an empty workspace", 200, || {
        (timed(TRUE), time(&empty, TRUE, "README.md"))
    });
    let edit = "byleave exec --session S -- sh -c 'echo >> src/7/7/7175.txt'";
    compare("Checkpoint, one edit and record", "`git status`", 30, || {
        (timed(edit), timed("git status"))
    });
    let functions: String = (0..1500)
        .map(|index| {
            format!("pub fn f{index}(v: &[u64]) -> u64 {{ v.iter().map(|x| x ^ {index}).sum() }}\n")
        })
        .collect();
    large.write("lib.rs", functions).write(".gitignore", "*.rlib\n");
    for (name, line) in [
        ("`grep -r` on 50,000 files", "grep -rc 777 src"),
        ("`rustc -O`", "rustc -O --crate-type lib lib.rs"),
    ] {
        compare(name, "outside the sandbox", 15, || {
            (timed(&format!("byleave exec --session S -- {line}")), timed(line))
        });
    }
}
