//! Chooses among the recordings at a path, and loads the chosen one.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_attribution::{Ledger, Sequence, path_components};
use hotfuse_profile::{Cause, Device, Finder, Monitor, Profile, Recording, SpanKind, Stacks};
use hotfuse_rules::{Diagnoses, RankSummary};
use itertools::Itertools;

use crate::error::Error;
use crate::manifest::Manifest;
use crate::project::Project;

/// The newest run at a path: one recording for each of its ranks. Equal only while their files are unchanged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    recordings: Vec<Recording>,
    step: Option<u64>,
    n_older: usize,
    /// The project's.
    root: PathBuf,
}

/// One rank's profile, ready to be placed on source.
#[derive(Debug)]
pub struct Run {
    pub path: PathBuf,
    pub profile: Profile,
    pub ledger: Ledger,
    pub diagnoses: Arc<Diagnoses>,
    pub step: Option<u64>,
    /// How many ranks it was the slowest of.
    pub n_ranks: usize,
    /// How many other recordings it was the newest of.
    pub n_older: usize,
    /// Only for a profile that `hotfuse record` made.
    pub manifest: Option<Manifest>,
    /// The sources that it saved, by their absolute paths.
    pub(crate) saved_texts: HashMap<PathBuf, String>,
    /// Only for a profile without stacks.
    pub(crate) sequence: Option<Arc<Sequence>>,
    /// The names of the files that its frames lie in.
    file_names: HashSet<String>,
}

impl Selection {
    /// The profile that the settings name, or else the newest in the project.
    pub fn find(finder: &mut Finder, project: &Project) -> Result<Self, Error> {
        Self::among(&finder.find(project.profile_path())?, project)
    }

    /// Likewise, but a project without any profile is `None` rather than an error.
    pub fn discover(finder: &mut Finder, project: &Project) -> Option<Result<Self, Error>> {
        match finder.find(project.profile_path()) {
            Ok(found) => Some(Self::among(&found, project)),
            Err(error)
                if project.settings.profile.is_none()
                    && matches!(error.cause, Cause::NoneFound | Cause::Missing) =>
            {
                None
            }
            Err(error) => Some(Err(error.into())),
        }
    }

    /// Every run at `path`, the newest first.
    pub fn all_at(path: &Path, project: &Project) -> Result<Vec<Self>, Error> {
        let (mut found, mut all) = (Finder::default().find(path)?, Vec::new());
        while !found.is_empty() {
            let newest = found[0].clone();
            all.push(Self { n_older: 0, ..Self::among(&found, project)? });
            let taken = &all[all.len() - 1].recordings;
            found.retain(|other| *other != newest && other.is_readable() && !taken.contains(other));
        }
        Ok(all)
    }

    fn among(found: &[Recording], project: &Project) -> Result<Self, Error> {
        let (path, settings) = (project.profile_path(), &project.settings);
        let is_same_run = |other: &&Recording| {
            **other == found[0]
                || other.is_readable()
                    && other.rank.and(found[0].rank).is_some()
                    && run_folder(other) == run_folder(&found[0])
        };
        let mut recordings: Vec<_> =
            found.iter().filter(is_same_run).unique_by(|recording| recording.rank).cloned().collect();
        recordings.sort_by_key(|recording| recording.rank);
        let n_older = found
            .iter()
            .filter(|recording| recording.is_readable() && !recordings.contains(recording))
            .count();
        if let Some(rank) = settings.rank {
            let ranks = recordings.iter().map(|recording| recording.rank.unwrap_or(0)).join(", ");
            recordings.retain(|recording| recording.rank.unwrap_or(0) == rank);
            if recordings.is_empty() {
                return Err(Error::new(
                    path,
                    format!("the profile has no rank {rank}"),
                    format!("choose one of: {ranks}"),
                ));
            }
        }
        Ok(Self { recordings, step: settings.step, n_older, root: project.root.clone() })
    }

    /// The first of its recordings.
    pub fn path(&self) -> &Path {
        &self.recordings[0].path
    }

