//! Any two of Reshape, Flatten, Squeeze and Unsqueeze become one.

use itertools::Itertools;

use crate::graph::Graph;
use crate::infer::RESHAPES;
use crate::node::{Node, ValueId};
use crate::passes::dynamic_reshape::constant_target;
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
    let (x, output) = (inner.input(0)?, node.output());
    if graph.shape(x).is_some() && graph.shape(x) == graph.shape(output) {
        return graph.bypass(output, x);
    }
    // A 0 would copy a size of the tensor in between.
    let copies_nothing = |&target: &ValueId| {
        node.flag("allowzero") || graph.ints(target).is_some_and(|sizes| !sizes.contains(&0))
    };
    if let Some(target) = node.input(1).filter(|_| node.is("Reshape")).filter(copies_nothing) {
        return graph.rebuild(node, "Reshape", &[x, target], node.attributes_with([]));
    }
    let merged = match merged_axes(graph, &inner, node) {
        Some(axes) => graph.emit_on_axes(node.op(), x, &axes, vec![]),
        None => {
            graph.sole_producer(inner.output(), RESHAPES)?;
            let target = constant_target(graph.shape(x)?, graph.shape(output)?, false)?;
            graph.emit_reshape(x, &target)
        }
    };
    graph.replace(output, merged);
    Some(())
}

/// For two Squeezes or two Unsqueezes.
fn merged_axes(graph: &Graph, inner: &Node, outer: &Node) -> Option<Vec<usize>> {
    (inner.op() == outer.op() && outer.is("Squeeze Unsqueeze")).then_some(())?;
    let axes = |node: &Node| {
        let (listed, longer) =
            (graph.list(node, "axes", 1)?, if node.is("Squeeze") { node.input(0)? } else { node.output() });
        let rank =
            graph.rank(longer).or(listed.iter().all(|&axis| axis >= 0).then_some(usize::from(u16::MAX)))?;
        axes_in(&listed, rank).filter(|axes| !axes.is_empty())
    };
    let (long, short) =
        if outer.is("Squeeze") { (axes(inner)?, axes(outer)?) } else { (axes(outer)?, axes(inner)?) };
    let shifted = |&axis: &usize| (0..).filter(|at| !long.contains(at)).nth(axis);
    Some(short.iter().filter_map(shifted).chain(long.iter().copied()).sorted().collect())
}
