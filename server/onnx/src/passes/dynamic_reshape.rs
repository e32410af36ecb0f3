//! Replaces a Reshape's computed target by a constant, in which 0 copies a size and -1 stands for
//! the remaining elements.
//!
//! The sizes are proved symbolically, whereas the auto-optimizer guesses them from three sample
//! runs.

use crate::dim::Dim;
use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;

pub(super) const PASS: Pass = Pass::at(
    2,
    "dynamic-reshape",
    Rewrite::Node(rewrite),
    "Replace computed Reshape targets by constants",
)
.known_as(11, "DynamicReshape");

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Reshape)?;
    let x = node.input(0)?;
    let computed = node
        .input(1)
        .filter(|&target| graph.constant(target).is_none())?;
    let reshaped = match with_constant_target(graph, x, node.output()) {
        Some(reshaped) => reshaped,
        None => {
            let target = with_one_unknown(graph, computed)?;
            graph.emit_reshape(x, &target)
        }
    };
    graph.replace(node.output(), reshaped);
    Some(())
}

/// Emits one node that gives `x` the shape of `like`, without computing a size.
pub(super) fn with_constant_target(
    graph: &mut Graph,
    x: ValueId,
    like: ValueId,
) -> Option<ValueId> {
    let from = graph.shape(x).unwrap_or_default();
    let to = graph.shape(like)?;
    if let Some(target) = constant_target(graph, from, to) {
        return Some(graph.emit_reshape(x, &target));
    }
    // Unlike -1, Flatten is defined for empty tensors. Before opset 9, it takes only floats.
    let axis = flattening_axis(from, to).filter(|_| graph.opset >= 9)?;
    Some(graph.emit(Op::Flatten, &[x], [Attribute::of_int("axis", axis as i64)]))
}

fn constant_target(graph: &Graph, from: &[Dim], to: &[Dim]) -> Option<Vec<i64>> {
    let entry = |(axis, size): (usize, &Dim)| match size.known() {
        Some(size @ 1..) => Some(size),
        _ if from.get(axis) == Some(size) => Some(0),
        Some(_) => None,
        None => Some(-1),
    };
    let target: Vec<_> = to.iter().enumerate().map(entry).collect::<Option<_>>()?;
    // A -1 in the target is undefined if another size of the result is zero.
    let may_copy_zero = target
        .iter()
        .zip(to)
        .any(|(&entry, size)| entry == 0 && !graph.forced.is_positive(size));
    match target.iter().filter(|&&entry| entry == -1).count() {
        0 => Some(target),
        1 if !may_copy_zero => Some(target),
        _ => None,
    }
}

/// The axis at which a Flatten turns the shape `from` into the shape `to`.
fn flattening_axis(from: &[Dim], to: &[Dim]) -> Option<usize> {
    let [n_rows, n_columns] = to else { return None };
    (1..from.len()).find(|&axis| {
        let (front, back) = from.split_at(axis);
        Dim::product(front).as_ref() == Some(n_rows)
            && Dim::product(back).as_ref() == Some(n_columns)
    })
}

/// The constant form of a target that concatenates fixed sizes and one unknown size, which becomes
/// -1.
fn with_one_unknown(graph: &Graph, computed: ValueId) -> Option<Vec<i64>> {
    let mut target = Vec::new();
    for &part in &graph.producer(computed, Op::Concat)?.inputs {
        match graph.ints(part) {
            Some(sizes) if sizes.iter().all(|&size| size > 0) => target.extend(sizes),
            None if graph.sizes(part)? == [1] => target.push(-1),
            _ => return None,
        }
    }
    let n_unknown = target.iter().filter(|&&size| size == -1).count();
    if n_unknown == 1 { Some(target) } else { None }
}
