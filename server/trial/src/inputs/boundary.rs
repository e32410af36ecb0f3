//! What flows into an excerpt from the rest of its function.

use std::collections::BTreeSet;

use hotfuse_ops::is_tensor_method;
use hotfuse_rules::FunctionModel;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use itertools::Itertools;

use crate::excerpt::Excerpt;

/// The value that the variable `name` holds when the excerpt begins, and whether the old code reads
/// it. `cuts` are the calls that have been replaced by inputs.
pub(super) fn entry_value(
    model: &FunctionModel<'_>,
    excerpt: &Excerpt,
    cuts: &[TextRange],
    name: &str,
    is_in_new: bool,
) -> Result<Option<(ValueId, bool)>, String> {
    let flow = model.flow;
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
        if !is_internal(model, excerpt, binding) {
            outside.insert(flow.bindings[binding].value);
        } else if visited.insert(binding) {
            pending.extend(&flow.bindings[binding].merges);
        }
    }
    let last = excerpt
        .values(model)
        .into_iter()
        .rfind(|&id| model.is_own(id))
        .or(excerpt.values(model).pop());
    let mut in_force = last.into_iter().flat_map(|last| flow.bindings_before(last));
    let for_new = in_force.find(|&(index, binding)| {
        is_in_new && binding.name == name && !is_internal(model, excerpt, index)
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
pub(super) fn is_internal(
    model: &FunctionModel<'_>,
    excerpt: &Excerpt,
    binding_idx: usize,
) -> bool {
    let binding = &model.flow.bindings[binding_idx];
    match binding.statement {
        Some(statement) => excerpt.holds(statement),
        // A binding has no statement if it comes from two paths that join, or from a method that
        // changed the value in place.
        None => {
            let is_inside =
                |&merged: &usize| merged < binding_idx && is_internal(model, excerpt, merged);
            excerpt.holds(model.flow.value(binding.value).statement)
                || binding.merges.iter().any(is_inside)
        }
    }
}

/// Whether `range` has a call that cannot run in a trial. A trial can call only torch, Python's own
/// functions and helpers whose source is known. It cannot call a submodule.
pub(super) fn has_opaque_call(model: &FunctionModel<'_>, range: TextRange) -> bool {
    let is_opaque = |id: ValueId| match (
        model.op(id),
        model.flow.callee_path(id),
        model.flow.method_call(id),
    ) {
        _ if model.flow.value(id).layer.is_some() => true,
        (_, Some(path), _) => {
            let package = path.split('.').next().unwrap_or_default();
            !matches!(package, "builtins" | "einops" | "math" | "numpy" | "torch")
        }
        (_, _, Some((receiver, name))) => {
            !is_tensor_method(name) && !model.kinds.of(receiver).is_tensor()
        }
        (Op::Call { .. }, ..) => !model
            .called_name(id)
            .is_some_and(|name| matches!(name, "abs" | "float" | "int" | "len" | "max" | "min")),
        _ => false,
    };
    model
        .own_values()
        .filter(|&id| range.contains(model.range(id)))
        .any(is_opaque)
}
