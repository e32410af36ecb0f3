//! One of the two runs, and those of its steps that are compared.

use std::path::PathBuf;

use hotfuse_attribution::{Part, PhaseKind, StepSeries, StepTime, Timeline, Totals};
use hotfuse_profile::Nanos;
use hotfuse_workspace::Run;

use super::spread::mean;

/// If a step waits for the host for at most this share of its time, the device decides how long the
/// step takes.
const MAX_DEVICE_BOUND_HOST_SHARE: f64 = 0.25;

pub struct Side {
    /// The profile's path.
    pub path: PathBuf,
    /// What the user knows the run by: the recording's folder, or else the profile's path.
    pub name: PathBuf,
    pub description: String,
    pub rank: Option<u32>,
    pub totals: Totals,
    pub timeline: Timeline,
    /// The steps that are compared. Empty where the run marked none.
    pub(super) steps: Vec<StepTime>,
    pub peak_memory: Option<u64>,
}

/// The kind of step to compare, if the steps are of several kinds. This is the kind that both runs
/// repeat most.
pub(super) fn compared_kind(runs: [&Run; 2]) -> Option<PhaseKind> {
    let kinds = || {
        runs.iter()
            .flat_map(|run| &run.diagnoses.timeline.phases)
            .map(|phase| phase.kind)
    };
    // A profile without operators does not show what kind its steps are.
    let mut known = kinds().filter(|&kind| kind != PhaseKind::Unknown);
    let first = known.next()?;
    if known.all(|kind| kind == first) {
        return None;
    }
    kinds().max_by_key(|&kind| {
        let n_steps = runs.map(|run| steps_of(run, Some(kind)).len());
        (n_steps[0].min(n_steps[1]), kind != PhaseKind::Compilation)
    })
}

fn steps_of(run: &Run, kind: Option<PhaseKind>) -> Vec<StepTime> {
    let phases = run
        .diagnoses
        .timeline
        .phases
        .iter()
        .filter(|phase| kind.is_none_or(|kind| phase.kind == kind));
    phases
        .flat_map(|phase| phase.steps.iter().copied())
        .collect()
}

impl Side {
    /// Selects the run's steps of the given `kind`. A run without such a step keeps all its steps.
    pub(super) fn new(run: &Run, kind: Option<PhaseKind>) -> Self {
        let steps = Some(steps_of(run, kind)).filter(|steps| !steps.is_empty());
        Self {
            path: run.path.clone(),
            name: run
                .manifest
                .as_ref()
                .map_or(&run.path, |manifest| &manifest.folder)
                .clone(),
            description: run.description(),
            rank: run.rank,
            totals: run.scale,
            timeline: run.diagnoses.timeline.clone(),
            steps: steps.unwrap_or_else(|| steps_of(run, None)),
            peak_memory: run.peak_memory,
        }
    }

    pub(super) fn has_kind(&self, kind: PhaseKind) -> bool {
        self.timeline.phases.iter().any(|phase| phase.kind == kind)
    }

    pub(super) fn is_bound_by_device(&self) -> bool {
        let waits = self
            .timeline
            .account
            .map(|account| account.share_of(Part::Host) + account.share_of(Part::DataLoading));
        self.totals.has_kernels && waits.is_some_and(|share| share <= MAX_DEVICE_BOUND_HOST_SHARE)
    }

    /// The value of `series` in each compared step, in nanoseconds.
    pub(super) fn values(&self, series: &StepSeries) -> Vec<f64> {
        self.steps
            .iter()
            .map(|step| series.at(step.index).0 as f64)
            .collect()
    }

    /// The wall time of each compared step, in nanoseconds. `None` where it was not measured.
    pub(super) fn wall_times(&self) -> Option<Vec<f64>> {
        let times: Option<Vec<_>> = self
            .steps
            .iter()
            .map(|step| Some(step.wall?.0 as f64))
            .collect();
        times.filter(|times| mean(times) > 0.0)
    }

    /// The compute time of each compared step, in nanoseconds. A run without steps counts as a
    /// single step.
    pub(super) fn compute_times(&self) -> Vec<f64> {
        if self.steps.is_empty() {
            return vec![self.totals.whole.compute().0 as f64];
        }
        self.steps
            .iter()
            .map(|step| step.compute.0 as f64)
            .collect()
    }

    /// The mean time, over the compared steps, of something that took `total` in the whole run.
    pub(super) fn time_per_step(&self, total: Nanos, series: &StepSeries) -> Nanos {
        if self.steps.len() == self.totals.n_steps {
            self.totals.per_step(total)
        } else {
            Nanos(mean(&self.values(series)) as i64)
        }
    }

    pub(super) fn count_per_step(&self, count: u64) -> f64 {
        count as f64 / self.totals.n_steps.max(1) as f64
    }
}
