//! The real program of the first release is used for a while, and is then replaced by today's at the same path.

use crate::for_agents;
use crate::support::agent::{Rig, reject, shell, summaries};
use crate::support::cluster::Cluster;
use crate::support::isolation::as_ordinary_user;
use crate::support::server::Api;
use crate::support::{BYLEAVE, Done, Running, World, contains, text, until};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::process::Command;

const USERS_POLICY: &str = r#"
[[rule]]
decision = "deny"
command = ["git push --force *"]
message = "Open a pull request instead."
matches = ["git push origin --force"]

[[rule]]
decision = "ask"
write = ["migrations/**"]
except = ["migrations/README.md"]

[[rule]]
decision = "allow"
domain = ["*.example.com"]

[secrets]
paths = ["config/prod.yml"]

[protected]
paths = ["Jenkinsfile"]

[limits]
checkpoints_mib = 64
"#;

const PROJECTS_POLICY: &str = r#"
[[rule]]
decision = "allow"
command = ["make deploy"]

[sandbox]
read = ["~/notes"]
"#;

/// Each list, with the fields that the first release promised to keep.
const LISTS: [(&str, &[&str]); 7] = [
    ("sessions", &["id", "name", "agent", "mode", "workspace", "provenance", "ended"]),
    ("pending", &["id", "session", "agent", "title", "summary", "effects", "seal", "expires_at"]),
    ("jobs", &["id", "session", "request", "summary", "state", "status", "reason"]),
    ("log", &["at", "event", "session", "outcome", "by", "summary"]),
    ("rules list", &["id"]),
    ("users list", &["name", "role"]),
    ("tokens list", &["id", "user", "role"]),
];

/// One of the first release's programs. They are built once, and kept in the target directory.
fn first_release(program: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/build-first-release");
    let built = Command::new(script).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    Path::new(String::from_utf8(built.stdout).unwrap().trim_end()).join(program)
}

/// The build may need the network, so it comes before the test loses that.
fn with_first_release(test: impl FnOnce()) {
    first_release("byleave");
    as_ordinary_user(test);
}

/// The byleave that the user has installed, whichever release that is at the moment.
struct Installed<'a>(&'a World);

impl<'a> Installed<'a> {
    fn first_release(world: &'a World) -> Self {
        let installed = Self(world);
        installed.replace_with(&first_release("byleave"));
        installed
    }

    /// It is not in the home directory, whose name can have a space. The first release's rule for Codex cannot match that.
    fn path(&self) -> PathBuf {
        self.0.home.with_file_name("bin").join("byleave")
    }

    fn upgrade(&self) {
        self.replace_with(Path::new(BYLEAVE));
    }

    /// Puts a new file in the place of the old, as package managers do.
    fn replace_with(&self, program: &Path) {
        let new = self.path().with_extension("new");
        // Copying in another process leaves no open descriptor here that would make the file busy.
        Running::start(self.0.program("install").arg("-D").arg(program).arg(&new), b"").done().ok();
        std::fs::rename(new, self.path()).unwrap();
    }

    fn start(&self, arguments: &str) -> Running {
        let mut command = self.0.program(self.path());
        Running::start(command.args(shlex::split(arguments).unwrap()), b"")
    }

    fn run(&self, arguments: &str) -> Done {
        self.start(arguments).done()
    }

    fn list(&self, what: &str) -> Vec<Value> {
        self.run(&format!("{what} --json")).json().as_array().unwrap().clone()
    }

    fn request(&self) -> Value {
        until(|| "a request".into(), || self.list("pending").pop())
    }

    fn allow(&self, flags: &str) {
        let request = self.request();
        let (id, seal) = (text(&request["id"]), text(&request["seal"]));
        self.run(&format!("allow {id} --seal {seal} {flags}")).ok();
    }

    fn submit(&self, source: &str) -> Value {
        self.0.write("../job.sh", source);
        self.run("submit --json ../job.sh").json()
    }

    /// Waits for the job to succeed.
    fn output_of(&self, job: &Value) -> String {
        self.run(&format!("jobs logs --follow {}", text(&job["id"]))).ok()
    }

    fn decision(&self, line: &str) -> Value {
        self.run(&format!("check --json --mode ask -- '{line}'")).json()["decision"].clone()
    }

    /// Returns the server's process and its address.
    fn serve(&self) -> (Running, String) {
        let server = self.start("serve --listen 127.0.0.1:0");
        let first_line = || Some(server.printed()[0].split_once('\n')?.0.to_owned());
        let url = until(|| format!("the server's address: {:?}", server.printed()), first_line);
        (server, url.trim_end_matches('/').into())
    }

    /// Returns the new user's token.
    fn add_user(&self, name: &str, role: &str) -> String {
        self.run(&format!("users add {name} --role {role}")).ok();
        self.run(&format!("tokens add {name}")).ok().trim().into()
    }

