//! Commits and tags that the sandbox has signed with the user's key.

use crate::support::forge::cannot_print;
use crate::support::isolation::each_as_ordinary_user;
use crate::support::{World, contains};

const SSH_KEY: &str = r#"ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/signing
    echo "test@example.com $(cat ~/.ssh/signing.pub)" > ~/.ssh/allowed_signers
    git config --global gpg.format ssh
    git config --global gpg.ssh.allowedSignersFile ~/.ssh/allowed_signers
    git config --global user.signingKey ~/.ssh/signing.pub"#;
/// With no `user.signingKey`, git finds the key by the committer's name.
const GPG_KEY: &str =
    "gpg -q --batch --passphrase '' --quick-generate-key 'Test <test@example.com>' ed25519 sign";

/// Runs the test for a user who signs with an SSH key, and for one who signs with GPG.
fn with_each_key(test: impl FnOnce(&World, &str)) {
    each_as_ordinary_user(&["ssh", "gpg"], |kind| {
        let world = World::with_git();
        world.host(&format!("set -e; {}", if kind == "ssh" { SSH_KEY } else { GPG_KEY }));
        test(&world, kind);
    });
}

#[test]
#[ignore = "needs bubblewrap, git, GnuPG and OpenSSH"]
fn commits_and_tags_are_signed_unasked_and_verify_on_the_host() {
    with_each_key(|world, _| {
        world.confined("git commit -qS --allow-empty -m signed && git tag -s v1 -m release").ok();
        world.host("git verify-commit HEAD && git verify-tag v1");
        assert_eq!(world.host("git log --format='%G? %s'"), "G signed\nN first\n");
    });
}

#[test]
#[ignore = "needs bubblewrap, git, GnuPG and OpenSSH"]
fn a_user_who_always_signs_gets_signed_rebases_and_merges() {
    with_each_key(|world, _| {
        world.host("git config --global commit.gpgSign true");
        let script = "set -e; git switch -qc topic; touch a; git add a; git commit -qm a
            git switch -q main; touch b; git add b; git commit -qm b
            git rebase -q main topic; git switch -q main; git merge -q --no-ff -m merged topic";
        world.confined(script).ok();
        assert_eq!(
            world.host("git log --topo-order --format='%G? %s'"),
            "G merged\nG a\nG b\nN first\n"
        );
    });
}

#[test]
#[ignore = "needs bubblewrap, git, GnuPG and OpenSSH"]
fn the_key_signs_nothing_else() {
    with_each_key(|world, kind| {
        // The arguments are git's own, so only the content can be the reason for the refusal.
        let sign = match kind {
            "ssh" => {
                r#""$(git config gpg.ssh.program || echo ssh-keygen)" -Y sign -n git -f "$(git config user.signingKey)" \
                $file && cat $file.sig"#
            }
            _ => {
                r#""$(git config gpg.program || echo gpg)" --status-fd=2 -bsau 'Test <test@example.com>' < $file"#
            }
        };
        let signing =
            |content: &str| world.confined(&format!("file=$(mktemp); {content} > $file; {sign}"));
        contains(&signing("git cat-file commit HEAD").ok(), "SIGNATURE-----");
        for content in ["echo 'I owe you a million.'", "echo 'tree of life'", "true"] {
            assert_eq!(signing(content).fails(126, "signs only commits and tags"), "");
        }
    });
}

#[test]
#[ignore = "needs bubblewrap, git, GnuPG and OpenSSH"]
fn the_key_stays_outside_the_sandbox() {
    with_each_key(|world, _| {
        let look = "git commit -qS --allow-empty -m signed; cat ~/.ssh/signing; gpg --batch -a --export-secret-keys; true";
        contains(&world.host(look), "PRIVATE KEY");
        cannot_print(world, look, "PRIVATE KEY");
        assert_eq!(world.host("git log --format=%G?"), "G\nG\nN\n");
    });
}

#[test]
#[ignore = "needs bubblewrap, git and GnuPG"]
fn a_command_cannot_choose_another_key_by_changing_the_committer() {
    each_as_ordinary_user(&["gpg"], |_| {
        let world = World::with_git();
        world.host(&format!("{GPG_KEY} && {}", GPG_KEY.replace("test@", "release@")));
        world.confined("git config user.email release@example.com").ok();
        world.confined("git commit -qS --allow-empty -m signed").fails(128, "user.signingkey");
        assert_eq!(world.host("git log --format=%s"), "first\n");
    });
}
