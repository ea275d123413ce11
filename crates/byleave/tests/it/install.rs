//! `install` and `uninstall` leave the user's settings as they were.

use crate::support::{World, contains};

const MINE: &str = "{\n  // my hooks\n  \"z\": 1,\n  \"hooks\": {\n    \"Stop\": [{\"hooks\": [{\"type\": \"command\", \"command\": \"say done\"}]}]\n  },\n  \"a\": 2\n}\n";
const FILES: [(&str, &str); 2] =
    [("claude", "../.claude/settings.json"), ("codex", "../.codex/hooks.json")];

#[test]
fn uninstall_restores_the_file_however_it_was_saved() {
    let variants = [
        MINE.into(),
        MINE.replace('\n', "\r\n"),
        format!("\u{feff}{MINE}"),
        MINE.replace("  ", "\t"),
        "{}".into(),
        String::new(),
    ];
    for (agent, file) in FILES {
        let world = World::named("a user");
        for original in &variants {
            world.write(file, original).run(&format!("install {agent}")).ok();
            let installed = world.read(file);
            contains(&installed, "PreToolUse");
            assert_eq!(
                installed.contains("// my hooks") && installed.contains("say done"),
                original.contains("my hooks")
            );
            world.run(&format!("install {agent} --relay")).ok();
            assert!(!world.read(file).contains("PreToolUse"));
            world.run(&format!("install {agent}")).ok();
            assert_eq!(world.read(file), installed);
            world.run(&format!("uninstall {agent}")).ok();
            assert_eq!(&world.read(file), original);
        }
    }
}

#[test]
fn later_edits_and_links_are_kept() {
    for (agent, file) in FILES {
        let world = World::new();
        world
            .write("../dotfiles/settings", MINE)
            .host(&format!("mkdir ~/.{agent}; ln -s ~/dotfiles/settings {file}"));
        world.run(&format!("install {agent}")).ok();
        world
            .write(file, world.read(file).replace("\"z\": 1", "\"z\": 9"))
            .run(&format!("uninstall {agent}"))
            .ok();
        assert!(world.path(file).is_symlink());
        assert_eq!(
            world.read(file).replace([' ', '\n'], ""),
            MINE.replace("\"z\": 1", "\"z\": 9").replace([' ', '\n'], "")
        );
    }
}

#[test]
fn a_file_that_cannot_be_understood_is_left_alone() {
    let world = World::new();
    for broken in ["{\"hooks\": ", "[]", "{\"hooks\": []}"] {
        assert_eq!(world.write(FILES[0].1, broken).run("install claude").status, 125);
        assert_eq!(world.read(FILES[0].1), broken);
    }
}
