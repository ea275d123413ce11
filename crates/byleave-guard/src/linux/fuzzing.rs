//! The fuzz target for the guard's paths. It holds what the guard finds against what the kernel finds in the sandbox.
//!
//! The input is a byte of flags, a path, a zero byte, and the target of the workspace's link `l`. That target is also
//! tried as the content of a `.git` file. `fuzz/src/guard.rs` builds the files and the mounts.
#![expect(clippy::unwrap_used, reason = "a panic is how a fuzz target reports a fault")]

use super::entry::{Entry, Sight, Stop, is_same_file};
use super::locate::{Aim, Locator};
use super::recent::Recent;
use super::thread::Thread;
use crate::boundary::{Boundary, Kind};
use crate::git_layout;
use byleave_assess::sensitive_paths::SensitivePaths;
use byleave_core::settings::PathLists;
use byleave_host::path::tidy;
use byleave_sandbox::Location;
use rustix::fs::{self, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock};

const WORKSPACE: &str = "/h/w";
const LINK: &str = "/h/w/l";

/// A thread whose current directory is the workspace, and its descriptor of the directory `d` in that.
pub struct Sandbox {
    pub thread: u32,
    pub descriptor: i32,
}

static BOUNDARY: LazyLock<Boundary> = LazyLock::new(|| Boundary {
    roots: vec![WORKSPACE.into()],
    granted: Vec::new(),
    readable: Vec::new(),
    approved_outside: Vec::new(),
    protected: Vec::new(),
    secrets: vec!["/h/w/.env".into()],
    denied: Vec::new(),
    redacted: Vec::new(),
    for_reading: Vec::new(),
    byleaves: Vec::new(),
    home: "/h".into(),
    private_home: Some("/private".into()),
    sensitive: SensitivePaths::new(&PathLists::default()),
    agent: Arc::default(),
});

pub fn check(sandbox: &Sandbox, input: &[u8]) {
    let Some((flags, rest)) = input.split_first() else { return };
    let mut parts = rest.split(|byte| *byte == 0).map(OsStr::from_bytes);
    let (path, target) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    // The thread shares its descriptors with the guard, as no command does, and the guard's own come and go.
    let is_guards_own = |name: &OsStr| {
        let number = name.to_str().and_then(|name| name.parse::<i32>().ok());
        number.is_some_and(|number| number > sandbox.descriptor)
    };
    if Path::new(path).iter().chain(Path::new(target)).any(is_guards_own) {
        return;
    }
    check_pointer(target);
    let _ = std::fs::remove_file(LINK);
    let _ = std::os::unix::fs::symlink(target, LINK);

    let aim = if flags & 1 == 0 { Aim::File } else { Aim::Name };
    let base = (flags & 2 != 0).then_some(sandbox.descriptor);
    let at = Location { base, path: path.into(), follows: aim == Aim::File && flags & 4 == 0 };
    let (recent, private_home) = (Recent::new().unwrap(), fs::stat("/private").unwrap());
    let thread = recent.thread(sandbox.thread).unwrap();
    let locator = Locator {
        thread: &thread,
        recent: &recent,
        private_home: Some(&private_home),
        agent: &BOUNDARY.agent,
        is_rooted_at_base: flags & 8 != 0,
    };
    let by_kernel = find_by_kernel(&thread, &at, aim, locator.is_rooted_at_base);
    // The second time, the guard knows the directory, and takes its short cut.
    let [first, second] = [(); 2].map(|()| match locator.entry(&at, aim) {
        Ok(entry) => {
            check_entry(&entry, by_kernel);
            Some(entry.path)
        }
        Err(Stop::Fail(error)) => {
            assert!(by_kernel.is_err(), "{at:?} exists, and the guard fails with {error}");
            None
        }
        Err(_) => None,
    });
    assert_eq!(first, second, "the short cut finds another file");
}

/// `XDEV` stands for a path through one of `/proc`'s links, which the kernel would follow as the fuzzer's own.
fn find_by_kernel(
    thread: &Thread,
    at: &Location,
    aim: Aim,
    is_rooted: bool,
) -> Result<Stat, Errno> {
    let start = if at.base.is_some() { "/h/w/d" } else { WORKSPACE };
    let (root, start) =
        if is_rooted { (thread.base(at.base)?, "/") } else { (thread.follow("root")?, start) };
    let mut path = Path::new(start).join(&at.path).into_os_string().into_encoded_bytes();
    // A call on a name does not follow a link there, even before a slash.
    while aim == Aim::Name && path.len() > 1 && path.ends_with(b"/") {
        path.pop();
    }
    let flags = OFlags::PATH | if at.follows { OFlags::empty() } else { OFlags::NOFOLLOW };
    loop {
        match fs::openat2(&root, &path[..], flags, Mode::empty(), ResolveFlags::IN_ROOT) {
            // Something on the machine was renamed or mounted meanwhile.
            Err(Errno::AGAIN) => {}
            opened => return fs::fstat(opened?),
        }
    }
}

fn check_entry(entry: &Entry, by_kernel: Result<Stat, Errno>) {
    let path = &entry.path;
    let directory = path.parent().unwrap();
    let real: PathBuf = directory.canonicalize().unwrap().join(entry.name());
    assert_eq!(real.as_os_str(), path.as_os_str(), "the path that is judged is not the real one");
    let held = fs::fstat(&entry.directory).unwrap();
    assert!(is_same_file(&held, &fs::stat(directory).unwrap()), "another directory is held");

    let is_inside = directory.starts_with(WORKSPACE);
    assert_eq!(BOUNDARY.root_of(path).is_some(), is_inside, "{path:?} and its root");
    if is_inside && entry.name() == ".envrc" {
        let is_dependency = path.iter().any(|name| name == "node_modules");
        assert!(is_dependency || BOUNDARY.settings_holding(path, Kind::File).is_some(), "{path:?}");
    }
    let has = |directory: &Path, name: &str| directory.join(name).exists();
    let role = git_layout::role(path, Kind::File, &has);
    assert!(role.is_some() || path != Path::new("/h/w/.git/config"));

    if BOUNDARY.secret_holding(path).is_some() {
        assert!(!entry.is_seen(), "the secret is taken for visible");
    }
    if entry.is_seen() {
        let is_shown = [WORKSPACE, "/h/shown", "/proc"].iter().any(|it| path.starts_with(it));
        assert!(is_shown, "{path:?} is taken for visible");
    }
    match (entry.sight, &entry.found, by_kernel) {
        (Sight::Covered | Sight::Missing, ..) | (.., Err(Errno::XDEV)) => {}
        (_, Some(found), Ok(status)) => assert!(is_same_file(&found.status, &status), "{path:?}"),
        (_, found, by_kernel) => assert!(
            found.is_none() && by_kernel.is_err_and(|error| error == Errno::NOENT),
            "the guard finds {path:?}, and the kernel {by_kernel:?}"
        ),
    }
}

/// Wherever the `.git` file lies, git has to be led into a git directory's own `modules` or `worktrees`.
fn check_pointer(content: &OsStr) {
    if !git_layout::is_harmless_pointer(content.as_bytes(), &BOUNDARY) {
        return;
    }
    let written = content.to_str().unwrap().strip_prefix("gitdir: ").unwrap();
    let target = tidy(&Path::new("/h/w/d/e").join(written.trim_end_matches(['\n', '\r'])));
    let inside = target.components().skip_while(|part| part.as_os_str() != ".git").nth(1);
    let is_guarded =
        matches!(inside, Some(Component::Normal(name)) if name == "modules" || name == "worktrees");
    assert!(is_guarded, "{content:?} leads git to {target:?}");
}
