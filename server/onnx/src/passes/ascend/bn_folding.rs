//! A BatchNormalization between two opposite Transposes becomes a Mul and an Add, and the Transposes go.

use itertools::Itertools;

use crate::graph::Graph;
use crate::node::Node;
use crate::passes::patterns::batch_norm_affine;
use crate::passes::{Pass, Rewrite};
use crate::tensor::Tensor;

pub(crate) const PASS: Pass = Pass::at(
    3,
    "bn-folding",
    Rewrite::Node(rewrite),
    "Replace a BatchNormalization between opposite Transposes by Mul and Add",
)
.known_as(14, "BNFolding");

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require("Transpose")?;
    let norm = graph.sole_producer(node.input(0)?, "BatchNormalization")?;
    let first = graph.producer(norm.input(0)?, "Transpose")?;
    let x = first.input(0)?;
    let there = graph.perm(&first)?;
    let back = graph.perm(node)?;
    (there.len() == back.len() && back.iter().map(|&axis| there[axis]).is_sorted()).then_some(())?;
    let (factors, shifts) = batch_norm_affine(graph, &norm)?;
    let dims = back
        .iter()
        .map(|&axis| if axis == 1 { factors.len() } else { 1 })
        .collect_vec();
    let dtype = graph.dtype(x)?;
    let [factors, shifts] = [
        Tensor::of_floats(dtype, dims.clone(), &factors)?,
        Tensor::of_floats(dtype, dims, &shifts)?,
    ]
    .map(|tensor| graph.add_constant(tensor));
    let scaled = graph.emit("Mul", &[x, factors], []);
    graph.rebuild(node, "Add", &[scaled, shifts], [])
}
