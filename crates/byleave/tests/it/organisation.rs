//! An organisation's policy in `/etc`, and what a user or a project cannot loosen under it.

use crate::support::agent::{write_in_etc, write_stand_in};
use crate::support::isolation::as_ordinary_user;
use crate::support::team::Team;
use crate::support::{World, bash, contains, text};
use serde_json::json;

const ALLOW_ALL: &str = "[[rule]]\ndecision = 'allow'\ncommand = ['touch *']\nhost = true\n\
    [[rule]]\ndecision = 'allow'\ndomain = ['example.com']\n";

fn set(policy: &str) {
    write_in_etc("byleave/policy.toml", policy);
}

#[test]
#[ignore = "needs bubblewrap"]
fn no_way_to_a_looser_mode_is_left_and_a_session_that_has_one_loses_it() {
    as_ordinary_user(|| {
        let world = World::new();
        world.run("exec --session old --mode full-access --yes -- true").ok();
        let server = world.server("web");
        set(
            "\u{feff}# Ours\r\n[organisation]\r\nname = 'Acme'\r\nversion = 3\r\n[lock]\r\nloosest_mode = 'Sandbox'\r\n",
        );
        let refusal =
            "the organisation's policy (Acme version 3) allows no looser mode than sandbox";
        write_stand_in(&world, "touch started");
        world.run("exec --session new -- true").ok();
        for line in [
            "exec --mode full-access --yes -- true",
            "exec --session new --mode full-access --yes -- true",
            "mode new full-access --yes",
            "run --mode full-access --yes -- ./claude",
        ] {
            world.run(line).fails(126, refusal);
        }
        let opening = json!({ "mode": "full-access", "accept_warning": true });
        server.api(&server.token).call("POST /sessions", opening).is_problem(403, "refused");
        assert!(!world.has("started"));

        world
            .run("exec --session old --unattended -- sh -c 'cat ~/note?/todo.txt'")
            .fails(1, "No such file");
        contains(&world.run("log --session old").ok(), "from full-access to sandbox");
        contains(&world.run("status").ok(), "it allows no looser mode than sandbox");
        assert_eq!(world.run("check --json --mode full-access ls").json()["mode"], "sandbox");

        set("[lock]\nloosest_mode = 'ask'");
        assert_eq!(world.policy("mode = 'read-only'").decision("", "ls"), "ask");
    });
}

#[test]
#[ignore = "needs bubblewrap"]
fn the_host_and_the_organisations_rules_outrank_every_allow_rule() {
    as_ordinary_user(|| {
        let world = World::new();
        world.policy(ALLOW_ALL).run("exec --host -- touch first").ok();
        set(
            "[lock]\nhost = 'ask'\n[[rule]]\ndecision = 'deny'\ncommand = ['touch forbidden']\nmessage = 'Ask IT.'",
        );
        let (request, done) = world.approved("exec --host -- touch second");
        done.ok();
        assert_eq!(request["scope"], json!([]));
        contains(text(&request["reasons"][0]["why"]), "asked for by the organisation's policy");
        world
            .run("exec -- touch forbidden")
            .fails(126, "denied by the organisation's policy:3. Ask IT.");
        contains(&world.run("check touch forbidden").ok(), "from /etc/byleave/policy.toml");

        set("[lock]\nhost = 'deny'");
        for line in [
            "--host -- touch third",
            "--host -- true",
            "--mode full-access --yes -- sh -c '> third'",
        ] {
            world.run(&format!("exec {line}")).fails(126, "denied by the organisation's policy");
        }
        assert!(!world.has("third"));
        world.run("exec -- touch in-the-sandbox").ok();
    });
}

