//! `byleave status`

use super::sessions::{self, Listed};
use crate::flags::Format;
use crate::local;
use crate::output::{self, say};
use byleave_agents::agent::Agent;
use byleave_agents::{agents, launch};
use byleave_assess::policy::Policy;
use byleave_core::action::Confinement;
use byleave_core::label::whose;
use byleave_core::mode::Mode;
use byleave_core::rule::{Blanket, Verdict};
use byleave_core::session::Session;
use byleave_core::text::{base_name, counted, escape};
use byleave_core::{Code, Result, Timestamp};
use byleave_host::home::{Home, user_home};
use byleave_host::os::process::{self, Started};
use byleave_protocol::call;
use std::time::Duration;

/// A policy that expires within this time gets a warning.
const SOON: Duration = Duration::from_secs(7 * 86_400);

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    format: Format,
}

/// One thing that is or is not protected.
#[derive(serde::Serialize)]
struct Line {
    topic: &'static str,
    /// Whether the user should look at it.
    warning: bool,
    text: String,
}

#[derive(Default)]
struct Report(Vec<Line>);

impl Report {
    fn say(&mut self, topic: &'static str, text: impl ToString) {
        self.0.push(Line { topic, warning: false, text: text.to_string() });
    }

    fn warn(&mut self, topic: &'static str, text: impl ToString) {
        self.0.push(Line { topic, warning: true, text: text.to_string() });
    }
}

impl Status {
    pub fn run(self, home: &Home) -> Result<()> {
        let mut report = Report::default();
        match (byleave_supervisor::trial::try_sandbox(), byleave_supervisor::tier::warning()) {
            (Err(failure), _) => report
                .warn("sandbox", format!("{}; `byleave doctor` says what to do", failure.cause)),
            (Ok(()), Some(warning)) => report.warn("sandbox", warning),
            (Ok(()), None) => report.say("sandbox", "works, with the write guard"),
        }
        if let Err(failure) = describe_policy(&mut report, home) {
            report.warn("policy", format!("{}; nothing runs until that is mended", failure.cause));
        }
        describe_team(&mut report, home)?;
        describe_agents(&mut report);
        describe_sessions(&mut report, home)?;
        if self.format.json {
            return output::json(&report.0);
        }
        let mut last_topic = "";
        for Line { topic, warning, text } in &report.0 {
            let label =
                if std::mem::replace(&mut last_topic, topic) == *topic { "" } else { topic };
            say(format!("{} {label:<12}{}", if *warning { '!' } else { ' ' }, escape(text)));
        }
        Ok(())
    }
}

fn describe_policy(report: &mut Report, home: &Home) -> Result<()> {
    let workspace = local::workspace().ok();
    let policy = local::current_policy(home, workspace.as_ref().unwrap_or(&home.state))?;
    let settings = &policy.settings;
    let mode = format!("{} mode: {}", settings.mode, settings.mode.description());
    if settings.mode == Mode::FullAccess {
        report.warn("policy", mode)
    } else {
        report.say("policy", mode)
    }
    if home.policy().exists() || !policy.rules.is_empty() {
        let count =
            |verdict| policy.rules.iter().filter(|rule| rule.spec.decision == verdict).count();
        let counts = Vec::from_iter(Verdict::ALL.iter().map(|it| format!("{} {it}", count(*it))));
        report
            .say("policy", format!("{} rules; `byleave rules list` shows them", counts.join(", ")));
    } else {
        report.say("policy", "you have none yet; `byleave init` proposes one");
    }
    for rule in policy.rules.iter().filter(|it| it.spec.host && it.spec.decision == Verdict::Allow)
    {
        report.warn(
            "policy",
            format!("leaves the sandbox unasked: {}", rule.spec.patterns.join(", ")),
        );
    }
    if settings.agent.is_unconfined {
        report.warn("policy", "agents run unconfined, so only their hooks hold them");
    }
    policy.warnings.iter().for_each(|warning| report.warn("policy", warning));
    describe_organisations(report, &policy);
    for credential in &settings.credentials {
        let hosts =
            Vec::from_iter(credential.hosts.iter().map(|(host, _)| host.as_str())).join(", ");
        report
            .say("credentials", format!("{} is used for {hosts}, and never shown", credential.env));
    }
    let Some(workspace) = workspace else { return Ok(()) };
    let guarded =
        settings.guarded_in(&Session { workspace: workspace.clone().into(), ..Session::default() });
    let scan = byleave_workspace::scan::once(&workspace, &user_home()?, &guarded)?;
    report.say(
        "here",
        format!("commands can change {}, and see none of your other projects", workspace.display()),
    );
    let hidden = Vec::from_iter(scan.hidden.iter().chain(&scan.denied).map(|it| it.path()));
    if !hidden.is_empty() {
        let names =
            hidden.iter().map(|path| path.strip_prefix(&workspace).unwrap_or(path).display());
        report.say("here", format!("hidden from them: {}", output::first_few(names)));
    }
    if let Some(warning) = scan.warning() {
        report.warn("here", warning);
    }
    Ok(())
}

