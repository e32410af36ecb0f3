//! Replaces one projection whose result is cut into Q, K and V by a separate branch for each of the
//! three. The branches need no five-dimensional Transpose.

use itertools::Itertools;

use crate::dim::Dim;
use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::{Pass, Rewrite, Targets};
use crate::query::{axes_in, axis_in};

pub(crate) const PASS: Pass = Pass::at(
    4,
    "split-qkv-matmul",
    Rewrite::Node(rewrite),
    "Split a joint Q, K and V projection into parallel branches",
)
.known_as(5, "SplitQKVMatmul")
.only(Targets::Ascend);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Transpose)?;
    let perm = graph.perm(node)?;
    let branches = branches(graph, node.output())?;
    let reshape = graph.sole_producer(node.input(0)?, Op::Reshape)?;
    // Walk back from the Reshape, through any arithmetic with constants, to the MatMul.
    let mut steps = Vec::new();
    let mut value = reshape.input(0)?;
    while let Some(step) = graph.sole_producer(value, [Op::Add, Op::Sub, Op::Mul, Op::Div]) {
        let (x, constant) = step
            .inputs
            .iter()
            .copied()
            .sorted_by_key(|&input| graph.constant(input).is_some())
            .collect_tuple()?;
        graph
            .constant(constant)
            .filter(|_| graph.fits_in(constant, x))?;
        steps.push(step);
        value = x;
    }
    steps.push(graph.sole_producer(value, Op::MatMul)?);
    graph
        .constant(steps.last()?.input(1)?)
        .filter(|weight| weight.dims.len() == 2 && weight.len() > 0)?;

    let (total, front) = graph.shape(value)?.split_last()?;
    let (count, rest) = graph
        .shape(reshape.output())?
        .strip_prefix(front)?
        .split_first()?;
    let axis = front.len();
    let width = total.size()? / branches.len();
    if count.size()? != branches.len() || perm.first() != Some(&axis) {
        return None;
    }
    let target: Vec<_> = front
        .iter()
        .map(|_| Some(0))
        .chain(rest.iter().map(Dim::known))
        .collect::<Option<_>>()?;
    let perm = perm[1..]
        .iter()
        .map(|&old| old - usize::from(old > axis))
        .collect_vec();

    let x = steps.last()?.input(0).filter(|&x| !graph.is_constant(x))?;
    // Repeat the steps for each branch, with that branch's columns of each constant.
    let mut results = Vec::new();
    for index in 0..branches.len() {
        let mut value = x;
        for step in steps.iter().rev() {
            let own = |&input: &ValueId| {
                if !graph.is_constant(input) {
                    return Some(value);
                }
                let tensor = graph.constant(input)?;
                if matches!(tensor.dims.last(), None | Some(1)) {
                    return Some(input);
                }
                let columns = tensor.sliced(tensor.dims.len() - 1, index * width, width, 1)?;
                Some(graph.add_constant(columns))
            };
            let inputs: Vec<_> = step.inputs.iter().map(own).collect::<Option<_>>()?;
            value = graph.emit(step.op(), &inputs, []);
        }
        let value = graph.emit_reshape(value, &target);
        results.push(graph.emit_transpose(value, &perm));
    }
    for (old, new) in branches.into_iter().zip(results) {
        graph.replace(old, new);
    }
    Some(())
}

/// The values that are the entries of `joint`'s first axis, in order. Exporters take them out with
/// Gathers or, for `unbind`, with a Split and Squeezes.
fn branches(graph: &Graph, joint: ValueId) -> Option<Vec<ValueId>> {
    let branches = match graph.sole_user(joint, Op::Split) {
        Some(split) => unbound_entries(graph, joint, &split)?,
        None => gathered_entries(graph, joint)?,
    };
    if branches.len() < 2 || graph[joint].is_output {
        return None;
    }
    Some(branches)
}

fn unbound_entries(graph: &Graph, joint: ValueId, split: &Node) -> Option<Vec<ValueId>> {
    if graph.axis(split, 0) != Some(0) {
        return None;
    }
    let mut entries = Vec::new();
    for &part in &split.outputs {
        let squeeze = graph.sole_user(part, Op::Squeeze)?;
        if axes_in(&graph.list(&squeeze, "axes", 1)?, graph.rank(joint)?)? != [0] {
            return None;
        }
        entries.push(squeeze.output());
    }
    Some(entries)
}

fn gathered_entries(graph: &Graph, joint: ValueId) -> Option<Vec<ValueId>> {
    let users = graph.users(joint);
    let count = graph[joint].users.len();
    let mut entries = Vec::new();
    for index in 0..count {
        let gather = users
            .iter()
            .find(|user| gathered_index(graph, user, count) == Some(index))?;
        entries.push(gather.output());
    }
    Some(entries)
}

/// The one entry that a Gather takes from a first axis of length `size`.
fn gathered_index(graph: &Graph, gather: &Node, size: usize) -> Option<usize> {
    if !gather.is(Op::Gather) || graph.axis(gather, 0)? != 0 {
        return None;
    }
    let index = graph
        .constant(gather.input(1)?)
        .filter(|index| index.dims.is_empty())?;
    axis_in(index.ints()?.pop()?, size)
}
