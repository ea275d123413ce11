//! The tray in real Chromium. Each test is the script of its name in `tests/tray`, run in a world of its own.

use crate::support::isolation::isolated;
use crate::support::{BYLEAVE, World};
use std::path::PathBuf;

fn installed(program: &str) -> PathBuf {
    std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|directory| directory.join(program))
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{program} is not on PATH; scripts/test installs it"))
}

fn run(script: &str) {
    isolated(|| {
        let world = World::new();
        let output = world
            .program(installed("node"))
            .arg(format!("{}/tests/tray/{script}.js", env!("CARGO_MANIFEST_DIR")))
            .env("BYLEAVE_TEST_PROGRAM", BYLEAVE)
            .env("BYLEAVE_TEST_CHROMIUM", installed("chromium"))
            .envs(std::env::vars().filter(|(name, _)| name == "BYLEAVE_PICTURES"))
            .output()
            .unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success() && said.contains("reached the end"), "{said}");
    });
}

macro_rules! scripts {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        #[ignore = "needs Chromium and the packages in package.json, which scripts/test installs"]
        fn $name() {
            run(stringify!($name));
        }
    )*};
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
}
