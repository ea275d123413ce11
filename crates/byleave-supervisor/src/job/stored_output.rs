//! Stores what a service prints, as plain text: without colours, movements of the cursor or carriage returns.

use super::lease::Lease;
use anstream::adapter::StripBytes;
use byleave_assess::secret_values::SecretValues;
use byleave_core::code::MAX_OUTPUT_MIB;
use byleave_host::terminal::as_note;
use byleave_host::wait;
use byleave_protocol::Client;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

/// Lets a chatty service's lines gather, so that each is not a transaction.
const GATHERING: Duration = Duration::from_millis(100);
const PIECE: usize = 1 << 16;

#[derive(Default)]
pub struct StoredOutput {
    sources: Vec<(OwnedFd, StripBytes, SecretValues)>,
    pending: Vec<u8>,
    due: Option<Instant>,
    stored: u64,
    is_full: bool,
}

impl StoredOutput {
    pub fn add_source(&mut self, source: OwnedFd, secrets: SecretValues) {
        // A service can open its pipe for reading too, and take the bytes first.
        if rustix::io::ioctl_fionbio(&source, true).is_ok() {
            self.sources.push((source, StripBytes::new(), secrets));
        }
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sources.iter().map(|(source, ..)| source.as_fd())
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.due.map(|due| due.saturating_duration_since(Instant::now()))
    }

    /// Reads what there is, and stores it if that is due.
    pub fn step(&mut self, lease: &Lease, client: &Client) {
        self.read();
        if self.pending.len() >= PIECE || self.timeout().is_some_and(|left| left.is_zero()) {
            self.store(lease, client);
        }
    }

    /// Once the service's processes are gone.
    pub fn finish(&mut self, notes: &[String], lease: &Lease, client: &Client) {
        // Enough for the largest pipe, and bounded, since another job may have opened it.
        for _ in 0..16 {
            self.read();
        }
        self.pending.extend(notes.iter().flat_map(|note| as_note(note).into_bytes()));
        self.store(lease, client);
    }

    fn read(&mut self) {
        let mut pieces = Vec::new();
        self.sources.retain_mut(|(source, stripper, secrets)| {
            if !wait::has_input(source.as_fd()) {
                return true;
            }
            let mut buffer = vec![0; PIECE];
            let read = rustix::io::read(&*source, &mut buffer[..]);
            let text = stripper.strip_next(&buffer[..read.unwrap_or(0)]).flatten();
            pieces.extend(
                secrets.strike(&Vec::from_iter(text.copied().filter(|byte| *byte != b'\r'))).iter(),
            );
            let is_open = matches!(read, Ok(1..) | Err(rustix::io::Errno::AGAIN));
            if !is_open {
                pieces.extend(secrets.finish());
            }
            is_open
        });
        if pieces.is_empty() || self.is_full {
            return;
        }
        self.pending.append(&mut pieces);
        self.due.get_or_insert_with(|| Instant::now() + GATHERING);
        self.is_full = self.stored + self.pending.len() as u64 > MAX_OUTPUT_MIB << 20;
        if self.is_full {
            let note =
                format!("a job's first {MAX_OUTPUT_MIB} MiB are stored, and the rest is not");
            self.pending.extend(format!("\n{}", as_note(note)).into_bytes());
        }
    }

    /// A server is not worth killing for its log, so what cannot be stored is replaced by a note.
    fn store(&mut self, lease: &Lease, client: &Client) {
        let bytes = std::mem::take(&mut self.pending);
        self.due = None;
        if bytes.is_empty() {
            return;
        }
        match lease.append(client, self.stored, &bytes) {
            Ok(end) => self.stored = end,
            Err(failure) => {
                self.pending = as_note(format!("some output was lost: {}", failure.cause)).into();
            }
        }
    }
}
