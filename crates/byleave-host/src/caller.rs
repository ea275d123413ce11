//! The process for which this thread works.
//!
//! A supervisor does the work of hooks and claims, and that depends on their environment, not on its own. Outside
//! [`Caller::act_for`], the caller is this process itself.

use byleave_core::mode::Mode;
use byleave_core::text::OsText;
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::ffi::OsString;
use std::sync::Arc;

pub type Variables = Vec<(OsText, OsText)>;

#[derive(Clone)]
pub struct Caller {
    pub pid: u32,
    /// For a process in an agent's sandbox these are the launch's, since they choose what is shown and run outside.
    pub variables: Variables,
    pub confined: Option<ConfinedProcess>,
}

/// What a launch says of a process in its agent's sandbox, for which it passes a task on.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConfinedProcess {
    pub pid: u32,
    /// The process's own, which may be anything.
    pub variables: Variables,
    pub launch: String,
    /// Where the launch keeps its files.
    pub launch_directory: OsText,
    /// Those in which the agent may have sessions, and the mode that a new one starts in.
    pub workspaces: Vec<OsText>,
    pub mode: Mode,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Caller>>> = const { RefCell::new(None) };
}

impl Caller {
    /// The caller of this thread, for handing on to another.
    pub fn current() -> Arc<Self> {
        let own = || Arc::new(Self { pid: pid(), variables: variables(), confined: None });
        CURRENT.with_borrow(Clone::clone).unwrap_or_else(own)
    }

    pub fn act_for<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        /// A thread can outlive a panic, and must not go on acting for this caller.
        struct Restore(Option<Arc<Caller>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(Some(Arc::clone(self))));
        work()
    }
}

pub fn pid() -> u32 {
    CURRENT.with_borrow(|caller| caller.as_ref().map_or_else(std::process::id, |it| it.pid))
}

fn value_in(variables: &Variables, name: &str) -> Option<OsString> {
    let (_, value) = variables.iter().find(|(other, _)| other.as_os_str() == name)?;
    Some(value.as_os_str().to_owned())
}

pub fn variable(name: &str) -> Option<OsString> {
    CURRENT.with_borrow(|caller| match caller {
        Some(caller) => value_in(&caller.variables, name),
        None => std::env::var_os(name),
    })
}

/// `None` also if the value is not UTF-8.
pub fn text_variable(name: &str) -> Option<String> {
    variable(name)?.into_string().ok()
}

pub fn variables() -> Variables {
    CURRENT.with_borrow(|caller| match caller {
        Some(caller) => caller.variables.clone(),
        None => std::env::vars_os().map(|(name, value)| (name.into(), value.into())).collect(),
    })
}

pub fn confined() -> Option<ConfinedProcess> {
    CURRENT.with_borrow(|caller| caller.as_ref()?.confined.clone())
}

/// The variables as the process itself has them. Under a confined agent, they must not steer anything on the host.
pub fn claimed_variables() -> Variables {
    confined().map_or_else(variables, |confined| confined.variables)
}

/// One of [`claimed_variables`].
pub fn claimed_variable(name: &str) -> Option<String> {
    let value = CURRENT.with_borrow(|caller| {
        match caller.as_ref().and_then(|caller| caller.confined.as_ref()) {
            Some(confined) => value_in(&confined.variables, name),
            None => variable(name),
        }
    });
    value?.into_string().ok()
}
