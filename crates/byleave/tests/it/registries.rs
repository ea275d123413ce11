//! The real toolchains in `sandbox` mode, as an ordinary user, against a mirror on the loopback.

mod settings;
mod tools;
mod user;

use crate::support::isolation::as_ordinary_user;
use crate::support::{World, contains};
use tools::Tool;
use user::{MIRROR, User};

/// The user has fetched `old` for an earlier project, and the sandbox needs `old` and `new`.
fn reuses_the_users_cache(tool: &Tool) {
    let user = User::of(tool);
    user.world.host(&format!("set -e; mkdir ../earlier; cd ../earlier; {}", tool.fetch_old));
    assert_eq!(user.mirror.downloads(&tool.archive_of("old")), 1);
    works_in_the_sandbox_and_then_on_the_host(&user, tool, MIRROR);
}

/// The user has settings for the tool, but none of its directories yet.
fn starts_without_a_cache(tool: &Tool) {
    works_in_the_sandbox_and_then_on_the_host(&User::of(tool), tool, MIRROR);
}

fn works_in_the_sandbox_and_then_on_the_host(user: &User, tool: &Tool, address: &str) {
    works_in_the_sandbox(user, tool, address);
    let world = &user.world;
    contains(&world.host(&format!("set -e; {}", tool.on_host)), "old new");
    world.host(&format!("set -e; {}", tool.change));
}

/// Looks for a store or a cache, which a tool puts in the project when it cannot use the one in the home.
fn assert_no_strays(world: &World, tool: &Tool) {
    let stores = "-name .pnpm-store -o -path ./node_modules/.cache";
    assert_eq!(world.host(&format!("find . {stores}")), "");
    let listed = world.host("ls -A");
    let is_expected = |name: &&str| {
        [".env", ".git", "README.md"].contains(name)
            || tool.makes.contains(name)
            || tool.project.iter().any(|(path, _)| path.split('/').next() == Some(name))
    };
    let strays: Vec<&str> = listed.lines().filter(|name| !is_expected(name)).collect();
    assert!(strays.is_empty(), "these do not belong in the project: {strays:?}");
}

fn works_in_the_sandbox(user: &User, tool: &Tool, address: &str) {
    let (world, mirror) = (&user.world, &user.mirror);
    let home = user.home_contents();

    user.run_with_one_request(&format!("set -e; {}", tool.install), address);
    for package in ["old", "new"] {
        assert_eq!(mirror.downloads(&tool.archive_of(package)), 1, "{:#?}", mirror.requests());
    }

    // This is another session, so only what lasts for the project can help it.
    let requests = mirror.requests();
    contains(&world.confined(&format!("set -e; {}", tool.offline)).ok(), "old new");
    assert_eq!(mirror.requests(), requests);

    user.assert_home_is(&home);
    assert_no_strays(world, tool);
}

/// Makes a module that is named after the routine, with a test for each tool.
macro_rules! for_each_tool {
    ($routine:ident { $($name:ident: $tool:ident,)* }) => {
        mod $routine {$(
            #[test]
            #[ignore = "needs bubblewrap and the toolchains that scripts/test installs"]
            fn $name() {
                super::as_ordinary_user(|| super::$routine(&super::tools::$tool));
            }
        )*}
    };
}

for_each_tool!(reuses_the_users_cache {
    npm: NPM,
    pnpm: PNPM,
    yarn: YARN,
    bun: BUN,
    pip: PIP,
    uv: UV,
    uvx: UVX,
    cargo: CARGO,
    go: GO,
    maven: MAVEN,
    gradle: GRADLE,
});

// Maven and Gradle take too long to be tried twice, and pip's first use is tried below.
for_each_tool!(starts_without_a_cache {
    npm: NPM,
    pnpm: PNPM,
    yarn: YARN,
    bun: BUN,
    uv: UV,
    uvx: UVX,
    cargo: CARGO,
    go: GO,
});

#[test]
#[ignore = "needs bubblewrap and git"]
fn a_project_whose_crates_the_user_has_builds_without_a_request() {
    as_ordinary_user(|| {
        let user = User::of(&tools::CARGO);
        user.world.host("cargo fetch");
        let requests = user.mirror.requests();
        user.world.confined("cargo check").ok();
        assert_eq!(user.mirror.requests(), requests);
    });
}

#[test]
#[ignore = "needs bubblewrap and Python with venv"]
fn pip_takes_its_index_from_the_environment() {
    as_ordinary_user(|| {
        let settings = &[(".config/pip/pip.conf", "[global]\ntrusted-host = 127.0.0.2\n")];
        let tool = Tool { settings, ..tools::PIP };
        let mut user = User::of(&tool);
        user.world.set("PIP_INDEX_URL", format!("http://{MIRROR}/simple"));
        works_in_the_sandbox(&user, &tool, MIRROR);
    });
}

#[test]
#[ignore = "needs bubblewrap and Go"]
fn go_asks_for_its_proxy_by_name_and_can_empty_its_private_cache() {
    as_ordinary_user(|| {
        let user = User::of(&tools::GO);
        // A name that leads to a loopback address works only where a rule spells out that address.
        user.world
            .policy("[[rule]]\ndecision = 'allow'\ndomain = ['127.0.0.2']")
            .write("../.config/go/env", "GOPROXY=http://inside.test:8080/go\nGOSUMDB=off\n");
        works_in_the_sandbox(&user, &tools::GO, "inside.test:8080");
        user.world.confined("go clean -modcache").ok();
    });
}

#[test]
#[ignore = "needs bubblewrap and Chromium"]
fn headless_chromium_renders_a_page() {
    as_ordinary_user(|| {
        let user = User::new();
        user.allow(MIRROR);
        let home = user.home_contents();
        // No name resolves, so Chromium's calls to its makers end before they become connections.
        let page = user.world.confined(&format!(
            "chromium --headless --no-sandbox --disable-gpu --no-proxy-server \
             --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.2' --dump-dom http://{MIRROR}/"
        ));
        contains(&page.ok(), "drawn 42");
        user.assert_home_is(&home);
    });
}
