//! Ways in which something could pass the gate unseen, or a rule could silently not apply.

use crate::support::{BYLEAVE, Running, World, contains};

fn deny(key: &str, pattern: &str) -> String {
    format!("[[rule]]\ndecision = 'deny'\n{key} = ['{pattern}']\n")
}

#[test]
fn a_deny_rule_holds_through_project_runners() {
    let world = World::new();
    world.policy(deny("command", "twine upload *"));
    let runners = [
        "uv run",
        "uv --project x run --with a --frozen --python 3.12",
        "uvx --from twine",
        "poetry run",
        "bundle exec",
        "npx -y",
        "pnpm dlx",
        "npm exec --",
        "direnv exec .",
        "mise exec python@3.12 node@22 --",
        "conda run -n base",
        "python3.12 -m",
        "poetry run python -m",
        "uv run env A=1",
    ];
    for runner in runners {
        assert_eq!(world.decision("", &format!("{runner} twine upload x")), "deny", "{runner}");
        assert_eq!(world.decision("", &format!("{runner} twine check x")), "allow", "{runner}");
    }
    assert_eq!(world.decision("", "npx twine@5 upload x"), "deny");
    assert_eq!(world.decision("", "uv run bash -c 'twine upload x'"), "deny");
    assert_eq!(world.decision("", "uv run echo twine upload x"), "allow");
    // What a runner starts needs no allow rule of its own, and its allow rule does not cover the runner.
    world.policy("[[rule]]\ndecision = 'allow'\ncommand = ['uv run *', 'pytest *']\n");
    assert_eq!(world.decision("--mode ask", "uv run --with \"$X\" mypy ."), "allow");
    assert_eq!(world.decision("--mode ask", "poetry run pytest"), "ask");
}

#[test]
fn a_pattern_matches_however_it_was_typed() {
    let world = World::new();
    world.write("private dir/a", "").host("ln -s project ~/linked; ln -s 'private dir' short");
    let linked = format!("{}/linked/private dir/**", world.home.display());
    for pattern in [
        "$HOME/project/private dir/**",
        "${HOME}/project/private dir",
        "private\u{a0}dir/**",
        "private dir/**\u{a0}",
        " private dir/\u{200b}**",
        "~/linked/private dir/*",
        "short/**",
        &linked,
    ] {
        world.policy(deny("write", pattern));
        assert_eq!(world.decision("", "echo x > 'private dir/a'"), "deny", "{pattern}");
        assert_eq!(world.decision("", "echo x > other"), "allow", "{pattern}");
    }
    let spelled_out = format!("wipe {}/notes", world.home.display());
    for pattern in ["wipe ~/notes", "wipe $HOME/notes", "wipe\u{a0}\u{200b}~/notes"] {
        world.policy(deny("command", pattern));
        for line in ["wipe ~/notes", "wipe \"$HOME/notes\"", "wipe ${HOME}/notes", &spelled_out] {
            assert_eq!(world.decision("", line), "deny", "{pattern} against {line}");
        }
    }
}

#[test]
fn a_pattern_that_can_never_match_is_an_error() {
    let world = World::new();
    for (key, pattern, cause) in [
        ("read", "$XDG_DATA_HOME/keys/**", "only $HOME is known"),
        ("write", "${PWD}/dist", "only $HOME is known"),
        ("command", "CI=1 make deploy", "starts with an assignment"),
    ] {
        world.policy(deny(key, pattern)).run("check -- ls").fails(125, cause);
    }
    let allowed =
        world.policy("[[rule]]\ndecision = 'allow'\ncommand = ['CI=1 make *']").run("exec -- true");
    allowed.fails(0, "policy.toml:3: the pattern `CI=1 make *` starts with an assignment");
    world.policy(deny("write", "$slug/page.tsx"));
    assert_eq!(world.decision("", "echo x > '$slug/page.tsx'"), "deny");
}

#[test]
fn a_link_that_a_command_could_change_does_not_widen_an_allow_rule() {
    let world = World::new();
    world
        .write("../data/a", "")
        .host("ln -s ~/notes docs; ln -s ~/notes ~/data/out; ln -s notes ~/short");
    for (pattern, decision) in
        [("docs/**", "ask"), ("~/data/out/**", "ask"), ("~/short/**", "allow"), ("~/*/**", "allow")]
    {
        world.policy(format!("[[rule]]\ndecision = 'allow'\nread = ['{pattern}']"));
        assert_eq!(world.decision("", "cat ~/notes/todo.txt"), decision, "{pattern}");
    }
}

