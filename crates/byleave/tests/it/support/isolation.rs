//! Runs a test again where it can reach nothing but its own loopback.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

const HOSTS: &str = "127.0.0.1 localhost\n127.0.0.2 inside.test\n";
const USER_ID: u32 = 1000;
/// Opens the namespace's low ports, since `gh` reaches GitHub only on 443, and then gives up the right that this takes.
const OPEN_LOW_PORTS: &str = "echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start \
    && exec setpriv --inh-caps=-all --ambient-caps=-all \"$@\"";

/// Runs the calling test again in a network namespace that has only loopback, where `inside.test` is 127.0.0.2.
/// There `BYLEAVE_TEST_ISOLATED` names a small disk of its own.
pub fn isolated(test: impl FnOnce()) {
    if is_inside() {
        return test();
    }
    let mut hosts = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut hosts, HOSTS.as_bytes()).unwrap();
    run_again(&["--ro-bind", hosts.path().to_str().unwrap(), "/etc/hosts"], &[], "");
}

/// As [`isolated`], but as an ordinary user, with an `/etc` that the test may change and every port to listen on.
/// Whatever it leaves running ends with it.
pub fn as_ordinary_user(test: impl FnOnce()) {
    each_as_ordinary_user(&[""], |_| test());
}

/// As [`as_ordinary_user`], once for each case, two at a time. All are tried, even if one fails.
pub fn each_as_ordinary_user(cases: &[&str], test: impl FnOnce(&str)) {
    if is_inside() {
        assert_eq!(rustix::process::geteuid().as_raw(), USER_ID);
        std::fs::write("/etc/hosts", HOSTS).unwrap();
        set_login_shell("/bin/bash");
        return test(&std::env::var("BYLEAVE_TEST_CASE").unwrap());
    }
    let waiting = std::sync::Mutex::new(cases.iter());
    let next = || waiting.lock().unwrap().next();
    let work = || {
        let attempts = std::iter::from_fn(next)
            .map(|case| (case, std::panic::catch_unwind(|| run_as_user(case))));
        attempts.filter(|(_, outcome)| outcome.is_err()).map(|(case, _)| *case).collect::<Vec<_>>()
    };
    let failed = std::thread::scope(|scope| {
        let named = std::thread::Builder::new().name(std::thread::current().name().unwrap().into());
        let other = named.spawn_scoped(scope, work).unwrap();
        [work(), other.join().unwrap()].concat()
    });
    assert!(failed.is_empty(), "these failed: {failed:?}");
}

/// Only inside [`as_ordinary_user`].
pub fn set_login_shell(shell: &str) {
    assert!(is_inside());
    let accounts =
        format!("root:x:0:0::/root:/bin/sh\ndev:x:{USER_ID}:{USER_ID}::/nonexistent:{shell}\n");
    std::fs::write("/etc/passwd", accounts).unwrap();
}

pub fn is_inside() -> bool {
    let is_inside = std::env::var_os("BYLEAVE_TEST_ISOLATED").is_some();
    if is_inside {
        let devices = std::fs::read_to_string("/proc/net/dev").unwrap();
        assert!(devices.lines().skip(2).all(|line| line.trim().starts_with("lo:")), "{devices}");
    }
    is_inside
}

/// Copies what every user may read, less any settings that this machine has for an agent.
fn copy_public(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in from.read_dir().unwrap().flatten() {
        let (metadata, name) = (entry.metadata().unwrap(), entry.file_name());
        let is_agents = byleave_agents::agents::ALL
            .iter()
            .any(|agent| name.to_string_lossy().split('-').any(|word| word == agent.name()));
        if metadata.mode() & 0o004 == 0 || is_agents || name == "hosts" {
            continue;
        }
        if metadata.is_symlink() {
            std::os::unix::fs::symlink(entry.path().read_link().unwrap(), to.join(name)).unwrap();
        } else if metadata.is_dir() {
            copy_public(&entry.path(), &to.join(name));
        } else if metadata.is_file() {
            std::fs::copy(entry.path(), to.join(name)).unwrap();
        }
    }
}

fn run_as_user(case: &str) {
    let etc = tempfile::tempdir_in("/var/tmp").unwrap();
    copy_public(Path::new("/etc"), etc.path());
    let (id, etc) = (USER_ID.to_string(), etc.path().to_str().unwrap());
    let user = ["--unshare-user", "--uid", &id, "--gid", &id, "--cap-drop", "ALL"];
    let own = ["--unshare-pid", "--proc", "/proc", "--bind", etc, "/etc"];
    let options = [&user[..], &own, &["--cap-add", "CAP_NET_ADMIN"]].concat();
    run_again(&options, &["sh", "-c", OPEN_LOW_PORTS, "sh"], case);
}

fn run_again(options: &[&str], launcher: &[&str], case: &str) {
    let disk = tempfile::tempdir_in("/var/tmp").unwrap();
    let output = Command::new("bwrap")
        .args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"])
        .args(options)
        .args(["--size", "500000000", "--tmpfs"])
        .arg(disk.path())
        .args(std::env::var_os("BYLEAVE_PICTURES").iter().flat_map(|_| ["--tmpfs", "/srv"]))
        .args(launcher)
        .arg(std::env::current_exe().unwrap())
        .args([
            "--exact",
            std::thread::current().name().unwrap(),
            "--include-ignored",
            "--show-output",
        ])
        .env("BYLEAVE_TEST_ISOLATED", disk.path())
        .env("BYLEAVE_TEST_CASE", case)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{case}\n{said}");
    print!("{said}");
}
