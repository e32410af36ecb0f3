//! Turns initializers that are also inputs into constants. Such an initializer is only a default
//! value, so no other pass may rely on it.

use crate::graph::Graph;
use crate::infer::Fact;
use crate::passes::{Pass, Rewrite};

pub(super) const PASS: Pass = Pass::lossy(
    "freeze-initializers",
    Rewrite::Graph(rewrite),
    "Make constants of the initializers that are also inputs; callers can no longer override them",
);

fn rewrite(graph: &mut Graph) {
    for id in graph.value_ids() {
        if let Some(tensor) = graph[id].tensor.as_ref().filter(|_| graph[id].is_input) {
            graph[id].fact = Fact::of_constant(tensor);
            graph[id].is_input = false;
            graph.commit();
        }
    }
}
