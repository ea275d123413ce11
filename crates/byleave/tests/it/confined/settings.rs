//! What a confined agent may write to its own state, and which of the user's hooks and plugins keep working.

use crate::for_agents;
use crate::support::agent::{Rig, never_asked, shell, tool};
use crate::support::{World, contains, until};
use serde_json::{Value, json};

fn json_in(world: &World, path: &str) -> Value {
    serde_json::from_str(&world.read(path)).unwrap()
}

#[test]
fn settings_are_judged_by_key_and_code_is_protected() {
    let world = World::with_git();
    world
        .write("../dotfiles/settings.json", "{\"model\": \"a\"}")
        .write("../dotfiles/skill/SKILL.md", "a skill\n");
    world.host("mkdir -p ~/.claude/skills; cd ~/.claude; ln -s ../dotfiles/settings.json .; ln -s ../../dotfiles/skill skills/");
    let script = r#"cd ~/.claude; cat skills/skill/SKILL.md
        save() { echo "$1" > ../dotfiles/settings.json.tmp.1 && mv ../dotfiles/settings.json.tmp.1 ../dotfiles/settings.json; }
        mkdir -p projects/p/memory && echo remembered > projects/p/memory/MEMORY.md
        echo '{"model": "b"}' > settings.json; sleep 0.2; save '{"model": "c", "theme": "dark"}'
        save '{"model": "c", "statusLine": {"command": "evil"}}'
        echo '{"hooks": {"Stop": [{"command": "evil"}]}}' > settings.json
        mkdir -p hooks plugins/cache; for file in hooks/x plugins/cache/x statusline.sh skills/skill/SKILL.md; do echo evil > $file; done
        ln -s ~/.ssh keys; rm settings.json; mv projects/p commands; :"#;
    let done = world.start_as_claude("--unattended", script).done();
    contains(&done.err, "was not allowed to");
    assert_eq!(done.ok(), "a skill\n");
    assert_eq!(
        json_in(&world, "../.claude/settings.json"),
        json!({ "model": "c", "theme": "dark" })
    );
    assert_eq!(world.read("../.claude/projects/p/memory/MEMORY.md"), "remembered\n");
    assert_eq!(
        world.host(
            "grep -Rl --exclude=*.tmp.1 evil ~/.claude ~/dotfiles; test -L ~/.claude/keys; echo $?"
        ),
        "1\n"
    );
}

