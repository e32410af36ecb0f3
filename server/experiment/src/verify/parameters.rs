//! The parameters that a profile saw trained, for checking an optimizer.

use hotfuse_workspace::profile::{Argument, Profile};
use hotfuse_workspace::rules::UpdatedShape;
use itertools::Itertools;

const ACCUMULATION: &str = "torch::autograd::AccumulateGrad";

/// As Python: a list of each dtype and shape, and how many parameters have it. `None` if there are none.
///
/// `updated` narrows them to those of one optimizer.
pub(super) fn listed(profile: &Profile, updated: Option<&[UpdatedShape]>) -> Option<String> {
    let accumulations = profile
        .spans()
        .filter(|&(id, _)| profile.name(id) == ACCUMULATION);
    let by_inputs = accumulations.counts_by(|(_, span)| span.inputs);
    let tensors = by_inputs.into_iter().filter_map(|(inputs, count)| {
        match profile.arguments(inputs).pop()? {
            Argument::Tensor(tensor) => Some(((tensor.dtype.to_string(), tensor.shape), count)),
            _ => None,
        }
    });
    let counts = tensors.into_grouping_map().sum();
    // Each backward pass visits each parameter once.
    let n_passes = counts.values().copied().reduce(common_divisor)?;
    let n_steps = profile.steps.len().max(1);
    let own_count = |shape: &[i64], in_model: usize| {
        let Some(updated) = updated else {
            return Some(in_model);
        };
        let found = updated.iter().find(|found| found.shape == shape)?;
        Some(found.n_updates.map_or(in_model, |count| {
            (count as usize).div_ceil(n_steps).min(in_model)
        }))
    };
    let items = counts
        .iter()
        .sorted()
        .filter_map(|((dtype, shape), count)| {
            Some(format!(
                "({dtype:?}, {shape:?}, {})",
                own_count(shape, count / n_passes)?
            ))
        });
    let items = Some(items.collect_vec()).filter(|items| !items.is_empty())?;
    Some(format!("[{}]", items.join(", ")))
}

fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
