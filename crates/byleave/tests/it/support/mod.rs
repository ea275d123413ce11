//! A throw-away home and project, and ways to act in them.

pub mod agent;
pub mod cluster;
pub mod forge;
pub mod isolation;
pub mod model;
pub mod peer;
pub mod person;
pub mod recipe;
pub mod server;
pub mod session;
pub mod team;
pub mod terminal;
pub mod tree;

use serde_json::{Value, json};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// The variable names another build to test or to measure, such as an installed one.
pub const BYLEAVE: &str = match option_env!("BYLEAVE_PROGRAM") {
    Some(program) => program,
    None => env!("CARGO_BIN_EXE_byleave"),
};
pub const SECRET: &str = "KEY=hunter2-very-secret\n";

/// Waits for a condition. The limit only ends a test that would hang.
#[track_caller]
pub fn until<T>(what: impl Fn() -> String, mut condition: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {}", what());
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
pub fn assert_no_connection(listener: &std::net::TcpListener) {
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

/// Serves a directory over HTTP at 127.0.0.2, and returns the port and the requests that arrive.
pub fn serve(directory: PathBuf) -> (u16, std::sync::mpsc::Receiver<String>) {
    let (server, (sender, receiver)) =
        (tiny_http::Server::http("127.0.0.2:0").unwrap(), std::sync::mpsc::channel());
    let port = server.server_addr().to_ip().unwrap().port();
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let _ = sender.send(format!(
                "{} {:?}",
                request.url(),
                request.headers().iter().map(ToString::to_string).collect::<Vec<_>>()
            ));
            let is_page = request.url().ends_with('/');
            let content = std::fs::read(
                directory
                    .join(request.url().trim_matches('/'))
                    .join(if is_page { "index.html" } else { "" })
                    .components()
                    .collect::<PathBuf>(),
            );
            let response = tiny_http::Response::from_data(content.as_deref().unwrap_or_default())
                .with_status_code(if content.is_ok() { 200 } else { 404 });
            let _ = request.respond(
                response.with_header(
                    format!(
                        "Content-Type: {}",
                        if is_page { "text/html" } else { "application/octet-stream" }
                    )
                    .parse::<tiny_http::Header>()
                    .unwrap(),
                ),
            );
        }
    });
    (port, receiver)
}

