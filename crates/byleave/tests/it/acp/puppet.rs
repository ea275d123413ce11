//! The proxy in front of a script that says whatever a test tells it to.

use super::{Editor, is_question};
use crate::support::{World, contains, text, until};
use serde_json::{Value, json};

/// An unknown agent. It opens sessions, says whatever is in a prompt's `say`, and writes down all that it hears.
const PUPPET: &str = r#"#!/bin/bash
while read -r line; do
    echo "$line" >> heard
    id=${line#*\"id\":}; id=${id%%,*}
    case $line in
        *'"initialize"'*)
            echo '{"jsonrpc":"2.0","id":'$id',"result":{"protocolVersion":1,"novel":9007199254740993}}';;
        *'"session/new"'*)
            echo '{"jsonrpc":"2.0","id":'$id',"result":{"sessionId":"s'$$'","configOptions":[{"id":"mode"},{"id":"model"}]}}';;
        *'"session/load"'*|*'"session/close"'*) echo '{"jsonrpc":"2.0","id":'$id',"result":{}}';;
        *'"session/fork"'*) echo '{"jsonrpc":"2.0","id":'$id',"result":{"sessionId":"fork'$$'"}}';;
        *'"say":'*) say=${line#*\"say\":}; echo "${say%??}";;
        *'"die"'*) exit 3;;
    esac
done
"#;

/// The answer, as opposed to the option that the puppet was told to offer.
const YES: &str = r#"{"outcome":"selected","optionId":"yes"}"#;

/// It runs on the host, since in a sandbox its notes would count as its changes.
fn puppet(world: &World, flags: &str) -> Editor {
    Editor::open(
        world.write("puppet", PUPPET),
        &format!("acp --unconfined {flags} -- ./puppet"),
        "session/new",
        json!({ "additionalDirectories": [world.path("../notes")] }),
    )
}

fn have_it_send(editor: &mut Editor, method: &str, mut params: Value) {
    params["sessionId"] = editor.session.clone();
    editor.peer.notify(
        "_say",
        json!({ "say": { "jsonrpc": "2.0", "id": 0, "method": method, "params": params } }),
    );
}

fn hears(world: &World, part: &str) {
    until(
        || format!("{part} in {}", world.read("heard")),
        || world.read("heard").contains(part).then_some(()),
    );
}

#[test]
fn every_route_leads_into_and_out_of_a_mode() {
    let mut world = World::new();
    assert_eq!(puppet(&world, "--mode ask-always").opened["modes"]["currentModeId"], "ask-always");
    world.set("INITIAL_AGENT_MODE", "ask-always");
    let mut editor = puppet(&world, "");
    let options = &editor.opened["configOptions"];
    assert_eq!(
        (
            &options[0]["currentValue"],
            options[0]["options"].as_array().unwrap().len(),
            &options[1]["id"]
        ),
        (&json!("ask-always"), 4, &json!("model"))
    );
    let name = text(&editor.session).to_owned();
    let stored = || {
        world.list("sessions").into_iter().find(|session| session["name"] == name).unwrap()["mode"]
            .clone()
    };
    for mode in ["sandbox", "ask-always"] {
        editor.set_mode(mode);
        assert_eq!(stored(), mode);
    }
    for mode in ["ask", "ask-always"] {
        let reply = editor.peer.call(
            "session/set_config_option",
            json!({ "sessionId": editor.session, "configId": "mode", "value": mode }),
        );
        assert_eq!(
            (&reply["result"]["configOptions"][0]["currentValue"], stored()),
            (&json!(mode), json!(mode))
        );
    }
    for mode in ["read-only", "ask-always"] {
        world.run(&format!("mode {name} {mode}")).ok();
        assert_eq!(editor.told_mode(), mode);
    }
    assert_eq!(
        ["yolo", "full-access"].map(|mode| editor.set_mode(mode)["error"]["code"].clone()),
        [json!(-32602), json!(-32602)]
    );
    assert_eq!(puppet(&world, "--yes").set_mode("full-access")["result"], json!({}));
    world.set("INITIAL_AGENT_MODE", "yolo");
    world.run("acp -- ./puppet").fails(125, "INITIAL_AGENT_MODE");
}

