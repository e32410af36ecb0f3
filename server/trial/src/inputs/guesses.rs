//! Guesses an input that the profile did not see as a tensor, and that the source does not compute.

use hotfuse_ops::{Arg, Element, Operator};
use hotfuse_rules::FunctionModel;
use hotfuse_semantic::flow::{Kind, Op, ValueId};
use itertools::Itertools;

use super::input::{Input, InputKind};
use super::seen::{literal, seen, seen_arguments, usual_dtype};

/// A value for the variable `target`, which holds one of `values`.
pub(super) fn guess(
    model: &FunctionModel<'_>,
    values: &[ValueId],
    target: &str,
) -> Result<Input, String> {
    let unknown = format!("neither the source nor the profile shows what `{target}` is");
    let &id = values.first().ok_or(&unknown)?;
    let arguments = values
        .iter()
        .flat_map(|&id| seen_arguments(model, id))
        .collect_vec();
    let default = match *model.op(id) {
        Op::Parameter(position) => model.function().parameters[position].default.as_ref(),
        _ => None,
    };
    let default = default.map(|default| model.text(default.range));
    let is_number = arguments.iter().any(|argument| argument.may_be_number())
        || values
            .iter()
            .any(|&id| model.kinds.of(id).is_number() || is_used_as_number(model, id));
    if let Some(index) = values.iter().find_map(|&id| as_index(model, id)) {
        let code = format!("make.guessed({target:?}, {index})");
        return Ok(Input::new(InputKind::GuessedTensor, code));
    }
    let recorded = arguments.iter().copied().find_map(literal);
    if target.ends_with("device") {
        return Ok(Input::derived("make.device"));
    }
    // A profile records a dtype as a number, which `.to` would take for the index of a GPU.
    if target.ends_with("dtype") {
        let number = recorded.as_deref().unwrap_or("None");
        return Ok(Input::derived(format!(
            "make.dtype({number}, \"{}\")",
            usual_dtype(model)
        )));
    }
    if let Some(recorded) = recorded {
        return Ok(Input::derived(recorded));
    }
    if values.iter().all(|&id| lends_only_its_type(model, id)) {
        let dtype = usual_dtype(model);
        let code = format!("make.tensor({target:?}, [(\"{dtype}\", [])], is_trained=False)");
        return Ok(Input::new(InputKind::Tensor, code));
    }
    if is_number {
        return Ok(Input::new(
            InputKind::Number,
            format!("make.number({target:?})"),
        ));
    }
    // The profile shows no operator reading this optional tensor, so assume that it was `None`.
    if default == Some("None") || model.kinds.may_be_none(id) {
        return Ok(Input::derived("None"));
    }
    if matches!(model.kinds.of(id), Kind::Tensor { .. }) {
        return Err(format!("the profile does not show the shape of `{target}`"));
    }
    match default {
        Some(flag @ ("True" | "False")) => Ok(Input::derived(flag)),
        _ => Err(unknown),
    }
}

/// Whether the value is only ever used as `x.device` or `x.dtype`.
fn lends_only_its_type(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_type = |&user: &ValueId| match model.op(user) {
        Op::Attribute(_, name) => name == "device" || name == "dtype",
        _ => false,
    };
    !model.users(id).is_empty() && model.users(id).iter().all(is_type)
}

/// Guesses the dtype and the shape of the index in `x[index]`, as a Python tuple. No profile
/// records them, but the shape of `x` limits the choice.
fn as_index(model: &FunctionModel<'_>, id: ValueId) -> Option<String> {
    let (base, axis) = model
        .users(id)
        .iter()
        .find_map(|&user| match model.op(user) {
            Op::Index(base, indices) => {
                Some((*base, indices.iter().position(|&index| index == id)?))
            }
            _ => None,
        })?;
    let axes = seen(model, base)
        .first()?
        .shape
        .get(axis..)
        .filter(|axes| !axes.is_empty())?
        .to_vec();
    if model.is_seen_as_mask(id) || model.holds(id, Element::Bool).is_yes() {
        return Some(format!(
            "(\"bool\", {:?})",
            axes.get(..model.rank(id).unwrap_or(1))?
        ));
    }
    let is_tensor = model.kinds.of(id).is_tensor()
        || model.users(id).iter().any(|&user| {
            model
                .seen_operators(user)
                .iter()
                .any(|op| op.starts_with("aten::index"))
        });
    is_tensor.then(|| {
        format!(
            "(\"int64\", {:?})",
            vec![axes[0]; model.rank(id).unwrap_or(1).min(2)]
        )
    })
}

/// Whether the value is used as a Python number: in arithmetic that ran no torch operator, as a
/// dropout rate, or in a call such as `math.sqrt`.
fn is_used_as_number(model: &FunctionModel<'_>, id: ValueId) -> bool {
    model.users(id).iter().any(|&user| match model.op(user) {
        Op::Binary(_, left, right) => {
            model.seen_calls(user).is_empty()
                && [left, right]
                    .iter()
                    .any(|&&side| model.kinds.of(side).is_number())
        }
        Op::Torch(Operator::Dropout, _) => model.argument(user, Arg::P) == Some(id),
        _ => model
            .flow
            .callee_path(user)
            .is_some_and(|path| path.starts_with("math.")),
    })
}
