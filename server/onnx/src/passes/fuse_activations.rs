//! Fuses activations of the form `x * gate(x)`.

use crate::graph::Graph;
use crate::node::{Node, ValueId};
use crate::op::Op;
use crate::passes::patterns::{is_fusible, is_near};
use crate::passes::{Pass, Rewrite};

pub(super) const HARD_SWISH: Pass = Pass::at(
    3,
    "fuse-hard-swish",
    Rewrite::Node(hard_swish),
    "Fuse x * HardSigmoid(x) into HardSwish",
)
.since(14);
pub(super) const MISH: Pass = Pass::at(
    3,
    "fuse-mish",
    Rewrite::Node(mish),
    "Fuse x * Tanh(Softplus(x)) into Mish",
)
.since(18);
pub(super) const SWISH: Pass = Pass::at(
    3,
    "fuse-swish",
    Rewrite::Node(swish),
    "Fuse x * Sigmoid(x) into Swish",
)
.since(24);

fn hard_swish(graph: &mut Graph, node: &Node) -> Option<()> {
    fuse(graph, node, Op::HardSwish, |graph, value| {
        let gate = graph.sole_producer(value, Op::HardSigmoid)?;
        let is_standard = is_near(graph, value, gate.float("alpha")?, 1.0 / 6.0)
            && gate.float("beta").is_none_or(|beta| beta == 0.5);
        gate.input(0).filter(|_| is_standard)
    })
}

fn mish(graph: &mut Graph, node: &Node) -> Option<()> {
    fuse(graph, node, Op::Mish, |graph, value| {
        graph
            .sole_producer(
                graph.sole_producer(value, Op::Tanh)?.input(0)?,
                Op::Softplus,
            )?
            .input(0)
    })
}

fn swish(graph: &mut Graph, node: &Node) -> Option<()> {
    fuse(graph, node, Op::Swish, |graph, value| {
        graph.sole_producer(value, Op::Sigmoid)?.input(0)
    })
}

/// Replaces `x * gate(x)` by `op`. Given the result of the gate, `gate_input` returns `x`.
fn fuse(
    graph: &mut Graph,
    node: &Node,
    op: Op,
    gate_input: fn(&Graph, ValueId) -> Option<ValueId>,
) -> Option<()> {
    node.require(Op::Mul)?;
    let (x, _) = node
        .operand_orders()
        .find(|&(x, gate)| gate_input(graph, gate) == Some(x) && is_fusible(graph, x))?;
    graph.rebuild(node, op, &[x], [])
}
