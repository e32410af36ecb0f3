//! A workspace folder: its latest snapshot, and the controls of the task that keeps that current.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use hotfuse_workspace::profile::Monitor;
use hotfuse_workspace::{CheckSettings, OpenCosts, OpenModules, Project, SharedModel};
use tokio::sync::{Notify, watch};

use crate::state::lock;

pub(crate) struct Folder {
    pub(crate) root: PathBuf,
    /// `None` until the settings have been read.
    pub(crate) snapshot: watch::Sender<Option<Arc<Snapshot>>>,
    /// Every snapshot's checker reads this one model.
    pub(crate) model: SharedModel,
    /// Cuts the watcher's sleep short.
    pub(crate) wake: Notify,
    /// That of the latest load.
    pub(crate) monitor: Mutex<Arc<Monitor>>,
    pub(crate) loading: Mutex<Loading>,
    wants_reload: AtomicBool,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Loading {
    /// So it is until the first search has ended.
    #[default]
    UnderWay,
    Done,
    Failed(String),
}

/// Never changes, so a request can take its time with one.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) project: Arc<Project>,
    pub(crate) checker: CheckSettings,
    pub(crate) costs: Option<OpenCosts>,
}

impl Snapshot {
    /// Brings the model of the project up to date, and says whether it changed. Call it from a blocking thread.
    pub(crate) fn refresh_model(&self, open: &OpenModules) -> bool {
        self.checker.model.refresh(
            &self.project,
            self.costs.as_ref().map(|costs| &costs.run().outline),
            open,
        )
    }
}

impl Folder {
    pub(crate) fn new(root: PathBuf) -> Self {
        Self {
            root,
            snapshot: watch::Sender::new(None),
            model: SharedModel::default(),
            wake: Notify::new(),
            monitor: Mutex::default(),
            loading: Mutex::default(),
            wants_reload: false.into(),
        }
    }

    pub(crate) fn current(&self) -> Option<Arc<Snapshot>> {
        self.snapshot.borrow().clone()
    }

    /// Waits for the settings, but never for a profile.
    pub(crate) async fn ready(&self) -> Option<Arc<Snapshot>> {
        self.snapshot
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()?
            .clone()
    }

    pub(crate) fn cancel_load(&self) {
        lock(&self.monitor).cancel();
    }

    pub(crate) fn request_reload(&self) {
        self.wants_reload.store(true, Ordering::SeqCst);
        self.wake.notify_one();
    }

    pub(crate) fn take_reload_request(&self) -> bool {
        self.wants_reload.swap(false, Ordering::SeqCst)
    }
}
