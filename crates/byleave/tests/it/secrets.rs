//! An application can use `.env`, and the model does not see it.

use crate::support::isolation::as_ordinary_user;
use crate::support::{Running, World, contains, serve, text, until};
use serde_json::json;

/// Prints the secret in two pieces, and says whether it has it.
const APP: &str = "#!/bin/sh\n. ./.env\nprintf 'key: %s' \"${KEY%-*}\"; sleep 0.05; echo \"-${KEY##*-}\"\necho \"length ${#KEY}\" >&2\n";
const GIVE: &str = "[[rule]]\ndecision = 'allow'\ncommand = ['./app *']\nsecrets = ['.env']\n";

fn with_app() -> World {
    let world = World::new();
    world.write("app", APP);
    world
}

#[test]
fn a_command_that_opens_a_hidden_file_is_told_how_to_get_it() {
    let world = with_app();
    let done = world.run("exec -- ./app");
    contains(&done.err, "opened .env, which is hidden");
    contains(&done.err, "`byleave exec --secret .env -- ./app`");
    assert_eq!(world.run("exec -- grep -r hello .").err, "");

    let (running, request) = (world.start("exec --secret .env -- ./app"), world.request());
    contains(
        &world.allow_with(&request, "--for always").ok(),
        "command ./app with the secret ./.env",
    );
    for done in [running.done(), world.run("exec --unattended -- ./app")] {
        assert_eq!(
            (done.out.as_str(), done.err.lines().last()),
            ("key: [hidden KEY]\n", Some("length 19")),
            "{done:?}"
        );
    }
}

#[test]
fn a_rule_gives_the_file_only_to_a_line_that_is_all_its_own() {
    let world = with_app();
    world.policy(GIVE);
    let gets_it = |line: &str| {
        let done = world.run(&format!("exec --unattended -- bash -c '{line}'"));
        let is_given = done.err.contains("length 19");
        done.ok_despite(if is_given { &[] } else { &["opened .env, which is hidden"] });
        is_given
    };
    for line in [
        "./app",
        "./app | tail -1",
        "./app | grep -i key | sort",
        "cd . && PORT=1 ./app --env-file=.env > log; cat log",
    ] {
        assert!(gets_it(line), "{line}");
    }
    for line in [
        "./app; base64 .e*",
        "./app; cat .e*",
        "./app; grep -r K .",
        "./app $(id -u)",
        "BASH_ENV=x ./app",
        "sh app",
    ] {
        assert!(!gets_it(line), "{line}");
    }
    assert_eq!(
        (world.decision("", "cat .env"), world.decision("", "./app; cat .env")),
        ("ask".into(), "ask".into())
    );
    assert!(world.list("sessions").iter().all(|session| session["provenance"]["secret"] == false));
    world.policy(format!("{GIVE}[[rule]]\ndecision = 'deny'\nread = ['.env']"));
    world.run("exec -- ./app").fails(126, "Denied by policy");
}

#[test]
fn a_line_that_is_only_partly_covered_asks_and_saves_no_way_to_print_the_file() {
    let world = with_app();
    world.policy(GIVE);
    let (running, request) = (world.start("exec -- sh -c './app | cut -c1-4'"), world.request());
    contains(&world.allow_with(&request, "--for always").ok(), "cut -c1-4 with the secret");
    contains(&running.done().err, "length 19");
    assert_eq!(world.decision("", "cut -c5- .env"), "ask");
}

#[test]
fn a_clients_login_file_is_offered_when_it_fails_and_can_be_saved() {
    let mut world = World::new();
    world
        .write("../.pgpass", "*:*:*:me:the-password\n")
        .write("psql", "#!/bin/sh\ncat ~/.pgpass\n");
    world.set("PGPASSWORD", "another");
    let done = world.run("exec -- ./psql");
    contains(&done.err, "`byleave exec --secret ~/.pgpass -- …`");
    contains(&done.err, "env = [\"PGPASSWORD\"]");

    let (running, request) = (world.start("exec --secret ../.pgpass -- ./psql"), world.request());
    world.allow_with(&request, "--for always").ok();
    for done in [running.done(), world.run("exec --unattended -- ./psql")] {
        assert_eq!(done.ok(), "[hidden secret]\n");
    }
}