    /// Every item of every list, with just the promised fields.
    fn stored(&self) -> Vec<(&'static str, Vec<Value>)> {
        let mut stored = Vec::new();
        for (list, fields) in LISTS {
            let promised = |item: &Value| -> Value {
                fields.iter().map(|field| (field.to_string(), item[field].clone())).collect()
            };
            stored.push((list, self.list(list).iter().map(promised).collect()));
        }
        stored
    }
}

fn api(url: &str, token: &str) -> Api {
    Api { url: url.into(), token: token.into(), headers: Vec::new() }
}

#[test]
#[ignore = "needs bubblewrap and git's history; scripts/test runs it"]
fn all_that_it_stored_in_sqlite_opens_whole() {
    with_first_release(|| all_that_it_stored_opens_whole("sqlite"));
}

#[test]
#[ignore = "needs bubblewrap, PostgreSQL and git's history; scripts/test runs it"]
fn all_that_it_stored_in_postgresql_opens_whole() {
    with_first_release(|| all_that_it_stored_opens_whole(&Cluster::new().url()));
}

fn all_that_it_stored_opens_whole(database: &str) {
    let world = World::with_git();
    world.policy(USERS_POLICY).write(".byleave/policy.toml", PROJECTS_POLICY);
    let byleave = Installed::first_release(&world);
    byleave.run(&format!("--database '{database}' rules trust --yes")).ok();

    let saving = byleave.start("exec --session careful --mode ask -- wc -l README.md");
    byleave.allow("--for always");
    saving.done().ok();
    let reading = byleave.start("exec --session work -- cat .env");
    byleave.allow("");
    reading.done().ok();
    let rejected = byleave.start("exec --session work --host -- touch rejected");
    byleave.run(&format!("reject {}", text(&byleave.request()["id"]))).ok();
    rejected.done().fails(126, "rejected");

    let finished = byleave.submit("echo stored");
    byleave.allow("");
    assert_eq!(byleave.output_of(&finished), "stored\n");
    let waiting = byleave.submit("echo later");
    let (token, revoked) = (byleave.add_user("ann", "approver"), byleave.add_user("bob", "agent"));
    let bobs = byleave.list("tokens list").into_iter().find(|token| token["user"] == "bob");
    byleave.run(&format!("tokens revoke {}", text(&bobs.unwrap()["id"]))).ok();

    let lines = [
        "wc -l README.md",
        "make deploy",
        "make clean",
        "git push origin --force",
        "wc -l README.md > migrations/1.sql",
    ];
    let decisions = || lines.map(|line| byleave.decision(line));
    assert_eq!(decisions(), ["allow", "allow", "ask", "deny", "ask"]);
    let before = byleave.stored();
    byleave.run("broker stop").ok();

    byleave.upgrade();
    for ((list, before), (_, after)) in before.iter().zip(byleave.stored()) {
        assert!(!before.is_empty(), "the first release stored no {list}");
        assert_eq!(before, &after, "{list}");
    }
    assert_eq!(decisions(), ["allow", "allow", "ask", "deny", "ask"]);
    assert_eq!(byleave.output_of(&finished), "stored\n");
    contains(&byleave.run("log --search rejected").ok(), "touch rejected");

    byleave.allow("");
    assert_eq!(byleave.output_of(&waiting), "later\n");
    let in_old_session =
        |line| byleave.run(&format!("exec --session careful --unattended -- {line}"));
    assert_eq!(in_old_session("wc -l README.md").ok(), "1 README.md\n");
    in_old_session("make clean").fails(126, "unattended");
    assert_eq!(world.confined("cat ~/notes/todo.txt").ok(), "outside\n");
    byleave.run("log verify").ok();

    let (server, url) = byleave.serve();
    let session = api(&url, &token).post("/sessions", json!({}));
    assert_eq!(api(&url, &token).get("/sessions")[0]["id"], session["id"]);
    api(&url, &revoked).call("GET /sessions", Value::Null).is_problem(401, "unauthorized");

    drop(server);
    byleave.run("broker stop").ok();
    byleave.replace_with(&first_release("byleave"));
    byleave.run("sessions").fails(125, "newer byleave");
}

#[test]
#[ignore = "needs bubblewrap and git's history; scripts/test runs it"]
fn its_checkpoints_are_shown_undone_and_redone() {
    with_first_release(|| {
        let world = World::with_git();
        world.write("run.sh", "#!/bin/sh\n").write("src/old.bin", [0, 159, 146, 150]);
        world.host("ln -s README.md link");
        let tree = || {
            world.host(
                "find . -name .git -prune -o ! -type d -printf '%p %M %l ' -exec cksum {} ';' | sort",
            )
        };
        let byleave = Installed::first_release(&world);
        let mut trees = vec![tree()];
        for line in [
            "echo more >> README.md; chmod -x run.sh; mkdir new; echo made > new/file",
            "mv src/old.bin moved.bin; ln -sfn run.sh link; echo again >> README.md",
        ] {
            byleave.run(&format!("exec -- bash -c '{line}'")).ok();
            trees.push(tree());
        }
        let shown = |turn: &str| {
            let diff = byleave.run(&format!("diff --json {turn}")).json();
            let files = diff["files"].as_array().unwrap().iter();
            let promised = files.map(|file| json!([file["path"], file["change"], file["diff"]]));
            (diff["turn"]["id"].clone(), promised.collect::<Vec<_>>())
        };
        let turns = byleave.list("diff --list");
        let last = shown("");
        let first = turns.iter().find(|turn| turn["id"] != last.0).unwrap();
        let first = shown(text(&first["id"]));
        byleave.run("broker stop").ok();

        byleave.upgrade();
        assert_eq!([shown(text(&first.0)), shown("")], [first.clone(), last]);
        byleave.run("undo --yes").ok();
        assert_eq!(tree(), trees[1]);
        byleave.run(&format!("undo --yes {}", text(&first.0))).ok();
        assert_eq!(tree(), trees[0]);
        byleave.run("undo --yes").ok();
        assert_eq!(tree(), trees[1]);
    });
}

