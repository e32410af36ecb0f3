//! Fuses `softmax(scale * Q Kᵀ + mask) V`, on tensors of shape [batch, heads, length, size], into
//! Attention.

use std::sync::Arc;

use itertools::Itertools;

use crate::dim::Dim;
use crate::dtype::DType;
use crate::graph::Graph;
use crate::node::{ABSENT, Node, ValueId};
use crate::op::Op;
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

/// How many nodes a mask is followed back through, in search of the constants that it is made of.
const MAX_MASK_DEPTH: usize = 6;

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::MatMul)?;
    let softmax =
        softmax_of(graph, node.input(0)?).filter(|softmax| graph.axis(softmax, -1) == Some(3))?;
    let scores = softmax.input(0)?;
    let ((product, product_scale), mut mask) = match graph.sole_producer(scores, Op::Add) {
        Some(sum) => sum.operand_orders().find_map(|(x, mask)| {
            Some((product_of(graph, x)?, mask)).filter(|_| is_mask_of(graph, mask, x))
        })?,
        None => (product_of(graph, scores)?, ABSENT),
    };
    let (q, q_scale) = unscaled(graph, product.input(0)?);
    let (keys, k_scale) = unscaled(graph, product.input(1)?);
    let v = node.input(1)?;
    let scale = product_scale * q_scale * k_scale;
    let shape_of = |value| graph.shape(value).filter(|dims| dims.len() == 4);
    let of_q = shape_of(q)?;
    let of_keys = shape_of(keys)?;
    let of_v = shape_of(v)?;
    // If all heads or the whole batch share an operand, Attention would need a copy of that operand
    // for each head or batch entry. Such a pattern is not fused.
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

    // The pattern matches. Bring the operands into the form that Attention takes.
    let lengths = [of_q[2].clone(), of_keys[3].clone()];
    let k = graph.emit_transpose(keys, &[0, 1, 3, 2]);
    if mask != ABSENT {
        let is_whole = graph.shape(mask)?.ends_with(&lengths);
        mask = above_lowest(graph, mask)?;
        if !is_whole {
            mask = expanded(graph, mask, [q, k]);
        }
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
        Op::Attention,
        &operands,
        [Attribute::of_float("scale", scale)],
    );
    // Cut off the padding that `filled` may have added.
    if operands[0] != q {
        let starts = graph.add_list(&[0, 0, 0]);
        let ends = graph.emit(Op::Shape, &[q], [Attribute::of_int("end", 3)]);
        result = graph.emit(Op::Slice, &[result, starts, ends], []);
    }
    graph.replace(node.output(), result);
    Some(())
}

/// Whether adding `mask` keeps the last two sizes of `scores`. The batch and the heads may grow,
/// which [`widened`] handles.
fn is_mask_of(graph: &Graph, mask: ValueId, scores: ValueId) -> bool {
    match (graph.shape(mask), graph.shape(scores)) {
        (Some([_, _, own @ ..]), Some([_, _, lengths @ ..])) if own.len() == 2 => {
            graph.sizes_fit_in(own, lengths)
        }
        _ => graph.fits_in(mask, scores),
    }
}

/// Expands `operand` to the batch and the heads of `other`, unless they are known to fit. MatMul
/// and Add broadcast those axes, but Attention does not.
fn widened(graph: &mut Graph, operand: ValueId, other: ValueId) -> ValueId {
    let (Some([own @ .., _, _]), Some(others @ [_, _, _, _])) =
        (graph.shape(operand), graph.shape(other))
    else {
        return operand;
    };
    if graph.sizes_fit_in(&others[..2], own) {
        return operand;
    }
    let leading = graph.emit(Op::Shape, &[other], [Attribute::of_int("end", 2)]);
    let ones = graph.add_list(&[1, 1]);
    let shape = graph.emit_concat(&[leading, ones], 0);
    graph.emit(Op::Expand, &[operand, shape], [])
}

