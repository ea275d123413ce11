//! What `doctor` checks of one agent.

use super::Finding;
use byleave_agents::agent::Agent;
use byleave_agents::hook_command::Hook;
use byleave_agents::{hook_event, launch, launcher, version};
use byleave_core::{Context, Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{EndSession, Sessions};
use std::path::Path;
use std::process::{Command, Output, Stdio};

/// Each kind of quoting, a here-document, other scripts, both streams and a status.
const AWKWARD: &str = r#"printf '%s\n' 'it'\''s' "a \"b\" $((6 * 7))" $'tab\t' | sed -n '1,3p'
cat <<'END' >&2
naïve 日本語 `not run` $HOME \ !
END
exit 3"#;

pub fn check(agent: &dyn Agent, home: &Home) -> Result<Finding> {
    let (name, facts) = (agent.name(), agent.facts());
    let installation = agent.installation()?;
    let reinstall =
        |cause: String| Failure::new(cause).hint(format!("run `byleave install {name}` again"));
    match &installation {
        Some(found) if found.program.is_absolute() && !found.program.exists() => {
            return Err(reinstall(format!(
                "its hooks run {}, which is gone",
                found.program.display()
            )));
        }
        _ => {}
    }
    let Some(program) = launch::find_program(Path::new(name)) else {
        return Ok(Finding::NotChecked("it is not on PATH".into()));
    };
    let launch = launcher::try_hooks(agent, &program, home)?;
    if installation.is_some() {
        agent.check_installed(&launch)?;
    }
    send_awkward_line(agent)?;

    let version = launch.version().map(version::shown).unwrap_or_default();
    let mut lines = vec![format!(
        "{version} loads hooks, and a test command with many quotes runs unchanged in the sandbox"
    )];
    let mut warnings = Vec::from_iter(version::notice(facts, launch.version()));
    warnings.extend(agent.own_rules(&launch.project)?.lost_restrictions());
    let mut unseen: Vec<String> =
        facts.unseen.iter().map(|what| format!("no hook shows {what}")).collect();
    match &installation {
        None => lines.push("start it with `byleave run`".into()),
        Some(found) if found.is_relay => {
            lines.push("a relay is installed, which gates and confines nothing".into())
        }
        Some(found) => {
            lines.push("lasting hooks are installed".into());
            unseen
                .push(format!("without `run`, it also cannot see {}", facts.unseen_when_installed));
            if found.is_outdated {
                warnings.push(format!(
                    "an earlier byleave installed them; run `byleave install {name}` again"
                ));
            }
        }
    }
    let finding = if warnings.is_empty() { Finding::Works } else { Finding::Warning };
    Ok(finding([lines, warnings, unseen].concat().join("\n").trim_start().into()))
}

/// In a home of its own, so that the user's mode does not ask and their history does not show it.
fn send_awkward_line(agent: &dyn Agent) -> Result<()> {
    let directory = tempfile::tempdir().doing("make a directory for a trial")?;
    let home = Home::at(&directory.path().join("state"))?;
    let project = directory.path().join("project");
    byleave_host::home::make_private(&project)?;
    let run = |line: &str| {
        let mut bash = Command::new("bash");
        bash.args(["-c", line])
            .current_dir(&project)
            .stdin(Stdio::null())
            .output()
            .doing("start bash")
    };
    let wrapper =
        hook_event::wrapper_for(agent, &Hook::new(agent.name(), home.clone()), &project, AWKWARD);
    let through_byleave = wrapper.and_then(|wrapper| run(&wrapper));
    stop_broker(&home)?;
    match (through_byleave?, run(AWKWARD)?) {
        (through_byleave, plain) if through_byleave == plain => Ok(()),
        (Output { status, stderr, .. }, _) => Err(Failure::new(format!(
            "a line with quotes and a here-document gives another result through byleave ({status}): {}",
            String::from_utf8_lossy(&stderr).trim()
        ))),
    }
}

fn stop_broker(home: &Home) -> Result<()> {
    let Some(client) = Client::connect(home)? else { return Ok(()) };
    for session in client.call(&Sessions {})? {
        client.call(&EndSession { session: session.id })?;
    }
    client.stop_broker()
}
