//! Removes nodes and initializers that no output needs. An unknown operator stays, because it may
//! have a side effect.

use crate::graph::Graph;
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::at(
    0,
    "remove-dead-code",
    Rewrite::Graph(rewrite),
    "Remove nodes and initializers that no output needs",
);

fn rewrite(graph: &mut Graph) {
    graph.sweep(|graph, node| {
        let is_dead = node.is_known() && !node.outputs.iter().any(|&output| graph.is_used(output));
        if !is_dead {
            return None;
        }
        graph.remove(node);
        Some(())
    });
    for value in graph.value_ids() {
        if graph.is_constant(value) && !graph.is_used(value) {
            graph[value].tensor = None;
            graph.commit();
        }
    }
}
