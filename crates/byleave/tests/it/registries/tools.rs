//! What each toolchain is told, and the lines that use it. The scripts stop at their first failure.

pub struct Tool {
    /// The user's files that name the mirror, relative to the home.
    pub settings: &'static [(&'static str, &'static str)],
    pub project: &'static [(&'static str, &'static str)],
    /// How the path of a package's archive ends, with `*` for the package's name.
    pub archive: &'static str,
    /// Fills the user's cache with `old`, in an empty directory on the host.
    pub fetch_old: &'static str,
    /// Gets `old` and `new` for the project, in the sandbox.
    pub install: &'static str,
    /// Installs or builds again without the mirror, in the sandbox, and prints `old new`.
    pub offline: &'static str,
    /// Uses what the sandbox left, on the host, and prints `old new`.
    pub on_host: &'static str,
    /// Changes the project further, on the host, and checks the result.
    pub change: &'static str,
    /// What the tool may add to the top of the project.
    pub makes: &'static [&'static str],
}

impl Tool {
    pub fn archive_of(&self, package: &str) -> String {
        self.archive.replace('*', package)
    }
}

pub const NPM: Tool = Tool {
    settings: &[(".npmrc", "registry=http://127.0.0.2:8080/npm/\n")],
    project: &[
        ("package.json", r#"{"name": "app"}"#),
        ("app.js", "console.log(require('old'), require('new'))"),
    ],
    archive: "/*-1.0.0.tgz",
    fetch_old: "echo {} > package.json; npm install old",
    install: "npm install old new",
    offline: "rm -r node_modules; npm ci --offline; node app.js",
    on_host: "npm ls; node app.js",
    change: "npm remove new; test ! -e node_modules/new",
    makes: &["node_modules", "package-lock.json"],
};

pub const PNPM: Tool = Tool {
    fetch_old: "echo {} > package.json; pnpm add old",
    install: "pnpm add old new",
    offline: "rm -r node_modules; pnpm install --offline --frozen-lockfile; node app.js",
    on_host: "node app.js",
    // pnpm refuses this if `node_modules` names another store than the user's.
    change: "pnpm remove new; test ! -e node_modules/new",
    makes: &["node_modules", "pnpm-lock.yaml"],
    ..NPM
};

pub const YARN: Tool = Tool {
    settings: &[(
        ".yarnrc.yml",
        "npmRegistryServer: http://127.0.0.2:8080/npm\nunsafeHttpWhitelist: [127.0.0.2]\nenableTelemetry: false\n",
    )],
    fetch_old: "echo {} > package.json; yarn add old",
    install: "yarn add old new",
    offline: "rm -r .pnp.cjs .yarn; YARN_ENABLE_NETWORK=0 yarn install --immutable; yarn node app.js",
    // Yarn runs packages straight from a cache, so the first run needs one that the host has too.
    on_host: "yarn node app.js | grep new; yarn install --immutable; yarn node app.js",
    change: "yarn remove new; test -z \"$(grep new@ yarn.lock)\"",
    makes: &[".pnp.cjs", ".pnp.loader.mjs", ".yarn", "yarn.lock"],
    ..NPM
};

pub const BUN: Tool = Tool {
    settings: &[(".bunfig.toml", "[install]\nregistry = 'http://127.0.0.2:8080/npm/'\n")],
    fetch_old: "echo {} > package.json; bun add old",
    install: "bun add old new",
    offline: "rm -r node_modules; bun install --frozen-lockfile; bun --no-install app.js",
    on_host: "bun --no-install app.js",
    change: "bun remove new; test ! -e node_modules/new",
    makes: &["node_modules", "bun.lock"],
    ..NPM
};

pub const PIP: Tool = Tool {
    // pip caches what comes over plain HTTP only from a trusted host.
    settings: &[(
        ".config/pip/pip.conf",
        "[global]\nindex-url = http://127.0.0.2:8080/simple\ntrusted-host = 127.0.0.2\n",
    )],
    project: &[(
        "test_app.py",
        "import new, unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(new.NAME, 'new')\n",
    )],
    archive: "/*-1.0-py3-none-any.whl",
    fetch_old: "/usr/bin/python3 -m venv .venv; .venv/bin/pip install old",
    install: "/usr/bin/python3 -m venv .venv; .venv/bin/pip install old new",
    // pip always asks an index again, but it takes an archive whose address it is given from its cache.
    offline: ".venv/bin/pip install --force-reinstall --no-index --trusted-host 127.0.0.2 \
            http://127.0.0.2:8080/wheels/{old,new}-1.0-py3-none-any.whl
        .venv/bin/python -m unittest 2>&1 | grep 'Ran 1 test'; .venv/bin/python -m unittest; .venv/bin/new",
    on_host: ".venv/bin/new",
    change: ".venv/bin/pip uninstall --yes new; test ! -e .venv/bin/new",
    makes: &[".venv", "__pycache__"],
};

pub const UV: Tool = Tool {
    settings: &[(
        ".config/uv/uv.toml",
        "[[index]]\nurl = 'http://127.0.0.2:8080/simple'\ndefault = true\n",
    )],
    project: &[],
    archive: PIP.archive,
    fetch_old: "uv init --bare; uv add old",
    install: "uv init --bare; uv add old new",
    offline: "rm -r .venv; uv sync --offline; uv run --offline new",
    on_host: "uv run --offline --locked new",
    change: "uv remove new; test ! -e .venv/bin/new",
    makes: &[".venv", "pyproject.toml", "uv.lock"],
};

pub const UVX: Tool = Tool {
    fetch_old: "uvx --from old python -c 'import old'",
    install: "uvx --with old new",
    offline: "uvx --offline --with old new",
    on_host: "uvx --with old new",
    change: "uv tool install --with old new; test -x ~/.local/bin/new",
    makes: &[],
    ..UV
};

pub const CARGO: Tool = Tool {
    settings: &[(
        ".cargo/config.toml",
        "source.crates-io.replace-with = 'm'\nsource.m.registry = 'sparse+http://127.0.0.2:8080/cargo/'\n",
    )],
    project: &[
        (
            "Cargo.toml",
            "[package]\nname = 'app'\nversion = '1.0.0'\nedition = '2021'\n[dependencies]\nold = '1'\nnew = '1'\n",
        ),
        (
            "src/main.rs",
            r#"fn main() { println!("{} {}", old::NAME, new::NAME) }
            #[test] fn t() { assert_eq!(new::NAME, "new") }"#,
        ),
    ],
    archive: "/*.crate",
    fetch_old: "cargo init --vcs none; echo \"old = '1'\" >> Cargo.toml; cargo fetch",
    install: "cargo build",
    offline: "rm -r target; cargo test --offline | grep '1 passed'; cargo run --offline",
    on_host: "cargo run --locked",
    change: "cargo remove new; test -z \"$(grep '\"new\"' Cargo.lock)\"",
    makes: &["Cargo.lock", "target"],
};

pub const GO: Tool = Tool {
    settings: &[(".config/go/env", "GOPROXY=http://127.0.0.2:8080/go\nGOSUMDB=off\n")],
    project: &[(
        "main.go",
        r#"package main
        import ("example.com/new"; "example.com/old"; "os")
        func main() { os.Stdout.WriteString(old.Name + " " + new.Name) }"#,
    )],
    archive: "/*/@v/v1.0.0.zip",
    fetch_old: "go mod init earlier; go get example.com/old",
    install: "go mod init app; go mod tidy",
    offline: "GOPROXY=off go build; ./app",
    on_host: "rm app; go build; ./app",
    change: "go get example.com/new@none; test -z \"$(grep /new go.mod)\"",
    makes: &["app", "go.mod", "go.sum"],
};

pub const MAVEN: Tool = Tool {
    settings: &[(
        ".m2/settings.xml",
        "<settings><mirrors><mirror>
            <id>m</id><mirrorOf>*</mirrorOf><url>http://127.0.0.2:8080/maven</url>
        </mirror></mirrors></settings>",
    )],
    // Maven prints the project's name, which takes one word from each of its ancestors.
    project: &[(
        "pom.xml",
        "<project><modelVersion>4.0.0</modelVersion>
            <parent><groupId>parents</groupId><artifactId>new</artifactId><version>1</version><relativePath/></parent>
            <artifactId>app</artifactId><packaging>pom</packaging><name>${old} ${new}</name>
        </project>",
    )],
    archive: "/*-1.pom",
    fetch_old: "sed 's/>new</>old</' ../project/pom.xml > pom.xml; mvn --batch-mode validate",
    install: "mvn --batch-mode validate",
    offline: "mvn --batch-mode --offline validate",
    on_host: "mvn --batch-mode validate",
    change: "sed -i 's/>new</>old</' pom.xml; mvn --batch-mode --offline validate | grep -F 'old ${new}'",
    makes: &[],
};

pub const GRADLE: Tool = Tool {
    settings: &[
        // A daemon on the host would go on writing to the user's home.
        (".gradle/gradle.properties", "org.gradle.daemon=false\nmirror=http://127.0.0.2:8080/maven\n"),
        (".gradle/init.gradle", "allprojects { repositories { maven { url mirror } } }\n"),
    ],
    project: &[
        (
            "build.gradle",
            "apply plugin: 'java'
            dependencies { implementation 'jars:old:1' }
            dependencies { implementation 'jars:new:1' }
            task fetch { doLast { println configurations.runtimeClasspath.files*.name } }
            task run(type: JavaExec) { main = 'App'; classpath = sourceSets.main.runtimeClasspath }",
        ),
        (
            "src/main/java/App.java",
            r#"public class App {
                static String name(String jar) { return java.util.ResourceBundle.getBundle(jar).getString("name"); }
                public static void main(String[] arguments) { System.out.println(name("old") + " " + name("new")); }
            }"#,
        ),
    ],
    archive: "/*-1.jar",
    fetch_old: "grep -v jars:new ../project/build.gradle > build.gradle; gradle fetch",
    install: "gradle classes",
    offline: "rm -r build; gradle --offline run",
    on_host: "gradle run",
    change: "sed -i /jars:new/d build.gradle; gradle --offline fetch | grep -Fx '[old-1.jar]'",
    makes: &[".gradle", "build"],
};
