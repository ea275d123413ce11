//! The part of the socket's fuzz target that reads a courier's command line, and a hook's input up to the gate.
#![expect(clippy::unwrap_used, reason = "a panic is how a fuzz target reports a fault")]

use crate::agent::Call;
use crate::hook_command::Hook;
use crate::payload::{self, Payload};
use crate::{agents, hook_event, wrapper};
use byleave_assess::assessor::Assessor;
use byleave_assess::place::Places;
use byleave_core::action::Action;
use byleave_core::scan::WorkspaceScan;
use byleave_core::session::Session;
use byleave_core::settings::Settings;
use byleave_host::home::Home;
use byleave_supervisor::agent::CommandLine;
use std::ffi::OsString;
use std::path::Path;

/// A courier's message, which is the number of its arguments, its arguments and its variables.
pub fn check_command_line(message: &[u8]) {
    let Some(CommandLine { arguments, .. }) = CommandLine::parse(message) else { return };
    let mut written = u32::try_from(arguments.len()).unwrap().to_ne_bytes().to_vec();
    for argument in &arguments {
        written.extend([argument.as_encoded_bytes(), b"\0"].concat());
    }
    assert!(message.starts_with(&written), "other arguments are read than were sent");

    let home = Home::at(Path::new("/home/b")).unwrap();
    for agent in agents::ALL {
        let hook = Hook { launch: Some("l".into()), ..Hook::new(agent.name(), home.clone()) };
        if agent.shell_for_wrapper(&arguments, &hook).is_some() {
            // The script's quotes can stand anywhere in a word.
            let script = arguments[1].to_string_lossy().replace(['\'', '"', '\\'], "");
            assert!(script.contains(" claim --home /home/b "), "a shell starts for no claim");
        }
    }
    if let Some((ticket, _)) = wrapper::claim_in(&arguments) {
        assert!(arguments[1] == "claim" && arguments.ends_with(&["--".into(), ticket.into()]));
    }
}

pub fn check_hook(arguments: &[OsString], input: &[u8]) {
    let (routed_session, routed_event) = (payload::session_of(input), payload::event_of(input));
    let Ok(payload) = Payload::parse(input) else { return };
    assert_eq!(routed_session.unwrap(), payload.session_id, "it goes to another session");
    // Were the hook to take a tool call for another event, a failure would not block the call.
    assert!(routed_event.is_none_or(|event| event == payload.hook_event_name));

    let Ok(agent) = agents::of_hook(arguments) else { return };
    let Ok(hook) = Hook::from_arguments(agent.name(), arguments) else { return };
    let Ok(payload) = hook_event::read(agent, input) else { return };
    let session =
        Session { workspace: "/home/w".into(), home: "/home".into(), ..Session::default() };
    let (settings, scan) = (Settings::default(), |_: &Path, _| Ok(WorkspaceScan::default()));
    let action = Action { cwd: payload.cwd.clone().into(), ..Action::default() };
    let mut assessor = Assessor::new(Places::new(&session, &settings, &hook.home), action, &scan);
    let call =
        Call { payload: &payload, hook: &hook, is_question: false, jobs: &|| Ok(Vec::new()) };
    if agent.assess(&call, &mut assessor).is_ok() {
        let sent = serde_json::to_vec(&assessor.action).unwrap();
        let received: Action = serde_json::from_slice(&sent).unwrap();
        assert_eq!(received, assessor.action, "the broker would judge another action");
    }
    agent.normalised(&payload);
    agent.ticket_in(&payload, &hook);
}
