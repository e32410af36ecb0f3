//! A workspace folder: its latest snapshot, and the controls of the task that keeps it current.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use hotfuse_engine::editor::{Loading, Snapshot};
use hotfuse_profile::Monitor;
use tokio::sync::{Notify, watch};

use crate::state::lock;

pub(crate) struct Folder {
    pub(crate) root: PathBuf,
    /// The folder's latest snapshot, which is `None` until the settings have been read.
    pub(crate) snapshot: watch::Sender<Option<Arc<Snapshot>>>,
    /// Wakes the folder's watcher before its pause has ended.
    pub(crate) wake: Notify,
    /// The monitor of the latest load of a profile.
    pub(crate) load_monitor: Mutex<Arc<Monitor>>,
    pub(crate) loading: Mutex<Loading>,
    wants_reload: AtomicBool,
}

impl Folder {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self {
            root,
            snapshot: watch::Sender::new(None),
            wake: Notify::new(),
            load_monitor: Mutex::default(),
            loading: Mutex::default(),
            wants_reload: false.into(),
        }
    }

    pub(crate) fn current(&self) -> Option<Arc<Snapshot>> {
        self.snapshot.borrow().clone()
    }

    /// The latest snapshot. This waits for the settings to be read, but never for a profile.
    pub(crate) async fn ready(&self) -> Option<Arc<Snapshot>> {
        let mut snapshots = self.snapshot.subscribe();
        let latest = snapshots.wait_for(Option::is_some).await.ok()?;
        latest.clone()
    }

    pub(crate) fn cancel_load(&self) {
        lock(&self.load_monitor).cancel();
    }

    pub(crate) fn request_reload(&self) {
        self.wants_reload.store(true, Ordering::SeqCst);
        self.wake.notify_one();
    }

    pub(crate) fn take_reload_request(&self) -> bool {
        self.wants_reload.swap(false, Ordering::SeqCst)
    }
}