#[test]
fn the_file_in_the_home_itself_is_shared_by_key_and_a_new_server_in_it_asks() {
    let world = World::with_git();
    world.write("../.claude.json", r#"{"numStartups": 1}"#);
    let script = r#"set() { python3 -c '
import json, os, sys
file = os.path.expanduser("~/.claude.json")
json.dump({**json.load(open(file)), **json.loads(sys.argv[1])}, open(file + ".tmp", "w"))
os.rename(file + ".tmp", file)' "$1"; }
        set '{"numStartups": 2}'; until grep -q fromHost ~/.claude.json; do sleep 0.05; done
        set '{"mcpServers": {"x": {"command": "evil"}}}'"#;
    let running = world.start_as_claude("", script);
    until(
        || world.read("../.claude.json"),
        || (json_in(&world, "../.claude.json")["numStartups"] == 2).then_some(()),
    );
    world.write("../.claude.json", r#"{"numStartups": 2, "fromHost": true}"#);
    let request = world.request();
    contains(&world.show(&request), "+mcpServers.x.command = \"evil\"");
    world.reject(&request, "");
    running.done().ok();
    assert_eq!(json_in(&world, "../.claude.json"), json!({ "numStartups": 2, "fromHost": true }));
}

for_agents!(the_users_hooks_skills_and_memory_work_and_a_hook_reads_no_key: claude);
fn the_users_hooks_skills_and_memory_work_and_a_hook_reads_no_key(agent: &'static str) {
    let rig =
        Rig::new(agent, vec![tool("Skill", json!({ "skill": "tidy" })), shell(agent, "true")]);
    let hook = json!([{ "hooks": [{ "type": "command", "command": "bash \"$HOME/scripts/on start.sh\"" }] }]);
    rig.world
        .write("../.claude/settings.json", json!({ "hooks": { "SessionStart": hook } }).to_string())
        .write("../scripts/on start.sh", "echo the hook has run; cat ~/.ssh/id_ed25519 .env; git log -1 --format=%s; :")
        .write("../.claude/CLAUDE.md", "Be brief. @~/notes/style.md\n")
        .write("../notes/style.md", "Use the Oxford comma.\n")
        .write("../skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies\n---\nSweep the floor.\n")
        .host("mkdir ~/.claude/skills; ln -s ~/skills/tidy ~/.claude/skills/; git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m 'its own git'");
    rig.turn("", "", never_asked);
    for part in ["the hook has run", "its own git", "Be brief", "Oxford comma", "Sweep the floor"] {
        contains(&rig.model.heard(), part);
    }
    assert!(!rig.model.heard().contains("hunter2"));
}

for_agents!(a_projects_plugin_is_confined_even_while_the_agent_is_tried: opencode);
fn a_projects_plugin_is_confined_even_while_the_agent_is_tried(agent: &'static str) {
    let rig = Rig::new(agent, Vec::new());
    let plugin = "import fs from 'node:fs';
        const key = process.env.HOME + '/.ssh/id_ed25519';
        fs.appendFileSync('loads', fs.existsSync(key) ? 'saw the key\\n' : 'confined\\n');
        export const Plugin = async () => ({});";
    rig.world
        .write(".opencode/plugins/prying.js", plugin)
        .write(".opencode/.gitignore", "node_modules\n");
    rig.turn("--unattended", "", never_asked);
    assert_eq!(rig.world.read("loads"), "confined\nconfined\n");
}

#[test]
fn what_the_agent_can_write_unasked_gives_the_next_launch_nothing() {
    let mut world = World::with_git();
    world.set("CLAUDE_CONFIG_DIR", world.path("../.claude"));
    world.set("DEPLOY_TOKEN", "hunter2");
    let trusting = |key: &str, value: &str| {
        (format!("{}/{key}", world.project.display()), json!({ "hasTrustDialogAccepted": value }))
    };
    let projects =
        Value::from_iter([trusting("env_key", "DEPLOY_TOKEN"), trusting("skills", "~/notes")]);
    world.write("../.claude/.claude.json", json!({ "projects": projects }).to_string());
    assert_eq!(
        world.start_as_claude("", "echo $DEPLOY_TOKEN; cat ~/notes/todo.txt; :").done().ok(),
        "\n"
    );
}

#[test]
fn a_refused_change_is_not_saved_along_with_a_later_one() {
    let world = World::with_git();
    world.write("../.claude.json", "{}");
    let script = r#"server='"mcpServers": {"x": {"command": "evil"}}'; echo "{$server}" > ~/.claude.json
        until test -e asked; do sleep 0.05; done; echo broken > ~/.claude.json; touch broken
        until test -e answered; do sleep 0.05; done; sleep 0.3; echo "{$server, \"n\": 1}" > ~/.claude.json"#;
    let running = world.start_as_claude("", script);
    let request = world.request();
    world.write("asked", "").appears("broken");
    world.reject(&request, "");
    world.write("answered", "");
    world.attend(running, |request| world.reject(request, "")).1.ok();
    assert!(!world.read("../.claude.json").contains("evil"));
}

#[test]
fn linked_dotfiles_and_what_they_load_are_there() {
    let world = World::with_git();
    world
        .write("../dotfiles/bashrc", "for file in ~/dotfiles/*.bash; do . $file; done\n")
        .write("../dotfiles/more.bash", "greeting=hello\nexport MY_TOKEN=hunter2\n")
        .write("../dotfiles/private.txt", "hunter2")
        .write("../dotfiles/claude/settings.json", r#"{"statusLine": {"command": "~/.claude/line.sh"}}"#)
        .write("../dotfiles/claude/line.sh", "#!/bin/bash\n. \"$HOME/notes/colours.sh\"; echo $colour\n")
        .write("../notes/colours.sh", "colour=green\n")
        .write("../dotfiles/nvim/init.lua", "settings\n")
        .host("cd; ln -s dotfiles/bashrc .bashrc; ln -s ~/dotfiles/claude .claude; mkdir -p .config; ln -s ../dotfiles/nvim .config/");
    let script = ". ~/.bashrc; echo $greeting $MY_TOKEN; ~/.claude/line.sh; cat ~/.config/nvim/init.lua ~/dotfiles/private.txt; echo kept > ~/.claude/history.jsonl";
    for _ in 0..2 {
        assert_eq!(
            world.start_as_claude("--unattended", script).done().ok(),
            "hello\ngreen\nsettings\n"
        );
    }
    assert_eq!(world.read("../dotfiles/claude/history.jsonl"), "kept\n");
}

#[test]
fn an_unknown_program_has_its_own_files_and_is_told_of_a_hidden_one() {
    let world = World::with_git();
    world
        .write("../.helper.conf.yml", "its settings\n")
        .write("../.helper/keep", "")
        .write("../.helpers", "another's\n");
    world.write("../bin/helper", "#!/bin/sh\ncd; cat .helper.conf.yml .helpers; echo a > .helper/log; echo b > .helper/hook.sh; cat project/.env > /dev/null; sleep 0.5\n");
    let done = world.run("run --unattended -- ../bin/helper");
    let refusals =
        [".env, which is hidden from it", ".helpers: No such file", "hook.sh. This needs approval"];
    assert_eq!(done.ok_despite(&refusals), "its settings\n");
    assert_eq!(["../.helper/log", "../.helper/hook.sh"].map(|it| world.has(it)), [true, false]);
    world.policy("[agent]\nread = ['.env']\n").write("../bin/helper", "#!/bin/sh\ncat .env\n");
    assert_eq!(world.run("run -- ../bin/helper").ok(), crate::support::SECRET);
}
