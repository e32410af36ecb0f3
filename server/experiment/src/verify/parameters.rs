//! The parameters that a profile saw trained, for checking an optimizer.

use hotfuse_workspace::profile::{Argument, Profile};
use itertools::Itertools;

const ACCUMULATION: &str = "torch::autograd::AccumulateGrad";

/// As Python: a list of each dtype and shape, and how many parameters have it. `None` if there are none.
pub(super) fn listed(profile: &Profile) -> Option<String> {
    let accumulations = profile.spans().filter(|&(id, _)| profile.name(id) == ACCUMULATION);
    let by_inputs = accumulations.counts_by(|(_, span)| span.inputs);
    let tensors =
        by_inputs.into_iter().filter_map(|(inputs, count)| match profile.arguments(inputs).pop()? {
            Argument::Tensor(tensor) => Some(((tensor.dtype.to_string(), tensor.shape), count)),
            _ => None,
        });
    let counts = tensors.into_grouping_map().sum();
    // Each backward pass visits each parameter once.
    let n_passes = counts.values().copied().reduce(common_divisor)?;
    let items = counts
        .iter()
        .sorted()
        .map(|((dtype, shape), count)| format!("({dtype:?}, {shape:?}, {})", count / n_passes));
    Some(format!("[{}]", items.format(", ")))
}

fn common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { common_divisor(b, a % b) }
}
