//! Home directories as people keep them: with links into a repository of dotfiles, and with moved directories.

use crate::support::{World, contains};

#[test]
#[ignore = "needs git; scripts/test runs it"]
fn linked_directories_of_settings_and_tools_work_as_on_the_host() {
    for (link, target) in
        [(".config/git", "../dotfiles/config/git"), (".config", "dotfiles/config")]
    {
        let mut world = World::with_git();
        world
            .write("../dotfiles/config/git/attributes", "*.dat binary\n")
            .write("../dotfiles/config/git/ignore", "*.log\n")
            .write("../disk/cargo/bin/tool", "#!/bin/sh\necho tool\n")
            .write("../disk/cargo/config.toml", "[net]\n")
            .write("../disk/cargo/registry/crate", "crate\n")
            .write("../disk/local/bin/script", "#!/bin/sh\necho script\n")
            .write("../disk/local/share/pnpm/package", "package\n")
            .host(&format!(
                "set -e; touch a.log; cd; mkdir -p $(dirname {link}); ln -s {target} {link}
                chmod +x disk/*/bin/*; ln -s disk/cargo .cargo; ln -s disk/local .local"
            ));
        let home = world.home.display().to_string();
        world.set("PATH", format!("{home}/.cargo/bin:{home}/.local/bin:/usr/bin:/bin"));
        let line = "set -e; git check-attr binary a.dat; git check-ignore a.log; tool; script; cd
            cat .cargo/config.toml .cargo/reg*/crate .local/sh*/pnpm/package
            mkdir -p .config/new .local/tool; echo kept > .local/tool/a; cat .local/tool/a";
        let inside = world.write("check.sh", line).confined("sh check.sh").ok();
        assert!(!world.has("../disk/local/tool") && !world.has("../.config/new"));
        let (_, with_real_home) = world.approved("exec --read .. -- git check-ignore a.log");
        assert_eq!(with_real_home.ok(), "a.log\n");
        assert_eq!(inside, world.host(line));
    }
}

#[test]
#[ignore = "needs git; scripts/test runs it"]
fn gits_settings_are_found_where_the_users_variables_say() {
    for (variable, value) in
        [("XDG_CONFIG_HOME", "my settings"), ("GIT_CONFIG_GLOBAL", "my settings/git/config")]
    {
        let mut world = World::with_git();
        world
            .write("../my settings/git/config", "[user]\nname = Moved\n")
            .write("../my settings/git/attributes", "*.dat binary\n")
            .write("../my settings/git/ignore", "*.log\n")
            .host("rm ~/.gitconfig");
        let value = world.home.join(value);
        world.set(variable, value);
        let line = "git check-attr binary a.dat; git check-ignore a.log; git config user.name";
        assert_eq!(world.confined(line).ok(), world.host(line));
    }
}

#[test]
#[ignore = "needs git; scripts/test runs it"]
fn a_workspace_that_holds_the_users_git_settings_cannot_use_them_to_reach_out() {
    let world = World::with_git();
    world.write("ignore", "*.log\n").write("npmrc", "fund=false\n").host(
        "set -e; mv ~/.gitconfig gitconfig; mkdir -p ~/.config/git
        ln -s $PWD/gitconfig ~/.gitconfig; ln -s $PWD/npmrc ~/.npmrc; ln -s $PWD/ignore ~/.config/git/ignore",
    );
    assert_eq!(world.confined("git check-ignore a.log; cat ~/.npmrc").ok(), "a.log\nfund=false\n");
    world.confined("sh -c 'echo [init] >> gitconfig'").fails(2, "not allowed to");

    world.write("swap.sh", "ln -sf ~/notes/todo.txt ignore; ln -sf ~/notes/todo.txt npmrc");
    world.confined("sh swap.sh").ok();
    let seen = world.confined("cat ~/.config/git/ignore ~/.npmrc").fails(1, ".npmrc: No such file");
    assert!(!seen.contains(world.read("../notes/todo.txt").trim()), "{seen}");
}

#[test]
fn a_settings_file_that_is_not_utf8_keeps_its_mirror_and_loses_its_login() {
    let world = World::new();
    world.write(
        "../.gradle/gradle.properties",
        b"# caf\xe9\r\nmirror=a.test\r\nmirrorPassword=hunter2\r\n",
    );
    let seen = world.confined("cat ~/.gradle/gradle.properties").ok();
    contains(&seen, "mirror=a.test\r\n");
    assert!(!seen.contains("hunter2"), "{seen}");
}

#[test]
fn a_settings_file_in_which_no_login_could_be_found_is_left_out() {
    let world = World::new();
    let in_utf16 = "<password>hunter2</password>".encode_utf16().flat_map(u16::to_le_bytes);
    world.write("../.m2/settings.xml", Vec::from_iter(in_utf16));
    world.confined("cat ~/.m2/settings.xml").fails(1, "No such file");
}

#[test]
fn a_secret_that_a_rule_names_by_its_link_is_asked_for_once() {
    let world = World::new();
    world
        .policy("[[rule]]\ndecision = 'allow'\ncommand = ['./psql']\nsecrets = ['~/.pgpass']")
        .write("../dotfiles/pgpass", "*:*:*:me:the-password\n")
        .write("psql", "#!/bin/sh\ncat ~/.pgpass\n")
        .host("ln -s dotfiles/pgpass ~/.pgpass");
    let running = world.start("exec -- ./psql");
    world.allow_with(&world.request(), "--for always").ok();
    for done in [running.done(), world.run("exec --unattended -- ./psql")] {
        assert_eq!(done.ok(), "[hidden secret]\n");
    }
}
