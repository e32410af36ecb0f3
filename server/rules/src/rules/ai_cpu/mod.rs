//! Operators that tend to land on Ascend's AI CPU, or on a slow kernel.

pub(super) mod dtypes;
pub(super) mod indexing;
pub(super) mod masked;

use hotfuse_semantic::flow::ValueId;
use hotfuse_syntax::ast::{ExprKind, StmtKind};

use crate::function::FunctionModel;

/// Whether the subscript `id` is read, as against assigned to.
fn is_read(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let range = model.range(id);
    let targets = match model
        .statements_around(range)
        .last()
        .map(|statement| &statement.kind)
    {
        Some(StmtKind::Assign { targets, .. } | StmtKind::Delete(targets)) => &targets[..],
        Some(StmtKind::Update { target, .. }) => std::slice::from_ref(target),
        _ => &[],
    };
    let mut places = targets.iter().flat_map(|target| {
        if let ExprKind::Sequence(items) = &target.kind {
            &items[..]
        } else {
            std::slice::from_ref(target)
        }
    });
    places.all(|place| place.range != range)
}
