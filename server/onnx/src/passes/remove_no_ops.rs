//! Nodes that give their input back.

use crate::dim::Dim;
use crate::graph::Graph;
use crate::infer::RESHAPES;
use crate::node::{Node, ValueId};
use crate::passes::{Pass, Rewrite};
use crate::tensor::Tensor;

pub(super) const PASS: Pass = Pass::at(
    1,
    "remove-no-ops",
    Rewrite::Node(rewrite),
    "Remove nodes that change nothing, such as x * 1 or a Reshape to the same shape",
);

/// A larger constant is not worth reading to find out.
const MAX_NEUTRAL_LEN: usize = 1 << 16;

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    let kept = unchanged_input(graph, node)?;
    graph.bypass(node.output(), kept)
}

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
        "Add" | "Sub" | "Or" => return beside(0.0),
        "Mul" | "Div" | "Pow" | "And" => return beside(1.0),
        "Where" => {
            let [yes, no] = [node.input(1)?, node.input(2)?];
            let (taken, other) = if is_all(graph, x, 1.0) {
                (yes, no)
            } else {
                is_all(graph, x, 0.0).then_some((no, yes))?
            };
            return (graph.fits_in(x, taken) && graph.fits_in(other, taken)).then_some(taken);
        }
        "Expand" | "Tile" => keeps_shape,
        "Transpose" => {
            let is_moved =
                |axis: &usize| graph.shape(x).and_then(|dims| dims.get(*axis)) != Some(&Dim::ONE);
            let perm = graph.perm(node)?;
            perm.is_sorted() || keeps_shape && perm.into_iter().filter(is_moved).is_sorted()
        }
        "Slice" => graph
            .cuts(node)?
            .iter()
            .all(|cut| cut.takes_all(graph.shape(x).map(|dims| &dims[cut.axis as usize]))),
        "Pad" => graph.pads(node)?.iter().all(|&pad| pad == 0),
        "Concat" | "Sum" | "Max" | "Min" => node.inputs.len() == 1,
        "Split" => node.outputs.len() == 1,
        "MaxPool" | "AveragePool" => {
            let window = graph.window(node).filter(|_| node.outputs.len() == 1)?;
            window
                .kernel
                .iter()
                .chain(&window.strides)
                .all(|&size| size == 1)
                && window.pads?.iter().all(|&pad| pad == 0)
        }
        "Relu" | "Abs" | "Floor" | "Ceil" | "Round" => graph.producer(x, node.op()).is_some(),
        "Neg" | "Not" => return graph.producer(x, node.op())?.input(0),
        _ => keeps_shape && node.is(RESHAPES),
    };
    is_no_op.then_some(x)
}

fn is_all(graph: &Graph, value: ValueId, wanted: f64) -> bool {
    let tensor = graph
        .constant(value)
        .filter(|tensor| (1..=MAX_NEUTRAL_LEN).contains(&tensor.len()));
    tensor
        .and_then(Tensor::floats)
        .is_some_and(|all| all.iter().all(|&found| found == wanted))
}
