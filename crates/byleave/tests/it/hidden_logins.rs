//! A login in a repository's configuration stays hidden, whatever a command does around it.

use crate::support::forge::cannot_print;
use crate::support::{World, contains};

const ADD_LOGIN: &str = "config remote.origin.url https://me:hunter2@a.test/app";

#[test]
#[ignore = "needs git; scripts/test runs it"]
fn a_git_directory_that_is_taken_apart_keeps_its_login() {
    let world = World::with_git();
    world.host(&format!("git init -q --bare .git/modules/m && git -C .git/modules/m {ADD_LOGIN}"));
    let steps = [
        "mv .git/modules/m/HEAD .git/modules/m/H",
        "ln .git/modules/m/config linked",
        "mv .git/modules/m moved",
        "mv moved/config moved/other",
        "true",
    ];
    for step in steps {
        world.write("step.sh", format!("{step}; grep -rh a.test .; true"));
        contains(&cannot_print(&world, "sh step.sh", "hunter2"), "A.TEST/APP");
    }
}

#[test]
#[ignore = "needs git; scripts/test runs it"]
fn a_configuration_that_is_a_hard_link_is_hidden_and_its_other_name_is_left_alone() {
    let world = World::with_git();
    world.host(&format!("git {ADD_LOGIN} && ln .git/config ~/backup"));
    contains(&cannot_print(&world, "git remote -v", "hunter2"), "A.TEST/APP");
    let before = world.read("../backup");
    world.confined("git config user.name Other").fails(4, "is a hard link");
    assert_eq!(world.read("../backup"), before);
}

#[test]
#[ignore = "needs git and Python; scripts/test runs it"]
fn a_repository_that_is_only_readable_cannot_be_changed_through_its_hidden_login() {
    let world = World::with_git();
    world.host(&format!("git init -q ~/other && git -C ~/other {ADD_LOGIN}"));
    let before = world.read("../other/.git/config");
    world.policy("[sandbox]\nread = ['~/other']").write(
        "change.sh",
        r#"cp ~/other/.git/config new; git config -f new user.name Other
        python3 -c 'import os; os.rename("new", os.path.expanduser("~/other/.git/config"))'"#,
    );
    world.confined("sh change.sh").fails(1, "other/.git/config. This needs approval");
    assert_eq!(world.read("../other/.git/config"), before);
}

#[test]
fn a_login_in_an_address_is_hidden_in_a_projects_and_a_toolchains_settings() {
    let mut world = World::new();
    let settings = "registry=https://me:hunter2@a.test/\n";
    world
        .write(".npmrc", settings)
        .write("../.nvm/v1/etc/npmrc", settings)
        .write("../.nvm/v1/bin/node", "");
    let path = format!("{}/.nvm/v1/bin:/usr/bin:/bin", world.home.display());
    world.set("PATH", path);
    world.write("look.sh", "cat .npmrc ~/.nvm/v1/etc/npmrc");
    assert_eq!(cannot_print(&world, "sh look.sh", "hunter2").matches("HTTPS://A.TEST/").count(), 2);
}
