//! A profile that has been loaded and diagnosed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{
    Cost, Ledger, Sequence, Totals, emitting_files, is_torch, path_components, peak_memory,
};
use hotfuse_diagnosis::{Diagnoses, RankSummary};
use hotfuse_patch::PATCH_MODULE;
use hotfuse_profile::{Device, Profile, SpanKind, Stacks, Step, Versions};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::cache::Entry;
use crate::manifest::{Manifest, Process};
use crate::notebook::is_notebook;

/// One rank's profile, ready to be placed on source.
#[derive(Debug)]
pub struct Run {
    pub outline: RunSummary,
    pub profile: Profile,
    pub ledger: Ledger,
}

/// The small part of a run that a report needs once the cost is placed. The cache holds only this.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunSummary {
    pub path: PathBuf,
    pub device: Device,
    pub stacks: Stacks,
    /// Whether a compiler or a graph launched any of the run's work.
    pub is_compiled: bool,
    pub rank: Option<u32>,
    pub steps: Vec<Step>,
    pub scale: Totals,
    pub diagnoses: Arc<Diagnoses>,
    /// The one step that the user chose, if any.
    pub step: Option<u64>,
    /// The number of ranks that were compared. This summary is of the slowest rank.
    pub n_ranks: usize,
    /// How many older profiles were passed over in favour of this profile.
    pub n_older: usize,
    pub(crate) versions: Versions,
    pub(crate) chip: Option<String>,
    /// Messages about damage to the profile that was worked around, and about how to record missing
    /// data.
    pub warnings: Vec<String>,
    /// The order of the operators. Rules match against it if the profile has no stacks.
    pub(crate) sequence: Option<Arc<Sequence>>,
    /// The names of the files that the profile's frames lie in.
    pub(crate) file_names: HashSet<String>,
    /// The functions that ran, by their files' recorded paths. torch's own are left out.
    pub(crate) functions_by_file: BTreeMap<String, BTreeSet<String>>,
    /// The recorded paths of the files whose own code called operators, the most expensive first.
    pub(crate) emitting_files: Vec<(String, Cost)>,
    /// The most bytes that tensors held on one device, or on the host in a run without a device.
    pub peak_memory: Option<u64>,
    /// What `hotfuse record` noted, if it made this profile.
    #[serde(skip)]
    pub manifest: Option<Manifest>,
    /// The sources that the recording saved, by their absolute paths.
    #[serde(skip)]
    pub(crate) saved_texts: HashMap<PathBuf, String>,
    /// The run's entry in the cache. `None` for a profile that is not worth caching.
    #[serde(skip)]
    pub(crate) entry: Option<Entry>,
}

impl Deref for Run {
    type Target = RunSummary;

    fn deref(&self) -> &RunSummary {
        &self.outline
    }
}

impl RunSummary {
    pub(crate) fn new(
        path: PathBuf,
        profile: &Profile,
        ledger: &Ledger,
        ranks: &[RankSummary],
    ) -> Self {
        let mut sequence = None;
        let mut functions_by_file = BTreeMap::new();
        let mut emitters = Vec::new();
        // Diagnosing takes longest, so the other passes over the profile run beside it.
        let (diagnoses, ()) = rayon::join(
            || Diagnoses::new(profile, ledger, ranks),
            || {
                if profile.stacks == Stacks::None {
                    sequence = Some(Arc::new(Sequence::new(profile, ledger)));
                }
                functions_by_file = recorded_functions(profile);
                emitters = emitting_files(profile, ledger);
            },
        );
        let file_names = functions_by_file
            .keys()
            .filter_map(|path| Some(path_components(path).pop()?.to_owned()))
            .collect();

        functions_by_file.retain(|path, _| !is_torch(path));
        Self {
            path,
            device: profile.device,
            stacks: profile.stacks,
            is_compiled: ledger.spans().any(|(_, charge)| ledger.is_compiled(charge)),
            rank: profile.rank,
            steps: profile.steps.clone(),
            scale: ledger.totals,
            diagnoses: Arc::new(diagnoses),
            step: None,
            n_ranks: ranks.len(),
            n_older: 0,
            versions: profile.versions.clone(),
            chip: profile.signals.chip.clone(),
            warnings: warnings(profile),
            sequence,
            file_names,
            functions_by_file,
            emitting_files: emitters,
            peak_memory: peak_memory(profile, ledger),
            manifest: None,
            saved_texts: HashMap::new(),
            entry: None,
        }
    }