/// Cargo builds the examples along with the workspace's tests.
pub fn example(name: &str) -> PathBuf {
    let program = Path::new(BYLEAVE).with_file_name("examples").join(name);
    assert!(program.exists(), "run `cargo build --workspace --examples` first");
    program
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

#[derive(Debug)]
#[must_use = "say how it has to end, so that byleave's own failure cannot pass"]
pub struct Done {
    /// Minus the signal, if one ended it.
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Done {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.out
    }

    /// `saying` is the part of standard error that names the cause. Returns standard output.
    #[track_caller]
    pub fn fails(self, status: i32, saying: &str) -> String {
        assert!(!saying.is_empty(), "a status alone does not tell one failure from another");
        assert_eq!(self.status, status, "{self:?}");
        contains(&self.err, saying);
        let has_crashed = ["byleave crashed", "panicked at"].iter().any(|it| self.err.contains(it));
        assert!(!has_crashed, "{self:?}");
        self.out
    }

    /// For a command that succeeds although a part of it is refused. Returns standard output.
    #[track_caller]
    pub fn ok_despite(self, refusals: &[&str]) -> String {
        for refusal in refusals {
            contains(&self.err, refusal);
        }
        self.ok()
    }

    #[track_caller]
    pub fn was_killed_by(self, signal: rustix::process::Signal) {
        assert_eq!(self.status, -signal.as_raw(), "{self:?}");
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let out = self.ok();
        if out.is_empty() { Value::Null } else { serde_json::from_str(&out).unwrap() }
    }
}

pub struct Running {
    pub child: Child,
    streams: [std::fs::File; 2],
}

impl Running {
    pub fn start(command: &mut Command, input: &[u8]) -> Self {
        let [mut stdin, out, err] = [(); 3].map(|()| tempfile::tempfile().unwrap());
        stdin.write_all(input).and_then(|()| stdin.rewind()).unwrap();
        let child = command
            .stdin(stdin)
            .stdout(out.try_clone().unwrap())
            .stderr(err.try_clone().unwrap())
            .spawn()
            .unwrap();
        Self { child, streams: [out, err] }
    }

    /// What it has printed so far, on standard output and on standard error.
    pub fn printed(&self) -> [String; 2] {
        self.streams.each_ref().map(|file| {
            let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
            std::os::unix::fs::FileExt::read_exact_at(file, &mut bytes, 0).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }

    #[track_caller]
    pub fn done(mut self) -> Done {
        let status = until(|| "a process to end".into(), || self.child.try_wait().unwrap());
        let [out, err] = self.printed();
        Done {
            status: status.code().unwrap_or_else(|| {
                -std::os::unix::process::ExitStatusExt::signal(&status).unwrap()
            }),
            out,
            err,
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct World {
    pub home: PathBuf,
    pub project: PathBuf,
    pub env: Vec<(String, String)>,
    _root: tempfile::TempDir,
}

impl World {
    pub fn new() -> Self {
        Self::named("user")
    }

    pub fn named(home: &str) -> Self {
        // Pictures are taken where a directory of their own can have a plain name.
        let is_pictured = std::env::var_os("BYLEAVE_PICTURES")
            .and(std::env::var_os("BYLEAVE_TEST_ISOLATED"))
            .is_some();
        let root = if is_pictured {
            tempfile::Builder::new().prefix("home").rand_bytes(0).tempdir_in("/srv")
        } else {
            tempfile::tempdir_in("/var/tmp")
        }
        .unwrap();
        let home = if is_pictured { "dev" } else { home };
        let home = root.path().canonicalize().unwrap().join(home);
        let env = [
            ("HOME", home.to_str().unwrap()),
            ("PATH", "/usr/local/bin:/usr/bin:/bin"),
            ("LANG", "C.UTF-8"),
            ("TERM", "xterm-256color"),
            ("SHELL", "/bin/bash"),
        ];
        let world = Self {
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            project: home.join("project"),
            home,
            _root: root,
        };
        world
            .write("README.md", "hello\n")
            .write(".env", SECRET)
            .write("../.ssh/id_ed25519", SECRET)
            .write("../notes/todo.txt", "outside\n");
        world
    }

    pub fn with_git() -> Self {
        let world = Self::new();
        world.write(
            "../.gitconfig",
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
        );
        world.host("git init -q && git add README.md && git commit -qm first");
        world
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<Path>) {
        self.env.push((name.into(), value.as_ref().to_str().unwrap().into()));
    }

    /// Relative to the project.
    pub fn path(&self, path: &str) -> PathBuf {
        path.strip_prefix("../")
            .map_or_else(|| self.project.join(path), |rest| self.home.join(rest))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| std::fs::write(&path, &content))
            .unwrap();
        if content.as_ref().starts_with(b"#!") {
            std::fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
                .unwrap();
        }
        self
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    pub fn appears(&self, path: &str) {
        until(|| path.into(), || self.has(path).then_some(()));
    }

    pub fn policy(&self, text: impl AsRef<[u8]>) -> &Self {
        self.write("../.config/byleave/policy.toml", text)
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .envs(self.env.iter().cloned())
            .current_dir(&self.project)
            .stdin(Stdio::null());
        command
    }

    /// Runs a shell line outside byleave.
    #[track_caller]
    pub fn host(&self, line: &str) -> String {
        Running::start(self.program("bash").args(["-c", line]), b"").done().ok()
    }

    /// Starts byleave with these arguments, split as a shell would.
    pub fn start(&self, arguments: &str) -> Running {
        Running::start(self.program(BYLEAVE).args(shlex::split(arguments).unwrap()), b"")
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Done {
        self.start(arguments).done()
    }

    /// Runs a script in the sandbox. It is given on standard input, so it names no path to the gate.
    #[track_caller]
    pub fn confined(&self, script: &str) -> Done {
        Running::start(
            self.program(BYLEAVE).args(["exec", "--unattended", "--", "bash"]),
            script.as_bytes(),
        )
        .done()
    }

    #[track_caller]
    pub fn list(&self, what: &str) -> Vec<Value> {
        self.run(&format!("{what} --json")).json().as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn requests(&self, count: usize) -> Vec<Value> {
        until(
            || format!("{count} requests:\n{}", self.run("log").out),
            || Some(self.list("pending")).filter(|waiting| waiting.len() == count),
        )
    }

    #[track_caller]
    pub fn request(&self) -> Value {
        self.requests(1).remove(0)
    }

    pub fn allow_with(&self, request: &Value, flags: &str) -> Done {
        self.run(&format!(
            "allow {} --seal {} {flags}",
            text(&request["id"]),
            text(&request["seal"])
        ))
    }

    #[track_caller]
    pub fn allow(&self, request: &Value) {
        self.allow_with(request, "").ok();
    }

    #[track_caller]
    pub fn reject(&self, request: &Value, flags: &str) {
        self.run(&format!("reject {} {flags}", text(&request["id"]))).ok();
    }

    /// Runs byleave, allows its one request, and returns both.
    #[track_caller]
    pub fn approved(&self, arguments: &str) -> (Value, Done) {
        let (running, request) = (self.start(arguments), self.request());
        self.allow(&request);
        (request, running.done())
    }

    pub fn state(&self, request: &Value) -> String {
        text(&self.run(&format!("show {} --json", text(&request["id"]))).json()["state"]).into()
    }

    pub fn decision(&self, flags: &str, line: &str) -> String {
        text(
            &self
                .run(&format!("check --json {flags} -- {}", shlex::try_quote(line).unwrap()))
                .json()["decision"],
        )
        .into()
    }

    /// Starts a hook as an agent would, in session `s` and turn `t` unless the fields say otherwise.
    pub fn start_hook(&self, agent: &str, event: &str, fields: Value) -> Running {
        let turn = if agent.starts_with("codex") { "turn_id" } else { "prompt_id" };
        let mut payload = json!({ "hook_event_name": event, "session_id": "s", turn: "t", "cwd": self.project, "new_field": [1] });
        payload.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        Running::start(
            self.program(BYLEAVE).arg("hook").args(agent.split(' ')),
            payload.to_string().as_bytes(),
        )
    }

    pub fn hook(&self, agent: &str, event: &str, fields: Value) -> Value {
        self.start_hook(agent, event, fields).done().json()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let root = byleave_host::home::scratch_root();
        let sessions: Value =
            serde_json::from_str(&self.run("sessions --json").out).unwrap_or_default();
        sessions
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|session| _ = std::fs::remove_dir_all(root.join(text(&session["id"]))));
        _ = self.run("broker stop");
    }
}

/// The fields of a tool call.
pub fn call(id: &str, tool: &str, input: Value) -> Value {
    json!({ "tool_use_id": id, "tool_name": tool, "tool_input": input })
}

pub fn bash(id: &str, command: &str) -> Value {
    call(id, "Bash", json!({ "command": command }))
}

/// The command that a hook's answer puts in place of the original.
#[track_caller]
pub fn wrapper(answer: &Value) -> &str {
    text(&answer["hookSpecificOutput"]["updatedInput"]["command"])
}

#[track_caller]
#[must_use = "check the reason, since a hook also denies what it fails to understand"]
pub fn denial(answer: &Value) -> &str {
    assert_eq!(answer["hookSpecificOutput"]["permissionDecision"], "deny", "{answer}");
    text(&answer["hookSpecificOutput"]["permissionDecisionReason"])
}
