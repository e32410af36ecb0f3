//! What `hotfuse record` saves beside a profile: how it was made, and the project's sources as they were.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Component, Path, PathBuf};

use hotfuse_profile::{DType, Profile};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::source::Source;
use crate::walk::absolute;

/// Later releases must read every earlier version. Adding a field with a default needs no new one.
const VERSION: u32 = 1;
const FILE: &str = "hotfuse-recording.json";
/// From a trace, or from the folder of torch_npu's tables.
const MAX_LEVELS_UP: usize = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub hotfuse_version: String,
    pub recorded_at: String,
    pub command: Vec<String>,
    /// Whether secrets were taken out of `command`, so that it must not be run.
    pub is_command_redacted: bool,
    /// Where the command ran, from the project's root.
    pub working_folder: PathBuf,
    pub remote: Option<String>,
    /// The project's root as it was.
    pub root: PathBuf,
    /// From the project's root. Each has a copy at [`Manifest::saved_source`].
    pub sources: Vec<PathBuf>,
    pub processes: Vec<Process>,
    /// Where it was read from.
    #[serde(skip)]
    pub folder: PathBuf,
}

/// One rank.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub rank: u32,
    pub steps: u64,
    /// `optimizer` or `forward`.
    pub step_by: Option<String>,
    pub python: PathBuf,
    pub python_version: String,
    pub torch_version: Option<String>,
    pub torch_npu_version: Option<String>,
    pub cuda_version: Option<String>,
    pub device: String,
    pub threads: u32,
    /// The cores that it was allowed to run on.
    pub affinity: Option<Vec<u32>>,
    /// On the fullest device, during the recorded steps.
    pub peak_memory_bytes: Option<u64>,
    /// Likewise on each device in use, by its index.
    pub peak_memory_by_device: BTreeMap<String, u64>,
    /// The model of the CPU.
    pub processor: Option<String>,
    /// The half precisions for which that has no instructions.
    pub emulated_on_cpu: Vec<String>,
    /// How long its threads waited for a core, as a share of the recorded time.
    pub core_wait_share: Option<f64>,
    /// How many elements the optimizers update, or else the model has.
    pub n_parameters: Option<u64>,
    /// The library's functions in whose place the patch module's ran.
    pub patched_functions: Vec<String>,
    /// The first step is the first call of the model, so it holds the start-up too.
    pub starts_cold: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Versioned<T> {
    pub(crate) version: u32,
    #[serde(flatten)]
    pub(crate) content: T,
}

impl<T: serde::de::DeserializeOwned> Versioned<T> {
    /// An error is a phrase about the file.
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
    /// That of the recording at `profile`; `None` if `hotfuse record` did not make it.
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

    /// Not a `.py` file, which other tools would take for a part of the project.
    pub fn saved_source(&self, source: &Path) -> PathBuf {
        self.folder
            .join("sources")
            .join(source)
            .with_extension("py.txt")
    }

    pub fn process(&self, rank: Option<u32>) -> Option<&Process> {
        self.processes
            .iter()
            .find(|process| process.rank == rank.unwrap_or(0))
            .or(self.processes.first())
    }

    /// Fills in what the profiler left out.
    pub(crate) fn complete(&self, profile: &mut Profile) {
        let Some(process) = self.process(profile.rank) else {
            return;
        };
        let versions = &mut profile.versions;
        let signals = &mut profile.signals;
        versions.torch = versions.torch.take().or(process.torch_version.clone());
        versions.torch_npu = versions
            .torch_npu
            .take()
            .or(process.torch_npu_version.clone());
        signals.peak_device_memory = signals.peak_device_memory.or(process.peak_memory_bytes);
        signals.n_threads = Some(process.threads).filter(|&n_threads| n_threads > 0);
        let is_emulated = |dtype: &DType| process.emulated_on_cpu.contains(&dtype.to_string());
        signals.emulated_on_cpu = [DType::Float16, DType::BFloat16]
            .into_iter()
            .filter(is_emulated)
            .collect();
        signals.chip = signals.chip.take().or(process
            .device
            .starts_with("Ascend")
            .then(|| process.device.clone()));
    }

    /// The saved texts, by the paths that their files may have now. The project may have moved, to `root` or
    /// together with the recording.
    pub(crate) fn saved_texts(&self, root: &Path) -> HashMap<PathBuf, String> {
        let is_inside = |source: &&PathBuf| {
            source
                .components()
                .all(|part| matches!(part, Component::Normal(_)))
        };
        let moved = self
            .folder
            .ancestors()
            .find(|folder| folder.ends_with(crate::OWN_FOLDER))
            .and_then(Path::parent);
        let mut texts = HashMap::new();
        for source in self.sources.iter().filter(is_inside) {
            let Ok(saved) = Source::read(&self.saved_source(source)) else {
                continue;
            };
            let now = moved
                .into_iter()
                .chain([self.root.as_path(), root])
                .find(|root| root.join(source).is_file());
            texts.extend(now.map(|root| (absolute(&root.join(source)), saved.text.clone())));
            texts
                .entry(absolute(&root.join(source)))
                .or_insert(saved.text);
        }
        texts
    }
}
