//! Progress and cancellation of a load.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Shared between a load and whoever watches it.
#[derive(Debug, Default)]
pub struct Monitor {
    cancelled: AtomicBool,
    n_read: AtomicU64,
    n_total: AtomicU64,
}

impl Monitor {
    /// Makes the load stop soon, with [`crate::Cause::Cancelled`].
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// Announces bytes on disk that are about to be read.
    pub fn expect(&self, n_bytes: u64) {
        self.n_total.fetch_add(n_bytes, Relaxed);
    }

    pub fn percent(&self) -> u32 {
        (self.n_read.load(Relaxed) * 100).checked_div(self.n_total.load(Relaxed)).unwrap_or(0).min(100) as u32
    }

    pub(crate) fn advance(&self, n_bytes: usize) {
        self.n_read.fetch_add(n_bytes as u64, Relaxed);
    }
}
