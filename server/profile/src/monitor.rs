//! Progress and cancellation of long work, such as a load.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

/// The progress and the cancellation flag of some work, shared between the code that does the work
/// and the code that watches it.
#[derive(Debug, Default)]
pub struct Monitor {
    cancelled: AtomicBool,
    n_read: AtomicU64,
    n_total: AtomicU64,
    activity: Mutex<Option<String>>,
}

impl Monitor {
    /// Makes the load stop soon, with [`crate::Cause::Cancelled`].
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// Adds `n_bytes` to the total that [`Self::percent`] is measured against.
    pub fn expect(&self, n_bytes: u64) {
        self.n_total.fetch_add(n_bytes, Relaxed);
    }

    pub fn percent(&self) -> u32 {
        (self.n_read.load(Relaxed) * 100)
            .checked_div(self.n_total.load(Relaxed))
            .unwrap_or(0)
            .min(100) as u32
    }

    /// Sets the text that a progress display shows.
    pub fn describe(&self, activity: impl Into<String>) {
        *self.activity.lock().unwrap_or_else(PoisonError::into_inner) = Some(activity.into());
    }

    pub fn activity(&self) -> Option<String> {
        self.activity
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Records that `n_bytes` more have been read.
    pub fn advance(&self, n_bytes: usize) {
        self.n_read.fetch_add(n_bytes as u64, Relaxed);
    }
}
