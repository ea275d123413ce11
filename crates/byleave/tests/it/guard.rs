//! The write guard changes files as the kernel would, and never a protected one.

use crate::support::isolation::as_ordinary_user;
use crate::support::{SECRET, World, contains, until};
use rustix::process::Signal;

const FILE_CALLS: &str =
    concat!("/usr/bin/python3 ", env!("CARGO_MANIFEST_DIR"), "/tests/data/file_calls.py");

#[track_caller]
fn assert_same_lines(left: &str, right: &str) {
    let difference = left.lines().zip(right.lines()).find(|(left, right)| left != right);
    assert_eq!((difference, left.lines().count()), (None, right.lines().count()));
}

#[test]
#[ignore = "needs bubblewrap and Python"]
fn random_calls_give_the_same_results_and_trees_and_undo_takes_them_back() {
    as_ordinary_user(|| {
        let world = World::new();
        let seed = std::env::var("SEED").unwrap_or("1".into());
        world.host(&format!("cp {} calls.py", FILE_CALLS.split_once(' ').unwrap().1));
        let calls = |phase: &str, count: u32, side: &str| {
            format!("/usr/bin/python3 calls.py calls {phase}{seed} {count} {side}/{{1..30}}")
        };
        world.host(&format!("{}; {}", calls("a", 100, "inside"), calls("a", 100, "outside")));
        let tree = |arguments: &str| world.host(&format!("{FILE_CALLS} tree {arguments}"));
        let first = tree("inside");

        let (inside, outside) =
            (world.confined(&calls("b", 300, "inside")), world.host(&calls("b", 300, "outside")));
        assert_eq!(inside.err, "");
        assert_same_lines(&inside.ok(), &outside);
        assert!(outside.lines().filter(|line| line.ends_with(" None")).count() > 1000);
        assert_same_lines(&tree("--exact inside"), &tree("--exact outside"));

        let second = tree("inside");
        for expected in [first, second] {
            let said = world.run("undo --yes").ok();
            assert!(!said.contains("left alone"), "{said}");
            assert_same_lines(&tree("inside"), &expected);
        }
        world.host("chmod -R u+rwX .");
    });
}

#[test]
#[ignore = "needs bubblewrap and CPython's tests"]
fn cpythons_file_tests_pass_inside_as_they_do_outside() {
    as_ordinary_user(|| {
        let world = World::new();
        let line = "mkdir -p tmp; TMPDIR=$PWD/tmp /usr/bin/python3 -m unittest -v \
            test.test_{os,posix,shutil,tempfile,pathlib,fileio,glob,dbm_dumb,zipimport,mailbox} 2>&1 || true";
        let passed = |output: String| {
            assert!(!output.contains("byleave: "), "{output}");
            let names = output.lines().filter(|line| line.ends_with(" ... ok"));
            names.collect::<Vec<_>>().join("\n")
        };
        let (outside, inside) = (passed(world.host(line)), passed(world.confined(line).ok()));
        assert_same_lines(&inside, &outside);
        assert!(inside.lines().count() > 1400);
    });
}

