//! What the profile saw of a value.

use hotfuse_ops::{Operator, is_tensor_method};
use hotfuse_profile::{Argument, DType, Tensor};
use hotfuse_rules::FunctionModel;
use hotfuse_semantic::flow::{Op, ValueId};
use itertools::Itertools;

/// The dtypes and shapes that the value had, the most frequent first.
pub(super) fn seen(model: &FunctionModel<'_>, id: ValueId) -> Vec<Tensor> {
    let tensors = seen_arguments(model, id)
        .into_iter()
        .filter_map(as_tensor)
        .cloned()
        .unique()
        .collect_vec();
    if !tensors.is_empty() {
        return tensors;
    }
    // If an operator keeps its input's shape and dtype, the shape of its result will do.
    let keeps_shape = |&&user: &&ValueId| {
        model.input_of(user, [Operator::Contiguous, Operator::Dropout]) == Some(id)
    };
    let by_results = model
        .users(id)
        .iter()
        .filter(keeps_shape)
        .flat_map(|&user| seen(model, user));
    by_results
        .chain(as_operand_of_einsum(model, id))
        .unique()
        .collect()
}

/// The recorded arguments that may be this value. This guesses more freely than a rule may, because
/// a wrong guess here only makes the old code fail to run.
pub(super) fn seen_arguments<'a>(model: &FunctionModel<'a>, id: ValueId) -> Vec<&'a Argument> {
    let strictly = model.seen(id);
    if !strictly.is_empty() {
        return strictly;
    }
    let as_argument_of = |user: ValueId| {
        let position = match model.op(user) {
            Op::Torch(_, slots) => slots.iter().position(|&slot| slot == Some(id)),
            Op::Call { arguments, .. } => {
                let receiver = model.flow.method_call(user).map(|(receiver, _)| receiver);
                let receiver =
                    receiver.filter(|_| model.called_name(user).is_some_and(is_tensor_method));
                let positional = arguments
                    .iter()
                    .take_while(|(keyword, _)| keyword.is_none());
                receiver
                    .into_iter()
                    .chain(positional.map(|&(_, value)| value))
                    .position(|value| value == id)
            }
            Op::Compare(_, left, _) | Op::Index(left, _) => (*left == id).then_some(0),
            Op::Attribute(_, name) if name == "T" || name == "mT" => Some(0),
            _ => None,
        };
        // If several operators ran at `user`, nothing tells which of them took the value.
        if model.seen_operators(user).len() > 1 {
            return Vec::new();
        }
        let calls = model.seen_calls(user);
        let arguments = calls
            .iter()
            .filter_map(|arguments| arguments.get(position?));
        // `mask[:, None, None]` runs several views, each on the result of the previous view. Only
        // the first view saw `mask` itself.
        let rank = |argument: &&Argument| as_tensor(argument).map(|tensor| tensor.shape.len());
        match (
            model.op(user),
            model.seen_operators(user).first().map(String::as_str),
        ) {
            (Op::Index(..), Some("aten::unsqueeze")) => arguments.min_set_by_key(rank),
            (Op::Index(..), Some("aten::select")) => arguments.max_set_by_key(rank),
            _ => arguments.collect(),
        }
    };
    model
        .consumers(id)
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

/// A recorded bool, number or list of numbers, as Python. A profile may come from anywhere, so no
/// other text from a profile is ever copied into a script.
pub(super) fn literal(argument: &Argument) -> Option<String> {
    let Argument::Scalar(Some(value)) = argument else {
        return None;
    };
    let is_number = |item: &str| item.trim().parse::<f64>().is_ok_and(f64::is_finite);
    let items = value
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let is_literal = match items {
        Some(items) => items.split(',').all(is_number),
        None => is_number(value) || value == "True" || value == "False",
    };
    is_literal.then(|| value.clone())
}

/// The shapes of a value that is an operand of `einsum`. A profile gives no dtypes for a list of
/// tensors, so the dtype is taken from the function's other operators.
fn as_operand_of_einsum(model: &FunctionModel<'_>, id: ValueId) -> Vec<Tensor> {
    let position_in = |call: ValueId| {
        let operands = match model.op(call) {
            Op::Call { arguments, .. } => arguments.iter().map(|&(_, value)| value).collect_vec(),
            other => other.operands().to_vec(),
        };
        let listed = operands.get(1).and_then(|&list| model.items(list));
        listed
            .unwrap_or(operands.get(1..)?)
            .iter()
            .position(|&operand| operand == id)
    };
    let shapes_in = |call: ValueId| {
        model
            .seen_calls(call)
            .into_iter()
            .filter_map(move |arguments| match arguments.get(1)? {
                Argument::Tensors(shapes) => shapes.get(position_in(call)?).cloned(),
                _ => None,
            })
    };
    let calls = model
        .flow
        .ids()
        .filter(|&call| model.called_name(call) == Some("einsum"));
    let shapes = calls.flat_map(shapes_in).unique();
    shapes
        .map(|shape| Tensor {
            shape,
            dtype: usual_dtype(model),
        })
        .collect()
}

/// The dtype of the last floating-point tensor that the profile saw in the function.
pub(super) fn usual_dtype(model: &FunctionModel<'_>) -> DType {
    let calls = model.own_values().flat_map(|id| model.seen_calls(id));
    let dtypes = calls
        .flatten()
        .filter_map(as_tensor)
        .map(|tensor| tensor.dtype);
    dtypes
        .filter(|dtype| dtype.is_floating())
        .last()
        .unwrap_or(DType::Float32)
}
