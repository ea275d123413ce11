//! Large and unusual workspaces.

use crate::support::{BYLEAVE, Running, SECRET, World, contains};

/// Runs a script in namespaces of its own, where it can mount and set limits. All that it starts ends with it.
fn in_namespaces(world: &World, script: &str) -> String {
    let mut command = world.program("unshare");
    command.args(["--map-root-user", "--mount-proc", "--pid", "--kill-child", "bash", "-ec"]);
    Running::start(command.arg(script).env("BYLEAVE", BYLEAVE), b"").done().ok()
}

/// For each of the broker's inotify instances, how many directories it watches.
fn watches(world: &World) -> Vec<usize> {
    let pid = world.run("broker status --json").json()["pid"].as_u64().unwrap();
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap();
    let infos = descriptors.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok());
    let in_project = format!("ino:{:x} ", inode(&world.project));
    let watching = infos.filter(|info| info.contains("inotify wd") && info.contains(&in_project));
    watching.map(|info| info.matches("inotify wd").count()).collect()
}

fn inode(path: &std::path::Path) -> u64 {
    std::os::unix::fs::MetadataExt::ino(&path.metadata().unwrap())
}

#[test]
fn scans_and_undo_share_one_watch_for_each_directory() {
    let world = World::new();
    world.write("a/b/file", "").confined("true").ok();
    world.policy("[secrets]\npaths = [\"*.token\"]").confined("true").ok();
    assert_eq!(watches(&world), [3]);
}

#[test]
#[ignore = "needs unshare"]
fn most_watches_are_left_to_the_user_and_unwatched_directories_still_count() {
    // The limit of an enclosing user namespace cannot be read, so byleave has to run into it.
    for wrapper in ["", "unshare --map-user=1000 --map-group=1000"] {
        let world = World::new();
        world.host("mkdir -p node_modules/p{1..600} target/d{1..600} src/d{1..300}");
        world.write(".gitignore", "target\n").write("src/d300/file", "old").write(
            "../steps.sh",
            r#"
            "$BYLEAVE" exec -- true
            for directory in target/d600 src/d300; do cp .env $directory/.env; done
            echo 'cat */*/.env; echo new > src/d300/file' | "$BYLEAVE" exec --unattended -- bash
            "$BYLEAVE" diff
            cat /proc/[0-9]*/fdinfo/* 2> /dev/null | grep -c '^inotify wd'
            "#,
        );
        let limit = "echo 1000 > /proc/sys/user/max_inotify_watches";
        let said = in_namespaces(&world, &format!("{limit}; {wrapper} bash -e ~/steps.sh"));
        assert!(!said.contains("hunter2"), "{said}");
        contains(&said, "+new");
        let taken: usize = said.lines().last().unwrap().parse().unwrap();
        assert!((1..=250).contains(&taken), "byleave took {taken} of 1,000 watches");
    }
}

#[test]
#[ignore = "needs unshare, bindfs and /dev/fuse"]
fn a_secret_made_on_the_other_side_of_a_shared_folder_is_hidden() {
    let world = World::new();
    world.write("../behind/sub/plain", "visible\n").host("mkdir share");
    let script = r#"
        look() { echo 'cat share/sub/plain share/sub/.env; true' | "$BYLEAVE" exec --unattended -- bash; }
        look
        bindfs --no-allow-other ~/behind share
        look
        cp .env ~/behind/sub/.env
        look
    "#;
    let said = in_namespaces(&world, script);
    assert_eq!(world.read("../behind/sub/.env"), SECRET);
    assert_eq!(said.matches("visible").count(), 2, "{said}");
    assert!(!said.contains("hunter2"), "{said}");
}

#[test]
#[ignore = "needs git"]
fn thousands_of_secrets_are_hidden_but_not_a_tracked_one() {
    let world = World::with_git();
    for index in 0..2500 {
        world.write(&format!("s{index}/.env"), SECRET);
    }
    world.write("tracked/.env", "PUBLIC=1\n").host("git add tracked");
    let seen = world.confined("cat */.env").ok();
    assert!(!seen.contains("hunter2"));
    contains(&seen, "PUBLIC=1");
}

#[test]
#[ignore = "needs git"]
fn more_nested_repositories_than_the_usual_descriptors_are_all_protected() {
    let world = World::new();
    world.host("git init -q --template= ~/seed; for n in {1..1100}; do cp -r ~/seed r$n; done");
    world.write(
        "count.sh",
        "for r in r[0-9]*; do true >> $r/.git/config; done 2>&1 | grep -c 'config: Permission denied'",
    );
    let said =
        world.host(&format!("ulimit -Sn 1024; {BYLEAVE} exec --unattended -- bash count.sh"));
    assert_eq!(said, "1100\n");
}
