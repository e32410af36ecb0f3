//! Places a run's cost on files.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{Attribution, FileCosts, SourceFile, attribute};
use hotfuse_rules::{Finding, Rule, RunFinding};
use hotfuse_syntax::Module;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::cache::Entry;
use crate::checker::{CheckSettings, FileProfile};
use crate::run::{Run, RunSummary};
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

impl RunSummary {
    /// Reads those of `paths` whose names occur in the profile. One that cannot be read is left out.
    pub fn sources_among(&self, paths: &[PathBuf]) -> Vec<SourceFile> {
        let read = |path: &PathBuf| {
            Some(SourceFile {
                path: absolute(path),
                module: Arc::new(Module::parse(Source::read(path).ok()?.text)),
            })
        };
        paths
            .par_iter()
            .filter(|path| self.mentions(path))
            .filter_map(read)
            .collect()
    }

    /// The same files, with the texts that the recording saved of them.
    pub fn as_recorded(&self, sources: &[SourceFile]) -> Vec<SourceFile> {
        let recorded = |source: &SourceFile| match self.saved_texts.get(&source.path) {
            Some(text) if text != source.module.text() => SourceFile {
                path: source.path.clone(),
                module: Arc::new(Module::parse(text.clone())),
            },
            _ => source.clone(),
        };
        sources.iter().map(recorded).collect()
    }

    /// What [`Run::place_and_store`] gave for these sources, if they and the disk around them are as they were.
    pub(crate) fn recall(&self, sources: Vec<SourceFile>) -> Option<Placed> {
        let recorded = self.as_recorded(&sources);
        let placement: Placement = self.entry_for(&recorded)?.read()?;
        let holds = placement
            .lookups
            .iter()
            .all(|(path, was_file)| path.is_file() == *was_file);
        holds.then(|| placement.carried(recorded, sources))
    }

    fn entry_for(&self, recorded: &[SourceFile]) -> Option<Entry> {
        let (paths, texts): (Vec<_>, Vec<_>) = recorded
            .iter()
            .map(|file| (&file.path, file.module.text()))
            .unzip();
        Some(self.entry.as_ref()?.derived(paths, texts))
    }
}

impl Run {
    /// Costs are placed on the text that ran, where it was saved, and carried over the edits since.
    pub fn place(&self, sources: Vec<SourceFile>) -> Placed {
        let recorded = self.as_recorded(&sources);
        Placement::new(self, &recorded).carried(recorded, sources)
    }

    /// Likewise, and keeps the result in the index.
    pub(crate) fn place_and_store(&self, sources: Vec<SourceFile>) -> Placed {
        let recorded = self.as_recorded(&sources);
        let placement = Placement::new(self, &recorded);
        self.entry_for(&recorded)
            .iter()
            .for_each(|entry| entry.write(&placement));
        placement.carried(recorded, sources)
    }
}

/// A run's cost on the texts that ran.
#[derive(Serialize, Deserialize)]
struct Placement {
    attribution: Attribution,
    run_findings: Vec<RunFinding>,
    /// The paths that were asked about, and whether each was a file.
    lookups: Vec<(PathBuf, bool)>,
}

impl Placement {
    fn new(run: &Run, recorded: &[SourceFile]) -> Self {
        let _span = tracing::info_span!("place", files = recorded.len()).entered();
        let lookups = RefCell::new(HashMap::new());
        let is_file = |path: &Path| {
            *lookups
                .borrow_mut()
                .entry(path.to_owned())
                .or_insert_with(|| path.is_file())
        };
        let mut attribution = attribute(&run.profile, &run.ledger, recorded, &is_file);
        let run_findings = run.diagnoses.place(&mut attribution);
        Self {
            attribution,
            run_findings,
            lookups: lookups.take().into_iter().collect(),
        }
    }

    fn carried(self, recorded: Vec<SourceFile>, sources: Vec<SourceFile>) -> Placed {
        let Self {
            mut attribution,
            run_findings,
            ..
        } = self;
        let mut originals = HashMap::new();
        for (file_idx, (old, new)) in recorded.into_iter().zip(&sources).enumerate() {
            if !Arc::ptr_eq(&old.module, &new.module) {
                originals.insert(
                    old.path,
                    (old.module.clone(), attribution.files[file_idx].clone()),
                );
                attribution.follow(file_idx, &old.module, &new.module);
            }
        }
        Placed {
            run_findings,
            attribution,
            sources,
            originals,
        }
    }
}

impl Placed {
    /// The profile's findings that have no place in the files, the most severe first.
    pub fn findings_without_a_place(
        &self,
        checker: &CheckSettings,
        in_files: &[&Finding],
    ) -> Vec<&RunFinding> {
        let is_told_on_source = |finding: &RunFinding| {
            Rule::with_id(finding.rule).is_some_and(Rule::tells_diagnosis_on_source)
                && in_files.iter().any(|other| other.rule == finding.rule)
        };
        let wanted = self
            .run_findings
            .iter()
            .filter(|finding| finding.is_wanted(&checker.rules, checker.platform.target));
        wanted
            .filter(|finding| !is_told_on_source(finding))
            .collect()
    }

    /// The figures of the file at the absolute `path`.
    pub fn measured(&self, run: &RunSummary, path: &Path) -> FileProfile {
        let found = self
            .sources
            .iter()
            .zip(&self.attribution.files)
            .find(|(source, _)| source.path == path);
        let found = match self.originals.get(path) {
            Some((module, costs)) => Some((module, costs)),
            None => found.map(|(source, costs)| (&source.module, costs)),
        };
        let ran_as_script = |costs: &FileCosts| {
            costs
                .functions
                .iter()
                .any(|function| function.name == "<module>")
        };
        FileProfile {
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
            paths: self
                .sources
                .iter()
                .map(|source| source.path.clone())
                .collect(),
            scale: run.scale,
        }
    }
}
