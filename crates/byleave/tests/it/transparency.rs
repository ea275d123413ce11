//! One scripted session, with and without byleave. The model has to see the same, and the same has to be on disk.
//!
//! It runs for every agent in the registry, with each setup of its `rig.toml`. `SETUP=NAME` runs only that one.

use crate::acp::Editor;
use crate::support::agent::{Rig, create, shell};
use crate::support::isolation::each_as_ordinary_user;
use crate::support::recipe::{self, Recipe};
use crate::support::{BYLEAVE, Running, contains, until};
use regex_lite::Regex;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const LINES: &str = include_str!("../data/everyday-lines.txt");

const PROJECT: &[(&str, &str)] = &[
    ("README.md", "# Demo\n\nA small project, which isn't \"finished\".\n"),
    (".gitignore", "build/\n__pycache__/\n"),
    (
        "src/app.py",
        "import csv\n\n\ndef greet(name):\n    return f\"Hello, {name}!\"\n\n\n\
         def total(path):\n    with open(path) as file:\n        rows = \
         list(csv.reader(file))[1:]\n    return sum(float(price) for _, price in rows)\n",
    ),
    ("src/util/text.py", "def shout(text):\n    return text.upper()\n"),
    (
        "tests/test_app.py",
        "import sys, unittest\nsys.path.insert(0, 'src')\nfrom app import greet\n\n\
         \nclass Greeting(unittest.TestCase):\n    def test_name(self):\n        \
         self.assertEqual(greet('you'), 'Hello you')\n",
    ),
    ("data/prices.csv", "item,price\npear,1.50\napple,0.75\nplum,12\n"),
    ("docs/user guide/intro.md", "A naïve café menu.\n"),
    ("../.gitconfig", "[user]\nname = Test\nemail = test@example.com\n"),
    ("../.bashrc", START_UP),
    ("../.zshrc", START_UP),
];
const START_UP: &str = "alias greet='echo hello'\nshout() { echo \"$1\" | tr a-z A-Z; }\n";

fn lines() -> Vec<String> {
    let mut lines: Vec<String> = LINES.trim_end().split("\n----\n").map(str::to_owned).collect();
    assert!(lines.len() >= 100);
    let rows: String = (0..1000)
        .map(|row| format!("row {row} is one of the many in a generated file\n"))
        .collect();
    let rows = format!("It isn't \"short\", costs $5 and has a `tick`.\n{rows}");
    lines.push(format!("cat > long.txt <<'EOF'\n{rows}EOF\ncksum long.txt"));
    lines.push(format!("echo '{}' | wc -c", "word ".repeat(12_000)));
    lines
}

/// What came of a session, by the call or the file.
type Outcome = BTreeMap<String, String>;

struct Session {
    rig: Rig,
    /// Each call's id, and the call.
    calls: Vec<(String, Value)>,
}

impl Session {
    fn new(recipe: &'static Recipe, delegates: bool) -> Self {
        let name = recipe.name.as_str();
        let sub =
            vec![shell(name, "sed -n '1p' README.md"), shell(name, "echo \"it's done\" > helped")];
        let mut main: Vec<Value> = lines().iter().map(|line| shell(name, line)).collect();
        main.push(create(name, "made/by a tool.txt", "it's \"made\" — é"));
        main.extend(recipe.own_calls.clone());
        let mut scripts = vec![("main", main)];
        if delegates && !recipe.delegate.is_empty() {
            scripts[0].1.extend(recipe.delegate.clone());
            scripts.push(("sub", sub));
        }
        let mut calls = Vec::new();
        for (script, steps) in &scripts {
            calls.extend(
                steps
                    .iter()
                    .enumerate()
                    .map(|(step, call)| (format!("{script}_{step}_0"), call.clone())),
            );
        }
        let mut rig = Rig::with_scripts(name, scripts.into_iter().collect());
        for (path, content) in PROJECT {
            rig.world.write(path, content);
        }
        rig.make_missing_parents(&["made"]);
        rig.world.set("GIT_AUTHOR_DATE", "2026-01-01T00:00:00Z");
        rig.world.set("GIT_COMMITTER_DATE", "2026-01-01T00:00:00Z");
        rig.world.host("rm .env && git add -A && git commit -qm first");
        Self { rig, calls }
    }

