//! Tells what a projection can be moved past, on its way down to the loss.

use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Argument, Expr, ExprKind, Stmt, StmtKind};

/// The methods that prepare labels. None of them changes a tensor or draws a random number.
const INERT_METHODS: [&str; 11] = [
    "clone",
    "contiguous",
    "flatten",
    "long",
    "masked_fill",
    "reshape",
    "roll",
    "size",
    "squeeze",
    "to",
    "view",
];

/// Whether evaluating `expr` changes nothing.
pub(super) fn is_inert(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Name(_)
        | ExprKind::Int(_)
        | ExprKind::Float(_)
        | ExprKind::Bool(_)
        | ExprKind::None
        | ExprKind::Ellipsis => true,
        ExprKind::Attribute { base, .. } | ExprKind::Unary { operand: base, .. } => is_inert(base),
        ExprKind::Subscript { base, indices } => is_inert(base) && indices.iter().all(is_inert),
        ExprKind::Str(parts) | ExprKind::Slice(parts) => parts.iter().all(is_inert),
        ExprKind::Binary { left, right, .. } => is_inert(left) && is_inert(right),
        ExprKind::Compare { first, rest } => {
            is_inert(first) && rest.iter().all(|(_, other)| is_inert(other))
        }
        ExprKind::Call { callee, arguments } => {
            let ExprKind::Attribute { base, name } = &callee.kind else {
                return false;
            };
            INERT_METHODS.contains(&name.as_str())
                && is_inert(base)
                && arguments.iter().all(|argument| is_inert(&argument.value))
        }
        _ => false,
    }
}

/// The arguments of the call at `range`, if `statement` makes that call before it does anything
/// else.
pub(super) fn call_at(statement: &Stmt, range: TextRange) -> Option<&[Argument]> {
    let mut expr = match &statement.kind {
        StmtKind::Assign { value, .. } | StmtKind::Return(Some(value)) => value,
        StmtKind::Update { target, value, .. } if is_inert(target) => value,
        _ => return None,
    };
    loop {
        expr = match &expr.kind {
            ExprKind::Call { arguments, .. } if expr.range == range => return Some(arguments),
            ExprKind::Binary { left, .. } if left.range.contains(range) => left,
            ExprKind::Binary { left, right, .. } if is_inert(left) => right,
            ExprKind::Sequence(items) => items.iter().find(|item| !is_inert(item))?,
            _ => return None,
        };
    }
}

/// Whether `range` is the first thing that `statement` evaluates, given that [`call_at`] finds it.
pub(super) fn starts_with(statement: &Stmt, range: TextRange) -> bool {
    matches!(
        &statement.kind,
        StmtKind::Assign { value, .. } | StmtKind::Return(Some(value))
            if value.range.start == range.start
    )
}

/// Whether `name` is a word of `text`.
pub(super) fn mentions(text: &str, name: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .any(|word| word == name)
}
