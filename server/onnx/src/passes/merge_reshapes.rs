//! Merges any two consecutive Reshape, Flatten, Squeeze or Unsqueeze nodes into one.

use itertools::Itertools;

use crate::dim::Dim;
use crate::graph::Graph;
use crate::infer::RESHAPES;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::dynamic_reshape::with_constant_target;
use crate::passes::{Pass, Rewrite};
use crate::query::axes_in;

pub(super) const PASS: Pass = Pass::at(
    1,
    "merge-reshapes",
    Rewrite::Node(rewrite),
    "Merge chains of Reshape, Flatten, Squeeze and Unsqueeze",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(RESHAPES)?;
    let inner = graph.producer(node.input(0)?, RESHAPES)?;
    let x = inner.input(0)?;
    let output = node.output();
    if graph.shape(x).is_some() && graph.shape(x) == graph.shape(output) {
        return graph.bypass(output, x);
    }
    if let Some(target) = node
        .input(1)
        .filter(|&target| ignores_source_shape(graph, node, target))
    {
        return graph.rebuild(node, Op::Reshape, &[x, target], node.attributes_with([]));
    }
    let merged = match merged_axes(graph, &inner, node) {
        Some(axes) => graph.emit_on_axes(node.op(), x, &axes, vec![]),
        None => {
            graph.sole_producer(inner.output(), RESHAPES)?;
            with_constant_target(graph, x, output)?
        }
    };
    graph.replace(output, merged);
    Some(())
}

/// Whether a Reshape gives the same shape whatever the shape of its input. A 0 in the target would
/// copy a size of the input. With `allowzero`, a 0 instead changes what a -1 means.
fn ignores_source_shape(graph: &Graph, node: &Node, target: ValueId) -> bool {
    let Some(entries) = graph.contents(target).filter(|_| node.is(Op::Reshape)) else {
        return false;
    };
    let has_no_zero = entries
        .iter()
        .all(|entry| *entry == Dim::Known(-1) || graph.forced.is_positive(entry));
    has_no_zero || (node.flag("allowzero") && entries.iter().all(Dim::is_never_negative))
}

/// The axes of the one node that does the work of two Squeezes, or of two Unsqueezes.
fn merged_axes(graph: &Graph, inner: &Node, outer: &Node) -> Option<Vec<usize>> {
    if inner.op() != outer.op() || !outer.is([Op::Squeeze, Op::Unsqueeze]) {
        return None;
    }
    let axes = |node: &Node| {
        let listed = graph.list(node, "axes", 1)?;
        let longer = if node.is(Op::Squeeze) {
            node.input(0)?
        } else {
            node.output()
        };
        let rank = match graph.rank(longer) {
            Some(rank) => rank,
            // Axes that count from the front mean the same at any rank.
            None if listed.iter().all(|&axis| axis >= 0) => usize::from(u16::MAX),
            None => return None,
        };
        axes_in(&listed, rank).filter(|axes| !axes.is_empty())
    };
    // `long` counts axes in the tensor of the highest rank, and `short` in the tensor between the
    // two nodes.
    let (long, short) = if outer.is(Op::Squeeze) {
        (axes(inner)?, axes(outer)?)
    } else {
        (axes(outer)?, axes(inner)?)
    };
    let shifted = |&axis: &usize| (0..).filter(|at| !long.contains(at)).nth(axis);
    Some(
        short
            .iter()
            .filter_map(shifted)
            .chain(long.iter().copied())
            .sorted()
            .collect(),
    )
}
