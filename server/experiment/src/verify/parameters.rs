//! Finds the model's parameters in a profile, so that an optimizer can be tried on the same shapes.

use std::collections::BTreeMap;

use hotfuse_profile::{Argument, Profile};
use hotfuse_trial::{Trial, UpdatedShape};
use itertools::Itertools;

/// autograd runs this operator once for each parameter in each backward pass.
const ACCUMULATE_GRAD: &str = "torch::autograd::AccumulateGrad";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ParameterType {
    dtype: String,
    shape: Vec<i64>,
}

/// Defines `PARAMETERS` for a trial that reads it: a list of dtypes and shapes, with their counts.
/// If the profile shows no parameters, the trial is replaced by the reason why it cannot run.
pub(super) fn add_if_needed(trial: &mut Result<Trial, String>, profile: &Profile) {
    let Ok(runnable) = trial else { return };
    if !runnable.needs_parameters {
        return;
    }
    let mut counts = model_parameters(profile);
    if let Some(updated) = &runnable.updated_shapes {
        narrow_to_optimizer(&mut counts, updated, profile.steps.len().max(1));
    }
    if counts.is_empty() {
        *trial = Err("the profile does not show the parameters' shapes".to_owned());
        return;
    }
    let items = counts
        .iter()
        .map(|(ParameterType { dtype, shape }, count)| format!("({dtype:?}, {shape:?}, {count})"))
        .join(", ");
    runnable.context.push(format!("PARAMETERS = [{items}]"));
}

/// How many trained parameters of each dtype and shape the model has.
fn model_parameters(profile: &Profile) -> BTreeMap<ParameterType, usize> {
    let calls_by_inputs = profile
        .spans()
        .filter(|&(id, _)| profile.name(id) == ACCUMULATE_GRAD)
        .counts_by(|(_, span)| span.inputs);
    let mut counts = BTreeMap::new();
    for (inputs, n_calls) in calls_by_inputs {
        if let Some(Argument::Tensor(tensor)) = profile.arguments(inputs).pop() {
            let parameter = ParameterType {
                dtype: tensor.dtype.to_string(),
                shape: tensor.shape,
            };
            *counts.entry(parameter).or_default() += n_calls;
        }
    }
    // Every count is a multiple of the number of backward passes, which the profile does not state.
    let n_passes = counts.values().copied().fold(0, greatest_common_divisor);
    for count in counts.values_mut() {
        *count /= n_passes;
    }
    counts
}

/// Keeps only the parameters that one optimizer has `updated` in the profile's `n_steps` steps.
fn narrow_to_optimizer(
    counts: &mut BTreeMap<ParameterType, usize>,
    updated: &[UpdatedShape],
    n_steps: usize,
) {
    counts.retain(|parameter, count| {
        let Some(update) = updated
            .iter()
            .find(|update| update.shape == parameter.shape)
        else {
            return false;
        };
        if let Some(n_updates) = update.n_updates {
            *count = (n_updates as usize).div_ceil(n_steps).min(*count);
        }
        true
    });
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 {
        a
    } else {
        greatest_common_divisor(b, a % b)
    }
}
