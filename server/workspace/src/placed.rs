//! Places a run's cost on files.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{Attribution, FileCosts, SourceFile, attribute};
use hotfuse_python::Module;
use hotfuse_rules::RunFinding;
use rayon::prelude::*;

use crate::checker::{Checker, Measured};
use crate::run::Run;
use crate::source::Source;
use crate::walk::absolute;

/// A run's cost on a set of files.
pub struct Placed {
    /// Those of the files that the profile may mention, in the order of [`Attribution::files`].
    pub sources: Vec<SourceFile>,
    pub attribution: Attribution,
    /// By every rule.
    run_findings: Vec<RunFinding>,
}

impl Run {
    /// Reads those of `paths` whose names occur in the profile. One that cannot be read is left out.
    pub fn sources_among(&self, paths: &[PathBuf]) -> Vec<SourceFile> {
        let read = |path: &PathBuf| {
            Some(SourceFile {
                path: absolute(path),
                module: Arc::new(Module::parse(Source::read(path).ok()?.text)),
            })
        };
        paths.par_iter().filter(|path| self.mentions(path)).filter_map(read).collect()
    }

    pub fn place(&self, sources: Vec<SourceFile>) -> Placed {
        let mut attribution = attribute(&self.profile, &self.ledger, &sources, &Path::is_file);
        Placed { run_findings: self.diagnoses.place(&mut attribution), attribution, sources }
    }
}

impl Placed {
    /// The findings that have no place in these files, the gravest first.
    pub fn run_findings(&self, checker: &Checker) -> Vec<&RunFinding> {
        self.run_findings
            .iter()
            .filter(|finding| finding.is_wanted(&checker.rules, checker.platform.target))
            .collect()
    }

    /// The figures of the file at the absolute `path`.
    pub fn measured(&self, run: &Run, path: &Path) -> Measured {
        let found = self.sources.iter().zip(&self.attribution.files).find(|(source, _)| source.path == path);
        let ran_as_script =
            |costs: &FileCosts| costs.functions.iter().any(|function| function.name == "<module>");
        Measured {
            diagnoses: run.diagnoses.clone(),
            is_entry: self
                .attribution
                .files
                .iter()
                .any(ran_as_script)
                .then(|| found.is_some_and(|(_, costs)| ran_as_script(costs))),
            sequence: run.sequence.clone(),
            module: found.map(|(source, _)| source.module.clone()),
            costs: found.map_or_else(FileCosts::default, |(_, costs)| costs.clone()),
            paths: self.sources.iter().map(|source| source.path.clone()).collect(),
            scale: run.ledger.scale,
        }
    }
}
