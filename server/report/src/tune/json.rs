//! The result of `tune` as JSON, for scripts and for editors.

use std::time::Duration;

use hotfuse_engine::tune::{Figures, Goal, Outcome, Tuning};
use serde::Serialize;
use ts_rs::TS;

use super::words::{conclusion, notes, reason};

#[derive(Debug, Serialize, TS)]
pub struct TuningJson {
    /// The result in one sentence.
    pub conclusion: String,
    pub goal: Goal,
    pub baseline: FiguresJson,
    /// The same as `baseline` if nothing was kept.
    pub tuned: FiguresJson,
    /// How much the baseline's runs differ from each other, as a fraction of a step.
    pub noise: f64,
    /// How much longer the tuned script takes to start, if a kept fix compiles code.
    pub compile_us: Option<f64>,
    /// After how many steps the time saved equals `compile_us`.
    #[ts(as = "Option<u32>")]
    pub steps_to_repay: Option<u64>,
    pub candidates: Vec<CandidateJson>,
    /// The kept fixes as a unified diff. Empty if nothing was kept.
    pub diff: String,
    /// Whether the diff was written to the files.
    pub applied: bool,
    /// How often the script was started.
    pub starts: usize,
    /// Whether the search ran to its end.
    pub complete: bool,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, TS)]
pub struct FiguresJson {
    pub step_us: f64,
    #[ts(as = "Option<u32>")]
    pub peak_memory_bytes: Option<u64>,
    /// The step time of each run.
    pub runs_us: Vec<f64>,
}

#[derive(Debug, Serialize, TS)]
pub struct CandidateJson {
    pub rule: String,
    pub path: String,
    pub line: u32,
    pub title: String,
    pub kept: bool,
    pub reason: String,
    /// What the fix needs, and what the run showed to hold only for its own steps.
    pub open_conditions: Vec<String>,
}

impl TuningJson {
    pub fn new(tuning: &Tuning, applied: bool) -> Self {
        let candidates = tuning
            .candidates
            .iter()
            .map(|(candidate, outcome)| CandidateJson {
                rule: candidate.rule.clone(),
                path: candidate.file_name.clone(),
                line: candidate.line,
                title: candidate.title.clone(),
                kept: *outcome == Outcome::Kept,
                reason: reason(outcome),
                open_conditions: candidate.open_conditions.clone(),
            });
        Self {
            conclusion: conclusion(tuning),
            goal: tuning.goal,
            baseline: FiguresJson::new(&tuning.baseline),
            tuned: FiguresJson::new(&tuning.tuned),
            noise: tuning.noise,
            compile_us: tuning.compile_time.map(micros),
            steps_to_repay: tuning.n_steps_to_repay(),
            candidates: candidates.collect(),
            diff: tuning.diff.clone(),
            applied,
            starts: tuning.n_starts,
            complete: tuning.stop.is_none(),
            notes: notes(tuning),
        }
    }
}

impl FiguresJson {
    fn new(figures: &Figures) -> Self {
        Self {
            step_us: micros(figures.step),
            peak_memory_bytes: figures.peak_memory_bytes,
            runs_us: figures.steps_by_run.iter().copied().map(micros).collect(),
        }
    }
}

fn micros(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e3
}
