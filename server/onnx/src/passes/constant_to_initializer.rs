//! A Constant node becomes an initializer.

use crate::graph::Graph;
use crate::node::Node;
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::at(
    0,
    "constant-to-initializer",
    Rewrite::Node(rewrite),
    "Store Constant nodes as initializers",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    let output = &graph[node.output()];
    (node.is("Constant") && output.tensor.is_some() && !output.is_output)
        .then(|| graph.remove(node))
}
