//! `doctor` says what it has checked, and a version that was not tested gets one notice.

use crate::for_agents;
use crate::support::agent::{Rig, programs, write_in_etc};
use crate::support::{World, contains, recipe};

/// The mark in front of a check.
#[track_caller]
fn mark<'a>(report: &'a str, check: &str) -> &'a str {
    let line =
        report.lines().find(|line| line.get(5..).is_some_and(|rest| rest.starts_with(check)));
    line.unwrap_or_else(|| panic!("no {check} in {report}"))[..5].trim()
}

#[test]
fn an_agent_that_is_missing_is_not_ok() {
    let mut world = World::new();
    world.set("PATH", world.path("../nothing"));
    let report = world.run("doctor").ok();
    assert_eq!(mark(&report, "sandbox"), "ok");
    for agent in byleave_agents::agents::ALL {
        assert_eq!(mark(&report, agent.name()), "skip");
    }
}

for_agents!(each_agent_gets_an_awkward_line_and_lost_hooks_fail: opencode2);
fn each_agent_gets_an_awkward_line_and_lost_hooks_fail(agent: &'static str) {
    let mut rig = Rig::new(agent, Vec::new());
    // Pi and the Node.js that it needs have a directory of their own.
    let first = [agent, "pi"].map(|name| programs().join(&recipe::named(name).path));
    let [own, pis, common] = [&first[0], &first[1], &programs()].map(|it| it.display().to_string());
    rig.world.set("PATH", format!("{own}:{pis}:{common}:/usr/bin:/bin"));
    rig.world.run("install codex").ok();
    let report = rig.world.run("doctor").ok();
    for agent in byleave_agents::agents::ALL {
        assert_eq!(mark(&report, agent.name()), "ok");
    }
    assert_eq!(
        report.matches("a test command with many quotes runs unchanged").count(),
        byleave_agents::agents::ALL.len()
    );
    assert_eq!(report.matches("lasting hooks are installed").count(), 1);
    assert!(rig.world.list("jobs").is_empty());

    write_in_etc("claude-code/managed-settings.d/off.json", r#"{"disableAllHooks": true}"#);
    let done = rig.world.run("doctor");
    assert_eq!((done.status, mark(&done.out, "claude")), (125, "FAIL"));
}

for_agents!(a_newer_version_gets_one_notice: claude, codex);
fn a_newer_version_gets_one_notice(agent: &'static str) {
    let mut rig = Rig::new(agent, Vec::new());
    let run = format!("run -- {}", rig.headless());
    assert!(!rig.world.run(&run).err.contains("is newer than"));
    let real = programs().join(agent);
    let newer = format!(
        "#!/bin/sh\ntest \"$1\" = --version && exec echo 9.1.0\nexec '{}' \"$@\"\n",
        real.display()
    );
    rig.world.write(&format!("../bin/{agent}"), newer);
    rig.world.set("PATH", format!("{}:/usr/bin:/bin", rig.world.path("../bin").display()));
    let notices = [(); 2].map(|()| rig.world.run(&run).err.matches("9.1.0 is newer than").count());
    assert_eq!(notices, [1, 0]);
    let report = rig.world.run("doctor").ok();
    assert_eq!(mark(&report, agent), "warn");
    contains(&report, "9.1.0 is newer than");
}
