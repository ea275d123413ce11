//! `log`, `review` and their routes: one row for each action, found alike everywhere.

use crate::support::person::each;
use crate::support::terminal::Terminal;
use crate::support::{World, bash, call, contains, denial, text, wrapper};
use serde_json::{Value, json};

/// The rows of `byleave log`, without the headings.
fn rows(world: &World, flags: &str) -> Vec<String> {
    let printed = world.run(&format!("log {flags}")).ok();
    printed.lines().skip(1).map(String::from).collect()
}

fn row_number(row: &str) -> &str {
    row.split_whitespace().next().unwrap()
}

fn prompt(world: &World, turn: &str, text: &str) {
    world
        .start_hook("claude", "UserPromptSubmit", json!({ "prompt_id": turn, "prompt": text }))
        .done()
        .ok();
}

/// A morning's work in two projects.
fn morning() -> World {
    let mut world = World::with_git();
    world.policy("[[rule]]\ndecision = 'deny'\ncommand = ['rm -rf *']\nmessage = 'Too broad.'");
    world.approved("exec --session release --host --intent 'Check the Größe' -- uname -s").1.ok();
    let rejected = world.start("exec --session release --mode ask -- touch 100%_done");
    world.reject(&world.request(), "--message 'Not yet.'");
    rejected.done().fails(126, "Not yet.");
    world.run("exec -- rm -rf build").fails(126, "Too broad");
    world.hook("claude", "PreToolUse", call("r", "Read", json!({ "file_path": "README.md" })));
    world.write("../blog/post.md", "");
    let first = std::mem::replace(&mut world.project, world.home.join("blog"));
    assert_eq!(world.run("exec -- sh -c 'exit 3'").status, 3);
    world.project = first;
    world
}

#[test]
fn one_action_is_one_row_that_says_whose_it_is_and_where_it_ran() {
    let world = morning();
    let person = world.host("id -un");
    let all = rows(&world, "");
    let expected = [
        vec!["project", "exec", "release", "succeeded", person.trim(), "HOST uname -s"],
        vec!["Mode changed from sandbox to ask"],
        vec!["rejected", person.trim(), "touch 100%_done", "(Not yet.)"],
        vec!["denied", "policy.toml:", "rm -rf build"],
        vec!["claude", "allowed", "sandbox mode", "Read", " README.md"],
        vec!["blog", "failed", "(exit status 3)"],
    ];
    assert_eq!(all.len(), expected.len(), "{all:#?}");
    for (row, parts) in all.iter().zip(expected) {
        parts.iter().for_each(|part| contains(row, part));
    }
    let entries = world.list("log --search uname");
    assert_eq!(each(&entries, "event"), ["decision", "answer", "claim", "exit"]);
    for entry in &entries {
        let shown = [&entry["agent"], &entry["workspace"], &entry["confinement"]];
        assert_eq!(shown, [&json!("exec"), &json!(world.project), &json!("host")]);
    }
    let opened = world.run(&format!("log show {}", row_number(&all[3]))).ok();
    contains(&opened, "deny command rm -rf *");
    world.run("log show 9999").fails(125, "there is no row 9999");
}

#[test]
fn the_terminal_and_the_api_find_the_same() {
    let world = morning();
    let server = world.server("web");
    let api = server.api(&server.token);
    let rule = text(&world.list("rules list")[0]["id"]).to_owned();
    for (filters, count) in [
        (vec![("search", "UNAME")], 1),
        (vec![("search", "-s nam")], 1),
        (vec![("search", "GRÖßE")], 1),
        (vec![("search", "%_")], 1),
        (vec![("search", "not yet")], 1),
        (vec![("search", "\"OR* NEAR(")], 0),
        (vec![("project", "blog")], 1),
        (vec![("project", world.project.to_str().unwrap())], 5),
        (vec![("agent", "Claude")], 1),
        (vec![("session", "release")], 3),
        (vec![("outcome", "refused")], 2),
        (vec![("outcome", "allowed")], 3),
        (vec![("outcome", "failed"), ("kind", "command")], 1),
        (vec![("kind", "host"), ("project", "blog")], 0),
        (vec![("kind", "asked")], 2),
        (vec![("rule", &rule)], 1),
        (vec![("since", "1h")], 6),
        (vec![("until", "1h")], 0),
        (vec![("since", "2999-01-01")], 0),
    ] {
        let flags = filters
            .iter()
            .map(|(name, value)| format!("--{name}={} ", shlex::try_quote(value).unwrap()));
        let printed = rows(&world, &String::from_iter(flags));
        let encoded =
            |value: &str| String::from_iter(value.bytes().map(|byte| format!("%{byte:02x}")));
        let query = Vec::from_iter(
            filters.iter().map(|(name, value)| format!("{name}={}", encoded(value))),
        );
        let found = api.get(&format!("/activity?{}", query.join("&")));
        let numbers = Vec::from_iter(
            found.as_array().unwrap().iter().rev().map(|row| row["number"].to_string()),
        );
        assert_eq!(
            numbers,
            Vec::from_iter(printed.iter().map(|row| row_number(row))),
            "{filters:?}"
        );
        assert_eq!(numbers.len(), count, "{filters:?}");
    }
    assert_eq!(rows(&world, "--project .").len(), 5);
    world.run("log --since soon").fails(2, "is not a time");
    world.run("log --session nobody").fails(125, "there is no session nobody");
    world.run(&format!("log --search {}", "x".repeat(1001))).fails(125, "1000 bytes");
    api.call("GET /activity?since=soon", Value::Null).is_problem(400, "invalid");
}

