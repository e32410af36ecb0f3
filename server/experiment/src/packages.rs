//! The Python packages that a job loads into each process of the user's command.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use hotfuse_workspace::StepBy;
use serde::Serialize;
use tempfile::TempDir;

use crate::error::Error;
use crate::python::{self, PythonFile, embedded};

const FILES: &[PythonFile<'_>] = &embedded![
    "sitecustomize.py",
    "hotfuse_layer/__init__.py",
    "hotfuse_layer/functions.py",
    "hotfuse_layer/layer.py",
    "hotfuse_layer/libraries.py",
    "hotfuse_layer/open_folders.py",
    "hotfuse_layer/redirection.py",
    "hotfuse_layer/sources.py",
    "hotfuse_layer/trackers.py",
    "hotfuse_record/__init__.py",
    "hotfuse_record/capture.py",
    "hotfuse_record/compiler.py",
    "hotfuse_record/devices.py",
    "hotfuse_record/hooks.py",
    "hotfuse_record/memory.py",
    "hotfuse_record/options.py",
    "hotfuse_record/recorder.py",
    "hotfuse_record/reports.py",
    "hotfuse_record/steps.py",
    "hotfuse_record/surroundings.py",
    "hotfuse_record/trimming.py",
    "hotfuse_record/updates.py",
    "hotfuse_trial/__init__.py",
    "hotfuse_trial/memory.py",
    "hotfuse_trial/readings.py",
    "hotfuse_trial/runner.py",
    "hotfuse_trial/seeds.py",
    "hotfuse_trial/sketches.py",
];

/// The content that a file has during a trial. The real file stays as it is, or stays absent.
pub struct OverlaidFile {
    /// A path from the project's root, or an absolute path outside the project.
    pub path: PathBuf,
    pub content: Vec<u8>,
}

/// The fields of `Options` in `hotfuse_record/options.py`.
#[derive(Serialize)]
pub(crate) struct RecorderOptions {
    pub(crate) steps: u32,
    pub(crate) warm_up: u32,
    pub(crate) step_by: Option<StepBy>,
    pub(crate) keep_running: bool,
    pub(crate) dump_args: bool,
    pub(crate) source_digest: String,
    pub(crate) from_start: bool,
}

/// The fields of `Plan` in `hotfuse_trial/runner.py`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct TrialPlan {
    pub step_by: Option<StepBy>,
    pub n_timed_steps: usize,
    /// Whether the weights start a rounding error away, to show how far such an error carries.
    pub nudges_weights: bool,
}

/// What to load. The layer comes first, so that it is in place before any other code runs.
#[derive(Default)]
pub(crate) struct Packages<'a> {
    /// Holds back the script's writes, and lays these files over the real ones.
    pub(crate) layer: Option<&'a [OverlaidFile]>,
    pub(crate) recorder: Option<RecorderOptions>,
    pub(crate) trial: Option<TrialPlan>,
}

/// `packages.json`, which `sitecustomize.py` reads. A package without options is not loaded.
#[derive(Serialize)]
struct PackageOptions<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    hotfuse_layer: Option<LayerOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hotfuse_record: Option<&'a RecorderOptions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hotfuse_trial: Option<TrialPlan>,
}

#[derive(Serialize)]
struct LayerOptions {
    /// For each overlaid path, the name of the file in the job's folder that holds its content.
    sources: BTreeMap<String, String>,
}

impl Packages<'_> {
    /// Writes the job's folder, which is removed when the result is dropped.
    pub(crate) fn unpack(&self) -> Result<TempDir, Error> {
        let folder = python::unpack(FILES)?;
        let write = |name: &str, content: &[u8]| {
            fs::write(folder.path().join(name), content).map_err(Error::writing(folder.path()))
        };

        let mut sources = BTreeMap::new();
        for (index, file) in self.layer.into_iter().flatten().enumerate() {
            let name = format!("candidate-{index}.txt");
            write(&name, &file.content)?;
            sources.insert(file.path.display().to_string(), name);
        }
        let options = serde_json::to_vec(&PackageOptions {
            hotfuse_layer: self.layer.map(|_| LayerOptions { sources }),
            hotfuse_record: self.recorder.as_ref(),
            hotfuse_trial: self.trial,
        });
        write(
            "packages.json",
            &options.expect("numbers, flags and strings always serialise"),
        )?;
        Ok(folder)
    }
}
