//! Compares two models under the onnxruntime of the user's Python, in a process of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use hotfuse_profile::Monitor;
use serde::Deserialize;

use crate::project::Project;

const SCRIPT: &str = include_str!("compare_outputs.py");
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Verification {
    Equal { runtime: String, n_runs: usize, max_abs_error: f64 },
    Different { reason: String },
    NotVerified { reason: String },
}

impl Verification {
    pub fn differs(&self) -> bool {
        matches!(self, Self::Different { .. })
    }

    pub fn sentence(&self) -> String {
        match self {
            Self::Equal { runtime, n_runs, max_abs_error } => format!(
                "Verified: onnxruntime {runtime} on the CPU gives the same outputs in {n_runs} runs on random inputs (largest difference {max_abs_error:.1e})."
            ),
            Self::Different { reason } => format!("The tuned model differs: {reason}."),
            Self::NotVerified { reason } => format!("The result is not verified: {reason}."),
        }
    }
}

/// The project's Python is tried first, and then those on the path.
pub(super) fn verify(project: &Project, before: &Path, after: &Path, monitor: &Monitor) -> Verification {
    let mut pythons = project.python().into_iter().chain(["python3", "python"].map(PathBuf::from));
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
    let [script, log] = ["compare_outputs.py", "log"].map(|name| folder.path().join(name));
    fs::write(&script, SCRIPT).ok()?;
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
            return Some(Verification::NotVerified { reason: "cancelled".to_owned() });
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    // Each line is the outcome, should the runtime crash before the next.
    fs::read_to_string(log).ok()?.lines().rev().find_map(|line| serde_json::from_str(line).ok())
}
