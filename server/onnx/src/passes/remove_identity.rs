//! Removes Identity nodes, and Dropout nodes that are not in training mode.

use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::at(
    0,
    "remove-identity",
    Rewrite::Node(rewrite),
    "Remove Identity and inference Dropout",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require([Op::Identity, Op::Dropout])?;
    let may_train = node
        .input(2)
        .is_some_and(|mode| graph.ints(mode) != Some(vec![0]));
    if may_train || node.outputs.iter().skip(1).any(|&mask| graph.is_used(mask)) {
        return None;
    }
    graph.bypass(node.output(), node.input(0)?)
}
