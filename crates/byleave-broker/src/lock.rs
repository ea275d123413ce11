//! Takes a mutex.

use std::sync::{Mutex, MutexGuard};

/// After a panic the state cannot be trusted. Stopping refuses whatever is waiting, and the next call starts afresh.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|_| std::process::exit(125))
}
