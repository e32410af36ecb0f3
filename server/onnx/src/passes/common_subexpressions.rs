//! Two nodes that compute the same become one.

use std::sync::Arc;

use crate::graph::Graph;
use crate::node::{ABSENT, Node, ValueId};
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::at(
    3,
    "common-subexpressions",
    Rewrite::Node(rewrite),
    "Compute equal nodes once",
);

/// Random ones differ each time, and runtimes match quantisation nodes one to one with their users.
const DISTINCT: &str = "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli Dropout \
    QuantizeLinear DequantizeLinear Identity";

fn rewrite(graph: &mut Graph, node: &Node) -> Option<()> {
    let rarest = node
        .reads()
        .min_by_key(|&value| (graph.constant(value).is_some(), graph[value].users.len()))?;
    (graph[rarest].users.len() > 1 && node.is_known() && !node.is(DISTINCT) && !node.has_bodies())
        .then_some(())?;
    let is_same = |&a: &ValueId, &b: &ValueId| {
        a == b || graph.contents(a).is_some() && graph[a].fact == graph[b].fact
    };
    let is_twin = |other: &Arc<Node>| {
        let own = &node.stored.attributes;
        let others = &other.stored.attributes;
        let is_swapped = || other.operand_orders().any(|(a, b)| node.inputs == [a, b]);
        other.op() == node.op()
            && (other.origins.first(), other.id) < (node.origins.first(), node.id)
            && other.inputs.len() == node.inputs.len()
            && (other
                .inputs
                .iter()
                .zip(&node.inputs)
                .all(|(a, b)| is_same(a, b) && (a == b || graph.constant(*a).is_some()))
                || is_swapped())
            && other.outputs.len() == node.outputs.len()
            && !other.outputs.contains(&ABSENT)
            && own.len() == others.len()
            && own.iter().all(|attribute| others.contains(attribute))
    };
    let twin = graph.users(rarest).into_iter().find(is_twin)?;
    node.outputs
        .iter()
        .zip(&twin.outputs)
        .for_each(|(&old, &new)| graph.replace(old, new));
    Some(())
}
