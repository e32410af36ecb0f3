//! A linear or cubic Resize takes the nearest element instead, which is another function.

use crate::graph::Graph;
use crate::node::Node;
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
    (node.is("Resize") && matches!(node.text("mode"), Some("linear" | "cubic"))).then_some(())?;
    let mut attributes = node.attributes_without(&[
        "mode",
        "nearest_mode",
        "antialias",
        "exclude_outside",
        "cubic_coeff_a",
    ]);
    attributes.push(Attribute::of_text("mode", "nearest"));
    attributes.extend(
        (graph.opset >= 11).then(|| Attribute::of_text("nearest_mode", "round_prefer_floor")),
    );
    graph.rebuild(node, "Resize", &node.inputs, attributes)
}
