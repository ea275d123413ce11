//! What a command gains by one of the host's Unix sockets.

use std::path::Path;

/// Whoever can ask one of these for a container or a service can have it run anything, with the host's files.
const MACHINE_MANAGERS: &[&str] =
    &["docker", "podman", "containerd", "crio", "buildkit", "libvirt", "lxd", "incus", "systemd"];
/// These start programs for their client, or type into the user's own.
const SESSION_MANAGERS: &[&str] =
    &["tmux", "screen", "dbus", "bus", "x11", "sway", "nvim", "vscode"];
const KEY_AGENTS: &[&str] = &["ssh", "gpg", "gnupg", "keyring", "1password"];

/// Whether one of the words is in the socket's name or its directory's.
fn is_one_of(socket: &Path, programs: &[&str]) -> bool {
    let names = socket.iter().rev().take(2).map(|name| name.to_string_lossy().to_lowercase());
    let mut words = names.flat_map(|name| {
        Vec::from_iter(name.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_owned))
    });
    words.any(|word| programs.contains(&word.as_str()))
}

pub fn gives_away_machine(socket: &Path) -> bool {
    is_one_of(socket, MACHINE_MANAGERS) || is_one_of(socket, SESSION_MANAGERS)
}

/// Why connecting to it needs an answer.
pub fn what_it_gives(socket: &Path) -> &'static str {
    if gives_away_machine(socket) {
        "this socket GIVES AWAY THE MACHINE: through it a command can run anything outside the sandbox"
    } else if is_one_of(socket, KEY_AGENTS) {
        "through this socket a command can sign and log in with your keys"
    } else {
        "through this socket a command can do whatever the program behind it does for you"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_engine_is_told_from_a_database() {
        for socket in
            ["/run/docker.sock", "/run/user/7/podman/api", "/h/.docker/desktop/docker.raw.sock"]
        {
            assert!(gives_away_machine(Path::new(socket)), "{socket}");
        }
        for socket in ["/run/postgresql/.s.PGSQL.5432", "/h/docker/business/redis.sock"] {
            assert!(!gives_away_machine(Path::new(socket)), "{socket}");
        }
    }
}
