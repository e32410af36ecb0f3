//! The top-level statements that a piece of code needs. Importing the file instead might start its training.

use std::collections::BTreeSet;

use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{FunctionId, Module, TextRange};

use super::references::{references, statement_text};

/// Those that bind `names`, and those that they need in turn.
pub(super) fn statements(module: &Module, names: &BTreeSet<String>) -> Vec<String> {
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
            pending.extend(globals_in(module, range));
        }
    }
    needed
        .into_iter()
        .map(|range| statement_text(module, range))
        .collect()
}

/// The names in `range` that mean something of the top level, or an import.
pub(super) fn globals_in(module: &Module, range: TextRange) -> Vec<String> {
    let found = references(&module.text()[range])
        .into_iter()
        .filter(|reference| {
            let at = TextRange::empty(range.start + reference.range.start);
            let name = reference.path[0];
            module.is_global(module.function_at(at), name)
                || module.imports().iter().any(|import| import.name == name)
        });
    found
        .map(|reference| reference.path[0].to_owned())
        .collect()
}

fn definitions(module: &Module, name: &str) -> Vec<TextRange> {
    let top = &module.function(FunctionId::MODULE).body;
    let defines =
        |statement: &&Stmt| matches!(&statement.kind, StmtKind::Define(defined) if defined == name);
    // An assignment under an `if` is most often the script's own work.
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
