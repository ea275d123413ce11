//! The tray in real Chromium and Firefox. Each test is the script of its name in `tests/tray`, run in a world of its own.

use crate::support::agent::{Rig, create, shell};
use crate::support::isolation::{each_as_ordinary_user, isolated};
use crate::support::{BYLEAVE, World, contains};
use std::path::PathBuf;
use std::process::Command;

fn installed(program: &str) -> PathBuf {
    std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{program} is not on PATH; scripts/test installs it"))
}

fn node(world: &World, script: &str, browser: &str) -> Command {
    let mut node = world.program(installed("node"));
    node.arg(format!("{}/tests/tray/{script}.js", env!("CARGO_MANIFEST_DIR")))
        .env("BYLEAVE_TEST_PROGRAM", BYLEAVE)
        .env("BYLEAVE_TEST_BROWSER", installed(browser))
        .envs(std::env::vars().filter(|(name, _)| name == "BYLEAVE_PICTURES"));
    node
}

fn finish(node: &mut Command) {
    let output = node.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("reached the end"), "{said}");
}

macro_rules! scripts {
    ($($name:ident),* $(,)?) => {
        scripts!(in chromium, "chromium": $($name),*);
        scripts!(in firefox, "firefox-esr": $($name),*);
    };
    (in $module:ident, $browser:literal: $($name:ident),*) => {
        mod $module {
            use super::*;
            $(
                #[test]
                #[ignore = "needs the browsers and the packages in package.json, which scripts/test installs"]
                fn $name() {
                    isolated(|| finish(&mut node(&World::new(), stringify!($name), $browser)));
                }
            )*
        }
    };
}

scripts! {
    answers_reach_a_real_command,
    altered_requests_cannot_be_allowed,
    keys_answer_only_when_meant,
    typing_outlives_its_request,
    a_sentence_chooses_nothing,
    the_next_request_is_the_one_below,
    an_ended_request_stays_open,
    a_refused_claim_is_told,
    a_wide_scope_needs_its_warning_accepted,
    scopes_are_saved_and_revoked,
    late_answers_are_told,
    reloads_and_restarts_are_survived,
    modes_and_roles_hold,
    jobs_show_output_and_cancel,
    a_service_is_read_opened_and_cancelled,
    hostile_and_large_content_is_shown,
    each_screen_is_accessible,
    a_day_is_reviewed_and_searched,
    many_agents_share_the_inbox,
    a_given_session_comes_and_goes,
    a_team_signs_in_joins_and_answers,
}

#[test]
#[ignore = "needs Chromium, mkcert and the packages in package.json, which scripts/test installs"]
fn a_phone_is_paired_over_https() {
    isolated(|| finish(&mut node(&World::new(), "a_phone_is_paired_over_https", "chromium")));
}

#[test]
#[ignore = "needs the browsers and the agents, which scripts/test installs"]
fn a_real_agent_carries_out_an_answer() {
    each_as_ordinary_user(&["chromium", "firefox-esr"], |browser| {
        let calls = vec![
            shell("claude", "cat .env"),
            create("claude", ".envrc", "use flake"),
            shell("claude", "byleave exec --host -- touch ../from-host"),
        ];
        let rig = Rig::new("claude", calls);
        finish(&mut node(&rig.world, "a_real_agent_carries_out_an_answer", browser));
        contains(&rig.model.result("main_0_0"), "Use the example file.");
    });
}
