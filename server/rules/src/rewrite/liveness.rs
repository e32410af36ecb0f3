//! Finds the assignments that nothing will read once the root is replaced.

use hotfuse_semantic::flow::{Form, ValueId};
use hotfuse_syntax::TextRange;
use itertools::Itertools;

use super::effects::Effects;
use crate::function::FunctionModel;

#[derive(Default)]
pub(super) struct Dead {
    pub(super) statements: Vec<TextRange>,
    /// Indices into the flow's bindings.
    pub(super) bindings: Vec<usize>,
}

/// `replaced` is the text that goes, and `speller` knows what the new text reads.
pub(super) fn dead_statements(
    model: &FunctionModel<'_>,
    root: ValueId,
    replaced: TextRange,
    needed: &[usize],
    effects: &Effects<'_>,
) -> Dead {
    let flow = model.flow;
    let in_block = flow
        .bindings_before(root)
        .filter(|(_, binding)| binding.block == flow.value(root).block);
    let mut dead = Dead::default();
    // A statement is read only by later ones, so one pass backwards settles all.
    for statement in in_block
        .filter_map(|(_, binding)| binding.statement)
        .dedup()
        .filter(|statement| !statement.contains(replaced))
    {
        let is_gone = |range: TextRange| {
            replaced.contains(range) || dead.statements.iter().any(|gone| gone.contains(range))
        };
        let is_inside = |index: &usize| {
            flow.bindings[*index]
                .statement
                .is_some_and(|own| statement.contains(own))
        };
        let bindings = (0..flow.bindings.len()).filter(is_inside).collect_vec();
        if !flow
            .reads
            .iter()
            .any(|read| bindings.contains(&read.binding) && is_gone(read.range))
        {
            continue;
        }
        let is_unread = |heir: usize| {
            !needed.contains(&heir)
                && !flow.escaping.contains(&flow.bindings[heir].name)
                && flow.reads.iter().all(|read| {
                    read.binding != heir || is_gone(read.range) || statement.contains(read.range)
                })
        };
        let is_dead = |&binding: &usize| {
            heirs(model, binding, root)
                .into_iter()
                .all(|heir| dead.bindings.contains(&heir) || is_unread(heir))
        };
        if effects.is_removable(statement) && bindings.iter().all(is_dead) {
            dead.statements.push(statement);
            dead.bindings.extend(bindings);
        }
    }
    dead
}

/// `binding`, and the joins of paths through which it may be read. One that is `root` itself goes.
fn heirs(model: &FunctionModel<'_>, binding: usize, root: ValueId) -> Vec<usize> {
    let mut heirs = vec![binding];
    let mut next = 0;
    while let Some(&source) = heirs.get(next) {
        for (index, merge) in model.flow.bindings.iter().enumerate() {
            let is_replaced = merge.value == root
                && matches!(model.flow.value(root).form, Form::Statement(_))
                && merge.statement == Some(model.range(root));
            if merge.merges.contains(&source) && !is_replaced && !heirs.contains(&index) {
                heirs.push(index);
            }
        }
        next += 1;
    }
    heirs
}
