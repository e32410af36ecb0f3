//! Removes an Unsqueeze that restores the axes that a reduction or a Gather dropped. The reduction
//! or the Gather is changed to keep those axes instead.

use crate::graph::Graph;
use crate::infer::REDUCTIONS;
use crate::node::Node;
use crate::op::Op;
use crate::passes::{Pass, Rewrite};
use crate::proto::Attribute;
use crate::query::axes_in;

pub(super) const PASS: Pass = Pass::at(
    1,
    "keep-dims",
    Rewrite::Node(rewrite),
    "Keep an axis instead of dropping and restoring it",
);

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    node.require(Op::Unsqueeze)?;
    let x = node.input(0)?;
    let axes = axes_in(&graph.list(node, "axes", 1)?, graph.rank(node.output())?)?;
    if let Some(gather) = graph.sole_producer(x, Op::Gather) {
        let index = graph
            .constant(gather.input(1)?)
            .filter(|index| index.dims.is_empty())?
            .reshaped(vec![1])?;
        if axes != [graph.axis(&gather, 0)?] {
            return None;
        }
        let index = graph.add_constant(index);
        return graph.rebuild(
            node,
            Op::Gather,
            &[gather.input(0)?, index],
            gather.attributes_with([]),
        );
    }
    let reduce = graph
        .sole_producer(x, REDUCTIONS)
        .filter(|reduce| !reduce.keeps_dims())?;
    if graph.reduced_axes(&reduce)? != axes {
        return None;
    }
    graph.rebuild(
        node,
        reduce.op(),
        &reduce.inputs,
        reduce.attributes_with([Attribute::of_int("keepdims", 1)]),
    )
}
