//! A computed Reshape target becomes a constant, with 0 to copy a size and -1 for the rest.
//!
//! The sizes are proved symbolically; the auto-optimizer guesses them from three sample runs.

use crate::dim::Dim;
use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass =
    Pass::at(2, "dynamic-reshape", Rewrite::Node(rewrite), "Replace computed Reshape targets by constants")
        .known_as(11, "DynamicReshape");

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require("Reshape")?;
    let (x, computed) = (node.input(0)?, node.input(1).filter(|&target| graph.constant(target).is_none())?);
    let had_wildcard = graph.contents(computed).is_some_and(|sizes| sizes.contains(&Dim::Known(-1)));
    let by_shapes =
        || constant_target(graph.shape(x).unwrap_or_default(), graph.shape(node.output())?, had_wildcard);
    let target = by_shapes().or_else(|| with_one_unknown(graph, computed))?;
    let target = graph.add_list(&target);
    graph.rebuild(node, "Reshape", &[x, target], [])
}

/// -1 has no meaning beside a size of zero. So unless the model had one already, the only size that may be
/// copied beside it is the batch.
pub(super) fn constant_target(from: &[Dim], to: &[Dim], had_wildcard: bool) -> Option<Vec<i64>> {
    let entry = |(axis, size): (usize, &Dim)| match size.known() {
        Some(size @ 1..) => Some(size),
        _ if from.get(axis) == Some(size) => Some(0),
        Some(_) => None,
        None => Some(-1),
    };
    let target: Vec<_> = to.iter().enumerate().map(entry).collect::<Option<_>>()?;
    let may_be_empty = |axis: usize| target[axis] == 0 && (axis > 0 || to[axis].is_from_data());
    match target.iter().filter(|&&size| size == -1).count() {
        0 => Some(target),
        1 if had_wildcard || !(0..target.len()).any(may_be_empty) => Some(target),
        _ => None,
    }
}

/// One entry that nothing is known of, among fixed sizes.
fn with_one_unknown(graph: &Graph, computed: ValueId) -> Option<Vec<i64>> {
    let entries = |&part: &ValueId| match graph.ints(part) {
        Some(sizes) => sizes.iter().all(|&size| size > 0).then_some(sizes),
        None => (graph.sizes(part)? == [1]).then_some(vec![-1]),
    };
    let target =
        graph.producer(computed, "Concat")?.inputs.iter().map(entries).collect::<Option<Vec<_>>>()?.concat();
    (target.iter().filter(|&&size| size == -1).count() == 1).then_some(target)
}