/// Pads each empty axis of `operand` with one entry of zeros.
///
/// onnxruntime's Attention refuses an empty batch or sequence, which the separate nodes accept. One
/// key and one value of zeros give a result of zeros, which is also the result without any keys.
fn filled(graph: &mut Graph, operand: ValueId) -> Option<ValueId> {
    if operand == ABSENT || graph.is_never_empty(operand) {
        return Some(operand);
    }
    let before = graph.add_list(&vec![0; graph.rank(operand)?]);
    let one = graph.add_list(&[1]);
    let shape = graph.emit(Op::Shape, &[operand], []);
    let capped = graph.emit(Op::Min, &[shape, one], []);
    let after = graph.emit(Op::Sub, &[one, capped], []);
    let pads = graph.emit_concat(&[before, after], 0);
    Some(graph.emit(Op::Pad, &[operand, pads], []))
}

/// The Softmax that computes `value`. It may be followed by torch's guard that turns the NaNs of a
/// fully masked row into zeros, since Attention does the same.
fn softmax_of(graph: &Graph, value: ValueId) -> Option<Arc<Node>> {
    let Some(guard) = graph.sole_producer(value, Op::Where) else {
        return graph.sole_producer(value, Op::Softmax);
    };
    let weights = guard.input(2)?;
    let is_guard = graph.sole_producer(guard.input(0)?, Op::IsNaN)?.inputs == [weights]
        && graph.scalar(guard.input(1)?, weights)? == 0.0;
    graph
        .producer(weights, Op::Softmax)
        .filter(|_| is_guard && graph[weights].users.len() == 2 && !graph[weights].is_output)
}

/// The MatMul that computes `scores`, and the factor that its result is scaled by.
fn product_of(graph: &Graph, scores: ValueId) -> Option<(Arc<Node>, f64)> {
    let (product, scale) = unscaled(graph, scores);
    Some((graph.sole_producer(product, Op::MatMul)?, scale))
}

/// Splits `value` into a tensor and the constant factor that it is scaled by, which may be 1.
fn unscaled(graph: &Graph, value: ValueId) -> (ValueId, f64) {
    scaled_from(graph, value).unwrap_or((value, 1.0))
}

/// Replaces the lowest number of the mask's type by the next higher one, which masks just as well.
///
/// Softmax gives equal weights to a row that holds only the lowest number, but onnxruntime's
/// Attention gives that row zeros. Attention has no such special case for the next higher number.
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
    let is_lowest = graph.emit(Op::Equal, &[mask, lowest], []);
    Some(graph.emit(Op::Where, &[is_lowest, next, mask], []))
}

/// Whether `value` provably never holds `number`, because all of its elements come from constants
/// without that number.
fn lacks(graph: &Graph, value: ValueId, number: f64, depth: usize) -> bool {
    if let Some(tensor) = graph.constant(value) {
        return tensor.floats().is_some_and(|all| !all.contains(&number));
    }
    let node = graph
        .producer(
            value,
            [
                Op::Where,
                Op::Expand,
                Op::Slice,
                Op::Gather,
                Op::Transpose,
                Op::Reshape,
                Op::Unsqueeze,
            ],
        )
        .filter(|_| depth > 0);
    let sources = node.as_ref().and_then(|node| {
        node.inputs
            .get(if node.is(Op::Where) { 1..3 } else { 0..1 })
    });
    sources.is_some_and(|sources| {
        sources
            .iter()
            .all(|&source| lacks(graph, source, number, depth - 1))
    })
}

/// Expands `mask` to the lengths of the queries and the keys, because runtimes broadcast a mask
/// only over the batch and the heads.
fn expanded(graph: &mut Graph, mask: ValueId, q_and_k: [ValueId; 2]) -> ValueId {
    let lengths = q_and_k.map(|x| {
        graph.emit(
            Op::Shape,
            &[x],
            [Attribute::of_int("start", 2), Attribute::of_int("end", 3)],
        )
    });
    let shape = graph.emit_concat(&lengths, 0);
    graph.emit(Op::Expand, &[mask, shape], [])
}
