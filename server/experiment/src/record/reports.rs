//! What the Python processes of a recording told, and what that means for the user.

use std::fs;
use std::path::{Path, PathBuf};

use hotfuse_workspace::profile::Finder;
use hotfuse_workspace::{Manifest, Process};
use itertools::Itertools;
use serde::Deserialize;

use super::RecordOptions;
use crate::error::Error;
use crate::process::Finished;

/// What one Python process left.
#[derive(Deserialize)]
pub(super) struct Report {
    pub(super) outcome: String,
    #[serde(default)]
    detail: String,
    /// The modules that it had imported, from the folder that the command ran in.
    #[serde(default)]
    pub(super) files: Vec<PathBuf>,
    #[serde(flatten)]
    pub(super) process: Process,
}

/// Leaves only the profiles in the folder.
pub(super) fn take_reports(folder: &Path) -> Vec<Report> {
    let mut reports = Vec::new();
    for path in fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
    {
        let extension = path.extension().unwrap_or_default();
        if extension == "report" {
            reports.extend(
                fs::read(&path)
                    .ok()
                    .and_then(|bytes| serde_json::from_slice::<Report>(&bytes).ok()),
            );
        }
        if extension == "report" || extension == "claim" {
            // One that stays does no harm.
            let _ = fs::remove_file(&path);
        }
    }
    reports
}

/// A command may be many processes, of which launchers and helpers have nothing to record.
pub(super) fn failure(
    options: &RecordOptions,
    finished: &Finished,
    reports: &[Report],
    folder: &Path,
) -> Option<Error> {
    let with = |outcome: &str| {
        reports
            .iter()
            .filter(|report| report.outcome == outcome)
            .max_by_key(|report| report.process.steps)
    };
    let (cause, remedy) = if let Some(report) = with("profiling") {
        (
            format!(
                "the script runs a profiler of its own, at {}",
                report.detail
            ),
            "turn that off, or let it write its profile and give that to --profile".to_owned(),
        )
    } else if let Some(report) = with("failed") {
        (
            format!("the profiler failed: {}", report.detail),
            "see the script's output".to_owned(),
        )
    } else if let Some(report) = with("old-torch") {
        (
            format!(
                "recording needs torch 2.0 or later, and this is {}",
                report.detail
            ),
            "profile by hand, as docs/profiles.md shows".to_owned(),
        )
    } else if with("recorded").is_some() {
        let error = Finder::default()
            .find(folder)
            .map_or(true, |found| !found[0].is_readable());
        return error.then(|| {
            Error::new(
                "the profiler wrote no readable profile",
                "see the script's output for its warnings",
            )
        });
    } else if let Some(report) = with("no-torch").filter(|_| with("too-short").is_none()) {
        (
            format!("{} has no torch", report.detail),
            "use the Python of the environment that has it".to_owned(),
        )
    } else if !finished.status.success() {
        (
            format!(
                "the script crashed before the recording was complete ({})",
                finished.status
            ),
            "see its output; it must run without hotfuse first".to_owned(),
        )
    } else if let Some(report) = with("too-short") {
        too_short(options, &report.process)
    } else if with("torch-unused").is_some() {
        (
            "the script ended without importing torch".to_owned(),
            "record the command that runs the model".to_owned(),
        )
    } else {
        (
            "no Python process of the command loaded hotfuse's recorder".to_owned(),
            "the command must run Python, without -I, -E or -S, and keep PYTHONPATH".to_owned(),
        )
    };
    Some(Error::new(cause, remedy))
}

fn too_short(options: &RecordOptions, process: &Process) -> (String, String) {
    let n_steps = process.steps;
    let n_warm_up = u64::from(options.n_warm_up_steps);
    let remedy = match n_steps {
        0 if process.step_by == Some(hotfuse_workspace::StepBy::Optimizer) => {
            "its optimizer never stepped; `--step-by forward` counts calls of the model instead"
                .to_owned()
        }
        0 => "a step is an optimizer's step, or else a top-level call of an nn.Module".to_owned(),
        _ if n_steps > n_warm_up => format!(
            "let it run longer, or give `--steps {}`",
            n_steps - n_warm_up
        ),
        1 => "let it run at least 2".to_owned(),
        _ => "let it run longer, or lower --warm-up".to_owned(),
    };
    match n_steps {
        0 => ("the script ended before any step".to_owned(), remedy),
        _ => (
            format!(
                "the script ended after {n_steps} of the {} steps needed, warm-up included",
                n_warm_up + u64::from(options.n_steps)
            ),
            remedy,
        ),
    }
}

pub(super) fn warnings(
    options: &RecordOptions,
    finished: &Finished,
    manifest: &Manifest,
) -> Vec<String> {
    let n_steps = manifest
        .processes
        .iter()
        .map(|process| process.steps)
        .min()
        .unwrap_or(0);
    let is_on_npu = manifest
        .processes
        .iter()
        .any(|process| process.torch_npu_version.is_some() && process.device != "cpu");
    let ranks = manifest
        .processes
        .iter()
        .map(|process| process.rank)
        .join(", ");
    let all = [
        (
            n_steps < options.n_steps.into(),
            format!(
                "the script ended early, so only {n_steps} of {} steps were recorded",
                options.n_steps
            ),
        ),
        (
            !finished.status.success(),
            format!(
                "the command failed ({}) after the recording of rank {ranks}",
                finished.status
            ),
        ),
        (
            options.dumps_arguments && !is_on_npu,
            "--dump-args did nothing: the script did not run on an NPU".to_owned(),
        ),
    ];
    all.into_iter()
        .filter_map(|(applies, warning)| applies.then_some(warning))
        .collect()
}
