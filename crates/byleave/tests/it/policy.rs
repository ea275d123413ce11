//! Policy files, and what `check` makes of shell lines under them.

use crate::support::{World, contains, text};
use byleave_assess::policy::{Policy, PolicyFile, Trust};
use serde_json::{Value, json};
use std::path::Path;

const RULES: &str = "# mine\nmode = \"ask\"\n\n[[rule]]\ndecision = \"allow\"\n\
    command = [\"ls *\"]\n\n[[rule]]\ndecision = \"deny\"\n\
    command = [\"git push --force *\"]\nmessage = \"Open a pull request.\"\n\
    matches = [\"git push origin --force\", \"sudo git push -f\"]\n";

fn with_rules(world: &World, allow: &Value, deny: &Value) {
    let rule = |decision, patterns: &Value| {
        if patterns == &json!([]) {
            String::new()
        } else {
            format!("[[rule]]\ndecision = '{decision}'\ncommand = {patterns}\n")
        }
    };
    world.policy(rule("allow", allow) + &rule("deny", deny));
}

/// The cases are model-labelled.
#[test]
fn each_shell_case_gets_its_decision() {
    let world = World::new();
    let mut wrong = Vec::new();
    for line in include_str!("../data/shell-cases.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        with_rules(&world, &case["allow"], &case["deny"]);
        let decision = world.decision(
            "--mode ask",
            &text(&case["command"]).replace("/home/user", world.home.to_str().unwrap()),
        );
        if case["expect"] != decision && (case["expect"] != "not-allow" || decision == "allow") {
            wrong.push(format!("{decision}: {line}"));
        }
    }
    assert_eq!(wrong, Vec::<String>::new());
}

#[test]
fn hidden_commands_are_found_or_doubted() {
    let world = World::new();
    with_rules(
        &world,
        &json!(["echo *", "cat *", "test *", "ls *", "export *", "read *", "bash", "trap *"]),
        &json!(["rm *"]),
    );
    let cases = [
        (
            "deny",
            &[
                "bash <<'E'\nrm x\nE",
                "rm x\necho \"",
                "trap 'rm x' EXIT",
                "echo ${x:-`rm x`}",
                "case $(rm x) in a) ;; esac",
                "[[ -f $(rm x) ]]",
                "f() { rm x; }",
                "xargs -0 -n1 rm",
                "cat <<-E\n\t$(rm x)\n\tE",
                "r\\m x",
                "exec rm x",
            ][..],
        ),
        (
            "ask",
            &[
                "x='a[$(id)]'; echo $((x))",
                "read x; echo ${a[x]}",
                "echo ${x@P}",
                "echo ${!x}",
                "export PATH=.; ls",
                "for PATH in .; do ls; done",
                "./env ls",
                "env -C / ls",
                "ls > $f",
                "ls > /dev/tcp/a/1",
                "{ls,x}",
                "l? x",
                "cat .env",
                "cat < ~/notes/todo.txt",
                "ls && cd .. && cat notes/todo.txt",
            ],
        ),
        (
            "allow",
            &[
                "i=0; i=$((i + 1)); echo $i",
                "[[ -f a && ! -d b ]] && ls",
                "echo .env",
                "ls # rm x",
                "ls ~/absent",
                "echo ${#a} ${a%.rs} $'\\n'",
                "time ls",
                "! ls",
                "for ((i = 0; i < 3; i++)); do ls; done",
                "a=(1 2); echo \"${a[@]}\"",
                "ls 2>&-",
                "",
            ],
        ),
    ];
    for (expected, lines) in cases {
        for line in lines {
            assert_eq!(world.decision("--mode ask", line), expected, "{line}");
        }
    }
    for line in [
        "echo \"",
        "select x in a; do :; done",
        &"{ ".repeat(5000),
        &"$(".repeat(5000),
        "$CMD > $f",
        "grep -r .env src",
        "find . -name .env",
        "ls > /tmp/out; cat /tmp/out",
        "cat /proc/cpuinfo",
        "test -f .env",
        "cp .env.example .env.local",
        "git commit -am .env",
        "git log -S .env",
        "git add .env",
        "ls > ~/.cache/f",
    ] {
        assert_eq!(world.decision("", line), "allow", "{line}");
    }
}

#[test]
fn check_names_the_part_and_the_rule_however_the_file_was_saved() {
    let world = World::named("a user");
    for variant in [
        RULES.into(),
        RULES.replace('\n', "\r\n"),
        format!("\u{feff}{RULES}"),
        RULES.replace("\"deny\"", "\"Deny\""),
    ] {
        let checked = world.policy(variant).run("check --json -- 'ls && git push -f'").json();
        assert_eq!(
            (text(&checked["decision"]), text(&checked["parts"][1]["part"])),
            ("deny", "git push -f")
        );
        contains(text(&checked["parts"][1]["rule"]), "policy.toml:8");
    }
    world.run("exec -- git push --force").fails(126, "Open a pull request.");
    let (_running, request) = (world.start("exec -- bash -c 'ls | wc -l'"), world.request());
    contains(
        &world.run(&format!("show {}", text(&request["id"]))).ok(),
        "wc -l: runs in the sandbox; no rule allows it",
    );
}

