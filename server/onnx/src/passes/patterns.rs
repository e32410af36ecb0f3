//! Small shapes of graph that several passes look for.

use itertools::Itertools;

use crate::dtype::DType;
use crate::graph::Graph;
use crate::node::{Node, ValueId};

/// The fused operators compute in single precision, so doubles stay as they are.
pub(super) fn is_fusible(graph: &Graph, value: ValueId) -> bool {
    matches!(graph.dtype(value), Some(DType::FLOAT | DType::FLOAT16))
}

/// Equal but for the rounding of `value`'s type.
pub(super) fn is_near(graph: &Graph, value: ValueId, found: f64, wanted: f64) -> bool {
    (found / wanted - 1.0).abs()
        < if graph.dtype(value) == Some(DType::FLOAT16) {
            1e-3
        } else {
            1e-6
        }
}

/// `x` and `k`, where `value` is `x * k` or `x / (1 / k)` for a constant scalar.
pub(super) fn scaled_from(graph: &Graph, value: ValueId) -> Option<(ValueId, f64)> {
    let node = graph.producer(value, "Mul Div")?;
    let (x, factor) = node
        .operand_orders()
        .find_map(|(x, factor)| Some((x, graph.scalar(factor, x)?)))?;
    Some((
        x,
        if node.is("Div") {
            factor.recip()
        } else {
            factor
        },
    ))
}

pub(super) fn other_operand(node: &Node, known: ValueId) -> Option<ValueId> {
    node.operand_orders()
        .find(|&(first, _)| first == known)
        .map(|(_, other)| other)
}

/// The factor and the shift of each channel, for a BatchNormalization with fixed statistics.
pub(super) fn batch_norm_affine(graph: &Graph, node: &Node) -> Option<(Vec<f64>, Vec<f64>)> {
    (node.is("BatchNormalization") && node.outputs.len() == 1 && !node.flag("training_mode"))
        .then_some(())?;
    let vector = |index| {
        graph
            .constant(node.input(index)?)
            .filter(|tensor| tensor.dims.len() == 1)?
            .floats()
    };
    let [scale, bias, mean, variance] = [vector(1)?, vector(2)?, vector(3)?, vector(4)?];
    [&scale, &bias, &mean, &variance]
        .map(Vec::len)
        .iter()
        .all_equal()
        .then_some(())?;
    let epsilon = node.float("epsilon").unwrap_or(1e-5);
    let factors = scale
        .iter()
        .zip(variance)
        .map(|(scale, variance)| scale / (variance + epsilon).sqrt())
        .collect_vec();
    let shifts = (0..bias.len())
        .map(|channel| bias[channel] - mean[channel] * factors[channel])
        .collect();
    Some((factors, shifts))
}
