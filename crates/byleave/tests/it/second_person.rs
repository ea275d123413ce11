//! Requests that need the answer of someone else in a named group.

use crate::remotes::{COMMIT, over};
use crate::support::isolation::isolated;
use crate::support::team::{Team, heading};
use crate::support::terminal::Terminal;
use crate::support::{World, contains, text, until};
use byleave_core::text::quote;
use serde_json::{Value, json};

const DEPLOYS: &str =
    "[[rule]]\ndecision = 'ask'\ncommand = ['touch deployed']\nsecond_person = 'Release'\n";

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_push_to_main_waits_for_someone_else_in_the_group() {
    over(&["ssh"], |laptop, forge, _| {
        let mut team = Team::new();
        let [ann, bob] = ["ann", "bob"].map(|name| team.person(name, "--groups release,staff"));
        let cat = team.person("cat", "--groups staff");
        team.try_join(laptop, &ann).ok();
        team.publish(1, "[[rule]]\ndecision = 'ask'\npush = ['*:main']\nsecond_person = 'release'");
        let own_policy = laptop.read("../.config/byleave/policy.toml");
        laptop.policy(own_policy + "\n[[rule]]\ndecision = 'allow'\npush = ['origin:*']");
        laptop.host(&format!("{COMMIT} 'Mend the roof'"));
        laptop.in_session("git push -q origin HEAD:feature").ok();
        let before = forge.contents(laptop);

        team.stop();
        let running = laptop.start_attended("git push -q origin main");
        let own = laptop.request();
        contains(&laptop.show(&own), "the answer of someone else in the group release");
        laptop.status_comes_to_say("cannot reach");
        laptop.allow_with(&own, "").fails(126, "it still waits, but nobody else sees it yet");
        team.start();

        let copy = bob.waiting(1).remove(0);
        assert_eq!(copy["second_person"], json!(["release"]));
        contains(
            &bob.call(&format!("GET /requests/{}/terms", text(&copy["id"])), Value::Null).body,
            "Mend the roof",
        );
        laptop
            .allow_with(&own, "")
            .fails(126, "needs the answer of someone else in the group release");
        ann.allow(&copy).is_problem(403, "forbidden");
        for outsider in [&cat, &team.admin] {
            outsider.allow(&copy).is_problem(404, "not_found");
        }
        assert_eq!(forge.contents(laptop), before);
        bob.allow(&copy).json();
        running.done().ok();
        assert_eq!(forge.inspect(laptop, "git log -1 --format=%s main"), "Mend the roof\n");
        contains(&laptop.run("log --kind asked").ok(), "bob");
        laptop.catches_up();
        assert_eq!(bob.get("/activity?kind=command"), json!([]));
    });
}

