//! Places a run's cost on files.

use std::collections::HashMap;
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
    /// For each file that has changed since the recording saved it, that text and the costs on it.
    originals: HashMap<PathBuf, (Arc<Module>, FileCosts)>,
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

    /// The same files, with the texts that the recording saved of them.
    pub fn as_recorded(&self, sources: &[SourceFile]) -> Vec<SourceFile> {
        let recorded = |source: &SourceFile| match self.saved_texts.get(&source.path) {
            Some(text) if text != source.module.text() => {
                SourceFile { path: source.path.clone(), module: Arc::new(Module::parse(text.clone())) }
            }
            _ => source.clone(),
        };
        sources.iter().map(recorded).collect()
    }

    /// Costs are placed on the text that ran, where it was saved, and carried over the edits since.
    pub fn place(&self, sources: Vec<SourceFile>) -> Placed {
        let recorded = self.as_recorded(&sources);
        let mut attribution = attribute(&self.profile, &self.ledger, &recorded, &Path::is_file);
        let (run_findings, mut originals) = (self.diagnoses.place(&mut attribution), HashMap::new());
        for (file_idx, (old, new)) in recorded.into_iter().zip(&sources).enumerate() {
            if !Arc::ptr_eq(&old.module, &new.module) {
                originals.insert(old.path, (old.module.clone(), attribution.files[file_idx].clone()));
                attribution.follow(file_idx, &old.module, &new.module);
            }
        }
        Placed { run_findings, attribution, sources, originals }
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
        let found = match self.originals.get(path) {
            Some((module, costs)) => Some((module, costs)),
            None => found.map(|(source, costs)| (&source.module, costs)),
        };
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
            module: found.map(|(module, _)| module.clone()),
            costs: found.map_or_else(FileCosts::default, |(_, costs)| costs.clone()),
            paths: self.sources.iter().map(|source| source.path.clone()).collect(),
            scale: run.ledger.scale,
        }
    }
}
