//! The real, pinned agents, with a dummy key and nothing to reach but the scripted model.

use super::model::{Model, Scripts};
use super::{Done, Running, World};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Command;

const KEY: &str = "a-dummy-key-that-opens-nothing";

/// Runs the calling test again in a network namespace that has only loopback, where `inside.test` is 127.0.0.2.
/// There `BYLEAVE_TEST_ISOLATED` names a small disk of its own.
pub fn isolated(test: impl FnOnce()) {
    if std::env::var_os("BYLEAVE_TEST_ISOLATED").is_some() {
        let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
        assert!(devices.lines().skip(2).all(|line| line.trim().starts_with("lo:")), "{devices}");
        return test();
    }
    let (mut again, disk) = (Command::new("bwrap"), tempfile::tempdir_in("/var/tmp").unwrap());
    let mut hosts = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut hosts, b"127.0.0.1 localhost\n127.0.0.2 inside.test\n").unwrap();
    again
        .args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent", "--ro-bind"])
        .arg(hosts.path())
        .args(["/etc/hosts", "--size", "500000000", "--tmpfs"])
        .arg(disk.path())
        .args(std::env::var_os("BYLEAVE_PICTURES").iter().flat_map(|_| ["--tmpfs", "/srv"]))
        .arg(std::env::current_exe().unwrap());
    let output = again
        .args([
            "--exact",
            std::thread::current().name().unwrap(),
            "--include-ignored",
            "--show-output",
        ])
        .env("BYLEAVE_TEST_ISOLATED", disk.path())
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    print!("{said}");
}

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
    pub agent: &'static str,
}

impl Rig {
    pub fn new(agent: &'static str, main: Vec<Value>) -> Self {
        Self::with_scripts(agent, [("main", main)].into())
    }

    pub fn with_scripts(agent: &'static str, scripts: Scripts) -> Self {
        let (mut world, model) = (World::named("a user"), Model::serve(scripts));
        world.host("git init -q -b main");
        let url = format!("http://127.0.0.1:{}", model.port);
        world.set("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", programs().display()));
        for (name, value) in [
            ("ANTHROPIC_BASE_URL", url.as_str()),
            ("ANTHROPIC_API_KEY", KEY),
            ("SCRIPTED_KEY", KEY),
            ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
            ("DISABLE_AUTOUPDATER", "1"),
            ("OPENAI_API_KEY", KEY),
            ("NO_BROWSER", "1"),
            ("npm_config_offline", "true"),
            ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
            ("OPENCODE_DISABLE_AUTOUPDATE", "1"),
            ("OPENCODE_DISABLE_LSP_DOWNLOAD", "1"),
            ("GEMINI_API_KEY", KEY),
            ("GOOGLE_GEMINI_BASE_URL", &url),
            ("GEMINI_MODEL", "gemini-2.5-pro"),
            ("GEMINI_CLI_TRUST_WORKSPACE", "true"),
            ("GEMINI_CLI_NO_RELAUNCH", "true"),
        ] {
            world.set(name, value);
        }
        let project = world.project.to_str().unwrap();
        let claude = json!({ "hasCompletedOnboarding": true, "theme": "dark", "customApiKeyResponses": { "approved": [KEY[KEY.len() - 20..]] }, "projects": { project: { "hasTrustDialogAccepted": true } } });
        let codex = format!(
            "model = 'gpt-5.5'\nmodel_provider = 'scripted'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
             notice.model_migrations.'gpt-5.5' = 'gpt-6-sol'\nfeatures = {{ plugins = false, apps = false, daemon_updates = false }}\n\
             projects.'{project}'.trust_level = 'trusted'\n\
             model_providers.scripted = {{ name = 'scripted', base_url = '{url}/v1', env_key = 'SCRIPTED_KEY', wire_api = 'responses' }}\n"
        );
        world.write("../.claude.json", claude.to_string()).write("../.codex/config.toml", codex);
        let provider = json!({ "npm": "@ai-sdk/openai-compatible", "models": { "m": {} }, "options": { "baseURL": format!("{url}/v1"), "apiKey": KEY } });
        let opencode = json!({ "$schema": "https://opencode.ai/config.json", "model": "scripted/m", "enabled_providers": ["scripted"], "provider": { "scripted": provider } });
        let gemini = json!({ "security": { "auth": { "selectedType": "gemini-api-key" } }, "privacy": { "usageStatisticsEnabled": false }, "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false } });
        world
            .write("../.config/opencode/opencode.json", opencode.to_string())
            .write("../.gemini/settings.json", gemini.to_string());
        Self { world, model, agent }
    }

    /// The agent's command line for one headless turn.
    pub fn headless(&self) -> &'static str {
        match self.agent {
            "claude" => "claude -p SCRIPT:main",
            "codex" => "codex exec SCRIPT:main",
            "opencode" => "opencode run SCRIPT:main",
            _ => "gemini -p SCRIPT:main",
        }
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
    match agent {
        "claude" => tool("Bash", json!({ "command": line })),
        "codex" => tool("exec_command", json!({ "cmd": line })),
        "opencode" => tool("bash", json!({ "command": line, "description": "Run it" })),
        _ => tool("run_shell_command", json!({ "command": line })),
    }
}

pub fn patch(body: &str) -> Value {
    tool("apply_patch", format!("*** Begin Patch\n{body}\n*** End Patch\n").into())
}

pub fn create(agent: &str, path: &str, line: &str) -> Value {
    let content = format!("{line}\n");
    match agent {
        "claude" => tool("Write", json!({ "file_path": path, "content": content })),
        "codex" => patch(&format!("*** Add File: {path}\n+{line}")),
        "opencode" => tool("write", json!({ "filePath": path, "content": content })),
        _ => tool("write_file", json!({ "file_path": path, "content": content })),
    }
}

/// Declares a test for each of some agents.
#[macro_export]
macro_rules! agent_tests {
    ($(fn $name:ident($agent:ident: $($each:ident)|+) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($agent: &'static str) $body

            $(
                #[test]
                #[ignore = "needs the agents, which scripts/test installs"]
                fn $each() {
                    $crate::support::agent::isolated(|| run(stringify!($each)));
                }
            )+
        }
    )*};
}

pub fn summaries(requests: &[Value]) -> Vec<&str> {
    requests.iter().map(|request| super::text(&request["summary"])).collect()
}
