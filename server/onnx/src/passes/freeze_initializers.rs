//! An initializer that is also an input is only a default, so no pass may rely on its value.

use crate::graph::Graph;
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::lossy(
    "freeze-initializers",
    Rewrite::Graph(rewrite),
    "Make constants of the initializers that are also inputs; callers can no longer override them",
);

fn rewrite(graph: &mut Graph) {
    for id in graph.value_ids() {
        if let Some(tensor) = graph[id].tensor.as_ref().filter(|_| graph[id].is_input) {
            (graph[id].fact, graph[id].is_input) = (crate::infer::Fact::of_constant(tensor), false);
            graph.commit();
        }
    }
}
