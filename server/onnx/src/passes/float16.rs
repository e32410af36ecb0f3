//! Computes matrix products and convolutions in half precision. Inputs, outputs, norms and
//! reductions keep their precision.

use crate::dtype::DType;
use crate::graph::Graph;
use crate::op::Op;
use crate::passes::region::{Narrowed, Region};
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::lossy(
    "float16",
    Rewrite::Graph(rewrite),
    "Compute MatMul, Gemm and Conv in float16",
);

fn rewrite(graph: &mut Graph) {
    let mut region = Region::new(Narrowed {
        wide: DType::FLOAT,
        narrow: DType::FLOAT16,
    });
    graph.sweep(|graph, node| match node.op() {
        Op::MatMul | Op::Gemm | Op::Conv | Op::ConvTranspose => {
            region.narrow(graph, node, 0..node.inputs.len())
        }
        Op::Relu | Op::MaxPool | Op::Transpose | Op::Reshape | Op::Flatten
            if region.is_exit(node.input(0)?) =>
        {
            region.narrow(graph, node, 0..1)
        }
        _ => None,
    });
}
