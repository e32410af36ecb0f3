//! Keeps a folder's snapshot current: rereads its settings, finds its newest profile, and loads it.
//!
//! It polls. Not every client watches files for a server, and profiles often arrive on network mounts,
//! where the kernel sends no events.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hotfuse_workspace::profile::Finder;
use hotfuse_workspace::rules::{RunFinding, Severity};
use hotfuse_workspace::{
    Error, OpenCosts, OpenModules, Project, Selection, Settings, SharedModel, verdicts_changed_at,
};
use tokio::task::spawn_blocking;
use tower_lsp::lsp_types::MessageType;

use crate::folder::{Folder, Loading, Snapshot};
use crate::modelling;
use crate::progress::Job;
use crate::state::{State, lock};

pub(crate) const MIN_INTERVAL: Duration = Duration::from_millis(700);
/// Searching takes at most this fraction of the time, however large the folder.
pub(crate) const IDLE_FACTOR: u32 = 20;

/// `None` where no profile was named and there is none.
type Found = Option<Result<Selection, Error>>;

pub(crate) fn start(state: &Arc<State>, root: PathBuf) -> Arc<Folder> {
    let folder = Arc::new(Folder::new(root));
    let watcher = Watcher {
        state: state.clone(),
        folder: folder.clone(),
        finder: Finder::default(),
        seen: None,
        handled: None,
        complaints: Vec::new(),
        verdicts_changed_at: None,
    };
    tokio::spawn(watcher.run());
    tokio::spawn(modelling::follow(state.clone(), folder.clone()));
    folder
}

struct Watcher {
    state: Arc<State>,
    folder: Arc<Folder>,
    finder: Finder,
    /// What the last search found; `None` before the first, or since the settings changed.
    seen: Option<Found>,
    /// What was last loaded, refused or cancelled.
    handled: Option<Found>,
    /// The problems with the settings that the user has been told of.
    complaints: Vec<String>,
    verdicts_changed_at: Option<SystemTime>,
}

impl Watcher {
    async fn run(mut self) {
        loop {
            self.read_settings().await;
            let started = Instant::now();
            let due = self.search().await;
            let interval = MIN_INTERVAL.max(started.elapsed() * IDLE_FACTOR);
            if let Some(found) = due {
                self.handle(found).await;
            }
            self.place_documents().await;
            self.notice_verdicts().await;
            let _ = tokio::time::timeout(interval, self.folder.wake.notified()).await;
            if !self
                .state
                .folders()
                .iter()
                .any(|folder| Arc::ptr_eq(folder, &self.folder))
            {
                return;
            }
        }
    }

    /// Says whether they now name another profile.
    async fn read_settings(&mut self) -> bool {
        let root = self.folder.root.clone();
        let old = self.folder.current();
        let model = self.folder.model.clone();
        let from_editor = self.state.editor_settings(&root);
        let read = spawn_blocking(move || {
            let from_file = match Settings::find(&root) {
                Ok(found) => found.map(|(_, settings)| settings).unwrap_or_default(),
                Err(error) => Settings {
                    warnings: vec![format!("{error}; the file was ignored")],
                    ..Settings::default()
                },
            };
            let settings = from_editor.or(from_file);
            if old
                .as_ref()
                .is_some_and(|old| old.project.settings == settings)
            {
                return None;
            }
            let choice =
                |settings: &Settings| (settings.profile.clone(), settings.rank, settings.step);
            let is_other_profile = old
                .as_ref()
                .is_none_or(|old| choice(&old.project.settings) != choice(&settings));
            let costs = old.and_then(|old| old.costs.clone());
            let project = Arc::new(Project::with_settings(root, settings));
            // A large project gets its first findings before it is read, with fixes that are unsafe until then.
            if !model.is_ready() {
                model.refresh_if_small(&project, None, &OpenModules::new());
            }
            Some((snapshot(project, costs, model), is_other_profile))
        });
        let Ok(Some((snapshot, is_other_profile))) = read.await else {
            return false;
        };
        let complaints = snapshot.project.settings.complaints();
        for complaint in complaints
            .iter()
            .filter(|complaint| !self.complaints.contains(complaint))
        {
            self.state.show(MessageType::WARNING, complaint.clone());
        }
        self.complaints = complaints;
        self.seen = None;
        self.publish(snapshot);
        is_other_profile
    }

    /// What was found, if it is new and has stopped changing: a profiler takes a while to write its files.
    async fn search(&mut self) -> Option<Found> {
        let project = self.folder.current()?.project.clone();
        let mut finder = std::mem::take(&mut self.finder);
        let search = spawn_blocking(move || (Selection::discover(&mut finder, &project), finder));
        let found;
        (found, self.finder) = search.await.ok()?;
        let is_settled = self
            .seen
            .replace(found.clone())
            .is_none_or(|before| before == found);
        let is_due = self.folder.take_reload_request()
            || is_settled && self.handled.as_ref() != Some(&found);
        is_due.then_some(found)
    }

