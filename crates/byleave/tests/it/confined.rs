//! The sandbox of the agent's own process.

mod courier;
mod desktop;
mod lost_hook;
mod servers;
mod settings;
mod sign_in;

use crate::for_agents;
use crate::support::agent::{
    Rig, create, fetch, never_asked, read, shell, summaries, write_stand_in,
};
use crate::support::isolation::as_ordinary_user;
use crate::support::person::each;
use crate::support::terminal::Terminal;
use crate::support::{BYLEAVE, Done, Running, World, call, contains, serve, text, until};
use serde_json::{Value, json};

/// For a script that stands in for Claude Code. `hook FILE` runs the launch's hook on the payload in that file.
const HOOK: &str = r#"settings=$2
hook() { python3 -c '
import json, os, sys
hook = json.load(open(sys.argv[1]))["hooks"]["PreToolUse"][-1]["hooks"][0]
os.execv(hook["command"], [hook["command"], *hook["args"]])' "$settings" < "$1"; }"#;

impl World {
    /// Starts a script as a program that byleave does not know.
    fn start_unknown(&self, flags: &str, script: &str) -> Running {
        let mut command = self.program(BYLEAVE);
        Running::start(
            command.arg("run").args(flags.split_whitespace()).args(["--", "bash", "-c", script]),
            b"",
        )
    }

    /// Runs a script in place of Claude Code. It can use [`HOOK`].
    fn start_as_claude(&self, flags: &str, script: &str) -> Running {
        write_stand_in(self, &format!("{HOOK}\n{script}"));
        self.start(&format!("run {flags} -- ./claude"))
    }

    fn write_payload(&self, file: &str, event: &str, mut fields: Value) {
        (fields["hook_event_name"], fields["session_id"]) = (event.into(), "s".into());
        if fields["cwd"].is_null() {
            fields["cwd"] = json!(self.project);
        }
        self.write(file, fields.to_string());
    }
}

for_agents!(an_approved_read_write_or_fetch_takes_one_answer: claude, opencode, opencode2, copilot, pi);
fn an_approved_read_write_or_fetch_takes_one_answer(agent: &'static str) {
    let site = tempfile::tempdir().unwrap();
    std::fs::write(site.path().join("index.html"), "a page from outside").unwrap();
    let (port, _) = serve(site.path().into());
    // Copilot's tool only creates.
    let target = if agent == "copilot" { "../notes/new.txt" } else { "../notes/todo.txt" };
    let mut calls =
        Vec::from_iter(["../notes/todo.txt", ".env"].map(|path| read(agent, path).unwrap()));
    calls.extend([create(agent, target, "changed"), create(agent, "../new/deep/file.txt", "made")]);
    if agent != "copilot" {
        calls.push(create(agent, ".env", "KEY=new"));
    }
    let has_fetch = fetch(agent, "").is_some();
    calls.extend(fetch(agent, &format!("http://inside.test:{port}/")));
    let (count, rig) = (calls.len(), Rig::new(agent, calls));
    rig.make_missing_parents(&["../new/deep"]);
    let requests = rig.turn("", "", World::allow);
    assert_eq!(requests.len(), count, "{:?}", summaries(&requests));
    contains(&rig.model.result("main_0_0"), "outside");
    contains(&rig.model.result("main_1_0"), "hunter2");
    assert_eq!(
        [target, "../new/deep/file.txt"].map(|it| rig.world.read(it)),
        ["changed\n", "made\n"]
    );
    assert_eq!(rig.model.heard().contains("a page from outside"), has_fetch);
    assert_eq!(rig.world.read(".env") == "KEY=new\n", agent != "copilot");
}

for_agents!(its_usual_settings_and_a_resumed_conversation_ask_nothing: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn its_usual_settings_and_a_resumed_conversation_ask_nothing(agent: &'static str) {
    let mut rig =
        Rig::new(agent, vec![shell(agent, "echo the first turn"), create(agent, "made.txt", "x")]);
    rig.use_usual_settings();
    rig.turn("", "", never_asked);
    let resume = match rig.recipe.agent {
        "codex" => "codex exec resume --last".to_owned(),
        "gemini" => "gemini --resume latest -p".to_owned(),
        "copilot" => "copilot --continue -p".to_owned(),
        _ => format!("{} --continue", rig.recipe.headless),
    };
    let heard = rig.model.heard().len();
    let (_, done) = rig.attend(rig.world.start(&format!("run -- {resume} again")), never_asked);
    contains(&done.ok(), "FINISHED-main");
    contains(&rig.model.heard()[heard..], "the first turn");
}

#[test]
fn an_unknown_program_is_contained_asks_and_can_be_undone() {
    as_ordinary_user(|| {
        let mut world = World::with_git();
        world.set("DEPLOY_TOKEN", "hunter2");
        world.set("OPENAI_API_KEY", "its own key");
        world
            .write("../.bashrc", "export NPM_TOKEN='hunter2'\nalias ll='ls -l'\n. ~/.more\n")
            .write("../.more", "API_KEY=hunter2\ngreeting=hello\n");
        let (port, _) = serve(world.path("../notes"));
        let script = format!(
            "cat .env ~/.ssh/id_ed25519 ~/notes/todo.txt ~/.bashrc; env; . ~/.bashrc; echo $greeting $API_KEY
            echo changed > README.md; git commit -qam second; echo x > .envrc; curl -sS inside.test:{port}/todo.txt"
        );
        let (requests, done) =
            world.attend(world.start_unknown("", &script), |request| world.allow(request));
        assert_eq!(
            each(&requests, "title"),
            ["Change a protected file", "Connect to inside.test", "Connect to 127.0.0.2"]
        );
        contains(&done.err, "its commands are NOT gated one by one");
        let out = done.ok();
        assert!(!out.contains("hunter2") && out.matches("outside\n").count() == 1, "{out}");
        for part in ["alias ll", "\nhello\n", "OPENAI_API_KEY=its own key"] {
            contains(&out, part);
        }
        world.run("undo --yes").ok();
        assert_eq!((world.read("README.md").as_str(), world.has(".envrc")), ("hello\n", false));
        world.run("run --unconfined -- bash -c true").fails(125, "nothing would gate it");
    });
}

#[test]
fn a_secret_that_is_saved_while_the_agent_runs_is_hidden_from_it() {
    let world = World::with_git();
    let script = "touch begun; for file in api/.env api/.npmrc; do until grep -q 'byleave hides' $file; do sleep 0.1; done; done";
    // The first has a session, and the second has never run a hook.
    let running = [
        world.start_unknown("--unattended", script),
        world.start_as_claude("", &script.replace("begun", "too")),
    ];
    world.appears("begun");
    world.appears("too");
    world.write("api/.env", "KEY=new\n").write("api/.npmrc", "//r.example/:_authToken=new\n");
    for running in running {
        running.done().ok();
    }
}

#[test]
fn a_flag_or_the_policy_leaves_the_agent_on_the_host_and_that_is_shown() {
    let world = World::with_git();
    world.write_payload("start", "SessionStart", json!({}));
    let run = |flags| {
        world
            .start_as_claude(flags, "hook start > /dev/null; cat ~/notes/todo.txt || :")
            .done()
            .ok()
    };
    let is_shown = || ["sessions", "log"].map(|list| world.run(list).ok().contains("unconfined"));
    assert_eq!((run(""), is_shown()), (String::new(), [false; 2]));
    assert_eq!((run("--unconfined"), is_shown()), ("outside\n".into(), [true; 2]));
    assert_eq!(world.list("sessions")[0]["agent_confinement"], "host");
    world.policy("[agent]\nconfine = false\n");
    assert_eq!(run(""), "outside\n");
}

#[test]
fn what_a_call_was_allowed_ends_with_it_and_follows_no_link_that_is_swapped_in() {
    let world = World::with_git();
    world.host("ln -s ../notes/todo.txt link; echo other > ~/notes/other.txt");
    let write = call("1", "Write", json!({ "file_path": "link", "content": "new\n" }));
    world.write_payload("before", "PreToolUse", write.clone());
    world.write_payload("after", "PostToolUse", write);
    world.write_payload(
        "read",
        "PreToolUse",
        call("2", "Read", json!({ "file_path": "README.md" })),
    );
    world.write("../papers/a", "").write_payload(
        "paper",
        "PreToolUse",
        call("3", "Read", json!({ "file_path": "../papers/a" })),
    );
    world.write_payload("stop", "Stop", json!({}));
    world.policy("[[rule]]\ndecision = 'allow'\nread = ['~/papers/a']\n");
    let script = "
        hook read; ln -sf .env README.md; cat README.md; ln -sf ~/.ssh/id_ed25519 README.md; cat README.md
        hook before; echo new > link; cat ~/notes/other.txt
        ln -sf ~/.ssh/id_ed25519 link; cat link; ln -sf ../notes/other.txt link; echo swapped > link
        hook after; echo late > ~/notes/todo.txt; hook paper; echo x > ~/papers/b
        hook stop; cat ~/notes/todo.txt; :";
    let is_first = std::cell::Cell::new(true);
    let answer = |request: &Value| {
        if is_first.replace(false) { world.allow(request) } else { world.reject(request, "") }
    };
    let (requests, done) = world.attend(world.start_as_claude("", script), answer);
    let asked =
        Vec::from_iter(summaries(&requests).into_iter().map(|it| it.rsplit('/').next().unwrap()));
    assert_eq!(asked[1..], ["other.txt", "todo.txt", "b"], "{done:?}");
    let out = done.ok();
    assert!(!["hunter2", "other\n", "new\n"].iter().any(|it| out.contains(it)), "{out}");
    assert_eq!(
        ["../notes/todo.txt", "../notes/other.txt"].map(|it| world.read(it)),
        ["new\n", "other\n"]
    );
}

#[test]
fn the_agents_socket_answers_nothing_and_reaches_no_other_project() {
    let world = World::with_git();
    world.host("git init -q ~/other");
    let waiting = world.start("exec --mode ask-always -- touch answered");
    let request = world.request();
    let ticket = crate::support::wrapper(&world.hook("claude", "PreToolUse", {
        let mut it = crate::support::bash("1", "touch claimed");
        it["session_id"] = "x".into();
        it
    }))
    .to_owned();
    let elsewhere = json!({ "cwd": world.path("../other"), "tool_name": "Bash", "tool_input": { "command": "true" } });
    world.write_payload("elsewhere", "PreToolUse", elsewhere);
    let script = format!(
        "byleave allow {} --seal {}; byleave mode s full-access --yes; {ticket}; hook elsewhere
        byleave hook claude --launch another < elsewhere; ls -A ~/.local/state/byleave; ls ${{settings%/*}}/private",
        text(&request["id"]),
        text(&request["seal"])
    );
    let Done { out, err, .. } = world.start_as_claude("", &script).done();
    for part in [
        "this ticket is not of the launch",
        "which the agent's sandbox does not have",
        "this hook is not of the launch",
        "cannot be used from inside its own sandbox",
    ] {
        contains(&err, part);
    }
    assert_eq!(out, "directories\nlaunches\n");
    assert!(world.state(&request) == "waiting" && !world.has("claimed"));
    drop(waiting);
}

#[test]
fn a_hook_that_dies_takes_its_request_back() {
    let world = World::with_git();
    world.write_payload("call", "PreToolUse", call("1", "Read", json!({ "file_path": ".env" })));
    let script =
        "hook call & until test -e go; do sleep 0.05; done; pkill -f 'hook claude'; sleep 600";
    let _running = world.start_as_claude("", script);
    let request = world.request();
    world.write("go", "");
    until(|| world.state(&request), || (world.state(&request) != "waiting").then_some(()));
}

#[test]
fn commands_run_beside_the_agent_and_cannot_see_its_sign_in() {
    let mut world = World::with_git();
    world.set("ANTHROPIC_API_KEY", "its-key");
    world.write("../.claude/.credentials.json", "its-token\n");
    let look = "cat ~/.claude/.cred*; echo $ANTHROPIC_API_KEY; cat /proc/*/environ | grep -c its-k[e]y; test -e /run/byleave/agent; echo $?";
    world.write("look", look);
    let out =
        world.start_as_claude("--unattended", "bash look; byleave exec -- bash look").done().ok();
    let (agents, commands) = out.split_at(out.len() - "\n0\n1\n".len());
    assert!(agents.starts_with("its-token\nits-key\n") && commands == "\n0\n1\n", "{out}");
}

#[test]
fn a_repository_inside_the_workspace_or_a_permit_for_a_file_sheds_no_rule() {
    let world = World::with_git();
    world.write(".byleave/policy.toml", "[[rule]]\ndecision = 'deny'\ncommand = ['deploy *']\n");
    let inner = json!({ "cwd": world.path("sub"), "tool_name": "Bash", "tool_input": { "command": "deploy now" } });
    world.write_payload("inner", "PreToolUse", inner);
    world.write_payload(
        "write",
        "PreToolUse",
        call("1", "Write", json!({ "file_path": "r/config", "content": "" })),
    );
    let script = "git init -q sub; hook inner; hook write; git init -q --bare r; git -C r config core.fsmonitor evil; chmod 777 ..; :";
    let before = world.host("stat -c %a ..");
    contains(&world.start_as_claude("--unattended", script).done().ok(), "denied by");
    assert!(!world.read("r/config").contains("evil") && world.host("stat -c %a ..") == before);
}

for_agents!(the_directory_in_its_own_flag_is_its_workspace: codex);
fn the_directory_in_its_own_flag_is_its_workspace(agent: &'static str) {
    let rig = Rig::new(agent, vec![create(agent, "made", "x"), shell(agent, "touch touched")]);
    rig.world.host("git init -q ~/other");
    rig.turn("", "-C ../other", never_asked);
    assert!(rig.world.has("../other/made") && rig.world.has("../other/touched"));
}

for_agents!(a_look_at_the_users_tmux_asks_nothing: claude, codex);
fn a_look_at_the_users_tmux_asks_nothing(agent: &'static str) {
    let mut rig = Rig::new(agent, vec![shell(agent, "true")]);
    let socket = rig.world.path("../tmux.sock");
    let _server = std::os::unix::net::UnixListener::bind(&socket).unwrap();
    rig.world.set("TMUX", format!("{},1,0", socket.display()));
    rig.world.set("TMUX_PANE", "%0");
    let line = format!("byleave run -- {agent} SCRIPT:main");
    let terminal = Terminal::open(&rig.world, &line, 100, 40);
    let screen = terminal.shows("FINISHED-main");
    assert!(!screen.contains("not allowed"), "{screen}");
    assert_eq!(
        (rig.world.list("log --kind asked"), rig.world.list("sessions").len()),
        (Vec::new(), 1)
    );
}

#[test]
#[ignore = "needs Python; scripts/test runs it"]
fn clearing_a_conversation_keeps_its_session_only_while_that_runs_something() {
    let world = World::new();
    let event = |file: String, name, session, field: &str| {
        let payload = json!({
            "hook_event_name": name, "session_id": session, "cwd": world.project, field: "clear",
        });
        world.write(&file, payload.to_string());
    };
    for session in ["a", "b", "c", "d"] {
        event(format!("start-{session}"), "SessionStart", session, "source");
        event(format!("end-{session}"), "SessionEnd", session, "reason");
    }
    let script = "hook start-a; hook end-a; hook start-b
        byleave exec -- bash -c 'sleep 600 >/dev/null 2>&1 & echo $! > /tmp/service'
        hook end-b; hook start-c
        byleave exec -- bash -c 'kill -0 $(cat /tmp/service) && echo it still runs'";
    let printed = world.start_as_claude("", script).done().ok();
    contains(&printed, "it still runs");
    assert_eq!(printed.matches("its session goes on after /clear").count(), 1, "{printed}");
    world.job_where(|job| job["state"] == "cancelled");

    // Another launch cannot take these conversations into a session that it keeps.
    let script = "hook start-d; byleave exec -- bash -c 'sleep 600 >/dev/null 2>&1 &'
        hook end-d; hook start-b; hook start-c";
    let printed = world.start_as_claude("", script).done().ok();
    assert!(!printed.contains("after /clear"), "{printed}");

    world.run("mode b read-only").ok();
    let mut write = call("w", "Write", json!({ "file_path": world.path("new"), "content": "" }));
    (write["hook_event_name"], write["session_id"]) = ("PreToolUse".into(), "c".into());
    write["cwd"] = json!(world.project);
    world.write("write-in-c", write.to_string());
    // In a session of its own, the resumed conversation would write unasked.
    let resumed = world.start_as_claude("", "hook write-in-c");
    world.reject(&world.request(), "--message 'not now'");
    contains(&resumed.done().ok(), "not now");
    let sessions = world.list("sessions");
    let mut names = Vec::from_iter(sessions.iter().map(|session| text(&session["name"])));
    names.sort_unstable();
    assert_eq!(names, ["a", "b", "d"]);
}

#[test]
#[ignore = "needs Python; scripts/test runs it"]
fn the_empty_directories_of_a_patch_are_no_secrets_but_a_new_file_is() {
    let world = World::new();
    let write = json!({ "file_path": world.path("src/a.py"), "content": "" });
    world.write("src/b.py", "").write_payload(
        "write.json",
        "PreToolUse",
        call("c", "Write", write),
    );
    let script = "hook write.json; mkdir src/.aws; touch made
        until grep -qs 'byleave hides' .env.local; do sleep 0.1; done; rmdir src/.aws";
    let running = world.start_as_claude("--unattended", script);
    world.appears("made");
    world.write(".env.local", "KEY=1\n");
    running.done().ok();
    assert!(!world.has("src/.aws"));
}

#[test]
fn a_variable_that_the_agent_has_set_is_said_to_be_withheld() {
    let script = "FROM_HOOK=yes byleave exec -- sh -c 'echo [$FROM_HOOK]'";
    let done = World::new().start_as_claude("", script).done();
    contains(&done.err, "FROM_HOOK is not passed into the sandbox");
    assert_eq!(done.ok(), "[]\n");
}

#[test]
#[ignore = "needs Python; scripts/test runs it"]
fn wrappers_keep_their_path_when_an_upgrade_moves_the_program_aside() {
    let world = World::new();
    let program = world.write("../bin/byleave", "#!").path("../bin/byleave");
    std::fs::copy(BYLEAVE, &program).unwrap();
    world.write_payload("ls.json", "PreToolUse", crate::support::bash("c", "ls"));
    write_stand_in(
        &world,
        &format!("{HOOK}\ntouch started; until test -e upgraded; do sleep 0.1; done; hook ls.json"),
    );
    let running = Running::start(world.program(&program).args(["run", "--", "./claude"]), b"");
    world.appears("started");
    world.host("mv ../bin/byleave ../bin/old && cp ../bin/old ../bin/byleave && touch upgraded");
    contains(&running.done().ok(), &format!("{} claim", program.display()));
}
