//! Splits an AveragePool with a large window into a chain of smaller ones, because the NPU's
//! pooling instruction takes windows of at most 255 elements.

use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite, Targets};
use crate::proto::Attribute;

pub(crate) const PASS: Pass = Pass::at(
    4,
    "avg-pool-split",
    Rewrite::Node(rewrite),
    "Split AveragePool windows larger than 255",
)
.known_as(13, "AvgPoolSplit")
.only(Targets::Ascend);

const MAX_AREA: i64 = 255;

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::AveragePool)?;
    let window = graph
        .window(node)
        .filter(|window| window.kernel == window.strides && window.dilations == [1, 1])?;
    if window.pads? != [0; 4] || node.flag("ceil_mode") {
        return None;
    }
    // onnxruntime also averages an input that is smaller than the window. A chain of pools would
    // drop a part of such an input.
    let [_, _, height, width] = graph.shape(node.input(0)?)? else {
        return None;
    };
    if height.known()? < window.kernel[0] || width.known()? < window.kernel[1] {
        return None;
    }
    // Each stage moves factors from its window to the next stage, until its window is small enough.
    let mut rest = [window.kernel[0], window.kernel[1]];
    let mut stages = Vec::new();
    while rest != [1, 1] {
        let mut kernel = std::mem::replace(&mut rest, [1, 1]);
        while kernel[0] * kernel[1] > MAX_AREA {
            let longer = usize::from(kernel[1] > kernel[0]);
            let factor = (2..=MAX_AREA).find(|factor| kernel[longer] % factor == 0)?;
            kernel[longer] /= factor;
            rest[longer] *= factor;
        }
        stages.push(kernel);
    }
    if stages.len() < 2 {
        return None;
    }
    let mut pooled = node.input(0)?;
    for kernel in stages {
        let attributes = ["kernel_shape", "strides"].map(|name| Attribute::of_ints(name, kernel));
        pooled = graph.emit(Op::AveragePool, &[pooled], attributes);
    }
    graph.replace(node.output(), pooled);
    Some(())
}
