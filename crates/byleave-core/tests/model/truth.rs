//! What really happened, kept without the ledger's help. This is the promise that the ledger is checked against.

pub const APPROVED: &str = "no run without an approval that still holds";
pub const ONCE: &str = "at most one run for each approval";
pub const FOLLOWS_APPROVAL: &str = "no follow-up is allowed without an approval that still holds";
pub const FOLLOWS_ONCE: &str = "each way of following up is allowed once";
pub const FINAL: &str = "a job's final state never changes";
pub const CANCELLED: &str = "a cancelled job never succeeds";
pub const FENCED: &str = "no stale holder writes";

/// In ticks: how long a request waits, and how long a grant or a lease lasts.
pub const LIFETIME: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Way {
    Ticket,
    Call,
    Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Standing {
    /// Until this tick.
    Waiting(u8),
    Approved,
    /// It was rejected, or whatever it depended on has ended.
    Over,
}

/// One submission of the call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub standing: Standing,
    /// The tick at which its grant expires, once it has one.
    pub expires: Option<u8>,
    pub has_started: bool,
    pub has_failed: bool,
    /// Whether its turn has ended.
    pub is_late: bool,
    pub has_run: bool,
    pub follow_ups: Vec<Way>,
}

impl Call {
    pub fn new(standing: Standing) -> Self {
        let (has_started, has_failed, is_late, has_run) = Default::default();
        Self {
            standing,
            expires: None,
            has_started,
            has_failed,
            is_late,
            has_run,
            follow_ups: Vec::new(),
        }
    }

    /// Nothing else about it matters any more.
    pub fn end(&mut self) {
        *self = Self { has_run: self.has_run, ..Self::new(Standing::Over) };
    }

    pub fn end_turn(&mut self) {
        if self.has_started && !self.has_run {
            self.is_late = true;
        } else {
            self.end();
        }
    }

    pub fn give_up(&mut self) {
        if self.has_run || self.standing != Standing::Approved {
            return;
        }
        (self.has_started, self.has_failed) = (false, true);
        if self.is_late {
            self.end();
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Truth {
    pub calls: Vec<Call>,
    pub has_run_late: bool,
    pub is_cancelled: bool,
    pub broken: Option<&'static str>,
}

impl Truth {
    pub fn end_all(&mut self) {
        self.calls.iter_mut().for_each(Call::end);
    }

    pub fn require(&mut self, holds: bool, promise: &'static str) {
        if !holds {
            self.broken.get_or_insert(promise);
        }
    }

    /// `is_as_approved` says that its files are the same, and that no rule denies it.
    pub fn run(&mut self, index: usize, is_as_approved: bool, now: u8) {
        let call = self.calls[index].clone();
        let is_in_time = call.expires.is_none_or(|expires| now < expires);
        self.require(!call.has_run, ONCE);
        self.require(call.standing == Standing::Approved && is_as_approved && is_in_time, APPROVED);
        self.has_run_late |= call.is_late;
        self.calls[index].has_run = true;
    }

    /// A follow-up is about the latest submission.
    pub fn follow_up(&mut self, way: Way) {
        let Some(call) = self.calls.last_mut() else {
            return self.require(false, FOLLOWS_APPROVAL);
        };
        let (is_approved, is_first) =
            (call.standing == Standing::Approved, !call.follow_ups.contains(&way));
        call.follow_ups.push(way);
        call.follow_ups.sort_by_key(|way| *way as u8);
        self.require(is_approved, FOLLOWS_APPROVAL);
        self.require(is_first, FOLLOWS_ONCE);
    }
}
