//! `byleave init` and `byleave status`.

use crate::support::terminal::Terminal;
use crate::support::{Running, World, contains, until};

const POLICY: &str = "../.config/byleave/policy.toml";

/// A user with Claude Code, npm behind a mirror, a remote, and three tokens.
fn user() -> World {
    let mut world = World::with_git();
    world.host("mkdir ../bin && ln -s $(type -P git bash sleep) ../bin && cp ../bin/sleep ../bin/npm && ln -s sleep ../bin/claude");
    world.host("git remote add origin git@forge.example:team/shop.git");
    let permissions = r#"{"allow": ["Bash(npm test:*)", "WebFetch(domain:docs.rs)"], "deny": ["Bash(terraform destroy:*)"]}"#;
    world.write("../.claude/settings.json", format!(r#"{{"permissions": {permissions}}}"#));
    world.write(
        ".claude/settings.json",
        r#"{"permissions": {"allow": ["WebFetch(domain:from-the-repository.example)"]}}"#,
    );
    let npmrc = "\u{feff}registry = https://ann:hunter2@mirror.example:8443/npm/\r\n; registry=https://old.example\r\n\
        //mirror.example:8443/npm/:_authToken=${NPM_TOKEN}\r\n";
    world.write("../.npmrc", npmrc);
    for name in ["GH_TOKEN", "NPM_TOKEN", "STRIPE_SECRET_KEY"] {
        world.set(name, "hunter2");
    }
    world
}

#[test]
fn init_proposes_what_it_finds_and_writes_it_only_after_a_yes() {
    let mut world = user();
    let usual_path = world.host("echo $PATH");
    world.set("PATH", world.path("../bin"));
    let proposed = world.run("init").fails(126, "nothing was written");
    assert!(!world.has(POLICY));
    for found in [
        "claude",
        "2 of 3 rules",
        "npm",
        "origin at forge.example:22",
        "GH_TOKEN, NPM_TOKEN",
        "STRIPE_SECRET_KEY",
    ] {
        contains(&proposed, found);
    }
    contains(&world.run("init --yes").ok(), "byleave run -- claude");
    let policy = world.read(POLICY);
    assert!(policy.lines().count() < 50 && !(proposed + &policy).contains("hunter2"), "{policy}");
    let rules = world.list("rules list");
    let rules = rules
        .iter()
        .map(|rule| format!("{} {}", rule["decision"], rule["patterns"]).replace('"', ""));
    let expected = [
        "allow [docs.rs]",
        "deny [terraform destroy *]",
        "allow [registry.npmjs.org,registry.yarnpkg.com]",
        "allow [mirror.example:8443]",
        "allow [forge.example:22]",
    ];
    assert_eq!(std::collections::BTreeSet::from_iter(rules), expected.map(String::from).into());
    contains(&world.run("init").ok(), "covers all of that already");
    assert_eq!(world.read(POLICY), policy);

    world.set("PATH", usual_path.trim());
    contains(&world.run("status").ok(), "NPM_TOKEN is used for mirror.example");
}

#[test]
fn init_adds_to_a_policy_and_leaves_its_decisions_alone() {
    let world = user();
    let own = "# Mine\r\n[[rule]]\r\ndecision = 'ask'\r\ndomain = ['forge.example:22']";
    world.policy(own);
    let terminal = Terminal::open(&world, "byleave init", 120, 100);
    terminal.shows("[y/N]");
    terminal.press("y\r");
    terminal.shows("Wrote");
    let policy = world.read(POLICY);
    assert!(policy.starts_with(own) && policy.matches("forge.example").count() == 1, "{policy}");
    assert_eq!(policy.matches('\n').count(), policy.matches("\r\n").count());
    contains(&policy, "GH_TOKEN");

    world.policy("mode = ");
    world.run("init --yes").fails(125, "policy.toml");
    assert_eq!(world.read(POLICY), "mode = ");
}

#[test]
fn status_says_what_is_protected_and_what_is_not() {
    let world = user();
    let fresh = world.run("status").ok();
    for part in [
        "works, with the write guard",
        "`byleave init` proposes one",
        "hidden from them: .env",
        "none is open",
    ] {
        contains(&fresh, part);
    }
    assert!(!world.has("../.local/state/byleave/byleave.db"));

    let _alone = Running::start(world.program(world.path("../bin/claude")).arg("600"), b"");
    let _waiting = world.start("exec --session release --host -- true");
    world.request();
    world.policy("[[rule]]\ndecision = 'allow'\ncommand = ['make deploy']\nhost = true");
    let alone = format!("claude is running WITHOUT byleave in {}", world.project.display());
    let status =
        until(|| alone.clone(), || Some(world.run("status").ok()).filter(|it| it.contains(&alone)));
    for part in [
        "project · exec · release: waiting",
        "1 request; answer",
        "leaves the sandbox unasked: make deploy",
    ] {
        contains(&status, part);
    }
    world.policy("mode = ");
    contains(&world.run("status").ok(), "nothing runs until that is mended");
}