#[test]
#[ignore = "needs bubblewrap"]
fn alone_such_a_request_can_only_be_rejected_and_says_why_it_expired() {
    isolated(|| {
        let world = World::new();
        world.policy(DEPLOYS);
        contains(&world.run("check touch deployed").ok(), "someone else in the group release");
        world
            .run("exec --wait 0 -- touch deployed")
            .fails(126, "needed the answer of someone else");
        let running = world.start("exec --mode full-access --yes -- touch deployed");
        world.allow_with(&world.request(), "").fails(126, "this machine has joined no server");
        let dock = Terminal::open(&world, "byleave", 100, 30);
        dock.shows("someone else in the group release");
        dock.answer("3");
        let done = running.done();
        contains(&done.err, "someone else in the group release has to allow it");
        done.fails(126, "rejected");
        assert!(!world.has("deployed"));
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_rule_that_comes_after_the_request_or_after_the_yes_still_counts() {
    isolated(|| {
        let team = Team::new();
        let (ann, bob) =
            (team.person("ann", "--groups release"), team.person("bob", "--groups release"));
        let session = ann.session();
        let (waiting, allowed) =
            (ann.ask(&session, "touch deployed"), ann.ask(&session, "touch deployed"));
        ann.allow(&allowed).json();
        team.world.policy(DEPLOYS);
        ann.allow(&waiting).is_problem(409, "settled");
        ann.call("POST /claims", ann.ticket(&allowed)).is_problem(409, "settled");

        let request = ann.ask(&session, "touch deployed");
        ann.allow(&request).is_problem(403, "forbidden");
        team.world.allow_with(&request, "").fails(126, "someone else in the group release");
        assert_eq!(bob.waiting(1)[0]["id"], request["id"]);
        bob.allow(&request).json();
        ann.post("/claims", ann.ticket(&request));
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_push_on_the_host_needs_the_second_person_too_and_the_admin_is_told_what_does_not() {
    isolated(|| {
        let team = Team::new();
        let laptop = team.laptop(&team.person("ann", ""));
        let rule = "[[rule]]\ndecision = 'ask'\npush = ['*:main']\nsecond_person = 'release'\n";
        team.publish(1, rule);
        for line in
            ["git push origin main", "git -C . push", "sh -c 'cd . && /usr/bin/git push -f'"]
        {
            for flags in ["--host", "--mode full-access --yes"] {
                let running = laptop.start(&format!("exec {flags} -- {line}"));
                let request = laptop.request();
                contains(&laptop.run("pending").ok(), "SECOND PERSON HOST");
                laptop.allow_with(&request, "").fails(126, "someone else in the group release");
                laptop.run(&format!("reject {}", text(&request["id"]))).ok();
                running.done().fails(126, "rejected");
            }
        }
        contains(&laptop.run("check --host git push").ok(), "cannot see what is pushed");
        let groups = |line: &str| {
            let check = format!("check --json --host --mode full-access -- {}", quote(line));
            laptop.run(&check).json()["second_person"].clone()
        };
        for line in [
            "git subtree push --prefix d origin main",
            "git submodule foreach git push origin main",
            "git rebase -x 'git push origin HEAD:main' HEAD~1",
            "/usr/lib/git-core/git-push origin main",
            "git send-pack origin main",
            "git -c alias.p=push p origin main",
            "G=git; $G push origin main",
            "eval 'git push'",
        ] {
            assert_eq!(groups(line), json!(["release"]), "{line}");
        }
        for line in [
            "git status",
            "git stash push",
            "git commit -m 'git push'",
            "git rebase main",
            "docker push app",
        ] {
            assert_eq!(groups(line), json!([]), "{line}");
        }
        contains(&laptop.run("check git push origin main").ok(), "ask push *:main");

        let published = team.try_publish(&(heading(2) + rule), "--key ../signing.key");
        contains(&published.err, "nobody is in the group release");
        contains(&published.err, "a script that its asker allows on the host");
        team.person("bob", "--groups release");
        team.world.write("../draft.toml", &(heading(3) + rule + "[lock]\nhost = 'deny'"));
        let tried = team.run_as(&team.admin, "test ../draft.toml");
        assert_eq!((tried.status, tried.err.as_str()), (0, ""));
    });
}

#[test]
#[ignore = "needs bubblewrap and OpenSSL"]
fn a_request_past_the_limit_is_rejected_and_holds_no_other_back() {
    isolated(|| {
        let mut team = Team::new();
        let (ann, bob) = (team.person("ann", ""), team.person("bob", "--groups release"));
        let laptop = team.laptop(&ann);
        team.publish(1, DEPLOYS);
        team.stop();
        let _deploys = Vec::from_iter((0..26).map(|_| laptop.start("exec -- touch deployed")));
        let _ordinary = laptop.start("exec --host -- true");
        until(|| "27 requests".into(), || (laptop.list("pending").len() == 27).then_some(()));
        team.start();
        ann.waiting(26);
        bob.waiting(25);
        until(|| "26 requests".into(), || (laptop.list("pending").len() == 26).then_some(()));
        contains(&laptop.run("log --json").ok(), "one person can have 25 such requests waiting");
        laptop.catches_up();
    });
}
