//! Measures what optimizers cost. A rule needs that cost for code that makes an optimizer but
//! leaves its steps to another function or to a library.

use std::collections::BTreeMap;

use hotfuse_attribution::{Cost, Ledger, optimizer_steps};
use hotfuse_profile::Profile;
use serde::{Deserialize, Serialize};

/// What the steps of one optimizer did.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct OptimizerWork {
    pub cost: Cost,
    /// Whether a step ran one of torch's fused kernels.
    pub is_fused: bool,
}

/// The cost of each class of optimizer. A class with several optimizers is left out, since nothing
/// tells which of them a given line made.
pub(super) fn costs(profile: &Profile, ledger: &Ledger) -> Vec<(String, OptimizerWork)> {
    let steps = optimizer_steps(profile);
    let mut work = vec![OptimizerWork::default(); steps.len()];
    for (id, charge) in ledger.calls() {
        let span = profile.span(id);
        let Some(index) = steps
            .partition_point(|step| step.time.start <= span.start)
            .checked_sub(1)
        else {
            continue;
        };
        if steps[index].time.contains(&span.start) && steps[index].thread == span.thread() {
            work[index].cost += ledger.cost_of(charge);
            work[index].is_fused |= profile.name(id).starts_with("aten::_fused_");
        }
    }
    let mut by_class: BTreeMap<&str, (OptimizerWork, usize)> = BTreeMap::new();
    for (step, work) in steps
        .iter()
        .zip(&work)
        .filter(|(_, work)| work.cost.n_calls > 0)
    {
        let class = profile
            .text(step.name)
            .trim_start_matches("Optimizer.step#")
            .trim_end_matches(".step");
        let (total, n_steps) = by_class.entry(class).or_default();
        total.cost += work.cost;
        total.is_fused |= work.is_fused;
        *n_steps += 1;
    }
    let steps_once = |(_, (_, n_steps)): &(&str, (OptimizerWork, usize))| {
        *n_steps <= ledger.totals.n_steps.max(1)
    };
    by_class
        .into_iter()
        .filter(steps_once)
        .map(|(class, (work, _))| (class.to_owned(), work))
        .collect()
}
