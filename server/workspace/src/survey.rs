//! The findings of a whole project, for an editor's overview.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_profile::Monitor;
use hotfuse_rules::Finding;
use hotfuse_syntax::Module;
use itertools::Itertools;
use rayon::prelude::*;

use crate::checker::{CheckSettings, FileProfile};
use crate::error::Error;
use crate::open_costs::OpenCosts;
use crate::project::Project;
use crate::source::Source;
use crate::walk::{absolute, python_files};

/// A file that has findings.
pub struct FileDiagnostics {
    /// Absolute.
    pub path: PathBuf,
    pub module: Arc<Module>,
    pub findings: Vec<Finding>,
    pub is_installed: bool,
}

/// An editor's texts, which count instead of those on disk.
pub type OpenModules = HashMap<PathBuf, Arc<Module>>;

impl Project {
    /// Its own files, and those of its libraries that ran. Files that cannot be read are left out.
    pub fn survey(
        &self,
        checker: &CheckSettings,
        costs: Option<&OpenCosts>,
        open: &OpenModules,
        monitor: &Monitor,
    ) -> Result<Vec<FileDiagnostics>, Error> {
        let own = python_files(self, std::slice::from_ref(&self.root))?;
        let libraries = costs
            .map(|costs| self.libraries_that_ran(costs.run(), &own))
            .unwrap_or_default();
        let paths = own
            .into_iter()
            .chain(libraries)
            .map(|path| absolute(&path))
            .unique()
            .collect_vec();
        monitor.expect(paths.len() as u64);
        let survey = |path: &PathBuf| {
            monitor.advance(1);
            (!monitor.is_cancelled()).then(|| FileDiagnostics::new(path, checker, costs, open))?
        };
        Ok(paths.par_iter().filter_map(survey).collect())
    }
}

impl OpenCosts {
    /// Also for a library's file that is not open.
    pub fn measured_anywhere(&self, path: &Path, module: &Arc<Module>) -> Option<FileProfile> {
        self.measured(path).or_else(|| {
            let mut with_it = self.clone();
            with_it.include(path, &|| module.clone());
            with_it.measured(path)
        })
    }
}

impl FileDiagnostics {
    /// `None` for a file without findings.
    pub fn new(
        path: &Path,
        checker: &CheckSettings,
        costs: Option<&OpenCosts>,
        open: &OpenModules,
    ) -> Option<Self> {
        let module = open
            .get(path)
            .cloned()
            .or_else(|| Some(Arc::new(Module::parse(Source::read(path).ok()?.text))))?;
        let measured = costs.and_then(|costs| costs.measured_anywhere(path, &module));
        let checker = checker.file(Some(path), measured.as_ref());
        let findings = checker.check(&module);
        let is_installed = checker.is_installed();
        // A library's file holds many models that did not run.
        let findings = findings
            .into_iter()
            .filter(|finding| !is_installed || finding.cost.is_some())
            .collect_vec();
        (!findings.is_empty()).then(|| Self {
            path: path.to_owned(),
            module,
            findings,
            is_installed,
        })
    }
}