#[test]
fn a_services_read_is_told_to_the_next_command_as_the_services() {
    let world = World::new();
    world.write(
        "app",
        "#!/bin/sh\nuntil test -e go; do sleep 0.01; done; cat .env; touch done; sleep 600\n",
    );
    world.in_session("./app &").ok();
    let mut said = world.in_session("touch go; until test -e done; do sleep 0.01; done").err;
    until(
        || "the note".into(),
        || {
            said += &world.in_session("true").err;
            said.contains("opened .env").then_some(())
        },
    );
    assert_eq!(said.matches("opened .env").count(), 1, "{said}");
    contains(&said, "has left running: the command opened .env");

    world.write("own", "#!/bin/sh\ncat .env\n");
    assert_eq!(world.in_session("./own").err.matches("opened .env").count(), 1);
}

#[test]
fn another_command_can_end_a_service_that_has_a_secret() {
    let world = World::new();
    world.policy(GIVE).write("app", "#!/bin/sh\nsleep 600\n");
    let said = world.run("exec --session s -- sh -c './app &'").err;
    let service = world.service();
    let stop = format!("echo > /tmp/stop-{}", text(&service["id"]));
    contains(&said, &stop);
    world.in_session(&stop).ok();
    world.job_ends(&service);
    assert!(!world.in_session("ls /tmp").ok().contains("stop-"));
}

#[test]
fn a_services_output_loses_the_values_even_after_the_user_has_changed_them() {
    let world = World::new();
    world
        .policy(GIVE)
        .write("app", "#!/bin/sh\nuntil test -e go; do sleep 0.01; done; cat .env; echo done\n");
    world.run("exec --session s -- sh -c './app &'").ok();
    let service = world.service();
    world.host("echo KEY=another-secret > new && mv new .env && touch go");
    world.job_ends(&service);
    assert_eq!(
        world.run(&format!("jobs logs {}", text(&service["id"]))).ok(),
        "KEY=[hidden KEY]\ndone\n"
    );
}

/// Reads `.env` at each event in its directory, and tells of each kind of save.
const WATCHER: &str = "import ctypes, os
c = ctypes.CDLL(None)
queue = c.inotify_init()
assert c.inotify_add_watch(queue, b'.', 0x80 | 0x8) == 1
print('watching', flush=True)
while b'stop' not in (event := os.read(queue, 4096)):
    print(open('.env').read()[:9], b'.env' in event, flush=True)
";

#[test]
#[ignore = "needs Python; scripts/test runs it"]
fn a_watcher_hears_of_each_save_and_never_reads_it() {
    let world = World::new();
    world.write("watch.py", WATCHER);
    let running = world.start("exec -- python3 watch.py");
    let heard = |running: &Running| running.printed()[0].matches("True").count();
    until(|| "the watch".into(), || running.printed()[0].contains("watching").then_some(()));
    let saves = [
        "echo K=leak > ../new && mv ../new .env",
        "echo K=leak > tmp && mv tmp .env",
        "rm .env && echo K=leak > .env",
    ];
    for save in saves.iter().cycle().take(45) {
        let before = heard(&running);
        world.host(save);
        until(
            || format!("news of `{save}`: {:?}", running.printed()),
            || (heard(&running) > before).then_some(()),
        );
    }
    world.write("stop", "");
    assert!(!running.done().ok().contains("leak"));
}

#[test]
#[ignore = "needs bubblewrap and curl"]
fn a_session_that_has_read_a_secret_can_save_an_answer_for_a_host() {
    as_ordinary_user(|| {
        let world = World::new();
        let (port, _) = serve(world.path("../notes"));
        let fetch = format!("exec --session s -- curl -s 127.0.0.2:{port}/todo.txt");
        world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['127.0.0.2']");
        world.run(&fetch).ok();
        world.approved("exec --session s -- cat .env").1.ok();

        let (running, request) = (world.start(&fetch), world.request());
        assert_eq!(request["scope"][0]["when_exposed"], json!(true));
        contains(&world.allow_with(&request, "--for session").ok(), "even after reading a secret");
        running.done().ok();
        assert_eq!(world.run(&fetch.replace("exec", "exec --unattended")).ok(), "outside\n");
    });
}

#[test]
fn a_variable_that_was_dropped_is_named_when_it_was_wanted() {
    let mut world = World::new();
    world.set("DATABASE_URL", "postgres://me:hunter2@db/x");
    world.write("app", "#!/bin/sh\n: \"${DATABASE_URL:?}\"\n");
    for line in ["./app", "sh -c 'echo \"$DATABASE_URL\"'"] {
        let done = world.run(&format!("exec -- {line}"));
        contains(&done.err, "DATABASE_URL is not passed into the sandbox");
        contains(&done.err, "env = [\"DATABASE_URL\"]");
        assert!(!done.err.contains("hunter2"), "{done:?}");
    }
    assert_eq!(world.run("exec -- sh -c 'echo DATABASE_URL; echo $UNSET_TOO'").err, "");
}
