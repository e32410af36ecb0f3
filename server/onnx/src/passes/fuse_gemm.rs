//! Gemm does a product of two matrices, their Transposes and a bias at once.
//!
//! Products of higher rank are left alone: the Reshapes around a Gemm would cost more nodes than it saves.

use crate::graph::Graph;
use crate::node::Node;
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
    node.require("Add")?;
    let (product, bias) = node.operand_orders().find_map(|(x, bias)| {
        let product = graph
            .sole_producer(x, "MatMul Gemm")
            .filter(|product| is_of_matrices(graph, product))?;
        (product.input(2).is_none() && graph.fits_in(bias, x)).then_some((product, bias))
    })?;
    graph.rebuild(
        node,
        "Gemm",
        &[product.input(0)?, product.input(1)?, bias],
        product.attributes_without(&["beta"]),
    )
}

fn fuse_transposes(graph: &mut Graph, node: &Node) -> Option<()> {
    // Until opset 11, Gemm needs a bias.
    ((node.is("Gemm") || node.is("MatMul") && graph.opset >= 11) && is_of_matrices(graph, node))
        .then_some(())?;
    let mut inputs = node.inputs.clone();
    let mut flags = Vec::new();
    for (input, name) in inputs.iter_mut().zip(["transA", "transB"]) {
        if let Some(swap) = graph
            .producer(*input, "Transpose")
            .filter(|swap| graph.perm(swap) == Some(vec![1, 0]))
        {
            *input = swap.input(0)?;
            flags.push(Attribute::of_int(name, (!node.flag(name)).into()));
        }
    }
    (!flags.is_empty()).then_some(())?;
    graph.rebuild(node, "Gemm", &inputs, node.attributes_with(flags))
}

/// Runtimes match a quantised MatMul by its type.
fn is_of_matrices(graph: &Graph, product: &Node) -> bool {
    let is_matrix =
        |value| graph.rank(value) == Some(2) && graph.producer(value, "DequantizeLinear").is_none();
    is_fusible(graph, product.output())
        && (0..2).all(|index| product.input(index).is_some_and(is_matrix))
}
