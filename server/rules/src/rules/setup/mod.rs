//! What a script sets up before its model runs.

pub(super) mod compilation;
pub(super) mod data;
pub(super) mod threads;

use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{FunctionId, Import, TextRange};

use crate::function::{FunctionModel, lists};
use crate::rewrite::blocks::{Lines, Statement};
use crate::rewrite::{Change, Refusal};

/// Whether this is the top level of the script that is run.
fn is_entry(model: &FunctionModel<'_>) -> bool {
    let trains = |statement: &Stmt| {
        !matches!(statement.kind, StmtKind::Define(_) | StmtKind::Inert)
            && model
                .module
                .names(statement.range)
                .any(|name| lists("__name__ backward fit main npu profile to train", name))
            && !model.text(statement.range).contains("getLogger")
    };
    let by_profile = model.diagnosed().and_then(|diagnosed| diagnosed.is_entry);
    model.flow.function == FunctionId::MODULE
        && by_profile.unwrap_or_else(|| model.function().body.iter().any(trains))
}

/// The import after which a setting of `package` should go: before any other code can use torch.
fn last_import(model: &FunctionModel<'_>, package: &str) -> Option<TextRange> {
    let is_of = |import: &&Import, package: &str| {
        import.target.split('.').next() == Some(package)
            && model.module.function_at(import.statement) == FunctionId::MODULE
    };
    let first = |package| {
        model
            .module
            .imports()
            .iter()
            .filter(|import| is_of(import, package))
            .min_by_key(|import| (import.name != package, import.statement))
    };
    let import = first(package).or_else(|| first("torch"))?;
    // An import under `try` or `if` may not run, and the setting must share its fate.
    if !import.is_top_level {
        return Some(import.statement);
    }
    let following = model
        .function()
        .body
        .iter()
        .skip_while(|statement| statement.range != import.statement);
    following
        .take_while(|statement| matches!(statement.kind, StmtKind::Inert))
        .last()
        .map(|statement| statement.range)
}

/// Whether an import is under a `try` or an `if`, and so may not run.
fn is_optional(model: &FunctionModel<'_>, import: TextRange) -> bool {
    model.module.position(import.start).column > 1
}

fn insert_after(
    model: &FunctionModel<'_>,
    import: TextRange,
    statements: &[Statement],
) -> Result<Change, Refusal> {
    let mut lines = Lines::after(model.module, FunctionId::MODULE, import)?;
    if !is_optional(model, import) {
        lines = lines.source(0, "");
    }
    for statement in statements {
        lines = lines.statement(0, statement);
    }
    Ok(lines.replacing(TextRange::empty(model.module.full_lines(import).end)))
}
