//! What flows into an excerpt from the rest of its function.

use std::collections::BTreeSet;

use hotfuse_ops::is_tensor_method;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use itertools::Itertools;

use crate::function::{FunctionModel, lists};
use crate::trial::excerpt::Excerpt;

/// What the variable `name` holds as the excerpt begins, and whether the old code reads that.
pub(super) fn entry_value(
    body: &FunctionModel<'_>,
    excerpt: &Excerpt,
    cuts: &[TextRange],
    name: &str,
    is_in_new: bool,
) -> Result<Option<(ValueId, bool)>, String> {
    let flow = body.flow;
    let is_live =
        |range: TextRange| excerpt.holds(range) && !cuts.iter().any(|cut| cut.contains(range));
    let reads = flow
        .reads
        .iter()
        .filter(|read| flow.bindings[read.binding].name == name && is_live(read.range));
    let mut pending = reads.map(|read| read.binding).collect_vec();
    let mut visited = BTreeSet::new();
    let mut outside = BTreeSet::new();
    while let Some(binding) = pending.pop() {
        if !is_internal(body, excerpt, binding) {
            outside.insert(flow.bindings[binding].value);
        } else if visited.insert(binding) {
            pending.extend(&flow.bindings[binding].merges);
        }
    }
    let last = excerpt
        .values(body)
        .into_iter()
        .rfind(|&id| body.is_own(id))
        .or(excerpt.values(body).pop());
    let mut in_force = last.into_iter().flat_map(|last| flow.bindings_before(last));
    let for_new = in_force.find(|&(index, binding)| {
        is_in_new && binding.name == name && !is_internal(body, excerpt, index)
    });
    let is_read_by_old = !outside.is_empty();
    outside.extend(for_new.map(|(_, binding)| binding.value));
    let value = outside
        .into_iter()
        .at_most_one()
        .map_err(|_| format!("`{name}` is assigned again among these steps"))?;
    Ok(value.map(|value| (value, is_read_by_old)))
}

/// Whether the excerpt itself makes this assignment.
pub(super) fn is_internal(body: &FunctionModel<'_>, excerpt: &Excerpt, binding_idx: usize) -> bool {
    let binding = &body.flow.bindings[binding_idx];
    match binding.statement {
        Some(statement) => excerpt.holds(statement),
        // Where paths join, or where a method has changed the variable in place.
        None => {
            let is_inside =
                |&merged: &usize| merged < binding_idx && is_internal(body, excerpt, merged);
            excerpt.holds(body.flow.value(binding.value).statement)
                || binding.merges.iter().any(is_inside)
        }
    }
}

/// Whether `range` calls a submodule, or anything else that is not torch's, Python's or a helper seen through.
pub(super) fn has_opaque_call(body: &FunctionModel<'_>, range: TextRange) -> bool {
    let is_opaque = |id: ValueId| match (
        body.op(id),
        body.flow.callee_path(id),
        body.flow.method_call(id),
    ) {
        _ if body.flow.value(id).layer.is_some() => true,
        (_, Some(path), _) => !lists(
            "builtins einops math numpy torch",
            path.split('.').next().unwrap_or_default(),
        ),
        (_, _, Some((receiver, name))) => {
            !is_tensor_method(name) && !body.kinds.of(receiver).is_tensor()
        }
        (Op::Call { .. }, ..) => !body
            .called_name(id)
            .is_some_and(|name| lists("abs float int len max min", name)),
        _ => false,
    };
    body.own_values()
        .filter(|&id| range.contains(body.range(id)))
        .any(is_opaque)
}
