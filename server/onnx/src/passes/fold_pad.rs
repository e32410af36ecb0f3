//! Folds a Pad with zeros into the Conv after it. A pool keeps its Pad, because a pool does not
//! treat its own padding as zeros.

use itertools::Itertools;

use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;

pub(super) const PASS: Pass = Pass::at(
    3,
    "fold-pad",
    Rewrite::Node(rewrite),
    "Fold a Pad with zeros into the Conv after it",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Conv)?;
    let pad = graph
        .producer(node.input(0)?, Op::Pad)
        .filter(|pad| pad.text("mode").is_none_or(|mode| mode == "constant"))?;
    let fill = match pad.input(2) {
        Some(fill) => graph.constant(fill)?.floats()?.pop()?,
        None => pad.float("value").unwrap_or(0.0),
    };
    let added = graph.pads(&pad)?;
    let own = graph.window(node)?.pads?;
    let (before, after) = added.split_at(added.len() / 2);
    // A Conv cannot pad the batch or the channels.
    let before = before.strip_prefix(&[0, 0])?;
    let after = after.strip_prefix(&[0, 0])?;
    let is_plain = fill == 0.0
        && added.iter().all(|pad| (0..1 << 24).contains(pad))
        && own.len() == 2 * before.len();
    if !is_plain {
        return None;
    }
    let pads = before
        .iter()
        .chain(after)
        .zip(own)
        .map(|(added, own)| added + own)
        .collect_vec();
    let mut attributes = node.attributes_without(&["auto_pad", "pads"]);
    attributes.push(Attribute::of_ints("pads", pads));
    graph.rebuild(
        node,
        Op::Conv,
        &[&[pad.input(0)?], &node.inputs[1..]].concat(),
        attributes,
    )
}
