//! What handlers and background tasks share. No method here holds a lock when it returns.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use dashmap::DashMap;
use hotfuse_workspace::profile::is_environment;
use hotfuse_workspace::{Settings, absolute};
use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;
use tower_lsp::Client;
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::{MessageType, Range, ShowDocumentParams, Url};

use crate::analysis::Analysis;
use crate::document::Document;
use crate::features::Features;
use crate::folder::{Folder, Snapshot};
use crate::from_proto::{DocumentKey, document_key};
use crate::model_notes::ModelNotes;
use crate::modelling::open_modules;
use crate::progress::Jobs;
use crate::views::status::DidChange;
use crate::watch;

pub(crate) struct State {
    pub(crate) client: Client,
    pub(crate) features: OnceLock<Features>,
    pub(crate) jobs: Jobs,
    pub(crate) model_notes: Arc<ModelNotes>,
    /// The editor's settings, by [`Layer`].
    layers: Mutex<[Value; 3]>,
    documents: DashMap<DocumentKey, Arc<Document>>,
    folders: Mutex<Folders>,
    /// The documents whose diagnostics are due.
    outdated: UnboundedSender<Url>,
}

/// Where settings come from, the strongest first. All come before the settings file.
#[derive(Clone, Copy)]
pub(crate) enum Layer {
    Command,
    Configuration,
    Initialization,
}

/// What an analysis is for, which decides how current the model of the project must be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// The model of a large project may lag by a moment.
    Display,
    /// An edit must hold for the project as it is now. Before the first reading ends, no such edit is safe.
    Editing,
}

#[derive(Default)]
struct Folders {
    all: Vec<Arc<Folder>>,
    /// Otherwise each is the folder of some open file.
    are_declared: bool,
}

