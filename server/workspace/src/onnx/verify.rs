//! Compares two models under the onnxruntime of the user's Python, in a process of its own.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use hotfuse_profile::Monitor;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::project::Project;

const SCRIPT: &str = include_str!("compare_outputs.py");
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Each crash of the runtime on the original model costs one start of the script.
const MAX_STARTS: usize = 20;

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Verification {
    Equal {
        runtime: String,
        n_runs: usize,
        max_abs_error: f64,
        trials: Vec<Trial>,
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
pub struct Trial {
    /// By input.
    shapes: BTreeMap<String, Vec<u64>>,
    outcome: TrialOutcome,
    /// Such as `batch=3 mask[1]=9`. Empty if no axis is dynamic.
    #[serde(skip_serializing)]
    label: String,
    /// Its label then has only what differs from the last equal trial that is no variation.
    #[serde(skip_serializing)]
    is_variation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum TrialOutcome {
    Equal,
    /// The original model fails at these sizes.
    Refused,
    /// The original model does not give the same outputs twice.
    Undefined,
}

/// A line of the script's output.
#[derive(Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
enum Line {
    /// It is running the original model, and a new start would go on after the sizes that it is at.
    Trying,
    #[serde(untagged)]
    Outcome(Verification),
}

impl Verification {
    pub fn differs(&self) -> bool {
        matches!(self, Self::Different { .. })
    }

    /// Empty unless the models are equal.
    pub fn trials(&self) -> &[Trial] {
        if let Self::Equal { trials, .. } = self {
            trials
        } else {
            &[]
        }
    }

    pub fn sentence(&self) -> String {
        match self {
            Self::Equal {
                runtime,
                n_runs,
                max_abs_error,
                trials,
            } => format!(
                "Verified: onnxruntime {runtime} on the CPU gives the same outputs in {n_runs} runs on random inputs (largest difference {max_abs_error:.1e}), {}",
                sizes_tried(trials)
            ),
            Self::Different { reason } => format!("The tuned model differs: {reason}."),
            Self::NotVerified { reason } => format!("The result is not verified: {reason}."),
        }
    }
}

fn sizes_tried(trials: &[Trial]) -> String {
    if trials.iter().all(|trial| trial.label.is_empty()) {
        return "at the inputs' fixed sizes.".to_owned();
    }
    let (varied, usual): (Vec<_>, Vec<_>) = trials.iter().partition(|trial| trial.is_variation);
    let lists = [
        ("at", &usual, TrialOutcome::Equal),
        (
            "Also at the last of those with",
            &varied,
            TrialOutcome::Equal,
        ),
        (
            "The original refuses that with",
            &varied,
            TrialOutcome::Refused,
        ),
        (
            "Not compared, as the original's outputs vary, with",
            &varied,
            TrialOutcome::Undefined,
        ),
        ("The original refuses", &usual, TrialOutcome::Refused),
    ];
    let mut sentences = Vec::new();
    for (opening, trials, outcome) in lists {
        let labels = trials
            .iter()
            .filter(|trial| trial.outcome == outcome)
            .map(|trial| &trial.label)
            .join("; ");
        if !labels.is_empty() {
            sentences.push(format!("{opening} {labels}."));
        }
    }
    sentences.join(" ")
}

/// The project's Python is tried first, and then those on the path.
pub(super) fn verify(
    project: &Project,
    before: &Path,
    after: &Path,
    monitor: &Monitor,
) -> Verification {
    let mut pythons = project
        .python()
        .into_iter()
        .chain(["python3", "python"].map(PathBuf::from));
    pythons.find_map(|python| run(&python, [before, after], monitor)).unwrap_or_else(|| {
        Verification::NotVerified {
            reason:
                "no Python with onnxruntime was found; install it, or name one in the `environment` setting"
                    .to_owned(),
        }
    })
}

/// `None` if there is no such Python, or it has no onnxruntime.
fn run(python: &Path, models: [&Path; 2], monitor: &Monitor) -> Option<Verification> {
    // The script lies alone in its folder, so that it imports nothing of the project's.
    let folder = tempfile::tempdir().ok()?;
    let script = folder.path().join("compare_outputs.py");
    fs::write(&script, SCRIPT).ok()?;
    for _ in 0..MAX_STARTS {
        if let Line::Outcome(verification) = last_line(python, &script, models, monitor)? {
            return Some(verification);
        }
    }
    Some(Verification::NotVerified {
        reason: "onnxruntime keeps crashing on the original model".to_owned(),
    })
}

/// Runs the script. Each line is the outcome, should the runtime crash before the next.
fn last_line(python: &Path, script: &Path, models: [&Path; 2], monitor: &Monitor) -> Option<Line> {
    let log = script.with_file_name("log");
    let mut command = Command::new(python);
    command
        .arg(script)
        .args(models)
        .stdin(Stdio::null())
        .stdout(File::create(&log).ok()?)
        .stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    while child.try_wait().ok()?.is_none() {
        if monitor.is_cancelled() {
            // It may have just ended by itself.
            let _ = child.kill().and_then(|()| child.wait());
            return Some(Line::Outcome(Verification::NotVerified {
                reason: "cancelled".to_owned(),
            }));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    fs::read_to_string(log)
        .ok()?
        .lines()
        .rev()
        .find_map(|line| serde_json::from_str(line).ok())
}
