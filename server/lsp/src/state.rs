//! The state that handlers and background tasks share. No method in this module holds a lock when
//! it returns.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use dashmap::DashMap;
use hotfuse_engine::editor::{
    Analysis, AppliedFixes, Document, EditorSettings, Layer, ProfileChoice, Purpose, Snapshot,
    TunedRun, View, resolve, resolve_uri,
};
use hotfuse_profile::{Monitor, is_environment};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;
use tower_lsp::Client;
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::Url;

use crate::features::Features;
use crate::folder::Folder;
use crate::from_proto::{DocumentKey, document_key};
use crate::model_notes::ModelNotes;
use crate::progress::{CancelOnDrop, Jobs};
use crate::to_proto::failure;
use crate::watch;

pub(crate) struct State {
    pub(crate) client: Client,
    pub(crate) features: OnceLock<Features>,
    pub(crate) jobs: Jobs,
    pub(crate) model_notes: Arc<ModelNotes>,
    /// The result of the last tuning. A tuning that is under way holds the lock.
    pub(crate) last_tuning: Arc<tokio::sync::Mutex<Option<TunedRun>>>,
    /// The ticked items that were applied last.
    pub(crate) last_applied: Mutex<Option<AppliedFixes>>,
    settings: Mutex<EditorSettings>,
    documents: DashMap<DocumentKey, Arc<Document>>,
    folders: Mutex<Folders>,
    /// The queue of the documents whose diagnostics are due.
    outdated: UnboundedSender<Url>,
}

#[derive(Default)]
struct Folders {
    all: Vec<Arc<Folder>>,
    /// Whether the client named any workspace folder. If it named none, the folders of the open
    /// files serve as workspace folders.
    are_declared: bool,
    /// The root of the folder that the user last worked in.
    last_used: Option<PathBuf>,
    /// For each open file, the root of the folder that the user worked in when they opened it.
    opened_from: HashMap<PathBuf, PathBuf>,
}

impl Folders {
    fn innermost_around(&self, path: &Path) -> Option<&Arc<Folder>> {
        let around = self
            .all
            .iter()
            .filter(|folder| path.starts_with(&folder.root));
        around.max_by_key(|folder| &folder.root)
    }

    /// The folder whose profile ran a file that lies outside all folders. Several projects may
    /// have run the same library, and then the one that the file was opened from counts.
    fn that_ran(&self, path: &Path) -> Option<&Arc<Folder>> {
        let has_run = |folder: &&Arc<Folder>| folder.current().is_some_and(|it| it.has_run(path));
        let opener = self.opened_from.get(path);
        let candidates = self.all.iter().filter(has_run);
        candidates.min_by_key(|folder| Some(&folder.root) != opener)
    }
}

impl State {
    pub(crate) fn new(client: Client, outdated: UnboundedSender<Url>) -> Self {
        Self {
            client,
            features: OnceLock::new(),
            jobs: Jobs::default(),
            model_notes: Arc::default(),
            last_tuning: Arc::default(),
            last_applied: Mutex::default(),
            settings: Mutex::default(),
            documents: DashMap::new(),
            folders: Mutex::default(),
            outdated,
        }
    }

    pub(crate) fn features(&self) -> Features {
        self.features.get().copied().unwrap_or_default()
    }

    pub(crate) fn settings(&self) -> EditorSettings {
        lock(&self.settings).clone()
    }

    pub(crate) fn set_layer(&self, layer: Layer, settings: Value) {
        lock(&self.settings).set(layer, settings);
        self.wake_folders();
    }

    /// Chooses the profile of the folder at `root`, or else of every folder.
    pub(crate) fn select_profile(&self, root: Option<&Path>, choice: ProfileChoice) {
        match root {
            Some(root) => lock(&self.settings).choose_in(root, choice),
            None => lock(&self.settings).choose(choice),
        }
        self.wake_folders();
    }

