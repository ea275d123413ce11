//! A throw-away PostgreSQL server. It listens on a socket in its own directory, and on a port only if asked to.

use super::{Running, World, until};
use rustix::process::Signal;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Cluster {
    server: Option<Running>,
    options: Vec<String>,
    pub directory: tempfile::TempDir,
}

/// PostgreSQL refuses to run as root, so root runs it as someone else in a user namespace.
fn program(name: &str) -> Command {
    let versions = Path::new("/usr/lib/postgresql")
        .read_dir()
        .unwrap_or_else(|_| panic!("scripts/test installs PostgreSQL"));
    let found: PathBuf = versions
        .flatten()
        .map(|version| version.path().join("bin").join(name))
        .filter(|path| path.exists())
        .max()
        .unwrap();
    if !rustix::process::geteuid().is_root() {
        return Command::new(found);
    }
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-user=65534", "--map-group=65534"]).arg(found);
    command
}

impl Cluster {
    pub fn new() -> Self {
        Self::start_in(Path::new("/var/tmp"), |_| Vec::new())
    }

    /// `options` gets the directory, and returns settings as `name=value`.
    pub fn start_in(parent: &Path, options: impl FnOnce(&Path) -> Vec<String>) -> Self {
        let directory = tempfile::tempdir_in(parent).unwrap();
        let mut initdb = program("initdb");
        initdb.args([
            "--no-sync",
            "--auth=trust",
            "--username=team",
            "--encoding=UTF8",
            "--locale=C",
            "--wal-segsize=1",
        ]);
        Running::start(initdb.arg(directory.path().join("data")), b"").done().ok();
        let mut cluster = Self { server: None, options: options(directory.path()), directory };
        cluster.restart(Signal::QUIT);
        cluster
    }

    pub fn url(&self) -> String {
        format!("postgres://team@/postgres?host={}", self.directory.path().display())
    }

    pub fn sql(&self) -> postgres::Client {
        postgres::Client::connect(
            &format!("{}&options=-csearch_path%3Dbyleave", self.url()),
            postgres::NoTls,
        )
        .unwrap()
    }

    /// SIGINT stops it in good order. SIGQUIT is a crash, after which it recovers from its log.
    pub fn stop(&mut self, signal: Signal) {
        if let Some(mut server) = self.server.take() {
            if !server.has_ended() {
                server.signal(signal);
            }
            _ = server.done();
        }
    }

    pub fn restart(&mut self, signal: Signal) {
        self.stop(signal);
        let mut postgres = program("postgres");
        postgres
            .arg("-D")
            .arg(self.directory.path().join("data"))
            .arg("-k")
            .arg(self.directory.path());
        // A crash here is of processes and not of the machine, so what was written is there without a sync.
        let usual = [
            "listen_addresses=",
            "fsync=off",
            "shared_buffers=32MB",
            "max_wal_size=16MB",
            "min_wal_size=2MB",
        ];
        for option in usual.into_iter().chain(self.options.iter().map(String::as_str)) {
            postgres.args(["-c", option]);
        }
        let server = Running::start(&mut postgres, b"");
        until(
            || format!("PostgreSQL: {:?}", server.printed()),
            || server.printed()[1].contains("ready to accept connections").then_some(()),
        );
        self.server = Some(server);
    }

    /// A user with a broker of their own on this database.
    pub fn world(&self) -> World {
        let world = World::new();
        world.run(&format!("--database '{}' sessions", self.url())).ok();
        world
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.stop(Signal::QUIT);
    }
}
