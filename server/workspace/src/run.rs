//! A profile that has been loaded and diagnosed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{
    Cost, Ledger, Sequence, Totals, emitting_files, is_torch, path_components,
};
use hotfuse_profile::{Device, Profile, SpanKind, Stacks, Step, Versions};
use hotfuse_rules::{Diagnoses, PATCH_MODULE, RankSummary};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::cache::Entry;
use crate::manifest::{Manifest, Process};

/// One rank's profile, ready to be placed on source.
#[derive(Debug)]
pub struct Run {
    pub outline: RunSummary,
    pub profile: Profile,
    pub ledger: Ledger,
}

/// All of a run that a report needs once its cost is placed: a small part, which is quick to read back.
#[derive(Debug, Serialize, Deserialize)]
pub struct RunSummary {
    pub path: PathBuf,
    pub device: Device,
    pub stacks: Stacks,
    /// Whether a compiler or a graph launched any of its work.
    pub is_compiled: bool,
    pub rank: Option<u32>,
    pub steps: Vec<Step>,
    pub scale: Totals,
    pub diagnoses: Arc<Diagnoses>,
    pub step: Option<u64>,
    /// How many ranks it was the slowest of.
    pub n_ranks: usize,
    /// How many other recordings it was the newest of.
    pub n_older: usize,
    pub(crate) versions: Versions,
    pub(crate) chip: Option<String>,
    /// Damage that was worked around, and how to record what is missing.
    pub warnings: Vec<String>,
    /// Only for a profile without stacks.
    pub(crate) sequence: Option<Arc<Sequence>>,
    /// The names of the files that its frames lie in.
    pub(crate) file_names: HashSet<String>,
    /// The functions that ran, by their files' recorded paths. torch's own are left out.
    pub(crate) functions_by_file: BTreeMap<String, BTreeSet<String>>,
    /// The files whose own code called operators, by their recorded paths. The most expensive is first.
    pub(crate) emitting_files: Vec<(String, Cost)>,
    /// The most bytes that tensors held on one device, or on the host in a run without one.
    pub peak_memory: Option<u64>,
    /// Only for a profile that `hotfuse record` made.
    #[serde(skip)]
    pub manifest: Option<Manifest>,
    /// The sources that it saved, by their absolute paths.
    #[serde(skip)]
    pub(crate) saved_texts: HashMap<PathBuf, String>,
    /// Its own place in the index, if it is worth one.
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
        let sequence =
            || (profile.stacks == Stacks::None).then(|| Arc::new(Sequence::new(profile, ledger)));
        let (diagnoses, (sequence, mut functions_by_file, emitting_files)) = rayon::join(
            || Diagnoses::new(profile, ledger, ranks),
            || {
                (
                    sequence(),
                    functions_by_file(profile),
                    emitting_files(profile, ledger),
                )
            },
        );
        let file_names = functions_by_file
            .keys()
            .filter_map(|path| Some(path_components(path).pop()?.to_owned()))
            .collect();
        let host_peak = profile
            .signals
            .peak_host_memory
            .filter(|_| !ledger.scale.has_kernels);
        functions_by_file.retain(|path, _| !is_torch(path));
        Self {
            path,
            device: profile.device,
            stacks: profile.stacks,
            is_compiled: ledger
                .spans()
                .any(|(_, charge_idx)| ledger.is_compiled(charge_idx)),
            rank: profile.rank,
            steps: profile.steps.clone(),
            scale: ledger.scale,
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
            emitting_files,
            peak_memory: profile.signals.peak_device_memory.or(host_peak),
            manifest: None,
            saved_texts: HashMap::new(),
            entry: None,
        }
    }

    /// Adds what the index does not keep. `root` is the project's.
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

    /// Whether any frame lies in a file of this one's name, which is not known to be another file.
    pub fn mentions(&self, path: &Path) -> bool {
        let name = path.file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| self.file_names.contains(name)) && !self.ran_namesake_of(path)
    }

    /// Whether both are recordings, and saved the same sources.
    pub fn saved_the_sources_of(&self, other: &Self) -> bool {
        !self.saved_texts.is_empty() && self.saved_texts == other.saved_texts
    }

    /// What `hotfuse record` noted of this rank.
    pub fn process(&self) -> Option<&Process> {
        self.manifest.as_ref()?.process(self.rank)
    }

    /// Whether a function of the patch module stood in for a library's while it was recorded.
    pub fn has_patches_in_effect(&self) -> bool {
        let patch_file = format!("{PATCH_MODULE}.py");
        self.process()
            .is_some_and(|process| !process.patched_functions.is_empty())
            || self.file_names.contains(&patch_file)
    }

    /// `CUDA, 5 steps, rank 3 (the slowest of 8)`.
    pub fn description(&self) -> String {
        let steps = match (self.step, self.steps.len()) {
            (Some(number), _) => format!("step {number}"),
            (None, 0) => "no steps marked".to_owned(),
            (None, 1) => "1 step".to_owned(),
            (None, n_steps) => format!("{n_steps} steps"),
        };
        let rank = self.rank.map(|rank| match self.n_ranks {
            1 => format!("rank {rank}"),
            n_ranks => format!("rank {rank} (the slowest of {n_ranks})"),
        });
        let age =
            (self.n_older > 0).then(|| format!("the newest of {} profiles", self.n_older + 1));
        let patches = self
            .has_patches_in_effect()
            .then(|| "with the patches".to_owned());
        [self.device.name().to_owned(), steps]
            .into_iter()
            .chain(rank)
            .chain(patches)
            .chain(age)
            .join(", ")
    }
}

fn warnings(profile: &Profile) -> Vec<String> {
    const STACKLESS: &str = "the profile has no Python stacks, so no cost can be placed on source";
    let profiler = match profile.device {
        Device::Ascend => {
            "torch_npu.profiler.profile(with_stack=True, record_shapes=True), and keep its trace_view.json"
        }
        _ => "torch.profiler.profile(with_stack=True, record_shapes=True)",
    };
    let mut warnings = profile.warnings.clone();
    match warnings.first_mut().filter(|_| profile.is_partial) {
        _ if profile.stacks != Stacks::None => {}
        // They may have been recorded, and lost with the end.
        Some(cut) => *cut = format!("{cut}; {STACKLESS}"),
        None => warnings.push(format!("{STACKLESS}; record with {profiler}")),
    }
    warnings
}

fn functions_by_file(profile: &Profile) -> BTreeMap<String, BTreeSet<String>> {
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
            .insert(frame.function.to_owned());
    }
    functions
}