fn describe_organisations(report: &mut Report, policy: &Policy) {
    for organisation in &policy.organisations {
        let title = organisation.title();
        report.say("policy", format!("{title} applies, from {}", organisation.source));
        // One that has expired is among the warnings.
        let now = Timestamp::now();
        if let Some(expiry) = organisation.expiry(now).filter(|_| !organisation.has_expired(now)) {
            if organisation.has_expired(now + SOON) {
                report.warn("policy", format!("it {expiry}"));
            } else {
                report.say("policy", format!("it {expiry}"));
            }
        }
        for (lock, _) in policy.settings.locks.0.iter().filter(|(_, whose)| *whose == title) {
            report.say("policy", format!("it {lock}"));
        }
        let own =
            policy.rules.iter().map(|rule| &rule.spec).filter(|it| it.origin.starts_with(&title));
        for rule in own.filter(|it| it.blanket == Some(Blanket::Host) || it.second_person.is_some())
        {
            let verb = if rule.decision == Verdict::Deny { "denies" } else { "always asks for" };
            report.say("policy", format!("it {verb} {}", rule.shown()));
        }
    }
}

fn describe_team(report: &mut Report, home: &Home) -> Result<()> {
    let Some(team) = local::fetch(home, &call::ShowTeam {})? else { return Ok(()) };
    let (url, machine) = (&team.server.url, &team.machine);
    report.say("team", format!("{} has joined {url} as {}", machine.name, machine.person));
    let unsent = match team.unsent {
        Some(0) => "the server has all of the history".into(),
        Some(1) => "1 entry has yet to be sent".into(),
        Some(count) => format!("{count} entries have yet to be sent"),
        None => "the history is kept until it can be sent".to_owned(),
    };
    match (team.problem, team.last_contact_at) {
        (Some(problem), _) if problem.code == Code::Unauthorized => {
            report.warn(
                "team",
                format!(
                    "{}; its last policy still applies; run `byleave join {url}` again",
                    problem.cause
                ),
            );
        }
        (Some(problem), _) => {
            report.warn("team", problem.cause);
            report.warn(
                "team",
                format!("you can still answer here, but a second person cannot; {unsent}"),
            );
        }
        (None, Some(at)) => {
            report.say("team", format!("last contact at {}; {unsent}", output::short_time(at)))
        }
        (None, None) => report.warn("team", format!("the server has not answered yet; {unsent}")),
    }
    if let Some(key) = team.key {
        report.say("team", format!("its policy is signed with the key {key}"));
    }
    if let Some(problem) = team.policy_problem {
        report.warn("team", format!("the server's policy: {problem}"));
    }
    Ok(())
}

/// Whether this process is the agent, started by its name or through an interpreter, and not below `byleave run`.
fn is_on_its_own(process: &Started, agent: &dyn Agent) -> bool {
    let is_named = match process.words.as_slice() {
        [interpreter, script, ..] if ["node", "bun"].contains(&base_name(interpreter)) => {
            base_name(script) == agent.name()
        }
        [program, ..] => base_name(program) == agent.name(),
        [] => false,
    };
    // A program that sets its own title overwrites its variables, so its ancestors are asked too.
    let is_launched = process.variables.iter().any(|name| name == launch::VARIABLE)
        || process::lineage(process.pid).any(|above| above.name == "byleave");
    is_named && !is_launched
}

fn describe_agents(report: &mut Report) {
    let (processes, lines_before) = (process::all_of_user(), report.0.len());
    for agent in agents::ALL {
        let name = agent.name();
        let has_hooks = match agent.installation() {
            Ok(installed) => installed.is_some_and(|it| {
                !it.is_relay && (it.program.is_relative() || it.program.exists())
            }),
            Err(failure) => {
                report.warn("agents", format!("{name}: {}", failure.cause));
                false
            }
        };
        if has_hooks {
            report.say("agents", format!("{name} is always gated by its hooks, and confined too by `byleave run -- {name}`"));
            continue;
        }
        if launch::find_program(name.as_ref()).is_some() {
            report.say(
                "agents",
                format!("{name} is protected when you start it with `byleave run -- {name}`"),
            );
        }
        let mut alone =
            Vec::from_iter(processes.iter().filter(|process| is_on_its_own(process, *agent)));
        alone.dedup_by_key(|process| &process.directory);
        for Started { pid, directory, .. } in alone {
            report.warn(
                "agents",
                format!("{name} is running WITHOUT byleave in {} (pid {pid})", directory.display()),
            );
        }
    }
    if report.0.len() == lines_before {
        report.say("agents", "none is on PATH; `byleave demo` needs none");
    }
}

fn describe_sessions(report: &mut Report, home: &Home) -> Result<()> {
    let mut open = sessions::recent(home)?;
    open.retain(|listed| !listed.session.ended);
    if open.is_empty() {
        report.say("sessions", "none is open");
    }
    for Listed { session, title, standing } in open {
        let whose = whose(&session.project, &session.agent, &title, None);
        let about = [standing.state.name(), &format!("{} mode", session.mode)].join(", ");
        let remarks: String =
            session.remarks().iter().map(|remark| format!(", {remark}")).collect();
        let text = format!("{whose}: {about}{remarks}");
        if session.mode == Mode::FullAccess || session.agent_confinement == Some(Confinement::Host)
        {
            report.warn("sessions", text);
        } else {
            report.say("sessions", text);
        }
    }
    let waiting =
        local::fetch(home, &call::Watch { seen: None, requests_only: true })?.waiting.len();
    if waiting > 0 {
        report.warn("waiting", format!("{}; answer with `byleave`", counted(waiting, "request")));
    }
    let devices = Vec::from_iter(
        local::fetch(home, &call::Devices {})?.into_iter().filter_map(|it| it.device),
    );
    if !devices.is_empty() {
        report.say("devices", format!("{} can answer for you", devices.join(", ")));
    }
    Ok(())
}
