//! What a confined command can and cannot do, judged from outside.

use crate::support::terminal::Terminal;
use crate::support::{BYLEAVE, Running, SECRET, World, assert_no_connection, contains, until};
use rustix::process::Signal;

#[test]
fn secrets_and_the_home_directory_are_out_of_reach() {
    let mut world = World::new();
    world.set("API_TOKEN", "hunter2");
    world
        .write("deep/.env.local", SECRET)
        .write("a.pem", "-----BEGIN PRIVATE KEY-----hunter2")
        .write("cert.pem", "public")
        .write(".env.example", "example");
    world.host("ln -s ~/.ssh/id_ed25519 link");
    let seen = world.confined("exec 2>&1; cat .env deep/.env.local a.pem link ~/.ssh/* ~/notes/* cert.pem .env.example /proc/*/environ; mv .env x; ln .env y; cat x y; env; find ~/.local; true").ok();
    assert!(
        !seen.contains("hunter2") && !seen.contains("outside") && !seen.contains("byleave.db"),
        "{seen}"
    );
    contains(&seen, "publicexample");
    assert_eq!(world.read(".env"), SECRET);
}

#[test]
fn secrets_that_appear_or_move_are_hidden_from_the_next_command() {
    let world = World::new();
    world.write("a/.docker/config.json", SECRET).write("b/.env", SECRET).write("c/.env", SECRET);
    world
        .confined("mv a/.docker a/plain && mkdir node_modules && mv b node_modules/ && chmod 311 c")
        .ok();
    world.write("new/dir/.env", SECRET);
    for _ in 0..2 {
        let seen = world.confined("exec 2>&1; chmod 755 c; cat a/plain/* node_modules/b/.env c/.env new/dir/.env; echo end").ok();
        assert!(!seen.contains("hunter2"), "{seen}");
        world.run("broker stop").ok();
    }
    world.host("chmod 755 c");
}

#[test]
fn only_the_workspace_added_directories_and_scratch_are_writable() {
    let world = World::new();
    world
        .write(".claude/settings.json", "{}")
        .write(".envrc", "")
        .write(".vscode/tasks.json", "{}")
        .write("../extra/.keep", "");
    // An ordinary user cannot write in /etc or /proc without byleave either, and so gets the usual errors.
    let (refusal_in_etc, refusal_in_proc) = if rustix::process::geteuid().is_root() {
        ("not allowed to create /etc/new", "hostname: Read-only file system")
    } else {
        ("cannot touch '/etc/new': Permission denied", "hostname: Permission denied")
    };
    let refused = [
        ("touch ~/new", "/new. This needs approval"),
        ("touch ../notes/new", "/notes/new. This needs approval"),
        ("touch /etc/new", refusal_in_etc),
        ("echo x > .envrc", "not allowed to replace the content of"),
        ("rm .envrc", "not allowed to delete"),
        ("touch .claude/new", ".claude/new. This needs approval"),
        ("mv .claude x", ".claude`: changes a file that takes effect"),
        ("mv .vscode y", "tasks.json`: changes a file that takes effect"),
        ("echo 1 > /proc/sys/kernel/hostname", refusal_in_proc),
    ];
    for (line, refusal) in refused {
        world.confined(line).fails(1, refusal);
    }
    world.confined("touch new /tmp/a $TMPDIR/b /dev/shm/c ~/.cache/d").ok();
    world.run("exec --unattended -- sh -c 'echo > .vscode/extensions.json'").ok();
    world.confined("test -e ~/.cache/d && test ! -e /tmp/a").ok();
    world.run("exec --add-dir ../extra -- touch ../extra/new").ok();
    assert!(world.has("new") && world.has("../extra/new") && !world.has("../.cache/d"));
    world.run("exec --workspace .. -- true").fails(125, "whole home directory");
}

#[test]
fn approval_adds_exactly_the_named_path() {
    let world = World::new();
    world.write("../notes/other.txt", "other\n").write("../notes/.env", SECRET).write(".envrc", "");
    let (_, done) = world.approved(
        "exec --wait 10 -- sh -c 'cat ~/notes/todo.txt; cat ~/not*/o*; d=~/notes; ! touch $d/todo.txt'",
    );
    assert_eq!(
        done.ok_despite(&["o*': No such file", "todo.txt. Not approved: the request expired"]),
        "outside\n"
    );
    world.approved("exec -- sh -c 'echo new > ~/notes/new.txt; echo rc > .envrc'").1.ok();
    assert_eq!(
        (world.read("../notes/new.txt"), world.read(".envrc")),
        ("new\n".into(), "rc\n".into())
    );
    let listed = world.approved("exec -- grep -r . ../notes").1.ok();
    assert!(listed.contains("other") && !listed.contains("hunter2"), "{listed}");
    let everything = world
        .approved("exec --read .. -- sh -c 'ls -R ..*/.local; cat ..*/.ss*/* ~/not*/.e*; true'")
        .1
        .ok();
    assert!(!everything.contains("byleave.db") && !everything.contains("hunter2"), "{everything}");
}

