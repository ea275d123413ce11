//! The home directory that a project's sandboxes share.

use crate::support::isolation::as_ordinary_user;
use crate::support::{World, contains};

#[test]
fn a_tools_files_last_for_the_project_and_stay_out_of_the_users_home() {
    let mut world = World::new();
    let keep = "mkdir -p ~/.config/tool ~/.local/state && echo one > ~/.config/tool/a && echo two > ~/.t && mv ~/.t ~/.toolrc";
    assert_eq!(world.start_attended(keep).done().err, "");
    assert_eq!(world.run("exec -- sh -c 'cat ~/.config/tool/a ~/.toolrc'").ok(), "one\ntwo\n");
    assert!(!world.has("../.toolrc") && !world.has("../.config/tool"));
    world.project = world.path("../notes");
    world.confined("cat ~/.toolrc").fails(1, "No such file");
}

#[test]
fn a_write_that_is_meant_for_the_real_home_asks_or_is_named() {
    let world = World::new();
    for line in [
        "echo x >> ~/.bashrc",
        "echo x > ~/.zshrc",
        "mkdir ~/sibling",
        "mkdir -p ~/notes/a",
        "cp README.md ~/copy",
    ] {
        world.confined(line).fails(1, "the command was not allowed to");
    }
    let (_, done) =
        world.approved_script("mkdir ~/sibling && echo x > ~/sibling/a && cat ~/sibling/a");
    assert_eq!((done.ok(), world.read("../sibling/a")), ("x\n".into(), "x\n".into()));
    assert_eq!(world.confined("ls ~").ok(), "project\n");

    for line in
        ["touch ~/.a && mv ~/.a ~/moved", "mkdir ~/.ssh && echo key > ~/.ssh/authorized_keys"]
    {
        contains(
            &world.confined(line).err,
            "was made in the sandbox's private home, and not in the user's",
        );
    }
    assert_eq!(world.confined("true").err, "");
    world
        .run("exec --mode read-only -- sh -c 'cd; touch unguarded'")
        .ok_despite(&["unguarded was made in the sandbox's private home"]);
    assert!(!world.has("../unguarded"));
}

#[test]
fn a_granted_path_leaves_no_empty_file_behind() {
    let world = World::new();
    world.write("../.aws/config", "region\n").write("../list.txt", "list\n");
    for session in ["", "--session s"] {
        let (_, done) =
            world.approved(&format!("exec {session} -- sh -c 'cat ~/.aws/config ~/list.txt'"));
        assert_eq!(done.ok(), "region\nlist\n");
        assert_eq!(world.confined("ls -A ~").ok(), ".cache\n.config\n.gitconfig\nproject\n");
    }
}

#[test]
fn a_command_cannot_break_the_next_one_or_lead_its_mounts_elsewhere() {
    let world = World::with_git();
    world.write("../.config/pip/pip.conf", "[global]\n");
    world.confined("mv ~/.config ~/.old && ln -s ~/notes ~/.config").ok();
    assert_eq!(world.confined("cat ~/.config/pip/pip.conf").ok(), "[global]\n");
    assert_eq!(world.host("ls -A ~/notes"), "todo.txt\n");
}

#[test]
fn a_sessions_next_command_has_its_settings_whatever_became_of_their_directory() {
    as_ordinary_user(|| {
        let world = World::new();
        world.write("../.config/pip/pip.conf", "[global]\n");
        for line in ["true", "mv ~/.config ~/.old", "chmod 0 ~/.config/pip ~/.config ~"] {
            world.write("change.sh", line).in_session("sh change.sh").ok();
            assert_eq!(world.in_session("cat ~/.config/pip/pip.conf").ok(), "[global]\n");
        }
    });
}

#[test]
fn the_directories_above_a_workspaces_secret_stay_where_they_are() {
    let mut world = World::new();
    world.write("../.local/share/app/.env", "TOKEN=hunter2\n");
    world.project = world.home.join(".local/share/app");
    for line in ["mv ~/.local ~/.moved", "mv ~/.local/share ~/.local/moved"] {
        world.write("change.sh", line).confined("sh change.sh").fails(1, "busy");
    }
    world
        .write("change.sh", "mkdir ~/.local/share/tool && touch new")
        .confined("sh change.sh")
        .ok();
    assert!(world.has("new") && !world.has("../tool"));
}

#[test]
#[ignore = "needs a file system that can carry an overlay; scripts/test runs it"]
fn sessions_that_run_at_once_share_the_users_cache_and_leave_it_alone() {
    let world = World::new();
    world.write("../.m2/repository/a.jar", "the user's\n");
    let first = world.in_session(
        "cd ~/.m2/repository && cat a.jar && echo changed > a.jar && echo first > b.jar",
    );
    assert_eq!((first.out.as_str(), first.err.as_str()), ("the user's\n", ""));
    assert_eq!(world.confined("cd ~/.m2/repository && cat b.jar && rm a.jar").ok(), "first\n");
    let (_, widened) =
        world.approved("exec --session s --read ../notes -- sh -c 'cd; cat .m2/repo*/*'");
    assert_eq!(widened.ok(), "changed\nfirst\n");
    assert_eq!(world.host("cat ~/.m2/repository/*"), "the user's\n");
}

#[test]
#[ignore = "needs git; scripts/test runs it"]
fn the_users_git_settings_hooks_and_attributes_apply() {
    let world = World::with_git();
    world
        .write("../.githooks/commit-msg", "#!/bin/sh\necho 'Checked-by: hook' >> \"$1\"\n")
        .write("../.config/git/attributes", "*.dat binary\n")
        .write("../work.gitconfig", "[user]\nemail = work@example.com\n[alias]\nhi = \"!f() { echo \\\"a\\\\b\\\"\\n}; f\"\n")
        .host("git config --global core.hooksPath '~/.githooks' && git config --global 'includeIf.gitdir:~/project/.path' '~/work.gitconfig'");
    let line = "git hi; git check-attr binary a.dat; git commit -q --allow-empty -m next; git log -1 --format='%ae %B'";
    assert_eq!(world.confined(line).ok(), world.host(line));
    world
        .confined("git config --global user.name Other")
        .fails(4, "is a copy of the user's settings");
    assert_eq!(world.host("git config --global user.name"), "Test\n");
}

#[test]
#[ignore = "needs git; scripts/test runs it"]
fn git_in_a_narrow_workspace_sees_its_changes_and_no_others() {
    let world = World::with_git();
    world
        .write("packages/a/f", "1\n")
        .host("git add packages && git commit -qm a && echo 2 >> packages/a/f");
    let narrow = |line: &str| {
        world.run(&format!("exec --unattended --workspace packages/a -- sh -c '{line}'"))
    };
    assert_eq!(narrow("git status --short; ls -A $PWD/../..").ok(), " M f\n.git\npackages\n");
    narrow("git commit -am b").fails(128, "only a part of the repository");
}
