//! Ordinary work in `sandbox` mode, with the real tools.

use crate::support::agent::isolated;
use crate::support::{World, contains, serve};
use std::path::Path;

/// Puts a tool of this machine's on the world's `PATH`, wherever it is installed.
fn with_tools(names: &[&str]) -> World {
    let mut world = World::with_git();
    let find = |name: &&str| {
        byleave_agents::launch::find_program(Path::new(name))
            .unwrap_or_else(|| panic!("{name} is not on PATH"))
            .parent()
            .unwrap()
            .display()
            .to_string()
    };
    world.set(
        "PATH",
        format!("{}:/usr/bin:/bin", names.iter().map(find).collect::<Vec<_>>().join(":")),
    );
    world
}

/// Runs an install that has to ask for the registry and for nothing else, then again from the cache alone.
fn install(world: &World, port: u16, line: &str, offline: &str) {
    let (request, done) = world.approved(&format!("exec -- bash -ec '{line}'"));
    assert_eq!(request["summary"], format!("127.0.0.2:{port}"));
    done.ok();
    world.confined(offline).ok();
}

#[test]
#[ignore = "needs bubblewrap and npm"]
fn npm_installs_from_a_registry() {
    isolated(|| {
        let world = with_tools(&["node", "npm"]);
        let (port, _) = serve(world.path("../registry"));
        let manifest = format!(
            r#"{{"name":"pad","version":"1.0.0","dist":{{"tarball":"http://127.0.0.2:{port}/pad.tgz"}}}}"#
        );
        world
            .write("../registry/package/package.json", &manifest)
            .write("../registry/package/index.js", "console.log('padded')")
            .write("package.json", "{}");
        world.write("../registry/pad", format!(r#"{{"name":"pad","dist-tags":{{"latest":"1.0.0"}},"versions":{{"1.0.0":{manifest}}}}}"#));
        world
            .write("../.npmrc", format!("registry=http://127.0.0.2:{port}/\n"))
            .host("cd ../registry && tar czf pad.tgz package");
        install(&world, port, "npm install pad", "rm -r node_modules && npm ci --offline");
        assert_eq!(world.confined("node -e \"require('pad')\"").ok(), "padded\n");
        assert!(!world.has("../.npm"));
    });
}

#[test]
#[ignore = "needs bubblewrap and Python with venv"]
fn pip_installs_from_a_registry_and_tests_run() {
    isolated(|| {
        let mut world = World::with_git();
        world.set("PATH", "/usr/bin:/bin");
        let (port, _) = serve(world.path("../registry"));
        let wheel = "pad-1.0-py3-none-any.whl";
        world
            .write("../registry/pad.py", "WIDTH = 8\n")
            .write("../registry/simple/pad/index.html", format!("<a href='/{wheel}'>{wheel}</a>"));
        for (name, text) in [
            ("METADATA", "Metadata-Version: 2.1\nName: pad\nVersion: 1.0\n"),
            ("WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
            ("RECORD", ""),
        ] {
            world.write(&format!("../registry/pad-1.0.dist-info/{name}"), text);
        }
        world.host(&format!(
            "cd ../registry && python3 -m zipfile -c {wheel} pad.py pad-1.0.dist-info"
        ));
        world.write("test_pad.py", "import pad, unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(pad.WIDTH, 8)\n");
        world.set("PIP_INDEX_URL", format!("http://127.0.0.2:{port}/simple"));
        install(
            &world,
            port,
            "python3 -m venv .venv; .venv/bin/pip install pad",
            ".venv/bin/python -m unittest 2>&1 | grep 'Ran 1 test' && .venv/bin/python -m unittest",
        );
    });
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn cargo_fetches_builds_and_tests_with_a_private_cache() {
    isolated(|| {
        let mut world = with_tools(&[env!("CARGO")]);
        let (port, _) = serve(world.path("../registry"));
        let manifest = |name: &str| {
            format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n")
        };
        world
            .write("../registry/pad-1.0.0/Cargo.toml", manifest("pad"))
            .write("../registry/pad-1.0.0/src/lib.rs", "pub const WIDTH: u8 = 8;");
        let sum = world
            .host("cd ../registry && tar czf pad.crate pad-1.0.0 && sha256sum pad.crate")[..64]
            .to_owned();
        world.write(
            "../registry/config.json",
            format!(r#"{{"dl":"http://127.0.0.2:{port}/{{crate}}.crate"}}"#),
        );
        world.write("../registry/3/p/pad", format!(r#"{{"name":"pad","vers":"1.0.0","deps":[],"cksum":"{sum}","features":{{}},"yanked":false}}"#));
        world.write("../.cargo/config.toml", format!("source.crates-io.replace-with = 'm'\nsource.m.registry = 'sparse+http://127.0.0.2:{port}/'\n"));
        world
            .write("Cargo.toml", manifest("app") + "[dependencies]\npad = '1'\n")
            .write("src/lib.rs", "#[test] fn t() { assert_eq!(pad::WIDTH, 8) }");
        install(&world, port, "cargo build", "cargo test --offline | grep '1 passed'");
        assert_eq!(world.host("ls -A ~/.cargo"), "config.toml\n");

        // A project starts with the crates that its user has already.
        world.host("cargo fetch && mkdir ../second && cp -r Cargo.* src ../second");
        world.project = world.path("../second");
        world.confined("cargo check").ok();
    });
}

#[test]
#[ignore = "needs git"]
fn git_rebases_stashes_and_commits_in_a_submodule() {
    let world = World::with_git();
    world.host("git clone -q . ../library && git -c protocol.file.allow=always submodule -q add ../library && git commit -qm library");
    let script = "set -e; git switch -qc topic; touch a; git add a; git commit -qm a; git switch -q main; touch b; git add b; git commit -qm b; git switch -q topic; git rebase -q main
        touch c; git stash -qu; test ! -e c; git stash pop >&2; git clean -qfd; git -C library commit -q --allow-empty -m inner; git commit -qam bump; ! git -C library config a.b c; git status --short";
    assert_eq!(world.confined(script).ok(), "");
    assert_eq!(
        world.host("git log --format=%s; git -C library log -1 --format=%s"),
        "bump\na\nb\nlibrary\nfirst\ninner\n"
    );
}

#[test]
#[ignore = "needs git"]
fn a_checkout_that_touches_protected_files_asks_first_and_then_finishes() {
    let world = World::with_git();
    world.host("git switch -qc other");
    world
        .write(".envrc", "x")
        .write(".vscode/settings.json", "{}")
        .write("README.md", "other\n")
        .host("git add .envrc .vscode README.md; git commit -qm other; git switch -q main");
    for line in [
        "checkout other",
        "-C . switch other",
        "pull . other",
        "restore --source other .",
        "merge other",
    ] {
        world.run(&format!("exec --unattended -- git {line}")).fails(126, ".envrc");
    }
    assert_eq!(world.read("README.md"), "hello\n");
    for (branch, has_them) in [("other", true), ("main", false)] {
        let (request, done) = world.approved(&format!("exec -- git checkout -q {branch}"));
        contains(&request["effects"].to_string(), ".vscode");
        assert_eq!((done.status, done.err.contains("unable")), (0, false));
        assert_eq!(
            (
                world.host("git status --short -uno"),
                world.has(".envrc"),
                world.has(".vscode/settings.json")
            ),
            (String::new(), has_them, has_them)
        );
    }
}

#[test]
#[ignore = "needs git"]
fn git_work_that_needs_its_configuration_asks_once_and_succeeds() {
    let mut world = World::with_git();
    world.host("git init -q lib; git -C lib commit -q --allow-empty -m a; git clone -q --bare lib .git/lib; rm -rf lib");
    world.host("git -c protocol.file.allow=always submodule -q add $PWD/.git/lib lib; git commit -qm lib; git submodule -q deinit -f lib; rm -rf .git/modules");
    world.confined("git worktree add -q tree").ok();
    for line in [
        "-c protocol.file.allow=always submodule update --init",
        "worktree remove tree",
        "branch -m trunk",
        "remote add origin x",
    ] {
        world.approved(&format!("exec -- git {line}")).1.ok();
    }
    assert!(world.has("lib/.git") && !world.has("tree"));

    world.host("mkdir ../empty");
    world.project = world.path("../empty");
    world.approved("exec -- git clone -q ../project .").1.ok();
}

#[test]
#[ignore = "needs bubblewrap and OpenSSH"]
fn git_pushes_over_ssh_as_a_host_command() {
    isolated(|| {
        let world = World::with_git();
        let home = world.home.display();
        world.host("rm ~/.ssh/*; for key in id host; do ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/$key; done; git init -q --bare ~/remote.git");
        // As root, sshd insists on a directory of its own.
        let sshd = format!(
            "bwrap --dev-bind / / --tmpfs /run --dir /run/sshd /usr/sbin/sshd -i -f /dev/null -h {home}/.ssh/host -o AuthorizedKeysFile={home}/.ssh/id.pub -o StrictModes=no -o UsePAM=no"
        );
        world.write("../.ssh/config", format!("IdentityFile {home}/.ssh/id\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nProxyCommand {sshd}\n"));
        world.host(&format!("git config core.sshCommand 'ssh -F {home}/.ssh/config'; git remote add origin remote.test:{home}/remote.git"));
        assert_ne!(world.confined("git push origin main").status, 0);
        let (request, done) = world.approved("exec --host -- git push origin main");
        assert_eq!(request["title"], "Run shell command on the host");
        done.ok();
        assert_eq!(world.host("git -C ~/remote.git log --format=%s main"), "first\n");
    });
}
