//! The two background tasks of a folder. One follows its settings and its profile, and the other
//! follows its sources. The engine decides what has changed, and how often to look.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use hotfuse_engine::editor::{
    ChosenProfile, Discovery, Loading, MIN_PAUSE, ModelWatch, ProfileChoice, ProfileSearch,
    Snapshot, VerdictWatch,
};
use hotfuse_report::editor::announcement;
use tokio::time::{sleep, timeout};
use tower_lsp::lsp_types::MessageType;

use crate::folder::Folder;
use crate::progress::Job;
use crate::state::{State, blocking, lock};
use crate::to_proto;

/// Starts to watch a folder. The tasks end once the folder is no longer open.
pub(crate) fn start(state: &Arc<State>, root: PathBuf) -> Arc<Folder> {
    tracing::info!(root = %root.display(), "watching a folder");
    let folder = Arc::new(Folder::new(root));
    let watcher = Watcher {
        state: state.clone(),
        folder: folder.clone(),
        search: ProfileSearch::default(),
        verdicts: VerdictWatch::default(),
        complaints: Vec::new(),
        last_found: None,
    };
    tokio::spawn(watcher.run());
    tokio::spawn(follow_sources(state.clone(), folder.clone()));
    folder
}

async fn follow_sources(state: Arc<State>, folder: Arc<Folder>) {
    let mut watch = ModelWatch::default();
    while let Some(snapshot) = folder.ready().await {
        let documents = state.documents_in(&folder);
        let has_changed = lend(&mut watch, move |watch| watch.poll(&snapshot, &documents));
        if has_changed.await {
            tracing::debug!("the model of the project changed");
            state.mark_folder_outdated(&folder);
            state.refresh_views();
        }
        sleep(watch.pause()).await;
        if !state.is_open(&folder) {
            return;
        }
    }
}

