//! `byleave doctor`

mod agent;

use crate::local;
use crate::output::say;
use byleave_agents::agents;
use byleave_core::{Failure, Result};
use byleave_host::home::Home;
use byleave_protocol::Client;
use byleave_protocol::call::{Sessions, Status};
use byleave_supervisor::trial::try_sandbox;

fn sandbox() -> Result<String> {
    let is_apparmor =
        |failure: &Failure| failure.hint.as_ref().is_some_and(|hint| hint.contains("AppArmor"));
    match try_sandbox() {
        Err(failure) if is_apparmor(&failure) => {
            let profile = include_str!("../../apparmor/byleave").replace(
                "/usr/{,local/}bin/byleave",
                &format!("{:?}", byleave_host::home::own_program()?),
            );
            Err(failure.hint(format!(
                "save this as /etc/apparmor.d/byleave, then run `sudo \
                apparmor_parser -r /etc/apparmor.d/byleave`:\n\n{profile}"
            )))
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

fn policy(home: &Home) -> Result<Finding> {
    let workspace = local::workspace().unwrap_or_else(|_| home.state.clone());
    let policy = local::policy(
        home,
        &workspace,
        &local::stored_rules(home, &workspace).unwrap_or_default(),
        None,
    )?;
    let summary = format!(
        "{} rules, {} mode; yours is {}",
        policy.rules.len(),
        policy.settings.mode,
        home.policy().display()
    );
    let mut warnings = Vec::from_iter(local::exposure(&workspace, &policy.settings)?);
    warnings.extend(policy.warnings);
    if warnings.is_empty() {
        Ok(Finding::Works(summary))
    } else {
        Ok(Finding::Warning(format!("{summary}\n{}", warnings.join("\n"))))
    }
}

/// How a check went, unless it failed.
enum Finding {
    Works(String),
    /// It works, but the user should look at it.
    Warning(String),
    NotChecked(String),
}

/// Returns the exit status.
pub fn run(home: &Home) -> u8 {
    let mut status = 0;
    let mut report = |name: &str, checked: Result<Finding>| {
        let (mark, text) = match checked {
            Ok(Finding::Works(text)) => ("ok", text),
            Ok(Finding::Warning(text)) => ("warn", text),
            Ok(Finding::NotChecked(text)) => ("skip", text),
            Err(failure) => {
                status = crate::FAILED;
                ("FAIL", failure.to_string())
            }
        };
        say(format!("{mark:<5}{name:<9}{}", text.replace('\n', "\n              ")));
    };
    let in_tier = |works: String| match byleave_supervisor::tier::warning() {
        Some(warning) => Finding::Warning(format!("{works}\n{warning}")),
        None => Finding::Works(format!("{works}\nthe write guard judges each change to a file")),
    };
    report("sandbox", sandbox().map(in_tier));
    report("broker", broker(home).map(Finding::Works));
    report("policy", policy(home));
    for each in agents::ALL {
        report(each.name(), agent::check(*each, home));
    }
    status
}
