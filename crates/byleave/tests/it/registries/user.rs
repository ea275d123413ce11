//! A user with toolchains on `PATH`, and the mirror that `tests/data/mirror.py` serves for them.

use super::tools::Tool;
use crate::support::agent::programs;
use crate::support::{Running, World, text, until};
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Each test has a network of its own, so the ports can be fixed.
pub const MIRROR: &str = "127.0.0.2:8080";
pub const TLS_MIRROR: &str = "127.0.0.2:8443";

/// What the sandbox and byleave may change, relative to the home.
const NOT_THE_USERS: [&str; 4] =
    ["project", ".cache/byleave", ".config/byleave", ".local/state/byleave"];

pub struct Mirror(Running);

impl Mirror {
    /// `tls` is empty, or the paths of a certificate and its key.
    fn start(world: &World, tls: &[PathBuf]) -> Self {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/mirror.py");
        let mut server = Running::start(world.program("python3").arg(script).args(tls), b"");
        until(
            || "the mirror to start".into(),
            || {
                assert!(!server.has_ended(), "{:?}", server.printed());
                server.printed()[0].starts_with("ready\n").then_some(())
            },
        );
        Self(server)
    }

    /// The paths that it has been asked for.
    pub fn requests(&self) -> Vec<String> {
        self.0.printed()[0].lines().skip(1).map(String::from).collect()
    }

    pub fn downloads(&self, archive: &str) -> usize {
        self.requests().iter().filter(|path| path.ends_with(archive)).count()
    }
}

/// The mode of each path, and its bytes or the target of its link.
pub type Contents = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub struct User {
    pub world: World,
    pub mirror: Mirror,
}

impl User {
    /// Only inside `as_ordinary_user`.
    pub fn new() -> Self {
        let world = world_with_tools();
        Self { mirror: Mirror::start(&world, &[]), world }
    }

    /// Has the tool's settings and its project.
    pub fn of(tool: &Tool) -> Self {
        let user = Self::new();
        for (path, content) in tool.settings {
            user.world.write(&format!("../{path}"), content);
        }
        for (path, content) in tool.project {
            user.world.write(path, content);
        }
        user
    }

    /// Keeps the authority that signed the mirror's certificate in `~/certificates`.
    pub fn with_own_authority() -> Self {
        let world = world_with_tools();
        world.host(
            "set -e; mkdir ~/certificates; cd ~/certificates
            new='openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
            $new -subj /CN=Authority -keyout authority.key -out authority.pem -addext keyUsage=keyCertSign
            $new -subj /CN=Mirror -keyout mirror.key -out mirror.pem -CA authority.pem -CAkey authority.key \
                -addext subjectAltName=IP:127.0.0.2 -addext basicConstraints=CA:FALSE",
        );
        let tls =
            ["mirror.pem", "mirror.key"].map(|name| world.home.join("certificates").join(name));
        Self { mirror: Mirror::start(&world, &tls), world }
    }

    pub fn allow(&self, address: &str) {
        self.world.policy(format!("[[rule]]\ndecision = 'allow'\ndomain = ['{address}']"));
    }

    /// Runs a script in the sandbox that has to succeed, and to ask once for this address and for nothing else.
    pub fn run_with_one_request(&self, script: &str, address: &str) {
        let mut running = self.world.start_attended(script);
        let mut summaries = Vec::new();
        until(
            || "the script to end".into(),
            || {
                for request in self.world.list("pending") {
                    summaries.push(text(&request["summary"]).to_owned());
                    assert_eq!(summaries, [address], "{:?}", running.printed());
                    self.world.allow(&request);
                }
                // Each look starts a process, which would otherwise take a core from the build.
                std::thread::sleep(Duration::from_millis(100));
                running.has_ended().then_some(())
            },
        );
        running.done().ok();
        assert_eq!(summaries, [address]);
    }

    /// All of the home but the project and byleave's own directories.
    pub fn home_contents(&self) -> Contents {
        let skipped = NOT_THE_USERS.map(|path| self.world.home.join(path));
        let (mut contents, mut directories) = (Contents::new(), vec![self.world.home.clone()]);
        while let Some(directory) = directories.pop() {
            let paths = directory.read_dir().unwrap().map(|entry| entry.unwrap().path());
            for path in paths.filter(|path| !skipped.contains(path)) {
                let metadata = path.symlink_metadata().unwrap();
                let bytes = if metadata.is_file() {
                    std::fs::read(&path).unwrap()
                } else if metadata.is_symlink() {
                    path.read_link().unwrap().into_os_string().into_vec()
                } else {
                    Vec::new()
                };
                if metadata.is_dir() {
                    directories.push(path.clone());
                }
                // byleave makes the parents of its own directories when they are missing.
                if !skipped.iter().any(|own| own.starts_with(&path)) {
                    contents.insert(path, (metadata.mode(), bytes));
                }
            }
        }
        contents
    }

    #[track_caller]
    pub fn assert_home_is(&self, before: &Contents) {
        let now = self.home_contents();
        let paths = before.keys().chain(now.keys());
        let changed: BTreeSet<_> =
            paths.filter(|path| before.get(*path) != now.get(*path)).collect();
        assert!(changed.is_empty(), "the user's home has changed: {changed:#?}");
    }
}

impl Drop for User {
    fn drop(&mut self) {
        // Go's cache is read-only, so an ordinary user could not remove the world.
        let _ = self.world.program("chmod").args(["-R", "u+rwX"]).arg(&self.world.home).output();
    }
}

fn world_with_tools() -> World {
    let mut world = World::with_git();
    let mut path = vec![programs().with_file_name("tools").join("bin")];
    path.extend(Path::new(env!("CARGO")).parent().map(PathBuf::from));
    let node = byleave_agents::launch::find_program(Path::new("node")).unwrap();
    path.extend(node.parent().map(PathBuf::from));
    path.extend(["/usr/bin", "/bin"].map(PathBuf::from));
    world.set("PATH", std::env::join_paths(path).unwrap());

    // Java takes the home from the user database, not from the environment.
    let accounts = std::fs::read_to_string("/etc/passwd").unwrap();
    let accounts = accounts.replace("/nonexistent", world.home.to_str().unwrap());
    std::fs::write("/etc/passwd", accounts).unwrap();
    world
}
