//! Replaces a reflecting Pad by reversed Slices and a Concat, for one axis after another.

use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::{Pass, Rewrite, Targets};
use crate::query::Cut;

pub(crate) const PASS: Pass = Pass::at(
    4,
    "modify-reflection-pad",
    Rewrite::Node(rewrite),
    "Replace a reflecting Pad by Slices and Concats",
)
.known_as(15, "ModifyReflectionPad")
.only(Targets::Ascend)
.since(10);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    if !node.is(Op::Pad) || node.text("mode") != Some("reflect") {
        return None;
    }
    let x = node.input(0)?;
    let pads = graph.pads(node)?;
    let rank = pads.len() / 2;
    let mut padded = x;
    for axis in 0..rank {
        let before = pads[axis];
        let after = pads[rank + axis];
        if !can_reflect(graph, x, axis, before) || !can_reflect(graph, x, axis, after) {
            return None;
        }
        let mut parts = vec![padded];
        if before > 0 {
            parts.insert(
                0,
                graph.emit_slice(padded, &[Cut::new(axis, before, 0, -1)])?,
            );
        }
        if after > 0 {
            parts.push(graph.emit_slice(padded, &[Cut::new(axis, -2, -2 - after, -1)])?);
        }
        if parts.len() > 1 {
            padded = graph.emit_concat(&parts, axis as i64);
        }
    }
    if padded == x {
        return None;
    }
    graph.replace(node.output(), padded);
    Some(())
}

/// Whether the axis is longer than `pad` on every input that the Pad accepts.
fn can_reflect(graph: &Graph, x: ValueId, axis: usize, pad: i64) -> bool {
    if pad <= 0 {
        return pad == 0;
    }
    let Some(shape) = graph.shape(x).filter(|shape| axis < shape.len()) else {
        return false;
    };
    if let Some(size) = shape[axis].known() {
        return pad < size;
    }
    // onnxruntime refuses a pad that is too wide, unless another axis is empty.
    let others_are_full = shape
        .iter()
        .enumerate()
        .all(|(at, size)| at == axis || graph.forced.is_positive(size));
    others_are_full && pad < i32::MAX.into()
}
