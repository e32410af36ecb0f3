//! The file that `hotfuse record` saves beside its profiles. It says how the recording was made,
//! and which source files the recording has copies of.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Component, Path, PathBuf};

use hotfuse_profile::{DType, OutlivingTensor, Profile};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::source::Source;
use crate::walk::absolute;

/// The format's version. A release must read every earlier version. Adding a field that has a
/// default does not need a new version.
const VERSION: u32 = 1;
const FILE: &str = "hotfuse-recording.json";
/// How many levels of a profile's path are searched for its manifest. torch_npu's tables lie
/// deepest below the manifest.
const MAX_LEVELS_UP: usize = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub hotfuse_version: String,
    /// The time of the recording, in RFC 3339 form.
    pub recorded_at: String,
    pub command: Vec<String>,
    /// Whether secrets were taken out of `command`. If so, the command must not be run.
    pub is_command_redacted: bool,
    /// Where the command ran, as a path from the project's root.
    pub working_folder: PathBuf,
    /// The ssh host that the command ran on.
    pub remote: Option<String>,
    /// The project's root at the time of the recording.
    pub root: PathBuf,
    /// The saved source files, as paths from the project's root. Each file has a copy at
    /// [`Manifest::saved_source`].
    pub sources: Vec<PathBuf>,
    /// The notebook whose cell was recorded, if its kernel knew. A path from the project's root.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notebook: Option<PathBuf>,
    /// The source of each notebook cell that has a frame in the profile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cells: Vec<String>,
    pub processes: Vec<Process>,
    /// The recording's folder.
    #[serde(skip)]
    pub folder: PathBuf,
}

/// The process that recorded one rank.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub rank: u32,
    /// How many steps were recorded.
    pub steps: u64,
    pub step_by: Option<StepBy>,
    pub python: PathBuf,
    pub python_version: String,
    /// The folders of installed packages that the process imported from, in their order.
    pub package_folders: Vec<PathBuf>,
    pub torch_version: Option<String>,
    pub torch_npu_version: Option<String>,
    pub cuda_version: Option<String>,
    pub device: String,
    pub threads: u32,
    /// The cores that the process was allowed to run on.
    pub affinity: Option<Vec<u32>>,
    /// The peak memory of the fullest device during the recorded steps.
    pub peak_memory_bytes: Option<u64>,
    /// The peak memory of each device in use, by the device's index.
    pub peak_memory_by_device: BTreeMap<String, u64>,
    /// In a run on a CPU, the bytes of the tensors that were alive throughout the recording.
    pub earlier_host_bytes: Option<u64>,
    pub outliving_tensors: Vec<OutlivingTensor>,
    /// The file and the line at which the process ran out of memory, if it did.
    pub out_of_memory: Option<String>,
    /// The model of the CPU.
    pub processor: Option<String>,
    /// The half precisions for which the CPU has no instructions.
    pub emulated_on_cpu: Vec<String>,
    /// How long the process's threads waited for a core, as a share of the recorded time.
    pub core_wait_share: Option<f64>,
    /// How many elements the optimizers update. Without an optimizer, this is the number of
    /// elements in the model's parameters.
    pub n_parameters: Option<u64>,
    /// The library functions that the patch module had replaced.
    pub patched_functions: Vec<String>,
    /// Whether the first step was the model's very first call, and so includes its start-up.
    pub starts_cold: bool,
}

/// What ends a step of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepBy {
    /// An optimizer's update.
    Optimizer,
    /// A top-level call of the model.
    Forward,
}

/// A stored JSON object, with the version of its format among its keys.
#[derive(Serialize, Deserialize)]
pub(crate) struct Versioned<T> {
    pub(crate) version: u32,
    #[serde(flatten)]
    pub(crate) content: T,
}

impl<T: serde::de::DeserializeOwned> Versioned<T> {
    /// Reads a file whose version is at most `newest`. An error is a phrase that follows the file's
    /// name, such as "is damaged".
    pub(crate) fn read(path: &Path, newest: u32) -> Result<T, String> {
        let bytes = fs::read(path).map_err(|error| format!("cannot be read: {error}"))?;
        let damaged = |error: serde_json::Error| format!("is damaged: {error}");
        let head: Versioned<serde_json::Value> = serde_json::from_slice(&bytes).map_err(damaged)?;
        if head.version > newest {
            return Err(format!(
                "was written by a later hotfuse (format {})",
                head.version
            ));
        }
        serde_json::from_value(head.content).map_err(damaged)
    }
}

