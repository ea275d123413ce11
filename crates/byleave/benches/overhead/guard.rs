//! Work that changes many files, behind the write guard and outside the sandbox.

use crate::measure::{compare, time};
use crate::support::World;
use std::path::Path;
use std::process::Command;

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub fn run() {
    unpack();
    install();
    cpython();
    build_and_test();
}

/// `reset` runs on the host before each, and is not timed.
fn inside_and_outside(world: &World, name: &str, rounds: usize, reset: &str, line: &str) {
    let timed = |line: &str| {
        // This waits until the broker has stored the last run's changes.
        world.run("diff --list").ok();
        world.host(reset);
        time(world, line, "README.md")
    };
    let inside = format!("byleave exec --session S --unattended -- {line}");
    timed(&inside);
    compare(name, "outside the sandbox", rounds, || (timed(&inside), timed(line)));
}

/// Real packages, as they are published; and the worst case, in which `tar` does next to nothing else.
fn unpack() {
    let world = World::with_git();
    let programs = crate::peers::install(&[]);
    world.host(&format!(
        "(cd '{programs}/..' && find node_modules python -type f -size -40k | grep -v '/[.]' | sort) | head -n 10000 > list
        test $(wc -l < list) = 10000
        tar czf real.tgz -C '{programs}/..' -T list --transform 's,^,files/,;s,node_modules,packages,g' --hard-dereference"
    ));
    for index in 0..10_000 {
        world.write(
            &format!("files/{}/{index}.txt", index / 25),
            format!("line {index}\n").repeat(100),
        );
    }
    world.host("tar cf tiny.tar files");
    for (name, line) in [
        ("Unpacking 10,000 small files of real packages", "tar xf real.tgz"),
        ("Unpacking 10,000 files of 1 kB, not compressed", "tar xf tiny.tar"),
    ] {
        inside_and_outside(&world, name, 11, "rm -rf files; sync", line);
    }
}

/// This project's own packages, from a cache.
fn install() {
    let mut world = World::with_git();
    world.write("package.json", std::fs::read(Path::new(PROJECT).join("package.json")).unwrap());
    let npm = |arguments: &str| {
        let output = Command::new("npm")
            .args(arguments.split(' '))
            .current_dir(&world.project)
            .output()
            .unwrap();
        assert!(output.status.success(), "npm {arguments} failed");
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    };
    let options = "--ignore-scripts --no-audit --no-fund --no-update-notifier --loglevel error --cache .cache";
    npm(&format!("install {options}"));
    npm(&format!("ci {options}"));
    let registry = npm("config get registry");
    world.write(".gitignore", "node_modules\n.cache\n");
    world.set("PATH", std::env::var_os("PATH").unwrap());
    let line = format!("npm ci --offline --registry {registry} {options}");
    inside_and_outside(&world, "`npm ci`", 11, "rm -rf node_modules; sync", &line);
}

fn cpython() {
    let world = World::with_git();
    let line = "sh -c 'TMPDIR=$PWD/tmp /usr/bin/python3 -m unittest -b test.test_shutil test.test_tempfile \
        test.test_pathlib test.test_glob test.test_dbm_dumb test.test_zipimport 2>/dev/null; true'";
    inside_and_outside(&world, "CPython's tests of files", 5, "mkdir -p tmp", line);
}

/// One of this project's own crates.
fn build_and_test() {
    let mut world = World::with_git();
    world.host(&format!("cd '{PROJECT}' && cp -r Cargo.* crates fuzz \"$OLDPWD\"; cd \"$OLDPWD\"; echo target > .gitignore"));
    world.set("PATH", format!("{}:/usr/bin:/bin", env!("CARGO").trim_end_matches("/cargo")));
    let vendored = Command::new(env!("CARGO"))
        .args(["vendor", "--locked"])
        .current_dir(&world.project)
        .output()
        .unwrap();
    assert!(vendored.status.success(), "cargo vendor failed");
    world.write(".cargo/config.toml", vendored.stdout);
    inside_and_outside(
        &world,
        "`cargo build` of `byleave-shell`",
        3,
        "rm -rf target",
        "cargo build -q -p byleave-shell",
    );
    inside_and_outside(&world, "`cargo test` of it", 5, "true", "cargo test -q -p byleave-shell");
}