#[test]
fn nothing_runs_under_a_broken_policy() {
    let world = World::new();
    world.run("exec -- true").ok();
    let cases = [
        (
            "\n[[rule]]\ndecision = 'deny'\ncomand = ['x']",
            "policy.toml:4: unknown key `comand`\nhint: did you mean `command`?",
        ),
        ("[[rules]]", "did you mean `rule`?"),
        ("[[rule]]\ndecision = 'alow'\ntool = ['x']", "did you mean `allow`?"),
        ("[[rule]]\ndecision = 'deny'\ncommand = 'x'", "policy.toml:3: this has to be a list"),
        (
            "[[rule]]\ndecision = 'deny'\ncommand = [\n'a',\n'a | b']",
            "policy.toml:5: the pattern `a | b`",
        ),
        ("[[rule]]\ndecision = 'deny'\ndomain = ['https://a.com']", "is not a domain"),
        (
            "[[rule]]\ndecision = 'deny'\ncommand = ['a b']\nmatches = ['a c']",
            "policy.toml:4: the rule does not match",
        ),
        ("mode = 'full-access'", "cannot select full-access"),
        ("[sandbox]\nwrite = ['~']", "whole home directory"),
        (
            "[sandbox]\nports = [3000, 0]",
            "policy.toml:2: 0 is not a port\nhint: list numbers from 1",
        ),
        ("[sandbox]\nports = [65536]", "65536 is not a port"),
        ("[sandbox]\nports = [-1]", "-1 is not a port"),
        ("[sandbox]\nports = ['3000-3010']", "\"3000-3010\" is not a port"),
        ("[sandbox]\nports = 3000", "`ports` has to be a list"),
        ("mode = ", "policy.toml:1"),
    ];
    for (policy, saying) in cases {
        world.policy(policy).run("exec -- touch ran").fails(125, saying);
    }
    world.policy(b"\xff\xfem\0").run("exec -- touch ran").fails(125, "UTF-8");
    assert!(!world.has("ran"));
    world.policy("").run("exec -- touch ran").ok();
}

#[test]
fn a_project_restricts_at_once_and_widens_only_when_trusted() {
    let world = World::new();
    let project = "[sandbox]\nread = ['~/notes']\n[[rule]]\ndecision = 'allow'\n\
        read = ['.env']\n[[rule]]\ndecision = 'deny'\ncommand = ['rm *']\n";
    let decisions = || {
        ["cat .env", "cat ~/notes/todo.txt", "rm x"].map(|line| world.decision("", line)).join(" ")
    };
    world.write(".byleave/policy.toml", project);
    assert_eq!(decisions(), "ask ask deny");
    contains(&world.run("exec -- true").err, "rules trust");
    world.run("rules trust").ok();
    assert_eq!(decisions(), "allow allow deny");
    assert_eq!(world.confined("cat ~/notes/todo.txt").ok(), "outside\n");
    world.write(".byleave/policy.toml", format!("{project}# changed"));
    assert_eq!(decisions(), "ask ask deny");
    world.confined("cat ~/notes/todo.txt").fails(1, "todo.txt: No such file");
}

#[test]
fn a_project_opens_ports_only_when_trusted() {
    let file = |text: &str| {
        let (workspace, home) = (Path::new("/project"), Path::new("/home/user"));
        PolicyFile::parse(text, Path::new("policy.toml"), workspace, home).unwrap()
    };
    let user = file("[sandbox]\nports = [5173]");
    let project = file("[sandbox]\nports = [3000, 5173]");
    let untrusted = Policy::new(
        Default::default(),
        user.clone(),
        project.clone(),
        Trust::Untrusted,
        byleave_core::Timestamp::now(),
    );
    assert_eq!(untrusted.settings.ports, [5173]);
    contains(&untrusted.warnings.concat(), "byleave rules trust");
    let trusted = Policy::new(
        Default::default(),
        user,
        project,
        Trust::Trusted,
        byleave_core::Timestamp::now(),
    );
    assert_eq!((trusted.settings.ports, trusted.warnings), (vec![3000, 5173], vec![]));
}

#[test]
fn path_rules_and_lists_shape_decisions_and_the_sandbox() {
    let mut world = World::new();
    world.set("MY_VALUE", "passed");
    world.write("vault.txt", "hunter2").write("ci.yml", "").policy(
        "[sandbox]\nwrite = ['~/notes']\nenv = ['MY_*']\n\
         [secrets]\npaths = ['vault.*']\nexcept = ['.env']\n[protected]\npaths = ['ci.yml']\n\
         [[rule]]\ndecision = 'ask'\nwrite = ['migrations/**']\nexcept = ['migrations/README.md']",
    );
    let decisions = [
        "ls > migrations/1.sql",
        "ls > migrations/README.md",
        "cat vault.txt",
        "cat .env",
        "ls > ci.yml",
    ]
    .map(|line| world.decision("", line));
    assert_eq!(decisions, ["ask", "allow", "ask", "allow", "ask"]);
    world.confined("test $MY_VALUE = passed && touch ~/notes/new && grep hunter2 .env").ok();
    world.confined("grep hunter2 vault.txt").fails(1, "vault.txt, which is hidden");
    world.confined("touch ci.yml").fails(1, "ci.yml. This needs approval");
}

#[test]
fn the_schema_lists_the_keys_that_the_loader_accepts() {
    let world = World::new();
    let schema = world.run("rules schema").json();
    let top = &schema["properties"];
    for (table, keys) in [
        ("", top),
        ("[[rule]]", &top["rule"]["items"]["properties"]),
        ("[sandbox]", &top["sandbox"]["properties"]),
        ("[limits]", &top["limits"]["properties"]),
        ("[quota]", &top["quota"]["properties"]),
        ("[organisation]", &top["organisation"]["properties"]),
        ("[lock]", &top["lock"]["properties"]),
        ("[notify]", &top["notify"]["properties"]),
        ("[secrets]", &schema["definitions"]["changes"]["properties"]),
    ] {
        let keys: Vec<&str> = keys.as_object().unwrap().keys().map(String::as_str).collect();
        world
            .policy(format!("{table}\nqqq = 1"))
            .run("check ls")
            .fails(125, &format!("use one of: {}\n", keys.join(", ")));
    }
}