#[test]
#[ignore = "needs bubblewrap and git's history; scripts/test runs it"]
fn while_its_broker_runs_nothing_new_does_and_stopping_that_loses_no_job() {
    with_first_release(|| {
        let world = World::new();
        let byleave = Installed::first_release(&world);
        let script = "touch started; until test -e go; do sleep 0.05; done; echo finished";
        let running = byleave.start(&format!("exec --session work -- bash -c '{script}'"));
        world.appears("started");
        let submitted = byleave.submit("echo later");
        let asking = byleave.start("exec --host -- touch unanswered");
        until(|| "two requests".into(), || (byleave.list("pending").len() == 2).then_some(()));
        let broker = byleave.run("broker status --json").json();

        byleave.upgrade();
        for command in ["exec -- touch new", "exec --session work -- touch new", "pending"] {
            byleave.run(command).fails(125, "run `byleave broker stop`");
        }
        contains(&byleave.run("doctor").out, "run `byleave broker stop`");
        assert_eq!(byleave.run("broker status --json").json()["pid"], broker["pid"]);

        byleave.run("broker stop").ok();
        asking.done().fails(125, "broker");
        assert!(!world.has("new") && !world.has("unanswered"));
        byleave.allow("");
        assert_eq!(byleave.output_of(&submitted), "later\n");
        byleave.run("exec --session work -- touch go").ok();
        assert_eq!(running.done().ok(), "finished\n");
    });
}

for_agents!(its_installed_hooks_gate_the_agent: claude, codex, opencode, gemini);
fn its_installed_hooks_gate_the_agent(agent: &'static str) {
    let contained = "sed -n '1p' README.md > copy; echo \"it's $BYLEAVE_SANDBOX\"";
    let rig = Rig::new(agent, vec![shell(agent, contained), shell(agent, "cat .env")]);
    let trust = if agent == "codex" { "--dangerously-bypass-hook-trust" } else { "" };
    let byleave = Installed::first_release(&rig.world);
    byleave.run(&format!("install {agent}")).ok();
    byleave.run("exec -- true").ok();

    byleave.upgrade();
    let line = format!("{} {trust}", rig.headless());
    let refused = Running::start(rig.world.program("bash").args(["-c", &line]), b"").done();
    contains(&[refused.out, refused.err, rig.model.heard()].concat(), "byleave broker stop");
    assert!(!rig.world.has("copy"));

    byleave.run("broker stop").ok();
    assert_eq!(summaries(&rig.installed_turn(trust, reject)), ["cat .env"]);
    contains(&rig.model.heard(), "it's 1");
    assert!(!rig.model.heard().contains("hunter2"));
    byleave.run("undo --yes").ok();
    assert!(!rig.world.has("copy"));

    // Under `run`, the old hooks give way, so nothing is asked twice.
    let run = byleave.start(&format!("run -- {}", rig.headless()));
    let (requests, done) = rig.attend(run, reject);
    contains(&done.ok(), "FINISHED-main");
    assert_eq!(summaries(&requests), ["cat .env"]);
}

#[test]
#[ignore = "needs bubblewrap, Python and git's history; scripts/test runs it"]
fn a_program_built_with_its_client_works_with_todays_server() {
    with_first_release(|| {
        let world = World::new();
        world.write("../workspaces/ann/one", "").write("../workspaces/ann/two", "");
        let server = world.server("serve --workspaces ../workspaces");
        let (approver, token) =
            (server.api(&world.token("ann", "approver")), world.token("ann", "agent"));
        let start = |token: &str| {
            let mut client = world.program(first_release("submit"));
            Running::start(client.env("BYLEAVE_URL", &server.url).env("BYLEAVE_TOKEN", token), b"")
        };
        let request = || {
            let waiting = || approver.get("/requests").as_array()?.first().cloned();
            until(|| "the client's request".into(), waiting)
        };

        let client = start(&token);
        approver.allow(&request()).json();
        assert_eq!(client.done().ok(), "2 entries\n");

        let client = start(&token);
        let answer = format!("/requests/{}/answer", text(&request()["id"]));
        approver.post(&answer, json!({ "decision": "reject" }));
        client.done().fails(1, "the job ended as Cancelled");

        start("not-a-token").done().fails(1, "code: \"unauthorized\"");
    });
}
