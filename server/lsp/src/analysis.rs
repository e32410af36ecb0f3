//! All that is known of one version of a document, under one snapshot of its folder.

use std::sync::Arc;

use hotfuse_workspace::Measured;
use hotfuse_workspace::attribution::{FileCosts, Scale};
use hotfuse_workspace::python::Module;
use hotfuse_workspace::rules::{Finding, Measurements};
use tower_lsp::lsp_types::Url;

use crate::document::Document;
use crate::folder::Snapshot;

pub(crate) struct Analysis {
    pub(crate) uri: Url,
    pub(crate) version: i32,
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) module: Arc<Module>,
    pub(crate) measured: Option<Measured>,
    /// At their positions in this version.
    pub(crate) costs: Option<(FileCosts, Scale)>,
    pub(crate) findings: Vec<Finding>,
}

impl Analysis {
    pub(crate) fn new(document: &Document, snapshot: Arc<Snapshot>) -> Self {
        let module = document.module();
        let measured = document.path.as_ref().and_then(|path| snapshot.costs.as_ref()?.measured(path));
        let costs =
            measured.as_ref().map(|measured| (measured.costs_in(&module).into_owned(), measured.scale));
        let findings = snapshot
            .checker
            .check(&module, costs.as_ref().map(|(costs, scale)| Measurements { costs, scale: *scale }));
        Self {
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
