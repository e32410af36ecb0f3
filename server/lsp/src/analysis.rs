//! All that is known of one version of a document, under one snapshot of its folder.

use std::path::PathBuf;
use std::sync::Arc;

use hotfuse_workspace::attribution::{Cost, FileCosts, Totals};
use hotfuse_workspace::rules::Finding;
use hotfuse_workspace::syntax::Module;
use hotfuse_workspace::{Dependencies, FileChecker, FileProfile};
use tower_lsp::lsp_types::Url;

use crate::document::Document;
use crate::folder::Snapshot;

pub(crate) struct Analysis {
    pub(crate) uri: Url,
    path: Option<PathBuf>,
    pub(crate) version: i32,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) module: Arc<Module>,
    pub(crate) measured: Option<FileProfile>,
    /// At their positions in this version.
    pub(crate) costs: Option<(FileCosts, Totals)>,
    pub(crate) findings: Vec<Finding>,
    /// The files whose helpers the findings rest on.
    pub(crate) dependencies: Dependencies,
}

/// In percent of a step.
const DEFAULT_HOT_THRESHOLD: f64 = 0.5;

impl Analysis {
    pub(crate) fn is_hot(&self, cost: &Cost) -> bool {
        let threshold = self
            .snapshot
            .project
            .settings
            .hint_threshold
            .unwrap_or(DEFAULT_HOT_THRESHOLD)
            / 100.0;
        cost.weight().0 > 0
            && self
                .costs
                .as_ref()
                .is_some_and(|(_, scale)| scale.heat(cost) >= threshold)
    }

    pub(crate) fn checker(&self) -> FileChecker<'_> {
        self.snapshot
            .checker
            .file(self.path.as_deref(), self.measured.as_ref())
    }

    pub(crate) fn new(document: &Document, snapshot: Arc<Snapshot>) -> Self {
        let module = document.module();
        let measured = document
            .path
            .as_ref()
            .and_then(|path| snapshot.costs.as_ref()?.measured(path));
        let costs = measured
            .as_ref()
            .map(|measured| (measured.costs_in(&module).into_owned(), measured.scale));
        let checker = snapshot
            .checker
            .file(document.path.as_deref(), measured.as_ref());
        let findings = checker.check_with(&module, costs.as_ref().map(|(costs, _)| costs));
        let dependencies = checker.dependencies();
        drop(checker);
        Self {
            path: document.path.clone(),
            dependencies,
            uri: document.uri.clone(),
            version: document.version,
            snapshot,
            module,
            measured,
            costs,
            findings,
        }
    }
}
