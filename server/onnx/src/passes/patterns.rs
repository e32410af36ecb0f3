//! Small patterns of nodes that several passes look for.

use itertools::Itertools;

use crate::dtype::DType;
use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;

/// Whether `value` has a type that can be fused. The fused operators compute in single precision,
/// so doubles stay as they are.
pub(super) fn is_fusible(graph: &Graph, value: ValueId) -> bool {
    matches!(graph.dtype(value), Some(DType::FLOAT | DType::FLOAT16))
}

/// Whether `found` equals `wanted`, up to the rounding of `value`'s type.
pub(super) fn is_near(graph: &Graph, value: ValueId, found: f64, wanted: f64) -> bool {
    let is_half = graph.dtype(value) == Some(DType::FLOAT16);
    let tolerance = if is_half { 1e-3 } else { 1e-6 };
    (found / wanted - 1.0).abs() < tolerance
}

/// Returns `x` and `k` if `value` is `x * k` or `x / (1 / k)`, with a constant scalar.
pub(super) fn scaled_from(graph: &Graph, value: ValueId) -> Option<(ValueId, f64)> {
    let node = graph.producer(value, [Op::Mul, Op::Div])?;
    let (x, factor) = node
        .operand_orders()
        .find_map(|(x, factor)| Some((x, graph.scalar(factor, x)?)))?;
    Some((
        x,
        if node.is(Op::Div) {
            factor.recip()
        } else {
            factor
        },
    ))
}

/// The operand of a binary node beside `known`. `known` has to be the first operand, unless the
/// operator is commutative.
pub(super) fn other_operand(node: &Node, known: ValueId) -> Option<ValueId> {
    node.operand_orders()
        .find(|&(first, _)| first == known)
        .map(|(_, other)| other)
}

/// The function `x * factor + shift`, with a factor and a shift for each channel.
pub(super) struct Affine {
    pub(super) factors: Vec<f64>,
    pub(super) shifts: Vec<f64>,
}

/// The factor and the shift of each channel, for a BatchNormalization with fixed statistics.
pub(super) fn batch_norm_affine(graph: &Graph, node: &Node) -> Option<Affine> {
    if !node.is(Op::BatchNormalization) || node.outputs.len() != 1 || node.flag("training_mode") {
        return None;
    }
    let vector = |index| {
        graph
            .constant(node.input(index)?)
            .filter(|tensor| tensor.dims.len() == 1)?
            .floats()
    };
    let scale = vector(1)?;
    let bias = vector(2)?;
    let mean = vector(3)?;
    let variance = vector(4)?;
    if [&bias, &mean, &variance]
        .iter()
        .any(|other| other.len() != scale.len())
    {
        return None;
    }
    let epsilon = node.float("epsilon").unwrap_or(1e-5);
    let factors = scale
        .iter()
        .zip(variance)
        .map(|(scale, variance)| scale / (variance + epsilon).sqrt())
        .collect_vec();
    let shifts = (0..bias.len())
        .map(|channel| bias[channel] - mean[channel] * factors[channel])
        .collect();
    Some(Affine { factors, shifts })
}
