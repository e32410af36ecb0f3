//! Makes a linear or cubic Resize take the nearest element instead, which changes its results.

use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite, Targets};
use crate::proto::Attribute;

pub(crate) const PASS: Pass = Pass::lossy(
    "resize-mode-to-nearest",
    Rewrite::Node(rewrite),
    "Resize by nearest neighbour instead of interpolating; changes results",
)
.known_as(7, "ResizeModeToNearest")
.only(Targets::Ascend);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    if !node.is(Op::Resize) || !matches!(node.text("mode"), Some("linear" | "cubic")) {
        return None;
    }
    let mut attributes = node.attributes_without(&[
        "mode",
        "nearest_mode",
        "antialias",
        "exclude_outside",
        "cubic_coeff_a",
    ]);
    attributes.push(Attribute::of_text("mode", "nearest"));
    if graph.opset >= 11 {
        attributes.push(Attribute::of_text("nearest_mode", "round_prefer_floor"));
    }
    graph.rebuild(node, Op::Resize, &node.inputs, attributes)
}
