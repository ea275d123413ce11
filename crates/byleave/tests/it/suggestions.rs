//! Fewer prompts: suggested rules, saved scopes, and words that only look like secrets.

use crate::support::terminal::Terminal;
use crate::support::{World, contains, text};
use serde_json::json;

/// Each suggestion as its count and its rules.
fn suggested(world: &World) -> Vec<String> {
    let shown = |suggestion: serde_json::Value| {
        let rules = suggestion["rules"].as_array().unwrap().iter();
        let rules = rules.map(|rule| text(&rule["patterns"][0]));
        let line = format!("{} {}", suggestion["prompts_saved"], Vec::from_iter(rules).join(" + "));
        line.replace(world.home.to_str().unwrap(), "~")
    };
    world.list("rules suggest").into_iter().map(shown).collect()
}

fn allow_each(world: &World, lines: &[&str]) {
    for line in lines {
        // Only the approval matters, so the command itself may fail.
        let (_, done) = world.approved(&format!("exec {line}"));
        assert!(![125, 126].contains(&done.status), "{done:?}");
    }
}

#[test]
fn suggestions_are_narrow_and_never_repeat() {
    let world = World::with_git();
    world
        .write("../code/other/.git/HEAD", "")
        .write("../code/list.txt", "")
        .write("../code/todo.txt", "");
    world.write("../notes/a.md", "").write("../notes/b.md", "").write("../data/one.csv", "");
    world.write(".env.bak", "KEY=1").write("deploy.sh", "#!/bin/sh\n");
    let read = |path: &str| {
        format!("-- ls {}", shlex::try_quote(world.home.join(path).to_str().unwrap()).unwrap())
    };
    for path in [
        "code",
        "code",
        "code",
        "code",
        "code/list.txt",
        "notes/a.md",
        "notes/b.md",
        "notes/a.md",
        "data/one.csv",
        "data/one.csv",
    ] {
        allow_each(&world, &[&read(path)]);
    }
    for _ in 0..4 {
        let on_host =
            ["--host -- sh -c 'uname | head -1'", "--host -- sh deploy.sh", "--host -- hostname"];
        allow_each(&world, &on_host);
        allow_each(&world, &["-- cat .env.bak", "--secret .env -- make dev"]);
    }
    assert_eq!(suggested(&world), ["3 ~/notes/*", "2 ~/data/one.csv", "1 ~/code/list.txt"]);
}

#[test]
fn a_rule_that_two_pipelines_share_is_suggested_once() {
    let world = World::with_git();
    let line = |script: &str| format!("--mode ask -- sh -c '{script}'");
    allow_each(
        &world,
        &[&line("ls a | head -1"), &line("ls b | head -2"), &line("wc README.md | head")],
    );
    assert_eq!(suggested(&world), ["2 ls * + head *", "1 wc *"]);
}

#[test]
fn suggestions_are_accepted_one_by_one() {
    let world = World::with_git();
    allow_each(
        &world,
        &["--mode ask -- echo a", "--mode ask -- echo b", "--mode ask -- ls", "--mode ask -- pwd"],
    );
    let terminal = Terminal::open(&world, "byleave rules suggest", 100, 30);
    for (shown, answer) in
        [("1 of 3: this would have saved 2 prompts", "y\r"), ("2 of 3", "n\r"), ("3 of 3", "\r")]
    {
        terminal.shows(shown);
        crate::support::until(
            || terminal.screen(),
            || terminal.screen().trim_end().ends_with("[y/N]").then_some(()),
        );
        terminal.press(answer);
    }
    assert_eq!(
        ["echo c", "ls", "pwd"].map(|line| world.decision("--mode ask", line)),
        ["allow", "ask", "ask"]
    );

    let left = world.list("rules suggest");
    assert_eq!(left.len(), 2);
    let pattern = text(&left[0]["rules"][0]["patterns"][0]).trim_end_matches(" *").to_owned();
    let waiting = world.start(&format!("exec --mode ask -- {pattern}"));
    world.request();
    let accept = format!("rules suggest --accept {}", text(&left[0]["id"]));
    contains(&world.run(&accept).ok(), "Saved: allow command");
    waiting.done().ok();
    world.run(&accept).fails(125, "there is no suggestion");
    assert_eq!(world.list("rules list")[1]["project"], json!(world.project));
}