/// The data behind these locks is replaced whole, so a panic cannot leave it half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    pub(crate) fn new(client: Client, outdated: UnboundedSender<Url>) -> Self {
        Self {
            client,
            features: OnceLock::new(),
            jobs: Jobs::default(),
            model_notes: Arc::default(),
            layers: Mutex::default(),
            documents: DashMap::new(),
            folders: Mutex::default(),
            outdated,
        }
    }

    pub(crate) fn features(&self) -> Features {
        self.features.get().copied().unwrap_or_default()
    }

    pub(crate) fn show(&self, kind: MessageType, message: String) {
        let client = self.client.clone();
        tokio::spawn(async move {
            client
                .show_message(kind, format!("hotfuse: {message}"))
                .await
        });
    }

    pub(crate) fn open(&self, path: &Path, what: &str) {
        Url::from_file_path(path)
            .into_iter()
            .for_each(|uri| self.reveal(uri, None, what));
    }

    /// Has the editor show a place, or else tells the user where `what` is.
    pub(crate) fn reveal(&self, uri: Url, selection: Option<Range>, what: &str) {
        if !self.features().has_show_document {
            let line = selection
                .map(|range| format!(":{}", range.start.line + 1))
                .unwrap_or_default();
            let path = uri
                .to_file_path()
                .map_or(uri.to_string(), |path| path.display().to_string());
            return self.show(MessageType::INFO, format!("{what} is in {path}{line}"));
        }
        let client = self.client.clone();
        let params = ShowDocumentParams {
            uri,
            external: None,
            take_focus: Some(true),
            selection,
        };
        tokio::spawn(async move { client.show_document(params).await });
    }

    /// Tells the client to ask again for all that it shows of costs.
    pub(crate) fn refresh_views(&self) {
        let client = self.client.clone();
        let features = self.features();
        tokio::spawn(async move {
            if features.wants_changes {
                client
                    .send_notification::<DidChange>(serde_json::json!({}))
                    .await;
            }
            let hints =
                async { features.has_hint_refresh && client.inlay_hint_refresh().await.is_ok() };
            let lenses =
                async { features.has_lens_refresh && client.code_lens_refresh().await.is_ok() };
            tokio::join!(hints, lenses)
        });
    }

    pub(crate) fn set_layer(&self, layer: Layer, settings: Value) {
        lock(&self.layers)[layer as usize] = settings;
        self.folders()
            .iter()
            .for_each(|folder| folder.wake.notify_one());
    }

    /// A layer with a mistake in it counts only as a warning.
    pub(crate) fn editor_settings(&self, root: &Path) -> Settings {
        let parse = |layer: &Value| {
            Settings::from_json(layer, root).unwrap_or_else(|error| Settings {
                warnings: vec![format!("the editor's settings were ignored: {error}")],
                ..Settings::default()
            })
        };
        lock(&self.layers)
            .iter()
            .map(parse)
            .fold(Settings::default(), Settings::or)
    }

    pub(crate) fn document(&self, uri: &Url) -> Option<Arc<Document>> {
        self.documents
            .get(&document_key(uri))
            .map(|entry| entry.clone())
    }

    pub(crate) fn store(&self, document: Document) {
        let uri = document.uri.clone();
        self.documents
            .insert(document_key(&uri), Arc::new(document));
        self.mark_outdated(uri);
    }

    pub(crate) fn close(&self, uri: &Url) {
        if let Some((_, document)) = self.documents.remove(&document_key(uri)) {
            self.mark_outdated(document.uri.clone());
        }
    }

    pub(crate) fn mark_outdated(&self, uri: Url) {
        // The receiver goes only when the server does.
        let _ = self.outdated.send(uri);
    }

    pub(crate) fn mark_all_outdated(&self) {
        self.documents
            .iter()
            .for_each(|document| self.mark_outdated(document.uri.clone()));
    }

    /// Has the diagnostics of a folder's documents worked out again.
    pub(crate) fn reconsider(self: &Arc<Self>, folder: &Arc<Folder>) {
        self.documents_in(folder)
            .iter()
            .for_each(|document| self.mark_outdated(document.uri.clone()));
    }

    /// Analyses a document again, although it has not changed.
    pub(crate) fn refresh(&self, uri: &Url) {
        self.document(uri)
            .iter()
            .for_each(|document| document.forget_analysis());
        self.mark_outdated(uri.clone());
    }

    pub(crate) fn documents_in(self: &Arc<Self>, folder: &Arc<Folder>) -> Vec<Arc<Document>> {
        self.documents()
            .into_iter()
            .filter(|document| Arc::ptr_eq(&self.folder_of(document), folder))
            .collect()
    }

    pub(crate) fn documents(&self) -> Vec<Arc<Document>> {
        self.documents.iter().map(|entry| entry.clone()).collect()
    }

    pub(crate) fn folders(&self) -> Vec<Arc<Folder>> {
        lock(&self.folders).all.clone()
    }

    /// The snapshot of the folder around `uri`, or else of the first that has a profile.
    pub(crate) async fn snapshot_for(&self, uri: Option<&Url>) -> Option<Arc<Snapshot>> {
        let folders = self.folders();
        let path = uri
            .and_then(|uri| uri.to_file_path().ok())
            .map(|path| absolute(&path));
        let around = folders.iter().filter(|folder| {
            path.as_ref()
                .is_some_and(|path| path.starts_with(&folder.root))
        });
        let profiled = || {
            folders.iter().find(|folder| {
                folder
                    .current()
                    .is_some_and(|snapshot| snapshot.costs.is_some())
            })
        };
        around
            .max_by_key(|folder| &folder.root)
            .or_else(profiled)
            .or(folders.first())?
            .ready()
            .await
    }

    pub(crate) fn change_folders(self: &Arc<Self>, added: &[PathBuf], removed: &[PathBuf]) {
        let mut folders = lock(&self.folders);
        folders.are_declared |= !added.is_empty();
        let is_removed =
            |folder: &mut Arc<Folder>| removed.iter().any(|root| absolute(root) == folder.root);
        folders
            .all
            .extract_if(.., is_removed)
            .for_each(|folder| folder.cancel_load());
        folders
            .all
            .extend(added.iter().map(|root| watch::start(self, absolute(root))));
        self.mark_all_outdated();
    }

    /// The innermost folder around it. A library's file takes the first folder's profile.
    pub(crate) fn folder_of(self: &Arc<Self>, document: &Document) -> Arc<Folder> {
        let mut folders = lock(&self.folders);
        let path = document.path.as_deref();
        let around = folders
            .all
            .iter()
            .filter(|folder| path.is_some_and(|path| path.starts_with(&folder.root)));
        let borrows =
            || folders.are_declared || path.is_none_or(|path| path.ancestors().any(is_environment));
        let found = around
            .max_by_key(|folder| &folder.root)
            .or_else(|| folders.all.first().filter(|_| borrows()));
        found.cloned().unwrap_or_else(|| {
            let folder = watch::start(
                self,
                path.and_then(Path::parent)
                    .map_or_else(|| absolute(Path::new(".")), Path::to_owned),
            );
            folders.all.push(folder.clone());
            folder
        })
    }

    /// Runs `answer` on a blocking thread, where a panic costs one request. `None` if `uri` is not open.
    pub(crate) async fn with_analysis<T: Send + 'static>(
        self: &Arc<Self>,
        uri: &Url,
        answer: impl FnOnce(&Analysis, Features) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.analyse(uri, Purpose::Display, answer).await
    }

    /// Likewise for an answer that holds edits.
    pub(crate) async fn with_current_analysis<T: Send + 'static>(
        self: &Arc<Self>,
        uri: &Url,
        answer: impl FnOnce(&Analysis, Features) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.analyse(uri, Purpose::Editing, answer).await
    }

    async fn analyse<T: Send + 'static>(
        self: &Arc<Self>,
        uri: &Url,
        purpose: Purpose,
        answer: impl FnOnce(&Analysis, Features) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let Some(document) = self.document(uri) else {
            return Ok(None);
        };
        let folder = self.folder_of(&document);
        let Some(snapshot) = folder.ready().await else {
            return Ok(None);
        };
        let features = self.features();
        let documents = self.documents_in(&folder);
        let own_uri = document.uri.clone();
        let (has_changed, answer) = blocking(move || {
            let open = open_modules(&documents);
            let has_fixes = || {
                document
                    .analysis(&snapshot)
                    .findings
                    .iter()
                    .any(|finding| finding.fix().is_some())
            };
            let is_due = folder.model.lags_behind(&open)
                || purpose == Purpose::Editing && folder.model.is_ready() && has_fixes();
            let has_changed = is_due && snapshot.refresh_model(&open);
            (
                has_changed.then_some(folder),
                answer(&document.analysis(&snapshot), features),
            )
        })
        .await?;
        // The publishing of this document's own diagnostics is under way, or due, already.
        for other in has_changed
            .iter()
            .flat_map(|folder| self.documents_in(folder))
        {
            if other.uri != own_uri || purpose == Purpose::Editing {
                self.mark_outdated(other.uri.clone());
            }
        }
        Ok(answer)
    }
}

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|panic| Error {
            message: format!("a bug in hotfuse: {panic}").into(),
            ..Error::internal_error()
        })
}
