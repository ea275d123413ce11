//! What the guard asks, and what it remembers of the answers for as long as its command runs.

use crate::boundary::{Concern, Risk, lies_in};
use byleave_core::action::Exhibit;
use byleave_sandbox::PendingConnection;
use std::collections::HashSet;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

/// After so many refusals without a person, one stands for its whole scope, since each is a row in the history.
const MAX_SINGLE_REFUSALS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub risk: Risk,
    pub path: PathBuf,
    /// A person's yes covers all that the command changes at this path or below. `None` if it covers only the change
    /// that is shown, once.
    pub scope: Option<PathBuf>,
    /// Completes "The command is about to …".
    pub doing: String,
    /// Whether the command would also get at a file that it cannot see.
    pub reveals: bool,
    pub exhibits: Vec<Exhibit>,
    /// A person has allowed its scope, so only a rule can still refuse it.
    pub is_scope_approved: bool,
}

pub enum Answer {
    /// By a rule or the mode, and so for this path alone.
    Allowed,
    Approved,
    /// Without a person, and so for this path alone.
    Refused,
    /// By a person, or because nobody answered.
    Rejected,
    /// Nobody waits for it any more.
    Withdrawn,
}

/// The way from a guard to the rules and the user. It says why whenever it does not allow a change.
pub trait Gate: Send + Sync {
    /// Blocks until there is an answer, or `withdrawal` is readable.
    fn ask(&self, question: &Question, process: u32, withdrawal: BorrowedFd<'_>) -> Answer;
    fn note(&self, text: &str);
    /// The command is about to be shown a path outside its view, which needs a mount point.
    fn will_show(&self, path: &Path);
    /// Completes the connection or drops it, on another thread.
    fn connect(&self, address: SocketAddr, process: u32, connection: PendingConnection);
    /// Whether it is the supervisor that listens on this port of the host's loopback.
    fn leads_into_session(&self, port: u16) -> bool;
}

pub enum Standing {
    Allowed,
    Refused,
    Unknown { is_scope_approved: bool },
}

#[derive(Default)]
pub struct Answers {
    allowed: HashSet<(Risk, PathBuf)>,
    refused: HashSet<(Risk, PathBuf)>,
    approved: Vec<Concern>,
    rejected: Vec<Concern>,
    /// The questions without a scope, each with whether its change may be made.
    exact: Vec<(Question, bool)>,
}

impl Answers {
    pub fn standing(&self, risk: Risk, path: &Path) -> Standing {
        let covers = |scopes: &[Concern]| {
            scopes.iter().any(|it| it.risk == risk && lies_in(path, &it.scope))
        };
        let (key, is_scope_approved) = ((risk, path.to_owned()), covers(&self.approved));
        if self.allowed.contains(&key) || (is_scope_approved && risk == Risk::Unkept) {
            Standing::Allowed
        } else if self.refused.contains(&key) || (covers(&self.rejected) && !is_scope_approved) {
            Standing::Refused
        } else {
            Standing::Unknown { is_scope_approved }
        }
    }

    /// A yes is spent by this.
    pub fn take_exact(&mut self, question: &Question) -> Option<bool> {
        let index = self.exact.iter().position(|(asked, _)| asked == question)?;
        Some(self.exact[index].1 && self.exact.remove(index).1)
    }

    pub fn record(&mut self, question: Question, answer: &Answer) {
        let (risk, key) = (question.risk, (question.risk, question.path.clone()));
        let Some(scope) = question.scope.clone() else {
            if !matches!(answer, Answer::Withdrawn) {
                self.exact.push((question, matches!(answer, Answer::Allowed | Answer::Approved)));
            }
            return;
        };
        match answer {
            Answer::Allowed => _ = self.allowed.insert(key),
            Answer::Approved => {
                if risk == Risk::Outside {
                    self.approved.push(Concern { risk: Risk::Settings, scope: scope.clone() });
                }
                self.allowed.insert(key);
                self.approved.push(Concern { risk, scope });
            }
            Answer::Refused
                if question.is_scope_approved || self.refused.len() < MAX_SINGLE_REFUSALS =>
            {
                self.refused.insert(key);
            }
            Answer::Refused | Answer::Rejected => self.rejected.push(Concern { risk, scope }),
            Answer::Withdrawn => {}
        }
    }
}