    /// Adds the fields that the cache does not hold. `root` is the project's folder.
    pub(crate) fn with(
        self,
        manifest: Option<Manifest>,
        entry: Option<Entry>,
        root: &Path,
    ) -> Self {
        let saved_texts = manifest
            .as_ref()
            .map(|manifest| manifest.saved_texts(root))
            .unwrap_or_default();
        Self {
            manifest,
            saved_texts,
            entry,
            ..self
        }
    }

    /// Whether the file at `path` may have run. That is so if a frame has the file's name, and the
    /// frame is not known to belong to another file of that name.
    pub fn mentions(&self, path: &Path) -> bool {
        if is_notebook(path) {
            return self.may_have_run_notebook(path);
        }
        let name = path.file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| self.file_names.contains(name)) && !self.ran_namesake_of(path)
    }

    /// Whether both runs are recordings, and saved the same sources.
    pub fn saved_the_sources_of(&self, other: &Self) -> bool {
        let has_saved = !self.saved_texts.is_empty() || !self.saved_cells().is_empty();
        has_saved
            && self.saved_texts == other.saved_texts
            && self.saved_cells() == other.saved_cells()
    }

    /// What `hotfuse record` noted of this rank.
    pub fn process(&self) -> Option<&Process> {
        self.manifest.as_ref()?.process(self.rank)
    }

    /// Whether a function of the patch module stood in for a library's during the recording.
    pub fn has_patches_in_effect(&self) -> bool {
        let patch_file = format!("{PATCH_MODULE}.py");
        self.process()
            .is_some_and(|process| !process.patched_functions.is_empty())
            || self.file_names.contains(&patch_file)
    }

    /// Describes the run in a few words, such as `CUDA, 5 steps, rank 3 (the slowest of 8)`.
    pub fn description(&self) -> String {
        let steps = match (self.step, self.steps.len()) {
            (Some(number), _) => format!("step {number}"),
            (None, 0) => "no steps marked".to_owned(),
            (None, 1) => "1 step".to_owned(),
            (None, n_steps) => format!("{n_steps} steps"),
        };
        let mut parts = vec![self.device.name().to_owned(), steps];
        match (self.rank, self.n_ranks) {
            (None, _) => {}
            (Some(rank), 1) => parts.push(format!("rank {rank}")),
            (Some(rank), n_ranks) => parts.push(format!("rank {rank} (the slowest of {n_ranks})")),
        }
        if self.has_patches_in_effect() {
            parts.push("with the patches".to_owned());
        }
        if self.n_older > 0 {
            parts.push(format!("the newest of {} profiles", self.n_older + 1));
        }
        parts.join(", ")
    }
}

fn warnings(profile: &Profile) -> Vec<String> {
    const STACKLESS: &str = "the profile has no Python stacks, so no cost can be placed on source";
    let mut warnings = profile.warnings.clone();
    if profile.stacks != Stacks::None {
        return warnings;
    }
    let profiler = match profile.device {
        Device::Ascend => {
            "torch_npu.profiler.profile(with_stack=True, record_shapes=True), and keep its trace_view.json"
        }
        _ => "torch.profiler.profile(with_stack=True, record_shapes=True)",
    };
    match warnings.first_mut().filter(|_| profile.is_partial) {
        // The stacks may have been lost with the end of the file, so the warning does not advise
        // recording differently.
        Some(cut) => *cut = format!("{cut}; {STACKLESS}"),
        None => warnings.push(format!("{STACKLESS}; record with {profiler}")),
    }
    warnings
}

/// The functions that ran, by their files' recorded paths.
fn recorded_functions(profile: &Profile) -> BTreeMap<String, BTreeSet<String>> {
    let names = profile
        .spans()
        .filter(|(_, span)| span.kind == SpanKind::Frame)
        .map(|(_, span)| span.name)
        .unique();
    let mut functions: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for frame in names.filter_map(|name| profile.frame(name)) {
        functions
            .entry(frame.path.to_owned())
            .or_default()
            .insert(frame.source_name().to_owned());
    }

    // Compiled functions leave no frames. The compile log has their files by absolute paths.
    let mut spellings = HashMap::new();
    for line in &profile.compiler.lines {
        let path = spellings.entry(&line.path).or_insert_with(|| {
            let logged = path_components(&line.path);
            let known = functions
                .keys()
                .find(|known| logged.ends_with(&path_components(known)));
            known.unwrap_or(&line.path).clone()
        });
        functions
            .entry(path.clone())
            .or_default()
            .insert(line.function.clone());
    }
    functions
}
