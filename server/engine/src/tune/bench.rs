//! Runs the trials of a search on the real script, within the budget.

use std::time::{Duration, Instant};

use hotfuse_experiment::{
    Console, Measurement, N_UNTIMED_STEPS, OverlaidFile, Reference, Results, Script, Trial,
    TrialFailure, TrialPlan,
};
use hotfuse_rules::Rule;
use hotfuse_workspace::{Manifest, Project, Rewrite};

use super::candidates::Candidates;
use super::effect::{Runs, Sample};
use super::outcome::{Rejection, Stop};
use super::search::{Bench, Set};
use super::stamps::Stamps;
use super::{MAX_STARTS, Progress, Unmeasurable};
use crate::error::Error;

/// How long a run should time steps for, and the fewest and most steps to time in that while.
const TIMED_DURATION: Duration = Duration::from_secs(3);
const MIN_TIMED_STEPS: usize = 8;
const MAX_TIMED_STEPS: usize = 500;
/// Long steps are timed only this often, if more would leave no room for a usual search.
const MIN_TIMED_LONG_STEPS: usize = 3;
const N_USUAL_STARTS: u32 = 12;
/// A trial hangs if it takes this many times as long as the baseline, plus the grace.
const HANG_FACTOR: u32 = 5;
const HANG_GRACE: Duration = Duration::from_secs(15);
/// The grace of a trial whose fixes may compile code.
const COMPILING_GRACE: Duration = Duration::from_secs(300);
/// One late compilation is normal, for example when a script first evaluates.
const MAX_LATE_COMPILATIONS: usize = 1;

/// Starts the script, and keeps count of the budget.
pub(super) struct Starter<'a> {
    pub(super) project: &'a Project,
    pub(super) script: &'a Script,
    pub(super) stamps: Stamps<'a>,
    pub(super) console: Console<'a>,
    pub(super) show: &'a dyn Fn(Progress<'_>),
    pub(super) end_of_budget: Instant,
    pub(super) plan: TrialPlan,
    pub(super) n_ranks: usize,
    pub(super) n_starts: usize,
}

pub(super) struct ScriptBench<'a> {
    pub(super) starter: Starter<'a>,
    candidates: &'a Candidates<'a>,
    reference: Reference,
    /// How long a run of the baseline takes from start to end.
    baseline_duration: Duration,
    /// In how many timed steps the baseline itself compiles something.
    n_compiling_steps: usize,
}

/// Plans the trials of a script whose recorded steps took `step` each.
pub(super) fn plan_trials(recording: &Manifest, step: Duration, budget: Duration) -> TrialPlan {
    let steps_in = |duration: Duration| duration.div_duration_f64(step) as usize;
    let wanted = steps_in(TIMED_DURATION).clamp(MIN_TIMED_STEPS, MAX_TIMED_STEPS);
    let affordable = steps_in(budget / N_USUAL_STARTS).saturating_sub(N_UNTIMED_STEPS);
    TrialPlan {
        step_by: recording.process(None).and_then(|process| process.step_by),
        n_timed_steps: wanted.min(affordable).max(MIN_TIMED_LONG_STEPS),
        nudges_weights: false,
    }
}

impl Starter<'_> {
    fn start(
        &mut self,
        files: &[OverlaidFile],
        deadline: Instant,
    ) -> Result<Result<Measurement, TrialFailure>, Error> {
        self.n_starts += 1;
        let trial = Trial {
            project: self.project,
            script: self.script,
            plan: self.plan,
            n_ranks: self.n_ranks,
            files,
        };
        let result = trial.run(Console {
            deadline: Some(deadline),
            // The recording has said which files are not copied.
            note_credentials: &|_| {},
            ..self.console
        })?;
        self.stamps.require_unchanged()?;
        Ok(result)
    }

    fn run_baseline(&mut self) -> Result<Measurement, Error> {
        (self.show)(Progress::Starting {
            number: self.n_starts + 1,
            candidates: &[],
        });
        let measurement = self
            .start(&[], self.end_of_budget)?
            .map_err(Unmeasurable::Baseline)?;
        self.show_figures(&measurement);
        Ok(measurement)
    }

    fn show_figures(&self, measurement: &Measurement) {
        (self.show)(Progress::Measured {
            step: measurement.step,
            peak_memory_bytes: measurement.peak_memory_bytes,
        });
    }

    fn time_left(&self) -> Duration {
        self.end_of_budget.saturating_duration_since(Instant::now())
    }
}

impl<'a> ScriptBench<'a> {
    /// Measures the unchanged script against itself, which shows how far its runs differ.
    pub(super) fn calibrate(
        mut starter: Starter<'a>,
        candidates: &'a Candidates<'a>,
    ) -> Result<(Self, Runs), Error> {
        let first = starter.run_baseline()?;
        // A short script must not run on to its end again, where it may evaluate or save at length.
        starter.plan.n_timed_steps = first.n_timed_steps;
        let started = Instant::now();
        let second = starter.run_baseline()?;
        let baseline_duration = started.elapsed();

        let mut runs = Runs(vec![sample(&first), sample(&second)]);
        let mut bench = Self {
            starter,
            candidates,
            reference: Reference::new(first.results, &second.results)
                .map_err(Unmeasurable::Results)?,
            baseline_duration,
            n_compiling_steps: first.n_compiling_steps.max(second.n_compiling_steps),
        };
        if !candidates.triable.is_empty() && bench.reserve(1).is_ok() {
            bench.starter.plan.nudges_weights = true;
            let nudged = bench.starter.run_baseline();
            bench.starter.plan.nudges_weights = false;
            // Without this run the results must agree more closely, which is safe.
            if let Ok(nudged) = nudged {
                bench.reference.widen(&nudged.results);
                runs.0.push(sample(&nudged));
            }
        }
        Ok((bench, runs))
    }

