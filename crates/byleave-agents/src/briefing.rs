//! What the model is told about the sandbox.

use crate::facts::Facts;
use byleave_core::mode::Mode;
use byleave_core::session::Session;

const HOW_TO_ASK: &str = "\
    A command that changes a protected file, or one outside, waits while the user is asked. \
    If a command needs more, send one of these as the whole command line, and the user is asked:\n\
    byleave exec --write PATH -- PROGRAM ARGS   (or --read; end a new directory with /)\n\
    byleave exec --host -- PROGRAM ARGS   (outside the sandbox, with the network and the user's \
    credentials)\n\
    For pipes or several commands, use `-- bash -c '…'`. Ask for the least that will do.";

const OUT_OF_REACH: &str = "\
    The rest of the home directory and secrets such as .env are out of reach. The network is \
    reached through the proxy in $HTTPS_PROXY, which asks the user about each new host; ssh needs \
    the host.";

const SERVERS: &str = "\
    Commands share one localhost. A server that a command leaves running, as with `&`, goes on \
    until it is killed or the session ends, and the user can open its port from byleave's inbox.";

/// What programs print when they run into the sandbox.
const SIGNS: &[&str] = &[
    "Read-only file system",
    "EROFS",
    "unable to unlink",
    "Device or resource busy",
    "Network is unreachable",
    "ENETUNREACH",
    "ould not resolve",
    "Temporary failure in name resolution",
    "EAI_AGAIN",
    "Operation not permitted",
    "Cannot connect to the Docker daemon",
    "no new privileges",
];

pub fn at_start(session: &Session, agent: &Facts) -> Option<String> {
    let scratch = byleave_host::home::scratch_root().join(&session.id);
    (session.mode != Mode::FullAccess).then(|| {
        format!(
            "Shell commands run in byleave's sandbox. It can write to {} and to $TMPDIR, which is \
             {}; keep temporary files there, with file tools too. {OUT_OF_REACH} {SERVERS} \
             {HOW_TO_ASK}{}",
            session.workspace,
            scratch.display(),
            agent.briefing
        )
    })
}

pub fn after_command(session: &Session, output: &str) -> Option<String> {
    if session.mode == Mode::FullAccess {
        return None;
    }
    let sign = SIGNS.iter().find(|sign| output.contains(**sign))?;
    let line = output.lines().find(|line| line.contains(sign)).unwrap_or(sign);
    Some(format!(
        "byleave's sandbox may have blocked this: {}\n{HOW_TO_ASK}",
        byleave_core::text::shorten(line, 300)
    ))
}
