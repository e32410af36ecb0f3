//! Reads the report that each Python process leaves, and decides whether the recording worked.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use hotfuse_profile::Finder;
use hotfuse_workspace::{Process, StepBy};
use serde::Deserialize;

use super::RecordOptions;
use crate::error::Error;

/// A `<pid>.report` file, as `hotfuse_record/recorder.py` writes it.
#[derive(Deserialize)]
pub(super) struct ProcessReport {
    outcome: RecorderOutcome,
    /// More text about the outcome. The variants of [`RecorderOutcome`] say what the text holds.
    #[serde(default)]
    detail: String,
    /// The modules that the process had imported, as paths from the command's working folder.
    #[serde(default)]
    pub(super) imported_files: Vec<PathBuf>,
    #[serde(flatten)]
    pub(super) process: Process,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum RecorderOutcome {
    Recorded,
    /// The script runs a profiler of its own. The detail is the file and line that starts it.
    OtherProfiler,
    /// The detail is the profiler's exception.
    ProfilerFailed,
    /// The detail is torch's version.
    OldTorch,
    /// torch is not installed. The detail is the interpreter's path.
    NoTorch,
    /// torch is installed, but the process never imported it.
    TorchUnused,
    /// The process ended before a whole step was recorded.
    TooShort,
    /// The process ran out of memory before the profiler had started.
    OutOfMemory,
}

/// The reports of the processes that wrote a profile to `folder`, in the order of their ranks.
pub(super) fn of_recorded_ranks(
    mut reports: Vec<ProcessReport>,
    folder: &Path,
    options: &RecordOptions,
    status: ExitStatus,
) -> Result<Vec<ProcessReport>, Error> {
    require_working_profiler(&reports)?;
    if furthest(&reports, RecorderOutcome::Recorded).is_none() {
        return Err(why_nothing_was_recorded(&reports, options, status));
    }
    let found = Finder::default().find(folder).unwrap_or_default();
    if !found.first().is_some_and(|profile| profile.is_readable()) {
        return Err(Error::new(
            "the profiler wrote no readable profile",
            "see the script's output for its warnings",
        ));
    }
    // The other reports come from launchers and helpers, which have nothing to record.
    reports.retain(|report| report.outcome == RecorderOutcome::Recorded);
    reports.sort_by_key(|report| report.process.rank);
    Ok(reports)
}

/// Reads the reports, and removes them and the files with which processes claimed their ranks.
pub(super) fn take_reports(folder: &Path) -> Vec<ProcessReport> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut reports = Vec::new();
    for entry in entries.flatten() {
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        if extension == "report"
            && let Ok(bytes) = fs::read(&path)
            && let Ok(report) = serde_json::from_slice(&bytes)
        {
            reports.push(report);
        }
        if extension == "report" || extension == "claim" {
            // A file that cannot be removed does no harm.
            let _ = fs::remove_file(&path);
        }
    }
    reports
}

pub(super) fn ran_out_of_memory_early(reports: &[ProcessReport]) -> bool {
    furthest(reports, RecorderOutcome::OutOfMemory).is_some()
        && furthest(reports, RecorderOutcome::Recorded).is_none()
}

/// Among the processes with this outcome, the report of the one that ran the most steps.
fn furthest(reports: &[ProcessReport], outcome: RecorderOutcome) -> Option<&ProcessReport> {
    reports
        .iter()
        .filter(|report| report.outcome == outcome)
        .max_by_key(|report| report.process.steps)
}

/// Fails if the profiler could not run in any one process, even if other processes wrote profiles.
fn require_working_profiler(reports: &[ProcessReport]) -> Result<(), Error> {
    if let Some(ProcessReport { detail, .. }) = furthest(reports, RecorderOutcome::OtherProfiler) {
        return Err(Error::new(
            format!("the script runs a profiler of its own, at {detail}"),
            "turn that off, or let it write its profile and give that to --profile",
        )
        .in_editor("turn that off, or let it write its profile into the project"));
    }
    if let Some(ProcessReport { detail, .. }) = furthest(reports, RecorderOutcome::ProfilerFailed) {
        return Err(Error::new(
            format!("the profiler failed: {detail}"),
            "see the script's output",
        ));
    }
    if let Some(ProcessReport { detail, .. }) = furthest(reports, RecorderOutcome::OldTorch) {
        return Err(Error::new(
            format!("recording needs torch 2.0 or later, and this is {detail}"),
            "profile by hand, as docs/profiles.md shows",
        ));
    }
    Ok(())
}

fn why_nothing_was_recorded(
    reports: &[ProcessReport],
    options: &RecordOptions,
    status: ExitStatus,
) -> Error {
    if ran_out_of_memory_early(reports) {
        return Error::new(
            "the script ran out of memory before a step could be recorded",
            "use a smaller batch or model; once the model is called, `hotfuse record` shows what holds the memory",
        );
    }
    let too_short = furthest(reports, RecorderOutcome::TooShort);
    // If some process got as far as importing torch, a process without torch is only a launcher.
    if too_short.is_none()
        && let Some(report) = furthest(reports, RecorderOutcome::NoTorch)
    {
        return Error::new(
            format!("{} has no torch", report.detail),
            "use the Python of the environment that has it",
        );
    }
    if !status.success() {
        return Error::new(
            format!("the script crashed before the recording was complete ({status})"),
            "see its output; it must run without hotfuse first",
        );
    }
    if let Some(report) = too_short {
        return ended_too_soon(&report.process, options);
    }
    if furthest(reports, RecorderOutcome::TorchUnused).is_some() {
        return Error::new(
            "the script ended without importing torch",
            "record the command that runs the model",
        );
    }
    Error::new(
        "no Python process of the command loaded hotfuse's recorder",
        "the command must run Python, without -I, -E or -S, and keep PYTHONPATH",
    )
}

fn ended_too_soon(process: &Process, options: &RecordOptions) -> Error {
    let n_steps = process.steps;
    if n_steps == 0 {
        let remedy = match process.step_by {
            Some(StepBy::Optimizer) => {
                "its optimizer never stepped; `hotfuse record --step-by forward` counts calls of \
                 the model instead"
            }
            _ => "a step is an optimizer's step, or else a top-level call of an nn.Module",
        };
        return Error::new("the script ended before any step", remedy);
    }
    let n_warm_up = u64::from(options.n_warm_up_steps);
    let n_needed = n_warm_up + u64::from(options.n_steps);
    let remedy = if options.is_for_tuning {
        "let it run longer".to_owned()
    } else if n_steps > n_warm_up {
        format!(
            "let it run longer, or give `--steps {}`",
            n_steps - n_warm_up
        )
    } else if n_steps == 1 {
        "let it run at least 2".to_owned()
    } else {
        "let it run longer, or lower --warm-up".to_owned()
    };
    Error::new(
        format!(
            "the script ended after {n_steps} of the {n_needed} steps needed, warm-up included"
        ),
        remedy,
    )
    .in_editor("let it run longer")
}
