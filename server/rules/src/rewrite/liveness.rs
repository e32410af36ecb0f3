//! Finds the assignments that nothing will read once the root is replaced.

use hotfuse_python::TextRange;
use hotfuse_python::flow::ValueId;

use crate::body::Body;

/// Indices into the flow's bindings. `needed` are those that the replacement reads.
pub(super) fn dead_bindings(
    body: &Body<'_>,
    root: ValueId,
    needed: &[usize],
    is_pure: impl Fn(TextRange) -> bool,
) -> Vec<usize> {
    let (flow, root_value) = (&body.flow, body.flow.value(root));
    let mut gone = vec![root_value.range];
    let mut dead = Vec::new();
    // A statement is read only by later ones, so one pass backwards settles all.
    for (index, binding) in flow.bindings_before(root) {
        let Some(statement) = binding.statement else { continue };
        let is_gone = |range: TextRange| gone.iter().any(|gone| gone.contains(range));
        let fed_the_chain = flow.reads.iter().any(|read| read.binding == index && is_gone(read.range));
        if fed_the_chain
            && binding.block == root_value.block
            && !flow.escaping.contains(&binding.name)
            && is_pure(statement)
            && heirs(body, index).into_iter().all(|heir| {
                !needed.contains(&heir)
                    && flow.reads.iter().all(|read| read.binding != heir || is_gone(read.range))
            })
        {
            gone.push(statement);
            dead.push(index);
        }
    }
    dead
}

/// `binding`, and the joins of paths through which it may be read.
fn heirs(body: &Body<'_>, binding: usize) -> Vec<usize> {
    let mut heirs = vec![binding];
    let mut next = 0;
    while let Some(&source) = heirs.get(next) {
        for (index, merge) in body.flow.bindings.iter().enumerate() {
            if merge.merges.contains(&source) && !heirs.contains(&index) {
                heirs.push(index);
            }
        }
        next += 1;
    }
    heirs
}
