//! Passes a sandboxed command's output on, and counts it.

use byleave_core::{Context, Result};
use rustix::event::{EventfdFlags, eventfd};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

pub struct Meter {
    used: AtomicU64,
    limit: u64,
    /// Readable once the limit is passed.
    pub alarm: OwnedFd,
}

impl Meter {
    /// Says whether the bytes are within the limit.
    pub fn count(&self, bytes: usize) -> bool {
        self.used.fetch_add(bytes as u64, Ordering::Relaxed);
        if self.is_exceeded() {
            let _ = rustix::io::write(&self.alarm, &1_u64.to_ne_bytes());
        }
        !self.is_exceeded()
    }

    pub fn is_exceeded(&self) -> bool {
        self.used.load(Ordering::Relaxed) > self.limit
    }
}

pub struct Output {
    pub meter: Arc<Meter>,
    pipes: Vec<(OwnedFd, BorrowedFd<'static>)>,
    relays: Vec<JoinHandle<()>>,
}

impl Output {
    /// Also returns the command's standard output and error. A terminal is not replaced by a pipe, and two streams that
    /// go to one place share one, which keeps their order.
    pub fn new(limit: u64, is_sandboxed: bool) -> Result<(Self, [Option<OwnedFd>; 2])> {
        let meter = Arc::new(Meter {
            used: AtomicU64::new(0),
            limit,
            alarm: eventfd(0, EventfdFlags::CLOEXEC).doing("count output")?,
        });
        let ours = [rustix::stdio::stdout(), rustix::stdio::stderr()];
        let [first, second] =
            ours.map(|fd| rustix::fs::fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino)));
        let (mut pipes, mut theirs) = (Vec::new(), [None, None]);
        for (index, stream) in ours
            .into_iter()
            .enumerate()
            .filter(|(_, stream)| is_sandboxed && !rustix::termios::isatty(stream))
        {
            theirs[index] = Some(match &theirs[0] {
                Some(shared) if first == second => {
                    OwnedFd::try_clone(shared).doing("make a pipe")?
                }
                _ => {
                    let (reader, writer) =
                        rustix::pipe::pipe_with(rustix::pipe::PipeFlags::CLOEXEC)
                            .doing("make a pipe")?;
                    pipes.push((reader, stream));
                    writer
                }
            });
        }
        Ok((Self { meter, pipes, relays: Vec::new() }, theirs))
    }

    /// A relay that cannot write closes its pipe, so the command learns of it as it would have.
    pub fn start(&mut self) {
        for (reader, stream) in self.pipes.drain(..) {
            let meter = Arc::clone(&self.meter);
            let relay = move || {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(count @ 1..) =
                    rustix::io::retry_on_intr(|| rustix::io::read(&reader, &mut buffer[..]))
                {
                    if !meter.count(count)
                        || byleave_host::terminal::write_to(stream, &buffer[..count]).is_err()
                    {
                        break;
                    }
                }
            };
            self.relays.extend(std::thread::Builder::new().spawn(relay));
        }
    }

    /// Waits for the rest, once the sandbox is gone.
    pub fn finish(&mut self) {
        self.relays.drain(..).for_each(|relay| _ = relay.join());
    }
}
