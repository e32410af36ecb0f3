//! The findings of a whole folder.

use hotfuse_profile::Monitor;
use hotfuse_rules::{Finding, Missing, RunFinding};
use hotfuse_syntax::TextRange;
use itertools::Itertools;

use super::files::FileDiagnostics;
use super::{Location, View};
use crate::Error;
use crate::overview::{FileFindings, Overview};

/// The findings in the project's own files, and in the library code that ran.
pub struct Survey<'a> {
    pub view: &'a View,
    /// The files that have findings. Files without findings are left out.
    pub(super) files: Vec<FileDiagnostics>,
    /// The short path of each of `files`.
    pub(super) names: Vec<String>,
}

impl<'a> Survey<'a> {
    /// Checks every file. If `monitor` is cancelled, some files are missing from the result.
    pub fn new(view: &'a View, monitor: &Monitor) -> Result<Self, Error> {
        let _span = tracing::info_span!("survey").entered();
        let snapshot = &view.snapshot;
        let open = view.open_modules();
        snapshot.refresh_model(&open);
        let files = snapshot.check_project(&open, monitor)?;
        let names = files
            .iter()
            .map(|file| view.short_path(&file.path))
            .collect();
        Ok(Self { view, files, names })
    }

    /// The overview of the profile and the findings. Returns `None` without a profile.
    pub fn overview(&self) -> Option<Overview<'_>> {
        let snapshot = &self.view.snapshot;
        let costs = snapshot.costs.as_ref()?;
        let files = self
            .files
            .iter()
            .zip(&self.names)
            .map(|(file, name)| FileFindings {
                name,
                text: &file.module,
                findings: &file.findings,
            });
        Some(Overview::new(
            costs.run(),
            costs.placed(),
            &snapshot.checker,
            &files.collect_vec(),
        ))
    }

    /// Where a range lies in one of the files that the [overview](Self::overview) counts.
    pub fn location(&self, file_idx: usize, range: TextRange) -> Option<Location> {
        let file = &self.files[file_idx];
        self.view.location(&file.path, &file.module, range)
    }

    /// The findings that have no source line and are worth listing, the most severe first.
    pub fn listed_run_findings(&self) -> Vec<&RunFinding> {
        let rules = &self.view.snapshot.checker.rules;
        let mut findings = self.run_findings();
        findings.retain(|finding| !rules.folds(finding.rule));
        findings
    }

    /// The rule of each finding that is only counted, because the user can do little about it.
    pub fn folded_rules(&self) -> Vec<&str> {
        let mut folded = Vec::new();
        for file in &self.files {
            let findings = file
                .findings
                .iter()
                .filter(|finding| self.is_folded(file, finding));
            folded.extend(findings.map(|finding| finding.rule.as_str()));
        }
        let rules = &self.view.snapshot.checker.rules;
        let unplaced = self.run_findings().into_iter().map(|finding| finding.rule);
        folded.extend(unplaced.filter(|rule| rules.folds(rule)));
        folded
    }

    /// The rules that could not be checked, grouped by what the profile lacks.
    pub fn skipped_rules(&self) -> Vec<(Missing, Vec<&'static str>)> {
        let snapshot = &self.view.snapshot;
        match &snapshot.costs {
            Some(costs) => snapshot
                .checker
                .rules
                .skipped_checks(&costs.run().diagnoses),
            None => Vec::new(),
        }
    }

    pub(super) fn is_folded(&self, file: &FileDiagnostics, finding: &Finding) -> bool {
        self.view.snapshot.checker.folds(finding, file.is_installed)
    }

    fn run_findings(&self) -> Vec<&RunFinding> {
        self.overview()
            .map(|overview| overview.run_findings)
            .unwrap_or_default()
    }
}
