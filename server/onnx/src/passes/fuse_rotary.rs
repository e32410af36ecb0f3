//! `x * cos + concat(-x₂, x₁) * sin`, on a tensor of [batch, heads, length, size].
//!
//! RotaryEmbedding takes tables of half the width, so their two halves must be provably equal.

use crate::dim::Dim;
use crate::graph::Graph;
use crate::node::{Node, ValueId};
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
    node.require("Add")?;
    let (x, cos, sin) = node.operand_orders().find_map(|(straight, turned)| {
        let turned = graph.sole_producer(turned, "Mul")?;
        let (x, sin) = turned
            .operand_orders()
            .find_map(|(rotated, sin)| Some((rotation_of(graph, rotated)?, sin)))?;
        Some((
            x,
            other_operand(&*graph.sole_producer(straight, "Mul")?, x)?,
            sin,
        ))
    })?;
    is_fusible(graph, x).then_some(())?;
    let cos = half_table(graph, cos, x)?;
    let sin = half_table(graph, sin, x)?;
    graph.rebuild(node, "RotaryEmbedding", &[x, cos, sin], [])
}

fn rotation_of(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let concat = graph
        .sole_producer(value, "Concat")
        .filter(|concat| graph.axis(concat, 0) == Some(3))?;
    let [negated, first] = concat.inputs[..] else {
        return None;
    };
    let half = |value, index: usize| {
        let slice = graph.producer(value, "Slice")?;
        let x = slice.input(0)?;
        let cuts = graph.cuts(&slice)?;
        let ([_, _, _, size], [cut]) = (graph.shape(x)?, &cuts[..]) else {
            return None;
        };
        let size = size.size().filter(|size| size % 2 == 0)?;
        (cut.axis == 3 && cut.step == 1 && cut.span(size)? == (index * size / 2, size / 2))
            .then_some(x)
    };
    half(first, 0).filter(|&x| {
        graph
            .producer(negated, "Neg")
            .and_then(|negation| half(negation.input(0)?, 1))
            == Some(x)
    })
}

/// From [batch or 1, 1, length, size] to [batch, length, size / 2].
fn half_table(graph: &mut Graph, table: ValueId, x: ValueId) -> Option<ValueId> {
    let ([batch, Dim::Known(1), rest @ ..], of_x) = (graph.shape(table)?, graph.shape(x)?) else {
        return None;
    };
    (*rest == of_x[2..] && graph.fits_in(table, x) && has_equal_halves(graph, table)?)
        .then_some(())?;
    let has_batch = *batch == of_x[0];
    let half = of_x[3].known()? / 2;
    let table = graph.emit_slice(table, &[Cut::new(3, 0, half, 1)])?;
    let table = graph.emit_on_axes("Squeeze", table, &[1], vec![]);
    if has_batch {
        return Some(table);
    }
    let parts = [
        graph.emit("Shape", &[x], [Attribute::of_int("end", 1)]),
        graph.add_list(&[1, 1]),
    ];
    let shape = graph.emit_concat(&parts, 0);
    Some(graph.emit("Expand", &[table, shape], []))
}

fn has_equal_halves(graph: &Graph, mut table: ValueId) -> Option<bool> {
    let size = graph.shape(table)?.last()?.size()?;
    // Back through whatever treats each element of a row alike.
    while let Some(source) = (scaled_from(graph, table).map(|(x, _)| x)).or_else(|| {
        graph
            .producer(table, "Cos Sin Cast Unsqueeze Expand")?
            .input(0)
    }) {
        table = Some(source).filter(|&source| {
            graph.shape(source).and_then(|dims| dims.last()?.size()) == Some(size)
        })?;
    }
    let last = graph.rank(table)? - 1;
    if let Some(tensor) = graph.constant(table) {
        return Some(
            tensor.sliced(last, 0, size / 2, 1)?.bytes()?
                == tensor.sliced(last, size / 2, size / 2, 1)?.bytes()?,
        );
    }
    let concat = graph.producer(table, "Concat")?;
    Some(graph.axis(&concat, 0)? == last && matches!(concat.inputs[..], [a, b] if a == b))
}
