//! Replaces a Conv with a very long kernel by a sum of Convs, each with a piece of that kernel.

use crate::graph::Graph;
use crate::node::{ABSENT, Node};
use crate::op::Op;
use crate::passes::patterns::is_fusible;
use crate::passes::{Pass, Rewrite, Targets};
use crate::proto::Attribute;
use crate::query::Cut;

pub(crate) const PASS: Pass = Pass::at(
    4,
    "split-large-kernel-conv",
    Rewrite::Node(rewrite),
    "Split Conv kernels longer than 192",
)
.known_as(6, "SplitLargeKernelConv")
.only(Targets::Ascend);

const MAX_KERNEL: usize = 192;
const ALIGNMENT: usize = 16;

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Conv)?;
    let x = node.input(0)?;
    let weight = graph.constant(node.input(1)?)?.clone();
    let window = graph.window(node)?;
    let axis = window
        .kernel
        .iter()
        .position(|&len| len > MAX_KERNEL as i64)?;
    let pads = window.pads?;
    if window.strides[axis] != 1 || window.dilations[axis] != 1 || !is_fusible(graph, x) {
        return None;
    }
    if weight.len() == 0 {
        return None;
    }
    let total = window.kernel[axis] as usize;
    let after = window.kernel.len() + axis;
    let piece_len = total
        .div_ceil(total.div_ceil(MAX_KERNEL))
        .next_multiple_of(ALIGNMENT);
    let known_len = graph.shape(x).and_then(|dims| dims.get(2 + axis)?.known());
    let least_len = known_len.unwrap_or((total as i64 - pads[axis] - pads[after]).max(0));

    let mut pieces = Vec::new();
    for start in (0..total).step_by(piece_len) {
        let len = piece_len.min(total - start);
        // The piece's input starts `skipped` elements into `x`, and ends `overhang` elements past
        // the end of `x`. Either can be negative.
        let skipped = start as i64 - pads[axis];
        let overhang = pads[after] - (total - start - len) as i64;
        if least_len + overhang.min(0) <= skipped.max(0) {
            return None;
        }
        let cut = Cut::new(
            2 + axis,
            skipped.max(0),
            if overhang < 0 { overhang } else { i64::MAX },
            1,
        );
        let input = if cut.takes_all(None) {
            x
        } else {
            graph.emit_slice(x, &[cut])?
        };
        let mut kernel = window.kernel.clone();
        let mut pads = pads.clone();
        kernel[axis] = len as i64;
        pads[axis] = (-skipped).max(0);
        pads[after] = overhang.max(0);
        let mut attributes = node.attributes_without(&["auto_pad", "kernel_shape", "pads"]);
        attributes.extend([
            Attribute::of_ints("kernel_shape", kernel),
            Attribute::of_ints("pads", pads),
        ]);
        let piece = graph.add_constant(weight.sliced(2 + axis, start, len, 1)?);
        let bias = node.input(2).filter(|_| start == 0).unwrap_or(ABSENT);
        pieces.push(graph.emit(Op::Conv, &[input, piece, bias], attributes));
    }
    graph.rebuild(node, Op::Sum, &pieces, [])
}
