//! A project's findings, and the overview that the views of them open with.

use hotfuse_workspace::profile::Monitor;
use hotfuse_workspace::rules::RunFinding;
use hotfuse_workspace::{Action, FileDiagnostics, Located, Overview, part_key};
use serde_json::{Value, json};
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::Location;

use super::{View, failure};

pub(crate) struct Survey<'a> {
    view: &'a View,
    pub(crate) files: Vec<FileDiagnostics>,
}

impl<'a> Survey<'a> {
    /// Reads every file, so call it from a blocking thread.
    pub(crate) fn new(view: &'a View, monitor: &Monitor) -> Result<Self> {
        let snapshot = &view.snapshot;
        let open = view.open_modules();
        snapshot.refresh_model(&open);
        let files = snapshot
            .project
            .survey(&snapshot.checker, snapshot.costs.as_ref(), &open, monitor)
            .map_err(|error| failure(format!("{error}; {}", error.remedy)))?;
        if monitor.is_cancelled() {
            return Err(Error::request_cancelled());
        }
        Ok(Self { view, files })
    }

    /// The findings without a place in the files.
    pub(crate) fn run_findings(&self) -> Vec<&'a RunFinding> {
        let snapshot = &self.view.snapshot;
        let placed = snapshot.costs.as_ref().map(|costs| costs.placed());
        placed
            .map(|placed| placed.run_findings(&snapshot.checker, &self.located()))
            .unwrap_or_default()
    }

    /// The rule of each finding that is only counted.
    pub(crate) fn folded_rules(&self) -> Vec<&str> {
        let checker = &self.view.snapshot.checker;
        let is_folded = |located: &Located<'_>| {
            checker.folds(located.finding, self.files[located.file_idx].is_installed)
        };
        let placed = self
            .located()
            .into_iter()
            .filter(is_folded)
            .map(|located| located.finding.rule.as_str());
        let unplaced = self.run_findings().into_iter().map(|finding| finding.rule);
        placed
            .chain(unplaced.filter(|rule| checker.rules.folds(rule)))
            .collect()
    }

    /// `None` without a profile.
    pub(crate) fn overview(&self) -> Option<Overview> {
        let run = self.view.snapshot.costs.as_ref()?.run();
        Some(Overview::new(run, &self.located(), &self.run_findings()))
    }

    /// `model.py:12`, and where that is.
    pub(crate) fn place_of(&self, action: &Action) -> Option<(String, Location)> {
        let (file_idx, range) = action.place?;
        let FileDiagnostics { path, module, .. } = &self.files[file_idx];
        let name = format!(
            "{}:{}",
            self.view.short_path(path),
            module.line(range.start)
        );
        Some((name, self.view.location(path, module, range)?))
    }

    pub(crate) fn overview_json(&self) -> Option<Value> {
        let overview = self.overview()?;
        let account = overview.account.iter().map(|row| {
            json!({ "key": part_key(row.part), "name": row.name, "time": row.time.to_string(), "percent": row.percent(), "share": row.share })
        });
        let first = overview.first.iter().map(|action| {
            let (place, location) = self.place_of(action).unzip();
            json!({ "rule": action.rule, "problem": action.problem, "remedy": action.remedy, "place": place, "location": location })
        });
        Some(json!({
            "headline": overview.headline,
            "account": account.collect::<Value>(),
            "phases": overview.phases,
            "first": first.collect::<Value>(),
        }))
    }

    fn located(&self) -> Vec<Located<'_>> {
        let files = self.files.iter().enumerate();
        files
            .flat_map(|(file_idx, file)| {
                file.findings
                    .iter()
                    .map(move |finding| Located { file_idx, finding })
            })
            .collect()
    }
}
