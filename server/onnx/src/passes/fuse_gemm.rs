//! Fuses a product of two matrices, their Transposes and a bias into one Gemm.
//!
//! Products of higher rank are left alone, because the Reshapes around a Gemm would add more nodes
//! than the Gemm saves.

use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::patterns::is_fusible;
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;

pub(super) const PASS: Pass = Pass::at(
    3,
    "fuse-gemm",
    Rewrite::Node(fuse_bias),
    "Fuse a MatMul of matrices and an Add into Gemm",
);
pub(super) const TRANSPOSE: Pass = Pass::at(
    3,
    "transpose-into-gemm",
    Rewrite::Node(fuse_transposes),
    "Fold a matrix's Transpose into Gemm",
);

fn fuse_bias(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Add)?;
    let (product, bias) = node.operand_orders().find_map(|(x, bias)| {
        let product = graph
            .sole_producer(x, [Op::MatMul, Op::Gemm])
            .filter(|product| is_of_matrices(graph, product))?;
        (product.input(2).is_none() && graph.fits_in(bias, x)).then_some((product, bias))
    })?;
    graph.rebuild(
        node,
        Op::Gemm,
        &[product.input(0)?, product.input(1)?, bias],
        product.attributes_without(&["beta"]),
    )
}

fn fuse_transposes(graph: &mut Graph, node: &Node) -> Option<()> {
    // Before opset 11, Gemm needs a bias, which a MatMul does not have.
    let can_be_gemm = node.is(Op::Gemm) || node.is(Op::MatMul) && graph.opset >= 11;
    if !can_be_gemm || !is_of_matrices(graph, node) {
        return None;
    }
    let mut inputs = node.inputs.clone();
    let mut flags = Vec::new();
    for (input, name) in inputs.iter_mut().zip(["transA", "transB"]) {
        if let Some(swap) = graph
            .producer(*input, Op::Transpose)
            .filter(|swap| graph.perm(swap) == Some(vec![1, 0]))
        {
            *input = swap.input(0)?;
            flags.push(Attribute::of_int(name, (!node.flag(name)).into()));
        }
    }
    if flags.is_empty() {
        return None;
    }
    graph.rebuild(node, Op::Gemm, &inputs, node.attributes_with(flags))
}

/// Whether both operands are plain float matrices. A quantised MatMul has to stay a MatMul, because
/// runtimes recognise it by its operator.
fn is_of_matrices(graph: &Graph, product: &Node) -> bool {
    let is_matrix = |value| {
        graph.rank(value) == Some(2) && graph.producer(value, Op::DequantizeLinear).is_none()
    };
    is_fusible(graph, product.output())
        && (0..2).all(|index| product.input(index).is_some_and(is_matrix))
}
