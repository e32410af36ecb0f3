//! Removes empty tensors from the inputs of a Concat, because ATC's Concat can fail on them.

use itertools::Itertools;

use crate::dim::Dim;
use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::{Pass, Rewrite, Targets};
use crate::query::axis_in;

pub(crate) const PASS: Pass = Pass::by_name(
    "empty-slice-fix",
    Rewrite::Node(rewrite),
    "Take empty tensors out of Concats",
)
.known_as(10, "EmptySliceFix")
.only(Targets::Ascend);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Concat)?;
    let axis = graph
        .axis(node, 0)
        .map(|axis| axis as i64)
        .or(node.int("axis"))?;
    let is_empty = |value: ValueId| {
        let cuts = graph
            .producer(value, Op::Slice)
            .and_then(|slice| graph.cuts(&slice))
            .unwrap_or_default();
        let size = graph
            .shape(value)
            .and_then(|dims| dims.get(axis_in(axis, dims.len())?));
        size == Some(&Dim::Known(0))
            || cuts
                .iter()
                .any(|cut| cut.axis == axis && cut.step > 0 && cut.start == cut.end)
    };
    let kept = node
        .inputs
        .iter()
        .copied()
        .filter(|&input| !is_empty(input))
        .collect_vec();
    if kept.len() == node.inputs.len() || !keeps_shape(graph, node, &kept) {
        return None;
    }
    if let [only] = kept[..] {
        graph.replace(node.output(), only);
        return Some(());
    }
    graph.rebuild(node, Op::Concat, &kept, node.attributes_with([]))
}

/// Whether a Concat of only the `kept` inputs has the same shape as `concat`. If all inputs are
/// empty, the result takes its sizes from the first input, except on the concatenated axis.
/// Removing the first input can therefore change the shape.
fn keeps_shape(graph: &Graph, concat: &Node, kept: &[ValueId]) -> bool {
    let Some(&new_first) = kept.first() else {
        return false;
    };
    let old_first = concat.inputs[0];
    if new_first == old_first || kept.iter().any(|&part| graph.is_never_empty(part)) {
        return true;
    }
    let (Some(old), Some(new)) = (graph.shape(old_first), graph.shape(new_first)) else {
        return false;
    };
    let joined = graph.axis(concat, 0);
    old.iter()
        .zip(new)
        .positions(|(old, new)| old != new)
        .all(|axis| Some(axis) == joined)
}
