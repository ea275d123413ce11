//! `byleave doctor`

use crate::output::say;
use crate::{job, local};
use byleave_agents::hook::Hook;
use byleave_agents::{Agent, install, launch};
use byleave_assess::home::Home;
use byleave_assess::place::resolve;
use byleave_core::{Doing, Failure, Result};
use byleave_protocol::Client;
use byleave_protocol::call::{Sessions, Status};
use byleave_sandbox::{Child, Confinement, Mount, Spec, View};
use std::path::Path;

fn unseen(agent: Agent) -> &'static [&'static str] {
    match agent {
        Agent::Claude => &[
            "commands that you type after `!`, and files that you mention with `@`",
            "what your own hooks, plugins and MCP servers do by themselves",
            "with `install` instead of `run`: a project that turns hooks off, and a second hook that rewrites commands",
        ],
        Agent::OpenCode => &[
            "commands that you type after `!`",
            "what your own plugins, formatters, language servers and MCP servers do by themselves",
            "with `install` instead of `run`: a start with --pure",
        ],
        Agent::Gemini => &[
            "commands that you type after `!`, and files that you mention with `@`",
            "what your own hooks, extensions and MCP servers do by themselves",
            "with `install` instead of `run`: a project that turns hooks off, and a folder that Gemini does not trust",
        ],
        Agent::Codex => &[
            "commands that you type after `!`",
            "what your own hooks, plugins and MCP servers do by themselves",
            "with `install` instead of `run`: hosted web search, a project that turns hooks off, and typing into a running command when Codex's approvals are off",
        ],
    }
}

/// Builds a real sandbox, and runs a command in it that succeeds only if a write is refused.
pub fn try_sandbox() -> Result<()> {
    let system =
        byleave_assess::toolchain::SYSTEM.iter().map(Path::new).filter(|path| path.exists());
    let view: View = system
        .map(|path| (path.to_owned(), Mount::Bind { source: resolve(path), writable: false }))
        .collect();
    let argv = ["/bin/sh", "-c", "test ! -w /etc && test ! -e /home"].map(Into::into).into();
    let spec = Spec::new(argv, "/".into(), Confinement::Sandbox);
    let child = Child::begin(spec).and_then(|child| child.finish(&view));
    match child.and_then(|child| child.run(&mut ())).map_err(job::explain)?.status {
        0 => Ok(()),
        status => {
            Err(Failure::new(format!("a trial command in the sandbox ended with status {status}")))
        }
    }
}

fn sandbox() -> Result<String> {
    let is_apparmor =
        |failure: &Failure| failure.hint.as_ref().is_some_and(|hint| hint.contains("AppArmor"));
    match try_sandbox() {
        Err(failure) if is_apparmor(&failure) => {
            let profile = include_str!("../../apparmor/byleave").replace(
                "/usr/{,local/}bin/byleave",
                &format!("{:?}", byleave_assess::home::own_program()?),
            );
            Err(failure.hint(format!("save this as /etc/apparmor.d/byleave, then run `sudo apparmor_parser -r /etc/apparmor.d/byleave`:\n\n{profile}")))
        }
        tried => tried.map(|()| {
            format!(
                "namespaces and seccomp work; Landlock scopes {}",
                if byleave_sandbox::has_landlock_scopes() {
                    "too"
                } else {
                    "need Linux 6.12, so only the namespaces hold signals and abstract sockets in"
                }
            )
        }),
    }
}

fn broker(home: &Home) -> Result<String> {
    let client = Client::start(home)?;
    client.call(&Sessions {})?;
    Ok(format!("pid {}, state in {}", client.call(&Status {})?.pid, home.state.display()))
}

fn policy(home: &Home) -> Result<String> {
    let workspace = local::workspace().unwrap_or_else(|_| home.state.clone());
    let policy = local::policy(
        home,
        &workspace,
        &local::stored_rules(home, &workspace).unwrap_or_default(),
        None,
    )?;
    let trust =
        if policy.awaits_trust { format!("\n{}", local::AWAITS_TRUST) } else { String::new() };
    let exposure = local::exposure(&workspace, &policy.settings)?
        .map(|warning| format!("\n{warning}"))
        .unwrap_or_default();
    Ok(format!(
        "{} rules, {} mode; yours is {}{trust}{exposure}",
        policy.rules.len(),
        policy.settings.mode,
        home.policy().display()
    ))
}

fn agent(agent: Agent, home: &Home) -> Result<String> {
    let installed = install::installed_program(agent)?;
    if let Some(gone) = installed.as_ref().filter(|hook| hook.is_absolute() && !hook.exists()) {
        return Err(Failure::new(format!("its hooks run {}, which is gone", gone.display()))
            .hint(format!("run `byleave install {agent}` again")));
    }
    let Some(program) = launch::find_program(Path::new(agent.name())) else {
        return Ok("not checked, since it is not on PATH".into());
    };
    let version = std::process::Command::new(&program)
        .arg("--version")
        .output()
        .doing(format_args!("run {}", program.display()))?
        .stdout;
    launch::probe(
        &program,
        &Hook {
            agent,
            home: home.clone(),
            launch: Some("doctor".into()),
            relay: false,
            name_file: None,
        },
    )?;
    let installed = if installed.is_some() {
        "lasting hooks are installed"
    } else {
        "start it with `byleave run`"
    };
    let unseen: String = unseen(agent)
        .iter()
        .map(|what| {
            format!("\nbyleave cannot see {what}").replace("cannot see with", "cannot see, with")
        })
        .collect();
    Ok(format!("{} loads hooks; {installed}{unseen}", String::from_utf8_lossy(&version).trim()))
}

/// Returns the exit status.
pub fn run(home: &Home) -> u8 {
    let mut status = 0;
    let mut report = |name: &str, checked: Result<String>| {
        let (mark, text) =
            checked.map_or_else(|failure| ("FAIL", failure.to_string()), |text| ("ok", text));
        status = if mark == "ok" { status } else { crate::FAILED };
        say(format!("{mark:<5}{name:<9}{}", text.replace('\n', "\n              ")));
    };
    report("sandbox", sandbox());
    report("broker", broker(home));
    report("policy", policy(home));
    Agent::ALL.iter().for_each(|each| report(each.name(), agent(*each, home)));
    status
}
