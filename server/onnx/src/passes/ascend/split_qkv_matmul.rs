//! One projection that is cut into Q, K and V becomes a branch for each, without the 5-D Transpose.

use itertools::Itertools;

use crate::dim::Dim;
use crate::graph::Graph;
use crate::node::{Node, ValueId};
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
    node.require("Transpose")?;
    let perm = graph.perm(node)?;
    let branches = branches(graph, node.output())?;
    let reshape = graph.sole_producer(node.input(0)?, "Reshape")?;
    let mut steps = Vec::new();
    let mut value = reshape.input(0)?;
    while let Some(step) = graph.sole_producer(value, "Add Sub Mul Div") {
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
    steps.push(graph.sole_producer(value, "MatMul")?);
    graph
        .constant(steps.last()?.input(1)?)
        .filter(|weight| weight.dims.len() == 2 && weight.len() > 0)?;

    let (front, total) = graph
        .shape(value)?
        .split_last()
        .map(|(total, front)| (front, total.size()))?;
    let (count, rest) = graph
        .shape(reshape.output())?
        .strip_prefix(front)?
        .split_first()?;
    let axis = front.len();
    let width = total? / branches.len();
    (count.size()? == branches.len() && perm.first() == Some(&axis)).then_some(())?;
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
    branches
        .into_iter()
        .zip(results)
        .for_each(|(old, new)| graph.replace(old, new));
    Some(())
}

/// The entries of the first axis, in order: as Gathers, or as the Split and Squeezes of `unbind`.
fn branches(graph: &Graph, joint: ValueId) -> Option<Vec<ValueId>> {
    let branches: Vec<_> = match graph.sole_user(joint, "Split") {
        Some(split) => {
            let squeezed = |&part: &ValueId| {
                let squeeze = graph.sole_user(part, "Squeeze")?;
                (axes_in(&graph.list(&squeeze, "axes", 1)?, graph.rank(joint)?)? == [0])
                    .then(|| squeeze.output())
            };
            split
                .outputs
                .iter()
                .map(squeezed)
                .collect::<Option<_>>()
                .filter(|_| graph.axis(&split, 0) == Some(0))?
        }
        None => {
            let users = graph.users(joint);
            let count = graph[joint].users.len();
            let takes = |gather: &Node, wanted| {
                let index = graph
                    .constant(gather.input(1)?)
                    .filter(|index| index.dims.is_empty())?
                    .ints()?
                    .pop()?;
                (gather.is("Gather")
                    && graph.axis(gather, 0)? == 0
                    && axis_in(index, count)? == wanted)
                    .then(|| gather.output())
            };
            (0..count)
                .map(|index| users.iter().find_map(|user| takes(user, index)))
                .collect::<Option<_>>()?
        }
    };
    (branches.len() >= 2 && !graph[joint].is_output).then_some(branches)
}
