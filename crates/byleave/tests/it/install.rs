//! `install` and `uninstall` leave the user's settings as they were, and what a release installed keeps working.

use crate::for_agents;
use crate::support::agent::{Rig, reject, shell, summaries};
use crate::support::{BYLEAVE, World, contains};
use serde_json::Value;

const MINE: &str = "{\n  // my hooks\n  \"z\": 1,\n  \"hooks\": {\n    \"Stop\": [{\"hooks\": \
    [{\"type\": \"command\", \"command\": \"say done\"}]}]\n  },\n  \"a\": 2\n}\n";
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
    for (broken, cause) in [
        ("{\"hooks\": ", "cannot parse"),
        ("[]", "not laid out as the agent expects"),
        ("{\"hooks\": []}", "not laid out as the agent expects"),
    ] {
        world.write(FILES[0].1, broken).run("install claude").fails(125, cause);
        assert_eq!(world.read(FILES[0].1), broken);
    }
}

/// Writes the files that the first release's `install` wrote, and returns their paths.
fn install_as_the_first_release(world: &World) -> Vec<String> {
    let recorded = include_str!("../data/installed-hooks-1.json")
        .replace("{home}", world.home.to_str().unwrap())
        .replace("{byleave}", BYLEAVE);
    let files: serde_json::Map<String, Value> = serde_json::from_str(&recorded).unwrap();
    for (path, content) in &files {
        let path = format!("../{path}");
        let text = match content {
            Value::String(text) => text.clone(),
            added => {
                let present = std::fs::read(world.path(&path)).unwrap_or("{}".into());
                let mut settings: serde_json::Map<String, Value> =
                    serde_json::from_slice(&present).unwrap();
                settings.extend(added.as_object().unwrap().clone());
                Value::from(settings).to_string()
            }
        };
        world.write(&path, text);
    }
    files.keys().map(|path| format!("../{path}")).collect()
}

#[test]
fn what_the_first_release_installed_can_be_removed() {
    let world = World::named("a user");
    let files = install_as_the_first_release(&world);
    for agent in ["claude", "codex", "opencode", "gemini"] {
        world.run(&format!("uninstall {agent}")).ok();
    }
    for file in files.iter().filter(|file| world.has(file)) {
        assert!(!world.read(file).contains("byleave"), "{file}");
    }
}

for_agents!(doctor_fails_where_the_first_releases_plugin_does_not_load: opencode2);
fn doctor_fails_where_the_first_releases_plugin_does_not_load(agent: &'static str) {
    let rig = Rig::new(agent, vec![shell(agent, "cat .env")]);
    install_as_the_first_release(&rig.world);
    contains(&rig.world.run("doctor").out, "FAIL opencode OpenCode 2 does not load the plugin");
    rig.world.run("install opencode").ok();
    assert_eq!(summaries(&rig.installed_turn("", reject)), ["cat .env"]);
}
