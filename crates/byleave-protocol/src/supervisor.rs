//! What byleave's processes say to a session's supervisor.

use byleave_core::session::Session;
use byleave_host::home::Home;

/// Tells a session's supervisor, if it has one, that the session has ended. This never waits.
pub fn retire(home: &Home, session: &Session) {
    let _ = std::fs::remove_file(home.network_roll(&session.id));
}
