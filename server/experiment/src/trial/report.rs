//! Reads the reports that the processes of a trial leave.

use std::fs;
use std::path::Path;
use std::time::Duration;

use itertools::Itertools;
use serde::Deserialize;

use super::readings::{Precision, Reading, Results};
use super::{Measurement, TrialFailure};
use crate::process::Finished;

/// How torch, its device extensions and Python say that memory ran out, in lower case.
const OUT_OF_MEMORY: [&str; 3] = ["memoryerror", "out of memory", "can't allocate memory"];
/// The exception with which torchrun passes on the failure of a rank.
const LAUNCHER_EXCEPTION: &str = "ChildFailedError";

/// A `<pid>.report` file, as `hotfuse_trial/runner.py` writes it.
#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "kebab-case")]
enum ProcessReport {
    Measured(RankReport),
    Crashed { exception: String },
}

#[derive(Deserialize)]
struct RankReport {
    rank: u32,
    /// How many steps ended, the untimed ones included.
    n_steps: usize,
    step_seconds: Vec<f64>,
    /// The positions in `step_seconds` of the steps that compiled something.
    compiling_steps: Vec<usize>,
    n_compilations: u64,
    /// The time from Python's start to the end of the last step.
    elapsed_seconds: f64,
    peak_memory_bytes: Option<u64>,
    precision: Precision,
    readings: Vec<Reading>,
}

pub(super) fn measurement(
    folder: &Path,
    n_ranks: usize,
    finished: &Finished,
) -> Result<Measurement, TrialFailure> {
    let mut ranks = Vec::new();
    let mut exceptions = Vec::new();
    for report in read_reports(folder) {
        match report {
            ProcessReport::Measured(rank) => ranks.push(rank),
            ProcessReport::Crashed { exception } => exceptions.push(exception),
        }
    }
    ranks.sort_by_key(|report| report.rank);

    // Once every rank is measured, it does not matter how a launcher takes their sudden exit.
    let n_timed_ranks = ranks.iter().filter_map(RankReport::median_step).count();
    if n_timed_ranks >= n_ranks.max(1) {
        return Ok(combined(ranks));
    }
    if finished.has_timed_out {
        return Err(TrialFailure::TimedOut);
    }
    if finished.status.success() && exceptions.is_empty() {
        let n_steps = ranks.iter().map(|rank| rank.n_steps).min().unwrap_or(0);
        return Err(TrialFailure::TooShort { n_steps });
    }
    Err(crash(exceptions, finished))
}

fn read_reports(folder: &Path) -> Vec<ProcessReport> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "report"))
        .sorted()
        .filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok())
        .collect()
}

fn crash(exceptions: Vec<String>, finished: &Finished) -> TrialFailure {
    let is_out_of_memory = |exception: &String| {
        let exception = exception.to_lowercase();
        OUT_OF_MEMORY.iter().any(|words| exception.contains(words))
    };
    if exceptions.iter().any(is_out_of_memory) {
        return TrialFailure::OutOfMemory;
    }
    let first_cause = exceptions
        .into_iter()
        .min_by_key(|exception| exception.starts_with(LAUNCHER_EXCEPTION));
    TrialFailure::Crashed {
        cause: first_cause.unwrap_or_else(|| finished.status.to_string()),
        output: finished.tail.clone(),
    }
}

fn combined(ranks: Vec<RankReport>) -> Measurement {
    let most_seconds = |seconds: fn(&RankReport) -> Option<f64>| {
        let most = ranks.iter().filter_map(seconds).fold(0.0, f64::max);
        Duration::try_from_secs_f64(most).unwrap_or_default()
    };
    let n_timed_steps = ranks.iter().map(|rank| rank.step_seconds.len());
    let n_compiling_steps = ranks.iter().map(|rank| rank.compiling_steps.len());
    Measurement {
        step: most_seconds(RankReport::median_step),
        mean_step: most_seconds(RankReport::mean_step),
        start_up: most_seconds(RankReport::start_up),
        n_timed_steps: n_timed_steps.min().unwrap_or(0),
        peak_memory_bytes: ranks.iter().filter_map(|rank| rank.peak_memory_bytes).max(),
        n_compilations: ranks.iter().map(|rank| rank.n_compilations).sum(),
        n_compiling_steps: n_compiling_steps.max().unwrap_or(0),
        results: Results {
            precision: ranks
                .iter()
                .map(|rank| rank.precision)
                .max()
                .unwrap_or_default(),
            readings: ranks.into_iter().flat_map(|rank| rank.readings).collect(),
        },
    }
}

impl RankReport {
    /// The times of the steps that compiled nothing, or of all steps if each compiled something.
    fn plain_steps(&self) -> Vec<f64> {
        let has_plain_step = self.compiling_steps.len() < self.step_seconds.len();
        let steps = self.step_seconds.iter().enumerate();
        steps
            .filter(|(position, _)| !(has_plain_step && self.compiling_steps.contains(position)))
            .map(|(_, &seconds)| seconds)
            .collect()
    }

    fn median_step(&self) -> Option<f64> {
        let mut steps = self.plain_steps();
        steps.sort_by(f64::total_cmp);
        steps.get(steps.len() / 2).copied()
    }

    fn mean_step(&self) -> Option<f64> {
        let steps = self.plain_steps();
        (!steps.is_empty()).then(|| steps.iter().sum::<f64>() / steps.len() as f64)
    }

    fn start_up(&self) -> Option<f64> {
        Some(self.elapsed_seconds - self.median_step()? * self.n_steps as f64)
    }
}