#[test]
fn a_review_tells_each_turn_and_folds_its_routine() {
    let world = World::with_git();
    contains(&world.run("review").ok(), "byleave run -- claude");
    world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['mirror.example']");
    prompt(&world, "t", "Fix the cart.\nMy TOKEN=hunter2 works.");
    for id in 0..5 {
        let read = call(&format!("r{id}"), "Read", json!({ "file_path": "README.md" }));
        world.hook("claude", "PreToolUse", read);
    }
    let answer = world.hook("claude", "PreToolUse", bash("b", "echo fixed > cart.txt"));
    world.host(wrapper(&answer));
    for id in 0..30 {
        let fetch =
            call(&format!("f{id}"), "WebFetch", json!({ "url": "https://mirror.example/a" }));
        world.hook("claude", "PreToolUse", fetch);
    }
    let mut secret = bash("s", "cat .env");
    (secret["agent_id"], secret["agent_type"]) = ("a1".into(), "Explore".into());
    let asking = world.start_hook("claude", "PreToolUse", secret);
    let request = world.request();
    for list in ["pending", "sessions"] {
        contains(&world.run(list).ok(), "Fix the cart. My TOKEN=");
    }
    contains(&world.run("pending").ok(), "claude › Explore");
    assert_eq!(world.list("sessions")[0]["state"], "waiting");
    world.reject(&request, "");
    contains(denial(&asking.done().json()), "The user rejected this");
    assert_eq!(world.list("sessions")[0]["state"], "working");
    world.start_hook("claude", "Stop", json!({})).done().ok();
    assert_eq!(world.list("sessions")[0]["state"], "idle");
    prompt(&world, "u", "Thanks");

    let review = world.run("review").ok();
    let expected = [
        "“Fix the cart. My TOKEN=[redacted] works.”",
        "… 1 command, 5 reads",
        "NEW-HOST mirror.example:443 ×30",
        "SECRET cat .env  · subagent Explore",
        "changed cart.txt",
        "“Thanks”",
    ];
    let places =
        expected.map(|part| review.find(part).unwrap_or_else(|| panic!("{part}\n{review}")));
    assert!(places.is_sorted(), "{review}");
    assert!(review.ends_with("1 session: 37 actions, 1 approval prompt.\n"), "{review}");
    contains(&world.run("review s --all --diff").ok(), "+fixed");
    assert_eq!(world.list("review")[0]["refusals"], 1);
    assert!(!world.run("log --json").ok().contains("hunter2"));

    let command = rows(&world, "--search cart.txt").remove(0);
    contains(&world.run(&format!("log show {}", row_number(&command))).ok(), "+fixed");
    // A review names sessions of every project, so they can be undone from anywhere.
    world.host(&format!("cd / && {} undo --session s --yes", crate::support::BYLEAVE));
    assert!(!world.has("cart.txt"));
    world.run("undo --yes").ok();
    let review = world.run("review").ok();
    assert!(
        ["Undid session", "Undid the undoing of session"].iter().all(|it| review.contains(it)),
        "{review}"
    );
}

#[test]
fn a_yes_that_led_to_nothing_says_so() {
    let world = World::with_git();
    let asking = world.start_hook("claude", "PreToolUse", bash("b", "cat .env"));
    world.allow(&world.request());
    asking.done().ok();
    world.start_hook("claude", "Stop", json!({})).done().ok();
    let row = rows(&world, "--outcome refused").remove(0);
    contains(&row, "its approval ended with its turn");
}

#[test]
fn a_long_script_opens_whole_and_a_secrets_content_is_not_kept() {
    let world = World::with_git();
    let script = format!(": {}; echo the-middle; : {}", "a".repeat(3000), "z".repeat(3000));
    world.run(&format!("exec -- sh -c '{script}'")).ok();
    let row = rows(&world, "").remove(0);
    assert!(row.len() < 300, "{row}");
    contains(&world.run(&format!("log show {}", row_number(&row))).ok(), "the-middle");

    let write = call("w", "Write", json!({ "file_path": ".env", "content": "KEY=swordfish\n" }));
    let asking = world.start_hook("claude", "PreToolUse", write);
    world.reject(&world.request(), "");
    contains(denial(&asking.done().json()), "The user rejected this");
    let row = rows(&world, "--kind secret").remove(0);
    let opened = world.run(&format!("log show {}", row_number(&row))).ok();
    assert!(opened.contains(".env") && !opened.contains("swordfish"), "{opened}");
}