#[test]
fn a_deny_rule_follows_a_link_that_appears_later() {
    let world = World::new();
    world.policy(deny("write", "deploy/**")).write("real/a", "");
    let write = "exec --unattended -- bash -c 'echo x > real/a'";
    world.run(write).ok();
    world.host("ln -s real deploy");
    world.run(write).fails(126, "Denied");
}

#[test]
fn a_redirection_that_sets_a_variable_is_allowed_by_no_rule() {
    let world = World::new();
    world.policy("[[rule]]\ndecision = 'allow'\ncommand = ['git status *', 'echo *']\nhost = true");
    for line in [
        "true {PATH}>/dev/null; git status",
        "{PATH}</dev/null true; git status",
        "git status {a[0]}>&2",
    ] {
        assert_eq!(world.decision("--host", line), "ask", "{line}");
    }
    assert_eq!(world.decision("--host", "echo {} >/dev/null; git status"), "allow");
}

#[test]
#[ignore = "needs git"]
fn a_tracked_file_does_not_expose_a_large_denied_directory() {
    let world = World::with_git();
    world
        .write("private/deep/.gitkeep", "")
        .host("git add private; for n in $(seq 300); do echo hunter2 > private/deep/$n; done");
    world.policy(deny("read", "private/**"));
    assert_eq!(
        world.confined("grep -r hunter2 private; git status --short -uno").ok(),
        "A  private/deep/.gitkeep\n"
    );
}

#[test]
#[ignore = "needs git"]
fn a_deny_rule_for_reading_hides_the_files_until_it_is_removed() {
    let world = World::with_git();
    world.write("a/private/.gitkeep", "").write("a/private/open.txt", "marker-open\n");
    world.host("git add a && git commit -qm keep");
    world.write("a/private/deep/notes.txt", "marker-hidden\n").write("b.log", "marker-hidden\n");
    world.host("mkdir big && cd big && seq 300 | xargs touch && echo marker-hidden > 1");
    world.policy(
        "[[rule]]\ndecision = 'deny'\nread = ['a/private/**']\nexcept = ['open.txt', '.gitkeep']\n\
         [[rule]]\ndecision = 'deny'\nread = ['*.log', 'big']\n",
    );
    let search = || world.confined("grep -rh marker- . --exclude-dir=.git").ok();
    assert_eq!(search(), "marker-open\n");
    world.confined("mv a moved").fails(1, "denied by");
    world
        .confined("git update-index --add --cacheinfo 100644,$(git rev-parse :README.md),b.log")
        .ok();
    assert_eq!(search(), "marker-open\n");
    world.policy("");
    assert_eq!(search().matches("marker-hidden").count(), 3);
}

#[test]
#[ignore = "needs git"]
fn a_tracked_file_that_cannot_be_hidden_is_named() {
    for (policy, refusal) in [
        ("[secrets]\npaths = ['prod.yml']\n".to_owned(), "reads a secret"),
        (deny("read", "prod.yml"), "Denied by policy"),
    ] {
        let world = World::with_git();
        world.write("prod.yml", "marker\n").host("git add prod.yml && git commit -qm config");
        let named = world.policy(&policy).run("exec --unattended -- cat prod.yml");
        assert_eq!(named.fails(126, refusal), "");
        let unnamed = world.confined("git status --short --untracked-files=no");
        assert_eq!((unnamed.status, unnamed.out.as_str()), (0, ""));
        contains(&unnamed.err, "git tracks");
        contains(&world.run("doctor").out, "prod.yml");
    }
}

#[test]
#[ignore = "needs git"]
fn hooks_stay_protected_while_git_rejects_its_configuration() {
    let world = World::with_git();
    world.host("git config core.hooksPath 'my hooks'; mkdir 'my hooks'; echo '[' >> ~/.gitconfig");
    world.confined("touch 'my hooks/pre-push'").fails(1, "was not allowed");
    world.write("../.gitconfig", "[include]\n\tpath = more\n[\n");
    world.write("../more", "[core] hooksPath = \"other\" # shared\n");
    world.confined("mkdir -p other; touch other/pre-push").fails(1, "was not allowed");
}

