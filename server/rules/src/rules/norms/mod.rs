//! Normalisation layers.

pub(super) mod add_norm;
pub(super) mod group_norm_silu;
pub(super) mod layer_norm;
pub(super) mod normalize;
mod residual;
pub(super) mod rms_norm;

use crate::conditions::Condition;
use crate::function::FunctionModel;
use crate::matches::CandidateFix;
use crate::patterns::norm::Norm;

/// Whether a fix may assign the results that it does not need to `_`.
fn may_assign_underscore(model: &FunctionModel<'_>) -> bool {
    let flow = model.flow;
    let mut bindings = flow.bindings_named("_");
    bindings.all(|(index, _)| flow.reads_of(index).is_empty())
        && !model.module.is_global(flow.function, "_")
}

/// Adds what a fused norm needs of its weight, its bias and its eps.
fn with_parameter_conditions(
    mut candidate: CandidateFix,
    model: &FunctionModel<'_>,
    norm: &Norm,
) -> CandidateFix {
    for weight in norm.weight.into_iter().chain(norm.bias) {
        candidate = candidate.needs(model, Condition::ChannelWeight { weight, x: norm.x });
    }
    // An input without dimensions has no `shape[-1]`. A weight or a bias that fits the input
    // already proves that the input has a dimension.
    let has_parameters = norm.weight.or(norm.bias).is_some() && !norm.has_optional;
    if !has_parameters {
        candidate = candidate.needs(model, Condition::Rank(norm.x, 1..=usize::MAX));
    }
    candidate.needs_numbers(model, norm.eps)
}
