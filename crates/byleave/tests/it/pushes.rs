//! What a push from the sandbox asks, and what then reaches the remote.

use crate::remotes::{ALLOW_FEATURES, BOTH, COMMIT, over};
use crate::support::forge::{ALLOW_FORGE, url};
use crate::support::person::each;
use crate::support::{World, contains, text};
use serde_json::json;

fn commit_id(world: &World, name: &str) -> String {
    world.host(&format!("git rev-parse {name}")).trim().into()
}

#[test]
#[ignore = "needs bubblewrap, git, git-lfs, OpenSSH, OpenSSL and Python"]
fn large_files_leave_only_after_the_yes() {
    over(BOTH, |world, forge, _| {
        world.host("git lfs install && git lfs track '*.bin' && echo large > a.bin");
        let before = forge.contents(world);
        let running = world.start_attended(&format!(
            "set -e; git add .gitattributes a.bin; {COMMIT} large; git push -q origin main"
        ));
        let (requests, done) = world.attend(running, |request| {
            assert_eq!(forge.contents(world), before);
            world.allow(request);
        });
        done.ok();
        assert_eq!(forge.inspect(world, "git log -1 --format=%s; cat large/*"), "large\nlarge\n");
        assert_eq!(each(&requests, "title"), ["Push to origin"]);
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_push_asks_once_and_shows_each_ref_and_its_commits() {
    over(&["ssh", "https", "http"], |world, forge, transport| {
        let (old, before) = (commit_id(world, "main"), forge.contents(world));
        // Git sends a pack of more than a megabyte in chunks.
        world.host(&format!(
            "set -e; {COMMIT} 'Mend the roof'; git switch -qc feat/a
            head -c 3M /dev/urandom > noise; git add noise; {COMMIT} 'Paint the door'"
        ));
        let running = world.start_attended("git push -qu origin feat/a main");
        let (requests, done) = world.attend(running, |request| {
            assert_eq!(forge.contents(world), before);
            let shown = world.show(request);
            contains(&shown, "Mend the roof");
            contains(&shown, "Paint the door");
            world.allow(request);
        });
        done.ok();
        let pushed = forge.inspect(world, "git rev-parse feat/a main");
        assert_eq!(world.host("git rev-parse feat/a main"), pushed);
        assert_eq!(world.host("git rev-parse @{u} origin/main"), pushed);

        assert_eq!(each(&requests, "title"), ["Push to origin"]);
        let mut effects = requests[0]["effects"].as_array().unwrap().clone();
        effects.sort_by_key(|effect| text(&effect["reference"]).to_owned());
        assert_eq!(each(&effects, "reference"), ["refs/heads/feat/a", "refs/heads/main"]);
        assert_eq!(each(&effects, "change"), ["create", "advance"]);
        assert_eq!(effects[0]["new"], commit_id(world, "feat/a"));
        let advance = json!({
            "kind": "push", "remote": "origin", "url": url(transport, "app"), "reference": "refs/heads/main",
            "old": old, "new": commit_id(world, "main"), "change": "advance",
        });
        assert_eq!(effects[1], advance);
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn what_is_pushed_is_what_was_shown() {
    over(BOTH, |world, forge, _| {
        world.host(&format!("git switch -qc feat/a && {COMMIT} shown"));
        let running = world.start_attended("git push -q origin feat/a");
        let (requests, done) = world.attend(running, |request| {
            world.host(&format!("{COMMIT} unseen"));
            world.allow(request);
        });
        done.ok();
        assert_eq!(forge.inspect(world, "git log --format=%s feat/a"), "shown\nfirst\n");
        assert_eq!(each(&requests, "title"), ["Push to origin"]);
        assert!(!forge.contents(world).contains(&commit_id(world, "feat/a")));
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_rejected_push_fails_with_the_persons_message() {
    over(BOTH, |world, forge, _| {
        let before = forge.contents(world);
        let running = world.start_attended(&format!("{COMMIT} hasty; git push origin main"));
        let (requests, done) =
            world.attend(running, |request| world.reject(request, "-m 'Use a branch.'"));
        done.fails(1, "Use a branch.");
        assert_eq!(each(&requests, "title"), ["Push to origin"]);
        assert_eq!(forge.contents(world), before);
        assert_eq!(world.host("git log --format=%s origin/main"), "first\n");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_saved_answer_covers_the_branchs_siblings_and_no_other_branch() {
    over(&["ssh"], |world, forge, _| {
        let running = world.start_attended(&format!("{COMMIT} a; git push -q origin HEAD:feat/a"));
        let (requests, done) = world.attend(running, |request| {
            contains(&world.allow_with(request, "--for always").ok(), "push origin:feat/*");
        });
        done.ok();
        world.confined(&format!("{COMMIT} b; git push -q origin HEAD:feat/a HEAD:feat/b")).ok();
        assert_eq!(forge.inspect(world, "git log --format=%s feat/b"), "b\na\nfirst\n");
        assert_eq!(requests.len(), 1);

        let before = forge.contents(world);
        world.confined("git push origin HEAD:feat/c HEAD:main").fails(1, "needs approval");
        assert_eq!(forge.contents(world), before);
    });
}

/// Puts `feat/a` on the forge, and rewrites its commit here.
fn rewrite_a_pushed_branch(world: &World) {
    world.host(&format!(
        "set -e; git switch -qc feat/a; {COMMIT} draft; git push -q origin feat/a; {COMMIT} final --amend"
    ));
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn forcing_and_deleting_ask_despite_a_rule_and_cannot_be_saved() {
    over(BOTH, |world, forge, _| {
        rewrite_a_pushed_branch(world.policy([ALLOW_FORGE, ALLOW_FEATURES].concat()));
        let (forcing, _) = world.allowing("git push -q --force-with-lease origin feat/a");
        assert_eq!(forge.inspect(world, "git log --format=%s feat/a"), "final\nfirst\n");
        let (deleting, _) = world.allowing("git push -q origin --delete feat/a");
        assert_eq!(forge.inspect(world, "git branch"), "* main\n");

        let requests = [forcing, deleting].concat();
        assert_eq!(each(&requests, "title"), ["Force-push to origin", "Delete from origin"]);
        for (request, change) in requests.iter().zip(["force", "delete"]) {
            assert_eq!(each(request["effects"].as_array().unwrap(), "change"), [change]);
            assert_eq!(request["scope"], json!([]));
        }
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_forced_push_lists_what_the_remote_loses_or_says_that_it_cannot() {
    over(BOTH, |world, forge, _| {
        rewrite_a_pushed_branch(world);
        let shown = || {
            let running = world.start_attended("git push -qf origin feat/a");
            let request = world.request();
            let shown = world.show(&request);
            world.reject(&request, "");
            running.done().fails(1, "The user rejected this");
            shown
        };
        let known = shown();
        let (gained, lost) = known.split_once("feat/a LOSES:").unwrap();
        assert!(gained.contains(" final ") && lost.contains(" draft "), "{known}");
        assert!(!known.contains("cannot be listed"), "{known}");

        forge.inspect(
            world,
            "git branch -f feat/a $(git commit-tree -m theirs -p feat/a feat/a^{tree})",
        );
        contains(&shown(), "may LOSE commits that cannot be listed");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_rule_can_allow_forcing_and_deleting() {
    over(&["ssh"], |world, forge, _| {
        rewrite_a_pushed_branch(
            world.policy([ALLOW_FORGE, ALLOW_FEATURES, "force = true"].concat()),
        );
        world.confined("git push -qf origin feat/a").ok();
        assert_eq!(forge.inspect(world, "git log --format=%s feat/a"), "final\nfirst\n");
        world.confined("git push -q origin :feat/a").ok();
        assert_eq!(forge.inspect(world, "git branch"), "* main\n");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn another_clones_origin_is_called_by_its_url() {
    over(BOTH, |world, forge, transport| {
        forge.create(world, "other");
        let other = url(transport, "other");
        let (requests, out) = world.policy([ALLOW_FORGE, ALLOW_FEATURES].concat()).allowing(&format!(
            "set -e; cd $(mktemp -d); git clone -q {other} .; {COMMIT} a; git push -q origin HEAD:feat/a
            git ls-remote origin"
        ));
        contains(&out, "refs/heads/feat/a");
        assert_eq!(requests.len(), 1, "{requests:?}");
        assert_eq!(each(requests[0]["effects"].as_array().unwrap(), "remote"), [other]);
    });
}

#[test]
#[ignore = "needs bubblewrap, git, OpenSSH, OpenSSL and Python"]
fn a_merge_shows_the_commits_that_the_remote_has_on_another_branch() {
    over(BOTH, |world, _, _| {
        world.host(&format!(
            "set -e; git switch -qc feat/a; {COMMIT} 'Paint the door'; git push -q origin feat/a
            git switch -q main; git merge -q --no-ff -m Merged feat/a"
        ));
        let (requests, done) =
            world.attend(world.start_attended("git push -q origin main"), |request| {
                contains(&world.show(request), "Paint the door");
                world.allow(request);
            });
        done.ok();
        assert_eq!(each(&requests, "title"), ["Push to origin"]);
    });
}

#[test]
#[ignore = "needs bubblewrap, git, git-lfs, OpenSSH, OpenSSL and Python"]
fn large_files_follow_a_push_that_is_redirected() {
    over(&["https"], |world, forge, _| {
        world.host(&format!(
            "set -e; git remote set-url origin {}; git lfs install; git lfs track '*.bin'; echo large > a.bin
            git add .gitattributes a.bin; {COMMIT} large",
            url("https", "renamed")
        ));
        world.allowing("git push -q origin main");
        assert_eq!(forge.inspect(world, "git log -1 --format=%s; cat large/*"), "large\nlarge\n");
    });
}