#[test]
fn a_saved_scope_covers_a_test_runners_next_file() {
    let world = World::with_git();
    for (line, scope) in [
        ("python3 -m unittest test_a.py", "python3 -m unittest *"),
        ("python3.12 -m pytest -x tests/a.py", "python3.12 -m pytest *"),
        (".venv/bin/python -m pytest a.py", ".venv/bin/python -m pytest *"),
        ("uv run pytest tests/a.py::one", "uv run pytest *"),
        ("uv run python -m pytest a.py", "uv run python -m pytest *"),
        ("npx vitest run a.test.ts", "npx vitest *"),
        ("pnpm exec playwright test a", "pnpm exec playwright *"),
        ("bundle exec rspec spec/a_spec.rb", "bundle exec rspec *"),
        ("node --test a.test.js", "node --test *"),
        ("git -C . --no-pager log -1", "git log *"),
        ("python3 -m http.server 80", "python3 -m http.server 80"),
        ("uv run python a.py", "uv run python a.py"),
        ("npx cowsay pytest", "npx cowsay pytest"),
    ] {
        let running = world.start(&format!("exec --mode ask -- {line}"));
        let request = world.request();
        assert_eq!(request["scope"][0]["patterns"], json!([scope]), "{line}");
        world.reject(&request, "");
        running.done().fails(126, "The user rejected this");
    }
}

#[test]
fn an_allow_rule_looks_past_gits_idle_options() {
    let world = World::with_git();
    let allowed = "['git status *', 'git log *', 'git --no-pager diff *']";
    world.policy(format!("[[rule]]\ndecision = 'allow'\ncommand = {allowed}\nhost = true"));
    world.write("sub/a", "").host("ln -s / out");
    for (line, decision) in [
        ("git -C . status", "allow"),
        ("git -C sub -C . --no-pager log -1", "allow"),
        ("git --no-pager diff", "allow"),
        ("git -C sub -C ../.. status", "ask"),
        ("git -C out status", "ask"),
        ("git -C \"$DIR\" status", "ask"),
        ("git -c core.pager=sh log", "ask"),
        ("git --git-dir=sub status", "ask"),
        ("git -C status push", "ask"),
    ] {
        assert_eq!(world.decision("--mode ask", line), decision, "{line}");
    }
    world.run("exec --host --unattended -- git --no-pager status").ok();
    world.run("exec --host --unattended -- git -C sub status").fails(126, "unattended");
}

#[test]
fn a_word_that_only_looks_like_a_secret_does_not_ask() {
    let world = World::with_git();
    for (line, decision) in [
        ("git checkout -b credentials.json", "allow"),
        ("python3 -m venv venvs/.env", "allow"),
        ("pytest -k id_rsa", "allow"),
        ("ssh-keygen -N '' -f fixtures/id_ed25519", "allow"),
        ("kubectl get pod -o jsonpath .env.name", "allow"),
        ("yq .env config.yaml", "allow"),
        ("git grep -n .env", "allow"),
        ("gh pr create --title .env --body .env", "allow"),
        ("eslint --ignore-pattern .env src", "allow"),
        ("cat .env", "ask"),
        ("python3 show.py .env", "ask"),
        ("yq .a .env", "ask"),
    ] {
        assert_eq!(world.decision("", line), decision, "{line}");
    }
}

#[test]
fn on_the_host_such_a_word_is_still_sealed() {
    let world = World::with_git();
    world.write("filter.sh", "true\n");
    let running = world.start("exec --host -- sh -c 'touch ran; cksum --filter ./filter.sh'");
    let request = world.request();
    world.write("filter.sh", "false\n").allow(&request);
    running.done().fails(126, "filter.sh changed after the action was approved");
    assert!(!world.has("ran"));
}
