//! Three or more layers on one input become one wide layer and a Split.

use std::sync::Arc;

use crate::graph::Graph;
use crate::node::{Node, ValueId};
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
    if node.is("Gemm") && !node.flag("transA") {
        return with_biases(graph, node, usize::from(!node.flag("transB")));
    }
    node.require("MatMul")?;
    let x = node.input(0)?;
    let (branches, weights) = branches(graph, node, 1)?;
    let axis = graph
        .rank(x)?
        .checked_sub(1)
        .filter(|_| weights[0].dims.len() == 2)?;
    let weight = graph.add_constant(Tensor::joined(&weights, 1)?);
    let wide = graph.emit("MatMul", &[x, weight], []);
    distribute(
        graph,
        wide,
        axis,
        &branches,
        weights.iter().map(|weight| weight.dims[1]).collect(),
    )
}

fn conv(graph: &mut Graph, node: &Node) -> Option<()> {
    (node.is("Conv") && node.int("group").is_none_or(|group| group == 1)).then_some(())?;
    with_biases(graph, node, 0)
}

/// The weights have their outputs on `axis`, and the results have them on axis 1.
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
    let [weight, bias] = [Tensor::joined(&weights, axis)?, Tensor::joined(&biases, 0)?]
        .map(|tensor| graph.add_constant(tensor));
    let wide = graph.emit(node.op(), &[x, weight, bias], node.attributes_with([]));
    distribute(
        graph,
        wide,
        1,
        &branches,
        weights.iter().map(|weight| weight.dims[axis]).collect(),
    )
}

/// The nodes like `node` on its input, and their weights, which differ in size only on `axis`.
fn branches(graph: &Graph, node: &Node, axis: usize) -> Option<(Vec<Arc<Node>>, Vec<Tensor>)> {
    let weight = |branch: &Node| {
        graph
            .constant(branch.input(1)?)
            .filter(|weight| weight.dims.len() > 1 && weight.len() > 0 && weight.dtype.is_float())
    };
    let others = |weight: &Tensor| [&weight.dims[..axis], &weight.dims[axis + 1..]].concat();
    let wanted = others(weight(node)?);
    let (branches, weights): (Vec<_>, Vec<_>) = (graph.users(node.input(0)?).into_iter())
        .filter(|other| {
            other.op() == node.op()
                && other.input(0) == node.input(0)
                && other.stored.attributes == node.stored.attributes
        })
        .filter_map(|other| {
            Some((
                other.clone(),
                weight(&other)
                    .filter(|weight| others(weight) == wanted)?
                    .clone(),
            ))
        })
        .unzip();
    let n_elements = weights
        .iter()
        .map(Tensor::len)
        .fold(0, usize::saturating_add);
    (branches.len() >= MIN_BRANCHES && graph.affords(weights[0].dtype, &[n_elements]))
        .then_some((branches, weights))
}

fn distribute(
    graph: &mut Graph,
    wide: ValueId,
    axis: usize,
    branches: &[Arc<Node>],
    widths: Vec<usize>,
) -> Option<()> {
    let parts = graph.emit_split(wide, axis, &widths);
    branches
        .iter()
        .zip(parts)
        .for_each(|(branch, part)| graph.replace(branch.output(), part));
    Some(())
}
