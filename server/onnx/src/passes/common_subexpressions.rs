//! Replaces a node by an earlier node that computes the same outputs.

use crate::graph::Graph;
use crate::node::{ABSENT, Node, ValueId};
use crate::op::Op;
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::at(
    3,
    "common-subexpressions",
    Rewrite::Node(rewrite),
    "Compute equal nodes once",
);

/// Operators that are never merged. Random operators give a new result each time, and runtimes
/// expect each user of a value to have its own quantisation nodes.
const DISTINCT: &[Op] = &[
    Op::RandomNormal,
    Op::RandomNormalLike,
    Op::RandomUniform,
    Op::RandomUniformLike,
    Op::Multinomial,
    Op::Bernoulli,
    Op::Dropout,
    Op::QuantizeLinear,
    Op::DequantizeLinear,
    Op::Identity,
];

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    // An equal node reads the same inputs, so search only the users of the least used input.
    let rarest = node
        .reads()
        .min_by_key(|&value| (graph.constant(value).is_some(), graph[value].users.len()))?;
    if graph[rarest].users.len() <= 1 || !node.is_known() || node.is(DISTINCT) || node.has_bodies()
    {
        return None;
    }
    let twin = graph
        .users(rarest)
        .into_iter()
        .find(|other| is_earlier_twin(graph, other, node))?;
    for (&old, &new) in node.outputs.iter().zip(&twin.outputs) {
        graph.replace(old, new);
    }
    Some(())
}

/// Whether `other` comes before `node`, and computes the same outputs.
fn is_earlier_twin(graph: &Graph, other: &Node, node: &Node) -> bool {
    let is_earlier = (other.origins.first(), other.id) < (node.origins.first(), node.id);
    let own = &node.stored.attributes;
    let others = &other.stored.attributes;
    other.op() == node.op()
        && is_earlier
        && has_same_inputs(graph, other, node)
        && other.outputs.len() == node.outputs.len()
        && !other.outputs.contains(&ABSENT)
        && own.len() == others.len()
        && own.iter().all(|attribute| others.contains(attribute))
}

/// Whether the nodes read the same values, or equal small constants, in an equivalent order.
fn has_same_inputs(graph: &Graph, other: &Node, node: &Node) -> bool {
    if other.inputs.len() != node.inputs.len() {
        return false;
    }
    let is_same = |(&a, &b): (&ValueId, &ValueId)| {
        a == b
            || graph.contents(a).is_some()
                && graph[a].fact == graph[b].fact
                && graph.constant(a).is_some()
    };
    other.inputs.iter().zip(&node.inputs).all(is_same)
        || other.operand_orders().any(|(a, b)| node.inputs == [a, b])
}
