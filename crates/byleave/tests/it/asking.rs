//! A running command waits at a protected file, a secret or a path outside, and goes on after a yes.

use crate::approvals::kill_broker;
use crate::support::{SECRET, World, contains, text};
use serde_json::Value;

fn shown(world: &World, request: &Value) -> String {
    world.run(&format!("show {}", text(&request["id"]))).ok()
}

#[test]
fn a_saved_file_is_shown_as_a_diff_and_the_yes_covers_only_that() {
    let world = World::new();
    world.write("deep/er/.envrc", "export A=1\n");
    let script = "exec 3> new; echo 'export A=2' >&3; mv new deep/er/.envrc; echo 'too late' >&3
        sed -i s/2/3/ deep/er/.envrc";
    let job = world.start_attended(script);
    let request = world.request();
    assert_eq!(request["title"], "Change a protected file");
    for part in ["deep/er/.envrc", "-export A=1", "+export A=2", "covers exactly this change"] {
        contains(&shown(&world, &request), part);
    }
    assert_eq!(world.read("deep/er/.envrc"), "export A=1\n");
    world.allow(&request);
    let second = world.request();
    contains(&shown(&world, &second), "+export A=3");
    world.reject(&second, "--message 'leave it'");
    job.done().fails(4, "leave it");
    assert_eq!(world.read("deep/er/.envrc"), "export A=2\n");
    world.confined("sed -i s/absent/x/ deep/er/.envrc").ok();
}

#[test]
fn content_that_changes_while_its_request_waits_is_asked_for_again() {
    let world = World::new();
    let job = world.write("new", "shown\n").start_attended("mv new .envrc");
    let request = world.request();
    world.write("new", "swapped\n").allow(&request);
    let second = world.request();
    contains(&shown(&world, &second), "swapped");
    world.reject(&second, "");
    job.done().fails(1, "The user rejected this");
    assert!(!world.has(".envrc"));
}

#[test]
fn one_answer_covers_a_directory_of_settings_but_no_rule_and_no_other() {
    let world = World::new();
    world.policy("[[rule]]\ndecision = \"deny\"\nwrite = [\".claude/denied\"]");
    let job = world
        .start_attended("mkdir -p .claude/agents; touch .claude/{a,agents/b,denied} .mcp.json");
    let request = world.request();
    contains(&shown(&world, &request), "any change to ./.claude until");
    world.allow(&request);
    let other = world.request();
    contains(text(&other["summary"]), ".mcp.json");
    world.reject(&other, "");
    job.done().fails(1, "denied by");
    assert_eq!(
        world.host("find .claude .mcp.json -type f 2>/dev/null | sort"),
        ".claude/a\n.claude/agents/b\n"
    );
}

#[test]
fn a_rule_lets_a_script_write_the_file_that_it_names() {
    let world = World::new();
    world.policy("[[rule]]\ndecision = \"allow\"\nwrite = [\".vscode/settings.json\"]");
    world
        .confined("mkdir .vscode; echo {} > .vscode/settings.json; echo {} > .vscode/tasks.json")
        .fails(1, "unattended");
    assert_eq!(world.host("ls .vscode"), "settings.json\n");
}

#[test]
fn a_secret_is_changed_after_a_yes_is_never_shown_and_can_be_brought_back() {
    let world = World::new();
    world.confined("rm .env").fails(1, "changes a secret");
    world.start_attended("sed -i s/KEY/K/ .env").done().fails(4, "has read only a notice");
    let (request, done) = world.approved_script("echo KEY=new > .env");
    assert_eq!(
        (text(&request["title"]), done.status, world.read(".env")),
        ("Change a secret", 0, "KEY=new\n".into())
    );
    let seen = shown(&world, &request) + &world.run("diff").ok();
    assert!(seen.contains("a secret, which is not shown") && !seen.contains("hunter2"), "{seen}");
    world.run("undo --yes").ok();
    assert_eq!(world.read(".env"), SECRET);
}

#[test]
fn a_secret_cannot_be_moved_out_from_under_its_cover() {
    let world = World::new();
    world.write("api/.env", SECRET).write("../added/a", "");
    let exec = |line: &str| {
        world.write("try.sh", line).run("exec --unattended --add-dir ../added -- bash try.sh")
    };
    exec("mv api ../added").fails(1, "changes a secret");
    let seen = exec("mv api web; cat web/.env; cat 0<> web/.env").fails(1, "changes a secret");
    assert!(!seen.contains("hunter2") && world.has("web/.env"), "{seen}");
}

#[test]
fn a_path_outside_is_made_and_seen_after_a_yes() {
    let world = World::new();
    world.confined("mkdir ../beside").fails(1, "writes outside the workspace");
    let (request, done) = world.approved_script(
        "mkdir -p ../beside/deep; echo x > ../beside/deep/a; cat ../beside/*/a; ls ~",
    );
    assert_eq!(
        (text(&request["title"]), done.ok().as_str()),
        ("Write outside the project", "x\nbeside\nproject\n")
    );
    let (_, done) = world.approved_script("echo new > ../notes/new.txt; cat ../notes/*");
    assert_eq!((done.ok(), world.read("../notes/new.txt")), ("new\n".into(), "new\n".into()));
    world.run("undo --yes").ok();
    assert_eq!(world.host("ls ../notes"), "todo.txt\n");
}

#[test]
fn a_users_toolchain_is_no_question_and_is_named_if_the_command_fails() {
    let mut world = World::new();
    world.write("../.tool/bin/tool", "");
    world.set("PATH", format!("{}:/usr/bin:/bin", world.path("../.tool/bin").display()));
    assert_eq!(world.start_attended("touch ~/.tool/bin/log 2>/dev/null; true").done().err, "");
    world.start_attended("mkdir ~/.tool/bin/new").done().fails(1, "byleave exec --write");
}

#[test]
fn a_command_is_held_up_only_once_for_an_answer_that_does_not_come() {
    let world = World::new();
    world.write("try.sh", "touch .envrc .mcp.json opencode.json");
    world.run("exec --wait 1 -- bash try.sh").fails(1, "opencode.json");
    assert_eq!(world.run("log").ok().matches("expired").count(), 1);
}

#[test]
fn a_change_that_waits_is_not_made_when_the_broker_dies() {
    let world = World::new();
    let job = world.start_attended("echo x > .envrc");
    world.request();
    kill_broker(&world);
    job.done().fails(1, "was not allowed");
    assert!(!world.has(".envrc"));
}
