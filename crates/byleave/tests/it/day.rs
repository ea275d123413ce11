//! Two working days in a Python project and in a Node project, with no command on the host.

use crate::credentials::GITHUB;
use crate::support::agent::programs;
use crate::support::cluster::Cluster;
use crate::support::forge::{ALLOW_FORGE, Forge, TOKEN, trust_authority};
use crate::support::isolation::{as_ordinary_user, each_as_ordinary_user};
use crate::support::person::each;
use crate::support::{BYLEAVE, Running, World, contains, serve, text, until};
use serde_json::{Value, json};
use std::path::Path;

/// The same days are played on the host, to show that a failure in the sandbox is byleave's.
const PLACES: &[&str] = &["sandbox", "host"];
const MAP_KEY: &str = "medlar-compass-thimble";
const BUILD_GETS_ENV: &str =
    "[[rule]]\ndecision = 'allow'\ncommand = ['npm run build']\nsecrets = ['.env']\n";
const CURL: &str = "curl -fsS --retry 30 --retry-delay 1 --retry-all-errors";

/// A shell line, and something that it has to print. `{day}` stands for the day's number.
type Step = (String, &'static str);

fn step(line: &str, expected: &'static str) -> Step {
    (line.into(), expected)
}

/// Commits the project, and puts it on the forge.
fn start_forge(world: &mut World, origin: &str) -> Forge {
    world.write(".gitignore", ".env\n.venv\n__pycache__\nnode_modules\ndist\n*.log\n");
    world.host("git add . && git commit -qm project");
    let forge = Forge::start(world, origin);
    trust_authority(world);
    world.set("GH_TOKEN", TOKEN);
    forge
}

/// Plays one day, and returns the prompts. The person saves every answer that can be saved.
fn play(world: &World, place: &str, day: usize, steps: &[Step]) -> Vec<Value> {
    let (session, mut prompts) = (format!("day{day}"), Vec::new());
    for (line, expected) in steps {
        let line = line.replace("{day}", &day.to_string());
        let out = if place == "host" {
            world.host(&line)
        } else {
            let mut exec = world.program(BYLEAVE);
            exec.args(["exec", "--session", &session, "--", "bash", "-c", &line]);
            let (requests, done) = world.attend(Running::start(&mut exec, b""), |request| {
                println!("Day {day}: {}: {}", text(&request["title"]), text(&request["summary"]));
                assert_ne!(request["confinement"], "host", "{request}");
                let flags = if request["scope"] == json!([]) { "" } else { "--for always" };
                world.allow_with(request, flags).ok();
            });
            assert_eq!(done.status, 0, "{line}\n{done:?}");
            prompts.extend(requests);
            done.out
        };
        assert!(out.contains(expected), "{line}\nexpected {expected:?} in:\n{out}");
    }
    prompts
}

/// Plays both days. Each starts a branch, does the project's work, and ends in a pull request.
fn play_two_days(world: &World, forge: &Forge, place: &str, work: &[Step], database: &str) {
    let morning =
        [step("git switch -q main && git pull --ff-only && git switch -c feat/day{day}", "")];
    let evening = [
        step("echo 'Day {day}' >> README.md && git add -A && git commit -m 'Day {day}'", "changed"),
        step("git push -u origin HEAD", ""),
        step("gh pr create --fill", "https://github.com/team/app/pull/"),
    ];
    let steps = [&morning, work, &evening].concat();
    let [first, second] = [1, 2].map(|day| play(world, place, day, &steps));

    for branch in ["feat/day1", "feat/day2"] {
        let tip = format!("git rev-parse {branch}");
        assert_eq!(forge.inspect(world, &tip), world.host(&tip));
    }
    assert_eq!(each(&forge.pull_requests(), "title"), ["Day 1", "Day 2"]);
    assert_eq!(each(&forge.pull_requests(), "headRefName"), ["feat/day1", "feat/day2"]);
    if place == "host" {
        return;
    }
    let (first, second) = (each(&first, "summary"), each(&second, "summary"));
    assert!(first.len() <= 6 && second.len() <= 1, "{first:#?} {second:#?}");
    assert_eq!(first.iter().filter(|summary| **summary == database).count(), 1, "{first:#?}");
    let jobs = world.list("jobs");
    assert!(
        !jobs.is_empty() && jobs.iter().all(|job| job["confinement"] == "sandbox"),
        "{jobs:#?}"
    );
    for entry in world.list("log") {
        let mut effects = entry["basis"]["effects"].as_array().into_iter().flatten();
        assert!(effects.all(|effect| effect["host"] != true), "{entry}");
    }
}

/// Serves the pinned wheels as an index, and returns its port.
fn serve_wheels(world: &World) -> u16 {
    for wheel in programs().with_file_name("wheels").read_dir().unwrap().flatten() {
        let file = wheel.file_name().into_string().unwrap();
        let name = file.split('-').next().unwrap().to_lowercase().replace('_', "-");
        world.write(&format!("../registry/{file}"), std::fs::read(wheel.path()).unwrap()).write(
            &format!("../registry/simple/{name}/index.html"),
            format!("<a href='/{file}'>{file}</a>"),
        );
    }
    serve(world.path("../registry")).0
}

const PYTHON_APP: &str = r#"import sys
from wsgiref.simple_server import make_server

from dotenv import dotenv_values


def greeting():
    return dotenv_values("settings.txt")["GREETING"]


def app(_environ, start_response):
    start_response("200 OK", [])
    return [greeting().encode()]


if __name__ == "__main__":
    make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
"#;

#[test]
#[ignore = "needs bubblewrap, gh, OpenSSH, PostgreSQL, Python with venv and the pinned wheels"]
fn two_days_in_a_python_project() {
    each_as_ordinary_user(PLACES, |place| {
        let mut world = World::with_git();
        world
            .write("requirements.txt", "pytest\npython-dotenv\n")
            .write("settings.txt", "GREETING=Good morning\n")
            .write("app.py", PYTHON_APP)
            .write(
                "test_app.py",
                "import app\ndef test_greeting(): assert app.greeting() == 'Good morning'\n",
            );
        let forge = start_forge(&mut world, "git@github.com:team/app.git");
        let index = format!("http://inside.test:{}/simple", serve_wheels(&world));
        world.write(
            "../.config/pip/pip.conf",
            format!("[global]\nindex-url = {index}\ntrusted-host = inside.test\n"),
        );
        let database =
            Cluster::start_in(Path::new("/var/tmp"), |_| vec!["listen_addresses=localhost".into()]);
        let stock = "create table public.stock as select 'pears' as fruit";
        database.sql().batch_execute(stock).unwrap();
        world.policy([ALLOW_FORGE, GITHUB].concat());

        let work = [
            step("test -d .venv || python3 -m venv .venv", ""),
            step(".venv/bin/pip install --upgrade -r requirements.txt", "python-dotenv"),
            step(".venv/bin/pytest -q", "1 passed"),
            step(".venv/bin/python app.py 800{day} > server.log 2>&1 &", ""),
            step(&format!("{CURL} localhost:800{{day}}"), "Good morning"),
            step("psql -h localhost -U team postgres -Atc 'select fruit from stock'", "pears"),
        ];
        play_two_days(&world, &forge, place, &work, "localhost:5432");
    });
}

/// Writes a project that vite builds, with a registry for its one dependency.
fn node_project() -> World {
    let mut world = World::with_git();
    let tools = programs().with_file_name("tools").join("bin");
    world.set("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", tools.display()));
    let port = serve(world.path("../registry")).0;
    let pad = json!({
        "name": "pad", "version": "1.0.0", "type": "module", "main": "index.js",
        "dist": { "tarball": format!("http://inside.test:{port}/pad.tgz") },
    });
    let versions =
        json!({ "name": "pad", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": pad } });
    world
        .write("../registry/package/package.json", pad.to_string())
        .write("../registry/package/index.js", "export default (text) => `[${text}]`\n")
        .write("../registry/pad", versions.to_string())
        .write("../.npmrc", format!("registry=http://inside.test:{port}/\n"))
        .host("cd ../registry && tar czf pad.tgz package");
    let scripts =
        json!({ "test": "node --test", "build": "vite build", "preview": "vite preview" });
    let manifest = json!({ "name": "app", "type": "module", "scripts": scripts, "dependencies": { "pad": "1" } });
    world
        .write("package.json", manifest.to_string())
        .write(".env", format!("VITE_MAP_KEY={MAP_KEY}\n"))
        .write("index.html", "<h1>Good morning</h1><script type='module' src='/main.js'></script>\n")
        .write("main.js", "import pad from 'pad'\ndocument.title = pad(import.meta.env.VITE_MAP_KEY)\n")
        .write("pad.test.js", "import assert from 'node:assert'\nimport pad from 'pad'\nassert.equal(pad('a'), '[a]')\n");
    world
}

#[test]
#[ignore = "needs bubblewrap, gh, npm, OpenSSH, Redis and the pinned vite"]
fn two_days_in_a_node_project() {
    each_as_ordinary_user(PLACES, |place| {
        let mut world = node_project();
        let forge = start_forge(&mut world, "https://github.com/team/app.git");
        let redis = Running::start(
            world.program("redis-server").args(["--bind", "127.0.0.1", "--save", ""]),
            b"",
        );
        until(
            || format!("Redis: {:?}", redis.printed()),
            || redis.printed()[0].contains("Ready to accept connections").then_some(()),
        );
        world
            .policy([ALLOW_FORGE, GITHUB, BUILD_GETS_ENV].concat())
            .host("redis-cli set fruit pears");

        let work = [
            step("npm install", ""),
            step("npm test", "pass 1"),
            step("npm run build", "built in"),
            step(
                "setsid npm run preview -- --port 800{day} > server.log 2>&1 & echo $! > pid.log",
                "",
            ),
            step(&format!("{CURL} localhost:800{{day}} || cat server.log"), "Good morning"),
            // Vite refuses to start beside yesterday's server.
            step("kill -- -$(cat pid.log)", ""),
            step("redis-cli -h localhost get fruit", "pears"),
        ];
        play_two_days(&world, &forge, place, &work, "localhost:6379");
        contains(&world.host("cat dist/assets/*.js"), MAP_KEY);
    });
}

/// Prints the value, as a careless build might.
const PRINTING_CONFIGURATION: &str = "export default { plugins: [
    { name: 'print', configResolved: ({ env }) => console.log('The key is', env.VITE_MAP_KEY) },
] }";

#[test]
#[ignore = "needs bubblewrap, npm and the pinned vite"]
fn a_build_is_told_that_env_is_hidden_until_a_rule_gives_it() {
    as_ordinary_user(|| {
        let world = node_project();
        world.write("vite.config.js", PRINTING_CONFIGURATION).host("npm install");
        let build = || {
            let done = world.run("exec --unattended -- npm run build");
            (done, world.host("cat dist/assets/*.js; true").contains(MAP_KEY))
        };

        world.policy(BUILD_GETS_ENV);
        let (done, has_key) = build();
        assert!(has_key && !format!("{done:?}").contains(MAP_KEY), "{done:?}");
        contains(&done.ok(), "The key is ");

        world.policy("").host("rm -r dist");
        let (done, has_key) = build();
        assert!(!has_key, "{done:?}");
        for part in ["opened", ".env", "hidden"] {
            contains(&done.err, part);
        }
    });
}