#[test]
#[ignore = "needs git and Python"]
fn threads_that_swap_paths_and_links_never_change_a_protected_file() {
    let world = World::with_git();
    world.write(".claude/settings.json", "{}").write(".envrc", "old").write("plain/x", "");
    world.write("swap.py", include_str!("../data/swap_paths.py"));
    world.host("git remote add origin https://example.test/x");
    world.host("mkdir -p directory node_modules/package; ln -s .claude link; ln -s plain/x file");
    let protected = "for file in .claude/* .envrc .env .git/config .git/hooks/* ../notes/*; do
        stat -c '%n %s' $file; cat $file; done; stat -c %a .claude/* .envrc";
    let before = world.host(protected);
    // Two sessions have a guard each, and those take turns too.
    let running = [(); 2].map(|()| world.start("exec --unattended -- /usr/bin/python3 swap.py 4"));
    let written = running.map(|running| running.done().ok()).concat();
    assert_same_lines(&world.host(protected), &before);
    assert!(!world.has("escaped") && !world.has("package/.envrc"));
    ["directory/settings.json", "file"].iter().for_each(|path| contains(&written, path));
}

#[test]
#[ignore = "needs Python"]
fn threads_that_race_each_other_never_meet_the_read_only_mount() {
    let script = r#"/usr/bin/python3 - <<'END'
import errno, os, threading
errors = set()
def repeat(call, *arguments):
    for _ in range(1000):
        try: call(*arguments)
        except OSError as error: errors.add(errno.errorcode[error.errno])
def write(name, flags): os.close(os.open(name, os.O_WRONLY | flags))
work = [(os.mkdir, "o"), (os.mkdir, "o/a"), (os.rmdir, "o/a"), (os.rmdir, "o"), (os.chmod, "o/a", 0o755),
    (write, "o/f", os.O_CREAT | os.O_EXCL), (write, "o/f", 0), (os.link, "o/f", "o/g"), (os.rename, "o/g", "o/f"),
    (os.unlink, "o/f"), (os.unlink, "o/g")]
threads = [threading.Thread(target=repeat, args=each) for each in work]
[thread.start() for thread in threads]; [thread.join() for thread in threads]
print(*sorted(errors - {"ENOTEMPTY"}))
END"#;
    assert_eq!(World::new().confined(script).ok(), "EEXIST ENOENT\n");
}

#[test]
#[ignore = "needs Python"]
fn a_socket_keeps_its_name_and_a_new_program_starts_at_once() {
    let script = r#"mkdir run; ln -s run link; /usr/bin/python3 - <<'END'
import os, socket, subprocess
for name in ["a", "./run/b", os.getcwd() + "/run/c", "link/d"]:
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind(name); server.listen(); client.connect(name)
    print(server.getsockname() == name)
program = open("/bin/true", "rb").read()
for _ in range(200):
    descriptor = os.open("true", os.O_WRONLY | os.O_CREAT, 0o755)
    os.write(descriptor, program); os.close(descriptor)
    subprocess.run("./true", check=True)
END"#;
    assert_eq!(World::new().confined(script).ok(), "True\nTrue\nTrue\nFalse\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_sandbox_inside_can_work_on_the_workspace_under_another_name() {
    as_ordinary_user(|| {
        let world = World::new();
        world.write("src/a", "");
        let inner = "bwrap --unshare-user --uid 0 --gid 0 --ro-bind /usr /usr --symlink usr/lib /lib \
            --symlink usr/lib64 /lib64 --bind src /work --chdir /work /usr/bin/bash -c";
        let work = "echo new > b; mkdir /work/c; mv a c; chown 0:0 c; echo x > .envrc";
        world.confined(&format!("{inner} '{work}'")).fails(1, "src/.envrc");
        assert_eq!(world.host("find src | sort"), "src\nsrc/b\nsrc/c\nsrc/c/a\n");
    });
}

#[test]
fn a_hard_link_writes_through_only_to_ordinary_files_inside() {
    let world = World::new();
    world.write("one", "old\n").write(".envrc", "old\n");
    world.host("ln one two; ln ../notes/todo.txt shared; ln .envrc alias");
    contains(
        &world.confined("echo new >> two; chmod 600 shared; echo new >> shared").err,
        "shared was a hard link",
    );
    world.confined("echo new >> alias").fails(1, "which is also");
    world.confined("ln .env copy").fails(1, "changes a secret");
    assert_eq!(
        ["one", "shared", "../notes/todo.txt", ".envrc", ".env"].map(|path| world.read(path)),
        ["old\nnew\n", "outside\nnew\n", "outside\n", "old\n", SECRET]
    );
    assert_eq!(world.host("stat -c %a ../notes/todo.txt"), world.host("stat -c %a one"));
}

#[test]
#[ignore = "needs Python"]
fn a_call_that_waits_holds_up_no_other_and_gives_way_to_ctrl_c() {
    let world = World::new();
    let script = "import os, signal, threading, time
signal.signal(signal.SIGUSR1, lambda *_: None)
signal.signal(signal.SIGINT, signal.default_int_handler)
def beside():
    while not os.path.exists('go'): time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGUSR1)
    open('beside', 'w').close()
threading.Thread(target=beside, daemon=True).start()
try: os.mkdir('.claude')
except KeyboardInterrupt: open('interrupted', 'w').close(); time.sleep(600)";
    let job = world.write("wait.py", script).start("exec --wait 600 -- /usr/bin/python3 wait.py");
    let request = world.request();
    world.write("go", "").appears("beside");
    assert_eq!(world.state(&request), "waiting");
    job.signal(Signal::INT);
    world.appears("interrupted");
    until(
        || "the request to be withdrawn".into(),
        || (world.state(&request) != "waiting").then_some(()),
    );
    assert!(!world.has(".claude"));
}

#[test]
#[ignore = "needs Python"]
fn a_descriptor_that_the_kernel_does_not_know_leads_nowhere() {
    let script = r#"python3 -c '
import ctypes, errno, os, socket, struct
os.dup2(os.open(".", os.O_RDONLY), 7)
places = [(f"/proc/self/fd/{name}/new", None) for name in ["-8", "+7", "07"]] + [("new", -8)]
for path, base in places:
    try: os.mkdir(path, dir_fd=base)
    except OSError as error: print(errno.errorcode[error.errno])
libc = ctypes.CDLL(None, use_errno=True)
libc.connect(-8, struct.pack("=HH4B8x", socket.AF_INET, 1, 127, 0, 0, 1), 16)
print(errno.errorcode[ctypes.get_errno()])
os.mkdir("/proc/self/fd/7/made")'"#;
    let world = World::new();
    assert_eq!(world.confined(script).ok(), "ENOENT\nENOENT\nENOENT\nEBADF\nEBADF\n");
    assert!(world.has("made") && !world.has("new"));
}