#[test]
fn requests_are_filtered_grouped_and_listed_in_the_order_of_their_answers() {
    let world = World::with_git();
    let mut running = Vec::new();
    for (count, session) in (1..).zip(["one", "two", "one"]) {
        running.push(world.start(&format!("exec --session {session} --host -- echo step-{count}")));
        world.requests(count);
    }
    let summaries =
        |flags: &str| each(&world.list(&format!("pending {flags}")), "summary").join(" ");
    assert_eq!(summaries("--session one"), "echo step-1 echo step-3");
    assert_eq!(summaries("--search 'TWO echo' --project . --agent exec"), "echo step-2");
    assert_eq!(summaries("--project blog"), "");
    let grouped = world.run("pending --group session").ok();
    assert!(
        ["step-1", "step-3", "exec · two", "step-2"]
            .map(|it| grouped.find(it).unwrap())
            .is_sorted(),
        "{grouped}"
    );

    let requests = world.requests(3);
    [2, 0, 1].iter().for_each(|index| world.reject(&requests[*index], ""));
    let server = world.server("web");
    let settled = server.api(&server.token).get("/requests?open=false");
    assert_eq!(
        each(settled.as_array().unwrap(), "summary"),
        ["echo step-2", "echo step-1", "echo step-3"]
    );
}

#[test]
fn a_flag_that_loosens_a_sessions_mode_says_so() {
    let world = World::with_git();
    assert_eq!(world.run("exec --session s --mode sandbox -- true").err, "");
    world.run("mode s read-only").ok();
    contains(&world.run("exec --session s --mode sandbox -- true").err, "was in read-only mode");
}

#[test]
fn code_that_is_taken_back_and_a_remote_connection_are_one_row_each() {
    let world = World::new();
    world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['known.example']").write("c.sh", "true");
    let job = world.run("submit c.sh").ok();
    world.run(&format!("cancel {job}")).ok();
    let server = world.server("web");
    let api = server.api(&server.token);
    let route = format!("/sessions/{}/actions", api.session());
    let connect = |host: &str| api.post(&route, json!({ "tool": "fetch", "connects": [host] }));
    api.post("/claims", json!({ "ticket": connect("known.example")["ticket"] }));
    for _ in 0..2 {
        world.reject(&json!({ "id": connect("new.example")["request"] }), "");
    }
    let all = rows(&world, "");
    let expected = [
        "was taken back",
        "NEW-HOST known.example",
        "NEW-HOST new.example",
        "NEW-HOST new.example",
    ];
    assert_eq!(all.len(), expected.len(), "{all:#?}");
    all.iter().zip(expected).for_each(|(row, part)| contains(row, part));
}

#[test]
fn the_api_redacts_a_key_that_spans_lines() {
    let world = World::new();
    let server = world.server("web");
    let api = server.api(&server.token);
    let key = "-----BEGIN RSA PRIVATE KEY-----\nMIIEbody\nmore\n-----END RSA PRIVATE KEY-----";
    api.ask(&api.session(), &format!("cat > key <<END\n{key}\nEND\necho after"));
    let opened = api.get(&format!("/activity/{}", api.get("/activity")[0]["number"])).to_string();
    assert!(opened.contains("echo after") && !opened.contains("MIIEbody"), "{opened}");
}

#[test]
fn a_command_stands_out_for_what_it_asks_while_it_runs() {
    let world = World::with_git();
    prompt(&world, "t", "First");
    // One that is typed while the agent works keeps the turn's id.
    prompt(&world, "t", "And also");
    let answer = world.hook("claude", "PreToolUse", bash("b", "touch .envrc; exit 3"));
    let running =
        crate::support::Running::start(world.program("bash").args(["-c", wrapper(&answer)]), b"");
    world.allow(&world.request());
    assert_eq!(running.done().status, 3);
    let marked = rows(&world, "--kind protected");
    contains(&marked[0], "PROTECTED touch .envrc; exit 3  (exit status 3)");
    contains(&marked[1], "PROTECTED .envrc  for touch .envrc; exit 3");
    let review = world.run("review").ok();
    assert!(
        review.contains("And also") && review.matches("changed .envrc").count() == 1,
        "{review}"
    );
}

#[test]
fn a_table_fits_a_narrow_terminal() {
    let world = morning();
    for (columns, lines_for_each) in [(80, 2), (160, 1)] {
        let terminal = Terminal::open(&world, "byleave log", columns, 40);
        let screen = terminal.shows("(exit status 3)");
        let table = screen.lines().skip_while(|line| !line.starts_with("ROW"));
        let rows = table.take_while(|line| !line.contains("(exit status 3)")).count() + 1;
        assert_eq!(rows, 7 * lines_for_each, "{screen}");
    }
}
