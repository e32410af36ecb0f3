//! Operators that tend to land on Ascend's AI CPU, or on a slow kernel.

pub(super) mod dtypes;
pub(super) mod indexing;
pub(super) mod masked;

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::ValueId;
use hotfuse_syntax::ast::{Expr, ExprKind, StmtKind};

use crate::function::FunctionModel;

/// Whether the subscript `id` is read, and not assigned to or deleted.
fn is_read(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let range = model.range(id);
    let targets = match model
        .statements_around(range)
        .pop()
        .map(|statement| &statement.kind)
    {
        Some(StmtKind::Assign { targets, .. } | StmtKind::Delete(targets)) => &targets[..],
        Some(StmtKind::Update { target, .. }) => std::slice::from_ref(target),
        _ => &[],
    };
    let is_it = |target: &Expr| match &target.kind {
        ExprKind::Sequence(items) => items.iter().any(|item| item.range == range),
        _ => target.range == range,
    };
    !targets.iter().any(is_it)
}

/// The input of `id`, if that is a sum or a mean over all elements.
fn whole_reduction_of(model: &FunctionModel<'_>, id: ValueId) -> Option<ValueId> {
    let input = model.input_of(id, [Operator::Mean, Operator::Sum])?;
    model.argument(id, Arg::Dim).is_none().then_some(input)
}
