//! The real, pinned agents, with a dummy key and nothing to reach but the scripted model.

use super::isolation::set_login_shell;
use super::model::{Model, Scripts};
use super::recipe::{self, Recipe, fill};
use super::{Done, Running, World};
use serde_json::{Value, json};
use std::path::PathBuf;

/// Short enough that an agent which remembers a key by its end remembers all of it.
const KEY: &str = "a-dummy-key-for-none";

/// Where the pinned programs are.
pub fn programs() -> PathBuf {
    std::env::var_os("BYLEAVE_TEST_AGENTS")
        .unwrap_or_else(|| {
            panic!("scripts/test installs the pinned programs and sets BYLEAVE_TEST_AGENTS")
        })
        .into()
}

pub struct Rig {
    pub world: World,
    pub model: Model,
    pub recipe: &'static Recipe,
}

impl Rig {
    /// `name` is that of an agent, or of one of its setups.
    pub fn new(name: &str, main: Vec<Value>) -> Self {
        Self::with_scripts(name, [("main", main)].into())
    }

    pub fn with_scripts(name: &str, scripts: Scripts) -> Self {
        let (mut world, model) = (World::named("a user"), Model::serve(scripts));
        world.host("git init -q -b main");
        let recipe = recipe::named(name);
        let (first, programs) = (programs().join(&recipe.path), programs());
        world.set(
            "PATH",
            format!("{}:{}:/usr/local/bin:/usr/bin:/bin", first.display(), programs.display()),
        );
        if let Some(shell) = &recipe.login_shell {
            world.set("SHELL", format!("/usr/bin/{shell}"));
            set_login_shell(&format!("/usr/bin/{shell}"));
            // Without this file zsh starts a dialog.
            world.write("../.zshrc", "");
        }
        let (url, project) =
            (format!("http://127.0.0.1:{}", model.port), world.project.display().to_string());
        let filled = |text: &str| {
            text.replace("{url}", &url).replace("{key}", KEY).replace("{project}", &project)
        };
        // Every agent is set up, since a test may start a second one.
        let others = recipe::all().iter().filter(|other| other.name == other.agent);
        for recipe in others.chain([recipe]) {
            for (name, value) in &recipe.env {
                world.set(name, filled(value));
            }
            for (path, content) in &recipe.files {
                world.write(&format!("../{path}"), filled(content));
            }
        }
        Self { world, model, recipe }
    }

    /// Makes the directories in which a script creates files, if the agent's tool does not.
    pub fn make_missing_parents(&self, directories: &[&str]) {
        if self.recipe.needs_parent_directory {
            for directory in directories {
                std::fs::create_dir_all(self.world.path(directory)).unwrap();
            }
        }
    }

    /// A recipe turns off what an agent would fetch or report by itself, and a user does not.
    pub fn use_usual_settings(&mut self) {
        let is_quietening = |name: &str| {
            ["DISABLE", "OFFLINE", "AUTO_UPDATE", "NO_RELAUNCH"]
                .iter()
                .any(|it| name.to_uppercase().contains(it))
        };
        // Copilot would want a sign-in, and Pi would ask to download `fd`.
        let is_needed = |name: &str| ["COPILOT_OFFLINE", "PI_OFFLINE"].contains(&name);
        self.world.env.retain(|(name, _)| !is_quietening(name) || is_needed(name));
        self.world.host(
        "sed -i '/^check_for_update/d; /^analytics/d; /^features/d' ~/.codex/config.toml
        echo '{\"security\": {\"auth\": {\"selectedType\": \"gemini-api-key\"}}}' > ~/.gemini/settings.json",
    );
    }

    /// The agent's command line for one headless turn.
    pub fn headless(&self) -> String {
        format!("{} SCRIPT:main", self.recipe.headless)
    }

