//! Turns a Constant node into an initializer.

use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::at(
    0,
    "constant-to-initializer",
    Rewrite::Node(rewrite),
    "Store Constant nodes as initializers",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    let output = &graph[node.output()];
    if !node.is(Op::Constant) || output.tensor.is_none() || output.is_output {
        return None;
    }
    // A value that has a tensor and no producer is written as an initializer.
    graph.remove(node);
    Some(())
}
