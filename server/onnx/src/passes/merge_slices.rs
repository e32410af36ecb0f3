//! Merges two consecutive Slices into one.

use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite};
use crate::query::Cut;

pub(super) const PASS: Pass = Pass::at(
    1,
    "merge-consecutive-slice",
    Rewrite::Node(rewrite),
    "Merge chains of Slices",
)
.known_as(1, "MergeConsecutiveSlice");

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Slice)?;
    let inner = graph.sole_producer(node.input(0)?, Op::Slice)?;
    let x = inner.input(0)?;
    let mut cuts = graph.cuts(&inner)?;
    for second in graph.cuts(node)? {
        // An axis is negative only if the rank is unknown. Such an axis may be the same axis as
        // that of any other cut, so the Slices are not merged.
        if second.axis < 0 || cuts.iter().any(|cut| cut.axis < 0) {
            return None;
        }
        match cuts.iter_mut().find(|first| first.axis == second.axis) {
            Some(first) => {
                *first = composed(
                    first,
                    &second,
                    graph.shape(x)?[second.axis as usize].size()?,
                )?
            }
            None => cuts.push(second),
        }
    }
    let merged = graph.emit_slice(x, &cuts)?;
    graph.replace(node.output(), merged);
    Some(())
}

/// The one cut that equals `first` followed by `second`, on an axis of `size`.
fn composed(first: &Cut, second: &Cut, size: usize) -> Option<Cut> {
    let (outer_start, outer_len) = first
        .span(size)
        .filter(|_| first.step > 0 && second.step > 0)?;
    let (start, len) = second.span(outer_len).filter(|&(_, len)| len > 0)?;
    let start = outer_start as i64 + start as i64 * first.step;
    let step = first.step.checked_mul(second.step)?;
    Some(Cut::new(
        first.axis as usize,
        start,
        start + (len as i64 - 1) * step + 1,
        step,
    ))
}
