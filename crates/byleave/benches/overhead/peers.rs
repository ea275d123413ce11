//! Starting a command, beside the sandboxes that agents bring.

use crate::measure::{TRUE, compare, time};
use crate::support::World;
use std::path::Path;
use std::process::{Command, Stdio};

/// The argument by which the benchmark knows that it runs with only a loopback.
pub const ISOLATED: &str = "--isolated";

pub fn install(arguments: &[&str]) -> String {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/install-peers");
    let output = Command::new(script).args(arguments).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "scripts/install-peers failed");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

pub fn run() {
    let programs = [install(&[]), install(&["srt"])].join(":");
    let mut again = Command::new("bwrap");
    again.args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]);
    again.arg(std::env::current_exe().unwrap()).args([ISOLATED, &programs]);
    assert!(again.status().unwrap().success());
}

pub fn isolated(programs: &str) {
    let mut world = World::with_git();
    world.set("PATH", format!("{programs}:/usr/local/bin:/usr/bin:/bin"));
    world.write("../.codex/config.toml", "").write(
        "../.srt-settings.json",
        r#"{ "network": { "allowedDomains": [], "deniedDomains": [] },
             "filesystem": { "denyRead": [], "allowWrite": ["."], "denyWrite": [] } }"#,
    );
    for (name, line) in
        [("`codex sandbox`", "codex sandbox -P :workspace -- true"), ("`srt`", "srt true")]
    {
        compare("`exec --session S -- true`", name, 40, || {
            (time(&world, TRUE, "README.md"), time(&world, line, "README.md"))
        });
    }
}
