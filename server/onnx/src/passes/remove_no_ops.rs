//! Removes nodes that return their input unchanged.

use crate::dim::Dim;
use crate::graph::Graph;
use crate::infer::RESHAPES;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::{Pass, Rewrite};
use crate::tensor::Tensor;

pub(super) const PASS: Pass = Pass::at(
    1,
    "remove-no-ops",
    Rewrite::Node(rewrite),
    "Remove nodes that change nothing, such as x * 1 or a Reshape to the same shape",
);

/// A constant with more elements than this is not worth reading to find out whether it is all zeros
/// or all ones.
const MAX_NEUTRAL_LEN: usize = 1 << 16;

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    let kept = unchanged_input(graph, node)?;
    graph.bypass(node.output(), kept)
}

/// The value that equals the output of `node`, if the node changes nothing.
fn unchanged_input(graph: &Graph, node: &Node) -> Option<ValueId> {
    let x = node.input(0)?;
    let keeps_shape = graph.shape(x).is_some() && graph.shape(x) == graph.shape(node.output());
    let beside = |neutral: f64| {
        let is_neutral = |&(x, other): &(ValueId, ValueId)| {
            is_all(graph, other, neutral) && graph.fits_in(other, x)
        };
        node.operand_orders().find(is_neutral).map(|(x, _)| x)
    };
    let is_no_op = match node.op() {
        Op::Add | Op::Sub | Op::Or => return beside(0.0),
        Op::Mul | Op::Div | Op::Pow | Op::And => return beside(1.0),
        Op::Where => {
            let yes = node.input(1)?;
            let no = node.input(2)?;
            let (taken, other) = if is_all(graph, x, 1.0) {
                (yes, no)
            } else if is_all(graph, x, 0.0) {
                (no, yes)
            } else {
                return None;
            };
            let keeps_shape = graph.fits_in(x, taken) && graph.fits_in(other, taken);
            return keeps_shape.then_some(taken);
        }
        Op::Expand | Op::Tile => keeps_shape,
        Op::Transpose => {
            let is_moved =
                |axis: &usize| graph.shape(x).and_then(|dims| dims.get(*axis)) != Some(&Dim::ONE);
            let perm = graph.perm(node)?;
            perm.is_sorted() || keeps_shape && perm.into_iter().filter(is_moved).is_sorted()
        }
        Op::Slice => graph
            .cuts(node)?
            .iter()
            .all(|cut| cut.takes_all(graph.shape(x).map(|dims| &dims[cut.axis as usize]))),
        Op::Pad => graph.pads(node)?.iter().all(|&pad| pad == 0),
        Op::Concat | Op::Sum | Op::Max | Op::Min => node.inputs.len() == 1,
        Op::Split => node.outputs.len() == 1,
        Op::MaxPool | Op::AveragePool => {
            let window = graph.window(node).filter(|_| node.outputs.len() == 1)?;
            window
                .kernel
                .iter()
                .chain(&window.strides)
                .all(|&size| size == 1)
                && window.pads?.iter().all(|&pad| pad == 0)
        }
        Op::Relu | Op::Abs | Op::Floor | Op::Ceil | Op::Round => {
            graph.producer(x, node.op()).is_some()
        }
        Op::Neg | Op::Not => return graph.producer(x, node.op())?.input(0),
        _ => keeps_shape && node.is(RESHAPES),
    };
    is_no_op.then_some(x)
}

/// Whether `value` is a constant whose elements all equal `wanted`.
fn is_all(graph: &Graph, value: ValueId, wanted: f64) -> bool {
    let tensor = graph
        .constant(value)
        .filter(|tensor| (1..=MAX_NEUTRAL_LEN).contains(&tensor.len()));
    tensor
        .and_then(Tensor::floats)
        .is_some_and(|all| all.iter().all(|&found| found == wanted))
}
