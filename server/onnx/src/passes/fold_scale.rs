//! A factor and a shift for each channel go into the weights of the node before.

use std::sync::Arc;

use itertools::Itertools;

use crate::dtype::DType;
use crate::graph::Graph;
use crate::node::{ABSENT, Node};
use crate::passes::patterns::batch_norm_affine;
use crate::passes::{Pass, Rewrite};
use crate::tensor::Tensor;

pub(super) const PASS: Pass = Pass::at(
    3,
    "fold-scale",
    Rewrite::Node(rewrite),
    "Fold BatchNormalization, or a Mul or Add by channel, into Conv, ConvTranspose, Gemm or BatchNormalization",
);

const LAYERS: &str = "Conv ConvTranspose Gemm BatchNormalization";

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require("BatchNormalization Mul Div Add Sub")?;
    let (layer, (factors, shifts)) = affine(graph, node)?;
    let weight = graph
        .constant(layer.input(1)?)
        .filter(|weight| weight.dtype == DType::FLOAT)?;
    let n_channels = n_channels(graph, &layer)?;
    (factors.len() == n_channels && factors.iter().chain(&shifts).all(|value| value.is_finite()))
        .then_some(())?;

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

type Affine = (Vec<f64>, Vec<f64>);

fn affine(graph: &Graph, node: &Node) -> Option<(Arc<Node>, Affine)> {
    let layer = |value| {
        graph
            .sole_producer(value, LAYERS)
            .filter(|layer| layer.outputs.len() == 1)
    };
    if node.is("BatchNormalization") {
        return Some((layer(node.input(0)?)?, batch_norm_affine(graph, node)?));
    }
    let (layer, operand) = node
        .operand_orders()
        .find_map(|(x, other)| Some((layer(x)?, graph.constant(other)?)))?;
    let rank = graph
        .rank(layer.output())
        .or_else(|| graph.rank(layer.input(1).filter(|_| !layer.is("BatchNormalization"))?))?;
    let mut by_channel = vec![1; rank];
    *by_channel.get_mut(1)? = n_channels(graph, &layer)?;
    let values = operand.expanded(&by_channel)?.floats()?;
    let all = |value| vec![value; values.len()];
    let affine = match node.op() {
        "Mul" => (values.clone(), all(0.0)),
        "Div" => (values.iter().map(|value| value.recip()).collect(), all(0.0)),
        "Add" => (all(1.0), values.clone()),
        _ => (all(1.0), values.iter().map(|value| -value).collect()),
    };
    Some((layer, affine))
}

fn n_channels(graph: &Graph, layer: &Node) -> Option<usize> {
    let dims = &graph.constant(layer.input(1)?)?.dims;
    let count = match layer.op() {
        "ConvTranspose" => dims
            .get(1)?
            .checked_mul(usize::try_from(layer.int("group").unwrap_or(1)).ok()?)?,
        "Gemm" => *dims.get(usize::from(!layer.flag("transB")))?,
        "BatchNormalization" if dims.len() != 1 => return None,
        _ => *dims.first()?,
    };
    (1..=graph.constant(layer.input(1)?)?.len())
        .contains(&count)
        .then_some(count)
}

fn scaled(layer: &Node, weight: &Tensor, factors: &[f64]) -> Option<Tensor> {
    match (layer.op(), &weight.dims[..]) {
        // The weight is [inputs, outputs of a group, ...].
        ("ConvTranspose", &[n_inputs, n_outputs, ..]) => {
            let n_groups = factors.len() / n_outputs;
            let n_runs = Some(n_inputs / n_groups * n_outputs)
                .filter(|&count| count > 0 && n_inputs % n_groups == 0)?;
            weight.scaled(weight.len() / (n_inputs * n_outputs), |run| {
                factors[run / n_runs * n_outputs + run % n_outputs]
            })
        }
        ("Gemm", _) if !layer.flag("transB") => weight.scaled(1, |at| factors[at % factors.len()]),
        _ => weight.scaled(weight.len() / factors.len(), |run| factors[run]),
    }
}