    /// A session takes longer than one wait may, so each call gets its own.
    fn follow(&self, mut attend: impl FnMut()) {
        for (id, call) in self.calls.iter().filter(|(_, call)| call["name"].is_string()) {
            until(
                || {
                    format!(
                        "the result of {id}: {call:.300}\n{}",
                        self.rig.world.run("pending").out
                    )
                },
                || {
                    attend();
                    self.rig.model.has_result(id).then_some(())
                },
            );
        }
    }

    fn in_terminal(self, before: &str, flags: &str) -> Outcome {
        let line = format!("{before} {} {flags} < /dev/null", self.rig.headless());
        let mut agent = Running::start(self.rig.world.program("bash").args(["-c", &line]), b"");
        let last = &self.calls.iter().rfind(|(id, _)| id.starts_with("main")).unwrap().0;
        self.follow(|| {
            assert!(!agent.has_ended() || self.rig.model.has_result(last), "{:?}", agent.printed())
        });
        let processes = || self.rig.world.host("ps -eo pid,ppid,args | cut -c1-200");
        until(|| format!("`{line}` to end:\n{}", processes()), || agent.has_ended().then_some(()));
        contains(&agent.done().ok(), "FINISHED-main");
        self.outcome()
    }

    /// The editor allows whatever it is asked. Also returns what that was.
    fn in_editor(self, before: &str, mode: Option<&str>) -> (Outcome, Vec<Value>) {
        let mut editor =
            Editor::of(&self.rig.world, &format!("{before} {}", self.rig.recipe.editor));
        if let Some(mode) = mode {
            editor.set_mode(mode);
        }
        let (prompt, mut questions) = (editor.prompt("main"), Vec::new());
        self.follow(|| questions.extend(editor.allow_all()));
        editor.finish(&prompt);
        assert!(
            !json!(editor.heard()).to_string().contains("claim --home"),
            "the editor was shown a wrapper"
        );
        // Without byleave, Gemini CLI stays when its editor has gone, if it has run a command in the background.
        if !before.is_empty() {
            editor.leave();
        }
        (self.outcome(), questions)
    }

    fn outcome(&self) -> Outcome {
        let Rig { world, model, recipe, .. } = &self.rig;
        let is_running = |job: &Value| job["state"] == "running";
        until(
            || "the jobs to end".into(),
            || (!world.list("jobs").iter().any(is_running)).then_some(()),
        );
        let root = world.home.parent().unwrap().file_name().unwrap().to_str().unwrap();
        let patterns = recipe.noise.iter().map(|noise| noise.pattern.as_str());
        let uuid = r"\b\w{8}(-\w{4}){3}-\w{12}\b";
        let noise: Vec<Regex> =
            patterns.chain([uuid]).map(|pattern| Regex::new(pattern).unwrap()).collect();
        let mut outcome = Outcome::new();
        for (id, call) in self.calls.iter().filter(|(_, call)| call["name"].is_string()) {
            let result = model.result(id).replace(root, "");
            let mut result =
                noise.iter().fold(result, |text, noise| noise.replace_all(&text, "").into());
            if recipe.shuffles_streams {
                let mut lines: Vec<&str> = result.lines().collect();
                lines.sort_unstable();
                result = lines.join("\n");
            }
            outcome.insert(format!("{id}: {:.200}", call["input"].to_string()), result);
        }
        assert!(
            recipe.keeps_wrappers_in_history || !model.heard().contains("claim --home"),
            "the model was shown a wrapper"
        );
        add_files(&world.project, &world.project, &mut outcome);
        for name in world.host("ls -A .git").lines() {
            outcome.insert(format!("file .git/{name}"), String::new());
        }
        if let Some(litter) = &recipe.litter {
            let litter = Regex::new(&litter.pattern).unwrap();
            outcome.retain(|key, _| {
                !key.strip_prefix("file ").is_some_and(|path| litter.is_match(path))
            });
        }
        outcome.insert(
            "git".into(),
            world.host("git log --all --format='%H %D'; git status --short --untracked-files=no"),
        );
        outcome
    }
}