    /// Notes that the user works in the file `uri`, or has just opened it.
    pub(crate) fn note_use(&self, uri: &Url) {
        let Some(path) = resolve_uri(uri) else {
            return;
        };
        let mut folders = lock(&self.folders);
        if let Some(folder) = folders.innermost_around(&path) {
            folders.last_used = Some(folder.root.clone());
        } else if let Some(root) = folders.last_used.clone() {
            folders.opened_from.entry(path).or_insert(root);
        }
    }

    pub(crate) fn document(&self, uri: &Url) -> Option<Arc<Document>> {
        Some(self.documents.get(&document_key(uri))?.clone())
    }

    pub(crate) fn documents(&self) -> Vec<Arc<Document>> {
        self.documents.iter().map(|entry| entry.clone()).collect()
    }

    pub(crate) fn documents_in(self: &Arc<Self>, folder: &Arc<Folder>) -> Vec<Arc<Document>> {
        let mut documents = self.documents();
        documents.retain(|document| Arc::ptr_eq(&self.folder_of(document), folder));
        documents
    }

    /// Makes `document` the current version, and stops all work on the previous one.
    pub(crate) fn store(&self, document: Document) {
        let uri = document.uri.clone();
        if let Some(previous) = self
            .documents
            .insert(document_key(&uri), Arc::new(document))
        {
            previous.supersede();
        }
        self.mark_outdated(uri);
    }

    pub(crate) fn close(&self, uri: &Url) {
        if let Some((_, document)) = self.documents.remove(&document_key(uri)) {
            document.supersede();
            if let Some(path) = &document.path {
                lock(&self.folders).opened_from.remove(path);
            }
            self.mark_outdated(document.uri.clone());
        }
    }

    /// Queues a document to have its diagnostics published again.
    pub(crate) fn mark_outdated(&self, uri: Url) {
        // Sending fails only once the server is shutting down.
        let _ = self.outdated.send(uri);
    }

    pub(crate) fn mark_all_outdated(&self) {
        for document in self.documents() {
            self.mark_outdated(document.uri.clone());
        }
    }

    pub(crate) fn mark_folder_outdated(self: &Arc<Self>, folder: &Arc<Folder>) {
        for document in self.documents_in(folder) {
            self.mark_outdated(document.uri.clone());
        }
    }

    /// Analyses a document again, although its text has not changed.
    pub(crate) fn reanalyse(&self, uri: &Url) {
        if let Some(document) = self.document(uri) {
            document.forget_analysis();
        }
        self.mark_outdated(uri.clone());
    }

    /// Analyses all documents again. A library's findings depend on the patch module.
    pub(crate) fn reanalyse_all(&self) {
        for document in self.documents() {
            self.reanalyse(&document.uri);
        }
    }

    pub(crate) fn folders(&self) -> Vec<Arc<Folder>> {
        lock(&self.folders).all.clone()
    }

    pub(crate) fn is_open(&self, folder: &Arc<Folder>) -> bool {
        self.folders().iter().any(|open| Arc::ptr_eq(open, folder))
    }

    /// Makes every folder look for changes now.
    pub(crate) fn wake_folders(&self) {
        for folder in self.folders() {
            folder.wake.notify_one();
        }
    }

    pub(crate) fn change_folders(self: &Arc<Self>, added: &[PathBuf], removed: &[PathBuf]) {
        let mut folders = lock(&self.folders);
        folders.are_declared |= !added.is_empty();
        for root in removed.iter().map(|root| resolve(root)) {
            for folder in folders.all.extract_if(.., |folder| folder.root == root) {
                folder.cancel_load();
            }
        }
        for root in added {
            folders.all.push(watch::start(self, resolve(root)));
        }
        self.mark_all_outdated();
    }

