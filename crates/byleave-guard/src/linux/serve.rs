//! A guard's thread. It takes one call at a time, and sets aside those that wait for an answer.

use super::caller::Caller;
use super::drafts::is_being_written;
use super::entry::Stop;
use super::made::MadeDirectories;
use super::recent::Recent;
use super::state::{KnownLinks, State};
use super::watchers::Watchers;
use crate::boundary::Boundary;
use crate::question::{Answer, Answers, Gate, Question};
use byleave_core::checkpoint::Turn;
use byleave_core::{Context, Result};
use byleave_host::os::attributes::part_from_other_threads;
use byleave_host::os::waker::Waker;
use byleave_host::wait;
use byleave_sandbox::{FileCall, GuardLink, Listener, NewEntry, Reply, TrappedCall};
use byleave_workspace::{Journal, JournalSettings};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Stat;
use rustix::io::Errno;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// After this long without a call, the guard notes what the command has left in its files, and looks after the calls
/// that wait.
const PAUSE: Duration = Duration::from_millis(50);
/// It does so this often if there is no pause. After a pause this long, what it has noted can be undone.
const LONG_PAUSE: Duration = Duration::from_secs(2);
/// How often a call is tried while its files keep changing under it.
const MAX_ATTEMPTS: usize = 20;

pub struct GuardSettings {
    pub boundary: Boundary,
    /// `None` turns undo off.
    pub journal: Option<JournalSettings>,
    /// The file by which all of the user's guards take turns.
    pub lock_file: PathBuf,
    pub made: Arc<MadeDirectories>,
    pub gate: Arc<dyn Gate>,
}

enum Message {
    Answered(Box<Question>, Answer),
    Amend(Box<dyn FnOnce(&mut Server) + Send>),
    Finish,
}

#[derive(Clone)]
struct Mailbox {
    sender: Sender<Message>,
    waker: Arc<Waker>,
}

impl Mailbox {
    /// A thread that has ended needs no message.
    fn send(&self, message: Message) {
        let _ = self.sender.send(message);
        self.waker.wake();
    }
}

/// The write guard of one job. If it fails, so does every call that would change a file.
pub struct Guard {
    mailbox: Mailbox,
    thread: Option<JoinHandle<Option<PathBuf>>>,
    /// Closes once the program has started, or never will.
    has_started: Mutex<Receiver<()>>,
}

impl Guard {
    pub fn start(link: GuardLink, settings: GuardSettings) -> Result<Self> {
        let (sender, messages) = channel();
        let mailbox = Mailbox { sender, waker: Waker::new()? };
        let own_mailbox = mailbox.clone();
        let (starting, has_started) = channel();
        let thread = std::thread::Builder::new().spawn(move || {
            let gate = Arc::clone(&settings.gate);
            let served = serve(link, settings, own_mailbox, &messages, starting);
            served
                .inspect_err(|failure| {
                    gate.note(&format!("the command cannot change any file: {failure}"))
                })
                .ok()?
        });
        Ok(Self {
            mailbox,
            thread: Some(thread.doing("start a thread")?),
            has_started: has_started.into(),
        })
    }

    /// Does this between two of the program's calls, and waits for it. `None` if the guard has ended.
    fn amend<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Server) -> T + Send + 'static,
    ) -> Option<T> {
        // A message that came before the program has started would be taken for the end.
        let _ = self.has_started.lock().ok()?.recv();
        let (done, result) = channel();
        self.mailbox.send(Message::Amend(Box::new(move |server| _ = done.send(work(server)))));
        result.recv().ok()
    }

    /// Hands the changes so far over to undo. Those that follow belong to another turn.
    pub fn begin_turn(&self, turn: Turn) {
        self.amend(|server| {
            let journal = server.journal.clone().map(|journal| JournalSettings { turn, ..journal });
            server.change_journal(journal);
        });
    }

    /// As [`Self::begin_turn`], for an agent, whose next turn may be another session's.
    pub fn change_journal(&self, journal: Option<JournalSettings>) {
        self.amend(|server| server.change_journal(journal));
    }

    /// Notes what has been left in the changed files, so that what the user saves from now on is not taken for that.
    pub fn settle(&self) {
        self.amend(Server::make_round);
    }

    /// Changes what a running agent may change and see. `None` if the guard has ended.
    pub fn change_reach<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Boundary, &GuardLink) -> T + Send + 'static,
    ) -> Option<T> {
        self.amend(|server| {
            server.recent.forget();
            change(&mut server.state.boundary, &server.state.link)
        })
    }

    /// For the end of an agent's turn, with which the answers to its questions end.
    pub fn forget_answers(&self) {
        self.amend(|Server { state, .. }| {
            state.answers = Answers::default();
            state.made_outside.clear();
            for path in std::mem::take(&mut state.boundary.approved_outside) {
                if let Err(error) = state.link.retract(&path) {
                    state.gate.note(&error.to_string());
                }
            }
        });
    }

    /// Call when the job's processes are gone. Returns the last path outside the profile that it could not write, and
    /// that was not worth a question.
    pub fn finish(&mut self) -> Option<PathBuf> {
        self.mailbox.send(Message::Finish);
        self.thread.take()?.join().ok()?
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.finish();
    }
}

