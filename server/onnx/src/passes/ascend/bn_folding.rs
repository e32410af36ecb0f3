//! Replaces a BatchNormalization between two opposite Transposes, and those Transposes, by a Mul
//! and an Add.

use itertools::Itertools;

use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::patterns::{Affine, batch_norm_affine};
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
    node.require(Op::Transpose)?;
    let norm = graph.sole_producer(node.input(0)?, Op::BatchNormalization)?;
    let first = graph.producer(norm.input(0)?, Op::Transpose)?;
    let x = first.input(0)?;
    let there = graph.perm(&first)?;
    let back = graph.perm(node)?;
    let are_opposite =
        there.len() == back.len() && back.iter().map(|&axis| there[axis]).is_sorted();
    if !are_opposite {
        return None;
    }
    let Affine { factors, shifts } = batch_norm_affine(graph, &norm)?;
    let dims = back
        .iter()
        .map(|&axis| if axis == 1 { factors.len() } else { 1 })
        .collect_vec();
    let dtype = graph.dtype(x)?;
    let factors = Tensor::of_floats(dtype, dims.clone(), &factors)?;
    let shifts = Tensor::of_floats(dtype, dims, &shifts)?;
    let factors = graph.add_constant(factors);
    let shifts = graph.add_constant(shifts);
    let scaled = graph.emit(Op::Mul, &[x, factors], []);
    graph.rebuild(node, Op::Add, &[scaled, shifts], [])
}