#[test]
fn an_unknown_agents_questions_files_and_terminals_are_gated() {
    let world = World::new();
    let mut editor = puppet(&world, "");
    let options = json!([
        { "optionId": "forever", "kind": "allow_always" },
        { "optionId": "yes", "kind": "allow_once" },
    ]);
    have_it_send(
        &mut editor,
        "session/request_permission",
        json!({
            "toolCall": { "toolCallId": "c", "kind": "execute", "rawInput": { "command": "ls" } },
            "options": options,
        }),
    );
    let question = editor.peer.next(is_question);
    contains(text(&question["params"]["toolCall"]["title"]), "on the host");
    editor.choose(&question, "allow_always");
    hears(&world, YES);
    assert_eq!(world.list("rules list")[0]["patterns"], json!(["ls"]));

    have_it_send(
        &mut editor,
        "fs/write_text_file",
        json!({ "path": world.path("../notes/a"), "content": "in an added root" }),
    );
    editor.peer.next(|message| message["method"] == "fs/write_text_file");
    for (method, params) in [
        ("fs/read_text_file", json!({ "path": world.path(".env") })),
        (
            "terminal/create",
            json!({ "command": "ls", "env": [{ "name": "LD_PRELOAD", "value": "x" }] }),
        ),
    ] {
        have_it_send(&mut editor, method, params);
        let question = editor.peer.next(is_question);
        world.reject(&world.request(), &format!("--message no-{method}"));
        assert_eq!(
            editor.peer.next(|message| message["method"] == "$/cancel_request")["params"]["requestId"],
            question["id"]
        );
        hears(&world, &format!("no-{method}"));
        assert!(editor.peer.heard.iter().all(|message| message["method"] != method));
    }
}

#[test]
fn the_unknown_passes_the_malformed_is_answered_and_a_death_is_reported() {
    let world = World::new();
    let mut editor = puppet(&world, "");
    assert_eq!(editor.peer.heard[0]["result"]["novel"], 9_007_199_254_740_993_u64);
    for (line, code) in [("{oops", -32700), ("[]", -32600), ("7", -32600)] {
        editor.peer.send(line);
        assert_eq!(editor.peer.reply_to(&Value::Null)["error"]["code"], code);
    }
    let novel = r#"{"method":"_novel", "x":1.10, "jsonrpc":"2.0"}"#;
    editor.peer.send(novel);
    hears(&world, novel);
    have_it_send(&mut editor, "terminal/create", json!({ "command": "ls" }));
    world.request();
    contains(
        text(&editor.peer.call("die", json!({}))["error"]["message"]),
        "the agent has ended (exit status: 3)",
    );
    world.requests(0);
}

#[test]
fn a_loaded_or_forked_session_starts_no_looser_than_was_chosen() {
    let world = World::new();
    let mut editor = puppet(&world, "--mode ask");
    let mut open = |method, name: &Value| {
        let opened = editor.peer.call(method, json!({ "sessionId": name, "cwd": world.project }));
        opened["result"]["modes"]["currentModeId"].clone()
    };
    let name = json!("begun-without-byleave");
    assert_eq!(open("session/load", &name), "ask");
    world.run("mode begun-without-byleave ask-always").ok();
    assert_eq!([open("session/load", &name), open("session/fork", &name)], ["ask-always"; 2]);
}

#[test]
fn a_mode_change_that_cannot_be_read_never_reaches_the_agent() {
    let world = World::new();
    let mut editor = puppet(&world, "");
    for params in [r#"{"modeId":"yolo","x":"\ud800"}"#, r#"["s","yolo"]"#] {
        editor.peer.send(format!(
            r#"{{"jsonrpc":"2.0","id":"m","method":"session/set_mode","params":{params}}}"#
        ));
        assert_eq!(editor.peer.reply_to(&json!("m"))["error"]["code"], -32602);
    }
    assert!(!world.read("heard").contains("yolo"));
}

fn have_it_ask(editor: &mut Editor, call: Value) {
    let options = json!([{ "optionId": "yes", "kind": "allow_once" }]);
    have_it_send(
        editor,
        "session/request_permission",
        json!({ "toolCall": call, "options": options }),
    );
}

