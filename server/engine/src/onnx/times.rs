//! Reads the time of each kernel from an onnxruntime profile or from msprof's output.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use hotfuse_profile::{Device, Finder, Monitor};
use hotfuse_rules::Target;
use hotfuse_workspace::{Error, Project, Selection, Settings};
use itertools::Itertools;
use serde::Deserialize;

/// How deep msprof's tables lie below the parent of a `PROF_*` folder.
const MAX_SEARCH_DEPTH: usize = 3;

/// What the times of a profile are for.
#[derive(Clone, Copy)]
pub enum TimeBasis {
    PerRun,
    WholeProfile,
}

pub(super) struct KernelTimes {
    /// The time of each kernel, in microseconds.
    pub(super) by_name: BTreeMap<String, f64>,
    /// The nodes of a fused kernel, where the compiler has listed them.
    pub(super) fusions: HashMap<String, Vec<String>>,
    pub(super) basis: TimeBasis,
    pub(super) target: Target,
}

/// One event of an onnxruntime profile.
#[derive(Deserialize)]
struct Event {
    #[serde(default)]
    name: String,
    #[serde(default)]
    dur: f64,
    #[serde(default)]
    args: Arguments,
}

#[derive(Default, Deserialize)]
struct Arguments {
    provider: Option<String>,
}

impl KernelTimes {
    pub(super) fn read(path: &Path, project: &Project, monitor: &Monitor) -> Result<Self, Error> {
        if is_of_onnxruntime(path) {
            return of_onnxruntime(path);
        }
        match onnxruntime_profiles(path).first() {
            Some(newest) => of_onnxruntime(newest),
            None => of_device(path, project, monitor),
        }
    }
}

/// The onnxruntime profiles in a folder, the newest first.
pub(super) fn onnxruntime_profiles(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let is_profile =
        |path: &PathBuf| path.extension().is_some_and(|it| it == "json") && is_of_onnxruntime(path);
    let changed = |path: &PathBuf| {
        (
            path.metadata().and_then(|file| file.modified()).ok(),
            path.clone(),
        )
    };
    paths
        .filter(is_profile)
        .sorted_by_cached_key(changed)
        .rev()
        .collect()
}

fn is_of_onnxruntime(path: &Path) -> bool {
    let mut head = Vec::new();
    let was_read = path.is_file()
        && File::open(path)
            .and_then(|file| file.take(4096).read_to_end(&mut head))
            .is_ok();
    was_read
        && ["\"session_initialization\"", "_kernel_time\""]
            .iter()
            .any(|mark| String::from_utf8_lossy(&head).contains(mark))
}

/// Reads the mean time of each kernel over the runs. The first run is a warm-up, so it counts only
/// if it is the only run.
fn of_onnxruntime(path: &Path) -> Result<KernelTimes, Error> {
    let bytes = fs::read(path).map_err(|error| Error::reading(path, &error))?;
    let events: Vec<Event> = serde_json::from_slice(&bytes).map_err(|error| {
        Error::new(
            path,
            format!("the onnxruntime profile is damaged: {error}"),
            "record it again, and call `end_profiling()`",
        )
    })?;
    let ends = events
        .iter()
        .positions(|event| event.name == "model_run")
        .collect_vec();
    let (counted, n_runs) = match ends[..] {
        [first, .., last] => (&events[first..last], ends.len() - 1),
        _ => (&events[..], 1),
    };
    let mut kernels = BTreeMap::new();
    for (name, time) in counted
        .iter()
        .filter_map(|event| Some((event.name.strip_suffix("_kernel_time")?, event.dur)))
    {
        *kernels.entry(name.to_owned()).or_default() += time / n_runs as f64;
    }
    let uses = |prefixes: &[&str]| {
        let mut providers = events.iter().flat_map(|event| &event.args.provider);
        providers.any(|provider| prefixes.iter().any(|prefix| provider.starts_with(prefix)))
    };
    let target = if uses(&["CANN"]) {
        Target::Ascend
    } else if uses(&["CUDA", "Tensorrt", "ROCM", "MIGraphX"]) {
        Target::Cuda
    } else {
        Target::Cpu
    };
    Ok(KernelTimes {
        by_name: kernels,
        fusions: HashMap::new(),
        basis: TimeBasis::PerRun,
        target,
    })
}

/// Reads a profile that does not come from onnxruntime, and the tables of fusions that msprof
/// writes beside the profile.
fn of_device(path: &Path, project: &Project, monitor: &Monitor) -> Result<KernelTimes, Error> {
    let settings = Settings {
        profile: Some(path.to_owned()),
        ..Settings::default()
    };
    let project = Project::with_settings(project.root.clone(), settings);
    let run = Selection::find(&mut Finder::default(), &project)?.load(monitor)?;
    let mut kernels = BTreeMap::new();
    for kernel in run.profile.kernels() {
        *kernels
            .entry(run.profile.text(kernel.name).to_owned())
            .or_default() += kernel.duration.as_micros();
    }
    let folder = run
        .path
        .ancestors()
        .find(|path| path.is_dir())
        .unwrap_or(Path::new("."));
    let files = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .max_depth(Some(MAX_SEARCH_DEPTH))
        .build();
    let tables = files
        .flatten()
        .filter(|file| file.file_name().to_string_lossy().starts_with("fusion_op"));
    Ok(KernelTimes {
        by_name: kernels,
        fusions: tables
            .filter_map(|table| fusions(table.path()))
            .flatten()
            .collect(),
        basis: TimeBasis::WholeProfile,
        target: if run.device == Device::Ascend {
            Target::Ascend
        } else {
            Target::Cuda
        },
    })
}

/// Reads a `fusion_op*.csv`, which names the original nodes of each fused kernel.
fn fusions(table: &Path) -> Option<Vec<(String, Vec<String>)>> {
    let mut reader = csv::ReaderBuilder::new()
        .flexible(true)
        .trim(csv::Trim::All)
        .from_path(table)
        .ok()?;
    let header = reader.headers().ok()?;
    let column = |name| header.iter().position(|found| found == name);
    let fused = column("Fusion Op")?;
    let originals = column("Original Ops")?;
    let fusion = |row: csv::StringRecord| {
        Some((
            row.get(fused)?.to_owned(),
            row.get(originals)?.split(';').map(str::to_owned).collect(),
        ))
    };
    Some(
        reader
            .into_records()
            .map_while(Result::ok)
            .filter_map(fusion)
            .collect(),
    )
}
