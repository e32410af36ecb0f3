use hotfuse_ops::Operator;
use hotfuse_rewrite::code::args;
use hotfuse_semantic::flow::ValueId;

use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::activation::{Activation, ActivationKind, activations};
use crate::registry::rule;
use crate::rules::search::each_value;

rule! {
    /// A GELU that Ascend's faster approximation could stand in for.
    ///
    /// `torch_npu.fast_gelu` is `x * sigmoid(1.702 * x)`. That is another function: it differs from GELU by up to
    /// 0.02. Use it for a model that you train from the start, not for one with trained weights.
    ///
    /// ## Example
    ///
    /// ```python
    /// return F.gelu(x)
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.fast_gelu(x)
    /// ```
    NPU_FAST_GELU { id: "npu-fast-gelu", is_for_ascend: true, changes_results: true, check: check }
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let mut matches = each_value(model, gelu);
    matches.extend(written_out(model));
    matches
}

/// The GELUs that are spelled as formulas. `unfused-gelu` reports those operators, so these matches
/// claim none, and stand beside its findings.
fn written_out(model: &FunctionModel<'_>) -> Vec<Match> {
    let is_fused = |id| {
        matches!(
            model.called_name(id),
            Some("gelu" | "fast_gelu" | "npu_gelu")
        )
    };
    if model.own_values().any(is_fused) {
        return Vec::new();
    }
    let is_gelu = |activation: &&Activation| {
        matches!(
            activation.function,
            ActivationKind::ExactGelu | ActivationKind::TanhGelu
        ) && activation.gate.is_none()
            && activation.step.is_own(model)
            && activation.step.n_operators(model) > 1
    };
    let readings = activations(model).iter().filter(is_gelu).map(|activation| {
        let step = &activation.step;
        let found = approximated(model, step.root, step.x, &step.chain);
        found.at(model.range(step.root))
    });
    let mut matches = Match::best_readings(model, readings);
    for found in &mut matches {
        found.values.clear();
    }
    matches
}

fn gelu(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let x = model.input_of(root, Operator::Gelu)?;
    Some(approximated(model, root, x, &[root]))
}

fn approximated(model: &FunctionModel<'_>, root: ValueId, x: ValueId, chain: &[ValueId]) -> Match {
    let call = FusedCall::new(&operator::NPU_FAST_GELU, &[x], args![x]);
    Match::new("GELU", chain)
        .note("`torch_npu.fast_gelu` approximates it to within 0.02.")
        .low_gain("both are one kernel")
        .with_fix(CandidateFix::fused(model, root, chain, call))
}
