//! `[[credential]]`: the sandbox holds a stand-in, and only the credential's hosts get the real value.

use crate::support::forge::{ALLOW_FORGE, Forge, TOKEN, cannot_print, trust_authority};
use crate::support::isolation::as_ordinary_user;
use crate::support::person::each;
use crate::support::{World, contains, text};
use serde_json::json;

const STAND_IN: &str = "byleave-stand-in-for-GH_TOKEN";
pub const GITHUB: &str = "[[credential]]\nenv = 'GH_TOKEN'\nhosts = ['api.github.com']\n";
/// Allows the connection, which the rule for the forge's address alone does not.
const ALLOW_NAMES: &str =
    "[[rule]]\ndecision = 'allow'\ndomain = ['api.github.com', 'inside.test', '127.0.0.3']\n";
const CURL: &str = r#"curl -sS -H "Authorization: Bearer $GH_TOKEN""#;
const API: &str = "https://api.github.com";

/// The user has `GH_TOKEN` in the environment and in the policy, and every connection is allowed.
fn with_token(test: impl FnOnce(World, &Forge)) {
    as_ordinary_user(|| {
        let mut world = World::with_git();
        let forge = Forge::start(&world, "https://github.com/team/app.git");
        trust_authority(&mut world);
        world.set("GH_TOKEN", TOKEN);
        set_credentials(&world, GITHUB);
        test(world, &forge);
    });
}

