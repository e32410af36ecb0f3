//! Computes in 32 bits instead of 64, because 64-bit arithmetic is slow on the NPU. Nothing proves
//! that the values fit, so the pass is lossy.

use crate::dtype::DType;
use crate::graph::Graph;
use crate::node::ValueId;
use crate::op::Op;
use crate::passes::region::{Narrowed, Region};
use crate::passes::{Pass, Rewrite, Targets};

pub(crate) const PASS: Pass = Pass::lossy(
    "type-cast",
    Rewrite::Graph(rewrite),
    "Compute in 32 bits instead of int64 and float64; large values overflow",
)
.known_as(4, "TypeCast")
.only(Targets::Ascend);

/// Operators that accept the narrow type at all of their inputs, in every opset.
const ALL_INPUTS: &[Op] = &[
    Op::Add,
    Op::Sub,
    Op::Mul,
    Op::Div,
    Op::Mod,
    Op::Neg,
    Op::Abs,
    Op::Min,
    Op::Max,
    Op::Equal,
    Op::Less,
    Op::Greater,
    Op::LessOrEqual,
    Op::GreaterOrEqual,
    Op::Where,
    Op::Concat,
    Op::MatMul,
    Op::Gather,
    Op::GatherElements,
    Op::ScatterElements,
];
/// Operators that accept the narrow type at their first input, in every opset.
const FIRST_INPUT: &[Op] = &[
    Op::Reshape,
    Op::Flatten,
    Op::Squeeze,
    Op::Unsqueeze,
    Op::Transpose,
    Op::Expand,
    Op::Tile,
    Op::Slice,
    Op::ReduceSum,
    Op::ReduceMax,
    Op::ReduceMin,
    Op::CumSum,
];

fn rewrite(graph: &mut Graph) {
    for (wide, narrow) in [(DType::INT64, DType::INT32), (DType::DOUBLE, DType::FLOAT)] {
        let mut region = Region::new(Narrowed { wide, narrow });
        graph.sweep(|graph, node| {
            let n_ports = if node.is(ALL_INPUTS) {
                node.inputs.len()
            } else if node.is(FIRST_INPUT) {
                1
            } else {
                return None;
            };
            // Shapes keep their 64-bit type, because they are computed on the host and feed inputs
            // that take only int64.
            let is_data = |&value: &ValueId| {
                graph.dtype(value) == Some(wide)
                    && graph.contents(value).is_none()
                    && graph.constant(value).is_none()
            };
            if !node.inputs.iter().take(n_ports).any(is_data) {
                return None;
            }
            region.narrow(graph, node, 0..n_ports)
        });
    }
}
