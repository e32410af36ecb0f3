//! Merges a Concat into the Concat that it feeds, if both join the same axis.

use itertools::Itertools;

use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::at(
    1,
    "merge-consecutive-concat",
    Rewrite::Node(rewrite),
    "Merge chains of Concats on one axis",
)
.known_as(3, "MergeConsecutiveConcat");

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Concat)?;
    let axis = |concat: &Node| {
        graph
            .axis(concat, 0)
            .map(|axis| axis as i64)
            .or(concat.int("axis"))
    };
    let spliced = |&input: &ValueId| match graph.sole_producer(input, Op::Concat) {
        Some(inner) if axis(&inner) == axis(node) => inner.inputs.clone(),
        _ => vec![input],
    };
    let inputs = node.inputs.iter().flat_map(spliced).collect_vec();
    if inputs == node.inputs {
        return None;
    }
    graph.rebuild(node, Op::Concat, &inputs, node.attributes_with([]))
}
