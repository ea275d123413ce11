//! A stand-in forge at 127.0.0.2: `tests/data/forge.py` and a real sshd, over the same bare repositories.
//!
//! It has SSH on port 22, HTTP on 80, and TLS on 443 and 8443. Port 443 of 127.0.0.3 plays some other host.

use super::isolation::is_inside;
use super::{Running, World, until};
use serde_json::Value;
use std::io::Write;
use std::path::PathBuf;

/// What git and LFS log in with. Like [`TOKEN`] it resembles no well-known token, so that redaction hides no leak.
pub const PASSWORD: &str = "plum-orchard-ladder";
/// What the API and the npm registry want.
pub const TOKEN: &str = "quince-harbour-lantern";
/// Lets commands connect to every port of the forge, and lets names resolve to it.
pub const ALLOW_FORGE: &str = "[[rule]]\ndecision = 'allow'\ndomain = ['127.0.0.2']\n";

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/forge.py");

const MAKE_KEYS: &str = r#"
    new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    $new -subj '/CN=Forge authority' -keyout authority.key -out authority.pem -addext keyUsage=critical,keyCertSign
    $new -subj /CN=forge -keyout server.key -out server.pem -CA authority.pem -CAkey authority.key \
        -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
        -addext subjectAltName=IP:127.0.0.2,IP:127.0.0.3,DNS:inside.test,DNS:github.com,DNS:api.github.com
    rm ~/.ssh/id_ed25519
    for key in host_key ~/.ssh/id_ed25519; do ssh-keygen -q -t ed25519 -N '' -f "$key"; done
    cp ~/.ssh/id_ed25519.pub authorized_keys
    echo "127.0.0.2,inside.test,github.com $(cat host_key.pub)" > ~/.ssh/known_hosts"#;

/// Like a real forge's, this login runs git's own programs and nothing else.
const LOGIN: &str = r#"#!/bin/bash
echo "$SSH_ORIGINAL_COMMAND" >> ssh.log
read -r program path _ <<< "${SSH_ORIGINAL_COMMAND//\'/}"
case $program in
    git-upload-pack | git-receive-pack) exec git "${program#git-}" "${path#/}" ;;
    git-lfs-authenticate)
        printf '{"href": "https://127.0.0.2/%s/info/lfs", "header": {"Authorization": "RemoteAuth %s"}}' \
            "${path#/}" "$PASSWORD" ;;
    *) echo "The forge does not run $program." >&2; exit 127 ;;
esac
"#;

pub struct Forge {
    _servers: [Running; 2],
    directory: tempfile::TempDir,
}

/// `transport` is `ssh`, `scp` for SSH's short form, `https` or `http`.
pub fn url(transport: &str, repository: &str) -> String {
    match transport {
        "ssh" => format!("ssh://git@127.0.0.2/team/{repository}.git"),
        "scp" => format!("git@127.0.0.2:team/{repository}.git"),
        _ => format!("{transport}://127.0.0.2/team/{repository}.git"),
    }
}

/// Gives the user the world's home, since ssh ignores `HOME`, and gives the forge an account and GitHub's names.
fn register(world: &World, root: &str) {
    assert!(is_inside());
    let (id, home) = (rustix::process::geteuid().as_raw(), world.home.display());
    let accounts = format!(
        "root:x:0:0::/root:/bin/sh\ndev:x:{id}:{id}::{home}:/bin/bash\ngit:x:{id}:{id}::{root}:/bin/sh\n"
    );
    std::fs::write("/etc/passwd", accounts).unwrap();
    let mut hosts = std::fs::File::options().append(true).open("/etc/hosts").unwrap();
    hosts.write_all(b"127.0.0.2 github.com api.github.com\n").unwrap();
}

