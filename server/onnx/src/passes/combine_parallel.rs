//! Replaces three or more layers that read the same input by one wide layer and a Split.

use std::sync::Arc;

use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::{Pass, Rewrite, Targets};
use crate::tensor::Tensor;

pub(super) const MATMUL: Pass = Pass {
    undoes: Some("split-qkv-matmul"),
    ..Pass::at(
        4,
        "combine-parallel-matmul",
        Rewrite::Node(matmul),
        "Combine three or more MatMuls or Gemms of one input",
    )
    .only(Targets::NotAscend)
};
pub(super) const CONV: Pass = Pass::at(
    4,
    "combine-parallel-conv",
    Rewrite::Node(conv),
    "Combine three or more Convs of one input",
)
.only(Targets::NotAscend);

const MIN_BRANCHES: usize = 3;

fn matmul(graph: &mut Graph, node: &Node) -> Option<()> {
    if node.is(Op::Gemm) && !node.flag("transA") {
        return with_biases(graph, node, usize::from(!node.flag("transB")));
    }
    node.require(Op::MatMul)?;
    let x = node.input(0)?;
    let (branches, weights) = branches(graph, node, 1)?;
    let axis = graph
        .rank(x)?
        .checked_sub(1)
        .filter(|_| weights[0].dims.len() == 2)?;
    let weight = graph.add_constant(Tensor::joined(&weights, 1)?);
    let wide = graph.emit(Op::MatMul, &[x, weight], []);
    distribute(
        graph,
        wide,
        axis,
        &branches,
        weights.iter().map(|weight| weight.dims[1]).collect(),
    )
}

fn conv(graph: &mut Graph, node: &Node) -> Option<()> {
    if !node.is(Op::Conv) || node.int("group").is_some_and(|group| group != 1) {
        return None;
    }
    with_biases(graph, node, 0)
}

/// Combines Gemms or Convs. Their output channels are on `axis` of the weights, and on axis 1 of
/// the results.
fn with_biases(graph: &mut Graph, node: &Node, axis: usize) -> Option<()> {
    let x = node.input(0)?;
    let (branches, weights) = branches(graph, node, axis)?;
    let bias = |(branch, weight): (&Arc<Node>, &Tensor)| match branch.input(2) {
        Some(bias) => graph
            .constant(bias)
            .filter(|bias| bias.dims == [weight.dims[axis]])
            .cloned(),
        None => Tensor::of_floats(weight.dtype, vec![], &[0.0])?.expanded(&[weight.dims[axis]]),
    };
    let biases: Vec<_> = branches
        .iter()
        .zip(&weights)
        .map(bias)
        .collect::<Option<_>>()?;
    let weight = Tensor::joined(&weights, axis)?;
    let bias = Tensor::joined(&biases, 0)?;
    let weight = graph.add_constant(weight);
    let bias = graph.add_constant(bias);
    let wide = graph.emit(node.op(), &[x, weight, bias], node.attributes_with([]));
    distribute(
        graph,
        wide,
        1,
        &branches,
        weights.iter().map(|weight| weight.dims[axis]).collect(),
    )
}

/// Finds the layers that can be combined with `node`, and their weights. They have the same
/// operator, input and attributes, and their weights differ in size only on `axis`.
fn branches(graph: &Graph, node: &Node, axis: usize) -> Option<(Vec<Arc<Node>>, Vec<Tensor>)> {
    let weight = |branch: &Node| {
        graph
            .constant(branch.input(1)?)
            .filter(|weight| weight.dims.len() > 1 && weight.len() > 0 && weight.dtype.is_float())
    };
    let others = |weight: &Tensor| [&weight.dims[..axis], &weight.dims[axis + 1..]].concat();
    let wanted = others(weight(node)?);
    let mut branches = Vec::new();
    let mut weights = Vec::new();
    for other in graph.users(node.input(0)?) {
        let is_alike = other.op() == node.op()
            && other.input(0) == node.input(0)
            && other.stored.attributes == node.stored.attributes;
        if is_alike
            && let Some(weight) = weight(&other)
            && others(weight) == wanted
        {
            weights.push(weight.clone());
            branches.push(other);
        }
    }
    let n_elements = weights
        .iter()
        .map(Tensor::len)
        .fold(0, usize::saturating_add);
    if branches.len() < MIN_BRANCHES || !graph.affords(weights[0].dtype, &[n_elements]) {
        return None;
    }
    Some((branches, weights))
}

/// Splits the result of the wide layer, and replaces each branch by its part.
fn distribute(
    graph: &mut Graph,
    wide: ValueId,
    axis: usize,
    branches: &[Arc<Node>],
    widths: Vec<usize>,
) -> Option<()> {
    let parts = graph.emit_split(wide, axis, &widths);
    for (branch, part) in branches.iter().zip(parts) {
        graph.replace(branch.output(), part);
    }
    Some(())
}