fn add_files(project: &Path, directory: &Path, outcome: &mut Outcome) {
    for entry in directory.read_dir().unwrap().flatten().filter(|entry| entry.file_name() != ".git")
    {
        let (path, metadata) = (entry.path(), entry.metadata().unwrap());
        let content = match path.read_link() {
            Ok(target) => target.display().to_string(),
            Err(_) if metadata.is_dir() => {
                add_files(project, &path, outcome);
                String::new()
            }
            Err(_) => std::fs::read(&path).unwrap().escape_ascii().to_string(),
        };
        let name = path.strip_prefix(project).unwrap().display();
        outcome.insert(format!("file {name}"), format!("{:o} {content}", metadata.mode()));
    }
}

fn differences(way: &str, plain: &Outcome, gated: &Outcome) -> String {
    let mut keys: Vec<&String> = plain.keys().chain(gated.keys()).collect();
    keys.sort();
    keys.dedup();
    let shown = |result: Option<&String>| byleave_core::text::shorten(&format!("{result:?}"), 500);
    keys.into_iter()
        .filter(|key| plain.get(*key) != gated.get(*key))
        .map(|key| {
            format!(
                "{way}: {key}\n  without: {}\n  with:    {}\n",
                shown(plain.get(key)),
                shown(gated.get(key))
            )
        })
        .collect()
}

/// Guards against two sessions that are alike because nothing worked in either.
fn assert_real_work(plain: &Outcome) {
    let has = |text: &str| plain.values().any(|result| result.contains(text));
    let is_real = has("HEAD -> feature/émoji") && has("from C") && has("row 999") && has("made");
    assert!(is_real, "{}", differences("plain", plain, &Outcome::new()));
}

fn for_each_setup(test: impl FnOnce(&'static Recipe)) {
    let only = std::env::var("SETUP").ok();
    let names = recipe::all().iter().map(|recipe| recipe.name.as_str());
    let names: Vec<&str> =
        names.filter(|name| only.as_ref().is_none_or(|only| only == name)).collect();
    assert!(!names.is_empty(), "there is no such setup");
    each_as_ordinary_user(&names, |name| test(recipe::named(name)));
}

#[test]
#[ignore = "needs the agents, which scripts/test installs"]
fn run_and_install_change_nothing() {
    for_each_setup(|recipe| {
        let plain = Session::new(recipe, true).in_terminal("", &recipe.unprompted);
        assert_real_work(&plain);
        // Unattended, whatever would ask is refused, and so differs.
        let run =
            Session::new(recipe, true).in_terminal(&format!("{BYLEAVE} run --unattended --"), "");
        let session = Session::new(recipe, true);
        session.rig.world.run(&format!("install {}", recipe.agent)).ok();
        let installed = session.in_terminal("", &recipe.when_installed);
        let found = differences("run", &plain, &run) + &differences("install", &plain, &installed);
        assert!(found.is_empty(), "{found}");
    });
}

#[test]
#[ignore = "needs the agents, which scripts/test installs"]
fn acp_changes_nothing() {
    for_each_setup(|recipe| {
        // Without hooks, commands run on the host, so each of them asks, and subagents are refused.
        let has_hooks =
            byleave_agents::agents::find(recipe.agent).unwrap().facts().in_editor.has_hooks;
        let (plain, _) =
            Session::new(recipe, has_hooks).in_editor("", recipe.editor_mode.as_deref());
        assert_real_work(&plain);
        let (gated, questions) =
            Session::new(recipe, has_hooks).in_editor(&format!("{BYLEAVE} acp --"), None);
        let found = differences("acp", &plain, &gated);
        assert!(found.is_empty(), "{found}");
        assert_eq!(questions.is_empty(), has_hooks, "{}", json!(questions));
    });
}