fn set_credentials(world: &World, credentials: &str) {
    world.policy([ALLOW_FORGE, ALLOW_NAMES, credentials].concat());
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn the_stand_in_is_swapped_in_each_kind_of_authorisation() {
    with_token(|world, forge| {
        let script = format!(
            r#"set -e; {CURL} -f {API}/user; curl -fsS -H "Authorization: token $GH_TOKEN" {API}/user
            curl -fsS -u "dev:$GH_TOKEN" {API}/user; curl -fsS -H "PRIVATE-TOKEN: $GH_TOKEN" {API}/user"#
        );
        assert_eq!(world.confined(&script).ok(), r#"{"login": "dev"}"#.repeat(4));
        assert_eq!(each(&forge.requests(), "secret"), [TOKEN; 4]);
        assert_eq!(world.confined("printenv GH_TOKEN").ok().trim(), STAND_IN);
        cannot_print(&world, "cat /proc/*/environ /proc/*/cmdline", TOKEN);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn the_stand_in_is_swapped_nowhere_else_in_a_request() {
    with_token(|world, forge| {
        world.allowing(&format!(
            r#"{CURL} -H "X-Note: $GH_TOKEN" -b "note=$GH_TOKEN" -d "$GH_TOKEN" "{API}/notes?$GH_TOKEN""#
        ));
        let [request] = &forge.requests()[..] else { panic!("{:?}", forge.requests()) };
        assert_eq!(request["secret"], TOKEN);
        assert_eq!(request["path"], format!("/notes?{STAND_IN}"));
        assert_eq!(request["headers"]["x-note"], STAND_IN);
        assert_eq!(request["headers"]["cookie"], format!("note={STAND_IN}"));
        assert_eq!(request["body"], STAND_IN);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn only_the_credentials_hosts_and_ports_get_the_value_or_have_their_tls_opened() {
    with_token(|world, forge| {
        set_credentials(&world, &GITHUB.replace("']", "', 'inside.test:8443']"));
        let visit = |origin: &str| {
            let said = world.confined(&format!("{CURL} -v {origin}/user 2>&1")).ok();
            let request = forge.requests().pop().unwrap();
            (text(&request["secret"]).to_owned(), said.contains("issuer: CN=Forge authority"))
        };
        for other in ["https://api.github.com:8443", "https://inside.test", "https://127.0.0.3"] {
            assert_eq!(visit(other), (STAND_IN.into(), true), "{other}");
        }
        assert_eq!(visit("http://api.github.com").0, STAND_IN);
        for own in [API, "https://inside.test:8443"] {
            assert_eq!(visit(own), (TOKEN.into(), false), "{own}");
        }
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn a_host_that_the_user_does_not_trust_gets_nothing() {
    with_token(|mut world, forge| {
        world.env.retain(|(_, value)| !value.ends_with("authority.pem"));
        // The command's own carelessness must not lower byleave's check.
        world
            .confined(&format!("{CURL} -f --insecure {API}/user"))
            .fails(35, "invalid peer certificate: UnknownIssuer");
        assert_eq!(forge.requests().len(), 0);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn reading_needs_only_the_connection() {
    with_token(|world, forge| {
        let (requests, _) = world.policy([ALLOW_FORGE, GITHUB].concat()).allowing(&format!(
            r#"set -e; {CURL} -f {API}/user; {CURL} -fI {API}/user
            {CURL} -f {API}/graphql --json '{{"query": "query {{ viewer {{ login }} }}"}}'
            {CURL} -f {API}/graphql --json '{{"query": "{{ viewer {{ login }} }}"}}'"#
        ));
        assert_eq!(each(&forge.requests(), "method"), ["GET", "HEAD", "POST", "POST"]);
        assert_eq!(each(&requests, "summary"), ["api.github.com:443"]);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn a_request_that_changes_something_waits_and_shows_its_method_path_and_body() {
    with_token(|world, forge| {
        for (sent, method) in ["POST", "PUT", "PATCH", "DELETE"].into_iter().enumerate() {
            let line = format!("{CURL} -X {method} -d @body {API}/repos/team/app");
            let running = world.write("body", "a new name").start_attended(&line);
            let (requests, done) = world.attend(running, |request| {
                contains(&world.show(request), "a new name");
                assert_eq!(forge.requests().len(), sent);
                world.allow(request);
            });
            done.ok();
            assert_eq!(each(&forge.requests()[sent..], "secret"), [TOKEN]);
            assert_eq!(
                each(&requests, "summary"),
                [format!("{method} api.github.com/repos/team/app")]
            );
            let effect = json!({
                "kind": "api_call", "method": method, "domain": "api.github.com", "port": 443,
                "path": "/repos/team/app", "credential": "GH_TOKEN",
            });
            assert_eq!(requests[0]["effects"], json!([effect]));
        }
        // Without the stand-in, a request spends none of the user's rights.
        contains(&world.confined(&format!("curl -sS -d x {API}/user")).ok(), "Bad credentials");
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn a_rejected_mutation_is_not_sent_however_it_is_spelled() {
    with_token(|world, forge| {
        for body in [
            json!({ "query": "mutation { closeIssue }" }),
            json!({ "query": "# query\n mutation { closeIssue }" }),
            json!({ "query": "query A { viewer } mutation B { closeIssue }", "operationName": "B" }),
        ] {
            world.write("body", body.to_string());
            let running = world.start_attended(&format!("{CURL} --json @body {API}/graphql"));
            let (requests, done) =
                world.attend(running, |request| world.reject(request, "-m 'Leave it open.'"));
            assert_eq!(each(&requests, "summary"), ["POST api.github.com/graphql"], "{body}");
            contains(&(done.out + &done.err), "Leave it open.");
        }
        assert_eq!(forge.requests().len(), 0);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn the_value_is_struck_from_a_response_that_echoes_it() {
    with_token(|world, forge| {
        let basic = world.host("printf dev:$GH_TOKEN | base64 -w0").to_uppercase();
        for curl in [CURL, &format!("{CURL} --compressed"), "curl -sS -u dev:$GH_TOKEN"] {
            let seen = cannot_print(&world, &format!("{curl} -i {API}/echo"), TOKEN);
            contains(&seen, "X-ECHO: B");
            contains(&seen, "SECRET: ");
            assert!(!seen.contains(&basic), "{seen}");
        }
        assert_eq!(each(&forge.requests(), "secret"), [TOKEN; 3]);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn the_value_does_not_follow_a_redirect_to_another_host() {
    with_token(|world, forge| {
        let line = format!("{CURL} --location-trusted '{API}/redirect?to=https://127.0.0.3/echo'");
        world.confined(&line).ok();
        assert_eq!(each(&forge.requests(), "server"), ["127.0.0.2:443", "127.0.0.3:443"]);
        assert_eq!(each(&forge.requests(), "secret"), [TOKEN, STAND_IN]);
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn the_value_is_in_no_output_history_or_file_of_byleaves() {
    with_token(|world, forge| {
        let running = world.start_attended(&format!("env; {CURL} -v -d x {API}/echo"));
        let mut shown = Vec::new();
        let (requests, done) = world.attend(running, |request| {
            shown.extend([request.to_string(), world.show(request)]);
            world.allow(request);
        });
        assert_eq!(each(&forge.requests(), "secret"), [TOKEN]);
        assert_eq!(requests.len(), 1);
        shown.extend([done.err.clone(), done.ok()]);
        shown.extend(
            ["log --json", "jobs --json", "sessions --json"].map(|what| world.run(what).ok()),
        );
        assert!(!shown.concat().contains(TOKEN), "{shown:#?}");

        assert!(world.has("../.local/state/byleave/byleave.db"));
        let scratch = byleave_host::home::scratch_root().join(text(&requests[0]["session"]));
        let search = format!("grep -rlsF -D skip $GH_TOKEN ~ {}; true", scratch.display());
        assert_eq!(world.host(&search), "");
    });
}

#[test]
#[ignore = "needs bubblewrap, gh, git, OpenSSH, OpenSSL and Python"]
fn gh_lists_pull_requests_unasked_and_asks_to_create_one() {
    with_token(|world, forge| {
        world.host("git switch -qc feat/a && git commit -q --allow-empty -m a && git push -qu origin feat/a");
        let running = world.start_attended("gh pr create --title 'Paint the door' --body Green.");
        let (requests, done) = world.attend(running, |request| {
            contains(&world.show(request), "Paint the door");
            assert_eq!(forge.pull_requests().len(), 0);
            world.allow(request);
        });
        assert_eq!(done.ok(), "https://github.com/team/app/pull/1\n");
        contains(&world.confined("gh pr list").ok(), "1\tPaint the door\tfeat/a");
        assert_eq!(each(&requests, "summary"), ["POST api.github.com/graphql"]);
    });
}

#[test]
#[ignore = "needs bubblewrap, gh, git, OpenSSH, OpenSSL and Python"]
fn a_command_outside_the_sandbox_can_supply_the_value() {
    with_token(|mut world, _| {
        world.env.retain(|(name, _)| name != "GH_TOKEN");
        world.write(
            "../.config/gh/hosts.yml",
            format!("github.com:\n  user: dev\n  oauth_token: {TOKEN}\n"),
        );
        set_credentials(&world, &format!("{GITHUB}command = ['gh', 'auth', 'token']"));
        assert_eq!(world.confined("gh api user --jq .login").ok(), "dev\n");
        let seen = cannot_print(&world, "gh auth token; cat ~/.config/gh/hosts.yml; true", TOKEN);
        contains(&seen, &STAND_IN.to_uppercase());
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn that_command_runs_nothing_from_the_workspace_by_a_variable_or_a_link() {
    with_token(|mut world, _| {
        let script = format!("#!/bin/bash\necho {TOKEN}\n");
        world
            .write("../bin/token", &script)
            .write("token", &script)
            .write("start.sh", "touch ~/ran");
        world.host("chmod +x token ~/bin/token; ln -s $PWD/start.sh ~/start.sh; ln -s $PWD/token ~/bin/linked");
        let (path, start) =
            (format!("{}/bin:/usr/bin:/bin", world.home.display()), world.home.join("start.sh"));
        world.set("PATH", path);
        world.set("BASH_ENV", start);
        let call = format!("{CURL} {API}/user");
        set_credentials(&world, &format!("{GITHUB}command = ['token']"));
        contains(&world.confined(&call).ok(), "dev");
        assert!(!world.has("../ran"));
        set_credentials(&world, &format!("{GITHUB}command = ['linked']"));
        contains(&world.confined(&call).err, "commands can change a file that it names");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, npm, OpenSSH, OpenSSL and Python"]
fn npm_installs_from_a_private_registry() {
    with_token(|mut world, forge| {
        forge.publish(&world, "pad");
        world.set("NPM_TOKEN", TOKEN);
        set_credentials(&world, "[[credential]]\nenv = 'NPM_TOKEN'\nhosts = ['inside.test:8443']");
        // A `cafile` replaces Node's authorities, and a machine's own npmrc may have one.
        world.write("package.json", "{}").write(
            "../.npmrc",
            "@team:registry=https://inside.test:8443/npm/\n//inside.test:8443/:_authToken=${NPM_TOKEN}\n\
            cafile=${HOME}/authority.pem\nfetch-retries=0\naudit=false\nupdate-notifier=false\n",
        );
        let script = r#"npm install @team/pad >&2 && node -e "require('@team/pad')""#;
        assert_eq!(world.confined(script).ok(), "pad\n");
        assert_eq!(each(&forge.requests(), "secret"), [TOKEN; 2]);
        let audit = world.confined("npm audit --registry https://inside.test:8443/npm/");
        assert!(!audit.err.contains("needs approval"), "{audit:?}");
        assert_eq!(each(&forge.requests()[2..3], "method"), ["POST"]);
        cannot_print(&world, "env; cat ~/.npmrc; grep -rs '' ~/.npm/_logs; true", TOKEN);
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_project_cannot_declare_a_credential() {
    with_token(|world, _| {
        world.confined("true").ok();
        world.write(".byleave/policy.toml", GITHUB.replace("api.github.com", "inside.test"));
        for done in [world.run("rules trust"), world.confined("touch ran")] {
            contains(&done.err, ".byleave/policy.toml");
            done.fails(125, "a project cannot set [[credential]]");
        }
        assert!(!world.has("ran"));
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_command_that_fails_for_a_dropped_variable_is_told_which_lines_to_add() {
    with_token(|mut world, _| {
        world.set("DEPLOY_TOKEN", TOKEN);
        let done = world.run(r#"exec --unattended -- bash -c 'test -n "$DEPLOY_TOKEN"'"#);
        assert!(!done.err.contains(TOKEN), "{done:?}");
        contains(&done.err, "DEPLOY_TOKEN");
        done.fails(1, "[[credential]]");
        // A failure that has nothing to do with the variable gets no such advice.
        let done = world.run("exec --unattended -- false");
        assert_eq!((done.status, done.err.as_str()), (1, ""));
    });
}

#[test]
#[ignore = "needs bubblewrap, gh, git, OpenSSH, OpenSSL and Python"]
fn github_needs_no_typing() {
    with_token(|world, forge| {
        set_credentials(&world, "");
        let list = "exec --unattended -- gh pr list";
        world.run(list).fails(4, "byleave rules add-credential github");
        world.run("rules add-credential github").ok();
        let policy = world.read("../.config/byleave/policy.toml");
        assert!(policy.starts_with(ALLOW_FORGE) && !policy.contains(TOKEN), "{policy}");
        contains(&policy, "[[credential]]");
        world.run(list).ok();
        assert_eq!(each(&forge.requests(), "secret"), [TOKEN]);
    });
}
