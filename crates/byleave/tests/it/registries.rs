//! The real package managers in `sandbox` mode, each with a registry of its own.

use crate::support::agent::programs;
use crate::support::isolation::isolated;
use crate::support::{World, serve};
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
fn install(world: &World, registry: &str, line: &str, offline: &str) {
    let (request, done) = world.approved(&format!("exec -- bash -ec '{line}'"));
    assert_eq!(request["summary"], registry);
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
        install(
            &world,
            &format!("127.0.0.2:{port}"),
            "npm install pad",
            "rm -r node_modules && npm ci --offline",
        );
        assert_eq!(world.confined("node -e \"require('pad')\"").ok(), "padded\n");
        assert!(!world.has("../.npm"));
    });
}

/// Serves a Python index that holds `pad`, and returns its port.
fn serve_wheel(world: &World) -> u16 {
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
    world
        .host(&format!("cd ../registry && python3 -m zipfile -c {wheel} pad.py pad-1.0.dist-info"));
    port
}

#[test]
#[ignore = "needs bubblewrap and Python with venv"]
fn pip_installs_from_a_registry_and_tests_run() {
    isolated(|| {
        let mut world = World::with_git();
        world.set("PATH", "/usr/bin:/bin");
        let port = serve_wheel(&world);
        world.write("test_pad.py", "import pad, unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(pad.WIDTH, 8)\n");
        world.set("PIP_INDEX_URL", format!("http://127.0.0.2:{port}/simple"));
        install(
            &world,
            &format!("127.0.0.2:{port}"),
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
        install(
            &world,
            &format!("127.0.0.2:{port}"),
            "cargo build",
            "cargo test --offline | grep '1 passed'",
        );
        assert_eq!(world.host("ls -A ~/.cargo"), "config.toml\n");

        // A project starts with the crates that its user has already.
        world.host("cargo fetch && mkdir ../second && cp -r Cargo.* src ../second");
        world.project = world.path("../second");
        world.confined("cargo check").ok();
    });
}

#[test]
#[ignore = "needs bubblewrap and uv"]
fn uv_installs_from_the_users_index_with_a_private_cache() {
    isolated(|| {
        let world = with_tools(&[programs().join("uv").to_str().unwrap()]);
        let port = serve_wheel(&world);
        world.write(
            "../.config/uv/uv.toml",
            format!("[[index]]\nurl = 'http://127.0.0.2:{port}/simple'\ndefault = true\n"),
        );
        install(
            &world,
            &format!("127.0.0.2:{port}"),
            "uv init --bare; uv add pad",
            "rm -r .venv && uv sync --offline",
        );
        assert_eq!(
            world.confined("uv run --offline python -c 'import pad; print(pad.WIDTH)'").ok(),
            "8\n"
        );
        assert!(!world.has("../.cache/uv"));
    });
}

#[test]
#[ignore = "needs bubblewrap and Go"]
fn go_fetches_from_the_users_proxy_with_a_private_cache() {
    isolated(|| {
        let world = with_tools(&["go"]);
        let (port, _) = serve(world.path("../registry"));
        let (module, versions) = ("module example.com/pad\n", "../registry/example.com/pad/@v");
        world
            .write(&format!("{versions}/list"), "v1.0.0\n")
            .write(&format!("{versions}/v1.0.0.info"), r#"{"Version":"v1.0.0"}"#)
            .write(&format!("{versions}/v1.0.0.mod"), module)
            .write("../source/go.mod", module)
            .write("../source/pad.go", "package pad\nconst Width = 8\n");
        world.host(&format!("cd ../source && git init -q && git add . && git archive --prefix example.com/pad@v1.0.0/ -o {versions}/v1.0.0.zip $(git write-tree)"));
        // Go uses no proxy for a loopback address, so the registry goes by a name.
        world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['127.0.0.2']");
        world
            .write("../.config/go/env", format!("GOPROXY=http://inside.test:{port}\nGOSUMDB=off\n"))
            .write("main.go", "package main\nimport (\"fmt\"; \"example.com/pad\")\nfunc main() { fmt.Print(pad.Width) }\n");
        install(
            &world,
            &format!("inside.test:{port}"),
            "go mod init app; go mod tidy",
            "GOPROXY=off go build",
        );
        assert_eq!(world.confined("./app").ok(), "8");
        assert!(!world.has("../go") && !world.has("../.cache/go-build"));
        // The cache is read-only, so an ordinary user's test could not remove its home.
        world.confined("go clean -modcache").ok();
    });
}
