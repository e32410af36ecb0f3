//! 64-bit arithmetic is slow on the NPU. Nothing proves that the values fit 32 bits, so this is lossy.

use crate::dtype::DType;
use crate::graph::Graph;
use crate::node::ValueId;
use crate::passes::region::{Narrowed, Region};
use crate::passes::{Pass, Rewrite, Targets};

pub(crate) const PASS: Pass = Pass::lossy(
    "type-cast",
    Rewrite::Graph(rewrite),
    "Compute in 32 bits instead of int64 and float64; large values overflow",
)
.known_as(4, "TypeCast")
.only(Targets::Ascend);

/// In every opset, these take the narrow type wherever they take the wide one: at all inputs, or at the first.
const ALL_INPUTS: &str = "Add Sub Mul Div Mod Neg Abs Min Max Equal Less Greater LessOrEqual GreaterOrEqual Where Concat MatMul \
    Gather GatherElements ScatterElements";
const FIRST_INPUT: &str = "Reshape Flatten Squeeze Unsqueeze Transpose Expand Tile Slice ReduceSum ReduceMax ReduceMin CumSum";

fn rewrite(graph: &mut Graph) {
    for (wide, narrow) in [(DType::INT64, DType::INT32), (DType::DOUBLE, DType::FLOAT)] {
        let mut region = Region::new(Narrowed { wide, narrow });
        graph.sweep(|graph, node| {
            let n_ports = if node.is(ALL_INPUTS) {
                node.inputs.len()
            } else {
                node.require(FIRST_INPUT).map(|()| 1)?
            };
            // Sizes are computed on the host, and end at inputs that take only int64.
            let is_data = |&value: &ValueId| {
                graph.dtype(value) == Some(wide)
                    && graph.contents(value).is_none()
                    && graph.constant(value).is_none()
            };
            node.inputs
                .iter()
                .take(n_ports)
                .any(is_data)
                .then(|| region.narrow(graph, node, 0..n_ports))?
        });
    }
}
