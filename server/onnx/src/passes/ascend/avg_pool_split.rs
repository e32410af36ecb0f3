//! The pooling instruction takes windows of up to 255 elements. A larger one becomes a chain of pools.

use crate::graph::Graph;
use crate::node::Node;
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
    node.require("AveragePool")?;
    let window = graph
        .window(node)
        .filter(|window| window.kernel == window.strides && window.dilations == [1, 1])?;
    (window.pads? == [0; 4] && !node.flag("ceil_mode")).then_some(())?;
    // onnxruntime also averages an input that is smaller than the window, of which a chain would drop a part.
    let [_, _, height, width] = graph.shape(node.input(0)?)? else {
        return None;
    };
    if height.known()? < window.kernel[0] || width.known()? < window.kernel[1] {
        return None;
    }
    let mut rest = [window.kernel[0], window.kernel[1]];
    let mut stages = Vec::new();
    while rest != [1, 1] {
        let mut kernel = std::mem::replace(&mut rest, [1, 1]);
        while kernel[0] * kernel[1] > MAX_AREA {
            let longer = usize::from(kernel[1] > kernel[0]);
            let factor = (2..=MAX_AREA).find(|factor| kernel[longer] % factor == 0)?;
            (kernel[longer], rest[longer]) = (kernel[longer] / factor, rest[longer] * factor);
        }
        stages.push(kernel);
    }
    let x = node.input(0).filter(|_| stages.len() > 1)?;
    let pooled = stages.into_iter().fold(x, |x, kernel| {
        graph.emit(
            "AveragePool",
            &[x],
            ["kernel_shape", "strides"].map(|name| Attribute::of_ints(name, kernel)),
        )
    });
    graph.replace(node.output(), pooled);
    Some(())
}
