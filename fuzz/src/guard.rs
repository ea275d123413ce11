//! The write guard's paths. This builds a host and a sandbox for `byleave_guard::fuzzing` to look at.

use byleave_guard::fuzzing::{self, Sandbox};
use nix::sched::CloneFlags;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::{LazyLock, mpsc};

static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| {
    build_host();
    let (sender, receiver) = mpsc::channel();
    // The thread stands for a command that waits in a call.
    std::thread::spawn(move || {
        enter_sandbox();
        let directory = File::open("/h/w/d").unwrap();
        let thread = rustix::thread::gettid().as_raw_nonzero().get().unsigned_abs();
        sender.send(Sandbox { thread, descriptor: directory.as_raw_fd() }).unwrap();
        loop {
            std::thread::park();
        }
    });
    receiver.recv().unwrap()
});

/// `/h` is the home, and `/h/w` the workspace.
fn build_host() {
    for directory in ["/h/w/d/e", "/h/w/.git/hooks", "/h/w2", "/h/.ssh", "/private/.cache"] {
        fs::create_dir_all(directory).unwrap();
    }
    for file in ["w/f", "w/d/f", "w/.env", "w/.git/config", "w2/f", ".ssh/key", ".bashrc", "shown"]
    {
        fs::write(format!("/h/{file}"), "").unwrap();
    }
    let links =
        [("up", ".."), ("in", "d/e"), ("abs", "/h/w/d"), ("out", "/h/.ssh"), ("loop", "loop")];
    for (name, target) in links {
        std::os::unix::fs::symlink(target, format!("/h/w/{name}")).unwrap();
    }
}

fn mount_memory(path: &str) {
    fs::create_dir(path).unwrap();
    mount::mount("tmpfs", path, "tmpfs", MountFlags::empty(), None).unwrap();
}

fn make_read_only(path: &str) {
    let flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    mount::mount_remount(path, flags, "").unwrap();
}

/// As in a real one, the home is a private one, the workspace is read-only, its secret is covered, one more file is
/// shown, and `/tmp` is writable.
fn enter_sandbox() {
    nix::sched::unshare(CloneFlags::CLONE_NEWNS).unwrap();
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    mount_memory("/new");
    mount_memory("/new/tmp");
    for directory in ["/new/h", "/new/proc", "/private/w"] {
        fs::create_dir(directory).unwrap();
    }
    for file in ["/new/cover", "/private/shown"] {
        fs::write(file, "").unwrap();
    }
    mount::mount_bind_recursive("/proc", "/new/proc").unwrap();
    mount::mount_bind("/private", "/new/h").unwrap();
    let shown =
        [("/h/w", "/new/h/w"), ("/h/shown", "/new/h/shown"), ("/new/cover", "/new/h/w/.env")];
    for (source, place) in shown {
        mount::mount_bind(source, place).unwrap();
        make_read_only(place);
    }
    make_read_only("/new");
    std::env::set_current_dir("/new").unwrap();
    rustix::process::pivot_root(".", ".").unwrap();
    mount::unmount(".", UnmountFlags::DETACH).unwrap();
    std::env::set_current_dir("/h/w").unwrap();
}

pub fn check(input: &[u8]) {
    fuzzing::check(&SANDBOX, input);
}
