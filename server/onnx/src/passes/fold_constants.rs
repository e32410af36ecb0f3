//! Replaces a node whose result is known in advance by a constant.

use crate::fold::evaluate;
use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite};
use crate::tensor::Tensor;

pub(super) const PASS: Pass = Pass::at(
    2,
    "fold-constants",
    Rewrite::Node(rewrite),
    "Compute what depends only on constants",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    // Folding one of the node's inputs may have just made the node's shape known.
    if node.reads().any(|value| graph.constant(value).is_some()) || node.is([Op::Shape, Op::Size]) {
        graph.infer(node);
    }
    let results = evaluate(graph, node).or_else(|| Some(vec![known_contents(graph, node)?]))?;
    for (&output, tensor) in node.outputs.iter().zip(results) {
        let constant = graph.add_constant(tensor);
        graph.replace(output, constant);
    }
    Some(())
}

/// The output of a node whose inputs are not constant, but whose elements inference knows. An
/// example is the Shape of a tensor with fixed sizes.
fn known_contents(graph: &Graph, node: &Node) -> Option<Tensor> {
    if node.outputs.len() != 1 || node.is([Op::Constant, Op::Identity]) {
        return None;
    }
    let output = node.output();
    Tensor::of_ints(
        graph.dtype(output)?,
        graph.sizes(output)?,
        &graph.ints(output)?,
    )
}