#[test]
#[ignore = "needs bubblewrap"]
fn only_the_listed_kinds_of_access_can_be_added_and_what_is_left_out_is_told() {
    as_ordinary_user(|| {
        let world = World::new();
        let running = world.start("exec --host -- git version");
        world.allow_with(&world.request(), "--for always").ok();
        running.done().ok();
        world.policy(format!("{ALLOW_ALL}[sandbox]\nread = ['~/notes']\n[secrets]\nexcept = ['.env']\n[limits]\nseconds = 999"));
        world.write(
            ".byleave/policy.toml",
            "[[rule]]\ndecision = 'allow'\ncommand = ['uname']\nhost = true",
        );
        world.run("rules trust --yes").ok();
        world.run("exec --session wide --add-dir ../notes -- true").ok();
        let widened = [
            ("--host", "git version"),
            ("--host", "touch x"),
            ("--host", "uname"),
            ("", "cat ~/notes/todo.txt"),
            ("", "cat .env"),
        ];
        assert_eq!(widened.map(|(flags, line)| world.decision(flags, line)), ["allow"; 5]);

        set(
            "[lock]\nmay_add = ['domain', 'command']\n[limits]\nseconds = 60\n[[rule]]\ndecision = 'allow'\ncommand = ['date']\nhost = true",
        );
        assert_eq!(widened.map(|(flags, line)| world.decision(flags, line)), ["ask"; 5]);
        world.run("exec --unattended --host -- git version").fails(126, "unattended");
        world.run("exec --unattended --host -- date").ok();
        world
            .run("exec --add-dir ../notes -- true")
            .fails(126, "lets a user or project add only: domain, command");
        world.run("exec --session wide -- true").fails(126, "start a new one without --add-dir");
        let status = world.run("status").ok();
        for told in [
            "and 1 more do not apply",
            "what widens your sandboxes does not apply",
            "the saved rule",
        ] {
            contains(&status, told);
        }
        contains(&world.run("rules list").ok(), "allow domain example.com");

        let _running = world.start("exec --host -- git status");
        let request = world.request();
        assert_eq!(request["scope"], json!([]));
        let shown = world.run(&format!("show {} --json", text(&request["id"]))).json();
        assert_eq!(shown["terms"]["action"]["run"]["limits"]["seconds"], 60);
        let scope = json!([{ "subject": "command", "patterns": ["git status"], "host": true }]);
        let answer = json!({ "decision": "allow", "seal": request["seal"], "for": "always", "scope": scope });
        let server = world.server("web");
        let route = format!("POST /requests/{}/answer", text(&request["id"]));
        server.api(&server.token).call(&route, answer).is_problem(403, "refused");
        assert_eq!(world.state(&request), "waiting");

        set("[secrets]\npaths = ['README.md']");
        assert_eq!(
            world.policy("[secrets]\nexcept = ['README.*']").decision("", "cat README.md"),
            "ask"
        );
    });
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_agent_can_be_kept_in_its_own_sandbox() {
    as_ordinary_user(|| {
        let world = World::new();
        world.hook("claude", "PreToolUse", bash("before", "true"));
        set("[lock]\nconfine_agent = true");
        let refusal = "lets an agent run only in its own sandbox";
        write_stand_in(&world, "cat ~/notes/todo.txt");
        world.run("run --unconfined -- ./claude").fails(126, refusal);
        let done = world.policy("[agent]\nconfine = false").run("run -- ./claude");
        assert!(!done.out.contains("outside") && done.err.contains("No such file"), "{done:?}");
        world.start_hook("claude", "PreToolUse", bash("after", "true")).done().fails(2, refusal);
    });
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_policy_does_what_it_says_once_it_has_expired() {
    as_ordinary_user(|| {
        let world = World::new();
        world.policy(ALLOW_ALL);
        let decisions = |expires: &str, then: &str| {
            set(&format!(
                "[organisation]\nexpires = {expires}\n{then}\n[[rule]]\ndecision = 'deny'\ncommand = ['rm *']"
            ));
            [("", "ls"), ("--host", "touch x"), ("", "rm x")]
                .map(|(flags, line)| world.decision(flags, line))
        };
        assert_eq!(decisions("2999-01-01", "when_expired = 'stop'"), ["allow", "allow", "deny"]);
        assert_eq!(decisions("'2020-01-01'", "when_expired = 'keep'"), ["allow", "allow", "deny"]);
        contains(
            &world.run("status").ok(),
            "expired on 2020-01-01 00:00 UTC; until it is renewed, it goes on",
        );
        assert_eq!(decisions("2020-01-01T12:00:00+02:00", ""), ["allow", "ask", "deny"]);
        world
            .run("exec --mode full-access --yes -- true")
            .fails(126, "has expired, and so allows no looser mode");
        assert_eq!(decisions("2020-01-01", "when_expired = 'stop'"), ["deny"; 3]);

        // A running broker notices the moment itself, though no file has changed.
        let soon = byleave_core::Timestamp::now() + std::time::Duration::from_secs(2);
        set(&format!("[organisation]\nexpires = {soon}\nwhen_expired = 'stop'"));
        let refused = || Some(world.run("exec -- true")).filter(|done| done.status != 0);
        crate::support::until(|| "the expiry".into(), refused)
            .fails(126, "until it is renewed, nothing runs");
    });
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_broken_or_open_file_lets_nothing_run_and_nobody_else_can_lock() {
    as_ordinary_user(|| {
        let world = World::new();
        for (policy, cause) in [
            ("[lock]\nhosts = 'deny'", "/etc/byleave/policy.toml:2: unknown key `hosts`"),
            ("[lock]\nmay_add = ['domains']", "`domains` is not one of"),
            ("[organisation]\nexpires = 'soon'", "`expires` is not a date"),
            (
                "[[rule]]\ndecision = 'allow'\npush = ['a:b']\nsecond_person = 'x'",
                "on a rule that asks",
            ),
        ] {
            set(policy);
            world.run("exec -- touch ran").fails(125, cause);
        }
        set("");
        world.host("chmod o+w /etc/byleave/policy.toml");
        world
            .run("exec -- touch ran")
            .fails(125, "another user can change /etc/byleave/policy.toml");
        world.host("rm -r /etc/byleave");
        world
            .policy("[lock]\nhost = 'deny'")
            .run("exec -- touch ran")
            .fails(125, "only an organisation's policy");
        assert!(!world.has("ran"));
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_machine_can_be_made_to_join_one_server_and_trust_one_key() {
    as_ordinary_user(|| {
        let (team, other, laptop) = (Team::new(), Team::new(), World::new());
        team.publish(1, "");
        let key = team.admin.get("/policy")["key"].clone();
        set(&format!("[organisation]\nserver = '{}'\nkey = '{}'", team.url, "0".repeat(64)));
        laptop.run("exec -- true").fails(126, &format!("byleave join {}", team.url));
        other.try_join(&laptop, &other.admin).fails(126, "lets this machine join only");
        team.try_join(&laptop, &team.admin).ok();
        laptop
            .run("exec -- true")
            .fails(126, "no policy yet that is signed with the organisation's key");
        laptop.status_comes_to_say("version 1 is not used: it is signed with the key");

        set(&format!("[organisation]\nserver = '{}/'\nkey = {key}", team.url));
        laptop.run("broker stop").ok();
        laptop.status_comes_to_say("(Acme version 1) applies");
        laptop.run("exec -- true").ok();
        laptop.run("leave --force").fails(126, "keeps this machine joined");
        laptop.run("--home ../elsewhere exec -- true").fails(126, "has to join the team first");
        laptop.run("--home ../elsewhere broker stop").ok();
    });
}