struct Server {
    state: State,
    listener: Listener,
    journal: Option<JournalSettings>,
    mailbox: Mailbox,
    recent: Recent,
    private_home: Option<Stat>,
    lock: File,
    /// The oldest comes first.
    waiting: Vec<(TrappedCall, Box<Question>)>,
    /// The one question that is being asked, and what withdraws it.
    asking: Option<(Box<Question>, Arc<Waker>)>,
    last_call: Instant,
    last_round: Instant,
}

fn serve(
    link: GuardLink,
    settings: GuardSettings,
    mailbox: Mailbox,
    messages: &Receiver<Message>,
    starting: Sender<()>,
) -> Result<Option<PathBuf>> {
    let GuardSettings { boundary, journal, lock_file, made, gate } = settings;
    let doing = "start the write guard";
    part_from_other_threads().doing(doing)?;
    byleave_sandbox::keep_only_a_commands_capabilities().doing(doing)?;
    let lock =
        File::options().append(true).create(true).mode(0o600).open(&lock_file).doing(doing)?;
    let [has_started, _] =
        wait::for_input([Some(link.as_fd()), Some(mailbox.waker.0.as_fd())], None).doing(doing)?;
    let Some(listener) = has_started.then(|| link.take_listener()).flatten() else {
        return Ok(None);
    };
    drop(starting);
    let private_home = boundary.private_home.as_ref().and_then(|home| rustix::fs::stat(home).ok());
    let secrets = boundary.secrets.iter().flat_map(|secret| secret.symlink_metadata());
    let state = State {
        secret_inodes: secrets.map(|secret| secret.ino()).collect(),
        made_outside: Vec::new(),
        watchers: Watchers::new(&boundary),
        boundary,
        answers: Answers::default(),
        gate,
        link: Arc::new(link),
        journal: None,
        maker: made.new_maker(),
        made,
        drafts: Vec::new(),
        links: KnownLinks::default(),
        is_alone: false,
        passed_over: None,
    };
    let (recent, now) = (Recent::new().doing(doing)?, Instant::now());
    let (waiting, asking) = (Vec::new(), None);
    let mut server = Server {
        state,
        listener,
        journal,
        mailbox,
        recent,
        private_home,
        lock,
        waiting,
        asking,
        last_call: now,
        last_round: now,
    };
    let served = server.run(messages).doing("wait for the command's calls");
    server.withdraw();
    let _ = server.settle_drafts(true);
    server.finish_journal();
    served.map(|()| server.state.passed_over)
}

/// Whether a call can change what other paths mean, so that no other may be judged meanwhile.
fn has_to_be_alone(call: &FileCall) -> bool {
    matches!(
        call,
        FileCall::Rename { .. }
            | FileCall::HardLink { .. }
            | FileCall::Make { entry: NewEntry::Link(_) | NewEntry::Socket(_), .. }
    )
}

impl Server {
    fn run(&mut self, messages: &Receiver<Message>) -> std::io::Result<()> {
        let mut has_callers = true;
        loop {
            let mut sources = [
                PollFd::new(&self.mailbox.waker.0, PollFlags::IN),
                PollFd::new(&self.listener, PollFlags::IN),
            ];
            let count = if has_callers { 2 } else { 1 };
            let timeout = self.timeout().and_then(|timeout| Timespec::try_from(timeout).ok());
            let ready =
                rustix::io::retry_on_intr(|| poll(&mut sources[..count], timeout.as_ref()))?;
            let has_message = !sources[0].revents().is_empty();
            let has_call = sources[1].revents().contains(PollFlags::IN);
            has_callers &= has_call || sources[1].revents().is_empty();
            if has_call && let Some(call) = self.listener.receive() {
                self.take(call);
                self.last_call = Instant::now();
            }
            if ready == 0 || self.last_call.saturating_duration_since(self.last_round) > LONG_PAUSE
            {
                self.make_round();
            }
            if has_message {
                self.mailbox.waker.reset();
                for message in messages.try_iter() {
                    match message {
                        Message::Answered(question, answer) => {
                            self.follow_answer(*question, &answer)
                        }
                        Message::Amend(amend) => amend(self),
                        Message::Finish => return Ok(()),
                    }
                }
            }
        }
    }

    fn timeout(&self) -> Option<Duration> {
        let journal = self.state.journal.as_ref().filter(|journal| !journal.is_empty());
        let has_news = self.last_call > self.last_round;
        if has_news || !self.waiting.is_empty() { Some(PAUSE) } else { journal.map(|_| LONG_PAUSE) }
    }

    fn take(&mut self, trapped: TrappedCall) {
        match self.settle_drafts(false).and_then(|()| self.try_call(&trapped)) {
            Ok(reply) => self.listener.reply(&trapped, reply),
            Err(Stop::LeaveToKernel | Stop::Again | Stop::Leased) => {
                self.listener.reply(&trapped, Reply::LeaveToKernel)
            }
            Err(Stop::Fail(error)) => self.listener.reply(&trapped, Reply::Failed(error)),
            Err(Stop::Ask(question)) => {
                self.waiting.push((trapped, question));
                self.ask_next();
            }
        }
    }

