//! Folds a factor and a shift for each channel into the weight and the bias of the preceding layer.

use std::sync::Arc;

use itertools::Itertools;

use crate::dtype::DType;
use crate::graph::Graph;
use crate::node::{ABSENT, Node};
use crate::op::Op;
use crate::passes::patterns::{Affine, batch_norm_affine};
use crate::passes::{Pass, Rewrite};
use crate::tensor::Tensor;

pub(super) const PASS: Pass = Pass::at(
    3,
    "fold-scale",
    Rewrite::Node(rewrite),
    "Fold BatchNormalization, or a Mul or Add by channel, into Conv, ConvTranspose, Gemm or BatchNormalization",
);

const LAYERS: &[Op] = &[
    Op::Conv,
    Op::ConvTranspose,
    Op::Gemm,
    Op::BatchNormalization,
];

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require([Op::BatchNormalization, Op::Mul, Op::Div, Op::Add, Op::Sub])?;
    let (layer, Affine { factors, shifts }) = affine(graph, node)?;
    let weight = graph
        .constant(layer.input(1)?)
        .filter(|weight| weight.dtype == DType::FLOAT)?;
    let n_channels = n_channels(graph, &layer)?;
    let are_finite = factors.iter().chain(&shifts).all(|value| value.is_finite());
    if factors.len() != n_channels || !are_finite {
        return None;
    }

    let biases = match layer.input(2) {
        Some(bias) => graph.constant(bias)?.expanded(&[1, n_channels])?.floats()?,
        None => vec![0.0; n_channels],
    };
    let beta = layer.float("beta").unwrap_or(1.0);
    let biases = (0..n_channels)
        .map(|at| beta * biases[at] * factors[at] + shifts[at])
        .collect_vec();
    let bias = Tensor::of_floats(DType::FLOAT, vec![n_channels], &biases)?;

    let mut inputs = layer.inputs.clone();
    if factors.iter().any(|&factor| factor != 1.0) {
        let scaled = scaled(&layer, weight, &factors)?;
        inputs[1] = graph.add_constant(scaled);
    }
    inputs.resize(inputs.len().max(3), ABSENT);
    inputs[2] = graph.add_constant(bias);
    graph.rebuild(
        node,
        layer.op(),
        &inputs,
        layer.attributes_without(&["beta"]),
    )
}

/// The layer that feeds `node`, and what `node` does to each of that layer's channels.
fn affine(graph: &Graph, node: &Node) -> Option<(Arc<Node>, Affine)> {
    let layer = |value| {
        graph
            .sole_producer(value, LAYERS)
            .filter(|layer| layer.outputs.len() == 1)
    };
    if node.is(Op::BatchNormalization) {
        return Some((layer(node.input(0)?)?, batch_norm_affine(graph, node)?));
    }
    let (layer, operand) = node
        .operand_orders()
        .find_map(|(x, other)| Some((layer(x)?, graph.constant(other)?)))?;
    let rank = graph.rank(layer.output()).or_else(|| {
        graph.rank(
            layer
                .input(1)
                .filter(|_| !layer.is(Op::BatchNormalization))?,
        )
    })?;
    let mut by_channel = vec![1; rank];
    *by_channel.get_mut(1)? = n_channels(graph, &layer)?;
    let values = operand.expanded(&by_channel)?.floats()?;
    let all = |value| vec![value; values.len()];
    let (factors, shifts) = match node.op() {
        Op::Mul => (values.clone(), all(0.0)),
        Op::Div => (values.iter().map(|value| value.recip()).collect(), all(0.0)),
        Op::Add => (all(1.0), values.clone()),
        _ => (all(1.0), values.iter().map(|value| -value).collect()),
    };
    Some((layer, Affine { factors, shifts }))
}

/// The number of the layer's output channels.
fn n_channels(graph: &Graph, layer: &Node) -> Option<usize> {
    let dims = &graph.constant(layer.input(1)?)?.dims;
    let count = match layer.op() {
        Op::ConvTranspose => dims
            .get(1)?
            .checked_mul(usize::try_from(layer.int("group").unwrap_or(1)).ok()?)?,
        Op::Gemm => *dims.get(usize::from(!layer.flag("transB")))?,
        Op::BatchNormalization if dims.len() != 1 => return None,
        _ => *dims.first()?,
    };
    (1..=graph.constant(layer.input(1)?)?.len())
        .contains(&count)
        .then_some(count)
}

/// The layer's weight, with each output channel multiplied by its factor.
fn scaled(layer: &Node, weight: &Tensor, factors: &[f64]) -> Option<Tensor> {
    match (layer.op(), &weight.dims[..]) {
        // The weight has the shape [input channels, output channels of one group, ...].
        (Op::ConvTranspose, &[n_inputs, n_outputs, ..]) => {
            let n_groups = factors.len() / n_outputs;
            let n_runs = Some(n_inputs / n_groups * n_outputs)
                .filter(|&count| count > 0 && n_inputs % n_groups == 0)?;
            weight.scaled(weight.len() / (n_inputs * n_outputs), |run| {
                factors[run / n_runs * n_outputs + run % n_outputs]
            })
        }
        (Op::Gemm, _) if !layer.flag("transB") => {
            weight.scaled(1, |at| factors[at % factors.len()])
        }
        _ => weight.scaled(weight.len() / factors.len(), |run| factors[run]),
    }
}
