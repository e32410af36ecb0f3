use hotfuse_ops::{Element, Operator};
use hotfuse_profile::Argument;
use hotfuse_semantic::flow::{Op, ValueId};

use super::pattern;
use crate::function::FunctionModel;
use crate::matches::Match;
use crate::registry::rule;
use crate::rules::search::each_value;

rule! {
    /// A transformers model that runs its eager attention.
    ///
    /// The eager function is the library's deliberate fallback, and returns the attention weights. Unless
    /// you need those, load the model with `attn_implementation="sdpa"`. It is reported where your code
    /// asks for `"eager"`, and where the profile shows that function running.
    ATTN_IMPLEMENTATION { id: "attn-implementation", check: eager_attention }
}

rule! {
    /// A `scaled_dot_product_attention` that misses Ascend's fused kernel.
    ///
    /// torch_npu uses the fused kernel only when the mask is boolean or absent, the inputs have 4
    /// dimensions, and the head width is at most 512. Otherwise it runs the unfused chain without a word.
    ///
    /// If the mask holds only zeros and very negative numbers, pass `mask == 0`. That is wrong for ALiBi or
    /// a relative position bias, so there is no fix.
    NPU_SDPA_FLOAT_MASK { id: "npu-sdpa-float-mask", is_for_ascend: true, check: float_mask }
}

fn eager_attention(model: &FunctionModel<'_>) -> Vec<Match> {
    let advice = "Unless you need the attention weights, load the model with `attn_implementation=\"sdpa\"`.";
    let eager = |values: &[ValueId]| Match::new("Eager attention", values).note(advice);
    let mut matches = Vec::new();
    for call in model.own_values() {
        if let Some(name) = model.flow.passed(call, "attn_implementation", None)
            && matches!(model.op(name), Op::Str(Some(text)) if text == "eager")
            && model.is_own(name)
        {
            matches.push(eager(&[name]));
        }
    }
    let has_run = model.freshness().is_some();
    if has_run && model.function().name.contains("eager") {
        matches.extend(pattern::all(model).map(|attention| eager(&attention.chain)));
    }
    matches
}

fn float_mask(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, unfused_call)
}

fn unfused_call(model: &FunctionModel<'_>, call: ValueId) -> Option<Match> {
    model.subject_of(call, Operator::ScaledDotProductAttention)?;
    let matched = Match::new("Attention without the fused kernel", &[call]);
    if let Some(mask) = floating_mask(model, call) {
        return Some(matched.note(format!(
            "On an NPU a floating mask rules out the fused kernel. If `{mask}` holds only zeros \
             and very negative numbers, pass `{mask} == 0`."
        )));
    }
    let kernels = model.seen_kernels(call);
    let ran_on_npu = kernels.iter().any(|name| name.starts_with("aclnn"));
    if !ran_on_npu || kernels.iter().any(|name| name.contains("Attention")) {
        return None;
    }
    Some(matched.note(
        "The profile shows no fused kernel here. It needs 4 dimensions, a head width up to 512, \
         and a boolean mask or none.",
    ))
}

/// The mask of the `call`, if the source or the profile shows it to be floating.
fn floating_mask(model: &FunctionModel<'_>, call: ValueId) -> Option<ValueId> {
    const MASK_POSITION: usize = 3;

    let mask = model.flow.passed(call, "attn_mask", Some(MASK_POSITION))?;
    let was_floating = model.seen_calls(call).iter().any(|arguments| {
        matches!(arguments.get(MASK_POSITION), Some(Argument::Tensor(mask)) if mask.dtype.is_floating())
    });
    (was_floating || model.holds(mask, Element::Float).is_yes()).then_some(mask)
}
