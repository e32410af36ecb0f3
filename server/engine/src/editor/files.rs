//! Checks files for an editor. If a file is open, the editor's text is checked instead of the text
//! on disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_profile::Monitor;
use hotfuse_rules::Finding;
use hotfuse_syntax::Module;
use hotfuse_workspace::{OpenModules, Source, absolute, python_files};
use itertools::Itertools;
use rayon::prelude::*;

use super::Snapshot;
use crate::check::keep_what_ran;

/// A file that has findings.
pub(crate) struct FileDiagnostics {
    /// The absolute path.
    pub(crate) path: PathBuf,
    pub(crate) module: Arc<Module>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) is_installed: bool,
}

impl Snapshot {
    /// Checks the project's own files, and the library files that ran. Files that cannot be read
    /// are left out. Once `monitor` is cancelled, the result is incomplete.
    pub(crate) fn check_project(
        &self,
        open: &OpenModules,
        monitor: &Monitor,
    ) -> Result<Vec<FileDiagnostics>, hotfuse_workspace::Error> {
        let mut paths = python_files(&self.project, std::slice::from_ref(&self.project.root))?;
        if let Some(run) = self.run_summary() {
            paths.extend(self.project.libraries_that_ran(run, &paths));
        }
        let paths = paths
            .iter()
            .map(|path| absolute(path))
            .unique()
            .collect_vec();
        monitor.expect(paths.len() as u64);
        let checked = paths.par_iter().filter_map(|path| {
            monitor.advance(1);
            self.check_file(path, open, monitor)
        });
        Ok(checked.collect())
    }

    /// Checks one file. Returns `None` if the file has no findings or cannot be read, or if
    /// `monitor` is cancelled.
    pub(crate) fn check_file(
        &self,
        path: &Path,
        open: &OpenModules,
        monitor: &Monitor,
    ) -> Option<FileDiagnostics> {
        if monitor.is_cancelled() {
            return None;
        }
        let module = match open.get(path) {
            Some(module) => module.clone(),
            None => self.parse_if_relevant(path)?,
        };
        let costs = self.costs.as_ref();
        let profile = costs.and_then(|costs| costs.measured_anywhere(path, &module));
        let checker = self
            .checker
            .file(Some(path), profile.as_ref())
            .cancellable(monitor);
        let mut findings = checker.check(&module);
        let is_installed = checker.is_installed();
        if is_installed {
            keep_what_ran(&mut findings);
        }
        if findings.is_empty() || monitor.is_cancelled() {
            return None;
        }
        Some(FileDiagnostics {
            path: path.to_owned(),
            module,
            findings,
            is_installed,
        })
    }

    /// Parsing takes most of a check's time, so a file that cannot have a finding is skipped.
    fn parse_if_relevant(&self, path: &Path) -> Option<Arc<Module>> {
        let text = Source::read(path).ok()?.text;
        (self.has_run(path) || self.checker.may_find_in(&text))
            .then(|| Arc::new(Module::parse(text)))
    }
}