    fn try_call(&mut self, trapped: &TrappedCall) -> Result<Reply, Stop> {
        let thread = self.recent.thread(trapped.thread).map_err(|_| Stop::LeaveToKernel)?;
        if trapped.open_file().is_some_and(|number| thread.has_open_for_writing(number)) {
            return Err(Stop::LeaveToKernel);
        }
        let agent = Arc::clone(&self.state.boundary.agent);
        let caller = Caller {
            agent: &agent,
            thread: &thread,
            recent: &self.recent,
            private_home: self.private_home.as_ref(),
            is_waiting: &|| self.listener.is_waiting(trapped),
        };
        if let Some(call) = trapped.other_call() {
            return self.state.carry_out_other(&caller, &call);
        }
        let call = trapped.call().ok_or(Stop::LeaveToKernel)?;
        if let FileCall::SetUmask(umask) = call {
            self.recent.expect_umask(thread.id, *umask);
            return Err(Stop::LeaveToKernel);
        }
        if self.state.journal.is_none() {
            self.state.journal = self.journal.clone().map(Journal::new);
        }
        let mut attempts = 0;
        while attempts < MAX_ATTEMPTS {
            self.state.is_alone = attempts > 0 || has_to_be_alone(call);
            if self.state.is_alone { self.lock.lock() } else { self.lock.lock_shared() }?;
            let outcome = self.state.carry_out(&caller, call);
            self.lock.unlock()?;
            match outcome {
                Err(Stop::Again) => attempts += 1,
                Err(Stop::Leased) if self.listener.is_waiting(trapped) => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                outcome => return outcome,
            }
        }
        Err(Stop::Again)
    }

    /// A draft that needs an answer holds up the command's next call.
    fn settle_drafts(&mut self, has_ended: bool) -> Result<(), Stop> {
        if self.state.drafts.is_empty() {
            return Ok(());
        }
        self.lock.lock()?;
        let settled = self.state.settle_drafts(has_ended);
        self.lock.unlock()?;
        settled
    }

    fn ask_next(&mut self) {
        let Some((call, question)) = self.waiting.first().filter(|_| self.asking.is_none()) else {
            return;
        };
        let process = call.thread;
        let (question, gate, mailbox) =
            (question.clone(), Arc::clone(&self.state.gate), self.mailbox.clone());
        let started = Waker::new().ok().and_then(|withdrawal| {
            self.asking = Some((question.clone(), Arc::clone(&withdrawal)));
            let ask = move || {
                let ask = std::panic::AssertUnwindSafe(|| {
                    gate.ask(&question, process, withdrawal.0.as_fd())
                });
                let answer = std::panic::catch_unwind(ask).unwrap_or(Answer::Refused);
                mailbox.send(Message::Answered(question, answer));
            };
            std::thread::Builder::new().spawn(ask).ok()
        });
        if started.is_none() {
            self.asking = None;
            for (call, _) in std::mem::take(&mut self.waiting) {
                self.listener.reply(&call, Reply::Failed(Errno::AGAIN));
            }
        }
    }

    /// Each call is judged again from the start, since anything may have happened to its files.
    fn follow_answer(&mut self, question: Question, answer: &Answer) {
        self.asking = None;
        self.state.answers.record(question, answer);
        for (call, _) in std::mem::take(&mut self.waiting) {
            self.take(call);
        }
        self.last_call = Instant::now();
    }

    fn withdraw(&self) {
        if let Some((_, withdrawal)) = &self.asking {
            withdrawal.wake();
        }
    }

    fn make_round(&mut self) {
        self.last_round = Instant::now();
        self.release_unwanted_calls();
        self.recent.forget();
        let _ = self.settle_drafts(false);
        let Some(journal) = self.state.journal.as_mut().filter(|journal| !journal.is_empty())
        else {
            return;
        };
        journal.settle(is_being_written);
        if journal.is_settled() && self.last_call.elapsed() >= LONG_PAUSE {
            self.finish_journal();
        }
    }

    /// The kernel keeps a signal from a caller that has a handler for it, until the call returns.
    fn release_unwanted_calls(&mut self) {
        self.waiting.retain(|(call, _)| {
            let is_wanted = self.listener.is_waiting(call)
                && self.recent.thread(call.thread).is_ok_and(|thread| !thread.is_told_to_end());
            if !is_wanted {
                self.listener.reply(call, Reply::Failed(Errno::INTR));
            }
            is_wanted
        });
        let asked = self.asking.as_ref().map(|(question, _)| question);
        if !self.waiting.iter().any(|(_, question)| Some(question) == asked) {
            self.withdraw();
        }
    }

    fn change_journal(&mut self, journal: Option<JournalSettings>) {
        let _ = self.settle_drafts(false);
        self.finish_journal();
        self.journal = journal;
    }

    fn finish_journal(&mut self) {
        if let Some(warning) = self.state.journal.take().and_then(Journal::finish) {
            self.state.gate.note(&warning);
        }
    }
}
