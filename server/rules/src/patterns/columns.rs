//! The ways to give a tensor a last axis of size one.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};

use super::halves::{Axis, last_index};
use crate::function::FunctionModel;

/// Finds `x`, if `id` is `x.unsqueeze(-1)` or `x[..., None]`. If the new axis is the last only when
/// `x` has a certain rank, that rank is returned too.
pub(crate) fn column_of(
    model: &FunctionModel<'_>,
    id: ValueId,
) -> Option<(ValueId, Option<usize>)> {
    let (x, axis) = match model.input_of(id, Operator::Unsqueeze) {
        Some(x) => (x, Axis::of(model, model.argument(id, Arg::Dim))),
        None => {
            let (x, axis, index) = last_index(model, id)?;
            (*model.op(index) == Op::None).then_some((x, axis))?
        }
    };
    match axis {
        Axis::Number(-1) => Some((x, None)),
        Axis::Number(axis @ 1..) => Some((x, Some(axis as usize))),
        _ => None,
    }
}
