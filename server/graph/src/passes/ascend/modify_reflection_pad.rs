//! A reflecting Pad becomes reversed Slices and a Concat, one axis after another.

use crate::graph::Graph;
use crate::node::Node;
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
    (node.is("Pad") && node.text("mode") == Some("reflect")).then_some(())?;
    let (x, pads) = (node.input(0)?, graph.pads(node)?);
    let (rank, mut padded) = (pads.len() / 2, x);
    for axis in 0..rank {
        let (before, after) = (pads[axis], pads[rank + axis]);
        // A wider pad would have to reflect more than once.
        let size = graph.shape(x).and_then(|dims| dims.get(axis)?.known()).unwrap_or(i32::MAX.into());
        [before, after].iter().all(|pad| (0..size).contains(pad)).then_some(())?;
        let mut parts = vec![padded];
        if before > 0 {
            parts.insert(0, graph.emit_slice(padded, &[Cut::new(axis, before, 0, -1)])?);
        }
        if after > 0 {
            parts.push(graph.emit_slice(padded, &[Cut::new(axis, -2, -2 - after, -1)])?);
        }
        if parts.len() > 1 {
            padded = graph.emit_concat(&parts, axis as i64);
        }
    }
    (padded != x).then(|| graph.replace(node.output(), padded))
}
