//! What a monitor looks after in a sandbox, beside its program's processes.

use super::covers::Covers;
use super::hidden_reads::HiddenReads;
use super::messages::{self, GuardOrder};
use super::processes::Tree;
use super::shown::{self, Shown};
use super::{network, root};
use crate::error::{Error, Step};
use crate::spec::{Breach, Spec};
use crate::view::{Extension, Mount};
use byleave_host::channel::Channel;
use byleave_host::os::confinement::GIT_SOCKET;
use byleave_host::wait;
use rustix::event::{PollFd, PollFlags};
use rustix::net::AddressFamily;
use rustix::process::Pid;
use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What a monitor in a sandbox has from init.
pub struct Inside<'a> {
    pub host_mounts: BorrowedFd<'a>,
    pub own_mounts: BorrowedFd<'a>,
    pub covers: &'a Rc<Covers>,
    /// Whether other programs may be running on copies of the same root.
    pub has_company: bool,
}

pub struct Sandboxed<'a> {
    pub covers: Rc<Covers>,
    /// To the program's guard.
    pub guard: Option<Arc<Channel>>,
    shown: Shown<'a>,
    /// Signals each change to the mounts.
    pub mounts: File,
    pub hidden_reads: Option<HiddenReads>,
    pub proxy_port: u16,
    pub ports: Vec<u16>,
    pub last_tick: Instant,
    pub ticks: u32,
}

/// A monitor's place in a sandbox, while it waits for its program.
pub struct Entered<'a> {
    pub inside: &'a Inside<'a>,
    pub sandboxed: Sandboxed<'a>,
    /// For the program's proxy and its git.
    pub for_supervisor: Vec<OwnedFd>,
}

pub fn own_processes() -> Vec<Pid> {
    Tree::read(Path::new("/proc")).below(rustix::process::getpid())
}

/// Each program has its own at the same path, so that git finds it in any environment.
fn listen_for_git() -> std::io::Result<UnixListener> {
    let socket = Path::new(GIT_SOCKET);
    root::mount_temporary(socket.parent().unwrap_or(socket))?;
    UnixListener::bind(socket)
}

impl<'a> Sandboxed<'a> {
    /// Fits the copy of the prepared root to a program that is yet to be named.
    pub fn enter(inside: &'a Inside<'a>) -> Result<Entered<'a>, Error> {
        let git = listen_for_git().step("open the socket for git")?;
        if inside.has_company {
            root::replace_notices(inside.covers.hidden()).step("hide files in the sandbox")?;
        }
        let mounts = File::open("/proc/self/mountinfo").step("watch the mounts")?;
        let listen = || -> std::io::Result<_> {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
            rustix::net::listen(&listener, 1024)?;
            Ok((listener.local_addr()?.port(), vec![listener.into(), File::open("/proc")?.into()]))
        };
        let (proxy_port, mut handed_over) = listen().step("open the proxy's socket")?;
        handed_over.push(git.into());
        let sandboxed = Self {
            covers: Rc::clone(inside.covers),
            guard: None,
            shown: Shown::new(inside.host_mounts, inside.own_mounts),
            mounts,
            hidden_reads: HiddenReads::watch(inside.covers),
            proxy_port,
            ports: Vec::new(),
            last_tick: Instant::now(),
            ticks: 0,
        };
        Ok(Entered { inside, sandboxed, for_supervisor: handed_over })
    }

    /// For when the program is known. Returns what the supervisor needs for its guard, if it has one.
    pub fn take_on(&mut self, spec: &Spec) -> Result<Option<OwnedFd>, Error> {
        self.covers.renew().step("hide files in the sandbox")?;
        self.last_tick = Instant::now();
        if spec.traps.is_none() {
            return Ok(None);
        }
        let (ours, theirs) = UnixStream::pair().step("make a socket pair")?;
        self.guard = Some(Arc::new(Channel::from(ours)));
        Ok(Some(theirs.into()))
    }

    pub fn renew_covers(&self) -> Result<(), Breach> {
        let exposed = self.covers.renew().map_err(|_| Breach::Uncovered)?;
        if exposed.iter().any(|file| file.is_held_by(&own_processes())) {
            return Err(Breach::Uncovered);
        }
        Ok(())
    }

    fn extend(&mut self, extension: &Extension) -> std::io::Result<()> {
        let covers = Rc::make_mut(&mut self.covers);
        if covers.lift(&extension.path)? {
            return Ok(());
        }
        self.shown.extend(extension)?;
        for (path, mount) in &extension.covers {
            covers.insert(path.to_path_buf(), mount.clone());
        }
        Ok(())
    }

    fn retract(&mut self, path: &Path) -> std::io::Result<()> {
        let covers = Rc::make_mut(&mut self.covers);
        covers.lower(path)?;
        if self.shown.retract(path)? {
            covers.forget_below(path);
        }
        Ok(())
    }

    fn change_mounts(
        &mut self,
        path: &Path,
        change: impl FnOnce(&mut Self) -> std::io::Result<()>,
    ) -> Result<Vec<OwnedFd>, Error> {
        let changed = change(self);
        // That has changed the mounts, and lost none.
        let _ = wait::for_events(
            &mut [PollFd::new(&self.mounts, PollFlags::PRI)],
            Some(Duration::ZERO),
        );
        changed
            .step(format_args!("change how the sandbox shows {}", path.display()))
            .map(|()| Vec::new())
    }

    /// Carries out the guard's next order.
    pub fn obey_guard(&mut self) -> Result<(), Breach> {
        let Some(guard) = self.guard.clone() else { return Ok(()) };
        let reply = match guard.receive() {
            Ok(GuardOrder::Show(order)) => {
                self.change_mounts(&order.path, |it| it.shown.show(&order))
            }
            Ok(GuardOrder::Extend(extension)) => {
                self.change_mounts(&extension.path, |it| it.extend(&extension))
            }
            Ok(GuardOrder::Retract(path)) => self.change_mounts(&path, |it| it.retract(&path)),
            Ok(GuardOrder::Hide(path)) => self.change_mounts(&path, |it| {
                Rc::make_mut(&mut it.covers).insert(path.to_path_buf(), Mount::Hide);
                root::cover(&path, &Mount::Hide)
            }),
            Ok(GuardOrder::Rewrite { path, content }) => {
                let rewritten = shown::rewrite(&root::stand_in(root::COPIES, &path), &content);
                rewritten.step(format_args!("show {path} in the sandbox")).map(|()| Vec::new())
            }
            Ok(GuardOrder::RenewCovers) => self.renew_covers().map(|()| Ok(Vec::new()))?,
            Ok(GuardOrder::Sockets) => {
                [AddressFamily::INET; 2].into_iter().map(network::new_socket).collect()
            }
            Err(_) => {
                self.guard = None;
                return Ok(());
            }
        };
        messages::send_reply(&guard, reply);
        Ok(())
    }
}
