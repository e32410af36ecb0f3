//! What a script sets up before its model runs.

pub(super) mod compilation;
pub(super) mod data;
pub(super) mod threads;

use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{FunctionId, Import, TextRange};

use crate::function::{FunctionModel, lists};
use crate::rewrite::blocks::Lines;
use crate::rewrite::{Change, Refusal};

/// Whether this is the top level of the script that is run.
fn is_entry(body: &FunctionModel<'_>) -> bool {
    let trains = |statement: &Stmt| {
        !matches!(statement.kind, StmtKind::Define(_) | StmtKind::Inert)
            && body
                .module
                .names(statement.range)
                .any(|name| lists("__name__ backward fit main npu profile to train", name))
            && !body.text(statement.range).contains("getLogger")
    };
    let by_profile = body.diagnosed().and_then(|diagnosed| diagnosed.is_entry);
    body.flow.function == FunctionId::MODULE
        && by_profile.unwrap_or_else(|| body.function().body.iter().any(trains))
}

/// The import after which a setting of `package` should go: before any other code can use torch.
fn last_import(body: &FunctionModel<'_>, package: &str) -> Option<TextRange> {
    let is_of = |import: &&Import, package: &str| {
        import.target.split('.').next() == Some(package)
            && body.module.function_at(import.statement) == FunctionId::MODULE
    };
    let first = |package| {
        body.module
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
    let following = body
        .function()
        .body
        .iter()
        .skip_while(|statement| statement.range != import.statement);
    following
        .take_while(|statement| matches!(statement.kind, StmtKind::Inert))
        .last()
        .map(|statement| statement.range)
}

fn insert_after(
    body: &FunctionModel<'_>,
    import: TextRange,
    statements: &[&str],
) -> Result<Change, Refusal> {
    let lines = Lines::beside(body.module, FunctionId::MODULE, import)?;
    let is_nested = body.module.position(import.start).column > 1;
    let lines = if is_nested {
        lines
    } else {
        lines.source(0, "")
    };
    let end = TextRange::empty(body.module.full_lines(import).end);
    // That import has added `torch.npu`; naming torch_npu would import it a second time, unguarded.
    let spelled = |statement: &str| {
        if is_nested {
            statement.replace("torch_npu.npu.", "torch.npu.")
        } else {
            statement.to_owned()
        }
    };
    Ok(statements
        .iter()
        .fold(lines, |lines, statement| lines.code(0, &spelled(statement)))
        .replacing(end))
}
