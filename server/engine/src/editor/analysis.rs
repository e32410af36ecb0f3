//! All that is known of one version of a document, under one snapshot of its folder.

use std::path::PathBuf;
use std::sync::Arc;

use hotfuse_attribution::{Cost, FileCosts, Scale, Totals};
use hotfuse_rules::{Finding, Severity};
use hotfuse_syntax::{Edit, Module, TextRange};
use hotfuse_workspace::{Dependencies, FileChecker, FileProfile};
use url::Url;

use super::document::open_modules;
use super::underline::underlined;
use super::{Document, Encoding, FileEdit, Range, Snapshot};

/// The share of a step, in percent, from which code counts as hot unless a setting says otherwise.
const DEFAULT_HOT_THRESHOLD: f64 = 0.5;

pub struct Analysis {
    pub uri: Url,
    pub version: i32,
    pub encoding: Encoding,
    pub snapshot: Arc<Snapshot>,
    pub module: Arc<Module>,
    pub findings: Vec<Finding>,
    pub(crate) path: Option<PathBuf>,
    pub(super) profile: Option<FileProfile>,
    /// The profile's costs, moved to where their code stands in this version.
    costs: Option<FileCosts>,
    /// The other files that the findings rest on.
    dependencies: Dependencies,
}

/// A finding, ready to be underlined.
#[derive(Clone)]
pub struct Diagnostic {
    pub range: Range,
    pub severity: Severity,
    pub rule: String,
    /// The page that documents the rule.
    pub page: Option<Url>,
    pub message: String,
}

/// What an analysis is for, which decides how current the model of the project must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// The analysis is only displayed, so the model of a large project may lag by a moment.
    Display,
    /// The analysis is used to make edits, which must hold for the project as it is now. Until the
    /// project has been read once, no fix that depends on other files is safe.
    Editing,
}

impl Snapshot {
    /// Brings the model of the project as far up to date as an analysis of `document` needs, and
    /// says whether the model changed. `open` has all the open documents of the folder.
    pub fn catch_up(
        self: &Arc<Self>,
        document: &Document,
        open: &[Arc<Document>],
        purpose: Purpose,
    ) -> bool {
        if document.is_superseded() {
            return false;
        }
        let model = &self.checker.model;
        let open = open_modules(open);
        let mut has_changed = false;
        // A file that does not parse gets no fixes, so its model can wait for the next poll.
        if model.lags_behind(&open) && !document.module().is_broken() && !document.is_superseded() {
            has_changed = model.refresh_buffers(&self.project, self.run_summary(), &open);
        }
        if purpose == Purpose::Editing
            && model.is_ready()
            && document
                .analysis(self)
                .is_some_and(|analysis| analysis.has_fixes())
            && !document.is_superseded()
        {
            has_changed |= self.refresh_model(&open);
        }
        has_changed
    }
}

impl Analysis {
    /// Analyses `document` under `snapshot`. Returns `None` if the document is superseded before
    /// the analysis ends.
    pub(super) fn new(document: &Document, snapshot: &Arc<Snapshot>) -> Option<Self> {
        if document.is_superseded() {
            return None;
        }
        let module = document.module();
        let path = document.path.as_deref();
        let profile = path.and_then(|path| snapshot.costs.as_ref()?.measured(path));
        let costs = profile
            .as_ref()
            .map(|profile| profile.costs_in(&module).into_owned());
        let checker = snapshot
            .checker
            .file(path, profile.as_ref())
            .cancellable(&document.monitor);
        let findings = checker.check_with(&module, costs.as_ref());
        let dependencies = checker.dependencies();
        drop(checker);
        // A check that was cancelled has only some of the findings.
        if document.is_superseded() {
            return None;
        }
        Some(Self {
            uri: document.uri.clone(),
            version: document.version,
            encoding: document.encoding,
            snapshot: snapshot.clone(),
            module,
            findings,
            path: document.path.clone(),
            profile,
            costs,
            dependencies,
        })
    }

    pub fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        self.findings.iter().map(|finding| self.diagnostic(finding))
    }

    pub fn diagnostic(&self, finding: &Finding) -> Diagnostic {
        Diagnostic {
            range: self.range(underlined(self.module.text(), finding.range)),
            severity: finding.severity,
            rule: finding.rule.clone(),
            page: self.snapshot.rule_page(&finding.rule),
            message: finding.full_message(&self.findings).to_string(),
        }
    }

    pub(super) fn is_current(&self, snapshot: &Arc<Snapshot>) -> bool {
        Arc::ptr_eq(&self.snapshot, snapshot) && self.dependencies.are_current()
    }

    fn has_fixes(&self) -> bool {
        self.findings.iter().any(|finding| finding.fix().is_some())
    }

    /// The file's costs, and the totals of the run that they are a share of.
    pub(super) fn costs(&self) -> Option<(&FileCosts, Totals)> {
        Some((self.costs.as_ref()?, self.profile.as_ref()?.scale))
    }

    /// What hints and shading show: time, or memory if the settings ask for it and the profile has it.
    pub(super) fn scale(&self) -> Option<Scale> {
        let (costs, totals) = self.costs()?;
        let gauge = self
            .snapshot
            .project
            .settings
            .hotspots_by
            .unwrap_or_default();
        Some(Scale::new(gauge, totals, costs.peak_memory))
    }

    /// Whether a cost is large enough to be shown in the text.
    pub(super) fn is_hot(&self, cost: &Cost) -> bool {
        let Some(scale) = self.scale() else {
            return false;
        };
        let settings = &self.snapshot.project.settings;
        let percent = settings.hint_threshold.unwrap_or(DEFAULT_HOT_THRESHOLD);
        scale.weight(cost) > 0 && scale.heat(cost) >= percent / 100.0
    }

    pub(super) fn checker(&self) -> FileChecker<'_> {
        self.snapshot
            .checker
            .file(self.path.as_deref(), self.profile.as_ref())
    }

    pub(super) fn range(&self, range: TextRange) -> Range {
        self.encoding.range(&self.module, range)
    }

    pub(super) fn text_range(&self, range: Range) -> TextRange {
        self.encoding
            .text_range(self.module.text(), self.module.lines(), range)
    }

    pub(super) fn file_edit(&self, edits: &[Edit]) -> FileEdit {
        FileEdit {
            uri: self.uri.clone(),
            version: Some(self.version),
            is_new: false,
            edits: self.encoding.text_edits(&self.module, edits),
        }
    }
}
