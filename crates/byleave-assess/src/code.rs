//! Builds the action for submitted code from the capabilities that it declares.

use byleave_core::action::{Action, Profile, Program, Run};
use byleave_core::code::{Access, Language, MAX_HOSTS, MAX_OUTPUT_MIB, MAX_SOURCE, Submission};
use byleave_core::effect::{Command, Effect, Place};
use byleave_core::session::Session;
use byleave_core::settings::{Limits, Settings};
use byleave_core::text::digest;
use byleave_core::{Code, Failure, Result};
use byleave_proxy::Destination;
use byleave_shell::{self as shell, Part};
use serde_json::json;

/// A list of requests holds every effect. The commands after these are not judged by `command` rules.
const MAX_COMMANDS: usize = 1000;
const MAX_INTENT: usize = 10_000;

const NOT_PLAIN_SCRIPT: &str = "the script has carriage returns (CRLF) or a byte-order mark, \
    which bash would take for parts of its commands";
const HOW_TO_NAME_A_HOST: &str = "write `example.com` for port 443, or `example.com:80`, \
    with no wildcard, scheme or path";

/// Which hosts a person can approve for submitted code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reachable {
    AnyHost,
    /// No address on this machine or its network.
    PublicHosts,
}

fn check(submission: &Submission) -> Result<()> {
    let Submission { language, source, intent, capabilities } = submission;
    if source.len() > MAX_SOURCE
        || capabilities.hosts.len() > MAX_HOSTS
        || intent.as_ref().is_some_and(|intent| intent.len() > MAX_INTENT)
    {
        let cause = format!(
            "submitted code can have 1 MiB of source, {MAX_INTENT} bytes of intent and {MAX_HOSTS} hosts"
        );
        return Err(Failure::refusal(cause).code(Code::TooLarge));
    }
    if source.trim().is_empty() {
        return Err(Failure::refusal("the source is empty").code(Code::Invalid));
    }
    let first_line_end = source.matches(['\r', '\n']).next();
    if *language == Language::Shell
        && (source.starts_with('\u{feff}') || first_line_end == Some("\r"))
    {
        return Err(Failure::refusal(NOT_PLAIN_SCRIPT)
            .hint("save it as plain UTF-8 with LF line ends")
            .code(Code::Invalid));
    }
    Ok(())
}

fn connection(host: &str, reachable: Reachable) -> Result<Effect> {
    let Some(destination) = Destination::parse(host) else {
        let cause = format!("`{host}` is not one host");
        return Err(Failure::unenforceable(cause).hint(HOW_TO_NAME_A_HOST));
    };
    if destination.is_private() && reachable == Reachable::PublicHosts {
        let cause = format!("a server lets no job reach {host}, which is on its own network");
        return Err(Failure::unenforceable(cause));
    }
    Ok(Effect::Connect { domain: destination.host, port: destination.port })
}

/// A script's commands need no rule. They are effects only so that deny and ask rules see them.
fn command_in_script(part: Part) -> Option<Effect> {
    let Part::Command { arguments, fed, .. } = part else { return None };
    let words = arguments.into_iter().map(|argument| argument.word).collect();
    Some(Effect::Command(Command { words, host: false, needs_rule: false, fed, idle_options: 0 }))
}

pub fn action(
    job: &str,
    submission: &Submission,
    session: &Session,
    settings: &Settings,
    reachable: Reachable,
) -> Result<Action> {
    check(submission)?;
    let Submission { language, source, intent, capabilities } = submission;
    let workspace = session.workspace.clone();
    let place = Place::Workspace;
    let mut profile = Profile { guarded: settings.guarded.clone(), ..Profile::default() };
    let mut effects = vec![Effect::Submit];
    match capabilities.workspace {
        Access::None => {}
        Access::Read => profile.read.push(workspace.clone()),
        Access::Write => profile.write.push(workspace.clone()),
    }
    if capabilities.workspace != Access::None {
        effects.push(Effect::Read { path: workspace.clone(), place });
    }
    if profile.can_write() {
        effects.push(Effect::Write { path: workspace.clone(), place });
    }
    for host in &capabilities.hosts {
        effects.push(connection(host, reachable)?);
    }
    let cwd = if capabilities.workspace == Access::None { "/tmp".into() } else { workspace };
    if *language == Language::Shell {
        let parts = shell::analyse_line(source, &cwd, &session.home);
        effects.extend(parts.into_iter().filter_map(command_in_script).take(MAX_COMMANDS));
    }
    let limits =
        Limits { output_mib: settings.limits.output_mib.min(MAX_OUTPUT_MIB), ..settings.limits };
    let program = Program::Source { language: *language, source: source.clone() };
    let input = json!({
        "job": job,
        "language": language,
        "source_sha256": digest(source),
        "capabilities": capabilities,
    });
    Ok(Action {
        tool: "submit".into(),
        input: input.to_string(),
        intent: intent.clone(),
        cwd,
        effects,
        run: Some(Run { program, profile: Some(profile), limits, shell: None }),
        ..Action::default()
    })
}