    /// Runs a turn. `answer` gets each request; they are returned in order.
    #[track_caller]
    pub fn turn(
        &self,
        flags: &str,
        agent_flags: &str,
        answer: impl Fn(&World, &Value),
    ) -> Vec<Value> {
        let (requests, done) = self.attend(
            self.world.start(&format!("run {flags} -- {} {agent_flags}", self.headless())),
            answer,
        );
        super::contains(&done.ok(), "FINISHED-main");
        requests
    }

    /// As [`Self::turn`], for an agent that is started without byleave, and so has only its lasting hooks.
    #[track_caller]
    pub fn installed_turn(&self, agent_flags: &str, answer: impl Fn(&World, &Value)) -> Vec<Value> {
        let line = format!("{} {agent_flags}", self.headless());
        let (requests, done) = self
            .attend(Running::start(self.world.program("bash").args(["-c", &line]), b""), answer);
        super::contains(&done.ok(), "FINISHED-main");
        requests
    }

    #[track_caller]
    pub fn attend(
        &self,
        mut running: Running,
        answer: impl Fn(&World, &Value),
    ) -> (Vec<Value>, Done) {
        let mut requests = Vec::new();
        super::until(
            || format!("the agent to end:\n{}", self.world.run("log").out),
            || {
                std::thread::sleep(std::time::Duration::from_millis(50));
                for request in self.world.list("pending") {
                    answer(&self.world, &request);
                    requests.push(request);
                }
                running.has_ended().then_some(())
            },
        );
        (requests, running.done())
    }
}

pub fn tool(name: &str, input: Value) -> Value {
    json!({ "name": name, "input": input })
}

pub fn shell(agent: &str, line: &str) -> Value {
    fill(&recipe::named(agent).shell, &[("{line}", line)])
}

pub fn patch(body: &str) -> Value {
    tool("apply_patch", format!("*** Begin Patch\n{body}\n*** End Patch\n").into())
}

pub fn create(agent: &str, path: &str, line: &str) -> Value {
    fill(&recipe::named(agent).create, &[("{path}", path), ("{line}", line)])
}

/// Declares a test for each of some agents or setups, which calls the named function with that one's name.
#[macro_export]
macro_rules! for_agents {
    ($test:ident: $($agent:ident),+) => {
        mod $test {
            $(
                #[test]
                #[ignore = "needs the agents, which scripts/test installs"]
                fn $agent() {
                    $crate::support::isolation::as_ordinary_user(|| super::$test(stringify!($agent)));
                }
            )+
        }
    };
}

pub fn summaries(requests: &[Value]) -> Vec<&str> {
    requests.iter().map(|request| super::text(&request["summary"])).collect()
}

pub fn never_asked(_: &World, request: &Value) {
    panic!("a needless request: {request}");
}

pub fn reject(world: &World, request: &Value) {
    world.reject(request, "--message 'use the staging copy'");
}

/// Writes a file of an administrator's. Only for a test that has an `/etc` of its own.
pub fn write_in_etc(path: &str, content: &str) {
    assert!(
        std::env::var_os("BYLEAVE_TEST_CASE")
            .is_some_and(|_| !rustix::process::geteuid().is_root())
    );
    let file = std::path::Path::new("/etc").join(path);
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, content).unwrap();
}

/// Writes `./claude`, which passes the probe of a launch and otherwise runs this bash script.
pub fn write_stand_in(world: &World, script: &str) {
    let probed = "test \"$1\" = --version && exec echo 2.1.0\ntest \"$2\" = --input-format && exec touch loaded";
    // The screens that these tests compare are those of a user who has had the first notice.
    world.write("../.local/state/byleave/noticed-versions/claude-sandbox", "");
    world.write("claude", format!("#!/bin/bash\n{probed}\n{script}\n"));
}

pub fn read(agent: &str, path: &str) -> Option<Value> {
    Some(fill(recipe::named(agent).read.as_ref()?, &[("{path}", path)]))
}

pub fn fetch(agent: &str, url: &str) -> Option<Value> {
    Some(fill(recipe::named(agent).fetch.as_ref()?, &[("{url}", url)]))
}
