//! Nodes whose inputs are all constants.

use crate::fold::evaluate;
use crate::graph::Graph;
use crate::node::Node;
use crate::passes::{Pass, Rewrite};
use crate::tensor::Tensor;

pub(super) const PASS: Pass = Pass::at(
    2,
    "fold-constants",
    Rewrite::Node(rewrite),
    "Compute what depends only on constants",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    // A fold upstream may have just made this node's shape known.
    if node.reads().any(|value| graph.constant(value).is_some()) || node.is("Shape Size") {
        graph.infer(node);
    }
    let results = evaluate(graph, node).or_else(|| Some(vec![known_contents(graph, node)?]))?;
    for (&output, tensor) in node.outputs.iter().zip(results) {
        let constant = graph.add_constant(tensor);
        graph.replace(output, constant);
    }
    Some(())
}

/// Such as the Shape of a tensor whose sizes are all fixed, or one fixed size among others.
fn known_contents(graph: &Graph, node: &Node) -> Option<Tensor> {
    let output =
        Some(node.output()).filter(|_| node.outputs.len() == 1 && !node.is("Constant Identity"))?;
    Tensor::of_ints(
        graph.dtype(output)?,
        graph.sizes(output)?,
        &graph.ints(output)?,
    )
}
