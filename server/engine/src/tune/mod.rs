//! `hotfuse tune`: lets the user's own run judge the fixes.
//!
//! The script is recorded, and the [`candidates`] are gathered from a check of that recording. The
//! [`search`] then chooses sets of them, which the [`bench`] runs.

mod bench;
mod candidates;
mod effect;
mod outcome;
mod result;
mod search;
mod stamps;
mod unmeasurable;

use std::time::{Duration, Instant};

pub use hotfuse_experiment::{Disagreement, Quantity, Script};
use hotfuse_experiment::{RecordOptions, Recorded, TrialFailure, record};
use hotfuse_profile::Nanos;
use hotfuse_workspace::StepBy;
pub use hotfuse_workspace::Unwritable;
use serde::Deserialize;

use self::bench::{ScriptBench, Starter, plan_trials};
pub use self::candidates::Candidate;
use self::candidates::Candidates;
pub use self::effect::{Goal, Ratios};
pub use self::outcome::{Outcome, Rejection, Stop};
pub use self::result::{Figures, Tuning};
use self::result::{compile_time, unified_diff};
use self::search::search;
use self::stamps::Stamps;
pub use self::unmeasurable::Unmeasurable;
use crate::check::{Mode, check};
use crate::job::Console;
use crate::{Error, Observer, ProjectFiles};

/// The most times that one `tune` starts the script, the recording included.
pub const MAX_STARTS: usize = 40;

pub struct TuneOptions {
    pub script: Script,
    pub goal: Goal,
    pub budget: Budget,
    /// What ends a step. With `None`, the recording finds out.
    pub step_by: Option<StepBy>,
}

/// The most time to take.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Budget(pub Duration);

impl Default for Budget {
    fn default() -> Self {
        Self(Duration::from_secs(10 * 60))
    }
}

impl TryFrom<f64> for Budget {
    type Error = &'static str;

    fn try_from(minutes: f64) -> Result<Self, Self::Error> {
        // A longer budget would overflow the clock's arithmetic.
        const MAX_MINUTES: f64 = 1e6;
        if minutes > 0.0 && minutes <= MAX_MINUTES {
            return Ok(Self(Duration::from_secs_f64(minutes * 60.0)));
        }
        Err("the budget is not a number of minutes above zero")
    }
}

/// What `tune` is doing.
#[derive(Clone, Copy)]
pub enum Progress<'a> {
    Recording,
    Found {
        n_candidates: usize,
    },
    /// The script starts for the `number`th time. Without candidates, that is the baseline.
    Starting {
        number: usize,
        candidates: &'a [&'a Candidate],
    },
    Measured {
        step: Duration,
        peak_memory_bytes: Option<u64>,
    },
    Rejected(&'a Rejection),
}

/// Changes no source. `files` gets the new recording as its profile.
///
/// Cancelling is an error only until the baseline is measured. After that, the result holds what
/// had been proved.
pub fn tune(
    files: &mut ProjectFiles,
    options: &TuneOptions,
    observer: &impl Observer,
    show: &dyn Fn(Progress<'_>),
    console: Console<'_>,
) -> Result<Tuning, Error> {
    let started = Instant::now();
    let end_of_budget = started + options.budget.0;
    show(Progress::Recording);
    let recorded = record_for_tuning(files, options, end_of_budget, console)?;
    let recording = &recorded.manifest;

    let root = files.project.root.clone();
    let stamps = Stamps::take(&root, &recorded.imported_files);

    let checked = check(files, Mode::Report, observer)?;
    let imported = recorded.imported_files.iter().cloned().collect();
    let candidates = Candidates::gather(&files.project, &checked, &imported, options.goal)?;
    show(Progress::Found {
        n_candidates: candidates.triable.len(),
    });

    let steps = checked
        .profile
        .iter()
        .flat_map(|profile| &profile.run.steps);
    let recorded_time: Nanos = steps.clone().map(|step| step.end - step.start).sum();
    let step = Duration::from_nanos(recorded_time.0.max(1) as u64) / steps.count().max(1) as u32;
    let starter = Starter {
        project: &files.project,
        script: &options.script,
        stamps,
        console,
        show,
        end_of_budget,
        plan: plan_trials(recording, step, options.budget.0),
        n_ranks: recording.processes.len(),
        n_starts: 1,
    };
    let (mut bench, baseline) = ScriptBench::calibrate(starter, &candidates)?;
    let prospects = candidates.prospects(recorded_time);
    let found = search(&mut bench, &prospects, baseline, options.goal);

    let rewrite = candidates
        .rewrite(&found.kept)
        .map_err(|_| Error::ChangedWhileTuning("the project".to_owned()))?;
    let tried = candidates
        .triable
        .iter()
        .map(|tried| tried.candidate.clone());
    let mut judged: Vec<_> = tried.zip(found.outcomes).collect();
    judged.extend_from_slice(&candidates.set_aside);
    judged.sort_by_key(|(_, outcome)| *outcome != Outcome::Kept);
    Ok(Tuning {
        goal: options.goal,
        device: recording
            .process(None)
            .map(|process| process.device.clone())
            .unwrap_or_default(),
        baseline: Figures::of(&found.baseline),
        tuned: Figures::of(&found.tuned),
        noise: found.baseline.noise(),
        compile_time: compile_time(&found.baseline, &found.tuned),
        candidates: judged,
        diff: unified_diff(&rewrite, &options.script.working_folder),
        rewrite,
        n_starts: bench.starter.n_starts,
        duration: started.elapsed(),
        stop: found.stop,
    })
}

fn record_for_tuning(
    files: &mut ProjectFiles,
    options: &TuneOptions,
    end_of_budget: Instant,
    console: Console<'_>,
) -> Result<Recorded, Error> {
    let record_options = RecordOptions {
        step_by: options.step_by,
        is_for_tuning: true,
        ..RecordOptions::new(options.script.clone())
    };
    let console = Console {
        deadline: Some(end_of_budget),
        ..console
    };
    let recorded = match record(&files.project, &record_options, console) {
        Err(_) if Instant::now() >= end_of_budget => {
            return Err(Unmeasurable::Baseline(TrialFailure::TimedOut).into());
        }
        result => result?,
    };
    let settings = &mut files.project.settings;
    settings.profile = Some(recorded.manifest.folder.clone());
    settings.is_for_race = true;
    settings.rank = None;
    settings.step = None;
    Ok(recorded)
}
