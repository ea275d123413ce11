//! The process for which this thread works.
//!
//! A supervisor does the work of hooks and claims, and that depends on their environment, not on its own. Outside
//! [`Caller::act_for`], the caller is this process itself.

use byleave_core::text::OsText;
use std::cell::RefCell;
use std::ffi::OsString;
use std::sync::Arc;

pub type Variables = Vec<(OsText, OsText)>;

pub struct Caller {
    pub pid: u32,
    pub variables: Variables,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Caller>>> = const { RefCell::new(None) };
}

impl Caller {
    /// The caller of this thread, for handing on to another.
    pub fn current() -> Arc<Self> {
        let own = || Arc::new(Self { pid: pid(), variables: variables() });
        CURRENT.with_borrow(Clone::clone).unwrap_or_else(own)
    }

    pub fn act_for<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        let before = CURRENT.replace(Some(Arc::clone(self)));
        let done = work();
        CURRENT.set(before);
        done
    }
}

pub fn pid() -> u32 {
    CURRENT.with_borrow(|caller| caller.as_ref().map_or_else(std::process::id, |it| it.pid))
}

pub fn variable(name: &str) -> Option<OsString> {
    CURRENT.with_borrow(|caller| match caller {
        Some(caller) => {
            let found = caller.variables.iter().find(|(other, _)| other.as_os_str() == name);
            found.map(|(_, value)| value.as_os_str().to_owned())
        }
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
