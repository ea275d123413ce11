//! Serves the socket in an agent's sandbox. Whatever is in there may connect and say anything, so each errand is kept
//! to the launch's own sessions, and none answers a request.

use super::couriers;
use super::desktop::Desktop;
use super::servers::Servers;
use super::tasks::Tasks;
use byleave_core::{Context, Result};
use byleave_host::channel::Channel;
use byleave_host::listener::{self, Threads};
use byleave_host::os::signals::Signals;
use byleave_host::os::socket;
use byleave_host::relay;
use byleave_protocol::agent_socket::{Errand, Wish};
use byleave_protocol::supervisor::{Task, Update};
use byleave_supervisor::adapters::STACK_SIZE;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

/// A connection past the limit is closed unanswered, which runs nothing.
const THREADS: Threads = Threads { most: 512, stack_size: STACK_SIZE };

pub struct Errands {
    pub tasks: Tasks,
    pub desktop: Arc<Desktop>,
    pub servers: Arc<Servers>,
}

impl Errands {
    pub fn serve(self: &Arc<Self>, listener: UnixListener) -> Result<()> {
        let errands = Arc::clone(self);
        // A thread starts with the signals held back that its parent holds back.
        let _held = Signals::catch(relay::FORWARDED).doing("hold signals back")?;
        listener::start(listener, THREADS, move |stream| errands.take(stream))
            .doing("start a thread")
    }

    fn take(&self, stream: UnixStream) {
        let (Some(pid), asker) = (socket::peer(&stream), Channel::from(stream)) else { return };
        let Ok((Errand { variables, wish }, fds)) =
            asker.receive_with::<Errand<Option<Wish<Task>>>>()
        else {
            return;
        };
        let sandbox = &self.tasks.sandbox;
        let Some(wish) = wish else { return couriers::serve(&self.tasks, asker, pid, fds) };
        sandbox.caller(pid, variables).act_for(|| {
            let answer = match wish {
                Wish::Task(task) => {
                    if let Err(failure) = self.tasks.serve(task, &fds, &asker) {
                        let _ = asker.send(&Update::Failed(failure));
                    }
                    return;
                }
                Wish::CheckCommand(command) => {
                    self.tasks.check_command(&command).map(|()| Vec::new())
                }
                Wish::OpenInBrowser(address) => {
                    self.desktop.open_in_browser(&address).map(|()| Vec::new())
                }
                Wish::ClipboardImage(kind) => self.desktop.clipboard_image(kind.as_deref()),
                Wish::Edit(text) => self.desktop.edit(&text),
                Wish::RunServer(number) => self
                    .servers
                    .run(number, fds, &asker, &sandbox.programs())
                    .map(|status| vec![status]),
            };
            let _ = asker.send(&answer);
        })
    }
}
