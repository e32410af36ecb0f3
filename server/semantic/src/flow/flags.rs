//! Tests that read only settings and sizes. Such a test can be made earlier, or twice, without
//! an effect and without waiting for the device.

use hotfuse_syntax::ast::{Expr, ExprKind, Stmt, StmtKind};

use super::build::is_variables;

pub(super) fn is_flag(test: &Expr) -> bool {
    match &test.kind {
        ExprKind::Name(_)
        | ExprKind::Int(_)
        | ExprKind::Float(_)
        | ExprKind::Bool(_)
        | ExprKind::None => true,
        ExprKind::Str(parts) => parts.is_empty(),
        ExprKind::Attribute { base: inner, .. } | ExprKind::Unary { operand: inner, .. } => {
            is_flag(inner)
        }
        ExprKind::Binary { left, right, .. } | ExprKind::Logical { left, right } => {
            is_flag(left) && is_flag(right)
        }
        ExprKind::Compare { first, rest } => {
            is_flag(first) && rest.iter().all(|(_, operand)| is_flag(operand))
        }
        ExprKind::Sequence(items) | ExprKind::Slice(items) => items.iter().all(is_flag),
        ExprKind::Subscript { base, indices } => {
            is_size(base) && is_flag(base) && indices.iter().all(is_flag)
        }
        ExprKind::Call { callee, arguments } => {
            callee.last_name().is_some_and(is_query)
                && is_flag(callee)
                && arguments.iter().all(|argument| is_flag(&argument.value))
        }
        _ => false,
    }
}

/// Whether a function of this name only answers a question.
fn is_query(name: &str) -> bool {
    matches!(
        name,
        "dim" | "getattr" | "hasattr" | "isinstance" | "len" | "numel" | "size" | "type"
    ) || name.starts_with("is_") && name != "is_nonzero"
}

fn is_size(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Call { callee, .. } => callee.last_name() == Some("size"),
        _ => expr.last_name() == Some("shape"),
    }
}

/// Whether `statement` only deletes variables, or only raises unless some sizes or flags fit.
pub(super) fn is_bookkeeping(statement: &Stmt) -> bool {
    match &statement.kind {
        StmtKind::Delete(targets) => targets.iter().all(is_variables),
        StmtKind::Assert { test, .. } => is_flag(test),
        StmtKind::If {
            branches,
            otherwise,
        } => match (&branches[..], &otherwise[..]) {
            ([(test, body)], []) => body.len() == 1 && raises(body) && is_flag(test),
            _ => false,
        },
        _ => false,
    }
}

pub(super) fn raises(block: &[Stmt]) -> bool {
    block
        .last()
        .is_some_and(|last| matches!(last.kind, StmtKind::Raise(_)))
}
