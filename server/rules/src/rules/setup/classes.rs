//! How the classes of one file build each other.

use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{ClassId, FunctionKind, Module, TextRange};

/// Whether the file builds `class` in a loop, and no other such block holds it. A class that itself
/// builds a row of blocks yields to those.
pub(super) fn is_outermost_repeated(module: &Module, class: ClassId) -> bool {
    let is_block = |class| is_repeated(module, class) && !is_stack(module, class);
    let holds_it = |other| other != class && parts_of(module, other).contains(&class);
    is_block(class)
        && !module
            .classes()
            .any(|(other, _)| is_block(other) && holds_it(other))
}

/// `class`, and the classes of the file that it names, directly or through others.
pub(super) fn parts_of(module: &Module, class: ClassId) -> Vec<ClassId> {
    let mut parts = vec![class];
    let mut n_searched = 0;
    while let Some(&part) = parts.get(n_searched) {
        for (other, named) in module.classes() {
            if !parts.contains(&other) && module.is_mentioned(&named.name, module.class(part).range)
            {
                parts.push(other);
            }
        }
        n_searched += 1;
    }
    parts
}

fn is_repeated(module: &Module, class: ClassId) -> bool {
    repeated_calls(module, class).next().is_some()
}

fn is_stack(module: &Module, class: ClassId) -> bool {
    let range = module.class(class).range;
    let mut others = module.classes().filter(|&(other, _)| other != class);
    others.any(|(other, _)| repeated_calls(module, other).any(|call| range.contains(call)))
}

/// The calls of `class` that fill a container of modules, in a loop or a comprehension.
fn repeated_calls(module: &Module, class: ClassId) -> impl Iterator<Item = TextRange> {
    module.mentions(&module.class(class).name).filter(|&name| {
        if !module.text()[name.end..].starts_with('(') {
            return false;
        }
        let function = module.function(module.function_at(name));
        let is_comprehension = function.kind == FunctionKind::Comprehension;
        let builder = match function.parent {
            Some(parent) if is_comprehension => module.function(parent),
            _ => function,
        };
        let repeats_it = |statement: &&Stmt| {
            matches!(statement.kind, StmtKind::Loop { .. }) && statement.range.contains(name)
        };
        let has_container = ["ModuleList", "ModuleDict", "Sequential"]
            .iter()
            .any(|container| module.is_mentioned(container, builder.range));
        has_container && (is_comprehension || Stmt::walk(&function.body).iter().any(repeats_it))
    })
}
