//! Replaces Gathers of separate ranges of one tensor by one Split.

use foldhash::HashMap;
use itertools::Itertools;

use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::{Pass, Rewrite, Targets};
use crate::query::axis_in;

pub(crate) const PASS: Pass = Pass::at(
    4,
    "gather-to-split",
    Rewrite::Node(rewrite),
    "Replace Gathers of separate ranges by one Split",
)
.known_as(12, "GatherToSplit")
.only(Targets::Ascend);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Gather)?;
    // Gathers of shapes run on the host, where a Split gains nothing.
    let x = node
        .input(0)
        .filter(|&x| graph[x].producer.is_some() && graph.contents(x).is_none())?;
    let axis = graph.axis(node, 0)?;
    let gathers = graph.users(x);
    let size = graph.shape(x)?[axis].size()?;
    let ranges: Vec<_> = gathers
        .iter()
        .map(|gather| gathered_range(graph, gather, x, axis, size))
        .collect::<Option<_>>()?;

    let distinct = ranges.iter().copied().sorted().dedup().collect_vec();
    let overlap = distinct.iter().tuple_windows().any(|(a, b)| a.1 > b.0);
    if distinct.len() < 2 || overlap {
        return None;
    }

    let bounds = distinct
        .iter()
        .flat_map(|&(start, end)| [start, end])
        .chain([0, size])
        .sorted()
        .dedup()
        .collect_vec();
    let parts = graph.emit_split(
        x,
        axis,
        &bounds
            .iter()
            .tuple_windows()
            .map(|(a, b)| b - a)
            .collect_vec(),
    );
    let mut parts: HashMap<_, _> = bounds.into_iter().zip(parts).collect();
    for (gather, (start, _)) in gathers.iter().zip(ranges) {
        let part = parts[&start];
        let is_scalar = graph.rank(gather.inputs[1]) == Some(0);
        let result = if is_scalar {
            graph.emit_on_axes(Op::Squeeze, part, &[axis], vec![])
        } else {
            part
        };
        graph.replace(gather.output(), result);
        // `replace` may have handed the Split's output over to the Gather's value, which a later
        // Gather of the same range must then read.
        if graph[part].producer.is_none() {
            parts.insert(start, gather.output());
        }
    }
    Some(())
}

/// The start and the end of the range that `gather` takes from an axis of `x` of length `size`.
/// `None` unless the node is such a Gather, with constant and consecutive indices.
fn gathered_range(
    graph: &Graph,
    gather: &Node,
    x: ValueId,
    axis: usize,
    size: usize,
) -> Option<(usize, usize)> {
    if !gather.is(Op::Gather) || gather.input(0) != Some(x) || graph.axis(gather, 0) != Some(axis) {
        return None;
    }
    let listed = graph
        .constant(gather.input(1)?)
        .filter(|indices| indices.dims.len() <= 1)?
        .ints()?;
    let indices: Vec<_> = listed
        .into_iter()
        .map(|index| axis_in(index, size))
        .collect::<Option<_>>()?;
    if indices.iter().tuple_windows().any(|(a, b)| a + 1 != *b) {
        return None;
    }
    Some((*indices.first()?, indices.last()? + 1))
}
