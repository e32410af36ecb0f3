//! Compares the outputs of two ONNX models under the onnxruntime of the user's Python.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use hotfuse_profile::Monitor;
use hotfuse_workspace::Project;
use serde::{Deserialize, Serialize};

use crate::console::Console;
use crate::process::{self, Finished, KillMode};
use crate::python::{self, embedded};

/// The most times that the comparison script is started. The script is started again each time that
/// the original model crashes the runtime.
const MAX_STARTS: usize = 20;

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum OutputComparison {
    Equal {
        /// The version of onnxruntime.
        runtime: String,
        n_runs: usize,
        max_abs_error: f64,
        #[serde(skip)]
        trials: Vec<SizeTrial>,
    },
    Different {
        reason: String,
    },
    NotVerified {
        reason: String,
    },
}

/// One choice of sizes for the inputs' dynamic axes.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SizeTrial {
    /// The shape of each input, by its name.
    pub shapes: BTreeMap<String, Vec<u64>>,
    pub outcome: SizeOutcome,
    /// The sizes in short, such as `batch=3 mask[1]=9`. Empty if no axis is dynamic.
    #[serde(skip_serializing)]
    pub label: String,
    /// Whether the trial is a variation of the last ordinary sizes that the original model accepts.
    /// The label of a variation names only the sizes that it changes.
    #[serde(skip_serializing)]
    pub is_variation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SizeOutcome {
    Equal,
    /// The original model fails at these sizes.
    Refused,
    /// The original model does not give the same outputs twice at these sizes.
    Undefined,
}

/// What the script reports.
#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
enum Message {
    /// The script is running the original model on one choice of sizes. If the runtime crashes, the
    /// next start of the script skips those sizes.
    Trying,
    /// One entry of the `trials` of the outcome that follows.
    Trial { trial: SizeTrial },
    /// The outcome, unless a later message overrides it.
    #[serde(untagged)]
    Outcome(OutputComparison),
}

/// Runs both models on random inputs, with the first Python that has onnxruntime. The project's
/// Python is tried first, then `python3` and `python` on the `PATH`. The caller has to check
/// whether `monitor` was cancelled meanwhile.
pub fn compare_outputs(
    project: &Project,
    before: &Path,
    after: &Path,
    monitor: &Monitor,
) -> OutputComparison {
    let on_path = ["python3", "python"].map(PathBuf::from);
    for python in project.python().into_iter().chain(on_path) {
        if monitor.is_cancelled() {
            return not_verified("cancelled");
        }
        if let Some(comparison) = compare_with(&python, [before, after], monitor) {
            return comparison;
        }
    }
    not_verified(
        "no Python with onnxruntime was found; \
         install it, or name one in the `environment` setting",
    )
}

/// Returns `None` if this Python does not exist, or has no onnxruntime.
fn compare_with(python: &Path, models: [&Path; 2], monitor: &Monitor) -> Option<OutputComparison> {
    // The script is alone in its folder, so that it cannot import a module of the user's project.
    let folder = python::unpack(&embedded!["compare_outputs.py"]).ok()?;
    let script = folder.path().join("compare_outputs.py");
    for _ in 0..MAX_STARTS {
        let mut command = Command::new(python);
        command.arg(&script).args(models);
        let finished = process::run(command, KillMode::Group, Console::unattended(monitor)).ok()?;
        if let Message::Outcome(comparison) = last_state(&finished)? {
            return Some(comparison);
        }
    }
    Some(not_verified(
        "onnxruntime keeps crashing on the original model",
    ))
}

/// The script's last message other than a trial, with the trials added to an equal outcome.
fn last_state(finished: &Finished) -> Option<Message> {
    let mut all_trials = Vec::new();
    let mut last = None;
    for message in finished.messages() {
        match message {
            Message::Trial { trial } => all_trials.push(trial),
            message => last = Some(message),
        }
    }
    if let Some(Message::Outcome(OutputComparison::Equal { trials, .. })) = &mut last {
        *trials = all_trials;
    }
    last
}

fn not_verified(reason: &str) -> OutputComparison {
    OutputComparison::NotVerified {
        reason: reason.to_owned(),
    }
}
