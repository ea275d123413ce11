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

/// `may_reach_inward` says whether an address on this machine or its network can be approved.
pub fn action(
    job: &str,
    submission: &Submission,
    session: &Session,
    settings: &Settings,
    may_reach_inward: bool,
) -> Result<Action> {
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
        let cause = "the script has carriage returns (CRLF) or a byte-order mark, which bash would take for parts of its commands";
        return Err(Failure::refusal(cause)
            .hint("save it as plain UTF-8 with LF line ends")
            .code(Code::Invalid));
    }
    let (workspace, place) = (session.workspace.clone(), Place::Workspace);
    let mut profile = Profile { guarded: settings.guarded.clone(), ..Profile::default() };
    let mut effects = vec![Effect::Submit];
    match capabilities.workspace {
        Access::None => {}
        Access::Read => profile.read.push(workspace.clone()),
        Access::Write => profile.write.push(workspace.clone()),
    }
    effects.extend(
        (capabilities.workspace != Access::None)
            .then(|| Effect::Read { path: workspace.clone(), place }),
    );
    effects.extend(profile.can_write().then(|| Effect::Write { path: workspace.clone(), place }));
    for host in &capabilities.hosts {
        let Some(destination) = Destination::parse(host) else {
            return Err(Failure::unenforceable(format!("`{host}` is not one host"))
                .hint("write `example.com` for port 443, or `example.com:80`, with no wildcard, scheme or path"));
        };
        if destination.is_private() && !may_reach_inward {
            return Err(Failure::unenforceable(format!(
                "a server lets no job reach {host}, which is on its own network"
            )));
        }
        effects.push(Effect::Connect { domain: destination.host, port: destination.port });
    }
    let cwd = if capabilities.workspace == Access::None { "/tmp".into() } else { workspace };
    if *language == Language::Shell {
        // Only so that deny and ask rules see them.
        let commands =
            shell::analyse_line(source, &cwd, &session.home).into_iter().filter_map(|part| {
                match part {
                    Part::Command { arguments, fed, .. } => {
                        let words = arguments.into_iter().map(|argument| argument.word).collect();
                        Some(Effect::Command(Command {
                            words,
                            host: false,
                            needs_rule: false,
                            fed,
                        }))
                    }
                    _ => None,
                }
            });
        effects.extend(commands.take(MAX_COMMANDS));
    }
    let limits =
        Limits { output_mib: settings.limits.output_mib.min(MAX_OUTPUT_MIB), ..settings.limits };
    let program = Program::Source { language: *language, source: source.clone() };
    Ok(Action {
        tool: "submit".into(),
        input: json!({ "job": job, "language": language, "source_sha256": digest(source), "capabilities": capabilities }).to_string(),
        intent: intent.clone(),
        cwd,
        effects,
        run: Some(Run { program, profile: Some(profile), limits, shell: None }),
        ..Action::default()
    })
}
