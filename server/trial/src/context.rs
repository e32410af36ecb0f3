//! Copies the top-level statements that a piece of code needs. A trial cannot import the file
//! instead, because importing a script might start its training.

use std::collections::BTreeSet;

use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{FunctionId, Module, TextRange};

use crate::indentation::statement_text;
use crate::references::{Reference, References};

/// The statements that bind `names`, and the statements that those need in turn.
pub(crate) fn statements(module: &Module, names: &BTreeSet<String>) -> Vec<String> {
    let references = References::of(module);
    let mut pending = Vec::from_iter(names.iter().cloned());
    let mut seen = BTreeSet::new();
    let mut needed = BTreeSet::new();
    while let Some(name) = pending.pop() {
        if !seen.insert(name.clone()) {
            continue;
        }
        needed.extend(
            module
                .imports()
                .iter()
                .filter(|import| import.name == name)
                .map(|import| import.statement),
        );
        for range in definitions(module, &name) {
            needed.insert(range);
            pending.extend(globals_in(module, &references, range));
        }
    }
    needed
        .into_iter()
        .map(|range| statement_text(module, range))
        .collect()
}

/// The names in `range` that refer to a global or an import. `references` are those of `module`.
pub(crate) fn globals_in(
    module: &Module,
    references: &References,
    range: TextRange,
) -> Vec<String> {
    let is_global = |Reference { name, range, .. }: &&Reference| {
        module.is_global(module.function_at(*range), name)
            || module.imports().iter().any(|import| import.name == *name)
    };
    references
        .within(range)
        .filter(is_global)
        .map(|reference| reference.name.clone())
        .collect()
}

fn definitions(module: &Module, name: &str) -> Vec<TextRange> {
    let top = &module.function(FunctionId::MODULE).body;
    let defines =
        |statement: &&Stmt| matches!(&statement.kind, StmtKind::Define(defined) if defined == name);
    // Only assignments directly at the top level count. An assignment under an `if` usually belongs
    // to the script's main program, which must not run.
    let assigns = |statement: &&Stmt| match &statement.kind {
        StmtKind::Assign { targets, .. } => targets
            .iter()
            .any(|target| target.bound_names().contains(&name)),
        _ => false,
    };
    let found = Stmt::walk(top)
        .into_iter()
        .filter(defines)
        .chain(top.iter().filter(assigns));
    found.map(|statement| statement.range).collect()
}
