use hotfuse_ops::Operator;
use hotfuse_profile::Argument;
use hotfuse_semantic::flow::Op;

use super::fused::softmaxes;
use crate::function::{Element, FunctionModel};
use crate::matches::Match;
use crate::registry::rule;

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
    let is_eager = |name| matches!(model.op(name), Op::Str(Some(name)) if name == "eager");
    let requests = model
        .own_values()
        .filter_map(|call| model.flow.passed(call, "attn_implementation", None))
        .filter(|&name| is_eager(name) && model.is_own(name));
    let has_run = model.function().name.contains("eager") && model.freshness().is_some();
    let chains = has_run
        .then(|| softmaxes(model))
        .into_iter()
        .flatten()
        .map(|(_, chain)| chain);
    requests
        .map(|name| vec![name])
        .chain(chains)
        .map(|values| Match::new("Eager attention", &values).note(advice))
        .collect()
}

fn float_mask(model: &FunctionModel<'_>) -> Vec<Match> {
    let to_match = |call| {
        model.subject_of(call, Operator::ScaledDotProductAttention)?;
        let is_float = |argument: &Argument| matches!(argument, Argument::Tensor(mask) if mask.dtype.is_floating());
        let seen_float = model
            .seen_calls(call)
            .iter()
            .any(|arguments| arguments.get(3).is_some_and(is_float));
        let mask = model
            .flow
            .passed(call, "attn_mask", Some(3))
            .filter(|&mask| seen_float || model.holds(mask, Element::Float) == Some(true));
        let kernels = model.seen_kernels(call);
        let is_unfused = kernels.iter().any(|name| name.starts_with("aclnn"))
            && !kernels.iter().any(|name| name.contains("Attention"));
        let note = match mask {
            Some(mask) => format!("On an NPU a floating mask rules out the fused kernel. If `{mask}` holds only zeros and very negative numbers, pass `{mask} == 0`."),
            None => is_unfused.then(|| "The profile shows no fused kernel here. It needs 4 dimensions, a head width up to 512, and a boolean mask or none.".to_owned())?,
        };
        Some(Match::new("Attention without the fused kernel", &[call]).note(note))
    };
    model.own_values().filter_map(to_match).collect()
}
