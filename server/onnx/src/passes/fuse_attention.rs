//! `softmax(scale * Q Kᵀ + mask) V`, on tensors of [batch, heads, length, size].

use std::sync::Arc;

use itertools::Itertools;

use crate::dim::Dim;
use crate::dtype::DType;
use crate::graph::Graph;
use crate::node::{ABSENT, Node, ValueId};
use crate::passes::patterns::{is_fusible, scaled_from};
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;

pub(super) const PASS: Pass = Pass::at(
    3,
    "fuse-attention",
    Rewrite::Node(rewrite),
    "Fuse scaled dot-product attention into Attention",
)
.since(23);

const MAX_MASK_DEPTH: usize = 6;

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require("MatMul")?;
    let softmax =
        softmax_of(graph, node.input(0)?).filter(|softmax| graph.axis(softmax, -1) == Some(3))?;
    let scores = softmax.input(0)?;
    let (product, mut mask) = match graph.sole_producer(scores, "Add") {
        Some(sum) => sum.operand_orders().find_map(|(x, mask)| {
            Some((product_of(graph, x)?, mask)).filter(|_| is_mask_of(graph, mask, x))
        })?,
        None => (product_of(graph, scores)?, ABSENT),
    };
    let (q, q_scale) = unscaled(graph, product.0.input(0)?);
    let (keys, k_scale) = unscaled(graph, product.0.input(1)?);
    let v = node.input(1)?;
    let scale = product.1 * q_scale * k_scale;
    let [of_q, of_keys, of_v] =
        [q, keys, v].map(|value| graph.shape(value).filter(|dims| dims.len() == 4));
    let of_q = of_q?;
    let of_keys = of_keys?;
    let of_v = of_v?;
    // Keys that all heads share would have to be copied for each.
    let is_shared = |axis: usize| {
        ![of_q, of_keys, of_v]
            .iter()
            .map(|dims| dims[axis] == Dim::ONE)
            .all_equal()
    };
    let is_plain = !is_shared(0) && !is_shared(1) && scale > 0.0 && scale.is_finite();
    let has_features = [&of_q[3], &of_v[3]]
        .into_iter()
        .all(|size| graph.forced.is_positive(size));
    if !is_plain || !has_features || !is_fusible(graph, q) {
        return None;
    }

    let lengths = [of_q[2].clone(), of_keys[3].clone()];
    let k = graph.emit_transpose(keys, &[0, 1, 3, 2]);
    if mask != ABSENT {
        let is_whole = graph.shape(mask)?.ends_with(&lengths);
        mask = above_lowest(graph, mask)?;
        mask = if is_whole {
            mask
        } else {
            expanded(graph, mask, [q, k])
        };
    }
    let mut q = q;
    for other in [k, v, mask] {
        q = widened(graph, q, other);
    }
    let k = widened(graph, k, q);
    let v = widened(graph, v, q);
    let operands = [
        filled(graph, q)?,
        filled(graph, k)?,
        filled(graph, v)?,
        filled(graph, mask)?,
    ];
    let mut result = graph.emit(
        "Attention",
        &operands,
        [Attribute::of_float("scale", scale)],
    );
    if operands[0] != q {
        let starts = graph.add_list(&[0, 0, 0]);
        let ends = graph.emit("Shape", &[q], [Attribute::of_int("end", 3)]);
        result = graph.emit("Slice", &[result, starts, ends], []);
    }
    graph.replace(node.output(), result);
    Some(())
}

/// Whether adding `mask` keeps the lengths of `scores`. `widened` sees to the batch and the heads.
fn is_mask_of(graph: &Graph, mask: ValueId, scores: ValueId) -> bool {
    match (graph.shape(mask), graph.shape(scores)) {
        (Some([_, _, own @ ..]), Some([_, _, lengths @ ..])) if own.len() == 2 => {
            graph.sizes_fit_in(own, lengths)
        }
        _ => graph.fits_in(mask, scores),
    }
}

/// MatMul and Add broadcast the batch and the heads, but Attention does not. So `operand` is expanded to those of
/// `other`, unless they are known to fit.
fn widened(graph: &mut Graph, operand: ValueId, other: ValueId) -> ValueId {
    let (Some([own @ .., _, _]), Some(others @ [_, _, _, _])) =
        (graph.shape(operand), graph.shape(other))
    else {
        return operand;
    };
    if graph.sizes_fit_in(&others[..2], own) {
        return operand;
    }
    let leading = graph.emit("Shape", &[other], [Attribute::of_int("end", 2)]);
    let ones = graph.add_list(&[1, 1]);
    let shape = graph.emit_concat(&[leading, ones], 0);
    graph.emit("Expand", &[operand, shape], [])
}