    /// The innermost folder around a document, whose settings and profile apply to the document.
    ///
    /// A file outside all folders, such as a library's, takes the folder that ran it, or else the
    /// first. If the client named no folder, the directory of a file that is not a library's
    /// becomes a new workspace folder.
    pub(crate) fn folder_of(self: &Arc<Self>, document: &Document) -> Arc<Folder> {
        let mut folders = lock(&self.folders);
        let path = document.path.as_deref();
        if let Some(folder) = path.and_then(|path| folders.innermost_around(path)) {
            return folder.clone();
        }
        if let Some(first) = folders.all.first()
            && (folders.are_declared
                || path.is_none_or(|path| path.ancestors().any(is_environment)))
        {
            let owner = path.and_then(|path| folders.that_ran(path));
            return owner.unwrap_or(first).clone();
        }
        let root = match path.and_then(Path::parent) {
            Some(parent) => parent.to_owned(),
            None => resolve(Path::new(".")),
        };
        let folder = watch::start(self, root);
        folders.all.push(folder.clone());
        folder
    }

    /// The folder that a command is about. This is the folder around `uri`, or else the folder
    /// that ran that file, or else the first folder that has a profile, or else the first folder.
    pub(crate) fn folder_for(&self, uri: Option<&Url>) -> Option<Arc<Folder>> {
        let path = uri.and_then(resolve_uri);
        let folders = lock(&self.folders);
        let has_profile = |folder: &&Arc<Folder>| {
            folder
                .current()
                .is_some_and(|snapshot| snapshot.has_profile())
        };
        path.and_then(|path| folders.innermost_around(&path).or(folders.that_ran(&path)))
            .or_else(|| folders.all.iter().find(has_profile))
            .or(folders.all.first())
            .cloned()
    }

    /// The latest snapshot of the [folder for](Self::folder_for) `uri`.
    pub(crate) async fn snapshot_for(&self, uri: Option<&Url>) -> Option<Arc<Snapshot>> {
        self.folder_for(uri)?.ready().await
    }

    /// The [folder for](Self::folder_for) `uri` as it is now, with the open documents.
    pub(crate) async fn view(&self, uri: Option<&Url>) -> Result<View> {
        let snapshot = self.snapshot_for(uri).await;
        Ok(View {
            snapshot: snapshot.ok_or_else(|| failure("no folder is open"))?,
            documents: self.documents(),
            encoding: self.features().encoding,
        })
    }

    /// Runs `answer` on a blocking thread, with the analysis of the document's current version.
    ///
    /// Gives `None` if `uri` is not open, and the error `ContentModified` if the document changes
    /// before its analysis ends. The monitor that `answer` gets is cancelled with the request.
    pub(crate) async fn with_analysis<T: Send + 'static>(
        self: &Arc<Self>,
        uri: &Url,
        purpose: Purpose,
        answer: impl FnOnce(&Analysis, &Monitor) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let Some(document) = self.document(uri) else {
            return Ok(None);
        };
        let folder = self.folder_of(&document);
        let Some(snapshot) = folder.ready().await else {
            return Ok(None);
        };
        let state = self.clone();
        let open = self.documents_in(&folder);
        let request = CancelOnDrop::default();
        let monitor = request.0.clone();
        blocking(move || {
            let _span =
                tracing::debug_span!("analysis", uri = %document.uri, document.version).entered();
            if snapshot.catch_up(&document, &open, purpose) {
                // The model has changed, so the open documents need new diagnostics. A keystroke
                // has already queued the document that was typed in.
                let is_queued =
                    |other: &Document| purpose == Purpose::Display && other.uri == document.uri;
                for other in open.iter().filter(|other| !is_queued(other)) {
                    state.mark_outdated(other.uri.clone());
                }
            }
            let analysis = document
                .analysis(&snapshot)
                .ok_or_else(Error::content_modified)?;
            if monitor.is_cancelled() {
                return Err(Error::request_cancelled());
            }
            Ok(answer(&analysis, &monitor))
        })
        .await?
    }
}

/// Locks a mutex even after a panic. The data behind these locks is replaced whole, so a panic
/// cannot leave it half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` on a blocking thread, where a panic fails one request and does not end the server.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| {
        tracing::error!(%panic, "a task failed");
        Error {
            message: format!("a bug in hotfuse: {panic}").into(),
            ..Error::internal_error()
        }
    })
}
