//! Fuses `x * cos + concat(-x₂, x₁) * sin`, on a tensor of shape [batch, heads, length, size], into
//! RotaryEmbedding.
//!
//! RotaryEmbedding takes `cos` and `sin` tables of half the width, so the two halves of each table
//! must be provably equal.

use crate::dim::Dim;
use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::patterns::{is_fusible, other_operand, scaled_from};
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;
use crate::query::Cut;

pub(super) const PASS: Pass = Pass::at(
    3,
    "fuse-rotary",
    Rewrite::Node(rewrite),
    "Fuse a rotary embedding's nodes into RotaryEmbedding",
)
.since(23);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Add)?;
    let (x, cos, sin) = node.operand_orders().find_map(|(straight, turned)| {
        let turned = graph.sole_producer(turned, Op::Mul)?;
        let (x, sin) = turned
            .operand_orders()
            .find_map(|(rotated, sin)| Some((rotation_of(graph, rotated)?, sin)))?;
        Some((
            x,
            other_operand(&*graph.sole_producer(straight, Op::Mul)?, x)?,
            sin,
        ))
    })?;
    if !is_fusible(graph, x) {
        return None;
    }
    let cos = half_table(graph, cos, x)?;
    let sin = half_table(graph, sin, x)?;
    graph.rebuild(node, Op::RotaryEmbedding, &[x, cos, sin], [])
}

/// Returns `x` if `value` is `concat(-x₂, x₁)`, where `x₁` and `x₂` are the halves of `x`.
fn rotation_of(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let concat = graph
        .sole_producer(value, Op::Concat)
        .filter(|concat| graph.axis(concat, 0) == Some(3))?;
    let [negated, first] = concat.inputs[..] else {
        return None;
    };
    let half = |value, index: usize| {
        let slice = graph.producer(value, Op::Slice)?;
        let x = slice.input(0)?;
        let cuts = graph.cuts(&slice)?;
        let ([_, _, _, size], [cut]) = (graph.shape(x)?, &cuts[..]) else {
            return None;
        };
        let size = size.size().filter(|size| size % 2 == 0)?;
        (cut.axis == 3 && cut.step == 1 && cut.span(size)? == (index * size / 2, size / 2))
            .then_some(x)
    };
    let x = half(first, 0)?;
    let second = graph.producer(negated, Op::Neg)?.input(0)?;
    if half(second, 1)? == x { Some(x) } else { None }
}

/// Converts a table from [batch or 1, 1, length, size] to the operator's [batch, length, size / 2].
fn half_table(graph: &mut Graph, table: ValueId, x: ValueId) -> Option<ValueId> {
    let ([batch, Dim::Known(1), rest @ ..], of_x) = (graph.shape(table)?, graph.shape(x)?) else {
        return None;
    };
    if *rest != of_x[2..] || !graph.fits_in(table, x) || !has_equal_halves(graph, table) {
        return None;
    }
    let has_batch = *batch == of_x[0];
    let half = of_x[3].known()? / 2;
    let table = graph.emit_slice(table, &[Cut::new(3, 0, half, 1)])?;
    let table = graph.emit_on_axes(Op::Squeeze, table, &[1], vec![]);
    if has_batch {
        return Some(table);
    }
    let parts = [
        graph.emit(Op::Shape, &[x], [Attribute::of_int("end", 1)]),
        graph.add_list(&[1, 1]),
    ];
    let shape = graph.emit_concat(&parts, 0);
    Some(graph.emit(Op::Expand, &[table, shape], []))
}

/// Whether the two halves of the last axis of `table` are provably equal.
fn has_equal_halves(graph: &Graph, mut table: ValueId) -> bool {
    let width_of = |value| graph.shape(value)?.last()?.size();
    let Some(width) = width_of(table) else {
        return false;
    };
    while let Some(source) = elementwise_source(graph, table) {
        if width_of(source) != Some(width) {
            return false;
        }
        table = source;
    }
    let Some(rank) = graph.rank(table) else {
        return false;
    };
    let last = rank - 1;
    if let Some(tensor) = graph.constant(table) {
        let half = |start| tensor.sliced(last, start, width / 2, 1)?.bytes();
        return half(0).is_some_and(|first| Some(first) == half(width / 2));
    }
    graph.producer(table, Op::Concat).is_some_and(|concat| {
        graph.axis(&concat, 0) == Some(last) && matches!(concat.inputs[..], [a, b] if a == b)
    })
}

/// The input of the node that computes `value`, if that node treats all elements of a row alike.
fn elementwise_source(graph: &Graph, value: ValueId) -> Option<ValueId> {
    if let Some((source, _)) = scaled_from(graph, value) {
        return Some(source);
    }
    graph
        .producer(
            value,
            [Op::Cos, Op::Sin, Op::Cast, Op::Unsqueeze, Op::Expand],
        )?
        .input(0)
}
