//! Values for what the profile did not see as a tensor, and the source does not give.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Kind, Op, ValueId};
use itertools::Itertools;

use super::seen::{literal, seen, seen_arguments, usual_dtype};
use crate::function::{Element, FunctionModel, lists};

/// Python for the variable `target`, which holds any of `values`.
pub(super) fn guess(
    body: &FunctionModel<'_>,
    values: &[ValueId],
    target: &str,
) -> Result<String, String> {
    let unknown = format!("neither the source nor the profile shows what `{target}` is");
    let &id = values.first().ok_or(&unknown)?;
    let arguments = values
        .iter()
        .flat_map(|&id| seen_arguments(body, id))
        .collect_vec();
    let default = match *body.op(id) {
        Op::Parameter(position) => body.function().parameters[position].default.as_ref(),
        _ => None,
    };
    let default = default.map(|default| body.text(default.range));
    let is_number = arguments.iter().any(|argument| argument.may_be_number())
        || values
            .iter()
            .any(|&id| body.kinds.of(id).is_number() || is_used_as_number(body, id));
    if let Some(index) = values.iter().find_map(|&id| as_index(body, id)) {
        return Ok(format!("make.guessed({target:?}, {index})"));
    }
    match arguments.iter().copied().find_map(literal) {
        _ if target.ends_with("device") => Ok("make.device".to_owned()),
        // It is recorded as a number, which `.to` would take for a GPU's.
        code if target.ends_with("dtype") => Ok(format!(
            "make.dtype({}, \"{}\")",
            code.as_deref().unwrap_or("None"),
            usual_dtype(body)
        )),
        Some(value) => Ok(value),
        None if values.iter().all(|&id| lends_only_its_type(body, id)) => Ok(format!(
            "make.tensor({target:?}, [(\"{}\", [])], is_trained=False)",
            usual_dtype(body)
        )),
        None if is_number => Ok(format!("make.number({target:?})")),
        // An optional tensor that no operator saw was not given.
        None if default == Some("None") || body.kinds.may_be_none(id) => Ok("None".to_owned()),
        None if matches!(body.kinds.of(id), Kind::Tensor { .. }) => {
            Err(format!("the profile does not show the shape of `{target}`"))
        }
        None => default
            .filter(|text| lists("True False", text))
            .map(str::to_owned)
            .ok_or(unknown),
    }
}

/// Its only use is `x.device` or `x.dtype`.
fn lends_only_its_type(body: &FunctionModel<'_>, id: ValueId) -> bool {
    let is_type = |&user: &ValueId| matches!(body.op(user), Op::Attribute(_, name) if lists("device dtype", name));
    !body.users(id).is_empty() && body.users(id).iter().all(is_type)
}

/// No profile has the shape of the index in `x[index]`, but the shape of `x` allows only some.
fn as_index(body: &FunctionModel<'_>, id: ValueId) -> Option<String> {
    let (base, axis) = body
        .users(id)
        .iter()
        .find_map(|&user| match body.op(user) {
            Op::Index(base, indices) => {
                Some((*base, indices.iter().position(|&index| index == id)?))
            }
            _ => None,
        })?;
    let axes = seen(body, base)
        .first()?
        .shape
        .get(axis..)
        .filter(|axes| !axes.is_empty())?
        .to_vec();
    if body.is_seen_as_mask(id) || body.holds(id, Element::Bool) == Some(true) {
        return Some(format!(
            "(\"bool\", {:?})",
            axes.get(..body.rank(id).unwrap_or(1))?
        ));
    }
    let is_tensor = body.kinds.of(id).is_tensor()
        || body.users(id).iter().any(|&user| {
            body.seen_operators(user)
                .iter()
                .any(|op| op.starts_with("aten::index"))
        });
    is_tensor.then(|| {
        format!(
            "(\"int64\", {:?})",
            vec![axes[0]; body.rank(id).unwrap_or(1).min(2)]
        )
    })
}

/// Arithmetic that ran no operator, or `math.sqrt(id)`.
fn is_used_as_number(body: &FunctionModel<'_>, id: ValueId) -> bool {
    body.users(id).iter().any(|&user| match body.op(user) {
        Op::Binary(_, left, right) => {
            body.seen_calls(user).is_empty()
                && [left, right]
                    .iter()
                    .any(|&&side| body.kinds.of(side).is_number())
        }
        Op::Torch(Operator::Dropout, _) => body.argument(user, Arg::P) == Some(id),
        _ => body
            .flow
            .callee_path(user)
            .is_some_and(|path| path.starts_with("math.")),
    })
}
