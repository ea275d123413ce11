//! Plain git in the sandbox, against a real sshd and `git http-backend`.

use crate::support::forge::{ALLOW_FORGE, Forge, PASSWORD, cannot_print, url};
use crate::support::isolation::each_as_ordinary_user;
use crate::support::person::each;
use crate::support::{World, contains};

pub const BOTH: &[&str] = &["ssh", "https"];
pub const ALLOW_FEATURES: &str = "[[rule]]\ndecision = 'allow'\npush = ['origin:feat/*']\n";
pub const COMMIT: &str = "git commit -q --allow-empty -m";

/// Runs the test for each transport, with a policy that allows the connection.
pub fn over(transports: &[&str], test: impl FnOnce(&World, &Forge, &str)) {
    each_as_ordinary_user(transports, |transport| {
        let world = World::with_git();
        let forge = Forge::start(&world, &url(transport, "app"));
        test(world.policy(ALLOW_FORGE), &forge, transport);
    });
}

fn address(transport: &str) -> &'static str {
    match transport {
        "https" => "127.0.0.2:443",
        "http" => "127.0.0.2:80",
        _ => "127.0.0.2:22",
    }
}

/// Someone else changes a clone of their own, and pushes it.
fn colleague_pushes(world: &World, transport: &str, change: &str) {
    world.host(&format!(
        "set -e; git clone -q {} ~/theirs; cd ~/theirs; {change}; {COMMIT} theirs; git push -q",
        url(transport, "app")
    ));
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn fetch_pull_and_clone_ask_only_for_the_connection() {
    over(&["ssh", "scp", "https", "http"], |world, _, transport| {
        colleague_pushes(world, transport, "true");
        let (requests, out) = world.policy("").allowing(&format!(
            "set -e; git fetch -q; git log -1 --format=%s origin/main; git pull -q --ff-only
            cd $(mktemp -d); git clone -q {0} full; git clone -q --depth 1 {0} shallow
            git -C full log --format=%s; git -C shallow log --format=%s",
            url(transport, "app")
        ));
        assert_eq!(out, "theirs\ntheirs\nfirst\ntheirs\n");
        assert_eq!(world.host("git log --format=%s"), "theirs\nfirst\n");
        assert_eq!(each(&requests, "summary"), [address(transport)]);
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_remote_is_not_reached_without_leave() {
    over(BOTH, |world, forge, transport| {
        let done = world.policy("").confined("git ls-remote origin");
        contains(&done.err, address(transport));
        done.fails(128, "needs approval");
        assert_eq!((forge.requests().len(), forge.ssh_commands().as_str()), (0, ""));

        world.policy(format!("[[rule]]\ndecision = 'allow'\ndomain = ['{}']", address(transport)));
        contains(&world.confined("git ls-remote origin").ok(), "refs/heads/main");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn the_users_own_ssh_command_is_used() {
    over(&["ssh"], |world, _, _| {
        world.host("mv ~/.ssh/id_ed25519 ~/.ssh/work");
        world.confined("git ls-remote origin").fails(128, "Permission denied (publickey");
        world.host("git config core.sshCommand \"ssh -i $HOME/.ssh/work\"");
        contains(&world.confined("git ls-remote origin").ok(), "refs/heads/main");
        world.host("git config core.sshCommand 'SSH_AUTH_SOCK= ssh -i ~/.ssh/work'");
        contains(&world.confined("git ls-remote origin").ok(), "refs/heads/main");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_name_that_leads_to_a_private_address_needs_leave_for_that_too() {
    over(&["ssh"], |world, forge, _| {
        world.policy("[[rule]]\ndecision = 'allow'\ndomain = ['*']");
        world
            .confined("git ls-remote git@inside.test:team/app.git")
            .fails(128, "not a public address");
        assert_eq!(forge.ssh_commands(), "");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_login_comes_from_netrc_or_from_a_helper_that_hears_that_it_has_worked() {
    over(&["https"], |world, _, _| {
        let helper =
            format!("#!/bin/sh\necho $1 >> ~/calls; echo username=dev; echo password={PASSWORD}\n");
        world
            .write("../helper", helper)
            .host("chmod +x ~/helper; git config --global credential.helper ~/helper");
        contains(&world.confined("git ls-remote origin").ok(), "refs/heads/main");
        assert_eq!(world.read("../calls"), "get\nstore\n");

        world.write("../.netrc", format!("machine 127.0.0.2 login dev password {PASSWORD}\n"));
        contains(&world.confined("git ls-remote origin").ok(), "refs/heads/main");
        assert_eq!(world.read("../calls"), "get\nstore\n");

        world.write("../.netrc", "machine 127.0.0.2 login old password expired\n");
        contains(&world.confined("git ls-remote origin").ok(), "refs/heads/main");
        assert_eq!(world.read("../calls"), "get\nstore\n".repeat(2));
    });
}

#[test]
#[ignore = "needs bubblewrap, curl, git, OpenSSH, OpenSSL and Python"]
fn the_login_posts_only_to_an_address_that_has_offered_a_fetch() {
    over(&["https"], |world, forge, _| {
        // Git's helper names the supervisor's address to the real one, which waits for its orders.
        let script = r#"sleep 5 | "$(git --exec-path)/git-remote-https" origin https://127.0.0.2/api/files &
            until address=$(cat /proc/[0-9]*/cmdline | grep -aom1 'http://127.0.0.1:[0-9]\+/[a-z0-9]\+/'); do sleep 0.05; done
            curl -s --json '{}' "${address}git-upload-pack""#;
        world.write("post.sh", script);
        contains(&world.confined("sh post.sh").ok(), "git can only fetch and push");
        assert_eq!(forge.requests().len(), 0);
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_remote_is_trusted_only_as_the_user_trusts_it() {
    each_as_ordinary_user(&["https"], |transport| {
        let mut world = World::with_git();
        let forge = Forge::start(&world, &url(transport, "app"));
        world.policy(ALLOW_FORGE).host("git config --global --unset http.sslCAInfo");
        world.confined("git ls-remote origin").fails(128, "certificate");
        assert_eq!(forge.requests().len(), 0);
        world.set("GIT_SSL_CAINFO", world.path("../authority.pem"));
        contains(&world.confined("git ls-remote origin").ok(), "refs/heads/main");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn submodules_are_fetched_by_absolute_and_relative_urls() {
    over(BOTH, |world, forge, transport| {
        forge.create(world, "near");
        forge.create(world, "far");
        let add = format!(
            "git submodule -q add ../near.git; git submodule -q add {}",
            url(transport, "far")
        );
        colleague_pushes(world, transport, &add);
        let script = format!(
            "set -e; git pull -q --ff-only; git submodule -q update --init; cat {{near,far}}/README.md
            cd $(mktemp -d); git clone -q --recurse-submodules {} .; cat {{near,far}}/README.md",
            url(transport, "app")
        );
        assert_eq!(world.confined(&script).ok(), "hello\n".repeat(4));
        assert_eq!(world.host("git status --short -uno; git -C near log --format=%s"), "first\n");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, git-lfs, OpenSSH, OpenSSL and Python"]
fn large_files_are_fetched() {
    over(BOTH, |world, _, transport| {
        world.host("git lfs install");
        colleague_pushes(world, transport, "git lfs track '*.bin'; echo large > a.bin; git add .");
        let script = format!(
            "set -e; git pull -q --ff-only; cat a.bin; cd $(mktemp -d); git clone -q {} .; cat a.bin",
            url(transport, "app")
        );
        assert_eq!(world.confined(&script).ok(), "large\nlarge\n");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_login_in_gits_configuration_is_used_and_kept_but_cannot_be_read() {
    each_as_ordinary_user(&["url", "header", "global-url", "global-header"], |case| {
        let world = World::with_git();
        let forge = Forge::start(&world, &url("https", "app"));
        world.policy([ALLOW_FORGE, ALLOW_FEATURES].concat());
        let (site, basic) = (
            format!("https://dev:{PASSWORD}@127.0.0.2/"),
            world.host(&format!("printf dev:{PASSWORD} | base64 -w0")),
        );
        let header = format!("http.https://127.0.0.2/.extraHeader 'Authorization: Basic {basic}'");
        let (setting, file, secret) = match case {
            "url" => (format!("remote.origin.url {site}team/app.git"), ".git/config", PASSWORD),
            "header" => (header, ".git/config", basic.as_str()),
            "global-url" => {
                (format!("url.{site}.insteadOf https://127.0.0.2/"), "../.gitconfig", PASSWORD)
            }
            _ => (header, "../.gitconfig", basic.as_str()),
        };
        world.host(&format!(
            "rm ~/.git-credentials; git config --global --unset credential.helper; git config -f {file} {setting}"
        ));

        let work = "set -e; git fetch -q; git switch -qc feat/a; git push -qu origin feat/a; git config user.name x";
        world.confined(work).ok();
        assert_eq!(forge.inspect(&world, "git branch"), "  feat/a\n* main\n");
        contains(&world.read(file), secret);
        assert_eq!(
            world.host(
                "git fetch -q && git config --local user.name && git rev-parse --abbrev-ref @{u}"
            ),
            "x\norigin/feat/a\n"
        );
        let look =
            "cat .git/config ~/.gitconfig; git config --list; git remote -v; env; grep -rI '' .git";
        contains(&cannot_print(&world, look, secret), "TEAM/APP.GIT");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn neither_the_key_nor_the_password_enters_the_sandbox() {
    over(&["https"], |world, _, _| {
        let look = "GIT_TRACE_REDACT=0 GIT_TRACE_CURL=1 git ls-remote origin; cat ~/.git-credentials ~/.ssh/*; env
            printf 'url=https://127.0.0.2\\n' | GIT_TERMINAL_PROMPT=0 git credential fill";
        let seen = cannot_print(world, look, PASSWORD);
        contains(&seen, "REFS/HEADS/MAIN");
        let basic = world.host(&format!("printf dev:{PASSWORD} | base64 -w0")).to_uppercase();
        assert!(!seen.contains(&basic) && !seen.contains("PRIVATE KEY"), "{seen}");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn nothing_that_a_command_writes_into_a_clone_runs_outside() {
    over(BOTH, |world, forge, transport| {
        let (mark, origin) = (forge.path("ran").display().to_string(), url(transport, "app"));
        // A setting may break the git in the sandbox, so only the push with hooks has to succeed.
        let script = format!(
            r#"set -e; cd $(mktemp -d); git clone -q {origin} .; {COMMIT} a
            for hook in pre-push reference-transaction; do
                printf '#!/bin/sh\ntouch {mark}-hook; true' > .git/hooks/$hook; chmod +x .git/hooks/$hook
            done
            git push -q origin HEAD:feat/a
            try() {{ git config "$1" "$2"; git fetch -q || true; git push -q origin HEAD:feat/b || true; git config --unset "$1"; }}
            try core.sshCommand 'touch {mark}-login; ssh'
            try credential.helper '!touch {mark}-login; true'
            try remote.origin.uploadpack 'touch {mark}-remote; git-upload-pack'
            git config protocol.ext.allow always; git fetch 'ext::touch {mark}-url' || true"#
        );
        world.policy([ALLOW_FORGE, ALLOW_FEATURES].concat()).confined(&script).ok();
        assert_eq!(forge.inspect(world, "git log -1 --format=%s feat/a"), "a\n");
        let marks = || forge.inspect(world, "cd ../..; ls | grep ^ran; true");
        assert_eq!(marks(), "");
        assert!(!forge.ssh_commands().contains("touch"), "{}", forge.ssh_commands());

        // The same, with no sandbox.
        forge.inspect(world, "git branch -D feat/a");
        world.host(&format!("export TMPDIR=~/notes; {script}"));
        assert_eq!(marks(), "ran-hook\nran-login\nran-url\n");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_host_that_looks_like_an_option_is_refused_unasked() {
    over(&["ssh"], |world, forge, _| {
        let mark = forge.path("ran");
        let option = format!("-oProxyCommand=touch {}", mark.display()).replace('/', "%2F");
        for odd in [format!("ssh://{option}/app.git"), "-oProxyCommand=false:app.git".into()] {
            let running = world.start_attended(&format!(
                "cd $(mktemp -d); git init -q; git config -- remote.origin.url '{odd}'; git fetch"
            ));
            let (_, done) = world.attend(running, |request| panic!("asked: {request}"));
            done.fails(128, "-oProxyCommand");
        }
        assert!(!mark.exists());
    });
}

#[test]
fn a_remote_that_is_a_directory_outside_is_asked_for_as_one() {
    let world = World::with_git();
    world.host("git init -q --bare ~/origin.git && git remote add origin ~/origin.git");
    let asking = format!("exec --write {} -- git", world.path("../origin.git").display());
    world.run("exec -- git push origin main").fails(128, &format!("`byleave {asking} …`"));
    world.approved(&format!("{asking} push origin main")).1.ok();
    contains(&world.host("git -C ~/origin.git log --oneline main"), "first");
}