    /// Loads the rank with the most compute time: the others spend the difference waiting for it.
    pub fn load(&self, monitor: &Monitor) -> Result<Run, Error> {
        self.recordings.iter().for_each(|recording| monitor.expect(recording.n_bytes));
        let (mut slowest, mut ranks, mut errors) =
            (None::<(&Recording, Profile, Ledger)>, Vec::new(), Vec::new());
        for recording in &self.recordings {
            match self.load_rank(recording, monitor) {
                Ok((profile, ledger)) => {
                    ranks.push(RankSummary::new(&profile, &ledger));
                    if slowest.as_ref().is_none_or(|(.., slowest)| {
                        ledger.scale.whole.compute() > slowest.scale.whole.compute()
                    }) {
                        slowest = Some((recording, profile, ledger));
                    }
                }
                Err(error) if monitor.is_cancelled() => return Err(error),
                Err(error) => errors.push(error),
            }
        }
        let Some((recording, mut profile, ledger)) = slowest else { return Err(errors.swap_remove(0)) };
        profile.warnings.extend(errors.iter().map(|error| format!("{error}; this rank was left out")));
        let manifest = Manifest::around(&recording.path).transpose().unwrap_or_else(|error| {
            profile.warnings.push(format!("{error}; the sources saved with it are not used"));
            None
        });
        if let Some(process) = manifest.as_ref().and_then(|manifest| manifest.process(profile.rank)) {
            let (versions, signals) = (&mut profile.versions, &mut profile.signals);
            versions.torch = versions.torch.take().or(process.torch_version.clone());
            versions.torch_npu = versions.torch_npu.take().or(process.torch_npu_version.clone());
            signals.peak_device_memory = signals.peak_device_memory.or(process.peak_memory_bytes);
            signals.chip =
                signals.chip.take().or(process.device.starts_with("Ascend").then(|| process.device.clone()));
        }
        Ok(Run {
            saved_texts: manifest
                .as_ref()
                .map(|manifest| manifest.saved_texts(&self.root))
                .unwrap_or_default(),
            manifest,
            sequence: (profile.stacks == Stacks::None).then(|| Arc::new(Sequence::new(&profile, &ledger))),
            diagnoses: Arc::new(Diagnoses::new(&profile, &ledger, &ranks)),
            file_names: file_names(&profile),
            path: recording.path.clone(),
            ledger,
            profile,
            step: self.step,
            n_ranks: ranks.len(),
            n_older: self.n_older,
        })
    }

    fn load_rank(&self, recording: &Recording, monitor: &Monitor) -> Result<(Profile, Ledger), Error> {
        let profile = recording.load(monitor)?;
        let step = |number| {
            profile.steps.iter().find(|step| step.number == number).copied().ok_or_else(|| {
                let remedy = match profile.steps.iter().map(|step| step.number).join(", ") {
                    numbers if numbers.is_empty() => "it marks no steps, so leave the step unset".to_owned(),
                    numbers => format!("choose one of: {numbers}"),
                };
                Error::new(&recording.path, format!("the profile has no step {number}"), remedy)
            })
        };
        let ledger = Ledger::new(&profile, self.step.map(step).transpose()?);
        Ok((profile, ledger))
    }
}

fn file_names(profile: &Profile) -> HashSet<String> {
    let frames =
        profile.spans().filter(|(_, span)| span.kind == SpanKind::Frame).map(|(_, span)| span.name).unique();
    frames.filter_map(|name| Some(path_components(profile.frame(name)?.path).pop()?.to_owned())).collect()
}

/// Ranks lie side by side, or each in a folder named after it.
fn run_folder(recording: &Recording) -> Option<PathBuf> {
    let is_rank_folder = |name: &&std::ffi::OsStr| {
        let name = name.to_string_lossy().to_lowercase();
        ["rank", "worker", "node", "device"].iter().any(|word| name.contains(word))
            && name.contains(|c: char| c.is_ascii_digit())
    };
    Some(recording.path.parent()?.iter().filter(|name| !is_rank_folder(name)).collect())
}

impl Run {
    /// Whether any frame lies in a file of this one's name.
    pub fn mentions(&self, path: &Path) -> bool {
        path.file_name().and_then(|name| name.to_str()).is_some_and(|name| self.file_names.contains(name))
    }

    /// `CUDA, 5 steps, rank 3 (the slowest of 8)`.
    pub fn description(&self) -> String {
        let device = match self.profile.device {
            Device::Ascend => "Ascend",
            Device::Cuda => "CUDA",
            Device::Rocm => "ROCm",
            Device::Cpu => "CPU",
        };
        let steps = match (self.step, self.profile.steps.len()) {
            (Some(number), _) => format!("step {number}"),
            (None, 0) => "no steps marked".to_owned(),
            (None, 1) => "1 step".to_owned(),
            (None, n_steps) => format!("{n_steps} steps"),
        };
        let rank = self.profile.rank.map(|rank| match self.n_ranks {
            1 => format!("rank {rank}"),
            n_ranks => format!("rank {rank} (the slowest of {n_ranks})"),
        });
        let age = (self.n_older > 0).then(|| format!("the newest of {} profiles", self.n_older + 1));
        [device.to_owned(), steps].into_iter().chain(rank).chain(age).join(", ")
    }

    /// Damage that was worked around, and how to record what is missing.
    pub fn warnings(&self) -> Vec<String> {
        let profiler = match self.profile.device {
            Device::Ascend => {
                "torch_npu.profiler.profile(with_stack=True, record_shapes=True), and keep its trace_view.json"
            }
            _ => "torch.profiler.profile(with_stack=True, record_shapes=True)",
        };
        let stackless = (self.profile.stacks == Stacks::None).then(|| {
            format!(
                "the profile has no Python stacks, so no cost can be placed on source; record with {profiler}"
            )
        });
        self.profile.warnings.iter().cloned().chain(stackless).collect()
    }
}
