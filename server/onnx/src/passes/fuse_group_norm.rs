//! Fuses a group norm into GroupNormalization. Exporters write one as an InstanceNormalization of
//! shape [batch, groups, rest], followed by a scale and a bias.

use itertools::Itertools;

use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::patterns::{is_fusible, other_operand};
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;
use crate::tensor::Tensor;

/// The pass needs opset 21. Opset 18 has GroupNormalization too, but with one scale for each group
/// instead of each channel.
pub(super) const PASS: Pass = Pass::at(
    3,
    "fuse-group-norm",
    Rewrite::Node(rewrite),
    "Fuse a group norm's nodes into GroupNormalization",
)
.since(21);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::InstanceNormalization)?;
    let x = graph
        .sole_producer(node.input(0)?, Op::Reshape)?
        .input(0)
        .filter(|&x| is_fusible(graph, x))?;
    // onnxruntime's GroupNormalization refuses an empty tensor, which the separate nodes may
    // accept.
    if !graph.is_never_empty(x) {
        return None;
    }
    let restored = graph.sole_user(node.output(), Op::Reshape)?.output();
    let (dims @ [batch, channels, ..], [own_batch, groups, _]) =
        (graph.shape(x)?, graph.shape(node.input(0)?)?)
    else {
        return None;
    };
    let n_channels = channels.size()?;
    let n_groups = groups.size()?;
    let is_all = |index, wanted| {
        Some(
            graph
                .constant(node.input(index)?)?
                .floats()?
                .iter()
                .all(|&found| found == wanted),
        )
    };
    let is_grouped = batch == own_batch && n_channels.checked_rem(n_groups)? == 0;
    if !is_grouped || graph.shape(restored)? != dims || !is_all(1, 1.0)? || !is_all(2, 0.0)? {
        return None;
    }

    let by_channel = (0..dims.len())
        .map(|axis| if axis == 1 { n_channels } else { 1 })
        .collect_vec();
    // Matches a Mul or an Add of one constant for each channel, and gives its output and that
    // constant.
    let parameter = |value: ValueId, op| -> Option<(ValueId, Tensor)> {
        let user = graph.sole_user(value, op)?;
        let tensor = graph
            .constant(other_operand(&user, value)?)?
            .with_rank(dims.len())?;
        Some((
            user.output(),
            tensor
                .reshaped(vec![n_channels])
                .filter(|_| tensor.dims == by_channel)?,
        ))
    };
    let (scaled, scale) = parameter(restored, Op::Mul)?;
    let (result, bias) = parameter(scaled, Op::Add)?;
    let inputs = [x, graph.add_constant(scale), graph.add_constant(bias)];
    let attributes = node.attributes_with([Attribute::of_int("num_groups", n_groups as i64)]);
    let fused = graph.emit(Op::GroupNormalization, &inputs, attributes);
    graph.replace(result, fused);
    Some(())
}