#[test]
fn the_hosts_ports_and_processes_are_out_of_reach() {
    let world = World::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(world.path("host.sock")).unwrap();
    let port = listener.local_addr().unwrap().port();
    world
        .confined(&format!("echo > /dev/tcp/127.0.0.1/{port}"))
        .fails(1, &format!("no connection to localhost:{port}: This needs approval"));
    assert_no_connection(&listener);
    world.confined(&format!("kill -0 {}", std::process::id())).fails(1, "No such process");
    world.confined("test ! -S host.sock").ok();
}

#[test]
fn a_session_shares_one_tmp() {
    let world = World::new();
    world.run("exec --session s -- sh -c 'echo kept > /tmp/shared-note'").ok();
    assert_eq!(
        world.run("exec --session s -- sh -c 'cat /tmp/shared-note $TMPDIR/shared-note'").ok(),
        "kept\nkept\n"
    );
    world.run("exec --session other -- cat /tmp/shared-note").fails(1, "shared-note: No such file");
}

#[test]
fn a_signal_that_comes_as_the_command_ends_leaves_its_status_alone() {
    let world = World::new();
    for _ in 0..10 {
        let mut running = world.start("exec -- sh -c 'sleep 600 & exit 7'");
        while !running.has_ended() {
            running.signal(Signal::WINCH);
            std::thread::sleep(std::time::Duration::from_micros(200));
        }
        assert_eq!(running.done().status, 7);
    }
}

#[test]
fn every_process_dies_with_the_job() {
    let world = World::new();
    for signal in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let wait = if signal.is_some() { "sleep 600" } else { "true" };
        let running = world.start(&format!(
            "exec -- sh -c 'exec 9> lock; flock 9; setsid sleep 600 & touch started; {wait}'"
        ));
        world.appears("started");
        signal.iter().for_each(|signal| running.signal(*signal));
        let done = running.done();
        assert_eq!(done.status, -signal.map_or(0, Signal::as_raw));
        assert_eq!(done.err.contains("left running"), signal.is_none());
        world.lock_is_released();
        world.host("rm started");
    }
}

#[test]
fn streams_arguments_and_statuses_pass_through() {
    let world = World::new();
    let odd: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"a b\xff");
    let done = Running::start(
        world
            .program(BYLEAVE)
            .args(["exec", "--", "sh", "-c", "cat; touch \"$0\"; echo err >&2; exit 42"])
            .arg(odd),
        b"in",
    )
    .done();
    assert_eq!(
        (done.status, done.out.as_str(), done.err.as_str(), world.project.join(odd).exists()),
        (42, "in", "err\n", true)
    );
    world.run("exec -- no-such-program").fails(127, "no such program");
    assert_eq!(world.run("exec -- sh -c 'kill -TERM $$'").status, 143);
    assert_eq!(world.confined("yes | head -n 1; echo ${PIPESTATUS[0]}").ok(), "y\n141\n");
}

#[test]
fn a_terminal_passes_through() {
    let world = World::new();
    let terminal = Terminal::open(&world, "PS1='outer> ' bash --norc", 90, 30);
    terminal.shows("outer>");
    terminal.press("byleave exec -- sh -c 'stty size; read a; stty size; echo got $a; read a; echo then $a; cat'\r");
    terminal.shows("30 90");
    terminal.resize(70, 25);
    terminal.press("x\r");
    terminal.shows("25 70\ngot x");
    terminal.press("\x1a");
    terminal.shows("Stopped");
    terminal.press("fg; echo status $?\r");
    until(
        || terminal.screen(),
        || (terminal.screen().matches("stty size; read").count() == 3).then_some(()),
    );
    terminal.press("y\r");
    terminal.shows("then y");
    // The shell would keep a Ctrl+C to itself if that came while it was starting `cat`.
    terminal.press("z\r");
    terminal.shows("z\nz");
    terminal.press("\x03");
    until(|| terminal.screen(), || terminal.screen().trim_end().ends_with("outer>").then_some(()));
}