    /// How long a trial of `set` may take. No trial gets more than half the time that is left,
    /// unless the baseline itself needs that.
    fn time_limit(&self, set: &Set) -> Duration {
        let may_compile = self
            .candidates
            .members(set)
            .iter()
            .any(|candidate| Rule::with_id(&candidate.rule).is_some_and(|rule| rule.is_opt_in));
        let grace = if may_compile {
            COMPILING_GRACE
        } else {
            HANG_GRACE
        };
        let fair_share = (self.starter.time_left() / 2).max(self.baseline_duration * 2);
        fair_share.min(self.baseline_duration * HANG_FACTOR + grace)
    }

    fn overlaid_files(&self, rewrite: &Rewrite) -> Vec<OverlaidFile> {
        let root = &self.starter.project.root;
        let overlaid = rewrite.changes.iter().map(|change| OverlaidFile {
            path: change
                .path
                .strip_prefix(root)
                .unwrap_or(&change.path)
                .into(),
            content: change.new_bytes(),
        });
        overlaid.collect()
    }

    fn accept(&self, set: &Set, measurement: &Measurement) -> Result<Sample, Rejection> {
        self.require_same_results(set, &measurement.results)?;
        if measurement.n_timed_steps < self.starter.plan.n_timed_steps {
            return Err(Rejection::EndsEarly);
        }
        if measurement.n_compiling_steps > self.n_compiling_steps + MAX_LATE_COMPILATIONS {
            return Err(Rejection::KeepsRecompiling);
        }
        Ok(sample(measurement))
    }

    fn require_same_results(&self, set: &Set, results: &Results) -> Result<(), Rejection> {
        let members = self.candidates.members(set);
        let disagreement = if members.iter().any(|member| member.changes_results) {
            self.reference.gross_disagreement(results)
        } else {
            self.reference.disagreement(results)
        };
        disagreement.map_or(Ok(()), |found| Err(Rejection::ChangesResults(found)))
    }
}

impl Bench for ScriptBench<'_> {
    fn run(&mut self, set: &Set) -> Result<Result<Sample, Rejection>, Stop> {
        let files = match self.candidates.rewrite(set) {
            Ok(rewrite) => self.overlaid_files(&rewrite),
            Err(cause) => return Ok(Err(Rejection::Unwritable(cause))),
        };
        (self.starter.show)(Progress::Starting {
            number: self.starter.n_starts + 1,
            candidates: &self.candidates.members(set),
        });
        let limit = self.time_limit(set);
        let deadline = self.starter.end_of_budget.min(Instant::now() + limit);
        let result = match self.starter.start(&files, deadline) {
            Ok(Ok(measurement)) => {
                self.starter.show_figures(&measurement);
                self.accept(set, &measurement)
            }
            Ok(Err(TrialFailure::TimedOut)) if deadline == self.starter.end_of_budget => {
                return Err(Stop::OutOfBudget);
            }
            Ok(Err(failure)) => Err(rejection(failure, limit)),
            Err(_) if self.starter.console.monitor.is_cancelled() => return Err(Stop::Cancelled),
            Err(error) => return Err(Stop::Broken(error.to_string())),
        };
        if let Err(rejection) = &result {
            (self.starter.show)(Progress::Rejected(rejection));
            // Every later verdict would be against a baseline that no longer exists.
            if set.is_empty() {
                let cause = "the unchanged script no longer runs as it did at first";
                return Err(Stop::Broken(cause.to_owned()));
            }
        }
        Ok(result)
    }

    fn reserve(&self, n_runs: usize) -> Result<(), Stop> {
        if self.starter.console.monitor.is_cancelled() {
            return Err(Stop::Cancelled);
        }
        let has_time = self.baseline_duration * n_runs as u32 <= self.starter.time_left();
        if has_time && self.starter.n_starts + n_runs <= MAX_STARTS {
            Ok(())
        } else {
            Err(Stop::OutOfBudget)
        }
    }

    fn conflict(&self, first: usize, second: usize) -> bool {
        self.candidates.conflict(first, second)
    }
}

fn sample(measurement: &Measurement) -> Sample {
    Sample {
        step: measurement.step,
        mean_step: measurement.mean_step,
        peak_memory_bytes: measurement.peak_memory_bytes,
        start_up: measurement.start_up,
        n_compilations: measurement.n_compilations,
    }
}

fn rejection(failure: TrialFailure, limit: Duration) -> Rejection {
    match failure {
        TrialFailure::Crashed { cause, .. } => Rejection::Crashes(cause),
        TrialFailure::OutOfMemory => Rejection::RunsOutOfMemory,
        TrialFailure::TimedOut => Rejection::Hangs { limit },
        TrialFailure::TooShort { .. } => Rejection::EndsEarly,
    }
}
