//! The wall time of each step, and what it went to.

mod account;
mod parts;
mod phases;
mod series;
mod windows;

use hotfuse_profile::{Nanos, Profile, Step};
use serde::{Deserialize, Serialize};

pub use self::account::{Account, Part};
pub use self::parts::{OptimizerStep, is_product_kernel, is_product_operator, optimizer_steps};
pub use self::phases::{Phase, PhaseKind};
pub use self::series::StepSeries;
use crate::ledger::Ledger;

/// The steps that a ledger covers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// The steps in time order. Empty if the run marked no steps.
    pub steps: Vec<StepTime>,
    /// How the wall time of all `steps` divides into parts. A profile without steps is divided as a
    /// whole. The account is `None` if start times are unknown.
    pub account: Option<Account>,
    /// The steps grouped by kind. A single phase means that all steps are alike.
    pub phases: Vec<Phase>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct StepTime {
    pub number: u64,
    /// The step's position among all the profile's steps.
    pub index: usize,
    /// The step's wall time, until the device has finished its work. `None` if start times are
    /// unknown.
    pub wall: Option<Nanos>,
    /// The compute time of the work that the step launched.
    pub compute: Nanos,
}

impl Timeline {
    pub fn new(profile: &Profile, ledger: &Ledger) -> Self {
        let is_chosen = |step: &Step| ledger.covers(step.start);
        let windows = windows::of_steps(profile);
        let computes = compute_by_step(profile, ledger);
        let mut steps = Vec::new();
        let mut chosen_windows = Vec::new();
        for (index, step) in profile
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| is_chosen(step))
        {
            let window = windows[index].clone();
            let wall = profile.has_start_times.then(|| window.end - window.start);
            steps.push(StepTime {
                number: step.number,
                index,
                wall,
                compute: computes[index],
            });
            chosen_windows.push(window);
        }
        if steps.is_empty() {
            chosen_windows.extend(windows::of_all_work(profile, ledger));
        }
        let has_times = profile.has_start_times && (profile.has_timeline || profile.has_kernels());
        let account =
            has_times.then(|| Account::new(parts::stretches(profile, ledger), &chosen_windows));
        Self {
            account: account.filter(|account| account.total() > Nanos::ZERO),
            phases: phases::find(profile, ledger, &steps),
            steps,
        }
    }

    /// The mean compute time of the work that a step launched, in microseconds.
    pub fn compute_micros(&self) -> Option<f64> {
        let total: Nanos = self.steps.iter().map(|step| step.compute).sum();
        (!self.steps.is_empty()).then(|| total.as_micros() / self.steps.len() as f64)
    }

    /// The mean wall time of a step, in microseconds.
    pub fn step_micros(&self) -> Option<f64> {
        if self.steps.is_empty() {
            return None;
        }
        let account = self.account?;
        Some(account.total().as_micros() / self.steps.len() as f64)
    }
}

/// Finds the step that was under way on the host at `time`, and returns its position among the
/// profile's steps.
pub fn step_index(profile: &Profile, time: Nanos) -> Option<usize> {
    profile.step_at(time)?;
    Some(profile.steps.partition_point(|step| step.start <= time) - 1)
}

fn compute_by_step(profile: &Profile, ledger: &Ledger) -> Vec<Nanos> {
    let mut computes = vec![Nanos::ZERO; profile.steps.len()];
    let mut add = |time: Nanos, compute: Nanos| {
        if let Some(index) = step_index(profile, time) {
            computes[index] += compute;
        }
    };
    for kernel in ledger.kernels() {
        let task = &profile.tasks[kernel.task_idx];
        add(
            profile.launch_time(task),
            crate::Cost::of_task(task, false).compute(),
        );
    }
    if !ledger.totals.has_kernels {
        for (span, charge) in ledger.spans() {
            add(profile.span(span).start, ledger.cost_of(charge).compute());
        }
    }
    computes
}
