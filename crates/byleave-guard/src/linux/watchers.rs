//! Stands between a command and the kernel's news of changed files.
//!
//! When the user saves a secret, the mount that hid it is lost until the monitor has made it again. A watcher would wake
//! in just that moment. So it gets a socket in place of its inotify queue, and hears of a change beside a secret only
//! once that is hidden again.

use super::caller::Caller;
use super::entry::Stop;
use crate::boundary::Boundary;
use byleave_host::os::paths::path_of_descriptor;
use byleave_host::wait;
use byleave_sandbox::{GuardLink, Location, Reply};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};
use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

/// An editor first writes another file, and a watcher may look at everything on hearing of that. So the news waits until
/// the directory has been quiet for this long, or for the longest wait.
const QUIET: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// The fields of an event before its name. The first is its watch, and the last the name's length.
const HEADER: usize = 16;

struct Queue {
    inotify: OwnedFd,
    /// The watches on directories that hold a secret.
    beside_secrets: Mutex<HashSet<i32>>,
}

pub struct Watchers {
    /// The directories that hold a secret.
    directories: HashSet<PathBuf>,
    /// Their devices and inodes, once the command has a watcher.
    identities: HashSet<(u64, u64)>,
    /// By the inode of the command's socket.
    queues: HashMap<u64, Weak<Queue>>,
}

impl Watchers {
    pub fn new(boundary: &Boundary) -> Self {
        let hidden = boundary.secrets.iter().chain(&boundary.denied).chain(&boundary.redacted);
        let directories = hidden.filter_map(|path| Some(path.parent()?.to_owned())).collect();
        Self { directories, identities: HashSet::new(), queues: HashMap::new() }
    }

    pub fn open(
        &mut self,
        link: &Arc<GuardLink>,
        blocks: bool,
        closes_on_exec: bool,
    ) -> Result<Reply, Stop> {
        if self.directories.is_empty() {
            return Err(Stop::LeaveToKernel);
        }
        let directories = self.directories.iter().flat_map(|directory| directory.metadata());
        self.identities.extend(directories.map(|it| (it.dev(), it.ino())));
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // Each event is a packet, so that no read ends in the middle of one.
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        rustix::io::ioctl_fionbio(&theirs, !blocks)?;
        let (queue, link) =
            (Arc::new(Queue { inotify, beside_secrets: Mutex::default() }), Arc::clone(link));
        self.queues.retain(|_, queue| queue.strong_count() > 0);
        self.queues.insert(rustix::fs::fstat(&theirs)?.st_ino, Arc::downgrade(&queue));
        std::thread::Builder::new().spawn(move || queue.relay(&ours, &link))?;
        Ok(Reply::Opened { file: theirs, closes_on_exec, is_executable: false })
    }

    fn queue(&self, caller: &Caller<'_>, number: i32) -> Result<Arc<Queue>, Stop> {
        let socket = caller.thread.base(Some(number)).and_then(rustix::fs::fstat).ok();
        socket.and_then(|it| self.queues.get(&it.st_ino)?.upgrade()).ok_or(Stop::LeaveToKernel)
    }

    pub fn add_watch(
        &self,
        caller: &Caller<'_>,
        number: i32,
        at: &Location,
        mask: u32,
    ) -> Result<Reply, Stop> {
        let queue = self.queue(caller, number)?;
        let file = caller.confirm(caller.locator().file(at)?)?;
        // Held meanwhile, so that the watch's first event is not passed on before the watch is known.
        let mut beside_secrets = queue.beside_secrets();
        let watch = inotify::add_watch(
            &queue.inotify,
            path_of_descriptor(&file.descriptor),
            WatchFlags::from_bits_retain(mask),
        )?;
        if self.identities.contains(&(file.status.st_dev, file.status.st_ino)) {
            beside_secrets.insert(watch);
        }
        Ok(Reply::Number(watch))
    }

    pub fn remove_watch(
        &self,
        caller: &Caller<'_>,
        number: i32,
        watch: i32,
    ) -> Result<Reply, Stop> {
        inotify::remove_watch(&self.queue(caller, number)?.inotify, watch)?;
        Ok(Reply::Done)
    }
}

impl Queue {
    fn beside_secrets(&self) -> MutexGuard<'_, HashSet<i32>> {
        self.beside_secrets.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Until the command has closed its socket.
    fn relay(&self, socket: &OwnedFd, link: &GuardLink) -> Option<()> {
        loop {
            let mut sources = [
                PollFd::new(&self.inotify, PollFlags::IN),
                PollFd::new(socket, PollFlags::empty()),
            ];
            if wait::for_events(&mut sources, None).ok()?[1] {
                return None;
            }
            let (mut events, began) = (self.read()?, Instant::now());
            if self.is_any_beside_secret(&events) {
                while began.elapsed() < LONGEST_WAIT
                    && wait::for_input([Some(self.inotify.as_fd())], Some(QUIET)).ok()?[0]
                {
                    events.extend(self.read()?);
                }
                link.renew_covers().ok()?;
            }
            for event in events {
                rustix::io::retry_on_intr(|| net::send(socket, &event, SendFlags::NOSIGNAL))
                    .ok()?;
            }
        }
    }

    fn is_any_beside_secret(&self, events: &[Vec<u8>]) -> bool {
        let beside_secrets = self.beside_secrets();
        events
            .iter()
            .filter_map(|event| event.first_chunk())
            .any(|watch| beside_secrets.contains(&i32::from_ne_bytes(*watch)))
    }

    fn read(&self) -> Option<Vec<Vec<u8>>> {
        let mut buffer = vec![0; 1 << 16];
        let length = match rustix::io::read(&self.inotify, &mut buffer[..]) {
            Err(Errno::AGAIN | Errno::INTR) => 0,
            read => read.ok()?,
        };
        let (mut rest, mut events) = (&buffer[..length], Vec::new());
        while let Some(header) = rest.first_chunk::<HEADER>() {
            let name_length = u32::from_ne_bytes(*header.last_chunk()?) as usize;
            let (event, others) = rest.split_at_checked(HEADER + name_length)?;
            events.push(event.to_vec());
            rest = others;
        }
        Some(events)
    }
}
