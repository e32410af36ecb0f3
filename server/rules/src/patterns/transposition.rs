//! The many ways to swap the last two axes.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};

use crate::function::FunctionModel;

/// Finds `x`, if `id` swaps two axes of `x` that may be its last two. If the swapped axes are the
/// last two only when `x` has a certain rank, that rank is returned too.
pub(crate) fn transposition(
    model: &FunctionModel<'_>,
    id: ValueId,
) -> Option<(ValueId, Option<usize>)> {
    let number = |parameter| model.axis_number(model.argument(id, parameter)?);
    match model.op(id) {
        Op::Attribute(x, name) if name == "mT" => Some((*x, None)),
        Op::Attribute(x, name) if name == "T" => Some((*x, Some(2))),
        Op::Torch(Operator::T, arguments) => Some((arguments[0]?, Some(2))),
        Op::Torch(Operator::Transpose, arguments) => {
            let one = number(Arg::Dim0)?;
            let other = number(Arg::Dim1)?;
            match (one.min(other), one.max(other)) {
                (-2, -1) => Some((arguments[0]?, None)),
                (-1, axis @ 0..) => Some((arguments[0]?, Some(axis as usize + 2))),
                (first @ 0.., second) if second == first + 1 => {
                    Some((arguments[0]?, Some(second as usize + 1)))
                }
                _ => None,
            }
        }
        Op::Torch(Operator::Permute, arguments) => {
            let mut order: Vec<_> = model
                .items(arguments[1]?)?
                .iter()
                .map(|&axis| model.axis_number(axis))
                .collect::<Option<_>>()?;
            let rank = order.len();
            order.swap(rank.checked_sub(2)?, rank - 1);
            order
                .into_iter()
                .eq(0..rank as i64)
                .then_some((arguments[0]?, None))
        }
        _ => None,
    }
}
