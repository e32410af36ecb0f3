use hotfuse_ops::Operator;
use hotfuse_rewrite::code::args;
use hotfuse_semantic::flow::ValueId;

use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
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
    each_value(model, gelu)
}

fn gelu(model: &FunctionModel<'_>, root: ValueId) -> Option<Match> {
    let x = model.input_of(root, Operator::Gelu)?;
    let call = FusedCall::new(&operator::NPU_FAST_GELU, &[x], args![x]);
    let matched = Match::new("GELU", &[root])
        .note("`torch_npu.fast_gelu` approximates it to within 0.02.")
        .low_gain("both are one kernel")
        .with_fix(CandidateFix::fused(model, root, &[root], call));
    Some(matched)
}
