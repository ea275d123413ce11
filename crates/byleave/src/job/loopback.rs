//! Lets a session's jobs share one loopback. It exists while any of them runs, each of which lists itself in a file.

use byleave_core::{Context, Result};
use byleave_host::home::{self, Home};
use byleave_sandbox::Network;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// The session's list, locked, so that two jobs that start together do not each make a network.
pub struct Roll {
    file: File,
    live: Vec<String>,
    pub network: Option<Network>,
}

/// Whether another job is, or since this one's start was, on the loopback. A job stays listed until the next one signs.
pub fn has_company(home: &Home, session: &str) -> bool {
    match std::fs::read_to_string(home.network_roll(session)) {
        Ok(listed) => listed.lines().count() != 1,
        Err(error) => error.kind() != std::io::ErrorKind::NotFound,
    }
}

impl Roll {
    pub fn lock(home: &Home, session: &str) -> Result<Self> {
        let path = home.network_roll(session);
        home::make_private(path.parent().unwrap_or(&path))?;
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .and_then(|file| file.lock().map(|()| file))
            .doing("find the session's network")?;
        let listed = std::io::read_to_string(&file).doing("find the session's network")?;
        let (live, networks): (Vec<String>, Vec<Network>) = listed
            .lines()
            .filter_map(|address| Some((format!("{address}\n"), Network::find(address)?)))
            .unzip();
        Ok(Self { file, live, network: networks.into_iter().next() })
    }

    pub fn sign(self, network: &Network) -> Result<()> {
        let write = || {
            let text = format!("{}{}\n", self.live.concat(), network.address()?);
            self.file.write_all_at(text.as_bytes(), 0)?;
            self.file.set_len(text.len() as u64)
        };
        write().doing("share the session's network")
    }
}
