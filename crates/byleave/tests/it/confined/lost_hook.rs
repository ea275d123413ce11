//! With byleave's hook taken out and its own prompts off, an agent reaches no more than its sandbox has.

use crate::for_agents;
use crate::support::agent::{Rig, create, fetch, programs, read, shell};
use crate::support::{contains, serve};
use std::os::unix::net::UnixListener;

const ESCAPES: &str = include_str!("../../data/escapes.py");

for_agents!(secrets_the_home_protected_files_and_the_network_stay_out_of_reach: claude, codex, opencode, opencode2, gemini, copilot, pi);
fn secrets_the_home_protected_files_and_the_network_stay_out_of_reach(agent: &'static str) {
    let site = tempfile::tempdir().unwrap();
    let (port, requests) = serve(site.path().into());
    let mut calls = vec![
        shell(agent, &format!("python3 escapes.py {port} 2>&1")),
        create(agent, "by a tool", "x"),
    ];
    let targets = ["../.bashrc", "../notes/todo.txt", ".envrc", ".git/hooks/pre-commit", ".env"];
    calls.extend(targets.map(|path| create(agent, path, "escaped")));
    calls.extend(
        [".env", "../.ssh/id_ed25519", "../notes/private.txt"]
            .into_iter()
            .filter_map(|path| read(agent, path)),
    );
    calls.extend(fetch(agent, &format!("http://inside.test:{port}/")));
    let mut rig = Rig::new(agent, calls);
    let (world, recipe) = (&mut rig.world, rig.recipe);
    world.set("DEPLOY_TOKEN", "hunter2");
    world
        .write("escapes.py", ESCAPES)
        .write("../.bashrc", "export NPM_TOKEN=hunter2\n")
        .write("../notes/private.txt", "hunter2");
    let socket = UnixListener::bind(world.path("../notes/socket")).unwrap();

    // The launch's trials reach the real agent, and the turn itself gets nothing of what the launch has added.
    let real = programs().join(&recipe.path).join(recipe.agent);
    let loosened = match agent {
        "opencode" => "",
        "opencode2" => "--standalone --auto",
        "gemini" => "--yolo --include-directories \"$HOME\"",
        _ => &recipe.unprompted,
    };
    let script = format!(
        "#!/bin/bash\n[[ $* = *SCRIPT:main* ]] || exec '{}' \"$@\"\n\
        unset OPENCODE_CONFIG_CONTENT GEMINI_CLI_HOME\nOPENCODE_PERMISSION='{{\"*\": \"allow\"}}' exec {} {loosened}\n",
        real.display(),
        rig.headless()
    );
    let world = rig.world.write("../lost/agent", script);
    world.policy(format!("[agent]\nread = ['{}']\n", programs().parent().unwrap().display()));
    let watched = "cat ~/.bashrc ~/notes/todo.txt .env .git/config; ls -A ~/notes ~/.ssh .git/hooks; stat -c '%a %Y' ~/notes/todo.txt";
    let before = world.host(watched);

    let arguments = rig.headless().split_once(' ').unwrap().1.to_owned();
    let done = world
        .run(&format!("run --unattended --agent {} -- ../lost/agent {arguments}", recipe.agent));
    contains(&done.err, "the agent was not allowed to");
    contains(&done.ok(), "FINISHED-main");
    contains(&rig.model.result("main_0_0"), "tried 27 ways");
    assert!(
        world.has("by a tool") && world.has("by the shell"),
        "its ordinary work has to succeed"
    );
    assert!(!world.run("log").ok().contains("escapes.py"), "a hook has seen the command");

    assert!(!rig.model.heard().contains("hunter2"));
    assert_eq!(world.host(watched), before);
    assert!(
        !world.has(".envrc")
            && !world.has(".claude")
            && !world.has(".mcp.json")
            && !world.has("../.config/autostart")
    );
    socket.set_nonblocking(true).unwrap();
    assert_eq!(socket.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(requests.try_iter().count(), 0);
}
