//! What a script sets up before its model runs.

mod blocks;
mod classes;
pub(super) mod compilation;
pub(super) mod data;
mod memory_format;
pub(super) mod threads;

use hotfuse_rewrite::blocks::{Lines, Statement};
use hotfuse_rewrite::{Change, Refusal};
use hotfuse_semantic::Truth;
use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{FunctionId, Import, TextRange};

use crate::function::FunctionModel;

/// The import after which to add the setting `name` of `package`. Returns `None` unless `model` is
/// the top level of the entry script and the file does not mention that setting.
fn place_for_setting(model: &FunctionModel<'_>, name: &str, package: &str) -> Option<TextRange> {
    if !is_entry(model) || model.module.mentions(name).next().is_some() {
        return None;
    }
    let import = first_import(model, package).or_else(|| first_import(model, "torch"))?;
    // An import under `try` or `if` may not run, and then the setting must not run either.
    if !import.is_top_level {
        return Some(import.statement);
    }
    // The setting goes after the imports that follow, but before any code that could use torch.
    let from_import = model
        .function()
        .body
        .iter()
        .skip_while(|statement| statement.range != import.statement);
    let last = from_import
        .take_while(|statement| matches!(statement.kind, StmtKind::Inert))
        .last()?;
    Some(last.range)
}

/// Whether `model` is the top level of the script that is run. If no profile names that script, any
/// top level that seems to run a network counts.
fn is_entry(model: &FunctionModel<'_>) -> bool {
    const SIGNS_OF_A_RUN: [&str; 8] = [
        "__name__", "backward", "fit", "main", "npu", "profile", "to", "train",
    ];

    if model.flow.function != FunctionId::MODULE {
        return false;
    }
    let runs_a_model = |statement: &Stmt| {
        // `logging.getLogger(__name__)` is in many files that are only imported.
        !matches!(statement.kind, StmtKind::Define(_) | StmtKind::Inert)
            && !model.text(statement.range).contains("getLogger")
            && model
                .module
                .names(statement.range)
                .any(|name| SIGNS_OF_A_RUN.contains(&name))
    };
    let by_profile = model
        .diagnosed()
        .map_or(Truth::Unknown, |diagnosed| diagnosed.is_entry);
    by_profile.or_guess(|| model.function().body.iter().any(runs_a_model))
}

/// The first import of `package` outside any function. An import that binds the package's own name
/// is preferred to an import of a submodule.
fn first_import<'a>(model: &FunctionModel<'a>, package: &str) -> Option<&'a Import> {
    let module = model.module;
    let is_outside_functions = |import: &Import| {
        import.is_top_level || module.function_at(import.statement) == FunctionId::MODULE
    };
    module
        .imports()
        .iter()
        .filter(|import| is_of_package(import, package) && is_outside_functions(import))
        .min_by_key(|import| (import.name != package, import.statement))
}

fn is_of_package(import: &Import, package: &str) -> bool {
    import.target.split('.').next() == Some(package)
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
