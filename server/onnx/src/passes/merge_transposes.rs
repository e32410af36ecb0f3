//! Merges two consecutive Transposes into one.

use itertools::Itertools;

use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;
use crate::query::signed;

pub(super) const PASS: Pass = Pass::at(
    1,
    "merge-transposes",
    Rewrite::Node(rewrite),
    "Merge chains of Transposes",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    if node.is(Op::Reshape) {
        return unflatten(graph, node);
    }
    node.require(Op::Transpose)?;
    let inner = graph.producer(node.input(0)?, Op::Transpose)?;
    let first = graph.perm(&inner)?;
    let second = graph.perm(node)?;
    let perm: Vec<_> = second
        .iter()
        .map(|&axis| first.get(axis).copied())
        .collect::<Option<_>>()?;
    if perm.is_sorted() {
        return graph.bypass(node.output(), inner.input(0)?);
    }
    graph.sole_producer(inner.output(), Op::Transpose)?;
    graph.rebuild(
        node,
        Op::Transpose,
        &[inner.input(0)?],
        [Attribute::of_ints("perm", signed(&perm))],
    )
}

/// Replaces a Reshape, a Transpose and a Reshape by one Transpose. The dynamo exporter swaps the
/// last two axes that way: it flattens the other axes, transposes, and restores them.
fn unflatten(graph: &mut Graph, restore: &Node) -> Option<()> {
    let swap = graph.sole_producer(restore.input(0)?, Op::Transpose)?;
    let flatten = graph.sole_producer(swap.input(0)?, Op::Reshape)?;
    let x = flatten.input(0)?;
    let (front, [rows, columns]) = graph.shape(x)?.split_last_chunk()?;
    let is_swap = graph.perm(&swap)? == [0, 2, 1]
        && graph.shape(flatten.output())?.get(1..)? == [rows.clone(), columns.clone()]
        && *graph.shape(restore.output())? == [front, &[columns.clone(), rows.clone()]].concat();
    if !is_swap {
        return None;
    }
    let perm = (0..front.len())
        .chain([front.len() + 1, front.len()])
        .collect_vec();
    graph.rebuild(
        restore,
        Op::Transpose,
        &[x],
        [Attribute::of_ints("perm", signed(&perm))],
    )
}
