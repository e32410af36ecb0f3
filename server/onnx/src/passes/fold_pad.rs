//! A Conv pads with zeros itself. A pool does not, so it keeps its Pad.

use itertools::Itertools;

use crate::graph::Graph;
use crate::node::Node;
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;

pub(super) const PASS: Pass = Pass::at(
    3,
    "fold-pad",
    Rewrite::Node(rewrite),
    "Fold a Pad with zeros into the Conv after it",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require("Conv")?;
    let pad = graph
        .producer(node.input(0)?, "Pad")
        .filter(|pad| pad.text("mode").is_none_or(|mode| mode == "constant"))?;
    let fill = pad
        .input(2)
        .map_or(pad.float("value").or(Some(0.0)), |fill| {
            graph.constant(fill)?.floats()?.pop()
        })?;
    let added = graph.pads(&pad)?;
    let own = graph.window(node)?.pads?;
    let (before, after) = added.split_at(added.len() / 2);
    let before = before.strip_prefix(&[0, 0])?;
    let after = after.strip_prefix(&[0, 0])?;
    let is_plain = fill == 0.0
        && added.iter().all(|pad| (0..1 << 24).contains(pad))
        && own.len() == 2 * before.len();
    let pads = is_plain.then(|| {
        before
            .iter()
            .chain(after)
            .zip(own)
            .map(|(added, own)| added + own)
            .collect_vec()
    })?;
    let mut attributes = node.attributes_without(&["auto_pad", "pads"]);
    attributes.push(Attribute::of_ints("pads", pads));
    graph.rebuild(
        node,
        "Conv",
        &[&[pad.input(0)?], &node.inputs[1..]].concat(),
        attributes,
    )
}
