//! Removes Casts that change nothing or repeat another Cast of the same value, and merges two Casts
//! if the type between them loses nothing.

use std::sync::Arc;

use crate::dtype::DType;
use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;

pub(super) const PASS: Pass = Pass::at(
    1,
    "merge-casts",
    Rewrite::Node(rewrite),
    "Merge and remove Casts where no value can change",
)
.known_as(9, "MergeCasts");

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require([Op::Cast, Op::CastLike])?;
    let x = node.input(0)?;
    let to = graph
        .dtype(node.output())
        .filter(|to| to.size().is_some())?;
    if graph.dtype(x) == Some(to) {
        return graph.bypass(node.output(), x);
    }
    let is_twin = |other: &Arc<Node>| {
        other.is(Op::Cast) && other.id < node.id && graph.dtype(other.output()) == Some(to)
    };
    if let Some(twin) = graph.users(x).into_iter().find(is_twin) {
        return graph.bypass(node.output(), twin.output());
    }
    let source = match source_of_chain(graph, x, to) {
        Some(source) => source,
        None if node.is(Op::CastLike) => x,
        None => return None,
    };
    graph.rebuild(
        node,
        Op::Cast,
        &[source],
        [Attribute::of_int("to", to.0.into())],
    )
}

/// If `x` comes from a Cast, returns that Cast's input, provided that casting the input straight to
/// `to` gives the same result.
fn source_of_chain(graph: &Graph, x: ValueId, to: DType) -> Option<ValueId> {
    let source = graph.producer(x, Op::Cast)?.input(0)?;
    let from = graph.dtype(source)?;
    let middle = graph.dtype(x)?;
    // An integer that is too large for `to` wraps around, but the same number as a float need not.
    let changes_overflow =
        middle.is_float() && !from.is_float() && !to.is_float() && !to.holds(from);
    (middle.holds(from) && !changes_overflow).then_some(source)
}