impl Manifest {
    /// The manifest of the recording that `profile` belongs to. Returns `None` for a profile that
    /// `hotfuse record` did not make.
    pub fn around(profile: &Path) -> Option<Result<Self, Error>> {
        let profile = absolute(profile);
        let folder = profile
            .ancestors()
            .take(MAX_LEVELS_UP)
            .find(|folder| folder.join(FILE).is_file())?;
        let path = folder.join(FILE);
        Some(match Versioned::read(&path, VERSION) {
            Ok(manifest) => Ok(Self {
                folder: folder.to_owned(),
                ..manifest
            }),
            Err(cause) => Err(Error::new(&path, cause, "upgrade hotfuse, or record again")),
        })
    }

    pub fn write(&self) -> std::io::Result<()> {
        let text = serde_json::to_string_pretty(&Versioned {
            version: VERSION,
            content: self,
        })?;
        fs::write(self.folder.join(FILE), text + "\n")
    }

    /// The path of the copy of `source`. It ends in `.py.txt`, because other tools would take a
    /// `.py` file for a part of the project.
    pub fn saved_source(&self, source: &Path) -> PathBuf {
        self.folder
            .join("sources")
            .join(source)
            .with_extension("py.txt")
    }

    /// The process of `rank`, which defaults to 0. Returns the first process if none has that rank.
    pub fn process(&self, rank: Option<u32>) -> Option<&Process> {
        self.processes
            .iter()
            .find(|process| process.rank == rank.unwrap_or(0))
            .or(self.processes.first())
    }

    /// Adds to `profile` the facts that the profiler left out.
    pub(crate) fn complete(&self, profile: &mut Profile) {
        let Some(process) = self.process(profile.rank) else {
            return;
        };
        let memory = &mut profile.memory;
        memory.earlier_bytes = memory.earlier_bytes.or(process.earlier_host_bytes);
        memory.outliving.clone_from(&process.outliving_tensors);
        memory.has_run_out = process.out_of_memory.is_some();

        let versions = &mut profile.versions;
        let signals = &mut profile.signals;
        if versions.torch.is_none() {
            versions.torch.clone_from(&process.torch_version);
        }
        if versions.torch_npu.is_none() {
            versions.torch_npu.clone_from(&process.torch_npu_version);
        }
        if signals.chip.is_none() && process.device.starts_with("Ascend") {
            signals.chip = Some(process.device.clone());
        }
        signals.peak_device_memory = signals.peak_device_memory.or(process.peak_memory_bytes);
        signals.n_threads = Some(process.threads).filter(|&n_threads| n_threads > 0);
        signals.emulated_on_cpu = [DType::Float16, DType::BFloat16]
            .into_iter()
            .filter(|dtype| process.emulated_on_cpu.contains(&dtype.to_string()))
            .collect();
    }

    /// The saved text of each source, by the absolute paths that the file may have now.
    ///
    /// The project may have moved since the recording was made. It may have moved together with the
    /// recording, or it may now be at `root`.
    pub(crate) fn saved_texts(&self, root: &Path) -> HashMap<PathBuf, String> {
        let root_around_recording = self
            .folder
            .ancestors()
            .find(|folder| folder.ends_with(crate::OWN_FOLDER))
            .and_then(Path::parent);
        let possible_roots = [root_around_recording, Some(&self.root), Some(root)];

        let mut texts = HashMap::new();
        // A manifest can come from anyone, so a path that leaves the recording is not followed.
        for source in self.sources.iter().filter(|source| stays_inside(source)) {
            let Ok(saved) = Source::read(&self.saved_source(source)) else {
                continue;
            };
            let existing = possible_roots
                .iter()
                .flatten()
                .map(|root| root.join(source))
                .find(|path| path.is_file());
            if let Some(path) = existing {
                texts.insert(absolute(&path), saved.text.clone());
            }
            texts
                .entry(absolute(&root.join(source)))
                .or_insert(saved.text);
        }
        texts
    }
}

/// Whether `path` is relative and has no `..`.
fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|part| matches!(part, Component::Normal(_)))
}
