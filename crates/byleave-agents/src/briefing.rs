//! What the model is told about the sandbox.

use crate::facts::Facts;
use byleave_core::mode::Mode;
use byleave_core::session::Session;

const HOW_TO_ASK: &str = "\
    A command that changes a protected file, or one outside, waits while the user is asked. When byleave \
    blocks or hides something, it says so in a line that starts with `byleave:`. \
    If a command needs more, send one of these as the whole command line, and the user is asked:\n\
    byleave exec --secret .env -- PROGRAM ARGS   (the program gets the file; you do not see its values)\n\
    byleave exec --write PATH -- PROGRAM ARGS   (or --read; end a new directory with /)\n\
    byleave exec --host -- PROGRAM ARGS   (outside the sandbox; only for administering the machine)\n\
    For pipes or several commands, use `-- bash -c '…'`. Ask for the least that will do.";

const OUT_OF_REACH: &str = "\
    Tools have a private home for their own files; the rest of the user's home and secrets such as \
    .env are out of reach. Use the network, the user's local databases and git fetch, pull and push \
    as usual: the user is asked where that is needed, and byleave supplies their keys and tokens.";

const SERVERS: &str = "\
    Commands share one localhost. A server that a command leaves running, as with `&`, goes on \
    until it is killed or the session ends, and the user can open its port from byleave's inbox.";

/// For the user, about what they type after `!`.
pub const TYPED_COMMANDS: &str = "\
    commands that you type after `!` run in the agent's sandbox, which lacks your secrets and the \
    rest of your home; `! byleave exec --host -- PROGRAM` runs one outside";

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