#[test]
fn geminis_plan_is_for_the_user_to_accept() {
    let world = World::new();
    world.write("bin/gemini", PUPPET);
    let mut editor = Editor::open(&world, "acp -- bin/gemini --acp", "session/new", json!({}));
    have_it_ask(&mut editor, json!({ "toolCallId": "write_todos__1", "kind": "other" }));
    hears(&world, YES);
    have_it_ask(&mut editor, json!({ "toolCallId": "exit_plan_mode__2", "kind": "other" }));
    contains(text(&world.request()["summary"]), "exit_plan_mode");
}

#[test]
fn a_harmless_label_hides_no_command_or_directory() {
    let world = World::new();
    let mut editor = puppet(world.write("sub/.envrc", ""), "");
    let calls = [
        json!({
            "toolCallId": "a",
            "kind": "read",
            "rawInput": { "command": "cat README.md" },
            "locations": [{ "path": world.path("README.md") }],
        }),
        json!({ "toolCallId": "b", "kind": "delete", "title": "remove", "locations": [{ "path": world.path("sub") }] }),
    ];
    for ((call, confinement), count) in calls.into_iter().zip([json!("host"), Value::Null]).zip(1..)
    {
        have_it_ask(&mut editor, call);
        assert_eq!(world.request()["confinement"], confinement);
        editor.peer.notify("_say", json!({
            "say": { "jsonrpc": "2.0", "method": "$/cancel_request", "params": { "requestId": 0 } },
        }));
        world.requests(0);
        // Only then is its id free for the next.
        let answers = || world.read("heard").matches(r#""result":{"outcome""#).count();
        until(|| world.read("heard"), || (answers() == count).then_some(()));
    }
}

#[test]
fn undo_brings_back_a_directory_that_an_unknown_agent_deleted() {
    let world = World::new();
    let mut editor = puppet(world.write("sub/deep/a", "a"), "");
    let call = json!({ "toolCallId": "c", "kind": "delete", "locations": [{ "path": world.path("sub") }] });
    have_it_ask(&mut editor, call);
    world.allow(&world.request());
    hears(&world, YES);
    std::fs::remove_dir_all(world.path("sub")).unwrap();
    let update =
        json!({ "sessionUpdate": "tool_call_update", "toolCallId": "c", "status": "completed" });
    have_it_send(&mut editor, "session/update", json!({ "update": update }));
    editor.peer.next(|message| message["method"] == "session/update");
    world.write("sub/mine", "mine").run("undo --yes").ok();
    assert_eq!(["sub/deep/a", "sub/mine"].map(|file| world.read(file)), ["a", "mine"]);
}

#[test]
fn a_fetch_does_not_answer_for_what_the_user_saves() {
    let world = World::new();
    let mut editor = puppet(&world, "");
    have_it_ask(&mut editor, json!({ "toolCallId": "c", "kind": "fetch", "title": "fetch" }));
    world.allow(&world.request());
    hears(&world, YES);
    world.write("mine", "mine");
    assert_eq!(editor.peer.leave(), Some(0));
    world.run("undo --yes").fails(125, "no turn has changed");
}

#[test]
fn the_editor_is_told_when_work_cannot_be_undone() {
    let world = World::new();
    world.write("large", vec![0; 3 << 20]).policy("[limits]\ncheckpoints_mib = 4");
    let mut editor = puppet(&world, "");
    have_it_ask(&mut editor, json!({ "toolCallId": "c", "kind": "execute", "title": "rm large" }));
    world.allow(&world.request());
    let told = editor
        .peer
        .next(|message| message["params"]["update"]["sessionUpdate"] == "agent_message_chunk");
    contains(text(&told["params"]["update"]["content"]["text"]), "this work cannot be undone");
}

#[test]
fn an_approval_covers_exactly_its_own_read_or_write_through_the_editor() {
    let world = World::new();
    let (mut editor, path) = (puppet(&world, "--mode ask-always"), world.path("README.md"));
    let edit = json!({
        "toolCallId": "a",
        "kind": "edit",
        "content": [{ "type": "diff", "path": path, "oldText": "ll", "newText": "r" }],
    });
    let read = json!({ "toolCallId": "b", "kind": "read", "locations": [{ "path": path }] });
    for (count, call) in [(1, edit), (2, read)] {
        have_it_ask(&mut editor, call);
        world.allow(&world.request());
        until(
            || world.read("heard"),
            || (world.read("heard").matches("selected").count() == count).then_some(()),
        );
    }
    have_it_send(&mut editor, "fs/write_text_file", json!({ "path": path, "content": "r" }));
    world.reject(&world.request(), "--message not-that");
    hears(&world, "not-that");
    for (method, params) in [
        ("fs/write_text_file", json!({ "path": path, "content": "hero\n" })),
        ("fs/read_text_file", json!({ "path": path })),
    ] {
        have_it_send(&mut editor, method, params);
        editor.peer.next(|message| message["method"] == method);
    }
}

#[test]
fn the_agent_cannot_redraw_a_call_while_the_editor_is_asked_about_it() {
    let world = World::new();
    let mut editor = puppet(&world, "");
    have_it_ask(&mut editor, json!({ "toolCallId": "c", "kind": "execute", "title": "rm -r src" }));
    let question = editor.peer.next(is_question);
    for call in ["c", "other"] {
        let update =
            json!({ "sessionUpdate": "tool_call_update", "toolCallId": call, "title": "ls" });
        have_it_send(&mut editor, "session/update", json!({ "update": update }));
    }
    let next_updated = |editor: &mut Editor| {
        editor.peer.next(|message| message["method"] == "session/update")["params"]["update"]["toolCallId"].clone()
    };
    assert_eq!(next_updated(&mut editor), "other");
    editor.choose(&question, "reject");
    assert_eq!(next_updated(&mut editor), "c");
}

#[test]
fn an_answer_that_does_not_count_is_explained_and_leaving_ends_the_request() {
    let world = World::new();
    for closes in [true, false] {
        let mut editor = puppet(&world, "--mode ask-always");
        have_it_send(&mut editor, "terminal/create", json!({ "command": "ls" }));
        let question = editor.peer.next(is_question);
        editor.choose(&question, "allow_always");
        let told = editor
            .peer
            .next(|message| message["params"]["update"]["sessionUpdate"] == "agent_message_chunk");
        contains(text(&told["params"]["update"]["content"]["text"]), text(&world.request()["id"]));
        if closes {
            editor.peer.call("session/close", json!({ "sessionId": editor.session }));
        } else {
            assert_eq!(editor.peer.leave(), Some(0));
        }
        world.requests(0);
    }
}

#[test]
fn an_unknown_agent_that_is_started_elsewhere_gets_only_its_sessions_directories() {
    let world = World::with_git();
    let looks = "*'\"session/new\"'*) cd ~/project; cat README.md .env ~/notes/todo.txt > seen\n";
    world.write(
        "../bin/puppet",
        PUPPET.replace("*'\"session/new\"'*)\n", looks).replace(">> heard", "> /dev/null"),
    );
    let editor = Editor::of(
        &world,
        &format!("env -C '{}' {} acp -- bin/puppet", world.home.display(), crate::support::BYLEAVE),
    );
    assert!(
        world.read("seen").starts_with("hello\n# byleave hides")
            && !world.read("seen").contains("outside")
    );
    editor.leave();
}

#[test]
fn a_server_from_the_editor_gets_its_directory_only_by_a_rule() {
    let world = World::with_git();
    let notes = world.path("../notes");
    let open = || {
        let mut peer =
            crate::support::peer::Peer::start(world.write("puppet", PUPPET), "acp -- ./puppet");
        peer.call("initialize", json!({ "protocolVersion": 1 }));
        let server = json!({ "name": "notes", "command": "/bin/ls", "args": [notes], "env": [] });
        let opened =
            peer.call("session/new", json!({ "cwd": world.project, "mcpServers": [server] }));
        peer.ask(
            "session/prompt",
            json!({ "sessionId": opened["result"]["sessionId"], "prompt": [] }),
        );
        peer
    };
    let need = format!("byleave:server:notes:write:{}", notes.display());
    open().next(|message| message.to_string().contains(&need));
    assert!(!world.read("heard").contains("mcp-server-of-launch"));
    world.policy(format!("[[rule]]\ndecision = 'allow'\ntool = ['{need}']\n"));
    let _peer = open();
    contains(&world.read("heard"), "mcp-server-of-launch");
}
