//! What can be wrong with a fused call although it computes the same as its chain.

use hotfuse_python::flow::{Op, ValueId};

use crate::body::{Body, Element, lists};

/// Their backward needs the result, which the chain's did not.
const SAVE_THEIR_RESULT: &str = "log_softmax logsumexp npu_fusion_attention npu_scaled_masked_softmax scaled_dot_product_attention softmax";
/// Likewise for an input.
const SAVE_THEIR_INPUT: &str = "hardsigmoid layer_norm lerp npu_add_layer_norm";
/// They take only floating tensors, where the chain's first operator would convert integers.
const TAKE_FLOATS: &str =
    "gelu glu hardsigmoid hardswish log_softmax mish npu_fast_gelu npu_gelu silu softmax";

/// A clause that completes "no fix: ...", for a call of `function` in the place of `chain`.
pub(crate) fn find(body: &Body<'_>, chain: &[ValueId], function: &str) -> Option<String> {
    let (&root, name) = (chain.iter().max()?, function.rsplit('.').next()?);
    let operands = chain.iter().flat_map(|&id| body.op(id).operands().into_iter().take(2));
    let mut inputs = operands.filter(|&id| !chain.contains(&id) && body.is_torch_tensor(id));
    let is_trained = !body.is_without_gradients(body.flow.value(root).statement);
    if let Some(layer) = chain.iter().find_map(|&id| other_layer(body, id)) {
        Some(format!("the profile shows another operator for `{layer}` than `__init__` suggests"))
    } else if is_trained && lists(SAVE_THEIR_RESULT, name) && body.is_written_to(root, root) {
        Some("the result is changed in place later, and the call's backward needs it".to_owned())
    } else if is_trained
        && lists(SAVE_THEIR_INPUT, name)
        && inputs.clone().any(|input| body.is_written_to(input, root))
    {
        Some("an input is changed in place later, and the call's backward needs it".to_owned())
    } else if lists(TAKE_FLOATS, name) && inputs.any(|input| body.holds(input, Element::Float) == Some(false))
    {
        Some("its input is not a floating tensor".to_owned())
    } else if name.contains("norm") && body.is_viewed_transposed(root) {
        Some("a later `.view` relies on the strides that the chain keeps".to_owned())
    } else {
        None
    }
}

/// The submodule of the call `id`, if it was swapped for another after `__init__`, or lost a parameter.
fn other_layer(body: &Body<'_>, id: ValueId) -> Option<ValueId> {
    let (layer, Op::Torch(name, _)) = (body.flow.value(id).layer?, body.op(body.computed(id))) else {
        return None;
    };
    let operators = body.seen_operators(id);
    let is_other =
        !operators.is_empty() && !operators.iter().any(|seen| seen.contains(name) || *name == "relu6");
    let has_run = body.seen_calls(id).iter().any(|arguments| !arguments.is_empty());
    let is_gone = |parameter| {
        body.argument(id, parameter).is_some_and(|value| has_run && body.seen_tensors(value).is_empty())
    };
    (is_other || is_gone("weight") || is_gone("bias")).then_some(layer)
}
