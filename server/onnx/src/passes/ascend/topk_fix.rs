//! Gives TopK an int32 count, because the NPU's TopK counts in int32 and ATC can abort on the
//! mismatch. Only ATC accepts the resulting model.

use crate::dtype::DType;
use crate::graph::Graph;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite, Targets};

pub(crate) const PASS: Pass = Pass::lossy(
    "topk-fix",
    Rewrite::Node(rewrite),
    "Give TopK int32 counts for ATC; the result is not valid ONNX",
)
.known_as(8, "TopkFix")
.only(Targets::Ascend)
.since(10);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    let (&[x, count], &[values, indices]) = (&node.inputs[..], &node.outputs[..]) else {
        return None;
    };
    if !node.is(Op::TopK) || graph.dtype(count) == Some(DType::INT32) {
        return None;
    }
    let count = match graph
        .constant(count)
        .and_then(|count| count.cast(DType::INT32))
    {
        Some(narrowed) => graph.add_constant(narrowed),
        None => graph.emit_cast(count, DType::INT32),
    };
    let results = graph.emit_many(Op::TopK, &[x, count], node.attributes_with([]), 2);
    let widened = graph.emit_cast(results[1], DType::INT64);
    graph.replace(values, results[0]);
    graph.replace(indices, widened);
    Some(())
}
