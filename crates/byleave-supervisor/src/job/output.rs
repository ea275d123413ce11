//! Passes a sandboxed command's output on to its asker's streams, and counts it.

use crate::lock;
use byleave_assess::secret_values::SecretValues;
use byleave_host::os::waker::Waker;
use byleave_host::{terminal, wait};
use byleave_sandbox::{Confinement, Spec};
use rustix::event::{PollFd, PollFlags};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

/// Of each stream. An error comes last.
const KEPT_OUTPUT: usize = 2048;

/// A pipe that a service may go on writing to, with what is to be struck from it.
pub type Source = (OwnedFd, SecretValues);

struct Meter {
    used: AtomicU64,
    limit: u64,
    /// The job's, for when the limit is passed.
    waker: Arc<Waker>,
}

impl Meter {
    /// Says whether the bytes are within the limit.
    fn count(&self, bytes: usize) -> bool {
        self.used.fetch_add(bytes as u64, Ordering::Relaxed);
        if self.is_exceeded() {
            self.waker.wake();
        }
        !self.is_exceeded()
    }

    fn is_exceeded(&self) -> bool {
        self.used.load(Ordering::Relaxed) > self.limit
    }
}

/// Carries one of the command's pipes to one of the asker's streams.
struct Relay {
    pipe: PipeReader,
    stream: OwnedFd,
    meter: Arc<Meter>,
    secrets: SecretValues,
    last_output: Arc<Mutex<Vec<u8>>>,
    /// Closes when the command has exited.
    exit: Arc<PipeReader>,
    /// Closes when the last relay has ended.
    _busy: Arc<PipeWriter>,
}

impl Relay {
    /// Returns the pipe, unless it is at its end. A relay that cannot write closes it, so that the command learns of
    /// that as it would have.
    fn run(mut self) -> Option<Source> {
        if self.pass_on_until_exit() == Some(true) {
            return Some((self.pipe.into(), self.secrets));
        }
        let _ = terminal::write_to(self.stream.as_fd(), &self.secrets.finish());
        None
    }

    /// Says whether more may come.
    fn pass_on_until_exit(&mut self) -> Option<bool> {
        let mut buffer = Vec::new();
        while let [_, false] =
            wait::for_input([Some(self.pipe.as_fd()), Some(self.exit.as_fd())], None).ok()?
        {
            self.pass_on(&mut buffer, 1 << 16)?;
        }
        // Only what is there now, since what the command has left running may never stop writing.
        let mut left = rustix::io::ioctl_fionread(&self.pipe).ok()? as usize;
        while left > 0 {
            left -= self.pass_on(&mut buffer, left)?;
        }
        let mut writers = [PollFd::new(&self.pipe, PollFlags::empty())];
        let is_closed = wait::for_events(&mut writers, Some(Duration::ZERO)).ok()?[0];
        // The last of a service may have written since.
        let is_empty = rustix::io::ioctl_fionread(&self.pipe) == Ok(0);
        Some(!is_closed || !is_empty)
    }

    fn pass_on(&mut self, buffer: &mut Vec<u8>, most: usize) -> Option<usize> {
        buffer.resize(most, 0);
        let count = match rustix::io::read(&self.pipe, &mut buffer[..]) {
            Ok(count @ 1..) => count,
            _ => return None,
        };
        let piece = self.secrets.strike(&buffer[..count]);
        let mut last = lock(&self.last_output);
        last.extend(&piece[piece.len().saturating_sub(KEPT_OUTPUT)..]);
        let excess = last.len().saturating_sub(KEPT_OUTPUT);
        last.drain(..excess);
        drop(last);
        let is_passed =
            self.meter.count(count) && terminal::write_to(self.stream.as_fd(), &piece).is_ok();
        is_passed.then_some(count)
    }
}

pub struct Output {
    meter: Arc<Meter>,
    unstarted: Vec<Relay>,
    threads: Vec<JoinHandle<Option<Source>>>,
    last_outputs: Vec<Arc<Mutex<Vec<u8>>>>,
    exit: Option<PipeWriter>,
    busy: PipeReader,
}

impl Output {
    /// Also returns the command's standard streams, given the asker's. A terminal is not replaced by a pipe, and two
    /// streams that go to one place share one, which keeps their order.
    pub fn new(
        askers: &[OwnedFd; 3],
        spec: &Spec,
        limit: u64,
        mut secrets: SecretValues,
        waker: &Arc<Waker>,
    ) -> io::Result<(Self, [OwnedFd; 3])> {
        let meter = Arc::new(Meter { used: AtomicU64::new(0), limit, waker: Arc::clone(waker) });
        let ((exit_reader, exit), (busy, busy_writer)) = (io::pipe()?, io::pipe()?);
        let (exit_reader, busy_writer) = (Arc::new(exit_reader), Arc::new(busy_writer));
        let mut unstarted: Vec<Relay> = Vec::new();
        // Now, since the user may replace a file after the command has read it.
        secrets.read_changed_files();
        let mut stand_in = |index: usize| {
            let stream = askers[index].try_clone()?;
            let is_terminal = spec.terminal.is_some_and(|terminal| terminal.streams[index]);
            if spec.confinement != Confinement::Sandbox || is_terminal {
                return Ok(stream);
            }
            let (pipe, writer) = io::pipe()?;
            let (meter, exit) = (Arc::clone(&meter), Arc::clone(&exit_reader));
            unstarted.push(Relay {
                pipe,
                stream,
                meter,
                secrets: secrets.clone(),
                last_output: Arc::default(),
                exit,
                _busy: Arc::clone(&busy_writer),
            });
            io::Result::Ok(writer.into())
        };
        let place = |fd| rustix::fs::fstat(fd).map(|file| (file.st_dev, file.st_ino));
        let output = stand_in(1)?;
        let is_merged =
            spec.confinement == Confinement::Sandbox && place(&askers[1])? == place(&askers[2])?;
        let errors = if is_merged { output.try_clone() } else { stand_in(2) }?;
        let streams = [askers[0].try_clone()?, output, errors];
        let last_outputs = unstarted.iter().map(|relay| Arc::clone(&relay.last_output)).collect();
        Ok((
            Self { meter, unstarted, threads: Vec::new(), last_outputs, exit: Some(exit), busy },
            streams,
        ))
    }

    pub fn start(&mut self) {
        for relay in self.unstarted.drain(..) {
            self.threads.extend(std::thread::Builder::new().spawn(|| relay.run()));
        }
    }

    /// The end of what the command has printed, unless that was on a terminal.
    pub fn last_output(&self) -> String {
        let texts = self
            .last_outputs
            .iter()
            .map(|bytes| String::from_utf8_lossy(&lock(bytes)).into_owned());
        Vec::from_iter(texts).join("\n")
    }

    pub fn is_over_limit(&self) -> bool {
        self.meter.is_exceeded()
    }

    /// Has the relays pass on what the command has printed, and end. The descriptor is readable when they have.
    pub fn finish(&mut self) -> BorrowedFd<'_> {
        self.exit = None;
        self.unstarted.clear();
        self.busy.as_fd()
    }

    /// Once they have ended: the pipes that a service may go on writing to.
    pub fn take_pipes(&mut self) -> Vec<Source> {
        self.threads.drain(..).filter_map(|thread| thread.join().ok()?).collect()
    }
}