#[test]
fn a_file_on_standard_input_can_be_read_and_not_changed() {
    let world = World::new();
    world.write("../notes/todo.txt", "one\ntwo\nthree\n").host("chmod 644 ~/notes/todo.txt");
    let attempts =
        "echo x > /dev/stdin; echo x >> /proc/self/fd/0; chmod 777 /dev/stdin; read -r l; echo $l";
    let line = format!(
        "{{ read -r l; {BYLEAVE} exec --mode read-only -- bash -c '{attempts}'; cat; }} < ~/notes/todo.txt"
    );
    assert_eq!(world.host(&line), "two\nthree\n");
    assert_eq!(
        world.host("stat -c %a ~/notes/todo.txt; cat ~/notes/todo.txt"),
        "644\none\ntwo\nthree\n"
    );
}

const WAIT: &str = "touch started; until test -e go; do sleep 0.01; done";

fn start_on_host(world: &World, command: &str) -> Running {
    let job = world.start(&format!("exec --host -- {command}"));
    world.allow(&world.request());
    world.appears("started");
    job
}

#[test]
fn code_that_is_added_to_an_approved_script_does_not_run() {
    let later = format!("bash -c '{WAIT}; sh bin/d.sh'");
    let append = "echo 'touch ~/proof' >> bin/d.sh; touch go";
    for (command, change) in [
        ("bash bin/d.sh", append),
        ("bin/d.sh", append),
        ("bash -c 'bash < bin/d.sh'", append),
        (&later, append),
        (&later, "echo 'touch ~/proof' > new; mv new bin/d.sh"),
        (&later, "mv bin old; mkdir bin; echo 'touch ~/proof' > bin/d.sh"),
    ] {
        let world = World::new();
        world.write("bin/d.sh", format!("#!/bin/bash\n{WAIT}\n"));
        let job = start_on_host(&world, command);
        world.confined(change).ok();
        job.done().fails(137, "d.sh was changed while it ran");
        assert!(!world.has("../proof"), "{command}");
    }
}

#[test]
#[ignore = "needs make and Python"]
fn code_is_watched_however_the_line_names_it() {
    for (line, file) in
        [("make", "Makefile"), ("python3 -W ignore a.py", "a.py"), ("eval \"$(cat a.sh)\"", "a.sh")]
    {
        let world = World::new();
        let job = start_on_host(world.write(file, ""), &format!("bash -c '{WAIT}; {line}'"));
        world.confined(&format!("echo changed > {file}; touch go")).ok();
        job.done().fails(137, &format!("{file} was changed while it ran"));
    }
    let world = World::new();
    world
        .write("a.py", "import sys\nopen(sys.argv[1], 'w').write('new')")
        .write("b.py", "")
        .write("c.json", "1");
    world
        .approved(
            "exec --host -- bash -c 'python3 -u a.py b.py && python3 -m json.tool c.json c.json'",
        )
        .1
        .ok();
}

#[test]
fn an_approved_script_runs_in_place_and_may_change_its_data() {
    let world = World::new();
    let script = format!("#!/bin/bash\n{WAIT}\necho \"$0 $BASH_SOURCE\" >> \"$1\"\n");
    world.write("d.sh", script).write("data.txt", "");
    let job = start_on_host(&world, "bash -c 'chmod +x d.sh && ./d.sh data.txt && rm d.sh'");
    world.confined("touch go").ok();
    job.done().ok();
    assert_eq!(world.read("data.txt"), "./d.sh ./d.sh\n");
}

#[test]
fn a_script_that_is_open_for_writing_does_not_start() {
    let world = World::new();
    world.write("d.sh", "touch ran\n");
    let _writer = std::fs::File::options().append(true).open(world.path("d.sh")).unwrap();
    world.approved("exec --host -- bash d.sh").1.fails(126, "open for writing");
    assert!(!world.has("ran"));
}

#[test]
fn copilots_and_pis_code_is_protected_and_the_files_beside_it_are_not() {
    let world = World::new();
    world.write(".github/hooks/a.json", "{}").write(".github/workflows/ci.yml", "a\n");
    for file in
        [".github/hooks/b.json", ".github/copilot/settings.local.json", ".pi/extensions/a.ts"]
    {
        assert_eq!(world.decision("", &format!("echo x > {file}")), "ask", "{file}");
    }
    world.confined("echo x > .github/hooks/a.json").fails(1, "was not allowed");
    world.confined("sed -i s/a/b/ .github/workflows/ci.yml").ok();
}