    async fn handle(&mut self, found: Found) {
        self.handled = Some(found.clone());
        let loaded = match found {
            Some(Ok(selection)) => match self.load(selection).await {
                None => return self.set_loading(Loading::Done),
                loaded => loaded,
            },
            Some(Err(error)) => Some(Err(error)),
            None => None,
        };
        let (costs, loading) = match loaded.transpose() {
            Ok(costs) => (costs.inspect(|costs| self.announce(costs)), Loading::Done),
            Err(error) => {
                let path = error
                    .path
                    .strip_prefix(&self.folder.root)
                    .ok()
                    .filter(|path| path.iter().next().is_some());
                let message = format!(
                    "{}: {}; {}",
                    path.unwrap_or(&error.path).display(),
                    error.cause,
                    error.remedy
                );
                self.state.show(MessageType::ERROR, message.clone());
                (None, Loading::Failed(message))
            }
        };
        if let Some(old) = self
            .folder
            .current()
            .filter(|old| old.costs.is_some() || costs.is_some())
            && let Ok(snapshot) = spawn_blocking(move || {
                snapshot(old.project.clone(), costs, old.checker.model.clone())
            })
            .await
        {
            self.publish(snapshot);
        }
        self.set_loading(loading);
    }

    /// `None` if it was cancelled.
    async fn load(&mut self, selection: Selection) -> Option<Result<OpenCosts, Error>> {
        let project = self.folder.current()?.project.clone();
        let path = selection.path().to_owned();
        let job = Job::start(
            &self.state,
            "Reading the profile",
            path.file_name()?.to_string_lossy().into_owned(),
        );
        let monitor = job.monitor.clone();
        self.set_loading(Loading::UnderWay);
        *lock(&self.folder.monitor) = monitor.clone();
        let watched = monitor.clone();
        let mut loading =
            spawn_blocking(move || OpenCosts::new(&project, selection.load(&watched)?));
        let loaded = loop {
            if let Ok(loaded) = tokio::time::timeout(MIN_INTERVAL, &mut loading).await {
                break loaded;
            }
            if self.read_settings().await {
                monitor.cancel();
                self.folder.request_reload();
            }
        };
        let crashed = |panic| {
            Err(Error::new(
                &path,
                format!("a bug in hotfuse stopped the load: {panic}"),
                "please report it",
            ))
        };
        (!monitor.is_cancelled()).then(|| loaded.unwrap_or_else(crashed))
    }

    fn announce(&self, costs: &OpenCosts) {
        let run = costs.run();
        let warnings = costs.run().warnings.clone();
        let path = run
            .path
            .strip_prefix(&self.folder.root)
            .unwrap_or(&run.path);
        let kind = if warnings.is_empty() {
            MessageType::INFO
        } else {
            MessageType::WARNING
        };
        let news = format!(
            "using the profile {} ({})",
            path.display(),
            run.description()
        );
        let is_grave = |finding: &&RunFinding| finding.severity == Severity::Warning;
        let n_grave = self.folder.current().map_or(0, |old| {
            costs
                .placed()
                .run_findings(&old.checker, &[])
                .into_iter()
                .filter(is_grave)
                .count()
        });
        let pointer = (n_grave > 0)
            .then(|| format!("its report has warnings without a source line ({n_grave})"));
        // A client with a status display needs no message for good news.
        if kind == MessageType::INFO && pointer.is_none() && self.state.features().wants_changes {
            return;
        }
        self.state.show(
            kind,
            [vec![news], Vec::from_iter(pointer), warnings]
                .concat()
                .join("; "),
        );
    }

    async fn place_documents(&self) {
        let (Some(old), documents) = (self.folder.current(), self.state.documents_in(&self.folder))
        else {
            return;
        };
        let place = move || {
            let mut costs = old.costs.clone()?;
            let mut has_changed = false;
            for document in &documents {
                has_changed |= document
                    .path
                    .as_ref()
                    .is_some_and(|path| costs.include(path, &|| document.module()));
            }
            has_changed.then(|| Snapshot {
                costs: Some(costs),
                ..Snapshot::clone(&old)
            })
        };
        if let Ok(Some(snapshot)) = spawn_blocking(place).await {
            self.publish(snapshot);
        }
    }

    /// `verify` may have run in a terminal.
    async fn notice_verdicts(&mut self) {
        let root = self.folder.root.clone();
        let changed_at = spawn_blocking(move || verdicts_changed_at(&root))
            .await
            .ok()
            .flatten();
        if std::mem::replace(&mut self.verdicts_changed_at, changed_at) != changed_at {
            self.folder
                .current()
                .into_iter()
                .for_each(|old| self.publish(Snapshot::clone(&old)));
        }
    }

    fn publish(&self, snapshot: Snapshot) {
        let is_first = self
            .folder
            .snapshot
            .send_replace(Some(Arc::new(snapshot)))
            .is_none();
        // Whatever came earlier is still waiting for this one.
        if is_first {
            return;
        }
        self.state.reconsider(&self.folder);
        self.state.refresh_views();
    }

    fn set_loading(&self, loading: Loading) {
        *lock(&self.folder.loading) = loading;
        self.state.refresh_views();
    }
}

/// May search the project for its target, so call it from a blocking thread.
fn snapshot(project: Arc<Project>, costs: Option<OpenCosts>, model: SharedModel) -> Snapshot {
    Snapshot {
        checker: project.checker_with(costs.as_ref().map(|costs| &costs.run().outline), model),
        project,
        costs,
    }
}