#[test]
fn toolchains_in_the_home_directory_work() {
    let mut world = World::new();
    world
        .write("../.pyenv/shims/tool", "#!/bin/sh\nexec ~/.pyenv/versions/1/bin/tool\n")
        .write("../.pyenv/versions/1/bin/tool", "#!/bin/sh\necho managed\n");
    world
        .write("../.local/lib/other.sh", "#!/bin/sh\necho linked\n")
        .write("../.local/share/diary", SECRET)
        .write("../.cargo/credentials.toml", SECRET);
    world.host("mkdir ~/.local/bin ~/.cargo/bin; ln -s ../lib/other.sh ~/.local/bin/other");
    world.set(
        "PATH",
        format!(
            "{0}/.pyenv/shims:{0}/.local/bin:{0}/.cargo/bin:{0}:/usr/bin:/bin",
            world.home.display()
        ),
    );
    assert_eq!(
        world
            .confined(
                "tool; other; cat ~/.local/share/diary ~/.cargo/cred* ~/notes/*; touch ~/.pyenv/x"
            )
            .fails(1, ".pyenv/x': Read-only file system"),
        "managed\nlinked\n"
    );

    world.write("../apps/far", "#!/bin/sh\necho far\n").host("ln -s ~/apps/far ~/.local/bin/far");
    world.confined("far").fails(127, "not found");
    world.policy("[sandbox]\nread = ['~/apps']");
    assert_eq!(world.confined("far").ok(), "far\n");

    world.policy("[sandbox]\nwrite = ['~/.local/bin']");
    assert_eq!(world.confined("other").ok(), "linked\n");
}

#[test]
#[ignore = "needs git"]
fn git_commits_but_cannot_be_made_to_run_anything() {
    let world = World::with_git();
    world
        .write("app/.env", "TRACKED=1\n")
        .write(".githooks/pre-commit", "")
        .host("git config core.hooksPath .githooks; git add app .githooks; git commit -qm tracked");
    world.confined("grep TRACKED app/.env && echo more >> README.md && git add -A && git commit -qm second && git gc -q").ok();
    assert_eq!(world.host("git log -1 --format=%an --name-only"), "Test\n\nREADME.md\n");
    let refused = [
        ("git config core.fsmonitor x", 4, ".git/config. This needs approval"),
        ("touch .git/hooks/pre-push", 1, ".git/hooks/pre-push. This needs approval"),
        ("touch .githooks/pre-push", 1, ".githooks/pre-push. This needs approval"),
        ("echo ../x > .git/commondir", 1, ".git/commondir. This needs approval"),
        ("mv .git old", 1, ".git`: changes a file that takes effect"),
    ];
    for (line, status, refusal) in refused {
        world.confined(line).fails(status, refusal);
    }
    world.confined("git add -f .env").ok();
    assert!(!world.confined("cat .env").ok().contains("hunter2"));
    assert!(!world.has(".git/commondir"));
    world.approved("exec --write .git/config -- git remote add origin x").1.ok();
}

#[test]
#[ignore = "needs git"]
fn a_linked_worktree_commits_and_shares_saved_rules() {
    let mut world = World::with_git();
    world.host("git worktree add -q ../linked");
    let running = world.start("exec --mode ask -- echo a");
    world.allow_with(&world.request(), "--for always").ok();
    running.done().ok();
    world.project = world.path("../linked");
    world.run("exec --mode ask --unattended -- echo b").ok();
    world
        .confined(
            "touch new && git add new && git commit -qm linked && test ! -e ../project/README.md",
        )
        .ok();
    world.confined("echo x > .git").fails(1, "linked/.git. This needs approval");
    world.confined("git config a.b c").fails(4, ".git/config. This needs approval");
    assert_eq!(world.host("git -C ../project log -1 --format=%s linked"), "linked\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn without_user_namespaces_nothing_runs() {
    let world = World::new();
    world.run("exec -- true").ok();
    let mut restricted = world.program("bwrap");
    restricted.args([
        "--dev-bind",
        "/",
        "/",
        "--unshare-user",
        "--disable-userns",
        BYLEAVE,
        "exec",
        "--",
        "touch",
        "ran",
    ]);
    let done = Running::start(&mut restricted, b"").done();
    contains(&done.err, "hint: ");
    done.fails(125, "user namespaces");
    assert!(!world.has("ran") && world.list("jobs").len() == 1);
}

#[test]
fn a_link_that_a_command_puts_on_path_opens_nothing() {
    let mut world = World::new();
    world
        .write("../other/bin/tool", "outside\n")
        .write("../other/lib/code", "outside\n")
        .write("../venv/bin/tool", "outside\n")
        .write("../venv/pyvenv.cfg", "outside\n");
    world.set("PATH", format!("{}:/usr/bin:/bin", world.path("bin").display()));
    for (target, file) in [
        ("notes", "notes/todo.txt"),
        ("other/bin", "other/lib/code"),
        ("venv/bin", "venv/pyvenv.cfg"),
    ] {
        world.confined(&format!("ln -sfn ../{target} bin")).ok();
        assert_eq!(world.decision("", &format!("cat ~/{file}")), "ask", "{target}");
        world.confined(&format!("cat ~/{file}")).fails(1, "No such file");
    }
}