/// Runs `work` with `value` on a blocking thread. After a panic, the value starts afresh.
async fn lend<V, T>(value: &mut V, work: impl FnOnce(&mut V) -> T + Send + 'static) -> T
where
    V: Default + Send + 'static,
    T: Default + Send + 'static,
{
    let mut lent = std::mem::take(value);
    let done = blocking(move || (work(&mut lent), lent)).await;
    let (result, returned) = done.unwrap_or_default();
    *value = returned;
    result
}

/// Makes every snapshot of one folder, so that no two changes can race.
struct Watcher {
    state: Arc<State>,
    folder: Arc<Folder>,
    search: ProfileSearch,
    verdicts: VerdictWatch,
    /// The problems with the settings that the user has been told of.
    complaints: Vec<String>,
    /// The path of the profile that was found last, and the choice under which it was found.
    last_found: Option<(PathBuf, ProfileChoice)>,
}

impl Watcher {
    async fn run(mut self) {
        loop {
            self.read_settings().await;
            self.follow_profile().await;
            let documents = self.state.documents_in(&self.folder);
            self.update(move |snapshot| snapshot.with_documents(&documents))
                .await;
            self.follow_verdicts().await;
            // A timeout is the usual end of the pause, and no error.
            let _ = timeout(self.search.pause(), self.folder.wake.notified()).await;
            if !self.state.is_open(&self.folder) {
                return;
            }
        }
    }

    async fn read_settings(&mut self) {
        let editor = self.state.settings();
        let root = self.folder.root.clone();
        let old = self.folder.current();
        let read = blocking(move || match old {
            Some(old) => old.with_settings(&editor),
            None => Some(Snapshot::first(&root, &editor)),
        });
        let Ok(Some(snapshot)) = read.await else {
            return;
        };
        let complaints = snapshot.complaints();
        for complaint in &complaints {
            if !self.complaints.contains(complaint) {
                self.state.show(MessageType::WARNING, complaint.clone());
            }
        }
        self.complaints = complaints;
        self.search.note_new_settings();
        self.publish(snapshot);
    }

    async fn follow_profile(&mut self) {
        let Some(snapshot) = self.folder.current() else {
            return;
        };
        if self.folder.take_reload_request() {
            self.search.start_over();
        }
        let searched = snapshot.clone();
        let found = lend(&mut self.search, move |search| search.poll(&searched));
        let Some(discovery) = found.await else {
            return;
        };
        if let Discovery::Profile(profile) = &discovery
            && self.drop_outdated_step(profile)
        {
            self.folder.request_reload();
            return;
        }
        let loading = self.adopt(discovery, snapshot).await;
        self.set_loading(loading);
    }

    /// Drops the chosen step if a newer profile has appeared, which may not have that step. Says
    /// whether it did.
    fn drop_outdated_step(&mut self, profile: &ChosenProfile) -> bool {
        let root = &self.folder.root;
        let mut choice = self.state.settings().choice(root).clone();
        let found = (profile.path().to_owned(), choice.clone());
        let last = self.last_found.replace(found);
        let is_newer = last.is_some_and(|last| last.0 != profile.path() && last.1 == choice);
        if !is_newer || choice.step.take().is_none() {
            return false;
        }
        self.state.select_profile(Some(root), choice);
        true
    }

    /// Replaces the folder's profile by what was found. A load that is cancelled changes nothing.
    async fn adopt(&mut self, discovery: Discovery, snapshot: Arc<Snapshot>) -> Loading {
        let loaded = match discovery {
            Discovery::Nothing => Ok(None),
            Discovery::Unusable(error) => Err(to_proto::error_message(&error)),
            Discovery::Profile(profile) => {
                let job = Job::start(&self.state, "Reading the profile", profile.name());
                *lock(&self.folder.load_monitor) = job.monitor.clone();
                self.set_loading(Loading::UnderWay);
                let loaded = self.load(profile, snapshot, &job).await;
                if job.monitor.is_cancelled() {
                    return Loading::Done;
                }
                loaded.map(Some)
            }
        };
        let loading = match loaded {
            Ok(Some(loaded)) => {
                self.announce(&loaded);
                self.update(move |latest| Some(latest.with_profile_of(&loaded)))
                    .await;
                return Loading::Done;
            }
            Ok(None) => Loading::Done,
            Err(message) => {
                self.state.show(MessageType::ERROR, message.clone());
                Loading::Failed(message)
            }
        };
        self.update(Snapshot::without_profile).await;
        loading
    }

    /// Loads a profile, and keeps reading the settings meanwhile. The load is cancelled if the
    /// settings come to name another profile.
    async fn load(
        &mut self,
        profile: ChosenProfile,
        snapshot: Arc<Snapshot>,
        job: &Job,
    ) -> Result<Snapshot, String> {
        let monitor = job.monitor.clone();
        let base = snapshot.clone();
        let mut load = pin!(blocking(move || profile.load(&base, &monitor)));
        loop {
            match timeout(MIN_PAUSE, &mut load).await {
                Ok(Ok(loaded)) => return loaded.map_err(|error| to_proto::error_message(&error)),
                Ok(Err(panic)) => return Err(format!("{}; please report it", panic.message)),
                Err(_still_loading) => self.read_settings().await,
            }
            let latest = self.folder.current();
            if latest.is_some_and(|latest| !latest.wants_same_profile(&snapshot)) {
                job.monitor.cancel();
                self.folder.request_reload();
            }
        }
    }

    fn announce(&self, snapshot: &Snapshot) {
        let Some(profile) = snapshot.loaded_profile() else {
            return;
        };
        tracing::info!(path = %profile.path.display(), "loaded a profile");
        let has_status_display = self.state.features().extensions.did_change;
        if !profile.warnings.is_empty() {
            self.state
                .show(MessageType::WARNING, announcement(&profile));
        } else if profile.n_unplaced_warnings > 0 || !has_status_display {
            self.state.show(MessageType::INFO, announcement(&profile));
        }
    }

    async fn follow_verdicts(&mut self) {
        let root = self.folder.root.clone();
        if lend(&mut self.verdicts, move |verdicts| verdicts.poll(&root)).await {
            // Publishing any new snapshot has the documents analysed again, and an analysis reads
            // the verdicts.
            self.update(|snapshot| Some(snapshot.clone())).await;
        }
    }

    /// Calls `change` with the latest snapshot, and publishes the snapshot that `change` returns,
    /// if any.
    async fn update(&self, change: impl FnOnce(&Snapshot) -> Option<Snapshot> + Send + 'static) {
        if let Some(latest) = self.folder.current()
            && let Ok(Some(changed)) = blocking(move || change(&latest)).await
        {
            self.publish(changed);
        }
    }

    fn publish(&self, snapshot: Snapshot) {
        let previous = self.folder.snapshot.send_replace(Some(Arc::new(snapshot)));
        // The first snapshot makes nothing outdated, because the requests that came before it are
        // still waiting for it.
        if previous.is_some() {
            self.state.mark_folder_outdated(&self.folder);
            self.state.refresh_views();
        }
    }

    fn set_loading(&self, loading: Loading) {
        *lock(&self.folder.loading) = loading;
        self.state.refresh_views();
    }
}
