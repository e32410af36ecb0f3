//! One state of a workspace folder: its settings and its profile.

use std::path::Path;
use std::sync::Arc;

use hotfuse_rules::Severity;
use hotfuse_workspace::{CheckSettings, OpenCosts, OpenModules, Project, RunSummary, SharedModel};
use url::Url;

use super::{Document, EditorSettings};

/// The settings and the profile of a folder. A snapshot never changes, so a slow request can keep
/// using the same snapshot. All the snapshots of a folder share one model of the project, which is
/// replaced whole when sources change.
#[derive(Clone)]
pub struct Snapshot {
    pub project: Arc<Project>,
    pub checker: CheckSettings,
    pub costs: Option<OpenCosts>,
}

/// What to tell the user about the profile that a snapshot has.
pub struct LoadedProfile<'a> {
    /// The path from the folder's root, if the profile lies under it.
    pub path: &'a Path,
    /// A short description of the profile, such as `CUDA, 5 steps`.
    pub description: String,
    /// Problems with the profile's files.
    pub warnings: &'a [String],
    /// How many findings are warnings that have no source line, so that no diagnostic shows them.
    pub n_unplaced_warnings: usize,
}

impl Snapshot {
    /// The first snapshot of the folder at the absolute path `root`. It has no profile yet.
    pub fn first(root: &Path, editor: &EditorSettings) -> Self {
        let project = Project::with_settings(root.to_owned(), editor.with_file(root));
        let model = SharedModel::default();
        // A large project is read later, so that its first findings come at once. Until then, its
        // fixes are unsafe.
        model.refresh_if_small(&project, None, &OpenModules::new());
        Self::new(Arc::new(project), None, model)
    }

    /// Reads the settings again. `None` if they are unchanged.
    pub fn with_settings(&self, editor: &EditorSettings) -> Option<Self> {
        let root = self.root();
        let settings = editor.with_file(root);
        if settings == self.project.settings {
            return None;
        }
        let project = Arc::new(Project::with_settings(root.to_owned(), settings));
        Some(Self::new(
            project,
            self.costs.clone(),
            self.checker.model.clone(),
        ))
    }

    /// A snapshot with the same settings and no profile. Returns `None` if this snapshot has no
    /// profile to begin with.
    pub fn without_profile(&self) -> Option<Self> {
        self.has_profile().then(|| self.with_costs(None))
    }

    /// A snapshot with the same settings, and with the profile that `other` has.
    pub fn with_profile_of(&self, other: &Self) -> Self {
        self.with_costs(other.costs.clone())
    }

    /// Places the profile on those documents that have no costs yet, or only stale ones. `None` if
    /// that changes nothing.
    pub fn with_documents(&self, documents: &[Arc<Document>]) -> Option<Self> {
        let mut costs = self.costs.clone()?;
        let mut has_changed = false;
        for document in documents {
            if let Some(path) = &document.path {
                has_changed |= costs.include(path, &|| document.module());
            }
        }
        has_changed.then(|| Self {
            costs: Some(costs),
            ..self.clone()
        })
    }

    pub fn root(&self) -> &Path {
        &self.project.root
    }

    /// The problems with the settings, each as a message.
    pub fn complaints(&self) -> Vec<String> {
        self.project.settings.complaints()
    }

    /// Whether the settings of both snapshots ask for the same profile, rank and step.
    pub fn wants_same_profile(&self, other: &Self) -> bool {
        let ours = &self.project.settings;
        let theirs = &other.project.settings;
        ours.profile == theirs.profile && ours.rank == theirs.rank && ours.step == theirs.step
    }

    pub fn has_profile(&self) -> bool {
        self.costs.is_some()
    }

    /// Whether the file at the absolute `path` may have run in the profile.
    pub fn has_run(&self, path: &Path) -> bool {
        self.run_summary().is_some_and(|run| run.mentions(path))
    }

    pub fn loaded_profile(&self) -> Option<LoadedProfile<'_>> {
        let costs = self.costs.as_ref()?;
        let run = costs.run();
        let unplaced = costs.placed().findings_without_a_place(&self.checker, &[]);
        let warnings = unplaced
            .iter()
            .filter(|finding| finding.severity == Severity::Warning);
        Some(LoadedProfile {
            path: run.path.strip_prefix(self.root()).unwrap_or(&run.path),
            description: run.description(),
            warnings: &run.warnings,
            n_unplaced_warnings: warnings.count(),
        })
    }

    /// The address of a rule's documentation, which is written to the user's cache on first use.
    pub fn rule_page(&self, rule: &str) -> Option<Url> {
        Url::from_file_path(self.checker.page_file(rule)?).ok()
    }

    /// Brings the model of the project up to date, and says whether the model changed.
    pub(crate) fn refresh_model(&self, open: &OpenModules) -> bool {
        self.checker
            .model
            .refresh(&self.project, self.run_summary(), open)
    }

    pub(super) fn run_summary(&self) -> Option<&RunSummary> {
        self.costs.as_ref().map(|costs| &**costs.run())
    }

    pub(super) fn with_costs(&self, costs: Option<OpenCosts>) -> Self {
        Self::new(self.project.clone(), costs, self.checker.model.clone())
    }

    fn new(project: Arc<Project>, costs: Option<OpenCosts>, model: SharedModel) -> Self {
        let summary = costs.as_ref().map(|costs| &**costs.run());
        Self {
            checker: project.checker_with(summary, model),
            project,
            costs,
        }
    }
}