/// onnxruntime's Attention refuses an empty batch or sequence, which the separate nodes accept. So each empty axis
/// gets one entry of zeros. A key and a value of zeros give zeros, as no keys do.
fn filled(graph: &mut Graph, operand: ValueId) -> Option<ValueId> {
    if operand == ABSENT || graph.is_never_empty(operand) {
        return Some(operand);
    }
    let before = graph.add_list(&vec![0; graph.rank(operand)?]);
    let one = graph.add_list(&[1]);
    let shape = graph.emit("Shape", &[operand], []);
    let capped = graph.emit("Min", &[shape, one], []);
    let after = graph.emit("Sub", &[one, capped], []);
    let pads = graph.emit_concat(&[before, after], 0);
    Some(graph.emit("Pad", &[operand, pads], []))
}

/// Torch turns the NaNs of a fully masked row into zeros, and so does Attention.
fn softmax_of(graph: &Graph, value: ValueId) -> Option<Arc<Node>> {
    let Some(guard) = graph.sole_producer(value, "Where") else {
        return graph.sole_producer(value, "Softmax");
    };
    let weights = guard.input(2)?;
    let is_guard = graph.sole_producer(guard.input(0)?, "IsNaN")?.inputs == [weights]
        && graph.scalar(guard.input(1)?, weights)? == 0.0;
    graph
        .producer(weights, "Softmax")
        .filter(|_| is_guard && graph[weights].users.len() == 2 && !graph[weights].is_output)
}

fn product_of(graph: &Graph, scores: ValueId) -> Option<(Arc<Node>, f64)> {
    let (product, scale) = unscaled(graph, scores);
    Some((graph.sole_producer(product, "MatMul")?, scale))
}

fn unscaled(graph: &Graph, value: ValueId) -> (ValueId, f64) {
    scaled_from(graph, value).unwrap_or((value, 1.0))
}

/// A row that is all the type's lowest number has equal weights, but onnxruntime's Attention gives it none.
/// It does not do that for the next number, which masks just as well.
fn above_lowest(graph: &mut Graph, mask: ValueId) -> Option<ValueId> {
    let dtype = graph.dtype(mask)?;
    let (lowest, next) = if dtype == DType::FLOAT {
        (f32::MIN.into(), f32::MIN.next_up().into())
    } else {
        (-65504.0, -65472.0)
    };
    if lacks(graph, mask, lowest, MAX_MASK_DEPTH) {
        return Some(mask);
    }
    let lowest = graph.add_scalar(dtype, lowest)?;
    let next = graph.add_scalar(dtype, next)?;
    let is_lowest = graph.emit("Equal", &[mask, lowest], []);
    Some(graph.emit("Where", &[is_lowest, next, mask], []))
}

/// Whether `value` only ever holds elements of constants, none of which is `number`.
fn lacks(graph: &Graph, value: ValueId, number: f64, depth: usize) -> bool {
    if let Some(tensor) = graph.constant(value) {
        return tensor.floats().is_some_and(|all| !all.contains(&number));
    }
    let node = graph
        .producer(
            value,
            "Where Expand Slice Gather Transpose Reshape Unsqueeze",
        )
        .filter(|_| depth > 0);
    let sources = node
        .as_ref()
        .and_then(|node| node.inputs.get(if node.is("Where") { 1..3 } else { 0..1 }));
    sources.is_some_and(|sources| {
        sources
            .iter()
            .all(|&source| lacks(graph, source, number, depth - 1))
    })
}

/// Runtimes broadcast a mask over batch and heads only.
fn expanded(graph: &mut Graph, mask: ValueId, q_and_k: [ValueId; 2]) -> ValueId {
    let lengths = q_and_k.map(|x| {
        graph.emit(
            "Shape",
            &[x],
            [Attribute::of_int("start", 2), Attribute::of_int("end", 3)],
        )
    });
    let shape = graph.emit_concat(&lengths, 0);
    graph.emit("Expand", &[mask, shape], [])
}
