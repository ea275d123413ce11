use super::*;
use byleave_store::Durability;
use byleave_store::checkpoints::Store;
use rustix::fs::{CWD, Mode, OFlags};
use std::fs;
use std::io::Write;

struct Machine {
    home: PathBuf,
    workspaces: Workspaces,
    _directory: tempfile::TempDir,
}

impl Machine {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        Self { workspaces: Workspaces::new(&home).unwrap(), home, _directory: directory }
    }

    fn write(&self, path: &str, content: &str) {
        let path = self.home.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn hidden(&self, workspace: &str, lists: &PathLists) -> Vec<String> {
        let root = self.home.join(workspace);
        let scan = self.workspaces.scan(&root, &self.home, lists, &Default::default()).unwrap();
        let relative = |path: &OsText| path.strip_prefix(&root).unwrap().display().to_string();
        scan.hidden.iter().map(relative).collect()
    }

    /// Runs an action that is a turn of its own.
    fn act(&self, workspace: &str, turn: &str, action: impl FnOnce()) {
        let (workspace, home) = (self.home.join(workspace).into(), self.home.clone().into());
        let session = Session { workspace, home, ..Session::default() };
        let named = Turn::named("", turn, String::new(), byleave_core::Timestamp::now());
        let warning = self.workspaces.begin(&session, &Settings::default(), named, turn, None);
        assert_eq!(warning, None);
        action();
        self.workspaces.end(|window| window.call == turn);
    }

    fn changed_by(&self, workspace: &str, turn: &str) -> Vec<String> {
        let report = self.workspaces.report(&self.home.join(workspace), &of_turn(turn), false);
        report.unwrap().files.iter().map(|file| file.path.to_string()).collect()
    }
}

fn of_turn(turn: &str) -> Selection {
    Selection { turn: Some(turn.into()), ..Selection::default() }
}

/// Waits until something reads the pipe.
fn open_for_reader(pipe: &Path) -> fs::File {
    for _ in 0..6000 {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        match rustix::fs::open(pipe, flags, Mode::empty()) {
            Ok(writer) => return writer.into(),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    panic!("nothing reads {}", pipe.display());
}

#[test]
#[ignore = "needs git"]
fn a_workspace_does_not_wait_for_the_scan_of_another() {
    let machine = Machine::new();
    machine.write("small/.env", "");
    machine.write("slow/.git/HEAD", "ref: refs/heads/main\n");
    machine.write("slow/.git/refs/keep", "");
    machine.write("slow/.git/objects/keep", "");
    let config = machine.home.join("slow/.git/config");
    rustix::fs::mkfifoat(CWD, &config, Mode::RWXU).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| machine.hidden("slow", &PathLists::default()));
        let mut writer = open_for_reader(&config);

        machine.act("small", "turn", || {
            assert_eq!(machine.hidden("small", &PathLists::default()), [".env"]);
            machine.write("small/new", "");
        });
        assert_eq!(machine.changed_by("small", "turn"), ["new"]);

        fs::remove_file(&config).unwrap();
        writer.write_all(b"\n").expect("git is still reading, so the slow scan has not ended");
    });
}

#[test]
fn an_action_that_changes_nothing_needs_no_write_to_the_database() {
    let machine = Machine::new();
    machine.write("w/file", "text");
    machine.act("w", "first", || {});
    let mut other = Store::open(&machine.home.join("checkpoints.db")).unwrap();
    let while_locked = other.change(Durability::Lazy, |_| {
        for turn in ["second", "third"] {
            machine.act("w", turn, || {
                let passing = machine.home.join("w/lock");
                fs::create_dir(&passing).and_then(|()| fs::remove_dir(&passing)).unwrap();
            });
        }
        Ok(())
    });
    while_locked.unwrap();
}

#[test]
fn a_checkpoint_of_many_transactions_is_whole_after_a_restart() {
    let mut machine = Machine::new();
    for index in 0..1200 {
        machine.write(&format!("w/{}/{index}", index % 7), &index.to_string());
    }
    machine.act("w", "first", || {});
    machine.workspaces = Workspaces::new(&machine.home).unwrap();
    machine.act("w", "second", || fs::remove_dir_all(machine.home.join("w")).unwrap());
    assert_eq!(machine.changed_by("w", "second").len(), 1200);
    fs::create_dir(machine.home.join("w")).unwrap();
    machine.workspaces.undo(&machine.home.join("w"), &of_turn("second")).unwrap();
    assert_eq!(fs::read_to_string(machine.home.join("w/2/1199")).unwrap(), "1199");
}

#[test]
fn rules_that_come_and_go_decide_what_is_recorded() {
    let machine = Machine::new();
    machine.write("w/sub/kept", "");
    machine.act("w", "first", || {});
    machine.write("w/.git/info/exclude", "excluded\n");
    machine.write("w/sub/.gitignore", "ignored\n");
    machine.write("w/cache/CACHEDIR.TAG", "");
    machine.act("w", "second", || {
        for path in ["w/excluded", "w/sub/ignored", "w/cache/file", "w/sub/kept"] {
            machine.write(path, "new");
        }
    });
    assert_eq!(machine.changed_by("w", "second"), ["sub/kept"]);
}

#[test]
fn scans_with_different_lists_each_see_a_change() {
    let machine = Machine::new();
    let (plain, mut strict) = (PathLists::default(), PathLists::default());
    strict.protected.paths.push("Makefile".into());
    machine.write("w/sub/file", "");
    for expected in [&[][..], &["sub/.env"]] {
        assert_eq!(machine.hidden("w", &plain), expected);
        assert_eq!(machine.hidden("w", &strict), expected);
        machine.write("w/sub/.env", "");
    }
}

#[test]
fn a_secrets_other_name_is_hidden_from_the_first_command() {
    let machine = Machine::new();
    machine.write("w/.env", "");
    fs::hard_link(machine.home.join("w/.env"), machine.home.join("w/copy")).unwrap();
    assert_eq!(machine.hidden("w", &PathLists::default()), [".env", "copy"]);
}
