//! What the sandbox gets of the user's settings: their mirrors and certificate authorities, but no logins.

use super::user::{MIRROR, TLS_MIRROR, User};
use crate::support::World;
use crate::support::isolation::{as_ordinary_user, each_as_ordinary_user};

/// Each login starts with `hunter2`, and goes on to say which one it is.
const WITH_LOGINS: [(&str, &str); 11] = [
    (
        ".npmrc",
        "registry=http://dev:hunter2-url@127.0.0.2:8080/npm/
//127.0.0.2:8080/npm/:_authToken=hunter2-token
//127.0.0.2:8080/npm/:_password=hunter2-password
//127.0.0.2:8080/npm/:_auth = \"hunter2-auth\"
",
    ),
    (
        ".yarnrc.yml",
        "npmRegistryServer: http://dev:hunter2-url@127.0.0.2:8080/npm
npmAuthToken: hunter2-token
npmScopes:
  corp:
    npmAuthIdent: \"dev:hunter2-ident\"
",
    ),
    (
        ".bunfig.toml",
        "[install]
registry = { url = 'http://127.0.0.2:8080/npm/', token = 'hunter2-token' }
[install.scopes]
corp = { url = 'http://127.0.0.2:8080/npm/', username = 'dev', password = 'hunter2-password' }
other = 'http://dev:hunter2-url@127.0.0.2:8080/npm/'
",
    ),
    (
        ".config/pip/pip.conf",
        "[global]
index-url = http://dev:hunter2-url@127.0.0.2:8080/simple
extra-index-url =
    http://hunter2-token@127.0.0.2:8080/other
",
    ),
    (".pip/pip.conf", "[global]\nindex-url = http://dev:hunter2-url@127.0.0.2:8080/simple\n"),
    (".config/uv/uv.toml", "[[index]]\nurl = 'http://dev:hunter2-url@127.0.0.2:8080/simple'\n"),
    (
        ".cargo/config.toml",
        "[registries.m]
index = 'sparse+http://127.0.0.2:8080/cargo/'
token = 'hunter2-token'
[http]
proxy = 'http://dev:hunter2-url@127.0.0.2:3128'
",
    ),
    (
        ".config/go/env",
        "GOPROXY=http://dev:hunter2-first@127.0.0.2:8080/go,http://dev:hunter2-second@127.0.0.2:8080/other\n",
    ),
    (
        ".m2/settings.xml",
        "<settings>
  <servers>
    <server><id>m</id><username>dev</username><password>hunter2-password</password></server>
    <server>
      <id>other</id>
      <passphrase>
        hunter2-passphrase
      </passphrase>
    </server>
  </servers>
  <mirrors><mirror>
    <id>m</id><mirrorOf>*</mirrorOf><url>http://dev:hunter2-url@127.0.0.2:8080/maven</url>
  </mirror></mirrors>
</settings>
",
    ),
    (
        ".gradle/gradle.properties",
        "mirror=http://dev:hunter2-url@127.0.0.2:8080/maven
mirrorPassword=hunter2-password
gpr.token=hunter2-token
systemProp.http.proxyPassword=hunter2-proxy
",
    ),
    (
        ".gradle/init.gradle",
        "allprojects { repositories { maven {
    url 'http://dev:hunter2-url@127.0.0.2:8080/maven'
    credentials {
        username 'dev'
        password 'hunter2-password'
    }
} } }
",
    ),
];

#[test]
#[ignore = "needs bubblewrap"]
fn the_users_settings_show_their_mirror_and_none_of_their_logins() {
    as_ordinary_user(|| {
        let world = World::new();
        for (path, content) in WITH_LOGINS {
            world.write(&format!("../{path}"), content);
        }
        let shown = WITH_LOGINS.map(|(path, _)| (path, world.confined(&format!("cat ~/{path}"))));
        let wrong: Vec<_> = shown
            .iter()
            .filter(|(_, done)| !done.out.contains(MIRROR) || done.out.contains("hunter2"))
            .collect();
        assert!(wrong.is_empty(), "these lack the mirror or show a login: {wrong:#?}");

        // No second copy with its logins lies elsewhere in the home.
        assert_eq!(world.confined("grep -rs hunter2 ~; echo searched").ok(), "searched\n");
        for (path, content) in WITH_LOGINS {
            assert_eq!(world.read(&format!("../{path}")), content);
        }
    });
}

#[test]
#[ignore = "needs bubblewrap, OpenSSL, npm, curl and Python with venv"]
fn a_certificate_authority_in_the_users_home_is_trusted() {
    let settings = ["NODE_EXTRA_CA_CERTS", "PIP_CERT", "CURL_CA_BUNDLE", "cafile"];
    each_as_ordinary_user(&settings, |setting| {
        let mut user = User::with_own_authority();
        user.allow(TLS_MIRROR);
        let (world, origin) = (&mut user.world, format!("https://{TLS_MIRROR}"));
        let (line, refusal) = match setting {
            "PIP_CERT" => {
                world.host("/usr/bin/python3 -m venv .venv");
                let line = format!(".venv/bin/pip install --retries 0 -i {origin}/simple new");
                (line, "CERTIFICATE_VERIFY_FAILED")
            }
            "CURL_CA_BUNDLE" => {
                (format!("curl -fsSO {origin}/npm/new/-/new-1.0.0.tgz"), "certificate")
            }
            // npm would ignore the variable on a machine whose own settings name a `cafile`.
            "NODE_EXTRA_CA_CERTS" => {
                let program = format!("fetch('{origin}/npm/new/-/new-1.0.0.tgz')");
                (format!("node -e \"{program}\""), "UNABLE_TO_VERIFY_LEAF_SIGNATURE")
            }
            _ => {
                world.write("package.json", "{}");
                let line = format!("npm install --fetch-retries 0 --registry {origin}/npm/ new");
                (line, "UNABLE_TO_VERIFY_LEAF_SIGNATURE")
            }
        };
        let status = if line.starts_with("curl") { 60 } else { 1 };
        world.confined(&format!("{line} >&2")).fails(status, refusal);

        let authority = world.path("../certificates/authority.pem");
        if setting == "cafile" {
            world.write("../.npmrc", format!("cafile={}\n", authority.display()));
        } else {
            world.set(setting, authority);
        }
        world.confined(&line).ok();
        assert_eq!(world.confined("cat ~/certificates/*.key").fails(1, "No such file"), "");
        let archive = if setting == "PIP_CERT" { ".whl" } else { ".tgz" };
        assert_eq!(user.mirror.downloads(archive), 1);
    });
}
