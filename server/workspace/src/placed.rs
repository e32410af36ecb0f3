//! Places a run's cost on files.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{Attribution, FileCosts, SourceFile, attribute};
use hotfuse_diagnosis::{Diagnoses, PlacedDiagnosis, Placement};
use hotfuse_rules::{Finding, Rule, RunFinding};
use hotfuse_semantic::Truth;
use hotfuse_syntax::Module;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::cache::Entry;
use crate::checker::{CheckSettings, FileProfile};
use crate::notebook::is_notebook;
use crate::run::{Run, RunSummary};
use crate::source::Source;
use crate::walk::absolute;

/// A run's cost on a set of files.
pub struct Placed {
    /// The files that the profile may mention, in the order of [`Attribution::files`].
    pub sources: Vec<SourceFile>,
    pub attribution: Attribution,
    /// The findings that have no place in the files, including findings of rules that are switched
    /// off.
    run_findings: Vec<RunFinding>,
    /// The diagnoses in each of `sources`, with their ranges in the text that ran.
    diagnoses: Vec<Vec<PlacedDiagnosis>>,
    /// The files that have changed since the recording saved them, by their absolute paths.
    originals: HashMap<PathBuf, Original>,
}

/// A file's text as it ran, and the costs on that text.
struct Original {
    module: Arc<Module>,
    costs: FileCosts,
}

impl RunSummary {
    /// Reads and parses the files whose names occur in the profile. Unreadable ones are left out.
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

    /// Returns `sources` with each text replaced by the copy that the recording saved, if there is
    /// a copy.
    pub fn as_recorded(&self, sources: &[SourceFile]) -> Vec<SourceFile> {
        let saved = |source: &SourceFile| {
            if is_notebook(&source.path) {
                self.notebook_as_recorded(&source.path, &source.module)
            } else {
                self.saved_texts.get(&source.path).cloned()
            }
        };
        let recorded = |source: &SourceFile| match saved(source) {
            Some(text) if text != source.module.text() => SourceFile {
                path: source.path.clone(),
                module: Arc::new(Module::parse(text)),
            },
            _ => source.clone(),
        };
        sources.iter().map(recorded).collect()
    }

    /// The cached result of [`Run::place_and_store`] for these sources, unless they have changed,
    /// or a file that the attribution looked for has appeared or gone.
    pub(crate) fn recall(&self, sources: Vec<SourceFile>) -> Option<Placed> {
        let recorded = self.as_recorded(&sources);
        let cached: CachedAttribution = self.entry_for(&recorded)?.read()?;
        let is_valid = cached
            .lookups
            .iter()
            .all(|(path, was_file)| path.is_file() == *was_file);
        is_valid.then(|| cached.into_placed(&self.diagnoses, recorded, sources))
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
    /// Places the run's costs on `sources`. If the recording saved a file's text, the costs are
    /// placed on the saved text and then carried over to the current text.
    pub fn place(&self, sources: Vec<SourceFile>) -> Placed {
        let recorded = self.as_recorded(&sources);
        CachedAttribution::new(self, &recorded).into_placed(&self.diagnoses, recorded, sources)
    }

    /// Like [`Self::place`], but also writes the result to the cache.
    pub(crate) fn place_and_store(&self, sources: Vec<SourceFile>) -> Placed {
        let recorded = self.as_recorded(&sources);
        let cached = CachedAttribution::new(self, &recorded);
        if let Some(entry) = self.entry_for(&recorded) {
            entry.write(&cached);
        }
        cached.into_placed(&self.diagnoses, recorded, sources)
    }
}

/// A run's cost on the texts that ran.
#[derive(Serialize, Deserialize)]
struct CachedAttribution {
    attribution: Attribution,
    placement: Placement,
    /// The paths that the attribution looked for on disk, and whether each was a file.
    lookups: Vec<(PathBuf, bool)>,
}

impl CachedAttribution {
    fn new(run: &Run, recorded: &[SourceFile]) -> Self {
        let _span = tracing::info_span!("place", files = recorded.len()).entered();
        let lookups = RefCell::new(HashMap::new());
        let is_file = |path: &Path| {
            *lookups
                .borrow_mut()
                .entry(path.to_owned())
                .or_insert_with(|| path.is_file())
        };
        let attribution = attribute(&run.profile, &run.ledger, recorded, &is_file);
        Self {
            placement: run.diagnoses.place(&attribution),
            attribution,
            lookups: lookups.take().into_iter().collect(),
        }
    }

    /// Carries the costs from the `recorded` texts over to the current `sources`.
    fn into_placed(
        self,
        diagnoses: &Diagnoses,
        recorded: Vec<SourceFile>,
        sources: Vec<SourceFile>,
    ) -> Placed {
        let Self {
            mut attribution,
            placement,
            ..
        } = self;
        let mut originals = HashMap::new();
        for (file_idx, (old, new)) in recorded.into_iter().zip(&sources).enumerate() {
            if !Arc::ptr_eq(&old.module, &new.module) {
                originals.insert(
                    old.path,
                    Original {
                        module: old.module.clone(),
                        costs: attribution.files[file_idx].clone(),
                    },
                );
                attribution.follow(file_idx, &old.module, &new.module);
            }
        }
        Placed {
            run_findings: RunFinding::all(diagnoses, &placement),
            diagnoses: placement.in_files,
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
        // Some source rules report a diagnosis on the line that can fix it. Such a diagnosis is not
        // reported a second time.
        let is_reported_on_source = |finding: &RunFinding| {
            Rule::with_id(finding.rule).is_some_and(Rule::tells_diagnosis_on_source)
                && in_files.iter().any(|other| other.rule == finding.rule)
        };
        let wanted = self
            .run_findings
            .iter()
            .filter(|finding| finding.is_wanted(&checker.rules, checker.platform.target));
        wanted
            .filter(|finding| !is_reported_on_source(finding))
            .collect()
    }

    /// The figures of the file at the absolute `path`.
    pub fn measured(&self, run: &RunSummary, path: &Path) -> FileProfile {
        let found = self.as_attributed(path);
        // If no file's top level is in the profile, nothing shows which script was started.
        let knows_entry = self.attribution.files.iter().any(ran_as_script);
        let is_entry = found.is_some_and(|(_, costs)| ran_as_script(costs));
        let file_idx = self.sources.iter().position(|source| source.path == path);
        FileProfile {
            diagnoses: run.diagnoses.clone(),
            placed_diagnoses: file_idx
                .map_or_else(Vec::new, |file_idx| self.diagnoses[file_idx].clone()),
            is_entry: if knows_entry {
                is_entry.into()
            } else {
                Truth::Unknown
            },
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

    /// The text of a file that the costs were first placed on, and those costs.
    fn as_attributed(&self, path: &Path) -> Option<(&Arc<Module>, &FileCosts)> {
        if let Some(original) = self.originals.get(path) {
            return Some((&original.module, &original.costs));
        }
        let file_idx = self.sources.iter().position(|source| source.path == path)?;
        Some((
            &self.sources[file_idx].module,
            &self.attribution.files[file_idx],
        ))
    }
}

fn ran_as_script(costs: &FileCosts) -> bool {
    costs
        .functions
        .iter()
        .any(|function| function.name == "<module>")
}
