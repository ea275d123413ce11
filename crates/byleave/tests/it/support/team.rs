//! A team's server with its people, and machines that join it.

use super::cluster::Cluster;
use super::server::{Api, Server};
use super::{BYLEAVE, Done, Running, World, text, until};
use rustix::process::Signal;
use serde_json::Value;

pub const DATABASE: &str = "../.local/state/byleave/byleave.db";

pub struct Team {
    /// `None` while it is down.
    server: Option<Server>,
    pub url: String,
    pub admin: Api,
    pub world: World,
}

/// A policy's first lines.
pub fn heading(version: u32) -> String {
    format!("[organisation]\nname = 'Acme'\nversion = {version}\nexpires = 2999-01-01\n")
}

impl Team {
    pub fn new() -> Self {
        Self::in_world(World::new())
    }

    pub fn on(cluster: &Cluster) -> Self {
        Self::in_world(cluster.world())
    }

    pub fn in_world(world: World) -> Self {
        let server = world.server("serve");
        let admin = server.api(&world.token("lead", "admin"));
        world.host("openssl genpkey -algorithm ed25519 -out ../signing.key");
        Self { url: server.url.clone(), server: Some(server), admin, world }
    }

    /// Adds a user, with flags such as `--groups release`.
    pub fn person(&self, name: &str, flags: &str) -> Api {
        self.world.run(&format!("users add {name} {flags}")).ok();
        let token = self.world.run(&format!("tokens add {name}")).ok();
        Api { token: token.trim().into(), ..self.admin.clone() }
    }

    pub fn try_join(&self, machine: &World, person: &Api) -> Done {
        self.try_join_with(machine, person, &[])
    }

    pub fn try_join_with(&self, machine: &World, person: &Api, flags: &[&str]) -> Done {
        let mut join = machine.program(BYLEAVE);
        let token = format!("\u{feff}{}\r\n", person.token);
        Running::start(
            join.args(["join", &self.url, "--name", "laptop"]).args(flags),
            token.as_bytes(),
        )
        .done()
    }

    #[track_caller]
    pub fn laptop(&self, person: &Api) -> World {
        let laptop = World::new();
        self.try_join(&laptop, person).ok();
        laptop
    }

    /// Runs `byleave team` as this person, on a machine that has not joined.
    pub fn run_as(&self, person: &Api, arguments: &str) -> Done {
        let mut command = self.world.program(BYLEAVE);
        command.arg("team").args(shlex::split(arguments).unwrap());
        command.env("BYLEAVE_URL", &self.url).env("BYLEAVE_TOKEN", &person.token);
        Running::start(&mut command, b"").done()
    }

    pub fn try_publish(&self, policy: &str, flags: &str) -> Done {
        self.world.write("../draft.toml", policy);
        self.run_as(&self.admin, &format!("publish ../draft.toml {flags}"))
    }

    /// Returns once each joined machine applies it.
    #[track_caller]
    pub fn publish(&self, version: u32, policy: &str) {
        self.try_publish(&(heading(version) + policy), "--key ../signing.key").ok();
        let has_it = |it: &Value| it["state"] != "joined" || it["policy_version"] == version;
        until(
            || format!("{:?}", self.machines()),
            || self.machines().iter().all(has_it).then_some(()),
        );
    }

    pub fn machines(&self) -> Vec<Value> {
        self.admin.get("/machines").as_array().unwrap().clone()
    }

    pub fn export(&self) -> Vec<Value> {
        let lines = self.run_as(&self.admin, "export").ok();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Those that a machine has sent, as against the server's own entries about it.
    pub fn sent_entries(&self) -> Vec<Value> {
        let mut entries = self.export();
        entries.retain(|entry| text(&entry["chain"]).starts_with("machine "));
        entries
    }

    pub fn stop(&mut self) {
        let server = self.server.take().unwrap();
        server.running.signal(Signal::KILL);
        _ = server.running.done();
    }

    pub fn start(&mut self) {
        let address = self.url.trim_start_matches("http://");
        self.server = Some(self.world.server(&format!("serve --listen {address}")));
    }
}

impl Api {
    /// Waits until this many requests are in the user's tray.
    #[track_caller]
    pub fn waiting(&self, count: usize) -> Vec<Value> {
        let waiting = || self.get("/requests").as_array().unwrap().clone();
        until(
            || format!("{count} of {:?}", waiting()),
            || Some(waiting()).filter(|it| it.len() == count),
        )
    }

    #[track_caller]
    pub fn reject(&self, request: &Value) -> super::server::Answered {
        let route = format!("POST /requests/{}/answer", text(&request["id"]));
        self.call(&route, serde_json::json!({ "decision": "reject", "message": "Not today." }))
    }

    /// Waits until the server's record of a request has this value in a field.
    #[track_caller]
    pub fn follows(&self, request: &Value, field: &str, value: &str) -> Value {
        let now = || self.get(&format!("/requests/{}", text(&request["id"])));
        until(
            || format!("{field} {value} in {}", now()),
            || Some(now()).filter(|it| it[field] == value),
        )
    }
}

impl World {
    #[track_caller]
    pub fn status_comes_to_say(&self, words: &str) -> String {
        let status = || self.run("status").ok();
        until(
            || format!("{words:?} in\n{}", status()),
            || Some(status()).filter(|it| it.contains(words)),
        )
    }

    #[track_caller]
    pub fn catches_up(&self) {
        self.status_comes_to_say("the server has all of the history");
    }

    /// Changes the database while no broker runs.
    pub fn tamper(&self, sql: &str) {
        self.run("broker stop").ok();
        rusqlite::Connection::open(self.path(DATABASE)).unwrap().execute_batch(sql).unwrap();
    }
}