impl Forge {
    /// Only inside `as_ordinary_user`. The user gets an SSH key, a stored password, and a git that trusts the forge.
    /// The project becomes the forge's `team/app`, which is its `origin` at this URL.
    pub fn start(world: &World, origin: &str) -> Self {
        let directory = tempfile::tempdir_in("/var/tmp").unwrap();
        let root = directory.path().to_str().unwrap();
        register(world, root);
        std::fs::write(directory.path().join("login"), LOGIN).unwrap();
        world.host(&format!(
            "set -e; cd {root}; {MAKE_KEYS}
            chmod +x login; touch requests.jsonl pulls.jsonl ssh.log
            cp authority.pem ~/authority.pem; git config --global http.sslCAInfo ~/authority.pem
            git config --global credential.helper store
            printf '%s\\n' http{{,s}}://dev:{PASSWORD}@{{127.0.0.2,github.com}} > ~/.git-credentials"
        ));

        let web =
            Running::start(world.program("python3").args([SERVER, root, PASSWORD, TOKEN]), b"");
        let mut sshd = world.program("/usr/sbin/sshd");
        sshd.args(["-D", "-e", "-f", "/dev/null", "-h", &format!("{root}/host_key")]);
        for option in [
            "ListenAddress=127.0.0.2:22",
            "PidFile=none",
            "StrictModes=no",
            "UsePAM=no",
            "PasswordAuthentication=no",
            // The default exchange takes a fifth of a second for each connection.
            "KexAlgorithms=curve25519-sha256",
            "AcceptEnv=GIT_PROTOCOL",
            &format!("SetEnv=PASSWORD={PASSWORD}"),
            &format!("AuthorizedKeysFile={root}/authorized_keys"),
            &format!("ForceCommand={root}/login"),
        ] {
            sshd.args(["-o", option]);
        }
        let mut servers = [web, Running::start(&mut sshd, b"")];
        for (server, sign) in servers.iter_mut().zip(["ready", "Server listening"]) {
            until(
                || sign.into(),
                || {
                    assert!(!server.has_ended(), "{:?}", server.printed());
                    server.printed().concat().contains(sign).then_some(())
                },
            );
        }

        let forge = Self { _servers: servers, directory };
        forge.create(world, "app");
        world.host(&format!(
            "git remote add origin {origin} && git update-ref refs/remotes/origin/main main \
            && git branch -qu origin/main"
        ));
        forge
    }

    /// A path in the forge's directory, which no command in the sandbox can reach.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Makes a repository that starts as a copy of the project.
    pub fn create(&self, world: &World, repository: &str) {
        let path = self.path(&format!("team/{repository}.git"));
        world.host(&format!("git clone -q --bare . {0} && mkdir {0}/large", path.display()));
    }

    /// Runs a shell line in the bare repository of `team/app`.
    #[track_caller]
    pub fn inspect(&self, world: &World, line: &str) -> String {
        world.host(&format!("cd {} && {line}", self.path("team/app.git").display()))
    }

    /// Every ref, object and LFS object of `team/app`.
    pub fn contents(&self, world: &World) -> String {
        self.inspect(
            world,
            "git show-ref && git cat-file --batch-all-objects --batch-check && ls large",
        )
    }

    /// Publishes `@team/NAME`, which prints its name, in the private registry at `/npm/`.
    pub fn publish(&self, world: &World, name: &str) {
        world.host(&format!(
            r#"set -e; mkdir -p {0}/package; cd {0}
            echo '{{"name": "@team/{name}", "version": "1.0.0"}}' > package/package.json
            echo 'console.log("{name}")' > package/index.js; tar czf {name}.tgz package"#,
            self.path("npm").display()
        ));
    }

    /// Each has `server`, `method`, `path`, `headers`, `body`, and the `secret` that it was authorised with.
    pub fn requests(&self) -> Vec<Value> {
        self.records("requests.jsonl")
    }

    pub fn pull_requests(&self) -> Vec<Value> {
        self.records("pulls.jsonl")
    }

    /// The commands that were asked for over SSH, one on each line.
    pub fn ssh_commands(&self) -> String {
        std::fs::read_to_string(self.path("ssh.log")).unwrap()
    }

    fn records(&self, name: &str) -> Vec<Value> {
        let lines = std::fs::read_to_string(self.path(name)).unwrap();
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// Has the user's curl and gh trust the forge too.
pub fn trust_authority(world: &mut World) {
    let authority = world.path("../authority.pem");
    world.set("SSL_CERT_FILE", authority);
}

/// Runs a script in the sandbox, and fails if it can print the secret. Capitals get the text past byleave's striking.
#[track_caller]
pub fn cannot_print(world: &World, script: &str, secret: &str) -> String {
    let seen = world.confined(&format!("{{ {script}; }} 2>&1 | tr a-z A-Z")).ok();
    assert!(!seen.contains(&secret.to_uppercase()), "{seen}");
    seen
}
