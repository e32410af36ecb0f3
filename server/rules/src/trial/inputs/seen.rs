//! What the profile saw of a value.

use hotfuse_ops::{Operator, is_tensor_method};
use hotfuse_profile::{Argument, DType, Tensor};
use hotfuse_semantic::flow::{Op, ValueId};
use itertools::Itertools;

use crate::function::{FunctionModel, lists};

/// The most frequent first.
pub(super) fn seen(body: &FunctionModel<'_>, id: ValueId) -> Vec<Tensor> {
    let tensors = seen_arguments(body, id)
        .into_iter()
        .filter_map(as_tensor)
        .cloned()
        .unique()
        .collect_vec();
    if !tensors.is_empty() {
        return tensors;
    }
    // An operator that keeps its input's shape and dtype tells of that input by its own result.
    let keeps_shape = |&&user: &&ValueId| {
        body.input_of(user, [Operator::Contiguous, Operator::Dropout]) == Some(id)
    };
    let by_results = body
        .users(id)
        .iter()
        .filter(keeps_shape)
        .flat_map(|&user| seen(body, user));
    by_results
        .chain(as_operand_of_einsum(body, id))
        .unique()
        .collect()
}

/// Looser than a rule may be: a wrong guess here only makes the old code fail to run.
pub(super) fn seen_arguments<'a>(body: &FunctionModel<'a>, id: ValueId) -> Vec<&'a Argument> {
    let strictly = body.seen(id);
    if !strictly.is_empty() {
        return strictly;
    }
    let as_argument_of = |user: ValueId| {
        let position = match body.op(user) {
            Op::Torch(_, slots) => slots.iter().position(|&slot| slot == Some(id)),
            Op::Call { arguments, .. } => {
                let receiver = body.flow.method_call(user).map(|(receiver, _)| receiver);
                let receiver =
                    receiver.filter(|_| body.called_name(user).is_some_and(is_tensor_method));
                let positional = arguments
                    .iter()
                    .take_while(|(keyword, _)| keyword.is_none());
                receiver
                    .into_iter()
                    .chain(positional.map(|&(_, value)| value))
                    .position(|value| value == id)
            }
            Op::Compare(_, left, _) | Op::Index(left, _) => (*left == id).then_some(0),
            Op::Attribute(_, name) if lists("T mT", name) => Some(0),
            _ => None,
        };
        let calls = body.seen_calls(user);
        let calls = &calls[..if body.seen_operators(user).len() > 1 {
            0
        } else {
            calls.len()
        }];
        let arguments = calls
            .iter()
            .filter_map(|arguments| arguments.get(position?));
        // `mask[:, None, None]` runs each view on what the one before gave. Only the first saw `mask`.
        let rank = |argument: &&Argument| as_tensor(argument).map(|tensor| tensor.shape.len());
        match (
            body.op(user),
            body.seen_operators(user).first().map(String::as_str),
        ) {
            (Op::Index(..), Some("aten::unsqueeze")) => arguments.min_set_by_key(rank),
            (Op::Index(..), Some("aten::select")) => arguments.max_set_by_key(rank),
            _ => arguments.collect(),
        }
    };
    body.consumers(id)
        .into_iter()
        .flat_map(as_argument_of)
        .collect()
}

pub(super) fn as_tensor(argument: &Argument) -> Option<&Tensor> {
    match argument {
        Argument::Tensor(tensor) if !argument.may_be_number() => Some(tensor),
        _ => None,
    }
}

/// A recorded number, or list of numbers. A profile's text gets into the script only in this form.
pub(super) fn literal(argument: &Argument) -> Option<String> {
    let Argument::Scalar(Some(value)) = argument else {
        return None;
    };
    let is_number = |item: &str| item.trim().parse::<f64>().is_ok_and(f64::is_finite);
    let items = value
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    (lists("True False", value)
        || items.map_or(is_number(value), |items| items.split(',').all(is_number)))
    .then(|| value.clone())
}

/// A profile gives the shapes in a list of tensors, but not their dtypes. Those are taken from the operators around.
fn as_operand_of_einsum(body: &FunctionModel<'_>, id: ValueId) -> Vec<Tensor> {
    let position_in = |call: ValueId| {
        let operands = match body.op(call) {
            Op::Call { arguments, .. } => arguments.iter().map(|&(_, value)| value).collect_vec(),
            other => other.operands().to_vec(),
        };
        let listed = operands.get(1).and_then(|&list| body.items(list));
        listed
            .unwrap_or(operands.get(1..)?)
            .iter()
            .position(|&operand| operand == id)
    };
    let shapes_in = |call: ValueId| {
        body.seen_calls(call)
            .into_iter()
            .filter_map(move |arguments| match arguments.get(1)? {
                Argument::Tensors(shapes) => shapes.get(position_in(call)?).cloned(),
                _ => None,
            })
    };
    let calls = body
        .flow
        .ids()
        .filter(|&call| body.called_name(call) == Some("einsum"));
    let shapes = calls.flat_map(shapes_in).unique();
    shapes
        .map(|shape| Tensor {
            shape,
            dtype: usual_dtype(body),
        })
        .collect()
}

/// That of the last floating-point tensor that the function was seen with.
pub(super) fn usual_dtype(body: &FunctionModel<'_>) -> DType {
    let calls = body.own_values().flat_map(|id| body.seen_calls(id));
    let dtypes = calls
        .flatten()
        .filter_map(as_tensor)
        .map(|tensor| tensor.dtype);
    dtypes
        .filter(|dtype| dtype.is_floating())
        .last()
        .unwrap_or(DType::Float32)
}
